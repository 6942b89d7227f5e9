"""How sparse codes are, and a cap on their number of atoms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask, is_chunked
from divergia._core.chunks import Chunks, as_chunks
from divergia._core.validation import as_floats
from divergia.decomposition.checks import as_nonnegative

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
    weights = codes if is_chunked(codes) else as_floats(codes, "codes")
    if weights.ndim != 2:
        raise ValueError(f"codes must be a matrix, got shape {weights.shape}")
    return sparsity_of(as_chunks(weights))


def sparsity_of(codes: Chunks) -> Sparsity:
    count, *totals = codes.map(_tally).reduce(sum)
    if count == 0:
        raise ValueError("codes must have some positive weight")
    return Sparsity(*(float(total / count) for total in totals))


def _tally(codes: Array) -> Floats:
    """Return the number of codes that are not empty, and the sum of each measure over them."""
    weights = as_nonnegative(codes, "codes", copies=4)
    weights = weights[weights.any(axis=1)]
    support = np.count_nonzero(weights)
    weights = normalized(weights)
    entropies = -np.vecdot(weights, np.log(np.where(weights > 0, weights, 1.0)))
    small = np.count_nonzero(weights <= 0.01) / max(weights.shape[1], 1)
    return np.array([len(weights), support, np.exp(entropies).sum(), small])


def normalized(rows: Floats) -> Array:
    """Divide each row by its total, unless that is 0."""
    with np.errstate(over="ignore"):
        totals = rows @ np.ones(rows.shape[1])
    if np.isinf(totals).any() and np.isfinite(rows).all():
        return normalized(np.where(np.isinf(totals)[:, None], rows * 2.0**-64, rows))
    return rows / np.where(totals > 0, totals, 1.0)[:, None]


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
