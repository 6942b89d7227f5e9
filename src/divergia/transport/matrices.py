"""Matrices that solvers read a block of rows at a time: stored whole, or computed on demand.

A batch of B problems of n x m is B n rows, numbered in one run. A pass over it is a kernel
`(start, stop, first, block, sums, *args)`, which reads `row_of(block, first, row)` and adds
whatever it totals by column to `sums[row // n]`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, read_only, to_numpy
from divergia._core.compilation import view
from divergia._core.threads import SMALLEST_SHARED_JOB, map_blocks

Shape = tuple[int, int, int]
RowsOf = Callable[[int, int], Floats]
Kernel = Callable[..., Any]

# A computed block and its few companions should stay in a core's cache.
_BLOCK_ENTRIES = 1 << 16
_FEWEST_BLOCK_ROWS = 4


class _Sweepable(ABC):
    """B matrices of n x m. `shape` is (B, n, m)."""

    shape: Shape
    entry_cost = 0.0

    @abstractmethod
    def visit(self, start: int, stop: int, work: Kernel) -> None:
        """Call `work(start, stop, first, block)` on consecutive runs of the rows given."""

    def blank(self) -> "Stored | None":
        """Return room for a matrix of this shape, or None if it is not to be stored."""
        return None

    def sweep(
        self,
        kernel: Kernel,
        entry_cost: float,
        depth: int,
        *args: Any,
        least: bool = False,
        scratch: int = 0,
    ) -> Floats:
        """Run a pass on all threads, and return its column sums, of shape (B, depth, m).

        `entry_cost` is a rough time in nanoseconds. With `least` the "sums" are minima.
        With `scratch`, the last argument is that many rows for the kernel's own use.
        """
        n_problems, n, m = self.shape
        row_cost = (entry_cost + self.entry_cost) * m + 20
        blank, fold = (_infinite, np.minimum) if least else (np.zeros, np.add)

        def run(start: int, stop: int, sums: Floats) -> Floats:
            own = (np.empty((scratch, m)),) if scratch else ()
            self.visit(start, stop, lambda *rows: kernel(*rows, sums, *args, *own))
            return sums

        if n_problems * n * row_cost < SMALLEST_SHARED_JOB:
            return run(0, n_problems * n, blank((n_problems, depth, m)))
        if n_problems > 1:
            sums = blank((n_problems, depth, m))
            map_blocks(lambda low, high: run(low * n, high * n, sums), n_problems, n * row_cost)
            return sums
        sums, *others = map_blocks(
            lambda low, high: run(low, high, blank((1, depth, m))), n, row_cost
        )
        for other in others:
            fold(sums, other, out=sums)
        return sums


class Stored(_Sweepable):
    """A matrix in memory. `array` is (B, n, m), or (1, n, m) if the batch shares it."""

    def __init__(self, array: Array, n_problems: int | None = None) -> None:
        self.array = array
        self.shape = (n_problems or len(array), array.shape[1], array.shape[2])

    @cached_property
    def rows(self) -> Floats:
        return read_only(self.array).reshape(-1, self.shape[2])

    def writable_rows(self) -> Floats:
        rows: Floats = self.array.reshape(-1, self.shape[2])
        return rows

    def blank(self) -> "Stored":
        return Stored(np.empty(self.shape))

    def map(self, change: Callable[[Array], Array]) -> Self:
        """Return the batch whose array is `change` of this one's."""
        return type(self)(change(self.array), self.shape[0])

    def transposed(self) -> Self:
        return self.map(lambda array: array.mT)

    def row(self, problem: int, row: int) -> Floats:
        return to_numpy(self.array[problem % len(self.array), row])

    def select(self, rows: Indices, columns: Indices) -> Self:
        """Return each problem's given rows and columns."""
        return self.map(lambda array: array[grid(len(array), rows, columns)])

    def visit(self, start: int, stop: int, work: Kernel) -> None:
        work(start, stop, 0, self.rows)


class Streamed(_Sweepable):
    """One matrix whose rows `rows_of(start, stop)` computes, from any thread.

    A result may hold one, so the functions are no closures: those cannot be pickled.
    """

    def __init__(
        self, n: int, m: int, rows_of: RowsOf, entry_cost: float, columns_of: RowsOf | None = None
    ) -> None:
        self.shape = (1, n, m)
        self.rows_of, self.columns_of = rows_of, columns_of
        self.entry_cost = entry_cost

    def visit(self, start: int, stop: int, work: Kernel) -> None:
        height = max(_FEWEST_BLOCK_ROWS, _BLOCK_ENTRIES // self.shape[2])
        for low in range(start, stop, height):
            high = min(low + height, stop)
            work(low, high, low, self.block(low, high))

    def block(self, start: int, stop: int) -> Floats:
        return read_only(self.rows_of(start, stop))

    def transposed(self) -> "Streamed":
        assert self.columns_of is not None
        return Streamed(
            self.shape[2], self.shape[1], self.columns_of, self.entry_cost, self.rows_of
        )

    def row(self, problem: int, row: int) -> Floats:
        return self.block(row, row + 1).ravel()

    def within(self, row_parts: Indices, column_parts: Indices) -> "Streamed":
        """Return this matrix with inf wherever the row and the column are in different parts."""
        assert self.columns_of is not None
        rows_of = partial(_rows_within, self.rows_of, row_parts, column_parts)
        columns_of = partial(_rows_within, self.columns_of, column_parts, row_parts)
        return Streamed(*self.shape[1:], rows_of, self.entry_cost + 1, columns_of)

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        """Return the entries listed, in one pass."""
        found, order = np.empty(len(rows)), np.argsort(rows)
        starts = np.searchsorted(rows[order], np.arange(self.shape[1] + 1))

        def pick(start: int, stop: int, _: int, block: Floats, sums: Floats) -> None:
            listed = order[starts[start] : starts[stop]]
            found[listed] = block[rows[listed] - start, columns[listed]]

        self.sweep(pick, 0.0, 0)
        return found


Matrix = Stored | Streamed


def stored(matrix: Matrix) -> Stored:
    """Narrow a matrix that the caller knows to be in memory."""
    assert isinstance(matrix, Stored)
    return matrix


def grid(count: int, rows: Indices, columns: Indices) -> tuple[Indices, Indices, Indices]:
    """Index `count` matrices by rows (B or 1, n) and columns (B or 1, m), to give (B, n, m)."""
    return np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]


def _rows_within(rows_of: RowsOf, own: Indices, others: Indices, start: int, stop: int) -> Floats:
    return np.where(own[start:stop, None] == others, rows_of(start, stop), np.inf)


def _infinite(shape: Shape) -> Floats:
    return np.full(shape, np.inf)


@view
def row_of(block: Floats, first: int, row: int) -> Any:
    """Return a row of a block that begins at row `first`, and repeats if the batch shares it."""
    return block[(row - first) % len(block)]
