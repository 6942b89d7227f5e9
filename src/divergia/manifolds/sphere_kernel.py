"""The fused kernel of `Sphere`."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats
from divergia._core.compilation import kernel, loop
from divergia.manifolds import fused
from divergia.manifolds.elementary import cos_root, half_angle_ratio, sin_ratio, squared_angle
from divergia.manifolds.fused import EE, ERROR, EW, MM, XE, XW, XX, YY, A, B, C, Job, unless

# Nearer to the antipode than this, x + y is needed, which combinations of x and y - x round away.
_LEAST_SUM = 1e-6


@kernel
def sweep_sphere(
    start: int, stop: int, job: Job, x: Floats, y: Floats, w: Floats, out: Floats
) -> bool:
    code = job.code
    rows, numbers = np.empty((3, fused.STRIP), np.uint64), np.empty((fused.N_NUMBERS, fused.STRIP))
    joins = code <= fused.SQUARED_DIST or fused.LOG <= code <= fused.TRANSPORT
    shift = 1.0 if joins else 0.0
    for base in range(start, stop, fused.STRIP):
        count = min(fused.STRIP, stop - base)
        fused.locate(job, base, count, rows)
        fused.pair_products(x, y, shift, 0, rows, count, numbers)
        if code == fused.TRANSPORT or code == fused.INNER:
            fused.third_products(x, y, w, shift, 0, rows, count, numbers)
            for j in range(count):
                numbers[ERROR, j] += unless(scalar.abs(numbers[XW, j]) <= job.slack)
        if code != fused.PROJECT_POINT:
            for j in range(count):
                numbers[ERROR, j] += unless(scalar.abs(numbers[XX, j] - 1.0) <= 2.0 * job.slack)
        if joins:
            _between_points(job, count, numbers)
        else:
            _at_one_point(job, count, numbers)
        if not fused.write(code, x, y, w, shift, rows, count, numbers, out[base:]):
            return False
    return True


@loop
def _between_points(job: Job, count: int, numbers: Floats) -> None:
    code = job.code
    for j in range(count):
        numbers[ERROR, j] += unless(scalar.abs(numbers[YY, j] - 1.0) <= 2.0 * job.slack)
    if code <= fused.SQUARED_DIST:
        for j in range(count):
            squared = squared_angle(scalar, numbers[EE, j], numbers[MM, j])
            numbers[A, j] = scalar.where(code == fused.DIST, scalar.sqrt(squared), squared)
        return
    for j in range(count):
        numbers[ERROR, j] += unless(numbers[MM, j] > _LEAST_SUM)
    if code == fused.TRANSPORT:
        for j in range(count):
            turn = -2.0 * (2.0 * numbers[XW, j] + numbers[EW, j]) / numbers[MM, j]
            numbers[A, j], numbers[B, j], numbers[C, j] = 2.0 * turn, turn, 1.0
        return
    for j in range(count):
        ee, mm = numbers[EE, j], numbers[MM, j]
        ratio = half_angle_ratio(scalar, ee, mm)
        scale = ratio * (1.0 + ee / mm)
        unit = scalar.where(ee > 0.0, -(ee + mm) / (2.0 * scalar.sqrt(ee * mm)), 0.0)
        scale = scalar.where(code == fused.SQUARED_DIST_SLOPE, -2.0 * scale, scale)
        scale = scalar.where(code == fused.DIST_SLOPE, unit, scale)
        numbers[A, j], numbers[B, j] = -scale * numbers[XE, j] / numbers[XX, j], scale


@loop
def _at_one_point(job: Job, count: int, numbers: Floats) -> None:
    code = job.code
    if code == fused.PROJECT_POINT:
        for j in range(count):
            numbers[A, j], numbers[B, j] = 1.0 / scalar.sqrt(numbers[XX, j]), 0.0
            numbers[ERROR, j] += unless(numbers[XX, j] > fused.LEAST_SQUARE)
        return
    if code == fused.GRADIENT or code == fused.PROJECT:
        for j in range(count):
            numbers[A, j], numbers[B, j] = -numbers[XE, j], 1.0
        return
    for j in range(count):
        numbers[ERROR, j] += unless(scalar.abs(numbers[XE, j]) <= job.slack)
        numbers[A, j] = numbers[B, j] = 1.0
    if code == fused.INNER:
        for j in range(count):
            numbers[A, j] = numbers[EW, j]
        return
    if code == fused.NORM:
        for j in range(count):
            numbers[A, j] = scalar.sqrt(numbers[EE, j])
            numbers[ERROR, j] += unless(numbers[EE, j] > fused.LEAST_SQUARE)
        return
    if code == fused.EXP:
        for j in range(count):
            numbers[A, j] = cos_root(scalar, numbers[EE, j])
            numbers[B, j] = sin_ratio(scalar, numbers[EE, j])
    for j in range(count):
        a, b = numbers[A, j], numbers[B, j]
        square = a * a * numbers[XX, j] + b * (2.0 * a * numbers[XE, j] + b * numbers[EE, j])
        numbers[A, j], numbers[B, j] = a / scalar.sqrt(square), b / scalar.sqrt(square)
