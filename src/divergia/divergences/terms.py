"""One coordinate's share of each separable divergence, for arrays and compiled scalars alike.

A term is a NamedTuple of parameters with a method `value(xp, p, q)`. Kernels take it as an
argument and call `term_value`, so its class selects the formula and the disk cache still holds.
"""

import math
from typing import Any, NamedTuple, Protocol

from numba.extending import overload

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import FORMULA_OPTIONS
from divergia._core.scalar import log_positive
from divergia.deformed import box_cox, log_ratio, polynomial


class Term(Protocol):
    """A function of one coordinate of each of two points."""

    def value(self, xp: Namespace, p: Array, q: Array) -> Array: ...


def term_value(self: Term, xp: Namespace, p: Array, q: Array) -> Array:
    """Return `self.value(xp, p, q)`, in the one spelling that kernels can compile too."""
    return self.value(xp, p, q)


@overload(term_value, jit_options=FORMULA_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _select_formula(self: Any, xp: Any, p: Any, q: Any) -> Any:
    return self.instance_class.value


class PowerTerm(NamedTuple):
    """scale q**shift (a p + b q - p**a q**b) / (a b), where a + b = 1.

    With shift 0 this is the alpha family, and with a = 1 + shift the beta family. Build one
    with `power_term`, which exchanges the roles of p and q if need be, so that a <= 1/2.
    """

    a: float
    b: float
    scale: float
    swapped: bool
    # Whether the largest of the three monomials is always max(p, q).
    linear: bool
    # Otherwise its powers of max(p, q) and min(p, q), as the first argument is larger or smaller.
    rising_powers: tuple[float, float]
    falling_powers: tuple[float, float]
    # The term over its largest monomial where p is 0, and where q is.
    at_zero: tuple[float, float]
    # The same near p = q, as a series in steepness * log(p / q).
    steepness: float
    series: tuple[float, ...]

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        a = self.a
        rising = (q > p) if self.swapped else (p > q)
        large = xp.where(p == q, 1.0, xp.maximum(p, q))
        edge = (p == 0) | (q == 0)
        small = xp.where(edge | (p == q), large, xp.minimum(p, q))
        span = log_ratio(xp, large, small)
        drop = (large - small) / large

        # Everything is divided by the largest monomial, so that nothing overflows on the way.
        if a >= 0:
            bend = box_cox(xp, xp.where(rising, xp.where(span < 700, span, 700.0), -span), a)
            weight = xp.where(rising, small / large, 1.0)
            far = xp.where(rising, drop, -drop) - weight * bend
        else:
            bend = box_cox(xp, span, a)
            weight = xp.where(rising, small / large, 1 + a * bend)
            far = xp.where(rising, drop - weight * bend, bend - weight * drop)
        # That difference cancels near p = q.
        close = self.steepness * span < 0.5
        step = xp.where(close, xp.where(rising, span, -span), 0.0)
        near = weight * step * step * polynomial(self.series, self.steepness * step)
        share = xp.where(close, near, far * (1 / self.b))
        share = xp.where(p == 0, self.at_zero[0], xp.where(q == 0, self.at_zero[1], share))
        share = xp.where(p == q, 0.0, self.scale * share)
        if self.linear:
            return large * share

        log_large, log_small = xp.log(large), xp.log(small)
        up, down = self.rising_powers, self.falling_powers
        log_monomial = xp.where(
            rising, up[0] * log_large + up[1] * log_small, down[0] * log_large + down[1] * log_small
        )
        root = xp.exp(0.5 * log_monomial)
        return xp.where(share < xp.inf, root * share * root, share)


def power_term(a: float, b: float, *, shift: float = 0.0, scale: float = 1.0) -> PowerTerm:
    """Return the `PowerTerm` with these parameters. Give both a and b: 1 - a loses digits."""
    at_p_zero = 1 / a if a > 0 else math.inf
    if shift == 0:
        at_q_zero = 1 / b if b > 0 else math.inf
    else:
        at_q_zero = -1 / (a * b) if shift > 0 else math.inf
    swapped = a > 0.5
    if swapped:
        a, b = b, a
    falling = (1.0, 0.0) if a >= 0 else (b, a)
    rising_powers = (1 + shift, 0.0) if swapped else (1.0, shift)
    falling_powers = (
        (falling[0], falling[1] + shift) if swapped else (falling[0] + shift, falling[1])
    )
    # The coefficient of log(p / q)**k is (1 + a + ... + a**(k - 2)) / k!.
    steepness = max(1.0, abs(a))
    series, partial_sum = [], 0.0
    for k in range(2, 16):
        partial_sum = partial_sum / steepness + (a / steepness) ** (k - 2)
        series.append(partial_sum / math.factorial(k))
    return PowerTerm(
        a=a,
        b=b,
        scale=scale,
        swapped=swapped,
        linear=shift == 0 and a >= 0,
        rising_powers=rising_powers,
        falling_powers=falling_powers,
        at_zero=(at_p_zero, at_q_zero),
        steepness=steepness,
        series=tuple(reversed(series)),
    )


class RatioTerm(NamedTuple):
    """((p / q)**power - 1) / power, which is log(p / q) at power 0, and 0 where p = q = 0."""

    power: float

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        if self.power == 1:
            return (p - q) / xp.where((p == 0) & (q == 0), 1.0, q)
        return box_cox(xp, log_ratio(xp, p, q), self.power)


# With t = (p - q) / (p + q), a Jensen-Shannon term is (p - q) t / 2 times this series in t**2.
_JENSEN_SHANNON_SERIES = tuple(1 / (2 * k * (2 * k - 1)) for k in range(15, 0, -1))
_JENSEN_SHANNON_REACH = 0.4


class JensenShannonTerm(NamedTuple):
    """(p log(p / m) + q log(q / m)) / 2, where m = (p + q) / 2."""

    series: tuple[float, ...] = _JENSEN_SHANNON_SERIES

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        # Halve only a sum that overflows, since halving loses subnormals.
        unit = xp.where(p + q < xp.inf, 1.0, 0.5)
        total = xp.where(p == q, 1.0, unit * p + unit * q)
        t, rest = unit * xp.abs(p - q) / total, 2 * (unit * xp.minimum(p, q) / total)
        far = (1 + t) * xp.log(1 + t) + rest * xp.log(xp.where(rest > 0, rest, 1.0))
        near = 2 * t * t * polynomial(self.series, t * t)
        return total * (
            xp.where(t < _JENSEN_SHANNON_REACH, near, far) * xp.where(unit < 1, 0.5, 0.25)
        )


class CloseJensenShannonTerm(NamedTuple):
    """The series of `JensenShannonTerm` alone, which is much cheaper. Beyond its reach, NaN."""

    series: tuple[float, ...] = _JENSEN_SHANNON_SERIES

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        t = (p - q) / xp.where(p == q, 1.0, p + q)
        near = 0.5 * (p - q) * t * polynomial(self.series, t * t)
        return xp.where((xp.abs(t) < _JENSEN_SHANNON_REACH) & (p + q < xp.inf), near, xp.nan)


class JensenShannonSlope(NamedTuple):
    """The derivative of `JensenShannonTerm` in p: scale log(2 p / (p + q))."""

    scale: float = 0.5

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return -self.scale * xp.log1p((q - p) / xp.where((p == 0) & (q == 0), 1.0, 2 * p))


class MixtureTerm(NamedTuple):
    """scale (p + q) log(p + q), for a sum above 1e-307. It is for kernels only."""

    scale: float

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.scale * (p + q) * log_positive(p + q)


class SquareTerm(NamedTuple):
    """scale (p - q)**2."""

    scale: float = 1.0

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.scale * (p - q) * (p - q)
