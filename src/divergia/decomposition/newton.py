"""Each row's best code against fixed components, by Newton's method with an active set."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import lean_kernel, view
from divergia._core.threads import serial_blas
from divergia.decomposition.lanes import combine, gram, row_loop, zero_table
from divergia.decomposition.loss import (
    Entries,
    Loss,
    fill_curvatures,
    fill_model,
    row_loss,
    sum_terms,
)
from divergia.decomposition.multiplicative import (
    column_totals,
    leap,
    multiply,
    sum_slopes,
    unlisted_total,
)
from divergia.decomposition.priors import Penalty, RowPenalty, penalty_of_row, prior_slope
from divergia.decomposition.quadratic import (
    NONE,
    Quadratic,
    factorize,
    minimize_nonnegative,
    minimize_penalized,
)
from divergia.decomposition.rows import Rows, load_row

_WARM_UP = 12


class Solution(NamedTuple):
    """Codes as a table and, for each row, what the search ended on."""

    codes: Floats
    # The loss and its gradient in the code, both without the prior.
    losses: Floats
    slopes: Floats
    # The largest relative violation of the conditions for a minimum.
    residuals: Floats
    n_iter: Indices


class Problem(NamedTuple):
    loss: Loss
    table: Floats
    totals: Floats
    # The Hessian of all rows, for least squares with every entry observed. Otherwise it is empty.
    hessian: Floats
    # Its inverse if it is well conditioned, and else zeros.
    inverse: Floats
    components: NDArray[np.int32]
    tol: float
    max_iter: int


class _Room(NamedTuple):
    row: Entries
    quadratic: Quadratic
    curvatures: Floats
    last_model: Floats
    sums: Floats
    proposal: Floats
    last_code: Floats
    gradient: Floats


def as_problem(
    rows: Rows, loss: Loss, table: Floats, rank: int, tol: float = 0.0, max_iter: int = 0
) -> Problem:
    """Work out what the problems of all rows share."""
    hessian = inverse = np.empty((0, 0))
    with serial_blas():
        if rows.implicit and loss.degree == 2:
            hessian, inverse = table.T @ table, zero_table(rank, rank)
            values, vectors = np.linalg.eigh(hessian[:rank, :rank])
            if values[0] > 1e-8 * values[-1]:
                inverse[:, :rank] = vectors / values @ vectors.T
        totals = column_totals(rows, table)
    components = np.arange(rank, dtype=np.int32)
    return Problem(loss, table, totals, hessian, inverse, components, tol, max_iter)


def solve_rows(
    rows: Rows,
    loss: Loss,
    penalty: Penalty,
    table: Floats,
    rank: int,
    *,
    start: Floats | None = None,
    tol: float = 1e-9,
    max_iter: int = 200,
) -> Solution:
    """Minimise each row's loss plus prior. With `max_iter=0`, only measure `start`."""
    n, width = rows.n_rows, table.shape[1]
    out = Solution(
        zero_table(n, rank), np.empty(n), zero_table(n, rank), np.empty(n), np.empty(n, int)
    )
    if start is not None:
        out.codes[:, : start.shape[1]] = start
    problem = as_problem(rows, loss, table, rank, tol, max_iter)

    def block(first: int, last: int) -> None:
        room = _Room(
            Entries.empty(len(table)),
            Quadratic.empty(rank),
            curvatures=np.empty(len(table)),
            last_model=np.empty(len(table)),
            sums=zero_table(2, rank),
            proposal=zero_table(rank),
            last_code=zero_table(rank),
            gradient=zero_table(rank),
        )
        if len(problem.hessian):
            room.quadratic.hessian[:] = problem.hessian
        _solve_block(first, last, rows, problem, penalty, start is None, room, out)

    rows.map(block, width * (width / 4 if max_iter else 0.2))
    return out


@lean_kernel
def _solve_block(
    first: int,
    last: int,
    rows: Rows,
    problem: Problem,
    penalty: Penalty,
    cold: bool,
    room: _Room,
    out: Solution,
) -> None:
    for i in range(first, last):
        n, own, code = load_row(rows, i, room.row), penalty_of_row(penalty, i), out.codes[i]
        if cold and len(problem.hessian) and own.strength == 0:
            _least_squares(problem, own, room, n, code)
        elif cold:
            _warm_up(problem, own, room, n, code)
        found = _descend(problem, own, penalty, room, n, code, out.slopes[i])
        out.losses[i], out.residuals[i], out.n_iter[i] = found


@row_loop
def _least_squares(problem: Problem, own: RowPenalty, room: _Room, n: int, code: Floats) -> None:
    """Solve with the shared Hessian, from the positive part of the unconstrained answer."""
    quadratic, gradient, rank = room.quadratic, room.gradient, len(problem.components)
    linear = room.proposal
    combine(problem.table, room.row.columns, n, room.row.x, linear)
    combine(problem.inverse, problem.components, rank, linear, code)
    n_free = 0
    for k in range(rank):
        code[k] = scalar.maximum(code[k], 0.0) * own.allowed[k]
        n_free += code[k] > 0
    if n_free == rank:
        return
    combine(problem.hessian, problem.components, rank, code, gradient)
    for k in range(rank):
        gradient[k] -= linear[k]
        quadratic.slack[k] = 0.1 * problem.tol * linear[k]
        quadratic.hessian[k, k] = problem.hessian[k, k]
    minimize_nonnegative(quadratic, own.allowed, code, gradient)


@row_loop
def _warm_up(problem: Problem, own: RowPenalty, room: _Room, n: int, code: Floats) -> None:
    """Start from equal entries that match the row's total, and take a few cheap updates."""
    row = room.row
    combine(problem.table, row.columns, n, row.weights, room.proposal)
    mass = covered = 0.0
    for e in range(n):
        mass += row.weights[e] * row.x[e]
    for k in range(len(code)):
        covered += room.proposal[k] * own.allowed[k]
    level = mass / covered if mass > 0 and covered > 0 else 1.0 if own.strength > 0 else 0.0
    for k in range(len(code)):
        code[k] = room.last_code[k] = level * own.allowed[k]
    for step in range(0 if len(problem.hessian) else _WARM_UP):
        leap(code, room.last_code, step / (step + 2))
        sum_slopes(problem.loss, problem.table, problem.totals, code, row, n, room.sums)
        multiply(problem.loss.s, problem.loss.t, own, code, room.sums[0], room.sums[1])


@row_loop
def measure(problem: Problem, row: Entries, sums: Floats, n: int, code: Floats) -> float:
    """Fill in the model and the sums of slopes at `code`, and return its loss."""
    loss, table = problem.loss, problem.table
    if len(problem.hessian) == 0:
        sum_slopes(loss, table, problem.totals, code, row, n, sums)
        return row_loss(loss, row, n, unlisted_total(problem.totals, code, n, len(table)))
    fill_model(table, code, row, n)
    combine(table, row.columns, n, row.x, sums[0])
    combine(problem.hessian, problem.components, len(problem.components), code, sums[1])
    value = unlisted = 0.0
    for k in range(len(code)):
        unlisted += code[k] * sums[1, k]
    for e in range(n):
        value += (row.x[e] - row.model[e]) ** 2
        unlisted -= row.model[e] ** 2
    return (value + (max(unlisted, 0.0) if n < len(table) else 0.0)) / 2


@row_loop
def _prior_value(penalty: Penalty, own: RowPenalty, code: Floats) -> float:
    if own.strength == 0:
        return 0.0
    total = sum_terms(penalty.term, code, own.target, own.allowed, len(code))
    return own.strength * total


@row_loop
def _violation(
    problem: Problem, own: RowPenalty, room: _Room, code: Floats, slopes: Floats
) -> tuple[float, float]:
    """Fill `slopes`. Return how far `code` is from stationary, and the size of the loss's terms.

    A negative slope counts against its own terms; a positive one by what removing it could save.
    """
    s, pull, push = problem.loss.s, room.sums[0], room.sums[1]
    worst = saving = size = 0.0
    for k in range(len(problem.components)):
        slope = slopes[k] = -pull[k] if s == 0 else (push[k] - pull[k]) / s
        scale = push[k] if s == 0 else push[k] * (1 + 1e-5 / abs(s))
        if own.allowed[k] == 0:
            continue
        if own.strength > 0:
            prior = prior_slope(own, k, code[k])
            # The last part allows for the rounding of a stiff prior's slope.
            scale += abs(slope) + 1e-4 * own.strength * max(code[k], 1e-300) ** (1 - own.q)
            slope += prior
            if code[k] > 0 and slope > worst * scale:
                worst = slope / scale
        room.quadratic.slack[k] = 0.1 * problem.tol * scale
        size += code[k] * scale
        saving += code[k] * max(slope, 0.0)
        if -slope > worst * scale:
            worst = -slope / scale
    return (max(worst, saving / size) if size > 0 else worst), size


@row_loop
def _propose(
    problem: Problem,
    own: RowPenalty,
    room: _Room,
    n: int,
    code: Floats,
    slopes: Floats,
    size: float,
    afresh: bool,
) -> None:
    """Set `proposal` to the minimiser of the loss's quadratic model plus the prior."""
    quadratic, rank, row = room.quadratic, len(problem.components), room.row
    hessian, bends = quadratic.hessian, room.curvatures
    for k in range(rank):
        quadratic.extra[k] = 0.0
    if len(problem.hessian):
        for k in range(rank):
            hessian[k, k] = problem.hessian[k, k]
    else:
        doubtful = fill_curvatures(problem.loss.s, problem.loss.t, row, n, bends)
        for _ in range(2):
            gram(problem.table, row.columns, n, bends, hessian)
            if not doubtful or _is_convex(quadratic, code, slopes):
                break
            doubtful = False
            for e in range(n):
                bends[e] = scalar.maximum(bends[e], 0.0)
    for k in range(rank):
        if own.strength == 0:
            # Where the loss is as good as linear, a slight curvature sends the entry to its bound.
            least = 1e-10 * slopes[k] ** 2 / size if size > 0 else 0.0
            bend = max(hessian[k, k], least if slopes[k] > 0 or hessian[k, k] <= 0 else 0.0)
            hessian[k, k] = bend if bend > 0 else 1.0
    afresh &= own.strength == 0
    if afresh:
        # Adding a few variables to an empty support is cheaper than dropping many from a full one.
        combine(hessian, problem.components, rank, code, room.gradient)
    for k in range(len(code)):
        room.proposal[k] = 0.0 if afresh else code[k]
        room.gradient[k] = slopes[k] - room.gradient[k] if afresh else slopes[k]
    if own.strength > 0:
        minimize_penalized(quadratic, own, room.proposal, room.gradient)
    else:
        minimize_nonnegative(quadratic, own.allowed, room.proposal, room.gradient)


@row_loop
def _is_convex(quadratic: Quadratic, code: Floats, slopes: Floats) -> bool:
    """Say whether the Hessian is semidefinite in the variables that may move; unlink the rest."""
    n, hessian = NONE, quadratic.hessian
    for k in range(len(quadratic.free)):
        if code[k] > 0 or slopes[k] < 0:
            quadratic.free[n] = k
            n += 1
        else:
            for j in range(len(quadratic.free)):
                hessian[k, j] = hessian[j, k] = abs(hessian[k, k]) if j == k else 0.0
    return factorize(quadratic, NONE, n)


@row_loop
def _collapses(loss: Loss, room: _Room, n: int) -> bool:
    """Say whether the model plunged at an entry where the loss has no finite slope at 0."""
    count = 0
    x, model, last = room.row.x, room.row.model, room.last_model
    for e in range(n if loss.t < 1 or loss.s <= 0 else 0):
        count += (x[e] > 0) & (model[e] < 1e-3 * last[e])
    return count > 0


@view
def _descend(
    problem: Problem,
    own: RowPenalty,
    penalty: Penalty,
    room: _Room,
    n: int,
    code: Floats,
    slopes: Floats,
) -> tuple[float, float, int]:
    """Improve `code` in place. Return its loss, its violation and the steps taken."""
    last, proposal = room.last_code, room.proposal
    n_iter, trials = 0, 0
    bound, descent, share = math.inf, 0.0, 1.0
    polished = pruned = own.strength > 0 or problem.max_iter == 0
    # Each turn measures one trial point, and either backs away from it or steps on from it.
    while True:
        value = measure(problem, room.row, room.sums, n, code)
        total = value + _prior_value(penalty, own, code)
        if trials > 0 and (
            not total <= bound + 1e-4 * share * descent or _collapses(problem.loss, room, n)
        ):
            share = 0.0 if trials > 60 else 0.9 if trials == 1 else share * 0.4
            trials = 0 if share == 0 else trials + 1
            n_iter = problem.max_iter if share == 0 else n_iter
            for k in range(len(code)):
                code[k] = (1 - share) * last[k] + share * proposal[k] if share > 0 else last[k]
            continue
        violation, size = _violation(problem, own, room, code, slopes)
        if not total < math.inf:
            return value, math.inf, n_iter
        settled = violation <= problem.tol
        if settled and not polished and n_iter < problem.max_iter:
            # One more step takes what is left of a zero down to rounding, where it can be pruned.
            polished, settled = True, not _has_crumbs(room, code, size)
        if settled:
            if pruned or not _prune(problem, room, code, size):
                return value, violation, n_iter
            # Keep those zeros only if the point is still stationary.
            pruned, trials = True, 0
            value = measure(problem, room.row, room.sums, n, code)
            violation, size = _violation(problem, own, room, code, slopes)
            if violation <= problem.tol and value < math.inf:
                return value, violation, n_iter
            for k in range(len(code)):
                code[k] = last[k]
            continue
        if n_iter >= problem.max_iter:
            return value, violation, n_iter
        n_iter += 1
        if trials > 0 and violation > 1 and len(problem.hessian) == 0:
            # Newton's method only doubles an entry that is far too small; this sets its size.
            multiply(problem.loss.s, problem.loss.t, own, code, room.sums[0], room.sums[1])
            trials = 0
            continue
        _propose(problem, own, room, n, code, slopes, size, n_iter == 1 or share < 1)
        descent = _prior_value(penalty, own, proposal) - (total - value)
        for k in range(len(code)):
            descent += slopes[k] * (proposal[k] - code[k])
            last[k], code[k] = code[k], proposal[k]
        for e in range(n):
            room.last_model[e] = room.row.model[e]
        bound, share, trials = total + 1e-13 * (total + size), 1.0, 1


@row_loop
def _has_crumbs(room: _Room, code: Floats, size: float) -> bool:
    count = 0
    for k in range(len(code)):
        count += code[k] > 0 and code[k] * room.sums[1, k] <= 1e-7 * size
    return count > 0


@row_loop
def _prune(problem: Problem, room: _Room, code: Floats, size: float) -> bool:
    """Zero the entries that are within the tolerance of 0, and say whether there were any."""
    found = False
    for k in range(len(code)):
        room.last_code[k] = code[k]
        if code[k] > 0 and code[k] * room.sums[1, k] <= problem.tol * size:
            code[k], found = 0.0, True
    return found
