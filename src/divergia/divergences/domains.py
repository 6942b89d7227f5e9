"""The sets on which divergences live, and the checks that a point belongs to one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from divergia._core.arrays import Array, is_remote, is_single_precision, is_tensor, to_numpy
from divergia._core.validation import as_floats, check_finite, check_memory, check_nonnegative

_INFINITY_BITS = np.float64(np.inf).view(np.uint64)


@dataclass(frozen=True)
class Domain:
    """A set of vectors (`ndim` 1) or of matrices (`ndim` 2).

    `check(points, name, tolerance)` raises a ValueError for a point outside it. The tolerance
    is the square root of the machine epsilon of the data as the user gave them.
    """

    name: str
    ndim: int
    check: Callable[[Array, str, float], None] = field(repr=False)

    def validate(self, value: Array, name: str) -> Array:
        """Return `value` in float64, as a tensor if it is one, or say which point is at fault."""
        if is_tensor(value) and value.is_complex():
            raise ValueError(f"{name} must be an array of real numbers, got {value.dtype}")
        if isinstance(value, np.ndarray) and 0 in value.strides:
            # A broadcast view may be far larger, written out, than the memory that it holds now.
            check_memory(8.0 * value.size, f"{name} in float64", "pass a part of it at a time")
        points = value.double() if is_tensor(value) else as_floats(value, name)
        self.check_shape(points.shape, name)
        precision = np.finfo(np.float32 if is_single_precision(value) else np.float64)
        self.check(points, name, float(precision.eps) ** 0.5)
        return points

    def check_shape(self, shape: tuple[int, ...], name: str) -> None:
        """Refuse a shape that is neither a point's nor a stack's."""
        if len(shape) < self.ndim or 0 in shape[-self.ndim :]:
            kind = "vector" if self.ndim == 1 else "matrix"
            raise ValueError(
                f"{name} must be a {kind} with at least one entry, or a stack of them, "
                f"but its shape is {tuple(shape)}"
            )


def first_fault(faulty: Array, name: str) -> tuple[tuple[int, ...], str]:
    """Return the first index at which `faulty` holds, and how to write that point of `name`."""
    place = tuple(int(index) for index in np.argwhere(to_numpy(faulty))[0])
    return place, f"{name}[{', '.join(map(str, place))}]" if place else name


def _check_real(points: Array, name: str, tolerance: float) -> None:
    if is_tensor(points) or not np.isfinite(points).all():
        check_finite(points, name)


def _check_cone(points: Array, name: str, tolerance: float) -> None:
    if is_remote(points):
        return check_nonnegative(points, name)
    # As integers, the floats from 0 up to infinity come before NaN and all the negative ones.
    entries = to_numpy(points)
    if entries.dtype != np.float64 or entries.view(np.uint64).max(initial=0) >= _INFINITY_BITS:
        check_nonnegative(points, name)


def _check_simplex(points: Array, name: str, tolerance: float) -> None:
    _check_cone(points, name, tolerance)
    # NumPy's own sum is slow on short rows, and warns of overflow.
    totals = points.sum(-1) if is_tensor(points) else np.einsum("...i->...", points)
    faulty = abs(totals - 1) > tolerance
    if faulty.any():
        place, point = first_fault(faulty, name)
        raise ValueError(
            f"{name} must hold probability vectors, but {point} sums to "
            f"{to_numpy(totals)[place]:.10g}; divide each by its total"
        )


REAL = Domain("real", 1, _check_real)
CONE = Domain("cone", 1, _check_cone)
SIMPLEX = Domain("simplex", 1, _check_simplex)
