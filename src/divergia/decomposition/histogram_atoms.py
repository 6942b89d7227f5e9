"""Dictionaries of distributions, which are factorisations with normalised factors."""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia.decomposition.estimator import warn_of_unsettled
from divergia.decomposition.factorization import Stopping, encode, factorize
from divergia.decomposition.loss import as_loss
from divergia.decomposition.multiplicative import FLOOR
from divergia.decomposition.rows import as_rows
from divergia.decomposition.starts import starting_factors
from divergia.decomposition.support import Coding

_UNWEIGHTED = np.ones((1, 1))


class Histograms:
    """Rows divided by their totals, and approximated by centres of atoms.

    The KL centre is the mixture, so the fit is KL-NMF. The Hellinger centre is the normalised
    mixture of square roots, so the fit is least squares on those.
    """

    def __init__(self, matrix: Any, hellinger: bool) -> None:
        lengths = np.diff(matrix.indptr)
        # Dividing by the largest entry first keeps the total in range.
        matrix.data /= np.repeat(matrix.max(axis=1).toarray().ravel(), lengths)
        matrix.data /= np.repeat(matrix.sum(axis=1), lengths)
        matrix.eliminate_zeros()
        self.hellinger, self.count = hellinger, matrix.shape[0]
        self.matrix = matrix.sqrt() if hellinger else matrix
        self.loss = as_loss("beta:2" if hellinger else "kl", "right")

    def start(self, rank: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
        """Return atoms and codes from which to learn."""
        if self.matrix.nnz == 0:
            raise ValueError("X is all zeros, so it holds no distribution")
        codes, table = starting_factors(
            as_rows(self.matrix, _UNWEIGHTED, self.loss), rank, None, rng
        )
        return self._as_atoms(table), _normalized(codes * self._sizes(table))

    def learn(
        self, atoms: Floats, codes: Floats | None, allowed: Mask | None, stopping: Stopping
    ) -> tuple[Floats, int, bool]:
        """Return better atoms, the iterations taken, and whether they settled."""
        rows = as_rows(self.matrix, _UNWEIGHTED, self.loss)
        codes = np.full((self.count, len(atoms)), 1 / len(atoms)) if codes is None else codes
        root = math.sqrt(rows.unit)
        start = codes / root, self._represent(atoms).T / root
        found = factorize(
            rows, self.loss, start, stopping, allowed=allowed, spherical=self.hellinger
        )
        table = found.table
        if not self.hellinger:
            # Every atom covers every bin in use, so that a code on any few has a finite loss.
            table = np.maximum(table, FLOOR * table.max(axis=1, keepdims=True))
        alive = table.sum(axis=0)[:, None] > 0
        return np.where(alive, self._as_atoms(table), atoms), found.n_iter, found.converged

    def code(self, atoms: Floats, rows: Indices, allowed: Mask | None) -> Coding:
        """Return certified codes of some rows."""
        matrix = self.matrix if len(rows) == self.count else self.matrix[rows]
        found = encode(matrix, _UNWEIGHTED, self.loss, self._represent(atoms), allowed=allowed)
        filled, totals = np.diff(matrix.indptr) > 0, found.codes.sum(axis=1)
        finite = found.losses != np.inf
        warn_of_unsettled(np.where(finite, found.residuals, 0.0))
        # With nothing in common between a datum and its atoms, any one of them is as good.
        lost = np.flatnonzero(filled & (totals == 0))
        codes = _normalized(found.codes)
        codes[lost, 0 if allowed is None else allowed[lost].argmax(axis=1)] = 1.0
        steepest = np.maximum(-found.slopes.min(axis=1), 0.0)
        outside = matrix.power(2 if self.hellinger else 1) @ ~atoms.any(axis=0)
        if self.hellinger:
            sines = np.minimum(2 * found.losses + outside, 1.0)
            cosines = np.sqrt(1 - sines)
            tilt = abs(np.vecdot(found.codes, found.slopes)) / np.where(cosines > 0, cosines, 1.0)
            # A unit vector in the cone of the atoms has weights that sum to at most sqrt(rank).
            gaps = tilt + math.sqrt(len(atoms)) * steepest
            return Coding(codes, sines / (1 + cosines), gaps, found.slopes)
        # The bound is log(max rho), where rho = 1 - slope for a code that sums to 1.
        drift = totals / np.where(totals > 0, matrix.sum(axis=1) - outside, 1.0)
        gaps = np.log1p(steepest) + np.log(np.where(totals > 0, drift, 1.0))
        losses = np.where(outside > 0, np.inf, found.losses)
        return Coding(codes, losses, np.where(finite, np.maximum(gaps, 0.0), np.inf), found.slopes)

    def _represent(self, atoms: Floats) -> Floats:
        return np.sqrt(atoms) if self.hellinger else atoms

    def _sizes(self, table: Floats) -> Array:
        return np.linalg.norm(table, 2 if self.hellinger else 1, axis=0)

    def _as_atoms(self, table: Floats) -> Array:
        return _normalized(table.T**2 if self.hellinger else table.T)


def histogram_centers(codes: Floats, atoms: Floats, hellinger: bool) -> Array:
    """Return the centre of the atoms under each code."""
    return _normalized((codes @ np.sqrt(atoms)) ** 2 if hellinger else codes @ atoms)


def _normalized(rows: Floats) -> Array:
    totals = rows.sum(axis=1, keepdims=True)
    return rows / np.where(totals > 0, totals, 1.0)
