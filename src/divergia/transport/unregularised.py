"""Exact transport for `Inputs`: choose the engine's entry, and certify what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices, to_numpy
from divergia.transport.exact import Vertices, solve_batch, solve_blocks
from divergia.transport.matrices import Matrix, Streamed


class ExactSolution(NamedTuple):
    """Vertices and their certificates, with the batch first."""

    plan: Vertices
    value: Floats
    gap: Floats
    error: Floats


def solve_exact(cost: Matrix, a: Floats, b: Floats, report: Callable[..., None]) -> ExactSolution:
    """Solve a batch whose forbidden pairs leave a plan."""
    if isinstance(cost, Streamed):
        vertex = solve_blocks(cost.rows_of, a[0], b[0], report)
        return certified(vertex.alone(), cost.entries(vertex.rows, vertex.columns)[None], a, b)
    costs = to_numpy(cost.array)
    found = solve_batch(costs, a, b, report)
    paid = costs[np.arange(len(costs))[:, None], found.rows, found.columns]
    return certified(found, np.where(found.masses > 0, paid, 0.0), a, b)


def certified(found: Vertices, costs: Floats, a: Floats, b: Floats) -> ExactSolution:
    """Assess vertices whose entries have these `costs`. Every potential is finite."""
    # BLAS would wake its threads for a long vector, and leave them spinning.
    value = (found.masses * costs).sum(axis=1)
    dual = (found.f * a).sum(axis=1) + (found.g * b).sum(axis=1)
    error = _miss(found.rows, found.masses, a) + _miss(found.columns, found.masses, b)
    return ExactSolution(found, value, value - dual, error)


def _miss(bins: Indices, masses: Floats, wanted: Floats) -> Floats:
    if len(wanted) > 1:
        bins = bins + np.arange(0, wanted.size, wanted.shape[1])[:, None]
    excess = np.bincount(bins.ravel(), masses.ravel(), wanted.size) - wanted.ravel()
    miss: Floats = np.abs(excess, out=excess).reshape(wanted.shape).sum(axis=1)
    return miss
