"""Shortlists from float64 blocks of the pairwise matrix, which every divergence can give."""

import math

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks, serial_blas
from divergia.divergences.pairs import pair_cost
from divergia.neighbors.comparison import Comparison, Points
from divergia.neighbors.shortlist import Shortlist, admit, merged

BLOCK_ENTRIES = 1 << 19
# A block's entries are good to 1e-12, or to half their digits under a generator with no Hessian.
SHRINK = 1 - 1e-7


class Blocks:
    """Evaluates every row. `cost` is rough nanoseconds for one query."""

    def __init__(self, comparison: Comparison, X: Points) -> None:
        self._comparison, self._X = comparison, X
        self.cost = len(X) * pair_cost(X.shape[1:]) / 8

    def shortlist(self, queries: Points, length: int, limits: Floats, alone: bool) -> Shortlist:
        """List rows below `limits`. If `alone`, no other thread is busy, so share out the rows."""
        step = math.ceil(BLOCK_ENTRIES / max(len(limits), self._X[0].size))

        def scan(start: int, stop: int) -> Shortlist:
            found = Shortlist.blank(limits, length)
            for first in range(start, stop, step):
                block = self._comparison.block(self._X[first:stop][:step], queries)
                select(np.multiply(block, SHRINK, order="C"), first, *found)
            return found

        with serial_blas():
            cost = alone * len(limits) * self.cost / len(self._X)
            return merged(map_blocks(scan, len(self._X), cost))


@lean_kernel
def select(block: Floats, first_row: int, bounds: Floats, rows: Indices) -> None:
    """Offer a block of bounds [query, row] to a shortlist."""
    for j in range(len(block)):
        for i in range(block.shape[1]):
            if block[j, i] < bounds[j, 0]:
                admit(bounds, rows, j, block[j, i], first_row + i)
