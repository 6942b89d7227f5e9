"""The heavy edges of a dense graph of weights."""

from typing import Any, NamedTuple

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.transport.matrices import Matrix, row_of

_STRETCH = 64


class Edges(NamedTuple):
    """A bipartite graph in compressed rows."""

    starts: Any
    columns: Any
    weights: Floats

    @property
    def rows(self) -> Any:
        return np.repeat(np.arange(len(self.starts) - 1), self.starts[1:] - self.starts[:-1])

    def flows(self, inverse: Floats, x: Floats, ground: Floats) -> Floats:
        """Multiply x by the columns' Laplacian, for rows of these inverse degrees."""
        image = ground * x
        if len(self.weights) < 150_000:
            _add_flows(0, len(inverse), *self, inverse, x, image)
            return image

        def block(start: int, stop: int) -> Floats:
            return _add_flows(start, stop, *self, inverse, x, np.zeros(len(x)))

        return sum(map_blocks(block, len(inverse), 1.5 * len(self.weights) / len(inverse)), image)

    def heaviest(
        self, row_sizes: Floats, column_sizes: Floats, count: int
    ) -> tuple["Edges", float]:
        """Keep the `count` edges with most share of their smaller end; return the least share."""
        shares = self.weights / np.minimum(row_sizes[self.rows], column_sizes[self.columns])
        least = float(np.partition(shares, -count)[-count])
        kept = np.flatnonzero(shares >= least)
        return Edges(
            np.searchsorted(kept, self.starts), self.columns[kept], self.weights[kept]
        ), least


def heavy_edges(weights: Matrix, row_bar: Floats, column_bar: Floats, per_row: int) -> Edges | None:
    """Keep each edge that is above the bar of its row or of its column.

    Returns None as soon as the rows are seen to average more than `per_row` of them.
    """
    _, n, m = weights.shape
    counts = np.zeros(n + 1, np.int64)

    def scan(start: int, stop: int) -> tuple[Any, Floats] | None:
        room = (stop - start) * per_row + 2 * m
        columns, kept, used = np.empty(room, np.uint32), np.empty(room), np.zeros(1, np.int64)
        state = row_bar, column_bar, counts, columns, kept, used
        # A look at the first rows spares most of a pass that is bound to fail.
        middle = min(stop, start + 16 + (stop - start) // 16)
        for low, high, allowed in (start, middle, 3 * per_row), (middle, stop, per_row):
            weights.visit(
                low, high, lambda i, j, first, block: _keep_heavy(i, j, first, block, *state)
            )
            if used[0] > min(room - m, (high - start) * allowed + m):
                return None
        return columns[: used[0]], kept[: used[0]]

    parts = map_blocks(scan, n, (0.3 + weights.entry_cost) * m)
    whole = [part for part in parts if part is not None]
    if len(whole) < len(parts):
        return None
    columns, kept = whole[0] if len(whole) == 1 else map(np.concatenate, zip(*whole, strict=True))
    return Edges(counts.cumsum(), columns, kept)


@lean_kernel
def _keep_heavy(
    start: int,
    stop: int,
    first: int,
    weights: Floats,
    row_bar: Floats,
    column_bar: Floats,
    counts: Any,
    columns: Any,
    kept: Floats,
    used: Any,
) -> None:
    m, end = weights.shape[1], used[0]
    for row in range(start, stop):
        if end + m > len(kept):
            break
        weight, bar, begin = row_of(weights, first, row), row_bar[row], end
        for low in range(0, m, _STRETCH):
            # One vectorised comparison makes a bit of each entry; only the set bits are visited.
            stretch, bars, heavy = weight[low : low + _STRETCH], column_bar[low:], 0
            for j in range(len(stretch)):
                heavy |= xp.where(stretch[j] > xp.minimum(bar, bars[j]), 1, 0) << j
            while heavy:
                j = xp.lowest_bit(heavy)
                columns[end], kept[end] = low + j, stretch[j]
                end += 1
                heavy &= heavy - 1
        counts[row + 1] = end - begin
    used[0] = end


@lean_kernel
def _add_flows(
    start: int,
    stop: int,
    starts: Any,
    columns: Any,
    weights: Floats,
    inverse: Floats,
    x: Floats,
    flow: Floats,
) -> Floats:
    for row in range(start, stop):
        ends, weight = (
            columns[starts[row] : starts[row + 1]],
            weights[starts[row] : starts[row + 1]],
        )
        total = 0.0
        for edge in range(len(ends)):
            total += weight[edge] * x[ends[edge]]
        level = total * inverse[row]
        for edge in range(len(ends)):
            flow[ends[edge]] += weight[edge] * (x[ends[edge]] - level)
    return flow
