"""Tables with given margins: projections of a kernel, and bounds."""

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.errors import InfeasibleError
from divergia.flows.margins import Margins
from divergia.transport.dense import solve
from divergia.transport.labels import listing
from divergia.transport.support import BottleneckError, components

_MARGIN_ERROR = 1e-12
# So far above every other cost, a move takes 4e-18 of what it would.
_PROHIBITIVE = 40.0
_BLOCK = 2048


def cost_of(kernel: Floats) -> Floats:
    """Return -log(kernel), which is +inf where a move is ruled out."""
    with np.errstate(divide="ignore"):
        return -np.log(kernel)


def lift_of(shares: Floats) -> Floats:
    """Return a table of unit mass over the product of its margins, or 0 where that is."""
    a, b = (np.where(sums > 0, sums, 1.0) for sums in (shares.sum(axis=1), shares.sum(axis=0)))
    return np.asarray(shares / a[:, None] / b)


def projections(cost: Floats, a: Floats, b: Floats, tol: float) -> Floats:
    """Return a batch of KL plans at reg=1, for one cost and many margins or the reverse.

    Forbidden moves make the solver examine each problem by a maximum flow. Most problems get the
    same plan from a prohibitive cost, so only those whose plan then uses it are examined.
    """
    barred = cost == np.inf
    if not barred.any():
        return np.asarray(solve(cost, a, b, reg=1.0, tol=tol).plan)
    high = cost.max(axis=(-2, -1), where=~barred, initial=0.0, keepdims=True) + _PROHIBITIVE
    found = solve(np.where(barred, high, cost), a, b, reg=1.0, tol=tol / 2, strict=False)
    plans: Floats = found.plan
    leaks = np.einsum("...ij,...ij->...", plans, barred) > tol / 8 * a.sum(axis=-1)
    plans *= ~barred
    if (redo := leaks | ~found.converged).any():
        problem = (cost[redo], a, b) if cost.ndim == 3 else (cost, a[redo], b[redo])
        plans[redo] = solve(*problem, reg=1.0, tol=tol).plan
    return plans


def unit_tables(kernel: Floats, margins: Margins) -> Floats:
    """Return the KL projection of `kernel` on each unit's margins."""
    voted = margins.a.any(axis=1)
    a, b = margins.a[voted], margins.b[voted]
    plans = projections(cost_of(kernel), a, b, _MARGIN_ERROR)
    if voted.all():
        return plans
    tables = np.zeros((len(margins.a), *margins.shape))
    tables[voted] = plans
    return tables


def check_feasible(allowed: Mask, margins: Margins) -> None:
    """Refuse forbidden moves that some unit's results contradict."""
    if allowed.all():
        return
    for unit in _doubtful_units(allowed, margins.a, margins.b).tolist():
        a, b = margins.a[unit], margins.b[unit]
        rows, columns = np.flatnonzero(a), np.flatnonzero(b)
        try:
            components(allowed[np.ix_(rows, columns)], a[rows] / a.sum(), b[columns] / b.sum())
        except BottleneckError as error:
            if error.starved.size:
                labels, places, cause = margins.columns, columns[error.starved], "cannot be filled"
            else:
                labels, places, cause = margins.rows, rows[error.rows], "had more than may move on"
            where = f" in unit {margins.unit_name(unit)}" * (len(margins.a) > 1)
            raise InfeasibleError(
                f"the forbidden moves contradict the results{where}: option "
                f"{listing(places if labels is None else labels[places])} {cause}; allow more "
                "moves, or merge small units"
            ) from None


def _doubtful_units(allowed: Mask, a: Floats, b: Floats) -> Indices:
    """Return the units that a quick test cannot show to have a table.

    By Hall's theorem a unit has none only if some block of forbidden moves has rows and columns
    that together outweigh it. A block through a move lies within the rows that forbid its column
    and the columns that its row forbids.
    """
    barred_rows, barred_columns = a @ ~allowed, b @ ~allowed.T
    heaviest = np.zeros(len(a))
    for row in np.flatnonzero(~allowed.all(axis=1)):
        block = barred_columns[:, row] + barred_rows[:, ~allowed[row]].max(axis=1)
        np.maximum(heaviest, block, out=heaviest)
    return np.flatnonzero(heaviest > (1 - 1e-9) * a.sum(axis=1))


def bounds(allowed: Mask, margins: Margins) -> tuple[Floats, Floats]:
    """Return the sums over units of the least and the most that each cell can hold."""
    # With the units along the last axis, every pass runs over long rows.
    lower, upper = np.zeros(margins.shape), np.zeros(margins.shape)
    for start in range(0, len(margins.a), _BLOCK):
        a, b = (side[start : start + _BLOCK].T.copy() for side in (margins.a, margins.b))
        # A cell takes what the rest of its row, or of its column, cannot.
        beyond_row, beyond_column = a - allowed @ b, b - allowed.T @ a
        for row, sent in enumerate(a):
            most = np.minimum(sent, b)
            least = np.maximum(beyond_row[row] + b, beyond_column + sent)
            lower[row] += np.clip(least, 0.0, most, out=least).sum(axis=1)
            upper[row] += most.sum(axis=1)
    return lower * allowed, upper * allowed
