"""The Tsallis and Renyi entropies, and escort distributions."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, is_remote, is_tensor, namespace
from divergia._core.validation import as_number, check_nonnegative, refuse_where
from divergia.deformed import passes
from divergia.deformed.elementary import box_cox
from divergia.deformed.log_exp import log_q
from divergia.deformed.operands import as_operand, as_rows, axis_back, in_precision_of

# No float raised to a power up to this size comes near overflowing.
_MILD_POWER = 0.9


class _Weights(NamedTuple):
    """Checked rows, with the greatest entry and the total of each."""

    rows: Array
    tops: Array
    totals: Array


def tsallis_entropy(p: Array, q: float, *, axis: int = -1) -> Array:
    """Return (1 - sum_i p_i**q) / (q - 1) for q >= 0, which is Shannon's entropy at q = 1.

    `p` must sum to 1 along `axis`. Zeros add nothing, and have slope +inf for 0 < q <= 1.

    Examples
    --------
    >>> float(tsallis_entropy([0.5, 0.5, 0.0], 2))
    0.5
    """
    q, given = as_number(q, "q", at_least=0), _distributions(p, axis)
    return in_precision_of(_steep_at_zeros(_tsallis(given, q), given.rows, q), p)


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
    peaks = given.tops / given.totals
    if isinstance(alpha, float | np.floating) and alpha == math.inf:
        return in_precision_of(0.0 - xp.log(peaks), p)
    alpha = as_number(alpha, "alpha", at_least=0)
    # A sum of powers below 1/2 needs a form of its own. Up to this order, no row has one.
    far = None
    if (alpha - 1) * math.log(given.rows.shape[-1]) > math.log(2):
        log_sums = xp.log(_power_sums(given, alpha))
        far = log_sums / (1 - alpha) + alpha / (1 - alpha) * xp.log(peaks)
        if (far > math.log(2) / (alpha - 1)).all():
            return in_precision_of(far, p)
    entropy = _tsallis(given, alpha)
    if alpha != 1:
        # The sum of powers, less 1. It keeps its digits near alpha = 1, and loses them near -1.
        excess = (1 - alpha) * entropy
        if far is None:
            entropy = xp.log1p(excess) / (1 - alpha)
        else:
            close = excess > -0.5
            entropy = xp.where(close, xp.log1p(xp.where(close, excess, 0.0)) / (1 - alpha), far)
    return in_precision_of(_steep_at_zeros(entropy, given.rows, alpha), p)


def escort(p: Array, q: float, *, axis: int = -1) -> Array:
    """Return p**q / sum(p**q) along `axis`, for non-negative weights of any total.

    At q = 0 it is uniform on the support. For q < 0 the weights must be positive.

    Examples
    --------
    >>> escort([1.0, 2.0, 0.0], 2)
    array([0.2, 0.8, 0. ])
    """
    q, (rows, tops, _) = as_number(q, "q"), _weights(p, axis)
    refuse_where(tops == 0, tops, "max(p)", "must be positive")
    leads = tops
    if q < 0:
        leads = rows.amin(-1) if is_tensor(rows) else passes.survey(rows)[0]
        if not leads.all():
            array = axis_back(rows, axis)
            refuse_where(array == 0, array, "p", "must be positive for q < 0")
    # A quotient could underflow where a mild power of it does not.
    scales = leads if abs(q) > _MILD_POWER else namespace(p).ones_like(leads)
    if is_tensor(rows):
        powers = (rows / scales[..., None]) ** q * (rows > 0 if q == 0 else 1)
        powers = powers / powers.sum(-1, keepdim=True)
    else:
        powers = np.empty(rows.shape)
        sums = passes.row_sums(rows, passes.POWER, q, scales=scales, terms=powers)
        passes.row_sums(powers, passes.POWER, 1.0, scales=sums, terms=powers)
    return in_precision_of(axis_back(powers, axis), p)


def _weights(p: Array, axis: int) -> _Weights:
    array = as_operand(p, "p")
    rows = as_rows(array, "p", axis)
    if is_tensor(rows):
        rows = rows.double()
        least, tops, totals = rows.detach().amin(-1), rows.amax(-1), rows.sum(-1)
    else:
        least, tops, totals = passes.survey(rows)
    if not ((least >= 0) & (totals < math.inf)).all():
        check_nonnegative(array, "p")
    return _Weights(rows, tops, totals)


def _distributions(p: Array, axis: int) -> _Weights:
    array = as_operand(p, "p")
    given, tolerance = _weights(array, axis), math.sqrt(namespace(p).finfo(array.dtype).eps)
    excess, rule = given.totals - 1, "must be 0: divide p by its total"
    refuse_where(abs(excess) > tolerance, excess, "(sum(p) - 1)", rule)
    return given


def _power_sums(given: _Weights, order: float) -> Array:
    """Sum the powers of each row over its greatest entry."""
    if is_tensor(given.rows):
        return ((given.rows / given.tops[..., None]) ** order).sum(-1)
    return passes.row_sums(given.rows, passes.POWER, order, scales=given.tops)


def _tsallis(given: _Weights, q: float) -> Array:
    sums = partial(passes.row_sums, term=passes.ENTROPY, order=q)
    if not is_tensor(given.rows):
        return sums(given.rows, scales=given.totals)
    rows = given.rows / given.totals[..., None]
    if not is_remote(rows):
        from divergia.deformed.autograd import with_slope

        return with_slope(rows, sums, partial(_tsallis_slope, q=q))
    p = rows.where(rows > 0, 1.0)
    # Each form of (p - p**q) / (q - 1) takes a positive power of p, which cannot overflow.
    terms = -(p if q >= 1 else p**q) * box_cox(namespace(p), p.log(), abs(q - 1))
    return terms.where(rows > 0, rows / (q - 1) if q > 1 else 0.0).sum(-1)


def _tsallis_slope(p: Array, q: float) -> Array:
    """Return the derivative of (p - p**q) / (q - 1), with 0 in place of an infinite one."""
    inside = p > 0
    slopes = -1 - q * log_q(p.where(inside & (q > 0), 1.0), 2 - q)
    return slopes.where(inside, 1 / (q - 1) if q > 1 else 0.0)


def _steep_at_zeros(entropy: Array, rows: Array, q: float) -> Array:
    """Give autograd the entropy's infinite slope at each zero."""
    if not (0 < q <= 1 and getattr(rows, "requires_grad", False)):
        return entropy
    from divergia.deformed.autograd import steep_zero

    return entropy + steep_zero(rows)
