"""The dual method's loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia.transport.dual import steps
from divergia.transport.dual.balance import Balance
from divergia.transport.dual.mixing import mix, mixing_suits
from divergia.transport.dual.scaling import scale, scaling_suits
from divergia.transport.laplacian import Border, Laplacian, Tactics
from divergia.transport.problem import Problem, Solution


class _Schedule(NamedTuple):
    """How reg is lowered."""

    first_temperature: float
    """The share of the costs' spread at which Newton's method converges from a cold start."""
    stage_error: float
    """The margin error at which a stage gives way to the next."""
    cooling: float


_QUICK = _Schedule(0.02, 0.04, 0.25)
# Below this q, light bins lie close to a pole of the dual, and a step that strays is cut short.
_HEAVY_BELOW, _HEAVY = 0.5, _Schedule(1.0, 0.01, 0.5)


def solve_dual(
    problem: Problem,
    tol: float,
    max_iter: int,
    report: Callable[..., None],
    horizon: float,
    start: tuple[Floats, Floats] | None = None,
    careful: bool = False,
) -> Solution:
    """Maximise the dual, from `start` (g and the Tsallis strength) or else by cooling."""
    n_problems, n, m = problem.cost.shape
    q, renyi, softness = problem.regulariser.q, problem.regulariser.renyi, problem.softness
    schedule = _HEAVY if q < _HEAVY_BELOW else _QUICK
    if careful:
        schedule = schedule._replace(stage_error=1e-5, cooling=0.5)
    tracks, g = _begin(problem, horizon, start, schedule)
    point = Balance(problem, g, q * tracks["reg"] * np.exp(tracks["lift"]))
    vectors = np.zeros((n_problems, steps.VECTORS, m))
    todo, stepping = np.ones(n_problems, bool), np.zeros(n_problems, bool)
    tactics, row_ground, lifts = Tactics(), np.zeros((n_problems, n)), np.zeros(n_problems)
    state = problem.b, g, vectors, point.temperatures
    columns = np.zeros((n_problems, m))
    control: Any = point.tolerances, todo, stepping, q, renyi, softness, tol, max_iter

    if start is not None:
        point.tolerances[:] = max(0.01 * tol, 1e-15)
    goals = np.where(tracks["reg"] == problem.reg, 0.3 * tol, 0.5 * schedule.stage_error)
    if scaling_suits(problem):
        if start is None:
            scale(problem, point, goals)
    elif mixing_suits(problem):
        mix(problem, point, goals[0], report)
    while True:
        sums = point.run(todo)
        np.copyto(columns, sums[:, 0], where=todo[:, None])
        steps.judge(tracks, point.rows, sums, *state, *control)
        error = float(tracks["error"].max())
        report(error=error)
        if not todo.any():
            return _finish(problem, point, tracks, columns, tol)
        if not stepping.any():
            continue
        if softness:
            row_ground = softness * point.temperatures[:, None] * point["mass"]
        degrees = point["degree"], sums[:, min(1, sums.shape[1] - 1)]
        matrix = Laplacian(point.weights(), *degrees, row_ground, vectors[:, steps.GROUND])
        border = None
        if renyi:
            corner = np.where(stepping, tracks["corner"], 1.0)
            border = Border(vectors[:, steps.BORDER], corner, tracks["end"])
        moves, found_lifts = matrix.solve(
            vectors[:, steps.RESIDUAL],
            stepping,
            tactics,
            # Solve no further than the step's own accuracy, or than the tolerance needs.
            forcing=min(0.1, max(error, 0.3 * tol / (error + 1e-300))),
            grain=min(1e-3, max(0.1 * error, 1e-10)),
            border=border,
        )
        lifts[:] = found_lifts
        steps.advance(tracks, np.ascontiguousarray(moves), lifts, *state, stepping, q, softness)


def _begin(
    problem: Problem, horizon: float, start: tuple[Floats, Floats] | None, schedule: _Schedule
) -> tuple[np.ndarray, Floats]:
    extent, q = problem.extent, problem.regulariser.q
    tracks = np.zeros(len(problem.reg), steps.TRACK)
    tracks["goal"], tracks["span"] = problem.reg, extent.span
    tracks["last_reg"], tracks["radius"] = np.inf, steps.FIRST_RADIUS
    tracks["stage_error"], tracks["cooling"] = schedule.stage_error, schedule.cooling
    tracks["reference_mass"] = problem.reference_mass()
    if start is not None:
        tracks["reg"], tracks["lift"] = problem.reg, np.log(start[1] / problem.reg)
        return tracks, np.where(np.isfinite(start[0]), start[0], 0.0)
    spread = (extent.row_ceiling - extent.row_floor).max(axis=1)
    first = schedule.first_temperature * problem.working_span(spread, horizon) / q
    tracks["reg"] = np.where(first > 5 * problem.reg, first, problem.reg)
    return tracks, np.zeros(problem.b.shape)


def _finish(
    problem: Problem, point: Balance, tracks: np.ndarray, columns: Floats, tol: float
) -> Solution:
    strength = tracks["reg"] * np.exp(tracks["lift"])
    offset = np.vecdot(point["floor"], point["mass"])
    linear, gap = tracks["linear"] + offset, tracks["gap"]
    value, penalty = problem.objective(linear, tracks["penalty"], point["mass"], columns)
    converged = tracks["converged"] > 0
    if problem.softness:
        # A row with nowhere to go has f = inf, which the passes leave out.
        stranded = np.vecdot(problem.a, point["degree"] == 0) / problem.softness
        gap = value - tracks["dual"] - stranded
        # The loop only estimated this, and a stiff penalty magnifies the margins' rounding.
        converged &= np.abs(gap) <= tol * np.maximum(tracks["span"] + problem.reg, np.abs(value))
    f, g, q = point["f"] + point["floor"], point.g, problem.regulariser.q
    if q < 1:
        # At a light bin the slack is below the potentials' rounding, and must stay positive.
        pole, tight = (q * strength / (1 - q))[:, None], (1 - q) * point["level"] > 1
        f = f - 2e-15 * (np.abs(f) + np.abs(point["floor"]) + pole * tight)
        g = g - 2e-15 * np.abs(g)
    return Solution(
        plan=point.plan(),
        f=f,
        g=g,
        reg=problem.reg.copy(),
        strength=strength,
        value=value,
        linear=linear,
        penalty=penalty,
        gap=gap,
        error=tracks["error"],
        n_iter=tracks["n_iter"].astype(int),
        converged=converged,
    )
