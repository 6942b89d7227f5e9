"""The data of a factorisation as a whole: its chunks of rows, their common units, and its gaps."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from divergia._core.arrays import Array, Floats, Indices, Mask, is_chunked
from divergia._core.chunks import Chunks, with_known_shape
from divergia._core.validation import as_floats
from divergia.decomposition.checks import as_nonnegative
from divergia.decomposition.loss import Loss
from divergia.decomposition.rows import Rows

UNWEIGHTED = np.ones((1, 1))


class Dataset(NamedTuple):
    """Chunks of `Rows` that share their units and their way of visiting zeros."""

    rows: Chunks
    # One more such chunk, without rows, which says what those are.
    form: Rows
    n_stored: int
    # The smallest positive entry over the largest.
    depth: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.bounds[-1], self.form.n_columns


class _Extent(NamedTuple):
    """What every chunk must know of the others."""

    least: float
    peak: float
    has_nan: bool
    lightest: float
    heaviest: float
    n_stored: int
    n_weights: int


def add_up(parts: list[Any]) -> Any:
    """Merge tuples of sums, place by place."""
    if len(parts) == 1:
        return parts[0]
    return tuple(reduce(np.add, terms) for terms in zip(*parts, strict=True))


def first_rows(chunks: Chunks) -> Chunks:
    """Return the number of each chunk's first row."""
    return chunks.each(chunks.bounds[:-1])


def per_row(chunks: Chunks, value: Array, name: str) -> Array:
    """Return an argument with a row for each row of data: a Dask array only if the data are one."""
    if is_chunked(value) and not chunks.in_place and value.shape[:1] != (1,):
        return with_known_shape(value)
    return as_floats(value, name)


def as_weights(weights: Array | None, X: Array, chunks: Chunks, n_columns: int) -> Chunks | Floats:
    """Return weights that broadcast to each chunk of X: a matrix for each, or one row for all."""
    if weights is None:
        return UNWEIGHTED
    array, shape = per_row(chunks, weights, "weights"), (chunks.bounds[-1], n_columns)
    if array.ndim != 2 or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(
            f"weights must have shape {shape}, or ({shape[0]}, 1) for rows, or (1, {shape[1]}) "
            f"for columns; got {array.shape}"
        )
    if hasattr(X, "columns") and hasattr(weights, "columns"):
        for axis, length in zip(("index", "columns"), array.shape, strict=True):
            ours, theirs = (list(getattr(frame, axis, ())) for frame in (X, weights))
            if length > 1 and ours != theirs:
                raise ValueError(
                    f"weights and X differ in the labels or order of their {axis}; use "
                    f"weights.reindex({axis}=X.{axis}), or weights.to_numpy() to go by position"
                )
    if len(array) == 1:
        return as_nonnegative(array, "weights")
    return chunks.beside(array).map(as_nonnegative, "weights")


def as_dataset(matrices: Chunks, weights: Chunks | Floats, n_columns: int, loss: Loss) -> Dataset:
    """Prepare compressed chunks for the passes of a loss, and keep them if there is room."""
    whole = matrices.map(_extent, weights).reduce(_widest)
    n_bytes = 12 * whole.n_stored + 8 * (whole.n_weights + matrices.bounds[-1])
    return Dataset(
        matrices.map(as_rows, weights, loss, whole).keep_if_room(n_bytes),
        as_rows(sparse.csr_array((0, n_columns)), np.ones((0, 1)), loss, whole),
        whole.n_stored,
        whole.least / whole.peak if whole.peak else 1.0,
    )


def as_rows(matrix: Any, weights: Floats, loss: Loss, whole: _Extent | None = None) -> Rows:
    """Prepare a compressed matrix for the passes of a loss, alone or as part of a `whole`."""
    whole = whole or _extent(matrix, weights)
    unit, weight_unit = float(power_of_four(whole.peak)), float(power_of_four(whole.heaviest))
    plain = not whole.has_nan and whole.lightest == whole.heaviest == weight_unit
    implicit = plain and loss.allows_zeros and (loss.degree == 1 or loss.s == loss.t == 1)
    return Rows(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False),
        _weighed_values(matrix, weights) / unit,
        np.divide(weights, weight_unit, order="C"),
        matrix.shape[1],
        unit,
        weight_unit,
        plain,
        implicit,
        loss.allows_zeros and not implicit,
    )


def power_of_four(size: Array) -> Array:
    """Return a unit near `size`, by which and by whose root division is exact."""
    return np.where(size > 0, np.ldexp(1.0, (np.frexp(size)[1] - 1) // 2 * 2), 1.0)


def _extent(matrix: Any, weights: Floats) -> _Extent:
    values = _weighed_values(matrix, weights)
    least, peak = float(values.min(initial=math.inf)), float(values.max(initial=0.0))
    if has_nan := math.isnan(peak):
        least = float(np.fmin.reduce(values, initial=math.inf))
        peak = float(np.fmax.reduce(values, initial=0.0))
    lightest, heaviest = float(weights.min(initial=math.inf)), float(weights.max(initial=0.0))
    return _Extent(least, peak, has_nan, lightest, heaviest, len(values), weights.size)


def _widest(extents: list[_Extent]) -> _Extent:
    merges: tuple[Any, ...] = min, max, any, min, max, sum, sum
    columns = zip(*extents, strict=True)
    return _Extent._make(merge(column) for merge, column in zip(merges, columns, strict=True))


def _weighed_values(matrix: Any, weights: Floats) -> Array:
    """Return the stored values, with NaN for those of weight 0."""
    if weights.all():
        return matrix.data
    return np.where(_at_entries(weights > 0, matrix), matrix.data, np.nan)


def _at_entries(mask: Mask, matrix: Any) -> Array:
    """Return the value, at each stored entry, of a mask that broadcasts to the matrix."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.broadcast_to(mask, matrix.shape)[rows, matrix.indices]


def _counts(mask: Mask, shape: tuple[int, int], axis: int) -> Array:
    """Sum a mask along an axis, as if it were broadcast to `shape`."""
    return mask.sum(axis) * (shape[axis] // max(mask.shape[axis], 1))


def count_observed(rows: Rows, axis: int) -> Indices:
    """Count, along an axis, the entries that are not missing and have some weight."""
    shape, weighed = (rows.n_rows, rows.n_columns), rows.weights > 0
    gaps = np.empty(0, int) if rows.plain else np.flatnonzero(np.isnan(rows.values))
    places = np.searchsorted(rows.starts, gaps, "right") - 1, rows.columns[gaps]
    counted = places[1 - axis][np.broadcast_to(weighed, shape)[places]]
    return np.asarray(
        _counts(weighed, shape, axis) - np.bincount(counted, minlength=shape[1 - axis])
    )


def empty_lines(data: Dataset, loss: Loss) -> tuple[Chunks | Mask, Mask]:
    """Refuse zeros that make the loss infinite. Return the rows and columns whose model must be 0.

    An empty row or column is harmless, since its model can be 0.
    """
    if loss.allows_zeros or data.n_stored == math.prod(data.shape):
        return np.zeros(1, bool), np.zeros(1, bool)
    positives, zeros = data.rows.map(_column_signs).reduce(add_up)
    return data.rows.map(empty_rows, loss, positives > 0), (zeros > 0) & (positives == 0)


def _column_signs(rows: Rows) -> tuple[Indices, Indices]:
    positives = np.bincount(rows.columns[rows.values > 0], minlength=rows.n_columns)
    return positives, count_observed(rows, 0) - positives


def empty_rows(rows: Rows, loss: Loss, columns: Mask | None = None) -> Mask:
    """Return the rows whose model must be 0 in these columns; refuse those that cannot have it."""
    shape = rows.n_rows, rows.n_columns
    if loss.allows_zeros or len(rows.values) == math.prod(shape):
        return np.zeros(1, bool)
    columns = np.ones(shape[1], bool) if columns is None else columns
    weighed, matrix = rows.weights > 0, rows.matrix()
    weighed_columns = weighed if weighed.shape[1] == 1 else weighed[:, columns]
    matrix.data = _at_entries(weighed, matrix)
    empty = _counts(weighed_columns, (shape[0], columns.sum()), 1) > matrix @ (1.0 * columns)
    matrix.data = rows.values > 0
    for i in np.flatnonzero(empty & (matrix @ np.ones(shape[1]) > 0)):
        zeros = np.broadcast_to(weighed, shape)[i] & columns
        zeros[rows.columns[rows.starts[i] : rows.starts[i + 1]]] = False
        raise ValueError(
            f"the data are 0 at [{i}, {zeros.argmax()}], which makes this loss infinite. "
            "Choose divergence='kl' with side='right', or 'hellinger'; or mark zeros as "
            "missing with NaN; or add a small constant"
        )
    return np.asarray(empty)
