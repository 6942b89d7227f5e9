"""Rules that give each cluster its centre. One with no rows keeps the centre that it had."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.geometry import Averaging
from divergia.neighbors.comparison import Points, dense, is_sparse
from divergia.neighbors.inputs import chunks
from divergia.neighbors.lanes import CACHE_LINE, prefetch

# A running sum is started afresh once this many times its size has passed through it.
_MOST_TURNOVER = 100.0
_LOOK_AHEAD = 6


class Rule(Protocol):
    """Maps the labels and the old centres to new centres."""

    def __call__(self, labels: Indices, centers: Floats) -> Floats: ...


class EachCluster:
    """Calls `solve(points, weights)` for each cluster whose rows have changed.

    It may return None, if every centre is as bad as the old one.
    """

    def __init__(self, X: Points, weights: Floats, solve: Callable[[Floats, Floats], Any]) -> None:
        self._X, self._weights, self._solve = X, weights, solve
        self._labels = np.full(len(weights), -1)

    def __call__(self, labels: Indices, centers: Floats) -> Floats:
        moved, centers = labels != self._labels, centers.copy()
        for cluster in np.intersect1d(np.union1d(labels[moved], self._labels[moved]), labels):
            members = np.flatnonzero(labels == cluster)
            weights = self._weights[members]
            center = self._solve(dense(self._X[members]), weights / weights.sum())
            if center is not None:
                centers[cluster] = center
        self._labels = labels
        return centers


class Summary(NamedTuple):
    """Each cluster's weight and its mean statistics, which are 0 if it has no weight."""

    masses: Floats
    means: Floats

    def join(self, other: "Summary") -> "Summary":
        """Return the summary of both sets of rows."""
        masses, means = self.masses + other.masses, np.zeros(self.means.shape)
        for part in (self, other):
            filled = part.masses > 0
            means[filled] += (part.means[filled].T * (part.masses[filled] / masses[filled])).T
        return Summary(masses, means)

    def centers(self, averaging: Averaging, old: Floats) -> Floats:
        """Return the centroids, and the old centre of a cluster with no weight."""
        centers, filled = old.copy(), self.masses > 0
        centers[filled] = averaging.finish(self.means[filled])
        return centers


class Means:
    """Centroids from sums of sufficient statistics, which follow the rows that change cluster.

    Subtracting a row can cancel a sum's digits, and a bin that should be exactly empty must be so.
    So each sum tracks the magnitudes that have arrived and left.

    Attributes
    ----------
    summary : Summary
        The clusters from which the latest centres came.
    """

    def __init__(self, averaging: Averaging, X: Points, weights: Floats, n_clusters: int) -> None:
        self._averaging, self._X, self._weights = averaging, X, weights
        first = self._statistics(slice(0, 1))
        self._shape, self._in_place = (
            first.shape[1:],
            not is_sparse(X) and np.shares_memory(first, X[0]),
        )
        self._labels = np.full(len(weights), -1)
        self._sums = np.zeros((n_clusters, 4, math.prod(self._shape)))
        self._sparse = None
        if is_sparse(X) and X.nnz and not np.any(averaging.statistics(np.zeros((1, 1)))):
            # Empty bins add nothing, so only the occupied ones are mapped.
            mapped = averaging.statistics(X.data.astype(np.float64)[:, None]).reshape(X.nnz, -1)
            parts = [sparse.csr_array((part, X.indices, X.indptr), X.shape) for part in mapped.T]
            self._sparse = sparse.hstack(parts, format="csr")

    def __call__(self, labels: Indices, centers: Floats) -> Floats:
        self.summary = self.summarise(labels)
        return self.summary.centers(self._averaging, centers)

    def summarise(self, labels: Indices) -> Summary:
        """Return the clusters that these labels make."""
        count = len(self._sums)
        if self._sparse is not None:
            owners = sparse.csr_array(
                (self._weights, (labels, np.arange(len(labels)))), (count, len(labels))
            )
            sums = (owners @ self._sparse).toarray()
        else:
            sums = self._follow(labels)
        masses = np.asarray(np.bincount(labels, self._weights, count), np.float64)
        means = np.divide(sums, masses[:, None], np.zeros(sums.shape), where=masses[:, None] > 0)
        return Summary(masses, means.reshape(count, *self._shape))

    @np.errstate(invalid="ignore")
    def _follow(self, labels: Indices) -> Floats:
        self._transfer(np.flatnonzero(labels != self._labels), self._labels, labels)
        arrived, left = self._sums[:, 1], self._sums[:, 3]
        worn = np.asarray(~(arrived <= _MOST_TURNOVER * (arrived - left)).all(axis=1))
        if worn.any():
            self._sums[worn] = 0.0
            self._transfer(np.flatnonzero(worn[labels]), np.full(len(labels), -1), labels)
        self._labels = labels
        return self._sums[:, 0] - self._sums[:, 2]

    def _transfer(self, rows: Indices, sources: Indices, targets: Indices) -> None:
        """Move rows between clusters; a source of -1 is none."""

        def changes(start: int, stop: int) -> Floats:
            sums = np.zeros(self._sums.shape)
            for part in (rows[part] for part in chunks(start, stop, sums.shape[2])):
                statistics, places = self._X, part
                if not self._in_place:
                    statistics, places = self._statistics(part), np.arange(len(part))
                flat = read_only(statistics.reshape(len(statistics), -1))
                _add(flat, places, self._weights[part], sources[part], targets[part], sums)
            return sums

        for part in map_blocks(changes, len(rows), self._sums.shape[2]):
            self._sums += part

    @np.errstate(all="ignore")
    def _statistics(self, rows: slice | Indices) -> Floats:
        return np.asarray(self._averaging.statistics(dense(self._X[rows])))


@lean_kernel
def _add(
    statistics: Floats,
    places: Indices,
    weights: Floats,
    sources: Indices,
    targets: Indices,
    sums: Floats,
) -> None:
    """Add to each cluster's sums of what arrived, its magnitudes, what left, and its magnitudes."""
    size = statistics.shape[1]
    for i in range(len(places)):
        # The rows that move are scattered in memory, so ask for each a little ahead.
        ahead = places[min(i + _LOOK_AHEAD, len(places) - 1)] * size
        for k in range(0, min(size + 7, 256), CACHE_LINE // 8):
            prefetch(statistics, ahead + k)
        row, weight = statistics[places[i]], weights[i]
        for part in range(0, 4 if sources[i] >= 0 else 2, 2):
            cluster = sources[i] if part else targets[i]
            totals, magnitudes = sums[cluster, part], sums[cluster, part + 1]
            for k in range(len(row)):
                totals[k] += weight * row[k]
                magnitudes[k] += weight * abs(row[k])
