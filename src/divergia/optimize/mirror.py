"""Mirror descent: gradient steps in the dual coordinates of a Bregman generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import ConvergenceError
from divergia._core.results import Result, missed
from divergia._core.validation import as_count, as_floats, as_number, check_choice, check_finite
from divergia.divergences import BregmanDivergence, Divergence, as_divergence
from divergia.manifolds.user_function import Function
from divergia.optimize.driver import wants_to_stop
from divergia.optimize.objective import Objective, as_scalar
from divergia.optimize.simplex_step import check_separable, onto_simplex

# A step must improve on the worst of this many costs, so that long steps may overshoot a little.
_WINDOW = 10
_MOST_GROWTH = 4.0
# Under KL an entry that underflowed to 0 could never return.
_LEAST_ENTRY = 1e-300


class MirrorIterate(NamedTuple):
    """What a callback receives after each iteration."""

    n_iter: int
    x: Array
    fun: float
    gap: float


@dataclass(frozen=True, kw_only=True, eq=False)
class MirrorResult(Result):
    """A point `x`, its cost `fun`, and the `gap` that was compared with the tolerance.

    `history` holds "fun" and "gap" at the start and after each iteration. An unconverged result
    is the iterate of least cost.
    """

    x: Array
    fun: float
    gap: float
    history: dict[str, Floats]
    nfev: int


class _Point(NamedTuple):
    x: Floats
    eta: Floats
    fun: float
    df: Floats


def mirror_descent(
    fun: Function,
    x0: Array,
    *,
    jac: Function | bool | None = None,
    divergence: Divergence | str = "kl",
    projection: Function | str | None = None,
    step: str | float | Callable[[int], float] = "adaptive",
    lower_bound: float | Function | None = None,
    certificate: Function | None = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    callback: Callable[[MirrorIterate], bool | None] | None = None,
    strict: bool = True,
) -> MirrorResult:
    """Minimise `fun` by x <- argmin over feasible y of t <grad f(x), y> + D(y : x).

    Parameters
    ----------
    fun, x0, jac, max_iter, callback, strict
        As for `minimize`. `x0` is projected first. Under KL, its zeros stay zero.
    divergence : Bregman divergence or its name
    projection : "simplex" or callable, optional
        `projection(z)` returns the feasible y of least D(y : z). If it raises ConvergenceError,
        the step is shortened. "simplex" makes each row a probability vector.
    step : "adaptive", "polyak", a number or callable
        "adaptive" takes t from the curvature met on the last step, and "polyak" from
        (cost - lower_bound)/|projected gradient|^2; both shorten a step that fails. A number, or
        a function of the iteration (from 1), is taken as it is, which suits nonsmooth costs.
    lower_bound : float or callable, optional
        A lower bound on the minimum, or `lower_bound(x)`, called once at each iterate.
    certificate : callable, optional
        `certificate(x)`, called once at each iterate, is then the gap.
    tol : float, optional
        Stop when the gap is at most this: 1e-8, or 1e-4 for float32 tensors. With no certificate
        the gap is relative to the cost's slope and curvature. It is the least of: cost less lower
        bound; and on the simplex the Frank-Wolfe gap, which bounds a convex cost's excess, or
        elsewhere the length of the projected gradient.

    Examples
    --------
    >>> target = np.array([0.9, 0.5, -1.0])
    >>> result = mirror_descent(
    ...     lambda x: np.sum((x - target) ** 2),
    ...     np.ones(3),
    ...     jac=lambda x: 2 * (x - target),
    ...     projection="simplex",
    ... )
    >>> result.x.round(6)
    array([0.7, 0.3, 0. ])
    """
    mirror = _Mirror(Objective(fun, x0, jac), as_divergence(divergence), projection)
    objective = mirror.objective
    if isinstance(step, str):
        check_choice(step, "step", ("adaptive", "polyak"))
    if step == "polyak" and lower_bound is None:
        raise ValueError("step='polyak' needs lower_bound, a number or a function of x")
    tol = objective.default_tol if tol is None else as_number(tol, "tol", at_least=0)
    max_iter = as_count(max_iter, "max_iter", at_least=0)
    bound = -math.inf
    if lower_bound is not None and not callable(lower_bound):
        bound = as_number(lower_bound, "lower_bound")

    point = mirror.start(x0)
    costs, gaps, best, best_index = [point.fun], [], point, 0
    t, halted = mirror.first_step(point), False
    if certificate is None:
        mirror.probe(point, t)
    while True:
        if callable(lower_bound):
            bound = max(bound, as_scalar(lower_bound(objective.argument(point.x)), "lower_bound"))
        if certificate is None:
            gaps.append(mirror.gap(point, bound))
        else:
            gaps.append(as_scalar(certificate(objective.argument(point.x)), "certificate"))
        n_iter = len(gaps) - 1
        if point.fun <= best.fun or gaps[-1] <= tol:
            best, best_index = point, n_iter
        if callback is not None and n_iter:
            iterate = MirrorIterate(n_iter, objective.answer(point.x), point.fun, gaps[-1])
            halted = wants_to_stop(callback, iterate)
        if gaps[-1] <= tol or halted or n_iter == max_iter:
            break
        if isinstance(step, str):
            if n_iter:
                excess = point.fun - bound if step == "polyak" else math.inf
                t = min(mirror.next_step(excess), _MOST_GROWTH * t)
            trial, t = mirror.descend(point, t, max(costs[-_WINDOW:]))
        else:
            t = as_number(step(n_iter + 1) if callable(step) else step, "step", above=0)
            trial = mirror.move(point, t)
            if trial is None:
                raise ValueError(
                    f"step {t:g} is too long: the point or its cost is NaN or infinite"
                )
            mirror.learn(point, trial, t)
        if trial is None:
            break
        point = trial
        costs.append(point.fun)

    result = MirrorResult(
        converged=gaps[-1] <= tol,
        n_iter=n_iter,
        x=objective.answer(best.x),
        fun=best.fun,
        gap=gaps[best_index],
        history={"fun": np.array(costs), "gap": np.array(gaps)},
        nfev=objective.nfev,
    )
    cause = f"reached max_iter={max_iter}" if n_iter == max_iter else "found no way down"
    why = f"At gap {result.gap:.3g}, above {tol:.3g}, mirror descent {cause}"
    return result if result.converged or halted else missed(result, strict=strict, why=why)


class _Mirror:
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

    def start(self, x0: Array) -> _Point:
        x = np.array(self.generator.validate(as_floats(x0, "x0"), "x0"))
        if callable(self.projection):
            x = self.objective.call(self.projection, "projection", x)
            self.generator.validate(x, "projection(x0)")
        elif self.projection:
            check_separable(self.generator, x)
            if (x < 0).any() or np.abs(x.sum(-1) - 1).max() > 1e-14:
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

    def first_step(self, point: _Point) -> float:
        """Return a step that changes x by a fraction of itself."""
        with np.errstate(all="ignore"):
            pull = self._dot(point.df, self.generator.hess_solve(point.x, point.df))
        t = math.sqrt((self.size or 1.0) / pull) / 2 if 0 < pull < math.inf else 0.0
        return t or 1 / (float(np.abs(point.df).max()) or 1.0)

    def probe(self, point: _Point, t: float) -> None:
        """Measure the start, so that one at the optimum is recognised."""
        trial = self.move(point, t)
        if trial is not None:
            self.learn(point, trial, t)
            self.broad_curvature = abs(self.curvature)

    def next_step(self, excess: float) -> float:
        """Return Polyak's step for this excess cost, or the secant step if that is far shorter."""
        secant = 1 / self.curvature if self.curvature > 0 else math.inf
        polyak = excess / self.slope**2 if self.slope**2 > 0 else math.inf
        # A loose bound would make Polyak's step grow without limit as the slope vanishes.
        return polyak if 0 < polyak < 10 * secant else secant

    def move(self, point: _Point, t: float) -> _Point | None:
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

    def descend(self, point: _Point, t: float, ceiling: float) -> tuple[_Point | None, float]:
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

    def learn(self, point: _Point, trial: _Point, t: float) -> None:
        moved, rise = self._secant(point, trial)
        self.slope = math.sqrt(moved) / t
        self.curvature = rise / moved if moved else self.curvature
        self._measure(trial)
        if self.generator.domain.name == "cone":
            # A tiny entry hardly counts in the slope, however much it needs to grow.
            self.growth = float(self._dual_change(point, trial).max() * trial.x.sum()) / t

    def gap(self, point: _Point, bound: float) -> float:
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

    def _evaluate(self, x: Floats) -> _Point | None:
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
        return _Point(x, eta, cost, df) if np.isfinite(df).all() else None

    def _measure(self, point: _Point) -> None:
        """Track the largest squared length of an iterate, to which steps are compared."""
        with np.errstate(all="ignore"):
            size = self._dot(point.x, self.generator.hess_product(point.x, point.x))
        self.size = max(self.size, size) if math.isfinite(size) else self.size

    def _secant(self, point: _Point, trial: _Point) -> tuple[float, float]:
        """Return a step's squared length, and the rise of the cost's slope along it."""
        change = trial.x - point.x
        moved = self._dot(self._dual_change(point, trial), change)
        return max(moved, 0.0), self._dot(trial.df - point.df, change)

    def _dual_change(self, point: _Point, trial: _Point) -> Floats:
        return self._moving(trial.eta) - self._moving(point.eta)

    def _moving(self, array: Floats) -> Floats:
        return array if self.all_free else np.where(self.free, array, 0.0)

    @staticmethod
    def _dot(a: Floats, b: Floats) -> float:
        return float(np.vdot(a, b))
