"""Sears' half-step of a regularised factorisation, with its dual solution and duality gap."""

from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.results import Result, missed
from divergia._core.validation import (
    as_count,
    as_number,
    check_nonnegative,
    refuse_where,
)
from divergia.decomposition.checks import answer_type, as_nonnegative, as_workable, check_factors
from divergia.decomposition.coding import encode
from divergia.decomposition.compression import compress
from divergia.decomposition.dataset import UNWEIGHTED
from divergia.decomposition.loss import as_loss
from divergia.decomposition.priors import Prior, check_prior
from divergia.divergences import Beta, Divergence, as_divergence


@dataclass(frozen=True, kw_only=True, eq=False)
class HalfStep(Result):
    """The best factor, and the proof.

    Attributes
    ----------
    factor : (n, k) array
    value : float
        The penalised loss of `factor`.
    dual : (n, m) array
        Y = log_p(D) - log_p(factor @ C). `recover_factor` turns it back into the factor.
    gap : float
        `value` less the dual objective at Y, so no factor does better than value - gap.
    """

    factor: Array
    value: float
    dual: Array
    gap: float


def half_step(
    D: Array,
    C: Array,
    *,
    prior: Prior,
    divergence: Divergence | str = "kl",
    tol: float = 1e-9,
    max_iter: int = 200,
    strict: bool = True,
) -> HalfStep:
    """Minimise Beta(2 - p)(B C : D) + prior(B) over B >= 0, which is strictly convex.

    The model is the first argument, so a loss with beta <= 1 needs D > 0. For the components of
    X ~ W H, transpose: `half_step(X.T, W.T, ...).factor.T`.

    Parameters
    ----------
    D : (n, m) array
    C : (k, m) array
    prior : Prior
    divergence : a beta divergence, or its name
    tol : float
        The gap to reach, as a share of the value.
    max_iter : int
        The most Newton steps for a row.
    strict : bool
        Raise ConvergenceError if `tol` is missed. Otherwise return the factor reached.

    Examples
    --------
    >>> step = half_step([[4.0]], [[1.0]], prior=Prior(2.0))
    >>> round(step.factor.item() ** 3, 9), step.gap < 1e-15
    (4.0, True)

    References
    ----------
    Sears, "Generalized Maximum Entropy, Convexity, and Machine Learning", 2008.
    """
    beta = as_divergence(divergence)
    if not isinstance(beta, Beta):
        raise ValueError(f"half_step needs kl, itakura-saito or beta:BETA, not {beta!r}")
    check_prior(prior)
    tol, max_iter = as_number(tol, "tol", above=0), as_count(max_iter, "max_iter")
    data, basis = _matrices(D, C, "D")
    check_nonnegative(data, "D")
    if beta.beta <= 1:
        rule = "must be positive, or this loss is infinite (choose beta > 1, or add a constant)"
        refuse_where(data == 0, data, "D", rule)
    loss, dtype = as_loss(beta, "left"), answer_type(D, C)
    found = encode(
        compress(data),
        UNWEIGHTED,
        loss,
        basis,
        prior=prior,
        tol=1e-11,
        max_iter=max_iter,
        dtype=dtype,
    )
    factor, generator = found.codes, Beta(2 - prior.index)
    model, target = factor @ basis, prior.spread(factor.shape)
    penalty = generator.evaluate(factor, target).sum()
    value = float(beta.evaluate(model, data).sum() + prior.strength * penalty)
    if not np.isfinite(value):
        raise ValueError("the loss is infinite for every factor: no component covers some entry")
    dual = beta.grad(data) - beta.grad(model)
    # This dual makes the loss's Fenchel-Young gap vanish, which leaves the prior's: a sum of
    # non-negative terms, where the difference of the two objectives would cancel.
    slopes = _dual_slopes(_finite(dual) @ basis.T / prior.strength, prior)
    recovered = generator.grad_inverse(slopes)
    gap = np.inf
    if np.isfinite(recovered).all():
        clipped = (recovered == 0) & (factor > 0)
        beyond = factor[clipped] @ (generator.grad(recovered[clipped]) - slopes[clipped])
        gap = float(prior.strength * (generator.evaluate(factor, recovered).sum() + beyond))
    # A perfect fit has no value to measure against, only the rounding of the data.
    converged = bool(gap <= tol * max(value, 1e-12 * (data**beta.beta).sum()))
    result = HalfStep(
        converged=converged,
        n_iter=int(found.n_iter.max()),
        factor=factor.astype(dtype),
        value=value,
        dual=dual.astype(dtype),
        gap=gap,
    )
    why = f"The half-step stopped at a gap of {gap:.3g}, for a value of {value:.6g}"
    return result if converged else missed(result, strict=strict, why=why)


@np.errstate(over="ignore", invalid="ignore")
def recover_factor(Y: Array, C: Array, *, prior: Prior) -> Array:
    """Return exp_q(log_q(target) + Y C' / strength), the factor that a dual solution stands for.

    Examples
    --------
    >>> recover_factor([[2.0], [-6.0]], [[1.0]], prior=Prior(2.0, index=0))
    array([[2.],
           [0.]])
    """
    check_prior(prior)
    dual, basis = _matrices(Y, C, "Y")
    if not np.isfinite(dual).all():
        refuse_where(np.isnan(dual), dual, "Y", "must hold no NaN")
        free = (prior.spread((len(dual), len(basis))) > 0) | (prior.index < 1)
        refuse_where(
            np.isinf(dual) & (free @ basis > 0),
            dual,
            "Y",
            "must be finite where B C may be positive",
        )
        dual = _finite(dual)
    pulls = dual @ basis.T / prior.strength
    if not np.isfinite(pulls).all():
        raise ValueError("Y C' / strength is beyond the range of float64; rescale Y or C")
    factor = Beta(2 - prior.index).grad_inverse(_dual_slopes(pulls, prior))
    return factor.astype(answer_type(Y, C), copy=False)


def _finite(dual: Floats) -> Floats:
    # Y is infinite only where the model must be 0, and so meets only zeros of C or of the target.
    return np.where(np.isinf(dual), 0.0, dual)


def _dual_slopes(pulls: Floats, prior: Prior) -> Array:
    """Return log_q(target) + pulls, up to the constant that `Beta.grad` leaves out."""
    return Beta(2 - prior.index).grad(prior.rows(pulls.shape)) + pulls


def _matrices(first: Array, C: Array, name: str) -> tuple[Floats, Floats]:
    matrix, basis = as_workable(first, name, copies=8), as_nonnegative(C, "C")
    shapes = matrix.shape, basis.shape
    if any(len(shape) != 2 or 0 in shape for shape in shapes) or shapes[0][1] != shapes[1][1]:
        raise ValueError(f"{name} and C must have shapes (n, m) and (k, m), got {shapes}")
    check_factors(len(matrix), matrix.shape[1], len(basis), "use fewer rows")
    return matrix, basis
