"""The gamma and exponential families, on the positive half-line."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from divergia._core.arrays import Array
from divergia.distributions import stirling
from divergia.distributions.base import Shape, as_positive, check_normal, common_shape, is_normal
from divergia.distributions.blocks import Sample
from divergia.distributions.entrywise import log_ratios, scaled_excess
from divergia.distributions.family import ExponentialFamily
from divergia.distributions.shapes import gamma_shape
from divergia.distributions.sums import log_deficit


class Exponential(ExponentialFamily):
    """p(x) = rate exp(-rate x) on x >= 0, with t(x) = x and theta = -rate.

    Examples
    --------
    >>> Exponential.fit([1.0, 3.0])
    Exponential(rate=0.5)
    """

    _order = 1
    _natural_rule = "be negative"
    _moment_rule = "be positive"
    _sample_rule = "must be finite and non-negative"

    def __init__(self, rate: Array) -> None:
        self.rate = as_positive(rate, "rate")[()]
        self.batch_shape = self.rate.shape

    @np.errstate(over="ignore")
    def mean(self) -> Array:
        return 1 / self.rate

    @np.errstate(over="ignore")
    def var(self) -> Array:
        return self.mean() ** 2

    @property
    def moments(self) -> Array:
        return self.mean()[..., None]

    @property
    def cumulant(self) -> Array:
        return -np.log(self.rate)

    def _parameters(self) -> dict[str, Any]:
        return {"rate": self.rate}

    def _natural(self) -> Array:
        return -self.rate[..., None]

    def _statistic(self, x: Array) -> Array:
        return x[..., None]

    def _log_density(self, x: Array) -> Array:
        return np.where(x < 0, -np.inf, np.log(self.rate) - self.rate * x)

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        return rng.standard_exponential(stack) / self.rate

    def _kl(self, other: Self) -> Array:
        return scaled_excess(1.0, log_ratios(other.rate, self.rate))

    def _fisher_product(self, v: Array) -> Array:
        return self.var()[..., None] * v

    def _fisher_solve(self, w: Array) -> Array:
        return (self.rate**2)[..., None] * w

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return (x >= 0) & (x < np.inf)

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        return theta[..., 0] < 0

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return (eta[..., 0] > 0) & (1 / eta[..., 0] < np.inf)

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        return cls(-theta[..., 0])

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls(1 / eta[..., 0])

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        *_, mean = sample.survey
        if mean == 0:
            raise ValueError("the samples are all zero, so the likelihood has no maximum")
        return cls(1 / mean)


class Gamma(ExponentialFamily):
    """p(x) is proportional to x**(shape - 1) exp(-rate x) on x > 0. The scale is 1 / rate.

    t(x) = (log x, x) and theta = (shape, -rate), with the base measure dx / x.

    Examples
    --------
    >>> round(float(Gamma(2, 1).kl(Gamma(3, 1))), 6)
    0.270363
    """

    _order = 2
    _natural_rule = "be (shape, -rate) with both positive, and a quotient that floats can hold"
    _moment_rule = "be (E log x, E x) with E log x < log E x"
    _sample_rule = "must be finite and positive"

    def __init__(self, shape: Array, rate: Array = 1.0) -> None:
        shape, rate = as_positive(shape, "shape"), as_positive(rate, "rate")
        self.batch_shape = common_shape(shape=shape.shape, rate=rate.shape)
        if shape.shape != rate.shape:
            shape, rate = (np.broadcast_to(x, self.batch_shape) for x in (shape, rate))
        self.shape, self.rate = shape[()], rate[()]
        with np.errstate(over="ignore"):
            check_normal(self.mean(), "(shape / rate)")

    def mean(self) -> Array:
        return self.shape / self.rate

    @np.errstate(over="ignore")
    def var(self) -> Array:
        return self.mean() / self.rate

    @property
    def moments(self) -> Array:
        with np.errstate(all="ignore"):
            mean_log = stirling.remainder_slope(self.shape) + np.log(self.mean())
        return np.stack([mean_log, self.mean()], axis=-1)

    @property
    def cumulant(self) -> Array:
        with np.errstate(all="ignore"):
            return stirling.remainder(self.shape) + self.shape * (np.log(self.mean()) - 1)

    @cached_property
    def _level(self) -> Array:
        return stirling.gamma_log_level(self.shape, self.mean())

    def _parameters(self) -> dict[str, Any]:
        return {"shape": self.shape, "rate": self.rate}

    def _natural(self) -> Array:
        return np.stack([self.shape, -self.rate], axis=-1)

    def _statistic(self, x: Array) -> Array:
        return np.stack([np.log(x), x], axis=-1)

    def _log_density(self, x: Array) -> Array:
        return stirling.gamma_log_kernel(x, self.shape, self.mean()) + self._level

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        return rng.standard_gamma(self.shape, stack) / self.rate

    def _kl(self, other: Self) -> Array:
        # Shape and mean are orthogonal, so each has a positive term of its own.
        of_shapes = stirling.remainder_divergence(other.shape, self.shape, other.shape - self.shape)
        log_means = log_ratios(self.shape, other.shape) - log_ratios(self.rate, other.rate)
        return of_shapes + scaled_excess(other.shape, log_means)

    def _fisher_product(self, v: Array) -> Array:
        of_log_mean = v[..., 0] / self.shape + v[..., 1] / self.rate
        of_slope = stirling.remainder_curvature(self.shape) * (v[..., 0] / self.shape) / self.shape
        return np.stack([of_slope + of_log_mean, self.mean() * of_log_mean], axis=-1)

    def _fisher_solve(self, w: Array) -> Array:
        of_spread = w[..., 0] - w[..., 1] / self.mean()
        of_shape = of_spread * self.shape * self.shape / stirling.remainder_curvature(self.shape)
        return np.stack([of_shape, (self.rate * w[..., 1] - of_shape) / self.mean()], axis=-1)

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return (x > 0) & (x < np.inf)

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        return (theta[..., 0] > 0) & is_normal(theta[..., 0] / -theta[..., 1])

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return eta[..., 0] < np.log(eta[..., 1])

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        return cls(theta[..., 0], -theta[..., 1])

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls._from_spread(eta[..., 1], np.log(eta[..., 1]) - eta[..., 0])

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        mean, spread = mean_and_spread(sample)
        refuse_equal(spread)
        return cls._from_spread(mean, spread)

    @classmethod
    def _from_spread(cls, mean: Array, spread: Array) -> Self:
        shape = gamma_shape(spread)
        return cls(shape, shape / mean)


def mean_and_spread(sample: Sample) -> tuple[float, float]:
    """Return the mean of positive numbers, and log(mean) - mean(log).

    The second is summed from positive terms, so tight samples keep its digits.
    """
    low, high, mean = sample.survey
    # The rounding of the mean would give even equal samples a spread.
    if low == high:
        return mean, 0.0
    return mean, log_deficit(sample.points, sample.weights, mean) / sample.mass


def refuse_equal(spread: float) -> None:
    if not spread > 0:
        raise ValueError(
            "the samples are all equal, so the likelihood has no maximum; "
            "at least two must differ by more than rounding"
        )
