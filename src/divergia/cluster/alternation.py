"""Lloyd's alternation between labels and centres."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.chunks import Chunks
from divergia._core.results import Result
from divergia.cluster.assignment import Rows
from divergia.cluster.centers import Rule
from divergia.cluster.dataset import Dataset
from divergia.cluster.groups import Groups
from divergia.neighbors.comparison import Points, dense, is_sparse
from divergia.neighbors.slices import slices

_Worst = tuple[float, Floats, int]


@dataclass(frozen=True, kw_only=True, eq=False)
class Partition(Result):
    """Centres, and the rows nearest to each."""

    centers: Floats
    groups: Groups


def alternate(
    data: Dataset,
    centers: Floats,
    rule: Rule,
    max_iter: int,
    tol: float,
    advance: Callable[..., None] = lambda **figures: None,
) -> Partition:
    """Stop when no label changes, or the centres move by at most `tol` times the inertia.

    For a Bregman divergence, that move is exactly what the step takes off the inertia.
    """
    previous, converged, n_iter = None, False, 0
    groups = Groups.nearest(data, centers, rule.sums)
    while not converged and n_iter < max_iter:
        n_iter += 1
        tally, mended = groups.tally, groups
        if not tally.counts.all() and (labels := _mended(data, centers, groups)):
            mended = Groups.labelled(data, labels, len(centers), rule.sums, previous)
        if not mended.tally.n_moved:
            break
        previous, old, centers = mended, centers, rule(mended, centers)
        if tol > 0 and tally.cost < math.inf and mended is groups:
            moves = data.comparison.evaluate(centers, old)
            converged = bool(tally.masses @ moves <= tol * tally.cost)
        groups = Groups.nearest(data, centers, rule.sums, previous)
        converged = converged and bool(groups.tally.counts.all())
        advance(mean_divergence=tally.cost / tally.masses.sum())
    converged = converged or n_iter < max_iter or not groups.tally.n_moved
    return Partition(converged=converged, n_iter=n_iter, centers=centers, groups=groups)


def _mended(data: Dataset, centers: Floats, groups: Groups) -> Chunks | None:
    """Give each empty cluster the worst row of another, with its copies. None if none can be."""
    counts, labels, mended = groups.tally.counts.copy(), groups.labels, None
    empty = np.flatnonzero(counts == 0).tolist()
    values = data.rows.map(Rows.own_divergences, centers, labels).keep()
    while empty:
        value, point, label = worst_row(data, values, labels)
        if not value > 0:
            break
        copies = data.points.map(_copies, values, value, point).keep()
        values, n_copies = values.map(_with, copies, 0.0).keep(), copies.map(len).reduce(sum)
        if n_copies < counts[label]:
            counts[label] -= n_copies
            mended = (mended or labels).map(_with, copies, empty.pop(0)).keep()
    return mended


def worst_row(data: Dataset, values: Chunks, labels: Chunks | None = None) -> _Worst:
    """Return the largest value, the first row with it as a stack of one, and that row's label."""
    worst: _Worst = data.points.map(_worst, values, labels).reduce(_first_worst)
    return worst


def _worst(X: Points, values: Floats, labels: Indices | None) -> _Worst:
    row = int(values.argmax())
    return values[row], dense(X[[row]]), -1 if labels is None else labels[row]


def _first_worst(parts: list[_Worst]) -> _Worst:
    return max(parts, key=lambda part: part[0])


def _copies(X: Points, values: Floats, value: float, point: Floats) -> Indices:
    """Return the rows that equal `point`, whose divergence is `value` and the largest."""
    alike = np.flatnonzero(values >= value * (1 - 1e-9))
    if is_sparse(X):
        repeated = type(X)(point)[np.zeros(len(alike), np.intp)]
        return np.asarray(alike[(X[alike] != repeated).sum(axis=1) == 0])
    equal = np.empty(len(alike), bool)
    for part in slices(0, len(alike), point.size):
        equal[part] = (X[alike[part]] == point).reshape(-1, point.size).all(axis=1)
    return alike[equal]


def _with(array: Any, places: Indices, value: float) -> Any:
    changed = array.copy()
    changed[places] = value
    return changed
