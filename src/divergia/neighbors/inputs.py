"""What the estimators of search and clustering accept, checked once."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from divergia._core.arrays import is_chunked, is_tensor, to_numpy
from divergia._core.chunks import Chunks, as_chunks
from divergia._core.threads import map_blocks
from divergia._core.validation import as_floats, check_choice, check_memory
from divergia.divergences import Divergence, as_divergence
from divergia.divergences.domains import CONE, REAL, SIMPLEX
from divergia.divergences.flat import SIDES
from divergia.neighbors.comparison import Comparison, Points, is_sparse
from divergia.neighbors.ranges import all_finite_from
from divergia.neighbors.slices import slices

_PRECISIONS = [np.float64, np.float32]
# Sparse rows with at least this share of their bins occupied are handled faster as dense ones.
_DENSE_ENOUGH = 0.1
# The rows and what is packed from them take up to this many bytes for each entry.
_KEPT_BYTES = 20


class Stack(NamedTuple):
    """Points of one shape and precision. A chunk of a Dask array is checked when it is read."""

    chunks: Chunks
    point_shape: tuple[int, ...]
    dtype: Any

    @property
    def n_rows(self) -> int:
        return self.chunks.bounds[-1]

    def has_room(self) -> bool:
        """Say whether the points may be kept between passes, with an index of them."""
        return self.chunks.has_room(_KEPT_BYTES * self.n_rows * math.prod(self.point_shape))


class DivergenceEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator with the parameters `divergence` and `side`."""

    divergence: Divergence | str
    side: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        try:
            domain = as_divergence(self.divergence).domain
        except ValueError:
            # `fit` reports a wrong name.
            return tags
        tags.input_tags.positive_only = domain in (CONE, SIMPLEX)
        tags.input_tags.two_d_array = domain.ndim == 1
        tags.input_tags.three_d_array = domain.ndim == 2
        return tags

    def _training_points(self, X: Any) -> Stack:
        """Check the parameters and the data of `fit`, and record the data's shape and names."""
        # If this fit fails, nothing of the last one may be used with the new shape or divergence.
        for name in ("_index", "cluster_centers_"):
            self.__dict__.pop(name, None)
        check_choice(self.side, "side", SIDES)
        self._comparison = Comparison(as_divergence(self.divergence), self.side)
        stack = self._stack(X, reset=True)
        self._point_shape = stack.point_shape
        return stack

    def _new_points(self, X: Any) -> Stack:
        """Check data against those of `fit`."""
        return self._stack(X, reset=False)

    def _stack(self, X: Any, *, reset: bool) -> Stack:
        if is_chunked(X):
            self._check_axes(X.shape)
            chunks = as_chunks(X)
            if np.isnan(X.shape[1:]).any():
                raise ValueError("the columns of X must be counted; pass X.compute_chunk_sizes()")
            # A blank row stands in for the array, which scikit-learn's checks would gather.
            blank = np.zeros((min(chunks.bounds[-1], 1), *X.shape[1:]), X.dtype)
            points = self._as_array(blank, reset=reset)
            chunks = chunks.map(_checked_chunk, points.dtype, self._comparison)
        else:
            points = X if self._is_plain(X, reset) else self._as_array(X, reset=reset)
            points = _suitably_stored(points, self._comparison)
            chunks = as_chunks(_in_domain(points, self._comparison))
        return Stack(chunks, points.shape[1:], points.dtype)

    def _is_plain(self, X: Any, reset: bool) -> bool:
        """Say whether X needs none of scikit-learn's checks, which outlast a small search."""
        plain = type(X) is np.ndarray and X.dtype in _PRECISIONS and X.flags.c_contiguous and X.size
        if not plain or X.ndim != self._comparison.divergence.domain.ndim + 1:
            return False
        if reset:
            self.n_features_in_ = X.shape[1]
        return not hasattr(self, "feature_names_in_") and (
            reset or X.shape[1:] == self._point_shape
        )

    def _as_array(self, X: Any, *, reset: bool) -> Points:
        if is_tensor(X):
            X = to_numpy(X)
        elif isinstance(X, np.ma.MaskedArray):
            X = as_floats(X, "X")
        elif hasattr(type(X), "to_dask_array"):
            raise ValueError("X is a Dask table, which would be gathered; pass X.to_dask_array()")
        if isinstance(X, np.ndarray) and not (X.flags.c_contiguous and X.dtype in _PRECISIONS):
            check_memory(8 * X.size, "a copy of X in floats", "pass it as a Dask array")
        elif isinstance(X, list | tuple):
            # scikit-learn's errors for these would not name X.
            X = as_floats(X, "X")
        points = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=_PRECISIONS,
            ensure_all_finite=False,
            allow_nd=True,
        )
        self._check_axes(points.shape)
        return points

    def _check_axes(self, shape: tuple[int, ...]) -> None:
        divergence = self._comparison.divergence
        if len(shape) != divergence.domain.ndim + 1:
            kind = "vectors" if divergence.domain.ndim == 1 else "square matrices"
            raise ValueError(
                f"{divergence!r} compares {kind}, so X must be a stack of them, but its shape is "
                f"{shape}"
            )


def _checked_chunk(chunk: Any, dtype: Any, comparison: Comparison) -> Points:
    if hasattr(chunk, "toarray"):
        raise ValueError("the chunks of X must be dense; pass X.map_blocks(lambda x: x.toarray())")
    if type(chunk) is not np.ndarray or chunk.dtype != dtype:
        chunk = as_floats(chunk, "X")
    return _in_domain(np.ascontiguousarray(chunk, dtype), comparison)


def _suitably_stored(points: Points, comparison: Comparison) -> Points:
    """Return a canonical CSR array if sparsity is of use, and otherwise a dense array."""
    if not is_sparse(points):
        return np.ascontiguousarray(points)
    size = math.prod(points.shape)
    if comparison.termwise is None or points.nnz >= _DENSE_ENOUGH * size:
        job = f"X as a dense array, which {comparison.divergence!r} needs,"
        check_memory(8 * size, job, "use fewer rows or a divergence that is a sum over bins")
        return points.toarray(order="C")
    rows = sparse.csr_array(points, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _in_domain(points: Points, comparison: Comparison) -> Points:
    """Refuse points outside the domain, with no float64 copy of a whole stack of vectors."""
    divergence = comparison.divergence
    if points.ndim > 2:
        return divergence.validate(points, "X").astype(points.dtype, copy=False)
    if is_sparse(points):
        _check_entries(points, divergence)
        # A row's total stands in for it, since only the simplex asks for more.
        divergence.validate(points.sum(axis=1)[:, None], "X")
        return points
    if comparison.termwise and divergence.domain in (CONE, REAL):
        if not all_finite_from(points, 0.0 if divergence.domain == CONE else -math.inf):
            _check_entries(points, divergence)
        return points

    def check(start: int, stop: int) -> None:
        # Shorter slices stay in cache between the checks.
        for rows in slices(start, stop, 16 * points.shape[1]):
            divergence.validate(points[rows], "X")

    try:
        map_blocks(check, len(points), 0.3 * points.shape[1])
    except ValueError:
        pass
    else:
        return points
    # A slice's message counts rows from its own start.
    _check_entries(points, divergence)
    return divergence.validate(points, "X")


def _check_entries(points: Points, divergence: Divergence) -> None:
    """Name the first entry that is out of range, in the words that scikit-learn uses."""
    entries = points.data if is_sparse(points) else points.ravel()
    rules = [(~np.isfinite(entries), "X must hold no NaN or infinity")]
    if divergence.domain in (CONE, SIMPLEX):
        rules.append((entries < 0, f"Negative values in data: {divergence!r} needs X >= 0"))
    for faulty, rule in rules:
        if faulty.any():
            k = int(faulty.argmax())
            if is_sparse(points):
                row, column = np.searchsorted(points.indptr, k, "right") - 1, points.indices[k]
            else:
                row, column = divmod(k, points.shape[1])
            raise ValueError(f"{rule}, but X[{row}, {column}] is {entries[k]:g}")
