"""The Bernoulli, categorical and Poisson families. Each includes its boundary members."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from divergia._core.arrays import Array
from divergia._core.validation import as_count, check_memory, check_nonnegative, refuse_where
from divergia.distributions import stirling
from divergia.distributions.base import Shape, as_parameter
from divergia.distributions.blocks import Sample, row_sums
from divergia.distributions.entrywise import find_labels, kl_terms
from divergia.distributions.family import ExponentialFamily
from divergia.distributions.sums import is_whole
from divergia.divergences.domains import SIMPLEX
from divergia.divergences.screening import EPSILON

# With this many points in the guide to a list of categories, a draw seldom has to search.
_GUIDE_POINTS = 4096
_LARGEST_DRAWN_RATE = 9e18


def _is_count(x: Array) -> Array:
    return (x >= 0) & (x < np.inf) & (np.floor(x) == x)


class _Discrete(ExponentialFamily):
    _sample_rule = "must be non-negative whole numbers"

    def logpmf(self, x: Array) -> Array:
        """Return the log-probability. It is another name for `logpdf`."""
        return self.logpdf(x)

    def pmf(self, x: Array) -> Array:
        """Return the probability. It is another name for `pdf`."""
        return self.pdf(x)

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return _is_count(x)

    @classmethod
    def _admits_sample(cls, sample: Sample) -> bool:
        return super()._admits_sample(sample) and is_whole(sample.points)


class _Finite(_Discrete):
    """A list of probabilities, with theta their logarithms less that of the last."""

    _moment_rule = "be non-negative and sum to at most 1"

    _probs: Array
    # These go on where the probabilities underflow.
    _logs: Array

    @property
    def moments(self) -> Array:
        return self._probs[..., :-1].copy()

    @property
    def _size(self) -> int:
        return int(self._probs.shape[-1]) - 1

    @property
    def cumulant(self) -> Array:
        return -self._logs[..., -1]

    def _natural(self) -> Array:
        if (np.isinf(self._logs[..., :-1]) & np.isinf(self._logs[..., -1:])).any():
            raise ValueError(
                f"{self!r} has no natural parameters: they are log-odds against the last "
                "category, and both it and another have probability 0"
            )
        return self._logs[..., :-1] - self._logs[..., -1:]

    @property
    def _graininess(self) -> Array:
        return np.vecdot(self._probs, 1 - self._probs)

    def _changes(self, other: Self) -> Array:
        return other._probs - self._probs

    def _kl(self, other: Self) -> Array:
        p, q = self._probs, other._probs
        terms = kl_terms(p, q, self._changes(other))
        if q.min(initial=1.0) < 1e-300:
            underflowed = (q < 1e-300) & (p > 2 * q)
            terms = np.where(underflowed, p * (self._logs - other._logs - 1) + q, terms)
        return row_sums(terms)

    def _fisher_product(self, v: Array) -> Array:
        probs, v = np.broadcast_arrays(self._probs, _append(v, 0.0))
        # Measured from the likeliest category, nothing cancels where that is nearly sure.
        v = v - np.take_along_axis(v, probs.argmax(-1)[..., None], axis=-1)
        return (probs * (v - np.vecdot(probs, v)[..., None]))[..., :-1]

    def _fisher_solve(self, w: Array) -> Array:
        return w / self._probs[..., :-1] + w.sum(-1, keepdims=True) / self._probs[..., -1:]

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return (eta >= 0).all(-1) & (eta.sum(-1) <= 1 + (eta.shape[-1] - 1) * EPSILON)

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        scores = _append(theta, 0.0)
        scores -= scores.max(-1, keepdims=True)
        others = np.where(scores < 0, np.exp(scores), 0.0).sum(-1, keepdims=True)
        logs = scores - np.log1p(others + ((scores == 0).sum(-1, keepdims=True) - 1))
        return cls._unchecked(_probs=np.exp(logs), _logs=logs, batch_shape=theta.shape[:-1])


def _append(vectors: Array, last: Array) -> Array:
    column = np.broadcast_to(last, vectors.shape[:-1])[..., None]
    return np.concatenate([vectors, column], axis=-1)


class Bernoulli(_Finite):
    """P(1) = p and P(0) = 1 - p, with t(x) = x and theta = log(p / (1 - p)).

    Examples
    --------
    >>> Bernoulli.fit([0, 1, 1, 1])
    Bernoulli(p=0.75)
    """

    _order = 1
    _sample_rule = "must be 0 or 1"

    def __init__(self, p: Array) -> None:
        p = as_parameter(p, "p")
        refuse_where((p < 0) | (p > 1), p, "p", "must lie between 0 and 1")
        self.batch_shape, self._probs = p.shape, np.stack([p, 1 - p], axis=-1)
        with np.errstate(divide="ignore"):
            self._logs = np.stack([np.log(p), np.log1p(-p)], axis=-1)

    @property
    def p(self) -> Array:
        """The probability of 1."""
        return self._probs[..., 0].copy()[()]

    def mean(self) -> Array:
        return self.p

    def var(self) -> Array:
        return self._probs.prod(-1)

    def _parameters(self) -> dict[str, Any]:
        return {"p": self.p}

    def _statistic(self, x: Array) -> Array:
        return x[..., None]

    def _log_density(self, x: Array) -> Array:
        ones = x == 1
        if not self.batch_shape and (ones | (x == 0)).all():
            # A look-up has no branch for random outcomes to mislead.
            return self._logs[::-1].take(ones.view(np.int8))
        return np.where(ones, self._logs[..., 0], np.where(x == 0, self._logs[..., 1], -np.inf))

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        return (rng.random(stack) < self.p).astype(np.int64)

    def _changes(self, other: Self) -> Array:
        # 1 - p is rounded below 1/2, so take the difference on the side where it is exact.
        ones, zeros = np.moveaxis(super()._changes(other), -1, 0)
        change = np.where((self.p > 0.5) & (other.p > 0.5), -zeros, ones)
        return np.stack([change, -change], axis=-1)

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        return (x == 0) | (x == 1)

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls(eta[..., 0])

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        # The rounding of a weighted mean must not move it off the boundary, or past it.
        low, high, mean = sample.survey
        return cls(min(max(mean, low), high))


class Categorical(_Finite):
    """P(k) = probs[k], for k = 0, ..., K - 1.

    t(x) indicates the first K - 1 categories, theta_k = log(probs[k] / probs[-1]), and
    F(theta) = log(1 + sum exp(theta)).

    Examples
    --------
    >>> Categorical.fit([0, 0, 2, 0], n_categories=4)
    Categorical(probs=[0.75, 0. , 0.25, 0. ])
    """

    def __init__(self, probs: Array) -> None:
        self._probs = as_parameter(probs, "probs")
        SIMPLEX.validate(probs, "probs")
        totals = row_sums(self._probs)[..., None]
        # Dividing by a total that is 1 but for rounding would only add more rounding.
        self._probs = self._probs / np.where(abs(totals - 1) > 16 * EPSILON, totals, 1.0)
        self.batch_shape = self._probs.shape[:-1]
        with np.errstate(divide="ignore"):
            self._logs = np.log(self._probs)

    @property
    def probs(self) -> Array:
        """The probability of each category."""
        return self._probs.copy()

    @classmethod
    def fit(
        cls, samples: Array, weights: Array | None = None, *, n_categories: int | None = None
    ) -> Self:
        """Return the frequencies. By default the last category is the largest one seen."""
        # A sample with no weight still shows that its category exists.
        sample = cls._sample(samples, None)
        points, seen = sample.points, int(sample.survey[1]) + 1
        count = (
            seen if n_categories is None else as_count(n_categories, "n_categories", at_least=seen)
        )
        check_memory(32.0 * min(count, 1e300), "the list of categories", "number them from 0")
        return cls._fit(Sample.weighted(points, weights), count)

    def mean(self) -> Array:
        return self._probs @ self._labels

    def var(self) -> Array:
        return np.vecdot(self._probs, (self._labels - self.mean()[..., None]) ** 2)

    @property
    def _labels(self) -> Array:
        return np.arange(self._probs.shape[-1])

    @cached_property
    def _thresholds(self) -> Array:
        # The last is exactly 1, so that rounding never selects a category of probability 0.
        totals = self._probs.cumsum(-1)
        return totals / totals[..., -1:]

    @cached_property
    def _guide(self) -> Array:
        # The points number a power of two, so that a draw is scaled exactly.
        size = max(_GUIDE_POINTS, 1 << self._probs.size.bit_length())
        return np.searchsorted(self._thresholds, np.arange(size) / size, side="right")

    def _parameters(self) -> dict[str, Any]:
        return {"probs": self._probs}

    def _statistic(self, x: Array) -> Array:
        refuse_where(x > self._size, x, "x", f"must be a category from 0 to {self._size}")
        return (x[..., None] == self._labels[:-1]).astype(np.float64)

    def _log_density(self, x: Array) -> Array:
        count = self._probs.shape[-1]
        labels = np.clip(x, 0, count - 1).astype(np.intp)
        starts = np.arange(0, self._logs.size, count).reshape(self.batch_shape)
        return np.where(labels == x, self._logs.take(starts + labels), -np.inf)

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        uniform = rng.random(stack)
        if not self.batch_shape:
            labels = np.empty(stack, np.int64)
            find_labels(uniform.ravel(), self._thresholds, self._guide, labels.ravel())
            return labels
        labels = np.zeros(stack, np.min_scalar_type(self._probs.shape[-1]))
        for threshold in np.moveaxis(self._thresholds, -1, 0)[:-1]:
            labels += uniform >= threshold
        return labels.astype(np.int64)

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls(_append(eta, np.maximum(1 - eta.sum(-1), 0.0)))

    @classmethod
    def _fit(cls, sample: Sample, n_categories: int = 0) -> Self:
        counts = np.bincount(sample.points.astype(np.intp), sample.weights, n_categories)
        return cls(counts / counts.sum())


class Poisson(_Discrete):
    """P(k) = rate**k exp(-rate) / k!, with t(k) = k and theta = log(rate), for rate >= 0.

    Examples
    --------
    >>> round(float(Poisson(2).kl(Poisson(1))), 6)
    0.386294
    """

    _order = 1
    _natural_rule = "have a positive and finite exponential"
    _moment_rule = "be non-negative"

    def __init__(self, rate: Array) -> None:
        self.rate = as_parameter(rate, "rate")[()]
        check_nonnegative(self.rate, "rate")
        self.batch_shape = self.rate.shape

    def mean(self) -> Array:
        return self.rate

    def var(self) -> Array:
        return self.rate

    @property
    def moments(self) -> Array:
        return self.rate[..., None]

    @property
    def cumulant(self) -> Array:
        return self.rate

    @property
    def _graininess(self) -> Array:
        return self.rate

    def _parameters(self) -> dict[str, Any]:
        return {"rate": self.rate}

    def _natural(self) -> Array:
        return np.log(self.rate)[..., None]

    def _statistic(self, x: Array) -> Array:
        return x[..., None]

    def _log_density(self, x: Array) -> Array:
        counts = _is_count(x)
        if not self.batch_shape and x.size > 200 and counts.all():
            least, most = x.min(), x.max()
            if most - least < x.size / 2:
                table = self._log_mass(least + np.arange(most - least + 1))
                return table.take((x - least).astype(np.intp))
        return np.where(counts, self._log_mass(x), -np.inf)

    def _log_mass(self, k: Array) -> Array:
        # As a function of the rate, this is a gamma density.
        shape = k + 1
        values = stirling.gamma_log_kernel(self.rate, shape, shape)
        return np.where(k == 0, -self.rate, values + stirling.gamma_log_level(shape, shape))

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        rule = f"must be at most {_LARGEST_DRAWN_RATE:g} for draws to fit in integers"
        refuse_where(self.rate > _LARGEST_DRAWN_RATE, self.rate, "rate", rule)
        return rng.poisson(self.rate, stack)

    def _kl(self, other: Self) -> Array:
        return kl_terms(self.rate, other.rate, other.rate - self.rate)

    def _fisher_product(self, v: Array) -> Array:
        return self.moments * v

    def _fisher_solve(self, w: Array) -> Array:
        return w / self.moments

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        rate = np.exp(theta[..., 0])
        return (rate > 0) & (rate < np.inf)

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return eta[..., 0] >= 0

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        return cls(np.exp(theta[..., 0]))

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls(eta[..., 0])

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        return cls(sample.survey[2])
