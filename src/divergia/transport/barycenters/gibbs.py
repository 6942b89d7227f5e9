"""Gibbs kernels, one for all histograms or one each, and their products with the scalings.

BLAS spends most of a product with a few vectors on repacking the matrix. These loops read it once,
four rows at a time, and pass over the rows of empty bins.
"""

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import formula, kernel
from divergia._core.threads import map_blocks

_ROWS = 4
# Entries and scalings peak at the exp of this, not at 1, to use more of the range of floats.
HEADROOM = 345.0


class Gibbs:
    """entries_kij = exp(anchors_ki - (C_ij - floors_i)/reg - peaks_kj), or 0 below e^-600."""

    def __init__(self, cost: Floats, floors: Floats, reg: float, anchors: Floats) -> None:
        count, (n, m) = len(anchors), cost.shape
        exponent = cost, floors, 1 / reg, anchors
        self.peaks, *others = map_blocks(_find_peaks, n, 0.15 * count * m, *exponent)
        for other in others:
            np.maximum(self.peaks, other, out=self.peaks)
        self.peaks -= HEADROOM
        self.shared, self.entries = count == 1, np.empty((count, n, m))
        map_blocks(_exponentiate, n, 0.8 * count * m, *exponent, self.peaks, self.entries)
        self._groups, self._group_cost = -(-n // _ROWS), _ROWS * m * (0.04 if self.shared else 0.2)

    def column_sums(self, u: Floats) -> Floats:
        """Return sum_i u_ki entries_kij."""
        cost = self._group_cost * (len(u) + 2)
        sums, *others = map_blocks(_sum_columns, self._groups, cost, self.entries, u)
        for other in others:
            sums += other
        return sums

    def row_sums(self, u: Floats, v: Floats) -> Floats:
        """Return sum_j u_ki entries_kij v_kj."""
        rows, cost = np.zeros(u.shape), self._group_cost * (len(u) + 2)
        map_blocks(_sum_rows, self._groups, cost, self.entries, u, v, rows)
        return rows


@formula
def _exponent(anchor: float, cost: float, floor: float, sharpness: float, peak: float) -> float:
    return (anchor - sharpness * (cost - floor)) - peak


@kernel
def _find_peaks(
    start: int, stop: int, cost: Floats, floors: Floats, sharpness: float, anchors: Floats
) -> Floats:
    peaks = np.full((len(anchors), cost.shape[1]), -xp.inf)
    for i in range(start, stop):
        for k in range(len(anchors)):
            costs, floor, anchor, peak = cost[i], floors[i], anchors[k, i], peaks[k]
            for j in range(len(costs)):
                peak[j] = xp.maximum(peak[j], _exponent(anchor, costs[j], floor, sharpness, 0.0))
    return peaks


@kernel
def _exponentiate(
    start: int,
    stop: int,
    cost: Floats,
    floors: Floats,
    sharpness: float,
    anchors: Floats,
    peaks: Floats,
    out: Floats,
) -> None:
    for i in range(start, stop):
        for k in range(len(anchors)):
            costs, floor, anchor, peak, row = cost[i], floors[i], anchors[k, i], peaks[k], out[k, i]
            for j in range(len(costs)):
                row[j] = xp.exp_bounded(_exponent(anchor, costs[j], floor, sharpness, peak[j]))


@formula
def _group(group: int, n: int) -> tuple[int, int, int, int]:
    """Return a group's rows. The last group repeats the last row, if it is short."""
    first = _ROWS * group
    return first, min(first + 1, n - 1), min(first + 2, n - 1), min(first + 3, n - 1)


@kernel
def _sum_columns(start: int, stop: int, entries: Floats, u: Floats) -> Floats:
    count, n, m = entries.shape
    sums = np.zeros((len(u), m))
    for group in range(start, stop):
        p, q, r, s = _group(group, n)
        for k in range(len(u)):
            up, uq, ur, us = u[k, p], u[k, q] * (q > p), u[k, r] * (r > q), u[k, s] * (s > r)
            if up + uq + ur + us > 0:
                own = min(k, count - 1)
                for j in range(m):
                    sums[k, j] += (up * entries[own, p, j] + uq * entries[own, q, j]) + (
                        ur * entries[own, r, j] + us * entries[own, s, j]
                    )
    return sums


@kernel
def _sum_rows(start: int, stop: int, entries: Floats, u: Floats, v: Floats, rows: Floats) -> None:
    count, n, m = entries.shape
    for group in range(start, stop):
        p, q, r, s = _group(group, n)
        for k in range(len(u)):
            if u[k, p] + u[k, q] + u[k, r] + u[k, s] > 0:
                own, vp, vq, vr, vs = min(k, count - 1), 0.0, 0.0, 0.0, 0.0
                for j in range(m):
                    vp, vq = vp + entries[own, p, j] * v[k, j], vq + entries[own, q, j] * v[k, j]
                    vr, vs = vr + entries[own, r, j] * v[k, j], vs + entries[own, s, j] * v[k, j]
                rows[k, p], rows[k, q] = u[k, p] * vp, u[k, q] * vq
                rows[k, r], rows[k, s] = u[k, r] * vr, u[k, s] * vs
