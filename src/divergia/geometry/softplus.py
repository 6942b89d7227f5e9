"""One pass of the Jensen-Shannon centroid, compiled."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, read_only
from divergia._core.compilation import formula, kernel
from divergia._core.threads import map_blocks
from divergia.divergences.kernels import TERM_COST

# Entries at a time: several short points together fill the vector registers.
_TILE = 256


def softplus_means(points: Floats, weights: Floats, peaks: Floats, gains: Floats) -> Array:
    """Return each bin's means of log(1 + t), t / (1 + t) and t / (1 + t)**2.

    Here t = points / peaks * gains, so these are one function of log(t) and its two derivatives.
    """
    repeats = max(1, min(len(points), _TILE // len(peaks)))
    entries, bins = read_only(points).ravel(), np.tile(np.stack([peaks, gains]), repeats)

    def block(start: int, stop: int) -> Floats:
        sums = np.zeros((4, bins.shape[1]))
        _add_softplus(entries[start * len(peaks) :], shares[start:stop], bins, len(peaks), sums)
        return sums[:3]

    shares = read_only(weights)
    totals: Array = sum(map_blocks(block, len(points), len(peaks) * TERM_COST))
    return totals.reshape(3, repeats, -1).sum(1)


@kernel
def _add_softplus(entries: Floats, weights: Floats, bins: Floats, size: int, sums: Floats) -> None:
    """Add to the first three rows of `sums`. The last holds each entry's weight."""
    for first in range(0, len(weights), bins.shape[1] // size):
        count = min(bins.shape[1] // size, len(weights) - first)
        for i in range(count):
            for k in range(size):
                sums[3, i * size + k] = weights[first + i]
        tile = entries[first * size :]
        for k in range(count * size):
            value, slope, rest = _softplus(tile[k], bins[0, k], bins[1, k])
            sums[0, k] += sums[3, k] * value
            sums[1, k] += sums[3, k] * slope
            sums[2, k] += sums[3, k] * slope * rest


@formula
def _softplus(entry: float, peak: float, gain: float) -> tuple[float, float, float]:
    t = entry / peak * gain
    rest = 1 / (1 + t)
    return scalar.log1p(t), t * rest, rest
