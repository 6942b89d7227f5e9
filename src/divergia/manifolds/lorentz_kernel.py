"""The fused kernel of `Lorentz`. Its dot products leave out the first axis, which is time."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats
from divergia._core.compilation import formula, kernel, loop
from divergia.manifolds import fused
from divergia.manifolds.elementary import chord_ratio, cos_root, sin_ratio, squared_arc
from divergia.manifolds.fused import EE, ERROR, EW, MM, WW, XE, XW, XX, YY, A, B, C, Job, unless

OPERATIONS = frozenset(
    {"dist", "squared_dist", "dist_slope", "squared_dist_slope", "log", "exp", "retract"}
    | {"transport", "parallel_transport", "gradient", "project"}
)
# Once a pair's chord is known, these take the places of products that are no longer needed.
_CHORD, _RISE = MM, WW


@kernel
def sweep_lorentz(
    start: int, stop: int, job: Job, x: Floats, y: Floats, w: Floats, out: Floats
) -> bool:
    code = job.code
    rows, numbers = np.empty((3, fused.STRIP), np.uint64), np.empty((fused.N_NUMBERS, fused.STRIP))
    shift = 1.0 if code <= fused.TRANSPORT else 0.0
    for base in range(start, stop, fused.STRIP):
        count = min(fused.STRIP, stop - base)
        fused.locate(job, base, count, rows)
        fused.pair_products(x, y, shift, 1, rows, count, numbers)
        _check_times(job, x, rows[0], count, numbers[XX], numbers[ERROR])
        if shift:
            _check_times(job, y, rows[1], count, numbers[YY], numbers[ERROR])
            if code == fused.TRANSPORT:
                fused.third_products(x, y, w, shift, 1, rows, count, numbers)
            _chords(x, y, rows, count, numbers)
            _between_points(job, x, y, w, rows, count, numbers)
        else:
            _at_one_point(job, x, y, rows, count, numbers)
        if not fused.write(code, x, y, w, shift, rows, count, numbers, out[base:]):
            return False
        if not _mend(code, x, y, rows, count, numbers, out[base:]):
            return False
    return True


@loop
def _check_times(
    job: Job, points: Floats, rows: fused.Rows, count: int, squares: Floats, errors: Floats
) -> None:
    """Check each point's time, and put the exact one in the place of its squared space part."""
    for j in range(count):
        squares[j] = scalar.sqrt(1.0 + squares[j])
    for j in range(count):
        errors[j] += unless(scalar.abs(points[rows[j], 0] - squares[j]) <= job.slack * squares[j])


@formula
def _is_tangent(job: Job, x0: float, v0: float, xv: float) -> bool:
    return scalar.abs(xv - x0 * v0) <= job.slack * x0 * x0


@loop
def _chords(x: Floats, y: Floats, rows: fused.Rows, count: int, numbers: Floats) -> None:
    for j in range(count):
        x0, y0, p, q = numbers[XX, j], numbers[YY, j], rows[0, j], rows[1, j]
        rise, total = (2.0 * numbers[XE, j] + numbers[EE, j]) / (x0 + y0), 0.0
        for axis in range(np.uint64(1), np.uint64(x.shape[1])):
            a, b = np.float64(x[p, axis]), np.float64(y[q, axis])
            lower = scalar.where(x0 < y0, a, b)
            total += fused.less(scalar.minimum(x0, y0) * fused.less(b, 1.0, a), rise, lower) ** 2
        numbers[_CHORD, j], numbers[_RISE, j] = (total + rise * rise) / (x0 * y0), rise


@loop
def _between_points(
    job: Job, x: Floats, y: Floats, w: Floats, rows: fused.Rows, count: int, numbers: Floats
) -> None:
    code = job.code
    if code <= fused.SQUARED_DIST:
        for j in range(count):
            squared = squared_arc(scalar, numbers[_CHORD, j])
            numbers[A, j] = scalar.where(code == fused.DIST, scalar.sqrt(squared), squared)
    elif code == fused.TRANSPORT:
        for j in range(count):
            x0, half, p, q, r = numbers[XX, j], numbers[_CHORD, j] / 2, *_rows(rows, j)
            numbers[ERROR, j] += unless(_is_tangent(job, x0, w[r, 0], numbers[XW, j]))
            # The inner product of w and u = e - half x, whose times are t and s.
            s, t = numbers[_RISE, j] - half * x0, numbers[XW, j] / x0
            along, of_u, of_w = s * t / (x0 * x0), half + s / x0, t / x0
            for axis in range(np.uint64(1), np.uint64(x.shape[1])):
                a = np.float64(x[p, axis])
                e = fused.less(np.float64(y[q, axis]), 1.0, a)
                along += fused.less(e, of_u, a) * fused.less(np.float64(w[r, axis]), of_w, a)
            share = along / (2.0 + half)
            numbers[A, j], numbers[B, j], numbers[C, j] = 2.0 * share, share, 1.0
    else:
        for j in range(count):
            chord, x0 = numbers[_CHORD, j], numbers[XX, j]
            over_sinh = chord_ratio(scalar, chord) * 4.0 / (4.0 + chord)
            unit = scalar.where(chord > 0.0, 2.0 / scalar.sqrt(chord * (4.0 + chord)), 0.0)
            b = scalar.where(code == fused.DIST_SLOPE, -unit, -2.0 * over_sinh)
            numbers[B, j] = b = scalar.where(code == fused.LOG, over_sinh, b)
            numbers[A, j] = -b * scalar.where(code == fused.LOG, chord / 2, numbers[_RISE, j] / x0)


@formula
def _rows(rows: fused.Rows, j: int) -> tuple[int, int, int]:
    return rows[0, j], rows[1, j], rows[2, j]


@loop
def _at_one_point(
    job: Job, x: Floats, v: Floats, rows: fused.Rows, count: int, numbers: Floats
) -> None:
    if job.code == fused.GRADIENT or job.code == fused.PROJECT:
        sign = 1.0 if job.code == fused.GRADIENT else -1.0
        for j in range(count):
            time = np.float64(x[rows[0, j], 0]) * v[rows[1, j], 0]
            numbers[A, j], numbers[B, j] = numbers[XE, j] + sign * time, 1.0
        return
    for j in range(count):
        x0, p, q = numbers[XX, j], rows[0, j], rows[1, j]
        numbers[ERROR, j] += unless(_is_tangent(job, x0, v[q, 0], numbers[XE, j]))
        share = numbers[XE, j] / (x0 * x0)
        total = share * share
        for axis in range(np.uint64(1), np.uint64(x.shape[1])):
            total += fused.less(np.float64(v[q, axis]), share, np.float64(x[p, axis])) ** 2
        numbers[EW, j] = -total
    for j in range(count):
        z = numbers[EW, j]
        numbers[A, j], numbers[B, j] = cos_root(scalar, z), sin_ratio(scalar, z)


@loop
def _mend(
    code: int, x: Floats, y: Floats, rows: fused.Rows, count: int, numbers: Floats, out: Floats
) -> bool:
    """Set the times that are no combination of the arguments' own."""
    axes, sound = range(np.uint64(1), np.uint64(x.shape[1])), True
    if code == fused.EXP or code == fused.RETRACT:
        for j in range(count):
            total = 1.0
            for axis in axes:
                total += np.float64(out[j, axis]) ** 2
            out[j, 0] = scalar.sqrt(total)
            sound &= scalar.isfinite(out[j, 0] * out[j, 0])
    elif code == fused.GRADIENT:
        for j in range(count):
            out[j, 0] = numbers[A, j] * x[rows[0, j], 0] - y[rows[1, j], 0]
    elif code == fused.DIST_SLOPE or code == fused.SQUARED_DIST_SLOPE:
        for j in range(count):
            # The slope along x is known exactly, and `gradient` would magnify its rounding.
            x0, p, found = numbers[XX, j], rows[0, j], 0.0
            for axis in axes:
                found += np.float64(x[p, axis]) * out[j, axis]
            wanted = numbers[B, j] * (numbers[_RISE, j] / x0 - numbers[_CHORD, j] / 2)
            out[j, 0] = 0.0
            for axis in axes:
                out[j, axis] += (wanted - found) / (x0 * x0) * x[p, axis]
    return sound
