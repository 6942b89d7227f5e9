"""Clustering as scikit-learn estimators."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from divergia import geometry
from divergia._core.arrays import Floats, Indices
from divergia._core.errors import InfeasibleError
from divergia._core.progress import progress
from divergia._core.validation import (
    as_count,
    as_floats,
    as_number,
    check_choice,
    check_memory,
    check_nonnegative,
)
from divergia.cluster.alternation import Partition, alternate
from divergia.cluster.assignment import Rows
from divergia.cluster.centers import EachCluster, Means, Rule, Summary
from divergia.cluster.seeding import Seeder
from divergia.divergences import Divergence, as_divergence
from divergia.neighbors.comparison import dense
from divergia.neighbors.inputs import DivergenceEstimator

# A restart must be better by this share, which rounding alone cannot make it.
_BETTER = 1 - 1e-9


class _Clusterer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    DivergenceEstimator,
    metaclass=ABCMeta,
):
    """Restarts of an alternation, and what can be done with the best one's centres."""

    n_clusters: int
    on: Any
    init: Any
    n_init: int
    max_iter: int
    random_state: Any
    verbose: bool
    _INITS: tuple[str, ...]

    @abstractmethod
    def _rule(self, rows: Rows, weights: Floats) -> Rule:
        """Return the rule that gives a cluster its centre."""

    @abstractmethod
    def _cost(self, values: Floats, weights: Floats) -> float:
        """Return what is minimised, from the divergences of rows with positive weights."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any, sample_weight: Any, tol: float) -> tuple[Rule, Floats, Floats]:
        """Set the centres and labels. Return the rule, and the weights and values that count."""
        as_count(self.max_iter, "max_iter")
        count, n_init = as_count(self.n_clusters, "n_clusters"), as_count(self.n_init, "n_init")
        everything = Rows(*self._training_points(X))
        rows, weights = _weighted_rows(everything, sample_weight)
        if rows.count < count:
            raise ValueError(
                f"n_clusters is {count}, but X has only n_samples={rows.count} rows with weight"
            )
        shares, start = _shares(weights), self._given_centers()
        seeder = None
        if start is None:
            seeder = Seeder(rows, shares, _as_random_state(self.random_state))
        best: tuple[float, Partition, Floats, Rule] | None = None
        with progress("clustering", show=self.verbose) as advance:
            for _ in range(n_init if seeder else 1):
                rule = self._rule(rows, shares)
                seeds = self._seeds(seeder, rows, rule) if seeder else start
                assert seeds is not None
                found = alternate(rows, shares, seeds, rule, self.max_iter, tol, advance)
                values = rows.own_divergences(found.centers, found.labels)
                cost = self._cost(values, shares)
                if best is None or cost < _BETTER * best[0]:
                    best = cost, found, values, rule
        assert best is not None
        _, found, values, rule = best
        self._warn_about(found, values)
        self._set_centers(found.centers, rows)
        self.n_iter_ = found.n_iter
        self.labels_, self.divergences_ = found.labels, values
        if rows is not everything:
            self._label(everything)
        return rule, weights, values

    def _label(self, rows: Rows) -> None:
        self.labels_, _ = rows.nearest(self._centers)
        self.divergences_ = rows.own_divergences(self._centers, self.labels_)

    def _set_centers(self, centers: Floats, rows: Rows) -> None:
        # Rounding a tiny entry to float32 could empty its bin, so predictions use these.
        self._unrounded, self._n_features_out = centers, len(centers)
        self.cluster_centers_ = centers.astype(rows.X.dtype)

    @property
    def _centers(self) -> Floats:
        """The centres in float64, or the user's if `cluster_centers_` has been changed."""
        shown = np.asarray(self.cluster_centers_)
        if shown.dtype.kind == "f" and np.array_equal(shown, self._unrounded.astype(shown.dtype)):
            return self._unrounded
        return self._checked_centers(
            self.cluster_centers_, "cluster_centers_", self._n_features_out
        )

    def _given_centers(self) -> Floats | None:
        if isinstance(self.init, str):
            check_choice(self.init, "init", self._INITS)
            return None
        return self._checked_centers(self.init, "init", self.n_clusters)

    def _checked_centers(self, given: Any, name: str, count: int) -> Floats:
        if hasattr(given, "columns") and hasattr(self, "feature_names_in_"):
            if set(given.columns) != set(names := self.feature_names_in_.tolist()):
                raise ValueError(f"{name} must have the columns of X, {names!r:.200}")
            given = given[names]
        centers = self._comparison.divergence.validate(given, name)
        if centers.shape != (shape := (count, *self._point_shape)):
            raise ValueError(f"{name} must have the shape {shape}, but has {centers.shape}")
        return dense(centers)

    def _seeds(self, seeder: Seeder, rows: Rows, rule: Rule) -> Floats:
        if self.init == "random":
            return seeder.at_random(self.n_clusters)
        if self.init == "k-means++" and rows.may_be_infinite:
            return seeder.through_hellinger(self.n_clusters, rule)
        return seeder.spread(self.n_clusters, farthest=self.init == "farthest")

    def _warn_about(self, found: Partition, values: Floats) -> None:
        problems = []
        if not found.converged:
            problems.append(f"labels were still changing after max_iter={self.max_iter} iterations")
        if (filled := np.count_nonzero(np.bincount(found.labels))) < self.n_clusters:
            problems.append(
                f"only {filled} of {self.n_clusters} clusters have rows: X has too few different "
                "rows, or its empty bins leave the centres alike"
            )
        if lost := np.count_nonzero(values == math.inf):
            problems.append(
                f"{lost} rows are infinitely far from every centre; kl on the right side, "
                "hellinger and jensen-shannon suit rows with empty bins"
            )
        for problem in problems:
            warnings.warn(problem, ConvergenceWarning, stacklevel=4)

    def _rows(self, X: Any) -> Rows:
        check_is_fitted(self, "cluster_centers_")
        return Rows(self._comparison, self._new_points(X))

    def predict(self, X: Any) -> Indices:
        """Return each row's nearest centre, or the one that covers most of it if none is finite."""
        return self._rows(X).nearest(self._centers)[0]

    def transform(self, X: Any) -> Any:
        """Return the divergences [row, centre], which may be +inf."""
        rows = self._rows(X)
        check_memory(24 * rows.count * len(self._centers), "transform", "pass fewer rows at once")
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(rows.divergences(self._centers).T, rows.X.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the cost of X under these centres."""
        rows, weights = _weighted_rows(self._rows(X), sample_weight)
        labels, _ = rows.nearest(self._centers)
        return -self._cost(rows.own_divergences(self._centers, labels), weights)


class KMeans(_Clusterer):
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
        """Cluster the rows of an array, a DataFrame, a sparse matrix or a stack of matrices."""
        rule, weights, values = self._fit(X, sample_weight, as_number(self.tol, "tol", at_least=0))
        self.inertia_ = self._cost(values, weights)
        if isinstance(rule, Means):
            self._summary = _in_weights(rule.summary, weights)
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
        everything, fitted = self._rows(X), (self._comparison.divergence, self._comparison.side)
        if fitted[1] != self.side or repr(fitted[0]) != repr(as_divergence(self.divergence)):
            raise ValueError("divergence or side has changed since the first batch; call fit")
        if self._centers is not self._unrounded:
            raise ValueError("cluster_centers_ has been changed; pass it as init, and call fit")
        rows, weights = _weighted_rows(everything, sample_weight)
        means = Means(averaging, rows.X, _shares(weights), len(self._centers))
        batch = means.summarise(rows.nearest(self._centers)[0])
        self._summary = self._summary.join(_in_weights(batch, weights))
        self._set_centers(self._summary.centers(averaging, self._centers), rows)
        self._label(everything)
        kept = slice(None) if rows is everything else np.asarray(sample_weight) > 0
        self.inertia_ = self._cost(self.divergences_[kept], weights)
        return self

    def _rule(self, rows: Rows, weights: Floats) -> Rule:
        options = {"divergence": rows.comparison.divergence, "side": self.side, "on": self.on}
        if averaging := geometry.averaging(**options):
            return Means(averaging, rows.X, weights, self.n_clusters)

        def solve(X: Floats, shares: Floats) -> Any:
            try:
                return geometry.centroid(X, shares, **options)
            except InfeasibleError:
                # No centre is finitely far from all these rows, and `fit` warns if that lasts.
                if self.on is not None:
                    raise
                return None

        return EachCluster(rows.X, weights, solve)

    def _cost(self, values: Floats, weights: Floats) -> float:
        return float(np.einsum("i,i", values, weights))


class KCenters(_Clusterer):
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
        _, _, values = self._fit(X, None, 0.0)
        self.radii_ = np.zeros(self.n_clusters)
        np.maximum.at(self.radii_, self.labels_, values)
        self.radius_ = float(values.max())
        return self

    def _rule(self, rows: Rows, weights: Floats) -> Rule:
        options = {"divergence": rows.comparison.divergence, "side": self.side, "on": self.on}

        def solve(X: Floats, _: Floats) -> Any:
            ball = geometry.enclosing_ball(X, **options, strict=False)
            if not ball.converged:
                problem = f"a cluster's radius, {ball.radius:.6g}, may be {ball.gap:.2g} too large"
                warnings.warn(problem, ConvergenceWarning, stacklevel=2)
            return ball.center

        return EachCluster(rows.X, weights, solve)

    def _cost(self, values: Floats, weights: Floats) -> float:
        return float(values.max())


def _as_random_state(seed: Any) -> Any:
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    return check_random_state(seed)


def _weighted_rows(rows: Rows, sample_weight: Any) -> tuple[Rows, Floats]:
    """Return the rows whose weight is positive, and those weights."""
    if sample_weight is None:
        return rows, np.ones(rows.count)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape not in ((), (rows.count,)):
        raise ValueError(
            f"sample_weight must have the shape {(rows.count,)}, one for each row of X, but has "
            f"{weights.shape}"
        )
    check_nonnegative(weights, "sample_weight")
    weights = np.broadcast_to(weights, rows.count)
    kept = np.flatnonzero(weights)
    if not len(kept):
        raise ValueError("sample_weight is zero for every row; some weight must be positive")
    return rows if len(kept) == rows.count else Rows(rows.comparison, rows.X[kept]), weights[kept]


def _in_weights(summary: Summary, weights: Floats) -> Summary:
    """Undo `_shares` on the masses of a summary."""
    return summary._replace(masses=summary.masses / summary.masses.sum() * weights.sum())


def _shares(weights: Floats) -> Floats:
    """Scale weights by a power of two, so that they sum to at most 1 and no sum overflows."""
    return np.ldexp(weights, -math.frexp(weights.max())[1] - len(weights).bit_length())
