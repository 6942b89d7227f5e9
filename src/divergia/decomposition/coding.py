"""Coding rows against fixed components: scaling, the starts, and the way back."""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia.decomposition.dataset import as_rows, empty_rows, power_of_four
from divergia.decomposition.lanes import as_table
from divergia.decomposition.loss import Loss
from divergia.decomposition.newton import Solution, solve_rows
from divergia.decomposition.priors import Penalty, Prior, as_penalty, penalty_values
from divergia.decomposition.rows import Rows

# Under a loss of degree 0 or less, a row that spans more than this often has several minima.
_WIDE_ROW = 1e6
# Rows share their units only if their sizes are within this many powers of two.
_BAND = 64
_OUT_OF_RANGE = "the data are out of all proportion to the components; rescale one of them"


def log_loss_unit(rows: Rows, loss: Loss) -> float:
    """Return the logarithm of the true loss over the one that the kernels see."""
    return math.log(loss.scale * rows.weight_unit) + loss.degree * math.log(rows.unit)


@np.errstate(over="ignore", invalid="ignore")
def true_loss(values: Any, rows: Rows, loss: Loss) -> Any:
    """Undo the scaling of a loss, in two halves so that only the answer can overflow."""
    root = np.float64(rows.unit) ** (loss.degree / 2) * math.sqrt(rows.weight_unit)
    return np.where(values == 0, 0.0, loss.scale * values * root * root)


def free_entries(empty: Mask, allowed: Mask | None, rank: int) -> Mask:
    """Mark the entries of a factor that may be positive, in one row if all are alike."""
    mask = np.repeat(~empty[:, None] if empty.any() else np.ones((1, 1), bool), rank, axis=1)
    return mask if allowed is None else mask & allowed


def encode(
    matrix: Any,
    weights: Floats,
    loss: Loss,
    components: Floats,
    *,
    prior: Prior | None = None,
    allowed: Mask | None = None,
    hint: Floats | None = None,
    dtype: Any = np.float64,
    **options: Any,
) -> Solution:
    """Code the rows of a compressed matrix. Everything comes back in the data's units.

    Columns that no component covers cannot sway a code, and are left out of the losses too.
    `hint` holds codes to try as well, for rows that may have several minima. Codes too
    large for `dtype` are refused.
    """
    rank, covered = len(components), components.any(axis=0)
    if not covered.all():
        matrix, components = matrix[:, covered], components[:, covered]
        weights = weights[:, covered] if weights.shape[1] == covered.size else weights
    if prior is None and (bands := _bands(matrix)):
        # A refusal must count rows in the whole matrix.
        empty_rows(as_rows(matrix, weights, loss), loss)
        parts = [
            encode(
                matrix[band],
                _of_rows(weights, band),
                loss,
                components,
                allowed=_of_rows(allowed, band),
                hint=_of_rows(hint, band),
                dtype=dtype,
                **options,
            )
            for band in bands
        ]
        order = np.argsort(np.concatenate(bands))
        return Solution._make(np.concatenate(field)[order] for field in zip(*parts, strict=True))
    rows = as_rows(matrix, weights, loss)
    # Each component is scaled by itself, unless a prior ties their scales together.
    peaks = components.max(axis=1, initial=0.0)
    sizes = power_of_four(peaks if prior is None else np.full(rank, peaks.max()))
    with np.errstate(over="ignore"):
        units = rows.unit / sizes
    if not ((units > 0) & (units < np.inf)).all():
        raise ValueError(_OUT_OF_RANGE)
    penalty = as_penalty(
        prior,
        free_entries(empty_rows(rows, loss), allowed, rank),
        rows.n_rows,
        unit=units[0],
        log_loss_unit=log_loss_unit(rows, loss),
    )
    table = as_table(components.T / sizes)
    found = solve_rows(rows, loss, penalty, table, rank, **options)
    if loss.degree <= 0 and not loss.left:
        hint = None if hint is None else hint / units
        _try_other_starts(found, rows, loss, penalty, table, rank, hint)
    with np.errstate(over="ignore"):
        codes = found.codes[:, :rank] * units
        slopes = true_loss(found.slopes[:, :rank], rows, loss) / units
    if codes.max(initial=0.0) > np.finfo(dtype).max:
        raise ValueError(_OUT_OF_RANGE)
    return found._replace(codes=codes, losses=true_loss(found.losses, rows, loss), slopes=slopes)


def _of_rows(array: Array, chosen: Indices) -> Array:
    return array if array is None or len(array) == 1 else array[chosen]


def _bands(matrix: Any) -> list[Indices]:
    """Group rows by size, if a huge one could push the terms of a tiny one out of range."""
    filled = np.flatnonzero(np.diff(matrix.indptr))
    if len(filled) < 2:
        return []
    exponents = np.frexp(np.fmax.reduceat(matrix.data, matrix.indptr[filled]))[1]
    if np.ptp(exponents) < _BAND:
        return []
    levels = np.zeros(matrix.shape[0], int)
    levels[filled] = (exponents.max() - exponents) // _BAND
    return [np.flatnonzero(levels == level) for level in np.unique(levels)]


def _wide_rows(rows: Rows) -> Indices:
    filled = np.flatnonzero(np.diff(rows.starts))
    least, most = (pick.reduceat(rows.values, rows.starts[filled]) for pick in (np.fmin, np.fmax))
    return filled[most > _WIDE_ROW * least]


def _try_other_starts(
    found: Solution,
    rows: Rows,
    loss: Loss,
    penalty: Penalty,
    table: Floats,
    rank: int,
    hint: Floats | None,
) -> None:
    """Improve wide rows in place. The loss flattens above the data, so one start is below them."""
    wide = _wide_rows(rows)
    if len(wide) == 0:
        return
    own = penalty.of_rows(wide)
    rows = rows.with_matrix(rows.matrix()[wide], _of_rows(rows.weights, wide))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        ratios = (rows.values / component[rows.columns] for component in table.T[:rank])
        below = np.transpose([np.fmin.reduceat(ratio, rows.starts[:-1]) for ratio in ratios])
    starts = [np.where(below < np.inf, below, 0.0), *([] if hint is None else [hint[wide]])]
    for start in starts:
        trial = solve_rows(rows, loss, own, table, rank, start=start * own.allowed[:, :rank])
        before = found.losses[wide] + penalty_values(own, found.codes[wide])
        better = trial.losses + penalty_values(own, trial.codes) < before * (1 - 1e-6)
        for field, values in zip(found, trial, strict=True):
            field[wide[better]] = values[better]
