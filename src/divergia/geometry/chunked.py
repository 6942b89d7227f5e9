"""The passes of a `Sample` over a Dask array. Only code that has met one imports this module."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_chunked
from divergia._core.chunks import Chunks, as_chunks, with_known_shape
from divergia.divergences import Divergence
from divergia.geometry.cost import Cost
from divergia.geometry.inputs import (
    NO_WEIGHT,
    as_amounts,
    as_stack,
    check_amounts_shape,
    check_stack_shape,
    weighted_stack,
)
from divergia.geometry.sample import Merge, Sample, heaviest

# The points of a chunk that have weight, and those weights as they were given.
Run = tuple[Floats, Floats]
# What some runs gave, their largest weight, and their total weight in units of that.
Partial = tuple[Any, float, float]


def chunked_sample(divergence: Divergence, X: Array, weights: Array | None) -> Sample:
    """Check the shapes now, and the entries of each chunk as it is read."""
    if not is_chunked(X):
        raise ValueError(
            "weights is a Dask array, but X is in memory; pass weights.compute(), or chunk X too"
        )
    X = with_known_shape(X)
    divergence.domain.check_shape(X.shape, "X")
    check_stack_shape(divergence, X.shape, "X")
    chunks = as_chunks(X)
    if is_chunked(weights):
        weights = with_known_shape(weights)
        check_amounts_shape(weights.shape, len(X), "weights")
    elif weights is not None:
        weights = as_amounts(weights, len(X), "weights")
    runs = chunks.map(_read, None if weights is None else chunks.beside(weights), divergence)
    return _ChunkedSample(runs, 8.0 * (X.size + len(X)))


class _ChunkedSample(Sample):
    """Each chunk scales its own weights, so that their total needs no pass of its own."""

    def __init__(self, runs: Chunks, n_bytes: float) -> None:
        self._runs, self._n_bytes = runs, n_bytes

    def whole(self) -> None:
        return None

    def fold(self, work: Callable[..., Any], merge: Merge, *args: Any) -> Any:
        value, peak, _ = self._runs.map(_visit, work, args).reduce(partial(_combine, merge))
        if not peak:
            raise ValueError(NO_WEIGHT)
        return value

    def map(self, change: Callable[[Floats], Floats]) -> Sample:
        return _ChunkedSample(self._runs.map(_change, change), self._n_bytes)

    def kept(self) -> Sample:
        return _ChunkedSample(self._runs.keep_if_room(self._n_bytes), self._n_bytes)

    def heaviest(self, count: int) -> Floats:
        def merge(runs: list[Run]) -> Run:
            points, weights = map(np.concatenate, zip(*runs, strict=True))
            return heaviest(points, weights, count)

        points: Floats = self._runs.map(lambda run: merge([run])).reduce(merge)[0]
        return points

    def cost(self, divergence: Divergence, side: str) -> Cost:
        low, high, _ = self.extent
        pulls = Cost.of(divergence, side, np.empty((0, *low.shape)), np.empty(0)).pulls
        return _ChunkedCost(pulls, np.maximum(-low, high), sample=self)


@dataclass(frozen=True)
class _ChunkedCost(Cost):
    """The mean of the chunks' costs, so a whole Hessian is one pass. `pulls` hold no points."""

    sample: Sample = field(kw_only=True)

    @cached_property
    def guess(self) -> Array:
        return self.sample.extent.mean

    def value(self, center: Floats) -> float:
        return float(self._mean(Cost.value, center)) if self.admits(center) else math.inf

    def gradient(self, center: Floats) -> Array:
        return self._mean(Cost.gradient, center)

    def curvature(self, center: Floats, diagonal: bool) -> Array:
        return self._mean(Cost.curvature, center, diagonal)

    def _mean(self, method: Callable[..., Any], *args: Any) -> Any:
        pulls, reach = self.pulls, self.reach

        def work(points: Floats, weights: Floats) -> Any:
            filled = tuple(pull._replace(points=points, weights=weights) for pull in pulls)
            return method(Cost(filled, reach), *args)

        return self.sample.mean(work)


def _read(rows: Array, weights: Array | None, divergence: Divergence) -> Run:
    points = as_stack(divergence, rows, "X")
    if weights is None:
        return points, np.ones(len(points))
    weights = as_amounts(weights, len(points), "weights")
    return (points, weights) if weights.all() else (points[weights > 0], weights[weights > 0])


@np.errstate(all="ignore")
def _change(run: Run, change: Callable[[Floats], Floats]) -> Run:
    return (change(run[0]), run[1]) if len(run[0]) else run


@np.errstate(all="ignore")
def _visit(run: Run, work: Callable[..., Any], args: tuple[Any, ...]) -> Partial:
    points, weights = run
    if not len(points):
        return None, 0.0, 0.0
    peak = weights.max()
    ratios = weights / peak
    return work(*weighted_stack(points, ratios), *args), peak, ratios.sum()


@np.errstate(all="ignore")
def _combine(merge: Merge, partials: list[Partial]) -> Partial:
    values, peaks, totals = zip(*partials, strict=True)
    masses = np.array(peaks) / (max(peaks) or 1.0) * totals
    if not masses.any():
        return partials[0]
    shares = masses / masses.sum()
    weighty = [value for value, share in zip(values, shares, strict=True) if share]
    return merge(weighty, shares[shares > 0]), max(peaks), masses.sum()
