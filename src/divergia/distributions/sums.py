"""Compiled passes over samples. NumPy would need several for each, and is slow on short rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, read_only
from divergia._core.compilation import formula, kernel
from divergia._core.threads import map_blocks

# Summing in runs of this length keeps the rounding small, and the same on any number of threads.
_RUN = 4096
_LOG_2 = math.log(2.0)


def survey(x: Floats, weights: Floats | None = None) -> tuple[float, float, float]:
    """Return the least and greatest entries and the weighted sum. A NaN shows in the sum alone."""
    runs = _over_runs(_survey, x, weights, 0.3)
    if len(runs) == 1:
        return runs[0, 0], runs[0, 1], runs[0, 2]
    with np.errstate(all="ignore"):
        return runs[:, 0].min(), runs[:, 1].max(), runs[:, 2].sum()


def is_whole(x: Floats) -> bool:
    """Say whether no entry has a fractional part."""
    return not any(map_blocks(_count_fractions, len(x), 0.3, read_only(x)))


def deviations(x: Floats, weights: Floats | None, centre: float) -> Array:
    """Return the weighted sums of x - centre and of its square."""
    runs = _over_runs(_deviations, x, weights, 0.3, centre)
    return (runs[0] if len(runs) == 1 else runs.sum(0))[:2]


def log_deficit(x: Floats, weights: Floats | None, mean: float) -> float:
    """Return the weighted sum of r - 1 - log(r), where r = x / mean is positive."""
    return float(_over_runs(_log_deficit, x, weights, 1.5, mean).sum())


def _over_runs(
    work: Callable[..., None], x: Floats, weights: Floats | None, cost: float, *args: Any
) -> Array:
    out = np.zeros((math.ceil(len(x) / _RUN), 3))
    weights = None if weights is None else read_only(weights)
    map_blocks(work, len(out), cost * _RUN, read_only(x), weights, out, *args)
    return out


@kernel
def _survey(start: int, stop: int, x: Floats, weights: Floats | None, out: Floats) -> None:
    for run in range(start, stop):
        values, low, high, total = x[run * _RUN : (run + 1) * _RUN], math.inf, -math.inf, 0.0
        for k in range(len(values)):
            low, high = scalar.running_min(low, values[k]), scalar.running_max(high, values[k])
            total += values[k] if weights is None else weights[run * _RUN + k] * values[k]
        out[run, 0], out[run, 1], out[run, 2] = low, high, total


@kernel
def _count_fractions(start: int, stop: int, x: Floats) -> int:
    count = 0
    for k in range(np.uint64(start), np.uint64(stop)):
        count += np.floor(x[k]) != x[k]
    return count


@kernel
def _deviations(
    start: int, stop: int, x: Floats, weights: Floats | None, out: Floats, centre: float
) -> None:
    for run in range(start, stop):
        values, first, second = x[run * _RUN : (run + 1) * _RUN], 0.0, 0.0
        for k in range(len(values)):
            offset = _difference(values[k], centre)
            weighted = offset if weights is None else weights[run * _RUN + k] * offset
            first += weighted
            second += weighted * offset
        out[run, 0], out[run, 1] = first, second


@kernel
def _log_deficit(
    start: int, stop: int, x: Floats, weights: Floats | None, out: Floats, mean: float
) -> None:
    for run in range(start, stop):
        values, total = x[run * _RUN : (run + 1) * _RUN], 0.0
        for k in range(len(values)):
            term = _deficit(values[k], mean)
            total += term if weights is None else weights[run * _RUN + k] * term
        out[run, 0] = total


@formula
def _difference(x: float, y: float) -> float:
    """Subtract where the loop around it cannot reorder the operation."""
    return x - y


@formula
def _deficit(x: float, mean: float) -> Any:
    # Lifting a tiny x first keeps the ratio out of the subnormals.
    tiny = x < 2.0**-900 * mean
    ratio = scalar.where(tiny, x * 2.0**600 * 2.0**600, x) / mean
    logs = scalar.log_positive(ratio)
    return scalar.where(tiny, 1200 * _LOG_2 - 1 - logs, (ratio - 1) - logs)


def row_offsets(x: Floats, centre: Floats) -> Array:
    """Return x - centre, for one centre."""
    return _row_offsets(read_only(x).reshape(-1, len(centre)), read_only(centre)).reshape(x.shape)


def row_squares(x: Floats) -> Array:
    """Return the squared length of each vector, and +inf for one that holds NaN."""
    return _row_squares(read_only(x).reshape(-1, x.shape[-1])).reshape(x.shape[:-1])


@kernel
def _row_offsets(x: Floats, centre: Floats) -> Floats:
    out = np.empty(x.shape)
    for i in range(len(x)):
        for k in range(len(centre)):
            out[i, k] = x[i, k] - centre[k]
    return out


@kernel
def _row_squares(x: Floats) -> Floats:
    out = np.empty(len(x))
    for i in range(len(x)):
        total = 0.0
        for k in range(x.shape[1]):
            total += x[i, k] * x[i, k]
        out[i] = total if total < math.inf else math.inf
    return out
