"""Newton and trust-region methods, which apply the Hessian and never form it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.validation import as_number
from divergia.optimize.line_search import search
from divergia.optimize.problem import Point, Problem


class ModelStep(NamedTuple):
    """A step, the fall in cost that the quadratic model promises, and whether it was cut short."""

    v: Floats
    promised: float
    truncated: bool


def newton(problem: Problem, *, forcing: float = 0.1) -> Iterator[Point]:
    """Newton's method with a line search. Its systems are solved to `forcing` or better."""
    point, forcing = problem.start, as_number(forcing, "forcing", above=0)
    while True:
        direction = _minimize_model(problem, point, math.inf, forcing).v
        step = search(problem, point, direction, 1.0) if direction.any() else None
        step = step or search(problem, point, -point.grad, 1 / point.grad_norm)
        if step is None:
            return
        point = step.point
        yield point


def trust_region(
    problem: Problem, *, radius: float | None = None, forcing: float = 0.3
) -> Iterator[Point]:
    """The Riemannian trust-region method of Absil, Baker and Gallivan, 2007.

    The first radius is by default half the manifold's longest step, or 1 if it has none.
    """
    point, space = problem.start, problem.space
    if radius is None:
        longest = space.longest_multiple(point.x, point.grad) * point.grad_norm
        radius = longest / 2 if longest < math.inf else 1.0
    radius, forcing = as_number(radius, "radius", above=0), as_number(forcing, "forcing", above=0)
    lowest = point.fun
    while True:
        v, promised, truncated = _minimize_model(problem, point, radius, forcing)
        slope = space.inner(point.x, point.grad, v)
        share = min(1.0, space.longest_multiple(point.x, v))
        # Backing off along a rejected step is cheaper than solving the model again.
        for _ in range(30):
            expected = -share * slope + share**2 * (promised + slope)
            trial = problem.step(point, share * v)
            # Rises that each hide in rounding must not add up.
            usable = trial and expected > 0 and trial.fun <= lowest + problem.noise(point)
            ratio = _fall(problem, point, trial, share * v) / expected if trial and usable else 0.0
            if ratio > 0.1:
                break
            share /= 4
        if trial is None or not ratio > 0.1:
            return
        if share < 1 or ratio < 0.25:
            radius = share * space.norm(point.x, v) / (2 if ratio < 0.25 else 1)
        elif truncated and ratio > 0.75:
            radius *= 2
        point, lowest = trial, min(lowest, trial.fun)
        yield point


def _fall(problem: Problem, point: Point, trial: Point, v: Floats) -> float:
    """Return the fall in cost: by the trapezoid rule on the slopes, once rounding hides it."""
    if abs(point.fun - trial.fun) > problem.noise(point):
        return point.fun - trial.fun
    inner, carried = problem.space.inner, problem.carry(point, trial, v)
    return -(inner(point.x, point.grad, v) + inner(trial.x, trial.grad, carried)) / 2


def _minimize_model(problem: Problem, point: Point, radius: float, forcing: float) -> ModelStep:
    """Run conjugate gradients until the radius, negative curvature or a small enough residual."""
    x, space, hessian = point.x, problem.space, problem.hessian_at(point)
    progress = point.grad_norm / problem.start.grad_norm
    # Asking for quadratic convergence would have a cost with symmetries resolve its null space.
    enough = point.grad_norm * min(forcing, math.sqrt(progress))
    # Accuracy beyond the target is wasted, and so is a step that stops just short of it.
    enough = problem.target / 2 if enough < 10 * problem.target else enough
    enough = max(enough, 1e-13 * point.grad_norm)
    # While each product gains about a digit, that is cheaper than another outer iteration.
    ample = min(enough, max(enough / 30, problem.target / 2))
    v, residual, direction = np.zeros_like(x), point.grad, -point.grad
    rr = dd = point.grad_norm**2
    vv = vd = promised = 0.0
    for _ in range(2 * x.size + 10):
        image = hessian(direction)
        curvature = space.inner(x, direction, image)
        if not math.isfinite(curvature):
            raise ValueError("hessp returned NaN or an infinity")
        t = rr / curvature if curvature > 0 else math.inf
        if t == math.inf or vv + t * (2 * vd + t * dd) >= radius * radius:
            if radius < math.inf:
                t = (math.sqrt(vd * vd + dd * (radius * radius - vv)) - vd) / dd
                v, promised = v + t * direction, promised + t * (rr - t * curvature / 2)
            return ModelStep(v, promised, True)
        v += t * direction
        residual = residual + t * image
        promised, vv, last = promised + t * rr / 2, vv + t * (2 * vd + t * dd), rr
        rr = space.inner(x, residual, residual)
        if rr <= (ample if rr < last / 36 else enough) ** 2:
            break
        beta = rr / last
        direction = beta * direction - residual
        vd, dd = beta * (vd + t * dd), rr + beta * beta * dd
    return ModelStep(v, promised, False)
