"""Dictionaries of SPD matrices.

The codes are solved for at each evaluation, so the loss is a function of the atoms alone, which
L-BFGS lowers on the SPD manifold. That takes far fewer steps than alternating between the two.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia._core.chunks import Chunks
from divergia._core.validation import refuse_where
from divergia.decomposition.dataset import add_up
from divergia.decomposition.factorization import Stopping
from divergia.decomposition.spd_coding import (
    MatrixCodes,
    center_roots,
    code_matrices,
    with_inverses,
)
from divergia.decomposition.support import Coding, normalized
from divergia.divergences import LogDet, Symmetrized
from divergia.geometry.symmetrised import riccati
from divergia.manifolds import SPD
from divergia.optimize import Iterate, minimize

MATRIX_DIVERGENCE = Symmetrized(LogDet())
# While the atoms move, codes are solved to this share of the mean loss.
_ROUGH = 1e-2
_WINDOW = 3
# The start looks at no more matrices than this for each atom.
_SAMPLE = 100


class _Fit(NamedTuple):
    codes: Chunks
    loss: float
    atom_slopes: Floats


class Matrices:
    """SPD matrices, approximated by symmetrised-KL centres of atoms."""

    def __init__(self, stack: Chunks, n: int, name: str = "X") -> None:
        self.chunks, self.count = stack.map(_checked, name), stack.bounds[-1]
        self.n_features, self.code = n * n, _code

    def as_atoms(self) -> Floats:
        """Return the data, which are in memory, as atoms."""
        return np.asarray(self.chunks.collect()[0])

    def start(self, rank: int, rng: np.random.Generator) -> tuple[Floats, None]:
        """Return the centres of the groups that k-means++ seeds form in a sample."""
        from sklearn.cluster import kmeans_plusplus

        if rank > self.count:
            raise ValueError(f"n_components is {rank}, but there are only {self.count} matrices")
        chosen = np.sort(rng.choice(self.count, min(_SAMPLE * rank, self.count), replace=False))
        bounds = self.chunks.bounds
        groups = np.split(chosen, np.searchsorted(chosen, bounds[1:-1]))
        own = self.chunks.each([rows - first for rows, first in zip(groups, bounds, strict=False)])
        sample = self.chunks.map(np.take, own, 0).reduce(np.concatenate)
        direct, inverse = np.split(_whitened_pairs(sample, _whitening(sample)), 2, axis=1)
        # This is a cheap stand-in for the matrix logarithm.
        logs = np.arcsinh((direct - inverse) / 2)
        seeds = kmeans_plusplus(logs, rank, random_state=int(rng.integers(2**32)))[1]
        nearest = (direct @ inverse[seeds].T + inverse @ direct[seeds].T).argmin(axis=1)
        members = nearest == np.arange(rank)[:, None]
        members[np.arange(rank), seeds] = True
        return matrix_centers(1.0 * members, sample), None

    def learn(
        self, atoms: Floats, codes: Chunks | None, allowed: Chunks | None, stopping: Stopping
    ) -> tuple[Floats, int, bool]:
        """Return better atoms, the iterations taken, and whether they settled."""
        whiten = _whitening(atoms)
        pairs, atoms = self.chunks.map(_whitened_pairs, whiten), _turned(atoms, whiten)
        pairs = pairs.keep_if_room(16 * self.count * self.n_features)

        def fit(trial: Floats, start: Chunks | None, enough: float) -> _Fit:
            found = pairs.map(_rough_codes, trial, allowed, start, enough).keep()
            return _Fit(found.map(attrgetter("codes")), *found.map(_sums).reduce(add_up))

        best = fit(atoms, codes, 0.0)
        history, first = [best.loss], atoms
        if history[0] <= 1e-13 * atoms.shape[-1] * self.count:
            return _turned(atoms, np.linalg.inv(whiten)), 1, True

        def objective(trial: Floats) -> tuple[float, Floats]:
            nonlocal best
            found = best
            if not np.array_equal(trial, first):
                found = fit(trial, best.codes, _ROUGH * best.loss / self.count)
            best = found if found.loss < best.loss else best
            return found.loss / history[0], found.atom_slopes / history[0]

        def settled(iterate: Iterate) -> bool:
            history.append(iterate.fun * history[0])
            stopping.advance(1, loss=history[-1])
            # With enough atoms the loss tends to 0, so progress is measured against the start.
            drop = history[-1 - _WINDOW] - history[-1] if len(history) > _WINDOW else math.inf
            return drop <= _WINDOW * stopping.tol * history[0]

        result = minimize(
            objective,
            atoms,
            manifold=SPD(atoms.shape[-1]),
            jac=True,
            method="lbfgs",
            tol=0,
            max_iter=stopping.max_iter,
            callback=settled,
            strict=False,
        )
        learned = _turned(result.x, np.linalg.inv(whiten))
        return learned, max(result.n_iter, 1), result.n_iter < stopping.max_iter


def _checked(stack: Array, name: str) -> Array:
    matrices = MATRIX_DIVERGENCE.validate(stack, name)
    # Within this range no inverse overflows, and no ratio of two matrices does.
    beyond = abs(np.log10(matrices.diagonal(0, 1, 2))) > 140
    if beyond.any():
        rule = "must have its diagonals between 1e-140 and 1e140"
        refuse_where(
            beyond[..., None] & np.eye(matrices.shape[1], dtype=bool), matrices, name, rule
        )
    return matrices


def _rough_codes(
    pairs: Floats, atoms: Floats, allowed: Mask | None, start: Floats | None, enough: float
) -> MatrixCodes:
    return code_matrices(pairs, atoms, allowed=allowed, start=start, tol=_ROUGH, enough=enough)


def _sums(found: MatrixCodes) -> tuple[float, Floats]:
    return float(found.losses.sum()), found.atom_slopes


def _code(
    matrices: Floats, first: int, atoms: Floats, rows: Indices, allowed: Mask | None
) -> Coding:
    """Return stationary codes of some matrices of a chunk."""
    whiten = _whitening(atoms)
    pairs = _whitened_pairs(matrices[rows], whiten)
    found = code_matrices(pairs, _turned(atoms, whiten), allowed=allowed)
    if not np.isfinite(found.losses).all():
        raise ValueError(
            f"X[{rows[np.isfinite(found.losses).argmin()]}] is too far from the atoms, or too "
            "close to singular, to be coded; check its units, or shrink it"
        )
    gaps = np.maximum(-found.slopes.min(axis=1), 0.0)
    # The kernel's loss is a difference of traces, which has no digits left for a close fit.
    close = np.flatnonzero(found.losses < 1e-6)
    if len(close):
        centers = matrix_centers(found.codes[close], atoms)
        found.losses[close] = MATRIX_DIVERGENCE.evaluate(matrices[rows[close]], centers)
    return Coding(found.codes, found.losses, gaps, found.slopes)


def matrix_centers(codes: Floats, atoms: Floats) -> Array:
    """Return the centre of the atoms under each code."""
    whiten = _whitening(atoms)
    roots = center_roots(normalized(codes), _turned(atoms, whiten)) @ np.linalg.inv(whiten).T
    return roots.mT @ roots


def _whitening(matrices: Floats) -> Array:
    """Return the change of basis, which no loss notices, that centres `matrices` on I."""
    harmonic = np.linalg.inv(np.linalg.inv(matrices).mean(axis=0))
    return np.linalg.inv(np.linalg.cholesky(riccati(matrices.mean(axis=0), harmonic)))


def _whitened_pairs(matrices: Floats, whiten: Floats) -> Floats:
    return with_inverses(whiten @ matrices @ whiten.T)


def _turned(matrices: Floats, basis: Floats) -> Array:
    turned = basis @ matrices @ basis.T
    return (turned + turned.mT) / 2
