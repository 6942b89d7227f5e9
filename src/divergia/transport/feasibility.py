"""Check a cost's entries, and find what its forbidden pairs imply."""

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask, namespace, to_numpy
from divergia._core.errors import InfeasibleError
from divergia._core.validation import check_memory
from divergia.transport.inputs import Inputs
from divergia.transport.labels import listing
from divergia.transport.matrices import Matrix, Streamed
from divergia.transport.problem import Extent
from divergia.transport.support import BottleneckError, components


def check_entries(inputs: Inputs, extent: Extent) -> None:
    """Refuse a cost that holds NaN or -inf, or whose range is beyond that of floats."""
    span = extent.span
    if span.max() < np.inf:
        return
    problem = int(np.argmin(span < np.inf))
    faulty = np.flatnonzero(np.isnan(extent.row_ceiling[problem]))
    if not len(faulty):
        raise ValueError(
            f"the range of the costs overflows{inputs.place(problem)}; scale them down"
        )
    row = int(faulty[0])
    costs = inputs.cost.row(problem, row)
    column = int(np.argmin(costs > -np.inf))
    raise ValueError(
        f"cost must hold no NaN or -inf (+inf forbids a pair), but cost[{row}, {column}] is "
        f"{costs[column]}{inputs.place(problem)}"
    )


def forced_zeros(inputs: Inputs, extent: Extent) -> Matrix:
    """Return the cost, with inf wherever the margins leave a pair no mass.

    No finite potentials would give those zeros. Raises InfeasibleError if there is no plan at all.
    """
    cost, reference = inputs.cost, inputs.reference
    suspects = extent.forbids > 0
    if reference is not None:
        suspects = suspects | ~reference.all(axis=(1, 2))
    if not suspects.any():
        return cost
    row_parts, column_parts = np.full(inputs.a.shape, -1), np.full(inputs.b.shape, -1)
    forces = False
    for problem in map(int, np.flatnonzero(suspects)):
        allowed = _finite(cost, problem)
        if reference is not None:
            allowed &= reference[problem % len(reference)] > 0
        rows, columns = np.flatnonzero(inputs.a[problem]), np.flatnonzero(inputs.b[problem])
        if allowed.size > len(rows) * len(columns):
            allowed = allowed[np.ix_(rows, columns)]
        try:
            parts = components(allowed, inputs.a[problem, rows], inputs.b[problem, columns])
        except BottleneckError as error:
            raise _explained(error, inputs, problem, rows, columns) from None
        row_parts[problem, rows], column_parts[problem, columns] = parts
        forces = forces or bool((allowed & (parts[0][:, None] != parts[1])).any())
    if not forces:
        return cost
    if isinstance(cost, Streamed):
        return cost.masked(lambda start, stop: row_parts[0, start:stop, None] != column_parts[0])
    apart = row_parts[:, :, None] != column_parts[:, None]
    return cost.map(
        lambda array: (xp := namespace(array)).where(
            xp.asarray(apart, device=array.device), xp.inf, array
        )
    )


def _finite(cost: Matrix, problem: int) -> Mask:
    if not isinstance(cost, Streamed):
        return to_numpy(cost.array[problem % len(cost.array)] < np.inf)
    _, n, m = cost.shape
    check_memory(3 * n * m, f"checking the forbidden pairs of {n} x {m}", "use a finite cost")
    finite = np.empty((n, m), bool)

    def mark(start: int, stop: int, _: int, block: Floats, sums: Floats) -> None:
        np.less(block, np.inf, out=finite[start:stop])

    cost.sweep(mark, 0.2, 0)
    return finite


def _explained(
    error: BottleneckError, inputs: Inputs, problem: int, rows: Indices, columns: Indices
) -> InfeasibleError:
    def named(side: int, places: Indices) -> str:
        labels, weights = inputs.labels[side], (inputs.a, inputs.b)[side][problem]
        kind = ("row", "column")[side] + "s" * (len(places) > 1)
        mass = weights[places].sum() * inputs.total[problem]
        return f"{kind} {listing(places if labels is None else labels[places])} (mass {mass:.6g})"

    if error.starved.size:
        cause = f"{named(1, columns[error.starved])} cannot be filled"
    else:
        reach = f"only to {named(1, columns[error.columns])}" if error.columns.size else "nowhere"
        cause = f"{named(0, rows[error.rows])} may send mass {reach}"
    return InfeasibleError(
        f"the forbidden pairs leave no plan{inputs.place(problem)}: {cause}; allow more pairs, "
        "or pass unbalanced="
    )
