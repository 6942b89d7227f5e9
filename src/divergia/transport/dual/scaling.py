"""Sinkhorn scaling: a head start for small KL problems, whose Newton steps are mostly overhead."""

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import kernel, lean_kernel, loop
from divergia._core.threads import map_blocks
from divergia.transport.dual.balance import Balance
from divergia.transport.matrices import Stored, stored
from divergia.transport.problem import Problem

MOST_SCALED = 150_000
# Scaling stops once a round no longer cuts the error to this share.
_CONTRACTION = 0.7
# Within this relative miss a step is lengthened, but not so far that quick modes would swing back.
_NEAR, _LONGEST_STEP = 0.1, 1.45


def scaling_suits(problem: Problem) -> bool:
    _, n, m = problem.cost.shape
    on_host = type(problem.cost) is Stored
    return problem.regulariser.q == 1 and not problem.softness and n * m <= MOST_SCALED and on_host


def scale(problem: Problem, point: Balance, goals: Floats) -> None:
    """Improve `point.g`, aiming at the margin errors `goals`. This uses the point's store."""
    assert point.store is not None
    n_problems, n, m = problem.cost.shape
    matrices = stored(problem.cost).rows, point.table, point.stride, point.store.writable_rows()
    floors = np.ascontiguousarray(point.rows["floor"])
    vectors = floors, problem.a.ravel(), problem.b, point.g, point.temperatures, goals
    map_blocks(_scale, n_problems, 10 * n * (0.2 * m + 10), *matrices, *vectors)


@loop
def _rescale_rows(
    start: int, stop: int, first: int, plan: Floats, sums: Floats, a: Floats, factors: Floats
) -> None:
    """Total by column the rows of `plan`, each scaled to have mass a under the columns' `factors`.

    Both half-steps take one reading of the plan, two rows at a time.
    """
    for i in range(start, stop, 2):
        k = min(i + 1, stop - 1)
        upper, lower, upper_mass, lower_mass = plan[i - first], plan[k - first], 1e-300, 1e-300
        for j in range(len(factors)):
            upper_mass += upper[j] * factors[j]
            lower_mass += lower[j] * factors[j]
        upper_share, lower_share = a[i] / upper_mass, (k - i) * a[k] / lower_mass
        for j in range(len(factors)):
            sums[0, 0, j] += upper_share * upper[j] + lower_share * lower[j]


rescale_rows = lean_kernel(_rescale_rows)


@kernel
def _scale(
    start: int,
    stop: int,
    cost: Floats,
    table: Floats,
    stride: int,
    plans: Floats,
    floors: Floats,
    a: Floats,
    b: Floats,
    g: Floats,
    temperatures: Floats,
    goals: Floats,
) -> None:
    n, m = len(a) // len(b), b.shape[1]
    factors, ratios, sums = np.empty(m), np.empty(m), np.empty((1, 1, m))
    found = sums[0, 0]
    for p in range(start, stop):
        sharpness = 1 / temperatures[p]
        for row in range(p * n, (p + 1) * n):
            floor, own_cost, own_reference = (
                floors[row],
                row % len(cost),
                row // stride % len(table),
            )
            for j in range(m):
                gibbs = xp.exp_bounded((floor - cost[own_cost, j]) * sharpness)
                plans[row, j] = table[own_reference, j] * gibbs
        for j in range(m):
            factors[j] = ratios[j] = 1.0
        last_error, length = np.inf, 1.0
        while last_error > goals[p]:
            for j in range(m):
                found[j] = 0.0
            _rescale_rows(p * n, (p + 1) * n, 0, plans, sums, a, factors)
            error = before = after = 0.0
            for j in range(m):
                mass, wanted, last_miss = found[j] * factors[j], b[p, j], ratios[j] - 1.0
                ratios[j] = xp.where(
                    (found[j] > 1e-200 * wanted) & (wanted > 0), wanted / mass, 1.0
                )
                error += abs(mass - wanted)
                before += wanted * last_miss * last_miss
                after += wanted * last_miss * (ratios[j] - 1.0)
            # Barzilai and Borwein's step, which would have cancelled the last miss.
            length *= before / max(before - after, 1e-300)
            length = min(length, _LONGEST_STEP) if length > 1 and error < _NEAR else 1.0
            for j in range(m):
                miss = xp.where(abs(ratios[j] - 1.0) < _NEAR, ratios[j] - 1.0, 0.0)
                factors[j] *= ratios[j] * (1.0 + (length - 1.0) * miss)
            if not error < _CONTRACTION * last_error:
                break
            last_error = error
        for j in range(m):
            g[p, j] += temperatures[p] * np.log(factors[j])
