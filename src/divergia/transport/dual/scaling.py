"""Sinkhorn scaling: a head start for small KL problems, whose Newton steps are mostly overhead."""

from typing import Any

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import kernel
from divergia._core.threads import map_blocks
from divergia.transport.dual.balance import Balance
from divergia.transport.matrices import Stored, stored
from divergia.transport.problem import Problem

_MOST_ENTRIES = 150_000
# Scaling stops once a round no longer cuts the error to this share.
_CONTRACTION = 0.7


def scaling_suits(problem: Problem) -> bool:
    _, n, m = problem.cost.shape
    on_host = type(problem.cost) is Stored
    return (
        problem.regulariser.q == 1 and not problem.softness and n * m <= _MOST_ENTRIES and on_host
    )


def scale(problem: Problem, point: Balance, goals: Floats) -> None:
    """Improve `point.g`, aiming at the margin errors `goals`. This uses the point's store."""
    assert point.store is not None
    n_problems, n, m = problem.cost.shape
    matrices = stored(problem.cost).rows, point.table, point.stride, point.store.array
    vectors = point.rows, problem.b, point.g, point.temperatures, goals
    map_blocks(_scale, n_problems, 10 * n * (0.2 * m + 10), *matrices, *vectors)


@kernel
def _scale(
    start: int,
    stop: int,
    cost: Floats,
    table: Floats,
    stride: int,
    plans: Floats,
    rows: Any,
    b: Floats,
    g: Floats,
    temperatures: Floats,
    goals: Floats,
) -> None:
    n, m = plans.shape[1:]
    factors, found = np.empty(m), np.empty(m)
    for p in range(start, stop):
        sharpness = 1 / temperatures[p]
        for i in range(n):
            floor = rows[p * n + i]["floor"]
            own_cost, own_reference = (p * n + i) % len(cost), (p * n + i) // stride % len(table)
            for j in range(m):
                gibbs = xp.exp_bounded((floor - cost[own_cost, j]) * sharpness)
                plans[p, i, j] = table[own_reference, j] * gibbs
        for j in range(m):
            factors[j] = 1.0
        last_error = np.inf
        while last_error > goals[p]:
            for j in range(m):
                found[j] = 0.0
            # Both half-steps in one reading of the plan, two rows at a time.
            for i in range(0, n, 2):
                k, upper, lower = min(i + 1, n - 1), 1e-300, 1e-300
                for j in range(m):
                    upper += plans[p, i, j] * factors[j]
                    lower += plans[p, k, j] * factors[j]
                upper, lower = (
                    rows[p * n + i]["weight"] / upper,
                    (k - i) * rows[p * n + k]["weight"] / lower,
                )
                for j in range(m):
                    found[j] += upper * plans[p, i, j] + lower * plans[p, k, j]
            error = 0.0
            for j in range(m):
                error += abs(found[j] * factors[j] - b[p, j])
                factors[j] = b[p, j] / found[j] if found[j] > 1e-200 * b[p, j] > 0 else factors[j]
            if not error < _CONTRACTION * last_error:
                break
            last_error = error
        for j in range(m):
            g[p, j] += temperatures[p] * np.log(factors[j])
