"""Compiled passes over short vectors, on which BLAS spends its time outside the arithmetic.

A tile of points is transposed, so that every loop runs along the points and fills the registers.
"""

import math

import numpy as np

from divergia._core.arrays import Array, Floats, read_only
from divergia._core.compilation import kernel, loop
from divergia._core.threads import map_blocks

# Longer vectors are left to BLAS and LAPACK.
MOST_COORDINATES = 32
_TILE = 256
# A matrix with a diagonal of 1 and no eigenvalue below this is definite beyond any doubt.
_WELL_CONDITIONED = 1e-9


def squared_distances(x: Floats, centre: Floats, inverse_root: Floats) -> Array:
    """Return |inverse_root (x - centre)|**2 for a lower triangular matrix; NaN becomes +inf."""
    rows = read_only(x).reshape(-1, len(centre))
    return _squared_distances(rows, centre, inverse_root).reshape(x.shape[:-1])


def mean_and_covariance(x: Floats, weights: Floats | None, origin: Floats) -> tuple[Array, Array]:
    """Return the weighted mean and covariance of rows, measured from `origin`."""
    count, dim = math.ceil(len(x) / _TILE), len(origin)
    masses, means, scatters = np.empty(count), np.empty((count, dim)), np.empty((count, dim, dim))
    arrays = read_only(x), None if weights is None else read_only(weights), read_only(origin)
    map_blocks(_summarise, count, _TILE * dim * (1 + dim / 20), *arrays, masses, means, scatters)
    if count == 1:
        return origin + means[0], scatters[0] / masses[0]
    shares = masses / masses.sum()
    mean = shares @ means
    between = (means - mean) * np.sqrt(shares)[:, None]
    return origin + mean, scatters.sum(0) / masses.sum() + between.T @ between


def is_clearly_definite(matrices: Array, floor: float = _WELL_CONDITIONED) -> bool:
    """Say whether matrices are symmetric and, with diagonals of 1, have eigenvalues over `floor`.

    It is a shortcut for small real matrices, and says False for any others.
    """
    dim = matrices.shape[-1]
    if matrices.dtype.kind != "f" or not matrices.shape[-2] == dim <= MOST_COORDINATES:
        return False
    return _have_roots(read_only(matrices).reshape(-1, dim, dim), floor)


@loop
def _transpose(x: Floats, origin: Floats, tile: Floats) -> None:
    for k in range(len(origin)):
        for i in range(len(x)):
            tile[k, i] = x[i, k] - origin[k]


@kernel
def _squared_distances(x: Floats, centre: Floats, inverse_root: Floats) -> Floats:
    out, length = np.zeros(len(x)), min(len(x), _TILE)
    tile, whitened = _blank_tile(len(centre), length), np.empty(length)
    for first in range(0, len(x), _TILE):
        points, squares = x[first : first + _TILE], out[first : first + _TILE]
        _transpose(points, centre, tile)
        for j in range(len(centre)):
            factor = inverse_root[j, j]
            for i in range(len(points)):
                whitened[i] = factor * tile[j, i]
            for k in range(j):
                factor = inverse_root[j, k]
                for i in range(len(points)):
                    whitened[i] += factor * tile[k, i]
            for i in range(len(points)):
                squares[i] += whitened[i] * whitened[i]
        for i in range(len(points)):
            squares[i] = squares[i] if squares[i] < math.inf else math.inf
    return out


@kernel
def _summarise(
    start: int,
    stop: int,
    x: Floats,
    weights: Floats | None,
    origin: Floats,
    masses: Floats,
    means: Floats,
    scatters: Floats,
) -> None:
    """Find each tile's weight, its mean less `origin`, and its scatter about that mean."""
    tile, roots = _blank_tile(len(origin), min(len(x), _TILE)), np.ones(_TILE)
    for t in range(start, stop):
        points, mass = x[t * _TILE : (t + 1) * _TILE], 0.0
        _transpose(points, origin, tile)
        for i in range(len(points)):
            if weights is not None:
                roots[i] = math.sqrt(weights[t * _TILE + i])
            mass += roots[i] * roots[i]
        masses[t] = mass
        for j in range(len(origin)):
            total = 0.0
            for i in range(len(points)):
                total += roots[i] * roots[i] * tile[j, i]
            mean = means[t, j] = total / mass if mass > 0 else 0.0
            for i in range(len(points)):
                tile[j, i] = (tile[j, i] - mean) * roots[i]
            for k in range(j + 1):
                total = 0.0
                for i in range(len(points)):
                    total += tile[j, i] * tile[k, i]
                scatters[t, j, k] = scatters[t, k, j] = total


@loop
def _blank_tile(dim: int, length: int) -> Floats:
    # Rows whose length is a power of two would compete for the same lines of the cache.
    return np.empty((dim, length + 8))


@kernel
def _have_roots(matrices: Floats, floor: float) -> bool:
    """Try Cholesky's method on each matrix, with its diagonal lowered by the share `floor`."""
    dim = matrices.shape[1]
    root = np.empty((dim, dim))
    for matrix in matrices:
        for j in range(dim):
            pivot = matrix[j, j] * (1 - floor)
            for k in range(j):
                total = matrix[j, k]
                if total != matrix[k, j]:
                    return False
                for i in range(k):
                    total -= root[j, i] * root[k, i]
                # The diagonal of `root` holds reciprocals.
                root[j, k] = total * root[k, k]
                pivot -= root[j, k] * root[j, k]
            if not 1e-290 < pivot < math.inf:
                return False
            root[j, j] = 1 / math.sqrt(pivot)
    return True
