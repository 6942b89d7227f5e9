"""The Newton system, and the choice among the ways to solve it.

With weights W, it is sum_j W_ij (df_i + dg_j) + row_ground_i df_i = row_side_i, and the same by
columns. The rows are eliminated exactly, which leaves a Laplacian on the columns.
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.threads import map_blocks, serial_blas
from divergia.transport.laplacian import direct
from divergia.transport.laplacian.iterative import Tactics, iterate
from divergia.transport.laplacian.products import eliminate_rows, reciprocal
from divergia.transport.matrices import Matrix, Streamed

# Up to this many columns, elimination costs no more than a few products with the matrix; and up
# to this many, less than conjugate gradients that must be exact or have proved slow.
# A batch is always eliminated.
ALWAYS_DIRECT = 48
LARGEST_BATCHED = 128
# Up to this many multiplications, n m^2, elimination takes over when conjugate gradients fail.
_LAST_RESORT = 7e10


class Border(NamedTuple):
    """One more unknown z: L dg + vector z = side, and <vector, dg> + corner z = end."""

    vector: Floats
    corner: Floats
    end: Floats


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
        self.row_inverse = reciprocal(row_degree + row_ground).ravel()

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

        An iterative solve cuts the residual by the factor `forcing`. It may ignore the weights
        that are below the share `grain` of both their row and their column.
        """
        n_problems, n, m = self.weights.shape
        deflation = np.zeros(side.shape)
        if border is not None:
            deflation = border.vector / np.sqrt(border.corner)[:, None]
            side = side - border.vector * (border.end / border.corner)[:, None]
        dg = None
        if n_problems == 1 and m > (
            LARGEST_BATCHED if tactics.slow or not grain else ALWAYS_DIRECT
        ):
            found, enough = iterate(self, side[0], deflation[0], tactics, forcing, grain)
            # The dual method, which sets a grain, gains from any step: it has a line search.
            if enough or grain or isinstance(self.weights, Streamed) or n * m * m > _LAST_RESORT:
                dg = found[None]
        if dg is None:
            dg = self._solve_directly(side, None if border is None else deflation, todo)
        if border is None:
            return dg, 0.0
        return dg, (border.end - np.vecdot(border.vector, dg)) / border.corner

    def _solve_directly(self, side: Floats, deflation: Floats | None, todo: Mask) -> Floats:
        n_problems, n, m = self.weights.shape
        with serial_blas() if n * m * m > 200_000 else nullcontext():
            links = self.weights.sweep(direct.link_columns, 0.03 * m + 1, m, self.row_inverse, todo)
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
