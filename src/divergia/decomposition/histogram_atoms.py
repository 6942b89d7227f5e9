"""Dictionaries of distributions, which are factorisations with normalised factors."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from divergia._core.arrays import Array, Floats, Indices, Mask
from divergia._core.chunks import Chunks
from divergia._core.validation import refuse_where
from divergia.decomposition.coding import encode
from divergia.decomposition.dataset import UNWEIGHTED, Dataset, as_dataset
from divergia.decomposition.estimator import warn_of_unsettled
from divergia.decomposition.factorization import Stopping, factorize
from divergia.decomposition.loss import Loss, as_loss
from divergia.decomposition.multiplicative import FLOOR
from divergia.decomposition.starts import starting_factors
from divergia.decomposition.support import Coding, normalized


class Histograms:
    """Rows divided by their totals, and approximated by centres of atoms.

    The KL centre is the mixture, so the fit is KL-NMF. The Hellinger centre is the normalised
    mixture of square roots, so the fit is least squares on those.
    """

    def __init__(self, matrices: Chunks, n_bins: int, hellinger: bool) -> None:
        self.n_features, self.hellinger = n_bins, hellinger
        self.loss = as_loss("beta:2" if hellinger else "kl", "right")
        self.chunks = matrices.map(_represented, hellinger)
        self.code = partial(_code, self.loss, hellinger)

    @cached_property
    def _data(self) -> Dataset:
        return as_dataset(self.chunks, UNWEIGHTED, self.n_features, self.loss)

    def as_atoms(self) -> Floats:
        """Return the data, which are in memory, as atoms."""
        atoms = self.chunks.collect()[0].toarray() ** (2 if self.hellinger else 1)
        totals = atoms.sum(axis=1)
        refuse_where(totals == 0, totals, "components", "must each have a positive total")
        return np.asarray(atoms)

    def start(self, rank: int, rng: np.random.Generator) -> tuple[Floats, Chunks]:
        """Return atoms and codes from which to learn."""
        if self._data.n_stored == 0:
            raise ValueError("X is all zeros, so it holds no distribution")
        codes, table = starting_factors(self._data, rank, None, rng)
        sizes = np.linalg.norm(table, 2 if self.hellinger else 1, axis=0)
        return self._table_as_atoms(table), codes.map(np.multiply, sizes).map(normalized)

    def learn(
        self, atoms: Floats, codes: Chunks | None, allowed: Chunks | None, stopping: Stopping
    ) -> tuple[Floats, int, bool]:
        """Return better atoms, the iterations taken, and whether they settled."""
        assert codes is not None
        root = math.sqrt(self._data.form.unit)
        start = codes.map(np.divide, root), (np.sqrt(atoms) if self.hellinger else atoms).T / root
        found = factorize(
            self._data, self.loss, start, stopping, allowed=allowed, spherical=self.hellinger
        )
        table = found.table
        if not self.hellinger:
            # Every atom covers every bin in use, so that a code on any few has a finite loss.
            table = np.maximum(table, FLOOR * table.max(axis=1, keepdims=True))
        alive = table.sum(axis=0)[:, None] > 0
        return np.where(alive, self._table_as_atoms(table), atoms), found.n_iter, found.converged

    def _table_as_atoms(self, table: Floats) -> Array:
        return normalized(table.T**2 if self.hellinger else table.T)


def _represented(matrix: Any, hellinger: bool) -> Any:
    """Return the rows divided by their totals or, for Hellinger, the square roots of that."""
    lengths = np.diff(matrix.indptr)
    starts, lengths = matrix.indptr[:-1][lengths > 0], lengths[lengths > 0]
    # Dividing by the largest entry first keeps the total in range.
    values = matrix.data / np.repeat(np.maximum.reduceat(matrix.data, starts), lengths)
    values /= np.repeat(np.add.reduceat(values, starts), lengths)
    if hellinger:
        np.sqrt(values, out=values)
    shares = sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    if not values.all():
        shares = shares.copy()
        shares.eliminate_zeros()
    return shares


def _code(
    loss: Loss,
    hellinger: bool,
    matrix: Any,
    first: int,
    atoms: Floats,
    rows: Indices,
    allowed: Mask | None,
) -> Coding:
    """Return certified codes of some rows of a chunk."""
    matrix = matrix if len(rows) == matrix.shape[0] else matrix[rows]
    found = encode(
        matrix, UNWEIGHTED, loss, np.sqrt(atoms) if hellinger else atoms, allowed=allowed
    )
    filled, totals = np.diff(matrix.indptr) > 0, found.codes.sum(axis=1)
    finite = found.losses != np.inf
    warn_of_unsettled(np.where(finite, found.residuals, 0.0), first + rows)
    # With nothing in common between a datum and its atoms, any one of them is as good.
    lost = np.flatnonzero(filled & (totals == 0))
    codes = normalized(found.codes)
    codes[lost, 0 if allowed is None else allowed[lost].argmax(axis=1)] = 1.0
    steepest = np.maximum(-found.slopes.min(axis=1), 0.0)
    outside, uncovered = np.zeros(len(rows)), ~atoms.any(axis=0)
    if uncovered.any():
        outside = (matrix.power(2) if hellinger else matrix) @ uncovered
    if hellinger:
        sines = np.minimum(2 * found.losses + outside, 1.0)
        cosines = np.sqrt(1 - sines)
        tilt = abs(np.vecdot(found.codes, found.slopes)) / np.where(cosines > 0, cosines, 1.0)
        # A unit vector in the cone of the atoms has weights that sum to at most sqrt(rank).
        gaps = tilt + math.sqrt(len(atoms)) * steepest
        return Coding(codes, sines / (1 + cosines), gaps, found.slopes)
    # The bound is log(max rho), where rho = 1 - slope for a code that sums to 1.
    drift = totals / np.where(totals > 0, matrix @ ~uncovered, 1.0)
    gaps = np.log1p(steepest) + np.log(np.where(totals > 0, drift, 1.0))
    losses = np.where(outside > 0, np.inf, found.losses)
    return Coding(codes, losses, np.where(finite, np.maximum(gaps, 0.0), np.inf), found.slopes)


def histogram_centers(codes: Floats, atoms: Floats, hellinger: bool) -> Array:
    """Return the centre of the atoms under each code."""
    weights = normalized(codes)
    return normalized((weights @ np.sqrt(atoms)) ** 2 if hellinger else weights @ atoms)
