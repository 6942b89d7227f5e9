"""Generalised maximum entropy: a Bregman projection onto the distributions with given moments."""

from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats, is_single_precision, to_numpy
from divergia._core.errors import InfeasibleError
from divergia._core.results import Result, missed
from divergia._core.validation import as_number
from divergia.distributions.base import as_parameter
from divergia.divergences import Beta
from divergia.divergences.domains import SIMPLEX
from divergia.geometry import AffineSet, project


@dataclass(frozen=True, kw_only=True, eq=False)
class MaximumEntropy(Result):
    """The answer probs = exp_q(log_q(prior) + features @ multipliers - alpha).

    Attributes
    ----------
    probs : array of shape (n,)
    multipliers : array of shape (m,)
        The derivative of `value` in each moment. If the moments alone force an outcome to
        have probability 0 it is one-sided; from q = 1 on it is then infinite, and these describe
        the other outcomes only.
    alpha : float
        The normaliser.
    value, gap : float
        The divergence from the prior, and the duality gap.
    residual : float
        The largest error in a moment, or in the total.
    """

    probs: Array
    multipliers: Floats
    alpha: float
    value: float
    gap: float
    residual: float


def maximum_entropy(
    features: Array, moments: Array, *, prior: Array = None, q: float = 1.0, strict: bool = True
) -> MaximumEntropy:
    """Minimise Beta(2 - q)(p : prior) over distributions p with p @ features = moments.

    At q = 1 that is KL(p : prior), and the answer is exponential in the features. Above 1 it has
    power-law tails, and below 1 exact zeros. For a uniform prior it is the distribution of
    greatest Tsallis entropy of order 2 - q.

    Parameters
    ----------
    features : array of shape (n, m), or (n,) for one feature
        One row for each outcome.
    moments : array of shape (m,), or a number
    prior : probability vector of length n, optional
        Uniform by default.
    strict : bool
        Raise ConvergenceError if the search does not settle. Otherwise return the point reached.

    Raises
    ------
    InfeasibleError
        If no distribution at a finite divergence has these moments.

    Examples
    --------
    >>> maximum_entropy([1, 2, 3, 4, 5, 6], 5, q=0).probs.round(3)
    array([0. , 0. , 0.1, 0.2, 0.3, 0.4])
    """
    table, targets = as_parameter(features, "features"), as_parameter(moments, "moments")
    table, targets = table[:, None] if table.ndim == 1 else table, np.atleast_1d(targets)
    if table.ndim != 2 or not len(table) or targets.shape != table.shape[1:]:
        raise ValueError(
            "features must have a row for each outcome and a column for each moment, but the "
            f"shapes are {np.shape(features)} and {targets.shape}"
        )
    count = len(table)
    start = np.full(count, 1 / count)
    if prior is not None:
        with np.errstate(over="ignore"):
            start = to_numpy(SIMPLEX.validate(prior, "prior"))
    if start.shape != (count,):
        raise ValueError(f"prior must have shape {(count,)}, one an outcome, got {start.shape}")
    # Centred features do not lean on the row of ones, however far from zero they lie.
    rows = np.ones((1 + len(targets), count))
    offsets = np.subtract(table.T, targets[:, None], out=rows[1:])
    # A constant feature meets its moment if the two differ by rounding alone.
    offsets[abs(offsets).max(1) <= 1e-15 * abs(targets)] = 0.0
    constraints = AffineSet(rows, np.eye(1, len(rows))[0])
    divergence = Beta(2 - as_number(q, "q"))
    try:
        found = project(start, onto=constraints, divergence=divergence, side="left", strict=False)
    except InfeasibleError:
        raise InfeasibleError(_why_infeasible(table, targets, start, q)) from None
    assert found.multipliers is not None
    single = is_single_precision(features) and (prior is None or is_single_precision(prior))
    result = MaximumEntropy(
        converged=found.converged,
        n_iter=found.n_iter,
        probs=found.point.astype(np.float32 if single else np.float64),
        multipliers=found.multipliers[1:],
        alpha=float(found.multipliers[1:] @ targets - found.multipliers[0]),
        value=found.value,
        gap=found.gap,
        residual=found.residual,
    )
    if not result.converged:
        return missed(
            result, strict=strict, why=f"The moments are still off by {found.residual:.3g}"
        )
    return result


def _why_infeasible(table: Floats, targets: Floats, prior: Floats, q: float) -> str:
    # From q = 1 on, an outcome that the prior excludes stays excluded.
    possible = table[prior > 0] if q >= 1 else table
    where = "" if len(possible) == len(table) else " on the outcomes that the prior allows"
    low, high = possible.min(0), possible.max(0)
    if (outside := (targets < low) | (targets > high)).any():
        k = outside.argmax()
        span = f"from {low[k]:g} to {high[k]:g}{where}"
        return f"moments[{k}] is {float(targets[k])}, but its feature runs {span}"
    if q >= 2:
        where += ", and gives none of them probability 0, as q >= 2 requires"
    return f"no distribution has all these moments{where}"
