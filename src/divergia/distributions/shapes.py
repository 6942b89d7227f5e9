"""Newton's method for the shapes of gamma and Dirichlet laws with given mean logarithms."""

import math

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.compilation import kernel, lean_kernel, loop
from divergia._core.errors import ConvergenceError
from divergia.distributions.entrywise import entrywise
from divergia.distributions.stirling import slope_and_curvature

_MOST_STEPS = 200


def gamma_shape(spread: Array) -> Array:
    """Solve log(shape) - digamma(shape) = spread, for positive spreads."""
    return entrywise(_gamma_shapes, 20.0, spread)


@lean_kernel
def _gamma_shapes(start: int, stop: int, shapes: Floats, spreads: Floats) -> None:
    # This start is within 1.5%, from where four steps in 1 / shape reach full accuracy.
    for i in range(np.uint64(start), np.uint64(stop)):
        root = math.hypot(spreads[i] + 3, math.sqrt(12 * spreads[i]))
        shapes[i] = (3 + (9 + 18 * spreads[i]) / (root + spreads[i])) / (12 * spreads[i])
    for _ in range(4):
        for i in range(np.uint64(start), np.uint64(stop)):
            slope, curvature = slope_and_curvature(shapes[i])
            shapes[i] = 1 / (1 / shapes[i] + (slope + spreads[i]) / curvature)


def concentrations(log_centre: Floats, spread: Array) -> Array:
    """Solve digamma(alpha) - digamma(sum alpha) = log_centre - spread. The centre sums to 1."""
    rows = np.array(log_centre, order="C").reshape(-1, log_centre.shape[-1])
    alpha = np.empty(rows.shape)
    if not _solve_rows(rows, np.array(spread, dtype=np.float64).ravel(), alpha):
        raise ConvergenceError("found no concentrations with these mean logarithms", alpha)
    return alpha.reshape(log_centre.shape)


@kernel
def _solve_rows(log_centres: Floats, spreads: Floats, alpha: Floats) -> bool:
    solved = True
    for i in range(len(spreads)):
        solved &= _solve_row(log_centres[i], spreads[i], alpha[i])
    return solved


@loop
def _solve_row(log_centre: Floats, spread: float, alpha: Floats) -> bool:
    """Move the total and the tilts log(alpha / (total centre)).

    In them the equations do not cancel however large the total, and a step has a closed form.
    """
    size = len(alpha)
    total = (size - 1) / (2 * spread)
    tilts, drifts, couplings = np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        digamma = slope_and_curvature(total)[0] + math.log(total) + log_centre[k] - spread
        start = math.exp(digamma) + 0.5 if digamma > -2.22 else -1 / (digamma + np.euler_gamma)
        tilts[k] = math.log(start / total) - log_centre[k]
    for _ in range(_MOST_STEPS):
        total_slope, total_curvature = slope_and_curvature(total)
        excess, response = 0.0, 0.0
        for k in range(size):
            centre, share = math.exp(log_centre[k]), math.exp(log_centre[k] + tilts[k])
            slope, curvature = slope_and_curvature(total * share)
            bend = curvature / (total * share)
            drifts[k] = (tilts[k] + slope - total_slope + spread) / (1 + bend)
            couplings[k] = (bend - total_curvature / total) / (1 + bend)
            excess += centre * math.expm1(tilts[k]) if tilts[k] < 1 else share - centre
            excess -= share * drifts[k]
            response += share * couplings[k]
        growth = min(max(excess / response, -1.0), 1.0)
        total *= math.exp(growth)
        settled = abs(growth) < 1e-7
        for k in range(size):
            change = drifts[k] + couplings[k] * growth
            tilts[k] -= min(max(change, -2.0), 2.0)
            alpha[k] = total * math.exp(log_centre[k] + tilts[k])
            settled &= abs(change) < 1e-7
        if settled:
            return True
    return False
