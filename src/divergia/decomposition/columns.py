"""Each column's best entries of the components, for fixed codes.

A column runs through every chunk of rows. So Newton's method takes its steps for all columns
together: a pass adds up each one's quadratic model, and the step is then a small problem.
"""

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.chunks import Chunks
from divergia.decomposition.dataset import add_up
from divergia.decomposition.expansion import expand_losses, minimize_models
from divergia.decomposition.loss import Loss
from divergia.decomposition.newton import solve_rows
from divergia.decomposition.priors import Penalty, penalty_values
from divergia.decomposition.rows import Rows

# Columns go in batches whose Hessians hold no more numbers than this.
_MOST_NUMBERS = 1 << 21
_MOST_PASSES = 100


def solve_columns(
    rows: Chunks, loss: Loss, penalty: Penalty, codes: Chunks, table: Floats, rank: int
) -> Floats:
    """Minimise each column's loss plus prior, from the start `table`."""
    if len(codes.parts) == 1:
        return np.asarray(rows.map(_alone, codes, loss, penalty, table, rank).collect()[0])
    table = table.copy()
    n_batches = -(-table.size * table.shape[1] // _MOST_NUMBERS)
    for batch in np.array_split(np.arange(len(table)), min(n_batches, len(table))):
        _descend(rows, loss, penalty, codes, table, rank, batch)
    return table


def _alone(
    rows: Rows, codes: Floats, loss: Loss, penalty: Penalty, table: Floats, rank: int
) -> Floats:
    """With all rows at hand, each column can go at its own pace."""
    return solve_rows(_transposed(rows), loss, penalty, codes, rank, start=table).codes


def _descend(
    rows: Chunks,
    loss: Loss,
    penalty: Penalty,
    codes: Chunks,
    table: Floats,
    rank: int,
    active: Indices,
) -> None:
    """Improve these rows of `table` in place. Each pass measures one trial point for each."""
    trial, bound = table[active], np.full(len(active), np.inf)
    for _ in range(_MOST_PASSES):
        own = penalty.of_rows(active)
        models = rows.map(_models, codes, loss, active, trial, rank)
        values, sizes, slopes, hessians = models.reduce(add_up)
        totals = values + penalty_values(own, trial)
        fell = totals <= bound
        table[active[fell]] = trial[fell]
        bound = np.where(fell, totals + 1e-13 * (totals + sizes), bound)
        base = table[active]
        proposal = minimize_models(own, rank, base, slopes, hessians, fell)
        trial = np.where(fell[:, None], proposal, 0.6 * base + 0.4 * trial)
        moving = (abs(trial - base) > 1e-9 * np.maximum(trial, base)).any(axis=1)
        if not moving.any():
            return
        active, trial, bound = active[moving], trial[moving], bound[moving]


def _models(
    rows: Rows, codes: Floats, loss: Loss, chosen: Indices, points: Floats, rank: int
) -> tuple[Floats, ...]:
    return expand_losses(_transposed(rows), chosen, loss, codes, points, rank)


def _transposed(rows: Rows) -> Rows:
    return rows.with_matrix(rows.matrix().T.tocsr(), rows.weights.T)
