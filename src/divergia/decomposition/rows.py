"""The data of a factorisation: checked once, and held as the non-zeros of each row."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.compilation import kernel
from divergia._core.threads import map_blocks, thread_count
from divergia._core.validation import as_floats, check_nonnegative
from divergia.decomposition.lanes import row_loop
from divergia.decomposition.loss import Entries, Loss

_MOST_BLOCKS_A_THREAD = 4


class Rows(NamedTuple):
    """A compressed sparse row matrix, divided by `unit`, in which NaN marks a missing entry."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats
    # One row or all, by one column or all, divided by `weight_unit`.
    weights: Floats
    n_columns: int
    unit: float
    weight_unit: float
    # Nothing is missing and every weight is 1.
    plain: bool
    # The zeros' share of the loss has a closed form, so passes need not visit them.
    implicit: bool
    # Passes must visit the zeros.
    expand: bool

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def matrix(self) -> Any:
        """Return a SciPy view, in the scaled units."""
        parts = self.values, self.columns, self.starts
        return sparse.csr_array(parts, shape=(self.n_rows, self.n_columns))

    def map(self, work: Any, entry_cost: float, *args: Any) -> list[Any]:
        """Run `work(start, stop, *args)` on blocks of rows: few, as each may return a table."""
        length = self.n_columns if self.expand else len(self.values) / self.n_rows
        most = 5e7 * _MOST_BLOCKS_A_THREAD * thread_count() / self.n_rows
        return map_blocks(work, self.n_rows, min(entry_cost * (length + 20), most), *args)


def compress(X: Array, name: str = "X") -> Any:
    """Return a float64 CSR copy of a matrix with no stored zero, or refuse a negative or inf."""
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    else:
        dense = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64).view()
        dense.flags.writeable = False
        starts = np.concatenate([[0], np.cumsum((dense != 0).sum(1, dtype=np.int32))])
        columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1])
        map_blocks(_gather, len(dense), dense.shape[1], dense, starts, columns, values)
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        matrix = sparse.csr_array((values, columns, starts), shape=dense.shape)
    for faulty, fault in ((matrix.data < 0, "Negative"), (matrix.data == math.inf, "Infinite")):
        if faulty.any():
            entry = faulty.argmax()
            row = np.searchsorted(matrix.indptr, entry, "right") - 1
            raise ValueError(
                f"{fault} values in data cannot be factorised, but "
                f"{name}[{row}, {matrix.indices[entry]}] is {matrix.data[entry]:g}"
            )
    return matrix


@kernel
def _gather(
    start: int, stop: int, dense: Array, starts: Array, columns: Array, values: Floats
) -> None:
    for i in range(start, stop):
        entry, j = starts[i], 0
        while entry < starts[i + 1]:
            columns[entry], values[entry] = j, dense[i, j]
            entry += dense[i, j] != 0
            j += 1


def as_weights(weights: Array | None, shape: tuple[int, int], X: Array) -> Floats:
    """Return weights as a matrix that broadcasts to `shape`, which is that of X."""
    if weights is None:
        return np.ones((1, 1))
    array = as_floats(weights, "weights")
    if array.ndim != 2 or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(
            f"weights must have shape {shape}, or ({shape[0]}, 1) for rows, or (1, {shape[1]}) "
            f"for columns; got {array.shape}"
        )
    check_nonnegative(array, "weights")
    if hasattr(X, "columns") and hasattr(weights, "columns"):
        for axis, length in zip(("index", "columns"), array.shape, strict=True):
            ours, theirs = (list(getattr(frame, axis, ())) for frame in (X, weights))
            if length > 1 and ours != theirs:
                raise ValueError(
                    f"weights and X differ in the labels or order of their {axis}; use "
                    f"weights.reindex({axis}=X.{axis}), or weights.to_numpy() to go by position"
                )
    return array


def as_rows(matrix: Any, weights: Floats, loss: Loss) -> Rows:
    """Prepare the result of `compress` for the passes of a loss."""
    peak, weight_unit = (
        float(np.max(matrix.data, initial=0.0)),
        power_of_four(weights.max(initial=0.0)),
    )
    weights = np.divide(weights, weight_unit, order="C")
    plain = not math.isnan(peak) and bool((weights == 1).all())
    values = matrix.data
    if not weights.all():
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        ignored = np.broadcast_to(weights, matrix.shape)[rows, matrix.indices] == 0
        values = np.where(ignored, np.nan, values)
    if not plain:
        peak = float(np.fmax.reduce(values, initial=0.0))
    unit = power_of_four(peak)
    implicit = plain and loss.allows_zeros and (loss.degree == 1 or loss.s == loss.t == 1)
    return Rows(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False),
        values / unit,
        weights,
        matrix.shape[1],
        unit,
        weight_unit,
        plain,
        implicit,
        loss.allows_zeros and not implicit,
    )


def unobserved(rows: Rows) -> tuple[Mask, Mask]:
    """Return the rows, and the columns, in which every entry is missing or has weight 0."""
    shape, weighed = (rows.n_rows, rows.n_columns), rows.weights > 0
    gaps = np.empty(0, int) if rows.plain else np.flatnonzero(np.isnan(rows.values))
    places = np.searchsorted(rows.starts, gaps, "right") - 1, rows.columns[gaps]
    counted = np.broadcast_to(weighed, shape)[places]
    empty_rows, empty_columns = (
        weighed.sum(axis=1 - k) * (shape[1 - k] // weighed.shape[1 - k])
        == np.bincount(places[k][counted], minlength=shape[k])
        for k in range(2)
    )
    return empty_rows, empty_columns


def power_of_four(size: float) -> float:
    """Return a unit near `size`, by which and by whose root division is exact."""
    return math.ldexp(1.0, (math.frexp(size)[1] - 1) // 2 * 2) if size > 0 else 1.0


def check_zeros(rows: Rows, loss: Loss, spare_columns: bool) -> tuple[Mask, Mask]:
    """Refuse zeros that make the loss infinite. Return the rows and columns whose model must be 0.

    An empty row is harmless, since its model can be 0; so is an empty column, if `spare_columns`.
    """
    shape = rows.n_rows, rows.n_columns
    empty_rows, empty_columns = np.zeros(shape[0], bool), np.zeros(shape[1], bool)
    if loss.allows_zeros or len(rows.values) == math.prod(shape):
        return empty_rows, empty_columns
    matrix, weights = rows.matrix(), np.broadcast_to(rows.weights, shape)
    positive = matrix > 0
    used_rows = positive.sum(1) > 0
    used_columns = positive.sum(0) > 0 if spare_columns else ~empty_columns
    for i in range(shape[0]):
        zeros = weights[i] > 0
        zeros[rows.columns[rows.starts[i] : rows.starts[i + 1]]] = False
        empty_columns |= zeros & ~used_columns
        zeros &= used_columns
        empty_rows[i] = zeros.any()
        if empty_rows[i] and used_rows[i]:
            raise ValueError(
                f"the data are 0 at [{i}, {zeros.argmax()}], which makes this loss infinite. "
                "Choose divergence='kl' with side='right', or 'hellinger'; or mark zeros as "
                "missing with NaN; or add a small constant"
            )
    return empty_rows, empty_columns


@row_loop
def load_row(rows: Rows, i: int, out: Entries) -> int:
    """Copy the entries of row i that a pass must visit, and return their number."""
    first, last = rows.starts[i], rows.starts[i + 1]
    stored_columns, stored = rows.columns[first:last], rows.values[first:last]
    columns, x, weights = out.columns, out.x, out.weights
    n = len(stored)
    if rows.expand and n < rows.n_columns:
        for j in range(rows.n_columns):
            columns[j], x[j] = j, 0.0
        for e in range(n):
            x[stored_columns[e]] = stored[e]
        n = rows.n_columns
    else:
        for e in range(n):
            columns[e], x[e] = stored_columns[e], stored[e]
    if rows.plain:
        for e in range(n):
            weights[e] = 1.0
        return n
    given = rows.weights[i if len(rows.weights) > 1 else 0]
    kept = 0
    for e in range(n):
        value, weight = x[e], given[columns[e] if len(given) > 1 else 0]
        columns[kept], x[kept], weights[kept] = columns[e], value, weight
        kept += (weight > 0) & (value >= 0)
    return kept
