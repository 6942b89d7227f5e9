"""The barycentre's dual, a smooth concave function of the histograms' own potentials.

With potentials phi_k in units of reg, and s_k = exp(-C/reg)' exp(phi_k), the barycentre is b
proportional to prior * prod_k s_k^w_k, and the dual is sum_k w_k <phi_k, a_k> less the log of that
product's total. Plan k, diag(exp phi_k) exp(-C/reg) diag(b/s_k), has column sums b exactly, so only
its rows can be wrong.
"""

from typing import NamedTuple

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import kernel
from divergia._core.validation import check_memory
from divergia.transport.barycenters.gibbs import HEADROOM, Gibbs

# A term lost to underflow is under exp(HEADROOM - 600), which a sum above this cannot feel.
_LEAST_SUM = 1e-80
# Without this factor, a light bin over a huge sum would underflow.
_LIFT = 2.0**230
# A bin lighter than this changes no sum at unit mass.
NEGLIGIBLE = 1e-20


class Histograms(NamedTuple):
    """Histograms `a` (K, n) at unit mass, their weights, the cost, and its rows' least entries."""

    a: Floats
    w: Floats
    cost: Floats
    floors: Floats


class Point(NamedTuple):
    """Potentials (K, n) and what follows. Plan k is diag(u_k) kernels[k] diag(b/sums_k)."""

    phi: Floats
    value: float
    b: Floats
    rows: Floats
    error: float
    """The weighted mean of the plans' L1 row errors."""
    sweep: Floats
    """log(a/rows): the move in phi of one round of Bregman projections."""
    u: Floats
    sums: Floats
    kernels: Floats


class Dual:
    """The dual at strength `reg`, for the cost above its floors.

    All histograms share one kernel for as long as their scalings fit in a float. After that each
    has its own, with its potentials absorbed.
    """

    def __init__(self, given: Histograms, reg: float) -> None:
        self.a, self.w, self.cost, self.floors = given
        self.reg, self.masses = reg, self.w[:, None] * self.a
        self.log_prior = np.zeros(self.cost.shape[1])
        self._absorb(np.zeros((1, len(self.cost))))

    def at(self, phi: Floats) -> Point:
        point = self._evaluate(phi)
        if point is None:
            self._absorb(np.where(self.a > 0, phi, -np.inf))
            point = self._evaluate(phi)
        assert point is not None
        return point

    def noise(self, point: Point) -> float:
        """Return the change in the dual's value that rounding can explain."""
        return 1e-14 * (
            0.2 * HEADROOM + abs(point.value) + float(np.vdot(self.masses, np.abs(point.phi)))
        )

    def gap(self, point: Point) -> float:
        """Return the plans' objective less the dual's, in the units of the cost."""
        return self.reg * float(self.w @ np.vecdot(point.phi, point.rows - self.a))

    def _absorb(self, anchors: Floats) -> None:
        count, (n, m) = len(anchors), self.cost.shape
        check_memory(
            8 * count * n * m,
            f"a barycentre of {len(self.a)} histograms on {n} x {m} bins at reg={self.reg:g}",
            "raise reg, or use fewer bins",
        )
        self.gibbs = Gibbs(self.cost, self.floors, self.reg, anchors)
        self.anchors, peaks = anchors, self.gibbs.peaks
        self.offset = peaks[0] if count == 1 else self.w @ peaks

    def _evaluate(self, phi: Floats) -> Point | None:
        """Return None if the kernels have dropped entries that matter at `phi`."""
        u, sweep, b = np.empty(phi.shape), np.empty(phi.shape), self.offset + self.log_prior
        linear = _scale_rows(phi, self.anchors, self.a, self.w, u)
        sums = self.gibbs.column_sums(u)
        v = np.empty(sums.shape)
        log_total = _blend_columns(sums, self.w, b, v)
        if log_total == np.inf:
            return None
        rows = self.gibbs.row_sums(u, v) / _LIFT
        error = _compare_rows(rows, self.a, self.w, sweep)
        return Point(phi, linear - log_total, b, rows, error, sweep, u, sums, self.gibbs.entries)


@kernel
def _scale_rows(phi: Floats, anchors: Floats, a: Floats, w: Floats, u: Floats) -> float:
    """Write u = exp(phi - anchors - top) for a top that fits, and return sum w <phi - top, a>."""
    linear = 0.0
    for k in range(len(a)):
        top, mean, anchor = -xp.inf, 0.0, anchors[k % len(anchors)]
        for i in range(a.shape[1]):
            u[k, i] = xp.where(a[k, i] > 0, phi[k, i] - anchor[i], -xp.inf)
            top = xp.running_max(top, u[k, i])
            mean += a[k, i] * phi[k, i]
        top -= HEADROOM
        for i in range(a.shape[1]):
            u[k, i] = xp.exp_bounded(u[k, i] - top)
        linear += w[k] * (mean - top)
    return linear


@kernel
def _blend_columns(sums: Floats, w: Floats, b: Floats, v: Floats) -> float:
    """Turn `b` from log prior to barycentre, write v = b/sums, lifted; return the log total.

    A sum that has underflowed only bounds its bin from above. The answer is inf if that bound is
    not negligible.
    """
    m = len(b)
    for k in range(len(w)):
        for j in range(m):
            sums[k, j] = xp.maximum(sums[k, j], _LEAST_SUM)
            b[j] += w[k] * xp.log_positive(sums[k, j])
    top, total, doubtful = -xp.inf, 0.0, 0.0
    for j in range(m):
        top = xp.running_max(top, b[j])
    for j in range(m):
        b[j] = xp.exp_bounded(b[j] - top)
        total += b[j]
    for j in range(m):
        b[j] /= total
    for k in range(len(w)):
        for j in range(m):
            lost = sums[k, j] == _LEAST_SUM
            doubtful += xp.where(lost, b[j], 0.0)
            b[j] = xp.where(lost, 0.0, b[j])
            v[k, j] = _LIFT * b[j] / sums[k, j]
    return xp.inf if doubtful > NEGLIGIBLE else float(top + np.log(total))


@kernel
def _compare_rows(rows: Floats, a: Floats, w: Floats, sweep: Floats) -> float:
    """Write the sweep, and return the error."""
    error = 0.0
    for k in range(len(a)):
        for i in range(a.shape[1]):
            error += w[k] * abs(rows[k, i] - a[k, i])
            ratio = a[k, i] / xp.maximum(rows[k, i], 1e-100)
            sweep[k, i] = xp.log_positive(xp.where(a[k, i] > 0, ratio, 1.0))
    return error
