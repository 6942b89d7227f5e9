"""One call of a manifold's operation: its checks, and the quickest route to its answer.

The routes are a fused kernel, NumPy over blocks of points on all threads, and the formula on
whole arrays, which alone serves other devices and torch's transforms.
"""

import math
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from divergia._core.arrays import Array, is_single_precision, is_tensor, namespace
from divergia._core.threads import map_blocks, serial_blas
from divergia._core.validation import check_memory
from divergia.manifolds.tracking import (
    all_finite,
    anywhere,
    is_readable,
    is_tracked,
    require_finite,
)

if TYPE_CHECKING:
    from divergia.manifolds.base import Manifold

# A block's temporaries stay in the cache, and yet NumPy spends little of its time holding the GIL.
_BLOCK_ENTRIES = 1 << 16
# NumPy is slow along a short last axis, so such rows are stored column by column.
_SHORT_ROW = 24
_TEMPORARIES = 6
_ADVICE = "work on fewer points at a time"


class Kind(Enum):
    """What an argument or an answer is."""

    POINT = auto()
    TANGENT = auto()
    AMBIENT = auto()
    NUMBER = auto()


class Operation(NamedTuple):
    """The formula `_name` of a manifold, the kinds of its arguments by name, and its answer's."""

    name: str
    takes: dict[str, Kind]
    gives: Kind


def call(manifold: "Manifold", operation: Operation, *values: Array) -> Array:
    """Check `values`, and return the operation's answer over their broadcast leading axes."""
    given = list(map(manifold._as_array, values, operation.takes))
    leading, one = _broadcast(manifold, operation, given)
    shape = leading if operation.gives is Kind.NUMBER else leading + one
    check_memory(8 * math.prod(shape), f"an answer of shape {shape}", _ADVICE)
    parameters = manifold._parameters()
    tensors = [value for value in (*given, *parameters) if is_tensor(value)]
    if manifold._entry_cost and all(map(is_readable, tensors)):
        if not tensors:
            return _on_host(manifold, operation, given, leading, shape)[()]
        if not any(map(is_tracked, tensors)):
            hosted = [array.numpy(force=True) if is_tensor(array) else array for array in given]
            answer = _on_host(manifold, operation, hosted, leading, shape)
            return namespace(*tensors).from_numpy(np.asarray(answer))
        if operation.name.endswith("dist") and not any(map(is_tracked, parameters)):
            from divergia.manifolds.distance_gradient import fused_distance

            if (answer := fused_distance(manifold, operation.name, *given)) is not None:
                return answer
    arrays = _checked(manifold, operation, given, parameters)
    check_memory(
        8 * _TEMPORARIES * math.prod(leading + one), f"working on shape {leading + one}", _ADVICE
    )
    return _evaluate(manifold, operation, arrays, shape)[()]


def alike(arrays: list[Array], *, like: list[Array], beside: tuple[Array, ...] = ()) -> list[Array]:
    """Give `arrays` the precision of `like`, and the device of any tensor here or `beside`."""
    xp = namespace(*arrays, *beside)
    dtype = xp.float32 if all(map(is_single_precision, like)) else xp.float64
    if xp is np:
        return [array.astype(dtype, copy=False) for array in arrays]
    device = next(filter(is_tensor, (*arrays, *beside))).device
    return [
        (array if is_tensor(array) else xp.asarray(np.array(array), device=device)).to(dtype)
        for array in arrays
    ]


def check_leading(own: tuple[int, ...], other: tuple[int, ...], entries: int, name: str) -> None:
    """Refuse leading axes of `name` that do not suit the points', which yield `entries` each."""
    try:
        count = math.prod(np.broadcast_shapes(own, other))
    except ValueError:
        raise ValueError(
            f"{name} must broadcast against the points' leading axes {tuple(other)}, "
            f"got {tuple(own)}"
        ) from None
    check_memory(16 * count * entries, f"{name} over {count:,} points", _ADVICE)


def _broadcast(
    manifold: "Manifold", operation: Operation, given: list[Array]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the leading axes of the answer, and the shape of one point."""
    ndim, shapes = len(manifold.shape), [tuple(array.shape) for array in given]
    whole = shapes[0]
    if shapes.count(whole) < len(shapes):
        named = dict(zip(operation.takes, shapes, strict=True))
        if any(shape[-ndim:] != whole[-ndim:] for shape in shapes):
            raise ValueError(f"points and vectors must have the same length, got shapes {named}")
        try:
            whole = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(f"the leading axes must broadcast, got shapes {named}") from None
    return whole[:-ndim], whole[-ndim:]


def _on_host(
    manifold: "Manifold",
    operation: Operation,
    given: list[Array],
    leading: tuple[int, ...],
    shape: tuple[int, ...],
) -> Array:
    if (answer := manifold._fused(operation.name, *given)) is not None:
        return answer
    one = manifold.shape
    count = max(leading, default=1)
    row_entries = math.prod(leading + one) // max(count, 1)
    row_cost = row_entries * manifold._entry_cost
    if count < 2 or count * row_cost < 1e6:
        return _evaluate(manifold, operation, _checked(manifold, operation, given), shape)
    before = (slice(None),) * leading.index(count)
    answer = np.empty(shape, np.result_type(*given))
    padded = [array[(None,) * (len(leading + one) - array.ndim)] for array in given]
    arrange = np.asfortranarray if len(one) == 1 and one[0] <= _SHORT_ROW else np.asarray

    def work(start: int, stop: int) -> None:
        step = max(1, _BLOCK_ENTRIES // row_entries)
        for low in range(start, stop, step):
            block = (*before, slice(low, min(low + step, stop)))
            parts = [arrange(x[block] if x.shape[len(before)] > 1 else x) for x in padded]
            parts = _checked(manifold, operation, parts)
            answer[block] = _evaluate(manifold, operation, parts, answer[block].shape)

    try:
        with serial_blas():
            map_blocks(work, count, row_cost)
    except ValueError as error:
        refusal = error
    else:
        return answer
    # A block would name a faulty point by its place in the block.
    _checked(manifold, operation, given)
    raise refusal


def _checked(
    manifold: "Manifold", operation: Operation, given: list[Array], beside: tuple[Array, ...] = ()
) -> list[Array]:
    """Return the arguments as arrays of one kind, or raise for the first that is at fault."""
    for (name, kind), array in zip(operation.takes.items(), given, strict=True):
        if kind is Kind.POINT:
            manifold._require_point(array, name)
        else:
            require_finite(array, name)
    arrays = alike(given, like=given, beside=beside)
    for (name, kind), array in zip(operation.takes.items(), arrays, strict=True):
        if kind is Kind.TANGENT:
            manifold._check_tangent(namespace(array), arrays[0], array, name)
    return arrays


def _evaluate(
    manifold: "Manifold", operation: Operation, arrays: list[Array], shape: tuple[int, ...]
) -> Array:
    xp = namespace(*arrays)
    breakdown: type[Exception] = xp.linalg.LinAlgError
    try:
        with np.errstate(all="ignore"):
            answer = getattr(manifold, f"_{operation.name}")(xp, *arrays)
        # Overflow and underflow can leave a point finite, and yet off the manifold.
        lands = operation.gives is Kind.POINT
        sound = not anywhere(~manifold._inside(answer)) if lands else all_finite(answer)
    except breakdown:
        sound = False
    if not sound:
        raise ValueError(
            f"{', '.join(operation.takes)}: no answer on {manifold!r} is within the range of "
            f"{arrays[0].dtype}"
        )
    if answer.shape != shape or any(answer is array for array in arrays):
        answer = xp.broadcast_to(answer, shape) * 1
    return answer
