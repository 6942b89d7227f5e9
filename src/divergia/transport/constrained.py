"""Transport under a bound on the divergence: minimise <C, P> subject to D(P : Q) <= bound.

D(P_reg : Q) falls as reg grows, so the answer is a regularised plan, found by a bracketed root in
log reg. The dual at any reg, less reg times the bound, certifies it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, to_numpy
from divergia._core.errors import InfeasibleError
from divergia.deformed.elementary import box_cox
from divergia.transport.matrices import Stored, stored
from divergia.transport.plans import SparsePlan
from divergia.transport.problem import Problem, Solution
from divergia.transport.regularised import Report, solve_regularised
from divergia.transport.unregularised import solve_exact

_MOST_ROUNDS = 60
_LONGEST_STRIDE = 4.0


def solve_constrained(
    problem: Problem, bound: Floats, tol: float, max_iter: int, report: Report
) -> Solution:
    """Solve a problem with exact margins and a stored cost; its own reg is ignored."""
    problem = replace(problem, cost=Stored(to_numpy(stored(problem.cost).array), len(bound)))
    # A bound given as the divergence of the scaled reference may round to just under 0.
    bound = np.where(np.abs(bound) < 1e-15, 0.0, bound)
    if bound.min() < 0:
        raise InfeasibleError("max_divergence is below the least divergence that any plan has")
    solution = _exact(problem, tol, report)
    pending = np.flatnonzero(~(solution.penalty <= bound))
    independent = pending[bound[pending] == 0]
    if len(independent):
        solution.put(independent, _reference_itself(problem.take(independent), tol))
    pending = pending[bound[pending] > 0]
    if len(pending):
        lowest = solution.value[pending]
        part = _search(problem.take(pending), bound[pending], lowest, tol, max_iter, report)
        # Where the bound is slack, a tied exact plan met it, and the exact potentials certify that.
        slack = part.reg == 0
        part.f[slack], part.g[slack] = solution.f[pending[slack]], solution.g[pending[slack]]
        solution.put(pending, part)
    solution.bounded = True
    return solution


def _search(
    problem: Problem, bound: Floats, lowest: Floats, tol: float, max_iter: int, report: Report
) -> Solution:
    """Find each problem's reg by the secant method, kept inside a bracket."""
    span = np.where(problem.extent.span > 0, problem.extent.span, 1.0)
    ceiling = problem.extent.row_ceiling.max(axis=1)
    x = np.log(0.1 * span / np.sqrt(np.minimum(bound, 1.0)) / problem.regulariser.q**0.5)
    low, high = np.full((2, len(x)), [[-np.inf], [np.inf]])
    last_x, last_excess = np.full((2, len(x)), np.nan)
    start, n_iter = None, 0
    for _ in range(_MOST_ROUNDS):
        reg = np.exp(x)
        # The solver's tolerance is relative to span + reg, and this one's to span alone.
        inner_tol = max(0.1 * tol * float(np.min(span / (span + reg))), 1e-14)
        found = solve_regularised(replace(problem, reg=reg), inner_tol, max_iter, report, start)
        n_iter += found.n_iter
        gap = found.gap + reg * (bound - found.penalty)
        if (found.converged & (found.linear - gap > ceiling + span)).any():
            raise InfeasibleError("max_divergence is below the least divergence that any plan has")
        slack = (found.penalty <= bound) & (found.linear - lowest <= tol * span)
        on_bound = np.abs(found.penalty - bound) <= tol * np.maximum(bound, 1e-4)
        done = slack | (on_bound & (np.abs(gap) <= tol * np.maximum(span, 1e-5 * reg)))
        if done.all():
            break
        excess = np.log(np.maximum(found.penalty, 1e-300) / bound)
        low, high = np.where(excess > 0, x, low), np.where(excess > 0, high, x)
        with np.errstate(all="ignore"):
            slope = (excess - last_excess) / (x - last_x)
            stride = np.where(np.isnan(slope), excess, excess / np.maximum(-slope, 1e-300))
            trial = x + np.clip(stride, -_LONGEST_STRIDE, _LONGEST_STRIDE)
            trial = np.where((trial > low) & (trial < high), trial, (low + high) / 2)
        last_x, last_excess = x, excess
        x = np.where(done | ~np.isfinite(trial), x, trial)
        start = found.g, found.strength * np.exp(x - last_x)
    return replace(
        found,
        reg=np.where(slack, 0.0, reg),
        strength=np.where(slack, 0.0, found.strength),
        value=found.linear.copy(),
        gap=np.where(slack, found.linear - lowest, gap),
        n_iter=n_iter,
        converged=done & (found.error <= tol),
    )


def _exact(problem: Problem, tol: float, report: Report) -> Solution:
    reference = _reference(problem)
    cost = stored(problem.cost)
    if problem.reference is not None and not problem.reference.all():
        cost = cost.map(lambda array: np.where(reference > 0, array, np.inf))
    found, value, gap, error = solve_exact(cost, problem.a, problem.b, report)
    plan = SparsePlan(found.rows, found.columns, found.masses, cost.shape).dense()
    used, bend = np.nonzero(plan), problem.regulariser.q - 1
    with np.errstate(all="ignore"):
        terms = plan[used] * box_cox(np, np.log(plan[used] / reference[used]), bend)
        penalty = np.bincount(used[0], terms, len(plan))
        penalty = np.log1p(bend * penalty) / bend if problem.regulariser.renyi else penalty
    reg, strength = np.zeros((2, len(plan)))
    figures: Any = value, value.copy(), penalty, gap, error, found.n_iter, error <= tol
    return Solution(Stored(plan), found.f, found.g, reg, strength, *figures)


def _reference_itself(problem: Problem, tol: float) -> Solution:
    """Answer a bound of 0, which only Q meets."""
    plan = np.array(_reference(problem))
    rows, columns = problem.reference_margins()
    error = np.abs(rows - problem.a).sum(axis=1) + np.abs(columns - problem.b).sum(axis=1)
    costs = np.where(plan > 0, stored(problem.cost).array, 0.0)
    row_costs, column_costs = (plan * costs).sum(axis=2), (plan * costs).sum(axis=1)
    value = row_costs.sum(axis=1)
    if not (error <= tol).all() or not np.isfinite(value).all():
        raise InfeasibleError("max_divergence allows the reference alone, which is not a plan")
    # The limits of the potentials as reg grows: each bin's mean cost.
    f = row_costs / np.maximum(rows, 1e-300) - value[:, None]
    g = column_costs / np.maximum(columns, 1e-300)
    reg, nothing = np.full(len(plan), np.inf), np.zeros(len(plan))
    figures = value, value, nothing, nothing, error, nothing.astype(int), nothing == 0
    return Solution(Stored(plan), f, g, reg, reg, *figures)


def _reference(problem: Problem) -> Floats:
    if problem.reference is None or problem.reference_scale is None:
        return problem.a[:, :, None] * problem.b[:, None]
    return problem.reference * problem.reference_scale[:, None, None]
