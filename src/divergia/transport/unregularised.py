"""Exact transport for `Inputs`: choose the engine's entry, and certify what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, to_numpy
from divergia.transport import exact
from divergia.transport.matrices import Matrix, Streamed


class ExactSolution(NamedTuple):
    """`plan` is one problem's `Vertex`, or a batch's dense plans. The rest have the batch first."""

    plan: exact.Vertex | Floats
    f: Floats
    g: Floats
    value: Floats
    gap: Floats
    error: Floats
    n_iter: np.ndarray


def solve_exact(cost: Matrix, a: Floats, b: Floats, report: Callable[..., None]) -> ExactSolution:
    """Solve a batch whose forbidden pairs leave a plan."""
    if isinstance(cost, Streamed):
        vertex = exact.solve_blocks(cost.rows_of, a[0], b[0], report)
        return certified(vertex, cost.entries(vertex.rows, vertex.columns), a, b)
    costs = to_numpy(cost.array)
    if len(a) == 1:
        vertex = exact.solve_dense(costs[0], a[0], b[0], report)
        return certified(vertex, costs[0, vertex.rows, vertex.columns], a, b)
    plans, f, g, n_iter, feasible = exact.solve_batch(costs, a, b, report)
    for k in np.flatnonzero(~feasible):
        # Alone, a problem that strands only rounding gets its plan, and any other an error.
        rows, columns, masses, f[k], g[k], n_iter[k] = exact.solve_dense(
            costs[k % len(costs)], a[k], b[k]
        )
        plans[k, rows, columns] = masses
    value = np.multiply(plans, costs, out=np.zeros(plans.shape), where=plans > 0).sum(axis=(1, 2))
    return _solution(plans, (f, g), value, (plans.sum(axis=2), plans.sum(axis=1)), (a, b), n_iter)


def certified(vertex: exact.Vertex, costs: Floats, a: Floats, b: Floats) -> ExactSolution:
    """Assess one problem's vertex, whose entries have these `costs`."""
    rows = np.bincount(vertex.rows, vertex.masses, a.shape[1])
    columns = np.bincount(vertex.columns, vertex.masses, b.shape[1])
    value = np.array([np.sum(vertex.masses * costs)])
    potentials = vertex.f[None], vertex.g[None]
    return _solution(vertex, potentials, value, (rows, columns), (a, b), np.array([vertex.n_iter]))


def _solution(
    plan: exact.Vertex | Floats,
    potentials: tuple[Floats, Floats],
    value: Floats,
    found: tuple[np.ndarray, np.ndarray],
    wanted: tuple[Floats, Floats],
    n_iter: np.ndarray,
) -> ExactSolution:
    dual = sum(
        np.vecdot(np.where(w > 0, p, 0.0), w) for p, w in zip(potentials, wanted, strict=True)
    )
    error = sum(np.abs(x - w).sum(axis=1) for x, w in zip(found, wanted, strict=True))
    return ExactSolution(plan, *potentials, value, value - dual, np.asarray(error), n_iter)
