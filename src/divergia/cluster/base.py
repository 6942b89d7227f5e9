"""What the clusterers share: restarts of an alternation, and the uses of the best one's centres."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from operator import getitem
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from divergia._core.arrays import Array, Floats, Indices, is_chunked, to_numpy
from divergia._core.chunks import Chunks
from divergia._core.progress import progress
from divergia._core.validation import (
    as_count,
    as_generator,
    check_choice,
    check_memory,
    refuse_chunked,
)
from divergia.cluster.alternation import Partition, alternate
from divergia.cluster.assignment import Rows, screening_packer
from divergia.cluster.centers import Rule
from divergia.cluster.dataset import Dataset
from divergia.cluster.seeding import Seeder
from divergia.neighbors.comparison import Comparison, Points, dense
from divergia.neighbors.inputs import DivergenceEstimator, Stack

# A restart must be better by this share, which rounding alone cannot make it.
_BETTER = 1 - 1e-9


class Clusterer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    DivergenceEstimator,
    metaclass=ABCMeta,
):
    """An estimator that gives each row to the nearest of some centres."""

    n_clusters: int
    on: Any
    init: Any
    n_init: int
    max_iter: int
    random_state: Any
    verbose: bool
    _INITS: tuple[str, ...]

    @abstractmethod
    def _rule(self, data: Dataset) -> Rule:
        """Return the rule that gives a cluster its centre."""

    @abstractmethod
    def _cost(self, data: Dataset, values: Chunks) -> float:
        """Return what is minimised, from each row's divergence, with shares for weights."""

    def _reported(self, data: Dataset, cost: float) -> float:
        """Return a `_cost` as the caller counts it."""
        return cost

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # Results for each row of a Dask array lie on workers, which the copy may never see.
        return {
            name: value for name, value in super().__getstate__().items() if not is_chunked(value)
        }

    def _fit(self, X: Any, sample_weight: Any, tol: float) -> tuple[Rule, float]:
        """Set the centres and labels. Return the rule that gave them, and their cost."""
        as_count(self.max_iter, "max_iter")
        count, n_init = as_count(self.n_clusters, "n_clusters"), as_count(self.n_init, "n_init")
        random, stack = as_generator(self.random_state), self._training_points(X)
        data, start = Dataset.of(self._comparison, stack, sample_weight), self._given_centers()
        if data.stack.n_rows < count:
            raise ValueError(
                f"n_clusters is {count}, but X has only n_samples={data.stack.n_rows} rows with "
                "weight"
            )
        size = count * math.prod(stack.point_shape)
        check_memory(100 * size, f"n_clusters={count}", "ask for fewer, or use fewer columns")
        seeder = Seeder(data, random) if start is None else None
        best: tuple[float, Partition, Chunks, Rule] | None = None
        with progress("clustering", show=self.verbose) as advance:
            for _ in range(n_init if seeder else 1):
                rule = self._rule(data)
                seeds = self._seeds(seeder, data, rule) if seeder else start
                assert seeds is not None
                found = alternate(data, seeds, rule, self.max_iter, tol, advance)
                labels = found.groups.labels
                values = data.rows.map(Rows.own_divergences, found.centers, labels).keep()
                cost = self._cost(data, values)
                if best is None or cost < _BETTER * best[0]:
                    best = cost, found, values, rule
        assert best is not None
        cost, found, values, rule = best
        self._warn_about(found, values.map(_count_infinite).reduce(sum) if cost == math.inf else 0)
        if data.kept:
            self._label(stack, found.centers)
        else:
            self._set_labels(found.groups.labels.keep(), values)
        self._set_centers(found.centers, stack)
        self.n_iter_ = found.n_iter
        return rule, self._reported(data, cost)

    def _label(self, stack: Stack, centers: Floats) -> Chunks:
        """Set the labels of all these rows, and return their divergences."""
        pairs = stack.chunks.map(_labels_and_values, self._comparison, centers).keep()
        # A fault in any chunk shows now.
        pairs.map(len).collect()
        values = pairs.map(getitem, 1)
        self._set_labels(pairs.map(getitem, 0), values)
        return values

    def _set_labels(self, labels: Chunks, values: Chunks) -> None:
        self.labels_, self.divergences_ = labels.join(np.intp), values.join(np.float64)

    def _set_centers(self, centers: Floats, stack: Stack) -> None:
        # Rounding a tiny entry to float32 could empty its bin, so predictions use these.
        self._unrounded, self._n_features_out = centers, len(centers)
        self.cluster_centers_ = centers.astype(stack.dtype)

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
        refuse_chunked(given, name)
        if hasattr(given, "columns") and hasattr(self, "feature_names_in_"):
            if set(given.columns) != set(names := self.feature_names_in_.tolist()):
                raise ValueError(f"{name} must have the columns of X, {names!r:.200}")
            given = given[names]
        centers = to_numpy(self._comparison.divergence.validate(given, name))
        if centers.shape != (shape := (count, *self._point_shape)):
            raise ValueError(f"{name} must have the shape {shape}, but has {centers.shape}")
        return dense(centers)

    def _seeds(self, seeder: Seeder, data: Dataset, rule: Rule) -> Floats:
        if self.init == "random":
            return seeder.at_random(self.n_clusters)
        if self.init == "k-means++" and data.may_be_infinite:
            return seeder.through_hellinger(self.n_clusters, rule)
        return seeder.spread(self.n_clusters, farthest=self.init == "farthest")

    def _warn_about(self, found: Partition, n_lost: int) -> None:
        problems = []
        if not found.converged:
            problems.append(f"labels were still changing after max_iter={self.max_iter} iterations")
        if (filled := np.count_nonzero(found.groups.tally.counts)) < self.n_clusters:
            problems.append(
                f"only {filled} of {self.n_clusters} clusters have rows: X has too few different "
                "rows, or its empty bins leave the centres alike"
            )
        if n_lost:
            problems.append(
                f"{n_lost} rows are infinitely far from every centre; kl on the right side, "
                "hellinger and jensen-shannon suit rows with empty bins"
            )
        for problem in problems:
            warnings.warn(problem, ConvergenceWarning, stacklevel=4)

    def _rows(self, X: Any) -> Stack:
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        return self._new_points(X)

    def predict(self, X: Any) -> Array:
        """Return each row's nearest centre, or the one that covers most of it if none is finite."""
        return self._rows(X).chunks.map(_labels, self._comparison, self._centers).join(np.intp)

    def transform(self, X: Any) -> Array:
        """Return the divergences [row, centre], which may be +inf."""
        stack, centers = self._rows(X), self._centers
        matrix = stack.chunks.map(_divergences, self._comparison, centers)
        return matrix.join(stack.dtype, len(centers))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the cost of X under these centres."""
        stack = self._rows(X)
        data = Dataset.of(self._comparison, stack, sample_weight)
        pairs = data.stack.chunks.map(_labels_and_values, self._comparison, self._centers)
        return -self._reported(data, self._cost(data, pairs.map(getitem, 1)))


def _as_rows(X: Points, comparison: Comparison) -> Rows:
    return Rows(X, comparison, screening_packer(comparison, X, X.shape[0]))


def _labels(X: Points, comparison: Comparison, centers: Floats) -> Indices:
    return _as_rows(X, comparison).labels(centers)


def _labels_and_values(
    X: Points, comparison: Comparison, centers: Floats
) -> tuple[Indices, Floats]:
    rows = _as_rows(X, comparison)
    labels = rows.labels(centers)
    return labels, rows.own_divergences(centers, labels)


@np.errstate(over="ignore")
def _divergences(X: Points, comparison: Comparison, centers: Floats) -> Array:
    check_memory(24 * X.shape[0] * len(centers), "transform", "pass fewer rows at once")
    return np.ascontiguousarray(Rows(X, comparison, None).divergences(centers).T, X.dtype)


def _count_infinite(values: Floats) -> int:
    return int(np.count_nonzero(values == math.inf))
