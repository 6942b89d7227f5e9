"""Hyperbolic space as a hyperboloid."""

import math

import numpy as np

from divergia._core.arrays import Array, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import HessianMap, Manifold
from divergia.manifolds.elementary import chord_ratio, cos_root, dot, sin_ratio, squared_arc
from divergia.manifolds.fused import fuse
from divergia.manifolds.lorentz_kernel import OPERATIONS, sweep_lorentz


class Lorentz(Manifold):
    """The sheet x_0 > 0 of <x, x> = -1 in R^(dim + 1), where <u, v> = -u_0 v_0 + u_1 v_1 + ...

    Its curvature is -1. x[1:]/(1 + x[0]) is the same point of the Poincare ball. Rounding moves a
    point by about eps x[0], so none is resolved beyond distance 36 (16 in float32) of the origin.

    Examples
    --------
    >>> round(float(Lorentz(1).dist([1, 0], [1.25, 0.75])), 6)
    0.693147
    """

    requirement = "have x[0] = sqrt(1 + |x[1:]|^2)"
    longest_step = 2.0
    _entry_cost, _has_fused_slope = 10.0, True

    def __init__(self, dim: int) -> None:
        self.shape = (as_count(dim, "dim") + 1,)

    @property
    def dim(self) -> int:
        return self.shape[0] - 1

    def __repr__(self) -> str:
        return f"Lorentz({self.dim})"

    def _fused(self, name: str, *arrays: Array) -> Array | None:
        return fuse(sweep_lorentz, name, arrays) if name in OPERATIONS else None

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return xp.abs(x[..., 0] / self._project_point(xp, x)[..., 0] - 1) <= slack

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        space = x[..., 1:]
        return xp.concat([xp.sqrt(1 + dot(xp, space, space)), space], axis=-1)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v + _minkowski(xp, x, v) * x

    def _off_tangent(self, xp: Namespace, x: Array, v: Array) -> Array:
        # Far from the origin, the orthogonal projection magnifies rounding by x_0^2.
        return _minkowski(xp, x, v) * x / x[..., :1] ** 2

    def _flat(self, xp: Namespace, x: Array, v: Array) -> Array:
        return xp.concat([-v[..., :1], v[..., 1:]], axis=-1)

    def _inner(self, xp: Namespace, x: Array, u: Array, v: Array) -> Array:
        return _tangent_product(xp, x, u, v)[..., 0]

    def _gradient(self, xp: Namespace, x: Array, df: Array) -> Array:
        return self._project(xp, x, self._flat(xp, x, df))

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        multiplier = dot(xp, x, df)
        return lambda d2f_v, v: self._project(xp, x, self._flat(xp, x, d2f_v) + multiplier * v)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        z = -_tangent_product(xp, x, v, v)
        return self._project_point(xp, cos_root(xp, z) * x + sin_ratio(xp, z) * v)

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        chord = _squared_chord(xp, x, y)
        return chord_ratio(xp, chord) * 4 / (4 + chord) * (y - x - chord / 2 * x)

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        # With the times taken as functions of the rest, the ambient gradient is the kernel's.
        x, y = self._project_point(xp, x), self._project_point(xp, y)
        return squared_arc(xp, _squared_chord(xp, x, y))[..., 0]

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        chord = _squared_chord(xp, x, y)
        along = _tangent_product(xp, x, y - x - chord / 2 * x, v)
        return v + along / (2 + chord / 2) * (x + y)

    def _random_point(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._project_point(np, rng.standard_normal(size + self.shape) / math.sqrt(self.dim))


def _minkowski(xp: Namespace, u: Array, v: Array) -> Array:
    return dot(xp, u[..., 1:], v[..., 1:]) - u[..., :1] * v[..., :1]


def _tangent_product(xp: Namespace, x: Array, u: Array, v: Array) -> Array:
    """Return <u, v> for tangents at x. The plain difference would magnify rounding by x_0^2."""
    space = x[..., 1:] / x[..., :1]
    s, t = dot(xp, space, u[..., 1:]), dot(xp, space, v[..., 1:])
    across = dot(xp, u[..., 1:] - s * space, v[..., 1:] - t * space)
    return across + (s / x[..., :1]) * (t / x[..., :1])


def _squared_chord(xp: Namespace, x: Array, y: Array) -> Array:
    """Return <y - x, y - x> = 4 sinh^2(dist/2), as a sum of squares.

    It is (|x_0 y[1:] - y_0 x[1:]|^2 + (y_0 - x_0)^2) / (x_0 y_0).
    """
    x0, y0, e = x[..., :1], y[..., :1], y[..., 1:] - x[..., 1:]
    rise = dot(xp, e, (x[..., 1:] + y[..., 1:]) / (x0 + y0))
    inner, root = xp.where(x0 < y0, x, y), xp.sqrt(x0) * xp.sqrt(y0)
    across = inner[..., :1] / root * e - rise / root * inner[..., 1:]
    return dot(xp, across, across) + (rise / root) ** 2
