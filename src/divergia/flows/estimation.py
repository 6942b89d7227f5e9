"""Estimate flows from two results."""

from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Mask, is_single_precision
from divergia._core.results import missed
from divergia._core.validation import as_number
from divergia.divergences import as_divergence
from divergia.flows.assumptions import allowed_moves, given_cost, same_labels
from divergia.flows.evidence import weigh
from divergia.flows.learning import TOLERANCE, Learned, learn
from divergia.flows.margins import Margins, as_margins
from divergia.flows.result import Flows
from divergia.flows.tables import check_feasible, lift_of, unit_tables
from divergia.flows.uncertainty import doubt
from divergia.transport.dense import solve

# The log odds of staying with a label, and the weight left to the units' own hint beside a label
# or a cost.
_STAYING, _HINT = 3.0, 0.3
_FEW_UNITS = 10


def estimate(
    before: Array,
    after: Array,
    *,
    cost: Array = None,
    similarity: Array = None,
    forbidden: Any = None,
    divergence: Any = "renyi:0.3",
    reg: float | None = None,
    strict: bool = True,
) -> Flows:
    """Estimate the table whose margins, in each unit, are the results `before` and `after`.

    Each unit's table is the KL transport plan between its two results, under one cost that is
    learned from all units. With totals only, nothing can be learned: the table is the Renyi plan
    under `cost`, `similarity`, or a cost of 1 for changing label. A unit's net growth enters in an
    extra row, and its net loss leaves in an extra column.

    Parameters
    ----------
    before, after : (units, n) and (units, m) arrays or DataFrames, or two vectors of totals
        Votes, not percentages. Labelled units are paired by label. Options with one label are
        taken for the same option.
    cost, similarity : (n, m) array or DataFrame
        How hard each move is (+inf forbids it), or how alike two options are. With many units it
        only sets the first guess.
    forbidden : (from, to) pairs, or an (n, m) table of booleans
        Moves that nobody made. Pairs hold labels, or positions if there are no labels.
    divergence, reg
        The regulariser that turns a given cost into a table, as in `transport.solve`. The default
        strength is the range of the costs.
    strict : bool
        Raise ConvergenceError if the learning does not settle.

    Examples
    --------
    >>> from divergia.flows import simulate
    >>> before, after, truth = simulate(200, 3, 3, random_state=1)
    >>> flows = estimate(before, after)
    >>> flows.method, bool(abs(flows.table - truth).sum() / 2 < 0.05 * truth.sum())
    ('learned', True)
    """
    divergence, margins = as_divergence(divergence), as_margins(before, after)
    n, m = margins.n, margins.m
    given, same = given_cost(cost, similarity, margins), same_labels(before, after, margins)
    basis = "the cost given" if similarity is None else "the similarities given"
    reg = None if reg is None else as_number(reg, "reg", above=0.0)
    allowed = allowed_moves(forbidden, given, margins)
    check_feasible(allowed, margins)
    twice = np.flatnonzero(margins.a[:, :n].any(axis=1) & margins.b[:, :m].any(axis=1))
    if not twice.size:
        raise ValueError("no unit has votes both before and after")
    a, b = margins.a[twice], margins.b[twice]
    evidence = weigh(a[:, :n], b[:, :m])
    informed = given is not None or bool(same.any())
    if evidence.spread:
        affinity = margins.padded(evidence.affinity, 0.0)
        if given is not None:
            lift = _assumed(given, allowed, margins, divergence, reg).lift
            affinity = _HINT * affinity + np.log(np.clip(lift, 1e-12, 1e12))
        elif informed:
            named = margins.padded(np.logical_or.outer(same.any(axis=1), same.any(axis=0)), False)
            affinity = np.where(named, _HINT, 1.0) * affinity + _STAYING * margins.padded(same, 0)
        found = learn(a, b, affinity, allowed, evidence)
        assumption = (
            f"Learned from {len(a):,} units, on the assumption that the odds of each move are "
            "alike in all of them. It is an estimate: results alone do not prove who moved."
        )
        if evidence.n_units < _FEW_UNITS:
            assumption += " So few units tell little."
    else:
        determined = min(np.count_nonzero(side.any(axis=0)) for side in (a, b)) == 1
        if not (informed or determined):
            raise ValueError(
                "totals alone, or units that all vote alike, show nothing of who moved; name the "
                "options alike in both results, or pass cost= or similarity="
            )
        if given is None:
            given, basis = (
                np.where(same, 0.0, 1.0),
                "a cost of 0 for staying and 1 for every switch",
            )
        found = _assumed(given, allowed, margins, divergence, reg)
        assumption = (
            "There are no differences between units to learn from, so this table rests on an "
            f"assumption: {basis}. Another cost would give another table."
        )
    single = is_single_precision(before) and is_single_precision(after)
    flows = Flows(
        converged=found.residual <= TOLERANCE,
        n_iter=found.n_iter,
        residual=found.residual,
        method="learned" if evidence.spread else "assumed",
        assumption=assumption,
        entering=margins.shape[0] > n,
        leaving=margins.shape[1] > m,
        _tables=unit_tables(found.lift, margins),
        _kernel=found.lift,
        _allowed=allowed,
        _margins=margins,
        _doubt=doubt(evidence.n_units if evidence.spread else 1.0, informed),
        _dtype=np.float32 if single else np.float64,
    )
    why = f"the learned cost still changed by {found.residual:.2g} after {found.n_iter} rounds"
    return flows if flows.converged else missed(flows, strict=strict, why=why)


def _assumed(
    cost: Floats, allowed: Mask, margins: Margins, divergence: Any, reg: float | None
) -> Learned:
    """Return the plan between the totals, over independence."""
    finite = cost[cost < np.inf]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if (span := high - low) == np.inf:
        raise ValueError("the range of cost or similarity must be finite; scale it down")
    unit = span or 1.0
    # A constant row or column favours no option, whatever the constant.
    costs = np.where(allowed, margins.padded((cost - low) / unit, 0.0), np.inf)
    a, b = (side.sum(axis=0) / side.sum() for side in (margins.a, margins.b))
    plan = solve(costs, a, b, reg=reg / unit if reg else 1.0, divergence=divergence)
    # A unit may need a move that the plan between the totals leaves empty.
    lift = np.maximum(lift_of(plan.plan), 1e-12) * allowed
    return Learned(lift, int(plan.n_iter), float(plan.marginal_error))
