"""How the calculus takes its arrays in, and hands its answers back."""

import math
from typing import Any

import numpy as np

from divergia._core.arrays import Array, answer_dtype, is_single_precision, is_tensor, namespace
from divergia._core.validation import as_floats, check_memory


def as_operand(value: Array, name: str) -> Array:
    """Return `value` in the precision of its answer. A tensor keeps its device and its graph."""
    if is_tensor(value):
        if value.is_complex():
            raise ValueError(f"{name} must be an array of real numbers, got {value.dtype}")
        array = value.float() if is_single_precision(value) else value.double()
        if not array.is_cpu:
            return array
    elif type(value) is np.ndarray and value.dtype.char in "fd" and value.dtype.isnative:
        array = value
    else:
        array = as_floats(value, name)
        array = array.astype(np.float32) if is_single_precision(value) else array
    check_room(array.shape, name)
    return array


def check_room(shape: tuple[int, ...], name: str) -> None:
    """Refuse an array that leaves no memory for a contiguous copy of it and an answer."""
    check_memory(16.0 * math.prod(shape), name, "pass it in parts")


def as_rows(array: Array, name: str, axis: Any, *, may_be_empty: bool = False) -> Array:
    """Return a view of `array` with `axis` at the end."""
    if not isinstance(axis, int | np.integer) or not -array.ndim <= axis < array.ndim:
        raise ValueError(f"{name} has shape {tuple(array.shape)}, and so no axis {axis!r}")
    if array.shape[axis] == 0 and not may_be_empty:
        raise ValueError(
            f"{name} must have an entry along axis {axis}, but has shape {tuple(array.shape)}"
        )
    return array if axis == -1 else namespace(array).moveaxis(array, int(axis), -1)


def axis_back(rows: Array, axis: int) -> Array:
    """Undo `as_rows`."""
    return rows if axis == -1 else namespace(rows).moveaxis(rows, -1, int(axis))


def in_precision_of(result: Array, *given: Array) -> Array:
    """Cast `result` as the inputs ask."""
    dtype = answer_dtype(*given)
    if is_tensor(result):
        return result.to(dtype)
    if result.dtype == dtype:
        return result[()]
    with np.errstate(over="ignore"):
        return result.astype(dtype)[()]
