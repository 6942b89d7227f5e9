"""One step of mirror descent, and what it shows of the cost."""

import math
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia._core.validation import check_choice, check_finite
from divergia.divergences import BregmanDivergence, Divergence
from divergia.manifolds.user_function import Function
from divergia.optimize.objective import Objective
from divergia.optimize.problem import as_start
from divergia.optimize.simplex_step import check_separable, onto_simplex

# Under KL an entry that underflowed to 0 could never return.
_LEAST_ENTRY = 1e-300


class DualPoint(NamedTuple):
    """A point, its dual coordinates, its cost and its gradient."""

    x: Floats
    eta: Floats
    fun: float
    df: Floats


class Mirror:
    """Takes mirror steps, and remembers the slope and curvature that the last one met.

    Lengths are the generator's: the squared length of a step is <change of eta, change of x>.
    """

    def __init__(
        self, objective: Objective, generator: Divergence, projection: Function | str | None
    ) -> None:
        if not isinstance(generator, BregmanDivergence):
            raise ValueError(
                f"mirror descent needs a Bregman divergence, and {generator!r} is not one; use KL, "
                "Beta, ItakuraSaito, SquaredEuclidean, Mahalanobis, LogDet or Bregman"
            )
        if not (projection is None or callable(projection)):
            check_choice(projection, "projection", ("simplex",))
        self.objective, self.generator, self.projection = objective, generator, projection
        self.curvature, self.slope, self.growth, self.size = 0.0, math.inf, 0.0, 0.0
        self.broad_curvature, self.saw_nan = math.inf, False

    def start(self, x0: Array) -> DualPoint:
        x = np.array(self.generator.validate(as_start(x0), "x0"))
        if callable(self.projection):
            x = self.objective.call(self.projection, "projection", x)
            self.generator.validate(x, "projection(x0)")
        elif self.projection:
            check_separable(self.generator, x)
            if ((x < 0) | (x > 1)).any() or np.abs(x.sum(-1) - 1).max() > 1e-14:
                with np.errstate(all="ignore"):
                    x = onto_simplex(self.generator, self.generator.grad(x))
                check_finite(x, "x0, once projected onto the simplex,")
        with np.errstate(all="ignore"):
            # An entry on an infinitely steep edge of the domain cannot move.
            self.free = np.isfinite(self.generator.grad(x))
        self.all_free = bool(self.free.all())
        point = self._evaluate(x)
        if point is None:
            raise ValueError("fun or jac returned NaN or an infinity at the start")
        self._measure(point)
        return point

    def first_step(self, point: DualPoint) -> float:
        """Return a step that changes x by a fraction of itself."""
        with np.errstate(all="ignore"):
            pull = self._dot(point.df, self.generator.hess_solve(point.x, point.df))
        t = math.sqrt((self.size or 1.0) / pull) / 2 if 0 < pull < math.inf else 0.0
        return t or 1 / (float(np.abs(point.df).max()) or 1.0)

    def probe(self, point: DualPoint, t: float) -> None:
        """Measure the start, so that one at the optimum is recognised."""
        trial = self.move(point, t)
        if trial is not None:
            self.learn(point, trial, t)
            self.broad_curvature = abs(self.curvature)

    def next_step(self, excess: float) -> float:
        """Return Polyak's step for this excess cost, or the secant step if that is far shorter."""
        secant = 1 / self.curvature if self.curvature > 0 else math.inf
        polyak = excess / self.slope / self.slope if self.slope > 0 else math.inf
        # A loose bound would make Polyak's step grow without limit as the slope vanishes.
        return polyak if 0 < polyak < 10 * secant else secant

    def move(self, point: DualPoint, t: float) -> DualPoint | None:
        """Return the end of a step, or None if it leaves the domain."""
        with np.errstate(all="ignore"):
            eta = point.eta - t * point.df
            if self.projection == "simplex":
                y = onto_simplex(self.generator, eta)
            else:
                y = self.generator.grad_inverse(eta)
        if not np.isfinite(y).all():
            return None
        if callable(self.projection):
            try:
                y = self.objective.call(self.projection, "projection", y)
            except ConvergenceError:
                return None
        return self._evaluate(y)

    def descend(self, point: DualPoint, t: float, ceiling: float) -> tuple[DualPoint | None, float]:
        """Shorten the step until it descends; return its end and its length."""
        self.saw_nan, t = False, min(t, 1e300 / (float(np.abs(point.df).max()) + 1))
        for _ in range(40):
            trial = self.move(point, t)
            if trial is not None:
                moved, rise = self._secant(point, trial)
                # For a convex cost the second test proves descent, and neither rounding in the
                # cost nor an inexact projection disturbs it.
                slack = 1e-6 * (abs(point.fun) + self._dot(np.abs(point.x), np.abs(point.df)))
                if trial.fun < ceiling - 1e-4 * moved / t or (
                    rise * t <= moved and trial.fun <= ceiling + slack
                ):
                    self.learn(point, trial, t)
                    return trial, t
            t /= 4
        if self.saw_nan:
            raise ValueError("fun returned NaN at every way down; check its formula and its domain")
        return None, t

    def learn(self, point: DualPoint, trial: DualPoint, t: float) -> None:
        moved, rise = self._secant(point, trial)
        self.slope = math.sqrt(moved) / t
        self.curvature = rise / moved if moved else self.curvature
        self._measure(trial)
        if self.generator.domain.name == "cone":
            # A tiny entry hardly counts in the slope, however much it needs to grow.
            self.growth = float(self._dual_change(point, trial).max() * trial.x.sum()) / t

    def gap(self, point: DualPoint, bound: float) -> float:
        """Return the best measure of suboptimality at hand, relative to the cost's scale."""
        if self.projection == "simplex":
            least = np.where(self.free, point.df, math.inf).min(-1, keepdims=True)
            excess = self._dot(point.x, point.df - least)
        else:
            excess = max(self.slope * math.sqrt(self.size or 1.0), self.growth)
        excess = min(excess, point.fun - bound)
        # Across a kink the curvature of short steps has no limit, and would excuse any gap.
        curvature = min(abs(self.curvature), self.broad_curvature)
        scale = self._dot(np.abs(point.x), np.abs(point.df)) + curvature * self.size
        return 0.0 if excess <= 0 or not point.df.any() else excess / scale if scale else math.inf

    def _evaluate(self, x: Floats) -> DualPoint | None:
        with np.errstate(all="ignore"):
            eta = self.generator.grad(x)
            if (sunk := (x == 0) & np.isinf(eta) & self.free).any():
                x = np.where(sunk, _LEAST_ENTRY, x)
                eta = self.generator.grad(x)
        if not np.isfinite(self._moving(eta)).all():
            return None
        cost, gradient = self.objective.evaluate(x)
        self.saw_nan |= math.isnan(cost)
        if not math.isfinite(cost):
            return None
        df = self._moving(gradient())
        return DualPoint(x, eta, cost, df) if np.isfinite(df).all() else None

    def _measure(self, point: DualPoint) -> None:
        """Track the squared length of the iterate, to which steps are compared."""
        with np.errstate(all="ignore"):
            size = self._dot(point.x, self.generator.hess_product(point.x, point.x))
        # Earlier lengths give a minimum at the origin its scale, but a far start excuses nothing.
        self.size = max(min(self.size, 1.0), size) if math.isfinite(size) else self.size

    def _secant(self, point: DualPoint, trial: DualPoint) -> tuple[float, float]:
        """Return a step's squared length, and the rise of the cost's slope along it."""
        change = trial.x - point.x
        moved = self._dot(self._dual_change(point, trial), change)
        return max(moved, 0.0), self._dot(trial.df - point.df, change)

    def _dual_change(self, point: DualPoint, trial: DualPoint) -> Floats:
        return self._moving(trial.eta) - self._moving(point.eta)

    def _moving(self, array: Floats) -> Floats:
        return array if self.all_free else np.where(self.free, array, 0.0)

    @staticmethod
    def _dot(a: Floats, b: Floats) -> float:
        return float(np.vdot(a, b))
