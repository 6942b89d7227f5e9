"""Sums over the bins of sparse rows, at a cost that grows with the bins that two rows share."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.compilation import lean_kernel
from divergia.divergences.terms import Term, term_value
from divergia.neighbors.blocks import BLOCK_ENTRIES, select
from divergia.neighbors.comparison import Comparison, Points
from divergia.neighbors.product import ROUNDING, product_for
from divergia.neighbors.shortlist import Shortlist

_GATHERED_ENTRIES = 1 << 18


class Split(NamedTuple):
    """Divergences [query, row], split at the bins whose terms are infinite.

    Attributes
    ----------
    finite : array
        The sum of the other terms, less a bound on its rounding.
    uncovered : array
        The mass that faces a zero in those bins. It is 0 just if the divergence is finite.
    rough : array of bool
        Where that rounding may exceed 1e-9 of the sum.
    """

    finite: Floats
    uncovered: Floats
    rough: Mask

    def bounds(self) -> Floats:
        """Return lower bounds on the divergences."""
        return np.where(self.uncovered > 0, math.inf, self.finite)


class SparseRows:
    """Lower bounds on `inner` for sparse rows, by a product if there is one, or else bin by bin."""

    def __init__(self, comparison: Comparison, X: Points) -> None:
        self._comparison, self._X = comparison, X
        self._product = product_for(comparison, X)
        self.cost = 10.0 * X.shape[0]

    def bounds(self, queries: Points) -> tuple[Floats, Mask]:
        """Return lower bounds [query, row], and where they may be 1e-9 short of the divergence."""
        if self._product is not None:
            return self._product.bounds(queries)
        split = self.inverted.split(queries)
        return split.bounds(), split.rough

    def shortlist(self, queries: Points, length: int, limits: Floats, alone: bool) -> Shortlist:
        """List rows below `limits`."""
        found, step = Shortlist.blank(limits, length), math.ceil(BLOCK_ENTRIES / self._X.shape[0])
        queries = sparse.csr_array(queries)
        for part in (slice(start, start + step) for start in range(0, len(limits), step)):
            select(self.bounds(queries[part])[0], 0, found.bounds[part], found.rows[part])
        return found

    @cached_property
    def inverted(self) -> "InvertedIndex":
        return InvertedIndex(self._comparison, self._X)


class InvertedIndex:
    """Sparse rows, listed by bin.

    A divergence is the sum that two rows would have if they shared no bin, corrected in each bin
    that they do share.
    """

    def __init__(self, comparison: Comparison, X: Points) -> None:
        assert comparison.termwise is not None
        self._comparison, self._termwise = comparison, comparison.termwise
        rows = sparse.csr_array(X, dtype=np.float64)
        columns = rows.tocsc()
        self._starts, self._members = (
            columns.indptr.astype(np.intp),
            columns.indices.astype(np.intp),
        )
        self._entries = columns.data
        self._rows = self._alone(self._entries, self._members, rows.shape[0], True)
        self._longest = int(np.diff(self._starts).max())
        self._n_rows = rows.shape[0]

    def _alone(
        self, entries: Floats, owners: Indices, count: int, of_rows: bool
    ) -> tuple[Floats, Floats]:
        """Return each entry's finite term against 0, mass if that is infinite, and 1 if so.

        The second array holds their sums by owner.
        """
        parts, order = np.zeros((3, len(entries))), 1 if of_rows else -1
        if self._comparison.is_infinite(*(1.0, 0.0)[::order]):
            parts[1], parts[2] = entries, 1.0
        else:
            parts[0] = self._termwise.at(*(entries, np.zeros(1))[::order])
        return parts, np.array([np.bincount(owners, part, count) for part in parts], np.float64)

    def split(self, queries: Points) -> Split:
        """Compare every row with each query, dense or sparse."""
        queries = sparse.csr_array(queries, dtype=np.float64)
        count, starts = queries.shape[0], queries.indptr.astype(np.intp)
        alone = self._alone(
            queries.data, np.repeat(np.arange(count), np.diff(starts)), count, False
        )
        n_rows = self._n_rows
        out = Split(*(np.empty((count, n_rows), kind) for kind in (float, float, bool)))
        _split(
            *self._termwise,
            (self._starts, self._members, self._entries, *self._rows),
            (starts, queries.indices.astype(np.intp), queries.data.copy(), *alone),
            np.empty(self._longest),
            np.empty((n_rows, 4)),
            *out,
        )
        return out


_Listed = tuple[Indices, Indices, Floats, Floats, Floats]


@lean_kernel
def _split(
    term: Term,
    first_turn: int,
    last_turn: int,
    rows: _Listed,
    queries: _Listed,
    shares: Floats,
    shared: Floats,
    finite: Floats,
    uncovered: Floats,
    rough: Mask,
) -> None:
    starts, members, entries, row_parts, row_sums = rows
    query_starts, bins, query_entries, query_parts, query_sums = queries
    for j in range(len(finite)):
        # For each row: the terms of the shared bins, then what those bins take from the three sums.
        for i in range(len(shared)):
            for part in range(4):
                shared[i, part] = 0.0
        for e in range(query_starts[j], query_starts[j + 1]):
            start, count = starts[bins[e]], starts[bins[e] + 1] - starts[bins[e]]
            column, y = entries[start:], query_entries[e]
            for turn in range(first_turn, last_turn + 1):
                for k in range(count):
                    p, q = scalar.where(turn, y, column[k]), scalar.where(turn, column[k], y)
                    shares[k] = term_value(term, scalar, p, q)
                for k in range(count):
                    shared[members[start + k], 0] += shares[k]
            for k in range(start, start + count):
                for part in range(3):
                    shared[members[k], part + 1] += row_parts[part, k] + query_parts[part, e]
        for i in range(len(shared)):
            apart = row_sums[0, i] + query_sums[0, j]
            bound = (shared[i, 0] + apart) * (1 - ROUNDING) - shared[i, 1]
            # A sum that overflowed says nothing.
            finite[j, i] = bound if apart < math.inf and bound > 0 else 0.0
            rough[j, i] = not 1e-3 * apart < bound < math.inf
            mass = max(row_sums[1, i] + query_sums[1, j] - shared[i, 2], 1e-300)
            uncovered[j, i] = mass if row_sums[2, i] + query_sums[2, j] > shared[i, 3] else 0.0


def listed_sparse(
    evaluate: Callable[[Floats, Floats], Floats],
    X: Points,
    Y: Points,
    rows: Indices,
    columns: Indices,
) -> Floats:
    """Return evaluate(X[rows], Y[columns]) for sparse X, over the occupied bins alone."""
    Y = sparse.csr_array(Y)
    sizes = np.diff(X.indptr)[rows] + np.diff(Y.indptr)[columns]
    # Padding decides the order of a sum. So that equal pairs tie, it depends on the pair alone.
    widths = 2 ** np.frexp(sizes)[1]
    values = np.empty(len(rows))
    for width in np.unique(widths):
        group = np.flatnonzero(widths == width)
        step = math.ceil(_GATHERED_ENTRIES / width)
        for pairs in (group[start : start + step] for start in range(0, len(group), step)):
            padded = np.zeros((2, len(pairs), width))
            _line_up(*_arrays(X), rows[pairs], *_arrays(Y), columns[pairs], padded[0], padded[1])
            values[pairs] = evaluate(padded[0], padded[1])
    return values


def _arrays(rows: Points) -> tuple[Any, Any, Any]:
    return rows.indptr, rows.indices, rows.data


@lean_kernel
def _line_up(
    starts: Indices,
    bins: Indices,
    entries: Floats,
    rows: Indices,
    other_starts: Indices,
    other_bins: Indices,
    other_entries: Floats,
    columns: Indices,
    own: Floats,
    theirs: Floats,
) -> None:
    """Write each pair's entries side by side, in the bins that either occupies."""
    for k in range(len(rows)):
        a, a_end = starts[rows[k]], starts[rows[k] + 1]
        b, b_end = other_starts[columns[k]], other_starts[columns[k] + 1]
        place = 0
        while a < a_end or b < b_end:
            first = b == b_end or (a < a_end and bins[a] <= other_bins[b])
            second = a == a_end or (b < b_end and other_bins[b] <= bins[a])
            if first:
                own[k, place], a = entries[a], a + 1
            if second:
                theirs[k, place], b = other_entries[b], b + 1
            place += 1
