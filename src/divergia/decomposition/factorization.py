"""Factorising checked data: scaling, the choice of method, and the way back."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.chunks import Chunks
from divergia.decomposition.alternation import (
    Factors,
    Method,
    Objective,
    Pair,
    alternate,
    loss_after_a_step,
)
from divergia.decomposition.coding import free_entries, log_loss_unit, true_loss
from divergia.decomposition.columns import solve_columns
from divergia.decomposition.dataset import (
    Dataset,
    empty_lines,
    per_row,
)
from divergia.decomposition.lanes import as_table
from divergia.decomposition.loss import Loss, as_loss
from divergia.decomposition.multiplicative import FLOOR, Multiplicative
from divergia.decomposition.newton import solve_rows
from divergia.decomposition.priors import Penalty, Prior, as_penalty
from divergia.decomposition.rows import Rows
from divergia.decomposition.squares import Squares

_KL_STEPS = 25
# Where entries this far below the largest occur, the loss may pause for long on its way down.
_DEEP = 1e-9
_MOST_PLATEAUS = 10


class Stopping(NamedTuple):
    """When a fit ends, and whom it tells of its steps and its loss."""

    tol: float
    max_iter: int
    advance: Callable[..., None]


def cut_prior(prior: Prior | None, chunks: Chunks, rank: int) -> Chunks | Prior | None:
    """Give each chunk its own prior on the codes, if the target differs from row to row."""
    if not isinstance(prior, Prior):
        return prior
    target, shape = per_row(chunks, prior.target, "target"), (chunks.bounds[-1], rank)
    if target.ndim != 2 or len(target) == 1:
        # Lazy codes may be computed after the caller has changed the target.
        return prior if chunks.in_place else _with_target(target.copy(), prior)
    if target.shape not in (shape, (shape[0], 1)):
        raise ValueError(
            f"a prior's target has shape {target.shape}, but its factor has shape {shape}"
        )
    return chunks.beside(target).map(_with_target, replace(prior, target=1.0))


def _with_target(target: Array, prior: Prior) -> Prior:
    return replace(prior, target=target)


def factorize(
    data: Dataset,
    loss: Loss,
    start: tuple[Chunks, Floats],
    stopping: Stopping,
    *,
    priors: tuple[Chunks | Prior | None, Prior | None] = (None, None),
    allowed: Chunks | None = None,
    spherical: bool = False,
) -> Factors:
    """Fit both factors. They, like `start`, are in units of the root of the data's unit.

    `allowed` marks the entries of the codes that may be positive. The codes come back padded.
    """
    form, (codes, table), rank = data.form, (start[0].keep(), start[1]), start[1].shape[1]
    free, empty = priors == (None, None), empty_lines(data, loss)
    units = math.sqrt(form.unit), log_loss_unit(form, loss)
    objective = Objective(
        data.rows,
        codes.map(_penalty, priors[0], empty[0], allowed, units).keep(),
        _penalty(table, priors[1], empty[1], None, units, transposed=True),
    )
    method: Method = Multiplicative(loss)
    if form.implicit and loss.degree == 2:
        method = Squares(rank, spherical)
    totals, peaks = codes.map(_column_sizes).reduce(_merge_sizes)
    split = np.ones(rank)
    if free:
        # Floors and revivals compare components, so give each the same split between its factors.
        split = np.sqrt(table.mean(axis=0) + 1e-150) / np.sqrt(totals / data.shape[0] + 1e-150)
    pair = Pair(
        codes.map(_floored, objective.on_codes, split, (peaks * split).max()),
        _floored(table, objective.on_table, 1 / split, (table / split).max()),
    )
    if loss.degree < 1 and free:
        pair = _improved_by_kl(method, objective, pair)

    def advance(steps: int, value: float) -> None:
        stopping.advance(steps, loss=float(true_loss(value, form, loss)))

    found = alternate(method, objective, pair, stopping.tol, stopping.max_iter, advance)
    if data.depth < _DEEP and stopping.tol > 0 and not spherical:
        found = _past_plateaus(method, objective, loss, rank, found, stopping, advance)
    table = found.table
    if priors[1] is not None:
        # An exact half-step puts the zeros of the components where the prior wants them.
        table = solve_columns(data.rows, loss, objective.on_table, found.codes, table, rank)
    return found._replace(table=table[:, :rank], history=true_loss(found.history, form, loss))


def _past_plateaus(
    method: Method,
    objective: Objective,
    loss: Loss,
    rank: int,
    found: Factors,
    stopping: Stopping,
    advance: Callable[[int, float], None],
) -> Factors:
    """Solve for each factor exactly, and iterate again, for as long as that helps.

    Newton's method sizes at once an entry that is many orders of magnitude too small.
    """
    rows, on_codes, on_table = objective
    for _ in range(_MOST_PLATEAUS):
        last, n_left = found.history[-1], stopping.max_iter - found.n_iter
        if n_left == 0 or last <= 1e-14 * found.history[0]:
            break
        codes = rows.map(_exact_codes, on_codes, found.codes, loss, found.table, rank).keep()
        table = solve_columns(rows, loss, on_table, codes, found.table, rank)
        pair = Pair(codes, _off_zero(table, on_table))
        if not loss_after_a_step(method, objective, pair) < last * (1 - 10 * stopping.tol):
            break
        more = alternate(method, objective, pair, stopping.tol, n_left, advance)
        history = np.concatenate([found.history, more.history])
        found = more._replace(n_iter=found.n_iter + more.n_iter, history=history)
    return found


def _exact_codes(
    rows: Rows, penalty: Penalty, codes: Floats, loss: Loss, table: Floats, rank: int
) -> Floats:
    return _off_zero(solve_rows(rows, loss, penalty, table, rank, start=codes).codes, penalty)


def _off_zero(factor: Floats, penalty: Penalty) -> Floats:
    return as_table(np.maximum(factor, FLOOR * factor.max(axis=1, keepdims=True)) * penalty.allowed)


def _penalty(
    factor: Floats,
    prior: Prior | None,
    empty: Mask,
    allowed: Mask | None,
    units: tuple[float, float],
    transposed: bool = False,
) -> Penalty:
    mask = free_entries(empty, allowed, factor.shape[1])
    return as_penalty(
        prior, mask, len(factor), unit=units[0], log_loss_unit=units[1], transposed=transposed
    )


def _column_sizes(codes: Floats) -> tuple[Array, Array]:
    return codes.sum(axis=0), codes.max(axis=0)


def _merge_sizes(parts: list[tuple[Floats, Floats]]) -> tuple[Array, Array]:
    totals, peaks = zip(*parts, strict=True)
    return np.sum(totals, axis=0), np.max(peaks, axis=0)


def _floored(factor: Floats, penalty: Penalty, scales: Floats, peak: float) -> Floats:
    return as_table(np.maximum(factor * scales, FLOOR * peak) * penalty.allowed[:, : len(scales)])


def _improved_by_kl(method: Method, objective: Objective, start: Pair) -> Pair:
    """Return a start after some iterations under KL, unless it was better as it stood.

    Those cost half as much as under a loss of lower degree, and small entries can jump further.
    """

    counts = objective._replace(rows=objective.rows.map(_as_counts))
    under_kl = Multiplicative(as_loss("kl", "right"))
    found = alternate(under_kl, counts, start, 0.0, _KL_STEPS, lambda steps, value: None)
    pairs = start, Pair(found.codes.map(_lifted), _lifted(found.table))
    return min(pairs, key=lambda pair: loss_after_a_step(method, objective, pair))


def _as_counts(rows: Rows) -> Rows:
    return rows._replace(implicit=rows.plain, expand=rows.expand and not rows.plain)


def _lifted(factor: Floats) -> Array:
    """What KL has all but zeroed would take another loss very many steps to bring back."""
    return np.maximum(factor, 1e-3 * factor.max(axis=1, keepdims=True)) * (factor > 0)
