"""Adam and momentum steps on a table of stereographic points, in one pass over memory.

Both steps move along the running mean m, so the new point and the transported mean are
combinations of x and m. The arithmetic is in float64, whatever the table's precision.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.compilation import formula, kernel
from divergia.manifolds import coefficients
from divergia.optimize.rules import AdamSettings, adam_rate, blend, momentum_direction

# Rows go through each stage a strip at a time, so that their long chains of arithmetic overlap.
_STRIP = 64


@kernel
def step_rows(
    start: int,
    stop: int,
    rows: NDArray[np.int64],
    points: NDArray[Any],
    grad: NDArray[Any],
    mean: NDArray[Any],
    square: NDArray[Any],
    peak: NDArray[Any],
    k: float,
    margin: float,
    settings: AdamSettings,
    corrections: tuple[float, float],
) -> int:
    """Step in place. Row i of `grad` belongs to point rows[i], or to point i if `rows` is empty.

    With `square` empty this is descent with momentum `settings.beta1`, and with `mean` empty too,
    plain descent. Rows whose step is not finite are left as they were, and their count returned.
    """
    dim, adapts, carries = points.shape[1], len(square) > 0, len(mean) > 0
    fresh, numbers = np.empty((_STRIP, dim)), np.zeros((6, _STRIP))
    n_left, largest = 0, np.finfo(points.dtype).max
    for base in range(start, stop, _STRIP):
        count = min(_STRIP, stop - base)
        for j in range(count):
            row = rows[base + j] if len(rows) else base + j
            xx = gg = 0.0
            for axis in range(dim):
                xx += np.float64(points[row, axis]) ** 2
                gg += np.float64(grad[base + j, axis]) ** 2
            numbers[0, j], numbers[1, j] = xx, gg
        for j in range(count):
            row = rows[base + j] if len(rows) else base + j
            sharp, rate = coefficients.conformal_factor(k, numbers[0, j]) ** -2, settings.lr
            if adapts:
                rate, numbers[4, j], numbers[5, j] = adam_rate(
                    scalar, settings, corrections, square[row], peak[row], sharp * numbers[1, j]
                )
            xm = mm = 0.0
            for axis in range(dim):
                old, new = mean[row, axis] if carries else 0.0, sharp * grad[base + j, axis]
                if adapts:
                    m = blend(old, new, settings.beta1)
                else:
                    m = momentum_direction(old, new, settings.beta1, False)[1]
                fresh[j, axis] = m
                xm += points[row, axis] * m
                mm += m * m
            numbers[1, j], numbers[2, j], numbers[3, j] = xm, mm, rate
        for j in range(count):
            numbers[0, j], numbers[1, j], numbers[2, j], numbers[3, j] = _combinations(
                k, margin, numbers[0, j], numbers[1, j], numbers[2, j], numbers[3, j]
            )
        for j in range(count):
            row = rows[base + j] if len(rows) else base + j
            a, b, c, d = numbers[0, j], numbers[1, j], numbers[2, j], numbers[3, j]
            if not (scalar.isfinite(a + b + c + d) and numbers[4, j] < largest):
                n_left += 1
                continue
            if adapts:
                square[row], peak[row] = numbers[4, j], numbers[5, j]
            for axis in range(dim):
                x, m = points[row, axis], fresh[j, axis]
                points[row, axis] = a * x + b * m
                if carries:
                    mean[row, axis] = c * x + d * m
    return n_left


@formula
def _combinations(
    k: float, margin: float, xx: float, xm: float, mm: float, rate: float
) -> tuple[float, float, float, float]:
    """Return a, b, c and d: the step -rate m ends at a x + b m, where m arrives as c x + d m."""
    a, b = coefficients.exp_coefficients(scalar, k, xx, -rate * xm, rate * rate * mm)
    b *= -rate
    yy = xx + (a * (2.0 + a) * xx + b * (2.0 * (1.0 + a) * xm + b * mm))
    back = coefficients.pull_back_factor(scalar, k, yy, margin)
    a, b, yy = back * a + (back - 1.0), back * b, back * back * yy
    xe, em = a * xx + b * xm, a * xm + b * mm
    ee = a * xe + b * em
    n = coefficients.separation(k, xx, yy, ee)
    of_x, of_e, of_m = coefficients.transport_coefficients(k, xx, yy, xe, ee, xm, em, n)
    return 1.0 + a, b, of_x + of_e * a, of_m + of_e * b
