"""Factorising and coding checked data: scaling, the choice of method, and the way back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia.decomposition.alternation import Factors, Method, Pace, alternate
from divergia.decomposition.lanes import as_table
from divergia.decomposition.loss import Loss, as_loss
from divergia.decomposition.multiplicative import FLOOR, Multiplicative
from divergia.decomposition.newton import Solution, solve_rows
from divergia.decomposition.priors import Prior, as_penalty
from divergia.decomposition.rows import Rows, as_rows, check_zeros, power_of_four
from divergia.decomposition.squares import Squares

_KL_STEPS = 25


class Stopping(NamedTuple):
    """When a fit ends, and whom it tells of its steps and its loss."""

    tol: float
    max_iter: int
    advance: Callable[..., None]


def log_loss_unit(rows: Rows, loss: Loss) -> float:
    """Return the logarithm of the true loss over the one that the kernels see."""
    return math.log(loss.scale * rows.weight_unit) + loss.degree * math.log(rows.unit)


@np.errstate(over="ignore", invalid="ignore")
def true_loss(values: Any, rows: Rows, loss: Loss) -> Any:
    """Undo the scaling of a loss, in two halves so that only the answer can overflow."""
    root = np.float64(rows.unit) ** (loss.degree / 2) * math.sqrt(rows.weight_unit)
    return np.where(values == 0, 0.0, loss.scale * values * root * root)


def factorize(
    rows: Rows,
    loss: Loss,
    start: tuple[Floats, Floats],
    stopping: Stopping,
    *,
    priors: tuple[Prior | None, Prior | None] = (None, None),
    allowed: Mask | None = None,
    spherical: bool = False,
) -> Factors:
    """Fit both factors. They, like `start`, are in units of sqrt(rows.unit).

    `allowed` marks the entries of the codes that may be positive.
    """
    rank = start[0].shape[1]
    masks = [_mask(empty, rank) for empty in check_zeros(rows, loss, spare_columns=True)]
    masks[0] = masks[0] if allowed is None else masks[0] & allowed
    units: dict[str, Any] = {
        "unit": math.sqrt(rows.unit),
        "log_loss_unit": log_loss_unit(rows, loss),
    }
    penalties = (
        as_penalty(priors[0], masks[0], rows.n_rows, **units),
        as_penalty(priors[1], masks[1], rows.n_columns, transposed=True, **units),
    )
    method: Method = Multiplicative(rows, loss, penalties)
    if rows.implicit and loss.degree == 2:
        method = Squares(rows, rank, penalties, spherical)
    if priors == (None, None):
        # Floors and revivals compare components, so give each the same split between its factors.
        means = [factor.mean(axis=0) + 1e-150 for factor in start]
        split = np.sqrt(means[1]) / np.sqrt(means[0])
        start = start[0] * split, start[1] / split
    codes, table = (
        np.maximum(factor, FLOOR * factor.max()) * penalty.allowed[:, :rank]
        for factor, penalty in zip(start, penalties, strict=True)
    )
    if loss.degree < 1 and priors == (None, None):
        codes, table = _improved_by_kl(method, rows, codes, table)

    def advance(steps: int, value: float) -> None:
        stopping.advance(steps, loss=float(true_loss(value, rows, loss)))

    found = alternate(method, codes, table, stopping.tol, stopping.max_iter, advance)
    table = found.table
    if priors[1] is not None:
        # An exact half-step puts the zeros of the components where the prior wants them.
        columns = as_rows(rows.matrix().T.tocsr(), rows.weights.T, loss)
        table = solve_rows(columns, loss, penalties[1], found.codes, rank, start=table).codes
    history = true_loss(found.history, rows, loss)
    return found._replace(codes=found.codes[:, :rank], table=table[:, :rank], history=history)


def _improved_by_kl(
    method: Method, rows: Rows, codes: Floats, table: Floats
) -> tuple[Floats, Floats]:
    """Return a start after some iterations under KL, unless it was better as it stood.

    Those cost half as much as under a loss of lower degree, and small entries can jump further.
    """

    def after_a_step(pair: tuple[Floats, Floats]) -> float:
        moving, previous, fixed = map(as_table, (pair[0], *pair))
        return method.update_codes(moving, previous, fixed, Pace(0.0, 0.0), True)[0]

    counts = rows._replace(implicit=rows.plain, expand=rows.expand and not rows.plain)
    under_kl = Multiplicative(counts, as_loss("kl", "right"), method.penalties)
    found = alternate(under_kl, codes, table, 0.0, _KL_STEPS, lambda steps, value: None)
    # What KL has all but zeroed would take the other loss very many steps to bring back.
    lifted_codes, lifted_table = (
        np.maximum(factor, 1e-3 * factor.max(axis=1, keepdims=True)) * (factor > 0)
        for factor in (found.codes, found.table)
    )
    return min((codes, table), (lifted_codes, lifted_table), key=after_a_step)


def _mask(empty: Mask, rank: int) -> Mask:
    return np.repeat(~empty[:, None] if empty.any() else np.ones((1, 1), bool), rank, axis=1)


def encode(
    matrix: Any,
    weights: Floats,
    loss: Loss,
    components: Floats,
    *,
    prior: Prior | None = None,
    allowed: Mask | None = None,
    **options: Any,
) -> Solution:
    """Code the rows of a compressed matrix. Everything comes back in the data's units.

    Columns that no component covers cannot sway a code, and are left out of the losses too.
    """
    rank, covered = len(components), components.any(axis=0)
    if not covered.all():
        matrix, components = matrix[:, covered], components[:, covered]
        weights = weights[:, covered] if weights.shape[1] == covered.size else weights
    rows = as_rows(matrix, weights, loss)
    mask = _mask(check_zeros(rows, loss, spare_columns=False)[0], rank)
    # Each component is scaled by itself, unless a prior ties their scales together.
    peaks = components.max(axis=1, initial=0.0)
    sizes = np.array([power_of_four(peak if prior is None else peaks.max()) for peak in peaks])
    units = rows.unit / sizes
    penalty = as_penalty(
        prior,
        mask if allowed is None else mask & allowed,
        rows.n_rows,
        unit=units[0],
        log_loss_unit=log_loss_unit(rows, loss),
    )
    found = solve_rows(rows, loss, penalty, as_table(components.T / sizes), rank, **options)
    with np.errstate(over="ignore"):
        slopes = true_loss(found.slopes[:, :rank], rows, loss) / units
    return found._replace(
        codes=found.codes[:, :rank] * units,
        losses=true_loss(found.losses, rows, loss),
        slopes=slopes,
    )
