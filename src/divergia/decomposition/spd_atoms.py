"""Dictionaries of SPD matrices.

The codes are solved for at each evaluation, so the loss is a function of the atoms alone, which
L-BFGS lowers on the SPD manifold. That takes far fewer steps than alternating between the two.
"""

import math

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia.decomposition.factorization import Stopping
from divergia.decomposition.spd_coding import code_matrices, with_inverses
from divergia.decomposition.support import Coding
from divergia.divergences import LogDet, Symmetrized
from divergia.geometry.symmetrised import riccati
from divergia.manifolds import SPD
from divergia.optimize import Iterate, minimize

MATRIX_DIVERGENCE = Symmetrized(LogDet())
# While the atoms move, codes are solved to this share of the mean loss.
_ROUGH = 1e-2
_WINDOW = 3


class Matrices:
    """SPD matrices, approximated by symmetrised-KL centres of atoms."""

    def __init__(self, matrices: Floats) -> None:
        self.matrices, self.count = matrices, len(matrices)

    def start(self, rank: int, rng: np.random.RandomState) -> tuple[Floats, None]:
        """Return the centres of the groups that k-means++ seeds form."""
        from sklearn.cluster import kmeans_plusplus

        if rank > self.count:
            raise ValueError(f"n_components is {rank}, but there are only {self.count} matrices")
        whiten = _whitening(self.matrices)
        pairs = with_inverses(whiten @ self.matrices @ whiten.T)
        direct, inverse = np.split(pairs, 2, axis=1)
        # This is a cheap stand-in for the matrix logarithm.
        seeds = kmeans_plusplus(np.arcsinh((direct - inverse) / 2), rank, random_state=rng)[1]
        nearest = (direct @ inverse[seeds].T + inverse @ direct[seeds].T).argmin(axis=1)
        members = nearest == np.arange(rank)[:, None]
        members[np.arange(rank), seeds] = True
        return matrix_centers(1.0 * members, self.matrices), None

    def learn(
        self, atoms: Floats, codes: Floats | None, allowed: Mask | None, stopping: Stopping
    ) -> tuple[Floats, int, bool]:
        """Return better atoms, the iterations taken, and whether they settled."""
        whiten = _whitening(atoms)
        pairs, atoms = with_inverses(whiten @ self.matrices @ whiten.T), _turned(atoms, whiten)
        best = code_matrices(pairs, atoms, allowed=allowed, start=codes, tol=_ROUGH)
        history, first = [float(best.losses.sum())], atoms
        if history[0] <= 1e-13 * atoms.shape[-1] * self.count:
            return _turned(atoms, np.linalg.inv(whiten)), 1, True

        def objective(trial: Floats) -> tuple[float, Floats]:
            nonlocal best
            found = best
            if not np.array_equal(trial, first):
                enough = _ROUGH * best.losses.mean()
                found = code_matrices(
                    pairs, trial, allowed=allowed, start=best.codes, tol=_ROUGH, enough=enough
                )
            best = found if found.losses.sum() < best.losses.sum() else best
            return found.losses.sum() / history[0], found.atom_slopes / history[0]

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

    def code(self, atoms: Floats, rows: Indices, allowed: Mask | None) -> Coding:
        """Return stationary codes of some matrices."""
        whiten = _whitening(atoms)
        pairs = with_inverses(whiten @ self.matrices[rows] @ whiten.T)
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
            found.losses[close] = MATRIX_DIVERGENCE.evaluate(self.matrices[rows[close]], centers)
        return Coding(found.codes, found.losses, gaps, found.slopes)


def matrix_centers(codes: Floats, atoms: Floats) -> Array:
    """Return the centre of the atoms under each code."""
    weights = codes / codes.sum(axis=1, keepdims=True)
    right, inverse = (np.tensordot(weights, side, 1) for side in (atoms, np.linalg.inv(atoms)))
    return riccati(right, np.linalg.inv(inverse))


def _whitening(matrices: Floats) -> Array:
    """Return the change of basis, which no loss notices, that centres `matrices` on I."""
    return np.linalg.inv(
        np.linalg.cholesky(matrix_centers(np.ones((1, len(matrices))), matrices)[0])
    )


def _turned(matrices: Floats, basis: Floats) -> Array:
    turned = basis @ matrices @ basis.T
    return (turned + turned.mT) / 2
