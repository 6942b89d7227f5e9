"""Sparse stand-ins for a dense graph of weights."""

from typing import Any, NamedTuple

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import kernel
from divergia._core.threads import map_blocks
from divergia.transport.matrices import Matrix, row_of

_STRETCH = 32


class Edges(NamedTuple):
    """A bipartite graph in compressed rows."""

    starts: Any
    columns: Any
    weights: Floats

    def eliminate(self, source: Floats, inverse: Floats, x: Floats, y: Floats) -> Floats:
        """Do what `eliminate_rows` does for a dense graph."""
        row_cost = 1.2 * len(self.weights) / len(y) + 10
        flow, *others = map_blocks(_eliminate, len(y), row_cost, *self, source, inverse, x, y)
        for other in others:
            flow += other
        return flow


def thin(weights: Matrix, row_odds: Floats, column_odds: Floats, per_row: int) -> Edges | None:
    """Keep each edge with chance p = min(1, weight * the greater odds of its ends), at weight/p.

    So heavy edges stay as they are, and a few light ones stand for the rest. Returns None as soon
    as the rows average more than `per_row` edges.
    """
    _, n, m = weights.shape
    counts = np.zeros(n + 1, np.int64)

    def thin_range(start: int, stop: int) -> tuple[Any, Floats] | None:
        room = (stop - start) * per_row + m
        columns, kept, used = np.empty(room, np.uint32), np.empty(room), np.zeros(1, np.int64)
        odds = row_odds, column_odds
        weights.visit(
            start, stop, lambda *rows: _thin_rows(*rows, *odds, counts, columns, kept, used)
        )
        return (columns[: used[0]], kept[: used[0]]) if used[0] <= room - m else None

    parts = map_blocks(thin_range, n, (0.5 + weights.entry_cost) * m)
    if any(part is None for part in parts):
        return None
    columns, kept = map(np.concatenate, zip(*parts, strict=True))
    return Edges(np.cumsum(counts), columns, kept)


def thin_edges(edges: Edges, row_odds: Floats, column_odds: Floats) -> Edges:
    """Do what `thin` does, for a graph that is already sparse."""
    odds = np.maximum(np.repeat(row_odds, np.diff(edges.starts)), column_odds[edges.columns])
    chance = np.minimum(edges.weights * odds, 1.0)
    kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chance)), prepend=0.0))
    starts = np.searchsorted(kept, edges.starts)
    return Edges(starts, edges.columns[kept], edges.weights[kept] / chance[kept])


@kernel
def _thin_rows(
    start: int,
    stop: int,
    first: int,
    weights: Floats,
    row_odds: Floats,
    column_odds: Floats,
    counts: Any,
    columns: Any,
    kept: Floats,
    used: Any,
) -> None:
    m, end = weights.shape[1], used[0]
    chances = np.zeros(m + _STRETCH)
    for row in range(start, stop):
        if end + m > len(kept):
            break
        weight, odds, begin = row_of(weights, first, row), row_odds[row], end
        for j in range(m):
            chances[j] = xp.minimum(weight[j] * xp.maximum(odds, column_odds[j]), 1.0)
        # Systematic sampling: an edge is kept each time the running chance passes 1. The golden
        # ratio staggers the rows, and makes the result the same on every run.
        due = row * 0.6180339887498949 % 1.0
        for low in range(0, m, _STRETCH):
            stretch, total = chances[low:], 0.0
            for j in range(_STRETCH):
                total += stretch[j]
            if due + total < 1.0:
                due += total
                continue
            for j in range(min(_STRETCH, m - low)):
                due += stretch[j]
                columns[end] = low + j
                end += due >= 1.0
                due -= xp.where(due >= 1.0, 1.0, 0.0)
        for edge in range(begin, end):
            kept[edge] = weight[columns[edge]] / chances[columns[edge]]
        counts[row + 1] = end - begin
    used[0] = end


@kernel
def _eliminate(
    start: int,
    stop: int,
    starts: Any,
    columns: Any,
    weights: Floats,
    source: Floats,
    inverse: Floats,
    x: Floats,
    y: Floats,
) -> Floats:
    flow = np.zeros(len(x))
    for row in range(start, stop):
        ends, weight = (
            columns[starts[row] : starts[row + 1]],
            weights[starts[row] : starts[row + 1]],
        )
        total = -source[row]
        for edge in range(len(ends)):
            total += weight[edge] * x[ends[edge]]
        level = y[row] = total * inverse[row]
        for edge in range(len(ends)):
            flow[ends[edge]] += weight[edge] * (x[ends[edge]] - level)
    return flow
