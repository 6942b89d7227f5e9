"""Minimise a cost on an affine set: which method, from where, and on which entries."""

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.errors import InfeasibleError
from divergia.divergences import KL, BregmanDivergence, Divergence, LogDet, SquaredEuclidean
from divergia.divergences.power import AlphaFamily
from divergia.geometry.barrier import descend
from divergia.geometry.cost import Cost, Solution
from divergia.geometry.frame import Frame
from divergia.geometry.multipliers import (
    RatioFrame,
    independent_rows,
    solve_multipliers,
    widest_support,
)
from divergia.geometry.sets import AffineSet

_RESTARTS = 6


@np.errstate(all="ignore")
def search_affine(cost: Cost, region: AffineSet) -> list[Solution]:
    """Return the end of each search; a convex cost needs only one."""
    A, b = region.A.reshape(len(region.A), cost.guess.size), region.b
    pull, *others = cost.pulls
    if not others and len(pull.points) == 1:
        solution = _by_multipliers(pull.divergence, pull.side, pull.points[0], A, b)
        if (
            solution
            and solution.converged
            and not (region.nonnegative and solution.point.min() < 0)
        ):
            return [solution._replace(value=cost.value(solution.point))]
    rng, solutions = np.random.default_rng(0), []
    for attempt in range(1 + (0 if cost.convex else _RESTARTS)):
        start = _feasible_point(cost, A, b, region.nonnegative, rng if attempt else None)
        if cost.value(start) == np.inf:
            continue
        free = start.ravel() > 0 if region.nonnegative else np.ones(start.size, bool)
        rows = independent_rows(A[:, free], b) if free.any() else np.arange(0)
        found = descend(cost, start, A[rows][:, free], b[rows], free, region.nonnegative)
        solutions.append(found._replace(parameter=_scatter(found.parameter, rows, len(b))))
    if not solutions:
        raise InfeasibleError("found no point that meets the constraints at a finite divergence")
    return solutions


@np.errstate(all="ignore")
def complete_multipliers(cost: Cost, region: AffineSet, found: Solution) -> Floats:
    """Fix the multipliers that the positive entries leave open, as at a vertex of the set.

    They must leave no empty entry a slope that pulls it inwards. Of those that do so, the ones
    that leave the least slope are one-sided derivatives of the value.
    """
    empty = found.point == 0
    if not (region.nonnegative and cost.exact and found.converged and empty.any()):
        return found.parameter
    from scipy.linalg import null_space
    from scipy.optimize import linprog

    rows = independent_rows(region.A, region.b)
    lengths = abs(region.A[rows]).max(1)
    A = region.A[rows] / lengths[:, None]
    slack = cost.gradient(found.point) - found.parameter @ region.A
    held, ways = empty & np.isfinite(slack), null_space(np.linalg.qr(A[:, ~empty].T, "r"), 1e-12)
    if not (ways.size and slack[held].any()):
        return found.parameter
    pulls, unit = A[:, held].T @ ways, abs(slack[held]).max()
    answer = linprog(-pulls.sum(0), pulls, slack[held] / unit, bounds=(None, None))
    change = ways @ answer.x * unit / lengths if answer.success else np.zeros(len(rows))
    return found.parameter + _scatter(change, rows, len(region.b))


def _scatter(values: Floats, places: Indices | Mask, count: int) -> Floats:
    whole = np.zeros(count)
    whole[places] = values
    return whole


def _by_multipliers(
    divergence: Divergence, side: str, x: Floats, A: Floats, b: Floats
) -> Solution | None:
    """Project one point through the dual, if the slope in the centre can be inverted."""
    if isinstance(divergence, BregmanDivergence) and (side == "left" or divergence.symmetric):
        return _bregman_projection(divergence, x, A, b)
    if not (isinstance(divergence, AlphaFamily | KL) and x.all()):
        return None
    frame, rows = RatioFrame(divergence, side, x), independent_rows(A, b)
    found = solve_multipliers(frame, x, A[rows], b[rows], effort=15)
    # Near the end of the chart, as where an entry should be 0, the slopes lose the answer.
    if found.flat or not (found.point.all() and ((found.point / x) ** frame.order).min() > 1e-3):
        return None
    return found._replace(parameter=_scatter(found.parameter, rows, len(b)))


def _bregman_projection(divergence: BregmanDivergence, x: Floats, A: Floats, b: Floats) -> Solution:
    """Minimise divergence(c : x), with exact zeros wherever the constraints force them."""
    frame = Frame(divergence, "right")

    def on(support: Mask) -> Solution:
        whole = bool(support.all())
        if not support.any():
            if b.any():
                raise InfeasibleError("no point meets the constraints at a finite divergence")
            return Solution(np.zeros_like(x), np.zeros(len(b)), 0.0, 0.0, 0, True)
        columns = A if whole else A[:, support]
        rows = independent_rows(columns, b)
        found = solve_multipliers(frame, x if whole else x[support], columns[rows], b[rows])
        point = found.point if whole else _scatter(found.point, support, x.size)
        return found._replace(point=point, parameter=_scatter(found.parameter, rows, len(b)))

    if frame.powers is None:
        return on(np.ones(x.size, bool))
    allowed = np.isfinite(frame.dual(x))
    if not allowed.all():
        independent_rows(A, b)
    try:
        solution = on(allowed)
    except InfeasibleError:
        if not allowed.all():
            widest_support(A, b, allowed)
        raise
    # Where the slope at 0 is finite, an entry that is forced there may stop just short.
    specks = (solution.point > 0) & (solution.point < 1e-13 * solution.point.max())
    if solution.flat or not solution.converged or (frame.powers[1] > 0 and specks.any()):
        support = widest_support(A, b, allowed)
        if (support != allowed).any():
            narrowed = on(support)
            solution = narrowed if narrowed.converged else solution
    return solution._replace(flat=False)


def _feasible_point(
    cost: Cost, A: Floats, b: Floats, nonnegative: bool, rng: np.random.Generator | None
) -> Floats:
    """Return a point of the set that is near the data, or random, and clear of the boundary."""
    guess = cost.guess
    noise = np.zeros(guess.shape) if rng is None else rng.normal(size=guess.shape)
    divergence: BregmanDivergence
    if nonnegative:
        guess = np.where(guess > 0, guess, abs(guess).mean() or 1.0) * np.exp(2 * noise)
        if cost.exact:
            guess = np.where(cost.gradient(guess) < np.inf, guess, 0.0)
        if cost.value(guess) == np.inf:
            guess = np.where(cost.guess > 0, guess, 0.0)
        divergence = KL()
    elif cost.domain.name == "spd":
        root = np.linalg.cholesky(guess) @ (np.eye(len(guess)) + noise / len(guess))
        divergence, guess = LogDet(), root @ root.T
    else:
        divergence, guess = SquaredEuclidean(), guess + noise * cost.sizes(guess)
    solution = _bregman_projection(divergence, guess, A, b)
    if not solution.converged:
        kind = "positive definite matrix" if guess.ndim == 2 else "point"
        raise InfeasibleError(f"found no {kind} that meets the constraints")
    return solution.point
