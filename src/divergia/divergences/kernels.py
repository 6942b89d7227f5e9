"""The loops that apply any term: entry by entry, row by row, or to all pairs of two sets."""

import math
import sys

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, is_tensor, namespace, read_only, to_numpy
from divergia._core.compilation import kernel, loop
from divergia._core.threads import map_blocks
from divergia.divergences.terms import Term, term_value

# Rough nanoseconds for one stable term.
TERM_COST = 3.0
# This many entries of each operand stay in the first-level cache.
_TILE = 1024


def apply_term(term: Term, p: Array, q: Array) -> Array:
    """Return `term` at every entry of two float64 arrays or tensors, which broadcast."""
    if is_tensor(p):
        torch = sys.modules["torch"]
        traced = torch.is_grad_enabled() and (p.requires_grad or q.requires_grad)
        if traced or p.device.type != "cpu":
            return term.value(namespace(p), p, q)
        return torch.from_numpy(apply_term(term, to_numpy(p), to_numpy(q)))
    out = np.empty(common_shape(p, q))
    if out.size:
        operands = _entries(p, out.shape), _entries(q, out.shape), out.ravel()
        map_blocks(_apply, out.size, TERM_COST, term, *operands)
    return out


def sum_term(term: Term, p: Array, q: Array) -> Array:
    """Return `apply_term` summed over the last axis, with no array of terms in between."""
    if is_tensor(p):
        return apply_term(term, p, q).sum(-1)
    shape = common_shape(p, q)
    out = np.empty(shape[:-1])
    if out.size:
        operands = _entries(p, shape), _entries(q, shape), shape[-1], out.ravel()
        map_blocks(_sum, out.size, shape[-1] * TERM_COST, term, *operands)
    return out[()]


def common_shape(p: Array, q: Array) -> tuple[int, ...]:
    """Return the shape to which two arrays broadcast, sooner than NumPy in the usual cases."""
    shape: tuple[int, ...] = p.shape
    return shape if q.shape in (shape, shape[-1:]) else np.broadcast_shapes(shape, q.shape)


def _entries(points: Floats, shape: tuple[int, ...]) -> Floats:
    """Flatten points for a kernel that reads them cyclically."""
    if points.shape == shape:
        return read_only(points).ravel()
    if points.size == shape[-1] and points.shape[-1:] == shape[-1:]:
        # One vector against many: repeat it just enough to fill a tile.
        points = points.reshape(1, -1).repeat(math.ceil(_TILE / points.size), axis=0)
        return read_only(points).ravel()
    return read_only(np.broadcast_to(points, shape)).ravel()


@kernel
def _apply(start: int, stop: int, term: Term, p: Floats, q: Floats, out: Floats) -> None:
    """Fill out[start:stop], reading `p` and `q` cyclically."""
    while start < stop:
        firsts, seconds, results = p[start % len(p) :], q[start % len(q) :], out[start:]
        count = min(stop - start, len(firsts), len(seconds))
        for k in range(count):
            results[k] = term_value(term, scalar, firsts[k], seconds[k])
        start += count


@kernel
def _sum(start: int, stop: int, term: Term, p: Floats, q: Floats, size: int, out: Floats) -> None:
    """Fill out[start:stop]. A tile of several points lets short ones fill the vector registers."""
    shares = np.empty(size + _TILE)
    while start < stop:
        firsts, seconds = p[start * size % len(p) :], q[start * size % len(q) :]
        count = min(stop - start, min(len(shares), len(firsts), len(seconds)) // size)
        for k in range(count * size):
            shares[k] = term_value(term, scalar, firsts[k], seconds[k])
        _sum_runs(shares, size, count, out[start:])
        start += count


@loop
def _sum_runs(shares: Floats, size: int, count: int, sums: Floats) -> None:
    for i in range(count):
        # An unsigned index spares the test for a negative one, which stops vectorisation.
        total, first = 0.0, np.uintp(i * size)
        for k in range(size):
            total += shares[first + np.uintp(k)]
        sums[i] = total


@kernel
def scan(term: Term, X: Floats, Y_transposed: Floats, first_column: int, out: Floats) -> None:
    """Set out[i, j] to the sum of `term` over the coordinates of X[i] and Y[first_column + j]."""
    for start in range(0, out.shape[1], _TILE // 2):
        count = min(_TILE // 2, out.shape[1] - start)
        for i in range(len(X)):
            sums = out[i, start:]
            for j in range(count):
                sums[j] = 0.0
            for k in range(X.shape[1]):
                p, seconds = X[i, k], Y_transposed[k, first_column + start :]
                for j in range(count):
                    sums[j] += term_value(term, scalar, p, seconds[j])


def weighted_sums(term: Term, X: Floats, Y: Floats, weights: Floats) -> Floats:
    """Return [i, k] = sum_j weights[i, j] term(X[i, k], Y[j, k]), skipping zero weights."""
    out = np.zeros(X.shape)
    map_blocks(_add_weighted, len(X), Y.size, term, *map(read_only, (X, Y, weights)), out)
    return out


@kernel
def _add_weighted(
    start: int, stop: int, term: Term, X: Floats, Y: Floats, weights: Floats, out: Floats
) -> None:
    for i in range(start, stop):
        for j in range(len(Y)):
            weight = weights[i, j]
            if weight != 0:
                for k in range(X.shape[1]):
                    out[i, k] += weight * term_value(term, scalar, X[i, k], Y[j, k])


def expand_about(
    center: Array, points: Array, side: int, term: Term, chart: Term, weights: Array
) -> tuple[Array, Array]:
    """Return each point's sum of `term` with `center`, and weights * chart(points, center).

    The points are the term's first argument if `side` is 0, and else its second.
    """
    if is_tensor(points):
        sums = sum_term(term, *((center, points) if side else (points, center)))
        return sums, weights * apply_term(chart, points, center)
    sums, vectors = np.empty(len(points)), np.empty(points.shape)
    operands = (_entries(entries, points.shape) for entries in (points, center, weights))
    cost = 2 * TERM_COST * len(center)
    map_blocks(_expand, len(points), cost, term, chart, side, *operands, sums, vectors.ravel())
    return sums, vectors


@kernel
def _expand(
    start: int,
    stop: int,
    term: Term,
    chart: Term,
    side: int,
    points: Floats,
    centers: Floats,
    weights: Floats,
    sums: Floats,
    vectors: Floats,
) -> None:
    size = len(points) // len(sums)
    for first in range(start, stop, len(centers) // size):
        count = min(len(centers) // size, stop - first)
        # The vectors' place holds the shares until they are summed.
        tile, out = points[first * size :], vectors[first * size :]
        for k in range(count * size):
            x, center = tile[k], centers[k]
            p, q = scalar.where(side == 0, x, center), scalar.where(side == 0, center, x)
            out[k] = term_value(term, scalar, p, q)
        _sum_runs(out, size, count, sums[first:])
        for k in range(count * size):
            out[k] = weights[k] * term_value(chart, scalar, tile[k], centers[k])
