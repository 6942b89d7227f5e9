"""Which of the allowed pairs a plan with given margins can use.

Forbidden pairs can force further zeros, or leave no plan at all. A maximum flow finds one plan or
the rows at fault. Another pair is then usable if mass can circulate through it, that is, if its
row and column share a strong component of that plan's residual graph.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.compilation import kernel
from divergia._core.errors import InfeasibleError
from divergia._core.scalar import lowest_bit

Bits = NDArray[np.int64]

# Each blocked row leads to a set of rows at fault; this many are tried for the smallest.
_SUSPECTS = 16


class BottleneckError(InfeasibleError):
    """The mass of `rows` exceeds that of `columns`, which are all that those rows may reach.

    Where the shortfall is too small to show in those two totals, `starved` lists the light
    columns that cannot be filled. Otherwise it is empty.
    """

    def __init__(self, rows: Indices, columns: Indices, starved: Indices) -> None:
        super().__init__(rows, columns, starved)
        self.rows, self.columns, self.starved = rows, columns, starved

    def __str__(self) -> str:
        if self.starved.size:
            return f"no plan exists: columns {self.starved} need more than may be sent to them"
        return (
            f"no plan exists: rows {self.rows} hold more mass than the columns that they may "
            f"reach, {self.columns}"
        )


class _Flow(NamedTuple):
    """Positive amounts on pairs, of which some may repeat."""

    senders: Indices
    receivers: Indices
    amounts: Floats

    def reversed(self) -> "_Flow":
        return _Flow(self.receivers, self.senders, self.amounts)


def components(allowed: Mask, a: Floats, b: Floats) -> tuple[Indices, Indices]:
    """Label rows and columns 0, 1, ... by the independent problems into which the margins split.

    An allowed pair is usable if its two labels agree. Masses that agree to the rounding of the
    weights a, b > 0 count as equal. Raises `BottleneckError` if there is no plan.

    Examples
    --------
    >>> half = np.array([0.5, 0.5])
    >>> components(np.array([[True, True], [False, True]]), half, half)
    (array([0, 1]), array([0, 1]))
    """
    n, m = allowed.shape
    if allowed.all():
        return np.zeros(n, np.intp), np.zeros(m, np.intp)
    allowed = np.ascontiguousarray(allowed)
    rounding = weight_rounding(n, m)
    flow = _feasible_flow(allowed, a, b, rounding)
    order = np.argsort(-flow.amounts)
    roots = _cluster(
        flow.senders[order], flow.receivers[order] + n, flow.amounts[order], np.r_[a, -b], rounding
    )
    distinct, labels = np.unique(roots, return_inverse=True)
    if distinct.size > 1:
        links = np.zeros((distinct.size, distinct.size), np.bool_)
        _link_clusters(allowed, labels[:n], labels[n:], links)
        labels = _strong_components(links)[labels]
    return labels[:n], labels[n:]


def feasible_margins(allowed: Mask, a: Floats, b: Floats, leeway: float) -> tuple[Floats, Floats]:
    """Return the margins of a plan, each within a few times the share `leeway` of a and b."""
    n, m = allowed.shape
    flow = _feasible_flow(np.ascontiguousarray(allowed), a, b, leeway + weight_rounding(n, m))
    amounts = flow.amounts / flow.amounts.sum()
    margins: Any = np.bincount(flow.senders, amounts, n), np.bincount(flow.receivers, amounts, m)
    return margins[0], margins[1]


def weight_rounding(n: int, m: int) -> float:
    """Return the relative difference below which two sums of n + m weights count as equal."""
    return (8 + (n + m) / 2) * 2.0**-52


def _feasible_flow(allowed: Mask, a: Floats, b: Floats, rounding: float) -> _Flow:
    """Find a plan that meets every margin, however light, to a few times `rounding` of itself.

    What a maximum flow leaves in the rows goes to slightly enlarged columns. Then the columns
    are filled from slightly enlarged rows, which takes nothing away from any row.
    """
    nothing = np.empty(0, np.intp)
    unsent, room = a.copy(), b.copy()
    flow, _ = _saturate(allowed, _Flow(nothing, nothing, np.empty(0)), unsent, room)
    room += rounding * b
    flow, blocked = _saturate(allowed, flow, unsent, room)
    if blocked.size:
        rows = _fewest_at_fault(allowed, blocked, a, b)
        raise BottleneckError(rows, np.flatnonzero(allowed[rows].any(axis=0)), nothing)
    unfilled = np.maximum(room - rounding * b, 0.0)
    flow, blocked = _saturate(allowed.T, flow.reversed(), unfilled, 2 * rounding * a)
    if blocked.size:
        starved = _fewest_at_fault(allowed.T, blocked, b, a)
        rows = np.flatnonzero(~allowed[:, starved].any(axis=1))
        raise BottleneckError(rows, np.flatnonzero(allowed[rows].any(axis=0)), starved)
    return flow.reversed()


def _fewest_at_fault(allowed: Mask, blocked: Indices, a: Floats, b: Floats) -> Indices:
    """Return one row that outweighs all it may reach, or else the heaviest few of `blocked`."""
    reach = np.einsum("ij,j->i", allowed, b)
    alone = np.flatnonzero(a > reach * (1 + weight_rounding(*allowed.shape)))
    if alone.size:
        return alone[:1]
    capacity = b[allowed[blocked].any(axis=0)].sum()
    heaviest = blocked[np.argsort(-a[blocked], kind="stable")]
    enough = np.searchsorted(np.cumsum(a[heaviest]), capacity * (1 + 1e-9), side="right") + 1
    return np.sort(heaviest[:enough])


def _saturate(allowed: Mask, flow: _Flow, unsent: Floats, room: Floats) -> tuple[_Flow, Indices]:
    """Add to `flow` by Dinic's method, using up `unsent` and `room` in place.

    Also returns a small set of rows that cannot send all they hold, or an empty one.
    """
    n, m = allowed.shape
    packed = np.zeros((n, -(-m // 64) * 8), np.uint8)
    packed[:, : -(-m // 8)] = np.packbits(np.ascontiguousarray(allowed), axis=1, bitorder="little")
    reach = packed.view("<i8")
    layers = np.empty((min(n, m) + 1, reach.shape[1]), np.int64)
    while (sources := np.flatnonzero(unsent)).size:
        kept = np.flatnonzero(flow.amounts)
        kept = kept[np.argsort(flow.receivers[kept], kind="stable")]
        flow = _Flow(*(field[kept] for field in flow))  # type: ignore[arg-type]
        starts = np.searchsorted(flow.receivers, np.arange(m + 1))
        depths = _layer(reach, flow.senders, starts, sources, layers)
        added = _Flow(*np.empty((2, 3 * (n + m)), np.intp), np.empty(3 * (n + m)))  # type: ignore[call-arg]
        count = _augment(reach, layers, depths, flow, starts, unsent, room, added)
        if count == 0:
            suspects = sources[np.argsort(allowed[sources].sum(axis=1))[:_SUSPECTS]]
            closures = (_layer(reach, flow.senders, starts, i, layers) for i in suspects[:, None])
            return flow, min((np.flatnonzero(depths >= 0) for depths in closures), key=len)
        flow = _Flow(*(np.append(old, new[:count]) for old, new in zip(flow, added, strict=True)))
    return _Flow(*(field[flow.amounts > 0] for field in flow)), sources  # type: ignore[arg-type]


@kernel
def _layer(
    reach: Bits, senders: Indices, starts: Indices, sources: Indices, layers: Bits
) -> Indices:
    """Return each row's distance from `sources`, or -1, and mark the columns at each distance."""
    n, words = reach.shape
    depths, queue, seen = np.empty(n, np.intp), np.empty(n, np.intp), np.empty(words, np.int64)
    depths[:] = -1
    seen[:] = 0
    layers[:] = 0
    done, queued = 0, len(sources)
    for k in range(queued):
        queue[k] = sources[k]
        depths[sources[k]] = 0
    while done < queued:
        row = queue[done]
        done += 1
        for word in range(words):
            fresh = reach[row, word] & ~seen[word]
            seen[word] |= fresh
            layers[depths[row], word] |= fresh
            while fresh:
                column = 64 * word + lowest_bit(fresh)
                fresh &= fresh - 1
                for arc in range(starts[column], starts[column + 1]):
                    if depths[senders[arc]] < 0:
                        depths[senders[arc]] = depths[row] + 1
                        queue[queued] = senders[arc]
                        queued += 1
    return depths


@kernel
def _augment(
    reach: Bits,
    layers: Bits,
    depths: Indices,
    flow: _Flow,
    starts: Indices,
    unsent: Floats,
    room: Floats,
    added: _Flow,
) -> int:
    """Send mass down the layers to any column with room, and count the pairs put in `added`."""
    n, words = reach.shape
    senders, receivers, amounts = flow
    # Per row: the word of columns being tried, and its latest entry in `added`.
    cursor, latest = np.empty(n, np.intp), np.empty(n, np.intp)
    path, next_arc = np.empty(n, np.intp), starts.copy()
    cursor[:] = 0
    latest[:] = -1
    count = 0
    for source in range(n):
        depth = 0
        while unsent[source] > 0 and depth >= 0 and count + n <= len(added.amounts):
            row = senders[path[depth - 1]] if depth else source
            while cursor[row] < words and not reach[row, cursor[row]] & layers[depth, cursor[row]]:
                cursor[row] += 1
            if cursor[row] == words:
                depth -= 1
                continue
            bit = lowest_bit(reach[row, cursor[row]] & layers[depth, cursor[row]])
            column = 64 * cursor[row] + bit
            if room[column] == 0:
                arc = next_arc[column]
                if arc == starts[column + 1]:
                    layers[depth, cursor[row]] &= ~(1 << bit)
                elif amounts[arc] and depths[senders[arc]] > depth and cursor[senders[arc]] < words:
                    path[depth] = arc
                    depth += 1
                else:
                    next_arc[column] += 1
                continue
            amount = unsent[source] if unsent[source] < room[column] else room[column]
            for step in range(depth):
                amount = amounts[path[step]] if amounts[path[step]] < amount else amount
            unsent[source] -= amount
            room[column] -= amount
            for step in range(depth, -1, -1):
                row = senders[path[step - 1]] if step else source
                if latest[row] < 0 or added.receivers[latest[row]] != column:
                    latest[row] = count
                    added.senders[count], added.receivers[count] = row, column
                    added.amounts[count] = 0.0
                    count += 1
                added.amounts[latest[row]] += amount
                if step:
                    amounts[path[step - 1]] -= amount
                    column = receivers[path[step - 1]]
            depth = 0
    return count


@kernel
def _cluster(
    tails: Indices, heads: Indices, amounts: Floats, surplus: Floats, rounding: float
) -> Indices:
    """Join the nodes that a flow, largest amount first, really connects; return their roots.

    A trickle between two clusters that each balance on their own is only rounding.
    """
    roots, mass = np.empty(len(surplus), np.intp), surplus.copy()
    for node in range(len(roots)):
        roots[node], mass[node] = node, abs(surplus[node])
    joined = True
    while joined:
        joined = False
        for arc in range(len(amounts)):
            u, v = tails[arc], heads[arc]
            while roots[u] != u:
                u = roots[u]
            while roots[v] != v:
                v = roots[v]
            if mass[u] < mass[v]:
                u, v = v, u
            trickle = amounts[arc] < 4 * rounding
            balanced = abs(surplus[u]) < rounding * mass[u] and abs(surplus[v]) < rounding * mass[v]
            if u != v and not (trickle and balanced):
                roots[v] = u
                mass[u] += mass[v]
                surplus[u] += surplus[v]
                joined = True
    for node in range(len(roots)):
        while roots[roots[node]] != roots[node]:
            roots[node] = roots[roots[node]]
    return roots


@kernel
def _link_clusters(allowed: Mask, row_labels: Indices, column_labels: Indices, links: Mask) -> None:
    for i in range(len(row_labels)):
        linked = links[row_labels[i]]
        for j in range(len(column_labels)):
            linked[column_labels[j]] |= allowed[i, j]


def _strong_components(links: Mask) -> Indices:
    """Kosaraju's two searches, on the dense matrix: a sparse copy could be twelve times larger."""
    finished, _ = _depth_first(links, np.arange(len(links)))
    return _depth_first(links.T.copy(), finished[::-1].copy())[1]


@kernel
def _depth_first(links: Mask, order: Indices) -> tuple[Indices, Indices]:
    """Search from each node of `order`; return the nodes as they finish, and their trees."""
    finished, trees, stack, cursor = order.copy(), order.copy(), order.copy(), order.copy()
    trees[:] = -1
    cursor[:] = 0
    n_finished = n_trees = 0
    for root in order:
        if trees[root] >= 0:
            continue
        trees[root], stack[0], top = n_trees, root, 0
        while top >= 0:
            node = stack[top]
            other = cursor[node]
            while other < len(order) and not (links[node, other] & (trees[other] < 0)):
                other += 1
            cursor[node] = other
            if other < len(order):
                top += 1
                trees[other], stack[top] = n_trees, other
            else:
                finished[n_finished] = node
                n_finished += 1
                top -= 1
        n_trees += 1
    return finished, trees
