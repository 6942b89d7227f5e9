"""Methods that need only the gradient. Each yields its iterates, and ends if it is stuck."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.validation import as_count, as_number, check_memory
from divergia.optimize.line_search import search
from divergia.optimize.problem import Point, Problem
from divergia.optimize.rules import AdamSettings, AdamState, adam_step, momentum_step


def gradient_descent(problem: Problem) -> Iterator[Point]:
    """Steepest descent, each search starting from the Barzilai-Borwein step."""
    point, inner = problem.start, problem.space.inner
    multiple = 1 / point.grad_norm
    while step := search(problem, point, -point.grad, multiple):
        point, change = step.point, step.point.grad + step.direction
        rise = inner(point.x, step.direction, change)
        multiple = step.multiple * (rise / inner(point.x, change, change) if rise > 0 else 2)
        yield point


def conjugate_gradient(problem: Problem) -> Iterator[Point]:
    """Nonlinear conjugate gradients, with the hybrid of Hestenes-Stiefel and Dai-Yuan."""
    point, inner = problem.start, problem.space.inner
    direction, multiple, steepest = -point.grad, 1 / point.grad_norm, True
    while True:
        step = search(problem, point, direction, multiple, flatness=0.1)
        if step is None:
            if steepest:
                return
            direction, steepest = -point.grad, True
            continue
        yield step.point
        last_slope = inner(point.x, point.grad, direction)
        change = step.point.grad - problem.carry(point, step.point, point.grad)
        point = step.point
        rise = inner(point.x, step.direction, change)
        top = min(inner(point.x, point.grad, change), point.grad_norm**2)
        steepest = not (rise > 0 and top > 0)
        direction = -point.grad if steepest else top / rise * step.direction - point.grad
        slope = inner(point.x, point.grad, direction)
        multiple = step.multiple * (min(last_slope / slope, 2) if slope < 0 else 1)


def lbfgs(
    problem: Problem, *, memory: int = 10, first_step: float | None = None
) -> Iterator[Point]:
    """Limited-memory BFGS. `first_step` multiplies the first gradient; by default to length 1."""
    memory, space, point = as_count(memory, "memory"), problem.space, problem.start
    scale = (
        1 / point.grad_norm if first_step is None else as_number(first_step, "first_step", above=0)
    )
    job, advice = f"L-BFGS with memory={memory}", "lower memory, or use method='cg'"
    check_memory((2 if space.manifold.embedded else 8) * memory * point.x.nbytes, job, advice)
    # A ring of steps and their changes of gradient, and the slots in use from oldest to newest.
    pairs, rises = np.zeros((memory, 2, *point.x.shape)), np.empty(memory)
    slots: list[int] = []
    while True:
        direction = -scale * point.grad
        if slots:
            covectors = space.flat(point.x, pairs)
            image = _inverse_hessian(pairs, covectors, rises, slots, scale, point.grad)
            direction = space.geometry.project(point.x, -image)
        step = search(problem, point, direction, 1.0)
        if step is None:
            if not slots:
                return
            slots = []
            continue
        yield step.point
        moved = step.multiple * step.direction
        change = step.point.grad - problem.carry(point, step.point, point.grad)
        # Within a Euclidean space the pairs can stay as they are, and the direction be projected.
        if slots and not space.manifold.embedded:
            pairs = problem.carry(point, step.point, pairs)
        point = step.point
        rise = space.inner(point.x, moved, change)
        if rise > 0:
            slot = slots.pop(0) if len(slots) == memory else len(slots)
            slots.append(slot)
            pairs[slot, 0], pairs[slot, 1], rises[slot] = moved, change, rise
            scale = rise / space.inner(point.x, change, change)


def _inverse_hessian(
    pairs: Floats, covectors: Floats, rises: Floats, slots: list[int], scale: float, grad: Floats
) -> Array:
    """Apply the BFGS inverse to `grad` by the two-loop recursion."""
    image, shares = grad.copy(), {}
    for slot in reversed(slots):
        shares[slot] = np.vdot(covectors[slot, 0], image) / rises[slot]
        image -= shares[slot] * pairs[slot, 1]
    image *= scale
    for slot in slots:
        image += (shares[slot] - np.vdot(covectors[slot, 1], image) / rises[slot]) * pairs[slot, 0]
    return image


def adam(
    problem: Problem,
    *,
    lr: float = 0.01,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    amsgrad: bool = False,
) -> Iterator[Point]:
    """Riemannian Adam."""
    if np.shape(betas) != (2,):
        raise ValueError(f"betas must be two numbers, got {betas!r}")
    first, second = (_as_decay(beta, "each of betas") for beta in betas)
    lr, eps = as_number(lr, "lr", above=0), as_number(eps, "eps", above=0)
    settings = AdamSettings(lr, first, second, eps, bool(amsgrad))
    point, state = problem.start, AdamState(0.0, 0.0, 0.0)
    for count in itertools.count(1):
        x, state = adam_step(problem.space.geometry, point.x, point.grad, state, count, settings)
        point = _land(problem, x)
        yield point


def momentum_descent(
    problem: Problem, *, lr: float = 0.01, momentum: float = 0.9, nesterov: bool = False
) -> Iterator[Point]:
    """Descent at a fixed rate, with momentum."""
    lr, momentum = as_number(lr, "lr", above=0), _as_decay(momentum, "momentum")
    point, velocity, geometry = problem.start, 0.0, problem.space.geometry
    while True:
        x, velocity = momentum_step(geometry, point.x, point.grad, velocity, lr, momentum, nesterov)
        point = _land(problem, x)
        yield point


def _as_decay(value: float, name: str) -> float:
    decay = as_number(value, name, at_least=0)
    if decay >= 1:
        raise ValueError(f"{name} must be less than 1, got {decay:g}")
    return decay


def _land(problem: Problem, x: Floats) -> Point:
    point = problem.at(x)
    if point is None or not math.isfinite(point.grad_norm):
        raise ValueError("fun returned NaN or overflowed after a step; check it, or lower lr")
    return point
