"""The quadratic subproblem of an enclosing ball, by Lawson and Hanson's active sets.

SciPy's non-negative least squares starts from nothing at each call. Here the last step's support
is the start, and usually most of the answer. The chosen columns are kept as Q R, with Q's
orthonormal vectors in the rows of `basis` and R transposed in `triangle`.
"""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.compilation import lean_kernel, loop

# The curvature that stands in for the constraint that shares sum to 1, in units of the radius.
_STIFFNESS = 30.0


def newton_shares(factor: Floats, excess: Floats, radius: float, warm: int) -> Array:
    """Maximise <excess, w> - |factor' w|**2 / 2 over the simplex, from the first `warm` rows.

    One share is added, for the current weights, whose row and excess are 0. The dual is to find
    the least t + |v|**2 / 2 with factor v + t >= excess. A slight curvature in t turns that into
    a least-distance problem, which non-negative least squares solves with exact zeros.
    """
    count, size = len(factor) + 1, factor.shape[1] + 2
    columns = np.zeros((count, size))
    np.multiply(factor, (_STIFFNESS * radius) ** -0.5, out=columns[:-1, :-2])
    columns[:, -2:] = 1.0
    columns[:-1, -1] += excess / (_STIFFNESS * radius)
    shares = nonnegative_fit(columns, warm)
    return shares / shares.sum()


def nonnegative_fit(columns: Floats, warm: int) -> Floats:
    """Return the x >= 0 that brings x @ columns nearest to (0, ..., 0, 1)."""
    count, size = columns.shape
    most, x = min(count, size) + 1, np.zeros(count)
    factors = np.empty((most, size)), np.empty((most, most)), np.empty(most, np.intp)
    _fit(columns, warm, x, *factors, np.empty(most), np.empty(size), np.empty(count))
    return x


@lean_kernel
def _fit(
    columns: Floats,
    warm: int,
    x: Floats,
    basis: Floats,
    triangle: Floats,
    chosen: Indices,
    trial: Floats,
    residual: Floats,
    slopes: Floats,
) -> None:
    count, size = columns.shape
    # A literal 0 would have every helper compiled twice.
    rank: Any = np.intp(0)
    for j in range(warm):
        chosen[rank] = j
        rank += _append(columns, j, basis, triangle, rank)
    for _ in range(30 * count):
        # Head for the free fit of the chosen columns, and drop each whose share runs out first.
        while rank:
            _solve(basis, triangle, rank, trial)
            length, blocking = 2.0, -1
            for k in range(rank):
                share = x[chosen[k]]
                room = share / (share - trial[k]) if share > 0 else 0.0
                if trial[k] <= 0 and room <= length:
                    length, blocking = room, k
            for k in range(rank):
                mixed = x[chosen[k]] + length * (trial[k] - x[chosen[k]])
                x[chosen[k]] = trial[k] if blocking < 0 else mixed
            if blocking < 0:
                break
            x[chosen[blocking]] = 0.0
            _remove(basis, triangle, chosen, rank, blocking)
            rank -= 1

        for i in range(size):
            residual[i] = 0.0
        residual[size - 1] = 1.0
        _orthogonalise(residual, basis, rank, trial)
        for j in range(count):
            slope = 0.0
            for i in range(size):
                slope += columns[j, i] * residual[i]
            slopes[j] = 0.0 if x[j] > 0 else slope
        # Take in the steepest column that is independent and, despite rounding, gets a share.
        while True:
            best = 0
            for j in range(count):
                best = j if slopes[j] > slopes[best] else best
            if not slopes[best] > 0:
                return
            slopes[best] = 0.0
            if _append(columns, best, basis, triangle, rank) and basis[rank, size - 1] > 0:
                break
        chosen[rank] = best
        rank += 1


@loop
def _orthogonalise(vector: Floats, basis: Floats, rank: int, parts: Floats) -> None:
    """Move the parts of `vector` along the basis into `parts`. A second pass mends rounding."""
    for k in range(rank):
        parts[k] = 0.0
    for _ in range(2):
        for k in range(rank):
            part = 0.0
            for i in range(len(vector)):
                part += basis[k, i] * vector[i]
            for i in range(len(vector)):
                vector[i] -= part * basis[k, i]
            parts[k] += part


@loop
def _append(columns: Floats, j: int, basis: Floats, triangle: Floats, rank: int) -> bool:
    """Factor one more column into row `rank`, and say whether it is independent of the others."""
    vector, whole, rest = basis[rank], 0.0, 0.0
    for i in range(len(vector)):
        vector[i] = columns[j, i]
        whole += vector[i] * vector[i]
    _orthogonalise(vector, basis, rank, triangle[rank])
    for i in range(len(vector)):
        rest += vector[i] * vector[i]
    if rank == len(vector) or not rest > 1e-28 * whole:
        return False
    triangle[rank, rank] = math.sqrt(rest)
    for i in range(len(vector)):
        vector[i] /= triangle[rank, rank]
    return True


@loop
def _solve(basis: Floats, triangle: Floats, rank: int, out: Floats) -> None:
    for k in range(rank):
        out[k] = basis[k, basis.shape[1] - 1]
    for k in range(rank - 1, -1, -1):
        share = out[k] = out[k] / triangle[k, k]
        for i in range(k):
            out[i] -= share * triangle[k, i]


@loop
def _remove(basis: Floats, triangle: Floats, chosen: Indices, rank: int, place: int) -> None:
    """Close up the columns after `place`, and make them triangular again by plane rotations."""
    for k in range(place, rank - 1):
        chosen[k] = chosen[k + 1]
        length = math.hypot(triangle[k + 1, k], triangle[k + 1, k + 1])
        cos, sin = triangle[k + 1, k] / length, triangle[k + 1, k + 1] / length
        for j in range(k + 1, rank):
            a, b = triangle[j, k], triangle[j, k + 1]
            triangle[j, k], triangle[j, k + 1] = cos * a + sin * b, cos * b - sin * a
        for i in range(basis.shape[1]):
            a, b = basis[k, i], basis[k + 1, i]
            basis[k, i], basis[k + 1, i] = cos * a + sin * b, cos * b - sin * a
        for i in range(k + 1):
            triangle[k, i] = triangle[k + 1, i]
