"""Spectral divergences of many pairs of SPD matrices at once, a pair to each vector lane.

With Cholesky factors Lx and Ly, K = Ly^-1 (X - Y) Lx^-T has the singular values
2 sinh(|log lambda| / 2), where lambda are the eigenvalues of Y^-1 X. A divergence that is
sum_k weight_k log det(I + node_k K K') therefore needs no eigenvalues: once K is bidiagonal, each
determinant is a short recurrence of positive terms. Nothing iterates, so all lanes keep in step.
"""

import math

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, read_only
from divergia._core.compilation import formula, kernel, loop
from divergia.divergences.cholesky import inverse_root
from divergia.divergences.pairs import Evaluate, Pairs

_LANES = 64
# Beyond this size the lanes overflow the cache, and LAPACK does as well.
LARGEST_SIZE = 64
# Steps of the recurrence between the rescalings that keep a determinant finite.
_RUN = 32


def spectral_rule(nodes: Floats, weights: Floats) -> Floats:
    """Tabulate sum_k weights[k] log det(I + nodes[k] K K'), for falling nodes."""
    # Small nodes are summed at once, by two terms of the logarithm's series.
    tails = [np.cumsum((weights * nodes**power)[::-1])[::-1] for power in (1, 2)]
    return read_only(np.stack([nodes, weights, *tails], axis=1))


def spectral_sums(K: Floats, rule: Floats) -> Floats:
    """Apply a rule to a stack of matrices K. It gives NaN or +inf where one is too large."""
    size, out = K.shape[-1], np.empty(len(K) + _LANES)
    lanes, squares, work = (np.empty((k, _LANES)) for k in (size * size, 2 * size - 1, 4))
    for start in range(0, len(K), _LANES):
        tile = K[start : start + _LANES].reshape(-1, size * size)
        # A short tile is padded, since the remainder of a vector loop rounds differently.
        lanes[:, : len(tile)], lanes[:, len(tile) :] = tile.T, 0.0
        _apply_rule(lanes, size, rule, squares, work, out[start:])
    return out[: len(K)]


class SpectralPairs(Pairs):
    """Pairs under a `spectral_rule`."""

    def __init__(self, evaluate: Evaluate, X: Floats, Y: Floats, rule: Floats) -> None:
        super().__init__(evaluate, X, Y)
        size = X.shape[-1]
        self.cost = 50 + 10 * size + size**3 / 5
        left = _with_inverse_roots(X)
        self._left, self._right = left, (left if Y is X else _with_inverse_roots(Y))
        self._rule = rule

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        size = self.X.shape[-1]
        for start in range(0, out.shape[1], _LANES):
            tile = self._right[columns][start : start + _LANES]
            lanes = np.ascontiguousarray(tile.transpose(1, 2, 3, 0))
            K, squares, work = (np.empty((k, len(tile))) for k in (size * size, 2 * size - 1, 4))
            _tile(self._left[rows], lanes, self._rule, K, squares, work, start, out)
        self._recompute(rows, columns, out, np.flatnonzero(~np.isfinite(out)))


def _with_inverse_roots(matrices: Floats) -> Floats:
    """Stack each matrix with the inverse of its Cholesky factor."""
    return np.stack([matrices, inverse_root(matrices)], axis=1)


@kernel
def _tile(
    left: Floats,
    right: Floats,
    rule: Floats,
    K: Floats,
    squares: Floats,
    work: Floats,
    first_column: int,
    out: Floats,
) -> None:
    """Fill a column of `out` for each lane. The lanes are the last axis of all but `left`."""
    size = left.shape[-1]
    for i in range(len(left)):
        _whiten_difference(left[i], right, K)
        _apply_rule(K, size, rule, squares, work, out[i, first_column:])


@kernel
def _apply_rule(
    K: Floats, size: int, rule: Floats, squares: Floats, work: Floats, totals: Floats
) -> None:
    # Householder reflections, on the columns and the rows in turn.
    for step in range(2 * size - 1):
        across = step % 2
        down_stride, side_stride = (1, size) if across else (size, 1)
        _reflect(K, size, step // 2, across, down_stride, side_stride, squares[step], work)
    _sum_log_determinants(squares, rule, work, totals)


@loop
def _whiten_difference(left: Floats, right: Floats, K: Floats) -> None:
    """Set K = Ly^-1 (X - Y) Lx^-T. Working backwards lets both products be made in place."""
    size, lanes = left.shape[-1], K.shape[1]
    for r in range(size):
        for c in range(size):
            for lane in range(lanes):
                K[r * size + c, lane] = left[0, r, c] - right[0, r, c, lane]
        for c in range(size - 1, -1, -1):
            for lane in range(lanes):
                K[r * size + c, lane] *= left[1, c, c]
            for k in range(c):
                factor = left[1, c, k]
                for lane in range(lanes):
                    K[r * size + c, lane] += factor * K[r * size + k, lane]
    for r in range(size - 1, -1, -1):
        for c in range(size):
            for lane in range(lanes):
                K[r * size + c, lane] *= right[1, r, r, lane]
            for k in range(r):
                for lane in range(lanes):
                    K[r * size + c, lane] += right[1, r, k, lane] * K[k * size + c, lane]


@loop
def _reflect(
    K: Floats, size: int, line: int, skip: int, down: int, side: int, square: Floats, work: Floats
) -> None:
    """Fold a line of K into one entry, whose square goes in `square`; reflect the later lines.

    `down` and `side` are the strides along a line and between lines. The entry is `skip` places
    past the diagonal.
    """
    lanes, first = K.shape[1], line + skip
    for lane in range(lanes):
        square[lane] = 0.0
    for r in range(first, size):
        for lane in range(lanes):
            square[lane] += K[r * down + line * side, lane] ** 2
    head = K[first * down + line * side]
    for lane in range(lanes):
        length = math.sqrt(square[lane])
        product = square[lane] + math.fabs(head[lane]) * length
        head[lane] += math.copysign(length, head[lane])
        work[0, lane] = scalar.where(product > 1e-300, 1 / product, 0.0)
    for c in range(line + 1, size):
        for lane in range(lanes):
            work[1, lane] = 0.0
        for r in range(first, size):
            for lane in range(lanes):
                work[1, lane] += K[r * down + line * side, lane] * K[r * down + c * side, lane]
        for lane in range(lanes):
            work[1, lane] *= work[0, lane]
        for r in range(first, size):
            for lane in range(lanes):
                K[r * down + c * side, lane] -= work[1, lane] * K[r * down + line * side, lane]


@loop
def _sum_log_determinants(squares: Floats, rule: Floats, work: Floats, totals: Floats) -> None:
    """Apply the rule to bidiagonal matrices, given the squares of their entries in zigzag order."""
    steps, lanes = squares.shape
    # Each lane counts the nodes that it needs, so that its digits do not depend on the others.
    traces, excess, previous, used = work[0], work[1], work[2], work[3]
    for lane in range(lanes):
        totals[lane] = traces[lane] = used[lane] = 0.0
    for step in range(steps):
        for lane in range(lanes):
            traces[lane] += squares[step, lane]
    largest = 0.0
    for lane in range(lanes):
        largest = scalar.maximum(largest, traces[lane])

    k = 0
    while k < len(rule) - 1 and not _is_small(rule[k, 0], largest):
        node, weight = rule[k, 0], rule[k, 1]
        for lane in range(lanes):
            excess[lane], previous[lane] = 0.0, 1.0
        for start in range(0, steps, _RUN):
            # Carrying the determinant less 1 keeps the digits of close pairs.
            for step in range(start, min(steps, start + _RUN)):
                for lane in range(lanes):
                    before = excess[lane]
                    excess[lane] = before + node * squares[step, lane] * previous[lane]
                    previous[lane] = 1.0 + before
            for lane in range(lanes):
                share = weight * scalar.log1p(excess[lane])
                totals[lane] += scalar.where(_is_small(node, traces[lane]), 0.0, share)
                previous[lane] /= 1.0 + excess[lane]
                excess[lane] = 0.0
        for lane in range(lanes):
            used[lane] += not _is_small(node, traces[lane])
        k += 1

    for lane in range(lanes):
        excess[lane] = 0.0
    for step in range(steps):
        neighbour, times = max(step - 1, 0), 2.0 * min(step, 1)
        for lane in range(lanes):
            around = squares[step, lane] + times * squares[neighbour, lane]
            excess[lane] += squares[step, lane] * around
    for lane in range(lanes):
        k = int(used[lane])
        total = totals[lane] + _tail(traces[lane], excess[lane], rule[k, 2], rule[k, 3])
        totals[lane] = scalar.where(_is_small(rule[k, 0], traces[lane]), total, math.nan)


@formula
def _tail(trace: float, squared_trace: float, first: float, second: float) -> float:
    return trace * first - squared_trace * second / 2


@formula
def _is_small(node: float, trace: float) -> bool:
    """Say whether the third term of log det(I + node K K') is negligible."""
    return node * (node * trace) ** 2 * max(trace, 1.0) < 1e-14
