"""The dual method's pass over the cost: given g, find the f that gives each row its mass.

A row is measured from its best entry. With gap = C - g less its least value, and u = exp(level)
at that entry, u_j = exp(level) exp_(2-q)(-gap_j/width), where width = temperature exp(level)^(q-1).
So nothing overflows, f never leaves the dual's domain, and a row of mass 1e-30 is as accurate as
any other. The Newton weights are V = P/u^(q-1), which is temperature times dP/df.
"""

from typing import Any

import numpy as np

from divergia._core import scalar as xp
from divergia._core.arrays import Array, Floats, Mask, Namespace
from divergia._core.compilation import formula, lean_kernel, loop
from divergia.deformed.elementary import box_cox
from divergia.transport.link import tail
from divergia.transport.matrices import row_of
from divergia.transport.problem import reference_row

ROW = np.dtype(
    [
        (name, np.float64)
        for name in (
            "weight",  # a_i
            "share",  # the row's factor of the reference
            "floor",  # taken off the row's costs, and so off f
            "level",
            "f",
            "mass",
            "degree",  # sum_j V
            "linear",  # sum_j P (C - floor)
            "moment",  # sum_j P log_(2-q) u
        )
    ]
)
MOST_ROW_STEPS = 80
SCRATCH_ROWS = 4


@formula
def next_level(
    xp: Namespace, level: Array, deficit: Array, slope: Array, low: Array, high: Array, bend: float
) -> Array:
    """Return a row's next level, where `deficit` is log(target/mass) and `slope` its derivative.

    It is Newton's step for mass^(q-1) against u^(q-1), which is nearly linear. A step that leaves
    the bracket (low, high) gives way to bisection.
    """
    growth = xp.expm1(bend * deficit) / slope
    step = xp.log1p(xp.where(growth > 1e-12 - 1.0, growth, 1e-12 - 1.0))
    longest = min(200.0 * abs(bend), 30.0)
    trial = (
        level + xp.where(step > longest, longest, xp.where(step < -longest, -longest, step)) / bend
    )
    return xp.where((trial > low) & (trial < high), trial, 0.5 * (low + high))


@formula
def _reduced(cost: float, floor: float, g: float, reference: float) -> Any:
    return xp.where(reference > 0.0, (cost - floor) - g, xp.inf)


@formula
def _scaled_gap(reduced: float, least: float, sharpness: float) -> float:
    return (reduced - least) * sharpness


@loop
def _profile(
    reduced: Floats,
    least: float,
    sharpness: float,
    bend: float,
    reference: Floats,
    plan: Floats,
    weight: Floats,
) -> tuple[float, float]:
    """Write a row's plan and weights, each up to a factor, and return their sums."""
    total, degree = 0.0, 0.0
    if bend == 0.0:
        for j in range(len(plan)):
            plan[j] = reference[j] * xp.exp_bounded(_scaled_gap(reduced[j], least, -sharpness))
            total += plan[j]
        return total, total
    if bend == 1.0:
        for j in range(len(plan)):
            base = xp.maximum(1.0 - _scaled_gap(reduced[j], least, sharpness), 0.0)
            plan[j], weight[j] = reference[j] * base, xp.where(base > 0.0, reference[j], 0.0)
            total, degree = total + plan[j], degree + weight[j]
    elif bend == -0.5:
        for j in range(len(plan)):
            root = 1.0 / (1.0 + 0.5 * _scaled_gap(reduced[j], least, sharpness))
            plan[j] = reference[j] * root * root
            weight[j] = plan[j] * root
            total, degree = total + plan[j], degree + weight[j]
    else:
        for j in range(len(plan)):
            e, slope, _ = tail(xp, _scaled_gap(reduced[j], least, sharpness), bend)
            plan[j], weight[j] = reference[j] * e, reference[j] * slope
            total, degree = total + plan[j], degree + weight[j]
    return total, degree


@lean_kernel
def balance_rows(
    start: int,
    stop: int,
    first: int,
    cost: Floats,
    sums: Floats,
    out: Floats,
    rows: Any,
    table: Floats,
    stride: int,
    g: Floats,
    temperatures: Floats,
    tolerances: Floats,
    todo: Mask,
    bend: float,
    softness: float,
    want_plan: bool,
    scratch: Floats,
) -> None:
    """Solve each row to its problem's tolerance on log mass, and fill in its record.

    `out` receives the weights, or the plan; with no rows, it receives nothing. `sums`
    receives sum_i P and, unless q = 1, sum_i V and sum_i V mass_i/degree_i.
    """
    n, m = len(rows) // len(sums), cost.shape[1]
    reduced, plan, weight = scratch[0], scratch[1], scratch[2]
    for index in range(start, stop):
        problem = index // n
        if not todo[problem]:
            continue
        row, potential, temperature = rows[index], g[problem], temperatures[problem]
        costs, written = (
            row_of(cost, first, index),
            row_of(out if len(out) else scratch[3:], first, index),
        )
        reference, floor, least = reference_row(table, stride, index), row["floor"], xp.inf
        for j in range(m):
            reduced[j] = _reduced(costs[j], floor, potential[j], reference[j])
        for j in range(m):
            least = xp.running_min(least, reduced[j])
        if row["weight"] == 0.0 or row["share"] == 0.0 or least == xp.inf:
            for j in range(m):
                written[j] = 0.0
            continue

        wanted = np.log(row["weight"] / row["share"])
        level, low, high = row["level"], -xp.inf, xp.inf
        for attempt in range(MOST_ROW_STEPS):
            top = np.exp(bend * level)
            sharpness = 1.0 / (temperature * top)
            total, degree = _profile(reduced, least, sharpness, bend, reference, plan, weight)
            f = least + temperature * box_cox(np, level, bend)
            deficit = wanted - softness * f - level - np.log(total)
            slope = degree / total + softness * temperature * top
            if bend == 0.0:
                level += deficit / slope
                break
            if abs(deficit) <= tolerances[problem] or attempt == MOST_ROW_STEPS - 1:
                break
            low, high = (level, high) if deficit > 0 else (low, level)
            if high - low < 4e-16 * abs(level):
                break
            level = next_level(xp, level, deficit, slope, low, high, bend)

        scale, height = row["share"] * np.exp(min(level, 700.0)), box_cox(np, level, bend)
        linear, spread, columns = 0.0, 0.0, sums[problem, 0]
        for j in range(m):
            linear += plan[j] * xp.where(plan[j] > 0.0, costs[j] - floor, 0.0)
            spread += plan[j] * xp.where(plan[j] > 0.0, reduced[j] - least, 0.0)
            columns[j] += scale * plan[j]
            written[j] = scale * plan[j]
        if bend != 0.0 and not want_plan:
            degrees, drifts = sums[problem, 1], sums[problem, 2]
            factor, drift = scale / top, scale * total / degree
            for j in range(m):
                written[j] = factor * weight[j]
                degrees[j] += factor * weight[j]
                drifts[j] += drift * weight[j]
        row["level"], row["f"] = level, least + temperature * height
        row["mass"], row["degree"] = scale * total, scale * degree / top
        row["linear"] = scale * linear
        row["moment"] = scale * (total * height - spread / temperature)
