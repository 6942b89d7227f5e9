"""The unit sphere."""

import math

from divergia._core.arrays import Array, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import HessianMap, Manifold
from divergia.manifolds.elementary import cos_root, dot, half_angle_ratio, sin_ratio, squared_angle
from divergia.manifolds.fused import fuse
from divergia.manifolds.sphere_kernel import sweep_sphere
from divergia.manifolds.tracking import anywhere


class Sphere(Manifold):
    """Vectors of length 1 in R^n. `log` and parallel transport refuse antipodes.

    Examples
    --------
    >>> round(float(Sphere(3).dist([1, 0, 0], [0, 1, 0])), 6)
    1.570796
    """

    requirement = "have length 1"
    embedded = True
    longest_step = math.pi
    _entry_cost, _has_fused_slope = 5.0, True

    def __init__(self, n: int) -> None:
        self.shape = (as_count(n, "n"),)

    @property
    def dim(self) -> int:
        return self.shape[0] - 1

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        return fuse(sweep_sphere, name, arrays)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return xp.abs(dot(xp, x, x)[..., 0] - 1) <= 2 * slack

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        # Squares of huge or tiny entries would leave the range of floats.
        return _unit(xp, x / xp.max(xp.abs(x), axis=-1, keepdims=True))

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - dot(xp, x, v) * x

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        multiplier = dot(xp, x, df)
        return lambda d2f_v, v: self._project(xp, x, d2f_v - multiplier * v)

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        return _unit(xp, x + v)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        vv = dot(xp, v, v)
        return _unit(xp, cos_root(xp, vv) * x + sin_ratio(xp, vv) * v)

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        e, middle = y - x, x + y
        ee, mm = dot(xp, e, e), _refuse_antipodes(xp, middle, "log")
        # The chord and the sum have the same tangent part; the shorter has the smaller error.
        direction = self._project(xp, x, xp.where(ee < mm, e, middle))
        return half_angle_ratio(xp, ee, mm) * (1 + ee / mm) * direction

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        e, middle = y - x, x + y
        return squared_angle(xp, dot(xp, e, e), dot(xp, middle, middle))[..., 0]

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        middle = x + y
        return v - 2 * dot(xp, middle, v) / _refuse_antipodes(xp, middle, "transport") * middle


def _unit(xp: Namespace, x: Array) -> Array:
    return x / xp.sqrt(dot(xp, x, x))


def _refuse_antipodes(xp: Namespace, middle: Array, operation: str) -> Array:
    """Return |x + y|^2, unless it is 0 to rounding."""
    mm = dot(xp, middle, middle)
    if anywhere(mm <= (8 * xp.finfo(mm.dtype).eps) ** 2):
        raise ValueError(f"{operation} is undefined: y is the antipode of x")
    return mm
