"""Vectorised passes over a block of the cost: its extent, c-transforms and the choice of arcs."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, instruction, kernel
from divergia._core.scalar import running_max, running_min, where
from divergia.transport.exact.tree import Nodes, Tree

# Candidate arcs kept for each row and each column.
WIDTH = 8
# A row is folded onto this many lanes, and its candidates are the best of their minima.
_LANES = 64
# Columns priced at a stretch, a multiple of _LANES.
_STRETCH = 256
_INDEX_MASK = 2**28 - 1
# Stands for a forbidden pair, since tagging the bits of inf would make a NaN.
_FAR = 1e308


class Block(NamedTuple):
    """The costs `scale * values[rows][:, columns]`, whose first row is the problem's `first`."""

    values: Floats
    rows: Indices
    columns: Indices
    first: int
    scale: float


class Candidates(NamedTuple):
    """The arcs that may enter, by node. The last slot holds the node's artificial arc."""

    others: Nodes
    costs: Floats
    # The costs plus the rounding of the potentials, so that noise does not look like a saving.
    padded: Floats


@formula
def empty_candidates(n_nodes: int) -> Candidates:
    shape = (n_nodes, WIDTH + 1)
    return Candidates(
        np.empty(shape, np.uint32), np.empty(shape, np.float64), np.empty(shape, np.float64)
    )


@instruction
def _tagged(context: Any, value: Any, index: Any) -> Any:
    """Put an index in the low bits of a float, so that a plain minimum finds both at once."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        integer = args[1].type
        high = builder.and_(builder.bitcast(args[0], integer), integer(~_INDEX_MASK))
        return builder.bitcast(builder.or_(high, args[1]), args[0].type)

    return types.float64(types.float64, types.int64), emit


@instruction
def _tag(context: Any, key: Any) -> Any:
    def emit(target: Any, builder: Any, _: Any, args: Any) -> Any:
        integer = target.get_value_type(types.int64)
        return builder.and_(builder.bitcast(args[0], integer), integer(_INDEX_MASK))

    return types.int64(types.float64), emit


@formula
def _salt(index: int) -> int:
    """Scramble a node's tags, lest every node break ties towards the same few partners."""
    return index * 0x9E3779B & _INDEX_MASK


@formula
def _row(block: Block, k: int, buffer: Floats) -> Floats:
    """Return row k of the block, not yet scaled; it is gathered only if columns are left out."""
    source, columns = block.values[block.rows[k]], block.columns
    if len(columns) < len(source):
        for j in range(len(columns)):
            buffer[j] = source[np.uint64(columns[j])]
        source = buffer
    return source  # type: ignore[no-any-return]


@kernel
def extent(block: Block) -> tuple[float, float]:
    """Return the least and greatest magnitudes in the block's whole rows, zero and inf aside."""
    least, most, m = np.inf, 0.0, block.values.shape[1]
    # A choice inside a reduction would stop it from vectorising.
    lows, highs = np.empty(m, np.float64), np.empty(m, np.float64)
    for i in block.rows:
        row = block.values[i]
        for j in range(m):
            lows[j] = where(row[j] == 0, np.inf, abs(row[j]))
            highs[j] = where(row[j] == np.inf, 0.0, abs(row[j]))
        for j in range(m):
            least, most = running_min(least, lows[j]), running_max(most, highs[j])
    return least, most


@kernel
def tighten(block: Block, g: Floats, f: Floats, g_next: Floats) -> None:
    """Set f_i = min_j (C_ij - g_j), or 0 if that is inf, and lower g_next to min_i (C_ij - f_i)."""
    buffer, scale = np.empty(len(g), np.float64), block.scale
    for k in range(len(block.rows)):
        row, least = _row(block, k, buffer), np.inf
        for j in range(len(g)):
            least = running_min(least, scale * row[j] - g[j])
        least = least if least < np.inf else 0.0
        f[block.first + k] = least
        for j in range(len(g)):
            g_next[j] = running_min(g_next[j], scale * row[j] - least)


@kernel
def price(block: Block, tree: Tree, candidates: Candidates) -> Floats:
    """Give each row of the block its arcs of least reduced cost.

    Returns `keys`, whose entry [r, j] is column j's best among the rows that are r modulo WIDTH.
    """
    n, m, scale = tree.n_rows, len(block.columns), block.scale
    buffer, minus_g = np.empty(m, np.float64), np.empty(m, np.float64)
    lanes, keys = np.empty(_STRETCH, np.float64), np.empty((WIDTH, m), np.float64)
    keys.fill(np.inf)
    stretch, n_lanes = min(m, _STRETCH), min(m, _LANES)
    minima = np.empty((len(block.rows), n_lanes), np.float64)
    for j in range(m):
        minus_g[j] = tree.potential[n + j] + tree.error[n + j]
    for k in range(len(block.rows)):
        i, row = block.first + k, _row(block, k, buffer)
        f, salt, column_keys = tree.potential[i] - tree.error[i], _salt(i), keys[i % WIDTH]
        for lane in range(stretch):
            lanes[lane] = np.inf
        for start in range(0, m, _STRETCH):
            for lane in range(min(m - start, _STRETCH)):
                at = np.uint64(start + lane)
                reduced = running_min(scale * row[at] + minus_g[at] - f, _FAR)
                lanes[lane] = running_min(lanes[lane], _tagged(reduced, (start + lane) ^ salt))
                key = _tagged(reduced, i ^ _salt(start + lane))
                column_keys[at] = running_min(column_keys[at], key)
        for lane in range(n_lanes):
            minima[k, lane] = lanes[lane]
        for start in range(_LANES, stretch, _LANES):
            for lane in range(min(stretch - start, n_lanes)):
                minima[k, lane] = running_min(minima[k, lane], lanes[np.uint64(start + lane)])
    # Each pick in a row waits for the one before, so the rows take turns.
    for slot in range(min(m, WIDTH)):
        for k in range(len(block.rows)):
            i, best = block.first + k, np.inf
            for lane in range(n_lanes):
                best = running_min(best, minima[k, lane])
            j = _tag(best) ^ _salt(i)
            minima[k, j % _LANES] = np.inf
            candidates.others[i, slot] = n + j
            candidates.costs[i, slot] = scale * block.values[block.rows[k], block.columns[j]]
    return keys


@kernel
def merge_columns(block: Block, keys: Floats, best: Floats, candidates: Candidates) -> None:
    """Give each column the arcs in a block's `keys` that beat the `best` of other blocks."""
    n = len(candidates.costs) - len(block.columns)
    for j in range(len(block.columns)):
        for r in range(WIDTH):
            if keys[r, j] < best[r, j]:
                best[r, j] = keys[r, j]
                i = _tag(keys[r, j]) ^ _salt(j)
                candidates.others[n + j, r] = i
                value = block.values[block.rows[i - block.first], block.columns[j]]
                candidates.costs[n + j, r] = block.scale * value
