"""Round tables to whole voters, keeping their margins."""

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.compilation import kernel, loop
from divergia.flows.margins import Margins, is_whole

# Below this, a unit's margins are met to well within one vote.
_LARGEST_UNIT = 1e11
# Smaller gains are rounding, and could make a path run in a circle.
_LEAST_GAIN = 1e-9


def whole_tables(tables: Floats, margins: Margins) -> Floats:
    """Round each cell up or down so that every unit keeps its margins.

    What one unit's rounding loses is offered to the next, so that small flows survive in the sum.
    """
    a, b = margins.a, margins.b
    if not (is_whole(a) and is_whole(b)) or a.sum(axis=1).max() > _LARGEST_UNIT:
        raise ValueError("whole tables need votes that are whole numbers, at most 1e11 a unit")
    whole = np.floor(tables, order="C")
    if not _round_all(np.subtract(tables, whole, order="C"), whole, a, b):
        raise ValueError("the tables miss their margins by a vote or more, and cannot be rounded")
    return whole


@kernel
def _round_all(fractions: Floats, whole: Floats, a: Floats, b: Floats) -> bool:
    """In each unit, round up the cells that are owed most in all: a minimum-cost flow."""
    n_units, n, m = whole.shape
    owed, up = np.zeros((n, m)), np.zeros((n, m), np.bool_)
    surplus, loss, via = np.zeros(m), np.zeros(n + m), np.zeros(n + m, np.intp)
    for unit in range(n_units):
        parts = fractions[unit]
        for j in range(m):
            surplus[j] = -b[unit, j]
        # Each row takes its own best cells. Shortest paths then even out the columns.
        for i in range(n):
            lacking = a[unit, i]
            for j in range(m):
                owed[i, j] += parts[i, j]
                up[i, j] = False
                lacking -= whole[unit, i, j]
                surplus[j] += whole[unit, i, j]
            for _ in range(int(lacking)):
                best = -1
                for j in range(m):
                    is_free = parts[i, j] > 0 and not up[i, j]
                    if is_free and (best < 0 or owed[i, j] > owed[i, best]):
                        best = j
                if best < 0:
                    return False
                up[i, best] = True
                surplus[best] += 1
        for j in range(m):
            while surplus[j] < 0:
                if not _move_one(j, parts, owed, up, surplus, loss, via):
                    return False
        for i in range(n):
            for j in range(m):
                whole[unit, i, j] += up[i, j]
                owed[i, j] -= up[i, j]
    return True


@loop
def _move_one(
    end: int, parts: Floats, owed: Floats, up: Mask, surplus: Floats, loss: Floats, via: Indices
) -> bool:
    """Bring column `end` a vote from one with too many, by Bellman-Ford over rows and columns."""
    n, m = up.shape
    for node in range(n + m):
        loss[node], via[node] = (0.0 if node >= n and surplus[node - n] > 0 else np.inf), -1
    for _ in range(n + m):
        changed = False
        for i in range(n):
            before = loss[i]
            for j in range(m):
                if up[i, j] and loss[n + j] + owed[i, j] < loss[i] - _LEAST_GAIN:
                    loss[i], via[i] = loss[n + j] + owed[i, j], j
            if loss[i] == before:
                continue
            for j in range(m):
                is_free = parts[i, j] > 0 and not up[i, j]
                if is_free and loss[i] - owed[i, j] < loss[n + j] - _LEAST_GAIN:
                    loss[n + j], via[n + j], changed = loss[i] - owed[i, j], i, True
        if not changed:
            break
    column = end
    for _ in range(m):
        row = via[n + column]
        if row < 0:
            break
        up[row, column], up[row, via[row]] = True, False
        column = via[row]
    surplus[end] += 1
    surplus[column] -= 1
    return column != end and via[n + column] < 0
