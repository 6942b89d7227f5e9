"""Sum-product along a chain.

`unary` is steps x states. `pairwise` holds one matrix for each move, or one for all of them.
Working matrices are flat, with each row padded to whole vectors.
"""

import math
from typing import Any

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, kernel, loop
from divergia.graphical.lanes import (
    WIDTH,
    add,
    aligned_zeros,
    load,
    multiply,
    padded,
    splat,
    store,
)

# While every state keeps this much mass, all that underflows is negligible beside it.
_LEAST_MASS = 1e-100


@formula
def _times(vector: Floats, matrix: Floats, n: int, width: int, out: Floats, at: int) -> None:
    """Set out[at + j] = sum_i vector[i] matrix[i, j]."""
    for j in range(0, width, WIDTH):
        total = splat(0.0)
        for i in range(n):
            total = add(total, multiply(splat(vector[i]), load(matrix, i * width + j)))
        store(out, at + j, total)


@formula
def _tempered(score: float, top: float, beta: float) -> Any:
    return scalar.where(score > -math.inf, beta * (score - top), -math.inf)


@loop
def _weigh(table: Floats, beta: float, matrix: Floats, row_step: int, column_step: int) -> float:
    """Fill `matrix` with exp(beta (table - its maximum)), and return that maximum."""
    top, n = -math.inf, len(table)
    for i in range(n):
        for j in range(n):
            top = scalar.running_max(top, table[i, j])
    for i in range(n):
        for j in range(n):
            place = np.uint64(i * row_step + j * column_step)
            matrix[place] = _tempered(table[i, j], top, beta)
    for k in range(len(matrix)):
        matrix[k] = scalar.exp_bounded(matrix[k])
    return top


@kernel
def sum_product(
    unary: Floats, pairwise: Floats, best: Indices, beta: float, weight: float, marginals: Floats
) -> float:
    """Return log sum_x exp(beta (E(x) - E(best))); add `weight` times the marginals, if not 0.

    It works on probabilities, not their logarithms. Where that could lose mass that matters, it
    returns NaN and adds nothing.
    """
    steps, n = unary.shape
    width, shared = padded(n), len(pairwise) == 1
    matrix, vector, carried = aligned_zeros(n * width), aligned_zeros(width), aligned_zeros(width)
    filtered, predicted = np.empty(steps * n), np.empty(steps * n + WIDTH)
    log_sum, top, mass = 0.0, 0.0, 1.0
    for t in range(steps):
        top = -math.inf
        for i in range(n):
            top = scalar.running_max(top, unary[t, i])
        if top == -math.inf:
            return math.nan
        for i in range(n):
            filtered[np.uint64(t * n + i)] = _tempered(unary[t, i], top, beta)
        log_sum -= _tempered(unary[t, best[t]], top, beta)
    for k in range(steps * n):
        filtered[k] = scalar.exp_bounded(filtered[k])

    for i in range(n):
        predicted[i] = 1.0
    for t in range(steps):
        total, least = 0.0, 1.0
        for i in range(n):
            place = np.uint64(t * n + i)
            least = scalar.running_min(least, predicted[place])
            vector[i] = filtered[place] * predicted[place]
            total += vector[i]
        if least < _LEAST_MASS:
            return math.nan
        # A logarithm at every step would take as long as the rest of it.
        mass *= total
        if t == steps - 1 or not _LEAST_MASS < mass < 1 / _LEAST_MASS:
            log_sum, mass = log_sum + math.log(mass), 1.0
        share = 1.0 / total
        for i in range(n):
            vector[i] = filtered[np.uint64(t * n + i)] = vector[i] * share
        if t < steps - 1:
            if t == 0 or not shared:
                top = _weigh(pairwise[t], beta, matrix, width, 1)
            log_sum -= _tempered(pairwise[0 if shared else t, best[t], best[t + 1]], top, beta)
            _times(vector, matrix, n, width, predicted, (t + 1) * n)
    if weight == 0:
        return log_sum

    for i in range(n):
        carried[i] = 1.0
    for t in range(steps - 1, -1, -1):
        for i in range(n):
            place = np.uint64(t * n + i)
            smoothed = filtered[place] * carried[i]
            marginals[t, i] += weight * smoothed
            vector[i] = smoothed / predicted[place]
        if t > 0:
            if t == steps - 1 or not shared:
                _weigh(pairwise[0 if shared else t - 1], beta, matrix, 1, width)
            _times(vector, matrix, n, width, carried, 0)
    return log_sum
