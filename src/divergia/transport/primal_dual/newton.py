"""The primal-dual loop: an interior-point method that follows a `Point` down its central path."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia.transport.laplacian import Border, Laplacian, Tactics
from divergia.transport.primal_dual.certificate import certify
from divergia.transport.primal_dual.heavy import HeavyTailed
from divergia.transport.primal_dual.light import LightTailed
from divergia.transport.primal_dual.path import (
    CURVATURE,
    DEGREE,
    DRIFT,
    MASS,
    PENALTY,
    POWER,
    PULL,
    PUSH,
    SLACK,
    Point,
)
from divergia.transport.problem import LIGHT_BIN_STEPS, Problem, Solution, gap_scale

# The share of the slacks' mass that each step aims to leave. The larger keeps close to the path,
# and so ends the rare cycle of steps that are held back.
_CENTRING, _GENTLE_CENTRING = 0.25, 0.75
_FORCING = 0.02
# A gap that stays open so long at a settled point is rounding, gathered by far-flung potentials.
_MOST_SETTLED_STEPS = 30
# Nearer 1 than this, the slack's pole is so far off that it rounds away the costs.
HEAVIEST = 1 - 2e-5


def solve_primal_dual(
    problem: Problem,
    tol: float,
    max_iter: int,
    report: Callable[..., None],
    horizon: float,
    *,
    heavy: bool,
    gentle: bool = False,
    stiff: bool = False,
) -> Solution:
    """Solve a problem whose cost is stored, by the path for `heavy` tails or the general one."""
    # A problem that diverges shows as NaN in its own verdict, and must not alarm the others.
    with np.errstate(all="ignore"):
        span = problem.working_span(problem.extent.span, horizon)
        point = HeavyTailed(problem, span) if heavy else LightTailed(problem, span, stiff)
        return _follow(point, tol, max_iter, report, _GENTLE_CENTRING if gentle else _CENTRING)


def _follow(
    point: Point, tol: float, max_iter: int, report: Callable[..., None], least_centring: float
) -> Solution:
    problem, tactics, mended = point.problem, Tactics(), False
    todo = np.ones(len(problem.reg), bool)
    n_iter, n_settled = np.zeros((2, len(todo)), int)
    stride = np.zeros(len(todo))
    while True:
        totals = np.einsum("kbn->kb", point.row_sums)
        found = point.row_sums[MASS], point.column_sums[:, MASS]
        residuals = [
            _residual(*side, problem.softness)
            for side in zip(problem.margins, found, (point.f, point.g), strict=True)
        ]
        misses = np.abs(np.concatenate(residuals, axis=1))
        error = np.einsum("bn->b", misses) / totals[MASS]
        final = point.final_target(totals, tol)
        drift = totals[DRIFT] / totals[MASS] + np.abs(point.target / final - 1)
        report(error=float(error.max()))

        settled = (error <= tol) & (drift <= 10 * tol)
        n_settled += settled
        ripe = (n_iter >= max_iter) | ~np.isfinite(error)
        if settled.any():
            even = (misses <= 1e3 * tol * np.concatenate(found, axis=1)).all(axis=1)
            even &= stride <= np.sqrt(1e3 * tol)
            ripe |= settled & (even | (n_settled > LIGHT_BIN_STEPS))
        todo &= ~ripe
        if not todo.any():
            solution = _assess(point, totals, error, n_iter, tol)
            todo = ~solution.converged & (n_iter < max_iter) & (n_settled < _MOST_SETTLED_STEPS)
            todo &= np.isfinite(error)
            if not todo.any():
                return replace(solution, plan=point.plan(tol))
            if not mended and n_settled.max() > LIGHT_BIN_STEPS + 2:
                point.mend(solution.f, todo)
                mended, n_settled = True, np.where(todo, 0, n_settled)
                continue
        n_iter += todo
        # Steps that were held back leave a margin error, and call for a gentler descent.
        centring = np.clip(point.caution * error, least_centring, 0.9)
        target = np.maximum(final, centring * totals[SLACK] / totals[POWER])
        free = (target == final) & problem.regulariser.renyi & isinstance(point, HeavyTailed)
        forcing = min(_FORCING, max(float((error + drift).max()), 1e-4))
        stride = _step(point, residuals, target, free, totals, todo, tactics, forcing)


def _residual(weights: Floats, found: Floats, potential: Floats, softness: float) -> Floats:
    """Return the mass that a margin lacks. A relaxed one is linearised about the mass found."""
    if not softness:
        return weights - found
    return np.where(found > 0, found * (np.log(weights / found) - softness * potential), 0.0)


def _step(
    point: Point,
    residuals: list[Floats],
    t: Floats,
    free: Mask,
    totals: Floats,
    todo: Mask,
    tactics: Tactics,
    forcing: float,
) -> Floats:
    """Take a Newton step towards the target `t`. Where `free`, t is Renyi's unknown k/Z.

    Returns the largest change of any bin's margin that it asked for, relative to that margin.
    """
    problem, rows, columns = point.problem, point.row_sums, point.column_sums
    softness, q = problem.softness, problem.regulariser.q
    grounds = (
        softness * rows[MASS],
        softness * columns[:, MASS] + point.ground() * columns[:, DEGREE],
    )
    matrix = Laplacian(point.weights, rows[DEGREE], columns[:, DEGREE], *grounds)

    def reduce(row_side: Floats, column_side: Floats) -> tuple[Floats, Floats]:
        shift, flow = matrix.eliminate(row_side, np.zeros(column_side.shape), todo)
        side = column_side - flow
        # With exact margins the side sums to 0, but for rounding.
        return shift, side if softness else side - problem.b * np.einsum("bm->b", side)[:, None]

    row_side = residuals[0] + rows[PUSH] - t[:, None] * rows[PULL]
    row_shift, side = reduce(
        row_side, residuals[1] + columns[:, PUSH] - t[:, None] * columns[:, PULL]
    )
    border = None
    if free.any():
        row_pull, pull = reduce(rows[PULL], columns[:, PULL])
        curvature = np.maximum(totals[CURVATURE] - np.vecdot(rows[PULL], row_pull), 0.0)
        end = totals[POWER] / (1 - q) - t * totals[CURVATURE] - np.vecdot(rows[PULL], row_shift)
        border = Border(free[:, None] * pull, curvature + totals[POWER] / (t * q), free * end)
    dg, dt = matrix.solve(side, todo, tactics, forcing=forcing, border=border)
    dt = np.clip(dt, -0.8 * t, 4 * t)
    if not softness:
        dg = dg - np.vecdot(problem.b, dg)[:, None]
    dg = np.where(todo[:, None], dg, 0.0)
    df, _ = matrix.eliminate(row_side - dt[:, None] * rows[PULL], dg, todo)
    changes = np.concatenate([row_side / rows[MASS], side / columns[:, MASS]], axis=1)
    point.move(df, dg, np.where(todo, t + dt, point.target), todo)
    return np.asarray(np.fmax.reduce(np.abs(changes), axis=1))


def _assess(
    point: Point, totals: Floats, error: Floats, n_iter: np.ndarray, tol: float
) -> Solution:
    """Compute the primal from the plan, and the dual from the potentials."""
    problem, q = point.problem, point.problem.regulariser.q
    rows, columns = point.row_sums[MASS], point.column_sums[:, MASS]
    linear, dual, f = certify(point)
    penalty = totals[PENALTY]
    if problem.regulariser.renyi:
        penalty = np.log1p((q - 1) * penalty / totals[MASS]) / (q - 1)
    value, penalty = problem.objective(linear, penalty, rows, columns)
    offset = np.vecdot(point.floor, rows)
    gap = value - dual + (offset if problem.softness else 0.0)
    size = np.vecdot(np.abs(f - point.floor), rows) + np.vecdot(np.abs(point.g), columns)
    scale = gap_scale(problem.extent.span, problem.reg, size, value)
    converged = (error <= tol) & (np.abs(gap) <= tol * scale)
    values = value + offset, linear + offset, penalty, gap, error
    strengths = problem.reg.copy(), point.strength().copy()
    return Solution(point.weights, f, point.g, *strengths, *values, n_iter, converged)
