"""Multiplicative updates with momentum, fused into one pass over the rows.

For each row the pass updates its code, and then adds the row's share to the two sums that update
the components. After Hien, Leplat and Gillis, "Block majorization minimization with
extrapolation and application to beta-NMF" (arXiv 2401.06646).
"""

from typing import NamedTuple

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks
from divergia.decomposition.lanes import combine, row_loop, scatter, zero_table
from divergia.decomposition.loss import Entries, Loss, fill_model, fill_slopes, raise_to, row_loss
from divergia.decomposition.priors import Penalty, RowPenalty, balance, penalty_of_row
from divergia.decomposition.rows import Rows, load_row

# While iterating, no entry falls below this share of its row's largest: 0 could never grow again.
FLOOR = 1e-16


class Pace(NamedTuple):
    """How boldly to step. With both at 0, an iteration cannot raise the loss."""

    # The share of its last change by which a factor leaps ahead.
    momentum: float
    # The share of its row's largest entry to which a growing entry may jump.
    revival: float


@row_loop
def multiply(
    s: float, t: float, penalty: RowPenalty, entries: Floats, pull: Floats, push: Floats
) -> None:
    """Move a row of a factor to the minimum of a bound that touches the loss there.

    `pull` and `push` hold those slopes, summed against the other factor. `pull` becomes the
    factor by which each entry grew.
    """
    width = len(entries)
    # Jensen's inequality bounds each convex part of the loss, and its tangent each concave part.
    rise = s + t - 1 if (s + t - 1) * s > 0 else 0.0
    fall = t - 1 if (t - 1) * s < 0 else 0.0
    if penalty.strength > 0:
        per = 1.0 if s == 0 else 1 / s
        for k in range(width):
            if penalty.allowed[k] > 0:
                base = max(entries[k], 1e-100)
                entries[k] = balance(penalty, k, base, per * push[k], per * pull[k], rise, fall)
                pull[k] = entries[k] / base
        return
    for k in range(width):
        pull[k] = scalar.where(push[k] > 0, pull[k] / push[k], -scalar.inf if s == 0 else 0.0)
    if s == 0:
        for k in range(width):
            pull[k] = scalar.exp_bounded(pull[k])
    else:
        # For 0 <= beta < 1 the full step overshoots the bound's minimum, but still descends.
        raise_to(pull, width, 1.0 if s == 1 and -1 <= t <= 1 else 1 / (rise - fall))
    for k in range(width):
        entries[k] *= pull[k]


@row_loop
def _lift(entries: Floats, growth: Floats, allowed: Floats, revival: float) -> None:
    """Raise small entries that want to grow, which would take many updates to matter again.

    Nothing wants to grow at a minimum, so this moves none.
    """
    peak = 0.0
    for k in range(len(entries)):
        peak = scalar.running_max(peak, entries[k])
    for k in range(len(entries)):
        least = scalar.maximum(revival * scalar.minimum(growth[k] - 1, 1.0), FLOOR)
        entries[k] = allowed[k] * scalar.maximum(entries[k], least * peak)


@row_loop
def leap(entries: Floats, previous: Floats, momentum: float) -> None:
    """Move `entries` on along their last change, keeping their old values in `previous`."""
    for k in range(len(entries)):
        now, change = entries[k], entries[k] - previous[k]
        previous[k] = now
        # A falling entry moves in 1 / entry, so that it cannot cross 0.
        falling = now * (now / (now - momentum * change))
        entries[k] = scalar.where(momentum * change >= 0, now + momentum * change, falling)


@row_loop
def sum_slopes(
    loss: Loss, table: Floats, totals: Floats, code: Floats, row: Entries, n: int, sums: Floats
) -> None:
    """Set sums[0] and sums[1] to a code's pull and push. `totals` is empty if zeros are listed."""
    fill_model(table, code, row, n)
    fill_slopes(loss.s, loss.t, row, n)
    combine(table, row.columns, n, row.pull, sums[0])
    if len(totals) == 0:
        combine(table, row.columns, n, row.push, sums[1])
    for k in range(len(totals)):
        sums[1, k] = totals[k]


@row_loop
def unlisted_total(totals: Floats, code: Floats, n: int, n_columns: int) -> float:
    total = 0.0
    for k in range(len(totals) if n < n_columns else 0):
        total += totals[k] * code[k]
    return total


def column_totals(rows: Rows, table: Floats) -> Floats:
    """Return the `totals` that the passes take."""
    return np.ones(len(table)) @ table if rows.implicit else np.empty(0)


class Multiplicative:
    """The two halves of an iteration, for any power divergence."""

    n_plain = 0

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        # Below degree 1 the small entries of the data weigh most, and a long jump swamps them.
        self.revival = 0.2 if loss.degree >= 1 else 1e-3

    def update_codes(
        self,
        rows: Rows,
        penalty: Penalty,
        codes: Floats,
        previous: Floats,
        table: Floats,
        pace: Pace,
        measure: bool,
    ) -> list[tuple[float, Floats, Floats]]:
        """Update every code. Return each block's loss, if asked to `measure`, and its sums."""
        width = table.shape[1]
        fixed = rows, self.loss, penalty, table, column_totals(rows, table)

        def block(start: int, stop: int) -> tuple[float, Floats, Floats]:
            n_columns = len(table)
            sums = zero_table(2 + n_columns + (1 if rows.implicit else n_columns), width)
            pull, push = sums[2 : 2 + n_columns], sums[2 + n_columns :]
            room = Entries.empty(n_columns), sums[:2]
            moving = codes[start:stop], previous[start:stop], pace
            return _pass(start, *fixed, *moving, measure, *room, pull, push), pull, push

        return rows.map(block, width / 5)

    def update_table(
        self, penalty: Penalty, table: Floats, previous: Floats, pace: Pace, *sums: Floats
    ) -> None:
        """Update the components from the sums, and leap ahead."""
        cost = table.shape[1] * (200 if penalty.strength else 1)
        fixed = self.loss.s, self.loss.t, penalty
        map_blocks(_update_table, len(table), cost, *fixed, table, previous, pace, *sums)


@lean_kernel
def _pass(
    start: int,
    rows: Rows,
    loss: Loss,
    penalty: Penalty,
    table: Floats,
    totals: Floats,
    codes: Floats,
    previous: Floats,
    pace: Pace,
    measure: bool,
    row: Entries,
    sums: Floats,
    pull: Floats,
    push: Floats,
) -> float:
    value = 0.0
    for i in range(len(codes)):
        n, code = load_row(rows, start + i, row), codes[i]
        own = penalty_of_row(penalty, start + i)
        leap(code, previous[i], pace.momentum)
        sum_slopes(loss, table, totals, code, row, n, sums)
        multiply(loss.s, loss.t, own, code, sums[0], sums[1])
        _lift(code, sums[0], own.allowed, pace.revival)
        fill_model(table, code, row, n)
        if measure:
            value += row_loss(loss, row, n, unlisted_total(totals, code, n, len(table)))
        fill_slopes(loss.s, loss.t, row, n)
        scatter(pull, row.columns, n, row.pull, code)
        if rows.implicit:
            for k in range(len(code)):
                push[0, k] += code[k]
        else:
            scatter(push, row.columns, n, row.push, code)
    return value


@lean_kernel
def _update_table(
    start: int,
    stop: int,
    s: float,
    t: float,
    penalty: Penalty,
    table: Floats,
    previous: Floats,
    pace: Pace,
    pull: Floats,
    push: Floats,
) -> None:
    for j in range(start, stop):
        own = penalty_of_row(penalty, j)
        multiply(s, t, own, table[j], pull[j], push[min(j, len(push) - 1)])
        _lift(table[j], pull[j], own.allowed, pace.revival)
        leap(table[j], previous[j], pace.momentum)
