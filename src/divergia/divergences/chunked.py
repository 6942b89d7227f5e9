"""The Dask side of every divergence. Only code that has met a Dask array imports this module.

Answers are lazy. Shapes are checked at once, and entries when their chunk is computed.
"""

import math
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from divergia._core.arrays import Array, Floats, answer_dtype, is_chunked, is_tensor
from divergia._core.chunks import as_declared, with_known_shape
from divergia.divergences.base import Divergence


def lazy_values(divergence: Divergence, p: Array, q: Array) -> Array:
    """Return D(p : q), chunked as the stacks are."""
    first, second = _checked(divergence, p, "p"), _checked(divergence, q, "q")
    divergence._check_stacks(first, second)
    ndim, dtype = divergence.domain.ndim, answer_dtype(p, q)
    axes = tuple(range(max(first.ndim, second.ndim)))
    return da.blockwise(
        partial(_values, divergence, dtype),
        axes[:-ndim],
        *(first, axes[-first.ndim :], second, axes[-second.ndim :]),
        concatenate=True,
        meta=np.empty((0,) * (len(axes) - ndim), dtype),
    )


def lazy_matrix(divergence: Divergence, X: Array, Y: Array | None) -> Array:
    """Return the pairwise matrix, in blocks no larger than Dask's `array.chunk-size`."""
    first = _checked(divergence, X, "X")
    second = first if Y is None or Y is X else _checked(divergence, Y, "Y")
    divergence._check_sets(first, second)
    mirror, dtype = second is first and divergence.symmetric, answer_dtype(X, Y)
    most = dask.utils.parse_bytes(dask.config.get("array.chunk-size")) // 8
    # Blocks are square, unless one set is so short that the other may keep longer chunks.
    first, second = (
        _cut(points, max(math.isqrt(most), most // max(1, *others.chunks[0])))
        for points, others in ((first, second), (second, first))
    )
    down, across = (da.arange(points.numblocks[0], chunks=1) for points in (first, second))
    point = "kl"[: divergence.domain.ndim]
    return da.blockwise(
        partial(_block, divergence, dtype, mirror),
        "ij",
        *(first, "i" + point, second, "j" + point, down, "i", across, "j"),
        adjust_chunks={"i": first.chunks[0], "j": second.chunks[0]},
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0, 0), dtype),
    )


def _checked(divergence: Divergence, points: Array, name: str) -> Array:
    """Return valid float64 points as a Dask array, with no point split and no chunk empty."""
    if is_tensor(points):
        raise ValueError(f"{name} is a tensor, but the other argument is a Dask array")
    ndim = divergence.domain.ndim
    if not is_chunked(points):
        valid = divergence.validate(points, name)
        chunks = ("auto" if valid.size else -1,) * (valid.ndim - ndim) + (-1,) * ndim
        return da.from_array(valid, chunks, name=False)
    points = with_known_shape(points)
    divergence.domain.check_shape(points.shape, name)
    stack = (tuple(filter(None, sizes)) or (0,) for sizes in points.chunks[:-ndim])
    points = as_declared(points).rechunk((*stack, *points.shape[-ndim:]))
    meta = np.empty((0,) * points.ndim)
    return points.map_blocks(partial(_validate, divergence, name), meta=meta)


def _validate(divergence: Divergence, name: str, chunk: Array, block_info: Any = None) -> Array:
    spans = block_info[0]["array-location"][: -divergence.domain.ndim]
    place = ", ".join(f"{start}:{stop}" for start, stop in spans)
    return divergence.validate(chunk, f"{name}[{place}]" if place else name)


def _cut(points: Array, tallest: int) -> Array:
    """Split each chunk of more than `tallest` rows evenly."""
    sizes = []
    for size in points.chunks[0]:
        count = max(1, math.ceil(size / tallest))
        sizes += [size * (k + 1) // count - size * k // count for k in range(count)]
    return points.rechunk({0: tuple(sizes)})


def _values(divergence: Divergence, dtype: Any, p: Floats, q: Floats) -> Array:
    return np.asarray(divergence.evaluate(p, q), dtype)


def _block(
    divergence: Divergence, dtype: Any, mirror: bool, X: Floats, Y: Floats, i: Array, j: Array
) -> Array:
    # A block repeats the very sums of its reflection, so that the matrix is exactly symmetric.
    if mirror and i >= j:
        return divergence.matrix(X if i == j else Y, X, dtype).T
    return divergence.matrix(X, Y, dtype)
