"""One exact problem: a guess from a sample of it, then rounds of pricing and pivoting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.compilation import lean_kernel
from divergia._core.errors import InfeasibleError
from divergia.transport.exact import simplex
from divergia.transport.exact.costs import Cost, RowsOf
from divergia.transport.exact.pricing import empty_candidates
from divergia.transport.exact.tree import empty_tree
from divergia.transport.exact.vertex import Vertex
from divergia.transport.support import BottleneckError, components

Advance = Callable[..., None]

# A problem with a longer side than this starts from the potentials of a sample, this much shorter.
_COARSEST = 100
_SHRINK = 3
# A guess is distrusted if it leaves potentials this many times larger than the plan's costs.
_MOST_CANCELLATION = 1e5
_GOLDEN = (5**0.5 - 1) / 2


def solve_dense(cost: Floats, a: Floats, b: Floats, advance: Advance | None = None) -> Vertex:
    """Minimise <cost, P> over the plans with margins a and b, in O(n + m) further memory.

    `cost` holds no NaN or -inf, and +inf forbids a pair. The weights are non-negative and each
    sum to 1 up to rounding. `advance` is called after each round of pivots. Raises
    `BottleneckError` if the forbidden pairs leave no plan.

    Examples
    --------
    >>> half = np.array([0.5, 0.5])
    >>> vertex = solve_dense(np.array([[3.0, 1.0], [1.0, 3.0]]), half, half)
    >>> vertex.rows, vertex.columns, vertex.masses
    (array([0, 1]), array([1, 0]), array([0.5, 0.5]))
    """
    vertex, complete = _solve(read_only(cost), a, b, advance)
    if not complete:
        # This names the rows at fault, or else finds that only rounding was left over.
        rows, columns = np.flatnonzero(a), np.flatnonzero(b)
        try:
            components(np.isfinite(cost)[np.ix_(rows, columns)], a[rows], b[columns])
        except BottleneckError as error:
            named = rows[error.rows], columns[error.columns], columns[error.starved]
            raise BottleneckError(*named) from None
    return vertex


def solve_blocks(rows_of: RowsOf, a: Floats, b: Floats, advance: Advance | None = None) -> Vertex:
    """Solve as `solve_dense` does, for a cost that is never stored.

    `rows_of(start, stop)` returns those rows of the cost, and may be called from any thread.
    """
    vertex, complete = _solve(rows_of, a, b, advance)
    if not complete:
        raise InfeasibleError("no plan exists: the pairs of finite cost cannot carry the weights")
    return vertex


def _solve(
    source: Floats | RowsOf, a: Floats, b: Floats, advance: Advance | None
) -> tuple[Vertex, bool]:
    """Return a vertex, and whether it moves all the mass. Empty bins are set aside meanwhile."""
    cost = Cost(source, len(b), np.arange(len(a)), np.arange(len(b)))
    smallest, largest = cost.extent()
    scale = simplex.safe_scale(largest)
    cost = cost._replace(scale=scale)
    rows, columns = np.flatnonzero(a), np.flatnonzero(b)
    solver = _Solver(scale * smallest, scale * largest, advance)
    vertex, complete = solver.solve(cost.select(rows, columns), a[rows], b[columns])
    f, g = np.empty(len(a)), np.full(len(b), -np.inf)
    f[rows], g[columns] = vertex.f, vertex.g
    if len(columns) < len(b):
        g = np.where(b > 0, g, cost.select(rows, slice(None)).tighten(g)[1])
    if len(rows) < len(a):
        f[a == 0] = cost.select(np.flatnonzero(a == 0), slice(None)).tighten(g)[0]
    if complete and not centre(f, g, read_only(b), scale):
        raise ValueError(
            "cost is too large: the plan needs entries so near 1e308 that its potentials "
            "overflow. Divide the cost by a constant, or forbid pairs with inf"
        )
    return Vertex(
        rows[vertex.rows], columns[vertex.columns], vertex.masses, f, g, solver.pivots
    ), complete


@lean_kernel
def centre(f: Floats, g: Floats, b: Floats, scale: float) -> bool:
    """Put the potentials in the cost's units, with g = 0 at the heaviest column, if they fit."""
    heaviest, fit = 0, True
    for j in range(len(b)):
        heaviest = j if b[j] > b[heaviest] else heaviest
    shift = g[heaviest]
    for i in range(len(f)):
        f[i] = (f[i] + shift) / scale
        fit &= abs(f[i]) < np.inf
    for j in range(len(g)):
        g[j] = (g[j] - shift) / scale
        fit &= abs(g[j]) < np.inf
    return fit


@dataclass
class _Solver:
    """What a problem shares with its samples. All weights here are positive."""

    smallest: float
    largest: float
    advance: Advance | None
    pivots: int = 0

    def solve(self, cost: Cost, a: Floats, b: Floats) -> tuple[Vertex, bool]:
        longest = max(len(a), len(b))
        if longest > _COARSEST:
            rows, coarse_a = _sample(a, longest // _SHRINK)
            columns, coarse_b = _sample(b, longest // _SHRINK)
            coarse, complete = self.solve(cost.select(rows, columns), coarse_a, coarse_b)
            if complete:
                g = np.full(len(b), -np.inf)
                g[columns] = coarse.g - coarse_b @ coarse.g
                vertex, complete = self._solve_from(g, cost, a, b)
                # A sample may need a huge cost that the whole avoids, and pass on huge potentials.
                paid = vertex.masses @ np.abs(vertex.f[vertex.rows] + vertex.g[vertex.columns])
                size = a @ np.abs(vertex.f) + b @ np.abs(vertex.g)
                if complete and size <= _MOST_CANCELLATION * paid:
                    return vertex, True
        return self._solve_from(np.zeros(len(b)), cost, a, b)

    def _solve_from(self, g: Floats, cost: Cost, a: Floats, b: Floats) -> tuple[Vertex, bool]:
        n, m = len(a), len(b)
        tree, candidates, weights = (
            empty_tree(n, m),
            empty_candidates(n + m),
            np.concatenate([a, b]),
        )
        guess = np.concatenate(cost.tighten(g))
        state = simplex.plant(tree, candidates, weights, guess, self.smallest, self.largest)
        status = simplex.PRICE
        while status in (simplex.PRICE, simplex.RESUME):
            if status == simplex.PRICE:
                cost.price(tree, candidates)
            status = simplex.improve(tree, candidates, weights, state)
            if self.advance:
                self.advance(size=n + m, pivots=self.pivots + state[simplex.PIVOTS])
        self.pivots += int(state[simplex.PIVOTS])
        nodes = np.flatnonzero((tree.parent[:-1] != n + m) & (tree.flow[:-1] > 0))
        parents = tree.parent[nodes]
        rows, columns = np.minimum(nodes, parents), np.maximum(nodes, parents) - n
        order = np.argsort(rows * m + columns)
        f, g = tree.potential[:n], -tree.potential[n:-1]
        vertex = Vertex(rows[order], columns[order], tree.flow[nodes[order]], f, g, self.pivots)
        return vertex, status == simplex.OPTIMAL


def _sample(weights: Floats, count: int) -> tuple[Indices, Floats]:
    """Draw one index from each of `count` strata of equal mass; return them, and their shares."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    strata = np.arange(count)
    # An irrational step cannot fall into time with the rows of a grid.
    quantiles = (strata + (0.5 + strata * _GOLDEN) % 1) / count
    draws = np.bincount(np.searchsorted(np.cumsum(weights[:-1]), quantiles))
    drawn = np.flatnonzero(draws)
    return drawn, draws[drawn] / count
