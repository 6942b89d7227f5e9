"""What the two estimators share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from divergia._core.arrays import Array, Floats
from divergia._core.progress import progress
from divergia._core.validation import as_count, as_floats, as_number, check_nonnegative
from divergia.decomposition.factorization import Stopping
from divergia.decomposition.rows import compress

_WORST_RESIDUAL = 1e-6


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer from non-negative rows to their codes."""

    components_: Array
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

    def _read(self, X: Array, *, reset: bool) -> tuple[Any, Any]:
        """Check a matrix. Return its compressed copy, and the type of the answers."""
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
        X = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=not self.__sklearn_tags__().input_tags.allow_nan,
        )
        return compress(X), X.dtype

    def _read_codes(self, codes: Array) -> Floats:
        check_is_fitted(self)
        array = as_floats(codes, "codes")
        if array.ndim != 2 or array.shape[1] != len(self.components_):
            raise ValueError(
                f"codes must have shape (n_samples, {len(self.components_)}), got {array.shape}"
            )
        check_nonnegative(array, "codes")
        return array

    @contextmanager
    def _stopping(self) -> Iterator[Stopping]:
        tol, max_iter = as_number(self.tol, "tol", at_least=0), as_count(self.max_iter, "max_iter")
        with progress(type(self).__name__, show=bool(self.verbose)) as advance:
            yield Stopping(tol, max_iter, advance)

    def _record(self, n_iter: int, converged: bool) -> None:
        self.n_iter_, self.converged_ = n_iter, converged
        if not converged and self.tol > 0:
            warn(f"the loss was still falling at max_iter={self.max_iter}; raise that, or tol")


def warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def warn_of_unsettled(residuals: Floats) -> None:
    """Warn if any code is far from stationary."""
    if count := int((~(residuals <= _WORST_RESIDUAL)).sum()):
        warn(
            f"{count} of {len(residuals)} codes missed their tolerance; the worst, in row "
            f"{residuals.argmax()}, has residual {residuals.max():.2g}"
        )
