"""Nearest neighbours as scikit-learn estimators."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from divergia._core.arrays import Floats, Indices
from divergia._core.validation import as_count, as_number, check_choice
from divergia.divergences import Divergence
from divergia.neighbors.comparison import Points
from divergia.neighbors.inputs import DivergenceEstimator
from divergia.neighbors.search import Index

_MODES = ("connectivity", "distance")


class _Searcher(DivergenceEstimator):
    """What the estimators share: an index of the rows, and their k nearest."""

    n_neighbors: int
    algorithm: str
    verbose: bool

    def _fit(self, X: Any) -> Self:
        as_count(self.n_neighbors, "n_neighbors")
        self._index = Index(*self._training_points(X), self.algorithm)
        self.n_samples_fit_, self.algorithm_ = self._index.n_rows, self._index.algorithm
        return self

    def _queries(self, X: Any) -> Points:
        if not hasattr(self, "_index"):
            check_is_fitted(self, "_index")
        return self._index.X if X is None else self._new_points(X)

    def _in_precision(self, values: Floats, queries: Points) -> Any:
        single = queries.dtype == self._index.X.dtype == np.float32
        if not single:
            return values
        with np.errstate(over="ignore"):
            return values.astype(np.float32)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return each query's least divergences, nearest first, and then their rows.

        Ties, infinite ones too, go in order of row. With no X, each fitted row is a query and is
        not its own neighbour.
        """
        queries = self._queries(X)
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors is {k}, but with n_samples_fit = {self.n_samples_fit_} a query has "
                f"only {self.n_samples_fit_ - (X is None)} rows to choose from"
            )
        values, rows = self._index.nearest(queries, k + (X is None), self.verbose)
        if X is None:
            others = rows != np.arange(len(rows))[:, None]
            # Duplicates that come earlier may have crowded a row out of its own list.
            others[others.all(axis=1), -1] = False
            values, rows = values[others].reshape(-1, k), rows[others].reshape(-1, k)
        return (self._in_precision(values, queries), rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR array [query, row] of ones or divergences.

        Infinite edges are left out; those of length 0 are stored.
        """
        check_choice(mode, "mode", _MODES)
        values, rows = self.kneighbors(X, n_neighbors)
        finite = values < math.inf
        starts = np.concatenate([[0], finite.sum(axis=1).cumsum()])
        return self._graph(values[finite], rows[finite], starts, mode)

    def _graph(self, values: Floats, rows: Indices, starts: Indices, mode: str) -> Any:
        entries = values if mode == "distance" else np.ones_like(values)
        shape = (len(starts) - 1, self.n_samples_fit_)
        # Much of scikit-learn takes only 32-bit indices.
        kind = sparse.get_index_dtype(maxval=max(len(rows), *shape))
        return sparse.csr_array((entries, rows.astype(kind), starts.astype(kind)), shape=shape)


class NearestNeighbors(_Searcher):
    """The rows x with the least D(x : query), or with `side="left"` the least D(query : x).

    The answer is that of a float64 brute force, whichever algorithm finds it. As in scikit-learn,
    `fit` may keep X itself, which must then not be changed.

    Parameters
    ----------
    n_neighbors : int
    divergence : Divergence or str
    side : {"right", "left"}
        Where the query stands.
    radius : float
        The default for `radius_neighbors`.
    algorithm : {"auto", "scan", "tree"}
        "auto" takes the tree for many rows of few bins.
    verbose : bool
        Whether searches show a progress bar.

    Attributes
    ----------
    algorithm_ : {"scan", "tree"}
    n_samples_fit_ : int

    Examples
    --------
    >>> rows = [[0.5, 0.5, 0.0], [0.0, 0.1, 0.9], [0.6, 0.3, 0.1]]
    >>> search = NearestNeighbors(3, side="left").fit(rows)
    >>> divergences, indices = search.kneighbors([[0.7, 0.3, 0.0]])
    >>> divergences.round(4), indices
    (array([[0.0823, 0.1079,    inf]]), array([[0, 2, 1]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        radius: float = 1.0,
        algorithm: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors, self.divergence, self.side = n_neighbors, divergence, side
        self.radius, self.algorithm, self.verbose = radius, algorithm, verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X: an array, a DataFrame, a sparse matrix or a stack of matrices."""
        return self._fit(X)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> Any:
        """Return each query's finite divergences of at most `radius`, and then their rows.

        Both are arrays of arrays, nearest first whatever `sort_results` says.
        """
        values, rows, starts = self._within(X, radius)
        answers = np.empty((2, len(starts) - 1), object)
        for j in range(len(starts) - 1):
            part = slice(starts[j], starts[j + 1])
            answers[0, j], answers[1, j] = values[part], rows[part]
        return tuple(answers) if return_distance else answers[1]

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = True,
    ) -> Any:
        """Return `radius_neighbors` as a CSR array [query, row] of ones or divergences."""
        check_choice(mode, "mode", _MODES)
        return self._graph(*self._within(X, radius), mode)

    def _within(self, X: Any, radius: float | None) -> tuple[Floats, Indices, Indices]:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if radius != math.inf:
            radius = as_number(radius, "radius", at_least=0)
        values, rows, starts = self._index.within(queries, radius, self.verbose)
        if X is None:
            others = rows != np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            values, rows = values[others], rows[others]
            starts = np.concatenate([[0], others.cumsum()])[starts]
        return self._in_precision(values, queries), rows, starts


class KNeighborsClassifier(ClassifierMixin, _Searcher):  # type: ignore[misc]
    """A vote among the nearest rows under a divergence.

    A neighbour at an infinite divergence has no vote, since only its place in X chose it. A query
    with no other gets the classes' frequencies. A tied vote goes to the first class.

    Parameters
    ----------
    n_neighbors, divergence, side, algorithm, verbose
        As for `NearestNeighbors`.
    weights : {"uniform", "distance"}
        "distance" weighs a vote by 1 / D, so that exact matches alone decide.

    Attributes
    ----------
    classes_ : array

    Examples
    --------
    >>> KNeighborsClassifier(1).fit([[9, 1], [1, 9]], ["a", "b"]).predict([[2, 7]]).tolist()
    ['b']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        weights: str = "uniform",
        algorithm: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors, self.divergence, self.side = n_neighbors, divergence, side
        self.weights, self.algorithm, self.verbose = weights, algorithm, verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of X, whose classes are y."""
        check_choice(self.weights, "weights", ("uniform", "distance"))
        if y is None:
            raise ValueError("a classifier requires y to be passed, but the target y is None")
        y = column_or_1d(y, warn=True)
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError("y must hold no NaN or infinity")
        check_classification_targets(y)
        check_consistent_length(X, y)
        classes = np.unique(y, return_inverse=True)
        self._fit(X)
        self.classes_, self._codes = classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the vote. With X=None, leave each fitted row out in turn."""
        values, rows = self.kneighbors(X)
        votes = np.where(values < math.inf, 1.0, 0.0)
        if self.weights == "distance":
            np.divide(values[:, :1], values, out=votes, where=values > values[:, :1])
        shares = np.zeros((len(rows), len(self.classes_)))
        np.add.at(shares, (np.arange(len(rows))[:, None], self._codes[rows]), votes)
        if (silent := ~shares.any(axis=1)).any():
            shares[silent] = np.bincount(self._codes)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        """Return the class with the most votes."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Searcher):  # type: ignore[misc]
    """The graph of nearest rows, for estimators that take `metric="precomputed"`.

    As in scikit-learn, "distance" mode lists one neighbour more than `n_neighbors`, because a
    fitted row is its own first. Infinite edges are left out.

    Parameters
    ----------
    n_neighbors, divergence, side, algorithm, verbose
        As for `NearestNeighbors`.
    mode : {"distance", "connectivity"}

    Examples
    --------
    >>> KNeighborsTransformer(1, divergence="hellinger").fit_transform([[0], [4], [9]]).toarray()
    array([[0. , 2. , 0. ],
           [0. , 0. , 0.5],
           [0. , 0.5, 0. ]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        mode: str = "distance",
        algorithm: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors, self.divergence, self.side = n_neighbors, divergence, side
        self.mode, self.algorithm, self.verbose = mode, algorithm, verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        check_choice(self.mode, "mode", _MODES)
        self._n_features_out = self._fit(X).n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """Return the graph from the rows of X to their nearest fitted rows."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
