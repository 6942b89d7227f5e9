"""Divergences that a user defines by a few functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, is_tensor, namespace, to_numpy
from divergia._core.errors import ConvergenceError
from divergia._core.validation import check_choice
from divergia.divergences.base import Divergence
from divergia.divergences.domains import CONE, REAL, SIMPLEX, Domain, first_fault
from divergia.divergences.flat import (
    CANCELLED,
    BregmanDivergence,
    DuallyFlat,
    as_operand,
    mean_point,
)
from divergia.divergences.names import as_divergence
from divergia.divergences.pairs import Pairs
from divergia.divergences.screening import EPSILON, Factorization
from divergia.divergences.spd_domain import SPD

Map = Callable[[Array], Array]

_DOMAINS = {domain.name: domain for domain in (REAL, CONE, SIMPLEX, SPD)}
_DIFFERENCE_STEP = 1e-5
_NEWTON_STEPS = 2000


def _named_domain(name: str) -> Domain:
    check_choice(name, "domain", _DOMAINS)
    return _DOMAINS[name]


def check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ValueError(f"{name} must be a function, got {function!r}")


@np.errstate(all="ignore")
def _apply_checked(function: Map, label: str, points: Array, ndim: int) -> Array:
    """Apply a user's function to a stack, refusing one that mixes the points of a stack."""
    images = function(points)
    stack = tuple(points.shape[:-ndim])
    if math.prod(stack) > 0:
        first = (0,) * len(stack)
        alone, together = to_numpy(function(points[first])), to_numpy(images)
        if together.shape != stack + alone.shape or not np.allclose(
            together[first], alone, 1e-6, 1e-9 * abs(np.nan_to_num(alone)).max(), equal_nan=True
        ):
            raise ValueError(
                f"{label} gives a point another answer in a stack than alone; make it work along "
                "the last axis, as in x.sum(axis=-1) or x[..., 0]"
            )
    return images


class Bregman(BregmanDivergence):
    """B(x : y) = F(x) - F(y) - <x - y, grad(y)>, for your own strictly convex F.

    Each function takes a stack of points and works along the last axis. It is given tensors if
    the divergence is, and autograd then reaches its parameters too. `check_laws` finds mistakes.

    Parameters
    ----------
    F : callable
        The generator: a number for each point, or for each entry if it is their sum.
    grad : callable
        Its gradient.
    hess : callable, optional
        Its Hessian, or only the diagonal if the rest is zero. With it, close pairs keep all their
        digits. Without it they keep about half, and Hessians are differences of `grad`.
    grad_inverse : callable, optional
        The inverse of `grad`. Without it, Newton's method finds that.
    domain : {"real", "cone", "simplex", "spd"}
        A set that holds the domain of F. Points at which F is not finite are refused as well.

    Examples
    --------
    >>> poisson = Bregman(np.exp, np.exp, hess=np.exp, grad_inverse=np.log)
    >>> round(float(poisson([1.0], [0.0])), 6)
    0.718282
    """

    def __init__(
        self,
        F: Map,
        grad: Map,
        *,
        hess: Map | None = None,
        grad_inverse: Map | None = None,
        domain: str = "real",
    ) -> None:
        optional = {"hess": hess, "grad_inverse": grad_inverse}
        check_functions(F=F, grad=grad, **{k: f for k, f in optional.items() if f is not None})
        self._F, self._grad, self._hess, self._grad_inverse = F, grad, hess, grad_inverse
        self._domain = _named_domain(domain)

    def __repr__(self) -> str:
        return f"Bregman({getattr(self._F, '__name__', self._F)})"

    @property
    def domain(self) -> Domain:
        return self._domain

    def validate(self, points: Array, name: str) -> Array:
        points = super().validate(points, name)
        values = _apply_checked(self.F, "F", points, self.domain.ndim)
        slopes = _apply_checked(self.grad, "grad", points, self.domain.ndim)
        if slopes.shape != points.shape:
            raise ValueError(
                f"grad must keep the shape {tuple(points.shape)}, but gave {tuple(slopes.shape)}"
            )
        xp = namespace(points)
        faulty = ~xp.isfinite(values) | (self._total(xp.isnan(slopes)) > 0)
        if faulty.any():
            raise ValueError(
                f"{first_fault(faulty, name)[1]} is outside the domain of {self!r}: F is not "
                "finite there, or grad is NaN"
            )
        return points

    @np.errstate(all="ignore")
    def F(self, x: Array) -> Array:
        x = as_operand(x, "x")
        values = as_operand(self._F(x), "F(x)")
        return self._total(values) if values.shape == x.shape else values[()]

    @np.errstate(all="ignore")
    def grad(self, x: Array) -> Array:
        return self._grad(as_operand(x, "x"))

    @np.errstate(all="ignore")
    def hess_product(self, x: Array, v: Array) -> Array:
        xp, ndim = namespace(x), self.domain.ndim
        if self._hess is None:
            reach = xp.max(abs(v) / self._sizes(x), axis=tuple(range(-ndim, 0)), keepdims=True)
            step = _DIFFERENCE_STEP / xp.where(reach > 0, reach, 1.0)
            return (self.grad(x + step * v) - self.grad(x - step * v)) / (2 * step)
        hessian = self._hess(x)
        if hessian.shape == x.shape:
            return xp.where((v == 0) & xp.isinf(hessian), 0.0, hessian) * v
        return self._total(hessian * v.reshape(*v.shape[:-ndim], *(1,) * ndim, *v.shape[-ndim:]))

    def _sizes(self, x: Array) -> Array:
        """Return, for each entry, a length beside which a step counts as small."""
        xp = namespace(x)
        if self.domain.ndim == 2:
            roots = xp.sqrt(xp.linalg.diagonal(x))
            return roots[..., None] * roots[..., None, :]
        return abs(x) + (0.01 if self.domain == REAL else 1e-300)

    @np.errstate(all="ignore")
    def grad_inverse(self, eta: Array) -> Array:
        eta = as_operand(eta, "eta")
        return self._solve_grad(eta) if self._grad_inverse is None else self._grad_inverse(eta)

    def _solve_grad(self, eta: Array) -> Array:
        """Minimise F(x) - <x, eta> by damped Newton steps, from a point in every usual domain."""
        xp, size, ndim = namespace(eta), eta.shape[-1], self.domain.ndim
        x = xp.zeros_like(eta) + (
            1 / (size + 1) if ndim == 1 else xp.eye(size, dtype=eta.dtype, device=eta.device)
        )
        spread = (..., *(None,) * ndim)
        for _ in range(_NEWTON_STEPS):
            residual = eta - self.grad(x)
            try:
                step = self.hess_solve(x, residual)
            except np.linalg.LinAlgError:
                break
            done = (abs(step) <= 1e-10 * self._sizes(x)) | (abs(residual) <= 4 * EPSILON * abs(eta))
            pending = self._total(~done) > 0
            if not pending.any():
                return x + step
            if not xp.isfinite(step).all():
                break
            # Halve a step that leaves the domain, or runs well past the minimum along its line.
            while True:
                descent = self.inner(step, eta - self.grad(x + step))
                fine = xp.isfinite(self.F(x + step)) & (descent >= -self.inner(step, residual) / 2)
                halve = pending & ~fine & (self._total(x + step != x) > 0)
                if not halve.any():
                    break
                step = xp.where(halve[spread], step / 2, step)
            x = x + step
        raise ConvergenceError(
            f"found no x at which the gradient of {self!r} is eta. Either eta is outside the range "
            "of grad, or Newton's method needs help: pass grad_inverse, or hess and domain",
            x,
        )

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        at_p, at_q, slope = self.F(p), self.F(q), self.grad(q)
        magnitudes = abs(at_p) + abs(at_q) + self.inner(abs(p - q), abs(slope))
        return self._refine(p, q, at_p - at_q - self.inner(p - q, slope), magnitudes)

    def _integrand(self, q: Array, step: Array, t: float) -> Array:
        if self._hess is None:
            # An empty bin that stays so has an infinite slope, and no share.
            change = self.grad(q + t * step) - self.grad(q)
            return namespace(q).where(step == 0, 0.0, change)
        return super()._integrand(q, step, t)

    def evaluate(self, p: Array, q: Array) -> Array:
        # The functions may know only torch, and may have parameters, so autograd traces them.
        return self._values(namespace(p), p, q) if is_tensor(p) else super().evaluate(p, q)

    def matrix(self, X: Array, Y: Array, dtype: Any = np.float64) -> Array:
        if is_tensor(X):
            from divergia.divergences.autograd import matrix_on_device

            return matrix_on_device(self, X, Y).to(dtype)
        return super().matrix(X, Y, dtype)

    def factorize(self, X: Array, Y: Array) -> Factorization:
        left, right, _ = super().factorize(X, Y)
        xp, at_center = namespace(X), abs(self.F(mean_point(X, Y)))
        # An offset carries the rounding of F, unless it came from the quadrature.
        left, right = (
            factors._replace(
                sizes=factors.sizes
                + xp.minimum(abs(self.F(points)) + at_center, factors.offsets / CANCELLED)
            )
            for factors, points in ((left, X), (right, Y))
        )
        return Factorization(left, right)


@dataclass(frozen=True)
class Curved(Divergence):
    """D(u : v) = base(embedding(u) : embedding(v)), for points u and v of a curve or surface.

    `embedding` is an injective map from parameter vectors into the domain of `base`, and works
    along the last axis. Close pairs keep the digits that its rounding leaves them.

    Examples
    --------
    >>> circle = Curved("squared-euclidean", lambda u: np.concat([np.cos(u), np.sin(u)], axis=-1))
    >>> float(circle([0.0], [np.pi]))
    4.0
    """

    base: Divergence
    embedding: Map

    def __post_init__(self) -> None:
        check_functions(embedding=self.embedding)
        object.__setattr__(self, "base", as_divergence(self.base))

    @property
    def symmetric(self) -> bool:
        return self.base.symmetric

    def validate(self, points: Array, name: str) -> Array:
        points = super().validate(points, name)
        images = _apply_checked(self.embedding, "the embedding", points, self.domain.ndim)
        if images.ndim - self.base.domain.ndim != points.ndim - self.domain.ndim:
            raise ValueError(
                f"the embedding must map each point to one point of {self.base!r}, but it maps "
                f"{name} of shape {tuple(points.shape)} to shape {tuple(images.shape)}"
            )
        self.base.validate(images, f"embedding({name})")
        return points

    @np.errstate(all="ignore")
    def _embed(self, X: Array, Y: Array) -> tuple[Array, Array]:
        first = as_operand(self.embedding(X), "embedding")
        return first, first if Y is X else as_operand(self.embedding(Y), "embedding")

    def evaluate(self, p: Array, q: Array) -> Array:
        return self.base.evaluate(*self._embed(p, q))

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        return self.base.pairs(*self._embed(X, Y))

    def matrix(self, X: Array, Y: Array, dtype: Any = np.float64) -> Array:
        return self.base.matrix(*self._embed(X, Y), dtype)

    def factorize(self, X: Array, Y: Array) -> Factorization | None:
        return self.base.factorize(*self._embed(X, Y))


@dataclass(frozen=True, init=False)
class Representational(Curved, DuallyFlat):
    """D(p : q) = base(R(p) : R(q)), for a Bregman divergence and an invertible map R.

    Unlike a curved divergence, it has centroids, spheres and balls in closed form. `R` and
    `inverse` work along the last axis; `domain` is as for `Bregman`.

    Examples
    --------
    >>> log_distance = Representational("squared-euclidean", np.log, np.exp, domain="cone")
    >>> round(float(log_distance([np.e**3], [1.0])), 12)
    9.0
    """

    base: BregmanDivergence
    inverse: Map
    _domain: Domain

    def __init__(
        self, base: BregmanDivergence | str, R: Map, inverse: Map, *, domain: str = "real"
    ) -> None:
        check_functions(R=R, inverse=inverse)
        super().__init__(as_divergence(base), R)
        if not isinstance(self.base, BregmanDivergence):
            raise ValueError(f"base must be a Bregman divergence, got {base!r}; Curved takes any")
        object.__setattr__(self, "inverse", inverse)
        object.__setattr__(self, "_domain", _named_domain(domain))

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def generator(self) -> BregmanDivergence:
        return self.base

    def represent(self, points: Array) -> Array:
        return self.embedding(as_operand(points, "points"))

    def represent_inverse(self, r: Array) -> Array:
        return self.inverse(as_operand(r, "r"))
