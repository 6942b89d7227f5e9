"""A divergence with the side on which its queries or centres stand."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia.divergences import (
    Divergence,
    Hellinger,
    JensenShannon,
    Separable,
    SquaredEuclidean,
    Symmetrized,
)
from divergia.divergences.kernels import apply_term
from divergia.divergences.power import PowerDivergence
from divergia.divergences.simplex import Linked
from divergia.divergences.terms import HellingerTerm, Term
from divergia.neighbors.slices import slices

# A NumPy stack of float32 or float64 points, or a canonical SciPy CSR array.
Points: TypeAlias = Any
# So few terms take less time than preparing a matrix product does.
_FEW_TERMS = 1 << 16


def is_sparse(points: Points) -> bool:
    """Say whether checked points are held in a sparse array."""
    return not isinstance(points, np.ndarray)


def dense(points: Points) -> Floats:
    """Return checked points as a float64 array, copying only if they are not one already."""
    return np.asarray(points.toarray() if is_sparse(points) else points, np.float64)


class Termwise(NamedTuple):
    """A sum over bins of a term that is 0 at p = q and grows as either argument moves away.

    The row is the term's first argument in turn 0, and its second in turn 1.
    """

    term: Term
    first_turn: int
    last_turn: int

    def at(self, row: Floats, query: Floats) -> Floats:
        """Return the terms of entries that broadcast."""
        turns = [(row, query), (query, row)][self.first_turn : self.last_turn + 1]
        return np.asarray(sum(apply_term(self.term, *turn) for turn in turns))


@dataclass(frozen=True)
class Comparison:
    """D(row : query) if `side` is "right", and D(query : row) if it is "left"."""

    divergence: Divergence
    side: str

    @property
    def row_argument(self) -> int:
        """Which argument of the divergence a row is, from 0."""
        return int(self.side == "left")

    @property
    def inner(self) -> Divergence:
        """The divergence on which bounds are taken, and which `link` maps to this one."""
        return self.divergence.inner if isinstance(self.divergence, Linked) else self.divergence

    def link(self, bounds: Floats) -> Floats:
        """Map lower bounds on `inner` to lower bounds on the divergence."""
        if not isinstance(self.divergence, Linked):
            return bounds
        # A link can be steep, and FisherRao's is undefined past 2.
        with np.errstate(invalid="ignore"):
            linked = self.divergence.link(np.maximum(bounds, 0.0) * (1 - 1e-12))
        return np.asarray(np.fmin(linked, math.inf))

    @cached_property
    def termwise(self) -> Termwise | None:
        """`inner` bin by bin, if it can be taken so."""
        both = isinstance(self.inner, Symmetrized)
        base = self.inner.base if isinstance(self.inner, Symmetrized) else self.inner
        if not isinstance(base, PowerDivergence | JensenShannon | SquaredEuclidean):
            return None
        assert isinstance(base, Separable)
        term = HellingerTerm() if isinstance(base, Hellinger) else base.term
        return Termwise(term, *((0, 1) if both else (self.row_argument,) * 2))

    def is_infinite(self, row: float, query: float) -> bool:
        """Say whether a bin with these entries, one 0 and one 1, makes a sum over bins infinite."""
        return self._fatal[row > query]

    @cached_property
    def _fatal(self) -> list[bool]:
        if self.termwise is None:
            return [False, False]
        return [*map(bool, self.termwise.at(*np.eye(2)[::-1]) == math.inf)]

    @np.errstate(over="ignore")
    def evaluate(self, rows: Points, queries: Points) -> Floats:
        """Return the divergences of rows and queries that broadcast, by the stable formula."""
        pair = dense(rows), dense(queries)
        return np.asarray(self.divergence.evaluate(*(pair[::-1] if self.row_argument else pair)))

    def listed(self, X: Points, queries: Points, rows: Indices, columns: Indices) -> Floats:
        """Return the divergence of each X[rows[k]] and queries[columns[k]]."""
        if is_sparse(X):
            from divergia.neighbors.sparse import listed_sparse

            return listed_sparse(self.evaluate, X, queries, rows, columns)
        values, queries = np.empty(len(rows)), dense(queries)
        # These slices stay in cache between the gathering and the formula.
        for part in slices(0, len(rows), 32 * X[0].size):
            values[part] = self.evaluate(X.take(rows[part], 0), queries.take(columns[part], 0))
        return values

    def block(self, X: Points, queries: Points) -> Floats:
        """Return [j, i], the divergence of X[i] and queries[j], on the caller's thread."""
        pair = dense(X), dense(queries)
        if self.termwise and pair[0].size * len(pair[1]) < _FEW_TERMS:
            return self.evaluate(pair[0][None], pair[1][:, None])
        pairs = self.divergence.pairs(*(pair[::-1] if self.row_argument else pair))
        values = pairs.rows(0, pairs.shape[0])
        return values if self.row_argument else values.T
