"""The Tsallis and Renyi entropies, and escort distributions."""

import math

import numpy as np

from divergia._core.arrays import Array, is_single_precision, namespace
from divergia._core.validation import as_number, check_nonnegative, refuse_where
from divergia.deformed.elementary import box_cox
from divergia.deformed.operands import axis_last, in_double, in_precision_of


def tsallis_entropy(p: Array, q: float, *, axis: int = -1) -> Array:
    """Return (1 - sum_i p_i**q) / (q - 1) for q >= 0, which is Shannon's entropy at q = 1.

    `p` must sum to 1 along `axis`. Zeros add nothing, and have slope +inf for 0 < q <= 1.

    Examples
    --------
    >>> float(tsallis_entropy([0.5, 0.5, 0.0], 2))
    0.5
    """
    q, given = as_number(q, "q", at_least=0), _distributions(p, axis)
    return in_precision_of(_tsallis(_unit_sum(given), q) + _steep_edge(given, q), p)


def renyi_entropy(p: Array, alpha: float, *, axis: int = -1) -> Array:
    """Return log(sum_i p_i**alpha) / (1 - alpha), for 0 <= alpha <= inf.

    It is the log of the support's size at 0, Shannon's entropy at 1, and -log(max p) at inf.
    `p` must sum to 1 along `axis`.

    Examples
    --------
    >>> round(float(renyi_entropy([0.25, 0.25, 0.25, 0.25], 3)), 6)
    1.386294
    """
    xp, given = namespace(p), _distributions(p, axis)
    rows = _unit_sum(given)
    top = xp.max(rows, axis=-1)
    if isinstance(alpha, float | np.floating) and alpha == math.inf:
        return in_precision_of(0.0 - xp.log(top), p)
    alpha = as_number(alpha, "alpha", at_least=0)
    entropy = _tsallis(rows, alpha)
    if alpha != 1:
        # The sum of powers, less 1. It keeps its digits near alpha = 1, and loses them near -1.
        excess = (1 - alpha) * entropy
        close = excess > -0.5
        entropy = xp.log1p(xp.where(close, excess, 0.0)) / (1 - alpha)
        if alpha > 1:
            log_sum = xp.log(((rows / top[..., None]) ** alpha).sum(-1))
            far = log_sum / (1 - alpha) + alpha / (1 - alpha) * xp.log(top)
            entropy = xp.where(close, entropy, far)
    return in_precision_of(entropy + _steep_edge(given, alpha), p)


def escort(p: Array, q: float, *, axis: int = -1) -> Array:
    """Return p**q / sum(p**q) along `axis`, for non-negative weights of any total.

    At q = 0 it is uniform on the support. For q < 0 the weights must be positive.

    Examples
    --------
    >>> escort([1.0, 2.0, 0.0], 2)
    array([0.2, 0.8, 0. ])
    """
    q, xp, rows = as_number(q, "q"), namespace(p), _weights(p, axis)
    top = xp.max(rows, axis=-1)
    refuse_where(top == 0, top, "max(p)", "must be positive")
    if q < 0:
        array = xp.moveaxis(rows, -1, axis)
        refuse_where(array == 0, array, "p", "must be positive for q < 0")
        powers = (xp.min(rows, axis=-1, keepdims=True) / rows) ** -q
    elif q < 1:
        # The quotient could underflow where its power does not.
        powers = rows**q / top[..., None] ** q * (rows > 0 if q == 0 else 1)
    else:
        powers = (rows / top[..., None]) ** q
    return in_precision_of(xp.moveaxis(_unit_sum(powers), -1, axis), p)


def _weights(p: Array, axis: int) -> Array:
    array = in_double(p, "p")
    check_nonnegative(array, "p")
    rows = axis_last(array, "p", axis)
    if rows.shape[-1] == 0:
        raise ValueError(f"p must have an entry along axis {axis}, but has shape {array.shape}")
    return rows


def _distributions(p: Array, axis: int) -> Array:
    rows = _weights(p, axis)
    with np.errstate(over="ignore"):
        totals = rows.sum(-1)
    tolerance = math.sqrt(np.finfo(np.float32 if is_single_precision(p) else np.float64).eps)
    rule = "must be 0: divide p by its total"
    refuse_where(abs(totals - 1) > tolerance, totals - 1, "(sum(p) - 1)", rule)
    return rows


def _unit_sum(rows: Array) -> Array:
    return rows / rows.sum(-1)[..., None]


def _tsallis(rows: Array, q: float) -> Array:
    xp, zero = namespace(rows), rows == 0
    p = xp.where(zero, 1.0, rows)
    # Each form of (p - p**q) / (q - 1) takes a positive power of p, which cannot overflow.
    terms = -(p if q >= 1 else p**q) * box_cox(xp, xp.log(p), abs(q - 1))
    return xp.where(zero, rows / (q - 1) if q > 1 else 0.0, terms).sum(-1)


def _steep_edge(rows: Array, q: float) -> Array:
    """Return 0, in a form that gives autograd the entropy's infinite slope at each zero."""
    if not (0 < q <= 1 and getattr(rows, "requires_grad", False)):
        return 0.0
    from divergia.deformed.autograd import steep_zero

    return steep_zero(rows)
