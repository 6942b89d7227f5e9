"""The first-order solvers of Bresch and Stein (2024), for comparison with Newton's method.

Both end on the same test as Newton's method: the margins' error, and the plan's objective less the
dual objective at feasible potentials.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, to_numpy
from divergia._core.errors import ConvergenceError
from divergia.deformed.elementary import box_cox
from divergia.optimize import mirror_descent
from divergia.transport.dual.balance import Balance
from divergia.transport.laplacian import Laplacian, Tactics
from divergia.transport.matrices import Stored, stored
from divergia.transport.problem import Problem, Solution, survey
from divergia.transport.regularised import solve_regularised
from divergia.transport.regularisers import Regulariser

Report = Callable[..., None]

# A dual step must improve on the worst of this many values, so that it may overshoot a little.
_WINDOW = 10
_MOST_CUTS = 60
_PROJECTION_STEPS = 200
_ONE = np.ones(1, bool)


def solve_published(
    problem: Problem, method: str, tol: float, max_iter: int, report: Report
) -> Solution:
    """Solve each problem of the batch in turn, by "mirror" or by "subgradient"."""
    solver = _descend_plan if method == "mirror" else _ascend_dual
    parts = [
        solver(_Single(problem.take(np.array([index]))), tol, max_iter, report)
        for index in range(len(problem.reg))
    ]
    plans = np.stack([stored(part.plan).array[0] for part in parts])
    fields = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray)
    }
    return replace(parts[0], plan=Stored(plans), **fields)  # type: ignore[arg-type]


class _DualPoint(NamedTuple):
    """Potentials, with f above the rows' floors, and the plan and dual objective that they give."""

    f: Floats
    g: Floats
    strength: float
    value: float
    """The dual objective, with Renyi's strength as one more variable."""
    bound: float
    """The same at the best strength for these potentials: the certificate."""
    plan: Floats
    power: float
    """Z = sum Q u^q."""


class _Single:
    """One problem as plain arrays, with each row's least cost taken off."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.cost, Stored)
        self.problem, self.a, self.b = problem, problem.a[0], problem.b[0]
        self.reg, self.q = float(problem.reg[0]), problem.regulariser.q
        self.renyi, self.scale = problem.regulariser.renyi, problem.extent.span[0] + self.reg
        self.reference = np.outer(self.a, self.b)
        cost = to_numpy(problem.cost.array[0])
        self.allowed = (cost < np.inf) & (self.reference > 0)
        if problem.reference is not None and problem.reference_scale is not None:
            self.reference = problem.reference[0] * problem.reference_scale[0]
            self.allowed &= self.reference > 0
        self.floor = np.where(self.a > 0, problem.extent.row_floor[0], 0.0)
        self.cost = np.where(self.allowed, cost - self.floor[:, None], 0.0)

    def heights(self, plan: Floats) -> Floats:
        """Return log_(2-q) u, whose mean under the plan is the Tsallis divergence."""
        u = np.divide(plan, self.reference, out=np.ones(plan.shape), where=plan > 0)
        heights: Floats = box_cox(np, np.log(u), self.q - 1)
        return heights

    def penalty(self, tsallis: float) -> tuple[float, float]:
        """Return the regulariser, and the strength at which Tsallis' has the same gradient."""
        if not self.renyi:
            return tsallis, self.reg
        excess = (self.q - 1) * tsallis
        return float(np.log1p(excess)) / (self.q - 1), self.reg / (1 + excess)

    def objective(self, plan: Floats) -> tuple[float, float]:
        """Return the plan's value above the floors, and its regulariser."""
        penalty, _ = self.penalty(float(np.vdot(plan, self.heights(plan))))
        return float(np.vdot(plan, self.cost)) + self.reg * penalty, penalty

    def dual(self, g: Floats, strength: float) -> _DualPoint:
        """Complete g with the best f, which also lies in the dual's domain."""
        rows = Balance(self.problem, g[None], np.array([self.q * strength]))
        rows.tolerances[:] = 1e-13
        rows.run(_ONE)
        plan = rows.plan()
        assert isinstance(plan, Stored)
        excess = float(rows["mass"].sum() - 1 + (self.q - 1) * rows["moment"].sum())
        linear = float(rows["f"][0] @ self.a + g @ self.b)
        value = bound = linear - strength * excess
        if self.renyi:
            lift = np.log(strength / self.reg)
            price = self.reg * (np.expm1(lift) - lift) / (1 - self.q)
            value, bound = value - price, linear - self.q * price - self.reg * np.log1p(excess)
        return _DualPoint(rows["f"][0], g, strength, value, bound, plan.array[0], 1 + excess)

    def error(self, plan: Floats) -> float:
        return float(np.abs(plan.sum(1) - self.a).sum() + np.abs(plan.sum(0) - self.b).sum())

    def shortfall(self, plan: Floats, dual: _DualPoint) -> float:
        """Return the least tolerance that the pair meets."""
        return max(self.error(plan), abs(self.objective(plan)[0] - dual.bound) / self.scale)

    def solution(self, plan: Floats, dual: _DualPoint, n_iter: int, tol: float) -> Solution:
        value, penalty = self.objective(plan)
        offset = float(self.floor @ plan.sum(1))
        f = dual.f + self.floor
        if self.q < 1:
            # A light bin's f is within rounding of the domain's edge, and must not cross it.
            pole = dual.strength * self.q / (1 - self.q)
            f -= 2e-15 * (np.abs(f) + np.abs(dual.g).max() + pole)
        return Solution(
            plan=Stored(plan[None]),
            f=f[None],
            g=dual.g[None],
            reg=np.array([self.reg]),
            strength=np.array([dual.strength]),
            value=np.array([value + offset]),
            linear=np.array([np.vdot(plan, self.cost) + offset]),
            penalty=np.array([penalty]),
            gap=np.array([value - dual.bound]),
            error=np.array([self.error(plan)]),
            n_iter=np.array([n_iter]),
            converged=np.array([self.shortfall(plan, dual) <= tol]),
        )


def _ascend_dual(single: _Single, tol: float, max_iter: int, report: Report) -> Solution:
    """Climb the dual along its gradient in g, with Barzilai-Borwein steps.

    The paper steps in f too, and projects onto the dual's domain. Taking the best f for each g
    does the work of both, and cannot land on the domain's edge, where the gradient is infinite.
    """
    b, masses = single.b, np.where(single.b > 0, single.b, 1.0)
    point = single.dual(np.zeros(len(b)), single.reg)
    values, length, n_iter = [point.value], single.q * single.reg, 0
    while n_iter < max_iter and (shortfall := single.shortfall(point.plan, point)) > tol:
        slope = b - point.plan.sum(0)
        # Relative to each bin's mass, so that light bins move as fast as heavy ones.
        direction = slope / np.maximum(masses, b - slope)
        # Renyi's strength climbs with g, towards reg/Z.
        lift = np.log(single.reg / (point.power * point.strength)) / 2 if single.renyi else 0.0
        least = min(values[-_WINDOW:]) - 1e-15 * single.scale
        for cut in 0.5 ** np.arange(_MOST_CUTS):
            move = cut * length * direction
            trial = single.dual(point.g + move, point.strength * np.exp(cut * lift))
            if trial.value >= least + 1e-4 * (slope @ move):
                break
        else:
            break
        bend = float(move @ (trial.plan.sum(0) - point.plan.sum(0)))
        length = min(move @ (masses * move) / bend if bend > 0 else 4 * length, 10 * single.scale)
        point, n_iter = trial, n_iter + 1
        values.append(point.value)
        report(error=shortfall)
    return single.solution(point.plan, point, n_iter, tol)


def _descend_plan(single: _Single, tol: float, max_iter: int, report: Report) -> Solution:
    """Take multiplicative steps with Polyak's length, each projected onto the margins under KL."""
    best = single.dual(np.zeros(len(single.b)), single.reg)

    def gradient(plan: Floats) -> tuple[Floats, float]:
        heights = single.heights(plan)
        _, strength = single.penalty(float(np.vdot(plan, heights)))
        # The projection undoes any f + g. What is left vanishes at the optimum, but for q < 1
        # is unbounded below at an entry that a long step has nearly emptied.
        reduced = single.cost + single.q * strength * heights - best.f[:, None] - best.g
        return np.maximum(reduced, -single.scale), strength

    def lower_bound(plan: Floats) -> float:
        nonlocal best
        slopes, strength = gradient(plan)
        # At the optimum the gradient is f + g, wherever the plan has mass.
        found = single.dual(best.g + _column_effects(slopes, plan), strength)
        best = found if found.bound > best.bound else best
        return best.bound

    def certificate(plan: Floats) -> float:
        shortfall = single.shortfall(plan, best)
        report(error=shortfall)
        return shortfall

    result = mirror_descent(
        lambda plan: single.objective(plan)[0],
        np.where(single.allowed, single.reference, 0.0),
        jac=lambda plan: gradient(plan)[0],
        projection=lambda table: _onto_margins(single, table, min(1e-9, 0.01 * tol)),
        step="polyak",
        lower_bound=lower_bound,
        certificate=certificate,
        tol=tol,
        max_iter=max_iter,
        strict=False,
    )
    return single.solution(result.x, best, result.n_iter, tol)


def _onto_margins(single: _Single, table: Floats, tol: float) -> Floats:
    """Return the plan of least KL(plan : table), which is KL transport under -log table."""
    table = np.maximum(table, 1e-300)
    product = np.where(single.allowed, np.outer(single.a, single.b), 1.0)
    cost = Stored(np.where(single.allowed, np.log(product) - np.log(table), np.inf)[None])
    problem = Problem(cost, survey(cost), *single.problem.margins, np.ones(1), Regulariser(1.0))
    found = solve_regularised(problem, max(tol, 1e-13), _PROJECTION_STEPS, lambda **figures: None)
    if not found.converged[0]:
        raise ConvergenceError("the projection onto the margins failed")
    assert isinstance(found.plan, Stored)
    return to_numpy(found.plan.array[0])


def _column_effects(table: Floats, weights: Floats) -> Floats:
    """Return the g of the weighted least-squares fit of f_i + g_j to `table`."""
    rows, columns, pushed = weights.sum(1)[None], weights.sum(0)[None], weights * table
    matrix = Laplacian(Stored(weights[None]), rows, columns, 0 * rows, 1e-12 * columns)
    _, flow = matrix.eliminate(pushed.sum(1)[None], 0 * columns, _ONE)
    g: Floats = matrix.solve(pushed.sum(0) - flow, _ONE, Tactics(), forcing=1e-6)[0][0]
    return g
