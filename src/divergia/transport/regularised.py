"""Choose among the solvers for a regularised `Problem`, and pass on what one cannot finish."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from divergia._core.arrays import Floats, is_tensor, namespace, to_numpy
from divergia.transport.dual import solve_dual
from divergia.transport.matrices import Stored
from divergia.transport.primal_dual import HEAVIEST, solve_primal_dual
from divergia.transport.problem import Problem, Solution

Start = tuple[Floats, Floats]
Report = Callable[..., None]
Attempt = tuple[Callable[..., Solution], int]

# Above this q a plan's tail is light enough for the dual method to be the quicker.
_DUAL_FROM = 0.85
_WARM_STEPS = 15
_DUAL_STEPS = 120
_PRIMAL_DUAL_STEPS = 150


def solve_regularised(
    problem: Problem, tol: float, max_iter: int, report: Report, start: Start | None = None
) -> Solution:
    """Solve within `max_iter` steps in all. `start` is a guess at g and the Tsallis strength."""
    solution = None
    pending, spent = np.arange(len(problem.reg)), np.zeros(len(problem.reg), int)
    for solver, steps in _attempts(problem, max_iter, start):
        budget = min(steps, max_iter - int(spent[pending].max()))
        if budget < 1:
            break
        if len(pending) == len(spent):
            # Release the failed plan before the next solver allocates its own.
            solution = None
        part = solver(problem.take(pending), tol, budget, report)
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
    q, stored = problem.regulariser.q, isinstance(problem.cost, Stored)
    if start is not None:
        yield partial(solve_dual, start=start), _WARM_STEPS
    remote = isinstance(problem.cost, Stored) and is_tensor(problem.cost.array)
    if q > _DUAL_FROM or remote or not stored:
        yield solve_dual, _DUAL_STEPS if stored else 3 * _DUAL_STEPS
    if not stored:
        yield partial(solve_dual, careful=True), max_iter
        return
    if q < HEAVIEST:
        yield partial(_on_host, heavy=True), _PRIMAL_DUAL_STEPS
    yield partial(_on_host, heavy=False), _PRIMAL_DUAL_STEPS


def _on_host(problem: Problem, tol: float, max_iter: int, report: Report, heavy: bool) -> Solution:
    """Run the primal-dual method, whose passes are on the host only."""
    cost = problem.cost
    assert isinstance(cost, Stored)
    local = replace(problem, cost=Stored(to_numpy(cost.array), cost.shape[0]))
    solution = solve_primal_dual(local, tol, max_iter, report, heavy=heavy)
    assert isinstance(solution.plan, Stored)
    plan = namespace(cost.array).asarray(solution.plan.array, device=cost.array.device)
    return replace(solution, plan=type(cost)(plan))
