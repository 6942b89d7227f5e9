"""What the estimators of search and clustering accept, checked once."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from divergia._core.arrays import is_tensor, to_numpy
from divergia._core.threads import map_blocks
from divergia._core.validation import as_floats, check_choice, check_memory
from divergia.divergences import Divergence, as_divergence
from divergia.divergences.domains import CONE, SIMPLEX
from divergia.divergences.flat import SIDES
from divergia.neighbors.comparison import Comparison, Points, is_sparse

T = TypeVar("T")

_PRECISIONS = [np.float64, np.float32]
# Entries handled at once by a pass over the rows, which bounds its temporaries.
_CHUNK_ENTRIES = 1 << 20
# Sparse rows with at least this share of their bins occupied are handled faster as dense ones.
_DENSE_ENOUGH = 0.1


def chunks(start: int, stop: int, point_size: int, multiple: int = 1) -> list[slice]:
    """Cut a range of rows into slices of bounded size, of a length that `multiple` divides."""
    step = multiple * math.ceil(_CHUNK_ENTRIES / point_size / multiple)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def map_chunks(work: Callable[[slice], T], parts: list[slice]) -> list[T]:
    """Call `work` on each of `parts`, on all threads."""
    blocks = map_blocks(lambda start, stop: [*map(work, parts[start:stop])], len(parts), 1e6)
    return [result for block in blocks for result in block]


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

    def _training_points(self, X: Any) -> tuple[Comparison, Points]:
        """Check the parameters and the data of `fit`, and record the data's shape and names."""
        # If this fit fails, nothing of the last one may be used with the new shape or divergence.
        for name in ("_index", "cluster_centers_"):
            self.__dict__.pop(name, None)
        check_choice(self.side, "side", SIDES)
        comparison = Comparison(as_divergence(self.divergence), self.side)
        points = self._as_array(X, comparison, reset=True)
        self._comparison, self._point_shape = comparison, points.shape[1:]
        return comparison, _in_domain(_suitably_stored(points, comparison), comparison.divergence)

    def _new_points(self, X: Any) -> Points:
        """Check data against those of `fit`."""
        plain = type(X) is np.ndarray and X.dtype in _PRECISIONS and X.size > 0
        # scikit-learn's checks take longer than the search for one query does.
        if not plain or X.shape[1:] != self._point_shape or hasattr(self, "feature_names_in_"):
            X = _suitably_stored(self._as_array(X, self._comparison, reset=False), self._comparison)
        return _in_domain(X, self._comparison.divergence)

    def _as_array(self, X: Any, comparison: Comparison, *, reset: bool) -> Points:
        if is_tensor(X):
            X = to_numpy(X)
        elif isinstance(X, np.ma.MaskedArray):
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
        if points.ndim != comparison.divergence.domain.ndim + 1:
            kind = "vectors" if comparison.divergence.domain.ndim == 1 else "square matrices"
            raise ValueError(
                f"{comparison.divergence!r} compares {kind}, so X must be a stack of them, but its "
                f"shape is {points.shape}"
            )
        return points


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


def _in_domain(points: Points, divergence: Divergence) -> Points:
    """Refuse points outside the domain, with no float64 copy of a whole stack of vectors."""
    if points.ndim > 2:
        return divergence.validate(points, "X").astype(points.dtype, copy=False)
    if is_sparse(points):
        _check_entries(points, divergence)
        # A row's total stands in for it, since only the simplex asks for more.
        divergence.validate(points.sum(axis=1)[:, None], "X")
        return points

    def check(start: int, stop: int) -> None:
        # Shorter chunks stay in cache between the checks.
        for rows in chunks(start, stop, 16 * points.shape[1]):
            divergence.validate(points[rows], "X")

    try:
        map_blocks(check, len(points), 0.3 * points.shape[1])
    except ValueError:
        pass
    else:
        return points
    # A chunk's message counts rows from its own start.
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
