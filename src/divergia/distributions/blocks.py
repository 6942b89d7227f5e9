"""Passes over many samples, in blocks that stay in the cache and spread over the threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.threads import map_blocks, serial_blas
from divergia._core.validation import as_floats, check_nonnegative
from divergia.distributions.sums import survey

T = TypeVar("T")

# Smaller blocks would have the threads queue for the GIL between NumPy's calls.
_BLOCK_ENTRIES = 1 << 17
_FEWEST_ROWS = 512
_BLOCK_COST = 3.0 * _BLOCK_ENTRIES


def block_rows(width: int) -> int:
    """Return the rows in one block. It does not depend on the number of threads."""
    return max(_BLOCK_ENTRIES // max(width, 1), _FEWEST_ROWS if width <= 4096 else 1)


def over_blocks(work: Callable[[slice], T], n_rows: int, width: int) -> list[T]:
    """Return `work(rows)` for each block of rows in order, with no floating-point warnings."""
    size = block_rows(width)

    def run(first: int, last: int) -> list[T]:
        with np.errstate(all="ignore"):
            return [work(slice(k * size, min((k + 1) * size, n_rows))) for k in range(first, last)]

    if n_rows <= size:
        return run(0, 1)
    with serial_blas():
        parts = map_blocks(run, math.ceil(n_rows / size), _BLOCK_COST)
    return [result for part in parts for result in part]


def map_points(
    function: Callable[[Array], Array], points: Array, point_ndim: int = 0, *, cost: int = 1
) -> Array:
    """Apply a function that gives one number for each point of a stack.

    A `cost` above 1 shortens the blocks of a slow function, so that fewer points share the threads.
    """
    stack = points.shape[: points.ndim - point_ndim]
    flat = points.reshape(math.prod(stack), *points.shape[len(stack) :])
    width = cost * math.prod(flat.shape[1:])
    if len(flat) <= block_rows(width):
        with np.errstate(all="ignore"):
            return function(flat).reshape(stack)
    out = np.empty(len(flat))

    def fill(rows: slice) -> None:
        out[rows] = function(flat[rows])

    over_blocks(fill, len(flat), width)
    return out.reshape(stack)


def row_sums(values: Array) -> Array:
    """Sum the last axis. On a short one, a product is several times faster than `sum`."""
    return values @ np.ones(values.shape[-1])


@dataclass(frozen=True)
class Sample:
    """Observations along the first axis, with positive weights or none."""

    points: Array
    weights: Floats | None = None

    @classmethod
    def weighted(cls, points: Array, weights: Array | None) -> "Sample":
        """Check a user's weights, and drop the points that have none."""
        if weights is None:
            return cls(points)
        weights = as_floats(weights, "weights")
        if weights.shape != (len(points),):
            raise ValueError(
                f"weights must have shape {(len(points),)}, one for each sample, "
                f"got {weights.shape}"
            )
        check_nonnegative(weights, "weights")
        if not weights.any():
            raise ValueError("weights must not all be zero")
        weights = weights / weights.max()
        return (
            cls(points, weights)
            if weights.all()
            else cls(points[weights > 0], weights[weights > 0])
        )

    @cached_property
    def mass(self) -> float:
        return len(self.points) if self.weights is None else float(self.weights.sum())

    @cached_property
    def survey(self) -> tuple[float, float, float]:
        """The least, the greatest and the mean of real numbers, or of complex ones' parts."""
        low, high, total = survey(self.points.ravel().view(np.float64), self.weights)
        return low, high, total / self.mass

    def average(self, total: Callable[[Array, Floats], Array]) -> Array:
        """Add up `total(points, weights)` over the blocks, and divide by the total weight."""

        def work(rows: slice) -> Array:
            points = self.points[rows]
            return total(
                points, np.ones(len(points)) if self.weights is None else self.weights[rows]
            )

        with np.errstate(all="ignore"):
            return sum(over_blocks(work, len(self.points), self.points[0].size)) / self.mass

    def mean(self, function: Callable[[Array], Array] = lambda points: points) -> Array:
        """Return the weighted mean of a number or a vector computed from each point."""
        return self.average(lambda points, weights: weights @ function(points))
