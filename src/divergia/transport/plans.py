"""A plan in whichever form its solver left it."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Indices, namespace, to_numpy
from divergia._core.threads import serial_blas
from divergia._core.validation import check_memory
from divergia.transport.matrices import Streamed, grid

Shape = tuple[int, ...]


class Plan(ABC):
    """An n x m plan, or a batch of them, at the user's total mass."""

    shape: Shape

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def apply(self, values: Array, transpose: bool) -> Array:
        """Return P @ values, or P' @ values, for a matrix of values."""

    def sparse(self) -> Any:
        from scipy.sparse import coo_array

        return coo_array(to_numpy(self.dense()))

    def _check_room(self) -> None:
        advice = (
            "use apply or barycentric_map instead" if len(self.shape) == 2 else "split the batch"
        )
        size = " x ".join(map(str, self.shape))
        check_memory(8 * math.prod(self.shape), f"a plan of {size}", advice)


class DensePlan(Plan):
    def __init__(self, array: Array) -> None:
        self.array, self.shape = array, tuple(array.shape)

    def dense(self) -> Array:
        return self.array

    def apply(self, values: Array, transpose: bool) -> Array:
        matrix = self.dense().mT if transpose else self.dense()
        # BLAS threads would spin on after this quick product, against the next solve.
        with serial_blas():
            return matrix @ namespace(matrix).astype(values, matrix.dtype)


class ChunkedPlan(DensePlan):
    """A batch of plans in a Dask array."""

    def apply(self, values: Array, transpose: bool) -> Array:
        return (self.array.swapaxes(-1, -2) if transpose else self.array) @ values

    def sparse(self) -> Any:
        raise ValueError("sparse_plan would gather every plan; read plan, which is a Dask array")


class EmbeddedPlan(DensePlan):
    """Plans that are 0 but in the rows and columns given, where they are `block` (B, n', m')."""

    def __init__(self, block: Array, rows: Indices, columns: Indices, shape: Shape) -> None:
        self.block, self.rows, self.columns, self.shape = block, rows, columns, shape

    @cached_property
    def array(self) -> Array:
        self._check_room()
        block, count = self.block, len(self.block)
        full = namespace(block).zeros(self.shape, dtype=block.dtype, device=block.device)
        full.reshape(count, *self.shape[-2:])[grid(count, self.rows, self.columns)] = block
        return full


class SparsePlan(Plan):
    """Plans by their positive entries, given as arrays (B, k) in which some masses may be 0."""

    def __init__(self, rows: Indices, columns: Indices, masses: Floats, shape: Shape) -> None:
        self.rows, self.columns, self.masses, self.shape = rows, columns, masses, shape

    def entries(self) -> tuple[Indices, Indices, Indices, Floats]:
        """Return each positive entry's problem, row, column and mass."""
        used = self.masses > 0
        return used.nonzero()[0], self.rows[used], self.columns[used], self.masses[used]

    def dense(self) -> Floats:
        self._check_room()
        plan, (*places, masses) = np.zeros(self.shape), self.entries()
        plan.reshape(-1, *self.shape[-2:])[*places] = masses
        return plan

    def sparse(self) -> Any:
        from scipy.sparse import coo_array

        problems, rows, columns, masses = self.entries()
        leading = np.unravel_index(problems, self.shape[:-2]) if self.shape[:-2] else ()
        return coo_array((masses, (*leading, rows, columns)), shape=self.shape)

    def apply(self, values: Array, transpose: bool) -> Array:
        if self.shape[:-2] or values.ndim > 2:
            return DensePlan(self.dense()).apply(values, transpose)
        return (self.sparse().T if transpose else self.sparse()) @ values


class StreamedPlan(Plan):
    def __init__(self, matrix: Streamed, total: float) -> None:
        self.matrix, self.total, self.shape = matrix, total, matrix.shape[1:]

    def dense(self) -> Floats:
        self._check_room()
        plan = np.empty(self.shape)

        def write(start: int, stop: int, _: int, block: Floats, sums: Floats) -> None:
            np.multiply(block, self.total, out=plan[start:stop])

        self.matrix.sweep(write, 0.5, 0)
        return plan

    def apply(self, values: Array, transpose: bool) -> Array:
        if values.ndim > 2:
            return np.stack([self.apply(matrix, transpose) for matrix in values])
        depth = values.shape[1]
        by_row = np.zeros((self.shape[0], depth))

        def multiply(start: int, stop: int, _: int, block: Floats, sums: Floats) -> None:
            if transpose:
                sums[0] += values[start:stop].T @ block
            else:
                by_row[start:stop] = block @ values

        with serial_blas():
            by_column = self.matrix.sweep(multiply, 0.1 * depth, depth * transpose)
        return self.total * (by_column[0].T if transpose else by_row)
