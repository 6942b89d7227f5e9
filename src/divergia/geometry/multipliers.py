"""Bregman projection onto an affine set, by Newton's method on the multipliers."""

from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia._core.errors import ConvergenceError, InfeasibleError
from divergia.deformed import box_cox, box_cox_inverse
from divergia.divergences.power import PowerDivergence
from divergia.geometry.cost import Solution
from divergia.geometry.frame import Frame
from divergia.geometry.numerics import newton_step


@dataclass(frozen=True, eq=False)
class RatioFrame(Frame):
    """For an alpha-divergence between `unit`, which is positive, and a centre on `side`.

    The slope in the centre is a power of centre / unit alone, so it serves as a dual chart.
    """

    @property
    def order(self) -> float:
        assert self.powers is not None
        return -self.powers[0]

    @property
    def _factor(self) -> Array:
        assert isinstance(self.divergence, PowerDivergence)
        return self.divergence.term.scale

    def value(self, points: Floats, centers: Floats) -> Array:
        return super().value(centers, points)

    def primal(self, points: Floats) -> Array:
        return points

    def dual(self, points: Floats) -> Array:
        return self._factor * box_cox(np, np.log(points / self.unit), self.order)

    def from_dual(self, e: Floats) -> Array:
        return self.unit * np.exp(box_cox_inverse(np, e / self._factor, self.order))

    def soften(self, point: Floats, vectors: Floats) -> Array:
        return point * (point / self.unit) ** -self.order / self._factor * vectors


def independent_rows(A: Floats, b: Floats, errors: Floats | None = None) -> Indices:
    """Choose rows that imply the others, or raise InfeasibleError if some contradict them.

    `errors` says how far each entry of b may be off.
    """
    from scipy.linalg import qr, solve_triangular

    if not len(A):
        return np.arange(0)
    lengths = abs(A).max(1, initial=0.0)
    lengths = np.where(lengths > 0, lengths, 1.0)
    rows, targets = A / lengths[:, None], b / lengths
    _, triangle, order = qr(rows.T, mode="raw", pivoting=True, check_finite=False)
    pivots = abs(triangle.diagonal())
    rank = int((pivots > 1e-12 * pivots.max(initial=0.0)).sum())
    if rank < len(A):
        kept, rest = order[:rank], order[rank:]
        mix = solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:]).T
        loose = 1e-9 * abs(targets) if errors is None else errors / lengths
        slack = loose[rest] + abs(mix) @ loose[kept] + 1e-13 * abs(targets[kept]).max(initial=0.0)
        if (wrong := abs(mix @ targets[kept] - targets[rest]) > slack).any():
            raise InfeasibleError(
                f"no point meets the constraints: row {rest[wrong][0]} contradicts the others"
            )
    chosen: Indices = np.sort(order[:rank])
    return chosen


def widest_support(A: Floats, b: Floats, allowed: Mask) -> Mask:
    """Return the entries that can be positive when A c = b, c >= 0, and c = 0 unless `allowed`."""
    from scipy.optimize import linprog

    # Over the cone A c = t b, push every entry and t up to 1; whatever can be positive gets there.
    columns = np.column_stack([A[:, allowed], -b])
    for axis in (0, 1, 0):
        lengths = abs(columns).max(axis, keepdims=True)
        columns = columns / np.where(lengths > 0, lengths, 1.0)
    count = columns.shape[1]
    answer = linprog(
        np.repeat([-1.0, 0.0], count),
        A_eq=np.hstack([columns, columns]),
        b_eq=np.zeros(len(A)),
        bounds=np.repeat([[0, 1], [0, np.inf]], count, axis=0),
    )
    if not answer.success:
        return allowed
    if answer.x[count - 1] < 0.5:
        confined = "" if allowed.all() else " at a finite divergence (some bins must stay empty)"
        raise InfeasibleError(f"no non-negative point meets the constraints{confined}")
    support = allowed.copy()
    support[allowed] = answer.x[: count - 1] > 0.5
    return support


@np.errstate(all="ignore")
def solve_multipliers(frame: Frame, x: Floats, A: Floats, b: Floats, effort: int = 150) -> Solution:
    """Minimise frame.value(c, x) subject to A primal(c) = b, for independent rows.

    The answer has dual(c) = dual(x) + A' multipliers, wherever it is not on the boundary.
    `flat` in the result says that they are ill determined, as when the constraints force zeros.
    `effort` bounds the steps, and the lengths tried in each.
    """
    from scipy.linalg.lapack import dpotrf

    stack = A.reshape(len(A), *x.shape)

    def visit(slope: Floats) -> tuple[Array, Array, Array]:
        try:
            point = frame.from_dual(slope)
            if frame.powers is None and frame.side == "left":
                # This chart is the domain itself, so nothing else notices a step out of it.
                point = np.where(np.isfinite(frame.divergence.generator.F(slope)), point, np.nan)
            u = frame.primal(point).ravel()
        except (ConvergenceError, np.linalg.LinAlgError):
            return x, x, np.full(len(b), np.nan)
        return point, u, b - A @ u

    # Adding each step to the slope, and not to the multipliers alone, keeps small slopes exact.
    slope, multipliers = frame.dual(x), np.zeros(len(b))
    point, u = x, frame.primal(x).ravel()
    residual, magnitudes = b - A @ u, abs(A)
    error, previous, hessian = np.inf, np.inf, np.ones((1, 1))
    # Where entries may have either sign, one near 0 has the rounding of its neighbours.
    floor = 0.0 if frame.divergence.domain.name in ("cone", "simplex", "spd") else abs(u)
    for n_iter in range(effort + 1):
        sizes = magnitudes @ (_entry_sizes(u.reshape(x.shape)) + floor) + abs(b)
        error = np.max(abs(residual) / np.where(sizes > 0, sizes, 1.0), initial=0.0)
        if error < 1e-15 or previous / 2 < error < 1e-11 or n_iter == effort:
            break
        previous = error
        hessian = frame.soften(point, stack).reshape(A.shape) @ A.T
        if not np.isfinite(hessian).all():
            break
        step = newton_step(hessian, residual)
        change, rise = (step @ A).reshape(x.shape), step @ residual
        # Bracket a length at which the dual's slope along the step has mostly gone.
        low, high, length, best = 0.0, np.inf, 1.0, None
        for _ in range(3 if error < 1e-11 else effort):
            trial = visit(slope + length * change)
            left = step @ trial[2] / rise
            if np.isfinite(left) and left >= -0.3:
                low, best = length, trial
                if left <= 0.3:
                    break
            else:
                high = length
            length = 4 * low if high == np.inf else (low + high) / 2 if low else high / 4
        if best is None:
            break
        slope, multipliers = slope + low * change, multipliers + low * step
        point, u, residual = best
        if high == np.inf and left > 0.3 and error >= 1e-11:
            break
    finite = np.isfinite(point).all() and error < 1e-9
    value = float(frame.value(point, x)) if finite else np.inf
    gap = abs(float(multipliers @ residual))
    flat = dpotrf(hessian - 1e-8 * np.diag(hessian.diagonal()))[1] != 0
    return Solution(point, multipliers, value, gap, n_iter, bool(finite), flat)


def _entry_sizes(u: Floats) -> Array:
    return abs(u) if u.ndim == 1 else np.sqrt(abs(np.outer(u.diagonal(), u.diagonal()))).ravel()
