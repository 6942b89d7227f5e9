"""The loop of a factorisation: momentum, its safeguard, and when to stop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from divergia._core.arrays import Floats
from divergia._core.threads import serial_blas
from divergia.decomposition.lanes import as_table
from divergia.decomposition.priors import Penalty, penalty_value

# Measuring the loss costs as much as an update, so it is done once in this many iterations.
_STRIDE = 5
_MOST_MOMENTUM = 0.95
_LATE_REVIVAL = 1e-4


class Pace(NamedTuple):
    """How boldly to step. With both at 0, an iteration cannot raise the loss."""

    # The share of its last change by which a factor leaps ahead.
    momentum: float
    # The share of its row's largest entry to which a growing entry may jump.
    revival: float


class Method(Protocol):
    """An iteration: a map over blocks of rows that ends in small sums, and an update from those."""

    penalties: tuple[Penalty, Penalty]
    # The revival to start with.
    revival: float
    # How many iterations go without momentum at first.
    n_plain: int

    def update_codes(
        self, codes: Floats, previous: Floats, table: Floats, pace: Pace, measure: bool
    ) -> tuple[float, Any]: ...

    def update_table(self, table: Floats, previous: Floats, sums: Any, pace: Pace) -> None: ...


class Factors(NamedTuple):
    """The best pair met, as tables with one column for each component."""

    codes: Floats
    table: Floats
    n_iter: int
    converged: bool
    # The penalised loss of the best pair so far, each time that it was measured.
    history: Floats


def alternate(
    method: Method,
    codes: Floats,
    table: Floats,
    tol: float,
    max_iter: int,
    advance: Callable[[int, float], None],
) -> Factors:
    """Iterate until the loss falls by less than `tol` of itself an iteration.

    A bold step can raise the loss. Then the best pair is restored, and the pace is lowered.
    """
    pair, previous, best = ([as_table(codes), as_table(table)] for _ in range(3))
    history: list[float] = []
    limit, run, measured, converged = Pace(_MOST_MOMENTUM, method.revival), 0, 0, False
    # The loss when small entries last had the chance to jump.
    revived_at = 0.0
    with serial_blas():
        for n_iter in range(1, max_iter + 1):
            bold = n_iter > method.n_plain
            ramp = bold * run / (run + 2)
            pace, run = Pace(min(ramp, limit.momentum), ramp * limit.revival), run + 1
            measure = n_iter in (1, max_iter) or n_iter % _STRIDE == 0
            value, sums = method.update_codes(pair[0], previous[0], pair[1], pace, measure)
            if measure:
                value += sum(map(penalty_value, method.penalties, pair))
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
                    for k in range(2):
                        pair[k][:] = previous[k][:] = best[k]
                    limit, run = _slower(limit, pace, lasted=run > 2 * _STRIDE), 0
                    continue
                for k in range(2):
                    best[k][:] = pair[k]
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
            method.update_table(pair[1], previous[1], sums, pace)
    return Factors(best[0], best[1], n_iter, converged, np.array(history))


def _slower(limit: Pace, failed: Pace, lasted: bool) -> Pace:
    if limit.revival > 0:
        return limit._replace(revival=limit.revival / 10 if limit.revival > 0.01 else 0.0)
    momentum = failed.momentum * (0.95 if lasted else 0.5)
    return Pace(momentum if momentum > 0.2 else 0.0, 0.0)
