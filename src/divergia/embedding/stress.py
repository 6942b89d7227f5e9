"""The stress of points in a product of stereographic spaces, with its gradient.

Points are held as t = log_0 x, which is valid at every curvature, so that the curvatures are
free variables like any other.
"""

import math

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Indices, Namespace
from divergia._core.compilation import formula, kernel
from divergia._core.threads import map_blocks
from divergia.manifolds.coefficients import (
    arc_ratio,
    conformal_factor,
    difference_coefficients,
    separation,
)
from divergia.manifolds.elementary import tan_ratio

# Nearer to the rim than this, rounding hides the slope.
_LEAST_ROOM = 1e-9
# Below this the slopes' closed forms cancel, and three terms of their series give 12 digits.
_SERIES_REACH = 1e-4
_ANTIPODAL = 1e-30


def to_points(tangents: Floats, kappas: Floats, ends: Indices) -> tuple[Floats, Floats, Floats]:
    """Return exp_0 in each factor, with the factors' |t|^2 and |x|/|t|."""
    squares = np.add.reduceat(tangents**2, ends[:-1], axis=1)
    ratios = tan_ratio(np, kappas * squares)
    return tangents * np.repeat(ratios, np.diff(ends), axis=1), squares, ratios


def stress(
    tangents: Floats, kappas: Floats, ends: Indices, target: Floats
) -> tuple[float, Floats, Floats]:
    """Return the sum over pairs of (distance - target)^2, and its gradients in the first two.

    Factor f owns the columns from ends[f] to ends[f + 1].
    """
    n, widths = len(tangents), np.diff(ends)
    points, squares, ratios = to_points(tangents, kappas, ends)
    norms = squares * ratios**2
    by_point, by_kappa, errors = np.zeros_like(points), np.zeros_like(squares), np.zeros(n)
    if not (1 + kappas * norms > _LEAST_ROOM).all():
        return math.inf, by_point, by_kappa[0]
    geometry = (points.T.copy(), norms.T.copy(), kappas.copy(), ends, target)
    map_blocks(_compare, n, 20 * n * len(kappas), *geometry, errors, by_point, by_kappa)
    outward = np.add.reduceat(by_point * tangents, ends[:-1], axis=1)
    outward *= _tan_slope(kappas * squares, ratios)
    by_tangent = by_point * np.repeat(ratios, widths, axis=1)
    by_tangent += tangents * np.repeat(2 * kappas * outward, widths, axis=1)
    return errors.sum() / 2, by_tangent, (by_kappa / 2 + outward * squares).sum(axis=0)


def _tan_slope(z: Floats, ratio: Floats) -> Floats:
    small = abs(z) < _SERIES_REACH
    closed = (1 + z * ratio**2 - ratio) / (2 * np.where(small, 1.0, z))
    return np.where(small, 1 / 3 + z * (4 / 15 + z * (17 / 105)), closed)


@formula
def _atan_slope(xp: Namespace, z: Array, one_plus_z: Array, ratio: Array) -> Array:
    series = -1 / 3 + z * (2 / 5 - z * (3 / 7))
    return xp.where(xp.abs(z) < _SERIES_REACH, series, (1 / one_plus_z - ratio) / (2 * z))


@kernel
def _compare(
    start: int,
    stop: int,
    axes: Floats,
    norms: Floats,
    kappas: Floats,
    ends: Indices,
    target: Floats,
    errors: Floats,
    by_point: Floats,
    by_kappa: Floats,
) -> None:
    """Sum each row's squared errors, and their derivatives at fixed coordinates."""
    n_factors, n = norms.shape
    gaps, arcs, splits = np.empty(norms.shape), np.empty(norms.shape), np.empty(norms.shape)
    weight, towards = np.empty(n), np.empty(n)
    for i in range(start, stop):
        for j in range(n):
            weight[j] = 0.0
        for f in range(n_factors):
            k, xx, yy = kappas[f], norms[f, i], norms[f]
            ee, arc, split = gaps[f], arcs[f], splits[f]
            for j in range(n):
                ee[j] = 0.0
            for axis in range(ends[f], ends[f + 1]):
                here = axes[axis, i]
                for j in range(n):
                    ee[j] += (axes[axis, j] - here) ** 2
            for j in range(n):
                split[j] = scalar.maximum(separation(k, xx, yy[j], ee[j]), _ANTIPODAL)
                arc[j] = arc_ratio(scalar, k, xx, yy[j], ee[j], split[j]) if k else 1.0
                weight[j] += 4 * ee[j] / split[j] * arc[j] ** 2
        total = 0.0
        for j in range(n):
            distance = math.sqrt(weight[j])
            total += (distance - target[i, j]) ** 2
            # The derivative of the squared error in the squared distance.
            weight[j] = scalar.where(distance > 0, 1 - target[i, j] / distance, 0.0)
        errors[i] = total
        for f in range(n_factors):
            k, xx, yy = kappas[f], norms[f, i], norms[f]
            ee, arc, split = gaps[f], arcs[f], splits[f]
            along = bend = 0.0
            for j in range(n):
                a, b = difference_coefficients(k, xx, ee[j], split[j])
                along += weight[j] * arc[j] * a
                towards[j] = weight[j] * arc[j] * b
                s, rooms = ee[j] / split[j], (1 + k * xx) * (1 + k * yy[j])
                widening = (xx + yy[j] - ee[j] + 2 * k * xx * yy[j]) / rooms
                curving = 2 * s * _atan_slope(scalar, k * s, rooms / split[j], arc[j])
                bend += weight[j] * 4 * s * arc[j] * (curving - widening)
            by_kappa[i, f] = bend
            # The Riemannian gradient of a squared distance is -2 log.
            scale = -4 * conformal_factor(k, xx)
            for axis in range(ends[f], ends[f + 1]):
                here, total = axes[axis, i], 0.0
                for j in range(n):
                    total += towards[j] * (axes[axis, j] - here)
                by_point[i, axis] = scale * (along * here + total)
