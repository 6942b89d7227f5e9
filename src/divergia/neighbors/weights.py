"""`sample_weight`, checked and cut as the rows are."""

import math
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats, is_chunked
from divergia._core.chunks import Chunks, with_known_shape
from divergia._core.validation import as_floats, check_nonnegative


class Weights(NamedTuple):
    """Weights, as `shares` times 2**`exponent`. The shares sum to at most 1, so no sum overflows.

    Attributes
    ----------
    counts : list of int
        The positive weights in each chunk.
    """

    shares: Chunks
    exponent: int
    counts: list[int]


def weigh(rows: Chunks, sample_weight: Any) -> Weights:
    """Check a weight for each row, one for all, or None."""
    count, sizes = rows.bounds[-1], np.diff(rows.bounds).tolist()
    if sample_weight is None:
        exponent = count.bit_length()
        return Weights(rows.each(sizes).map(np.full, 2.0**-exponent), exponent, sizes)
    if is_chunked(sample_weight) and not rows.in_place:
        weights = with_known_shape(sample_weight)
    else:
        weights = _checked(sample_weight)
    if weights.shape not in ((), (count,)):
        raise ValueError(
            f"sample_weight must have the shape {(count,)}, one for each row of X, but has "
            f"{weights.shape}"
        )
    parts = rows.beside(np.broadcast_to(weights, (count,))).map(_checked).keep()
    peaks, counts = zip(*parts.map(_peak_and_count).collect(), strict=True)
    if not any(counts):
        raise ValueError("sample_weight is zero for every row; some weight must be positive")
    exponent = math.frexp(max(peaks))[1] + sum(counts).bit_length()
    return Weights(parts.map(_shares, exponent), exponent, list(counts))


def _checked(weights: Any) -> Floats:
    floats = as_floats(weights, "sample_weight")
    check_nonnegative(floats, "sample_weight")
    return floats


def _peak_and_count(weights: Floats) -> tuple[float, int]:
    return weights.max(), int(np.count_nonzero(weights))


def _shares(weights: Floats, exponent: int) -> Floats:
    # A positive weight stays so, however far it is below the largest.
    return np.where(weights > 0, np.maximum(np.ldexp(weights, -exponent), math.ulp(0.0)), 0.0)
