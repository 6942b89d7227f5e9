"""Small convex quadratics over non-negative vectors, with or without a prior.

Each takes a point and the quadratic's gradient there, and moves both in place.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from divergia._core.arrays import Floats
from divergia.decomposition.lanes import combine, row_loop, zero_table
from divergia.decomposition.priors import RowPenalty, balance, prior_slope

_MOST_PRIOR_ROUNDS = 30
# Numba compiles a function once more for a literal 0.
NONE = cast(int, np.intp(0))


class Quadratic(NamedTuple):
    """A Hessian, and room to solve with it."""

    hessian: Floats
    factor: Floats
    free: NDArray[np.int32]
    # A variable at 0 stays there unless its slope is below -slack.
    slack: Floats
    # Added to the Hessian's diagonal.
    extra: Floats
    step: Floats
    change: Floats

    @classmethod
    def empty(cls, rank: int) -> "Quadratic":
        slack, extra, step, change = zero_table(4, rank)
        hessian, factor = zero_table(2, len(step), rank)
        return cls(hessian, factor, np.zeros(rank, np.int32), slack, extra, step, change)


@row_loop
def factorize(room: Quadratic, known: int, n: int) -> bool:
    """Extend the Cholesky factor of the free block from `known` rows to n, storing 1 / pivots.

    Dependent variables get a tiny pivot. Say whether the block is positive semidefinite.
    """
    hessian, factor, free = room.hessian, room.factor, room.free
    definite = True
    for a in range(known, n):
        diagonal = hessian[free[a], free[a]] + room.extra[free[a]]
        # This ridge keeps a run of dependent variables from magnifying their rounding.
        pivot = diagonal * (1 + 1e-12)
        for b in range(a):
            total = hessian[free[a], free[b]]
            for c in range(b):
                total -= factor[a, c] * factor[b, c]
            factor[a, b] = total * factor[b, b]
            pivot -= factor[a, b] ** 2
        definite &= pivot >= -1e-9 * diagonal
        factor[a, a] = 1 / math.sqrt(max(pivot, 1e-13 * diagonal, 1e-300))
    return definite


@row_loop
def _newton_step(room: Quadratic, n: int, point: Floats) -> tuple[float, int]:
    """Turn `step` from minus the gradient into Newton's step.

    Return the share of it that is feasible, and the place of the variable that limits it, or -1.
    """
    factor, step = room.factor, room.step
    for a in range(n):
        total = step[a]
        for b in range(a):
            total -= factor[a, b] * step[b]
        step[a] = total * factor[a, a]
    share, limit = 1.0, -1
    for a in range(n - 1, -1, -1):
        move = step[a] = step[a] * factor[a, a]
        for b in range(a):
            step[b] -= factor[a, b] * move
        if point[room.free[a]] + share * move < 0:
            share, limit = -point[room.free[a]] / move, a
    combine(room.hessian, room.free, n, step, room.change)
    return share, limit


@row_loop
def _advance(room: Quadratic, n: int, share: float, point: Floats, gradient: Floats) -> None:
    for a in range(n):
        point[room.free[a]] = max(point[room.free[a]] + share * room.step[a], 0.0)
    for k in range(len(gradient)):
        gradient[k] += share * room.change[k]


@row_loop
def minimize_nonnegative(room: Quadratic, allowed: Floats, point: Floats, gradient: Floats) -> None:
    """Minimise exactly, by Lawson and Hanson's active set method."""
    free, hessian = room.free, room.hessian
    n = known = NONE
    for k in range(len(free)):
        if point[k] > 0:
            free[n] = k
            n += 1
    for _ in range(10 * len(free) + 10):
        factorize(room, known, n)
        for a in range(n):
            room.step[a] = -gradient[free[a]]
        share, limit = _newton_step(room, n, point)
        _advance(room, n, share, point, gradient)
        if limit >= 0:
            if share == 0 and limit == n - 1 == known:
                # Only rounding made the newcomer look useful.
                return
            point[free[limit]] = 0.0
            n, known = n - 1, limit
            for a in range(limit, n):
                free[a] = free[a + 1]
            continue
        known, kept = n, 0
        for a in range(n):
            if point[free[a]] > 0:
                free[kept] = free[a]
                kept += 1
            else:
                known = min(known, kept)
        best, gain = -1, 0.0
        for k in range(len(free)):
            steep = gradient[k] < -room.slack[k] and point[k] == 0 and allowed[k] > 0
            if steep and gradient[k] ** 2 > gain * hessian[k, k]:
                best, gain = k, gradient[k] ** 2 / hessian[k, k]
        if best < 0:
            return
        free[kept], n = best, kept + 1


@row_loop
def sweep(
    hessian: Floats, rank: int, penalty: RowPenalty, point: Floats, gradient: Floats
) -> float:
    """Minimise in each variable in turn. Return the largest relative change."""
    largest = 0.0
    for k in range(rank):
        bend, old = hessian[k, k], point[k]
        if penalty.allowed[k] == 0:
            new = 0.0
        elif penalty.strength > 0:
            base = old if old > 1e-100 else 1.0
            new = balance(penalty, k, base, bend * base, bend * old - gradient[k], 1.0, 0.0)
        else:
            new = max(old - gradient[k] / bend, 0.0) if bend > 0 else old
        if new != old:
            point[k] = new
            largest = max(largest, abs(new - old) / (new + old))
            for j in range(len(gradient)):
                gradient[j] += (new - old) * hessian[k, j]
    return largest


@row_loop
def minimize_penalized(
    room: Quadratic, penalty: RowPenalty, point: Floats, gradient: Floats
) -> None:
    """Minimise the quadratic plus a prior.

    Sweeps place the entries that the prior rules, however tiny. Newton's steps couple the rest.
    """
    free, step = room.free, room.step
    for _ in range(_MOST_PRIOR_ROUNDS):
        if sweep(room.hessian, len(free), penalty, point, gradient) < 1e-12:
            return
        n = NONE
        for k in range(len(free)):
            if point[k] > 0:
                room.extra[k] = penalty.strength * point[k] ** -penalty.q
                if room.extra[k] < 1e3 * room.hessian[k, k]:
                    free[n], step[n] = k, -gradient[k] - prior_slope(penalty, k, point[k])
                    n += 1
        factorize(room, NONE, n)
        share, limit = _newton_step(room, n, point)
        share *= 1.0 if limit < 0 else 0.999
        start = _slope_along(room, n, 0.0, penalty, point, gradient)
        for _ in range(20):
            if _slope_along(room, n, share, penalty, point, gradient) <= -0.5 * start:
                _advance(room, n, share, point, gradient)
                break
            share *= 0.7


@row_loop
def _slope_along(
    room: Quadratic, n: int, share: float, penalty: RowPenalty, point: Floats, gradient: Floats
) -> float:
    total = 0.0
    for a in range(n):
        k, move = room.free[a], room.step[a]
        prior = prior_slope(penalty, k, point[k] + share * move)
        total += move * (gradient[k] + share * room.change[k] + prior)
    return total
