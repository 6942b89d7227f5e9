"""Non-negative matrix factorisation as a scikit-learn estimator."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Array, Floats, Mask, answer_dtype
from divergia._core.threads import serial_blas
from divergia._core.validation import (
    as_count,
    as_floats,
    check_choice,
    check_memory,
    check_nonnegative,
)
from divergia.decomposition.estimator import Decomposition, warn_of_unsettled
from divergia.decomposition.factorization import encode, factorize, true_loss
from divergia.decomposition.lanes import as_table
from divergia.decomposition.loss import as_loss
from divergia.decomposition.multiplicative import FLOOR
from divergia.decomposition.newton import Solution, solve_rows
from divergia.decomposition.priors import Prior, as_penalty
from divergia.decomposition.rows import Rows, as_rows, as_weights, unobserved
from divergia.decomposition.starts import STARTS, starting_factors
from divergia.divergences import Divergence


class NMF(Decomposition):
    """Minimise sum(weights * D(X : W H)) + prior_W(W) + prior_H(H) over W, H >= 0.

    D is a beta or an alpha divergence, entry by entry. X may be dense or sparse, and NaN marks a
    missing entry. The fit finds a local minimum. W is then solved exactly for the final H, so it
    has true zeros, and `fit_transform(X)` is `fit(X).transform(X)`.

    Parameters
    ----------
    n_components : int
    divergence : Divergence or str
        "kl", "itakura-saito", "squared-euclidean", "hellinger", "beta:B", "alpha:A", "tsallis:Q".
    side : "right" or "left"
        "left" minimises D(W H : X), which is Sears' form.
    prior_W, prior_H : Prior, optional
    init : "nndsvda", "nndsvd", "nndsvdar", "random" or "custom"
        By default "nndsvda", or "random" for more components than rows or columns. "custom"
        takes the W and H given to `fit`.
    tol : float
        Stop once an iteration lowers the loss by less than this share of it.
    max_iter : int
    random_state : int or RandomState, optional
    verbose : bool
        Show progress.

    Attributes
    ----------
    components_ : (n_components, n_features) array
        H.
    loss_, reconstruction_err_ : float
        The loss without the priors, and scikit-learn's sqrt(2 loss_).
    loss_curve_ : array
        The loss with the priors, after the first iteration and every fifth.
    n_components_, n_iter_, converged_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = [[2, 1, 4], [4, 2, np.nan], [6, 3, 12]]
    >>> model = NMF(1, tol=1e-9)
    >>> float(model.inverse_transform(model.fit_transform(X))[1, 2].round(6))
    8.0
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        prior_W: Prior | None = None,
        prior_H: Prior | None = None,
        init: str | None = None,
        tol: float = 1e-4,
        max_iter: int = 2000,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.divergence = divergence
        self.side = side
        self.prior_W = prior_W
        self.prior_H = prior_H
        self.init = init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def from_components(cls, components: Array, **parameters: Any) -> "NMF":
        """Return a model that codes against known components, such as mutational signatures.

        Examples
        --------
        >>> NMF.from_components([[1, 1, 0], [0, 1, 1]]).transform([[2, 2, 0]]).round(9)
        array([[2., 0.]])
        """
        model = cls(**parameters)
        matrix, dtype = model._read(components, reset=True)
        model.components_ = matrix.toarray().astype(dtype)
        check_nonnegative(model.components_, "components")
        model.n_components = model.n_components_ = matrix.shape[0]
        return model

    def fit(
        self, X: Array, y: None = None, W: Array = None, H: Array = None, *, weights: Array = None
    ) -> "NMF":
        """Learn the components. The arguments are those of `fit_transform`."""
        self.fit_transform(X, y, W, H, weights=weights)
        return self

    def fit_transform(
        self, X: Array, y: None = None, W: Array = None, H: Array = None, *, weights: Array = None
    ) -> Array:
        """Learn the components, and return W.

        `weights` has the shape of X, or is one column or one row of that; 0 means missing.
        W and H are the start, for init="custom".
        """
        loss, rank = (
            as_loss(self.divergence, self.side),
            as_count(self.n_components, "n_components"),
        )
        matrix, dtype = self._read(X, reset=True)
        weights = as_weights(weights, matrix.shape, X)
        check_memory(64 * rank * (sum(matrix.shape) + rank), "NMF", "lower n_components")
        rows = as_rows(matrix, weights, loss)
        unseen = unobserved(rows)
        if unseen[0].all():
            raise ValueError("every entry of X is missing, or has weight 0")
        _warn_of_unobserved(unseen[1], "column")
        with self._stopping() as stopping, serial_blas():
            priors = self.prior_W, self.prior_H
            found = factorize(rows, loss, self._start(rows, rank, W, H), stopping, priors=priors)
        table, unit = found.table, math.sqrt(rows.unit)
        if self.prior_H is None:
            table = np.where(table > FLOOR * table.max(axis=1, keepdims=True), table, 0.0)
        self.components_ = np.ascontiguousarray(unit * table.T, dtype)
        self.n_components_, self.loss_curve_ = rank, found.history
        coded = self._encode(matrix, weights)
        losses = coded.losses
        if np.isin(np.flatnonzero(~self.components_.any(axis=0)), rows.columns).any():
            # Coding passed over these columns, but they have their share of the loss.
            free = as_penalty(None, np.ones((1, rank), bool), rows.n_rows)
            start = coded.codes / unit
            measured = solve_rows(rows, loss, free, as_table(table), rank, start=start, max_iter=0)
            losses = true_loss(measured.losses, rows, loss)
        self.loss_ = float(losses.sum())
        self.reconstruction_err_ = math.sqrt(2 * self.loss_)
        self._record(found.n_iter, found.converged)
        return coded.codes.astype(dtype, copy=False)

    def transform(self, X: Array, *, weights: Array = None) -> Array:
        """Return the best W for X, with the components fixed.

        A feature that is 0 in every component has no say, since no W can change its model.
        """
        check_is_fitted(self)
        matrix, dtype = self._read(X, reset=False)
        coded = self._encode(matrix, as_weights(weights, matrix.shape, X))
        return coded.codes.astype(dtype, copy=False)

    def inverse_transform(self, X: Array) -> Array:
        """Return the model X @ components_ of the codes X, missing entries included."""
        return (self._read_codes(X) @ self.components_).astype(answer_dtype(X), copy=False)

    def _encode(self, matrix: Any, weights: Floats) -> Solution:
        loss, components = as_loss(self.divergence, self.side), self.components_.astype(float)
        if np.isnan(matrix.data).any() or not weights.all():
            _warn_of_unobserved(unobserved(as_rows(matrix, weights, loss))[0], "row")
        coded = encode(matrix, weights, loss, components, prior=self.prior_W)
        warn_of_unsettled(coded.residuals)
        return coded

    def _start(self, rows: Rows, rank: int, W: Array, H: Array) -> tuple[Floats, Floats]:
        if self.init is not None:
            check_choice(self.init, "init", (*STARTS, "custom"))
        if any((factor is None) == (self.init == "custom") for factor in (W, H)):
            raise ValueError("init='custom' and a starting W and H go together; give all or none")
        if self.init != "custom":
            return starting_factors(rows, rank, self.init, check_random_state(self.random_state))
        factors = []
        for name, given, shape in (("W", W, (rows.n_rows, rank)), ("H", H, (rank, rows.n_columns))):
            factor = as_floats(given, name)
            if factor.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {factor.shape}")
            check_nonnegative(factor, name)
            if not factor.any():
                raise ValueError(f"{name} is all zeros, from which no update can move")
            factors.append(factor / math.sqrt(rows.unit))
        return factors[0], factors[1].T


def _warn_of_unobserved(unseen: Mask, kind: str) -> None:
    if unseen.any():
        warnings.warn(
            f"{unseen.sum()} of {len(unseen)} {kind}s of X have no observed entry (the first is "
            f"{kind} {unseen.argmax()}); their fitted values are not estimates",
            stacklevel=4,
        )
