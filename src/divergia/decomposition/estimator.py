"""What the two estimators share."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from divergia._core.arrays import Array, Floats, Indices, is_chunked, is_tensor, to_numpy
from divergia._core.chunks import Chunks, as_chunks, with_known_shape
from divergia._core.progress import progress
from divergia._core.validation import as_count, as_floats, as_number, check_memory, refuse_chunked
from divergia.decomposition.checks import answer_type, as_nonnegative, check_factors
from divergia.decomposition.compression import check_size, compress, masked_as_nan
from divergia.decomposition.factorization import Stopping

_WORST_RESIDUAL = 1e-6


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer from non-negative rows to their codes."""

    components_: Array
    n_components: int
    n_features_in_: int
    tol: Any
    max_iter: int
    verbose: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _read(self, X: Array, *, reset: bool, name: str = "X") -> tuple[Chunks, Any]:
        """Check a matrix. Return its compressed chunks, and the type of the answers."""
        X = to_numpy(X) if is_tensor(X) else X
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == np.float64:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif is_chunked(X):
            X = with_known_shape(X)
            if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} must be a matrix of real numbers with some rows and columns, but has "
                    f"shape {X.shape} and type {X.dtype}"
                )
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif hasattr(X, "to_dask_array"):
            raise ValueError(f"{name} is a Dask table; pass {name}.to_dask_array(lengths=True)")
        else:
            X = as_floats(X, name) if isinstance(X, list | tuple) else X
            check_size(X, name)
            X = validate_data(
                self,
                masked_as_nan(X),
                reset=reset,
                accept_sparse="csr",
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
            )
        allow_nan = name == "X" and self.__sklearn_tags__().input_tags.allow_nan
        return as_chunks(X).map(compress, name, allow_nan), answer_type(X)

    def _read_codes(self, codes: Array) -> Chunks:
        check_is_fitted(self)
        array = with_known_shape(codes) if is_chunked(codes) else as_floats(codes, "codes")
        if array.ndim != 2 or array.shape[1] != len(self.components_):
            raise ValueError(
                f"codes must have shape (n_samples, {len(self.components_)}), got {array.shape}"
            )
        chunks = as_chunks(array)
        n_bytes = 16 * longest(chunks) * self.components_[0].size
        check_memory(n_bytes, "inverse_transform", "pass fewer rows at a time, or a Dask array")
        return chunks.map(as_nonnegative, "codes")

    def _read_components(self, components: Array) -> tuple[Chunks, Any]:
        """Check components that are given, and not learned."""
        refuse_chunked(components, "components")
        chunks, dtype = self._read(components, reset=True, name="components")
        n_bytes = 16 * chunks.bounds[-1] * self.n_features_in_
        check_memory(n_bytes, "a dense copy of components", "pass fewer of them")
        return chunks, dtype

    @contextmanager
    def _stopping(self) -> Iterator[Stopping]:
        tol, max_iter = as_number(self.tol, "tol", at_least=0), as_count(self.max_iter, "max_iter")
        with progress(type(self).__name__, show=bool(self.verbose)) as advance:
            yield Stopping(tol, max_iter, advance)

    def _record(self, n_iter: int, converged: bool) -> None:
        self.n_iter_, self.converged_ = n_iter, converged
        if not converged and self.tol > 0:
            warn(f"the loss was still falling at max_iter={self.max_iter}; raise that, or tol")


def check_chunks(chunks: Chunks, n_features: int, rank: int) -> None:
    """Refuse factors that cannot fit. Under Dask, only one chunk's codes need to."""
    check_factors(longest(chunks), n_features, rank, "lower n_components, or pass a Dask array")


def longest(chunks: Chunks) -> int:
    return int(np.diff(chunks.bounds).max())


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn the user, even from a Dask worker."""
    getattr(sys.modules.get("distributed"), "warn", warnings.warn)(message, category, stacklevel=4)


def warn_of_unsettled(residuals: Floats, numbers: Indices) -> None:
    """Warn if any code is far from stationary. `numbers` are those of their rows."""
    if count := int((~(residuals <= _WORST_RESIDUAL)).sum()):
        warn(
            f"{count} of {len(residuals)} codes missed their tolerance; the worst, in row "
            f"{numbers[residuals.argmax()]}, has residual {residuals.max():.2g}"
        )
