"""Non-negative matrix factorisation as a scikit-learn estimator."""

import math
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.chunks import Chunks
from divergia._core.threads import serial_blas
from divergia._core.validation import as_count, as_generator, check_choice
from divergia.decomposition.checks import answer_type, as_nonnegative
from divergia.decomposition.coding import encode, true_loss
from divergia.decomposition.dataset import (
    Dataset,
    as_dataset,
    as_rows,
    as_weights,
    count_observed,
    first_rows,
    per_row,
)
from divergia.decomposition.estimator import (
    Decomposition,
    check_chunks,
    warn,
    warn_of_unsettled,
)
from divergia.decomposition.factorization import cut_prior, factorize
from divergia.decomposition.lanes import as_table
from divergia.decomposition.loss import Loss, as_loss
from divergia.decomposition.multiplicative import FLOOR
from divergia.decomposition.newton import solve_rows
from divergia.decomposition.priors import Prior, as_penalty
from divergia.decomposition.starts import STARTS, starting_factors
from divergia.divergences import Divergence


class NMF(Decomposition):
    """Minimise sum(weights * D(X : W H)) + prior_W(W) + prior_H(H) over W, H >= 0.

    D is a beta or an alpha divergence, entry by entry. X may be dense or sparse, and NaN marks a
    missing entry. The fit finds a local minimum. W is then solved exactly for the final H, so it
    has true zeros, and `fit_transform(X)` is `fit(X).transform(X)`, unless beta <= 0 and the fit
    met a better local minimum for some row.

    If X is a Dask array then so is W, and neither is gathered.

    Parameters
    ----------
    n_components : int
    divergence : Divergence or str
        "kl", "itakura-saito", "squared-euclidean", "hellinger", "beta:B", "alpha:A", "tsallis:Q".
        "frobenius" is "beta:2", as in scikit-learn.
    side : "right" or "left"
        "left" minimises D(W H : X), which is Sears' form.
    prior_W, prior_H : Prior, optional
    init : "nndsvda", "nndsvd", "nndsvdar", "random" or "custom"
        By default "nndsvda", or "random" for more components than rows or columns. "custom"
        takes the W and H given to `fit`.
    tol : float
        Stop once an iteration lowers the loss by less than this share of it.
    max_iter : int
    random_state : int, Generator or RandomState, optional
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
        chunks, dtype = model._read_components(components)
        (matrix,) = chunks.collect()
        model.components_ = matrix.toarray().astype(dtype)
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
        loss = as_loss(self.divergence, self.side)
        rank = as_count(self.n_components, "n_components")
        matrices, dtype = self._read(X, reset=True)
        check_chunks(matrices, self.n_features_in_, rank)
        weights = as_weights(weights, X, matrices, self.n_features_in_)
        priors = cut_prior(self.prior_W, matrices, rank), self.prior_H
        with self._stopping() as stopping, serial_blas():
            data = as_dataset(matrices, weights, self.n_features_in_, loss)
            if not data.form.plain:
                counts = data.rows.map(count_observed, 0).reduce(sum)
                if not counts.any():
                    raise ValueError("every entry of X is missing, or has weight 0")
                _warn_of_unobserved(counts, "column")
            found = factorize(data, loss, self._start(data, rank, W, H), stopping, priors=priors)
        table, unit = found.table, math.sqrt(data.form.unit)
        if self.prior_H is None:
            table = np.where(table > FLOOR * table.max(axis=1, keepdims=True), table, 0.0)
        self.components_ = np.ascontiguousarray(unit * table.T, dtype)
        self.n_components_, self.loss_curve_ = rank, found.history
        self._record(found.n_iter, found.converged)
        hint = found.codes.map(_in_true_units, rank, unit) if loss.degree <= 0 else None
        del data, found
        coded = self._encode(matrices, weights, dtype, hint, measure=True).keep()
        self.loss_ = coded.map(itemgetter(1)).reduce(sum)
        self.reconstruction_err_ = math.sqrt(2) * math.sqrt(self.loss_)
        return coded.map(itemgetter(0)).join(dtype, rank)

    def transform(self, X: Array, *, weights: Array = None) -> Array:
        """Return the best W for X, with the components fixed.

        A feature that is 0 in every component has no say, since no W can change its model.
        """
        check_is_fitted(self)
        matrices, dtype = self._read(X, reset=False)
        rank = len(self.components_)
        check_chunks(matrices, self.n_features_in_, rank)
        coded = self._encode(matrices, as_weights(weights, X, matrices, self.n_features_in_), dtype)
        return coded.map(itemgetter(0)).join(dtype, rank)

    def inverse_transform(self, X: Array) -> Array:
        """Return the model X @ components_ of the codes X, missing entries included."""
        codes, dtype = self._read_codes(X), answer_type(X)
        return codes.map(_model, self.components_, dtype).join(dtype, self.n_features_in_)

    def _encode(
        self,
        matrices: Chunks,
        weights: Chunks | Floats,
        dtype: Any,
        hint: Chunks | None = None,
        measure: bool = False,
    ) -> Chunks:
        loss, components = as_loss(self.divergence, self.side), self.components_.astype(float)
        prior, firsts = cut_prior(self.prior_W, matrices, len(components)), first_rows(matrices)
        return matrices.map(_code, firsts, weights, prior, hint, loss, components, dtype, measure)

    def _start(self, data: Dataset, rank: int, W: Array, H: Array) -> tuple[Chunks, Floats]:
        if self.init is not None:
            check_choice(self.init, "init", (*STARTS, "custom"))
        if any((factor is None) == (self.init == "custom") for factor in (W, H)):
            raise ValueError("init='custom' and a starting W and H go together; give all or none")
        if self.init != "custom":
            return starting_factors(data, rank, self.init, as_generator(self.random_state))
        W, H = per_row(data.rows, W, "W"), as_nonnegative(H, "H")
        for name, factor, shape in ("W", W, (data.shape[0], rank)), ("H", H, (rank, data.shape[1])):
            if factor.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {factor.shape}")
        root = math.sqrt(data.form.unit)
        codes = data.rows.beside(W).map(as_nonnegative, "W").keep()
        peaks = float(codes.map(np.max).reduce(max)) / root, float(H.max()) / root
        for name, peak in zip(("W", "H", "W @ H"), (*peaks, math.prod(peaks)), strict=True):
            if not 1e-160 < peak < 1e160:
                raise ValueError(f"{name} is all zeros, or out of all proportion to X")
        return codes.map(np.divide, root), H.T / root


def _code(
    matrix: Any,
    first: int,
    weights: Floats,
    prior: Prior | None,
    hint: Floats | None,
    loss: Loss,
    components: Floats,
    dtype: Any,
    measure: bool,
) -> tuple[Array, float]:
    """Return the codes of a chunk and, if asked to `measure`, their whole loss."""
    if np.isnan(matrix.data).any() or not weights.all():
        _warn_of_unobserved(count_observed(as_rows(matrix, weights, loss), 1), "row", first)
    coded = encode(matrix, weights, loss, components, prior=prior, hint=hint, dtype=dtype)
    warn_of_unsettled(coded.residuals, first + np.arange(matrix.shape[0]))
    losses, uncovered = coded.losses, np.flatnonzero(~components.any(axis=0))
    if measure and len(uncovered) and np.isin(matrix.indices, uncovered).any():
        # Coding passed over these columns, but they have their share of the loss.
        rows, rank = as_rows(matrix, weights, loss), len(components)
        root, free = math.sqrt(rows.unit), as_penalty(None, np.ones((1, rank), bool), rows.n_rows)
        table, start = as_table(components.T / root), coded.codes / root
        measured = solve_rows(rows, loss, free, table, rank, start=start, max_iter=0)
        losses = true_loss(measured.losses, rows, loss)
    with np.errstate(over="ignore"):
        return coded.codes.astype(dtype, copy=False), float(losses.sum())


def _in_true_units(codes: Floats, rank: int, unit: float) -> Floats:
    return codes[:, :rank] * unit


@np.errstate(over="ignore")
def _model(codes: Floats, components: Array, dtype: Any) -> Array:
    return (codes @ components).astype(dtype, copy=False)


def _warn_of_unobserved(counts: Indices, kind: str, first: int = 0) -> None:
    if not counts.all():
        warn(
            f"{(counts == 0).sum()} of {len(counts)} {kind}s of X have no observed entry (the "
            f"first is {kind} {first + counts.argmin()}); their fitted values are not estimates",
            UserWarning,
        )
