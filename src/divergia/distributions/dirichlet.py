"""The Dirichlet family on the simplex, and the beta family, which is its case of two parts."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from divergia._core.arrays import Array
from divergia.distributions import stirling
from divergia.distributions.base import Shape, as_positive, check_normal, common_shape, is_normal
from divergia.distributions.blocks import Sample, row_sums
from divergia.distributions.entrywise import log_ratios, scaled_excess
from divergia.distributions.family import ExponentialFamily
from divergia.distributions.gamma import mean_and_spread, refuse_equal
from divergia.distributions.shapes import concentrations
from divergia.divergences.domains import SIMPLEX

# Above this, a gamma variate underflows less than once in 1e30 draws.
_SAFE_SHAPE = 0.1


class _Proportions(ExponentialFamily):
    """Everything that depends on the concentrations alone, which are also theta."""

    _natural_rule = "have two or more entries, all positive, whose shares floats can hold"
    _moment_rule = "be two or more mean logarithms with sum(exp(eta)) < 1"

    alpha: Array

    def _set(self, alpha: Array, name: str) -> None:
        self.alpha, self.batch_shape = alpha, alpha.shape[:-1]
        with np.errstate(over="ignore"):
            self._total = row_sums(alpha)[..., None]
        check_normal(self._total[..., 0], f"sum({name})")
        self._shares = alpha / self._total
        check_normal(self._shares, f"({name} / sum({name}))")

    @cached_property
    def _complements(self) -> Array:
        """1 less each share. For one above 1/2, that would cancel, and the others are summed."""
        leads = self._shares > 0.5
        others = row_sums(np.where(leads, 0.0, self._shares))[..., None]
        return np.where(leads, others, 1 - self._shares)

    @property
    def _log_shares(self) -> Array:
        near_one = np.log1p(-np.minimum(self._complements, 0.5))
        return np.where(self._shares > 0.5, near_one, np.log(self._shares))

    @cached_property
    def _level(self) -> Array:
        levels = stirling.gamma_log_level(self.alpha, self._shares)
        return levels.sum(-1) + stirling.remainder(self._total[..., 0])

    @property
    def moments(self) -> Array:
        with np.errstate(all="ignore"):
            slopes = stirling.remainder_slope(self.alpha) - stirling.remainder_slope(self._total)
        return slopes + self._log_shares

    @property
    def cumulant(self) -> Array:
        with np.errstate(all="ignore"):
            return ((self.alpha - 1) * self._log_shares).sum(-1) - self._level

    @property
    def _size(self) -> int:
        return int(self.alpha.shape[-1])

    def _natural(self) -> Array:
        return self.alpha

    def _kl(self, other: Self) -> Array:
        steps = other.alpha - self.alpha
        step = row_sums(steps)[..., None]
        of_parts = stirling.remainder_divergence(other.alpha, self.alpha, steps)
        of_total = stirling.remainder_divergence(other._total, self._total, step)
        # The difference of the totals is known better than the totals are.
        growth = np.where(
            abs(step) < self._total / 2,
            np.log1p(step / self._total),
            log_ratios(other._total, self._total),
        )
        log_shares = log_ratios(self.alpha, other.alpha) + growth
        return row_sums(of_parts + scaled_excess(other.alpha, log_shares)) - of_total[..., 0]

    def _fisher_product(self, v: Array) -> Array:
        def change(a: Array, step: Array) -> Array:
            return (1 + stirling.remainder_curvature(a) / a) * (step / a)

        return change(self.alpha, v) - change(self._total, v.sum(-1, keepdims=True))

    def _fisher_solve(self, w: Array) -> Array:
        def split(a: Array) -> tuple[Array, Array]:
            """Return 1 / trigamma(a), and a less that."""
            curvature = stirling.remainder_curvature(a)
            return a * (a / (a + curvature)), curvature * (a / (a + curvature))

        # Sherman and Morrison's pivot has one form for small totals, and one for large.
        (inverses, rests), (inverse, rest) = split(self.alpha), split(self._total)
        pivot = np.where(
            self._total < 1,
            inverse - inverses.sum(-1, keepdims=True),
            rests.sum(-1, keepdims=True) - rest,
        )
        return inverses * (w + np.vecdot(inverses, w)[..., None] / pivot)

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        totals = row_sums(theta)[..., None]
        return (is_normal(totals) & is_normal(theta / totals)).all(-1) & (theta.shape[-1] > 1)

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return (special.logsumexp(eta, axis=-1) < 0) & (eta.shape[-1] > 1)

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        spread = -special.logsumexp(eta, axis=-1, keepdims=True)
        return cls._from_natural(concentrations(eta + spread, spread))

    @classmethod
    def _from_parts(cls, parts: Iterable[Sample]) -> Self:
        means, spreads = np.array([mean_and_spread(part) for part in parts]).T
        mean_logs, shortfall = np.log(means) - spreads, means @ np.expm1(-spreads)
        spread = -np.log1p(shortfall) if shortfall > -0.5 else -np.logaddexp.reduce(mean_logs)
        refuse_equal(spread)
        return cls._from_natural(concentrations(mean_logs + spread, spread))


class Dirichlet(_Proportions):
    """p(x) is proportional to prod x_i**(alpha_i - 1), on probability vectors x.

    t(x) = log x and theta = alpha, with the base measure dx / prod x. The density is taken over
    all coordinates but one. A vector that does not sum to 1 is an error.

    Examples
    --------
    >>> round(float(Dirichlet([1, 1, 1]).pdf([0.2, 0.3, 0.5])), 12)
    2.0
    """

    _event_ndims = (1,)
    _sample_rule = "must be positive, since a zero leaves the likelihood with no maximum"

    def __init__(self, alpha: Array) -> None:
        alpha = as_positive(alpha, "alpha")
        if alpha.ndim == 0 or alpha.shape[-1] < 2:
            raise ValueError(f"alpha needs two or more entries, but has shape {alpha.shape}")
        self._set(alpha, "alpha")
        self.event_shape = alpha.shape[-1:]

    def mean(self) -> Array:
        return self._shares.copy()

    def var(self) -> Array:
        return self._shares * self._complements / (self._total + 1)

    def _parameters(self) -> dict[str, Any]:
        return {"alpha": self.alpha}

    def _statistic(self, x: Array) -> Array:
        return np.log(x)

    def _log_density(self, x: Array) -> Array:
        return row_sums(stirling.gamma_log_kernel(x, self.alpha, self._shares)) + self._level

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        size = stack + self.event_shape
        if self.alpha.min(initial=1.0) < _SAFE_SHAPE:
            return special.softmax(stirling.log_gamma_draws(rng, self.alpha, size), axis=-1)
        if not self.batch_shape:
            return rng.dirichlet(self.alpha, stack)
        parts = rng.standard_gamma(self.alpha, size)
        return parts / row_sums(parts)[..., None]

    @classmethod
    def _as_array(cls, x: Array, name: str) -> Array:
        points = super()._as_array(x, name)
        # The domain's own check is slow on short rows, so it sees only what fails this one.
        if points.ndim and points.size and points.min() >= 0:
            with np.errstate(over="ignore"):
                totals = row_sums(points)
            if max(totals.max() - 1, 1 - totals.min()) < 1e-9:
                return points
        return SIMPLEX.validate(x, name) if points.size else points

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return x > 0

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        return cls(theta)

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        return cls._from_parts(Sample(part, sample.weights) for part in sample.points.T.copy())


class Beta(_Proportions):
    """p(x) is proportional to x**(a - 1) (1 - x)**(b - 1) on 0 < x < 1.

    t(x) = (log x, log(1 - x)) and theta = (a, b), with the base measure dx / (x (1 - x)).

    Examples
    --------
    >>> round(float(Beta(2, 2).pdf(0.5)), 12)
    1.5
    """

    _order = 2
    _sample_rule = "must lie strictly between 0 and 1"

    def __init__(self, a: Array, b: Array) -> None:
        a, b = as_positive(a, "a"), as_positive(b, "b")
        alpha = np.empty((*common_shape(a=a.shape, b=b.shape), 2))
        alpha[..., 0], alpha[..., 1] = a, b
        alpha.flags.writeable = False
        self._set(alpha, "[a, b]")
        self.a, self.b = self.alpha[..., 0][()], self.alpha[..., 1][()]

    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    def var(self) -> Array:
        return self._shares.prod(-1) / (self.a + self.b + 1)

    def _parameters(self) -> dict[str, Any]:
        return {"a": self.a, "b": self.b}

    def _statistic(self, x: Array) -> Array:
        return np.stack([np.log(x), np.log1p(-x)], axis=-1)

    def _log_density(self, x: Array) -> Array:
        first = stirling.gamma_log_kernel(x, self.a, self._shares[..., 0])
        return first + stirling.gamma_log_kernel(1 - x, self.b, self._shares[..., 1]) + self._level

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        return rng.beta(self.a, self.b, stack)

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return (x > 0) & (x < 1)

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        return cls(theta[..., 0], theta[..., 1])

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        return cls._from_parts([sample, Sample(1 - sample.points, sample.weights)])
