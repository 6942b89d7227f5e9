"""A plan in whichever form its solver left it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, namespace, to_numpy
from divergia._core.threads import serial_blas
from divergia._core.validation import check_memory
from divergia.transport.matrices import Streamed


class Plan(ABC):
    """An n x m plan, or a batch of them, at the user's total mass."""

    shape: tuple[int, ...]

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def apply(self, values: Array, transpose: bool) -> Array:
        """Return P @ values, or P' @ values, for a matrix of values."""

    def sparse(self) -> Any:
        from scipy.sparse import coo_array

        return coo_array(to_numpy(self.dense()))

    def _blank(self) -> Floats:
        n, m = self.shape
        check_memory(8 * n * m, f"a plan of {n} x {m}", "use apply or barycentric_map instead")
        return np.zeros(self.shape)


class DensePlan(Plan):
    def __init__(self, array: Array) -> None:
        self.array, self.shape = array, tuple(array.shape)

    def dense(self) -> Array:
        return self.array

    def apply(self, values: Array, transpose: bool) -> Array:
        matrix = self.array.mT if transpose else self.array
        # BLAS threads would spin on after this quick product, against the next solve.
        with serial_blas():
            return matrix @ namespace(matrix).astype(values, matrix.dtype)


class ChunkedPlan(DensePlan):
    """A batch of plans in a Dask array."""

    def apply(self, values: Array, transpose: bool) -> Array:
        return (self.array.swapaxes(-1, -2) if transpose else self.array) @ values

    def sparse(self) -> Any:
        raise ValueError("sparse_plan would gather every plan; read plan, which is a Dask array")


class SparsePlan(Plan):
    def __init__(self, rows: Array, columns: Array, masses: Floats, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.masses, self.shape = rows, columns, masses, shape

    def dense(self) -> Floats:
        plan = self._blank()
        plan[self.rows, self.columns] = self.masses
        return plan

    def sparse(self) -> Any:
        from scipy.sparse import coo_array

        return coo_array((self.masses, (self.rows, self.columns)), shape=self.shape)

    def apply(self, values: Array, transpose: bool) -> Array:
        return (self.sparse().T if transpose else self.sparse()) @ values


class StreamedPlan(Plan):
    def __init__(self, matrix: Streamed, total: float) -> None:
        self.matrix, self.total, self.shape = matrix, total, matrix.shape[1:]

    def dense(self) -> Floats:
        plan = self._blank()

        def write(start: int, stop: int, _: int, block: Floats, sums: Floats) -> None:
            np.multiply(block, self.total, out=plan[start:stop])

        self.matrix.sweep(write, 0.5, 0)
        return plan

    def apply(self, values: Array, transpose: bool) -> Array:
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
