"""Trigonometric ratios as functions of a signed squared angle z, and small array helpers.

Each ratio is analytic at z = 0 and turns hyperbolic below it, so one formula serves every
curvature and no vector is ever normalised. The branch not taken gets a harmless argument, which
keeps torch's gradients free of NaN.
"""

import math

import numpy as np

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import formula
from divergia.manifolds.circular import ATAN_SERIES, SIN_SERIES, atan, series, sin, sinh, tan

# Below this the series are exact to rounding, while derivatives of the closed forms cancel.
_SERIES_REACH = 0.01
_TAN_SERIES = (
    *(1.0, 1 / 3, 2 / 15, 17 / 315, 62 / 2835, 1382 / 155925, 21844 / 6081075),
    *(929569 / 638512875, 6404582 / 10854718875),
)


def dot(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the dot products along the last axis, keeping it."""
    if xp is not np:
        return (a * b).sum(-1, keepdim=True)
    by_columns = a.ndim > 1 and a.strides[-1] > a.strides[-2] > 0
    return (np.einsum("...i,...i", a, b) if by_columns else np.vecdot(a, b))[..., None]


def sym(a: Array) -> Array:
    """Return the symmetric part of each matrix."""
    return (a + a.mT) / 2


def identity_like(xp: Namespace, a: Array) -> Array:
    """Return the identity that multiplies `a` from the right."""
    return xp.eye(a.shape[-1], dtype=a.dtype, device=a.device)


@formula
def safe_sqrt(xp: Namespace, z: Array) -> Array:
    """Return sqrt(z), with value and gradient 0 where z <= 0."""
    return xp.where(z <= 0.0, 0.0, xp.sqrt(xp.where(z <= 0.0, 1.0, z)))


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
    closed = xp.where(z > 0.0, tan(xp.where(z > 0.0, root, 0.0)), -decay / (2.0 + decay))
    return xp.where(small, series(near, _TAN_SERIES), closed / root)


@formula
def atan_ratio(xp: Namespace, z: Array, one_plus_z: Array) -> Array:
    """Return atan(sqrt z)/sqrt z. Near z = -1 only the caller can know 1 + z accurately."""
    small, near, root = _split(xp, z)
    atanh = 0.5 * xp.log1p(2.0 * root * (1.0 + root) / one_plus_z)
    closed = xp.where(z > 0.0, atan(xp.where(z > 0.0, root, 0.0)), atanh)
    return xp.where(small, series(near, ATAN_SERIES), closed / root)


@formula
def sin_ratio(xp: Namespace, z: Array) -> Array:
    """Return sin(sqrt z)/sqrt z."""
    small, near, root = _split(xp, z)
    closed = xp.where(z > 0, sin(root), sinh(xp.where(z > 0, 0.0, root)))
    return xp.where(small, series(near, SIN_SERIES), closed / root)


@formula
def cos_root(xp: Namespace, z: Array) -> Array:
    """Return cos(sqrt z)."""
    return 1 - z * sin_ratio(xp, z / 4) ** 2 / 2


@formula
def half_angle_ratio(xp: Namespace, ee: Array, mm: Array) -> Array:
    """Return (angle/2)/tan(angle/2) for unit vectors, given |y - x|^2 and |y + x|^2."""
    return atan_ratio(xp, ee / mm, (ee + mm) / mm)


@formula
def squared_angle(xp: Namespace, ee: Array, mm: Array) -> Array:
    """Return the squared angle between unit vectors, given |y - x|^2 and |y + x|^2."""
    # Measure from the nearer of y and -y, so that the half angle's tangent is at most 1.
    near = ee <= mm
    short, long = xp.where(near, ee, mm), xp.where(near, mm, ee)
    squared = 4 * (short / long) * half_angle_ratio(xp, short, long) ** 2
    return xp.where(near, squared, (math.pi - safe_sqrt(xp, squared)) ** 2)


@formula
def chord_ratio(xp: Namespace, chord: Array) -> Array:
    """Return (d/2)/tanh(d/2), given 4 sinh^2(d/2). A negative chord is one on a sphere."""
    return atan_ratio(xp, -chord / (4 + chord), 4 / (4 + chord))


@formula
def squared_arc(xp: Namespace, chord: Array) -> Array:
    """Return d^2, given 4 sinh^2(d/2)."""
    return 4 * (chord / (4 + chord)) * chord_ratio(xp, chord) ** 2
