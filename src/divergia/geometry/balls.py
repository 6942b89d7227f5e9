"""The centre that minimises the largest divergence, or another norm of them all."""

import math
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.results import Result, missed
from divergia._core.validation import as_count, as_number
from divergia.divergences import (
    KL,
    Divergence,
    JensenShannon,
    Mahalanobis,
    SquaredEuclidean,
    Symmetrized,
)
from divergia.divergences.domains import CONE, SIMPLEX
from divergia.divergences.power import PowerDivergence
from divergia.divergences.simplex import Linked
from divergia.divergences.spd import MatrixDivergence
from divergia.geometry.active_set import newton_shares
from divergia.geometry.fixed_points import has_local_minima
from divergia.geometry.frame import sided
from divergia.geometry.inputs import as_sided, as_stack, cast_like, weighted_stack, without_doubling
from divergia.geometry.mixtures import Mixtures, State, mixtures_of
from divergia.geometry.sets import AffineSet, Region, as_affine, as_region

# A full step can empty a bin that some point needs; nearly full ones close in on that.
_LENGTHS = (1.0, 0.99, *(0.5**k for k in range(1, 40)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Ball(Result):
    """A centre, and a proof that no other is better by more than `gap`.

    Attributes
    ----------
    center : array
    radius : float
        The largest divergence of a point from `center`; for `lp_center`, their l_p norm.
    weights : array of shape (n,)
        They sum to 1, and their centroid is the best centre. For a ball, only points on its
        boundary have weight.
    gap : float
        `radius` less a lower bound on the best one, which the weights give by duality.
    """

    center: Array
    radius: float
    weights: Array
    gap: float


def enclosing_ball(
    X: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    on: Region = None,
    tol: float = 1e-9,
    max_iter: int = 200,
    strict: bool = True,
) -> Ball:
    """Find the c that minimises max_i D(X[i] : c), or max_i D(c : X[i]) on the left.

    For any weights w with centroid c, sum_i w_i D(X[i] : c) is a lower bound on the radius.
    Newton's method raises that bound until it meets the radius. The radius is +inf if empty bins
    leave no centre at a finite divergence from every point. Where one point's empty bin forces
    the centre's to be empty, as on the left under KL, the bound is over such centres alone.

    Parameters
    ----------
    X : array of shape (n, d), or (n, d, d) for matrices
    on : "simplex", AffineSet or Curve, optional
        A set to which c is confined. Where centroids are not unique, as can happen on a curve,
        the two bounds need not meet.
    tol : float
        The gap at which to stop, as a share of the radius. For points that agree to most of
        their digits, the rounding of the centre is allowed on top.
    strict : bool
        Raise ConvergenceError if `tol` is missed. Otherwise return the ball reached.

    Examples
    --------
    >>> ball = enclosing_ball([[0, 0], [4, 0], [1, 1]], divergence="squared-euclidean")
    >>> ball.center.round(9), round(ball.radius, 9), ball.weights.round(9)
    (array([2., 0.]), 4.0, array([0.5, 0.5, 0. ]))
    """
    return _solve(X, math.inf, divergence, side, on, tol, max_iter, strict)


def lp_center(
    X: Array,
    p: float,
    *,
    divergence: Divergence | str = "kl",
    side: str = "right",
    on: Region = None,
    tol: float = 1e-9,
    max_iter: int = 200,
    strict: bool = True,
) -> Ball:
    """Find the c that minimises (sum_i D(X[i] : c)**p)**(1 / p), for 1 <= p <= inf.

    p = 1 gives `centroid` and p = inf `enclosing_ball`, whose other arguments these are.

    Examples
    --------
    >>> [lp_center([[1, 0], [0.5, 0.5]], p).center.round(4) for p in (1, 2, np.inf)]
    [array([0.75, 0.25]), array([0.7817, 0.2183]), array([0.8, 0.2])]
    """
    p = math.inf if isinstance(p, float) and p == math.inf else as_number(p, "p", at_least=1)
    return _solve(X, p, divergence, side, on, tol, max_iter, strict)


def channel_capacity(
    channel: Array, *, tol: float = 1e-9, max_iter: int = 200, strict: bool = True
) -> Ball:
    """Find the most mutual information that a channel can carry, in nats.

    channel[i, j] is the probability of output j given input i. The answer is the KL ball around
    its rows: `radius` is the capacity, `weights` the best input distribution, and `center` the
    output distribution that it gives.

    Examples
    --------
    >>> ball = channel_capacity([[1, 0], [0.5, 0.5]])
    >>> round(ball.radius, 6), ball.weights.round(6)
    (0.223144, array([0.6, 0.4]))
    """
    SIMPLEX.validate(channel, "channel")
    as_stack(KL(), channel, "channel")
    return enclosing_ball(channel, divergence=KL(), tol=tol, max_iter=max_iter, strict=strict)


def jensen_shannon(X: Array, weights: Array | None = None) -> float:
    """Return sum_i w_i KL(X[i] : sum_j w_j X[j]), with the weights scaled to sum to 1.

    For two rows of equal weight this is `JensenShannon`. Its largest value over all weights is
    the `channel_capacity`.

    Examples
    --------
    >>> round(jensen_shannon(np.eye(3)), 6)
    1.098612
    """
    points, shares = weighted_stack(as_stack(KL(), X, "X"), weights)
    return float(shares @ KL().evaluate(points, shares @ points))


@np.errstate(all="ignore")
def _solve(
    X: Array,
    p: float,
    divergence: Divergence | str,
    side: str,
    on: Region,
    tol: float,
    max_iter: int,
    strict: bool,
) -> Ball:
    divergence = as_sided(divergence, side)
    region = as_region(on, "on", divergence.domain)
    tol, max_iter = as_number(tol, "tol", at_least=0), as_count(max_iter, "max_iter", at_least=0)
    points = as_stack(divergence, X, "X")
    unit, degree = _unit(divergence, points) if region is None else (0, 0.0)
    points = np.ldexp(points, -unit) if unit else points
    solved, times = without_doubling(divergence)
    # An increasing function of a divergence has the same balls.
    linked = solved if isinstance(solved, Linked) and p == math.inf else None
    if linked and isinstance(region, AffineSet):
        region = as_affine(region, linked.domain, points.shape[1:])
    mixtures = mixtures_of(linked.inner if linked else solved, side, points, region)
    state, n_iter = mixtures.first(), 0
    if not np.isfinite(state.values).all():
        if divergence.domain not in (CONE, SIMPLEX) or points.all():
            raise ValueError(f"X must be rescaled: under {divergence!r} its divergences overflow")
        radius = lower = math.inf
    elif p == math.inf:
        state, n_iter = _raise_lower_bound(mixtures, state, tol / 4 if linked else tol, max_iter)
        radius, lower = float(state.values.max()), state.mean
    else:
        state, n_iter = _lower_norm(mixtures, state, p, max_iter)
        state, radius, lower = _certify_norm(mixtures, state, p)
    excess = radius - lower - tol * radius
    converged = radius == lower or excess <= 0 or excess <= mixtures.noise(state)
    if linked:
        farthest = points[state.values.argmax()]
        radius, lower = float(sided(linked, side, farthest, state.center)), linked.link(lower)
    gap = radius - lower if radius > lower else 0.0
    # The factor itself may be out of range, although the product is not.
    whole, part = divmod(unit * degree, 1)
    radius, gap = np.ldexp(times * 2**part * np.array([radius, gap]), int(whole)).tolist()
    ball = Ball(
        converged=bool(converged),
        n_iter=n_iter,
        center=cast_like(np.ldexp(state.center, unit), X),
        radius=radius,
        weights=cast_like(state.weights, X),
        gap=gap,
    )
    why = f"the gap is {ball.gap:.3g} at radius {ball.radius:.6g} after {n_iter} steps"
    if has_local_minima(mixtures.divergence, side):
        why += "; left Renyi costs of order above 1 are not convex, so try p=inf or side='right'"
    return ball if converged else missed(ball, strict=strict, why=why)


def _unit(divergence: Divergence, points: Floats) -> tuple[int, float]:
    """Return the power of 2 in which to measure extreme points, and the divergence's degree."""
    while isinstance(divergence, Symmetrized):
        divergence = divergence.base
    if isinstance(divergence, PowerDivergence):
        degree = sum(divergence.powers)
    elif isinstance(divergence, SquaredEuclidean | Mahalanobis):
        degree = 2
    elif isinstance(divergence, JensenShannon):
        degree = 1
    elif isinstance(divergence, MatrixDivergence):
        degree = 0
    else:
        return 0, 0.0
    unit = math.frexp(max(points.max(), -points.min()))[1]
    if abs(unit) * max(1.0, abs(degree)) < 200:
        return 0, 0.0
    # No entry may be lost to underflow, since an empty bin can change everything.
    return min(unit, math.frexp(abs(points[points != 0]).min())[1] + 1000), degree


def _raise_lower_bound(
    mixtures: Mixtures, state: State, tol: float, max_iter: int
) -> tuple[State, int]:
    """Maximise the mean value over the weights, each step on the few points that matter."""
    support: Indices = np.arange(0)
    best, least_gap, idle, noise = state, math.inf, 0, 0.0
    for n_iter in range(max_iter + 1):
        radius, lower = state.values.max(), state.mean
        gap = radius - lower
        # Near the limit of rounding the gap wanders, so keep the best and know when to stop.
        best, least_gap = (state, gap) if gap < least_gap else (best, least_gap)
        idle = idle + 1 if best is not state and least_gap < 1e-8 * radius else 0
        noise = mixtures.noise(state) if n_iter % 5 == 0 else noise
        if gap <= (tol * radius + noise) / 2 or idle > 12 or n_iter == max_iter:
            break
        rows = _working_set(state.values, support, lower - 0.1 * gap, mixtures.batch)
        excess = state.values[rows] - lower
        shares = newton_shares(mixtures.factor(state, rows), excess, radius, len(support))
        target = shares[-1] * state.weights
        target[rows] += shares[:-1]
        rise = shares[:-1] @ excess
        for length in _LENGTHS:
            trial = mixtures.attempt(length * target + (1 - length) * state.weights)
            if trial is None:
                continue
            gain = trial.mean - lower + 1e-13 * radius + noise
            if gain >= 0.1 * length * rise and trial.values.max() < lower + max(4 * gap, radius):
                break
        else:
            break
        assert trial is not None
        state, support = trial, rows[shares[:-1] > 0]
    return mixtures.exact(best), n_iter


def _working_set(values: Floats, support: Indices, threshold: float, batch: int) -> Indices:
    """Return the support, and the farthest of the other points that are beyond `threshold`."""
    beyond = values > threshold
    beyond[support] = False
    others, most = beyond.nonzero()[0], max(batch, len(support))
    if len(others) > most:
        others = others[np.argpartition(values[others], -most)[-most:]]
    return np.concatenate([support, others])


def _norm(values: Floats, p: float) -> float:
    peak = values.max()
    return float(peak * ((values / peak) ** p).sum() ** (1 / p) if 0 < peak < math.inf else peak)


def _dual_weights(values: Floats, p: float) -> Array:
    """Return the gradient of the l_p norm."""
    norm = _norm(values, p)
    return (values / norm) ** (p - 1) if norm else np.ones(len(values))


def _certify_norm(mixtures: Mixtures, state: State, p: float) -> tuple[State, float, float]:
    """Bound the least norm from below by Holder's inequality."""
    state = mixtures.exact(state)
    slopes = _dual_weights(state.values, p)
    dual = mixtures.exact(mixtures.at(slopes / slopes.sum()))
    return state._replace(weights=dual.weights), _norm(state.values, p), slopes.sum() * dual.mean


def _lower_norm(mixtures: Mixtures, state: State, p: float, max_iter: int) -> tuple[State, int]:
    """Minimise the l_p norm by Newton's method, raising p in stages."""
    order, everyone = min(p, 4.0), np.arange(len(state.values))
    jumps = has_local_minima(mixtures.divergence, mixtures.side)
    for n_iter in range(max_iter + 1):
        norm, slopes = _norm(state.values, order), _dual_weights(state.values, order)
        if norm == 0 or n_iter == max_iter:
            break
        shares = slopes / slopes.sum()
        # Without a cheap Hessian, head for the fixed point: weights in proportion to the slopes.
        step = shares - state.weights
        if mixtures.signed:
            factor = mixtures.factor(state, everyone)
            bends = (order - 1) * np.where(state.values > 0, shares / state.values, 0.0)
            pull, damping = shares @ factor, (order - 1) / (shares @ state.values)
            hessian = (factor.T * bends) @ factor - damping * np.outer(pull, pull)
            move = np.linalg.solve(np.eye(len(pull)) + hessian, pull)
            target = shares * (1 + damping * pull @ move) - bends * (factor @ move)
            step = target - target.sum() * state.weights
        trial, least = state, norm * (1 + 1e-14)
        # Where centroids jump from valley to valley, short steps only creep up to a jump.
        for length in 0.5 ** np.arange(4 + math.log2(order) if jumps else 30):
            candidate = mixtures.at(state.weights + length * step)
            if (value := _norm(candidate.values, order)) < least:
                trial, least = candidate, value
            if trial is not state and (mixtures.signed or trial is not candidate):
                break
        state = trial
        if norm - least <= (1e-15 if order == p else 1e-4) * norm:
            if order == p:
                break
            order = min(p, 4 * order)
    return state, n_iter
