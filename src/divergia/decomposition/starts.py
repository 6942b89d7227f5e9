"""Starting factors. Each scales with the data, and is the same for dense and sparse input."""

import math
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from divergia._core.arrays import Floats
from divergia.decomposition.rows import Rows

STARTS = ("nndsvda", "nndsvd", "nndsvdar", "random")


def starting_factors(
    rows: Rows, rank: int, init: str | None, rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    """Return codes and transposed components, in the units of `rows`."""
    matrix = _filled(rows)
    if init is None:
        init = "nndsvda" if rank <= min(matrix.shape) else "random"
    typical = math.sqrt(matrix.data.sum() / math.prod(matrix.shape) / rank) or 1.0
    if init == "random":
        codes, table = (typical * abs(rng.standard_normal((n, rank))) for n in matrix.shape)
        return codes, table
    if rank > min(matrix.shape):
        raise ValueError(
            f"init={init!r} gives at most {min(matrix.shape)} components for data of shape "
            f"{matrix.shape}; use init='random'"
        )
    codes, table = _positive_parts(matrix, rank, rng)
    for factor in (codes, table):
        zeros = factor <= 1e-10 * typical
        if init == "nndsvdar":
            factor[zeros] = 0.01 * typical * abs(rng.standard_normal(zeros.sum()))
        else:
            factor[zeros] = typical if init == "nndsvda" else 1e-6 * typical
    return codes, table


def _filled(rows: Rows) -> Any:
    """Return the data with each missing entry replaced by the mean of its column."""
    matrix = rows.matrix()
    if not rows.plain:
        missing = np.isnan(rows.values)
        matrix.data = np.where(missing, 0.0, rows.values)
        counts = rows.n_rows - np.bincount(rows.columns[missing], minlength=rows.n_columns)
        matrix.data[missing] = (matrix.sum(0) / np.maximum(counts, 1))[rows.columns[missing]]
    return matrix


def _positive_parts(matrix: Any, rank: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
    """Keep the heavier sign of each pair of singular vectors (Boutsidis and Gallopoulos, 2008)."""
    operand = matrix.toarray() if 2 * matrix.nnz > math.prod(matrix.shape) else matrix
    left, values, right = randomized_svd(operand, rank, n_iter=2, random_state=rng)
    parts = [[np.maximum(sign * vectors, 0) for vectors in (left, right.T)] for sign in (1, -1)]
    norms = np.array([[np.linalg.norm(part, axis=0) for part in pair] for pair in parts])
    masses = norms.prod(axis=1)
    positive = masses[0] >= masses[1]
    lengths = np.sqrt(values * masses.max(axis=0))
    codes, table = (
        np.where(positive, parts[0][k], parts[1][k])
        * (lengths / np.maximum(np.where(positive, norms[0, k], norms[1, k]), 1e-300))
        for k in range(2)
    )
    return codes, table
