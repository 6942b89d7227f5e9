"""Mirror descent: gradient steps in the dual coordinates of a Bregman generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.results import Result, missed
from divergia._core.validation import as_count, as_number, check_choice
from divergia.divergences import Divergence, as_divergence
from divergia.manifolds.user_function import Function, check_optional_functions
from divergia.optimize.driver import wants_to_stop
from divergia.optimize.mirror_step import Mirror
from divergia.optimize.objective import Objective, as_scalar

# A step must improve on the worst of this many costs, so that long steps may overshoot a little.
_WINDOW = 10
_MOST_GROWTH = 4.0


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
    mirror = Mirror(Objective(fun, x0, jac), as_divergence(divergence), projection)
    objective = mirror.objective
    check_optional_functions(certificate=certificate, callback=callback)
    if isinstance(step, str):
        check_choice(step, "step", ("adaptive", "polyak"))
    elif not callable(step):
        as_number(step, "step", above=0)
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
