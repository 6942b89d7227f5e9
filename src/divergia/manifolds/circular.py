"""Circular functions for formulas. In a kernel they are polynomials, so that loops vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from divergia._core import scalar
from divergia._core.arrays import Array, namespace
from divergia._core.compilation import FORMULA_OPTIONS, formula

SIN_SERIES = tuple((-1) ** j / math.factorial(2 * j + 1) for j in range(9))
_COS_SERIES = tuple((-1) ** j / math.factorial(2 * j) for j in range(9))
ATAN_SERIES = tuple((-1) ** j / (2 * j + 1) for j in range(9))
_ATAN_TAIL = tuple((-1) ** j / (2 * j + 1) for j in range(9, 18))
# pi/2 in three parts; the first two are short, so their products with a count of turns are exact.
_RIGHT_ANGLE_HIGH = math.ldexp(round(math.ldexp(math.pi, 31)), -32)
_RIGHT_ANGLE_MIDDLE = math.pi / 2 - _RIGHT_ANGLE_HIGH
_RIGHT_ANGLE_LOW = math.cos(math.pi / 2)
_TAN_EIGHTH = math.sqrt(2) - 1


@formula
def series(z: Array, c: Any) -> Array:
    """Return the polynomial with the nine coefficients `c`."""
    tail = c[4] + z * (c[5] + z * (c[6] + z * (c[7] + z * c[8])))
    return c[0] + z * (c[1] + z * (c[2] + z * (c[3] + z * tail)))


@formula
def _sin_and_cos(x: float) -> tuple[Any, Any]:
    turns = np.floor(x * (2 / math.pi) + 0.5)
    rest = x - turns * _RIGHT_ANGLE_HIGH - turns * _RIGHT_ANGLE_MIDDLE - turns * _RIGHT_ANGLE_LOW
    # An angle beyond 1e15 has no digits left, but its sine must still be a sine.
    rest = scalar.maximum(scalar.minimum(rest, 0.8), -0.8)
    sine, cosine = rest * series(rest * rest, SIN_SERIES), series(rest * rest, _COS_SERIES)
    quarter = turns - 4.0 * np.floor(turns / 4.0)
    odd, sign = (quarter == 1.0) | (quarter == 3.0), scalar.where(quarter >= 2.0, -1.0, 1.0)
    return sign * scalar.where(odd, cosine, sine), sign * scalar.where(odd, -sine, cosine)


def _in_kernels(compiled: Callable[..., Any]) -> Callable[..., Callable[[Array], Array]]:
    def register(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        overload(function, jit_options=FORMULA_OPTIONS, strict=False)(lambda x: compiled)
        return function

    return register


def _scalar_tan(x: float) -> Any:
    sine, cosine = _sin_and_cos(x)
    return sine / cosine


def _scalar_atan(x: float) -> Any:
    # Measured from the nearest of 0, pi/4 and pi/2, the tangent is at most tan(pi/8).
    low, high = x <= _TAN_EIGHTH, x * _TAN_EIGHTH > 1.0
    top = scalar.where(low, x, scalar.where(high, -1.0, x - 1.0))
    t = top / scalar.where(low, 1.0, scalar.where(high, x, x + 1.0))
    z = t * t
    ratio = series(z, ATAN_SERIES) + z**9 * series(z, _ATAN_TAIL)
    return scalar.where(low, 0.0, scalar.where(high, math.pi / 2, math.pi / 4)) + t * ratio


def _scalar_sinh(x: float) -> Any:
    grown = scalar.expm1(x)
    return 0.5 * (grown + grown / (grown + 1.0))


@_in_kernels(lambda x: _sin_and_cos(x)[0])
def sin(x: Array) -> Array:
    return namespace(x).sin(x)


@_in_kernels(_scalar_tan)
def tan(x: Array) -> Array:
    return namespace(x).tan(x)


@_in_kernels(_scalar_atan)
def atan(x: Array) -> Array:
    """Return the arctangent of x >= 0."""
    return namespace(x).atan(x)


@_in_kernels(_scalar_sinh)
def sinh(x: Array) -> Array:
    """Return the hyperbolic sine of x >= 0."""
    return namespace(x).sinh(x)
