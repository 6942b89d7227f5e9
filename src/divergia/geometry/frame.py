"""One side of a dually flat divergence. Swapping its two charts gives the other side."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.threads import map_blocks, serial_blas
from divergia.divergences import BregmanDivergence, Divergence, DuallyFlat
from divergia.divergences.pairs import CHUNK_ENTRIES, pair_cost
from divergia.divergences.power import PowerDivergence
from divergia.divergences.screening import EPSILON


def opposite(side: str) -> str:
    return "left" if side == "right" else "right"


def sided(divergence: Divergence, side: str, points: Floats, centers: Floats) -> Array:
    """Return D(points : centers) for the right side, and D(centers : points) for the left."""
    first, second = (points, centers) if side == "right" else (centers, points)
    return divergence.evaluate(first, second)


def weighted_sum(weights: Floats, stack: Floats) -> Array:
    """Sum over the first axis."""
    return (weights @ stack.reshape(len(stack), -1)).reshape(stack.shape[1:])


def is_moderate(sums: Floats) -> bool:
    """Say whether sums of powers have lost nothing to overflow or underflow. NaN has."""
    sizes = abs(sums)
    return bool(sizes.min() > 1e-200 and sizes.max() < 1e200)


@dataclass(frozen=True, eq=False)
class Frame:
    """Charts u = `primal` and e = `dual` in which `value` is a Bregman divergence:

    value(x, z) = value(x, y) + value(y, z) + <u(x) - u(y), e(y) - e(z)>.

    Charts that are powers may measure each bin in its own `unit`; see `about`.
    """

    divergence: DuallyFlat
    side: str
    unit: Array = None

    def about(self, point: Floats) -> "Frame":
        """Return the frame in which `point` has entries 1, so that no power near it overflows."""
        if self.powers is None or self.powers[0] == 1:
            return self
        return Frame(self.divergence, self.side, np.where(point > 0, point, point.max() or 1.0))

    @cached_property
    def linear(self) -> bool:
        """Whether `primal` is the identity."""
        if self.powers:
            return self.powers[0] == 1
        return self.side == "right" and self.divergence.generator is self.divergence

    @cached_property
    def powers(self) -> tuple[float, float] | None:
        """The orders of the two charts, if they are powers of the entries."""
        if not isinstance(self.divergence, PowerDivergence):
            return None
        first, second = self.divergence.powers
        return (first, second) if self.side == "right" else (second, first)

    @cached_property
    def _scale(self) -> Array:
        if not isinstance(self.divergence, PowerDivergence):
            return 1.0
        degree = sum(self.divergence.powers)
        return self.divergence.term.scale * (1.0 if self.unit is None else self.unit**degree)

    def _in_units(self, points: Floats) -> Array:
        return points if self.unit is None else points / self.unit

    def _from_units(self, ratios: Floats) -> Array:
        return ratios if self.unit is None else ratios * self.unit

    def value(self, points: Floats, centers: Floats) -> Array:
        return sided(self.divergence, self.side, points, centers)

    def primal(self, points: Floats) -> Array:
        if self.linear:
            return points
        return self.divergence.coordinates(self._in_units(points), self.side)

    def from_primal(self, u: Floats) -> Array:
        if self.linear and self.powers:
            return np.maximum(u, 0.0)
        return self._from_units(self.divergence.from_coordinates(u, self.side))

    def dual(self, points: Floats) -> Array:
        chart = self.divergence.coordinates(self._in_units(points), opposite(self.side))
        return self._scale * chart

    def from_dual(self, e: Floats) -> Array:
        ratios = self.divergence.from_coordinates(e / self._scale, opposite(self.side))
        return self._from_units(ratios)

    @np.errstate(all="ignore")
    def rounding(self, point: Floats) -> float:
        """Return r: rounding `point` moves a value v by about r sqrt(v)."""
        if self.powers:
            weights = np.where(point > 0, self._in_units(point) ** sum(self.powers), 0.0)
            return EPSILON * math.sqrt((self._scale * weights).sum())
        u = self.primal(point)
        return EPSILON * math.sqrt(abs(np.nansum(u * self.stiffen(point, u))))

    @np.errstate(all="ignore")
    def mean(self, points: Floats, weights: Floats) -> Array:
        """Return the centroid, for positive weights that sum to 1."""
        mean = self._primal_mean(points, weights)
        if self.powers is None or 0 <= self.powers[0] <= 1:
            return self.from_primal(mean)
        # Near order 0 the chart has a constant, which hides what underflows.
        if abs(self.powers[0]) > 0.1 and is_moderate(mean):
            return self.from_primal(mean)
        # In units of each bin's dominant entry no power overflows.
        unit = points.max(0) if self.powers[0] > 0 else points.min(0)
        ratios = np.where(unit > 0, points / unit, 1.0)
        return unit * self.from_primal(self._primal_mean(ratios, weights))

    def _primal_mean(self, points: Floats, weights: Floats) -> Array:
        step = math.ceil(CHUNK_ENTRIES / points[0].size)
        if self.linear or len(points) <= step:
            return weighted_sum(weights, self.primal(points))

        @np.errstate(all="ignore")
        def block(start: int, stop: int) -> Array:
            runs = (slice(first, min(stop, first + step)) for first in range(start, stop, step))
            return sum(weighted_sum(weights[run], self.primal(points[run])) for run in runs)

        with serial_blas():
            return sum(map_blocks(block, len(points), pair_cost(points.shape[1:])))

    def stiffen(self, point: Floats, vectors: Floats) -> Array:
        """Apply de/du at `point` to a stack of vectors."""
        return self._apply(point, vectors, 1)

    def soften(self, point: Floats, vectors: Floats) -> Array:
        """Apply du/de at `point` to a stack of vectors."""
        return self._apply(point, vectors, -1)

    @np.errstate(all="ignore")
    def _apply(self, point: Floats, vectors: Floats, sign: int) -> Array:
        if self.powers:
            # An empty bin is pinned to the boundary, and takes no part.
            slope = self._scale * self._in_units(point) ** (self.powers[1] - self.powers[0])
            return np.where(point > 0, slope**sign, 0.0) * vectors
        generator, r = self.divergence.generator, self.divergence.represent(point)
        if (sign > 0) == (self.side == "right"):
            return generator.hess_product(r, vectors)
        if type(generator).hess_solve is not BregmanDivergence.hess_solve:
            return generator.hess_solve(r, vectors)
        # The general solve would build one dense Hessian for every vector.
        ramp = np.linspace(1, 2, r.size).reshape(r.shape)
        diagonal = generator.hess_product(r, np.ones_like(r))
        if np.allclose(generator.hess_product(r, ramp), diagonal * ramp, 1e-7, 0, equal_nan=True):
            return np.where(diagonal > 0, vectors / diagonal, 0.0)
        inverse = np.linalg.pinv(generator.hess(r).reshape(r.size, r.size))
        return (vectors.reshape(-1, r.size) @ inverse).reshape(vectors.shape)
