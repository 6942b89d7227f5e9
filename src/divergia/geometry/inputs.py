"""The checks that the functions of this package share."""

from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_single_precision, is_tensor, to_numpy
from divergia._core.validation import as_floats, check_choice, check_nonnegative
from divergia.divergences import Divergence, Symmetrized, as_divergence
from divergia.divergences.flat import SIDES
from divergia.divergences.spd_domain import SPD

NO_WEIGHT = "weights must not all be 0"


def as_sided(divergence: Divergence | str, side: str) -> Divergence:
    check_choice(side, "side", SIDES)
    return as_divergence(divergence)


def without_doubling(divergence: Divergence) -> tuple[Divergence, float]:
    """Undo the symmetrising of a symmetric divergence. Return it, and the factor that it gained."""
    times = 1.0
    while isinstance(divergence, Symmetrized) and divergence.base.symmetric:
        divergence, times = divergence.base, 2 * times
    return divergence, times


def as_points(divergence: Divergence, points: Array, name: str) -> Floats:
    """Return points of the divergence's domain, with any leading axes, as a NumPy array."""
    checked: Floats = divergence.validate(to_numpy(points) if is_tensor(points) else points, name)
    if divergence.domain == SPD and checked.diagonal(0, -2, -1).min(initial=1.0) < 1e-290:
        raise ValueError(f"{name} must be rescaled: its matrices are too small to be inverted")
    return checked


def as_point(divergence: Divergence, point: Array, name: str) -> Floats:
    checked = as_points(divergence, point, name)
    if checked.ndim != divergence.domain.ndim:
        raise ValueError(f"{name} must be a single point, but its shape is {checked.shape}")
    return checked


def as_stack(divergence: Divergence, points: Array, name: str) -> Floats:
    stack = as_points(divergence, points, name)
    check_stack_shape(divergence, stack.shape, name)
    return stack


def check_stack_shape(divergence: Divergence, shape: tuple[int, ...], name: str) -> None:
    if len(shape) != divergence.domain.ndim + 1 or not shape[0]:
        raise ValueError(
            f"{name} must hold one or more points along the first of {divergence.domain.ndim + 1} "
            f"axes, but its shape is {shape}"
        )


def as_amounts(values: Array, count: int, name: str) -> Floats:
    """Return one finite non-negative number for each of `count` points."""
    amounts = as_floats(values, name)
    check_amounts_shape(amounts.shape, count, name)
    check_nonnegative(amounts, name)
    return amounts


def check_amounts_shape(shape: tuple[int, ...], count: int, name: str) -> None:
    if shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one a point, got {shape}")


def weighted_stack(stack: Floats, weights: Array | None) -> tuple[Floats, Floats]:
    """Drop the points of weight 0, and scale the other weights to sum to 1."""
    if weights is None:
        return stack, np.full(len(stack), 1 / len(stack))
    shares = as_amounts(weights, len(stack), "weights")
    if not shares.any():
        raise ValueError(NO_WEIGHT)
    shares = shares / shares.max()
    shares /= shares.sum()
    return (stack, shares) if shares.all() else (stack[shares > 0], shares[shares > 0])


def cast_like(answer: Floats, given: Array) -> Any:
    return answer.astype(np.float32 if is_single_precision(given) else np.float64, copy=False)
