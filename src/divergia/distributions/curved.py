"""Curved exponential families, fitted by projecting the samples' moments onto them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.results import Result, missed
from divergia.distributions.base import as_parameter
from divergia.distributions.blocks import Sample
from divergia.distributions.discrete import Categorical, Poisson, _Finite
from divergia.distributions.family import Cumulant, ExponentialFamily
from divergia.distributions.fisher import difference_steps, differences
from divergia.distributions.normal import _Gaussian
from divergia.divergences import KL, ClosedForm, Divergence
from divergia.geometry import Curve, project
from divergia.geometry.frame import sided

# A variance this far below both the first member's and the samples' squares has collapsed.
_COLLAPSE = 1e-12
_FADED = 1e-7


class _UnboundedError(Exception):
    """Ends a search from within the embedding, where a ValueError would only be stepped around."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CurvedFit(Result):
    """The member of a curved family with the greatest likelihood.

    Attributes
    ----------
    parameter : array of shape (k,)
    member : ExponentialFamily
    log_likelihood : float
        The mean log-density of the samples.
    value : float
        KL(free fit : member), the log-likelihood a sample that the constraint costs. It is inf if
        the whole family has no maximum. 2 n value is the likelihood-ratio statistic.
    gap : float
        What the remaining slope could gain near `parameter`.
    unique : bool
        False if the searches found another member that is as likely.
    """

    parameter: Floats
    member: Any
    log_likelihood: float
    value: float
    gap: float
    unique: bool


class _Target(NamedTuple):
    """A point whose projection is the fit, and the coordinates in which it lies."""

    point: Floats
    divergence: Divergence
    side: str
    coordinates: Callable[[Any], Floats]


class CurvedFamily:
    """The members embedding(u) of an exponential family, for vectors u of k parameters.

    Give `bounds`, `start` or both, as for `geometry.Curve`. The likelihood may have several
    maxima, so the search restarts; a tie between two members gives a NotUniqueWarning.

    Parameters
    ----------
    embedding : callable
        From one vector u to one member. Where it raises a ValueError, u is avoided.
    bounds : (low, high), or k such pairs, optional
    start : array of shape (k,) or (count, k), optional
    restarts : int
    random_state : int or Generator

    Examples
    --------
    >>> from divergia.distributions import Normal
    >>> family = CurvedFamily(lambda u: Normal(u[0], u[0] ** 2), bounds=(0, np.inf))
    >>> family.fit([0.5, 1.75, 2.5, -0.25, 1.0]).parameter.round(6)
    array([1.008044])
    """

    def __init__(
        self,
        embedding: Callable[[Floats], ExponentialFamily],
        *,
        bounds: Array = None,
        start: Array = None,
        restarts: int = 8,
        random_state: Any = 0,
    ) -> None:
        self._curve = Curve(embedding, bounds, start, None, restarts, random_state)
        (low, high), starts = self._curve.bounds.T, self._curve.start
        with np.errstate(invalid="ignore"):
            inside = np.where(
                high - low < np.inf, low / 2 + high / 2, np.clip(0, low + 1, high - 1)
            )
        u = self._first = starts[0] if len(starts) else inside
        try:
            self._example = self(u)
        except ValueError as error:
            raise ValueError(
                f"the embedding fails at u = {u}; give a valid start. {error}"
            ) from None

    def __call__(self, u: Array) -> Any:
        """Return the member at u."""
        u = np.atleast_1d(as_parameter(u, "u"))
        if u.shape != (len(self._curve.bounds),):
            raise ValueError(f"u must have shape {(len(self._curve.bounds),)}, got {u.shape}")
        member = self._curve.embedding(u.copy())
        if not isinstance(member, ExponentialFamily) or member.batch_shape:
            raise ValueError(
                f"the embedding must return one member of an exponential family, got {member!r}; "
                "u is a vector, so use u[0] for a number"
            )
        return member

    @np.errstate(all="ignore")
    def fisher(self, u: Array) -> Array:
        """Return the Fisher metric J' Cov(t) J at u, where J is the derivative of theta.

        Its inverse, over n, is the covariance of a fit to n samples, for large n.
        """
        u = np.atleast_1d(as_parameter(u, "u"))
        member = self(u)
        recentre = _recentring(member, member.mean())
        member = recentre(member)
        natural = self._in(lambda member: recentre(member).natural, member._size)

        def length(change: Floats) -> float:
            return float(np.sqrt(abs(change @ member._fisher_product(change))))

        tangents = differences(natural, u, difference_steps(natural, u, length))
        if not np.isfinite(tangents).all():
            raise ValueError(f"u = {u} is on the edge of the family, where the metric is undefined")
        metric = tangents @ member._fisher_product(tangents).T
        return (metric + metric.T) / 2

    def fit(
        self, samples: Array, weights: Array | None = None, *, strict: bool = True
    ) -> CurvedFit:
        """Maximise the likelihood of samples along the first axis.

        Samples too few or too alike for the whole family will do, if this part has a maximum.
        `strict=False` returns the point reached where the search does not settle.
        """
        example = self._example
        sample = example._sample(samples, weights)
        if sample.points.shape[1:] != example.event_shape:
            raise ValueError(
                f"an outcome of this family has shape {example.event_shape}, "
                f"but the samples have shape {sample.points.shape}"
            )
        target, given = _target(example, sample), self._curve
        locate = self._in(target.coordinates, len(target.point))
        has_empty_bins = isinstance(target.divergence, KL) and not target.point.all()

        def embedding(u: Floats) -> Floats:
            point = locate(u)
            # No other u can fit much better than this, so the search need not go on.
            if has_empty_bins and abs(point - target.point).max() < _FADED:
                self._refuse_runaway(u, target)
            return point

        try:
            start = given.start if len(given.start) else self._best_scale(target, embedding)
            curve = Curve(embedding, given.bounds, start, None, given.restarts, given.random_state)
            found = project(
                target.point,
                onto=curve,
                divergence=target.divergence,
                side=target.side,
                strict=False,
            )
            assert found.parameter is not None
            if has_empty_bins:
                self._refuse_runaway(found.parameter, target)
        except _UnboundedError:
            raise ValueError(
                "the likelihood has no maximum: it keeps growing as the family collapses "
                "onto these samples; bring more, or more varied, samples"
            ) from None
        member, free = self(found.parameter), not isinstance(target.divergence, _Surprise)
        result = CurvedFit(
            converged=found.converged,
            n_iter=found.n_iter,
            parameter=found.parameter,
            member=member,
            log_likelihood=float(sample.mean(member.logpdf)),
            value=found.value if free else math.inf,
            gap=found.gap,
            unique=found.unique,
        )
        if result.converged:
            return result
        why = f"The search had not settled at u = {found.parameter}; there may be no maximum"
        return missed(result, strict=strict, why=why)

    @np.errstate(all="ignore")
    def _refuse_runaway(self, u: Floats, target: _Target) -> None:
        """Refuse a fit of counts that gains for ever, as u runs off and empties an empty bin."""
        (low, high), size = self._curve.bounds.T, len(target.point)
        embedding, way = self._in(target.coordinates, size), u - self._first
        way = np.where(np.isinf(np.where(way > 0, high, low)), way, 0.0)
        expected = embedding(u)
        fading = (target.point == 0) & (expected > 0) & (expected < _FADED)
        for step in (way, *np.diag(way)) if fading.any() else ():
            farther = np.array([embedding(u + step), embedding(u + 3 * step)])
            falls = (farther < expected / 10).all(0) & fading
            if falls.any() and (abs(farther - expected) <= 1e-5 * expected)[:, ~fading].all():
                raise _UnboundedError

    @np.errstate(all="ignore")
    def _best_scale(self, target: _Target, embedding: Callable[[Floats], Floats]) -> Floats:
        """Find the order of magnitude of each unbounded parameter, which the samples' units set."""

        def cost(u: Floats) -> float:
            point = embedding(u)
            if not np.isfinite(point).all():
                return math.inf
            return float(sided(target.divergence, target.side, target.point, point))

        u: Floats = self._first
        least, (low, high) = cost(u), self._curve.bounds.T
        for k in np.flatnonzero(np.isfinite(low) != np.isfinite(high)):
            end = low[k] if np.isfinite(low[k]) else high[k]
            for factor in (0.0, 10.0, 0.1):
                trial = u.copy()
                for _ in range(300):
                    trial[k] = end + factor * (trial[k] - end)
                    if not (value := cost(trial)) < least * (1 - 1e-6):
                        break
                    u, least = trial.copy(), value
        return u

    def _in(self, coordinates: Callable[[Any], Floats], size: int) -> Callable[[Floats], Floats]:
        """Return the embedding in these coordinates, with NaN where it has no member."""

        def point(u: Floats) -> Floats:
            try:
                return coordinates(self._curve.embedding(u))
            except (ValueError, OverflowError):
                return np.full(size, np.nan)

        return point


def _recentring(example: ExponentialFamily, origin: Array) -> Callable[[Any], Any]:
    """Move normal laws by -origin. Their raw moments would lose the variance to a large mean."""
    if isinstance(example, _Gaussian):
        return lambda member: member._shifted(-origin)
    return lambda member: member


def _target(example: ExponentialFamily, sample: Sample) -> _Target:
    family = type(example)
    # These two keep the members on the boundary, which have no natural parameters.
    if isinstance(example, Poisson):
        return _Target(family._fit(sample).moments, KL(), "right", lambda member: member.moments)
    if isinstance(example, _Finite):
        size = {"n_categories": example._size + 1} if family is Categorical else {}
        counted: Any = family.fit(sample.points, sample.weights, **size)
        return _Target(counted._probs, KL(), "right", lambda member: member._probs)
    origin, squares = 0.0, abs(sample.points).max(0) ** 2
    if isinstance(example, _Gaussian):
        origin = sample.mean()
        sample = Sample(sample.points - origin, sample.weights)
    recentre = _recentring(example, origin)

    def natural(member: ExponentialFamily) -> Array:
        return recentre(member).natural

    try:
        with np.errstate(all="ignore"):
            return _Target(family._fit(sample).natural, family.divergence(), "left", natural)
    except ValueError:
        moments, surprise = sample.mean(example._statistic), _Surprise(Cumulant(family))
    first = surprise.evaluate(moments, natural(example))
    floors = _COLLAPSE * np.minimum(_variances(example), np.where(squares > 0, squares, np.inf))

    def watched(member: ExponentialFamily) -> Array:
        theta = natural(member)
        if (_variances(member) < floors).any() and surprise.evaluate(moments, theta) < first:
            raise _UnboundedError
        return theta

    return _Target(moments, surprise, "right", watched)


def _variances(member: ExponentialFamily) -> Array:
    """Return each coordinate's variance; for a normal law, given the coordinates before it."""
    if isinstance(member, _Gaussian):
        return member._real.root.diagonal()[:: member._PARTS] ** 2
    return member.var()


@dataclass(frozen=True)
class _Surprise(ClosedForm):
    """A positive, increasing function of F(theta) - <t, theta>, for t on the boundary.

    There KL is infinite, but this still ranks the members as their likelihood does.
    """

    cumulant: Cumulant

    def _surprise(self, t: Array, theta: Array) -> Array:
        return self.cumulant.F(theta) - np.vecdot(t, theta)

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        return np.exp(np.arcsinh(self._surprise(p, q)))

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        slope = (self._values(xp, p, q) / np.hypot(1, self._surprise(p, q)))[..., None]
        return -slope * q, slope * (self.cumulant.grad(q) - p)
