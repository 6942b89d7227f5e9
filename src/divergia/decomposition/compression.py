"""A matrix of data, checked and reduced to the non-zeros of each row."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from divergia._core.arrays import Array, Floats, read_only
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia._core.validation import check_memory

# The compressed copy, its scaled values, and what a start or a final solve adds to them.
_BYTES_A_NONZERO = 32
_ADVICE = "pass a sparse matrix if most entries are 0, or else a Dask array"


def compress(X: Array, name: str = "X", allow_nan: bool = False) -> Any:
    """Return a float64 CSR copy of a matrix with no stored zero, or refuse a negative or inf."""
    check_size(X, name)
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    else:
        matrix = _from_dense(masked_as_nan(X), name)
    values = matrix.data
    if values.min(initial=0.0) >= 0 and values.max(initial=0.0) < math.inf:
        return matrix
    faults = {"Negative": values < 0, "Infinite": values == math.inf}
    for fault, faulty in (faults if allow_nan else faults | {"NaN": np.isnan(values)}).items():
        if faulty.any():
            entry = faulty.argmax()
            row = np.searchsorted(matrix.indptr, entry, "right") - 1
            raise ValueError(
                f"{fault} values in data cannot be factorised, but "
                f"{name}[{row}, {matrix.indices[entry]}] is {values[entry]:g}"
            )
    return matrix


def masked_as_nan(X: Array) -> Array:
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)


def check_size(X: Array, name: str) -> None:
    """Refuse a matrix that must be converted before it can be read, and is too large for that."""
    if sparse.issparse(X):
        check_memory(8 * sum(X.shape), f"indexing {name}", "drop its empty rows and columns")
        if X.shape[-1] >= 2**31:
            raise ValueError(f"{name} must have fewer than 2**31 columns, got {X.shape[-1]}")
    elif isinstance(X, np.ndarray) and not (X.flags.c_contiguous and X.dtype in ("f4", "f8")):
        check_memory(8 * X.size, f"a copy of {name}", _ADVICE)


def _from_dense(X: Array, name: str) -> Any:
    dense = read_only(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64))
    starts = np.zeros(len(dense) + 1, np.int64)
    map_blocks(_count, len(dense), dense.shape[1] / 4, dense, starts[1:])
    n_stored = int(np.cumsum(starts, out=starts)[-1])
    check_memory(_BYTES_A_NONZERO * n_stored, f"working on {name}", _ADVICE)
    columns, values = np.empty(n_stored, np.int32), np.empty(n_stored)
    map_blocks(_gather, len(dense), dense.shape[1], dense, starts, columns, values)
    # SciPy would widen the columns to match wider starts.
    narrow = starts.astype(np.int32) if n_stored < 2**31 else starts
    return sparse.csr_array((values, columns, narrow), shape=dense.shape)


@lean_kernel
def _count(start: int, stop: int, dense: Array, counts: Array) -> None:
    for i in range(start, stop):
        row, count = dense[i], 0
        for j in range(len(row)):
            count += row[j] != 0
        counts[i] = count


@lean_kernel
def _gather(
    start: int, stop: int, dense: Array, starts: Array, columns: Array, values: Floats
) -> None:
    for i in range(start, stop):
        row, entry, last, j = dense[i], np.uint64(starts[i]), np.uint64(starts[i + 1]), np.uint64(0)
        while entry < last:
            value = row[j]
            columns[entry], values[entry] = j, value
            entry += np.uint64(value != 0)
            j += np.uint64(1)
