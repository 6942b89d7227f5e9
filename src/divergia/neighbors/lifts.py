"""Lower bounds on a divergence that are inner products, about a centre fixed in advance.

For any centre c, a Bregman divergence is D(x : c) + D(c : y) - <x - c, grad F(y) - grad F(c)>.
`Divergence.factorize` takes c from both of its sets, whereas an index lifts its rows once, before
it has seen a query.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia.divergences import (
    BregmanDivergence,
    Curved,
    Divergence,
    DuallyFlat,
    Hellinger,
    JensenShannon,
    SquaredEuclidean,
    Symmetrized,
)
from divergia.divergences.kernels import apply_term, expand_about
from divergia.divergences.power import PowerDivergence
from divergia.divergences.terms import ratio_term
from divergia.neighbors.spiral import spiral

# Beside float32's rounding, this share of a coordinate covers float64's in a difference of two.
_CANCELLATION = 1e-7


class Lifted(NamedTuple):
    """Points whose vectors are (chart - origin) * weights. The chart may be the points themselves.

    Attributes
    ----------
    sizes : array
        The sum of the magnitudes that were added up to give each offset.
    empty : array of bool, or None
        The empty bins, if there are any and they can make a pair infinite.
    """

    offsets: Floats
    sizes: Floats
    chart: Floats
    origin: Floats
    weights: Floats
    empty: Mask | None = None


class Lift(ABC):
    """D(x : y) >= offset(x) + offset(y) - <vector(x), vector(y)>.

    Attributes
    ----------
    exact : bool
        Whether the two sides are equal.
    fatal : pair of bool
        Whether a bin that is empty in the first argument alone makes D infinite, and the second.
    blur : float
        A length to add to each vector's in a bound on rounding.
    """

    exact = True
    fatal = (False, False)
    blur = 0.0

    @abstractmethod
    def of(self, points: Floats, argument: int, relative: bool = False) -> Lifted:
        """Lift first (0) or second (1) arguments.

        If `relative`, the offsets may be left at 0, which changes no point's ranking of others.
        """


def lift_of(divergence: Divergence, sample: Floats) -> Lift | None:
    """Return a lift that suits data like `sample`, or None if the divergence has none."""
    if isinstance(divergence, Hellinger):
        return _embedded(SquaredEuclidean(), _scaled_roots, sample)
    if isinstance(divergence, PowerDivergence):
        return _Power(divergence, sample)
    if isinstance(divergence, BregmanDivergence):
        return _Bregman(divergence, sample)
    if isinstance(divergence, Symmetrized):
        base = lift_of(divergence.base, sample)
        return base and _BothWays(base)
    if isinstance(divergence, JensenShannon):
        return _embedded(SquaredEuclidean(), spiral, sample, exact=False)
    if isinstance(divergence, Curved):
        return _embedded(divergence.base, divergence.embedding, sample)
    if isinstance(divergence, DuallyFlat):
        return _embedded(divergence.generator, divergence.represent, sample)
    return None


class _Power(Lift):
    def __init__(self, divergence: PowerDivergence, sample: Floats) -> None:
        self._divergence, self._term, self._powers = divergence, divergence.term, divergence.powers
        self._charts = [ratio_term(power) for power in self._powers]
        self.fatal = (self._term.at_zero[0] == math.inf, self._term.at_zero[1] == math.inf)
        mean = _mean(sample)
        self._center = np.where(mean > 0, mean, mean[mean > 0].min(initial=1.0))
        # Sharing the centre's power equally keeps the bound by the two lengths tight.
        self._weights = self._center ** (sum(self._powers) / 2) * math.sqrt(self._term.scale)
        self._zeros, self._ones = np.zeros(len(mean)), np.ones(len(mean))

    def of(self, points: Floats, argument: int, relative: bool = False) -> Lifted:
        if not any(self.fatal) or points.min() > 0:
            return self._unmarked(points, argument, relative)
        empty = points == 0
        if not self.fatal[argument]:
            return self._unmarked(points, argument, relative)._replace(empty=empty)
        # In a finite pair such a zero faces another. So the centre stands in for it, and what the
        # facing zero then adds is taken back.
        lifted = self._unmarked(np.where(empty, self._center, points), argument, relative)
        if self.fatal[1 - argument]:
            return lifted._replace(empty=empty)
        added = empty @ apply_term(self._term, *_in_order(self._center, self._zeros, argument))
        offsets, sizes = lifted.offsets - added, lifted.sizes + added
        return lifted._replace(offsets=offsets, sizes=sizes, empty=empty)

    def _unmarked(self, points: Floats, argument: int, relative: bool) -> Lifted:
        center, term, chart = self._center, self._term, self._charts[argument]
        offsets = np.zeros(len(points))
        if self._powers[argument] == 1:
            if not relative:
                offsets = self._divergence.evaluate(*_in_order(points, center, argument))
            return Lifted(offsets, offsets, points, center, self._weights / center)
        if relative:
            ratios = apply_term(chart, points, center)
        else:
            offsets, ratios = expand_about(center, points, argument, term, chart, self._ones)
        return Lifted(offsets, offsets, ratios, self._zeros, self._weights)


class _Bregman(Lift):
    def __init__(self, divergence: BregmanDivergence, sample: Floats) -> None:
        self._divergence, self._center = divergence, _mean(sample)
        self._origins = self._center.ravel(), divergence.grad(self._center).ravel()
        weights = np.full(self._center.size, math.sqrt(2))
        if not isinstance(divergence, SquaredEuclidean):
            # Equal spreads in both charts keep the bound by the two lengths tight.
            spreads = [np.median(abs(self._chart(sample, k) - self._origins[k]), 0) for k in (0, 1)]
            weights = np.sqrt(spreads[1]) / np.sqrt(spreads[0])
            weights[~((weights > 0) & (weights < math.inf))] = 1.0
        self._weights = weights, 1 / weights
        origins = [self._origins[k] * self._weights[k] for k in (0, 1)]
        self.blur = _CANCELLATION * float(abs(np.concatenate(origins)).sum())

    def _chart(self, points: Floats, argument: int) -> Floats:
        return np.reshape(self._divergence.grad(points) if argument else points, (len(points), -1))

    def of(self, points: Floats, argument: int, relative: bool = False) -> Lifted:
        offsets = np.zeros(len(points))
        if not relative:
            offsets = self._divergence.evaluate(*_in_order(points, self._center, argument))
        chart = self._chart(points, argument)
        return Lifted(offsets, offsets, chart, self._origins[argument], self._weights[argument])


class _BothWays(Lift):
    def __init__(self, base: Lift) -> None:
        self._base, self.exact, self.blur = base, base.exact, 2 * base.blur
        self.fatal = (any(base.fatal),) * 2

    def of(self, points: Floats, argument: int, relative: bool = False) -> Lifted:
        there, back = (self._base.of(points, k, relative) for k in (argument, 1 - argument))
        return Lifted(
            there.offsets + back.offsets,
            there.sizes + back.sizes,
            np.concatenate([there.chart, back.chart], axis=1),
            np.concatenate([there.origin, back.origin]),
            np.concatenate([there.weights, back.weights]),
            there.empty,
        )


class _Embedded(Lift):
    def __init__(self, base: Lift, embedding: Callable[[Floats], Floats], exact: bool) -> None:
        self._base, self._embedding = base, embedding
        self.exact, self.fatal, self.blur = exact and base.exact, base.fatal, base.blur

    def of(self, points: Floats, argument: int, relative: bool = False) -> Lifted:
        return self._base.of(np.asarray(self._embedding(points), np.float64), argument, relative)


def _mean(sample: Floats) -> Floats:
    mean: Floats = sample.mean(0)
    return mean if np.isfinite(mean).all() else (sample / len(sample)).sum(0)


def _scaled_roots(points: Floats) -> Floats:
    roots = np.sqrt(points)
    roots *= math.sqrt(0.5)
    return roots


def _in_order(own: Floats, other: Floats, argument: int) -> tuple[Floats, Floats]:
    return (other, own) if argument else (own, other)


def _embedded(
    base: Divergence, embedding: Callable[[Floats], Floats], sample: Floats, exact: bool = True
) -> Lift | None:
    lift = lift_of(base, np.asarray(embedding(sample), np.float64))
    return lift and _Embedded(lift, embedding, exact)
