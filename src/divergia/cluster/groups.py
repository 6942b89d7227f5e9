"""A label for each row, kept beside its chunk, and the small tally that a pass brings back."""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.chunks import Chunks
from divergia.cluster.assignment import Rows
from divergia.cluster.dataset import Dataset, weighted_total
from divergia.cluster.sums import Sums, count_groups


class Tally(NamedTuple):
    """What adds up over the chunks.

    Attributes
    ----------
    counts, masses : array
        Each cluster's rows, and the sum of their shares.
    sums : array
        Each cluster's weighted sum of statistics, or 0 if none are followed.
    n_moved : int
        The rows whose labels are not those of the groups before.
    cost : float
        Roughly, the weighted sum of divergences.
    """

    counts: Indices
    masses: Floats
    sums: Array
    n_moved: int
    cost: float


class _Part(NamedTuple):
    labels: Indices
    ledger: Any
    tally: Tally


class Groups:
    """Rows in clusters. The sums follow the rows that move, so new groups come from old ones."""

    def __init__(self, parts: Chunks) -> None:
        self._parts = parts.keep()
        self.tally: Tally = self._parts.map(attrgetter("tally")).reduce(_add_tallies)

    @property
    def labels(self) -> Chunks:
        return self._parts.map(attrgetter("labels"))

    @staticmethod
    def nearest(
        data: Dataset, centers: Floats, sums: Sums | None, before: "Groups | None" = None
    ) -> "Groups":
        """Put each row with its nearest centre."""
        return Groups(data.rows.map(_assign, data.shares, centers, sums, before and before._parts))

    @staticmethod
    def labelled(
        data: Dataset, labels: Chunks, count: int, sums: Sums | None, before: "Groups | None" = None
    ) -> "Groups":
        """Put the rows in `count` clusters, as the labels say."""
        old = before and before._parts
        return Groups(data.rows.map(_regroup, data.shares, labels, count, sums, old))


def _assign(
    rows: Rows, shares: Floats, centers: Floats, sums: Sums | None, before: _Part | None
) -> _Part:
    labels, estimates = rows.nearest(centers)
    cost = float(weighted_total(estimates, shares))
    return _regroup(rows, shares, labels, len(centers), sums, before, cost)


def _regroup(
    rows: Rows,
    shares: Floats,
    labels: Indices,
    count: int,
    sums: Sums | None,
    before: _Part | None,
    cost: float = np.inf,
) -> _Part:
    old, ledger = before[:2] if before else (np.full(len(labels), -1), None)
    counts, masses, moved = np.zeros(count, np.intp), np.zeros(count), np.empty_like(labels)
    moved, totals = moved[: count_groups(old, labels, shares, counts, masses, moved)], 0.0
    if sums is not None:
        ledger, totals = sums.follow(rows.X, shares, ledger, moved, old, labels)
    return _Part(labels, ledger, Tally(counts, masses, totals, len(moved), cost))


@np.errstate(invalid="ignore", over="ignore")
def _add_tallies(tallies: list[Tally]) -> Tally:
    return Tally._make(map(sum, zip(*tallies, strict=True)))
