"""How the calculus takes its arrays in, and hands its answers back."""

from typing import Any

import numpy as np

from divergia._core.arrays import Array, answer_dtype, is_tensor, namespace
from divergia._core.validation import as_floats


def in_double(value: Array, name: str) -> Array:
    """Return `value` in float64. A tensor keeps its device and its graph."""
    return value.double() if is_tensor(value) else as_floats(value, name)


def axis_last(array: Array, name: str, axis: Any) -> Array:
    """Return a view of `array` with `axis` at the end."""
    if not isinstance(axis, int | np.integer) or not -array.ndim <= axis < array.ndim:
        raise ValueError(f"{name} has shape {tuple(array.shape)}, and so no axis {axis!r}")
    return namespace(array).moveaxis(array, int(axis), -1)


def in_precision_of(result: Array, *given: Array) -> Array:
    """Cast `result` as the inputs ask."""
    xp = namespace(result)
    with np.errstate(over="ignore"):
        array = result if is_tensor(result) else np.asarray(result)
        return xp.astype(array, answer_dtype(*given), copy=False)[()]
