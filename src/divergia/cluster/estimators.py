"""Clustering as scikit-learn estimators."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from divergia import geometry
from divergia._core.arrays import Array, is_chunked
from divergia._core.chunks import Chunks
from divergia._core.errors import InfeasibleError
from divergia._core.validation import as_number
from divergia.cluster.base import Clusterer
from divergia.cluster.centers import EachCluster, Means, Rule, sums_in_range
from divergia.cluster.dataset import Dataset, weighted_total
from divergia.cluster.groups import Groups
from divergia.divergences import Divergence, as_divergence


class KMeans(Clusterer):
    """Centres that locally minimise sum_i w_i min_c D(X[i] : c), or D(c : X[i]) on the left.

    A row that is infinitely far from every centre goes to the one that leaves least of its mass
    uncovered, and among those to the one with the least finite part.

    Parameters
    ----------
    n_clusters : int
    divergence : Divergence or str
    side : {"right", "left"}
        Where the centre stands.
    on : "simplex", AffineSet or Curve, optional
        A set to which the centres are confined, as for `centroid`.
    init : "k-means++", "random" or an array of centres
        If empty bins can put rows infinitely far apart, "k-means++" goes through Hellinger k-means.
    n_init : int
        Restarts, of which the best is kept. Given centres are used once.
    max_iter : int
    tol : float
        Stop once a step takes less than this share off the inertia. With 0, once no label changes.
    random_state : int, Generator or RandomState, optional
    verbose : bool
        Whether to show progress.

    Attributes
    ----------
    cluster_centers_, labels_ : array
    divergences_ : array
        Each row's divergence from its own centre.
    inertia_ : float
        The weighted sum of divergences.
    n_iter_ : int

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[9, 1], [7, 3], [0, 8], [0, 6]])
    >>> sorted(model.cluster_centers_.round(12).tolist())
    [[0.0, 7.0], [8.0, 2.0]]
    """

    _INITS = ("k-means++", "random")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        on: Any = None,
        init: Any = "k-means++",
        n_init: int = 3,
        max_iter: int = 300,
        tol: float = 1e-5,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters, self.divergence, self.side, self.on = n_clusters, divergence, side, on
        self.init, self.n_init, self.max_iter, self.tol = init, n_init, max_iter, tol
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of an array, a DataFrame, a sparse matrix or a Dask array."""
        rule, self.inertia_ = self._fit(X, sample_weight, as_number(self.tol, "tol", at_least=0))
        self._summary = rule.summary if isinstance(rule, Means) else None
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Assign a batch, and make each centre the centroid of all rows that it has ever taken.

        The first batch is clustered by `fit`. `labels_` and `inertia_` describe the latest batch.
        """
        averaging = geometry.averaging(self.divergence, side=self.side, on=self.on)
        if averaging is None:
            raise ValueError(
                f"partial_fit needs a centroid that is a mean, which {self.divergence!r} lacks; "
                "use fit, or a Bregman or alpha divergence or a symmetrised one"
            )
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        stack, fitted = self._rows(X), self._comparison
        same = fitted.side == self.side and repr(fitted.divergence) == repr(
            as_divergence(self.divergence)
        )
        if not same:
            raise ValueError("divergence or side has changed since the first batch; call fit")
        if (centers := self._centers) is not self._unrounded:
            raise ValueError("cluster_centers_ has been changed; pass it as init, and call fit")
        data = Dataset.of(fitted, stack, sample_weight)
        if self._summary is None or not sums_in_range(averaging, data):
            raise ValueError(
                f"the powers of X that {fitted.divergence!r} averages are too large or too small "
                "for float64; rescale X, or use fit"
            )
        means = Means(averaging, data, len(centers))
        summary = self._summary.join(means.summarise(Groups.nearest(data, centers, means.sums)))
        centers = summary.centers(averaging, centers)
        values = self._label(stack, centers)
        self._summary = summary
        self._set_centers(centers, stack)
        self.inertia_ = self._reported(data, self._cost(data, data.with_weight(values)))
        return self

    def _rule(self, data: Dataset) -> Rule:
        options = {"divergence": data.comparison.divergence, "side": self.side, "on": self.on}
        if (averaging := geometry.averaging(**options)) and sums_in_range(averaging, data):
            return Means(averaging, data, self.n_clusters)

        def solve(X: Array, weights: Array) -> Any:
            try:
                return geometry.centroid(X, weights, **options)
            except InfeasibleError:
                # No centre is finitely far from all these rows, and `fit` warns if that lasts.
                if self.on is not None:
                    raise
                return None

        return EachCluster(data, solve)

    def _cost(self, data: Dataset, values: Chunks) -> float:
        return float(values.map(weighted_total, data.shares).reduce(sum))

    def _reported(self, data: Dataset, cost: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.ldexp(cost, data.exponent))


class KCenters(Clusterer):
    """Centres that locally minimise max_i min_c D(X[i] : c), or D(c : X[i]) on the left.

    Each is the centre of the smallest ball that encloses its cluster.

    Parameters
    ----------
    n_clusters, divergence, side, on, n_init, max_iter, random_state, verbose
        As for `KMeans`.
    init : "farthest", "random" or an array of centres
        "farthest" starts at a random row, and then takes the row worst served each time.

    Attributes
    ----------
    cluster_centers_, labels_ : array
    divergences_ : array
        Each row's divergence from its own centre.
    radii_ : array
        Each cluster's largest divergence.
    radius_ : float
        The largest of those.
    n_iter_ : int

    Examples
    --------
    >>> model = KCenters(2, divergence="squared-euclidean").fit([[0], [1], [4], [20]])
    >>> sorted(model.cluster_centers_.round(6).tolist()), round(model.radius_, 6)
    ([[2.0], [20.0]], 4.0)
    """

    _INITS = ("farthest", "random")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        divergence: Divergence | str = "kl",
        side: str = "right",
        on: Any = None,
        init: Any = "farthest",
        n_init: int = 3,
        max_iter: int = 300,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters, self.divergence, self.side, self.on = n_clusters, divergence, side, on
        self.init, self.n_init, self.max_iter = init, n_init, max_iter
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of an array, a DataFrame, a sparse matrix or a stack of matrices."""
        if is_chunked(X):
            raise ValueError(
                "X is a Dask array, but an enclosing ball needs its cluster in memory; pass "
                "X.compute(), or use KMeans"
            )
        _, self.radius_ = self._fit(X, None, 0.0)
        self.radii_ = np.zeros(self.n_clusters)
        np.maximum.at(self.radii_, self.labels_, self.divergences_)
        return self

    def _rule(self, data: Dataset) -> Rule:
        options = {"divergence": data.comparison.divergence, "side": self.side, "on": self.on}

        def solve(X: Array, _: Array) -> Any:
            ball = geometry.enclosing_ball(X, **options, strict=False)
            if not ball.converged:
                problem = f"a cluster's radius, {ball.radius:.6g}, may be {ball.gap:.2g} too large"
                warnings.warn(problem, ConvergenceWarning, stacklevel=2)
            return ball.center

        return EachCluster(data, solve)

    def _cost(self, data: Dataset, values: Chunks) -> float:
        return float(values.map(np.max).reduce(max))
