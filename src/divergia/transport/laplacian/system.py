"""The Newton system, and the choice among the ways to solve it.

With weights W, it is sum_j W_ij (df_i + dg_j) + row_ground_i df_i = row_side_i, and the same by
columns. The rows are eliminated exactly, which leaves a Laplacian on the columns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import kernel
from divergia._core.threads import map_blocks
from divergia.transport.laplacian import cholesky, direct, sparse
from divergia.transport.laplacian.conjugate import conjugate_gradients
from divergia.transport.matrices import Matrix, Streamed, row_of

# Up to this many columns, elimination costs no more than a few matrix products.
ALWAYS_DIRECT = 64
# Sizes in multiplications, n m^2: below the first, elimination beats a sparse factor; below the
# second, it is still worth trying when conjugate gradients fail.
_QUICK_DIRECT = 2e7
_LAST_RESORT = 3e10
_EDGES_PER_NODE = 4.0
_MOST_EDGES_PER_STREAMED_ROW = 300
_FACTOR_BUDGET = 150


class Border(NamedTuple):
    """One more unknown z: L dg + vector z = side, and <vector, dg> + corner z = end."""

    vector: Floats
    corner: Floats
    end: Floats


@dataclass
class Tactics:
    """What a run of Newton steps has learnt of its matrices, which only get harder."""

    slow: bool = False
    needs_factor: bool = False
    needs_direct: bool = False


class Laplacian:
    """The matrix for `weights`, whose rows and columns sum to the degrees given (batch first)."""

    def __init__(
        self,
        weights: Matrix,
        row_degree: Floats,
        column_degree: Floats,
        row_ground: Floats,
        column_ground: Floats,
    ) -> None:
        self.weights = weights
        self.row_degree, self.column_degree = row_degree, column_degree
        self.row_ground, self.column_ground = row_ground, column_ground
        self.row_inverse = _reciprocal(row_degree + row_ground).ravel()

    def eliminate(self, row_side: Floats, dg: Floats, todo: Mask) -> tuple[Floats, Floats]:
        """Return the df that satisfies the rows given `dg`, and sum_i W_ij (df_i + dg_j)."""
        level = np.zeros(row_side.shape)
        arguments = row_side.ravel(), self.row_inverse, dg, level.ravel(), todo
        flow = self.weights.sweep(eliminate_rows, 0.25, 1, *arguments)
        return -level, flow[:, 0]

    def solve(
        self,
        side: Floats,
        todo: Mask,
        tactics: Tactics,
        *,
        forcing: float,
        grain: float = 0.0,
        border: Border | None = None,
    ) -> tuple[Floats, Any]:
        """Return dg and the border's unknown, for the problems `todo`, with no rows' side.

        An iterative solve cuts the residual by the factor `forcing`. It may sample the weights
        that are below the share `grain` of both their row and their column.
        """
        n_problems, n, m = self.weights.shape
        deflation = np.zeros(side.shape)
        if border is not None:
            deflation = border.vector / np.sqrt(border.corner)[:, None]
            side = side - border.vector * (border.end / border.corner)[:, None]
        dg = None
        if n_problems == 1 and m > ALWAYS_DIRECT and not tactics.needs_direct:
            dg = self._iterate(side[0], deflation[0], tactics, forcing, grain)
        if dg is None:
            dg = self._solve_directly(side, None if border is None else deflation, todo)
        if border is None:
            return dg, 0.0
        return dg, (border.end - np.vecdot(border.vector, dg)) / border.corner

    def _solve_directly(self, side: Floats, deflation: Floats | None, todo: Mask) -> Floats:
        n_problems, _, m = self.weights.shape
        links = self.weights.sweep(direct.link_columns, 0.04 * m + 0.5, m, self.row_inverse, todo)
        ground = self.column_ground.copy()
        if self.row_ground.any():
            ground += self.eliminate(self.row_ground, np.zeros(side.shape), todo)[1]
        sides = side[:, None].copy() if deflation is None else np.stack([side, deflation], axis=1)
        map_blocks(
            direct.solve_links, n_problems, m * m * (0.05 * m + 4), links, ground, sides, todo
        )
        if deflation is None:
            return sides[:, 0]
        # Sherman and Morrison's formula. The denominator is positive but for rounding.
        along = np.vecdot(sides, deflation[:, None])
        weight = along[:, 0] / np.maximum(1 - along[:, 1], 1e-12)
        dg: Floats = sides[:, 0] + weight[:, None] * sides[:, 1]
        return dg

    def _iterate(
        self, side: Floats, deflation: Floats, tactics: Tactics, forcing: float, grain: float
    ) -> Floats | None:
        """Try ever stronger conjugate gradients, or return None to ask for elimination."""
        _, n, m = self.weights.shape
        streamed = isinstance(self.weights, Streamed)
        x, residual = np.zeros(m), side.copy()
        goal = forcing * np.abs(side).sum()
        jacobi = _reciprocal(self.column_degree[0] + self.column_ground[0]).__mul__
        multiply, product_time = (
            self._dense_product(),
            4e3 + (0.1 + self.weights.entry_cost) * n * m,
        )

        def run(precondition: Callable[[Floats], Floats], budget: float) -> bool:
            arguments = deflation, x, residual, goal, int(budget)
            return conjugate_gradients(multiply, precondition, *arguments)

        if goal == 0 or (not tactics.slow and run(jacobi, 12)):
            return x[None]
        tactics.slow = True
        edges = None
        if grain > 0 and n * m > 100_000:
            per_row = min(m // 6, _MOST_EDGES_PER_STREAMED_ROW) if streamed else m // 6
            edges = sparse.thin(self.weights, *self._odds(1 / grain), per_row)
        if edges is not None:
            multiply, product_time = self._sparse_product(edges), 5e3 + len(edges.weights)

        quick_direct = n * m * m < _QUICK_DIRECT
        upgrade_time = 0.04 * n * m * m if quick_direct else 1500 * (n + m) + 12 * product_time
        if not tactics.needs_factor and run(jacobi, 1.5 * upgrade_time / product_time):
            return x[None]
        tactics.needs_factor = True
        if not quick_direct:
            odds = self._odds(_EDGES_PER_NODE)
            if edges is None:
                edges = sparse.thin(self.weights, *odds, int(_EDGES_PER_NODE * (2 + m / n)) + 2)
                assert edges is not None
            else:
                edges = sparse.thin_edges(edges, *odds)
            factor = cholesky.factorise(edges, self.row_ground[0], self.column_ground[0])
            if run(factor.solve, _FACTOR_BUDGET) or streamed or n * m * m > _LAST_RESORT or m > n:
                return x[None]
        tactics.needs_direct = quick_direct
        return None

    def _odds(self, per_node: float) -> tuple[Floats, Floats]:
        rows, columns = self.row_degree[0], self.column_degree[0] + self.column_ground[0]
        return per_node * _reciprocal(rows), per_node * _reciprocal(columns)

    def _dense_product(self) -> Callable[[Floats], Floats]:
        ground, todo = self.column_ground[0], np.ones(1, bool)
        nothing, level = np.zeros((2, len(self.row_inverse)))

        def multiply(x: Floats) -> Floats:
            arguments = nothing, self.row_inverse, x[None], level, todo
            image: Floats = self.weights.sweep(eliminate_rows, 0.15, 1, *arguments)[0, 0]
            return image + ground * x

        return multiply

    def _sparse_product(self, edges: sparse.Edges) -> Callable[[Floats], Floats]:
        n = len(self.row_inverse)
        nothing, level = np.zeros((2, n))
        # The rows must be eliminated with the sample's own degrees, or it is no Laplacian.
        edges.eliminate(nothing, np.ones(n), np.ones(self.weights.shape[2]), level)
        inverse, ground = _reciprocal(level + self.row_ground[0]), self.column_ground[0]
        return lambda x: edges.eliminate(nothing, inverse, x, level) + ground * x


def _reciprocal(values: Floats) -> Floats:
    """Return 1/values, and 0 for a node with no weight."""
    inverse: Floats = (values > 1e-290) / np.maximum(values, 1e-290)
    return inverse


@kernel
def eliminate_rows(
    start: int,
    stop: int,
    first: int,
    weights: Floats,
    sums: Floats,
    source: Floats,
    inverse: Floats,
    dg: Floats,
    levels: Floats,
    todo: Mask,
) -> None:
    """Set each row's level, which is -df, and add its flows, in one reading of the row."""
    n = len(levels) // len(sums)
    for problem in range(start // n, (stop - 1) // n + 1):
        x, flow = dg[problem], sums[problem, 0]
        for row in range(max(start, problem * n), min(stop, (problem + 1) * n) * todo[problem]):
            weight = row_of(weights, first, row)
            total = 0.0
            for j in range(len(x)):
                total += weight[j] * x[j]
            level = levels[row] = (total - source[row]) * inverse[row]
            for j in range(len(x)):
                flow[j] += weight[j] * (x[j] - level)
