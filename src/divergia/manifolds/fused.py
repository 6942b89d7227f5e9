"""What the fused kernels share. Each checks and maps a table of vectors in one pass over memory.

Every map of a space of constant curvature returns a x + b e + c w, where x, y and w are its
arguments, e is y less a multiple of x, and a, b and c are functions of their dot products. A kernel
reports no errors: at any doubt it gives up, and the manifold's formulas answer or explain.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, read_only
from divergia._core.compilation import formula, loop
from divergia._core.threads import map_blocks

# For each argument, the row that each answer of a strip comes from. Unsigned, so none wraps round.
Rows: TypeAlias = NDArray[np.uint64]

# Rows go through each stage a strip at a time, so that the coefficients fill vector registers.
STRIP = 64
# Where a strip keeps each number. M is x + y; ERROR is 0 for a sound row, and otherwise not.
XX, YY, EE, XE, MM, XW, EW, WW, A, B, C, ERROR = range(12)
N_NUMBERS = 12
# Squares below this have lost digits to underflow.
LEAST_SQUARE = 1e-290

_NAMES = (
    *("dist", "squared_dist", "inner", "norm", "log", "dist_slope", "squared_dist_slope"),
    *("transport", "exp", "retract", "gradient", "project", "project_point", "mobius_add"),
)
DIST, SQUARED_DIST, INNER, NORM, LOG, DIST_SLOPE, SQUARED_DIST_SLOPE = range(7)
TRANSPORT, EXP, RETRACT, GRADIENT, PROJECT, PROJECT_POINT, MOBIUS_ADD = range(7, 14)
_CODES = {name: code for code, name in enumerate(_NAMES)} | {"parallel_transport": TRANSPORT}


class Job(NamedTuple):
    """An operation over a grid of answers, `width` of them in each of its lines."""

    code: int
    width: int
    # How many rows each argument advances from line to line, and then along a line.
    strides: tuple[int, ...]
    slack: float
    kappa: float
    margin: float


def slack_for(single: bool) -> float:
    """Return how far a point may be off its manifold."""
    # Wide enough for points saved with six digits, and for checks by finite differences.
    return 1e-3 if single else 4e-6


def fuse(
    sweep: Callable[..., bool],
    name: str,
    arrays: tuple[Array, ...],
    kappa: float = 0.0,
    margin: float = 0.0,
    *,
    strictness: float = 1.0,
) -> Array | None:
    """Return the answer of the kernel `sweep`, or None if it cannot give one."""
    dtype, dim = arrays[0].dtype, arrays[0].shape[-1]
    if name not in _CODES or any(array.dtype != dtype or not array.size for array in arrays):
        return None
    arrays = (*arrays, arrays[-1], arrays[-1])[:3]
    if (grid := _as_grid([array.shape[:-1] for array in arrays])) is None:
        return None
    leading, width, strides = grid
    code, count = _CODES[name], math.prod(leading)
    job = Job(code, width, strides, slack_for(dtype.itemsize == 4) / strictness, kappa, margin)
    out = np.empty((count, 1 if code <= NORM else dim), dtype)
    tables = [read_only(array).reshape(-1, array.shape[-1]) for array in arrays]
    if not all(map_blocks(sweep, count, 10 + dim, job, *tables, out)):
        return None
    return out.reshape(leading if code <= NORM else (*leading, dim))


def _as_grid(shapes: list[tuple[int, ...]]) -> tuple[tuple[int, ...], int, tuple[int, ...]] | None:
    """Part the leading axes in two groups, each of which an argument has whole or not at all."""
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0], math.prod(shapes[0]), (0, 1) * len(shapes)
    leading = np.broadcast_shapes(*shapes)
    shapes = [(1,) * (len(leading) - len(shape)) + shape for shape in shapes]
    for cut in range(len(leading)):
        lines, width = math.prod(leading[:cut]), math.prod(leading[cut:])
        sizes = [(math.prod(shape[:cut]), math.prod(shape[cut:])) for shape in shapes]
        if all(a in (1, lines) and b in (1, width) for a, b in sizes):
            return leading, width, tuple(n for a, b in sizes for n in (b * (a > 1), int(b > 1)))
    return None


@loop
def locate(job: Job, base: int, count: int, rows: Rows) -> None:
    """Find each argument's row for the answers of one strip."""
    line, place = base // job.width, base % job.width
    for j in range(count):
        rows[0, j] = line * job.strides[0] + place * job.strides[1]
        rows[1, j] = line * job.strides[2] + place * job.strides[3]
        rows[2, j] = line * job.strides[4] + place * job.strides[5]
        place += 1
        if place == job.width:
            line, place = line + 1, 0


@loop
def pair_products(
    x: Floats, y: Floats, shift: float, first: int, rows: Rows, count: int, numbers: Floats
) -> None:
    """Take the products of x, y and e = y - shift x, over the axes from `first` on."""
    for j in range(count):
        xx = yy = ee = xe = mm = 0.0
        p, q = rows[0, j], rows[1, j]
        for axis in range(np.uint64(first), np.uint64(x.shape[1])):
            a, b = np.float64(x[p, axis]), np.float64(y[q, axis])
            e = less(b, shift, a)
            xx, yy, ee, xe, mm = xx + a * a, yy + b * b, ee + e * e, xe + a * e, mm + _square(a, b)
        numbers[XX, j], numbers[YY, j], numbers[EE, j] = xx, yy, ee
        numbers[XE, j], numbers[MM, j] = xe, mm
        numbers[ERROR, j] = scalar.where(xx + yy < math.inf, 0.0, 1.0)


@loop
def third_products(
    x: Floats,
    y: Floats,
    w: Floats,
    shift: float,
    first: int,
    rows: Rows,
    count: int,
    numbers: Floats,
) -> None:
    """Take the products of w with x, e and itself."""
    for j in range(count):
        xw = ew = ww = 0.0
        p, q, r = rows[0, j], rows[1, j], rows[2, j]
        for axis in range(np.uint64(first), np.uint64(x.shape[1])):
            a, c = np.float64(x[p, axis]), np.float64(w[r, axis])
            xw, ew, ww = xw + a * c, ew + less(np.float64(y[q, axis]), shift, a) * c, ww + c * c
        numbers[XW, j], numbers[EW, j], numbers[WW, j] = xw, ew, ww
        numbers[ERROR, j] += scalar.where(ww < math.inf, 0.0, 1.0)


@loop
def write(
    code: int,
    x: Floats,
    y: Floats,
    w: Floats,
    shift: float,
    rows: Rows,
    count: int,
    numbers: Floats,
    out: Floats,
) -> bool:
    """Write a strip's answers, which are A for a number, and say whether all are sound."""
    if code in (DIST_SLOPE, SQUARED_DIST_SLOPE):
        # A slope's third argument is one weight for each answer.
        for j in range(count):
            numbers[A, j] *= w[rows[2, j], 0]
            numbers[B, j] *= w[rows[2, j], 0]
    faults = 0
    for j in range(count):
        faults += numbers[ERROR, j] != 0.0
    if code <= NORM:
        for j in range(count):
            out[j, 0] = numbers[A, j]
    elif code == TRANSPORT:
        for j in range(count):
            p, q, r = rows[0, j], rows[1, j], rows[2, j]
            a, b, c = numbers[A, j], numbers[B, j], numbers[C, j]
            for axis in range(x.shape[1]):
                out[j, axis] = _mix(a, b, x[p, axis], y[q, axis], shift) + c * w[r, axis]
    else:
        for j in range(count):
            p, q, a, b = rows[0, j], rows[1, j], numbers[A, j], numbers[B, j]
            for axis in range(x.shape[1]):
                out[j, axis] = _mix(a, b, x[p, axis], y[q, axis], shift)
    written = out[:count].reshape(-1)
    for j in range(len(written)):
        faults += not scalar.isfinite(written[j])
    return faults == 0


@formula
def less(y: Array, shift: Array, x: Array) -> Array:
    """Return y - shift x. As a formula it is taken first, however a loop reorders its sums."""
    return y - shift * x


@formula
def _square(x: Array, y: Array) -> Array:
    return (x + y) * (x + y)


@formula
def _mix(a: float, b: float, x: float, y: float, shift: float) -> Array:
    return a * x + b * less(np.float64(y), shift, np.float64(x))


@formula
def unless(sound: bool) -> Array:
    """Return what a row adds to its ERROR."""
    return scalar.where(sound, 0.0, 1.0)
