"""Many exact problems of one shape. Small ones never return to Python, even one at a time."""

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask, read_only
from divergia._core.compilation import formula, kernel
from divergia._core.scalar import running_min
from divergia._core.threads import map_blocks
from divergia.transport.exact.driver import Advance, centre, solve_dense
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
from divergia.transport.exact.vertex import Vertices

# With more bins in use than this, a guess from a sample repays the Python around it. A lone
# problem, which cannot share the threads with others, gets there twice as soon.
_MOST_NODES = 400


def solve_batch(cost: Floats, a: Floats, b: Floats, advance: Advance | None = None) -> Vertices:
    """Solve B problems as `solve_dense` does: cost (B or 1, n, m), a (B, n) and b (B, m).

    `advance` may be called from any thread.
    """
    (count, n), m = a.shape, b.shape[1]
    cost, a, b = read_only(cost), read_only(a), read_only(b)
    held, wanted = (n, m) if a.all() and b.all() else (int((w > 0).sum(1).max()) for w in (a, b))
    rows, columns = np.zeros((2, count, held + wanted), np.intp)
    f, g, solved = np.zeros((count, n)), np.zeros((count, m)), np.zeros(count, np.bool_)
    out = Vertices(rows, columns, np.zeros(rows.shape), f, g, np.zeros(count, np.intp))

    def solve_small(start: int, stop: int) -> None:
        _solve_each(start, stop, cost, a, b, out, solved)
        if advance:
            advance(stop - start)

    if held + wanted <= (_MOST_NODES if count > 1 else _MOST_NODES // 2):
        map_blocks(solve_small, count, 500.0 * (held + wanted) + 60.0 * held * wanted + 0.2 * n * m)
    # This also explains why the kernel gave up, or finds that it stranded only rounding.
    for k in (~solved).nonzero()[0]:
        *entries, f[k], g[k], out.n_iter[k] = solve_dense(cost[k % len(cost)], a[k], b[k], advance)
        for room, values in zip(out[:3], entries, strict=True):
            room[k, : len(values)] = values
    return out


@formula
def _positive(weights: Floats, kept: Floats, offset: int) -> Indices:
    """Return the places of the positive weights, and copy those weights to `kept[offset:]`."""
    places, count = np.empty(len(weights), np.intp), 0
    for place in range(len(weights)):
        if weights[place] > 0:
            places[count], kept[offset + count] = place, weights[place]
            count += 1
    return places[:count]


@formula
def _fill_empty_bins(
    block: Block, a: Floats, b: Floats, f: Floats, g: Floats, lowest: Floats
) -> None:
    """Give each empty column, and then each empty row, the largest potential that is feasible."""
    values, scale, m = block.values, block.scale, len(b)
    if len(block.columns) < m:
        lowest.fill(np.inf)
        for i in block.rows:
            for j in range(m):
                lowest[j] = running_min(lowest[j], scale * values[i, j] - f[i])
        for j in range(m):
            if b[j] == 0 and lowest[j] < np.inf:
                g[j] = lowest[j]
    for i in range(len(a)):
        if a[i] == 0:
            least = np.inf
            for j in range(m):
                least = running_min(least, scale * values[i, j] - g[j])
            f[i] = least if least < np.inf else 0.0


@kernel
def _solve_each(
    start: int, stop: int, cost: Floats, a: Floats, b: Floats, out: Vertices, solved: Mask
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

        tree, candidates = empty_tree(n, m), empty_candidates(n + m)
        best = np.empty((WIDTH, m), np.float64)
        state = plant(tree, candidates, weights, guess, scale * smallest, scale * largest)
        status = PRICE
        while status in (PRICE, RESUME):
            if status == PRICE:
                best.fill(np.inf)
                merge_columns(block, price(block, tree, candidates), best, candidates)
            status = improve(tree, candidates, weights, state)
        if status != OPTIMAL:
            continue

        f, g = out.f[k], out.g[k]
        for node in range(n):
            f[rows[node]] = tree.potential[node]
        for node in range(m):
            g[columns[node]] = -tree.potential[n + node]
        _fill_empty_bins(block, a[k], b[k], f, g, room[2, : len(g)])
        if not centre(f, g, b[k], scale):
            continue
        solved[k], out.n_iter[k] = True, state[PIVOTS]
        for node in range(n + m):
            parent = np.intp(tree.parent[node])
            if parent < n + m:
                out.rows[k, node] = rows[node if node < n else parent]
                out.columns[k, node] = columns[(parent if node < n else node) - n]
                out.masses[k, node] = tree.flow[node]
