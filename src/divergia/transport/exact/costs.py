"""Passes over a whole cost, stored or computed on demand, in blocks of rows on all threads."""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.threads import map_blocks
from divergia.transport.exact import pricing
from divergia.transport.exact.pricing import WIDTH, Block, Candidates
from divergia.transport.exact.tree import Tree

RowsOf = Callable[[int, int], Floats]

# Entries computed at a time: few enough for the cache, but never under this many rows.
_BLOCK_ENTRIES = 2**18
_BLOCK_ROWS = 32
# A call for rows takes about as long as this many entries.
_CALL_ENTRIES = 8192


class Cost(NamedTuple):
    """The given rows and columns, both ascending, of a cost `width` wide, times `scale`."""

    source: Floats | RowsOf
    width: int
    rows: Indices
    columns: Indices
    scale: float = 1.0

    def select(self, rows: Indices | slice, columns: Indices | slice) -> "Cost":
        return self._replace(rows=self.rows[rows], columns=self.columns[columns])

    def extent(self) -> tuple[float, float]:
        """Return the least and greatest magnitudes in the source's rows, zero and inf aside."""
        extents: list[tuple[float, float]] = []
        self._sweep(lambda block: extents.append(pricing.extent(block)))
        least, most = zip(*extents, strict=True)
        return min(least), max(most)

    def tighten(self, g: Floats) -> tuple[Floats, Floats]:
        """Return the largest f that `g` permits, and the largest g that this f permits."""
        f, g_next = np.empty(len(self.rows)), np.full(len(g), np.inf)
        lock = threading.Lock()

        def visit(block: Block) -> None:
            lowest = np.full(len(g), np.inf)
            pricing.tighten(block, g, f, lowest)
            with lock:
                np.minimum(g_next, lowest, out=g_next)

        self._sweep(visit)
        g_next[g_next == np.inf] = 0.0
        return f, g_next

    def price(self, tree: Tree, candidates: Candidates) -> None:
        """Replace the candidates by the best arcs at the tree's potentials."""
        best = np.full((WIDTH, len(self.columns)), np.inf)
        lock = threading.Lock()

        def visit(block: Block) -> None:
            keys = pricing.price(block, tree, candidates)
            with lock:
                pricing.merge_columns(block, keys, best, candidates)

        self._sweep(visit)

    def _sweep(self, visit: Callable[[Block], None]) -> None:
        def work(start: int, stop: int) -> None:
            for block in self._blocks(start, stop):
                visit(block)

        row_cost = 10.0 * self.width if callable(self.source) else 100 + 0.4 * len(self.columns)
        map_blocks(work, len(self.rows), row_cost)

    def _blocks(self, start: int, stop: int) -> Iterator[Block]:
        if not callable(self.source):
            yield Block(self.source, self.rows[start:stop], self.columns, start, self.scale)
            return
        height = max(_BLOCK_ROWS, _BLOCK_ENTRIES // self.width)
        for first in range(start, stop, height):
            rows = self.rows[first : min(first + height, stop)]
            values = read_only(self._compute(self.source, rows))
            yield Block(values, np.arange(len(rows)), self.columns, first, self.scale)

    def _compute(self, rows_of: RowsOf, rows: Indices) -> Floats:
        if rows[-1] - rows[0] < len(rows):
            return rows_of(int(rows[0]), int(rows[-1]) + 1)
        # Rows that were left out are computed too, where that costs less than another call.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1 + _CALL_ENTRIES // self.width) + 1)
        parts = [rows_of(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
        return np.concatenate(parts)
