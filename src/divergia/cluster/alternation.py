"""Lloyd's alternation between labels and centres."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.results import Result
from divergia.cluster.assignment import Rows
from divergia.cluster.centers import Rule
from divergia.neighbors.comparison import is_sparse


@dataclass(frozen=True, kw_only=True, eq=False)
class Partition(Result):
    """Centres, and each row's nearest."""

    centers: Floats
    labels: Indices


def alternate(
    rows: Rows,
    weights: Floats,
    centers: Floats,
    rule: Rule,
    max_iter: int,
    tol: float,
    advance: Callable[..., None] = lambda **figures: None,
) -> Partition:
    """Stop when no label changes, or the centres move by at most `tol` times the inertia.

    For a Bregman divergence, that move is exactly what the step takes off the inertia.
    """
    count, previous, converged, n_iter = len(centers), None, False, 0
    labels, estimates = rows.nearest(centers)
    while not converged and n_iter < max_iter:
        n_iter += 1
        mended = _mended(rows, centers, labels)
        if previous is not None and np.array_equal(mended, previous):
            break
        previous, old, centers = mended, centers, rule(mended, centers)
        inertia = float(np.einsum("i,i", weights, estimates))
        if tol > 0 and inertia < math.inf and mended is labels:
            masses = np.bincount(labels, weights, count)
            moves = rows.comparison.evaluate(centers, old)
            converged = bool(masses @ moves <= tol * inertia)
        labels, estimates = rows.nearest(centers)
        converged = converged and bool(np.bincount(labels, minlength=count).all())
        advance(mean_divergence=inertia / weights.sum())
    converged = converged or n_iter < max_iter or np.array_equal(labels, np.asarray(previous))
    return Partition(converged=converged, n_iter=n_iter, centers=centers, labels=labels)


def _mended(rows: Rows, centers: Floats, labels: Indices) -> Indices:
    """Give each empty cluster the worst row of another, with its copies; or return `labels`."""
    empty = np.flatnonzero(np.bincount(labels, minlength=len(centers)) == 0).tolist()
    if not empty:
        return labels
    values, mended = rows.own_divergences(centers, labels), labels.copy()
    while empty and values.max() > 0:
        worst = int(values.argmax())
        members = np.flatnonzero(mended == mended[worst])
        alike = members[np.isclose(values[members], values[worst], rtol=1e-9, atol=0)]
        copies = alike[_equal_to(rows, alike, worst)]
        values[copies] = 0.0
        if len(copies) < len(members):
            mended[copies] = empty.pop(0)
    return labels if np.array_equal(mended, labels) else mended


def _equal_to(rows: Rows, others: Indices, row: int) -> Mask:
    if is_sparse(rows.X):
        unequal = rows.X[others] != rows.X[np.full(len(others), row)]
        return np.asarray(unequal.sum(axis=1) == 0)
    return np.asarray((rows.X[others] == rows.X[row]).reshape(len(others), -1).all(axis=1))
