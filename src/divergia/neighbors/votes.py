"""The classes of rows, and the vote among a query's neighbours."""

import math
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import column_or_1d

from divergia._core.arrays import Array, Floats, Indices, is_chunked, is_tensor, to_numpy
from divergia._core.chunks import Chunks, with_known_shape
from divergia._core.validation import check_memory, refuse_chunked
from divergia.neighbors.shards import Nearest


def as_classes(y: Any) -> Array:
    """Return y as a checked vector. The chunks of a Dask array are checked as they are read."""
    if y is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None")
    if is_chunked(y):
        return with_known_shape(y)
    refuse_chunked(y, "y")
    try:
        y = column_or_1d(to_numpy(y) if is_tensor(y) else y, warn=True)
    except ValueError as error:
        raise ValueError(f"y must hold one class for each row: {error}") from None
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("y must hold no NaN or infinity")
    with np.errstate(invalid="ignore"):
        check_classification_targets(y)
    return y


def beside(rows: Chunks, y: Array) -> Chunks:
    """Cut the result of `as_classes` as the rows are."""
    if y.shape != (shape := rows.bounds[-1:]):
        raise ValueError(f"y must have the shape {shape}, one for each row of X, but has {y.shape}")
    return rows.beside(y).map(as_classes) if is_chunked(y) else rows.beside(y)


def census(y: Chunks) -> tuple[Array, Floats]:
    """Return the classes in order, and how many rows each has."""
    classes, counts = y.map(np.unique_counts).reduce(_add_censuses)
    order = classes.argsort()
    return classes[order], counts[order]


def _add_censuses(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    classes, counts = map(np.concatenate, zip(*parts, strict=True))
    classes, codes = np.unique(classes, return_inverse=True)
    return classes, np.bincount(codes, counts)


def shares(found: Nearest, frequencies: Floats, by_distance: bool) -> Floats:
    """Return [query, class], the shares of the vote."""
    values, _, codes = found
    count, size = len(values), len(frequencies)
    check_memory(16 * count * size, f"a vote among {size} classes", "pass fewer rows at once")
    votes = np.where(values < math.inf, 1.0, 0.0)
    if by_distance:
        np.divide(values[:, :1], values, out=votes, where=values > values[:, :1])
    ballots: Indices = codes + size * np.arange(count)[:, None]
    totals = np.bincount(ballots.ravel(), votes.ravel(), count * size).reshape(count, size)
    totals[values[:, 0] == math.inf] = frequencies
    return np.asarray(totals / totals.sum(axis=1, keepdims=True))


def winners(shares: Floats, classes: Array) -> Array:
    return classes[shares.argmax(axis=1)]


def hits(predicted: Array, y: Array, weights: Floats) -> Floats:
    """Return the weight of the right predictions, and that of all."""
    # This refuses a mixture of names and numbers, which would never be equal.
    unique_labels(y, predicted)
    return np.array([weights[predicted == y].sum(), weights.sum()])
