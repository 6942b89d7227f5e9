"""Random rows, drawn along an order that their values fix.

So neither shuffling the rows nor cutting them into chunks changes a draw, and a row of weight 2
is drawn as two copies would be. Each chunk sorts its own rows by a key. A draw is traced to a
short range of keys by the odds below some marks, and then to a chunk by the keys in that range.
"""

import math
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.chunks import Chunks
from divergia.cluster.dataset import Dataset
from divergia.neighbors.comparison import Points, dense, is_sparse


class Draw(NamedTuple):
    """Points, with the chunk of each and its row in that chunk."""

    points: Floats
    chunks: Indices
    rows: Indices


class _Sorted(NamedTuple):
    order: Indices
    keys: Floats


class Lottery:
    """Draws from the rows of one dataset."""

    def __init__(self, data: Dataset, random: np.random.Generator) -> None:
        self._data, self._random = data, random
        size = math.prod(data.stack.point_shape)
        self._sorted = data.points.map(_sort, np.random.default_rng(0).random(size) / size).keep()
        self._marks = np.array([-math.inf, math.inf])
        if len(self._sorted.parts) > 1:
            marks = self._sorted.map(_spaced_keys, math.isqrt(data.stack.n_rows)).collect()
            self._marks = np.unique(np.concatenate([self._marks, *marks]))

    def draw(self, odds: Chunks, count: int) -> Draw:
        """Draw in proportion to the odds, or to the weights if the odds have no finite total."""
        running = self._sorted.map(_running_total, odds).keep()
        below = self._sorted.map(_odds_below, running, self._marks).reduce(sum)
        if not 0 < below[-1] < math.inf:
            return self.draw(self._data.shares, count)
        targets = _short_of(self._random.random(count) * below[-1], below[-1])
        chunks = np.zeros(count, np.intp)
        if len(running.parts) == 1:
            found = self._data.points.map(_rows_at, self._sorted, running, targets).collect()
            return Draw(found[0][0], chunks, found[0][1])
        ends = below.searchsorted(targets, "right")
        ranges = self._marks[ends - 1], self._marks[ends]
        runs = self._sorted.map(_runs_within, running, *ranges).collect()
        for j, rest in enumerate(targets - below[ends - 1]):
            chunks[j], targets[j] = _locate([own[j] for own in runs], rest)
        return self._fetch(running, chunks, targets)

    def _fetch(self, running: Chunks, chunks: Indices, targets: Floats) -> Draw:
        wanted = sorted(set(chunks.tolist()))
        points, *rest = (own.only(wanted) for own in (self._data.points, self._sorted, running))
        found = points.map(_rows_at, *rest, points.each([targets[chunks == k] for k in wanted]))
        drawn, rows = map(np.concatenate, zip(*found.collect(), strict=True))
        back = chunks.argsort(kind="stable").argsort()
        return Draw(drawn[back], chunks, rows[back])


def _sort(X: Points, direction: Floats) -> _Sorted:
    # In float32, rounding would order the rows by where they stand.
    keys = X @ direction if is_sparse(X) else np.einsum("ij,j", X.reshape(len(X), -1), direction)
    order = keys.argsort()
    return _Sorted(order, keys[order])


def _spaced_keys(rows: _Sorted, step: int) -> Floats:
    return rows.keys[::step].copy()


@np.errstate(over="ignore")
def _running_total(rows: _Sorted, odds: Floats) -> Floats:
    """Return the odds before each sorted row, and then those of all."""
    running = np.zeros(len(odds) + 1)
    odds.take(rows.order).cumsum(out=running[1:])
    return running


def _odds_below(rows: _Sorted, running: Floats, marks: Floats) -> Floats:
    return running[rows.keys.searchsorted(marks)]


def _runs_within(rows: _Sorted, running: Floats, lows: Floats, highs: Floats) -> list[Floats]:
    """For each range, list the runs of equal keys that have odds: key, odds before, odds after."""
    lists = []
    for start, stop in zip(*rows.keys.searchsorted([lows, highs]), strict=True):
        keys, firsts = np.unique(rows.keys[start:stop], return_index=True)
        ends = running[np.append(start + firsts, stop)]
        lists.append(np.stack([keys, ends[:-1], ends[1:]], axis=1)[ends[:-1] < ends[1:]])
    return lists


def _locate(runs: list[Floats], target: float) -> tuple[int, float]:
    """Turn a place among the runs of all chunks into a chunk, and a place among its own odds."""
    chunks, joined = np.repeat(np.arange(len(runs)), [*map(len, runs)]), np.concatenate(runs)
    order = joined[:, 0].argsort(kind="stable")
    _, before, after = joined[order].T
    running = np.append(0.0, (after - before).cumsum())
    j = min(int(running.searchsorted(target, "right")), len(order)) - 1
    return chunks[order[j]], float(_short_of(before[j] + (target - running[j]), after[j]))


def _short_of(targets: Floats, end: float) -> Floats:
    """Keep rounding from carrying a target past the last row that has odds."""
    return np.minimum(targets, math.nextafter(end, 0.0))


def _rows_at(X: Points, rows: _Sorted, running: Floats, targets: Floats) -> tuple[Floats, Indices]:
    chosen = rows.order[running.searchsorted(targets, "right") - 1]
    return dense(X[chosen]), chosen
