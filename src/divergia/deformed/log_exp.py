"""The q-deformed logarithm and exponential."""

import math
from functools import partial

from divergia._core.arrays import Array, is_remote, is_tensor, namespace
from divergia._core.validation import as_number, refuse_where
from divergia.deformed import passes
from divergia.deformed.elementary import box_cox, box_cox_inverse
from divergia.deformed.operands import as_operand


def log_q(x: Array, q: float) -> Array:
    """Return (x**(1 - q) - 1) / (1 - q) for x >= 0, which is log(x) at q = 1.

    At x = 0 it is -1 / (1 - q) for q < 1, and -inf otherwise. Its derivative is x**-q.

    Examples
    --------
    >>> float(log_q(4.0, 0.5))
    2.0
    """
    x, q = as_operand(x, "x"), as_number(q, "q")
    if is_remote(x):
        _check_x(x)
        return _log_on_device(x.double(), q).to(x.dtype)
    if is_tensor(x):
        from divergia.deformed.autograd import with_slope

        return with_slope(x, partial(log_q, q=q), lambda x: (x.double() ** -q).to(x.dtype))
    values, valid = passes.entrywise(passes.logs, 1 - q, x)
    if not valid:
        _check_x(x)
    return values[()]


def exp_q(u: Array, q: float) -> Array:
    """Return (1 + (1 - q) u)**(1 / (1 - q)), the inverse of `log_q`, which is exp(u) at q = 1.

    Where the bracket is not positive it is 0 for q < 1, and +inf for q > 1.

    Examples
    --------
    >>> exp_q([2.0, -3.0], 0.5)
    array([4., 0.])
    """
    u, q = as_operand(u, "u"), as_number(q, "q")
    if is_remote(u):
        _check_u(u)
        return box_cox_inverse(namespace(u), u.double(), 1 - q).exp().to(u.dtype)
    if is_tensor(u):
        from divergia.deformed.autograd import with_slope

        return with_slope(u, partial(exp_q, q=q), partial(_exp_slope, q=q))
    values, valid = passes.entrywise(passes.exps, 1 - q, u)
    if not valid:
        _check_u(u)
    return values[()]


def _check_x(x: Array) -> None:
    refuse_where(~(x >= 0), x, "x", "must be non-negative")


def _check_u(u: Array) -> None:
    refuse_where(~(u >= -math.inf), u, "u", "must hold no NaN")


def _log_on_device(x: Array, q: float) -> Array:
    if q == 1:
        return x.log()
    # The plain formula cancels only near x**(1 - q) = 1. Elsewhere autograd does better with it:
    # through expm1 it would lose a small power, and through the logarithm meet 0 * inf at x = 0.
    close = abs((1 - q) * x.log()) < 1
    near = box_cox(namespace(x), x.where(close, 1.0).log(), 1 - q)
    return near.where(close, (x.where(~close, 1.0) ** (1 - q) - 1) / (1 - q))


def _exp_slope(u: Array, q: float) -> Array:
    """Return exp_q(u)**q, and 0 where the answer is clipped."""
    if q == 1:
        return u.exp()
    change = (1 - q) * u.double()
    inside = change > -1
    if q == 0:
        return inside.to(u.dtype)
    slopes = (change.where(inside, 0.0).log1p() * (q / (1 - q))).exp()
    return slopes.where(inside, 0.0).to(u.dtype)
