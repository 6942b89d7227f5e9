"""Trigonometric ratios as functions of a signed squared angle z, and small array helpers.

Each ratio is analytic at z = 0 and turns hyperbolic below it, so one formula serves every
curvature and no vector is ever normalised. The branch not taken gets a harmless argument, which
keeps torch's gradients free of NaN.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from divergia._core.arrays import Array, Namespace, namespace
from divergia._core.compilation import formula

# Below this the series are exact to rounding, while derivatives of the closed forms cancel.
_SERIES_REACH = 0.01
_TAN_SERIES = (
    *(1.0, 1 / 3, 2 / 15, 17 / 315, 62 / 2835, 1382 / 155925, 21844 / 6081075),
    *(929569 / 638512875, 6404582 / 10854718875),
)
_ATAN_SERIES = tuple((-1) ** j / (2 * j + 1) for j in range(9))
_SIN_SERIES = tuple((-1) ** j / math.factorial(2 * j + 1) for j in range(9))


def dot(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the dot products along the last axis, keeping it."""
    return np.vecdot(a, b)[..., None] if xp is np else (a * b).sum(-1, keepdim=True)


def sym(a: Array) -> Array:
    """Return the symmetric part of each matrix."""
    return (a + a.mT) / 2


def identity_like(xp: Namespace, a: Array) -> Array:
    """Return the identity that multiplies `a` from the right."""
    return xp.eye(a.shape[-1], dtype=a.dtype, device=a.device)


def _tan(x: Array) -> Array:
    return namespace(x).tan(x)


def _atan(x: Array) -> Array:
    return namespace(x).atan(x)


# Kernels call the C library for these two. Negative curvature passes 0, and skips the call.
@overload(_tan)
def _scalar_tan(x):  # type: ignore[no-untyped-def]
    return lambda x: math.tan(x) if x != 0.0 else 0.0


@overload(_atan)
def _scalar_atan(x):  # type: ignore[no-untyped-def]
    return lambda x: math.atan(x) if x != 0.0 else 0.0


@formula
def safe_sqrt(xp: Namespace, z: Array) -> Array:
    """Return sqrt(z), with value and gradient 0 where z <= 0."""
    return xp.where(z <= 0.0, 0.0, xp.sqrt(xp.where(z <= 0.0, 1.0, z)))


@formula
def _series(z: Array, c: Any) -> Array:
    tail = c[4] + z * (c[5] + z * (c[6] + z * (c[7] + z * c[8])))
    return c[0] + z * (c[1] + z * (c[2] + z * (c[3] + z * tail)))


@formula
def _split(xp: Namespace, z: Array) -> tuple[Array, Array, Array]:
    """Return where the series applies, its argument, and sqrt|z| for the closed forms."""
    small = xp.abs(z) < _SERIES_REACH
    return small, xp.where(small, z, 0.0), xp.sqrt(xp.where(small, 0.25, xp.abs(z)))


@formula
def tan_ratio(xp: Namespace, z: Array) -> Array:
    """Return tan(sqrt z)/sqrt z."""
    small, near, root = _split(xp, z)
    decay = xp.expm1(-2.0 * root)
    closed = xp.where(z > 0.0, _tan(xp.where(z > 0.0, root, 0.0)), -decay / (2.0 + decay))
    return xp.where(small, _series(near, _TAN_SERIES), closed / root)


@formula
def atan_ratio(xp: Namespace, z: Array, one_plus_z: Array) -> Array:
    """Return atan(sqrt z)/sqrt z. Near z = -1 only the caller can know 1 + z accurately."""
    small, near, root = _split(xp, z)
    atanh = 0.5 * xp.log1p(2.0 * root * (1.0 + root) / one_plus_z)
    closed = xp.where(z > 0.0, _atan(xp.where(z > 0.0, root, 0.0)), atanh)
    return xp.where(small, _series(near, _ATAN_SERIES), closed / root)


def sin_ratio(xp: Namespace, z: Array) -> Array:
    """Return sin(sqrt z)/sqrt z."""
    small, near, root = _split(xp, z)
    closed = xp.where(z > 0, xp.sin(root), xp.sinh(xp.where(z > 0, 0.0, root)))
    return xp.where(small, _series(near, _SIN_SERIES), closed / root)


def cos_root(xp: Namespace, z: Array) -> Array:
    """Return cos(sqrt z)."""
    return 1 - z * sin_ratio(xp, z / 4) ** 2 / 2
