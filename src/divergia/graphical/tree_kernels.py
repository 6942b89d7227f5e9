"""Passes over a junction tree that is stored in flat arrays."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, kernel, lean_kernel, loop

# Each draw waits on its own last step, so several are advanced in turn.
DRAWS_AT_ONCE = 16


class Layout(NamedTuple):
    """Clique c decides one node, given nodes that earlier cliques decide. Its parent is earlier.

    Its table is states x rows, a row being a joint state of those given nodes, and begins at
    `start[c]`. Entry e of the parent's table selects its row `links[link_start[c] + e]`.
    """

    states: Indices
    rows: Indices
    start: Indices
    parent: Indices
    link_start: Indices
    links: Indices


@formula
def _row(tree: Layout, c: int, entries: Any, k: int) -> Any:
    """Return the row of clique c that the entries already chosen for configuration k select."""
    return 0 if c == 0 else tree.links[tree.link_start[c] + entries[k, tree.parent[c]]]


@kernel
def collect(tree: Layout, tables: Floats, maximise: bool) -> float:
    """Pass messages to the root, and return the maximum or the log-sum of the scores.

    In place, each table becomes its node's regrets, or its probabilities, given the row.
    """
    tops, totals, result = np.empty(tree.rows.max()), np.empty(tree.rows.max()), 0.0
    for c in range(len(tree.states) - 1, -1, -1):
        rows = tree.rows[c]
        table = tables[tree.start[c] : tree.start[c + 1]].reshape(tree.states[c], rows)
        _subtract_tops(table, tops)
        if not maximise:
            _normalise(table, tops, totals)
        peak = -math.inf
        for r in range(rows):
            peak = scalar.running_max(peak, tops[r])
        if peak == -math.inf:
            return peak
        result += peak
        if c > 0:
            above = tables[tree.start[tree.parent[c]] : tree.start[tree.parent[c] + 1]]
            links = tree.links[tree.link_start[c] :]
            for e in range(len(above)):
                above[e] += _less(tops[np.uint64(links[e])], peak)
    return result


@formula
def _less(x: float, y: float) -> Any:
    return scalar.where(x > -math.inf, x - y, -math.inf)


@loop
def _subtract_tops(table: Floats, tops: Floats) -> None:
    states, rows = table.shape
    for r in range(rows):
        tops[r] = -math.inf
    for k in range(states):
        for r in range(rows):
            tops[r] = scalar.maximum(tops[r], table[k, r])
    for k in range(states):
        for r in range(rows):
            table[k, r] = _less(table[k, r], tops[r])


@loop
def _normalise(table: Floats, tops: Floats, totals: Floats) -> None:
    states, rows = table.shape
    flat = table.reshape(table.size)
    for e in range(len(flat)):
        flat[e] = scalar.exp(flat[e])
    for r in range(rows):
        totals[r] = 0.0
    for k in range(states):
        for r in range(rows):
            totals[r] += table[k, r]
    for r in range(rows):
        total = scalar.maximum(totals[r], 1.0)
        tops[r] += scalar.log_positive(total)
        totals[r] = 1.0 / total
    for k in range(states):
        for r in range(rows):
            table[k, r] *= totals[r]


@kernel
def distribute(tree: Layout, tables: Floats) -> None:
    """Turn conditional probabilities into each clique's marginal, in place."""
    masses = np.empty(tree.rows.max())
    for c in range(1, len(tree.states)):
        rows = tree.rows[c]
        for r in range(rows):
            masses[r] = 0.0
        above = tables[tree.start[tree.parent[c]] : tree.start[tree.parent[c] + 1]]
        links = tree.links[tree.link_start[c] :]
        for e in range(len(above)):
            masses[np.uint64(links[e])] += above[e]
        table = tables[tree.start[c] : tree.start[c + 1]].reshape(tree.states[c], rows)
        for k in range(tree.states[c]):
            for r in range(rows):
                table[k, r] *= masses[r]


@lean_kernel
def draw(
    start: int,
    stop: int,
    tree: Layout,
    nodes: Indices,
    conditionals: Floats,
    uniforms: Floats,
    rows: Indices,
    entries: Indices,
    out: Indices,
) -> None:
    """Sample groups of configurations from the root down, into these rows of `out`.

    `entries` is room for one group's entry in each clique.
    """
    for first in range(start * DRAWS_AT_ONCE, stop * DRAWS_AT_ONCE, DRAWS_AT_ONCE):
        for c in range(len(nodes)):
            begin, states, width, node = tree.start[c], tree.states[c], tree.rows[c], nodes[c]
            for k in range(min(DRAWS_AT_ONCE, len(rows) - first)):
                left, row, chosen = uniforms[first + k, c], _row(tree, c, entries, k), 0
                # Random choices would mislead a branch. Rounding never picks a state of mass 0.
                for state in range(states):
                    mass = conditionals[np.uint64(begin + state * width + row)]
                    chosen = scalar.where((mass > 0) & (left >= 0), state, chosen)
                    left -= mass
                entries[k, c], out[rows[first + k], node] = chosen * width + row, chosen


@kernel
def list_best(
    tree: Layout, regrets: Floats, ranked: Indices, floor: float, entries: Any, deficits: Floats
) -> int:
    """Fill `entries` with the best configurations whose regrets sum to more than `floor`, in order.

    Return how many there are. `ranked` lists the entries of each row, best first. A configuration
    is an earlier one, changed at one clique to the next best state and completed at no further
    regret. Only the best untried change to each is queued, so the queue grows by one a turn.
    """
    origins = np.empty((len(deficits), 2), np.intp)
    queue = [(0.0, 0, 0, 0)]
    for k in range(len(deficits)):
        if not queue:
            return k
        _, source, changed, rank = heapq.heappop(queue)
        deficits[k] = _complete(tree, regrets, ranked, entries, k, source, changed, rank)
        origins[k, 0], origins[k, 1] = changed, rank
        # Queue this configuration's best change, and its source's next best after this one.
        for turn in range(2 if k else 1):
            base, after = (source, changed) if turn else (k, -1)
            step, c, to = _next_change(tree, regrets, ranked, entries, origins, base, after)
            if deficits[base] + step > floor:
                heapq.heappush(queue, (-(deficits[base] + step), base, c, to))
    return len(deficits)


@lean_kernel
def _complete(
    tree: Layout,
    regrets: Floats,
    ranked: Indices,
    entries: Any,
    k: int,
    source: int,
    changed: int,
    rank: int,
) -> float:
    """Build configuration k from `source`, and return the sum of its regrets."""
    deficit = 0.0
    for c in range(len(tree.states)):
        if c < changed:
            entries[k, c] = entries[source, c]
        else:
            place = (rank if c == changed else 0) * tree.rows[c] + _row(tree, c, entries, k)
            entries[k, c] = ranked[tree.start[c] + place]
        if c <= changed:
            deficit += regrets[tree.start[c] + entries[k, c]]
    return deficit


@lean_kernel
def _next_change(
    tree: Layout, regrets: Floats, ranked: Indices, entries: Any, origins: Any, k: int, after: int
) -> tuple[float, int, int]:
    """Return the loss, clique and rank of k's best change that follows the one at clique `after`.

    Changes are ordered by loss, then by clique. They start at the clique where k itself was made.
    """
    first, first_rank = origins[k, 0], origins[k, 1] + 1
    used, best, where = math.inf, -math.inf, 0
    if after >= 0:
        used = _step(tree, regrets, ranked, entries, k, after, first_rank if after == first else 1)
    for c in range(first, len(tree.states)):
        rank = first_rank if c == first else 1
        if rank < tree.states[c]:
            step = _step(tree, regrets, ranked, entries, k, c, rank)
            if step > best and (step < used or (step == used and c > after)):
                best, where = step, c
    return best, where, first_rank if where == first else 1


@formula
def _step(
    tree: Layout, regrets: Floats, ranked: Indices, entries: Any, k: int, c: int, rank: int
) -> Any:
    """Return what configuration k loses by moving clique c to the state of that rank."""
    start = tree.start[c]
    entry = ranked[start + rank * tree.rows[c] + _row(tree, c, entries, k)]
    return regrets[start + entry] - regrets[start + entries[k, c]]
