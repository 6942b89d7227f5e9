"""Taylor tests of gradients, Hessians and retractions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia.manifolds import Manifold, StepTooLongError
from divergia.manifolds.user_function import Function
from divergia.optimize.objective import Objective
from divergia.optimize.problem import Problem, Space, check_manifold

_STEPS = 10.0 ** -np.arange(0.5, 10.1, 0.25)


@dataclass(frozen=True, eq=False)
class Check:
    """The verdict of a Taylor test. It is true if the test passed.

    Attributes
    ----------
    passed : bool
    order : float
        The power of the step by which the remainder falls, just above rounding. It is infinite
        if the remainder never rises above rounding.
    expected : int
        The least order of a right formula.
    steps, errors : arrays
        The step lengths and their remainders, to plot on logarithmic axes.
    """

    passed: bool
    order: float
    expected: int
    steps: Floats
    errors: Floats

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"Check(passed={self.passed}, order={self.order:.2f}, expected={self.expected})"


def check_gradient(
    fun: Function,
    x: Array,
    *,
    manifold: Manifold | None = None,
    jac: Function | bool | None = None,
    random_state: Any = 0,
) -> Check:
    """Test that f(R(t v)) - f(x) - t <grad f, v> is O(t^2), along a random tangent v.

    Examples
    --------
    >>> check_gradient(lambda x: x @ x, [1.0, 2.0], jac=lambda x: 2 * x)
    Check(passed=True, order=2.00, expected=2)
    """
    space = Space(manifold, x, "x")
    problem = Problem(Objective(fun, x, jac), space)
    v = space.manifold.random_tangent(space.x0, random_state=random_state)
    return _check_expansion(problem, space.geometry.retract, v, None)


def check_hessian(
    fun: Function,
    x: Array,
    *,
    manifold: Manifold | None = None,
    jac: Function | bool | None = None,
    hessp: Function | None = None,
    random_state: Any = 0,
) -> Check:
    """Test that the second-order expansion along a geodesic leaves O(t^3).

    That cannot see a skew part, so the Hessian must also be symmetric to pass.
    """
    space = Space(manifold, x, "x")
    objective, point = Objective(fun, x, jac, hessp), space.x0
    objective.require_hessian(point)
    problem = Problem(objective, space)
    u, v = space.manifold.random_tangent(np.stack([point] * 2), random_state=random_state)
    hessian = problem.hessian_at(problem.start)
    hessian_u, hessian_v = hessian(u), hessian(v)
    skew = space.inner(point, u, hessian_v) - space.inner(point, v, hessian_u)
    size = space.norm(point, hessian_v) + float(np.linalg.norm(problem.start.df))
    check = _check_expansion(problem, space.geometry.exp, v, space.inner(point, v, hessian_v))
    passed = check.passed and abs(skew) <= objective.eps**0.5 * size
    return Check(passed, check.order, check.expected, check.steps, check.errors)


def check_retraction(manifold: Manifold, x: Array = None, *, random_state: Any = 0) -> Check:
    """Test that R(t v) stays on the manifold and differs from exp(t v) by O(t^2).

    An order of 3 or more shows a second-order retraction. `x` is random unless given.
    """
    check_manifold(manifold)
    x = manifold.random_point(random_state=random_state) if x is None else x
    space = Space(manifold, x, "x")
    point, geometry = space.x0, space.geometry
    v = manifold.random_tangent(point, random_state=random_state)
    # In a curved chart a geodesic has this acceleration; normal parts are projected away.
    known = manifold.has_connection
    bend = -geometry.covariant_derivative(point, v, v, 0 * v) if known else 0.0
    inside = []

    def remainder(t: float) -> float:
        y = geometry.retract(point, t * v)
        inside.append(manifold.contains(y).all())
        return float(np.linalg.norm(geometry.project(point, y - point - t * v - t * t * bend / 2)))

    check = _judge(remainder, 1e-14 * float(np.linalg.norm(point) + np.linalg.norm(v)), 2)
    return Check(check.passed and all(inside), check.order, 2, check.steps, check.errors)


def _check_expansion(problem: Problem, move: Function, v: Floats, curvature: float | None) -> Check:
    start = problem.start
    slope = problem.space.inner(start.x, start.grad, v)

    def remainder(t: float) -> float:
        point = problem.at(move(start.x, t * v))
        if point is None:
            return math.nan
        model = t * slope + t * t * (curvature or 0.0) / 2
        error = abs(point.fun - start.fun - model)
        # Where the cost starts from 0, the rounding that matters is the model's.
        return error if error > 1e3 * problem.objective.eps * abs(model) else 0.0

    # Where coordinates are lengths, steps must not vanish in the rounding of a far point.
    unit = max(1.0, np.abs(start.x).max() / 1e3) if problem.space.manifold.embedded else 1.0
    return _judge(remainder, 10 * problem.noise(start), 2 if curvature is None else 3, unit)


def _judge(
    remainder: Callable[[float], float], noise: float, expected: int, unit: float = 1.0
) -> Check:
    errors = np.full(len(_STEPS), math.nan)
    for index, t in enumerate(unit * _STEPS):
        try:
            errors[index] = remainder(t)
        except StepTooLongError:
            continue
    if np.isfinite(errors).sum() < 4:
        raise ValueError("nothing can be evaluated near x; choose a point inside the domain")
    # A wrong low-order term shows at the shortest steps that rounding leaves readable.
    readable = np.flatnonzero(errors > noise)[-6:]
    order = math.inf
    if len(readable) > 1:
        slopes = np.diff(np.log(errors[readable])) / np.diff(np.log(_STEPS[readable]))
        order = float(np.median(slopes))
    return Check(order > expected - 0.3, order, expected, unit * _STEPS, errors)
