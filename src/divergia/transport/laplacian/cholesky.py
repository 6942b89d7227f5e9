"""Approximate Cholesky factors of a sparse Laplacian (Kyng and Sachdeva 2016).

Eliminating a node joins its neighbours in a clique. A random tree with the clique's expected
weights takes its place, so the graph never grows, and the factor preconditions well however
uneven the weights are.
"""

from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import kernel, loop

_FIRST_FILL = 6


class Factor(NamedTuple):
    """Nodes in the order of elimination, each with its inverse pivot and its neighbours' shares."""

    order: Any
    inverse: Floats
    starts: Any
    neighbours: Any
    shares: Floats

    def solve(self, side: Floats) -> Floats:
        """Solve for the columns, with nothing on the rows' side."""
        return _substitute(*self, side)


def factorise(
    rows: Any, columns: Any, weights: Floats, row_ground: Floats, column_ground: Floats
) -> Factor:
    """Factorise the Laplacian of these edges, plus the diagonal given."""
    n, n_nodes = len(row_ground), len(row_ground) + len(column_ground)
    # Each edge is two half-edges, e and e ^ 1, and `ends[e]` is the node that e leads to.
    ends = np.empty((len(weights), 2), np.int32)
    ends[:, 0], ends[:, 1] = columns + n, rows
    room = _FIRST_FILL * len(ends) + 1
    while True:
        factor = Factor(
            np.empty(n_nodes, np.int32),
            np.empty(n_nodes),
            np.zeros(n_nodes + 1, np.int64),
            np.empty(room, np.uint32),
            np.empty(room),
        )
        ground = np.concatenate([row_ground, column_ground])
        if _eliminate_nodes(ends.flatten(), weights.copy(), ground, *factor):
            return factor
        room *= 4


@kernel
def _eliminate_nodes(
    ends: Any,
    weights: Floats,
    ground: Floats,
    order: Any,
    inverse: Floats,
    starts: Any,
    neighbours: Any,
    shares: Floats,
) -> bool:
    """Fill in a `Factor`, or return False if it has too little room."""
    n_nodes = len(ground)
    head, degree = np.zeros(n_nodes, np.int32) - 1, np.zeros(n_nodes, np.int32)
    following, edge_to = np.empty(len(ends), np.int32), np.zeros(n_nodes, np.int32) - 1
    star, running = np.empty(n_nodes, np.int32), np.empty(n_nodes + 1)
    for half in range(len(ends)):
        node = ends[half ^ 1]
        following[half], head[node] = head[node], half
        degree[node] += 1

    done, limit, draw = 0, 2, 0.5
    while done < n_nodes:
        # Sweeps with a rising limit on the degree come close to minimum-degree order.
        before = done
        for node in range(n_nodes):
            if not 0 <= degree[node] <= limit:
                continue
            size = _gather_star(head[node], following, ends, weights, degree, edge_to, star)
            if starts[done] + size > len(shares):
                return False
            running[0] = 0.0
            for k in range(size):
                running[k + 1] = running[k] + weights[star[k] >> 1]
            pivot = running[size] + ground[node]
            scale = 1.0 / pivot if pivot > 1e-300 else 0.0
            for k in range(size):
                half = star[k]
                neighbour, share = ends[half], weights[half >> 1] * scale
                neighbours[starts[done] + k], shares[starts[done] + k] = neighbour, share
                ground[neighbour] += share * ground[node]
                if k == size - 1:
                    weights[half >> 1] = 0.0
                    degree[neighbour] -= 1
                    break
                # Re-aim this edge at a heavier neighbour, drawn in proportion to its weight.
                heavier = running[size] - running[k + 1]
                draw = (draw + 0.6180339887498949) % 1.0
                low, high = k + 1, size - 1
                while low < high:
                    middle = (low + high) >> 1
                    if running[middle + 1] - running[k + 1] < draw * heavier:
                        low = middle + 1
                    else:
                        high = middle
                target = ends[star[low]]
                ends[half ^ 1], weights[half >> 1] = target, share * heavier
                following[half], head[target] = head[target], half
                degree[target] += 1
            order[done], inverse[done], starts[done + 1] = node, scale, starts[done] + size
            degree[node] = -1
            done += 1
        if (done - before) * 16 <= n_nodes - before:
            limit += 1 + limit // 3
    return True


@loop
def _gather_star(
    half: int, following: Any, ends: Any, weights: Floats, degree: Any, edge_to: Any, star: Any
) -> int:
    """List a node's live half-edges in `star`, merged by neighbour, lightest first."""
    size = 0
    while half >= 0:
        neighbour = ends[half]
        if weights[half >> 1] > 0 and edge_to[neighbour] < 0:
            edge_to[neighbour] = star[size] = half
            size += 1
        elif weights[half >> 1] > 0:
            weights[edge_to[neighbour] >> 1] += weights[half >> 1]
            weights[half >> 1] = 0.0
            degree[neighbour] -= 1
        half = following[half]
    for k in range(size):
        edge_to[ends[star[k]]] = -1
    # Shell sort: stars are mostly tiny, and Numba's own sort takes seconds to compile.
    gap = size // 4 + 1
    while gap > 0:
        for k in range(gap, size):
            moving, place = star[k], k
            while place >= gap and weights[star[place - gap] >> 1] > weights[moving >> 1]:
                star[place] = star[place - gap]
                place -= gap
            star[place] = moving
        gap = (gap + 1) // 3
    return size


@kernel
def _substitute(
    order: Any, inverse: Floats, starts: Any, neighbours: Any, shares: Floats, side: Floats
) -> Floats:
    x = np.zeros(len(order))
    columns = x[len(order) - len(side) :]
    for j in range(len(side)):
        columns[j] = side[j]
    for step in range(len(order)):
        carried = x[order[step]]
        for entry in range(starts[step], starts[step + 1]):
            x[neighbours[entry]] += shares[entry] * carried
    for step in range(len(order) - 1, -1, -1):
        total = x[order[step]] * inverse[step]
        for entry in range(starts[step], starts[step + 1]):
            total += shares[entry] * x[neighbours[entry]]
        x[order[step]] = total
    return columns
