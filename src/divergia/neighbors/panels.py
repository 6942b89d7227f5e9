"""Lifted points in float32, laid out so that one inner product is a lower bound on a divergence.

A row is (u, |u|, offset, 1) and a query (-v, -rounding |v|, 1, offset), with each offset lowered
by its own share of the rounding. So the bound holds whatever float32 does to the sum.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.compilation import formula, lean_kernel
from divergia._core.validation import check_memory
from divergia.neighbors.comparison import Comparison, Points, dense
from divergia.neighbors.lanes import CACHE_LINE, HEIGHT, SQUARE, WIDTH, transpose_square
from divergia.neighbors.lifts import Lift, lift_of
from divergia.neighbors.slices import map_slices, slices

Singles = NDArray[np.float32]
Words = NDArray[np.uint64]

_SAMPLE_ROWS = 256
# A point with a longer vector could overflow float32, and a length this short covers underflow.
_LONGEST, _SHORTEST = 1e16, 1e-15


class Panels(NamedTuple):
    """Points in groups, whose members lie along the last axis of each array.

    Attributes
    ----------
    entries : (groups, depth, members) array
    empties : (groups, words, members) array
        A bit for each empty bin. There are no words if no pair can be infinite.
    slack : (groups, members) array
        What was taken off each offset; +inf for a point that float32 cannot hold.
    gappy : bool
        Whether any bit of `empties` is set.
    """

    entries: Singles
    empties: Words
    slack: Singles
    gappy: bool = False


class Packer:
    """Packs rows and queries in the same units. Get one from `packer_for`.

    Attributes
    ----------
    unit : float
        The divergence that a packed bound of 1 stands for.
    """

    def __init__(self, lift: Lift, row_argument: int, unit: float, depth: int, bins: int) -> None:
        self.lift, self.unit, self.depth, self._row_argument = lift, unit, depth, row_argument
        flags = lift.fatal[::-1] if row_argument else lift.fatal
        self._fatal = tuple(np.uint64(2**64 - 1 if flag else 0) for flag in flags)
        self._words = math.ceil(bins / 64) if any(flags) else 0

    def rows(self, X: Points, order: Indices | None = None, *, relative: bool = False) -> Panels:
        """Pack X, or X[order], in which -1 leaves a lane blank.

        If `relative`, all of a row's products may be off by one amount, which is cheaper.
        """
        return self._pack(X, order, WIDTH, relative)

    def queries(self, queries: Points) -> Panels:
        """Pack queries or centres."""
        return self._pack(queries, None, HEIGHT, False)

    def bytes_with(self, X: Points) -> int:
        """Return the memory that the rows X and their panels take."""
        return int(X.nbytes + len(X) * (4 * self.depth + 8 * self._words))

    def marks(self, rows: Panels, queries: Panels) -> tuple[Words, Words, Any, bool]:
        """Return what `infinite_lanes` takes, and whether it can find anything."""
        needed = (rows.gappy and self._fatal[0]) or (queries.gappy and self._fatal[1])
        return rows.empties, queries.empties, self._fatal, bool(needed)

    def _pack(self, points: Points, order: Indices | None, members: int, relative: bool) -> Panels:
        is_row = members == WIDTH
        count = points.shape[0] if order is None else len(order)
        groups, shape = -(-count // members), (self.depth, members)
        check_memory(4 * groups * math.prod(shape), "an index of X", "pass it as a Dask array")
        panels = Panels(
            aligned((groups, *shape)) if is_row else np.empty((groups, *shape), np.float32),
            np.zeros((groups, self._words, members), np.uint64),
            np.empty((groups, members), np.float32),
        )
        argument = self._row_argument if is_row else 1 - self._row_argument
        scale = self.unit**-0.5

        @np.errstate(all="ignore")
        def fill(part: slice) -> bool:
            chunk = dense(points[part if order is None else order[part]])
            lifted, first = self.lift.of(chunk, argument, relative), part.start // members
            weights = lifted.weights * (scale if is_row else -scale)
            parts = lifted.offsets, lifted.sizes, read_only(lifted.chart), lifted.origin, weights
            room = np.empty((members, SQUARE * math.ceil(self.depth / SQUARE)), np.float32)
            _fill(*parts, scale, self.lift.blur, first, room, panels.entries, panels.slack)
            if lifted.empty is not None:
                _mark(lifted.empty, first, panels.empties)
            return lifted.empty is not None

        gappy = any(map_slices(fill, slices(0, count, 4 * self.depth, members)))
        if order is not None:
            group, lane = np.divmod(np.flatnonzero(order < 0), members)
            panels.entries[group, -2, lane] = math.inf
        return Panels(*panels[:3], gappy)


def sample_step(n_rows: int) -> int:
    """Return the step between the rows by which `packer_for` judges them all."""
    return -(-n_rows // _SAMPLE_ROWS)


@np.errstate(all="ignore")
def packer_for(comparison: Comparison, X: Points) -> Packer | None:
    """Return a packer that suits the rows X, or None if the divergence or their scale has none."""
    sample = dense(X[:: sample_step(X.shape[0])])
    lift = lift_of(comparison.inner, sample)
    if lift is None:
        return None
    _, sizes, vectors, *_ = lift.of(sample, comparison.row_argument)
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    typical = float(np.sort(sizes)[len(sizes) // 2]) if len(sizes) else 1.0
    if not 1e-250 < typical < 1e250:
        return None
    unit = 4.0 ** round(math.log(typical, 4))
    return Packer(lift, comparison.row_argument, unit, vectors.shape[1] + 3, vectors.shape[1])


def aligned(shape: tuple[int, ...]) -> Singles:
    """Allocate float32 so that no load or store of a vector straddles two cache lines."""
    size = 4 * math.prod(shape)
    room = np.empty(size + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size].view(np.float32).reshape(shape)


@lean_kernel
def _fill(
    offsets: Floats,
    sizes: Floats,
    chart: Floats,
    origin: Floats,
    weights: Floats,
    scale: float,
    blur: float,
    first_group: int,
    room: Singles,
    entries: Singles,
    slack: Singles,
) -> None:
    """Write each group's points along the rows of `room`, and then turn them into lanes."""
    count, size, members = len(offsets), chart.shape[1], entries.shape[2]
    is_row = members == WIDTH
    rounding = rounding_of(size)
    for g in range(-(-count // members)):
        group = first_group + g
        for lane in range(members):
            i, vector = g * members + lane, room[lane]
            # A blank lane is beyond every limit.
            length, offset, lowered, usable = 0.0, math.inf, 0.0, False
            if i < count:
                point = chart[i]
                for k in range(size):
                    entry = _displacement(point[k], origin[k], weights[k])
                    vector[k] = entry
                    length += entry * entry
                length = math.sqrt(length) + blur * scale + _SHORTEST
                lowered = rounding * (sizes[i] * scale**2)
                offset = offsets[i] * scale**2 - lowered
                usable = length < _LONGEST and abs(offset) + lowered < _LONGEST**2
                if not usable:
                    offset, lowered = -math.inf, math.inf
            if not usable:
                length = 0.0
                for k in range(size):
                    vector[k] = 0.0
            vector[size] = length if is_row else -rounding * length
            vector[size + 1] = offset if is_row else 1.0
            vector[size + 2] = 1.0 if is_row else offset
            slack[group, lane] = lowered
        if is_row:
            for column in range(0, size + 3, SQUARE):
                for half in range(2):
                    transpose_square(room, half, column, entries, group)
        else:
            for k in range(size + 3):
                for lane in range(members):
                    entries[group, k, lane] = room[lane, k]


@formula
def rounding_of(size: int) -> float:
    """Return the worst case for a sum of so many products, and for the rounding of its factors."""
    return (size + 12) * 2.0**-24


@formula
def _displacement(x: float, origin: float, weight: float) -> float:
    return (x - origin) * weight


def _mark(empty: NDArray[np.bool_], first_group: int, empties: Words) -> None:
    _, words, members = empties.shape
    groups = -(-len(empty) // members)
    packed = np.zeros((groups * members, 8 * words), np.uint8)
    packed[: len(empty), : -(-empty.shape[1] // 8)] = np.packbits(empty, axis=1)
    empties[first_group:][:groups] = packed.view(np.uint64).reshape(groups, members, words).mT


@formula
def infinite_lanes(rows: Words, p: int, queries: Words, j: int, fatal: Any) -> int:
    """Return a bit for each row of panel p whose empty bins put query j infinitely far.

    `fatal` has all bits set if a bin empty in the row alone does that; and in the query alone.
    """
    lanes = 0
    for word in range(rows.shape[1]):
        query = queries[j // HEIGHT, word, j % HEIGHT]
        for lane in range(rows.shape[2]):
            row = rows[p, word, lane]
            clash = (row & ~query & fatal[0]) | (query & ~row & fatal[1])
            lanes |= scalar.where(clash != 0, 1 << lane, 0)
        if lanes == (1 << WIDTH) - 1:
            break
    return lanes
