"""The stable pieces that q-deformed functions are made of, here and in other packages.

The `xp` formulas run on NumPy arrays, on torch tensors and inside kernels. They check nothing.
"""

import math

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import formula

_LOG_2 = math.log(2.0)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(15, 1, -1))


@formula
def box_cox(xp: Namespace, log_x: Array, power: float) -> Array:
    """Return (x**power - 1) / power from log(x), with its limit log(x) at power 0."""
    if power == 0:
        return log_x
    return xp.expm1(power * log_x) / power


@formula
def box_cox_inverse(xp: Namespace, y: Array, power: float) -> Array:
    """Return the log(x) that `box_cox` maps to y, and -inf / power past the end of its range."""
    if power == 0:
        return y
    outside = power * y <= -1
    return xp.where(outside, -xp.inf, xp.log1p(xp.where(outside, 0.0, power * y))) / power


@formula
def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Evaluate by Horner's rule; the highest power comes first."""
    total = 0.0 * x
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@formula
def exp_excess(xp: Namespace, t: Array) -> Array:
    """Return exp(t) - 1 - t to full relative accuracy, for finite t."""
    close = xp.abs(t) < 0.5
    step = xp.where(close, t, 0.0)
    return xp.where(close, step * step * polynomial(_EXP_SERIES, step), xp.expm1(t) - t)


@formula
def log_ratio(xp: Namespace, p: Array, q: Array) -> Array:
    """Return log(p / q) to full relative accuracy, for p, q >= 0. It is 0 where both are 0."""
    rising = p >= q
    empty = (p == 0) & (q == 0)
    large = xp.where(empty, 1.0, xp.where(rising, p, q))
    small = xp.where(empty, 1.0, xp.where(rising, q, p))
    span = log_span(xp, large, small)
    return xp.where(rising, span, -span)


@formula
def log_span(xp: Namespace, large: Array, small: Array) -> Array:
    """Return log(large / small) to full relative accuracy, for large >= small and large > 0."""
    # Two exact rescalings bring any quotient of floats into range, for less than a logarithm.
    vast = large > small * 2.0**1000
    small = xp.where(vast, small * 2.0**900, small)
    vaster = large > small * 2.0**1000
    small = xp.where(vaster, small * 2.0**900, small)
    # The difference of close arguments is exact, whereas their quotient is rounded.
    span = xp.log1p((large - small) / small)
    return xp.where(vaster, span + 1800 * _LOG_2, xp.where(vast, span + 900 * _LOG_2, span))
