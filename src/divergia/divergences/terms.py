"""One coordinate's share of each separable divergence, for arrays and compiled scalars alike.

A term is a NamedTuple of parameters with a method `value(xp, p, q)`. Kernels take it as an
argument and call `term_value`, so its class selects the formula and the disk cache still holds.
"""

import math
from typing import Any, NamedTuple, Protocol

from numba.extending import overload

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import FORMULA_OPTIONS, formula
from divergia._core.scalar import log_positive
from divergia.deformed import box_cox, log_ratio, log_span, polynomial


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

    A vectorised loop pays for both sides of a branch. So a part that is not needed, as for KL,
    is None, which changes the type, and Numba compiles that part away.
    """

    # None stands for 0.
    a: float | None
    b: float
    scale: float
    swapped: bool
    # The largest of the three monomials is max(p, q)**k (min(p, q) / max(p, q))**l. These are k,
    # then l if the first argument is the larger and if it is the smaller. None stands for 1, 0, 0.
    monomials: tuple[float, float, float] | None
    # The term over its largest monomial where p is 0, and where q is.
    at_zero: tuple[float, float]
    # The same near p = q, as a series in steepness * log(p / q).
    steepness: float
    series: tuple[float, ...]

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        rising = (q > p) if self.swapped else (p > q)
        large = xp.where(p == q, 1.0, xp.maximum(p, q))
        small = xp.where((p == 0) | (q == 0) | (p == q), large, xp.minimum(p, q))
        span = log_span(xp, large, small)
        # Everything is divided by the largest monomial, so that nothing overflows on the way.
        weight, far = _bracket(xp, rising, span, small / large, (large - small) / large, self.a)
        # That difference cancels near p = q.
        close = self.steepness * span < 0.5
        step = xp.where(close, xp.where(rising, span, -span), 0.0)
        near = weight * step * step * polynomial(self.series, self.steepness * step)
        share = xp.where(close, near, far * (1 / self.b))
        share = xp.where(p == 0, self.at_zero[0], xp.where(q == 0, self.at_zero[1], share))
        share = xp.where(p == q, 0.0, self.scale * share)
        return _times_monomial(xp, share, rising, large, span, self.monomials)


@formula
def _bracket(
    xp: Namespace, rising: Array, span: Array, ratio: Array, drop: Array, a: float | None
) -> tuple[Array, Array]:
    """Return q and p - q - q ((p / q)**a - 1) / a, each over the largest of p, q, p**a q**b."""
    weight = xp.where(rising, ratio, 1.0)
    if a is None:
        return weight, xp.where(rising, drop - ratio * span, span - drop)
    if a > 0:
        bend = box_cox(xp, xp.where(rising, xp.where(span < 700, span, 700.0), -span), a)
        return weight, xp.where(rising, drop, -drop) - weight * bend
    bend = box_cox(xp, span, a)
    weight = xp.where(rising, ratio, 1 + a * bend)
    return weight, xp.where(rising, drop - weight * bend, bend - weight * drop)


@formula
def _times_monomial(
    xp: Namespace, share: Array, rising: Array, large: Array, span: Array, powers: Any
) -> Array:
    if powers is None:
        return large * share
    log_monomial = powers[0] * xp.log(large) - xp.where(rising, powers[1] * span, powers[2] * span)
    # The monomial may overflow although the product does not.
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
    rising_power = 0.0 if swapped else shift
    falling_power = min(a, 0.0) + (shift if swapped else 0.0)
    # The coefficient of log(p / q)**k is (1 + a + ... + a**(k - 2)) / k!.
    steepness = max(1.0, abs(a))
    series, partial_sum = [], 0.0
    for k in range(2, 16):
        partial_sum = partial_sum / steepness + (a / steepness) ** (k - 2)
        series.append(partial_sum / math.factorial(k))
    return PowerTerm(
        a=a or None,
        b=b,
        scale=scale,
        swapped=swapped,
        monomials=None if shift == 0 and a >= 0 else (1 + shift, rising_power, falling_power),
        at_zero=(at_p_zero, at_q_zero),
        steepness=steepness,
        series=tuple(reversed(series)),
    )


class _PowerRatio(NamedTuple):
    power: float

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return box_cox(xp, log_ratio(xp, p, q), self.power)


class _LogRatio(NamedTuple):
    power: float

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return log_ratio(xp, p, q)


class _PlainRatio(NamedTuple):
    power: float

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return (p - q) / xp.where((p == 0) & (q == 0), 1.0, q)


def ratio_term(power: float) -> Term:
    """Return the term ((p / q)**power - 1) / power: log(p / q) at power 0, and 0 at p = q = 0."""
    return (_LogRatio if power == 0 else _PlainRatio if power == 1 else _PowerRatio)(power)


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


# With t = (p - q) / (p + q), a KL term is (p - q) t + p t**3 times this series in t**2.
_KL_SERIES = tuple(2 / k for k in range(27, 1, -2))


class KLTerm(NamedTuple):
    """The `PowerTerm` of KL, for kernels only. Its series need not wait for its logarithm."""

    series: tuple[float, ...] = _KL_SERIES

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        unit = xp.where(p + q < xp.inf, 1.0, 0.5)
        t = unit * (p - q) / (unit * p + unit * q)
        near = (p - q) * t + p * (t * t * t * polynomial(self.series, t * t))
        # Exact rescaling keeps a vast ratio finite. At a minute one, the value rounds to q.
        vast = p > q * 2.0**1000
        ratio = xp.where(vast, p * 2.0**-550, p) / xp.where(vast, q * 2.0**550, q)
        far = p * (log_positive(ratio) + xp.where(vast, 1100 * math.log(2) - 1, -1.0)) + q
        far = xp.where(q == 0, xp.where(p == 0, 0.0, xp.inf), xp.where(ratio < 1e-300, q, far))
        return xp.where(xp.abs(t) < 0.25, near, far)


class HellingerTerm(NamedTuple):
    """scale (sqrt(p) - sqrt(q))**2, which needs no logarithm."""

    scale: float = 0.5

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        # Subtracting close roots loses digits, whereas p - q is exact there.
        gap = (p - q) / xp.where(p == q, 1.0, xp.sqrt(p) + xp.sqrt(q))
        return self.scale * gap * gap


class JeffreysTerm(NamedTuple):
    """scale (p - q) log(p / q)."""

    scale: float = 1.0

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.scale * (p - q) * log_ratio(xp, p, q)


class SquareTerm(NamedTuple):
    """scale (p - q)**2."""

    scale: float = 1.0

    def value(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.scale * (p - q) * (p - q)
