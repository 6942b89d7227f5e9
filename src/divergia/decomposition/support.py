"""How sparse codes are, and a cap on their number of atoms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia._core.validation import as_floats, check_nonnegative

_EXCHANGES = 4


class Sparsity(NamedTuple):
    """Three measures, each a mean over the codes.

    Attributes
    ----------
    support : float
        Weights that are not exactly 0.
    effective : float
        exp(entropy), the number of equal weights that would be as spread out.
    share_small : float
        The share of weights of at most 0.01. This is the published measure. It flatters large
        dictionaries: a uniform code on 100 atoms scores 1.
    """

    support: float
    effective: float
    share_small: float


def sparsity(codes: Array) -> Sparsity:
    """Measure codes, one a row, after dividing each by its total. Empty rows are left out.

    Examples
    --------
    >>> sparsity([[0.5, 0.5, 0.0, 0.0]])
    Sparsity(support=2.0, effective=2.0, share_small=0.5)
    """
    from scipy.special import entr

    weights = as_floats(codes, "codes")
    check_nonnegative(weights, "codes")
    if weights.ndim != 2 or not weights.any():
        raise ValueError("codes must be a matrix with some positive weight")
    weights = weights[weights.any(axis=1)]
    weights = weights / weights.sum(axis=1, keepdims=True)
    measures = (weights > 0).sum(axis=1), np.exp(entr(weights).sum(axis=1)), weights <= 0.01
    return Sparsity(*(float(measure.mean()) for measure in measures))


class Coding(NamedTuple):
    """Codes, and how good each is.

    Attributes
    ----------
    codes : (n_samples, n_components) array
    losses : (n_samples,) array
        The divergence from each datum to its reconstruction.
    gaps : (n_samples,) array
        For histograms, no code at all has a loss below losses - gaps. For SPD matrices, whose
        coding is not convex, it is the steepest slope towards any one atom: 0 if stationary.
    slopes : (n_samples, n_components) array
        How the loss changes as a code moves towards each atom, up to a positive factor.
    """

    codes: Floats
    losses: Floats
    gaps: Floats
    slopes: Floats


# Codes the data with these indices, on the atoms allowed for each.
Coder = Callable[[Indices, Mask | None], Coding]


def code_with_cap(coder: Coder, count: int, cap: int | None, hint: Mask | None = None) -> Coding:
    """Code with at most `cap` atoms each. The supports are found greedily, and solved exactly.

    The lightest atoms go first. Then the steepest outsider is tried in place of the lightest
    member, for as long as that helps. `hint` holds supports that are to be tried too.
    """
    coding = coder(np.arange(count), None)
    if cap is None:
        return coding

    def store(rows: Indices, trial: Coding, keep: Mask | slice) -> None:
        for field, values in zip(coding, trial, strict=True):
            field[rows[keep]] = values[keep]

    def improve(rows: Indices, allowed: Mask) -> Indices:
        trial = coder(rows, allowed)
        better = trial.losses < coding.losses[rows] * (1 - 1e-9)
        store(rows, trial, better)
        return rows[better]

    capped = rows = np.flatnonzero((coding.codes > 0).sum(axis=1) > cap)
    while len(rows):
        sizes = (coding.codes[rows] > 0).sum(axis=1)
        store(rows, coder(rows, _heaviest(coding.codes[rows], (sizes + cap) // 2)), slice(None))
        rows = rows[(coding.codes[rows] > 0).sum(axis=1) > cap]
    rows, rank = capped, coding.codes.shape[1]
    if len(rows) and cap == 1:
        for atom in np.eye(rank, dtype=bool):
            improve(rows, np.tile(atom, (len(rows), 1)))
        return coding
    if len(rows) and hint is not None:
        improve(rows, hint[rows])
    for _ in range(_EXCHANGES):
        if len(rows):
            members = coding.codes[rows] > 0
            outsider = np.where(members, np.inf, coding.slopes[rows]).argmin(axis=1)
            newcomer = np.arange(rank) == outsider[:, None]
            wider = coder(rows, members | newcomer).codes
            rows = improve(rows, _heaviest(wider + newcomer, np.full(len(rows), cap)))
    return coding


def _heaviest(codes: Floats, counts: Array) -> Array:
    return np.argsort(np.argsort(-codes, axis=1, kind="stable"), axis=1) < counts[:, None]
