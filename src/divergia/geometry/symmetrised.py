"""Centroids of symmetrised divergences, from the right and left centroids of their base.

Each function takes stacks of those two, and minimises D(right : c) + D(c : left).
"""

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.errors import InfeasibleError
from divergia.deformed import box_cox
from divergia.geometry.numerics import rising_root


@np.errstate(all="ignore")
def jeffreys(right: Floats, left: Floats) -> Array:
    """Return a / W(e a / g), for the arithmetic and geometric means a and g."""
    from scipy.special import wrightomega

    return np.where(left > 0, right / wrightomega(1 + np.log(right) - np.log(left)), 0.0)


@np.errstate(all="ignore")
def jeffreys_on_simplex(right: Floats, left: Floats) -> Array:
    """Return a / W(exp(t) a / g), with the t that makes it sum to 1."""
    from scipy.special import wrightomega

    filled = left > 0
    if not filled.any(-1).all():
        raise InfeasibleError("every bin is empty in some point, so every centre is infinitely far")
    right = np.where(filled, right, 0.0)
    if not right.sum(-1).max() < 1e300:
        raise ValueError("the points must be rescaled: they are too large to meet the simplex")
    logs = np.where(filled, np.log(right) - np.log(left), 0.0)

    def shortfall(t: Floats) -> tuple[Array, Array]:
        omega = wrightomega(t + logs)
        center = right / omega
        total = center.sum(-1, keepdims=True)
        return -np.log(total), (center / (1 + omega)).sum(-1, keepdims=True) / total

    # The sum is 1 if omega = sum(a) in every bin, so t lies between the bins' own answers.
    mass = right.sum(-1, keepdims=True)
    own = mass + np.log(mass) - logs
    low, high = own.min(-1, keepdims=True), own.max(-1, keepdims=True)
    center = right / wrightomega(rising_root(shortfall, low, high, (low + high) / 2) + logs)
    return center / center.sum(-1, keepdims=True)


@np.errstate(all="ignore")
def between_power_means(right: Floats, left: Floats, s: float, t: float) -> Array:
    """Solve ((right / c)**s - 1) / s + ((left / c)**t - 1) / t = 0 in each bin."""
    if s == -t:
        return np.sqrt(right) * np.sqrt(left)
    filled = (right > 0) & (left > 0)
    span = np.where(filled, np.log(left) - np.log(right), 0.0)

    def balance(shift: Floats) -> tuple[Array, Array]:
        value = box_cox(np, -shift, s) + box_cox(np, span - shift, t)
        return -value, np.exp(-s * shift) + np.exp(t * (span - shift))

    shift = rising_root(balance, np.minimum(span, 0), np.maximum(span, 0), span / 2)
    return np.where(filled, right * np.exp(shift), 0.0)


def riccati(right: Floats, left: Floats) -> Array:
    """Solve C inverse(left) C = right: the geometric mean of the two matrices."""
    first, second = np.linalg.cholesky(right), np.linalg.cholesky(left)
    # With the polar factor U of inverse(second) first, the mean is second U first'.
    axes, _, other_axes = np.linalg.svd(np.linalg.solve(second, first))
    mean = second @ axes @ other_axes @ first.mT
    return mean / 2 + mean.mT / 2
