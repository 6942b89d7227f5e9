"""An index for each chunk of rows. A chunk of queries searches all, and merges their lists."""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.chunks import Chunks
from divergia.neighbors.comparison import Comparison, Points
from divergia.neighbors.inputs import Stack
from divergia.neighbors.search import Index

# Arrays [query, place], nearest first: divergences, rows and, if the rows have any, their codes.
Nearest = tuple[Any, ...]


class Edges(NamedTuple):
    """Divergences and rows, query by query and nearest first, and how many each query has."""

    values: Floats
    rows: Indices
    counts: Indices

    @property
    def owners(self) -> Indices:
        """Each edge's query."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


class _Shard(NamedTuple):
    search: Index
    first_row: int
    codes: Indices | None


class Shards:
    """Exact searches of rows in memory or in Dask. With no queries, each row searches the others.

    Attributes
    ----------
    algorithm : {"scan", "tree"}
        That of the largest chunk.
    """

    def __init__(
        self, comparison: Comparison, stack: Stack, algorithm: str, codes: Chunks | None
    ) -> None:
        self._stack, chunks = stack, stack.chunks
        self._recipe = chunks.map(_shard, comparison, algorithm, _first_rows(chunks), codes)
        self._shards = self._recipe.map(_built).keep() if stack.has_room() else self._recipe
        # This pass also checks every chunk.
        algorithms = self._shards.map(attrgetter("search.algorithm")).collect()
        self.algorithm = algorithms[np.diff(chunks.bounds).argmax()]

    def __getstate__(self) -> dict[str, Any]:
        # What the workers hold does not outlive them.
        return vars(self) | {"_shards": self._recipe}

    def precision(self, queries: Stack | None) -> Any:
        """Return the type in which to give divergences."""
        return np.promote_types(self._stack.dtype, (queries or self._stack).dtype)

    def nearest(self, queries: Stack | None, k: int, verbose: bool) -> Chunks:
        """Return the `Nearest` k of each chunk of queries, ties in order of row."""
        if queries is not None:
            return self._cross(queries, _nearest, _Least(k), k, verbose)
        found = self._cross(self._stack, _nearest, _Least(k + 1), k + 1, verbose)
        return found.map(_nearest_others, _first_rows(found))

    def within(self, queries: Stack | None, radius: float, verbose: bool) -> Chunks:
        """Return the `Edges` of each chunk of queries that are finite and at most `radius`."""
        edges = self._cross(queries or self._stack, _within, _all_edges, radius, verbose)
        return edges if queries else edges.map(_edges_to_others, _first_rows(edges))

    def _cross(self, queries: Stack, work: Any, merge: Any, limit: float, verbose: bool) -> Chunks:
        # Dask has its own ways to show progress.
        verbose = verbose and queries.chunks.in_place and self._shards.in_place
        return queries.chunks.cross(self._shards, work, merge, limit, verbose)


def _first_rows(chunks: Chunks) -> Chunks:
    return chunks.each(chunks.bounds[:-1])


def _shard(
    X: Points, comparison: Comparison, algorithm: str, first_row: int, codes: Indices | None
) -> _Shard:
    return _Shard(Index(comparison, X, algorithm), first_row, codes)


def _built(shard: _Shard) -> _Shard:
    return shard._replace(search=shard.search.built())


def _nearest(shard: _Shard, queries: Points, k: int, verbose: bool) -> Nearest:
    values, rows = shard.search.nearest(queries, min(k, shard.search.n_rows), verbose)
    codes = () if shard.codes is None else (shard.codes[rows],)
    rows += shard.first_row
    return values, rows, *codes


class _Least:
    """Merges the lists of consecutive shards, so that a stable sort keeps ties in order of row."""

    def __init__(self, k: int) -> None:
        self._k = k

    def __call__(self, parts: list[Nearest]) -> Nearest:
        joined = [np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)]
        order = np.argsort(joined[0], axis=1, kind="stable")[:, : self._k]
        return tuple(np.take_along_axis(array, order, axis=1) for array in joined)


def _nearest_others(found: Nearest, first_row: int) -> Nearest:
    count = len(found[1])
    others = found[1] != np.arange(first_row, first_row + count)[:, None]
    # Duplicates that come earlier may have crowded a row out of its own list.
    others[others.all(axis=1), -1] = False
    return tuple(array[others].reshape(count, -1) for array in found)


def _within(shard: _Shard, queries: Points, radius: float, verbose: bool) -> Edges:
    values, rows, counts = shard.search.within(queries, radius, verbose)
    rows += shard.first_row
    return Edges(values, rows, counts)


def _all_edges(parts: list[Edges]) -> Edges:
    columns = zip(*((part.values, part.rows, part.owners) for part in parts), strict=True)
    values, rows, owners = map(np.concatenate, columns)
    order = np.lexsort((values, owners))
    return Edges(values[order], rows[order], np.sum([part.counts for part in parts], axis=0))


def _edges_to_others(edges: Edges, first_row: int) -> Edges:
    owners = edges.owners
    others = edges.rows != owners + first_row
    counts = edges.counts - np.bincount(owners[~others], minlength=len(edges.counts))
    return Edges(edges.values[others], edges.rows[others], counts)
