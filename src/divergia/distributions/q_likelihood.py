"""The normaliser of a q-Gaussian, and the search for its greatest likelihood.

The search writes shape = c S, with c = 1 + d (1 - q) / 2 > 0, and moves log(c). S stays finite at
both ends: it is Student's scale matrix for q > 1, and tends to a multiple of the ellipsoid's
as q falls. Each round whitens the samples by the last estimate, so their units do not matter.
"""

import math
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia.deformed import exp_excess
from divergia.distributions import stirling
from divergia.distributions.blocks import Sample
from divergia.distributions.ellipsoid import Ellipsoid, mean_and_scatter, refuse_flat, transform
from divergia.distributions.sums import row_squares

_ROUNDS, _STEPS_IN_A_ROUND = 60, 30
_TOLERANCE = 1e-8
# Here the density is within 10% of its peak over 95% of the width.
_LEAST_Q = -25.0
# A ratio of widths that counts as a collapse.
_COLLAPSE = 1e-5
_PILOT_SIZE, _PILOT_STEPS, _PILOT_DF = 4000, 6, 4.0


@np.errstate(all="ignore")
def log_normaliser(q: Array, dim: int) -> Array:
    """Return the logarithm of the integral of exp_q(-|x|**2 / 2) over R^dim."""
    half, slack = dim / 2, 1 - np.asarray(q)
    # Both sides hold a ratio of gamma functions, taken here with its leading terms removed.
    n, log_c = 1 / abs(slack), np.log1p(half * slack)
    shifted = n + np.sign(slack) * half
    remainders = stirling.remainder(np.stack([n, shifted]))
    ratio = np.sign(slack) * (remainders[0] - remainders[1] - shifted * log_c) + half
    ratio = np.where(slack == 0, 0.0, ratio - np.where(slack > 0, log_c, 0.0))
    return half * math.log(2 * math.pi) + ratio


@dataclass(frozen=True)
class _Likelihood:
    """Minus the mean log-density of whitened samples, less a constant, with its gradient.

    The vector holds the centre; the lower triangle of S^(-1/2), with logarithms on its diagonal;
    and, if q is free, the change in log(c).
    """

    sample: Sample
    q: float
    free: bool

    @property
    def dim(self) -> int:
        return int(self.sample.points.shape[1])

    def origin(self) -> Floats:
        return np.zeros(self.dim * (self.dim + 3) // 2 + self.free)

    def unpack(self, u: Floats) -> tuple[Floats, Floats, float]:
        dim = self.dim
        whiten = np.zeros((dim, dim))
        whiten[np.tri(dim, dtype=bool)] = u[dim : len(u) - self.free]
        np.fill_diagonal(whiten, np.exp(whiten.diagonal()))
        q = self.q - (2 / dim + 1 - self.q) * np.expm1(u[-1]) if self.free else self.q
        return u[:dim], whiten, q

    def __call__(self, u: Floats) -> tuple[float, Floats]:
        (centre, whiten, q), dim, half = self.unpack(u), self.dim, self.dim / 2
        slack, c = 1 - q, _factor(q, self.dim)

        def totals(points: Floats, weights: Floats) -> Array:
            offsets = points - centre
            s = row_squares(transform(whiten, offsets)) / (2 * c)
            bracket, logs = 1 - slack * s, np.log1p(-slack * s)
            pulls = weights / bracket
            pulled = offsets * pulls[:, None]
            value, spring = (weights @ logs / slack if slack else -weights @ s), pulls @ s
            # The derivative of log exp_q(-s) in 1 - q. Its plain form cancels near q = 1.
            if abs(slack) > 1e-4:
                bend = -(spring + value) / slack
            else:
                bend = -weights @ (exp_excess(np, -logs) / slack**2 if slack else s * s / 2)
            return np.concatenate(
                [[value, spring, bend], pulls @ offsets, (pulled.T @ offsets).ravel()]
            )

        sums = self.sample.average(totals)
        (value, spring, bend), pull, scatter = sums[:3], sums[3 : 3 + dim], sums[3 + dim :]
        # The normaliser at five values of log(c), for its derivative by differences.
        step = 1e-3 / half
        levels = log_normaliser(q - c / half * np.expm1(step * np.arange(-2, 3)), dim)
        cost = levels[2] + half * np.log(c) - np.log(whiten.diagonal()).sum() - value
        of_whiten = whiten @ scatter.reshape(dim, dim) / c
        np.fill_diagonal(of_whiten, of_whiten.diagonal() * whiten.diagonal() - 1)
        of_c = levels @ [1, -8, 0, 8, -1] / (12 * step) + half - spring - bend * c / half
        pieces = [-whiten.T @ (whiten @ pull) / c, of_whiten[np.tri(dim, dtype=bool)]]
        gradient = np.concatenate([*pieces, [of_c] * self.free])
        finite = np.isfinite(cost) and np.isfinite(gradient).all()
        return (float(cost), gradient) if finite else (math.inf, np.zeros(len(u)))


def _factor(q: float, dim: int) -> float:
    return 1 + dim * (1 - q) / 2


@np.errstate(all="ignore")
def maximise_likelihood(sample: Sample, fixed_q: float | None) -> tuple[float, Floats, Floats]:
    """Return q, the centre and the shape matrix."""
    from divergia.optimize import minimize

    points = sample.points.reshape(len(sample.points), -1)
    sample, dim = Sample(points, sample.weights), points.shape[1]
    pilot = _pilot(sample)
    q = 1 + 2 / (_PILOT_DF + dim) if fixed_q is None else fixed_q
    centre, root = pilot.centre, pilot.root
    if q <= 1:
        # Light tails must reach every sample, and a finite support hold them all.
        reach = pilot.squared_distance(points)
        outermost = 1.5 * reach.max() * (1 - q) / (2 * _factor(q, dim))
        root = root * math.sqrt(max(sample.mean(pilot.squared_distance) / dim, outermost))
    for _ in range(_ROUNDS):
        form = Ellipsoid(centre, root @ root.T)
        likelihood = _Likelihood(Sample(form.whiten(points), sample.weights), q, fixed_q is None)
        if likelihood(likelihood.origin())[0] == math.inf:
            raise ValueError("the squares of the samples overflow; rescale them, or drop outliers")
        result = minimize(
            likelihood,
            likelihood.origin(),
            jac=True,
            tol=_TOLERANCE,
            max_iter=_STEPS_IN_A_ROUND,
            callback=lambda iterate: bool(
                iterate.grad_norm < _TOLERANCE or abs(iterate.x).max() > 3
            ),
            options={"memory": 20},
            strict=False,
        )
        moved, whiten, q = likelihood.unpack(result.x)
        centre, root = form.colour(moved), form.root @ np.linalg.inv(whiten)
        if fixed_q is None and q < _LEAST_Q:
            raise ValueError(
                "the likelihood keeps rising as q falls towards the uniform law, as it often does "
                "for few samples; fix q, or bring more samples"
            )
        if q > 1 and _has_collapsed(pilot, centre, root, points):
            raise ValueError(
                "the likelihood has no maximum: it grows without bound as the law collapses onto "
                "samples that are equal or lie in one plane; fix q at a smaller value"
            )
        # Under light tails, one vast outlier leaves the other directions below the rounding.
        refuse_flat(centre, root @ root.T, len(points))
        if result.converged or result.grad_norm < _TOLERANCE:
            return float(q), centre, _factor(q, dim) * root @ root.T
    raise ConvergenceError(
        f"the likelihood still had slope {result.grad_norm:.3g} at q = {q:.6g}; try fixing q",
        result,
    )


def _has_collapsed(pilot: Ellipsoid, centre: Floats, root: Floats, points: Floats) -> bool:
    """Say whether a law has flattened, or has shrunk until one point alone is near it."""
    widths = np.linalg.svdvals(pilot.inverse_root @ root)
    if widths[-1] <= _COLLAPSE * widths[0]:
        return True
    if widths[0] > _COLLAPSE:
        return False
    # Very heavy tails also make a law far narrower than its samples' spread.
    near = points[Ellipsoid(centre, root @ root.T).squared_distance(points) < _COLLAPSE**-2]
    return bool(len(near) and (near == near[0]).all())


def _pilot(sample: Sample) -> Ellipsoid:
    """Estimate a centre and a shape that outliers cannot spoil, refusing flat samples."""
    stride = max(1, len(sample.points) // (_PILOT_SIZE + 10 * sample.points.shape[1]))
    try:
        return _student_fit(sample, stride)
    except ValueError:
        if stride == 1:
            raise
        return _student_fit(sample, 1)


def _student_fit(sample: Sample, stride: int) -> Ellipsoid:
    """Take a few EM steps for Student's t on every stride-th sample, from their medians."""
    points = sample.points[::stride]
    weights = np.ones(len(points)) if sample.weights is None else sample.weights[::stride]
    centre, dim = np.median(points, axis=0), points.shape[1]
    offsets = abs(points - centre)
    # Ties can make the median deviation zero, so it is taken over the others.
    units = [np.median(column[column > 0]) if column.any() else 1.0 for column in offsets.T]
    squares = row_squares(offsets / units)
    for _ in range(_PILOT_STEPS):
        form = Ellipsoid(*mean_and_scatter(Sample(points, weights / (_PILOT_DF + squares))))
        refuse_flat(form.centre, form.matrix, len(points))
        squares = form.squared_distance(points)
        # Tails heavier than the pilot's own would widen it at every step.
        typical = np.median(squares[squares > 0]) / dim
        squares /= typical
    return Ellipsoid(form.centre, form.matrix * typical)
