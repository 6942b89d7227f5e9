"""The real and the circular complex normal families."""

import math
from abc import abstractmethod
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from divergia._core.arrays import Array, to_numpy
from divergia._core.validation import as_floats, check_finite, refuse_chunked
from divergia.distributions.base import Shape, check_room, common_shape
from divergia.distributions.blocks import Sample
from divergia.distributions.ellipsoid import (
    Ellipsoid,
    as_vector_and_matrix,
    mean_and_scatter,
    refuse_flat,
    transform,
)
from divergia.distributions.family import ExponentialFamily
from divergia.distributions.quadratic import is_clearly_definite
from divergia.divergences.screening import EPSILON
from divergia.divergences.spd import LogDet


@cache
def _upper(dim: int, offset: int) -> tuple[Array, ...]:
    return np.triu_indices(dim, offset)


@cache
def _places(dim: int) -> Array:
    """Return where each entry of a symmetric matrix lies, in the list of its upper triangle."""
    places, (rows, columns) = np.empty((dim, dim), np.intp), _upper(dim, 0)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def _outer(x: Array, y: Array) -> Array:
    return x[..., None] * y.conj()[..., None, :]


def _hermitian_inverse(matrices: Array) -> Array:
    inverse = np.linalg.inv(matrices)
    return inverse / 2 + inverse.mT.conj() / 2


def _is_definite(matrices: Array) -> Array:
    if is_clearly_definite(matrices):
        return np.ones(matrices.shape[:-2], bool)
    scales = np.sqrt(np.linalg.diagonal(matrices).real)
    scaled = matrices / scales[..., None] / scales[..., None, :]
    finite = np.isfinite(scaled).all(axis=(-2, -1))
    least = np.linalg.eigvalsh(np.where(finite[..., None, None], scaled, 0.0))[..., 0]
    return least > 4 * matrices.shape[-1] ** 2 * EPSILON


class _Gaussian(ExponentialFamily):
    """p(x) is proportional to exp(-(x - mean)^H cov^-1 (x - mean) _PARTS / 2).

    The statistic packs the pair (x, -x x^H) into a real vector, which holds each entry above the
    diagonal once. So theta packs (cov^-1 mean, cov^-1 / 2) _PARTS, with those entries doubled.
    """

    _event_ndims = (0, 1)
    _natural_rule = "hold a positive definite precision matrix"
    _moment_rule = "imply a positive definite covariance"
    # The real numbers in one coordinate.
    _PARTS: ClassVar[int]

    _mean: Array
    _cov: Array

    @property
    @abstractmethod
    def _real(self) -> Ellipsoid:
        """The mean and covariance of the real and imaginary parts."""

    def _set(self, mean: Array, cov: Array, *, scalar: bool) -> Self:
        self._mean, self._cov = mean, cov
        self.batch_shape = common_shape(mean=mean.shape[:-1], cov=cov.shape[:-2])
        self.event_shape = () if scalar else mean.shape[-1:]
        return self

    def mean(self) -> Array:
        return self._spread(self._mean, 1)

    def cov(self) -> Array:
        """Return the covariance matrix, or the variance if an outcome is a number."""
        return self._spread(self._cov, 2)

    def var(self) -> Array:
        return self._spread(np.linalg.diagonal(self._cov).real, 1)

    @property
    @np.errstate(over="ignore")
    def moments(self) -> Array:
        return self._pack(self._mean, -self._cov - _outer(self._mean, self._mean))

    @property
    def cumulant(self) -> Array:
        return self._real.squared_distance(np.zeros(self._real.dim)) / 2 - self._log_peak

    def _shifted(self, offset: Array) -> Self:
        return self._unchecked()._set(self._mean + offset, self._cov, scalar=not self.event_shape)

    def _spread(self, values: Array, ndim: int) -> Array:
        full = np.broadcast_to(values, self.batch_shape + values.shape[-ndim:])
        return full.reshape(self.batch_shape + self.event_shape * ndim).copy()[()]

    def _parameters(self) -> dict[str, Any]:
        return {"mean": self.mean(), "cov": self.cov()}

    @property
    def _size(self) -> int:
        return self._order_of(self._mean.shape[-1])

    def _vectors(self, x: Array) -> Array:
        return x if self.event_shape else x[..., None]

    def _natural(self) -> Array:
        precision = _hermitian_inverse(self._cov)
        return self._pack_natural(transform(precision, self._mean), precision)

    def _statistic(self, x: Array) -> Array:
        x = self._vectors(x)
        return self._pack(x, -_outer(x, x))

    def _log_density(self, x: Array) -> Array:
        return self._log_peak - self._real.squared_distance(_as_parts(self._vectors(x))) / 2

    @cached_property
    def _log_peak(self) -> Array:
        return -self._real.dim * math.log(2 * math.pi) / 2 - self._real.log_volume

    def _draw(self, rng: np.random.Generator, stack: Shape) -> Array:
        parts = self._real.colour(rng.standard_normal((*stack, self._real.dim)))
        return np.ascontiguousarray(parts).view(self._mean.dtype).reshape(stack + self.event_shape)

    def _kl(self, other: Self) -> Array:
        of_covariances = LogDet().evaluate(self._real.matrix, other._real.matrix)
        return (of_covariances + other._real.squared_distance(self._real.centre)) / 2

    def _fisher_product(self, v: Array) -> Array:
        of_linear, of_precision = self._unpack_natural(v)
        of_mean = transform(self._cov, of_linear - transform(of_precision, self._mean))
        cross = _outer(of_mean, self._mean)
        return self._pack(of_mean, self._cov @ of_precision @ self._cov - cross - cross.mT.conj())

    def _fisher_solve(self, w: Array) -> Array:
        (of_mean, of_negated), precision = self._unpack(w), _hermitian_inverse(self._cov)
        cross = _outer(of_mean, self._mean)
        of_precision = precision @ (of_negated + cross + cross.mT.conj()) @ precision
        of_linear = transform(of_precision, self._mean) + transform(precision, of_mean)
        return self._pack_natural(of_linear, of_precision)

    @classmethod
    def _order_of(cls, dim: int) -> int:
        return dim + cls._PARTS * dim * (dim + 1) // 2

    @classmethod
    def _pack(cls, vector: Array, matrix: Array) -> Array:
        dim = vector.shape[-1]
        if vector.shape != matrix.shape[:-1]:
            vector = np.broadcast_to(vector, np.broadcast_shapes(vector.shape, matrix.shape[:-1]))
            matrix = np.broadcast_to(matrix, (*vector.shape, dim))
        pieces = [vector.real, matrix.real[..., *_upper(dim, 0)]]
        if cls._PARTS == 2:
            pieces += [vector.imag, matrix.imag[..., *_upper(dim, 1)]]
        return np.concatenate(pieces, axis=-1)

    @classmethod
    def _unpack(cls, packed: Array) -> tuple[Array, Array]:
        size = packed.shape[-1]
        dim = next(dim for dim in range(1, size + 2) if cls._order_of(dim) >= size)
        if cls._order_of(dim) != size:
            lengths = ", ".join(str(cls._order_of(dim)) for dim in (1, 2, 3, 4))
            raise ValueError(
                f"a parameter vector of {cls.__name__} has length {lengths}, ..., got {size}"
            )
        middle = dim * (dim + 3) // 2
        vector, matrix = packed[..., :dim], packed[..., dim + _places(dim)]
        if cls._PARTS == 2:
            vector, matrix = vector + 1j * packed[..., middle : middle + dim], matrix + 0j
            above = packed[..., middle + dim :]
            matrix.imag[..., *_upper(dim, 1)], matrix.mT.imag[..., *_upper(dim, 1)] = above, -above
        return vector, matrix

    @classmethod
    def _pack_natural(cls, linear: Array, precision: Array) -> Array:
        return cls._PARTS * cls._pack(linear, precision * (1 - np.eye(linear.shape[-1]) / 2))

    @classmethod
    def _unpack_natural(cls, theta: Array) -> tuple[Array, Array]:
        """Return cov^-1 mean and cov^-1."""
        linear, halved = cls._unpack(theta / cls._PARTS)
        return linear, halved * (1 + np.eye(linear.shape[-1]))

    @classmethod
    def _unpack_moments(cls, eta: Array) -> tuple[Array, Array]:
        mean, negated = cls._unpack(eta)
        return mean, -negated - _outer(mean, mean)

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        return _is_definite(cls._unpack_natural(theta)[1])

    @classmethod
    def _admits_moments(cls, eta: Array) -> Array:
        return _is_definite(cls._unpack_moments(eta)[1])

    @classmethod
    def _from_natural(cls, theta: Array) -> Self:
        linear, precision = cls._unpack_natural(theta)
        cov = _hermitian_inverse(precision)
        return cls._unchecked()._set(transform(cov, linear), cov, scalar=False)

    @classmethod
    def _from_moments(cls, eta: Array) -> Self:
        return cls._unchecked()._set(*cls._unpack_moments(eta), scalar=False)

    @classmethod
    def _fit(cls, sample: Sample) -> Self:
        if cls._PARTS == 1:
            mean, cov = mean_and_scatter(sample)
        else:
            parts = _as_parts(sample.points.reshape(len(sample.points), -1))
            mean, cov = mean_and_scatter(Sample(parts, sample.weights))
            mean, cov = mean.view(np.complex128), _complex_covariance(cov)
        refuse_flat(mean, cov, len(sample.points))
        return cls._unchecked()._set(mean, cov, scalar=sample.points.ndim == 1)


def _as_parts(vectors: Array) -> Array:
    """View complex vectors as real ones, in which real and imaginary parts alternate."""
    return np.ascontiguousarray(vectors).view(np.float64) if vectors.dtype.kind == "c" else vectors


def _real_covariance(cov: Array) -> Array:
    """Return the covariance of the alternating parts of a circular vector."""
    real = np.empty((*cov.shape[:-2], 2 * cov.shape[-2], 2 * cov.shape[-1]))
    real[..., ::2, ::2] = real[..., 1::2, 1::2] = cov.real / 2
    real[..., 1::2, ::2], real[..., ::2, 1::2] = cov.imag / 2, -cov.imag / 2
    return real


def _complex_covariance(real: Array) -> Array:
    """Return E z z^H from the covariance of the alternating parts of z."""
    imaginary = real[..., 1::2, ::2] - real[..., ::2, 1::2]
    return real[..., ::2, ::2] + real[..., 1::2, 1::2] + 1j * imaginary


class Normal(_Gaussian):
    """The normal law N(mean, cov) on vectors, or on numbers if both arguments are numbers.

    `cov` is a variance, never a standard deviation; a number stands for that multiple of the
    identity. t(x) is x followed by -x_i x_j for i <= j, row by row. With P the inverse of `cov`,
    theta is P mean followed by P_ii / 2 on the diagonal and P_ij above it.

    Examples
    --------
    >>> Normal.fit([1.0, 2.0, 6.0])
    Normal(mean=3., cov=4.666667)
    >>> Normal(3, 4).natural
    array([0.75 , 0.125])
    """

    _PARTS = 1

    def __init__(self, mean: Array = 0.0, cov: Array = 1.0) -> None:
        real = Ellipsoid.checked(mean, cov, ("mean", "cov"))
        self._set(real.centre, real.matrix, scalar=np.ndim(mean) == np.ndim(cov) == 0)

    @cached_property
    def _real(self) -> Ellipsoid:
        return Ellipsoid(self._mean, self._cov)


class ComplexNormal(_Gaussian):
    """The circular complex normal law, with E (z - mean)(z - mean)^H = cov, which is Hermitian.

    p(z) = exp(-(z - mean)^H cov^-1 (z - mean)) / det(pi cov). t(z) holds the real parts of z and
    of -z_i conj(z_j) for i <= j, then the imaginary parts of z and of those with i < j.

    Examples
    --------
    >>> float(ComplexNormal(1 + 1j, 2).kl(ComplexNormal(0, 2)))
    1.0
    """

    _PARTS = 2

    def __init__(self, mean: Array = 0.0, cov: Array = 1.0) -> None:
        given = np.array(self._as_array(mean, "mean")), self._as_array(cov, "cov")
        for value, name in zip(given, ("mean", "cov"), strict=True):
            check_finite(abs(value), name)
        vector, matrix = as_vector_and_matrix(*given, ("mean", "cov"))
        try:
            real = LogDet().validate(_real_covariance(matrix), "cov")
        except ValueError as error:
            raise ValueError(
                f"cov must be Hermitian and positive definite. In its real form: {error}"
            ) from None
        self._set(vector, _complex_covariance(real), scalar=given[0].ndim == given[1].ndim == 0)

    @cached_property
    def _real(self) -> Ellipsoid:
        return Ellipsoid(_as_parts(self._mean), _real_covariance(self._cov))

    @classmethod
    def _as_array(cls, x: Array, name: str) -> Array:
        refuse_chunked(x, name)
        try:
            array = to_numpy(x)
        except ValueError as error:
            raise ValueError(f"{name} must be an array of numbers: {error}") from None
        numbers = array if array.dtype.kind == "c" else as_floats(x, name)
        check_room(2 * numbers.size, name)
        return numbers.astype(np.complex128, copy=False)
