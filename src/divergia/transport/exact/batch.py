"""Many exact problems of one shape."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask, read_only
from divergia._core.compilation import formula, kernel
from divergia._core.errors import InfeasibleError
from divergia._core.threads import map_blocks
from divergia.transport.exact.driver import Advance, centred, solve_dense
from divergia.transport.exact.pricing import (
    WIDTH,
    Block,
    empty_candidates,
    extent,
    merge_columns,
    price,
    tighten,
)
from divergia.transport.exact.simplex import (
    OPTIMAL,
    PIVOTS,
    PRICE,
    RESUME,
    improve,
    plant,
    safe_scale,
)
from divergia.transport.exact.tree import empty_tree

# With more rows and columns than this, a guess from a sample repays the Python around it.
_MOST_NODES = 400


class Vertices(NamedTuple):
    """Dense vertex plans and their potentials. Where not `feasible`, all of them are zero."""

    plans: Floats
    f: Floats
    g: Floats
    n_iter: Indices
    feasible: Mask


def solve_batch(cost: Floats, a: Floats, b: Floats, advance: Advance | None = None) -> Vertices:
    """Solve B problems as `solve_dense` does: cost (B or 1, n, m), a (B, n) and b (B, m).

    `advance` is given the number of problems just finished, from any thread.
    """
    (count, n), m = a.shape, b.shape[1]
    cost, a, b = read_only(cost), read_only(a), read_only(b)
    plans, f, g = np.zeros((count, n, m)), np.zeros((count, n)), np.zeros((count, m))
    out, scales = (
        Vertices(plans, f, g, np.zeros(count, np.intp), np.zeros(count, np.bool_)),
        np.ones(count),
    )

    def solve_small(start: int, stop: int) -> None:
        _solve_each(start, stop, cost, a, b, out, scales)
        if advance:
            advance(stop - start)

    if n + m <= _MOST_NODES:
        map_blocks(solve_small, count, 500.0 * (n + m) + 60.0 * n * m)
        _fill_empty_bins(cost, a > 0, b > 0, out, scales)
        f[:], g[:] = centred(f, g, b, scales[:, None])
        return out
    for k in range(count):
        with suppress(InfeasibleError):
            rows, columns, masses, f[k], g[k], out.n_iter[k] = solve_dense(
                cost[k % len(cost)], a[k], b[k]
            )
            plans[k, rows, columns], out.feasible[k] = masses, True
        if advance:
            advance(1)
    return out


def _fill_empty_bins(cost: Floats, held: Mask, wanted: Mask, out: Vertices, scales: Floats) -> None:
    """Give each empty column, and then each empty row, the largest potential that is feasible."""
    cost = np.broadcast_to(cost, out.plans.shape)
    sides = (
        (cost.swapaxes(1, 2), out.g, wanted, out.f, held),
        (cost, out.f, held, out.g, np.ones_like(wanted)),
    )
    for lines, own, filled, opposite, counted in sides:
        problems, bins = np.nonzero(~filled & out.feasible[:, None])
        slack = lines[problems, bins] * scales[problems, None] - opposite[problems]
        least = slack.min(axis=1, where=counted[problems], initial=np.inf)
        own[problems, bins] = np.where(least < np.inf, least, 0.0)


@formula
def _positive(weights: Floats, kept: Floats, offset: int) -> Indices:
    """Return the places of the positive weights, and copy those weights to `kept[offset:]`."""
    places, count = np.empty(len(weights), np.intp), 0
    for place in range(len(weights)):
        if weights[place] > 0:
            places[count], kept[offset + count] = place, weights[place]
            count += 1
    return places[:count]


@kernel
def _solve_each(
    start: int, stop: int, cost: Floats, a: Floats, b: Floats, out: Vertices, scales: Floats
) -> None:
    room = np.empty((3, a.shape[1] + b.shape[1]), np.float64)
    for k in range(start, stop):
        values, rows = cost[k % len(cost)], _positive(a[k], room[0], 0)
        columns = _positive(b[k], room[0], len(rows))
        n, m = len(rows), len(columns)
        weights, guess, zeros = room[0, : n + m], room[1, : n + m], room[2, :m]
        smallest, largest = extent(Block(values, rows, columns, 0, 1.0))
        scale = safe_scale(largest)
        block = Block(values, rows, columns, 0, scale)
        zeros.fill(0.0)
        guess.fill(np.inf)
        tighten(block, zeros, guess[:n], guess[n:])
        for node in range(n, n + m):
            guess[node] = guess[node] if guess[node] < np.inf else 0.0

        tree, candidates, best = (
            empty_tree(n, m),
            empty_candidates(n + m),
            np.empty((WIDTH, m), np.float64),
        )
        state = plant(tree, candidates, weights, guess, scale * smallest, scale * largest)
        status = PRICE
        while status in (PRICE, RESUME):
            if status == PRICE:
                best.fill(np.inf)
                merge_columns(block, price(block, tree, candidates), best, candidates)
            status = improve(tree, candidates, weights, state)
        out.n_iter[k] = state[PIVOTS]
        if status != OPTIMAL:
            continue

        out.feasible[k], scales[k] = True, scale
        for node in range(n + m):
            parent = tree.parent[node]
            if node < n:
                out.f[k, rows[node]] = tree.potential[node]
            else:
                out.g[k, columns[node - n]] = -tree.potential[node]
            if parent < n + m:
                out.plans[k, rows[min(node, parent)], columns[max(node, parent) - n]] = tree.flow[
                    node
                ]
