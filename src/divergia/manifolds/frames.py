"""Matrices with orthonormal columns: as frames (Stiefel) and as subspaces (Grassmann)."""

import math

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.validation import as_count
from divergia.manifolds.base import HessianMap, Manifold
from divergia.manifolds.elementary import (
    chord_ratio,
    cos_root,
    identity_like,
    safe_sqrt,
    sin_ratio,
    squared_arc,
    sym,
)
from divergia.manifolds.integrated import Integrated
from divergia.manifolds.spectral import Spectrum, matrix_exp
from divergia.manifolds.tracking import anywhere, detached, is_tracked


class _Orthonormal(Manifold):
    requirement = "have orthonormal columns"
    embedded = True
    _entry_cost = 30.0

    def __init__(self, n: int, p: int) -> None:
        self.shape = (as_count(n, "n"), as_count(p, "p"))
        if p > n:
            raise ValueError(f"p must be at most n, got n={n} and p={p}")
        self.longest_step = math.pi * math.sqrt(p)

    def _contains(self, xp: Namespace, x: Array, slack: float) -> Array:
        return xp.max(xp.abs(x.mT @ x - identity_like(xp, x)), axis=(-2, -1)) <= 2 * slack

    def _project_point(self, xp: Namespace, x: Array) -> Array:
        if is_tracked(x):
            return _polar(xp, x)
        left, _, right = xp.linalg.svd(x, full_matrices=False)
        return left @ right

    def _retract(self, xp: Namespace, x: Array, v: Array) -> Array:
        if anywhere(xp.abs(v) > xp.finfo(v.dtype).eps ** -0.2):
            return self._project_point(xp, x + v)
        return _polar(xp, x + v)


class Stiefel(_Orthonormal, Integrated):
    """n x p matrices with orthonormal columns, under the Frobenius inner product.

    `exp` has a closed form. `log`, `dist` and `parallel_transport` have none: they are found by
    shooting, point by point, and have no torch gradient. `transport` is the projection.

    Examples
    --------
    >>> Stiefel(5, 2).dim
    7
    """

    @property
    def dim(self) -> int:
        n, p = self.shape
        return n * p - p * (p + 1) // 2

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - x @ sym(x.mT @ v)

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._project(xp, y, v)

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        multipliers = sym(x.mT @ df)
        return lambda d2f_v, v: self._project(xp, x, d2f_v - v @ multipliers)

    def _christoffel(self, x: Floats, v: Floats, w: Floats) -> Array:
        return x @ sym(v.T @ w)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        # Edelman, Arias and Smith 1998.
        x, v = xp.broadcast_arrays(x, self._project(xp, x, v))
        # Blocks of sizes |v|^2 and 1 would double the squarings, and square their loss of digits.
        unit = xp.sqrt(1 + xp.sum(detached(v) ** 2, axis=(-2, -1), keepdims=True) / self.shape[1])
        spin, way = x.mT @ v, v / unit
        top = xp.concat([spin, -v.mT @ way], axis=-1)
        bottom = xp.concat([unit * identity_like(xp, x), spin], axis=-1)
        flow = matrix_exp(xp, xp.concat([top, bottom], axis=-2))[..., : self.shape[1]]
        return _polished(xp, xp.concat([x, way], axis=-1) @ flow @ matrix_exp(xp, -spin))

    def _shoot(self, x: Floats, y: Floats) -> Array:
        n, p = self.shape
        if n <= 2 * p or np.array_equal(x, y):
            return super()._shoot(x, y)
        # The geodesic stays in the span of its ends.
        span = np.linalg.qr(np.hstack([x, y]))[0]
        return span @ Stiefel(2 * p, p)._shoot(span.T @ x, span.T @ y)


class Grassmann(_Orthonormal):
    """p-dimensional subspaces of R^n, each given by any n x p orthonormal basis.

    The distance is the 2-norm of the principal angles. A tangent vector at x has x'v = 0, and
    belongs to that basis: at x Q the same vector is v Q. A cost must depend on the span only.

    Examples
    --------
    >>> round(float(Grassmann(2, 1).dist([[1], [0]], [[-0.6], [0.8]])), 6)
    0.927295
    """

    @property
    def dim(self) -> int:
        n, p = self.shape
        return p * (n - p)

    def _project(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v - x @ (x.mT @ v)

    def _transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        return self._project(xp, y, v @ (x.mT @ y))

    def _hessian_at(self, xp: Namespace, x: Array, df: Array) -> HessianMap:
        multipliers = x.mT @ df
        return lambda d2f_v, v: self._project(xp, x, d2f_v - v @ multipliers)

    def _exp(self, xp: Namespace, x: Array, v: Array) -> Array:
        v = self._project(xp, x, v)
        angles = Spectrum(xp, v.mT @ v, unit=1)
        cosine = angles.apply(lambda z: cos_root(xp, z))
        return _polished(xp, x @ cosine + v @ angles.apply(lambda z: sin_ratio(xp, z)))

    def _log(self, xp: Namespace, x: Array, y: Array) -> Array:
        e = y @ _alignment(xp, x, y) - x
        over_sine = Spectrum(xp, e.mT @ e, unit=1).apply(
            lambda z: chord_ratio(xp, -z) * 4 / (4 - z)
        )
        return self._project(xp, x, e) @ over_sine

    def _squared_dist(self, xp: Namespace, x: Array, y: Array) -> Array:
        if not (is_tracked(x) or is_tracked(y)):
            e = self._project(xp, x, y - x)
            squared_sines = xp.linalg.eigvalsh(e.mT @ e)
            # These need no singular vectors, and resolve all but nearly right angles.
            if not anywhere(squared_sines > 0.99):
                return xp.sum(xp.asin(safe_sqrt(xp, squared_sines)) ** 2, axis=-1)
        e = y @ _alignment(xp, x, y) - x
        total = Spectrum(xp, e.mT @ e, unit=1).trace(lambda z: -squared_arc(xp, -z))
        return xp.where(xp.all(x == y, axis=(-2, -1)), total - detached(total), total)

    def _parallel_transport(self, xp: Namespace, x: Array, y: Array, v: Array) -> Array:
        rotation = _alignment(xp, x, y)
        middle = x + y @ rotation
        return (v - 2 * middle @ xp.linalg.inv(middle.mT @ middle) @ (middle.mT @ v)) @ rotation.mT

    def _rough_mean(self, xp: Namespace, points: Floats, weights: Floats) -> Array:
        # Bases cannot be averaged, but the projectors on their spans can.
        columns = np.hstack(list(points * np.sqrt(weights)[:, None, None]))
        return np.linalg.svd(columns, full_matrices=False)[0][:, : self.shape[1]]


def _polar(xp: Namespace, x: Array) -> Array:
    """Return the nearest orthonormal matrix to a well-conditioned `x`."""
    gram, identity = x.mT @ x, identity_like(xp, x)
    e = gram - identity
    if is_tracked(x) or anywhere(xp.abs(e) > 0.01 / x.shape[-1]):
        rough = x @ Spectrum(xp, gram, unit=0).apply(lambda z: z**-0.5)
    else:
        # After a short step, four terms of the inverse root are good to 3e-9.
        rough = x @ (identity - e / 2 + e @ e @ (3 / 8 * identity - 5 / 16 * e))
    # Polishing removes that error, or restores the orthogonality that squaring x lost.
    return _polished(xp, rough)


def _polished(xp: Namespace, rough: Array) -> Array:
    """Square the error in nearly orthonormal columns, by one Newton step."""
    return rough @ (1.5 * identity_like(xp, rough) - 0.5 * (rough.mT @ rough))


def _alignment(xp: Namespace, x: Array, y: Array) -> Array:
    """Return the orthogonal Q that brings y Q nearest to x."""
    overlap = y.mT @ x
    left, cosines, right = xp.linalg.svd(detached(overlap))
    if is_tracked(overlap):
        # The SVD has no derivative at equal angles. A Newton step towards a symmetric Q' y' x
        # changes no value, and each makes one more order of derivative exact.
        sums = cosines[..., :, None] + cosines[..., None, :]
        for _ in range(2):
            core = left.mT @ overlap @ right.mT
            spin = (core - core.mT) / xp.where(sums > 0, sums, 1.0)
            spin = spin - detached(spin)
            left = left + left @ (spin + spin @ spin / 2)
    return left @ right
