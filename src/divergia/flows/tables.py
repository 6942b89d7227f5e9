"""Tables with given margins: projections of a kernel, bounds, and whole numbers."""

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.errors import InfeasibleError
from divergia.flows.margins import Margins
from divergia.transport.dense import solve
from divergia.transport.labels import listing
from divergia.transport.support import BottleneckError, components

_MARGIN_ERROR = 1e-12


def cost_of(kernel: Floats) -> Floats:
    """Return -log(kernel), which is +inf where a move is ruled out."""
    with np.errstate(divide="ignore"):
        return -np.log(kernel)


def lift_of(shares: Floats) -> Floats:
    """Return a table of unit mass over the product of its margins, or 0 where that is."""
    a, b = (np.where(sums > 0, sums, 1.0) for sums in (shares.sum(axis=1), shares.sum(axis=0)))
    return np.asarray(shares / a[:, None] / b)


def unit_tables(kernel: Floats, margins: Margins) -> Floats:
    """Return the KL projection of `kernel` on each unit's margins."""
    tables = np.zeros((len(margins.a), *margins.shape))
    voted = margins.a.any(axis=1)
    a, b = margins.a[voted], margins.b[voted]
    tables[voted] = solve(cost_of(kernel), a, b, reg=1.0, tol=_MARGIN_ERROR).plan
    return tables


def check_feasible(allowed: Mask, margins: Margins) -> None:
    """Refuse forbidden moves that some unit's results contradict."""
    if allowed.all():
        return
    for unit in map(int, np.flatnonzero(margins.a.any(axis=1))):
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


def bounds(allowed: Mask, margins: Margins) -> tuple[Floats, Floats]:
    """Return the sums over units of the least and the most that each cell can hold."""
    a, b = margins.a, margins.b
    room, supply = b @ allowed.T, a @ allowed
    lower, upper = np.empty(margins.shape), np.empty(margins.shape)
    for row in range(len(allowed)):
        sent = a[:, row, None]
        most = np.minimum(sent, b)
        # A cell takes what the rest of its row, or of its column, cannot.
        least = np.maximum(sent - (room[:, row, None] - b), b - (supply - sent))
        lower[row], upper[row] = np.clip(least, 0.0, most).sum(axis=0), most.sum(axis=0)
    return lower * allowed, upper * allowed


def whole_tables(tables: Floats, margins: Margins) -> Floats:
    """Round each cell up or down so that every unit keeps its margins.

    What one unit's rounding loses is offered to the next, so that small flows survive in the sum.
    """
    if (margins.a % 1).any() or (margins.b % 1).any() or margins.a.sum(axis=1).max() > 1e11:
        raise ValueError("whole tables need votes that are whole numbers, at most 1e11 a unit")
    n, m = margins.shape
    whole, owed = np.floor(tables), np.zeros((n, m))
    for table, rounded, a, b in zip(tables, whole, margins.a, margins.b, strict=True):
        owed += table - rounded
        rows, columns = np.nonzero(table > rounded)
        row_ups, column_ups = a - rounded.sum(axis=1), b - rounded.sum(axis=0)
        if not row_ups.any():
            continue
        # Each fractional cell sends one token: to its row if rounded down, to its column if up.
        # An exact plan is a vertex, so no token is split.
        cells = np.arange(len(rows))
        cost = np.full((len(cells), n + m), np.inf)
        cost[cells, rows], cost[cells, n + columns] = 0.0, -owed[rows, columns]
        wanted = np.concatenate([np.bincount(rows, minlength=n) - row_ups, column_ups])
        ups = solve(cost, np.ones(len(cells)), wanted).plan[cells, n + columns].round()
        rounded[rows, columns] += ups
        owed[rows, columns] -= ups
    return whole
