"""Max-sum along chains, eight states at a time.

Working matrices are flat, with each row padded by -inf to whole vectors. Rows of scores are not
padded: a vector that runs into the next row meets that -inf, or is overwritten later.
"""

import math
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, kernel, lean_kernel
from divergia.graphical.lanes import (
    WIDTH,
    add,
    aligned_zeros,
    equal_bits,
    largest,
    load,
    maximum,
    padded,
    splat,
    store,
    subtract,
    where_greater,
)


@kernel
def decode(
    start: int,
    stop: int,
    unaries: Floats,
    pairwises: Floats,
    sources: Indices,
    history: Floats,
    paths: Indices,
    scores: Floats,
) -> None:
    """Find each chain's best path and its score, which is NaN if every path is forbidden.

    `sources` says which unary and pairwise tables each chain has. Past one vector of states no
    back-pointers are kept: the way back finds the one that it needs from the scores in `history`.
    """
    n = unaries.shape[2]
    width = padded(n)
    space = aligned_zeros((n + 3) * width)
    for k in range(len(space)):
        space[k] = -math.inf
    matrix, rest = space[: n * width], space[n * width :]
    padding, carried, vector = rest[:width], rest[width : 2 * width], rest[2 * width :]
    for i in range(n):
        padding[i] = 0.0
    for chain in range(start, stop):
        unary, pairwise = unaries[sources[chain, 0]], pairwises[sources[chain, 1]]
        scores[chain] = math.nan
        if n <= WIDTH:
            scores[chain] = _narrow(unary, pairwise, history, matrix, padding, vector, paths[chain])
        elif _forward(unary, pairwise, history, matrix, padding, carried, vector):
            scores[chain] = _backward(unary, pairwise, history, matrix, padding, paths[chain])


@lean_kernel
def _narrow(
    unary: Floats,
    pairwise: Floats,
    pointers: Floats,
    matrix: Floats,
    padding: Floats,
    vector: Floats,
    path: Indices,
) -> float:
    """Decode up to eight states. Each step waits on the last, so back-pointers come for free."""
    steps, n = unary.shape
    carried, level = load(padding, 0), splat(0.0)
    for t in range(steps):
        own = _own_scores(unary, t, 0, padding, vector)
        store(vector, 0, _recentred(carried, level, own, splat(largest(own))))
        if t == steps - 1:
            break
        _fetch_moves(pairwise, t, matrix, WIDTH)
        carried = level = splat(-math.inf)
        source = index = splat(0.0)
        for i in range(n):
            reached = splat(vector[i])
            offer = add(reached, load(matrix, i * WIDTH))
            source = where_greater(offer, carried, index, source)
            carried, level = maximum(offer, carried), maximum(reached, level)
            index = add(index, splat(1.0))
        store(pointers, t * n, source)
    # A dead end turns the scores to NaN, which never wins a comparison, and so back to -inf.
    if not largest(maximum(load(vector, 0), splat(-math.inf))) > -math.inf:
        return math.nan
    state = path[steps - 1] = _best_source(vector, 0, padding, 0, WIDTH)
    score: float = unary[steps - 1, state]
    for t in range(steps - 2, -1, -1):
        entered, move = np.uint64(state), min(t, len(pairwise) - 1)
        state = path[t] = int(pointers[np.uint64(t * n + state)])
        score += unary[t, state] + pairwise[move, state, entered]
    return score


@lean_kernel
def _forward(
    unary: Floats,
    pairwise: Floats,
    history: Floats,
    matrix: Floats,
    padding: Floats,
    carried: Floats,
    vector: Floats,
) -> bool:
    steps, n = unary.shape
    width, level = len(padding), 0.0
    for j in range(0, width, WIDTH):
        store(carried, j, load(padding, j))
    for t in range(steps):
        tops = reached = splat(-math.inf)
        for j in range(0, width, WIDTH):
            own = _own_scores(unary, t, j, padding, vector)
            store(vector, j, own)
            tops = maximum(own, tops)
        top = largest(tops)
        for j in range(0, width, WIDTH):
            total = _recentred(load(carried, j), splat(level), load(vector, j), splat(top))
            store(vector, j, total)
            store(history, t * n + j, total)
            reached = maximum(total, reached)
        level = largest(reached)
        if top == -math.inf or level == -math.inf:
            return False
        if t < steps - 1:
            _fetch_moves(pairwise, t, matrix, width)
            _max_plus(vector, matrix, n, width, carried)
    return True


@lean_kernel
def _backward(
    unary: Floats, pairwise: Floats, history: Floats, matrix: Floats, padding: Floats, path: Indices
) -> float:
    steps, n = unary.shape
    width, shared = len(padding), len(pairwise) == 1
    if shared:
        for j in range(n):
            for i in range(n):
                matrix[np.uint64(j * width + i)] = pairwise[0, i, j]
    state = path[steps - 1] = _best_source(history, (steps - 1) * n, padding, 0, width)
    score: float = unary[steps - 1, state]
    for t in range(steps - 2, -1, -1):
        column = state * width if shared else 0
        if not shared:
            for i in range(n):
                matrix[i] = pairwise[t, i, state]
        state = path[t] = _best_source(history, t * n, matrix, column, width)
        score += unary[t, state] + matrix[column + state]
    return score


@formula
def _own_scores(unary: Floats, t: int, j: int, padding: Floats, scratch: Floats) -> Any:
    """Return unary[t, j : j + 8], padded with -inf."""
    n = unary.shape[1]
    if t * n + j + WIDTH <= unary.size:
        return add(load(unary, t * n + j), load(padding, j))
    # A vector would run past the end of the array.
    for i in range(j, j + WIDTH):
        scratch[i] = unary[t, i] if i < n else -math.inf
    return load(scratch, j)


@formula
def _recentred(carried: Any, level: Any, own: Any, top: Any) -> Any:
    """Add two sets of scores, each less its largest, lest one huge penalty round the rest away."""
    return add(subtract(carried, level), subtract(own, top))


@formula
def _fetch_moves(pairwise: Floats, t: int, matrix: Floats, width: int) -> None:
    """Put move t's matrix in place, unless all moves share the one that is there."""
    if t < len(pairwise):
        for i in range(pairwise.shape[1]):
            for j in range(pairwise.shape[2]):
                matrix[np.uint64(i * width + j)] = pairwise[t, i, j]


@formula
def _best_source(history: Floats, row: int, moves: Floats, column: int, width: int) -> Any:
    """Return the first i at which history[row + i] + moves[column + i] is largest."""
    best = splat(-math.inf)
    for j in range(0, width, WIDTH):
        best = maximum(add(load(history, row + j), load(moves, column + j)), best)
    best, found = splat(largest(best)), 0
    for j in range(width - WIDTH, -1, -WIDTH):
        ties = equal_bits(add(load(history, row + j), load(moves, column + j)), best)
        found = scalar.where(ties != 0, j + scalar.lowest_bit(ties | 1 << WIDTH), found)
    return found


@formula
def _max_plus(vector: Floats, matrix: Floats, n: int, width: int, out: Floats) -> None:
    """Set out[j] = max_i vector[i] + matrix[i, j]."""
    j, lowest = 0, splat(-math.inf)
    while j + 4 * WIDTH <= width:
        a = b = c = d = lowest
        for i in range(n):
            x, place = splat(vector[i]), i * width + j
            a = maximum(add(x, load(matrix, place)), a)
            b = maximum(add(x, load(matrix, place + WIDTH)), b)
            c = maximum(add(x, load(matrix, place + 2 * WIDTH)), c)
            d = maximum(add(x, load(matrix, place + 3 * WIDTH)), d)
        store(out, j, a)
        store(out, j + WIDTH, b)
        store(out, j + 2 * WIDTH, c)
        store(out, j + 3 * WIDTH, d)
        j += 4 * WIDTH
    while j < width:
        a = lowest
        for i in range(n):
            a = maximum(add(splat(vector[i]), load(matrix, i * width + j)), a)
        store(out, j, a)
        j += WIDTH
