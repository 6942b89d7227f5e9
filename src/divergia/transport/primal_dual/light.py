"""The path for q >= 1, and for q too near 1 to be a barrier: it adds a logarithmic one.

The slack is that barrier's, with P s = t a b' on the path, so y = a b'/P. The reduced gradient is
v = C - f - g + q reg log_(2-q)(P/Q), which the slack equals at the optimum.
"""

from typing import Any

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import formula, lean_kernel
from divergia.transport.matrices import Stored, row_of
from divergia.transport.primal_dual.path import (
    DEGREE,
    DRIFT,
    KEPT,
    MASS,
    N_COLUMN_SUMS,
    N_SUMS,
    PENALTY,
    POWER,
    PULL,
    PUSH,
    SLACK,
    Point,
)
from divergia.transport.problem import Problem, reference_row

# No P s may fall below this share of its target: its weight would flood the entry at the next step.
_OFF_PATH = 0.1
# The share of the potentials' size that stiffens every entry, and the share of a column's weight
# that is grounded: as a rule, and as a last resort, when rounding has stalled the rule.
_USUAL, _STIFF = (1e-10, 1e-15), (1e-8, 1e-18)


class LightTailed(Point):
    """Three arrays: P, s and W."""

    caution = 100.0

    def __init__(self, problem: Problem, span: Floats, stiff: bool) -> None:
        super().__init__(problem)
        self.damping, self.grounded = _STIFF if stiff else _USUAL
        self.target = self.scale = span + problem.reg
        self.lifted = self.stepped = problem.reg
        self.masses, self.slack = (
            Stored(np.empty(self.cost.shape)),
            Stored(np.empty(self.cost.shape)),
        )
        self.f, self.g = self.floor - self.target[:, None], np.zeros(problem.b.shape)
        self._sweep(np.zeros(self.f.shape), self.g, np.ones(len(self.f), bool), opening=True)

    def final_target(self, totals: Floats, tol: float) -> Floats:
        return 1e-7 * tol * self.problem.reg

    def strength(self) -> Floats:
        return self.lifted

    def ground(self) -> Floats:
        return np.full((1, 1), self.grounded)

    def move(self, df: Floats, dg: Floats, target: Floats, todo: Mask) -> None:
        self.target, q = target, self.problem.regulariser.q
        self.stepped = self.lifted
        if self.problem.regulariser.renyi:
            # Move the strength half-way to reg/Z; all the way can overshoot.
            totals = self.row_sums.sum(axis=2)
            power = np.maximum(1 + (q - 1) * totals[PENALTY] / totals[MASS], 1e-16)
            self.lifted = np.where(
                todo, np.sqrt(self.lifted * self.problem.reg / power), self.lifted
            )
        self._sweep(df, dg, todo, opening=False)
        self.f, self.g = self.f + df, self.g + dg

    def plan_factors(self) -> tuple[Floats, Floats, float]:
        return self.masses.writable_rows(), np.ones((1, self.cost.shape[2])), 1.0

    def plan(self, tol: float) -> Stored:
        if self.problem.regulariser.q > 1:
            # Only the barrier keeps these entries from being exact zeros.
            a, b, floor = self.problem.a[..., None], self.problem.b[:, None], self.weights.array
            np.multiply(1e-3 * tol * a, b, out=floor)
            self.masses.array[self.masses.array < floor] = 0.0
        return self.masses

    def _sweep(self, df: Floats, dg: Floats, todo: Mask, *, opening: bool) -> None:
        problem, q = self.problem, self.problem.regulariser.q
        arrays = (matrix.writable_rows() for matrix in (self.masses, self.slack, self.weights))
        rows = np.reshape([problem.a, self.floor, self.f - self.floor, df], (4, -1))
        columns = np.array([problem.b, self.g, dg])
        levels = np.array([self.target, q * self.stepped, q * self.lifted, self.scale])
        totals = self.row_sums.reshape(N_SUMS, -1)
        state = rows, columns, levels, q - 1.0, self.damping, totals, todo, opening
        sums = self.cost.sweep(
            _take_step, 8.0, N_COLUMN_SUMS, *arrays, *self.reference, *state, scratch=2
        )
        np.copyto(self.column_sums, sums, where=todo[:, None, None])


@formula
def _slope(ratio: float, bend: float) -> tuple[Any, Any]:
    """Return log_(2-q) of `ratio`, and ratio^(q-1)."""
    log = xp.log_positive(xp.maximum(ratio, 1e-300))
    excess = xp.expm1(xp.minimum(bend * log, 600.0))
    return xp.where(bend == 0.0, log, excess / bend), 1.0 + excess


@formula
def _reduced(cost: float, floor: float, f: float, g: float, pressure: float) -> float:
    return (((cost - floor) - f) - g) + pressure


@lean_kernel
def _take_step(
    start: int,
    stop: int,
    first: int,
    cost: Floats,
    sums: Floats,
    masses: Floats,
    slack: Floats,
    weights: Floats,
    shares: Floats,
    table: Floats,
    stride: int,
    rows: Floats,
    columns: Floats,
    levels: Floats,
    bend: float,
    damping: float,
    row_sums: Floats,
    todo: Mask,
    opening: bool,
    scratch: Floats,
) -> None:
    """Move P and s by the Newton step, or when `opening` start them; then linearise."""
    n, m = len(shares) // len(sums), cost.shape[1]
    pulls, pushes = scratch[0], scratch[1]
    for row in range(start, stop):
        problem = row // n
        if not todo[problem]:
            continue
        costs, p, s, w = row_of(cost, first, row), masses[row], slack[row], weights[row]
        reference, share = reference_row(table, stride, row), shares[row]
        a, floor, f, df = rows[0, row], rows[1, row], rows[2, row], rows[3, row]
        b, g, dg = columns[0, problem], columns[1, problem], columns[2, problem]
        t, stepped = levels[0, problem], levels[1, problem]
        temperature, scale = levels[2, problem], levels[3, problem]
        if opening:
            for j in range(m):
                live = (costs[j] < xp.inf) & (share * reference[j] > 0)
                s[j] = xp.where(live, costs[j] - floor + t, t)
                p[j] = xp.where(live, a * b[j] * xp.minimum(2 * t / s[j], 1.0), 0.0)
        else:
            for j in range(m):
                height, _ = _slope(p[j] / (share * reference[j]), bend)
                v, pull = _reduced(costs[j], floor, f, g[j], stepped * height), t * a * b[j] / p[j]
                growth = w[j] / p[j] * (pull - v + (df + dg[j]))
                s[j] = xp.where(p[j] > 0, xp.maximum(pull - s[j] * growth, KEPT * s[j]), t)
                p[j] = xp.where(p[j] > 0, p[j] * xp.maximum(1.0 + growth, KEPT), 0.0)
                s[j] = xp.where(p[j] > 0, xp.maximum(s[j], _OFF_PATH * t * a * b[j] / p[j]), t)

        power = product = drift = penalty = 0.0
        for j in range(m):
            live = p[j] > 0
            height, curvature = _slope(p[j] / (share * reference[j]), bend)
            v = _reduced(costs[j], floor, f + df, g[j] + dg[j], temperature * height)
            # The last term stops the rounding of v from driving mass round a cycle.
            stiffness = temperature * curvature + s[j] + damping * (scale + abs(f) + abs(g[j]))
            w[j] = xp.where(live, p[j] / stiffness, 0.0)
            pulls[j], pushes[j] = (
                xp.where(live, a * b[j] / stiffness, 0.0),
                xp.where(live, w[j] * v, 0.0),
            )
            power, product = power + xp.where(live, a * b[j], 0.0), product + p[j] * s[j]
            drift += xp.where(live, p[j] * abs(v - s[j]) / (scale + stiffness + abs(f)), 0.0)
            penalty += xp.where(live, p[j] * height, 0.0)
        own = row_sums[:, row]
        for index, values in ((MASS, p), (DEGREE, w), (PULL, pulls), (PUSH, pushes)):
            total, column_totals = 0.0, sums[problem, index]
            for j in range(m):
                total += values[j]
                column_totals[j] += values[j]
            own[index] = total
        own[POWER], own[SLACK], own[DRIFT], own[PENALTY] = power, product, drift, penalty
