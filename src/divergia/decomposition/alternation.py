"""The loop of a factorisation: momentum, its safeguard, and when to stop."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.chunks import Chunks
from divergia.decomposition.dataset import add_up
from divergia.decomposition.lanes import as_table
from divergia.decomposition.multiplicative import Multiplicative, Pace
from divergia.decomposition.priors import Penalty, penalty_values
from divergia.decomposition.rows import Rows
from divergia.decomposition.squares import Squares

# An iteration is a map over rows that ends in small sums, and an update of the table from those.
Method = Multiplicative | Squares

# Measuring the loss costs as much as an update, so it is done once in this many iterations.
_STRIDE = 5
_MOST_MOMENTUM = 0.95
_LATE_REVIVAL = 1e-4


class Pair(NamedTuple):
    """Two factors, as tables with one column for each component. The codes stay in their chunks."""

    codes: Chunks
    table: Floats


class Objective(NamedTuple):
    """The data, and the penalties on each chunk's codes and on the table."""

    rows: Chunks
    on_codes: Chunks
    on_table: Penalty


class Factors(NamedTuple):
    """The best pair met."""

    codes: Chunks
    table: Floats
    n_iter: int
    converged: bool
    # The penalised loss of the best pair so far, each time that it was measured.
    history: Floats


class _Moving(NamedTuple):
    """One chunk's side of the iteration."""

    penalty: Penalty
    codes: Floats
    previous: Floats
    # The loss, and the sums that update the table.
    sums: tuple[Any, ...] = ()


def alternate(
    method: Method,
    objective: Objective,
    start: Pair,
    tol: float,
    max_iter: int,
    advance: Callable[[int, float], None],
) -> Factors:
    """Iterate until the loss falls by less than `tol` of itself an iteration.

    A bold step can raise the loss. Then the best pair is restored, and the pace is lowered.
    """
    rows, best = objective.rows, start
    moving, table, previous = _at_rest(objective, best)
    history: list[float] = []
    limit, run, measured, converged = Pace(_MOST_MOMENTUM, method.revival), 0, 0, False
    # The loss when small entries last had the chance to jump.
    revived_at = 0.0
    for n_iter in range(1, max_iter + 1):
        bold = n_iter > method.n_plain
        ramp = bold * run / (run + 2)
        pace, run = Pace(min(ramp, limit.momentum), ramp * limit.revival), run + 1
        measure = n_iter in (1, max_iter) or n_iter % _STRIDE == 0
        moving = rows.map(_step, moving, method, table, pace, measure, rows.in_place).keep()
        value, *sums = moving.map(attrgetter("sums")).reduce(add_up)
        if measure:
            value = float(value + penalty_values(objective.on_table, table).sum())
            if not history and not math.isfinite(value):
                raise ValueError(
                    "the loss is infinite at the start: the start, or the zeros of a prior's "
                    "target, leave some entry of the data without a component"
                )
            last = history[-1] if history else math.inf
            history.append(value if value <= last else last)
            revived_at = history[-1] if limit.revival > 0 else revived_at
            span, measured = n_iter - measured, n_iter
            advance(span, history[-1])
            if not value <= last:
                if not any(limit):
                    # Plain updates climb only by rounding.
                    converged = math.isfinite(value)
                    break
                moving, table, previous = _at_rest(objective, best)
                limit, run = _slower(limit, pace, lasted=run > 2 * _STRIDE), 0
                continue
            best = Pair(moving.map(_copy_codes).keep(), as_table(table))
            limit = limit._replace(momentum=min(1.01 * limit.momentum, _MOST_MOMENTUM))
            # An exact fit falls by the same share for ever, so its start sets a scale too.
            negligible = tol * max(value, tol * history[0])
            if bold and last - value <= span * negligible:
                stale = revived_at - value > 100 * negligible
                converged = limit.revival == 0 and not stale
                if converged:
                    break
                # Revivals may be what holds the loss up, so try without them. After a long
                # way without, an entry that is too tiny to move the loss may want to grow.
                limit = limit._replace(revival=_LATE_REVIVAL if stale else 0.0)
        method.update_table(objective.on_table, table, previous, pace, *sums)
    return Factors(*best, n_iter, converged, np.array(history))


def loss_after_a_step(method: Method, objective: Objective, pair: Pair) -> float:
    """Return the penalised loss after one plain update of the codes."""
    moving, table, _ = _at_rest(objective, pair)
    rows, pace = objective.rows, Pace(0.0, 0.0)
    moved = rows.map(_step, moving, method, table, pace, True, rows.in_place)
    value = moved.map(attrgetter("sums")).reduce(add_up)[0]
    return float(value + penalty_values(objective.on_table, table).sum())


def _at_rest(objective: Objective, pair: Pair) -> tuple[Chunks, Floats, Floats]:
    """Return copies of both factors, each with a previous value that is the same."""
    return pair.codes.map(_resting, objective.on_codes), as_table(pair.table), as_table(pair.table)


def _resting(codes: Floats, penalty: Penalty) -> _Moving:
    return _Moving(penalty, as_table(codes), as_table(codes))


def _copy_codes(moving: _Moving) -> Floats:
    return as_table(moving.codes)


def _step(
    rows: Rows,
    moving: _Moving,
    method: Method,
    table: Floats,
    pace: Pace,
    measure: bool,
    in_place: bool,
) -> _Moving:
    penalty, codes, previous, _ = moving
    if not in_place:
        codes, previous = as_table(codes), as_table(previous)
    value, *sums = add_up(method.update_codes(rows, penalty, codes, previous, table, pace, measure))
    if measure:
        value += penalty_values(penalty, codes).sum()
    return _Moving(penalty, codes, previous, (value, *sums))


def _slower(limit: Pace, failed: Pace, lasted: bool) -> Pace:
    if limit.revival > 0:
        return limit._replace(revival=limit.revival / 10 if limit.revival > 0.01 else 0.0)
    momentum = failed.momentum * (0.95 if lasted else 0.5)
    return Pace(momentum if momentum > 0.2 else 0.0, 0.0)
