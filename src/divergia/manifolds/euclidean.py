"""Flat space."""

import math

from divergia._core.arrays import Array, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import HessianMap, Manifold


class Euclidean(Manifold):
    """Real arrays of the given shape, under the dot product. Each entry is a factor.

    Examples
    --------
    >>> float(Euclidean(2).dist([0, 0], [3, 4]))
    5.0
    """

    embedded = True
    _entry_cost = 2.0

    def __init__(self, *shape: int) -> None:
        if not shape:
            raise ValueError("Euclidean needs the shape of a point, as in Euclidean(3)")
        self.shape = tuple(as_count(length, "each length") for length in shape)

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return True

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        return x

    def _factor_squares(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v * v

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        return lambda d2f_v, v: d2f_v

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        return x + v

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        return y - x

    def _dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        return self._norm(xp, x, y - x)

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return v
