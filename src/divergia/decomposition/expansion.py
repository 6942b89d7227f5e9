"""Convex quadratic models of rows' losses, which can be added up before they are minimised."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.compilation import lean_kernel
from divergia.decomposition.lanes import as_table, gram, zero_table
from divergia.decomposition.loss import Entries, Loss, fill_curvatures
from divergia.decomposition.newton import Problem, as_problem, measure
from divergia.decomposition.priors import Penalty, penalty_of_row
from divergia.decomposition.quadratic import Quadratic, minimize_penalized
from divergia.decomposition.rows import Rows, load_row


def expand_losses(
    rows: Rows, chosen: Indices, loss: Loss, table: Floats, codes: Floats, rank: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return, for each chosen row at its code: the loss, its terms' size, slopes and a Hessian."""
    problem, (count, width) = as_problem(rows, loss, table, rank), codes.shape
    values, sums, hessians = (
        np.empty(count),
        zero_table(count, 2, width),
        zero_table(count, width, width),
    )
    room = Entries.empty(len(table)), np.empty(len(table))
    _expand(rows, chosen, problem, as_table(codes), *room, values, sums, hessians)
    if len(problem.hessian):
        hessians[:] = problem.hessian
    pull, push = sums[:, 0], sums[:, 1]
    slopes = -pull if loss.s == 0 else (push - pull) / loss.s
    return values, np.vecdot(codes, push), slopes, hessians


def minimize_models(
    penalty: Penalty, rank: int, codes: Floats, slopes: Floats, hessians: Floats, wanted: Mask
) -> Floats:
    """Return the minimiser of each wanted model, which is taken at its code, plus the prior."""
    points = as_table(codes)
    room = Quadratic.empty(rank)
    _minimize(penalty, room, points, as_table(slopes), as_table(hessians), np.flatnonzero(wanted))
    return points


@lean_kernel
def _expand(
    rows: Rows,
    chosen: Indices,
    problem: Problem,
    codes: Floats,
    row: Entries,
    bends: Floats,
    values: Floats,
    sums: Floats,
    hessians: Floats,
) -> None:
    for i in range(len(chosen)):
        n = load_row(rows, chosen[i], row)
        values[i] = measure(problem, row, sums[i], n, codes[i])
        if len(problem.hessian) == 0:
            fill_curvatures(problem.loss.s, problem.loss.t, row, n, bends)
            for e in range(n):
                bends[e] = scalar.maximum(bends[e], 0.0)
            gram(problem.table, row.columns, n, bends, hessians[i])


@lean_kernel
def _minimize(
    penalty: Penalty,
    room: Quadratic,
    points: Floats,
    slopes: Floats,
    hessians: Floats,
    chosen: Indices,
) -> None:
    for i in chosen:
        for k in range(len(room.free)):
            for j in range(points.shape[1]):
                room.hessian[k, j] = hessians[i, k, j]
        minimize_penalized(room, penalty_of_row(penalty, i), points[i], slopes[i])
