"""The two sides of a primal-dual point's certificate, computed afresh from the cost."""

from typing import Any

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Floats
from divergia._core.compilation import formula, lean_kernel
from divergia.deformed.elementary import box_cox
from divergia.transport.link import tail
from divergia.transport.matrices import row_of
from divergia.transport.primal_dual.path import Point
from divergia.transport.problem import reference_row


def certify(point: Point) -> tuple[Floats, Floats, Floats]:
    """Return the plan's cost above the rows' floors, the dual objective, and the f that attains it.

    With exact margins the dual leaves out <floor, a>. For q < 1, f is the point's, lowered until
    it is in the dual's domain in floating point.
    """
    problem, strength, q = point.problem, point.strength(), point.problem.regulariser.q
    f, totals = point.f.copy(), np.empty((2, *point.f.shape))
    margins = problem.a.ravel(), problem.b
    *factors, scale = point.plan_factors()
    plan = *factors, point.floor.ravel()
    potentials = f.ravel(), point.g, q * strength, q - 1.0, totals.reshape(2, -1)
    problem.cost.sweep(_total_rows, 2.0, 0, *point.reference, *margins, *plan, *potentials)
    linear, power = totals.sum(axis=2)
    dual = -strength * (power - problem.reference_mass())
    for weights, potential in zip(
        problem.margins, (f if problem.softness else f - point.floor, point.g), strict=True
    ):
        dual += np.vecdot(weights, box_cox(np, potential, -problem.softness))
    if problem.regulariser.renyi:
        lift = np.log(strength / problem.reg)
        dual += problem.reg * (np.expm1(lift) - lift) / (q - 1)
    return scale * linear, dual, f


@formula
def _reduced(cost: float, f: float, g: float) -> Any:
    return (cost - f) - g


@lean_kernel
def _total_rows(
    start: int,
    stop: int,
    first: int,
    cost: Floats,
    sums: Floats,
    shares: Floats,
    table: Floats,
    stride: int,
    a: Floats,
    b: Floats,
    left: Floats,
    right: Floats,
    floors: Floats,
    f: Floats,
    g: Floats,
    temperatures: Floats,
    bend: float,
    totals: Floats,
) -> None:
    """Total each row's P (C - floor), and its Q u^q for the u that the potentials give."""
    n, m = len(a) // len(b), cost.shape[1]
    for row in range(start, stop):
        problem = row // n
        costs, reference = row_of(cost, first, row), reference_row(table, stride, row)
        potential, masses, temperature, own = g[problem], b[problem], temperatures[problem], f[row]
        linear = power = shortfall = 0.0
        x, y, floor = left[row], row_of(right, 0, row), floors[row]
        for j in range(m):
            linear += xp.where(x[j] > 0, x[j] * y[j] * _reduced(costs[j], floor, 0.0), 0.0)
        if bend < 0:
            pole = temperature / -bend
            for j in range(m):
                margin = 2e-15 * (abs(own) + abs(potential[j]) + pole)
                lack = margin - (_reduced(costs[j], own, potential[j]) + pole)
                shortfall = xp.running_max(
                    shortfall, xp.where(reference[j] * masses[j] > 0, lack, 0.0)
                )
            own = f[row] = own - shortfall
        if bend == 0:
            for j in range(m):
                u = xp.exp_bounded(_reduced(costs[j], own, potential[j]) * (-1 / temperature))
                power += xp.where(masses[j] > 0, reference[j] * u, 0.0)
        else:
            for j in range(m):
                _, _, term = tail(
                    xp, _reduced(costs[j], own, potential[j]) * (1 / temperature), bend
                )
                power += xp.where(masses[j] > 0, reference[j] * term, 0.0)
        totals[0, row], totals[1, row] = linear, shares[row] * power if a[row] > 0 else 0.0
