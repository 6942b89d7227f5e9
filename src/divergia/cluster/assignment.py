"""Which centre each row belongs to.

A row that is infinitely far from every centre goes to the one that leaves least of the mass
uncovered, that is, facing a zero; among those, to the one whose other terms sum to least. This is
the limit of the ranking as the zeros are approached.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.threads import serial_blas
from divergia.cluster.screen import Screen
from divergia.neighbors.comparison import Comparison, Points, is_sparse
from divergia.neighbors.panels import Packer, packer_for
from divergia.neighbors.slices import map_slices, slices
from divergia.neighbors.sparse import InvertedIndex, SparseRows

T = TypeVar("T")

# Fewer rows than this are not worth packing.
_FEWEST_SCREENED = 256
# Masses, or sums over sparse rows, that differ by less than this share differ only by rounding.
_TIED = 1 + 1e-9
# The same for a dense block. Counts often tie exactly, and how a block rounds depends on its rows.
_TIED_DENSE = 1 + 2e-12


def screening_packer(comparison: Comparison, sample: Points, count: int) -> Packer | None:
    """Return a packer for `count` rows like these, if a screen can serve them and would pay."""
    if is_sparse(sample) or count < _FEWEST_SCREENED:
        return None
    packer = packer_for(comparison, sample)
    return packer if packer and packer.lift.exact else None


class Rows:
    """Checked rows in memory, ready to be compared with one set of centres after another."""

    def __init__(self, X: Points, comparison: Comparison, packer: Packer | None) -> None:
        self.comparison, self.X, self.count, self._packer = comparison, X, X.shape[0], packer
        self._sparse: dict[tuple[int, int], SparseRows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # The screen's layout depends on the processor, so another machine builds its own.
        return Rows, (self.X, self.comparison, self._packer)

    def __sizeof__(self) -> int:
        # Dask asks, to know when to spill.
        return self._packer.bytes_with(self.X) if self._packer else int(self.X.data.nbytes)

    def nearest(self, centers: Floats) -> tuple[Indices, Floats]:
        """Return each row's centre, the first of any that tie, and roughly its divergence."""
        if self._screen is None:
            parts = self._map(lambda part: self._nearest_exactly(part, centers), len(centers))
            labels, values = map(np.concatenate, zip(*parts, strict=True))
            return labels, values
        labels, bounds = self._screen.nearest(centers)
        bounds = self.comparison.link(bounds)
        self._settle(labels, bounds, centers)
        return labels, bounds

    def labels(self, centers: Floats) -> Indices:
        """Return the labels of `nearest` sooner, for rows that meet no other centres."""
        if (packer := self._packer) is None:
            return self.nearest(centers)[0]

        def label(part: slice) -> Indices:
            return Screen(packer, self.X[part], relative=True).nearest(centers)[0]

        # These slices' panels stay in cache.
        labels = np.concatenate(map_slices(label, slices(0, self.count, 2 * packer.depth)))
        self._settle(labels, np.empty(self.count), centers)
        return labels

    def _settle(self, labels: Indices, values: Floats, centers: Floats) -> None:
        """Compare in float64 the rows that a screen left in doubt."""
        doubtful = np.flatnonzero(labels < 0)

        def settle(part: slice) -> None:
            rows = doubtful[part]
            labels[rows], values[rows] = self._nearest_exactly(rows, centers)

        if len(doubtful):
            self._map(settle, len(centers), len(doubtful))

    def divergences(self, centers: Floats) -> Floats:
        """Return the divergences [centre, row]."""
        return np.concatenate(self._map(lambda part: self._block(part, centers), len(centers)), 1)

    def estimates(self, centers: Floats) -> Floats:
        """Return `divergences`, or quicker lower bounds that are infinite in the same places."""
        if self._screen is None:
            blocks = self._map(lambda part: self._block(part, centers, True), len(centers))
            return np.concatenate(blocks, axis=1)
        return self.comparison.link(self._screen.bounds(centers))

    def own_divergences(self, centers: Floats, labels: Indices) -> Floats:
        """Return each row's divergence from the centre of its label."""

        def own(part: slice) -> Floats:
            if is_sparse(self.X):
                return np.take_along_axis(self._block(part, centers), labels[None, part], 0).ravel()
            return self.comparison.evaluate(self.X[part], centers.take(labels[part], 0))

        if is_sparse(self.X):
            return np.concatenate(self._map(own, len(centers)))
        return np.concatenate(map_slices(own, slices(0, self.count, 16 * centers[0].size)))

    def uncovered(self, rows: Indices, centers: Floats) -> Floats:
        """Return [centre, row], the mass in bins with infinite terms; 1 if there are no bins."""
        if self.comparison.termwise is None:
            return np.ones((len(centers), len(rows)))
        X = self.X if len(rows) == self.count else self.X[rows]
        masses = np.zeros((len(rows), len(centers)))
        if self.comparison.is_infinite(1.0, 0.0):
            masses += X @ (centers == 0).T.astype(np.float64)
        if self.comparison.is_infinite(0.0, 1.0):
            masses += np.maximum(centers.sum(axis=1) - (X > 0) @ centers.T, 0.0)
        return masses.T

    @cached_property
    def _screen(self) -> Screen | None:
        return Screen(self._packer, self.X) if self._packer else None

    def _map(self, work: Callable[[slice], T], n_centers: int, count: int | None = None) -> list[T]:
        """Call `work` on slices of the rows, small enough to be compared with every centre."""
        count = self.count if count is None else count
        size = self.X.nnz // self.count // 4 if is_sparse(self.X) else self.X[0].size
        parts = slices(0, count, 4 * max(size, n_centers, 16))
        with serial_blas() if len(parts) > 1 else nullcontext():
            return map_slices(work, parts)

    def _block(self, part: slice, centers: Floats, rough_link: bool = False) -> Floats:
        """Return the divergences [centre, row]. Links of bounds will do if `rough_link`."""
        if not is_sparse(self.X):
            return self.comparison.block(self.X[part], centers)
        if (key := (part.start, part.stop)) not in self._sparse:
            self._sparse[key] = SparseRows(self.comparison, self.X[part])
        values, rough = self._sparse[key].bounds(centers)
        if self.comparison.inner is not self.comparison.divergence:
            rough, values = rough | (not rough_link), self.comparison.link(values)
        which, rows = np.nonzero(rough & (values < math.inf))
        if len(rows):
            values[which, rows] = self.comparison.listed(self.X, centers, rows + part.start, which)
        return values

    def _nearest_exactly(self, part: Any, centers: Floats) -> tuple[Indices, Floats]:
        """The part is a slice or, for dense rows, may be a list of them."""
        values = self._block(part, centers, rough_link=True)
        labels, least = _first_least(values, _TIED if is_sparse(self.X) else _TIED_DENSE)
        lost = np.flatnonzero(least == math.inf)
        if len(lost) and self.comparison.termwise is not None:
            rows = lost + part.start if isinstance(part, slice) else part[lost]
            masses = self.uncovered(rows, centers)
            labels[lost] = masses.argmin(axis=0)
            tied = (masses <= _TIED * masses.min(axis=0)).sum(axis=0) > 1
            if tied.any():
                split = InvertedIndex(self.comparison, self.X[rows[tied]]).split(centers)
                contending = split.uncovered <= _TIED * split.uncovered.min(axis=0)
                finite = np.where(contending, split.finite, math.inf)
                labels[lost[tied]] = _first_least(finite, _TIED)[0]
        return labels, least


def _first_least(values: Floats, tied: float) -> tuple[Indices, Floats]:
    least = values.min(axis=0)
    return (values / tied <= least).argmax(axis=0), least
