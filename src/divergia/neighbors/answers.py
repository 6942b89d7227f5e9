"""What a search found, in the shapes that scikit-learn gives."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from divergia._core.arrays import Array, Indices
from divergia._core.chunks import Chunks
from divergia.neighbors.shards import Edges, Nearest


def values_in(found: Nearest, dtype: Any) -> Array:
    """Return the divergences in the caller's precision."""
    if dtype == np.float64:
        return found[0]
    with np.errstate(over="ignore"):
        return found[0].astype(dtype)


def finite_edges(found: Nearest) -> Edges:
    finite = found[0] < math.inf
    return Edges(found[0][finite], found[1][finite], finite.sum(axis=1))


def rows_by_query(edges: Edges) -> Array:
    return _array_of_arrays(edges.rows, edges.counts)


def values_by_query(edges: Edges, dtype: Any) -> Array:
    return _array_of_arrays(values_in(edges, dtype), edges.counts)


def _array_of_arrays(entries: Array, counts: Indices) -> Array:
    spans = pairwise(accumulate(counts.tolist(), initial=0))
    return np.fromiter((entries[start:stop] for start, stop in spans), object, len(counts))


def graph(edges: Chunks, n_rows: int, mode: str, dtype: Any) -> Any:
    """Return a CSR array [query, row], or for queries in Dask a Dask array with such chunks."""
    joined = edges.map(_as_graph, n_rows, mode, dtype).join(dtype, n_rows)
    if edges.in_place:
        return joined
    return joined.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0), dtype=dtype))


def _as_graph(edges: Edges, n_rows: int, mode: str, dtype: Any) -> Any:
    entries = values_in(edges, dtype) if mode == "distance" else np.ones(len(edges.rows), dtype)
    shape, starts = (len(edges.counts), n_rows), np.concatenate([[0], edges.counts.cumsum()])
    # Much of scikit-learn takes only 32-bit indices.
    kind = sparse.get_index_dtype(maxval=max(len(entries), *shape))
    return sparse.csr_array((entries, edges.rows.astype(kind), starts.astype(kind)), shape=shape)
