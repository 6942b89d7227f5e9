"""Choose among the solvers for a regularised `Problem`, and pass on what one cannot finish."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, is_tensor, namespace, to_numpy
from divergia.transport.dual import solve_dual
from divergia.transport.laplacian import LARGEST_BATCHED
from divergia.transport.matrices import Stored
from divergia.transport.primal_dual import HEAVIEST, solve_primal_dual
from divergia.transport.problem import Problem, Solution

Start = tuple[Floats, Floats]
Report = Callable[..., None]
# A solver, its budget of steps, and the multiple of reg beyond which costs do not set its start.
Attempt = tuple[Callable[..., Solution], int, float]

# Above this q a plan's tail is light enough for the dual method to be the quicker.
_DUAL_FROM = 0.85
_WARM_STEPS = 15
_DUAL_STEPS = 120
_PRIMAL_DUAL_STEPS = 150
# Costs beyond this many times reg are most often stand-ins for inf. A solver that started at
# their scale would lose the digits of the rest.
HORIZON = 1e6


def solve_regularised(
    problem: Problem, tol: float, max_iter: int, report: Report, start: Start | None = None
) -> Solution:
    """Solve within `max_iter` steps in all. `start` is a guess at g and the Tsallis strength."""
    if len(problem.reg) > 1 and problem.cost.shape[2] > LARGEST_BATCHED:
        return _one_by_one(problem, tol, max_iter, report, start)
    solution = None
    pending, spent = np.arange(len(problem.reg)), np.zeros(len(problem.reg), int)
    for solver, steps, horizon in _attempts(problem, max_iter, start):
        budget = min(steps, max_iter - int(spent[pending].max()))
        if budget < 1:
            break
        if len(pending) == len(spent):
            # Release the failed plan before the next solver allocates its own.
            solution = None
        part = solver(problem.take(pending), tol, budget, report, horizon)
        spent[pending] += part.n_iter
        if solution is None:
            solution = part
        else:
            solution.put(pending, part)
        pending = pending[~part.converged]
        del part
        if not len(pending):
            break
    assert solution is not None
    solution.n_iter = spent
    return solution


def _attempts(problem: Problem, max_iter: int, start: Start | None) -> Iterator[Attempt]:
    q, cost = problem.regulariser.q, problem.cost
    if start is not None:
        yield partial(solve_dual, start=start), _WARM_STEPS, HORIZON
    if not isinstance(cost, Stored):
        yield solve_dual, 3 * _DUAL_STEPS, HORIZON
        yield partial(solve_dual, careful=True), max_iter, np.inf
        return
    for horizon in HORIZON, np.inf:
        if q > _DUAL_FROM or is_tensor(cost.array):
            yield solve_dual, _DUAL_STEPS, horizon
        if q < HEAVIEST:
            yield partial(_on_host, heavy=True), _PRIMAL_DUAL_STEPS, horizon
        yield partial(_on_host, heavy=False), _PRIMAL_DUAL_STEPS, horizon
        if (problem.extent.span <= HORIZON * problem.reg).all():
            break
    for heavy in (True, False) if q < HEAVIEST else (False,):
        yield partial(_on_host, heavy=heavy, gentle=True), 3 * _PRIMAL_DUAL_STEPS, np.inf
    yield partial(_on_host, heavy=False, gentle=True, stiff=True), 3 * _PRIMAL_DUAL_STEPS, np.inf


def _on_host(
    problem: Problem, tol: float, max_iter: int, report: Report, horizon: float, **path: bool
) -> Solution:
    """Run the primal-dual method, whose passes are on the host only."""
    cost = problem.cost
    assert isinstance(cost, Stored)
    if not is_tensor(cost.array):
        return solve_primal_dual(problem, tol, max_iter, report, horizon, **path)
    local = replace(problem, cost=Stored(to_numpy(cost.array), cost.shape[0]))
    solution = solve_primal_dual(local, tol, max_iter, report, horizon, **path)
    assert isinstance(solution.plan, Stored)
    plan = namespace(cost.array).asarray(solution.plan.array, device=cost.array.device)
    return replace(solution, plan=type(cost)(plan))


def _one_by_one(
    problem: Problem, tol: float, max_iter: int, report: Report, start: Start | None
) -> Solution:
    """Solve a batch of problems that are each large enough for conjugate gradients."""
    solution, plans = None, problem.cost.blank()
    for chosen in np.arange(len(problem.reg))[:, None]:
        guess = None if start is None else (start[0][chosen], start[1][chosen])
        part = solve_regularised(problem.take(chosen), tol, max_iter, report, guess)
        if solution is None:
            arrays = {name: x for name, x in vars(part).items() if isinstance(x, np.ndarray)}
            room: Any = {name: x.repeat(len(problem.reg), axis=0) for name, x in arrays.items()}
            solution = replace(part, **room | {"plan": plans})
        solution.put(chosen, part)
    assert solution is not None
    return solution
