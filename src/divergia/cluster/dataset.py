"""The rows that have weight, in chunks, with what is known of them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.chunks import Chunks
from divergia.cluster.assignment import Rows, screening_packer
from divergia.neighbors.comparison import Comparison, Points, is_sparse
from divergia.neighbors.inputs import Stack
from divergia.neighbors.panels import sample_step
from divergia.neighbors.weights import weigh


@dataclass(frozen=True)
class Dataset:
    """Points with positive weights, which are `shares` times 2**`exponent`."""

    comparison: Comparison
    stack: Stack
    shares: Chunks
    exponent: int
    # Which of the caller's rows these are, and how many of each chunk; None if they are all.
    kept: tuple[Chunks, list[int]] | None

    @classmethod
    def of(cls, comparison: Comparison, stack: Stack, sample_weight: Any) -> Self:
        """Check the weights, and leave out the rows that have none."""
        shares, exponent, counts = weigh(stack.chunks, sample_weight)
        kept = None
        if sum(counts) < stack.n_rows:
            kept = shares.map(np.greater, 0.0), counts
            stack = stack._replace(chunks=selection(stack.chunks, *kept))
            shares = selection(shares, *kept)
        return cls(comparison, stack, shares.keep(), exponent, kept)

    def with_weight(self, values: Chunks) -> Chunks:
        """Of a value for each of the caller's rows, return those of these rows."""
        return selection(values, *self.kept) if self.kept else values

    def under(self, comparison: Comparison) -> Self:
        """Return the same rows, to be compared in another way."""
        other = replace(self, comparison=comparison)
        vars(other).update(points=self.points, sample=self.sample)
        return other

    @cached_property
    def points(self) -> Chunks:
        return self.stack.chunks.keep() if self.stack.has_room() else self.stack.chunks

    @cached_property
    def sample(self) -> Points:
        """A few evenly spaced points, which do not depend on where the chunks end."""
        points, step = self.points, sample_step(self.stack.n_rows)
        firsts = [slice(-start % step, None, step) for start in points.bounds[:-1]]
        met = [k for k, size in enumerate(np.diff(points.bounds)) if firsts[k].start < size]
        return points.map(_copy_of, points.each(firsts)).only(met).reduce(np.concatenate)

    @cached_property
    def rows(self) -> Chunks:
        """`Rows` that share one packer, so that their estimates do not depend on the chunks."""
        packer = screening_packer(self.comparison, self.sample, self.stack.n_rows)
        rows = self.points.map(Rows, self.comparison, packer)
        return rows.keep() if self.stack.has_room() else rows

    @cached_property
    def may_be_infinite(self) -> bool:
        """Whether the rows have empty bins that can put two of them infinitely far apart."""
        if not (self.comparison.is_infinite(1.0, 0.0) or self.comparison.is_infinite(0.0, 1.0)):
            return False
        return bool(self.sample.min() == 0 or self.points.map(np.min).reduce(min) == 0)

    @cached_property
    def reach(self) -> float:
        """The largest magnitude of a positive entry's logarithm."""
        return float(self.points.map(_reach).reduce(max))

    @property
    def sparse_points(self) -> Points | None:
        """All the points if they are sparse, which only those in memory can be."""
        return self.points.parts[0] if is_sparse(self.sample) else None


def selection(chunks: Chunks, masks: Chunks, counts: Sequence[int]) -> Chunks:
    """Return the rows under the masks, of which each chunk has as many as `counts` says."""
    chosen = chunks.map(_under, masks).only([k for k, count in enumerate(counts) if count])
    return replace(chosen, bounds=(0, *accumulate(filter(None, counts))))


def weighted_total(values: Floats, weights: Floats) -> Any:
    """Sum over the last axis."""
    # BLAS would leave its threads spinning against those of the next pass.
    return np.einsum("...i,i->...", values, weights)


def _under(rows: Points, mask: Any) -> Points:
    return rows[np.flatnonzero(mask)]


def _reach(points: Points) -> float:
    entries = points.data if is_sparse(points) else points
    return max(
        math.log(entries.max(initial=1)), -math.log(entries.min(initial=1, where=entries > 0))
    )


def _copy_of(points: Points, rows: slice) -> Points:
    # A view would keep its whole chunk in memory.
    return points[rows].copy()
