"""Rules that give each cluster its centre. One with no rows keeps the centre that it had."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.chunks import Chunks
from divergia.cluster.dataset import Dataset, selection
from divergia.cluster.groups import Groups
from divergia.cluster.sums import Sums
from divergia.geometry import Averaging
from divergia.neighbors.comparison import dense

# This leaves room for a small weight.
_WIDEST_LOG = 600.0


class Rule(Protocol):
    """Maps groups, which have followed its `sums`, and the old centres to new centres."""

    @property
    def sums(self) -> Sums | None: ...

    def __call__(self, groups: Groups, centers: Floats) -> Floats: ...


class EachCluster:
    """Calls `solve(points, weights)`, in memory or in Dask, for each cluster that has changed.

    It may return None, if every centre is as bad as the old one.
    """

    sums = None

    def __init__(self, data: Dataset, solve: Callable[[Array, Array], Any]) -> None:
        self._data, self._solve = data, solve
        self._labels: Chunks | None = None
        self._centers: Floats | None = None

    def __call__(self, groups: Groups, centers: Floats) -> Floats:
        data, labels = self._data, groups.labels
        # Old answers stand only for the centres that this rule gave last.
        before = self._labels if centers is self._centers else None
        counts, changes = np.stack(labels.map(_census, before, len(centers)).collect(), axis=1)
        centers = centers.copy()
        for cluster in np.flatnonzero(counts.any(axis=0) & changes.any(axis=0)):
            members = labels.map(np.equal, cluster), counts[:, cluster].tolist()
            points = selection(data.points, *members).map(dense)
            weights = selection(data.shares, *members).join(np.float64)
            center = self._solve(points.join(np.float64, *centers.shape[1:]), weights)
            if center is not None:
                centers[cluster] = center
        self._labels, self._centers = labels, centers
        return centers


def _census(labels: Indices, before: Indices | None, count: int) -> Indices:
    """Count each cluster's rows, and those that have come or gone."""
    touched = labels if before is None else np.stack([labels, before])[:, labels != before]
    return np.array([np.bincount(part.ravel(), minlength=count) for part in (labels, touched)])


class Summary(NamedTuple):
    """Each cluster's weight, in units of 2**exponent, and its mean statistics, or else 0."""

    masses: Floats
    exponent: int
    means: Floats

    def join(self, other: "Summary") -> "Summary":
        """Return the summary of both sets of rows."""
        exponent, means = max(self.exponent, other.exponent), np.zeros(self.means.shape)
        masses = [np.ldexp(part.masses, part.exponent - exponent) for part in (self, other)]
        total = masses[0] + masses[1]
        for mass, part in zip(masses, (self, other), strict=True):
            filled = mass > 0
            means[filled] += (part.means[filled].T * (mass[filled] / total[filled])).T
        return Summary(total, exponent, means)

    def centers(self, averaging: Averaging, old: Floats) -> Floats:
        """Return the centroids, and the old centre of a cluster with no weight."""
        centers, filled = old.copy(), self.masses > 0
        centers[filled] = averaging.finish(self.means[filled])
        return centers


def sums_in_range(averaging: Averaging, data: Dataset) -> bool:
    """Say whether float64 holds the statistics of these rows, which may be high powers."""
    powers = [frame.powers[0] for frame in averaging.frames if frame.powers]
    return all(0 <= power <= 1 or abs(power) * data.reach < _WIDEST_LOG for power in powers)


class Means:
    """Centroids from sums of sufficient statistics.

    Attributes
    ----------
    summary : Summary
        The clusters from which the latest centres came.
    """

    def __init__(self, averaging: Averaging, data: Dataset, n_clusters: int) -> None:
        self._averaging, self._exponent = averaging, data.exponent
        point = dense(data.sample[:1])[0]
        self.sums = Sums(averaging.statistics, n_clusters, point, data.sparse_points)

    def __call__(self, groups: Groups, centers: Floats) -> Floats:
        self.summary = self.summarise(groups)
        return self.summary.centers(self._averaging, centers)

    def summarise(self, groups: Groups) -> Summary:
        masses, sums = groups.tally.masses, groups.tally.sums
        means = sums / np.where(masses > 0, masses, 1.0)[:, None]
        return Summary(masses, self._exponent, means.reshape(len(masses), *self.sums.shape))
