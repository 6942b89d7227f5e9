"""Compiled passes that look for mixed second differences in the log_q of a table."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, Mask, read_only
from divergia._core.compilation import formula, lean_kernel
from divergia._core.threads import map_blocks
from divergia._core.validation import refuse_where
from divergia.deformed import box_cox, log_span

_ROUNDING = 4 * float(np.finfo(float).eps)
_STEEPEST = 1e290


def interacting_axes(table: Floats, q: float, tolerance: float) -> list[tuple[int, int]]:
    """Return the pairs of axes with a difference that `tolerance` does not explain."""
    flat, power = read_only(table).reshape(-1), 1 - q
    scores, slack = np.empty((2, table.size))
    # With every table**power at least 1, log_q keeps the digits of each entry.
    origin = flat.min() if power > 0 else flat.max()
    if any(map_blocks(_score, len(flat), 2.0, flat, origin, power, tolerance, scores, slack)):
        steep = ~(abs(power * scores) <= _STEEPEST).reshape(table.shape)
        refuse_where(steep, table, "table", f"spans too wide a range for q = {q:g}")
    pairs = list(combinations(range(table.ndim), 2))
    steps = [math.prod(table.shape[axis:]) for axis in range(table.ndim + 1)]
    strides = np.array([steps[i : i + 2] + steps[j : j + 2] for i, j in pairs], np.intp)
    found = np.empty(len(pairs), bool)
    map_blocks(_search, len(pairs), len(flat), strides.reshape(-1, 4), scores, slack, found)
    return [pair for pair, interacts in zip(pairs, found, strict=True) if interacts]


@lean_kernel
def _score(
    start: int,
    stop: int,
    table: Floats,
    origin: float,
    power: float,
    tolerance: float,
    scores: Floats,
    slack: Floats,
) -> int:
    """Find log_q(table / origin) and the error allowed in it; count the entries too steep."""
    faults, sign = 0, 1.0 if power > 0 else -1.0
    for i in range(np.uint64(start), np.uint64(stop)):
        large, small = scalar.maximum(table[i], origin), scalar.minimum(table[i], origin)
        scores[i] = sign * log_span(scalar, large, small)
    for i in range(np.uint64(start), np.uint64(stop)):
        score = box_cox(scalar, scores[i], power)
        scores[i], slack[i] = score, tolerance * (1 + power * score) + _ROUNDING * abs(score)
        faults += power * score > _STEEPEST
    return faults


@lean_kernel
def _search(
    start: int, stop: int, strides: Indices, scores: Floats, slack: Floats, found: Mask
) -> None:
    for pair in range(start, stop):
        found[pair] = _interact(strides[pair], scores, slack)


@lean_kernel
def _interact(strides: Indices, scores: Floats, slack: Floats) -> bool:
    """`strides` holds the entries that the first axis spans and steps over, then the second's."""
    span, down, row, across = strides[0], strides[1], strides[2], strides[3]
    for plane in range(0, len(scores), span):
        for begin in range(plane, plane + span - down, row):
            faults = 0
            for i in range(begin, begin + row - across):
                faults += _is_mixed(scores, slack, i, down, across)
            if faults:
                return True
    return False


@formula
def _is_mixed(u: Floats, slack: Floats, corner: int, down: int, across: int) -> Any:
    a, b = np.uint64(corner), np.uint64(corner + across)
    c, d = np.uint64(corner + down), np.uint64(corner + down + across)
    return abs((u[d] - u[c]) - (u[b] - u[a])) > slack[a] + slack[b] + slack[c] + slack[d]
