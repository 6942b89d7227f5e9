"""A user's costs and weights, checked and brought to a flat batch at unit mass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_chunked, is_single_precision
from divergia._core.validation import as_floats, check_memory, check_nonnegative
from divergia.transport.labels import Labels
from divergia.transport.matrices import Matrix

ROOT_EPSILON = {True: 2.0**-11.5, False: 2.0**-26}
# What a few operations in single precision leave in a weight, as a share of it.
_SINGLE_ROUNDING = 2.0**-20
_MOST_UNBALANCED = 1e100
# The most arrays of the cost's size that a regularised solve holds at once.
WORKING_ARRAYS = 4


@dataclass(frozen=True)
class Inputs:
    """B problems of n x m. The user's weights are `total` (B,) times `a` (B, n) and `b` (B, m).

    `leeway` (B,) is the share of a weight that the user's rounding leaves in doubt.
    `reference` is (B or 1, n, m), if there is one, and `batch` the leading axes that B flattens.
    """

    cost: Matrix
    a: Floats
    b: Floats
    total: Floats
    leeway: Floats
    reference: Floats | None
    batch: tuple[int, ...]
    labels: Labels

    def place(self, problem: int) -> str:
        """Say which problem of a batch a message is about."""
        return place(problem, self.batch)


def shaped(value: Array, name: str) -> Array:
    """Return None, or something with a shape. No array is copied, or even read."""
    return value if value is None or hasattr(value, "shape") else as_floats(value, name)


def floats_if_room(value: Array, name: str) -> Floats:
    """Return `as_floats`, but refuse at once a view or a map of more than memory holds."""
    if not is_chunked(value):
        check_memory(8 * math.prod(getattr(value, "shape", ())), name, "work on a part of it")
    return as_floats(value, name)


def batch_of(cost: Array, a: Array, b: Array, reference: Array) -> tuple[int, ...]:
    """Check the shapes of a cost and of what goes with it, and return the batch's."""
    shape = () if cost is None else tuple(cost.shape)
    if len(shape) < 2 or 0 in shape[-2:]:
        raise ValueError(f"cost must be a non-empty matrix, but has shape {shape}")
    n, m = shape[-2:]
    if reference is not None and tuple(reference.shape[-2:]) != (n, m):
        raise ValueError(
            f"reference must be {n} x {m}, as the cost is, but has shape {tuple(reference.shape)}"
        )
    return batch_shape(
        cost=shape[:-2],
        a=leading_axes(a, n, "a", "rows"),
        b=leading_axes(b, m, "b", "columns"),
        reference=() if reference is None else tuple(reference.shape[:-2]),
    )


def leading_axes(weights: Array, size: int, name: str, owner: str) -> tuple[int, ...]:
    """Return the batch axes of weights that must have shape (..., size), or be None."""
    shape = (size,) if weights is None else tuple(weights.shape)
    if shape[-1:] != (size,):
        raise ValueError(
            f"{name} needs a weight for each of the {size} {owner}, but has shape {shape}"
        )
    return shape[:-1]


def as_weights(weights: Array, size: int, name: str, owner: str) -> Floats:
    """Return checked weights of shape (..., size), uniform if None."""
    if weights is None:
        return np.full(size, 1 / size)
    array = as_floats(weights, name)
    leading_axes(array, size, name, owner)
    return _nonnegative(array, name)


def as_reference(reference: Array) -> Floats:
    if getattr(reference, "requires_grad", False):
        raise ValueError("there is no gradient in reference; pass reference.detach()")
    array = _nonnegative(as_floats(reference, "reference"), "reference")
    largest = array.max(axis=(-2, -1))
    extreme = (largest > 1e100) | ((largest > 0) & (largest < 1e-100))
    if extreme.any():
        raise ValueError(
            "reference must have its largest entry between 1e-100 and 1e100, but it is "
            f"{largest[extreme].flat[0]:g}; rescale it"
        )
    return array


def _nonnegative(array: Floats, name: str) -> Floats:
    if array.size and not (array.min() >= 0 and array.max() < math.inf):
        check_nonnegative(array, name)
    return array


def batch_shape(**leading: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the named arguments' leading axes."""
    if not any(leading.values()):
        return ()
    shapes = ", ".join(f"{name} {shape}" for name, shape in leading.items())
    try:
        batch = np.broadcast_shapes(*leading.values())
    except ValueError:
        raise ValueError(f"the leading axes are a batch and must broadcast, got {shapes}") from None
    if 0 in batch:
        raise ValueError(f"the batch is empty: the leading axes are {shapes}")
    return batch


def check_size(n_problems: int, n: int, m: int, entries: int) -> None:
    """Refuse problems of n x m that would not fit if each held this many floats."""
    if n_problems > 1:
        job, advice = f"a batch of {n_problems} problems of {n} x {m}", "split it, or use Dask"
    else:
        job, advice = f"transport between {n} and {m} bins", "give solve_sample the points instead"
    check_memory(8 * n_problems * entries, job, advice)


def flatten(array: Array, batch: tuple[int, ...], xp: Any = np) -> Array:
    """Give a matrix one leading axis: of length 1 if the batch shares it, else the batch's size."""
    if math.prod(array.shape[:-2]) > 1:
        array = xp.broadcast_to(array, (*batch, *array.shape[-2:]))
    return array.reshape(-1, *array.shape[-2:])


@np.errstate(over="ignore")
def unit_weights(
    a: Array, b: Array, n: int, m: int, batch: tuple[int, ...], relaxed: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a and b as flat batches, divided by their total; that total; and their leeway.

    Their precision decides how far the totals may differ. Weights left out are uniform at the
    other side's total.
    """
    given = a, b
    a, b = (
        np.broadcast_to(w, (*batch, w.shape[-1])).reshape(-1, w.shape[-1]) if batch else w[None]
        for w in (as_weights(a, n, "a", "rows"), as_weights(b, m, "b", "columns"))
    )
    sums = np.array([a.sum(axis=1), b.sum(axis=1)])
    if not (sums.min() > 0 and sums.max() < math.inf):
        side, problem = np.argwhere((sums == 0) | (sums == math.inf))[0]
        raise ValueError(
            f"{'ab'[side]} must have a positive, finite total, but sums to "
            f"{sums[side, problem]:g}{place(problem, batch)}"
        )
    a, b = a / sums[0, :, None], b / sums[1, :, None]
    single = any(map(is_single_precision, given))
    leeway = np.full(len(a), _SINGLE_ROUNDING * single)
    if given[0] is None or given[1] is None:
        return a, b, sums[int(given[0] is None)], leeway
    ratio = sums[1] / sums[0]
    if relaxed and ratio.min() > 1 / _MOST_UNBALANCED and ratio.max() < _MOST_UNBALANCED:
        tilt = np.sqrt(ratio)
        return a / tilt[:, None], b * tilt[:, None], sums[0] * tilt, leeway
    mismatch = np.abs(ratio - 1)
    if mismatch.max() > ROOT_EPSILON[single]:
        problem = int(mismatch.argmax())
        rule, advice = "agree", "normalise both, or pass unbalanced="
        if relaxed:
            rule, advice = f"be within a factor of {_MOST_UNBALANCED:g}", "rescale one"
        raise ValueError(
            f"the totals of a and b must {rule}, but are {sums[0, problem]:.10g} and "
            f"{sums[1, problem]:.10g}{place(problem, batch)}; {advice}"
        )
    # Making the totals agree moved every weight, perhaps across a bottleneck.
    return a, b, sums[0] * np.sqrt(ratio), leeway + mismatch


def place(problem: int, batch: tuple[int, ...]) -> str:
    return f" in problem [{', '.join(map(str, np.unravel_index(problem, batch)))}]" if batch else ""
