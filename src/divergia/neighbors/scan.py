"""Shortlists by a blocked float32 matrix product, whose tiles never leave the first-level cache."""

from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import lean_kernel
from divergia._core.scalar import lowest_bit
from divergia._core.threads import map_blocks
from divergia.neighbors.coarse import coarse_bounds, coarsened
from divergia.neighbors.comparison import Points
from divergia.neighbors.lanes import (
    HEIGHT,
    WIDTH,
    lanes_within,
    multiply_one,
    multiply_tile,
)
from divergia.neighbors.panels import Packer, Singles, Words, aligned, infinite_lanes
from divergia.neighbors.shortlist import Shortlist, admit, merged

# A coarse copy repays its making after this many lone queries, if the panels are large and deep.
_LONE_QUERIES, _LARGE_BYTES, _DEEP = 8, 1 << 21, 16


class Scan:
    """Bounds every row. `cost` is rough nanoseconds for one query."""

    def __init__(self, packer: Packer, X: Points) -> None:
        self._packer, self._panels = packer, packer.rows(X)
        self.cost = 0.01 * self._panels.entries.size
        self._coarse, self._n_lone = coarsened(self._panels.entries[:0]), 0

    def shortlist(self, queries: Points, length: int, limits: Floats, alone: bool) -> Shortlist:
        """List rows below `limits`. If `alone`, no other thread is busy, so share out the rows."""
        packer, entries = self._packer, self._panels.entries
        tiles = packer.queries(queries)
        if len(limits) == 1 and entries.nbytes > _LARGE_BYTES and entries.shape[1] > _DEEP:
            self._n_lone += 1
            if self._n_lone > _LONE_QUERIES and not len(self._coarse.notes):
                self._coarse = coarsened(entries)
        operands = entries, *self._coarse, tiles.entries, *packer.marks(self._panels, tiles)

        def scan(start: int, stop: int) -> Shortlist:
            found = Shortlist.blank(limits, length)
            room = aligned((HEIGHT, WIDTH)), np.empty(len(tiles.slack) * HEIGHT, "f4")
            _scan(start, stop, *operands, packer.unit, *room, *found)
            return found

        # A few queries wait on memory, not on arithmetic.
        cost = self.cost / len(entries) * max(len(limits), 4) if alone else 0.0
        return merged(map_blocks(scan, len(entries), cost))


@lean_kernel
def _scan(
    start: int,
    stop: int,
    panels: Singles,
    multiples: Any,
    notes: Singles,
    tiles: Singles,
    row_empties: Words,
    query_empties: Words,
    fatal: Any,
    marked: bool,
    unit: float,
    products: Singles,
    limits: Singles,
    bounds: Floats,
    rows: Indices,
) -> None:
    count = len(bounds)
    for j in range(len(limits)):
        limits[j] = bounds[j, 0] / unit if j < count else np.nan
    for p in range(start, stop):
        if count == 1 and len(notes):
            coarse_bounds(multiples, notes, p, tiles, products)
            if not lanes_within(products, 0, limits, 0):
                continue
        for first in range(0, count, HEIGHT):
            if count - first == 1:
                multiply_one(panels, p, tiles, first, products, 0)
                hits = lanes_within(products, 0, limits, first)
            else:
                multiply_tile(panels, p, tiles, first, products, 0)
                hits = 0
                for k in range(HEIGHT):
                    hits |= lanes_within(products, k, limits, first + k)
            if not hits:
                continue
            for j in range(first, min(first + HEIGHT, count)):
                hits = lanes_within(products, j - first, limits, j)
                if hits and marked:
                    hits &= ~infinite_lanes(row_empties, p, query_empties, j, fatal)
                while hits:
                    lane = lowest_bit(hits)
                    hits &= hits - 1
                    bound = products[j - first, lane] * unit
                    if bound < bounds[j, 0]:
                        admit(bounds, rows, j, bound, p * WIDTH + lane)
                        limits[j] = bounds[j, 0] / unit
