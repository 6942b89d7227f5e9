"""The basis of the network simplex method: a spanning tree, and the pivot that changes it.

Nodes are the n rows, then the m columns, then a root. Mass moves from rows to columns, or on
artificial arcs from a row to the root and from the root to a column. So the arc that joins a row
to its parent always points up, and a column's always points down. A node's potential is f for a
row and -g for a column, and an arc's reduced cost is cost - potential[tail] + potential[head].

The tree stays strongly feasible (only upward arcs are ever empty), which rules out cycling.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core.arrays import Floats
from divergia._core.compilation import formula, loop

# Unsigned, so that indexing by a node needs no test for a negative index.
Nodes = NDArray[np.uint32]

EPSILON = 2.0**-52


class Tree(NamedTuple):
    """One entry for each node. `flow` and `cost` belong to the arc to the node's parent."""

    n_rows: int
    parent: Nodes
    # A ring through the nodes in preorder, where a subtree runs from its top to `last[top]`.
    after: Nodes
    before: Nodes
    last: Nodes
    size: NDArray[np.int32]
    flow: Floats
    cost: Floats
    potential: Floats
    # A bound on the rounding error of each potential.
    error: Floats
    # Room for the two sides of a cycle.
    paths: Nodes


@formula
def empty_tree(n: int, m: int) -> Tree:
    links = np.empty((4, n + m + 1), np.uint32)
    values = np.empty((4, n + m + 1), np.float64)
    size, paths = np.empty(n + m + 1, np.int32), np.empty((2, n + m + 1), np.uint32)
    flow, cost, potential, error = values[0], values[1], values[2], values[3]
    return Tree(
        n, links[0], links[1], links[2], links[3], size, flow, cost, potential, error, paths
    )


@loop
def recompute_potentials(tree: Tree) -> None:
    """Derive the potentials afresh from the tree's costs, free of the drift of many pivots."""
    root = len(tree.parent) - 1
    tree.potential[root] = tree.error[root] = 0.0
    node = tree.after[root]
    while node != root:
        parent = tree.parent[node]
        step = tree.cost[node] if node < tree.n_rows else -tree.cost[node]
        tree.potential[node] = tree.potential[parent] + step
        tree.error[node] = tree.error[parent] + EPSILON * abs(tree.potential[node])
        node = tree.after[node]


@formula
def pivot(tree: Tree, tail: int, head: int, arc_cost: float) -> bool:
    """Bring the arc into the tree, unless its cycle shows that the saving was only rounding."""
    _, parent, after, before, last, size, flow, cost, potential, _, paths = tree
    root = len(parent) - 1

    # Climb to the apex. Side 0, from the tail, empties rows' arcs; side 1 empties columns'.
    u, v, n_u, n_v = tail, head, 0, 0
    while u != v:
        if size[u] < size[v]:
            paths[0, n_u] = u
            n_u += 1
            u = parent[u]
        else:
            paths[1, n_v] = v
            n_v += 1
            v = parent[v]

    # Rows and columns alternate along a side. Of tied arcs, the last met from the apex leaves.
    amount, side, cut = np.inf, 0, 0
    reduced, rounding = arc_cost, 0.0
    for k in range(n_u):
        node = paths[0, k]
        reduced += cost[node] if k & 1 else -cost[node]
        rounding += abs(reduced)
        if not k & 1 and flow[node] < amount:
            amount, cut = flow[node], k
    for k in range(n_v):
        node = paths[1, k]
        reduced += cost[node] if k & 1 else -cost[node]
        rounding += abs(reduced)
        if not k & 1 and flow[node] <= amount:
            amount, side, cut = flow[node], 1, k
    if reduced >= -0.5 * EPSILON * rounding:
        return False
    if amount > 0:
        for k in range(n_u):
            flow[paths[0, k]] += amount if k & 1 else -amount
        for k in range(n_v):
            flow[paths[1, k]] += amount if k & 1 else -amount

    # Take the subtree below the leaving arc out of the ring.
    top, bottom = paths[side, cut], paths[side, 0]
    moved, end, previous = size[top], last[top], before[top]
    after[previous] = after[end]
    before[after[end]] = previous
    node = parent[top]
    while last[node] == end:
        last[node] = previous
        node = parent[node]
    for k in range(cut + 1, n_v if side else n_u):
        size[paths[side, k]] -= moved
    for k in range(n_u if side else n_v):
        size[paths[1 - side, k]] += moved

    # Turn it over. Each node of the stem is followed by what it held before and after its child.
    end = child_last = last[bottom]
    child_before, child_after = before[bottom], after[end]
    for k in range(1, cut + 1):
        node = paths[side, k]
        node_before, node_last = before[node], last[node]
        node_after = child_after if node_last == child_last else after[node_last]
        after[end], before[node] = node, end
        end = child_before
        if node_last != child_last:
            after[end], before[child_after] = child_after, end
            end = node_last
        child_before, child_last, child_after = node_before, node_last, node_after
    for k in range(cut, 0, -1):
        node, child = paths[side, k], paths[side, k - 1]
        parent[node], flow[node], cost[node] = child, flow[child], cost[child]
        size[node], last[node] = moved - size[child], end

    # Hang it from the entering arc.
    anchor = tail if side else head
    parent[bottom], flow[bottom], cost[bottom] = anchor, amount, arc_cost
    size[bottom], last[bottom] = moved, end
    following = after[anchor]
    after[anchor], before[bottom] = bottom, anchor
    after[end], before[following] = following, end
    node = anchor
    while last[node] == anchor:
        last[node] = end
        node = parent[node]

    # Shift the potentials of the smaller part, from both its ends so that the loads overlap.
    shift, count, front, back = -reduced if side else reduced, moved, bottom, end
    if 2 * moved > root:
        shift, count, front, back = -shift, root + 1 - moved, following, before[bottom]
    for _ in range(count >> 1):
        potential[front] += shift
        potential[back] += shift
        front, back = after[front], before[back]
    if count & 1:
        potential[front] += shift
    return True
