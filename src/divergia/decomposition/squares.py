"""Least squares with every entry observed, where one Gram matrix serves all rows.

An iteration is a few sweeps of exact coordinate descent on each factor, with momentum (Ang and
Gillis, "Accelerating nonnegative matrix factorization algorithms using extrapolation", 2019).
"""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.decomposition.lanes import combine, row_loop, scatter, zero_table
from divergia.decomposition.multiplicative import Pace
from divergia.decomposition.priors import Penalty, penalty_of_row
from divergia.decomposition.quadratic import sweep
from divergia.decomposition.rows import Rows

_SWEEPS = 2


class Squares:
    """The two halves of an iteration, for half the squared error.

    If `spherical`, the rows have length 1 and the loss is 1 - cos(row, model) instead.
    """

    revival = 0.0
    # Bold steps from a rough start zero many entries at once, and often end in a worse minimum.
    n_plain = 10

    def __init__(self, rank: int, spherical: bool) -> None:
        self.rank, self.spherical = rank, spherical

    def update_codes(
        self,
        rows: Rows,
        penalty: Penalty,
        codes: Floats,
        previous: Floats,
        table: Floats,
        pace: Pace,
        measure: bool,
    ) -> list[tuple[float, Floats, Floats]]:
        """Update every code. Return each block's loss and its sums."""
        width = table.shape[1]
        fixed = rows, self.rank, penalty, self.spherical, table, table.T @ table

        def block(start: int, stop: int) -> tuple[float, Floats, Floats]:
            products, squares = zero_table(*table.shape), zero_table(width, width)
            room = np.arange(self.rank, dtype=np.int32), zero_table(3, width)
            moving = codes[start:stop], previous[start:stop], pace
            return _pass(start, *fixed, *moving, *room, products, squares), products, squares

        return rows.map(block, width / 10)

    def update_table(
        self, penalty: Penalty, table: Floats, previous: Floats, pace: Pace, *sums: Floats
    ) -> None:
        """Update the components from the sums, and leap ahead."""
        products, squares = sums
        gradients = table @ squares - products
        moving = table, previous, pace, gradients
        cost = self.rank * (500 if penalty.strength else 20)
        map_blocks(_update_table, len(table), cost, self.rank, penalty, squares, *moving)


@row_loop
def _leap(entries: Floats, previous: Floats, momentum: float) -> None:
    for k in range(len(entries)):
        now = entries[k]
        # Shrinking at most tenfold keeps a component alive, and a prior finite.
        entries[k], previous[k] = max(now + momentum * (now - previous[k]), 0.1 * now), now


@lean_kernel
def _pass(
    start: int,
    rows: Rows,
    rank: int,
    penalty: Penalty,
    spherical: bool,
    table: Floats,
    hessian: Floats,
    codes: Floats,
    previous: Floats,
    pace: Pace,
    components: Any,
    vectors: Floats,
    products: Floats,
    squares: Floats,
) -> float:
    linear, gradient, weighted = vectors[0], vectors[1], vectors[2]
    value = 0.0
    for i in range(len(codes)):
        first, last = rows.starts[start + i], rows.starts[start + i + 1]
        columns, x, code = rows.columns[first:last], rows.values[first:last], codes[i]
        _leap(code, previous[i], pace.momentum)
        combine(table, columns, len(x), x, linear)
        combine(hessian, components, rank, code, gradient)
        for k in range(len(code)):
            gradient[k] -= linear[k]
        for _ in range(_SWEEPS if pace.momentum else 1):
            sweep(hessian, rank, penalty_of_row(penalty, start + i), code, gradient)
        overlap = model_square = square = 0.0
        for k in range(len(code)):
            overlap += code[k] * linear[k]
            model_square += code[k] * (gradient[k] + linear[k])
        for e in range(len(x)):
            square += x[e] * x[e]
        weight = 1.0
        if spherical:
            cosine = overlap / math.sqrt(model_square * square) if overlap > 0 else 0.0
            # This weight gives the squared error the slope of 1 - cosine.
            value, weight = value + max(1 - cosine, 0.0), 1 / max(cosine, 0.01)
        else:
            value += max(square - 2 * overlap + model_square, 0.0) / 2
        for k in range(len(code)):
            weighted[k] = weight * code[k]
        scatter(products, columns, len(x), x, weighted)
        scatter(squares, components, rank, code, weighted)
    return value


@lean_kernel
def _update_table(
    start: int,
    stop: int,
    rank: int,
    penalty: Penalty,
    hessian: Floats,
    table: Floats,
    previous: Floats,
    pace: Pace,
    gradients: Floats,
) -> None:
    for j in range(start, stop):
        for _ in range(_SWEEPS if pace.momentum else 1):
            sweep(hessian, rank, penalty_of_row(penalty, j), table[j], gradients[j])
        _leap(table[j], previous[j], pace.momentum)
