"""A batch in Dask arrays: each chunk of its first axis is solved as a batch in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import dask
import numpy as np
from dask.utils import parse_bytes

from divergia._core.arrays import Array, answer_dtype, is_chunked, is_tensor
from divergia._core.chunks import Chunks, as_chunks, as_declared, with_known_shape
from divergia.transport.engine import Start, check_start
from divergia.transport.inputs import WORKING_ARRAYS, batch_of, floats_if_room
from divergia.transport.labels import Labels
from divergia.transport.plans import ChunkedPlan
from divergia.transport.result import TransportResult
from divergia.transport.settings import Settings

# Each argument's name, and how many of its last axes belong to one problem.
_ARGUMENTS = (
    ("cost", 2),
    ("a", 1),
    ("b", 1),
    ("reference", 2),
    ("init", 1),
    ("init", 1),
    ("init", 0),
)
_FIGURES = "value", "value_linear", "divergence", "gap", "marginal_error", "reg"
_OTHER_FIGURES = {"converged": bool, "n_iter": int, "_lift": float}


@dataclass(frozen=True)
class _Job:
    """What every chunk shares."""

    solve: Callable[..., TransportResult]
    labels: Labels
    settings: Settings


def solve_chunked(
    solve: Callable[..., TransportResult],
    cost: Array,
    a: Array,
    b: Array,
    reference: Array,
    start: Start | None,
    labels: Labels,
    settings: Settings,
) -> TransportResult:
    """Map `solve`, which takes the other arguments, over the batch.

    The figures, the potentials and the plans stay on the workers, in that order, as far as there
    is room. Reading one that found none solves its chunks again.
    """
    given = cost, a, b, reference, *(start or ())
    arrays = [_prepared(x, name) for x, (name, _) in zip(given, _ARGUMENTS, strict=False)]
    batch, (n, m) = batch_of(*arrays[:4]), arrays[0].shape[-2:]
    if start is not None:
        check_start(Start(*arrays[4:]), batch, n, m)
    chunks, arguments = _cut(arrays, batch, 8 * WORKING_ARRAYS * n * m)
    job, dtype = _Job(solve, labels, replace(settings, verbose=False)), answer_dtype(*arrays[:3])

    layouts = (np.float64, len(_FIGURES) + len(_OTHER_FIGURES)), (dtype, n + m), (dtype, n, m)
    sizes = [np.dtype(kind).itemsize * math.prod((*batch, *shape)) for kind, *shape in layouts]
    n_kept = sum(map(chunks.has_room, np.cumsum(sizes)))
    sources = [chunks.map(_solve_chunk, job, n_kept, *arguments).keep()] * n_kept if n_kept else []
    if n_kept < len(layouts):
        sources += [chunks.map(_solve_chunk, job, len(layouts), *arguments)] * len(layouts)
    figures, potentials, plans = (
        sources[k].map(getitem, k).join(kind, *batch[1:], *shape)
        for k, (kind, *shape) in enumerate(layouts)
    )
    kinds: dict[str, Any] = dict.fromkeys(_FIGURES, dtype) | _OTHER_FIGURES
    return TransportResult(
        **{name: figures[..., k].astype(kind) for k, (name, kind) in enumerate(kinds.items())},
        potentials=(potentials[..., :n], potentials[..., n:]),
        _plan=ChunkedPlan(plans),
        _labels=labels,
        _dtype=dtype,
    )


def _prepared(value: Array, name: str) -> Array:
    if value is None:
        return None
    if is_chunked(value):
        return with_known_shape(value)
    if is_tensor(value):
        raise ValueError(
            f"{name} is a tensor, which cannot go with Dask arrays; pass a NumPy array"
        )
    # A chunk may be solved again after the caller has changed the array. Its precision counts.
    return floats_if_room(value, name).astype(answer_dtype(value))


def _cut(arrays: list[Array], batch: tuple[int, ...], problem_bytes: int) -> tuple[Chunks, Any]:
    """Return the batch's chunks, and each array either cut like them or whole, to be shared."""
    spanning = []
    for array, (name, own_axes) in zip(arrays, _ARGUMENTS, strict=False):
        leading = () if array is None else array.shape[: max(array.ndim - own_axes, 0)]
        spanning.append(0 < len(leading) == len(batch) and leading[:1] == batch[:1])
        if is_chunked(array) and not spanning[-1]:
            raise ValueError(
                f"{name} is a Dask array of shape {array.shape}, but only the first axis of a "
                f"batch of problems can be chunked; compute() it, and Dask will share it"
            )
    # A chunk of weights may stand for far more plans than a worker could hold.
    allowed = parse_bytes(dask.config.get("array.chunk-size"))
    most = max(1, allowed // (problem_bytes * math.prod(batch[1:])))
    leader, sizes = next(filter(is_chunked, arrays)), []
    for size in filter(None, leader.chunks[0]):
        pieces = -(-size // most)
        sizes += [(size + k) // pieces for k in range(pieces)]
    chunks = as_chunks(as_declared(leader).rechunk({0: tuple(sizes)}))
    return chunks, [
        chunks if array is leader else chunks.beside(array) if cut else array
        for array, cut in zip(arrays, spanning, strict=True)
    ]


def _solve_chunk(_: Array, job: _Job, count: int, *arrays: Array) -> tuple[Array, ...]:
    """Return the first `count` of a chunk's figures, potentials and plans."""
    start = Start._make(arrays[4:]) if arrays[4:] else None
    result = job.solve(*arrays[:4], start, job.labels, job.settings)
    figures = [getattr(result, name) for name in (*_FIGURES, *_OTHER_FIGURES)]
    packed = np.stack(figures, axis=-1, dtype=np.float64), np.concat(result.potentials, axis=-1)
    return packed[:count] if count < 3 else (*packed, result.plan)
