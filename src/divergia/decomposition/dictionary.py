"""Dictionary learning on distributions and SPD matrices, as a scikit-learn estimator."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Array, Floats, Mask, answer_dtype
from divergia._core.threads import serial_blas
from divergia._core.validation import as_count, check_memory, refuse_where
from divergia.decomposition.estimator import Decomposition
from divergia.decomposition.histogram_atoms import Histograms, histogram_centers
from divergia.decomposition.spd_atoms import MATRIX_DIVERGENCE, Matrices, matrix_centers
from divergia.decomposition.support import Coding, code_with_cap, sparsity
from divergia.divergences import KL, Divergence, Hellinger, as_divergence

# Under a cap, choosing the supports and fitting the atoms to them take this many turns at most.
_MOST_ROUNDS = 8


class DictionaryLearning(Decomposition):
    """Minimise sum_i D(X[i] : centre of the atoms with weights W[i]) over atoms and codes W.

    Each code lies on the simplex. There is no penalty: zeros come from that constraint alone, so a
    datum inside the hull of the atoms has a dense code, unless `max_nonzero` forbids it.

    Histograms, dense or sparse, are divided by their totals. An empty row gets a code of zeros.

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
    random_state : int or RandomState, optional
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
        data, dtype = model._data(components, reset=True)
        if isinstance(data, Matrices):
            atoms = data.matrices
        else:
            atoms = data.matrix.toarray() ** (2 if data.hellinger else 1)
            totals = atoms.sum(axis=1)
            refuse_where(totals == 0, totals, "components", "must each have a positive total")
        model.components_ = atoms.astype(dtype)
        model.n_components = model.n_components_ = len(atoms)
        return model

    def fit(self, X: Array, y: None = None) -> "DictionaryLearning":
        """Learn the atoms."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Array, y: None = None) -> Array:
        """Learn the atoms, and return `transform(X)`."""
        rank, cap = as_count(self.n_components, "n_components"), self._cap()
        data, dtype = self._data(X, reset=True)
        n_bytes = 64 * rank * (data.count + self.n_features_in_ + rank)
        check_memory(n_bytes, "DictionaryLearning", "lower n_components")
        with self._stopping() as stopping, serial_blas():
            atoms, codes = data.start(rank, check_random_state(self.random_state))
            atoms, n_iter, converged = data.learn(atoms, codes, None, stopping)
            coding = self._code(data, atoms.astype(dtype))
            for _ in range(_MOST_ROUNDS if cap is not None and cap < rank else 0):
                supports, before = coding.codes > 0, coding.losses.sum()
                brief = stopping._replace(max_iter=min(stopping.max_iter, 20))
                moved, steps, _ = data.learn(atoms, coding.codes, supports, brief)
                trial, n_iter = self._code(data, moved.astype(dtype), supports), n_iter + steps
                if trial.losses.sum() < before:
                    atoms, coding = moved, trial
                if not trial.losses.sum() < before * (1 - 10 * stopping.tol):
                    break
            self.components_, self.n_components_ = np.ascontiguousarray(atoms, dtype), rank
            if cap is not None:
                # The rounds had their earlier supports to fall back on, which `transform` lacks.
                coding = self._code(data, self.components_)
        self.loss_, self.sparsity_ = float(coding.losses.sum()), sparsity(coding.codes)
        self._record(n_iter, converged)
        return coding.codes.astype(dtype)

    def transform(self, X: Array) -> Array:
        """Return the codes, with true zeros."""
        check_is_fitted(self)
        data, dtype = self._data(X, reset=False)
        return self._code(data, self.components_).codes.astype(dtype)

    def encode(self, X: Array) -> Coding:
        """Return the codes in float64, with each one's loss and certificate.

        Mass in a bin that no atom covers makes a KL loss infinite. The code is then that of the
        remaining bins.
        """
        check_is_fitted(self)
        return self._code(self._data(X, reset=False)[0], self.components_)

    def inverse_transform(self, X: Array) -> Array:
        """Return the centre of the atoms under each of the codes X."""
        codes, atoms = self._read_codes(X), self.components_.astype(float)
        if atoms.ndim == 2:
            centers = histogram_centers(codes, atoms, self._divergence() == Hellinger())
        else:
            totals = codes.sum(axis=1)
            refuse_where(totals == 0, totals, "codes", "must each have a positive total")
            centers = matrix_centers(codes, atoms)
        return centers.astype(answer_dtype(X), copy=False)

    def _cap(self) -> int | None:
        return None if self.max_nonzero is None else as_count(self.max_nonzero, "max_nonzero")

    def _code(self, data: Histograms | Matrices, atoms: Floats, hint: Mask | None = None) -> Coding:
        with serial_blas():
            coder = partial(data.code, np.ascontiguousarray(atoms, float))
            return code_with_cap(coder, data.count, self._cap(), hint)

    def _divergence(self) -> Divergence:
        chosen = as_divergence(self.divergence)
        if chosen not in (KL(), Hellinger(), MATRIX_DIVERGENCE):
            raise ValueError(
                f"a dictionary needs a centre in closed form, which {chosen!r} lacks here: use kl, "
                "hellinger or, for SPD matrices, symmetrized:log-det"
            )
        return chosen

    def _data(self, X: Array, *, reset: bool) -> tuple[Histograms | Matrices, Any]:
        chosen = self._divergence()
        if chosen != MATRIX_DIVERGENCE:
            if getattr(X, "ndim", 2) == 3:
                raise ValueError("for a stack of SPD matrices, pass divergence=symmetrized:log-det")
            matrix, dtype = self._read(X, reset=reset)
            return Histograms(matrix, chosen == Hellinger()), dtype
        if np.ndim(X) != 3 or len(X) == 0:
            raise ValueError(f"X must be a stack of matrices, (count, n, n); got {np.shape(X)}")
        matrices = chosen.validate(X, "X")
        if reset:
            self.n_features_in_ = matrices.shape[1]
        elif matrices.shape[1:] != self.components_.shape[1:]:
            raise ValueError(
                f"X holds matrices of shape {matrices.shape[1:]}, but the atoms have shape "
                f"{self.components_.shape[1:]}"
            )
        return Matrices(matrices), answer_dtype(X)
