"""Exponential families, and the Bregman divergence that each one's cumulant generates."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from divergia._core.arrays import Array, Namespace, is_tensor
from divergia._core.validation import as_floats, check_choice, check_memory, refuse_where
from divergia.distributions.base import (
    Distribution,
    as_parameter,
    check_room,
    common_shape,
    refuse_nan,
)
from divergia.distributions.blocks import Sample
from divergia.divergences.domains import Domain, first_fault
from divergia.divergences.flat import BregmanDivergence
from divergia.divergences.screening import EPSILON


class ExponentialFamily(Distribution):
    """p(x) = h(x) exp(<theta, t(x)> - F(theta)), for a minimal statistic t.

    A class is a family, and an instance is a member or a stack of members. The natural
    parameters theta and the moments eta = E t(x) = grad F(theta) are vectors along the last axis.
    """

    # These complete "theta must ..." and "eta must ...".
    _natural_rule: ClassVar[str] = "be finite"
    _moment_rule: ClassVar[str]
    # The length of theta, where the family has only one.
    _order: ClassVar[int | None] = None
    # Set where the member was given by theta, which its usual parameters then round.
    _given_natural: Array = None

    @property
    def natural(self) -> Array:
        """The natural parameters theta. Some are infinite for a member on the boundary."""
        with np.errstate(divide="ignore", over="ignore"):
            return self._natural() if self._given_natural is None else self._given_natural

    @property
    @abstractmethod
    def moments(self) -> Array:
        """The moment parameters eta = E t(x)."""

    @property
    @abstractmethod
    def cumulant(self) -> Array:
        """The log-normaliser F(theta)."""

    @classmethod
    def from_natural(cls, theta: Array) -> Self:
        """Return the member with these natural parameters."""
        theta = cls._coordinates(theta, "theta", cls._admits_natural, cls._natural_rule)
        with np.errstate(all="ignore"):
            member = cls._from_natural(theta)
            parameters = member._parameters()
        for name, value in parameters.items():
            if not np.isfinite(value).all():
                raise ValueError(f"theta of {cls.__name__} must give a {name} that floats can hold")
        member._given_natural = theta
        return member

    @classmethod
    def from_moments(cls, eta: Array) -> Self:
        """Return the member with these moment parameters."""
        eta = cls._coordinates(eta, "eta", cls._admits_moments, cls._moment_rule)
        with np.errstate(all="ignore"):
            return cls._from_moments(eta)

    @classmethod
    def fit(cls, samples: Array, weights: Array | None = None) -> Self:
        """Return the member of greatest likelihood, for samples along the first axis.

        Samples whose likelihood has no maximum, such as equal ones, raise a ValueError.
        """
        sample = cls._sample(samples, weights)
        with np.errstate(all="ignore"):
            return cls._fit(sample)

    @classmethod
    def divergence(cls) -> "Cumulant":
        """Return B_F on natural parameters, for `pairwise`, `centroid`, `project` and the rest.

        Mind the order: B_F(q.natural : p.natural) = KL(p : q).
        """
        return Cumulant(cls)

    def statistic(self, x: Array) -> Array:
        """Return the sufficient statistic t(x), along a new last axis."""
        points = self._outcomes(x)
        refuse_nan(points, "x")
        refuse_where(~self._admits_samples(points), points.real, "x", self._sample_rule)
        check_room(points.size / math.prod(self.event_shape) * self._size, "the statistic of x")
        with np.errstate(over="ignore"):
            return self._statistic(points)

    def kl(self, other: Self) -> Array:
        """Return KL(self : other). Nearly equal members keep their digits, and stacks broadcast."""
        if type(other) is not type(self) or other._size != self._size:
            raise ValueError(
                f"kl needs two members of one family and dimension, got {self!r} and {other!r}"
            )
        if stack := common_shape(self=self.batch_shape, other=other.batch_shape):
            check_room(math.prod(stack) * self._size, "the stack of self and other")
        if self._given_natural is not None and other._given_natural is not None:
            return self.divergence().evaluate(other.natural, self.natural)[()]
        with np.errstate(all="ignore"):
            return np.asarray(self._kl(other))[()]

    def fisher(self, coordinates: str = "natural") -> Array:
        """Return the Fisher metric, in "natural" or in "moments" coordinates.

        The first is Cov t(x) = Hess F(theta), and the second is its inverse.
        """
        check_choice(coordinates, "coordinates", ("natural", "moments"))
        size, stack = self._size, self.batch_shape
        check_memory(48.0 * math.prod(stack) * size**2, "the Fisher metric", "use fewer dimensions")
        basis = np.eye(size).reshape(size, *(1,) * len(stack), size)
        if coordinates == "moments" and not np.isfinite(self.natural).all():
            raise ValueError(f"{self!r} is on the boundary, where this metric is infinite")
        product = self._fisher_product if coordinates == "natural" else self._fisher_solve
        with np.errstate(all="ignore"):
            metric = np.moveaxis(product(basis), 0, -1)
        if np.isnan(metric).any():
            raise ValueError(f"the Fisher metric of {self!r} is beyond the range of floats")
        return metric

    @property
    def _size(self) -> int:
        """The length of theta. A family with no `_order` overrides it."""
        assert self._order is not None
        return self._order

    @property
    def _graininess(self) -> Array:
        """The trace of the Fisher metric if theta holds logarithms, whose rounding is absolute."""
        return 0.0

    @abstractmethod
    def _natural(self) -> Array: ...

    @abstractmethod
    def _statistic(self, x: Array) -> Array: ...

    @abstractmethod
    def _kl(self, other: Self) -> Array: ...

    @abstractmethod
    def _fisher_product(self, v: Array) -> Array:
        """Return the change in eta along the change `v` in theta."""

    @abstractmethod
    def _fisher_solve(self, w: Array) -> Array:
        """Undo `_fisher_product`. Inverting the matrix of a sharp member would lose its digits."""

    @classmethod
    def _admits_natural(cls, theta: Array) -> Array:
        """Mark the finite vectors that are natural parameters."""
        return np.ones(theta.shape[:-1], bool)

    @classmethod
    @abstractmethod
    def _admits_moments(cls, eta: Array) -> Array:
        """Mark the finite vectors that are moment parameters."""

    @classmethod
    @abstractmethod
    def _from_natural(cls, theta: Array) -> Self: ...

    @classmethod
    @abstractmethod
    def _from_moments(cls, eta: Array) -> Self: ...

    @classmethod
    @abstractmethod
    def _fit(cls, sample: Sample) -> Self: ...

    @classmethod
    def _coordinates(
        cls, value: Array, name: str, admits: Callable[..., Array], rule: str
    ) -> Array:
        vectors = np.atleast_1d(as_parameter(value, name))
        if vectors.shape[-1] != (cls._order or max(vectors.shape[-1], 1)):
            raise ValueError(
                f"the last axis of {name} must have length {cls._order or '1 or more'} for "
                f"{cls.__name__}, but its shape is {vectors.shape}"
            )
        with np.errstate(all="ignore"):
            faulty = ~admits(vectors)
        if faulty.any():
            place, point = first_fault(faulty, name)
            raise ValueError(
                f"{name} of {cls.__name__} must {rule}, but {point} is {vectors[place]}"
            )
        return vectors


@dataclass(frozen=True, repr=False)
class Cumulant(BregmanDivergence):
    """B_F(theta2 : theta1) = KL(p1 : p2), where F is the cumulant of `family`.

    It takes NumPy arrays. Outside the natural parameters, F and B_F are +inf.

    Examples
    --------
    >>> from divergia.distributions import Poisson
    >>> round(float(Poisson.divergence()([1.0], [0.0])), 6)
    0.718282
    """

    family: type[ExponentialFamily]

    def __repr__(self) -> str:
        return f"{self.family.__name__}.divergence()"

    @property
    def domain(self) -> Domain:
        return Domain("natural", 1, self._check)

    def _check(self, theta: Array, name: str, tolerance: float) -> None:
        if is_tensor(theta):
            raise ValueError(f"{self!r} takes NumPy arrays, but {name} is a tensor")
        family = self.family
        family._coordinates(theta, name, family._admits_natural, family._natural_rule)

    def F(self, x: Array) -> Array:
        return self._at_members(lambda member: member.cumulant, x)[()]

    def grad(self, x: Array) -> Array:
        return self._at_members(lambda member: member.moments, x)

    def hess_product(self, x: Array, v: Array) -> Array:
        return self._at_members(lambda member, v: member._fisher_product(v), x, v)

    def grad_inverse(self, eta: Array) -> Array:
        family = self.family
        return _where(family._admits_moments, lambda eta: family._from_moments(eta).natural, eta)

    def _at_members(self, function: Callable[..., Array], theta: Array, *others: Array) -> Array:
        def apply(theta: Array, *others: Array) -> Array:
            return function(self.family._from_natural(theta), *others)

        return _where(self.family._admits_natural, apply, theta, *others)

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        def from_member(member: ExponentialFamily, p: Array) -> Array:
            admitted = np.isfinite(p).all(-1) & self.family._admits_natural(np.nan_to_num(p))
            other = self.family._from_natural(np.where(admitted[:, None], p, member.natural))
            # The usual parameters are rounded, as if theta had moved by epsilon times this length.
            theta = member.natural
            squared_length = np.vecdot(theta, member._fisher_product(theta)) + member._graininess
            return np.stack([np.where(admitted, member._kl(other), np.inf), squared_length], -1)

        values, squared_length = np.moveaxis(self._at_members(from_member, q, p), -1, 0)
        magnitudes = np.sqrt(squared_length * (values + EPSILON * squared_length))
        return self._refine(p, q, values, magnitudes)


@np.errstate(all="ignore")
def _where(admits: Callable[..., Array], function: Callable[..., Array], *stacks: Array) -> Array:
    """Apply `function` to stacks of vectors where `admits` takes the first; elsewhere give inf."""
    first, *others = np.broadcast_arrays(*(as_floats(stack, "parameters") for stack in stacks))
    inside = np.array(np.isfinite(first).all(-1))
    inside[inside.copy()] = admits(first[inside])
    values = function(first[inside], *(other[inside] for other in others))
    out = np.full(inside.shape + values.shape[1:], np.inf)
    out[inside] = values
    return out
