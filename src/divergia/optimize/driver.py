"""`minimize`: choosing a method, deciding when to stop, and reporting."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.results import Result, missed
from divergia._core.validation import as_count, as_number, check_choice
from divergia.manifolds import Manifold
from divergia.manifolds.user_function import Function, check_optional_functions
from divergia.optimize import first_order, second_order
from divergia.optimize.objective import Objective
from divergia.optimize.problem import Point, Problem, Space

METHODS: dict[str, Callable[..., Iterator[Point]]] = {
    "gradient-descent": first_order.gradient_descent,
    "cg": first_order.conjugate_gradient,
    "lbfgs": first_order.lbfgs,
    "newton": second_order.newton,
    "trust-region": second_order.trust_region,
    "adam": first_order.adam,
    "momentum": first_order.momentum_descent,
}
# Steps that move the point by its rounding only, and set no record, before a search is stuck.
_MOST_IDLE_STEPS = 10
# Squared gradients must stay in the range of floats, and in other methods cubed ones too.
_LEAST_SLOPES = dict.fromkeys(("gradient-descent", "cg", "lbfgs"), 1e-140)
_LEAST_CUBED_SLOPE = 1e-100


class Iterate(NamedTuple):
    """What a callback receives after each iteration."""

    n_iter: int
    x: Array
    fun: float
    grad_norm: float


@dataclass(frozen=True, kw_only=True, eq=False)
class MinimizeResult(Result):
    """A minimiser, and the gradient norm that justified stopping.

    Attributes
    ----------
    x, fun, grad_norm
        The point, its cost and the length of its Riemannian gradient.
    method : str
    history : dict
        "fun" and "grad_norm" at the start and after each iteration.
    nfev, njev, nhev : int
        Evaluations of the cost, the gradient and Hessian products.
    """

    x: Array
    fun: float
    grad_norm: float
    method: str
    history: dict[str, Floats]
    nfev: int
    njev: int
    nhev: int


def minimize(
    fun: Function,
    x0: Array,
    *,
    manifold: Manifold | None = None,
    jac: Function | bool | None = None,
    hessp: Function | None = None,
    method: str | None = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    callback: Callable[[Iterate], bool | None] | None = None,
    options: Mapping[str, Any] | None = None,
    strict: bool = True,
) -> MinimizeResult:
    """Find a local minimum of `fun` on a manifold.

    Parameters
    ----------
    fun : callable
        From a point to a number. At a trial point, +inf or NaN shortens the step.
    x0 : array or tensor
        The start. Leading axes beyond the manifold's shape are further copies of the manifold.
    manifold : Manifold, optional
        By default the Euclidean space of `x0`.
    jac, hessp : callable, optional
        The ambient gradient `jac(x)` and Hessian product `hessp(x, v)`; they are converted here.
        Torch supplies both for a torch cost. `jac=True` says that `fun` returns (cost, gradient).
    method : str, optional
        "lbfgs", "trust-region", "newton", "cg", "gradient-descent", "adam" or "momentum".
        By default "trust-region" if `hessp` is given, else "lbfgs".
    tol : float, optional
        The gradient norm at which to stop: 1e-8, or 1e-4 for float32 tensors. A cost whose slope
        and curvature are both below 1 is solved to `tol` times the larger. A cost so steep that
        rounding stops the search counts as solved within `tol` times its curvature.
    max_iter : int
    callback : callable, optional
        Receives an `Iterate` after each iteration. Returning True, or raising StopIteration,
        ends the search without an error.
    options : mapping, optional
        The method's own settings, such as `lr` for "adam" or `memory` for "lbfgs".
    strict : bool
        Raise ConvergenceError if `tol` is missed. Otherwise return the point reached.

    Examples
    --------
    >>> from divergia.manifolds import Sphere
    >>> A = np.diag([1.0, 2.0, 3.0])
    >>> start = [0.6, 0.0, 0.8]
    >>> result = minimize(lambda x: x @ A @ x, start, manifold=Sphere(3), jac=lambda x: 2 * A @ x)
    >>> round(result.fun, 12), result.converged
    (1.0, True)
    """
    space = Space(manifold, x0)
    objective = Objective(fun, x0, jac, hessp)
    if method is None:
        method = "trust-region" if hessp and space.manifold.has_connection else "lbfgs"
    check_choice(method, "method", METHODS)
    if method in ("newton", "trust-region"):
        objective.require_hessian(space.x0)
    check_optional_functions(callback=callback)
    if not isinstance(options, Mapping | None):
        raise ValueError(f"options must be a dict of the method's settings, got {options!r}")
    known = list(inspect.signature(METHODS[method]).parameters)[1:] if options else []
    if unknown := set(options or ()) - set(known):
        raise ValueError(
            f"{method!r} has no option {min(map(str, unknown))!r}; its options are {known}"
        )
    tol = objective.default_tol if tol is None else as_number(tol, "tol", at_least=0)
    max_iter = as_count(max_iter, "max_iter", at_least=0)
    problem = Problem(objective, space)
    slope = problem.start.grad_norm
    scale = max(slope, problem.curvature(problem.start)) if 0 < slope < 1 else 1.0
    problem.target = tol * min(1.0, scale)
    return solve(problem, method, options or {}, tol, max_iter, callback, strict)


def solve(
    problem: Problem,
    method: str,
    options: Mapping[str, Any],
    tol: float,
    max_iter: int,
    callback: Callable[[Iterate], bool | None] | None,
    strict: bool,
) -> MinimizeResult:
    """Run a method until the gradient norm reaches `problem.target`."""
    objective, point = problem.objective, problem.start
    costs, norms = [point.fun], [point.grad_norm]
    iterates = METHODS[method](problem, **options)
    idle, record, stuck, halted = 0, point.grad_norm, False, False
    last, calls_before = point, 0
    least = _LEAST_SLOPES.get(method, _LEAST_CUBED_SLOPE)
    if point.grad_norm > problem.target and not least < point.grad_norm < 1 / least:
        raise ValueError(
            f"the gradient at x0 has length {point.grad_norm:.3g}, and must lie between "
            f"{least:g} and {1 / least:g} for {method}; rescale the cost or its unknowns"
        )
    while point.grad_norm > problem.target and len(costs) <= max_iter and not (stuck or halted):
        last, calls_before = point, calls_before if idle else objective.nfev
        point = next(iterates, last)
        if point is not last:
            costs.append(point.fun)
            norms.append(point.grad_norm)
            if callback is not None:
                x = objective.answer(point.x)
                halted = wants_to_stop(callback, Iterate(len(costs) - 1, x, costs[-1], norms[-1]))
        if point.grad_norm < record / 2:
            idle, record = 0, point.grad_norm
        elif np.all(np.abs(point.x - last.x) <= 100 * objective.eps * np.abs(last.x).max()):
            idle += 1
        stuck = point is last or idle >= _MOST_IDLE_STEPS
        if stuck and (problem.last_nan or 0) > calls_before:
            raise ValueError(
                f"fun returned NaN at every way down from iteration {len(costs) - 1}, where the "
                f"cost is {point.fun:g}; check its formula and its domain"
            )
    converged = point.grad_norm <= problem.target
    if converged and _is_escaping(problem, last, point):
        converged, cause = False, "is sliding to the edge of the manifold, where all slopes vanish"
    elif stuck:
        converged = converged or point.grad_norm <= tol * problem.curvature(point)
        cause = (
            "found no way down. The derivatives may be wrong (see check_gradient), or the cost "
            "not smooth, or its minimum on the edge of the manifold"
        )
    else:
        cause = f"reached max_iter={max_iter}"
    result = MinimizeResult(
        converged=converged,
        n_iter=len(costs) - 1,
        x=objective.answer(point.x),
        fun=point.fun,
        grad_norm=point.grad_norm,
        method=method,
        history={"fun": np.array(costs), "grad_norm": np.array(norms)},
        nfev=objective.nfev,
        njev=objective.njev,
        nhev=objective.nhev,
    )
    why = f"At gradient norm {point.grad_norm:.3g} (target {problem.target:.3g}), {method} {cause}"
    return result if converged or halted else missed(result, strict=strict, why=why)


def _is_escaping(problem: Problem, last: Point, point: Point) -> bool:
    """Say whether a tiny gradient is still far from vanishing, at the rate of the last step.

    A metric that blows up, as at the rim of a ball, shrinks the gradient of any bounded cost.
    """
    space, fall = problem.space, last.grad_norm - point.grad_norm
    if space.manifold.embedded or fall <= 0 or point.grad_norm > 1e-6 * problem.start.grad_norm:
        return False
    stride = space.geometry.project(point.x, point.x - last.x)
    return 20 * point.grad_norm / fall > space.longest_multiple(point.x, stride)


def wants_to_stop(callback: Callable[[Any], bool | None], iterate: Any) -> bool:
    """Call the user back, and say whether they asked to stop."""
    try:
        reply = callback(iterate)
    except StopIteration:
        return True
    return isinstance(reply, bool | np.bool_) and bool(reply)
