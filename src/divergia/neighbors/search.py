"""Exact searches: shortlist by lower bounds, evaluate, and lengthen the list until it is enough."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from divergia._core.arrays import Floats, Indices, Mask
from divergia._core.progress import progress
from divergia._core.threads import map_blocks, serial_blas, thread_count
from divergia._core.validation import check_choice, check_memory
from divergia.divergences import Renyi
from divergia.neighbors.blocks import BLOCK_ENTRIES, Blocks
from divergia.neighbors.comparison import Comparison, Points, is_sparse
from divergia.neighbors.lanes import HEIGHT
from divergia.neighbors.panels import packer_for
from divergia.neighbors.scan import Scan
from divergia.neighbors.shortlist import Shortlist
from divergia.neighbors.sparse import SparseRows
from divergia.neighbors.tree import Tree

T = TypeVar("T")

ALGORITHMS = ("auto", "scan", "tree")
# A thread takes this many queries at once: enough to repay a pass over the rows.
_GROUP = 84 * HEIGHT
_FEW_QUERIES = 4 * HEIGHT
_FEW_LISTED = 1000
# With more pairs than this, a few queries first tell how large a radius's answer will be.
_UNCOUNTED_PAIRS, _COUNTED_QUERIES = 1 << 27, 12
_GROWTH = 12
# A query that float32 has not settled in this many rounds goes to float64 blocks.
_FAST_ROUNDS = 3


class Shortlister(Protocol):
    """A way to list the rows with the smallest lower bounds."""

    cost: float

    def shortlist(self, queries: Points, length: int, limits: Floats, alone: bool) -> Shortlist: ...


class Index:
    """Checked rows, ready for searches. It keeps X itself, and any thread may search it.

    Attributes
    ----------
    algorithm : {"scan", "tree"}
    """

    def __init__(self, comparison: Comparison, X: Points, algorithm: str = "auto") -> None:
        check_choice(algorithm, "algorithm", ALGORITHMS)
        if algorithm == "tree" and (comparison.termwise is None or is_sparse(X)):
            raise ValueError(
                "a tree needs dense rows and a built-in divergence that is a sum over bins, such "
                "as kl; pass algorithm='auto'"
            )
        self.comparison, self.X, self.n_rows = comparison, X, X.shape[0]
        suited = algorithm == "tree" or (algorithm == "auto" and _suits_tree(comparison, X))
        self._packer = None if is_sparse(X) else packer_for(comparison, X)
        self.algorithm = "tree" if suited and self._packer else "scan"
        self._spare = 1.0 if self._packer and not self._packer.lift.exact else 0.25

    def built(self) -> Self:
        """Do now what the first search would otherwise have to."""
        _ = self._fast
        return self

    def __getstate__(self) -> dict[str, Any]:
        # The layout depends on the processor, so another machine builds its own.
        return {key: value for key, value in vars(self).items() if key not in ("_fast", "_blocks")}

    def __sizeof__(self) -> int:
        # Dask asks, to know when to spill.
        return self._packer.bytes_with(self.X) if self._packer else int(self.X.data.nbytes)

    def nearest(self, queries: Points, k: int, verbose: bool = False) -> tuple[Floats, Indices]:
        """Return the k least divergences of each query and their rows, ties in order of row."""
        shape = (queries.shape[0], k)
        check_memory(16 * math.prod(shape), f"{k} neighbours of each query", "ask for fewer")
        values, rows = np.empty(shape), np.empty(shape, np.intp)

        def search(group: slice, alone: bool) -> None:
            self._nearest(queries[group], values[group], rows[group], alone)

        self._map_groups(search, len(values), verbose)
        return values, rows

    def within(
        self, queries: Points, radius: float, verbose: bool = False
    ) -> tuple[Floats, Indices, Indices]:
        """Return each query's finite divergences of at most `radius`, their rows, and counts."""
        count = queries.shape[0]
        if count * self.n_rows > _UNCOUNTED_PAIRS:
            few = queries[:: math.ceil(count / _COUNTED_QUERIES)]
            n_edges = self._within(few, radius, True)[2].mean() * count
            job = f"the answer for radius={radius:g}, of about {n_edges:.2g} pairs,"
            check_memory(48 * n_edges, job, "lower the radius, or pass fewer queries at once")
        groups = self._map_groups(
            lambda group, alone: self._within(queries[group], radius, alone), count, verbose
        )
        values, rows, counts = map(np.concatenate, zip(*groups, strict=True))
        return values, rows, counts

    def _map_groups(self, work: Callable[[slice, bool], T], count: int, verbose: bool) -> list[T]:
        if count < _FEW_QUERIES and not verbose:
            return [work(slice(0, count), True)]
        threads = min(thread_count(), max(1, 2 * count // _FEW_QUERIES))
        n_groups = threads * math.ceil(count / threads / _GROUP)
        cost = ((self._fast or self._blocks).cost + 2000) * count / n_groups
        with progress("searching", show=verbose, total=count) as advance, serial_blas():

            def run(start: int, stop: int) -> list[T]:
                results = []
                for g in range(start, stop):
                    group = slice(count * g // n_groups, count * (g + 1) // n_groups)
                    results.append(work(group, n_groups == 1))
                    advance(group.stop - group.start)
                return results

            return [result for block in map_blocks(run, n_groups, cost) for result in block]

    def _nearest(self, queries: Points, values: Floats, rows: Indices, alone: bool) -> None:
        count, k = values.shape
        limits, settled = np.full(count, math.inf), np.zeros(count, bool)
        length = k + 4 + int(self._spare * k)
        for part, asked, found, floors in self._rounds(queries, length, limits, settled, alone):
            exact = self._evaluate(asked, found)
            order = _ranking(exact, found.rows)[:, :k]
            each = np.arange(len(order))[:, None]
            values[part], rows[part] = exact[each, order], found.rows[each, order]
            last = values[part, -1]
            settled[part] = (floors > last) | (floors == math.inf)
            # Each round's list holds every row within its limit, or else is full.
            limits[part] = np.minimum(limits[part], last)
        if values[:, -1].max() == math.inf:
            _number_infinite(values, rows)

    def _within(
        self, queries: Points, radius: float, alone: bool
    ) -> tuple[Floats, Indices, Indices]:
        count = queries.shape[0]
        limits, settled = np.full(count, radius), np.zeros(count, bool)
        pieces = []
        for part, asked, found, floors in self._rounds(queries, 64, limits, settled, alone):
            settled[part] = done = (floors > radius) | (floors == math.inf)
            found.rows[~done[:, None] | (found.bounds > radius)] = -1
            first = (found.rows >= 0).any(axis=0).argmax() if done.any() else -1
            found = Shortlist(found.bounds[:, first:], found.rows[:, first:])
            exact = self._evaluate(asked, found)
            order, each = _ranking(exact, found.rows), np.arange(len(exact))[:, None]
            exact = exact[each, order]
            inside = (exact <= radius) & (exact < math.inf)
            owners = np.arange(count)[part].repeat(inside.sum(axis=1))
            pieces.append((found.rows[each, order][inside], exact[inside], owners))
        rows, values, owners = map(np.concatenate, zip(*pieces, strict=True))
        order = owners.argsort(kind="stable")
        return values[order], rows[order], np.bincount(owners, minlength=count)

    def _rounds(
        self, queries: Points, length: int, limits: Floats, settled: Mask, alone: bool
    ) -> Iterator[tuple[slice | Indices, Points, Shortlist, Floats]]:
        """Yield ever longer lists for the queries that the caller has not yet marked `settled`.

        With each come its places, its queries and their floors: bounds for the rows not listed,
        which are +inf if none of those is within the limit.
        """
        shortest, pending = length, np.arange(len(limits))
        for turn in range(64):
            fast = self._fast if turn < _FAST_ROUNDS else None
            if turn == _FAST_ROUNDS and self._fast is not None:
                length = shortest * _GROWTH
            length = min(length, self.n_rows + 1)
            step = math.ceil(BLOCK_ENTRIES / length)
            for start in range(0, len(pending), step):
                part = (
                    slice(None) if step >= len(pending) == len(limits) else pending[start:][:step]
                )
                asked = queries[part]
                found = self._shortlist(fast, asked, length, limits[part], alone)
                floors = np.where(found.rows[:, 0] < 0, math.inf, found.bounds[:, 0])
                yield part, asked, found, floors
            if settled.all():
                return
            pending, length = np.flatnonzero(~settled), length * _GROWTH

    def _shortlist(
        self, fast: Shortlister | None, queries: Points, length: int, limits: Floats, alone: bool
    ) -> Shortlist:
        """List rows with bounds on the divergence itself, although some ways bound its `inner`."""
        comparison, way = self.comparison, fast or self._blocks
        if comparison.inner is comparison.divergence or not (fast or is_sparse(self.X)):
            return way.shortlist(queries, length, np.nextafter(limits, math.inf), alone)
        bounds, rows = way.shortlist(queries, length, np.full_like(limits, math.inf), alone)
        if isinstance(comparison.divergence, Renyi) and comparison.divergence.alpha < 1:
            # A far pair's value is exactly the link's only if both rows sum to 1.
            bounds -= (self._excess + _excess(queries)) / (1 - comparison.divergence.alpha)
        return Shortlist(comparison.link(bounds), rows)

    def _evaluate(self, queries: Points, found: Shortlist) -> Floats:
        """Return the divergences of the rows listed, and +inf in the other places."""
        taken = found.rows >= 0
        exact = np.full(taken.shape, math.inf)
        exact[taken] = self.comparison.listed(
            self.X, queries, found.rows[taken], taken.nonzero()[0]
        )
        return exact

    @cached_property
    def _fast(self) -> Shortlister | None:
        if self._packer is None:
            return None
        if self.algorithm == "tree":
            return Tree(self.comparison, self._packer, self.X)
        return Scan(self._packer, self.X)

    @cached_property
    def _excess(self) -> float:
        return _excess(self.X)

    @cached_property
    def _blocks(self) -> Shortlister:
        return (SparseRows if is_sparse(self.X) else Blocks)(self.comparison, self.X)


def _ranking(values: Floats, rows: Indices) -> Indices:
    """Order each query's list by value, and finite ties by row."""
    if values.size < _FEW_LISTED:
        return np.lexsort((rows, values))
    # A sort that may shuffle ties is several times quicker, and ties are rare.
    order, ranked = values.argsort(axis=1), np.sort(values, axis=1)
    tied = ((ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] < math.inf)).any(axis=1)
    order[tied] = np.lexsort((rows[tied], values[tied]))
    return order


def _suits_tree(comparison: Comparison, X: Points) -> bool:
    """Say whether the rows are so many, for their bins, that a tree skips most of them."""
    return comparison.termwise is not None and math.log2(X.shape[0]) >= max(13, 7 + X.shape[1])


def _excess(points: Points) -> float:
    """Return how far from 1 a row's total can be."""
    return float(abs(points.sum(axis=1, dtype=np.float64) - 1).max()) + 1e-14


def _number_infinite(values: Floats, rows: Indices) -> None:
    """Give the infinite places of each sorted answer the first rows that it does not hold."""
    infinite, k = values == math.inf, values.shape[1]
    held = np.zeros((len(rows), k + 1), bool)
    np.put_along_axis(held, np.where(infinite, k, np.minimum(rows, k)), True, axis=1)
    free = np.argsort(held[:, :k], axis=1, kind="stable")
    rows[infinite] = free[infinite[:, ::-1]]
