"""Exact transport on the line, where sorting finds the plan."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import kernel
from divergia.transport.exact.tree import EPSILON
from divergia.transport.exact.vertex import Vertex


def solve_sorted(
    x: Floats, y: Floats, a: Floats, b: Floats, cost_of: Callable[[Floats, Floats], Floats]
) -> Vertex:
    """Match the quantiles of x and y, which is optimal if the cost is convex in x - y.

    The plan is a staircase through the sorted cost, and the potentials that are tight all along
    it are feasible everywhere. `cost_of(xs, ys)` works elementwise. Time is O(n log n).

    Examples
    --------
    >>> half = np.array([0.5, 0.5])
    >>> x, y = np.array([0.0, 1.0]), np.array([5.0, 3.0])
    >>> solve_sorted(x, y, half, half, lambda xs, ys: (xs - ys) ** 2).columns
    array([1, 0])
    """
    x_order, y_order = np.argsort(x), np.argsort(y)
    i, j, masses = _staircase(a[x_order], b[y_order])
    rows, columns = x_order[i], y_order[j]
    costs = np.asarray(cost_of(x[rows], y[columns]), np.float64)
    if not np.isfinite(costs).all():
        raise ValueError("the cost between sorted points is not finite; rescale the points")
    # Summing outwards from the largest entry keeps far, light points from swamping the rest.
    steps, middle = np.diff(costs) * np.diff(i), np.argmax(masses)
    along = np.concatenate(
        [-np.cumsum(steps[:middle][::-1])[::-1], [0.0], np.cumsum(steps[middle:])]
    )
    f, g = np.empty(len(x)), np.empty(len(y))
    f[rows] = along
    # A column's potential comes from its cheapest cell, which carries the least rounding.
    least = np.minimum.reduceat(costs, np.flatnonzero(np.diff(j, prepend=-1)))
    cheapest = costs == least[j]
    g[columns[cheapest]] = (costs - along)[cheapest]
    used = masses > 0
    return Vertex(rows[used], columns[used], masses[used], f, g, 0)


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


@kernel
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
        if left[column] <= 4 * EPSILON * b[column]:
            left[column] = 0.0
        if unsent <= 4 * EPSILON * a[row]:
            row += step
            unsent = a[row]
        else:
            column += step
    return column
