"""Preconditioned conjugate gradients, with the vector work fused."""

from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    deflation: Floats,
    x: Floats,
    residual: Floats,
    goal: float,
    budget: int,
) -> bool:
    """Improve `x` and its `residual` in place, for the matrix `multiply` - deflation deflation'.

    Returns whether the residual's L1 norm reached `goal` within `budget` steps.
    """
    direction, alignment = np.zeros(len(x)), np.inf
    for _ in range(budget):
        alignment = _turn(direction, precondition(residual), residual, alignment)
        size = _advance(x, residual, direction, multiply(direction), deflation, alignment)
        if not size > goal:
            return size <= goal
    return False


@lean_kernel
def _turn(direction: Floats, guess: Floats, residual: Floats, previous: float) -> float:
    alignment = 0.0
    for j in range(len(guess)):
        alignment += guess[j] * residual[j]
    for j in range(len(guess)):
        direction[j] = guess[j] + alignment / previous * direction[j]
    return alignment


@lean_kernel
def _advance(
    x: Floats,
    residual: Floats,
    direction: Floats,
    image: Floats,
    deflation: Floats,
    alignment: float,
) -> float:
    """Step to the minimum along `direction`; return the residual's norm, or NaN at a breakdown."""
    along, curvature, size = 0.0, 0.0, 0.0
    for j in range(len(x)):
        along += deflation[j] * direction[j]
        curvature += image[j] * direction[j]
    curvature -= along * along
    if not (curvature > 0 and alignment > 0):
        return np.nan
    step = alignment / curvature
    for j in range(len(x)):
        x[j] += step * direction[j]
        residual[j] -= step * (image[j] - along * deflation[j])
        size += abs(residual[j])
    return size
