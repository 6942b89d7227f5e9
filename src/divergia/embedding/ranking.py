"""Rank each node's ancestors against all the nodes that are not its ancestors, exactly."""

from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import kernel, loop
from divergia._core.threads import map_blocks
from divergia.embedding.tree import Tree

# Candidates are stored in strips, axis by axis, so that their keys fill whole vector registers.
_STRIP = 256
_TRIFLE = 1e-40


class Scores(NamedTuple):
    """How well distances reconstruct a hierarchy. Both figures are 1 at best."""

    mean_rank: float
    mean_average_precision: float


def closeness_weights(points: Floats) -> Floats:
    """Return w such that the distance from any x to y = points[j] rises with w[j] |x - y|^2."""
    return np.asarray(1 / (1 - np.vecdot(points, points)))


def with_ancestors(tree: Tree, most: int | None, rng: np.random.Generator) -> Indices:
    """Return the nodes that have an ancestor, or a sample of `most` of them."""
    nodes = np.flatnonzero(np.diff(tree.ancestor_start))
    if most is None or most >= len(nodes):
        return nodes
    return np.sort(rng.choice(nodes, most, replace=False))


def rank_ancestors(tree: Tree, points: Floats, queries: Indices) -> Scores:
    """Score the nodes in `queries`. A tie counts against the ancestor."""
    n, dim = points.shape
    padding = -n % _STRIP
    strips = np.pad(points, ((0, padding), (0, 0))).reshape(-1, _STRIP, dim).swapaxes(1, 2).copy()
    totals = np.empty((len(queries), 2))
    arguments = (tree, queries, points, strips, np.pad(closeness_weights(points), (0, padding)))
    map_blocks(_rank, len(queries), 0.1 * n * dim, *arguments, totals)
    n_pairs = np.diff(tree.ancestor_start)[queries].sum()
    return Scores(float(totals[:, 0].sum() / n_pairs), float(totals[:, 1].mean()))


@kernel
def _rank(
    start: int,
    stop: int,
    tree: Tree,
    queries: Indices,
    points: Floats,
    strips: Floats,
    weight: Floats,
    totals: Floats,
) -> None:
    """Write each query's sum of ranks and its average precision."""
    n = len(points)
    key, own = np.empty(_STRIP), np.full(n, -1)
    for row in range(start, stop):
        node = queries[row]
        ancestors = tree.ancestors[tree.ancestor_start[node] : tree.ancestor_start[node + 1]]
        bars, ahead = np.empty(len(ancestors)), np.zeros(len(ancestors), np.intp)
        own[node] = node
        for place, ancestor in enumerate(ancestors):
            own[ancestor] = node
            bars[place] = squared_gap(points, node, ancestor) * weight[ancestor]
        _sort(bars)
        farthest = bars[-1]
        for strip in range(len(strips)):
            base = strip * _STRIP
            for j in range(_STRIP):
                key[j] = _TRIFLE
            for axis in range(points.shape[1]):
                here = points[node, axis]
                for j in range(_STRIP):
                    key[j] += (strips[strip, axis, j] - here) ** 2
            near, weights = 0, weight[base : base + _STRIP]
            for j in range(_STRIP):
                key[j] *= weights[j]
                near += key[j] <= farthest
            if near:
                for j in range(max(tree.first - base, 0), min(_STRIP, n - base)):
                    if key[j] <= farthest and own[base + j] != node:
                        ahead[_first_at_least(bars, key[j])] += 1
        strangers, ranks, precision = 0, 0.0, 0.0
        for place in range(len(bars)):
            strangers += ahead[place]
            ranks += 1 + strangers
            precision += (place + 1) / (place + 1 + strangers)
        totals[row, 0], totals[row, 1] = ranks, precision / len(bars)


@loop
def squared_gap(points: Floats, a: int, b: int) -> float:
    """Return |points[a] - points[b]|^2, raised by a trifle so that it can divide."""
    total = _TRIFLE
    for axis in range(points.shape[1]):
        total += (points[a, axis] - points[b, axis]) ** 2
    return total


@loop
def _sort(values: Floats) -> None:
    for end in range(1, len(values)):
        value, place = values[end], end
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value


@loop
def _first_at_least(values: Floats, bound: float) -> int:
    low, high = 0, len(values) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < bound else (low, middle)
    return low
