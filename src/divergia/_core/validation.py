"""Checks made once, at the boundary. Each error names the argument and the place."""

import math
import operator
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_chunked, is_tensor, namespace, to_numpy

# Asking the system costs more than a small job does.
_ALWAYS_FITS = 1 << 28


def as_floats(value: Array, name: str) -> Floats:
    """Return `value` as a float64 NumPy array, copying only if it is not one already."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    refuse_chunked(value, name)
    if isinstance(value, np.ndarray) and value.dtype != np.float64:
        check_memory(8.0 * value.size, f"{name} in float64", "pass a part of it at a time")
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if type(value).__name__ == "MaskedArray":
        refuse_where(np.ma.getmaskarray(value), value.data, name, "must have no masked entries")
    try:
        array = to_numpy(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its entries are of type {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def refuse_chunked(value: object, name: str) -> None:
    """Refuse a Dask collection that would otherwise be gathered, unasked, into this process."""
    dask = sys.modules.get("dask.base")
    if dask is not None and dask.is_dask_collection(value):
        kind = "array" if is_chunked(value) else type(value).__name__
        raise ValueError(f"{name} is a Dask {kind}, but is needed in memory; pass {name}.compute()")


def refuse_where(faulty: Array, array: Array, name: str, rule: str) -> None:
    """Raise a ValueError that quotes `rule` and the first entry at which `faulty` holds."""
    if not faulty.any():
        return
    place = tuple(int(index) for index in np.argwhere(to_numpy(faulty))[0])
    entry = f"{name}[{', '.join(map(str, place))}]" if place else name
    found = array[place].detach() if is_tensor(array) else array[place]
    raise ValueError(f"{name} {rule}, but {entry} is {float(found):g}")


def check_finite(array: Array, name: str) -> None:
    """Refuse NaN and infinities, in a NumPy array or a tensor."""
    refuse_where(~namespace(array).isfinite(array), array, name, "must be finite")


def check_nonnegative(array: Array, name: str) -> None:
    """Refuse NaN, infinities and negative entries, in a NumPy array or a tensor."""
    valid = (array >= 0) & (array < math.inf)
    refuse_where(~valid, array, name, "must be finite and non-negative")


def as_number(
    value: Any, name: str, *, above: float | None = None, at_least: float | None = None
) -> float:
    """Return `value` as a finite float within the bound given."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be a number, got {value!r}") from None
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    if above is not None and number <= above:
        raise ValueError(f"{name} must be greater than {above:g}, got {number:g}")
    if at_least is not None and number < at_least:
        raise ValueError(f"{name} must be at least {at_least:g}, got {number:g}")
    return number


def as_count(value: Any, name: str, *, at_least: int = 1) -> int:
    """Return `value` as an integer no smaller than `at_least`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, got {value!r}") from None
    if count < at_least:
        raise ValueError(f"{name} must be at least {at_least}, got {count}")
    return count


def as_generator(random_state: Any) -> np.random.Generator:
    """Return the random numbers that a seed, a Generator, a RandomState or None stands for."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**32, size=4, dtype=np.uint32)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be a non-negative integer, a NumPy Generator or RandomState, or "
            f"None, got {random_state!r}"
        ) from None


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    """Refuse a value that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_memory(n_bytes: float, job: str, advice: str) -> None:
    """Refuse, before allocating, a job that needs more memory than is available."""
    if n_bytes < _ALWAYS_FITS:
        return
    import psutil

    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise ValueError(
            f"{job} needs {n_bytes / 1e9:.3g} GB of memory and {available / 1e9:.3g} GB is "
            f"available; {advice}"
        )
