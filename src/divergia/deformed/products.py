"""The q-product and its inverse."""

import math
from collections.abc import Callable

import numpy as np

from divergia._core.arrays import Array, is_remote, is_tensor, namespace
from divergia._core.validation import as_number, check_nonnegative, refuse_where
from divergia.deformed import passes
from divergia.deformed.log_exp import exp_q, log_q
from divergia.deformed.operands import as_operand, as_rows, axis_back, check_room, in_precision_of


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
        if len(shapes := {tuple(factor.shape) for factor in factors}) > 1:
            raise ValueError(f"factors must all have one shape, got {sorted(shapes)}")
        factors = namespace(*factors).stack(factors)
    array = as_operand(factors, "factors")
    rows = as_rows(array, "factors", axis, may_be_empty=True)
    if is_tensor(array):
        if _suits_kernels(array):
            from divergia.deformed.autograd import with_slope

            return with_slope(
                rows,
                lambda rows: q_product(axis_back(rows, axis), q, axis=axis),
                lambda rows: _slopes(q_product(rows.double(), q), rows, q),
            )
        _check_factors(array, "factors", q)
        return in_precision_of(_tensor_product(rows.double(), q), array)
    if rows.size == 0:
        return np.ones(rows.shape[:-1], rows.dtype)[()]
    rows = np.ascontiguousarray(rows)
    least, greatest, totals = passes.survey(rows)
    leads, places = (least, rows.argmin(-1)) if q < 1 else (greatest, rows.argmax(-1))
    rests = passes.row_sums(rows, passes.LOG, 1 - q, skipped=places)
    values, valid = passes.entrywise(passes.products, 1 - q, leads, rests)
    if not (valid and ((least >= 0) & np.isfinite(totals) & np.isfinite(rests)).all()):
        _check_factors(array, "factors", q)
    return in_precision_of(values, array)


def q_quotient(x: Array, y: Array, q: float) -> Array:
    """Return exp_q(log_q(x) - log_q(y)), which is x / y at q = 1.

    It undoes the q-product by y wherever neither is clipped. For q >= 1, 0 over 0 is refused.

    Examples
    --------
    >>> float(q_quotient(0.5, 1.25, 0))
    0.25
    """
    q, xp, top, bottom = as_number(q, "q"), namespace(x, y), as_operand(x, "x"), as_operand(y, "y")
    if top.shape != bottom.shape:
        try:
            shape = np.broadcast_shapes(top.shape, bottom.shape)
        except ValueError:
            shapes = f"{tuple(top.shape)} and {tuple(bottom.shape)}"
            raise ValueError(f"x and y must broadcast together, but have shapes {shapes}") from None
        check_room(shape, "the quotient of x and y")
    if xp is np:
        pair = np.broadcast_arrays(*(np.asarray(part, np.float64) for part in (top, bottom)))
        values, valid = passes.entrywise(passes.quotients, 1 - q, *pair)
        if not (valid and values.size):
            _check_quotient(top, bottom, q)
        return in_precision_of(values, x, y)
    device = (x if is_tensor(x) else y).device
    top, bottom = (
        (part if is_tensor(part) else xp.asarray(part.copy(), device=device)).double()
        for part in (top, bottom)
    )
    if q != 1 and _suits_kernels(top) and _suits_kernels(bottom):
        from divergia.deformed.autograd import with_slope

        def quotient(pairs: Array) -> Array:
            return q_quotient(pairs[..., 0], pairs[..., 1], q)

        def slopes(pairs: Array) -> Array:
            return _slopes(quotient(pairs), pairs, q) * pairs.new_tensor([1.0, -1.0])

        pairs = xp.stack(xp.broadcast_arrays(top, bottom)).movedim(0, -1)
        return in_precision_of(with_slope(pairs, quotient, slopes), x, y)
    _check_quotient(top, bottom, q)
    top, bottom = xp.broadcast_arrays(top, bottom)
    return in_precision_of(_tensor_quotient(top, bottom, q), x, y)


def _check_factors(x: Array, name: str, q: float) -> None:
    check_nonnegative(x, name)
    x = x.detach().double() if is_tensor(x) else np.asarray(x, np.float64)
    overflowed = (x > 0) & (abs(log_q(x, q)) == math.inf)
    refuse_where(overflowed, x, name, f"must have a log_q that a float can hold at q = {q:g}")


def _check_quotient(x: Array, y: Array, q: float) -> None:
    _check_factors(x, "x", q)
    _check_factors(y, "y", q)
    if q >= 1:
        x, y = namespace(x).broadcast_arrays(x, y)
        refuse_where((x == 0) & (y == 0), y, "y", "must be positive where x is 0")


def _suits_kernels(factors: Array) -> bool:
    """Say whether a tensor is on the CPU, and has none of the zeros at which `_slopes` fails."""
    return not is_remote(factors) and factors.numel() > 0 and bool(factors.detach().min() > 0)


def _slopes(answers: Array, rows: Array, q: float) -> Array:
    """Return (answer / factor)**q, and 0 where the answer is clipped."""
    inside = ((answers > 0) & (answers < math.inf))[..., None]
    logs = answers[..., None].where(inside, 1.0).log() - rows.double().log()
    return (q * logs.where(inside, 0.0)).exp().where(inside, 0.0).to(rows.dtype)


def _tensor_product(rows: Array, q: float) -> Array:
    if rows.shape[-1] == 0 or (q == 1 and (rows == 0).any()):
        return _plain_product(rows)
    place = (rows.argmin if q < 1 else rows.argmax)(-1, keepdim=True)

    def product(skipped: Array) -> Array:
        kept = rows.where(~skipped[..., None], 1.0)
        rest = log_q(kept.scatter(-1, place, 1.0), q).sum(-1)
        return _shifted(kept.gather(-1, place)[..., 0], rest, q)

    return _flat_where_clipped(product, rows[..., 0])


def _tensor_quotient(x: Array, y: Array, q: float) -> Array:
    def quotient(skipped: Array) -> Array:
        return _shifted(x.where(~skipped, 1.0), -log_q(y.where(~skipped, 1.0), q), q)

    return x / y if q == 1 else _flat_where_clipped(quotient, x)


def _flat_where_clipped(function: Callable[[Array], Array], like: Array) -> Array:
    """Evaluate `function`, and keep answers of 0 and inf out of the graph, where they give NaN."""
    xp = namespace(like)
    result = function(xp.zeros_like(like, dtype=xp.bool))
    clipped = (result == 0) | (result == math.inf)
    if result.requires_grad and clipped.any():
        return xp.where(clipped, result.detach(), function(clipped))
    return result


def _plain_product(rows: Array) -> Array:
    """Multiply rows that may hold zeros, where logarithms would lose the gradient."""
    xp, zero = namespace(rows), rows == 0
    others = exp_q(xp.log(xp.where(zero, 1.0, rows)).sum(-1), 1)
    overflowed = zero.any(-1) & (others == math.inf)
    return xp.where(overflowed, 1.0, others) * xp.where(zero, rows, 1.0).prod(-1)


def _shifted(lead: Array, rest: Array, q: float) -> Array:
    """Do for tensors what `powers.shifted` does, in steps that autograd can follow."""
    xp, power = namespace(lead), 1 - q
    if q == 1:
        return exp_q(log_q(lead, q) + rest, q)
    small = lead**power < 0.5
    near = exp_q(log_q(xp.where(small, 1.0, lead), q) + xp.where(small, 0.0, rest), q)
    bracket = xp.where(small, lead, 1.0) ** power + power * rest
    inside = small & (bracket > 0)
    far = xp.where(inside, bracket, 1.0) ** (1 / power)
    return xp.where(inside, far, xp.where(small, 0.0 if q < 1 else math.inf, near))
