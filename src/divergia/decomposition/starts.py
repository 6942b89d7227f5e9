"""Starting factors. Each scales with the data, and is the same for dense, sparse and chunked."""

import math
from typing import Any

import numpy as np
from scipy import linalg, special

from divergia._core.arrays import Array, Floats
from divergia._core.chunks import Chunks
from divergia.decomposition.dataset import Dataset, add_up, first_rows
from divergia.decomposition.rows import Rows

STARTS = ("nndsvda", "nndsvd", "nndsvdar", "random")
_OVERSAMPLING = 10
_POWER_STEPS = 3


def starting_factors(
    data: Dataset, rank: int, init: str | None, rng: np.random.Generator
) -> tuple[Chunks, Floats]:
    """Return codes and transposed components, in the units of `data`."""
    shape = data.shape
    if init is None:
        init = "nndsvda" if rank <= min(shape) else "random"
    if init != "random" and rank > min(shape):
        raise ValueError(
            f"init={init!r} gives at most {min(shape)} components for data of shape {shape}; "
            "use init='random'"
        )
    totals, counts = data.rows.map(_totals).reduce(add_up)
    means = totals / np.maximum(counts, 1)
    typical = math.sqrt(means.mean() / rank) or 1.0
    seeds, firsts = rng.integers(2**63, size=2), first_rows(data.rows)
    if init == "random":
        sizes = data.rows.each(np.diff(data.rows.bounds).tolist())
        codes = firsts.map(_noise, sizes, rank, seeds[0], typical)
        return codes, _noise(0, shape[1], rank, seeds[1], typical)
    matrices = data.rows.map(_filled, means)
    values, right = _leading_directions(matrices, shape[1], rank, rng)
    left = matrices.map(_project, right).keep()
    # Keep the heavier sign of each pair of singular vectors (Boutsidis and Gallopoulos, 2008).
    norms = np.sqrt([left.map(_signed_squares).reduce(sum), _signed_squares(right)])
    positive = norms[:, 0].prod(axis=0) >= norms[:, 1].prod(axis=0)
    kept = np.where(positive, norms[:, 0], norms[:, 1])
    # Beyond the rank of the data the vectors are rounding error, so those components are random.
    real = (values > 1e-12 * values[0]) & kept.all(axis=0)
    balance = np.sqrt(np.divide(kept[::-1], kept, out=np.zeros_like(kept), where=real))
    scales = np.where(positive, balance, -balance)
    table = _positive_part(right, 0, scales[1], init, seeds[1], typical)
    table[:, ~real] *= _noise(0, shape[1], (~real).sum(), seeds[1], 1.0)
    return left.map(_positive_part, firsts, scales[0], init, seeds[0], typical), table


def _noise(first: int, count: int, rank: int, seed: int, scale: float) -> Array:
    """Return some rows of one endless half-normal matrix, which is the same however it is cut."""
    stream = np.random.PCG64(seed).advance(first * int(rank))
    return scale * special.ndtri((1 + np.random.Generator(stream).random((count, rank))) / 2)


def _totals(rows: Rows) -> tuple[Array, Array]:
    """Return each column's total and its count of entries; or, if none is missing, the whole's."""
    if rows.plain:
        return rows.values.sum(), rows.n_rows * rows.n_columns
    missing = np.isnan(rows.values)
    totals = np.bincount(rows.columns, np.where(missing, 0.0, rows.values), rows.n_columns)
    return totals, rows.n_rows - np.bincount(rows.columns[missing], minlength=rows.n_columns)


def _filled(rows: Rows, means: Floats) -> Any:
    """Return the data with each missing entry replaced by the mean of its column."""
    matrix = rows.matrix()
    if not rows.plain:
        matrix.data = np.where(np.isnan(rows.values), means[rows.columns], rows.values)
    if matrix.nnz == math.prod(matrix.shape):
        return matrix.data.reshape(matrix.shape)
    return matrix.toarray() if 2 * matrix.nnz > math.prod(matrix.shape) else matrix


def _leading_directions(
    matrices: Chunks, n_columns: int, rank: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the largest squared singular values, and their right vectors, by power iteration."""
    image = rng.standard_normal((n_columns, min(rank + _OVERSAMPLING, n_columns)))
    for _ in range(_POWER_STEPS):
        basis = linalg.qr(image, mode="economic", check_finite=False)[0]
        image = matrices.map(_there_and_back, basis).reduce(sum)
    vectors, values, _ = linalg.svd(image, full_matrices=False, check_finite=False)
    return values[:rank], vectors[:, :rank]


def _there_and_back(matrix: Any, basis: Floats) -> Array:
    return matrix.T @ (matrix @ basis)


def _project(matrix: Any, basis: Floats) -> Array:
    return matrix @ basis


def _signed_squares(vectors: Floats) -> Floats:
    parts = np.maximum(vectors, 0), np.minimum(vectors, 0)
    return np.array([np.einsum("ik,ik->k", part, part) for part in parts])


def _positive_part(
    vectors: Floats, first: int, scales: Floats, init: str, seed: int, typical: float
) -> Floats:
    """Scale the vectors, and replace what is not positive as `init` says."""
    factor = vectors * scales
    fill = typical if init == "nndsvda" else 1e-6 * typical
    if init == "nndsvdar":
        fill = _noise(first, len(factor), factor.shape[1], seed, 0.01 * typical)
    return np.where(factor > 1e-10 * typical, factor, fill)
