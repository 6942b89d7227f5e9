"""Checks of array arguments that look at the size first, since checking the values takes room."""

from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_single_precision
from divergia._core.validation import as_floats, check_memory, check_nonnegative


def answer_type(*values: Array) -> Any:
    """Return the NumPy type of the answers, which are arrays even for tensors."""
    return np.float32 if all(map(is_single_precision, values)) else np.float64


def as_workable(values: Array, name: str, copies: int = 2) -> Floats:
    """Return `values` in float64, if there is room for this many copies."""
    array = as_floats(values, name)
    check_memory(copies * array.nbytes, f"working on {name}", "pass a part of it at a time")
    return array


def as_nonnegative(values: Array, name: str, copies: int = 2) -> Floats:
    array = as_workable(values, name, copies)
    check_nonnegative(array, name)
    return array


def check_factors(n_rows: int, n_columns: int, rank: int, advice: str) -> None:
    """Refuse a problem whose padded factors, with their sums and copies, cannot fit."""
    n_bytes = 64 * max(rank, 8) * (n_rows + n_columns + rank)
    check_memory(n_bytes, f"a {n_rows} x {n_columns} problem of rank {rank}", advice)
