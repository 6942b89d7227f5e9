"""Lower bounds on a divergence that are inner products, about a centre fixed in advance.

For any centre c, a Bregman divergence is D(x : c) + D(c : y) - <x - c, grad F(y) - grad F(c)>.
`Divergence.factorize` takes c from both of its sets, whereas an index lifts its rows once, before
it has seen a query.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats
from divergia.divergences import (
    BregmanDivergence,
    Curved,
    Divergence,
    DuallyFlat,
    JensenShannon,
    SquaredEuclidean,
    Symmetrized,
)
from divergia.divergences.kernels import apply_term
from divergia.divergences.power import PowerDivergence
from divergia.divergences.screening import Factors

# Beside float32's rounding, this share of a coordinate covers float64's in a difference of two.
_CANCELLATION = 1e-7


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
    def factors(self, points: Floats, argument: int) -> Factors:
        """Lift first (0) or second (1) arguments. Marks, if there are any, are the empty bins."""


def lift_of(divergence: Divergence, sample: Floats) -> Lift | None:
    """Return a lift that suits data like `sample`, or None if the divergence has none."""
    if isinstance(divergence, PowerDivergence):
        return _Power(divergence, sample)
    if isinstance(divergence, BregmanDivergence):
        return _Bregman(divergence, sample)
    if isinstance(divergence, Symmetrized):
        base = lift_of(divergence.base, sample)
        return base and _BothWays(base)
    if isinstance(divergence, JensenShannon):
        return _embedded(SquaredEuclidean(), _spiral, sample, exact=False)
    if isinstance(divergence, Curved):
        return _embedded(divergence.base, divergence.embedding, sample)
    if isinstance(divergence, DuallyFlat):
        return _embedded(divergence.generator, divergence.represent, sample)
    return None


class _Power(Lift):
    def __init__(self, divergence: PowerDivergence, sample: Floats) -> None:
        self._divergence, term = divergence, divergence.term
        self.fatal = (term.at_zero[0] == math.inf, term.at_zero[1] == math.inf)
        mean = sample.mean(0)
        self._center = np.where(mean > 0, mean, mean[mean > 0].min(initial=1.0))
        ends = [(self._center, 0 * mean), (0 * mean, self._center)]
        self._facing = [np.nan_to_num(apply_term(term, *end), posinf=0.0) for end in ends]

    def factors(self, points: Floats, argument: int) -> Factors:
        if not any(self.fatal) or points.min() > 0:
            return self._divergence._factors(points, self._center, argument)
        empty, added = points == 0, 0.0
        if self.fatal[argument]:
            # In a finite pair such a zero faces another. So the centre stands in for it, and
            # what the facing zero then adds is taken back.
            points, added = np.where(empty, self._center, points), empty @ self._facing[argument]
        offsets, vectors, sizes, _ = self._divergence._factors(points, self._center, argument)
        return Factors(offsets - added, vectors, sizes + added, empty)


class _Bregman(Lift):
    def __init__(self, divergence: BregmanDivergence, sample: Floats) -> None:
        self._divergence, self._center = divergence, sample.mean(0)
        self._origins = self._center, divergence.grad(self._center)
        # Equal spreads in both charts keep the bound by the two lengths tight.
        spreads = [np.median(abs(self._displacements(sample, k)), axis=0) for k in (0, 1)]
        weights = np.sqrt(spreads[1]) / np.sqrt(spreads[0])
        weights[~((weights > 0) & (weights < math.inf))] = 1.0
        self._weights = weights, 1 / weights
        origins = [self._origins[k].ravel() * self._weights[k] for k in (0, 1)]
        self.blur = _CANCELLATION * float(abs(np.concatenate(origins)).sum())

    def _displacements(self, points: Floats, argument: int) -> Floats:
        chart = self._divergence.grad(points) if argument else points
        return np.reshape(chart - self._origins[argument], (len(points), -1))

    def factors(self, points: Floats, argument: int) -> Factors:
        pair = (self._center, points) if argument else (points, self._center)
        vectors = self._displacements(points, argument) * self._weights[argument]
        return Factors.unmarked(self._divergence.evaluate(*pair), vectors)


class _BothWays(Lift):
    def __init__(self, base: Lift) -> None:
        self._base, self.exact, self.blur = base, base.exact, 2 * base.blur
        self.fatal = (any(base.fatal),) * 2

    def factors(self, points: Floats, argument: int) -> Factors:
        there, back = (self._base.factors(points, k) for k in (argument, 1 - argument))
        return there.join(back)._replace(marks=there.marks)


class _Embedded(Lift):
    def __init__(self, base: Lift, embedding: Callable[[Floats], Floats], exact: bool) -> None:
        self._base, self._embedding = base, embedding
        self.exact, self.fatal, self.blur = exact and base.exact, base.fatal, base.blur

    def factors(self, points: Floats, argument: int) -> Factors:
        return self._base.factors(np.asarray(self._embedding(points), np.float64), argument)


def _embedded(
    base: Divergence, embedding: Callable[[Floats], Floats], sample: Floats, exact: bool = True
) -> Lift | None:
    lift = lift_of(base, np.asarray(embedding(sample), np.float64))
    return lift and _Embedded(lift, embedding, exact)


def _spiral(points: Floats) -> Floats:
    """Embed histograms so that squared distances are between 0.97 and 1 times Jensen-Shannon.

    A bin p goes to sqrt(p) (a, b cos(w log p), b sin(w log p)). The ratio of the two terms then
    depends on p / q alone, and a linear programme gave the constants that keep it nearest below 1.
    """
    roots, angles = np.sqrt(points), 0.6 * np.log(np.where(points > 0, points, 1.0))
    turning = math.sqrt(0.0994) * roots
    parts = math.sqrt(0.247) * roots, turning * np.cos(angles), turning * np.sin(angles)
    return np.concatenate(parts, axis=-1)
