"""A power divergence between one row of data x and its model m, as the kernels see it.

With s the data's power and t the model's, the slope in m is (push - pull) / s, where
push = m**(s + t - 1) and pull = x**s m**(t - 1). At s = 0 it is -pull, with pull = log(x / m).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core import scalar
from divergia._core.arrays import Floats
from divergia._core.validation import check_choice
from divergia.decomposition.lanes import add_dots, row_loop, zero_table
from divergia.deformed import log_ratio
from divergia.divergences import Divergence, SquaredEuclidean, as_divergence
from divergia.divergences.flat import SIDES
from divergia.divergences.power import Beta, PowerDivergence
from divergia.divergences.terms import PowerTerm, term_value

# Data are scaled to about 1, so a slope taken here in place of at 0 is finite, and as good.
_LEAST_MODEL = 1e-150
# Loops run on to a multiple of this, over stale entries, which is faster than a scalar tail.
_WHOLE_VECTORS = 16


class Loss(NamedTuple):
    """`scale` times `term`, whose first argument is the model if `left`."""

    s: float
    t: float
    left: bool
    scale: float
    term: PowerTerm

    @property
    def degree(self) -> float:
        """Scaling data and model by c scales the loss by c**degree."""
        return self.s + self.t

    @property
    def allows_zeros(self) -> bool:
        """Whether a zero in the data is finitely far from a positive model."""
        return self.s > 0 and self.degree > 0


def as_loss(divergence: Divergence | str, side: str) -> Loss:
    """Return the loss D(data : model), or D(model : data) on the left side."""
    check_choice(side, "side", SIDES)
    # This is scikit-learn's name, which means nothing outside a factorisation.
    frobenius = isinstance(divergence, str) and divergence.lower() == "frobenius"
    chosen, factor = Beta(2) if frobenius else as_divergence(divergence), 1.0
    if isinstance(chosen, SquaredEuclidean):
        chosen, factor = Beta(2), 2.0
    if not isinstance(chosen, PowerDivergence):
        raise ValueError(
            f"a factorisation needs a divergence of the beta or alpha family, not {chosen!r}: use "
            "kl, itakura-saito, squared-euclidean, hellinger, beta:BETA, alpha:ALPHA or tsallis:Q"
        )
    s, t = chosen.powers[:: -1 if side == "left" else 1]
    if not isinstance(chosen, Beta):
        # Kernels recognise the alpha family by s + t == 1, so round s to make that exact.
        t = 1 - s
        s = 1 - t
    return Loss(s, t, side == "left", factor * chosen.term.scale, general_term(chosen))


def general_term(divergence: PowerDivergence) -> PowerTerm:
    """Return the term at unit scale with no part left out, so that one compilation serves all."""
    term = divergence.term
    return term._replace(a=term.a or 0.0, monomials=term.monomials or (1.0, 0.0, 0.0), scale=1.0)


class Entries(NamedTuple):
    """Room for the observed entries of one row."""

    columns: NDArray[np.int32]
    x: Floats
    weights: Floats
    model: Floats
    pull: Floats
    push: Floats

    @classmethod
    def empty(cls, size: int) -> "Entries":
        return cls(np.zeros(size, np.int32), *zero_table(5, size + _WHOLE_VECTORS))


@row_loop
def fill_model(table: Floats, code: Floats, row: Entries, n: int) -> None:
    model = row.model
    for e in range(n):
        model[e] = 0.0
    add_dots(table, row.columns, n, code, model)


@row_loop
def raise_to(values: Floats, n: int, power: float) -> None:
    """Raise non-negative `values` to a power in place. Zeros stay 0."""
    if power == -1:
        for e in range(n):
            values[e] = scalar.where(values[e] > 0, 1 / values[e], 0.0)
    elif power == 0.5:
        for e in range(n):
            values[e] = scalar.sqrt(values[e])
    elif power != 1:
        for e in range(n):
            raised = scalar.exp_bounded(power * scalar.log_positive(values[e] + 1e-307))
            values[e] = scalar.where(values[e] > 0, raised, 0.0)


@row_loop
def fill_slopes(s: float, t: float, row: Entries, n: int) -> None:
    """Fill `pull` and `push`, weights included, from the data and the model."""
    _, x, weights, model, pull, push = row
    n = (n + _WHOLE_VECTORS - 1) & -_WHOLE_VECTORS
    if s == 1 and t == 0:
        for e in range(n):
            pull[e], push[e] = (
                weights[e] * x[e] / scalar.maximum(model[e], _LEAST_MODEL),
                weights[e],
            )
        return
    if s + t == 1:
        for e in range(n):
            pull[e] = x[e] / scalar.maximum(model[e], _LEAST_MODEL)
        if s == 0:
            for e in range(n):
                pull[e] = scalar.log_positive(pull[e] + 1e-307)
        else:
            raise_to(pull, n, s)
        for e in range(n):
            pull[e], push[e] = pull[e] * weights[e], weights[e]
        return
    for e in range(n):
        push[e] = scalar.maximum(model[e], _LEAST_MODEL)
        pull[e] = x[e] / push[e] if s == 1 else x[e]
    raise_to(push, n, s + t - 1)
    raise_to(pull, n, s)
    for e in range(n):
        push[e] *= weights[e]
        pull[e] *= push[e] if s == 1 else weights[e]


@row_loop
def fill_curvatures(s: float, t: float, row: Entries, n: int, out: Floats) -> bool:
    """Fill `out` with second derivatives, from the slopes. Say whether any is negative."""
    of_push, of_pull = (1.0, 0.0) if s == 0 else ((s + t - 1) / s, (1 - t) / s)
    model, pull, push = row.model, row.pull, row.push
    negative = 0
    for e in range(n):
        bend = (of_push * push[e] + of_pull * pull[e]) / scalar.maximum(model[e], _LEAST_MODEL)
        # An infinite curvature would pin the model at 0; the line search decides instead.
        out[e] = scalar.where((model[e] == 0) & (s + t < 2), 0.0, bend)
        negative += out[e] < 0
    return negative > 0


@row_loop
def sum_terms(term: PowerTerm, p: Floats, q: Floats, weights: Floats, n: int) -> float:
    total = 0.0
    for e in range(n):
        total += weights[e] * term_value(term, scalar, p[e], q[e])
    return total


@row_loop
def row_loss(loss: Loss, row: Entries, n: int, unlisted: float) -> float:
    """Return a row's loss. If its zeros are not listed, `unlisted` is its model's total, else 0."""
    x, weights, model = row.x, row.weights, row.model
    total = 0.0
    if loss.s == 1 and loss.t == 0:
        for e in range(n):
            logs = scalar.where(x[e] > 0, x[e] * log_ratio(scalar, x[e], model[e]), 0.0)
            total += weights[e] * scalar.maximum(logs - (x[e] - model[e]), 0.0)
    else:
        p, q = (model, x) if loss.left else (x, model)
        total = sum_terms(loss.term, p, q, weights, n)
    if unlisted > 0:
        listed = 0.0
        for e in range(n):
            listed += model[e]
        total += max(unlisted - listed, 0.0) / loss.s
    return total
