"""Two point sets, prepared once, from which any block of their pairwise matrix can be had."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, is_tensor, namespace, read_only
from divergia._core.threads import map_blocks, serial_blas
from divergia._core.validation import check_memory
from divergia.divergences.kernels import TERM_COST, common_shape, scan
from divergia.divergences.terms import Term

Evaluate = Callable[[Array, Array], Array]

# Entries gathered at once: few enough for the cache on a CPU, enough to hide torch's overhead.
CHUNK_ENTRIES = 1 << 15
TENSOR_CHUNK_ENTRIES = 1 << 20
# A kernel makes no temporaries, so it may take more.
KERNEL_ENTRIES = 1 << 18
# A strip is tall enough for a matrix product to run at speed, and short enough to stay in cache.
_STRIP_ROWS = 128
_STRIP_ENTRIES = 1 << 22
_STRIP_NANOSECONDS = 1e8
# Below this many nanoseconds, sharing a job costs more than it saves.
_SMALL_JOB = 5e5


def pair_cost(point_shape: tuple[int, ...]) -> float:
    """Return rough nanoseconds for a stable formula on one pair of vectors or of matrices."""
    return math.prod(point_shape) * (TERM_COST if len(point_shape) == 1 else 60.0)


def listed_pairs(evaluate: Evaluate, X: Array, Y: Array, rows: Array, columns: Array) -> Array:
    """Return evaluate(X[rows], Y[columns]), gathering only a few pairs at a time."""
    entries = TENSOR_CHUNK_ENTRIES if is_tensor(X) else CHUNK_ENTRIES
    step = math.ceil(entries / math.prod(X.shape[1:]))
    values = namespace(X).empty(len(rows), dtype=X.dtype, device=X.device)
    for start in range(0, len(rows), step):
        chunk = slice(start, start + step)
        values[chunk] = evaluate(X[rows[chunk]], Y[columns[chunk]])
    return values


def in_runs(evaluate: Evaluate, p: Floats, q: Floats, ndim: int, entries: int) -> Array:
    """Return evaluate(p, q) for stacks that broadcast, so many entries at a time on all threads."""
    shape = common_shape(p, q)
    stack, point = shape[:-ndim], shape[-ndim:]
    count, step = math.prod(stack), math.ceil(entries / math.prod(point))
    if count <= step:
        return evaluate(p, q)
    check_memory(8.0 * count, f"an answer of shape {stack}", "compare fewer points at a time")
    out, firsts, seconds = np.empty(count), _reader(p, stack, point), _reader(q, stack, point)

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            run = slice(first, min(stop, first + step))
            out[run] = evaluate(firsts(run), seconds(run))

    with serial_blas():
        map_blocks(fill, count, pair_cost(point))
    return out.reshape(stack)


def _reader(
    points: Floats, stack: tuple[int, ...], point: tuple[int, ...]
) -> Callable[[slice], Array]:
    """Return a function that gives any run of the points, as they broadcast to `stack`."""
    count = points.size // math.prod(point)
    if count == 1:
        return lambda run: points.reshape(point)
    if count == math.prod(stack):
        return points.reshape(count, *point).__getitem__
    spread = np.broadcast_to(points, stack + point)
    return lambda run: spread[np.unravel_index(np.arange(run.start, run.stop), stack)]


class Pairs:
    """The matrix [i, j] = D(X[i] : Y[j]) of two NumPy point sets, computed on demand.

    Get one from `Divergence.prepare`. It changes no state, so any thread may ask for any block.
    This class evaluates pair by pair; subclasses override `_fill` with something faster.

    Attributes
    ----------
    shape : tuple of int
        The numbers of points in X and in Y.
    cost : float
        Rough nanoseconds for one entry.
    """

    def __init__(self, evaluate: Evaluate, X: Floats, Y: Floats) -> None:
        self.evaluate, self.X, self.Y = evaluate, X, Y
        self.shape = (len(X), len(Y))
        self.cost = pair_cost(X.shape[1:])

    def rows(self, start: int, stop: int, out: Floats | None = None) -> Floats:
        """Return rows start to stop of the matrix, in `out` if that is given."""
        return self.block(slice(start, stop), slice(None), out)

    def block(self, rows: slice, columns: slice, out: Floats | None = None) -> Floats:
        """Return matrix[rows, columns], in `out` if that is given. Slices have no step.

        A thread that is one of several should hold `serial_blas` meanwhile.
        """
        down, across = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if down.step != 1 or across.step != 1:
            raise ValueError(f"rows and columns must be slices with no step, got {rows}, {columns}")
        shape = (len(down), len(across))
        if out is None:
            check_memory(8.0 * math.prod(shape), "this block", "ask for fewer rows at a time")
            out = np.empty(shape)
        elif out.shape != shape or out.dtype != np.float64 or not out.flags.c_contiguous:
            raise ValueError(f"out must be a C-contiguous float64 array of shape {shape}")
        if out.size:
            # An estimate may overflow or be undefined. It is then recomputed.
            with np.errstate(all="ignore"):
                self._fill(slice(down.start, down.stop), slice(across.start, across.stop), out)
        return out

    def matrix(self, *, mirror: bool = False, dtype: type = np.float64) -> Array:
        """Return the whole matrix, using all threads. `mirror` promises that it is symmetric."""
        n, m = self.shape
        check_memory(
            n * m * np.dtype(dtype).itemsize,
            f"a pairwise matrix of {n} x {m}",
            "take it a block at a time from divergence.prepare(X, Y)",
        )
        out: Array = np.empty((n, m), dtype)
        small = n * m * self.cost < _SMALL_JOB
        strips = [slice(0, n)] if small else self._strips(mirror)

        def fill_strips(first: int, last: int) -> None:
            for rows in strips[first:last]:
                if mirror:
                    _mirror_into(out, rows, self.block(rows, slice(rows.start, m)))
                elif dtype is np.float64:
                    self.block(rows, slice(None), out[rows])
                else:
                    out[rows] = self.block(rows, slice(None))

        with nullcontext() if small else serial_blas():
            map_blocks(fill_strips, len(strips), n * m * self.cost / len(strips))
        return out

    def _strips(self, mirror: bool) -> list[slice]:
        """Cut the rows into strips, ordered so that equal runs of them are equal work."""
        n, m = self.shape
        tallest = min(_STRIP_ROWS, min(_STRIP_ENTRIES, _STRIP_NANOSECONDS / self.cost) / m)
        count = min(n, 4 * math.ceil(n / max(1.0, tallest) / 4) * (2 if mirror else 1))
        strips = [slice(n * k // count, n * (k + 1) // count) for k in range(count)]
        # A triangle's strips shorten, so take them from both ends in turn.
        return [strips[~(k // 2) if k % 2 else k // 2] for k in range(count)] if mirror else strips

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        """Write a non-empty block into `out`. The slices have their start and stop set."""
        self._recompute(rows, columns, out, np.arange(out.size))

    def _recompute(self, rows: slice, columns: slice, out: Floats, places: Indices) -> None:
        """Set these flat places of a block by the stable formula."""
        if len(places):
            i, j = np.divmod(places, out.shape[1])
            out.ravel()[places] = listed_pairs(self.evaluate, self.X[rows], self.Y[columns], i, j)


class ScannedPairs(Pairs):
    """Sums of a cheap term, vectorised across pairs. A `partial` term gives NaN where it fails."""

    def __init__(
        self,
        evaluate: Evaluate,
        X: Floats,
        Y: Floats,
        term: Term,
        cost: float,
        *,
        partial: bool = False,
    ) -> None:
        super().__init__(evaluate, X, Y)
        self.term, self.cost, self._partial = term, cost * X.shape[1], partial
        self._left, self._right = read_only(X), read_only(Y.T)

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        scan(self.term, self._left[rows], self._right, columns.start, out)
        if self._partial:
            self._recompute(rows, columns, out, np.flatnonzero(np.isnan(out)))


def _mirror_into(matrix: Array, rows: slice, strip: Floats) -> None:
    """Write a strip that starts on the diagonal, and its reflection."""
    square = strip[:, : len(strip)]
    np.copyto(square, square.T, where=np.tri(len(strip), dtype=bool))
    matrix[rows, rows.start :] = strip
    matrix[rows.stop :, rows] = strip[:, len(strip) :].T
