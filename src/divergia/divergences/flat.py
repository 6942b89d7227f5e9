"""Bregman divergences, and those that are Bregman after a change of coordinates.

Centroids, spheres, balls, neighbours and k-means need only what `DuallyFlat` offers.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Namespace, is_tensor, namespace
from divergia._core.validation import as_floats, check_choice, check_memory
from divergia.divergences.base import ClosedForm, Divergence
from divergia.divergences.domains import CONE, REAL, Domain
from divergia.divergences.screening import EPSILON, Factorization, Factors

SIDES = ("right", "left")
# A value below this share of the terms that it is the difference of has lost too many digits.
CANCELLED = 1e-3
_QUADRATURE_NODES = 6


def as_operand(value: Array, name: str) -> Array:
    """Leave a tensor as it is, and turn anything else into a float64 array."""
    return value if is_tensor(value) else as_floats(value, name)


def mean_point(X: Array, Y: Array) -> Array:
    """Return a point amid two non-empty sets, outside any autograd graph."""
    mean = X.mean(0) if Y is X else X.mean(0) / 2 + Y.mean(0) / 2
    return mean.detach() if is_tensor(mean) else mean


class DuallyFlat(Divergence):
    """D(p : q) = B(R(p) : R(q)), for a Bregman divergence B and an invertible map R."""

    @property
    @abstractmethod
    def generator(self) -> "BregmanDivergence":
        """The Bregman divergence B."""

    @abstractmethod
    def represent(self, points: Array) -> Array:
        """Return R(points)."""

    @abstractmethod
    def represent_inverse(self, r: Array) -> Array:
        """Return the points whose representation is `r`."""

    def coordinates(self, points: Array, side: str = "right") -> Array:
        """Map points to coordinates in which their centroid on `side` is the arithmetic mean.

        These are R for the right side and grad F(R) for the left, up to an affine map.
        """
        check_choice(side, "side", SIDES)
        r = self.represent(points)
        return r if side == "right" else self.generator.grad(r)

    def from_coordinates(self, coordinates: Array, side: str = "right") -> Array:
        """Undo `coordinates`."""
        check_choice(side, "side", SIDES)
        r = coordinates if side == "right" else self.generator.grad_inverse(coordinates)
        return self.represent_inverse(r)


class BregmanDivergence(ClosedForm, DuallyFlat):
    """B(x : y) = F(x) - F(y) - <x - y, grad F(y)>, for a strictly convex F.

    The methods of the generator take arrays or tensors, broadcast over leading axes, and do not
    check the domain, since solvers call them in their inner loops.
    """

    @abstractmethod
    def F(self, x: Array) -> Array:
        """Return the generator, which B fixes only up to an affine function."""

    @abstractmethod
    def grad(self, x: Array) -> Array:
        """Return eta = grad F(x), the dual coordinates of x."""

    @abstractmethod
    def grad_inverse(self, eta: Array) -> Array:
        """Return the x whose dual coordinates are eta, which is the gradient of `conjugate`."""

    @abstractmethod
    def hess_product(self, x: Array, v: Array) -> Array:
        """Return the Hessian of F at x applied to v, without forming it."""

    def hess(self, x: Array) -> Array:
        """Return the Hessian of F, of shape (..., d, d), or (..., n, n, n, n) for matrices."""
        x = as_operand(x, "x")
        xp, ndim = namespace(x), self.domain.ndim
        stack, point = tuple(x.shape[:-ndim]), tuple(x.shape[-ndim:])
        check_memory(24.0 * math.prod(stack + point + point), "the Hessian", "use hess_product")
        basis = xp.eye(math.prod(point), dtype=x.dtype, device=x.device).reshape(point + point)
        return self.hess_product(
            *xp.broadcast_arrays(x.reshape(stack + (1,) * ndim + point), basis)
        )

    def hess_solve(self, x: Array, v: Array) -> Array:
        """Return the inverse of the Hessian of F at x applied to v."""
        xp = namespace(x)
        x, v = xp.broadcast_arrays(x, v)
        size = math.prod(x.shape[-self.domain.ndim :])
        solution = xp.linalg.solve(self.hess(x).reshape(-1, size, size), v.reshape(-1, size, 1))
        return solution.reshape(v.shape)

    def conjugate(self, eta: Array) -> Array:
        """Return F*(eta) = sup_x <x, eta> - F(x), which is +inf where no x attains it."""
        eta = as_operand(eta, "eta")
        xp = namespace(eta)
        with np.errstate(all="ignore"):
            x = self.grad_inverse(eta)
            bounded = self._total(~xp.isfinite(x)) == 0
            return xp.where(bounded, self.inner(x, eta) - self.F(x), math.inf)[()]

    def fenchel_young(self, x: Array, eta: Array) -> Array:
        """Return F(x) + F*(eta) - <x, eta>, which is B(x : y) if eta = grad F(y)."""
        x, eta = as_operand(x, "x"), as_operand(eta, "eta")
        xp = namespace(x)
        with np.errstate(all="ignore"):
            y = self.grad_inverse(eta)
            bounded = xp.isfinite(y)
            y = xp.where(bounded, y, x)
            # The three terms would cancel, so go through the stable divergence.
            value = self.evaluate(x, y)
            if self.domain == CONE:
                # Below the range of grad F, y stays at 0 and the rest of eta adds a linear term.
                slope = self.grad(y)
                value = value + self.inner(x, xp.where((y == 0) & (slope > eta), slope - eta, 0.0))
            return xp.where(self._total(~bounded) == 0, value, math.inf)[()]

    def dual(self) -> "BregmanDivergence":
        """Return the divergence of F*, for which dual(grad F(y) : grad F(x)) = B(x : y)."""
        return Dual(self)

    def inner(self, x: Array, eta: Array) -> Array:
        """Return <x, eta>, in which 0 times infinity is 0."""
        xp = namespace(x)
        if type(x) is type(eta) is np.ndarray and x.shape == eta.shape and self.domain.ndim == 1:
            plain = np.einsum("...i,...i->...", x, eta)
            if not np.isnan(plain).any():
                return plain
        return self._total(x * xp.where((x == 0) & xp.isinf(eta), 0.0, eta))

    @property
    def generator(self) -> "BregmanDivergence":
        return self

    def represent(self, points: Array) -> Array:
        return as_operand(points, "points")

    def represent_inverse(self, r: Array) -> Array:
        return as_operand(r, "r")

    def _total(self, entries: Array) -> Array:
        return entries.sum(tuple(range(-self.domain.ndim, 0)))

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        return self.grad(p) - self.grad(q), self.hess_product(q, q - p)

    def _refine(self, p: Array, q: Array, values: Array, magnitudes: Array) -> Array:
        """Redo the values whose error, epsilon times `magnitudes`, is too large a share of them.

        B(p : q) is also an integral along the segment, in which nothing cancels.
        """
        xp = namespace(p)
        close = values < CANCELLED * magnitudes
        if not close.any():
            return values
        p, q = (points[close] for points in xp.broadcast_arrays(p, q))
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
        integral = sum(
            float(weight) / 2 * self.inner(p - q, self._integrand(q, p - q, float(node + 1) / 2))
            for node, weight in zip(nodes, weights, strict=True)
        )
        # The pair may not be close in every coordinate, and the quadrature then the worse.
        agrees = abs(integral - values[close]) <= 64 * EPSILON * magnitudes[close]
        refined = xp.zeros_like(values)
        refined[close] = xp.where(agrees, integral, values[close])
        return xp.where(close, refined, values)

    def _integrand(self, q: Array, step: Array, t: float) -> Array:
        """Return g(t), where B(q + step : q) is the integral of <step, g> from 0 to 1."""
        return (1 - t) * self.hess_product(q + t * step, step)

    def factorize(self, X: Array, Y: Array) -> Factorization:
        center = mean_point(X, Y)
        slope = self.grad(center)
        left = Factors.unmarked(self.evaluate(X, center), (X - center).reshape(len(X), -1))
        right = Factors.unmarked(
            self.evaluate(center, Y), (self.grad(Y) - slope).reshape(len(Y), -1)
        )
        # The difference of two gradients keeps the rounding error of each.
        cancelled = self._total(abs(X - center) * abs(slope))
        return Factorization(left._replace(sizes=left.sizes + cancelled), right)


@dataclass(frozen=True)
class Dual(BregmanDivergence):
    """The Bregman divergence of the conjugate of `primal`'s generator, on its dual coordinates."""

    primal: BregmanDivergence

    @property
    def domain(self) -> Domain:
        return Domain("dual", self.primal.domain.ndim, self._check)

    def _check(self, eta: Array, name: str, tolerance: float) -> None:
        REAL.check(eta, name, tolerance)
        with np.errstate(all="ignore"):
            self.primal.domain.check(self.grad(eta), f"grad_inverse({name})", tolerance)

    @property
    def symmetric(self) -> bool:
        return self.primal.symmetric

    def F(self, x: Array) -> Array:
        return self.primal.conjugate(x)

    def conjugate(self, eta: Array) -> Array:
        return self.primal.F(eta)

    def grad(self, x: Array) -> Array:
        return self.primal.grad_inverse(x)

    def grad_inverse(self, eta: Array) -> Array:
        return self.primal.grad(eta)

    def hess_product(self, x: Array, v: Array) -> Array:
        return self.primal.hess_solve(self.grad(x), v)

    def hess_solve(self, x: Array, v: Array) -> Array:
        return self.primal.hess_product(self.grad(x), v)

    def dual(self) -> BregmanDivergence:
        return self.primal

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        x = self.grad(q)
        values = self.primal.fenchel_young(x, p)
        # Rounding x moves the value by epsilon times the lengths of x and of the step.
        squared_length = self.inner(x, self.primal.hess_product(x, x))
        return self._refine(
            p, q, values, xp.sqrt(squared_length * (values + EPSILON * squared_length))
        )
