"""Many power spheres whose radical hyperplanes meet in a line: the usual case, compiled.

Everything is in units of the anchor, where a point has the coordinates (ratio**s - 1) / s. The
least doubt, such as near tangency or nearly dependent rows, is left to the general method.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats
from divergia._core.compilation import kernel, loop
from divergia.deformed import box_cox, box_cox_inverse
from divergia.divergences.power import PowerDivergence
from divergia.divergences.terms import PowerTerm, term_value
from divergia.geometry.frame import Frame

# With fewer bins than this, the general method is quick enough to spare a compilation.
LEAST_BINS = 10


class Chord(NamedTuple):
    """The points of a line that are on a sphere, and the one nearest its centre, with its value."""

    points: Floats
    nearest: Floats
    lowest: float


def chord(
    frame: Frame, anchor: Floats, rows: Floats, shifts: Floats, radius: float, slack: float
) -> Chord | None:
    """Meet value(x, anchor) = radius with rows @ (primal(x) - primal(anchor)) = shifts."""
    from scipy.linalg.lapack import dgecon, dgesv

    divergence, size = frame.divergence, len(anchor)
    if not isinstance(divergence, PowerDivergence) or frame.powers is None:
        return None
    # One more row, in general position, gives a point of the line and its direction at once.
    system, targets = np.empty((size, size), order="F"), np.zeros((size, 2), order="F")
    rows = rows * anchor if frame.unit is None else rows
    lengths = abs(rows).sum(1)
    np.divide(rows, lengths[:, None], out=system[:-1])
    system[-1], targets[:-1, 0], targets[-1, 1] = _general_row(size), shifts / lengths, 1.0
    factors, _, solution, singular = dgesv(system, targets, overwrite_a=True, overwrite_b=True)
    if singular or not dgecon(factors, 1.0, norm="I")[0] > 1e-9:
        return None
    ratios, values = np.empty((3, size)), np.empty(3)
    line = (
        solution[:, 0],
        solution[:, 1],
        anchor ** sum(frame.powers),
        *frame.powers,
        frame.side == "right",
    )
    _cross(divergence.term, line, radius, ratios, values)
    lowest, *ends = values.tolist()
    hits = [abs(value - radius) <= 1e-11 * radius for value in ends]
    # A ray may also reach the boundary while it is still inside the ball.
    cut = [value < radius and not ratios[k].all() for k, value in enumerate(ends, start=1)]
    if not (lowest < radius - slack and any(hits) and all(map(max, hits, cut))):
        return None
    points = ratios * anchor
    return Chord(points[1:][hits], points[0], lowest)


@lru_cache(maxsize=8)
def _general_row(size: int) -> Array:
    row = np.random.default_rng(0).normal(size=size)
    return row / abs(row).sum()


Line = tuple[Floats, Floats, Floats, float, float, bool]


@loop
def _slope(line: Line, place: float) -> float:
    start, direction, weights, s, t, _ = line
    total = 0.0
    for j in range(len(start)):
        log_ratio = box_cox_inverse(scalar, start[j] + place * direction[j], s)
        total += weights[j] * direction[j] * box_cox(scalar, log_ratio, t)
    return total


@loop
def _value(term: PowerTerm, line: Line, place: float, ratios: Floats) -> float:
    start, direction, weights, s, _, right = line
    for j in range(len(start)):
        ratios[j] = scalar.exp(box_cox_inverse(scalar, start[j] + place * direction[j], s))
    total = 0.0
    for j in range(len(start)):
        p, q = scalar.where(right, ratios[j], 1.0), scalar.where(right, 1.0, ratios[j])
        total += weights[j] * term_value(term, scalar, p, q)
    return total


@kernel
def _cross(term: PowerTerm, line: Line, radius: float, ratios: Floats, values: Floats) -> None:
    """Bisect for the lowest point of the line, and then for the crossing on each side of it."""
    start, direction, _, s, _, _ = line
    speed, first, last = 0.0, -math.inf, math.inf
    for j in range(len(start)):
        speed = max(speed, abs(direction[j]))
        # Step just past the wall, so that rounding cannot leave the entry short of it.
        wall = -(1 + 2e-15 + s * start[j]) / (s * direction[j])
        if s * direction[j] > 0:
            first = max(first, wall)
        elif s * direction[j] < 0:
            last = min(last, wall)
    first, last = max(first, -1e4 / speed), min(last, 1e4 / speed)
    lowest = 0.0
    for k in range(3):
        inner, outer = (first, last) if k == 0 else (lowest, first if k == 1 else last)
        while abs(outer - inner) > 2e-16 * (abs(inner) + 1 / speed) and first < last:
            middle = (inner + outer) / 2
            if middle in (inner, outer):
                break
            if k == 0:
                excess = _slope(line, middle)
            else:
                excess = _value(term, line, middle, ratios[k]) - radius
            if excess < 0:
                inner = middle
            else:
                outer = middle
        lowest = outer if k == 0 else lowest
        values[k] = _value(term, line, outer, ratios[k]) if first < last else math.nan
