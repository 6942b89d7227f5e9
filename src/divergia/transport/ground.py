"""The ground cost between points: a divergence, or a distance made from one."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_remote, is_tensor, namespace, to_numpy
from divergia._core.validation import check_memory
from divergia.divergences import Divergence, SquaredEuclidean, as_divergence
from divergia.divergences.pairs import Pairs
from divergia.transport.inputs import batch_shape, floats_if_room
from divergia.transport.matrices import Streamed


@dataclass(frozen=True)
class Ground:
    """C(x, y) = D(x : y), or its square root; for the cosine, between points put on a sphere."""

    divergence: Divergence
    root: bool = False
    cosine: bool = False

    @property
    def ndim(self) -> int:
        """The number of axes of one point."""
        return int(self.divergence.domain.ndim)

    @property
    def quadratic(self) -> bool:
        return isinstance(self.divergence, SquaredEuclidean) and not self.root

    def convex_on_line(self, points: Array) -> bool:
        return isinstance(self.divergence, SquaredEuclidean) and points.shape[-1] == 1

    def points(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return both clouds checked and in float64; both are tensors if either is."""
        left, right = self._cloud(x, "x"), self._cloud(y, "y")
        shapes = [tuple(cloud.shape[-self.ndim :]) for cloud in (left, right)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"points of x have shape {shapes[0]}, but those of y have {shapes[1]}")
        if is_tensor(left) != is_tensor(right):
            like = left if is_tensor(left) else right
            left, right = (c if is_tensor(c) else like.new_tensor(c.copy()) for c in (left, right))
        return left, right

    def matrix(self, x: Array, y: Array) -> Array:
        """Return the whole cost, over any leading axes."""
        if x.ndim == y.ndim == self.ndim + 1:
            return self._finish(
                self.divergence.matrix(x, y, x.dtype if is_tensor(x) else np.float64)
            )
        xp, own_axes = namespace(x), -1 - self.ndim
        batch = batch_shape(x=tuple(x.shape[:own_axes]), y=tuple(y.shape[:own_axes]))
        pairs = math.prod(batch) * x.shape[own_axes] * y.shape[own_axes]
        if not is_remote(x):
            check_memory(24 * pairs, f"a batch of costs with {pairs} entries", "split the batch")
        down, across = (
            xp.expand_dims(x, axis=-1 - self.ndim),
            xp.expand_dims(y, axis=-2 - self.ndim),
        )
        return self.between(down, across)

    def between(self, x: Array, y: Array) -> Array:
        """Return the cost of each x with its own y."""
        return self._finish(self.divergence.evaluate(x, y))

    def streamed(self, x: Floats, y: Floats) -> Streamed:
        pairs = self.divergence.pairs(x, y)
        rows_of, columns_of = partial(self._rows, pairs), partial(self._columns, pairs)
        return Streamed(len(x), len(y), rows_of, pairs.cost, columns_of)

    def _rows(self, pairs: Pairs, start: int, stop: int) -> Array:
        return self._finish(pairs.rows(start, stop))

    def _columns(self, pairs: Pairs, start: int, stop: int) -> Array:
        return self._finish(pairs.block(slice(None), slice(start, stop))).T

    def _cloud(self, points: Array, name: str) -> Array:
        points = points if is_tensor(points) else floats_if_room(points, name)
        if points.ndim == self.ndim == 1:
            points = points[:, None]
        if points.ndim <= self.ndim or 0 in points.shape:
            raise ValueError(
                f"{name} must hold at least one point, but has shape {tuple(points.shape)}"
            )
        points = self.divergence.validate(points, name)
        xp = namespace(points)
        if not self.cosine:
            if isinstance(self.divergence, SquaredEuclidean) and abs(points).max() > 1e150:
                raise ValueError(f"the squared distances of {name} would overflow; scale it down")
            return points
        largest = xp.max(abs(points), axis=-1, keepdims=True)
        if not largest.all():
            place = ", ".join(map(str, np.argwhere(to_numpy(largest)[..., 0] == 0)[0]))
            raise ValueError(f"the cosine cost needs directions, but {name}[{place}] is zero")
        points = points / largest
        # On this sphere the squared distance is 1 - cos, and does not cancel for close points.
        return points / (math.sqrt(2) * xp.linalg.vector_norm(points, axis=-1, keepdims=True))

    def _finish(self, values: Array) -> Array:
        if not self.root:
            return values
        if not is_tensor(values):
            return np.sqrt(values, out=values)
        # Where points coincide the root's slope is infinite, and 0 is a subgradient.
        return values.where(values > 0, 1.0).sqrt().where(values > 0, 0.0)


def as_ground(metric: Any) -> Ground:
    if isinstance(metric, str) and metric in ("sqeuclidean", "euclidean", "cosine"):
        return Ground(SquaredEuclidean(), root=metric == "euclidean", cosine=metric == "cosine")
    try:
        return Ground(as_divergence(metric))
    except ValueError as error:
        raise ValueError(
            f"metric must be 'sqeuclidean', 'euclidean', 'cosine' or a divergence: {error}"
        ) from None
