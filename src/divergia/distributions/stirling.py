"""The gamma function without its leading terms: G(a) = log Gamma(a) - a log(a) + a.

Densities, divergences and likelihood equations written in G do not cancel for large shapes.
"""

import math
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats
from divergia._core.compilation import formula, lean_kernel
from divergia._core.threads import map_blocks
from divergia.deformed import log_span, polynomial
from divergia.distributions.entrywise import entrywise, spread

# From here on, Stirling's series with these Bernoulli numbers B_2, B_4, ... is exact to rounding.
_SERIES_FROM = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ORDERS = range(2 * len(_BERNOULLI), 0, -2)
_CURVATURE_SERIES = _BERNOULLI[::-1]
_SLOPE_SERIES = tuple(b / k for b, k in zip(_CURVATURE_SERIES, _ORDERS, strict=True))
_VALUE_SERIES = tuple(b / (k - 1) for b, k in zip(_SLOPE_SERIES, _ORDERS, strict=True))
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TINY = 1e-300
_LOG_2 = math.log(2.0)
# Parameters are repeated up to this length, which fills the vector registers.
_PERIOD = 512


def remainder(a: Array) -> Array:
    """Return G(a), which is convex, and about log(2 pi / a) / 2 for large a."""
    return entrywise(_values, 4.0, a)


def remainder_slope(a: Array) -> Array:
    """Return G'(a) = digamma(a) - log(a), which is negative."""
    return entrywise(_slopes, 4.0, a)


def remainder_curvature(a: Array) -> Array:
    """Return a**2 G''(a) = a**2 trigamma(a) - a, which falls from 1 to 1/2."""
    return entrywise(_curvatures, 3.0, a)


@lean_kernel
def _values(start: int, stop: int, out: Floats, a: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = _value(a[i])


@lean_kernel
def _slopes(start: int, stop: int, out: Floats, a: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = slope_and_curvature(a[i])[0]


@lean_kernel
def _curvatures(start: int, stop: int, out: Floats, a: Floats) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = slope_and_curvature(a[i])[1]


@formula
def _climb(a: float) -> tuple[Any, Any, Any, Any]:
    """Step up by 1 to where the series holds, in a fixed number of turns so that loops vectorise.

    Return that top; and over the steps x strictly between, the sums of 1 / x and of 1 / x**2, and
    the product of e x / top.
    """
    steps = scalar.maximum(np.ceil(_SERIES_FROM - a), 0.0)
    top, reciprocals, squares, product = a + steps, 0.0, 0.0, 1.0
    for k in range(1, _SERIES_FROM):
        reciprocal = scalar.where(k < steps, 1 / (a + k), 0.0)
        reciprocals, squares = reciprocals + reciprocal, squares + reciprocal * reciprocal
        product *= scalar.where(k < steps, (a + k) * math.e / top, 1.0)
    return top, reciprocals, squares, product


@formula
def _value(a: float) -> Any:
    top, _, _, product = _climb(a)
    series = polynomial(_VALUE_SERIES, (1 / top) * (1 / top)) / top
    at_top = scalar.log(2 * math.pi / top / (product * product)) / 2 + series
    return at_top + scalar.where(top > a, (a + 1) * log_span(scalar, top, a) - 1, 0.0)


@formula
def slope_and_curvature(a: float) -> tuple[Any, Any]:
    """Return G'(a) and a**2 G''(a) for a positive number."""
    top, reciprocals, squares, _ = _climb(a)
    inverse, share = 1 / top, a / top
    slope = -(0.5 + polynomial(_SLOPE_SERIES, inverse * inverse) * inverse) * inverse
    curvature = 0.5 + polynomial(_CURVATURE_SERIES, inverse * inverse) * inverse
    low_slope = slope + log_span(scalar, top, a) - (reciprocals + 1 / a)
    low_curvature = 1 + a * a * squares + share * share * (curvature + top) - a
    return scalar.where(top > a, low_slope, slope), scalar.where(top > a, low_curvature, curvature)


def remainder_divergence(b: Array, a: Array, step: Array) -> Array:
    """Return G(b) - G(a) - G'(a) step, where `step` is b - a, known to full accuracy."""
    values = np.array(remainder(b) - remainder(a) - remainder_slope(a) * step)
    close = abs(step) < a / 4
    if close.any():
        # The same as an integral of G'' along the step, in which nothing cancels.
        t = (_NODES + 1) / 2
        starts, steps = (spread(x, close.shape)[close.ravel(), None] for x in (a, step))
        places = starts + steps * t
        integrand = remainder_curvature(places) * (steps / places) ** 2
        values[close] = integrand @ (_WEIGHTS * (1 - t) / 2)
    return values


def gamma_log_kernel(x: Array, shape: Array, mean: Array) -> Array:
    """Return the log-density of the gamma law with this shape and mean, less that at its mean."""
    out = np.empty(np.broadcast(x, shape, mean).shape)
    if out.size:
        stack = out.shape[out.ndim - np.broadcast(shape, mean).ndim :]
        period = (math.ceil(min(out.size, _PERIOD) / math.prod(stack)), *stack)
        period = period[1:] if period[0] == 1 else period
        arrays = spread(x, out.shape), spread(shape, period), spread(mean, period)
        map_blocks(_gamma_log_kernels, out.size, 1.0, out.reshape(-1), *arrays)
    return out


@lean_kernel
def _gamma_log_kernels(
    start: int, stop: int, out: Floats, x: Floats, shapes: Floats, means: Floats
) -> None:
    for begin in range(start - start % len(shapes), stop, len(shapes)):
        first, last = max(start - begin, 0), min(stop - begin, len(shapes))
        for k in range(np.uint64(first), np.uint64(last)):
            i = np.uint64(begin) + k
            out[i] = _gamma_log_kernel(x[i], shapes[k], means[k])


@formula
def _gamma_log_kernel(x: float, shape: float, mean: float) -> Any:
    ratio = x / mean
    # A ratio beyond the range of floats is taken again, from arguments rescaled exactly.
    tiny, vast = (ratio < _TINY) & (x > 0), ratio == math.inf
    lift = scalar.where(tiny, 2.0**550, scalar.where(vast, 2.0**-550, 1.0))
    lifted = (x * lift) / (mean / lift)
    logs = scalar.log(lifted) + scalar.where(tiny, -1100, scalar.where(vast, 1100, 0.0)) * _LOG_2
    value = (shape - 1) * logs - scalar.where(vast, shape / mean * x, shape * (ratio - 1))
    edge = scalar.where((x == 0) & (shape == 1), 1.0, -math.inf)
    return scalar.where(value == value, value, edge)


def gamma_log_level(shape: Array, mean: Array) -> Array:
    """Return the log-density of the gamma law with this shape and mean, at its mean."""
    return -remainder(shape) - np.log(mean)


def log_gamma_draws(rng: np.random.Generator, shape: Array, size: tuple[int, ...]) -> Array:
    """Return logarithms of gamma variates, which for a small shape would underflow themselves."""
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape
