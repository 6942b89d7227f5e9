"""The q-softmax and its backward pass, a row at a time.

With power = 1 - q and gaps z = scores - max(scores), the answer is p = u / Z, where
u = exp_q(Z**power z) and Z = sum(u). The unknown is level = log Z, between 0 and log n. Unlike
alpha, it neither overflows for a large q nor cancels for a small one.
"""

import math
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Namespace
from divergia._core.compilation import formula, kernel, loop
from divergia._core.threads import map_blocks
from divergia.deformed.elementary import box_cox, box_cox_inverse

# Newton's method takes under ten steps for q >= 0. Below that it may have to bisect to the end.
MOST_STEPS = 200
TOLERANCE = 1e-14
# A row with fewer than one entry in this many on its support is cheaper to gather than to sweep.
_SPARSE = 8


def softmax_rows(scores: Array, q: float) -> tuple[Array, bool]:
    """Return the q-softmax along the last axis, and whether every row was valid."""
    rows = _flat(scores)
    p = np.empty_like(rows)
    valid = map_blocks(_forward, len(rows), 3.0 * rows.shape[1], rows, 1 - q, p)
    return p.reshape(scores.shape), all(valid)


def softmax_pullback(p: Array, upstream: Array, q: float) -> Array:
    """Return w (g - <w, g> / sum(w)), where g is `upstream` and w = p**q on the support.

    It is accurate for q >= 0, where no weight exceeds 1.
    """
    rows = _flat(p)
    slopes = np.empty_like(rows)
    map_blocks(_backward, len(rows), 1.0 * rows.shape[1], rows, _flat(upstream), q, slopes)
    return slopes.reshape(p.shape)


def _flat(array: Array) -> Array:
    return np.require(array, requirements=["C", "W"]).reshape(-1, array.shape[-1])


@formula
def height_and_slope(xp: Namespace, y: Array, power: float) -> tuple[Array, Array]:
    """Return u = exp_q(y) and its derivative u**q, for y <= 0."""
    u = xp.exp(box_cox_inverse(xp, y, power))
    return u, xp.where(u > 0.0, u / (1.0 + power * y), 0.0)


@formula
def sharpness(xp: Namespace, level: Array, power: float) -> Array:
    """Return Z**power, held within the range of floats."""
    exponent = power * level
    return xp.exp(xp.where(exponent > 700.0, 700.0, xp.where(exponent < -740.0, -740.0, exponent)))


@formula
def next_level(
    xp: Namespace, level: Array, miss: Array, ratio: Array, low: Array, high: Array, power: float
) -> Array:
    """Take Newton's step, or bisect if that leaves the bracket.

    The step is on (sum p)**power as a function of alpha. That is a norm for 0 <= q < 1, and
    concave for q > 1, so from level 0 the steps rise to the root without passing it.
    `miss` is log(sum p), and `ratio` is sum(u) / sum(u**q).
    """
    step = -box_cox_inverse(xp, ratio * box_cox(xp, -miss, power), power)
    return xp.where((low < level + step) & (level + step < high), level + step, (low + high) / 2)


@loop
def _heights(gaps: Floats, count: int, scale: float, power: float, u: Floats, w: Floats) -> Any:
    total = slope = 0.0
    if power == 0.5:
        # The commonest sparse order needs no logarithm.
        for i in range(count):
            root = scalar.maximum(1.0 + 0.5 * scale * gaps[i], 0.0)
            u[i], w[i] = root * root, root
            total += root * root
            slope += root
        return total, slope
    for i in range(count):
        height, rate = height_and_slope(scalar, scale * gaps[i], power)
        u[i], w[i] = height, rate
        total += height
        slope += rate
    return total, slope


@loop
def _plain_softmax(scores: Array, top: float, u: Floats, p: Array) -> None:
    total = 0.0
    for i in range(len(u)):
        u[i] = scalar.exp(scores[i] - top)
        total += u[i]
    for i in range(len(u)):
        p[i] = u[i] / total


@loop
def _keep_above(floor: float, gaps: Floats, places: Array, count: int) -> Any:
    kept = np.uint64(0)
    for i in range(count):
        gap = gaps[i]
        gaps[kept], places[kept] = gap, places[i]
        kept += np.uint64(gap > floor)
    return np.int64(kept)


@kernel
def _forward(start: int, stop: int, scores: Array, power: float, p: Array) -> bool:
    n = scores.shape[1]
    gaps, u, w, places = np.empty(n), np.empty(n), np.empty(n), np.empty(n, np.uint64)
    for row in range(start, stop):
        top, faults = -math.inf, 0
        for i in range(n):
            faults += not scores[row, i] < math.inf
            top = scalar.running_max(top, scores[row, i])
            p[row, i] = 0.0
        if faults or top == -math.inf:
            return False
        if power == 0:
            _plain_softmax(scores[row], top, u, p[row])
            continue
        floor, kept = -1.0 / power if power > 0 else -math.inf, np.uint64(0)
        for i in range(n):
            places[kept] = i
            kept += np.uint64(scores[row, i] - top > floor)
        count: Any = np.int64(kept)
        for i in range(count):
            gaps[i] = scores[row, places[i]] - top

        level, low, high = 0.0, 0.0, math.log(count) + TOLERANCE
        total = slope = 1.0
        for step in range(MOST_STEPS):
            scale = sharpness(scalar, level, power)
            total, slope = _heights(gaps, count, scale, power, u, w)
            miss = math.log(total) - level
            if abs(miss) <= TOLERANCE or high == low:
                break
            low, high = (level, high) if miss > 0 else (low, level)
            if miss > 0 and power > 0:
                count = _keep_above(floor / scale * (1 + TOLERANCE), gaps, places, count)
            level = next_level(scalar, level, miss, total / slope, low, high, power)
            if power > 1 and step % 3 == 2:
                level = (low + high) / 2
            if not low < level < high or step == MOST_STEPS - 2:
                level = high = low
        # For q < 0 the smallest entry can be too steep in the level for any float to settle it.
        # A last step, taken in p itself, gives that entry what the others leave.
        wanted = math.exp(level) if power > 1 else total
        shift, share = (total - wanted) / slope, 1.0 / wanted
        for i in range(count):
            p[row, places[i]] = max(u[i] - shift * w[i], 0.0) * share
    return True


@kernel
def _backward(start: int, stop: int, p: Array, upstream: Array, q: float, slopes: Array) -> None:
    n = p.shape[1]
    w, places = np.empty(n), np.empty(n, np.uint64)
    for row in range(start, stop):
        total = mean = 0.0
        count = 0
        for i in range(n):
            count += p[row, i] > 0
            slopes[row, i] = 0.0
        if count * _SPARSE < n:
            count = 0
            for i in range(n):
                if p[row, i] > 0:
                    places[count], w[count] = i, p[row, i]
                    count += 1
            for k in range(count):
                w[k] = scalar.exp(q * scalar.log(w[k]))
            for k in range(count):
                total += w[k]
                mean += w[k] * upstream[row, places[k]]
            for k in range(count):
                slopes[row, places[k]] = w[k] * (upstream[row, places[k]] - mean / total)
            continue
        for i in range(n):
            inside = p[row, i] > 0
            log_p = scalar.log(scalar.where(inside, np.float64(p[row, i]), 1.0))
            weight = scalar.where(inside, scalar.exp(q * log_p), 0.0)
            w[i] = weight
            total += weight
            mean += scalar.where(inside, weight * upstream[row, i], 0.0)
        mean /= total
        for i in range(n):
            slopes[row, i] = scalar.where(w[i] > 0, w[i] * (upstream[row, i] - mean), 0.0)
