"""Compiled passes over NumPy arrays of float32 or float64. All of them work in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Indices, read_only
from divergia._core.compilation import formula, kernel, lean_kernel, loop
from divergia._core.threads import map_blocks
from divergia.deformed.powers import power_and_log, shifted

# What `row_sums` adds up: x**order, (x**order - 1) / order, or (x - x**order) / (order - 1).
POWER, LOG, ENTROPY = range(3)
# A tile is many short rows, or a piece of a long one. So any shape fills the vector registers and
# the threads, and sums do not depend on the number of threads.
_TILE = 2048
_ENTRY_COST = 1.5
_NO_FLOATS, _NO_PLACES = np.empty(0), np.empty(0, np.intp)


def entrywise(work: Callable[..., int], power: float, *arrays: Array) -> tuple[Array, bool]:
    """Run one of the kernels below on arrays of one shape and type; say whether all was valid."""
    out = np.empty(arrays[0].shape, arrays[0].dtype)
    flat = [read_only(array).reshape(-1) for array in arrays]
    return out, not any(map_blocks(work, out.size, _ENTRY_COST, power, out.reshape(-1), *flat))


@lean_kernel
def logs(start: int, stop: int, power: float, out: Array, x: Array) -> int:
    """Take log_q, and count the entries that are negative or NaN."""
    faults = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        faults += not x[i] >= 0
        out[i] = power_and_log(np.float64(x[i]), power)[1]
    return faults


@lean_kernel
def exps(start: int, stop: int, power: float, out: Array, u: Array) -> int:
    """Take exp_q, and count the NaNs."""
    faults = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        faults += u[i] != u[i]
        out[i] = shifted(1.0, 0.0, np.float64(u[i]), power)
    return faults


@kernel
def products(start: int, stop: int, power: float, out: Array, leads: Array, rests: Array) -> int:
    """Take exp_q(log_q(lead) + rest), and count the leads that cannot be factors."""
    faults, heights, levels = 0, np.empty(_TILE), np.empty(_TILE)
    for begin in range(start, stop, _TILE):
        tile = slice(begin, min(begin + _TILE, stop))
        faults += _take_factors(leads[tile], power, heights, levels)
        faults += _shift(heights, levels, rests[tile], 1.0, power, out[tile])
    return faults


@kernel
def quotients(start: int, stop: int, power: float, out: Array, x: Array, y: Array) -> int:
    """Take exp_q(log_q(x) - log_q(y)), and count the entries that cannot be factors."""
    faults, heights, levels, rests = 0, np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    if power == 0:
        for i in range(np.uint64(start), np.uint64(stop)):
            out[i] = scalar.abs(x[i] / y[i])
            faults += _is_no_factor(x[i], 0.0) + _is_no_factor(y[i], 0.0) + (out[i] != out[i])
        return faults
    for begin in range(start, stop, _TILE):
        tile = slice(begin, min(begin + _TILE, stop))
        faults += _take_factors(y[tile], power, heights, rests)
        faults += _take_factors(x[tile], power, heights, levels)
        faults += _shift(heights, levels, rests, -1.0, power, out[tile])
    return faults


@loop
def _take_factors(x: Floats, power: float, heights: Floats, levels: Floats) -> int:
    faults = 0
    for i in range(len(x)):
        height, level = power_and_log(x[i], power)
        heights[i], levels[i] = height, level
    for i in range(len(x)):
        faults += _is_no_factor(x[i], levels[i])
    return faults


@loop
def _shift(
    heights: Floats, levels: Floats, rests: Floats, sign: float, power: float, out: Floats
) -> int:
    faults = 0
    for i in range(len(out)):
        out[i] = shifted(heights[i], levels[i], sign * rests[i], power)
    for i in range(len(out)):
        faults += math.isnan(levels[i] + sign * rests[i])
    return faults


@formula
def _is_no_factor(x: float, log: float) -> Any:
    return scalar.where((x == 0) | ((x > 0) & (x < math.inf) & scalar.isfinite(log)), 0, 1)


def survey(rows: Array) -> tuple[Floats, Floats, Floats]:
    """Return each row's least entry, greatest entry and total. A NaN shows in the total alone."""
    out = _over_tiles(_survey, rows, 0.3, 3)
    if out.shape[-1] == 1:
        return out[0, ..., 0], out[1, ..., 0], out[2, ..., 0]
    with np.errstate(all="ignore"):
        return out[0].min(-1), out[1].max(-1), out[2].sum(-1)


def row_sums(
    rows: Array,
    term: int,
    order: float,
    *,
    scales: Floats = _NO_FLOATS,
    skipped: Indices = _NO_PLACES,
    terms: Floats = _NO_FLOATS,
) -> Floats:
    """Sum a term of the non-negative entries of each row, divided first by the row's scale.

    Each row's entry at `skipped` counts as 1. The terms are left in `terms`, if that is given.
    """
    extras = scales.ravel(), skipped.ravel(), terms.reshape(-1)
    sums = _over_tiles(_sums, rows, _ENTRY_COST, 1, term, order, *extras)[0]
    if sums.shape[-1] == 1:
        return np.asarray(sums[..., 0])
    with np.errstate(over="ignore"):
        return np.asarray(sums.sum(-1))


def _over_tiles(work: Callable[..., None], rows: Array, cost: float, n: int, *args: Any) -> Floats:
    """Return the `n` numbers that `work` finds for each piece of each row."""
    *stack, width = rows.shape
    count, pieces = math.prod(stack), math.ceil(width / _TILE)
    out = np.empty((n, count, pieces))
    n_tiles = math.ceil(count / max(_TILE // width, 1)) * pieces
    map_blocks(work, n_tiles, cost * _TILE, read_only(rows).reshape(-1), width, out, *args)
    return out.reshape(n, *stack, pieces)


@formula
def _locate(tile: int, width: int, out: Floats) -> tuple[int, int, int, int]:
    """Return a tile's first row, its number of rows, its piece of them, and that piece's length."""
    (band, piece), height = divmod(tile, out.shape[2]), max(_TILE // width, 1)
    first = band * height
    return first, min(height, out.shape[1] - first), piece, min(_TILE, width - piece * _TILE)


@lean_kernel
def _survey(start: int, stop: int, x: Array, width: int, out: Floats) -> None:
    for tile in range(start, stop):
        first, count, piece, length = _locate(tile, width, out)
        for row in range(first, first + count):
            begin, low, high, total = row * width + piece * _TILE, math.inf, -math.inf, 0.0
            for i in range(length):
                value = np.float64(x[np.uint64(begin + i)])
                low, high = scalar.running_min(low, value), scalar.running_max(high, value)
                total += value
            out[0, row, piece], out[1, row, piece], out[2, row, piece] = low, high, total


@kernel
def _sums(
    start: int,
    stop: int,
    x: Array,
    width: int,
    out: Floats,
    term: int,
    order: float,
    scales: Floats,
    skipped: Indices,
    terms: Floats,
) -> None:
    scratch = np.empty(_TILE)
    for tile in range(start, stop):
        first, count, piece, length = _locate(tile, width, out)
        begin = first * width + piece * _TILE
        values = (terms[begin:] if len(terms) else scratch)[: count * length]
        for k in range(count):
            scale = scales[first + k] if len(scales) else 1.0
            for i in range(np.uint64(k * length), np.uint64((k + 1) * length)):
                values[i] = x[np.uint64(begin) + i] / scale
            if len(skipped) and skipped[first + k] // _TILE == piece:
                values[k * length + skipped[first + k] % _TILE] = 1.0
        if term == LOG:
            _take_logs(values, order)
        elif term == POWER:
            _take_powers(values, order)
        elif order > 0.5:
            _take_entropies(values, order)
        else:
            _take_low_order_entropies(values, order)
        for k in range(count):
            total = 0.0
            for i in range(np.uint64(k * length), np.uint64((k + 1) * length)):
                total += values[i]
            out[0, first + k, piece] = total


# Each of these loops has a function to itself. Among many others, the compiler would no longer
# make a copy of it for each special power, and so could not vectorise it.
@loop
def _take_logs(x: Floats, order: float) -> None:
    for i in range(len(x)):
        x[i] = power_and_log(x[i], order)[1]


@loop
def _take_powers(x: Floats, order: float) -> None:
    # A zero adds nothing to a sum of powers or to an entropy, even at order 0.
    for i in range(len(x)):
        x[i] = scalar.where(x[i] > 0, power_and_log(x[i], order)[0], 0.0)


@loop
def _take_entropies(x: Floats, order: float) -> None:
    for i in range(len(x)):
        x[i] = scalar.where(x[i] > 0, -x[i] * power_and_log(x[i], order - 1)[1], 0.0)


@loop
def _take_low_order_entropies(x: Floats, order: float) -> None:
    for i in range(len(x)):
        x[i] = _low_order_entropy(x[i], order)


@formula
def _low_order_entropy(p: float, order: float) -> Any:
    """Avoid p**(order - 1), which may overflow, and whose exponent is rounded."""
    height, level = power_and_log(p, order)
    gap = scalar.where(p > 0.5, order * level + (1 - p), height - p)
    return scalar.where(p > 0, gap * (1 / (1 - order)), 0.0)
