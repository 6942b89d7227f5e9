"""The link between a plan and its reduced cost, exp_(2-q), in the forms that the passes use.

Throughout, bend = q - 1.
"""

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import formula


@formula
def tail(xp: Namespace, x: Array, bend: float) -> tuple[Array, Array, Array]:
    """Return u = exp_(2-q)(-x), its slope u^(2-q), and u^q, for bend != 0 and x short of a pole."""
    base = 1.0 - bend * x
    inside = (base > 0.0) & (base < 1e300)
    base = xp.where(inside, base, 1.0)
    inverse = 1.0 / base
    # What rounding took from the base matters near q = 1, where the power is huge.
    exponent = (xp.log_positive(base) - (bend * x + (base - 1.0)) * inverse) * (1.0 / bend)
    u = xp.where(inside, xp.exp_bounded(exponent), 0.0)
    return u, u * inverse, u * base
