"""What every distribution offers, under the names that scipy.stats uses."""

import math
import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from divergia._core.arrays import Array, is_single_precision
from divergia._core.validation import (
    as_count,
    as_floats,
    as_generator,
    check_finite,
    check_memory,
    refuse_where,
)
from divergia.distributions.blocks import Sample, block_rows, map_points, over_blocks

Shape = tuple[int, ...]

# A draw takes about this many times as long as a density.
_DRAW_COST = 4


def check_room(size: float, name: str) -> None:
    """Refuse an array that leaves no memory for the few others of its size that work needs."""
    check_memory(32.0 * size, name, "pass it in parts")


def as_parameter(value: Array, name: str, *, positive: bool = False) -> Array:
    """Return a finite float64 copy, so that later changes to `value` leave the member alone."""
    array = as_floats(value, name)
    check_room(array.size, name)
    array = np.array(array)
    # On one number, NumPy's checks would take most of a constructor's time.
    if array.ndim or not (0 if positive else -math.inf) < array.item() < math.inf:
        check_finite(array, name)
        if positive:
            refuse_where(array <= 0, array, name, "must be positive")
    array.flags.writeable = False
    return array


def as_positive(value: Array, name: str) -> Array:
    """Return a parameter that must be above zero."""
    return as_parameter(value, name, positive=True)


def is_normal(values: Array) -> Array:
    """Mark the positive floats that have all their digits."""
    return (values >= sys.float_info.min) & (values < math.inf)


def check_normal(values: Array, name: str) -> None:
    """Refuse parameters that imply a mean beyond the range of floats."""
    if values.ndim or not is_normal(values):
        refuse_where(~is_normal(values), values, name, "must lie within the range of floats")


def refuse_nan(points: Array, name: str) -> None:
    refuse_where(np.isnan(points), points.real, name, "must hold no NaN")


def in_precision_of(values: Array, given: Array) -> Array:
    """Return NumPy values in float32 if the array or tensor `given` has single precision."""
    dtype = getattr(given, "dtype", None)
    if dtype is values.dtype or not (is_single_precision(given) or "complex64" in str(dtype)):
        return values[()]
    with np.errstate(over="ignore"):
        return values.astype(np.float32)[()]


def common_shape(**shapes: Shape) -> Shape:
    """Broadcast the shapes of stacks, or name those that clash."""
    if not any(shapes.values()):
        return ()
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the stacks do not broadcast: {listed}") from None
    check_room(math.prod(shape), f"the stack of {' and '.join(shapes)}")
    return shape


class Distribution(ABC):
    """A probability distribution, or a stack of them whose parameters broadcast.

    Attributes
    ----------
    batch_shape : tuple
        The shape of the stack: () for one distribution.
    event_shape : tuple
        The shape of one outcome: () for a number.
    """

    batch_shape: Shape = ()
    event_shape: Shape = ()

    # The numbers of axes that one outcome may have.
    _event_ndims: ClassVar[Shape] = (0,)
    # What `fit` asks of each entry; it completes "samples ...".
    _sample_rule: ClassVar[str] = "must be finite"

    @abstractmethod
    def mean(self) -> Array:
        """Return the expected outcome."""

    @abstractmethod
    def var(self) -> Array:
        """Return the variance of each coordinate."""

    @abstractmethod
    def _parameters(self) -> dict[str, Any]:
        """Return the constructor's arguments."""

    @abstractmethod
    def _log_density(self, x: Array) -> Array:
        """Return the log-density at outcomes that hold no NaN."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        """Return a stack of outcomes. `stack` ends in `batch_shape`."""

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=36):
            shown = [
                f"{name}={np.array2string(np.asarray(value), separator=', ')}"
                for name, value in self._parameters().items()
            ]
        return " ".join(f"{type(self).__name__}({', '.join(shown)})".split())

    def std(self) -> Array:
        """Return the standard deviation of each coordinate."""
        return np.sqrt(self.var())

    def logpdf(self, x: Array) -> Array:
        """Return the log-density, or the log-probability if discrete. Off the support it is -inf.

        The leading axes of `x` broadcast against `batch_shape`.
        """
        points, ndim = self._outcomes(x), len(self.event_shape)

        def block(outcomes: Array) -> Array:
            if np.isnan(outcomes).any():
                refuse_nan(points, "x")
            values = self._log_density(outcomes)
            if np.isnan(values).any():
                raise ValueError(f"the density of {self!r} has no limit at one of the points of x")
            return values

        if self.batch_shape:
            stack = common_shape(x=points.shape[: points.ndim - ndim], parameters=self.batch_shape)
            check_room(math.prod(stack + self.event_shape), "the stack of x and parameters")
            with np.errstate(all="ignore"):
                values = block(points)
        else:
            values = map_points(block, points, ndim)
        return in_precision_of(values, x)

    def pdf(self, x: Array) -> Array:
        """Return the density, or the probability if discrete."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def rvs(self, size: int | Shape | None = None, random_state: Any = None) -> Array:
        """Draw outcomes, in an array of shape size + batch_shape + event_shape.

        A seed gives the same outcomes on any number of threads.
        """
        lengths = () if size is None else size if isinstance(size, tuple | list) else (size,)
        stack = tuple(as_count(length, "size", at_least=0) for length in lengths)
        row = self.batch_shape + self.event_shape
        count, width = math.prod(stack), math.prod(row)
        check_memory(8.0 * count * width, f"drawing {count} samples", "draw them in parts")
        rng = as_generator(random_state)
        with np.errstate(all="ignore"):
            if count <= block_rows(_DRAW_COST * width):
                return self._draw(rng, (count, *self.batch_shape)).reshape(stack + row)[()]
            out = np.empty((count, *row), self._draw(rng, (0, *self.batch_shape)).dtype)
        entropy = rng.integers(2**63, size=2).tolist()

        def fill(rows: slice) -> None:
            stream = np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=(rows.start,)))
            shape = (rows.stop - rows.start, *self.batch_shape)
            out[rows] = self._draw(np.random.Generator(stream), shape)

        over_blocks(fill, count, _DRAW_COST * width)
        return out.reshape(stack + row)

    @classmethod
    def _unchecked(cls, **attributes: Any) -> Self:
        member = object.__new__(cls)
        vars(member).update(attributes)
        return member

    @classmethod
    def _as_array(cls, x: Array, name: str) -> Array:
        array = as_floats(x, name)
        check_room(array.size, name)
        return array

    @staticmethod
    def _admits_samples(x: Array) -> Array:
        """Mark the entries that obey `_sample_rule`."""
        return np.isfinite(x)

    def _outcomes(self, x: Array) -> Array:
        points = self._as_array(x, "x")
        if self.event_shape and points.shape[-1:] != self.event_shape:
            raise ValueError(
                f"the last axis of x must have length {self.event_shape[0]}, "
                f"but its shape is {points.shape}"
            )
        return points

    @classmethod
    def _sample(cls, samples: Array, weights: Array | None) -> Sample:
        """Check the arguments of `fit`."""
        points = cls._as_array(samples, "samples")
        if points.ndim - 1 not in cls._event_ndims or points.size == 0:
            shapes = " or ".join(("(n,)", "(n, d)")[ndim] for ndim in cls._event_ndims)
            raise ValueError(
                f"samples of {cls.__name__} must have shape {shapes} and not be empty, "
                f"got {points.shape}"
            )

        points = np.ascontiguousarray(points)
        sample = Sample(points)
        if not cls._admits_sample(sample):
            refuse_where(~cls._admits_samples(points), points.real, "samples", cls._sample_rule)
            raise ValueError("the sum of the samples overflows; rescale them")
        return sample if weights is None else Sample.weighted(points, weights)

    @classmethod
    def _admits_sample(cls, sample: Sample) -> bool:
        """Pass valid samples quickly. On an interval, it is enough that the extremes are."""
        low, high, mean = sample.survey
        return math.isfinite(mean) and bool(cls._admits_samples(low) and cls._admits_samples(high))
