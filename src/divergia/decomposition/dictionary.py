"""Dictionary learning on distributions and SPD matrices, as a scikit-learn estimator."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Array, Floats, Mask, is_chunked
from divergia._core.chunks import Chunks, as_chunks, with_known_shape
from divergia._core.threads import serial_blas
from divergia._core.validation import (
    as_count,
    as_floats,
    as_generator,
    check_memory,
    refuse_chunked,
    refuse_where,
)
from divergia.decomposition.checks import answer_type
from divergia.decomposition.dataset import first_rows
from divergia.decomposition.estimator import Decomposition, check_chunks, longest
from divergia.decomposition.histogram_atoms import Histograms, histogram_centers
from divergia.decomposition.spd_atoms import MATRIX_DIVERGENCE, Matrices, matrix_centers
from divergia.decomposition.support import Coding, code_with_cap, sparsity_of
from divergia.divergences import KL, Divergence, Hellinger, as_divergence

# Under a cap, choosing the supports and fitting the atoms to them take this many turns at most.
_MOST_ROUNDS = 8


class DictionaryLearning(Decomposition):
    """Minimise sum_i D(X[i] : centre of the atoms with weights W[i]) over atoms and codes W.

    Each code lies on the simplex. There is no penalty: zeros come from that constraint alone, so a
    datum inside the hull of the atoms has a dense code, unless `max_nonzero` forbids it.

    Histograms, dense or sparse, are divided by their totals. An empty row gets a code of zeros.
    If X is a Dask array then so are its codes, and neither is gathered.

    Parameters
    ----------
    n_components : int
    divergence : "kl", "hellinger" or, for a stack of SPD matrices, Symmetrized(LogDet())
    max_nonzero : int, optional
        The most atoms in a code. They are chosen greedily.
    tol : float
        Stop once an iteration lowers the loss by less than this share of it; for SPD matrices,
        of the loss at the start.
    max_iter : int
    random_state : int, Generator or RandomState, optional
    verbose : bool
        Show progress.

    Attributes
    ----------
    components_ : (n_components, n_features) or (n_components, n, n) array
        The atoms.
    loss_ : float
    sparsity_ : Sparsity
        Of the training codes.
    n_components_, n_iter_, converged_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = DictionaryLearning.from_components([[1, 1, 0], [0, 1, 1]])
    >>> model.transform([[3, 4, 1], [1, 0, 0]]).round(9)
    array([[0.75, 0.25],
           [1.  , 0.  ]])

    References
    ----------
    Chakraborty, Banerjee and Vemuri, arXiv 1805.02505.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        divergence: Divergence | str = "kl",
        max_nonzero: int | None = None,
        tol: float = 1e-4,
        max_iter: int = 2000,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.divergence = divergence
        self.max_nonzero = max_nonzero
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_components(cls, components: Array, **parameters: Any) -> "DictionaryLearning":
        """Return a model that codes against known atoms. Histograms are divided by their totals."""
        model = cls(**parameters)
        refuse_chunked(components, "components")
        data, dtype = model._data(components, reset=True, name="components")
        model.components_ = data.as_atoms().astype(dtype)
        model.n_components = model.n_components_ = len(model.components_)
        return model

    def fit(self, X: Array, y: None = None) -> "DictionaryLearning":
        """Learn the atoms."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Array, y: None = None) -> Array:
        """Learn the atoms, and return `transform(X)`."""
        rank, cap = as_count(self.n_components, "n_components"), self._cap()
        data, dtype = self._data(X, reset=True)
        check_chunks(data.chunks, data.n_features, rank)

        def code(atoms: Floats, hint: Chunks | None = None) -> tuple[Chunks, float]:
            coding = self._code(data, atoms.astype(dtype), hint).keep()
            return coding.map(attrgetter("codes")), coding.map(_total_loss).reduce(sum)

        with self._stopping() as stopping, serial_blas():
            atoms, start = data.start(rank, as_generator(self.random_state))
            atoms, n_iter, converged = data.learn(atoms, start, None, stopping)
            codes, loss = code(atoms)
            brief = stopping._replace(max_iter=min(stopping.max_iter, 20))
            for _ in range(_MOST_ROUNDS if cap is not None and cap < rank else 0):
                supports, before = codes.map(np.greater, 0), loss
                moved, steps, _ = data.learn(atoms, codes, supports, brief)
                trial, n_iter = code(moved, supports), n_iter + steps
                if trial[1] < before:
                    atoms, (codes, loss) = moved, trial
                if not trial[1] < before * (1 - 10 * stopping.tol):
                    break
            if cap is not None and cap < rank:
                # The rounds had their earlier supports to fall back on, which `transform` lacks.
                codes, loss = code(atoms)
        self.components_, self.n_components_ = np.ascontiguousarray(atoms, dtype), rank
        self.loss_, self.sparsity_ = loss, sparsity_of(codes)
        self._record(n_iter, converged)
        return codes.map(np.ascontiguousarray, dtype).join(dtype, rank)

    def transform(self, X: Array) -> Array:
        """Return the codes, with true zeros."""
        coding, dtype = self._encode(X)
        codes = coding.map(attrgetter("codes")).map(np.ascontiguousarray, dtype)
        return codes.join(dtype, len(self.components_))

    def encode(self, X: Array) -> Coding:
        """Return the codes in float64, with each one's loss and certificate.

        Mass in a bin that no atom covers makes a KL loss infinite. The code is then that of the
        remaining bins.
        """
        coding, wide = self._encode(X)[0], (len(self.components_),)
        shapes = {"codes": wide, "losses": (), "gaps": (), "slopes": wide}
        return Coding._make(
            coding.map(attrgetter(field)).join(np.float64, *shapes[field])
            for field in Coding._fields
        )

    def inverse_transform(self, X: Array) -> Array:
        """Return the centre of the atoms under each of the codes X."""
        codes, atoms = self._read_codes(X), self.components_.astype(float)
        dtype = answer_type(X)
        centers = codes.map(_centers, atoms, self._divergence() == Hellinger(), dtype)
        return centers.join(dtype, *atoms.shape[1:])

    def _cap(self) -> int | None:
        return None if self.max_nonzero is None else as_count(self.max_nonzero, "max_nonzero")

    def _encode(self, X: Array) -> tuple[Chunks, Any]:
        check_is_fitted(self)
        data, dtype = self._data(X, reset=False)
        check_chunks(data.chunks, data.n_features, len(self.components_))
        return self._code(data, self.components_), dtype

    def _code(
        self, data: Histograms | Matrices, atoms: Floats, hint: Chunks | None = None
    ) -> Chunks:
        chunks, atoms = data.chunks, np.ascontiguousarray(atoms, float)
        return chunks.map(_code_chunk, first_rows(chunks), hint, data.code, atoms, self._cap())

    def _divergence(self) -> Divergence:
        chosen = as_divergence(self.divergence)
        if chosen not in (KL(), Hellinger(), MATRIX_DIVERGENCE):
            raise ValueError(
                f"a dictionary needs a centre in closed form, which {chosen!r} lacks here: use kl, "
                "hellinger or, for SPD matrices, symmetrized:log-det"
            )
        return chosen

    def _data(self, X: Array, *, reset: bool, name: str = "X") -> tuple[Histograms | Matrices, Any]:
        chosen = self._divergence()
        if chosen != MATRIX_DIVERGENCE:
            if getattr(X, "ndim", 2) == 3:
                raise ValueError("for a stack of SPD matrices, pass divergence=symmetrized:log-det")
            matrices, dtype = (
                self._read(X, reset=reset) if name == "X" else self._read_components(X)
            )
            return Histograms(matrices, self.n_features_in_, chosen == Hellinger()), dtype
        stack = with_known_shape(X) if is_chunked(X) else as_floats(X, name)
        if stack.ndim != 3 or 0 in stack.shape or stack.shape[1] != stack.shape[2]:
            raise ValueError(
                f"{name} must be a stack of matrices, (count, n, n); got {stack.shape}"
            )
        chunks, n = as_chunks(stack), stack.shape[1]
        check_memory(64 * longest(chunks) * n * n, f"working on {name}", "pass a Dask array")
        if reset:
            self.n_features_in_ = n
        elif stack.shape[1:] != self.components_.shape[1:]:
            raise ValueError(
                f"X holds matrices of shape {stack.shape[1:]}, but the atoms have shape "
                f"{self.components_.shape[1:]}"
            )
        return Matrices(chunks, n, name), answer_type(X)


def _code_chunk(
    chunk: Any, first: int, hint: Mask | None, code: Any, atoms: Floats, cap: int | None
) -> Coding:
    with serial_blas():
        return code_with_cap(partial(code, chunk, first, atoms), chunk.shape[0], cap, hint)


def _total_loss(coding: Coding) -> float:
    return float(coding.losses.sum())


def _centers(codes: Floats, atoms: Floats, hellinger: bool, dtype: Any) -> Array:
    if atoms.ndim == 2:
        return histogram_centers(codes, atoms, hellinger).astype(dtype, copy=False)
    peaks = codes.max(axis=1)
    refuse_where(peaks == 0, peaks, "codes", "must each have a positive total")
    return matrix_centers(codes, atoms).astype(dtype, copy=False)
