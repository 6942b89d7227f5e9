"""Shortlists by a Bregman k-d tree, for divergences that are sums over a few bins.

Each term grows as the row moves away from the query, so the least divergence over a box is that
of the query clipped to it. No triangle inequality is needed.
"""

import math
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.compilation import lean_kernel, loop
from divergia._core.scalar import lowest_bit
from divergia.divergences.power import PowerDivergence
from divergia.divergences.terms import Term, term_value
from divergia.neighbors.comparison import Comparison, Points, dense
from divergia.neighbors.lanes import (
    HEIGHT,
    WIDTH,
    lanes_within,
    multiply_one,
)
from divergia.neighbors.panels import Packer, Singles, Words, aligned, infinite_lanes
from divergia.neighbors.shortlist import Shortlist, admit

# Bounding a leaf's rows in float32 costs about as much as one step down the tree.
_LEAF_ROWS = 128
_SPREAD_SAMPLE = 32
# This covers the rounding of a sum of stable terms.
_SHRINK = 1 - 1e-11
# A float32 bound within this many times its slack of 0 says too little to prune by.
_BLURRED = 2000.0


class Tree:
    """A perfect binary tree of median cuts. `cost` is rough nanoseconds for one query."""

    def __init__(self, comparison: Comparison, packer: Packer, X: Points) -> None:
        assert comparison.termwise is not None
        self._termwise, self._packer, self._X = comparison.termwise, packer, read_only(dense(X))
        base = getattr(comparison.inner, "base", comparison.inner)
        degree = (
            sum(base.powers) if isinstance(base, PowerDivergence) else 2 - (not packer.lift.exact)
        )
        self._bins, self._cuts, leaves = _partition(self._X, degree / 2)
        order = np.full((len(leaves), WIDTH * math.ceil(leaves.shape[1] / WIDTH)), -1)
        order[:, : leaves.shape[1]] = leaves
        self._order = order.ravel()
        self._panels = packer.rows(self._X, self._order)
        self.cost = 1000.0 * self._X.shape[1]

    def shortlist(self, queries: Points, length: int, limits: Floats, alone: bool) -> Shortlist:
        """List rows below `limits`."""
        queries = read_only(dense(queries))
        tiles, found = self._packer.queries(queries), Shortlist.blank(limits, length)
        depth, (term, first_turn, last_turn) = len(self._cuts).bit_length() + 1, self._termwise
        _descend(
            term,
            first_turn,
            last_turn,
            self._X,
            queries,
            self._bins,
            self._cuts,
            self._order,
            self._panels.entries,
            tiles.entries,
            tiles.slack,
            *self._packer.marks(self._panels, tiles),
            self._packer.unit,
            aligned((2, WIDTH)),
            np.empty(depth, np.intp),
            np.empty((depth, queries.shape[1] + 1)),
            *found,
        )
        return found


@np.errstate(all="ignore")
def _partition(X: Floats, power: float) -> tuple[Indices, Floats, Indices]:
    """Return each inner node's bin and cut, from node 1, and the rows of each leaf.

    A node cuts the bin in which X**power, where the divergence is nearly Euclidean, spreads most.
    """
    levels = max(0, math.ceil(math.log2(len(X) / _LEAF_ROWS)))
    # A few rows stand twice, so that all nodes of a level have one size and are cut at once.
    size = math.ceil(len(X) / 2**levels) * 2**levels
    rows = np.arange(size)[None]
    bins, cuts = [np.zeros(1, np.intp)], [np.zeros(1)]
    columns = np.concatenate([X, X[: size - len(X)]]).T.ravel()
    for _ in range(levels):
        half, nodes = rows.shape[1] // 2, np.arange(len(rows))
        sample = X[rows[:, :: half // _SPREAD_SAMPLE * 2] % len(X)]
        chart = sample if power == 1 else np.log(sample) if power == 0 else sample**power
        bins.append(np.nan_to_num(chart, posinf=0.0, neginf=0.0).var(axis=1).argmax(axis=1))
        keys = columns.take(rows + size * bins[-1][:, None])
        order = np.argpartition(keys, half, axis=1)
        cuts.append(keys[nodes, order[:, half]])
        rows = rows.take(order + 2 * half * nodes[:, None]).reshape(-1, half)
    return np.concatenate(bins), np.concatenate(cuts), np.where(rows < len(X), rows, -1)


@loop
def _share(term: Term, first_turn: int, last_turn: int, row: float, query: float) -> float:
    total = 0.0
    while first_turn <= last_turn:
        p, q = (query, row) if first_turn else (row, query)
        total += term_value(term, scalar, p, q)
        first_turn += 1
    return _SHRINK * total


@lean_kernel
def _descend(
    term: Term,
    first_turn: int,
    last_turn: int,
    X: Floats,
    queries: Floats,
    bins: Indices,
    cuts: Floats,
    order: Indices,
    panels: Singles,
    tiles: Singles,
    slack: Singles,
    row_empties: Words,
    query_empties: Words,
    fatal: Any,
    marked: bool,
    unit: float,
    products: Singles,
    nodes: Indices,
    shares: Floats,
    bounds: Floats,
    rows: Indices,
) -> None:
    """Search depth first. A stack holds the nodes put off, their terms by bin, and the total."""
    n_leaves, size = len(cuts), X.shape[1]
    leaf_panels = len(panels) // n_leaves
    for j in range(len(queries)):
        blurred = _BLURRED * unit * slack[j // HEIGHT, j % HEIGHT]
        top, nodes[0] = 0, 1
        for k in range(size + 1):
            shares[0, k] = 0.0
        while top >= 0:
            node = nodes[top]
            if shares[top, size] >= bounds[j, 0]:
                top -= 1
                continue
            while node < n_leaves:
                cut_bin, cut = bins[node], cuts[node]
                node = 2 * node + (queries[j, cut_bin] >= cut)
                share = _share(term, first_turn, last_turn, cut, queries[j, cut_bin])
                far = shares[top, size] + (share - shares[top, cut_bin])
                if far < bounds[j, 0]:
                    for k in range(size + 1):
                        shares[top + 1, k] = shares[top, k]
                    nodes[top], shares[top, cut_bin], shares[top, size] = node ^ 1, share, far
                    top += 1
            top -= 1
            for p in range((node - n_leaves) * leaf_panels, (node - n_leaves + 1) * leaf_panels):
                multiply_one(panels, p, tiles, j, products, 0)
                products[1, 0] = bounds[j, 0] / unit
                hits = lanes_within(products, 0, products, WIDTH)
                if hits and marked:
                    hits &= ~infinite_lanes(row_empties, p, query_empties, j, fatal)
                while hits:
                    lane = lowest_bit(hits)
                    hits &= hits - 1
                    row, bound = order[p * WIDTH + lane], products[0, lane] * unit
                    if bound < blurred and bound < bounds[j, 0]:
                        bound = 0.0
                        for k in range(size):
                            bound += _share(term, first_turn, last_turn, X[row, k], queries[j, k])
                    if bound < bounds[j, 0]:
                        admit(bounds, rows, j, bound, row)
