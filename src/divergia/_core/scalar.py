"""The `xp` that formulas receive inside a kernel: float64 functions with no branch and no call.

Numba leaves exp and log as library calls, which stop a loop from vectorising. These are
polynomials that inline, so the loop around them runs on whole vector registers.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from divergia._core.compilation import formula, instruction

inf = math.inf
nan = math.nan

# ln 2 in two parts; the first has 32 bits, so its product with an exponent is exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2.0), 32)), -32)
_LN2_LOW = -4.2009150726810846e-11
_LOG2_E = 1 / math.log(2.0)
# Adding this rounds to an integer, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2.0**52
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022
_EXP_EVEN = tuple(1 / math.factorial(k) for k in range(2, 14, 2))
_EXP_ODD = tuple(1 / math.factorial(k) for k in range(3, 15, 2))
_ATANH_EVEN = tuple(2 / k for k in range(3, 23, 4))
_ATANH_ODD = tuple(2 / k for k in range(5, 25, 4))


@instruction
def where(context: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """Select without branching."""
    common = context.unify_types(chosen, other)
    return common(types.boolean, common, common), lambda _, builder, __, args: builder.select(*args)


@instruction
def to_bits(context: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(64))

    return types.int64(types.float64), emit


@instruction
def from_bits(context: Any, bits: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), emit


@instruction
def lowest_bit(context: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 1))

    return types.int64(types.int64), emit


def _reducer(name: str) -> Any:
    """Wrap an LLVM minimum or maximum, promised no NaN so that a running one vectorises."""

    def reduce(context: Any, x: Any, y: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            kind = args[0].type
            callee = builder.module.declare_intrinsic(
                name, [kind], ir.FunctionType(kind, [kind] * 2)
            )
            return builder.call(callee, args, fastmath=("nnan", "nsz"))

        common = context.unify_types(x, y)
        return common(common, common), emit

    return intrinsic(reduce)


# For reductions over floats that hold no NaN; `maximum` and `minimum` are for formulas.
running_max = _reducer("llvm.maxnum")
running_min = _reducer("llvm.minnum")


@formula
def maximum(x: float, y: float) -> Any:
    """Return the larger; a NaN in `x` comes through."""
    return where(x < y, y, x)


@formula
def minimum(x: float, y: float) -> Any:
    """Return the smaller; a NaN in `x` comes through."""
    return where(x > y, y, x)


@formula
def abs(x: float) -> float:
    return math.fabs(x)


@formula
def sqrt(x: float) -> float:
    return math.sqrt(x)


@formula
def isfinite(x: float) -> bool:
    return math.fabs(x) < inf


@formula
def reduce_exponent(x: float) -> tuple[int, float]:
    """Return k and e with exp(x) = 2**k (1 + e)."""
    shifted = x * _LOG2_E + ROUNDER
    k = shifted - ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    # Even and odd powers form two short chains, which overlap in the pipeline.
    z, c, d = r * r, _EXP_EVEN, _EXP_ODD
    even = c[0] + z * (c[1] + z * (c[2] + z * (c[3] + z * (c[4] + z * c[5]))))
    odd = d[0] + z * (d[1] + z * (d[2] + z * (d[3] + z * (d[4] + z * d[5]))))
    return to_bits(shifted) - to_bits(ROUNDER), r + z * (even + r * odd)


@formula
def power_of_two(k: int) -> Any:
    return from_bits((k + 1023) << 52)


@formula
def exp(x: float) -> Any:
    k, excess = reduce_exponent(minimum(maximum(x, -746.0), 710.0))
    # Two factors reach the subnormals and infinity, which one exponent field cannot.
    half = k >> 1
    return (1.0 + excess) * power_of_two(half) * power_of_two(k - half)


@formula
def exp_bounded(x: float) -> Any:
    """Return exp(x), but 0 below -600 and exp(600) above 600.

    It is cheaper than `exp`, and keeps slow subnormals out of the products that follow.
    """
    k, excess = reduce_exponent(minimum(x, 600.0))
    scale = power_of_two(k)
    return where(x < -600.0, 0.0, scale + scale * excess)


@formula
def expm1(x: float) -> Any:
    k, excess = reduce_exponent(minimum(maximum(x, -40.0), 710.0))
    half_scale = power_of_two(k - 1)
    return where(k == 0, excess, 2.0 * (half_scale * excess + (half_scale - 0.5)))


@formula
def _log_normal(x: float, extra_exponent: float, correction: float) -> Any:
    """Return log(x) + extra_exponent log(2) + correction, for a normal positive x."""
    exponent = (to_bits(x) - SQRT_HALF_BITS) >> 52
    f = from_bits(to_bits(x) - (exponent << 52)) - 1.0
    # Before AVX-512 there is no vector conversion from int64, so go through the bits.
    k = from_bits(to_bits(ROUNDER) + exponent) - ROUNDER + extra_exponent
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the leading term exact.
    s = f / (2.0 + f)
    z = s * s
    w, c, d = z * z, _ATANH_EVEN, _ATANH_ODD
    even = c[0] + w * (c[1] + w * (c[2] + w * (c[3] + w * c[4])))
    odd = d[0] + w * (d[1] + w * (d[2] + w * (d[3] + w * d[4])))
    return k * _LN2_HIGH + (f - (s * (f - z * (even + z * odd)) - (k * _LN2_LOW + correction)))


@formula
def _log_at_edges(x: float, inside: float) -> Any:
    return where(x > 0.0, where(x < inf, inside, inf), where(x == 0.0, -inf, nan))


@formula
def log(x: float) -> Any:
    subnormal = x < _SMALLEST_NORMAL
    scaled = where(subnormal, x * 2.0**54, x)
    return _log_at_edges(x, _log_normal(scaled, where(subnormal, -54.0, 0.0), 0.0))


@formula
def log_positive(x: float) -> Any:
    """Return log(x) for a finite x above 1e-307, sooner than `log`. Anything else is garbage."""
    return _log_normal(x, 0.0, 0.0)


@formula
def log1p(x: float) -> Any:
    whole = 1.0 + x
    lost = x - (whole - 1.0)
    return _log_at_edges(whole, _log_normal(whole, 0.0, lost / whole))
