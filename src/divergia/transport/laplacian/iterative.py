"""Conjugate gradients on one Laplacian, made as strong as its conditioning demands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from divergia._core.arrays import Floats
from divergia.transport.laplacian.cholesky import factorise
from divergia.transport.laplacian.conjugate import conjugate_gradients
from divergia.transport.laplacian.products import eliminate_rows, reciprocal
from divergia.transport.laplacian.sparse import Edges, heavy_edges
from divergia.transport.matrices import Streamed

if TYPE_CHECKING:
    from divergia.transport.laplacian.system import Laplacian

Operator = Callable[[Floats], Floats]

_EASY_STEPS = 10
_LEAST_KEPT = 0.7
_FACTORED_STEPS = 100
_FACTOR_EDGES_PER_NODE = 6
_MOST_EDGES_PER_STREAMED_NODE = 120
# Without this share of its degree, the factor would blow rounding up along the constants.
_FACTOR_GROUND = 1e-11


@dataclass
class Tactics:
    """What a run of Newton steps has learnt of its matrices, which only get harder."""

    slow: bool = False
    needs_factor: bool = False
    # The share of a node's degree above which an edge was worth a place in the factor.
    bar: float = 0.01


def iterate(
    matrix: "Laplacian",
    side: Floats,
    deflation: Floats,
    tactics: Tactics,
    forcing: float,
    grain: float,
) -> tuple[Floats, bool]:
    """Return dg, and whether it cuts the residual by `forcing`. See `Laplacian.solve`."""
    weights = matrix.weights
    _, n, m = weights.shape
    x, residual, goal = np.zeros(m), side.copy(), forcing * np.abs(side).sum()
    sizes = matrix.row_degree[0], matrix.column_degree[0]
    jacobi = reciprocal(sizes[1] + matrix.column_ground[0]).__mul__
    multiply, product_time = _dense_product(matrix), 5e3 + (0.2 + weights.entry_cost) * n * m

    def run(precondition: Operator, budget: float) -> bool:
        return conjugate_gradients(
            multiply, precondition, deflation, x, residual, goal, int(budget)
        )

    if goal == 0 or (not tactics.slow and run(jacobi, _EASY_STEPS)):
        return x, True
    tactics.slow, edges = True, None
    if grain > 0:
        per_row = m // 7
        if isinstance(weights, Streamed):
            per_row = min(m // 2, _MOST_EDGES_PER_STREAMED_NODE * (n + m) // n)
        edges = heavy_edges(weights, grain * sizes[0], grain * sizes[1], per_row)
    # In a diffuse plan the light edges together carry most of the weight.
    if edges is not None and edges.weights.sum() < _LEAST_KEPT * sizes[0].sum():
        edges = None
    if edges is not None:
        multiply, product_time = _sparse_product(matrix, edges), 4e3 + len(edges.weights) + 5 * n
    factor_time = 5e4 + 500 * (n + m) + 12 * product_time
    if not tactics.needs_factor and run(jacobi, 1.5 * factor_time / product_time):
        return x, True
    tactics.needs_factor = True
    return x, run(_factored(matrix, edges, tactics), _FACTORED_STEPS)


def _factored(matrix: "Laplacian", edges: Edges | None, tactics: Tactics) -> Operator:
    """Factorise the heaviest edges, with the weight of the rest left on the diagonal."""
    _, n, m = matrix.weights.shape
    rows, columns = matrix.row_degree[0], matrix.column_degree[0]
    wanted = _FACTOR_EDGES_PER_NODE * (n + m)
    while edges is None:
        edges = heavy_edges(
            matrix.weights, tactics.bar * rows, tactics.bar * columns, 10 * wanted // n
        )
        # Too many edges raise the bar for this pass, and too few lower it for the next.
        tactics.bar *= 4 if edges is None else max(len(edges.weights) / wanted, 0.1) ** 2
    if len(edges.weights) > wanted:
        edges, least = edges.heaviest(rows, columns, wanted)
        tactics.bar = least / 2
    ends = edges.rows
    row_ground = np.maximum(rows - np.bincount(ends, edges.weights, n), 0.0) + matrix.row_ground[0]
    column_ground = np.maximum(columns - np.bincount(edges.columns, edges.weights, m), 0.0)
    column_ground += matrix.column_ground[0] + _FACTOR_GROUND * columns
    return factorise(ends, edges.columns, edges.weights, row_ground, column_ground).solve


def _dense_product(matrix: "Laplacian") -> Operator:
    ground, todo, inverse = matrix.column_ground[0], np.ones(1, bool), matrix.row_inverse
    nothing, level = np.zeros((2, len(inverse)))

    def multiply(x: Floats) -> Floats:
        flow = matrix.weights.sweep(eliminate_rows, 0.15, 1, nothing, inverse, x[None], level, todo)
        image: Floats = flow[0, 0] + ground * x
        return image

    return multiply


def _sparse_product(matrix: "Laplacian", edges: Edges) -> Operator:
    # The rows must be eliminated with the degrees that are left, or this is no Laplacian.
    degree = np.bincount(edges.rows, edges.weights, len(matrix.row_inverse))
    inverse, ground = reciprocal(degree + matrix.row_ground[0]), matrix.column_ground[0]
    return lambda x: edges.flows(inverse, x, ground)
