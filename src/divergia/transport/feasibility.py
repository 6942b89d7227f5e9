"""Check a cost's entries, and find what its forbidden pairs imply."""

from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask, namespace, to_numpy
from divergia._core.errors import InfeasibleError
from divergia._core.validation import check_memory
from divergia.transport.inputs import Inputs, check_size
from divergia.transport.labels import listing
from divergia.transport.matrices import Matrix, Streamed
from divergia.transport.problem import Extent, Solution
from divergia.transport.support import BottleneckError, components, feasible_margins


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


class Parts(NamedTuple):
    """Labels for the rows (B, n) and columns (B, m) of the parts that exchange no mass.

    A row is allowed only the columns of its own part and of earlier ones. Empty bins have -1.
    """

    rows: Indices
    columns: Indices

    def isolate(self, cost: Matrix) -> Matrix:
        """Forbid the pairs between parts: no finite potentials would give them their zeros."""
        if isinstance(cost, Streamed):
            return cost.within(self.rows[0], self.columns[0])
        count, n, m = cost.shape
        check_size(count, n, m, 2 * n * m)
        xp, apart = namespace(cost.array), self.rows[:, :, None] != self.columns[:, None]
        return cost.map(
            lambda array: xp.where(xp.asarray(apart, device=array.device), xp.inf, array)
        )

    def separate(self, inputs: Inputs, solution: Solution, clearance: Floats) -> None:
        """Shift each part's potentials until the pairs between parts have this much slack."""
        reference = inputs.reference
        for problem in map(int, np.flatnonzero(self.rows.max(axis=1) > 0)):
            rows, columns = self.rows[problem], self.columns[problem]
            f, g = solution.f[problem], solution.g[problem]
            for part in range(1, rows.max() + 1):
                slack, earlier = np.inf, (columns >= 0) & (columns < part)
                for row in map(int, np.flatnonzero(rows == part)):
                    others = earlier
                    if reference is not None:
                        others = earlier & (reference[problem % len(reference), row] > 0)
                    gaps = inputs.cost.row(problem, row) - f[row] - g
                    slack = gaps.min(initial=slack, where=others)
                shift = max(clearance[problem] - slack, 0.0)
                # The excess covers the rounding of both shifts, so no slack turns negative.
                f[rows == part] -= shift * (1 + 1e-15)
                g[columns == part] += shift


def forced_zeros(inputs: Inputs, extent: Extent) -> Parts | None:
    """Return the parts into which the margins split the problem, if that empties an allowed pair.

    Weights that have a plan only to within their `leeway` are moved, in place, to ones that have.
    Raises InfeasibleError if there is no plan at all.
    """
    cost, reference = inputs.cost, inputs.reference
    suspects = extent.forbids > 0
    if reference is not None:
        suspects = suspects | ~reference.all(axis=(1, 2))
    if not suspects.any():
        return None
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
            parts = _reconciled_parts(allowed, inputs, problem, rows, columns)
        except BottleneckError as error:
            raise _explained(error, inputs, problem, rows, columns) from None
        last = parts[0].max()
        row_parts[problem, rows], column_parts[problem, columns] = last - parts[0], last - parts[1]
        forces = forces or bool((allowed & (parts[0][:, None] != parts[1])).any())
    return Parts(row_parts, column_parts) if forces else None


def _reconciled_parts(
    allowed: Mask, inputs: Inputs, problem: int, rows: Indices, columns: Indices
) -> tuple[Indices, Indices]:
    a, b = inputs.a[problem, rows], inputs.b[problem, columns]
    try:
        return components(allowed, a, b)
    except BottleneckError:
        a, b = feasible_margins(allowed, a, b, inputs.leeway[problem])
    inputs.a[problem, rows], inputs.b[problem, columns] = a, b
    return components(allowed, a, b)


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
        return f"{kind} {listing(places if labels is None else labels[places])} (mass {mass:.15g})"

    if error.starved.size:
        cause = f"{named(1, columns[error.starved])} cannot be filled"
    else:
        reach = f"only to {named(1, columns[error.columns])}" if error.columns.size else "nowhere"
        cause = f"{named(0, rows[error.rows])} may send mass {reach}"
    return InfeasibleError(
        f"the forbidden pairs leave no plan{inputs.place(problem)}: {cause}; allow more pairs, "
        "or pass unbalanced="
    )
