"""The energies of given configurations. A row is summed in one order, whatever the batch."""

import math
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, lean_kernel


class FlatTerms(NamedTuple):
    """Term t has its table at `scores[starts[t]:]`, and its nodes at `nodes[ends[t]:ends[t + 1]]`.

    `sizes` holds the number of states of each entry of `nodes`.
    """

    scores: Floats
    starts: Indices
    ends: Indices
    nodes: Indices
    sizes: Indices


# The states of this many rows stay in the cache while every term visits them.
_ROWS_AT_ONCE = 64
# Where gains outweigh a deficit by this factor, too many of its digits have cancelled.
_CANCELLED = 1e4


@formula
def _add(x: float, y: float) -> float:
    """Add where the loop around it cannot reorder the operation."""
    return x + y


@lean_kernel
def term_energies(start: int, stop: int, terms: FlatTerms, states: Indices, out: Floats) -> None:
    """Add each row's energy to `out`."""
    for first in range(start, stop, _ROWS_AT_ONCE):
        for t in range(len(terms.starts)):
            begin, low, high = (
                terms.starts[t],
                np.uint64(terms.ends[t]),
                np.uint64(terms.ends[t + 1]),
            )
            for row in range(np.uint64(first), np.uint64(min(first + _ROWS_AT_ONCE, stop))):
                entry = 0
                for k in range(low, high):
                    entry = entry * terms.sizes[k] + states[row, np.uint64(terms.nodes[k])]
                out[row] = _add(out[row], terms.scores[np.uint64(begin + entry)])


@lean_kernel
def chain_energies(
    start: int, stop: int, unary: Floats, pairwise: Floats, states: Indices, out: Floats
) -> None:
    for row in range(start, stop):
        total = unary[0, states[row, 0]]
        for t in range(1, len(unary)):
            move = pairwise[min(t, len(pairwise)) - 1, states[row, t - 1], states[row, t]]
            total = _add(total, _add(unary[t, states[row, t]], move))
        out[row] = total


@lean_kernel
def chain_deficits(
    start: int,
    stop: int,
    unary: Floats,
    pairwise: Floats,
    mode: Indices,
    states: Indices,
    out: Floats,
) -> None:
    """Find E(row) - E(mode) table by table, or NaN where large gains and losses cancel."""
    for row in range(start, stop):
        total = gains = 0.0
        for t in range(len(unary)):
            own, move = _add(unary[t, states[row, t]], -unary[t, mode[t]]), 0.0
            if t > 0:
                moves = pairwise[min(t, len(pairwise)) - 1]
                move = _add(moves[states[row, t - 1], states[row, t]], -moves[mode[t - 1], mode[t]])
            total, gains = _add(total, _add(own, move)), gains + max(own, move, 0.0)
        out[row] = min(total, 0.0) if gains < _CANCELLED * (len(unary) - total) else math.nan
