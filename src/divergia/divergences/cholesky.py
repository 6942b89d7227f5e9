"""Cholesky factors and their inverses. LAPACK's overhead outweighs the work on a small matrix."""

import math

import numpy as np

from divergia._core.arrays import Array, Floats, is_tensor, namespace, read_only
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks

_LARGEST_SIZE = 16
_LANES = 32


def cholesky(matrices: Array) -> Array:
    """Return the lower triangular L with L L' = matrices, or raise LinAlgError."""
    if is_small(matrices):
        return _factor(matrices, invert=False)
    return namespace(matrices).linalg.cholesky(matrices)


def inverse_root(matrices: Array) -> Array:
    """Return the inverse of `cholesky`."""
    if is_small(matrices):
        return _factor(matrices, invert=True)
    return namespace(matrices).linalg.inv(cholesky(matrices))


def is_small(matrices: Array) -> bool:
    """Say whether kernels take these. Their number has no say, lest it move the last digit."""
    return matrices.shape[-1] <= _LARGEST_SIZE and not is_tensor(matrices)


def _factor(matrices: Floats, invert: bool) -> Floats:
    size = matrices.shape[-1]
    stack = read_only(matrices).reshape(-1, size, size)
    out = np.zeros(stack.shape)

    def block(start: int, stop: int) -> bool:
        lanes = np.empty((size, size, _LANES))
        return _factor_lanes(stack[start:stop], invert, lanes, out[start:stop])

    if not all(map_blocks(block, len(stack), size**2 + size**3 / 10)):
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return out.reshape(matrices.shape)


@lean_kernel
def _factor_lanes(stack: Floats, invert: bool, L: Floats, out: Floats) -> bool:
    """Factor a matrix in each vector lane, and say whether every pivot was positive."""
    size = stack.shape[1]
    for first in range(0, len(stack), _LANES):
        lanes = min(_LANES, len(stack) - first)
        for r in range(size):
            for c in range(r + 1):
                for lane in range(lanes):
                    L[r, c, lane] = stack[first + lane, r, c]
                for k in range(c):
                    for lane in range(lanes):
                        L[r, c, lane] -= L[r, k, lane] * L[c, k, lane]
                for lane in range(lanes):
                    entry = L[r, c, lane]
                    L[r, c, lane] = math.sqrt(entry) if c == r else entry / L[c, c, lane]
            for lane in range(lanes):
                if not L[r, r, lane] > 0:
                    return False
        # Each row of the inverse needs the rows above it, and the later entries of its own.
        for r in range(size if invert else 0):
            for lane in range(lanes):
                L[r, r, lane] = 1 / L[r, r, lane]
            for c in range(r):
                for lane in range(lanes):
                    L[r, c, lane] *= L[c, c, lane]
                for k in range(c + 1, r):
                    for lane in range(lanes):
                        L[r, c, lane] += L[r, k, lane] * L[k, c, lane]
                for lane in range(lanes):
                    L[r, c, lane] *= -L[r, r, lane]
        for lane in range(lanes):
            for r in range(size):
                for c in range(r + 1):
                    out[first + lane, r, c] = L[r, c, lane]
    return True
