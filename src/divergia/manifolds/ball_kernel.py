"""The fused kernel of `Stereographic`."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats
from divergia._core.compilation import formula, kernel, loop
from divergia.manifolds import coefficients, fused
from divergia.manifolds.fused import EE, ERROR, EW, MM, XE, XW, XX, YY, A, B, C, Job, unless

# Nearer to the antipode than this, the formulas decide whether there is an answer.
_LEAST_SEPARATION = 1e-10


@kernel
def sweep_ball(
    start: int, stop: int, job: Job, x: Floats, y: Floats, w: Floats, out: Floats
) -> bool:
    code, k = job.code, job.kappa
    rows, numbers = np.empty((3, fused.STRIP), np.uint64), np.empty((fused.N_NUMBERS, fused.STRIP))
    joins = code <= fused.SQUARED_DIST or fused.LOG <= code <= fused.TRANSPORT
    shift = 1.0 if joins else -1.0 if code == fused.MOBIUS_ADD else 0.0
    for base in range(start, stop, fused.STRIP):
        count = min(fused.STRIP, stop - base)
        fused.locate(job, base, count, rows)
        fused.pair_products(x, y, shift, 0, rows, count, numbers)
        if code == fused.TRANSPORT or code == fused.INNER:
            fused.third_products(x, y, w, shift, 0, rows, count, numbers)
        if code != fused.PROJECT_POINT:
            for j in range(count):
                numbers[ERROR, j] += unless(1.0 + k * numbers[XX, j] > 0.0)
        if shift:
            _separate(k, x, y, shift, rows, count, numbers)
            _between_points(job, count, numbers)
        else:
            _at_one_point(job, count, numbers)
        if not fused.write(code, x, y, w, shift, rows, count, numbers, out[base:]):
            return False
        lands = code in (fused.EXP, fused.RETRACT, fused.PROJECT_POINT, fused.MOBIUS_ADD)
        if lands and not _pull_back(job, count, out[base:]):
            return False
    return True


@loop
def _pull_back(job: Job, count: int, points: Floats) -> bool:
    """Bring points within the margin, and say whether all then lie in the space."""
    limit = (1.0 - job.margin) ** 2
    for j in range(count):
        xx = _square(points, j)
        if not -job.kappa * xx <= limit:
            back = coefficients.pull_back_factor(scalar, job.kappa, xx, job.margin)
            for axis in range(points.shape[1]):
                points[j, axis] *= back
            if not (scalar.isfinite(xx) and 1.0 + job.kappa * _square(points, j) > 0.0):
                return False
    return True


@loop
def _square(points: Floats, row: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += np.float64(points[row, axis]) ** 2
    return total


@loop
def _separate(
    k: float, x: Floats, y: Floats, shift: float, rows: fused.Rows, count: int, numbers: Floats
) -> None:
    """Put the separation of shift x and y in MM's place."""
    for j in range(count):
        numbers[MM, j] = coefficients.separation(k, numbers[XX, j], numbers[YY, j], numbers[EE, j])
        numbers[ERROR, j] += unless(1.0 + k * numbers[YY, j] > 0.0)
    if k > 0.0:
        for j in range(count):
            xx = numbers[XX, j]
            if coefficients.is_opposite(k, numbers[EE, j], numbers[MM, j]):
                total = 0.0
                for axis in range(x.shape[1]):
                    here, there = shift * x[rows[0, j], axis], y[rows[1, j], axis]
                    total += coefficients.antipodal_miss(k, xx, here, there) ** 2
                numbers[MM, j] = total / xx
                numbers[ERROR, j] += unless(total / xx > _LEAST_SEPARATION)


@formula
def _pair(numbers: Floats, j: int) -> tuple[float, float, float, float]:
    return numbers[XX, j], numbers[YY, j], numbers[EE, j], numbers[MM, j]


@loop
def _between_points(job: Job, count: int, numbers: Floats) -> None:
    code, k = job.code, job.kappa
    if code == fused.TRANSPORT:
        for j in range(count):
            xx, yy, ee, n = _pair(numbers, j)
            numbers[A, j], numbers[B, j], numbers[C, j] = coefficients.transport_coefficients(
                k, xx, yy, numbers[XE, j], ee, numbers[XW, j], numbers[EW, j], n
            )
        return
    if code == fused.MOBIUS_ADD:
        for j in range(count):
            xx, yy, ee, n = _pair(numbers, j)
            a, b = coefficients.difference_coefficients(k, xx, ee, n)
            numbers[A, j], numbers[B, j] = -a, b
        return
    for j in range(count):
        xx, yy, ee, n = _pair(numbers, j)
        numbers[C, j] = coefficients.arc_ratio(scalar, k, xx, yy, ee, n)
    if code <= fused.SQUARED_DIST:
        for j in range(count):
            distance = 2.0 * scalar.sqrt(numbers[EE, j] / numbers[MM, j]) * numbers[C, j]
            numbers[A, j] = scalar.where(code == fused.DIST, distance, distance * distance)
        return
    for j in range(count):
        xx, yy, ee, n = _pair(numbers, j)
        a, b = coefficients.difference_coefficients(k, xx, ee, n)
        stretch = coefficients.conformal_factor(k, xx)
        # The log is 2 arc/stretch times (-x) (+) y, whose squared length is ee/n.
        scale = 2.0 * numbers[C, j] / stretch
        scale = scalar.where(code == fused.SQUARED_DIST_SLOPE, -2.0 * stretch**2 * scale, scale)
        unit = scalar.where(ee > 0.0, -stretch * scalar.sqrt(n / ee), 0.0)
        scale = scalar.where(code == fused.DIST_SLOPE, unit, scale)
        numbers[A, j], numbers[B, j] = scale * a, scale * b


@loop
def _at_one_point(job: Job, count: int, numbers: Floats) -> None:
    code, k = job.code, job.kappa
    if code == fused.EXP or code == fused.RETRACT:
        for j in range(count):
            xx, xv, vv = numbers[XX, j], numbers[XE, j], numbers[EE, j]
            a, b = coefficients.exp_coefficients(scalar, k, xx, xv, vv)
            numbers[A, j], numbers[B, j] = 1.0 + a, b
    elif code == fused.PROJECT_POINT:
        for j in range(count):
            numbers[A, j], numbers[B, j] = 1.0, 0.0
    elif code == fused.NORM:
        for j in range(count):
            stretch, vv = coefficients.conformal_factor(k, numbers[XX, j]), numbers[EE, j]
            numbers[A, j] = stretch * scalar.sqrt(vv)
            numbers[ERROR, j] += unless(vv > fused.LEAST_SQUARE)
    elif code == fused.INNER:
        for j in range(count):
            numbers[A, j] = coefficients.conformal_factor(k, numbers[XX, j]) ** 2 * numbers[EW, j]
    else:
        for j in range(count):
            sharp = 1.0 / coefficients.conformal_factor(k, numbers[XX, j]) ** 2
            numbers[A, j], numbers[B, j] = 0.0, scalar.where(code == fused.GRADIENT, sharp, 1.0)
