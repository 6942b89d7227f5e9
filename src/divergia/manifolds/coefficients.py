"""The maps of the stereographic space of curvature k, as scalar functions of dot products.

Every map returns a combination of its vector arguments, so only the coefficients are written
here. They run on NumPy, on torch (k may be a tensor) and, with `xp=scalar`, inside a kernel.
`xx` is |x|^2, `xv` is <x, v>, and so on. For two points, e = y - x: forms in e do not cancel
when the points are close.
"""

from divergia._core.arrays import Array, Namespace
from divergia._core.compilation import formula
from divergia.manifolds.elementary import atan_ratio, tan_ratio


@formula
def conformal_factor(k: Array, xx: Array) -> Array:
    """Return lambda, by which the metric stretches lengths at x."""
    return 2.0 / (1.0 + k * xx)


@formula
def exp_coefficients(
    xp: Namespace, k: Array, xx: Array, xv: Array, vv: Array
) -> tuple[Array, Array]:
    """Return a and b with exp_x(v) = x + a x + b v."""
    room = 1.0 + k * xx
    # The step is the Mobius sum of x and h = c v.
    c = tan_ratio(xp, k * vv / (room * room)) / room
    along = (1.0 - k * c * xv) ** 2
    denominator = along + (k * c) ** 2 * (xx * vv - xv * xv)
    # The second term is never negative, except by rounding.
    b = room * c / xp.where(denominator > 0.5 * along, denominator, along)
    return -k * c * vv * b, b


@formula
def separation(k: Array, xx: Array, yy: Array, ee: Array) -> Array:
    """Return n = 1 + 2 k <x, y> + k^2 |x|^2 |y|^2, which is 0 only at antipodes."""
    return (1.0 + k * xx) * (1.0 + k * yy) - k * ee


@formula
def is_opposite(k: Array, ee: Array, n: Array) -> Array:
    """Say whether y is so near the antipode of x that `separation` has cancelled."""
    return n < 0.01 * k * ee


@formula
def antipodal_miss(k: Array, xx: Array, x: Array, y: Array) -> Array:
    """Return the entries of a vector whose squared length, n |x|^2, keeps its digits there."""
    return x + k * xx * y


@formula
def difference_coefficients(k: Array, xx: Array, ee: Array, n: Array) -> tuple[Array, Array]:
    """Return a and b with (-x) (+) y = a x + b e."""
    return k * ee / n, (1.0 + k * xx) / n


@formula
def arc_ratio(xp: Namespace, k: Array, xx: Array, yy: Array, ee: Array, n: Array) -> Array:
    """Return dist(x, y) over 2 |(-x) (+) y|."""
    return atan_ratio(xp, k * ee / n, (1.0 + k * xx) * (1.0 + k * yy) / n)


@formula
def squared_distance(xp: Namespace, k: Array, xx: Array, yy: Array, ee: Array, n: Array) -> Array:
    """Return dist(x, y)^2, given n from `separation`."""
    return 4.0 * ee / n * arc_ratio(xp, k, xx, yy, ee, n) ** 2


@formula
def log_coefficients(
    xp: Namespace, k: Array, xx: Array, yy: Array, ee: Array, n: Array
) -> tuple[Array, Array]:
    """Return a and b with log_x(y) = a x + b e."""
    a, b = difference_coefficients(k, xx, ee, n)
    stretch = (1.0 + k * xx) * arc_ratio(xp, k, xx, yy, ee, n)
    return stretch * a, stretch * b


@formula
def transport_coefficients(
    k: Array, xx: Array, yy: Array, xe: Array, ee: Array, xw: Array, ew: Array, n: Array
) -> tuple[Array, Array, Array]:
    """Return a, b and c such that w, carried in parallel from x to y, is a x + b e + c w."""
    room = 1.0 + k * xx
    # The gyration is the rotation w + 2 (cosine W w + W W w)/n, with W w = k (xw e - ew x).
    cosine = room + k * xe
    c = (1.0 + k * yy) / room
    turn = 2.0 * k * c / n
    a = -turn * (cosine * ew + k * (xw * ee - ew * xe))
    b = turn * (cosine * xw + k * (xw * xe - ew * xx))
    return a, b, c


@formula
def pull_back_factor(xp: Namespace, k: Array, xx: Array, margin: float) -> Array:
    """Return the factor, at most 1, that brings x within 1 - margin of the ball's radius."""
    excess = -k * xx / (1.0 - margin) ** 2
    return 1.0 / xp.sqrt(xp.where(excess <= 1.0, 1.0, excess))
