"""A centre and a positive definite matrix: what normal and q-Gaussian laws have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, read_only
from divergia._core.validation import check_memory, refuse_where
from divergia.distributions.base import Shape, as_parameter, common_shape
from divergia.distributions.blocks import Sample
from divergia.distributions.quadratic import (
    MOST_COORDINATES,
    is_clearly_definite,
    mean_and_covariance,
    squared_distances,
)
from divergia.distributions.sums import deviations, row_offsets, row_squares
from divergia.divergences.screening import EPSILON
from divergia.divergences.spd import LogDet


def as_vector_and_matrix(
    centre: Array, matrix: Array, names: tuple[str, str]
) -> tuple[Array, Array]:
    """Give a centre and a matrix their full shapes. A number stands for itself on every axis."""
    if matrix.ndim == 1:
        raise ValueError(
            f"{names[1]} must be a number or a square matrix, but its shape is {matrix.shape}; "
            "for a diagonal one use np.diag"
        )
    size = (matrix.shape or centre.shape or (1,))[-1]
    if size == 0:
        raise ValueError(f"{names[0]} and {names[1]} must have at least one coordinate")
    _check_matrix_room(size)
    centre = np.full(size, centre) if centre.ndim == 0 else centre
    matrix = matrix * np.eye(size) if matrix.ndim == 0 else matrix
    if centre.shape[-1] != size:
        raise ValueError(
            f"{names[0]} has {centre.shape[-1]} coordinates, but {names[1]} is {matrix.shape}"
        )
    return centre, matrix


def _check_matrix_room(dim: int) -> None:
    check_memory(48.0 * dim * dim, f"a matrix for {dim:,} coordinates", "use fewer")


def transform(matrices: Array, vectors: Array) -> Array:
    """Apply each matrix to its vector; one matrix takes all the vectors in a single product."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0] * vectors
    if matrices.ndim == 2:
        return vectors @ matrices.T.copy()
    return (matrices @ vectors[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The quadratic form (x - centre)' matrix^-1 (x - centre), or a stack of them."""

    centre: Array
    matrix: Array

    @classmethod
    def checked(cls, centre: Array, matrix: Array, names: tuple[str, str]) -> "Ellipsoid":
        """Validate a user's arguments, which errors call by `names`."""
        centre, given = as_parameter(centre, names[0]), as_parameter(matrix, names[1])
        centre, matrix = as_vector_and_matrix(centre, given, names)
        if given.ndim == 0:
            refuse_where(given <= 0, given, names[1], "must be positive")
            return cls(centre, matrix)
        common_shape(**{names[0]: centre.shape[:-1], names[1]: matrix.shape[:-2]})
        if is_clearly_definite(matrix):
            return cls(centre, matrix)
        return cls(centre, LogDet().validate(matrix, names[1]))

    @property
    def dim(self) -> int:
        return int(self.centre.shape[-1])

    @property
    def stack(self) -> Shape:
        return np.broadcast_shapes(self.centre.shape[:-1], self.matrix.shape[:-2])

    @cached_property
    def root(self) -> Array:
        return np.linalg.cholesky(self.matrix)

    @cached_property
    def inverse_root(self) -> Array:
        # Pivoting on rows of very different scales would cost the small ones their digits.
        scales = np.sqrt(np.linalg.diagonal(self.matrix))
        return np.tril(np.linalg.inv(self.root / scales[..., None])) / scales[..., None, :]

    @cached_property
    def log_volume(self) -> Array:
        """Half the logarithm of the determinant."""
        return np.log(np.linalg.diagonal(self.root)).sum(-1)

    def whiten(self, x: Array) -> Array:
        offsets = (
            row_offsets(x, self.centre) if self.centre.ndim == 1 < self.dim else x - self.centre
        )
        return transform(self.inverse_root, offsets)

    def colour(self, z: Array) -> Array:
        """Undo `whiten`."""
        x = transform(self.root, z)
        x += self.centre
        return x

    def squared_distance(self, x: Array) -> Array:
        """Return the quadratic form, which is +inf at an infinite point."""
        if self._compiled is None:
            return row_squares(self.whiten(x))
        return squared_distances(x, *self._compiled)

    @cached_property
    def _compiled(self) -> tuple[Array, Array] | None:
        """The arrays for the kernel, which takes one small form."""
        if self.centre.ndim > 1 or self.matrix.ndim > 2 or self.dim > MOST_COORDINATES:
            return None
        return read_only(self.centre), read_only(self.inverse_root)


def mean_and_scatter(sample: Sample) -> tuple[Array, Array]:
    """Return the mean and the covariance of real numbers or vectors."""
    if sample.points[0].size == 1:
        low, high, origin = sample.survey
        origin = low if low == high else origin
        shift, square = deviations(sample.points.reshape(-1), sample.weights, origin) / sample.mass
        return np.array([origin + shift]), np.array([[square - shift * shift]])
    # Measured from the heaviest sample, a constant coordinate has a variance of exactly 0.
    origin = sample.points[0 if sample.weights is None else sample.weights.argmax()]
    if len(origin) <= MOST_COORDINATES:
        return mean_and_covariance(sample.points, sample.weights, origin)
    _check_matrix_room(len(origin))
    mean = origin + sample.mean(lambda points: row_offsets(points, origin))

    def scatter(points: Array, weights: Array) -> Array:
        offsets = row_offsets(points, mean)
        if sample.weights is not None:
            offsets *= np.sqrt(weights)[:, None]
        return offsets.T @ offsets

    return mean, sample.average(scatter)


def refuse_flat(mean: Array, cov: Array, count: int) -> None:
    """Refuse a sample covariance that is singular but for rounding, as its samples' fault."""
    size, scales = len(mean), np.sqrt(cov.diagonal().real)
    # The sums are rounded, and so were the samples themselves.
    rounding = abs(mean) / scales * EPSILON
    floor = 0.0 if size == 1 else 16 * size * EPSILON + rounding @ rounding
    if count > size and is_clearly_definite(cov, 2 * floor):
        return
    if not np.isfinite(cov).all():
        raise ValueError("the squares of the samples overflow; rescale them")
    if count <= size:
        fault = f"{size} coordinates need at least {size + 1} samples, got {count}"
    elif not scales.all():
        where = (
            "the samples are" if size == 1 else f"coordinate {scales.argmin()} of the samples is"
        )
        fault = f"{where} constant, or too small to square"
    elif size == 1:
        return
    else:
        spectrum = np.linalg.eigvalsh(cov / scales / scales[:, None])
        if spectrum[0] > floor:
            return
        fault = f"the samples span only {(spectrum > floor).sum()} of {size} dimensions"
    raise ValueError(f"the likelihood has no maximum: {fault}")
