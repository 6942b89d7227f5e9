"""Anderson's acceleration of a fixed-point iteration, for the two scaling methods."""

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.compilation import kernel

_MEMORY = 12
# No extrapolation moves a potential further than this.
_LONGEST_MOVE = 10.0


class Anderson:
    """Mixes the last few steps so that their sweeps, weighted by `metric`, cancel best.

    A point's sweep is the move that the plain iteration would make from it.
    """

    def __init__(self, metric: Floats) -> None:
        self.metric, self.known = metric.ravel(), 0
        self.history, self.gram = np.empty((2, _MEMORY, metric.size)), np.empty((_MEMORY, _MEMORY))

    def next_move(self, move: Floats, before: Floats, sweep: Floats) -> Floats:
        """Record that `move` changed the sweep from `before` to `sweep`, and return the next."""
        move, sweeps = move.copy(), (before.ravel(), sweep.ravel())
        _extrapolate(*sweeps, self.metric, self.history, self.gram, self.known, move.ravel())
        self.known += 1
        return move


@kernel
def _extrapolate(
    before: Floats,
    sweep: Floats,
    metric: Floats,
    history: Floats,
    gram: Floats,
    known: int,
    move: Floats,
) -> None:
    changes, ends = history[0], history[1]
    slot, count, size = known % _MEMORY, min(known + 1, _MEMORY), len(move)
    for i in range(size):
        changes[slot, i] = metric[i] * (sweep[i] - before[i])
        ends[slot, i] = move[i] + (sweep[i] - before[i])
        move[i] = sweep[i]
    system = np.empty((count, count + 1))
    for p in range(count):
        overlap = pull = 0.0
        for i in range(size):
            overlap += changes[p, i] * changes[slot, i]
            pull += changes[p, i] * metric[i] * sweep[i]
        gram[p, slot] = gram[slot, p] = overlap
        system[p, count] = pull
    for p in range(count):
        for q in range(count):
            system[p, q] = gram[p, q]
        system[p, p] = gram[p, p] * (1 + 1e-10) + 1e-300
    # Gauss-Jordan elimination: a call to LAPACK would cost more than all the rest.
    for p in range(count):
        for q in range(count):
            factor = system[q, p] / system[p, p] if q != p else 0.0
            for r in range(p, count + 1):
                system[q, r] -= factor * system[p, r]
    for p in range(count):
        share = system[p, count] / system[p, p]
        for i in range(size):
            move[i] -= share * ends[p, i]
    for i in range(size):
        move[i] = sweep[i] + min(max(move[i] - sweep[i], -_LONGEST_MOVE), _LONGEST_MOVE)
