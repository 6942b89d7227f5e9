"""The q-deformed logarithm and exponential, and the stable pieces that they are made of.

The `xp` formulas run on NumPy arrays, on torch tensors and inside kernels. They check nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, Namespace, namespace
from divergia._core.compilation import formula
from divergia._core.validation import as_number, refuse_where
from divergia.deformed.operands import in_double, in_precision_of

_LOG_2 = math.log(2.0)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(15, 1, -1))


def log_q(x: Array, q: float) -> Array:
    """Return (x**(1 - q) - 1) / (1 - q) for x >= 0, which is log(x) at q = 1.

    At x = 0 it is -1 / (1 - q) for q < 1, and -inf otherwise. Its derivative is x**-q.

    Examples
    --------
    >>> float(log_q(4.0, 0.5))
    2.0
    """
    return _entrywise(_log_q, x, "x", q, least=0.0, rule="must be non-negative")


def exp_q(u: Array, q: float) -> Array:
    """Return (1 + (1 - q) u)**(1 / (1 - q)), the inverse of `log_q`, which is exp(u) at q = 1.

    Where the bracket is not positive it is 0 for q < 1, and +inf for q > 1.

    Examples
    --------
    >>> exp_q([2.0, -3.0], 0.5)
    array([4., 0.])
    """
    return _entrywise(_exp_q, u, "u", q, least=-math.inf, rule="must hold no NaN")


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


def _log_q(xp: Namespace, x: Array, q: float) -> Array:
    if q == 1:
        return xp.log(x)
    # The plain formula cancels only near x**(1 - q) = 1. Elsewhere autograd does better with it:
    # through expm1 it would lose a small power, and through the logarithm meet 0 * inf at x = 0.
    close = abs((1 - q) * xp.log(x)) < 1
    near = box_cox(xp, xp.log(xp.where(close, x, 1.0)), 1 - q)
    return xp.where(close, near, (xp.where(close, 1.0, x) ** (1 - q) - 1) / (1 - q))


def _exp_q(xp: Namespace, u: Array, q: float) -> Array:
    return xp.exp(box_cox_inverse(xp, u, 1 - q))


def _entrywise(
    function: Callable[..., Array], value: Array, name: str, q: float, *, least: float, rule: str
) -> Array:
    """Check `value`, apply `function` in float64, and return to the precision of `value`."""
    array = in_double(value, name)
    refuse_where(~(array >= least), array, name, rule)
    with np.errstate(divide="ignore", over="ignore"):
        return in_precision_of(function(namespace(value), array, as_number(q, "q")), value)
