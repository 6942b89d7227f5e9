"""The q-product and its inverse."""

import math
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, is_tensor, namespace
from divergia._core.validation import as_number, check_nonnegative, refuse_where
from divergia.deformed.elementary import exp_q, log_q
from divergia.deformed.operands import axis_last, in_double, in_precision_of


def q_product(factors: Array, q: float, *, axis: int = -1) -> Array:
    """Return exp_q(sum_i log_q(factors_i)) along `axis`, which is the product at q = 1.

    The sum is clipped once, by `exp_q`: to 0 for q < 1, and to +inf for q > 1. A fold of binary
    q-products clips at each step, and so depends on the order. For q < 1 a zero factor need not
    give zero. For q != 1, an answer of 0 or +inf has gradient 0.

    Examples
    --------
    >>> float(q_product([0.25, 0.25, 2.0], 0))
    0.5
    """
    q = as_number(q, "q")
    if isinstance(factors, list | tuple) and factors and all(map(is_tensor, factors)):
        factors = namespace(*factors).stack(factors)
    xp, array = namespace(factors), in_double(factors, "factors")
    check_nonnegative(array, "factors")
    rows = axis_last(array, "factors", axis)
    if rows.shape[-1] == 0 or (q == 1 and (rows == 0).any()):
        return in_precision_of(_plain_product(rows), factors)
    _check_range(array, "factors", q)
    place = (xp.argmin if q < 1 else xp.argmax)(rows, axis=-1, keepdims=True)
    leads = xp.arange(rows.shape[-1], device=rows.device) == place

    def product(skipped: Array) -> Array:
        kept = xp.where(skipped[..., None], 1.0, rows)
        rest = log_q(xp.where(leads, 1.0, kept), q).sum(-1)
        return _shifted(xp.where(leads, kept, 0.0).sum(-1), rest, q)

    return in_precision_of(_flat_where_clipped(product, rows[..., 0]), factors)


def q_quotient(x: Array, y: Array, q: float) -> Array:
    """Return exp_q(log_q(x) - log_q(y)), which is x / y at q = 1.

    It undoes the q-product by y wherever neither is clipped. For q >= 1, 0 over 0 is refused.

    Examples
    --------
    >>> float(q_quotient(0.5, 1.25, 0))
    0.25
    """
    q, xp = as_number(q, "q"), namespace(x, y)
    top, bottom = in_double(x, "x"), in_double(y, "y")
    if is_tensor(x) != is_tensor(y):
        device = (x if is_tensor(x) else y).device
        top, bottom = (
            part if is_tensor(part) else xp.asarray(part.copy(), device=device)
            for part in (top, bottom)
        )
    check_nonnegative(top, "x")
    check_nonnegative(bottom, "y")
    try:
        np.broadcast_shapes(top.shape, bottom.shape)
    except ValueError:
        shapes = f"{tuple(top.shape)} and {tuple(bottom.shape)}"
        raise ValueError(f"x and y must broadcast together, but have shapes {shapes}") from None
    top, bottom = xp.broadcast_arrays(top, bottom)
    if q >= 1:
        refuse_where((top == 0) & (bottom == 0), bottom, "y", "must be positive where x is 0")
    if q == 1:
        with np.errstate(divide="ignore", over="ignore"):
            return in_precision_of(top / bottom, x, y)
    _check_range(top, "x", q)
    _check_range(bottom, "y", q)

    def quotient(skipped: Array) -> Array:
        return _shifted(xp.where(skipped, 1.0, top), -log_q(xp.where(skipped, 1.0, bottom), q), q)

    return in_precision_of(_flat_where_clipped(quotient, top), x, y)


def _flat_where_clipped(function: Callable[[Array], Array], like: Array) -> Array:
    """Evaluate `function`, and keep answers of 0 and inf out of the graph, where they give NaN."""
    xp = namespace(like)
    result = function(xp.zeros_like(like, dtype=xp.bool))
    clipped = (result == 0) | (result == math.inf)
    if getattr(result, "requires_grad", False) and clipped.any():
        return xp.where(clipped, result.detach(), function(clipped))
    return result


def _plain_product(rows: Array) -> Array:
    """Multiply rows that may hold zeros, where logarithms would lose the gradient."""
    xp, zero = namespace(rows), rows == 0
    others = exp_q(xp.log(xp.where(zero, 1.0, rows)).sum(-1), 1)
    overflowed = zero.any(-1) & (others == math.inf)
    return xp.where(overflowed, 1.0, others) * xp.where(zero, rows, 1.0).prod(-1)


def _check_range(x: Array, name: str, q: float) -> None:
    overflowed = (x > 0) & (abs(log_q(x, q)) == math.inf)
    refuse_where(overflowed, x, name, f"must have a log_q that a float can hold at q = {q:g}")


def _shifted(lead: Array, rest: Array, q: float) -> Array:
    """Return exp_q(log_q(lead) + rest), keeping a small lead**(1 - q), which log_q rounds away."""
    xp, power = namespace(lead), 1 - q
    if q == 1:
        return exp_q(log_q(lead, q) + rest, q)
    with np.errstate(divide="ignore", over="ignore"):
        small = lead**power < 0.5
        near = exp_q(log_q(xp.where(small, 1.0, lead), q) + xp.where(small, 0.0, rest), q)
        bracket = xp.where(small, lead, 1.0) ** power + power * rest
        inside = small & (bracket > 0)
        far = xp.where(inside, bracket, 1.0) ** (1 / power)
    return xp.where(inside, far, xp.where(small, 0.0 if q < 1 else math.inf, near))
