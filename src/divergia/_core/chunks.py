"""Rows that come in chunks, for an algorithm written as maps and small reductions.

`as_chunks` gives a Dask array one part for each chunk of rows, and anything else a single part
that is worked on at once. So one loop serves both.

Dask runs a task again when it loses a worker. Work must therefore depend on its arguments alone,
and may change them only where `Chunks.in_place` says so. A task may also run long after the call
that made it, so it gets its own copy of each NumPy array among its arguments.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np

from divergia._core.arrays import Array, is_chunked

# How many partial results one task of a reduction holds at a time.
_FAN_IN = 8
# Kept parts leave the rest of a cluster's memory to its running tasks and its user's data.
_SHARE_OF_MEMORY = 0.25


@dataclass(frozen=True)
class Chunks:
    """One value for each chunk of rows. Here there is one chunk, and it is in memory."""

    parts: tuple[Any, ...]
    # Chunk k has the rows from bounds[k] up to bounds[k + 1].
    bounds: tuple[int, ...]
    in_place: ClassVar[bool] = True

    def map(self, work: Callable[..., Any], *args: Any) -> Self:
        """Return `work(part, *args)` for each part. An argument that is a Chunks gives its own."""
        own = [arg.parts[0] if isinstance(arg, Chunks) else arg for arg in args]
        return type(self)((work(self.parts[0], *own),), self.bounds)

    def reduce(self, merge: Callable[[list[Any]], Any]) -> Any:
        """Merge neighbouring parts, always in the same order, until one is left, and fetch it."""
        return self.parts[0]

    def cross(
        self,
        other: "Chunks",
        work: Callable[..., Any],
        merge: Callable[[list[Any]], Any],
        *args: Any,
    ) -> Self:
        """Return, for each part, the merger of `work(theirs, part, *args)` over other's parts."""
        return replace(self, parts=(other.map(work, self.parts[0], *args).reduce(merge),))

    def collect(self) -> list[Any]:
        """Fetch every part. They must be small."""
        return list(self.parts)

    def keep(self) -> Self:
        """Compute the parts once, and leave them where they are, for later maps to share."""
        return self

    def keep_if_room(self, n_bytes: float) -> Self:
        """`keep` parts of this size in all, if they fit; otherwise each pass makes them anew."""
        return self.keep() if self.has_room(n_bytes) else self

    def has_room(self, n_bytes: float) -> bool:
        """Say whether parts of this size in all may be kept."""
        return True

    def only(self, chosen: Sequence[int]) -> Self:
        """Return these chunks alone, so that a map does not touch the others."""
        sizes = (self.bounds[k + 1] - self.bounds[k] for k in chosen)
        parts = tuple(self.parts[k] for k in chosen)
        return replace(self, parts=parts, bounds=(0, *accumulate(sizes)))

    def each(self, values: Sequence[Any]) -> Self:
        """Return one small value for each chunk, such as its first row or its seed."""
        return replace(self, parts=tuple(values))

    def beside(self, array: Array) -> Self:
        """Cut an array with as many rows, in memory or in Dask, at the same places."""
        return replace(self, parts=(array,))

    def join(self, dtype: Any, *trailing: int) -> Array:
        """Stack parts of shape (rows, *trailing) into one array: a lazy one, under Dask."""
        return self.parts[0]


@dataclass(frozen=True)
class _DaskChunks(Chunks):
    """Parts that are Dask tasks. Nothing runs until `reduce`, `collect` or `keep`."""

    in_place: ClassVar[bool] = False

    def map(self, work: Callable[..., Any], *args: Any) -> Self:
        from dask import delayed

        paired: list[Chunks] = [self, *(arg for arg in args if isinstance(arg, Chunks))]
        # As a node of the graph, shared data reaches each worker once, and survives any one's
        # loss, which scattered data would not.
        call = delayed(_Call(work, args), name=_unique("shared"), traverse=False)
        name, run = _unique(getattr(work, "__name__", "map")), delayed(_run)
        return replace(
            self,
            parts=tuple(
                run(call, start, *(side.parts[k] for side in paired), dask_key_name=(name, k))
                for k, start in enumerate(self.bounds[:-1])
            ),
        )

    def reduce(self, merge: Callable[[list[Any]], Any]) -> Any:
        return _merger(self.parts, merge).compute()

    def cross(
        self,
        other: Chunks,
        work: Callable[..., Any],
        merge: Callable[[list[Any]], Any],
        *args: Any,
    ) -> Self:
        if other.in_place:
            return self.map(_swapped, other.parts[0], work, *args)
        repeated = (replace(other, parts=(part,) * len(other.parts)) for part in self.parts)
        parts = (_merger(other.map(work, part, *args).parts, merge) for part in repeated)
        return replace(self, parts=tuple(parts))

    def collect(self) -> list[Any]:
        import dask

        return list(dask.compute(*self.parts))

    def keep(self) -> Self:
        import dask

        return replace(self, parts=tuple(dask.persist(*self.parts)))

    def has_room(self, n_bytes: float) -> bool:
        return bool(n_bytes <= _SHARE_OF_MEMORY * _cluster_memory())

    def each(self, values: Sequence[Any]) -> Self:
        from dask import delayed

        parts = (delayed(_frozen(value), name=_unique("each"), traverse=False) for value in values)
        return replace(self, parts=tuple(parts))

    def beside(self, array: Array) -> Self:
        if not is_chunked(array):
            return self.each([array[start:stop] for start, stop in self._spans()])
        sizes = tuple(stop - start for start, stop in self._spans())
        return replace(self, parts=_row_tasks(with_known_shape(array), sizes))

    def join(self, dtype: Any, *trailing: int) -> Array:
        import dask.array

        meta = np.empty((0,) * (1 + len(trailing)), dtype)
        return dask.array.concatenate(
            [
                dask.array.from_delayed(part, (stop - start, *trailing), meta=meta)
                for part, (start, stop) in zip(self.parts, self._spans(), strict=True)
            ]
        )

    def _spans(self) -> list[tuple[int, int]]:
        return list(zip(self.bounds, self.bounds[1:], strict=False))


def as_chunks(rows: Array) -> Chunks:
    """Cut a Dask array between its chunks of rows, or wrap whole what is in memory."""
    if not is_chunked(rows):
        return Chunks((rows,), (0, rows.shape[0]))
    rows = with_known_shape(rows)
    # Filtering leaves empty chunks behind, which no algorithm should have to meet.
    sizes = tuple(size for size in rows.chunks[0] if size) or (0,)
    return _DaskChunks(_row_tasks(rows, sizes), (0, *accumulate(sizes)))


def with_known_shape(array: Array) -> Array:
    """Count the rows of a Dask array that came from a filter or a table, at the cost of a pass."""
    # The method works in place, and the array is the caller's.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def as_declared(array: Array) -> Array:
    """Have each chunk refused, when it is read, unless it has the shape that Dask lists for it.

    Dask takes that on trust, and `map_blocks` easily makes it false. Rows would then be numbered
    wrongly, and kernels would read past their ends.
    """
    return array.map_blocks(_check_declared, meta=array)


def _check_declared(chunk: Array, block_info: Any = None) -> Array:
    spans = block_info[0]["array-location"]
    if np.shape(chunk) != (shape := tuple(int(stop - start) for start, stop in spans)):
        place = ", ".join(f"{start}:{stop}" for start, stop in spans)
        raise ValueError(
            f"the chunk at [{place}] of a Dask array should have shape {shape}, but has "
            f"{np.shape(chunk)}; declare the true chunks, or call its compute_chunk_sizes()"
        )
    return chunk


def _row_tasks(array: Array, sizes: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(as_declared(array).rechunk((sizes, *array.shape[1:])).to_delayed().ravel())


def _merger(parts: Sequence[Any], merge: Callable[[list[Any]], Any]) -> Any:
    from dask import delayed

    level = list(parts)
    while len(level) > 1:
        groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
        level = [group[0] if len(group) == 1 else delayed(merge)(group) for group in groups]
    return level[0]


def _swapped(part: Any, theirs: Any, work: Callable[..., Any], *args: Any) -> Any:
    return work(theirs, part, *args)


class _Call:
    """Work with its shared arguments, opaque to Dask, which would search them for tasks."""

    def __init__(self, work: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.work = work
        self.paired = {k for k, arg in enumerate(args) if isinstance(arg, Chunks)}
        self.args = [None if isinstance(arg, Chunks) else _frozen(arg) for arg in args]


def _frozen(value: Any) -> Any:
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


def _run(call: _Call, start: int, part: Any, *others: Any) -> Any:
    own = iter(others)
    args = [next(own) if k in call.paired else arg for k, arg in enumerate(call.args)]
    try:
        return call.work(part, *args)
    except ValueError as error:
        # The message counts rows from the start of its chunk.
        if start:
            error.args = (f"in the chunk that starts at row {start}: {error}",)
        raise


def _unique(name: str) -> str:
    return f"{name.strip('_<>')}-{uuid.uuid4().hex}"


def _cluster_memory() -> float:
    """Return the bytes that the workers may hold, or that this machine has free if it is alone."""
    import psutil
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return float(psutil.virtual_memory().available)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()  # type: ignore[union-attr]
    return float(sum(worker["memory_limit"] or 0 for worker in workers))
