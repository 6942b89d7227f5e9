"""Each cluster's sum of sufficient statistics, which follows the rows that change cluster.

Subtracting a row can cancel a sum's digits, and a bin that should be exactly empty must be so.
So a ledger holds, for each cluster, the sum of what has arrived, its magnitudes, the sum of what
has left, and its magnitudes.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from divergia._core.arrays import Floats, Indices, Mask, read_only
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.neighbors.comparison import Points, dense
from divergia.neighbors.lanes import CACHE_LINE, prefetch
from divergia.neighbors.slices import slices

# A running sum is started afresh once this many times its size has passed through it.
_MOST_TURNOVER = 100.0
_LOOK_AHEAD = 6


class Sums:
    """Sums `statistics(points)`. It changes nothing that it is given.

    Attributes
    ----------
    shape : tuple of int
        That of one point's statistics.
    """

    def __init__(
        self, statistics: Any, n_clusters: int, point: Floats, sparse_points: Points | None
    ) -> None:
        self._statistics, self._n_clusters, self._sparse = statistics, n_clusters, None
        first = self._of(point[None])
        self.shape, self._size = first.shape[1:], math.prod(first.shape)
        self._plain = sparse_points is None and np.shares_memory(first, point)
        X = sparse_points
        if X is not None and X.nnz and not self._of(np.zeros((1, 1))).any():
            # Empty bins add nothing, so only the occupied ones are mapped.
            mapped = self._of(X.data[:, None]).reshape(X.nnz, -1)
            parts = [sparse.csr_array((part, X.indices, X.indptr), X.shape) for part in mapped.T]
            self._sparse = sparse.hstack(parts, format="csr")

    def follow(
        self, X: Points, weights: Floats, ledger: Any, moved: Indices, old: Indices, new: Indices
    ) -> tuple[Any, Any]:
        """Return the ledger and the sums once rows have moved. An old label of -1 is none."""
        if self._sparse is not None:
            totals, rows = np.zeros((self._n_clusters, self._size)), self._sparse
            _add_sparse(rows.indptr, rows.indices, rows.data, weights, new, totals)
            return None, totals
        ledger = np.zeros((self._n_clusters, 4, self._size)) if ledger is None else ledger.copy()
        totals, worn = np.empty((self._n_clusters, self._size)), np.empty(self._n_clusters, bool)
        self._transfer(X, weights, moved, old, new, ledger)
        if _balance(ledger, totals, worn):
            ledger[worn] = 0.0
            self._transfer(
                X, weights, np.flatnonzero(worn[new]), np.full_like(new, -1), new, ledger
            )
            _balance(ledger, totals, worn)
        return ledger, totals

    def _transfer(
        self, X: Points, weights: Floats, rows: Indices, old: Indices, new: Indices, ledger: Floats
    ) -> None:
        def enter(start: int, stop: int) -> Floats:
            entries = np.zeros(ledger.shape) if start else ledger
            for part in (rows[part] for part in slices(start, stop, self._size)):
                statistics, places = X, part
                if not self._plain:
                    statistics, places = self._of(X[part]), np.arange(len(part))
                flat = read_only(statistics.reshape(len(statistics), -1))
                _add(flat, places, part, weights, old, new, entries)
            return entries

        cost = self._size * (0.5 if self._plain else 3.0)
        for entries in map_blocks(enter, len(rows), cost)[1:]:
            with np.errstate(invalid="ignore", over="ignore"):
                ledger += entries

    @np.errstate(all="ignore")
    def _of(self, points: Points) -> Floats:
        return np.asarray(self._statistics(dense(points)))


@lean_kernel
def _add(
    statistics: Floats,
    places: Indices,
    rows: Indices,
    weights: Floats,
    old: Indices,
    new: Indices,
    ledger: Floats,
) -> None:
    """Enter the move of each of `rows`, whose statistics are at `places`."""
    size = statistics.shape[1]
    for i in range(len(places)):
        # The rows that move are scattered in memory, so ask for each a little ahead.
        ahead = places[min(i + _LOOK_AHEAD, len(places) - 1)] * size
        for k in range(0, min(size + 7, 256), CACHE_LINE // 8):
            prefetch(statistics, ahead + k)
        row, entries, weight = rows[i], statistics[places[i]], weights[rows[i]]
        for part in range(0, 4 if old[row] >= 0 else 2, 2):
            cluster = old[row] if part else new[row]
            totals, magnitudes = ledger[cluster, part], ledger[cluster, part + 1]
            for k in range(size):
                totals[k] += weight * entries[k]
                magnitudes[k] += weight * abs(entries[k])


@lean_kernel
def _add_sparse(
    starts: Indices,
    bins: Indices,
    entries: Floats,
    weights: Floats,
    labels: Indices,
    totals: Floats,
) -> None:
    for row in range(len(labels)):
        total, weight = totals[labels[row]], weights[row]
        for k in range(starts[row], starts[row + 1]):
            total[bins[k]] += weight * entries[k]


@lean_kernel
def count_groups(
    old: Indices, new: Indices, weights: Floats, counts: Indices, masses: Floats, moved: Indices
) -> int:
    """Add up each cluster's rows and weights, list the rows that have moved, and count those."""
    n_moved = 0
    for row in range(len(new)):
        label = np.uintp(new[row])
        counts[label] += 1
        masses[label] += weights[row]
        moved[n_moved] = row
        n_moved += old[row] != new[row]
    return n_moved


@lean_kernel
def _balance(ledger: Floats, totals: Floats, worn: Mask) -> int:
    """Set the sums, mark those that cancellation may have spoilt, and count them."""
    count = 0
    for cluster in range(len(ledger)):
        faults = 0
        for k in range(ledger.shape[2]):
            totals[cluster, k] = ledger[cluster, 0, k] - ledger[cluster, 2, k]
            arrived, left = ledger[cluster, 1, k], ledger[cluster, 3, k]
            faults += (left != 0) & (not arrived <= _MOST_TURNOVER * (arrived - left))
        worn[cluster] = faults > 0
        count += faults > 0
    return count
