"""Exact transport on the line, where sorting finds the plan."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import lean_kernel
from divergia._core.scalar import where
from divergia._core.threads import map_blocks
from divergia.transport.exact.tree import EPSILON
from divergia.transport.exact.vertex import Vertex


def solve_sorted(
    x: Floats, y: Floats, a: Floats, b: Floats, cost_of: Callable[[Floats, Floats], Floats]
) -> tuple[Vertex, Floats]:
    """Match the quantiles of x and y, which is optimal if the cost is convex in x - y.

    The plan is a staircase through the sorted cost, and the potentials that are tight all along
    it are feasible everywhere. `cost_of(xs, ys)` works elementwise. Returns the vertex, whose
    entries include the staircase's empty cells, and their costs.

    Examples
    --------
    >>> half = np.array([0.5, 0.5])
    >>> x, y = np.array([0.0, 1.0]), np.array([5.0, 3.0])
    >>> solve_sorted(x, y, half, half, lambda xs, ys: (xs - ys) ** 2)[0].columns
    array([1, 0, 0])
    """
    sides = (x, a), (y, b)

    def sort(start: int, stop: int) -> list[tuple[Indices, Floats, Floats]]:
        return [(order := p.argsort(), p[order], w[order]) for p, w in sides[start:stop]]

    blocks = map_blocks(sort, 2, 10.0 * (len(x) + len(y)))
    (x_order, x, a), (y_order, y, b) = (side for block in blocks for side in block)
    i, j, masses = _staircase(a, b)
    costs = cost_of(x[i], y[j])
    f, g = np.empty(len(x)), np.empty(len(y))
    _tighten(i, j, costs, int(masses.argmax()), x_order, y_order, f, g)
    return Vertex(i, j, masses, f, g, 0), costs


@lean_kernel
def _tighten(
    i: Indices,
    j: Indices,
    costs: Floats,
    middle: int,
    x_order: Indices,
    y_order: Indices,
    f: Floats,
    g: Floats,
) -> None:
    """Make f + g the cost along the staircase, and number its cells as the points were given.

    Summing outwards from the cell `middle` keeps far, light points from swamping the rest.
    """
    for stop, step in (len(i), 1), (-1, -1):
        along = f[x_order[i[middle]]] = 0.0
        for cell in range(middle + step, stop, step):
            along += where(i[cell] != i[cell - step], costs[cell] - costs[cell - step], 0.0)
            f[x_order[i[cell]]] = along
    # A column's potential comes from its cheapest cell, which carries the least rounding.
    column, least, potential = -1, np.inf, 0.0
    for cell in range(len(i)):
        row, cheapest = x_order[i[cell]], (j[cell] != column) | (costs[cell] <= least)
        column, least = j[cell], where(cheapest, costs[cell], least)
        potential = g[y_order[column]] = where(cheapest, least - f[row], potential)
        i[cell], j[cell] = row, y_order[column]


def _staircase(a: Floats, b: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the n + m - 1 cells of the monotone plan, some of them empty, and their masses.

    It is built from both ends towards the heaviest row, which absorbs the rounding of the totals.
    """
    n, m, heaviest = len(a), len(b), int(np.argmax(a))
    i, j, masses = np.empty(n + m - 1, np.intp), np.empty(n + m - 1, np.intp), np.empty(n + m - 1)
    left = b.copy()
    head = _climb(a, b, left, 0, 0, 1, heaviest, i, j, masses)
    tail = _climb(a, b, left, n - 1, m - 1, -1, heaviest, i, j, masses)
    cells = slice(heaviest + head, heaviest + tail + 1)
    i[cells], j[cells], masses[cells] = heaviest, np.arange(head, tail + 1), left[head : tail + 1]
    return i, j, masses


@lean_kernel
def _climb(
    a: Floats,
    b: Floats,
    left: Floats,
    row: int,
    column: int,
    step: int,
    stop: int,
    i: Indices,
    j: Indices,
    masses: Floats,
) -> int:
    """Empty the rows from `row` up to `stop` into what is `left` of b; return the last column."""
    unsent = a[row]
    while row != stop:
        amount = min(unsent, left[column])
        i[row + column], j[row + column], masses[row + column] = row, column, amount
        unsent -= amount
        left[column] -= amount
        # A remainder that is only rounding, as of 0.1 + 0.2 - 0.3, must not cross a wide gap.
        left[column] = where(left[column] <= 4 * EPSILON * b[column], 0.0, left[column])
        # Which side runs out first cannot be predicted, so nothing branches on it.
        emptied = unsent <= 4 * EPSILON * a[row]
        unsent = where(emptied, a[row + step], unsent)
        row, column = row + step * emptied, column + step * (1 - emptied)
    return column
