"""The path for q < 1, where the regulariser is its own barrier.

With r = 1 - q, the slack is s = k - (f + g - C), y = (P/Q)^-r and v = s, and the optimum has
s = t y at t = k = strength q/r. The slack is carried, not recomputed: where masses are tiny it
falls far below the rounding of C - f - g. A forbidden pair has s = inf and W = 0.
"""

from typing import Any

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import formula, lean_kernel
from divergia.transport.matrices import Stored, row_of
from divergia.transport.primal_dual.path import (
    CURVATURE,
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


class HeavyTailed(Point):
    """Two arrays: s, and W = P/(r s), from which P follows."""

    def __init__(self, problem: Problem, span: Floats) -> None:
        super().__init__(problem)
        self.r = 1 - problem.regulariser.q
        self.k = problem.reg * problem.regulariser.q / self.r
        self.target = self.scale = np.maximum(span, self.k)
        self.slack = Stored(np.subtract(self.cost.array, self.floor[..., None], order="C"))
        exact = not problem.softness
        # A bin far lighter than its share of the reference starts with a slack to match.
        row_part, column_part = (
            (np.maximum(share / np.maximum(weights, 1e-300), 1.0) ** self.r - 1.0) * exact
            for share, weights in zip(problem.reference_margins(), problem.margins, strict=True)
        )
        row_part += 1.0
        f, self.g = -self.target[:, None] * row_part, -self.target[:, None] * column_part
        self.f = f + self.floor + self.k[:, None]
        row_part[problem.a == 0], column_part[problem.b == 0] = np.inf, np.inf
        self._sweep((row_part, f), (column_part, self.g), np.ones(len(f), bool), opening=True)

    def final_target(self, totals: Floats, tol: float) -> Floats:
        regulariser, reg = self.problem.regulariser, self.problem.reg
        k: Floats = reg * regulariser.q / self.r
        return k / totals[POWER] if regulariser.renyi else k

    def strength(self) -> Floats:
        return self.k * self.r / self.problem.regulariser.q

    def ground(self) -> Floats:
        # The weights range over the square of the ratio of slacks.
        return np.clip(1e-6 * (self.target / self.scale) ** 2, 1e-20, 1e-12)[:, None]

    def move(self, df: Floats, dg: Floats, target: Floats, todo: Mask) -> None:
        row_cuts, problem = np.zeros(df.shape), self.problem
        moves = df.ravel(), dg, problem.a.ravel(), problem.b, row_cuts.ravel(), todo
        column_cuts = self.slack.sweep(_find_clearance, 0.3, 1, *moves, least=True)[:, 0]
        cut_df, cut_dg = df + row_cuts, dg + np.minimum(column_cuts, 0.0)
        self.f, self.g, self.target = self.f + cut_df, self.g + cut_dg, target
        self._sweep((df, cut_df), (dg, cut_dg), todo, opening=False)
        if problem.regulariser.renyi:
            self.f, self.k = self.f + (target - self.k)[:, None], target

    def mend(self, f: Floats, todo: Mask) -> None:
        """Take the slack afresh from the potentials, from which it drifts if they stray far."""
        self.f = np.where(todo[:, None], f, self.f)
        for problem in np.flatnonzero(todo):
            cost, room = (
                self.cost.array[problem % len(self.cost.array)],
                self.k[problem] - self.g[problem],
            )
            slack, weights = self.slack.array[problem], self.weights.array[problem]
            fresh = cost - f[problem, :, None] + room
            live = (slack < np.inf) & (fresh > 0)
            np.multiply(weights, slack / fresh, out=weights, where=live)
            np.copyto(slack, fresh, where=live)
        still = np.zeros(self.f.shape), np.zeros(self.g.shape)
        self._sweep((still[0], still[0]), (still[1], still[1]), todo, opening=False)

    def plan_factors(self) -> tuple[Floats, Floats, float]:
        return self.weights.writable_rows(), self.slack.writable_rows(), self.r

    def plan(self, tol: float) -> Stored:
        plan, slack = self.weights.array, self.slack.array
        np.minimum(slack, 1e300, out=slack)
        plan *= slack
        plan *= self.r
        return self.weights

    def _sweep(
        self, rows: tuple[Floats, Floats], columns: tuple[Floats, Floats], todo: Mask, opening: bool
    ) -> None:
        arrays = self.slack.writable_rows(), self.weights.writable_rows()
        moves = np.reshape(rows, (2, -1)), np.array(columns), self.target, self.r
        state = *arrays, *self.reference, *moves, self.row_sums.reshape(N_SUMS, -1), todo, opening
        sums = self.slack.sweep(_take_step, 4.0, N_COLUMN_SUMS, *state, scratch=2)
        sums[:, PUSH] = sums[:, MASS] / self.r
        np.copyto(self.column_sums, sums, where=todo[:, None, None])


@formula
def _power(base: float, exponent: float) -> Any:
    return xp.exp_bounded(exponent * xp.log_positive(xp.maximum(base, 1e-300)))


@formula
def _lowered(slack: float, df: float, dg: float) -> Any:
    return xp.maximum(slack - (df + dg), KEPT * slack)


@formula
def _moved(weight: float, slack: float, pull: float, df: float, dg: float, r: float) -> Any:
    """Return P + dP, held to a share of P."""
    return weight * xp.maximum(r * slack + ((pull - slack) + (df + dg)), KEPT * r * slack)


@lean_kernel
def _find_clearance(
    start: int,
    stop: int,
    first: int,
    slack: Floats,
    column_cuts: Floats,
    df: Floats,
    dg: Floats,
    a: Floats,
    b: Floats,
    row_cuts: Floats,
    todo: Mask,
) -> None:
    """Find the cuts, at most 0, that keep every slack positive. A pair's lighter end yields."""
    n = len(a) // len(b)
    for row in range(start, stop):
        problem = row // n
        if not todo[problem]:
            continue
        slacks, cuts = row_of(slack, first, row), column_cuts[problem, 0]
        moves, masses, move, mass, cut = dg[problem], b[problem], df[row], a[row], 0.0
        for j in range(len(slacks)):
            room = (1 - KEPT) * slacks[j] - (move + moves[j])
            cut = xp.running_min(cut, xp.where(mass < masses[j], room, 0.0))
            cuts[j] = xp.minimum(cuts[j], xp.where(mass < masses[j], 0.0, room))
        row_cuts[row] = cut


@lean_kernel
def _take_step(
    start: int,
    stop: int,
    first: int,
    _: Floats,
    sums: Floats,
    slack: Floats,
    weights: Floats,
    shares: Floats,
    table: Floats,
    stride: int,
    row_moves: Floats,
    column_moves: Floats,
    targets: Floats,
    r: float,
    row_sums: Floats,
    todo: Mask,
    opening: bool,
    scratch: Floats,
) -> None:
    """Move P by the Newton step, moves[0], and s by its cut version, moves[1]; then linearise.

    When `opening`, `slack` holds the cost, and the sum of moves[0] is the y to start from, or
    more for a cost beyond t.
    """
    n, m = len(shares) // len(sums), slack.shape[1]
    plan, y = scratch[0], scratch[1]
    for row in range(start, stop):
        problem = row // n
        if not todo[problem]:
            continue
        s, w, t = slack[row], weights[row], targets[problem]
        reference, share = reference_row(table, stride, row), shares[row]
        df, dg = row_moves[0, row], column_moves[0, problem]
        cut_df, cut_dg = row_moves[1, row], column_moves[1, problem]
        if opening:
            for j in range(m):
                live = (s[j] < xp.inf) & (share * reference[j] > 0) & (df + dg[j] < xp.inf)
                ratio = _power(df + dg[j] + xp.maximum(s[j] / t - 1.0, 0.0), -1 / r)
                plan[j] = xp.where(live, share * reference[j] * xp.maximum(ratio, 1e-150), 0.0)
                s[j] = xp.where(live, s[j] - cut_df - cut_dg[j], xp.inf)
        else:
            # Computing y again costs no more than reading it would, and spares an array.
            for j in range(m):
                y[j] = t * _power(r * s[j] * w[j] / (share * reference[j]), -r)
            for j in range(m):
                plan[j] = xp.where(w[j] > 0, _moved(w[j], s[j], y[j], df, dg[j], r), 0.0)
                s[j] = _lowered(s[j], cut_df, cut_dg[j])
        for j in range(m):
            y[j] = xp.where(plan[j] > 0, _power(plan[j] / (share * reference[j]), -r), 0.0)

        mass = degree = pull = power = product = curvature = drift = 0.0
        for j in range(m):
            weight = w[j] = plan[j] / (r * s[j])
            live_slack = xp.where(weight > 0, s[j], 0.0)
            mass, degree, pull = mass + plan[j], degree + weight, pull + weight * y[j]
            power, product = power + plan[j] * y[j], product + plan[j] * live_slack
            curvature += weight * y[j] * y[j]
            drift += weight * abs(t * y[j] - live_slack)
        masses, degrees, pulls = sums[problem, MASS], sums[problem, DEGREE], sums[problem, PULL]
        for j in range(m):
            masses[j] += plan[j]
            degrees[j] += w[j]
            pulls[j] += w[j] * y[j]
        own = row_sums[:, row]
        own[MASS], own[DEGREE], own[PULL], own[PUSH] = mass, degree, pull, mass / r
        own[POWER], own[SLACK], own[CURVATURE], own[DRIFT] = power, product, curvature, drift
        own[PENALTY] = (mass - power) / r
