"""Sparse rows against queries by one sparse product, with no term to evaluate for each pair.

A power divergence or a squared distance is own(x) + D(0 : y) - <u(x), v(y)>, in charts u and v.
Where u(0) = 0, only a row's occupied bins take part.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.compilation import lean_kernel
from divergia.divergences import DuallyFlat
from divergia.geometry.frame import Frame
from divergia.neighbors.comparison import Comparison, Points, is_sparse

# A share of the magnitudes that were added up, which covers the rounding of their sum.
ROUNDING = 1e-12


def product_for(comparison: Comparison, X: Points) -> "SparseProduct | None":
    """Return the product of these sparse rows, if the divergence is one and nothing overflows."""
    inner = comparison.inner
    if not isinstance(inner, DuallyFlat) or comparison.is_infinite(0.0, 1.0):
        return None
    frame = Frame(inner, "right" if inner.symmetric else comparison.side)
    with np.errstate(all="ignore"):
        if frame.primal(np.zeros(1)).any() or frame.dual(np.zeros(1))[0] not in (0, -math.inf):
            return None
        product = SparseProduct(comparison, frame, X)
    return product if product.in_range else None


class SparseProduct:
    """Get one from `product_for`."""

    def __init__(self, comparison: Comparison, frame: Frame, X: Points) -> None:
        assert comparison.termwise is not None
        self._frame, self._termwise = frame, comparison.termwise
        self._needs_cover = comparison.is_infinite(1.0, 0.0)
        entries = X.data.astype(np.float64)
        self._charted = sparse.csr_array((frame.primal(entries), X.indices, X.indptr), X.shape)
        # own(x) follows from D(x : x) = 0.
        crossed = self._charted.data * frame.dual(entries)
        alone = self._termwise.at(np.zeros(1), entries)
        parts = crossed - alone, abs(crossed) + alone, abs(self._charted.data)
        self._own, self._sizes, self._lengths = (_row_sums(X.indptr, part) for part in parts)
        self._counts = np.diff(X.indptr).astype(np.float64)
        self.in_range = _moderate(self._charted.data) and bool(self._sizes.max() < math.inf)

    @np.errstate(all="ignore")
    def bounds(self, queries: Points) -> tuple[Floats, Mask]:
        """Return lower bounds [query, row], and where they may be 1e-9 short of the divergence."""
        entries = queries.data.astype(np.float64) if is_sparse(queries) else queries.ravel()
        charted, alone = self._frame.dual(entries), self._termwise.at(np.zeros(1), entries)
        shape = queries.shape[0], len(self._own)
        if is_sparse(queries):
            starts, products = queries.indptr.astype(np.intp), np.zeros(shape)
            _multiply(*self._columns, starts, queries.indices.astype(np.intp), charted, products)
            if self._needs_cover:
                self._mark_uncovered(queries, products)
        else:
            starts = np.arange(0, queries.size + 1, queries.shape[1])
            products = np.ascontiguousarray((self._charted @ charted.reshape(queries.shape).T).T)
        peaks, rough = np.zeros(shape[0]), np.empty(shape, bool)
        _peaks(starts, entries, charted, peaks)
        rows = self._own, self._sizes, self._lengths
        _finish(*rows, _row_sums(starts, alone), peaks, products, rough)
        return products, rough

    @cached_property
    def _columns(self) -> tuple[Indices, Indices, Floats]:
        by_bin = self._charted.tocsc()
        return by_bin.indptr.astype(np.intp), by_bin.indices.astype(np.intp), by_bin.data

    def _mark_uncovered(self, queries: Points, products: Floats) -> None:
        starts, members, entries = self._columns
        shared, asked = np.zeros(products.shape), (queries.indptr, queries.indices)
        starts_and_bins = (part.astype(np.intp) for part in asked)
        rows = starts, members, np.ones(len(entries))
        operands: Any = (*rows, *starts_and_bins, np.ones(queries.nnz), shared)
        _multiply(*operands)
        products[shared < self._counts] = -math.inf


def _moderate(entries: Floats) -> bool:
    return not len(entries) or bool(abs(entries).min() > 1e-290 and abs(entries).max() < 1e290)


def _row_sums(starts: Indices, entries: Floats) -> Floats:
    sums, filled = np.zeros(len(starts) - 1), np.flatnonzero(np.diff(starts))
    sums[filled] = np.add.reduceat(entries, starts[filled])
    return sums


@lean_kernel
def _multiply(
    starts: Indices,
    members: Indices,
    entries: Floats,
    query_starts: Indices,
    bins: Indices,
    query_entries: Floats,
    products: Floats,
) -> None:
    for j in range(len(products)):
        out = products[j]
        for e in range(query_starts[j], query_starts[j + 1]):
            factor = query_entries[e]
            for k in range(np.uintp(starts[bins[e]]), np.uintp(starts[bins[e] + 1])):
                out[np.uintp(members[k])] += factor * entries[k]


@lean_kernel
def _peaks(starts: Indices, entries: Floats, charted: Floats, peaks: Floats) -> None:
    """Find each query's largest magnitude in the chart, or +inf if one has left its range."""
    for j in range(len(peaks)):
        own, images, peak = entries[starts[j] : starts[j + 1]], charted[starts[j] :], 0.0
        for e in range(len(own)):
            size = abs(images[e])
            size = scalar.where((size < 1e-290) & (own[e] != 1), math.inf, size)
            peak = scalar.running_max(peak, scalar.where(own[e] != 0, size, 0.0))
        peaks[j] = peak


@lean_kernel
def _finish(
    own: Floats,
    sizes: Floats,
    lengths: Floats,
    alone: Floats,
    peaks: Floats,
    products: Floats,
    rough: Mask,
) -> None:
    for j in range(len(products)):
        values, flags, empty, peak = products[j], rough[j], alone[j], peaks[j]
        for i in range(len(own)):
            size = sizes[i] + empty + lengths[i] * peak + 1e-290
            bound = own[i] + empty - values[i] - ROUNDING * size
            # A sum that overflowed says nothing.
            usable = (size < math.inf) & (bound > 0)
            values[i] = bound if usable else 0.0
            flags[i] = not (usable & (bound > 1e-3 * size))
