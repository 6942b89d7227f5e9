"""Powers inside a kernel, with no branch on data and no library call, so that loops vectorise.

exp(p log x) would lose as many ulps as p log x is large. Here the binary exponent of x is
multiplied by p exactly, and only the logarithm of the mantissa is rounded.
"""

import math
from typing import Any

from divergia._core import scalar
from divergia._core.compilation import formula
from divergia._core.scalar import (
    ROUNDER,
    SQRT_HALF_BITS,
    from_bits,
    power_of_two,
    reduce_exponent,
    to_bits,
)

_LOG_2 = math.log(2.0)
# Without these low bits, a float's product with any binary exponent is exact.
_LEADING_BITS = -(1 << 13)


@formula
def power_and_log(x: float, power: float) -> tuple[Any, Any]:
    """Return x**power and (x**power - 1) / power, which is log(x) at power 0, for x >= 0."""
    x = scalar.abs(x)
    if power == 0:
        return 1.0, scalar.log(x)
    if power == 1:
        return x, x - 1
    if power == 2:
        return x * x, (x - 1) / 2 * (x + 1)
    if power == 0.5:
        root = scalar.sqrt(x)
        return root, scalar.where(x < math.inf, (x - 1) / (root + 1) * 2, x)
    if power == -0.5:
        root = scalar.sqrt(x)
        return 1 / root, scalar.where(x < math.inf, (x - 1) / (root + x) * 2, 2.0)
    if power == -1:
        return 1 / x, scalar.where(x < math.inf, (x - 1) / x, 1.0)
    return _any_power(x, power, 0.0, 0.0)


@formula
def shifted(lead_power: float, lead_log: float, rest: float, power: float) -> Any:
    """Return exp_q(log_q(lead) + rest), given `power_and_log` of the lead.

    A small lead**power, which its log_q has rounded away, is kept.
    """
    u = lead_log + rest
    if power == 0:
        return scalar.exp(u)
    small, rounded = lead_power < 0.5, 1 + power * u
    bracket = scalar.maximum(scalar.where(small, lead_power + power * rest, rounded), 0.0)
    if power == 1:
        return bracket
    if power == 0.5:
        return bracket * bracket
    if power == -0.5:
        return (1 / bracket) * (1 / bracket)
    if power == -1:
        return 1 / bracket
    # Near q = 1, what adding 1 has rounded off is the answer's leading digits.
    matters = (lead_power >= 0.5) & (rounded > 0) & (rounded < 2.0**53)
    lost = scalar.where(matters, (power * u - (rounded - 1)) / rounded, 0.0)
    # A bracket that overflows may have a root that does not.
    vast = bracket == math.inf
    bracket = scalar.where(vast, power * (u * 2.0**-512), bracket)
    return _any_power(bracket, 1 / power, scalar.where(vast, 512.0, 0.0), lost)[0]


@formula
def _any_power(x: float, power: float, octaves: float, lost: float) -> tuple[Any, Any]:
    """Return `power_and_log` of x 2**octaves exp(lost), for a power other than 0."""
    subnormal = x < 2.0**-1022
    bits = to_bits(scalar.where(subnormal, x * 2.0**54, x))
    exponent = (bits - SQRT_HALF_BITS) >> 52
    k = from_bits(to_bits(ROUNDER) + exponent) - ROUNDER + scalar.where(subnormal, -54.0, octaves)
    logs = scalar.log_positive(from_bits(bits - (exponent << 52))) + lost
    logs = scalar.where(x > 0, scalar.where(x < math.inf, logs, x), -math.inf)

    # The answer is 2**n (1 + excess).
    leading = from_bits(to_bits(power) & _LEADING_BITS)
    whole = leading * k + ROUNDER
    fraction = (leading * k - (whole - ROUNDER)) + (power - leading) * k
    n, excess = reduce_exponent(fraction * _LOG_2 + power * logs)
    size = power * (k * _LOG_2 + logs)
    in_range = scalar.abs(size) < 1300
    beyond = scalar.where(size > 0, 2000, -2000)
    n = scalar.where(in_range, n + to_bits(whole) - to_bits(ROUNDER), beyond)
    first, second, inverse = power_of_two(n >> 1), power_of_two(n - (n >> 1)), 1 / power
    scale, half_way = first * second, scalar.where(in_range, 1 + excess, 1.0) * first
    near = (scale * excess + (scale - 1)) * inverse
    far = half_way * inverse * scalar.where(size < 1300, second, math.inf) - inverse
    return half_way * second, scalar.where(scalar.abs(size) < 30, near, far)
