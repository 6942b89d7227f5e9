"""The gamma function without its leading terms: G(a) = log Gamma(a) - a log(a) + a.

Densities, divergences and likelihood equations written in G do not cancel for large shapes.
"""

import math

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.compilation import formula, kernel
from divergia.deformed import polynomial

# From here on, Stirling's series with these Bernoulli numbers B_2, B_4, ... is exact to rounding.
_SERIES_FROM = 12.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ORDERS = range(2 * len(_BERNOULLI), 0, -2)
_CURVATURE_SERIES = _BERNOULLI[::-1]
_SLOPE_SERIES = tuple(b / k for b, k in zip(_CURVATURE_SERIES, _ORDERS, strict=True))
_VALUE_SERIES = tuple(b / (k - 1) for b, k in zip(_SLOPE_SERIES, _ORDERS, strict=True))
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TINY = 1e-300


def remainder(a: Array) -> Array:
    """Return G(a), which is convex, and about log(2 pi / a) / 2 for large a."""
    return _entrywise(a, 0)


def remainder_slope(a: Array) -> Array:
    """Return G'(a) = digamma(a) - log(a), which is negative."""
    return _entrywise(a, 1)


def remainder_curvature(a: Array) -> Array:
    """Return a**2 G''(a) = a**2 trigamma(a) - a, which falls from 1 to 1/2."""
    return _entrywise(a, 2)


def _entrywise(a: Array, order: int) -> Array:
    values = np.array(a, dtype=np.float64, order="C")
    _overwrite(values.reshape(-1), order)
    return values[()]


@kernel
def _overwrite(values: Floats, order: int) -> None:
    for k, a in enumerate(values):
        if not a > 0:
            values[k] = math.nan
        elif order > 0:
            values[k] = slope_and_curvature(a)[order - 1]
        elif a < _SERIES_FROM:
            values[k] = math.lgamma(a) - a * math.log(a) + a
        else:
            values[k] = math.log(2 * math.pi / a) / 2 + polynomial(_VALUE_SERIES, 1 / a / a) / a


@formula
def slope_and_curvature(a: float) -> tuple[float, float]:
    """Return G'(a) and a**2 G''(a) for a positive number, climbing to where the series holds."""
    top, reciprocals, squares = a, 0.0, 0.0
    while 0 < top < _SERIES_FROM:
        reciprocals += 1 / top
        squares += (a / top) ** 2
        top += 1
    slope = -(0.5 + polynomial(_SLOPE_SERIES, 1 / top / top) / top) / top
    curvature = 0.5 + polynomial(_CURVATURE_SERIES, 1 / top / top) / top
    if top == a:
        return slope, curvature
    return slope + math.log(top / a) - reciprocals, squares + (a / top) ** 2 * (curvature + top) - a


def remainder_divergence(b: Array, a: Array, step: Array) -> Array:
    """Return G(b) - G(a) - G'(a) step, where `step` is b - a, known to full accuracy."""
    b, a, step = np.broadcast_arrays(b, a, step)
    values = np.array(remainder(b) - remainder(a) - remainder_slope(a) * step)
    close = abs(step) < a / 4
    if close.any():
        # The same as an integral of G'' along the step, in which nothing cancels.
        t = (_NODES + 1) / 2
        places = a[close][:, None] + step[close][:, None] * t
        integrand = remainder_curvature(places) * (step[close][:, None] / places) ** 2
        values[close] = integrand @ (_WEIGHTS * (1 - t) / 2)
    return values


def gamma_log_kernel(x: Array, shape: Array, mean: Array) -> Array:
    """Return the log-density of the gamma law with this shape and mean, less that at its mean."""
    ratio = x / mean
    logs = np.log(ratio)
    if ratio.size == 0 or (ratio.min() > _TINY and ratio.max() < math.inf):
        return (shape - 1) * logs - shape * (ratio - 1)
    logs = np.where((ratio > _TINY) & (ratio < math.inf), logs, np.log(x) - np.log(mean))
    values = (shape - 1) * logs - shape * (ratio - 1)
    return np.where(np.isnan(values), np.where((x == 0) & (shape == 1), 1.0, -np.inf), values)


def gamma_log_level(shape: Array, mean: Array) -> Array:
    """Return the log-density of the gamma law with this shape and mean, at its mean."""
    return -remainder(shape) - np.log(mean)


def log_gamma_draws(rng: np.random.Generator, shape: Array, size: tuple[int, ...]) -> Array:
    """Return logarithms of gamma variates, which for a small shape would underflow themselves."""
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape
