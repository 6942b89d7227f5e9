"""Nearest neighbours as scikit-learn estimators."""

from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from divergia._core.arrays import is_chunked
from divergia._core.chunks import Chunks
from divergia._core.validation import as_count, as_number, check_choice, refuse_chunked
from divergia.divergences import Divergence
from divergia.neighbors import answers, votes
from divergia.neighbors.inputs import DivergenceEstimator, Stack
from divergia.neighbors.shards import Shards
from divergia.neighbors.weights import weigh

_MODES = ("connectivity", "distance")


class _Searcher(DivergenceEstimator):
    """What the estimators share: an index of the rows, and their k nearest."""

    n_neighbors: int
    algorithm: str
    verbose: bool

    def _fit(self, stack: Stack, codes: Chunks | None = None) -> Self:
        as_count(self.n_neighbors, "n_neighbors")
        self._index = Shards(self._comparison, stack, self.algorithm, codes)
        self.n_samples_fit_, self.algorithm_ = stack.n_rows, self._index.algorithm
        return self

    def _queries(self, X: Any) -> Stack | None:
        if not hasattr(self, "_index"):
            check_is_fitted(self, "_index")
        return None if X is None else self._new_points(X)

    def _nearest(self, X: Any, n_neighbors: int | None) -> tuple[Chunks, int, Any]:
        """Return the neighbours of each chunk of queries, their number, and their precision."""
        queries = self._queries(X)
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors is {k}, but with n_samples_fit = {self.n_samples_fit_} a query has "
                f"only {self.n_samples_fit_ - (X is None)} rows to choose from"
            )
        return self._index.nearest(queries, k, self.verbose), k, self._index.precision(queries)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return each query's least divergences, nearest first, and then their rows.

        Ties, infinite ones too, go in order of row. With no X, each fitted row is a query and is
        not its own neighbour. Queries in a Dask array get lazy answers.
        """
        found, k, dtype = self._nearest(X, n_neighbors)
        rows = found.map(itemgetter(1)).join(np.intp, k)
        if not return_distance:
            return rows
        return found.map(answers.values_in, dtype).join(dtype, k), rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR array [query, row] of ones or divergences.

        Infinite edges are left out; those of length 0 are stored.
        """
        check_choice(mode, "mode", _MODES)
        found, _, dtype = self._nearest(X, n_neighbors)
        return answers.graph(found.map(answers.finite_edges), self.n_samples_fit_, mode, dtype)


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
        """Index the rows of X: an array, a DataFrame, a sparse matrix or a Dask array."""
        return self._fit(self._training_points(X))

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
        edges, dtype = self._within(X, radius)
        rows = edges.map(answers.rows_by_query).join(object)
        if not return_distance:
            return rows
        return edges.map(answers.values_by_query, dtype).join(object), rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = True,
    ) -> Any:
        """Return `radius_neighbors` as a CSR array [query, row] of ones or divergences."""
        check_choice(mode, "mode", _MODES)
        edges, dtype = self._within(X, radius)
        return answers.graph(edges, self.n_samples_fit_, mode, dtype)

    def _within(self, X: Any, radius: float | None) -> tuple[Chunks, Any]:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if not (np.isscalar(radius) and radius == np.inf):
            radius = as_number(radius, "radius", at_least=0)
        return self._index.within(queries, radius, self.verbose), self._index.precision(queries)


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
        y = votes.as_classes(y)
        if not is_chunked(X):
            refuse_chunked(y, "y")
            check_consistent_length(X, y)
        stack = self._training_points(X)
        classes = votes.beside(stack.chunks, y)
        self.classes_, self._frequencies = votes.census(classes)
        return self._fit(stack, classes.map(self.classes_.searchsorted))

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote. With X=None, leave each fitted row out in turn."""
        return self._shares(X).join(np.float64, len(self.classes_))

    def predict(self, X: Any) -> Any:
        """Return the class with the most votes."""
        return self._shares(X).map(votes.winners, self.classes_).join(self.classes_.dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows, by weight, whose class is predicted."""
        predicted = self._shares(X).map(votes.winners, self.classes_)
        if predicted.in_place:
            refuse_chunked(y, "y")
        weights = weigh(predicted, sample_weight).shares
        tallies = predicted.map(votes.hits, votes.beside(predicted, votes.as_classes(y)), weights)
        right, total = tallies.reduce(sum)
        return float(right / total)

    def _shares(self, X: Any) -> Chunks:
        found = self._nearest(X, None)[0]
        return found.map(votes.shares, self._frequencies, self.weights == "distance")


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
        self._n_features_out = self._fit(self._training_points(X)).n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """Return the graph from the rows of X to their nearest fitted rows."""
        count = as_count(self.n_neighbors, "n_neighbors") + (self.mode == "distance")
        return self.kneighbors_graph(X, count, self.mode)
