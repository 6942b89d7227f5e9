"""Rows of data as the kernels see them: the non-zeros of each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from divergia._core.arrays import Floats
from divergia._core.threads import map_blocks, thread_count
from divergia.decomposition.lanes import row_loop
from divergia.decomposition.loss import Entries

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
        # SciPy would widen, and so copy, the columns to match wider starts.
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        parts = self.values, self.columns, starts
        return sparse.csr_array(parts, shape=(self.n_rows, self.n_columns))

    def with_matrix(self, matrix: Any, weights: Floats) -> "Rows":
        """Return other rows in the same units, from a CSR matrix of scaled values."""
        return self._replace(
            starts=matrix.indptr.astype(np.int64),
            columns=matrix.indices.astype(np.int32, copy=False),
            values=matrix.data,
            weights=weights.copy(),
            n_columns=matrix.shape[1],
        )

    def map(self, work: Any, entry_cost: float, *args: Any) -> list[Any]:
        """Run `work(start, stop, *args)` on blocks of rows: few, as each may return a table."""
        length = self.n_columns if self.expand else len(self.values) / self.n_rows
        most = 5e7 * _MOST_BLOCKS_A_THREAD * thread_count() / self.n_rows
        return map_blocks(work, self.n_rows, min(entry_cost * (length + 20), most), *args)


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
