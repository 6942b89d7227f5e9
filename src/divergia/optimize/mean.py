"""The Frechet mean."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_single_precision
from divergia._core.validation import (
    as_count,
    as_floats,
    as_number,
    check_memory,
    check_nonnegative,
)
from divergia.manifolds import Manifold
from divergia.optimize.driver import MinimizeResult, solve
from divergia.optimize.objective import Linear, Objective
from divergia.optimize.problem import Point, Problem, Space, check_manifold

_COPIES = 4


def frechet_mean(
    points: Array,
    weights: Array = None,
    *,
    manifold: Manifold,
    x0: Array = None,
    tol: float = 1e-8,
    max_iter: int = 200,
    strict: bool = True,
) -> MinimizeResult:
    """Minimise sum_i w_i dist(x, points[i])^2 / 2, with the weights scaled to sum to 1.

    The mean is unique where curvature is never positive. Elsewhere this is a local minimum, which
    is the global one for points that are close together. Tensors give a tensor with no gradient.

    Parameters
    ----------
    points : array of shape (count, *manifold.shape)
    weights : array of shape (count,), optional
    x0 : array, optional
        The start; by default a cheap average of the points.
    tol : float
        The gradient norm at which to stop, times the points' root-mean-square distance from the
        start where that is below 1. Without positive curvature it bounds the distance to the mean.
        It is raised to ten times the distance that rounding moves a point, if that is more: about
        1e-15 times the condition number for SPD matrices.

    Examples
    --------
    >>> from divergia.manifolds import SPD
    >>> frechet_mean([np.eye(2), np.diag([4, 9])], manifold=SPD(2)).x.round(8)
    array([[2., 0.],
           [0., 3.]])
    """
    check_manifold(manifold)
    tol, max_iter = as_number(tol, "tol", at_least=0), as_count(max_iter, "max_iter", at_least=0)
    size = math.prod(getattr(points, "shape", ()))
    check_memory(8 * _COPIES * size, "the mean of these points", "average a sample of them")
    given = manifold.check_point(points, "points")
    stack = as_floats(given, "points")
    if stack.ndim != len(manifold.shape) + 1 or not len(stack):
        raise ValueError(f"points must be a stack of one or more points, got shape {stack.shape}")
    shares = np.ones(len(stack)) if weights is None else as_floats(weights, "weights")
    if shares.shape != stack.shape[:1]:
        raise ValueError(f"weights must have shape {stack.shape[:1]}, got {shares.shape}")
    check_nonnegative(shares, "weights")
    if not shares.any():
        raise ValueError("weights must not all be 0")
    if not shares.all():
        stack, shares = stack[shares > 0], shares[shares > 0]
    shares = shares / shares.max()
    shares /= shares.sum()
    geometry = manifold.unchecked()
    if is_single_precision(given):
        stack = geometry.project_point(stack)
    space = Space(manifold, geometry.rough_mean(stack, shares) if x0 is None else x0)
    if space.x0.shape != stack.shape[1:]:
        raise ValueError(f"x0 must have shape {stack.shape[1:]}, got {space.x0.shape}")
    spread = _Spread(space, given, stack, shares)
    problem = _MeanProblem(spread, space)
    grain = _grain(space, spread.eps)
    wanted = tol * min(1.0, (2 * problem.start.fun) ** 0.5)
    problem.target = max(wanted, min(tol, 100 * grain), 10 * grain)
    if spread.hessian is not None:
        return solve(problem, "newton", {"forcing": 1e-4}, tol, max_iter, None, strict)
    return solve(problem, "lbfgs", {"first_step": 1.0}, tol, max_iter, None, strict)


def _grain(space: Space, eps: float) -> float:
    """Return how far, in the metric, rounding its entries moves the start."""
    x = space.x0
    error = eps * x * np.random.default_rng(0).choice([-1, 1], x.shape)
    return space.norm(x, space.geometry.project(x, error))


class _Spread(Objective):
    """The cost. It keeps the Riemannian Hessian of the last point evaluated, if there is one."""

    def __init__(self, space: Space, like: Array, points: Floats, weights: Floats) -> None:
        super().__init__(lambda x: space.geometry.spread(x, points, weights), like, True)
        self.space, self.eps = space, float(np.finfo(np.float64).eps)

    def evaluate(self, x: Floats) -> tuple[float, Callable[[], Floats]]:
        self.nfev = self.njev = self.nfev + 1
        # The last Hessian holds arrays as large as the data; let them go first.
        self.hessian: Any = None
        with np.errstate(over="ignore", invalid="ignore"):
            value, grad, self.hessian = self.fun(x)
        if self.nfev == 1 and not math.isfinite(value):
            raise ValueError("the squared distances between points and the start overflow")
        self.x, self.grad = x, grad
        return value, lambda: self.space.flat(x, grad)

    def hessian_at(self, x: Floats) -> Linear:
        if x is not self.x:
            self.evaluate(x)

        def product(v: Floats) -> Array:
            self.nhev += 1
            return self.hessian(v)

        return product


class _MeanProblem(Problem):
    """Uses Riemannian derivatives as they come: a round trip by the metric would lose digits."""

    objective: _Spread

    def evaluate(self, x: Floats) -> Point:
        point = super().evaluate(x)
        point.grad = self.space.geometry.project(x, self.objective.grad)
        return point

    def noise(self, point: Point) -> float:
        # Small eigenvalues blur the cost by more than eps, and these slopes can be trusted.
        return super().noise(point) + 1e-8 * point.fun

    def hessian_at(self, point: Point) -> Linear:
        return self.objective.hessian_at(point.x)
