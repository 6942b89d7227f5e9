"""Weighted points that a solver sees only through passes, so that they may come in chunks."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia.divergences import Divergence
from divergia.geometry.cost import Cost
from divergia.geometry.frame import Frame, weighted_sum

# From what several runs of points gave, and their shares of the weight, to what all would give.
Merge = Callable[[Sequence[Any], Floats], Any]


class Extent(NamedTuple):
    """The least, the largest and the mean value of each entry."""

    low: Floats
    high: Floats
    mean: Floats


class Sample:
    """Valid points, with positive weights that sum to 1. This class holds them in memory.

    A pass calls `work(points, weights, *args)` on each run of points, whose weights sum to 1 too.
    """

    def __init__(self, points: Floats, weights: Floats) -> None:
        self._points, self._weights = points, weights

    def whole(self) -> tuple[Floats, Floats] | None:
        """Return the points and weights, if they are in memory."""
        return self._points, self._weights

    def fold(self, work: Callable[..., Any], merge: Merge, *args: Any) -> Any:
        """Make a pass."""
        return work(self._points, self._weights, *args)

    def map(self, change: Callable[[Floats], Floats]) -> "Sample":
        """Return the images of the points, with the same weights."""
        return Sample(change(self._points), self._weights)

    def kept(self) -> "Sample":
        """Get ready for many passes."""
        return self

    def heaviest(self, count: int) -> Floats:
        """Return the points of most weight, the earlier ones first among equals."""
        return heaviest(self._points, self._weights, count)[0]

    def cost(self, divergence: Divergence, side: str) -> Cost:
        return Cost.of(divergence, side, self._points, self._weights)

    def mean(self, work: Callable[..., Any], *args: Any) -> Any:
        """Make a pass whose work gives a weighted mean, or a tuple of them."""
        return self.fold(work, _merge_means, *args)

    def centroids(self, *frames: Frame) -> Any:
        """Return the free centroid in each frame, which is the centroid of the runs' own."""

        def merge(runs: Sequence[list[Floats]], shares: Floats) -> list[Floats]:
            stacks = zip(frames, np.stack(runs, axis=1), strict=True)
            return [frame.mean(stack, shares) for frame, stack in stacks]

        return self.fold(lambda *run: [frame.mean(*run) for frame in frames], merge)

    @cached_property
    def extent(self) -> Extent:
        return Extent(*self.fold(_extent, _merge_extents))


def heaviest(points: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    order = np.argsort(-weights, kind="stable")[:count]
    return points[order], weights[order]


def _merge_means(runs: Sequence[Any], shares: Floats) -> Any:
    if isinstance(runs[0], tuple):
        return tuple(_merge_means(column, shares) for column in zip(*runs, strict=True))
    return weighted_sum(shares, np.array(runs))


def _extent(points: Floats, weights: Floats) -> tuple[Array, ...]:
    return points.min(0), points.max(0), weighted_sum(weights, points)


def _merge_extents(runs: Sequence[Any], shares: Floats) -> tuple[Array, ...]:
    lows, highs, means = np.stack(runs, axis=1)
    return lows.min(0), highs.max(0), weighted_sum(shares, means)
