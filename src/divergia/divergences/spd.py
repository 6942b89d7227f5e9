"""Divergences between symmetric positive definite matrices.

Each depends only on the eigenvalues of Y^-1 X, so none changes when both matrices are
transformed as A X A'. Each starts from X - Y, so close pairs keep their digits.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, is_tensor, namespace
from divergia.deformed import exp_excess
from divergia.divergences.base import ClosedForm
from divergia.divergences.cholesky import cholesky, inverse_root, is_small
from divergia.divergences.domains import Domain
from divergia.divergences.flat import BregmanDivergence, as_operand, mean_point
from divergia.divergences.pairs import Pairs
from divergia.divergences.screening import Factorization, Factors
from divergia.divergences.spd_domain import SPD
from divergia.divergences.spd_kernel import (
    LARGEST_SIZE,
    SpectralPairs,
    spectral_rule,
    spectral_sums,
)


def _identity(like: Array) -> Array:
    return namespace(like).eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _symmetric_part(matrices: Array) -> Array:
    halves = matrices / 2
    return halves + halves.mT


def _whitened_difference(p: Array, q: Array) -> Array:
    """Return a matrix with the singular values |sqrt(lambda) - 1 / sqrt(lambda)|."""
    return inverse_root(q) @ (p - q) @ inverse_root(p).mT


class MatrixDivergence(ClosedForm):
    """A divergence whose points are SPD matrices, held in the last two axes."""

    @property
    def domain(self) -> Domain:
        return SPD

    def validate(self, points: Array, name: str) -> Array:
        points = super().validate(points, name)
        # Halving would lose subnormal digits. A tensor's gradient must be made symmetric, though.
        exact = not is_tensor(points) and np.array_equal(points, points.mT)
        return points if exact else _symmetric_part(points)


@dataclass(frozen=True)
class LogDet(MatrixDivergence, BregmanDivergence):
    """D(X : Y) = tr(Y^-1 X) - log det(Y^-1 X) - n, which is 2 KL(N(0, X) : N(0, Y)).

    The generator is -log det(X).

    Examples
    --------
    >>> round(float(LogDet()([[2, 0], [0, 1]], [[1, 0], [0, 1]])), 6)
    0.306853
    """

    @np.errstate(divide="ignore")
    def F(self, x: Array) -> Array:
        xp = namespace(x)
        spectrum = xp.linalg.eigvalsh(as_operand(x, "x"))
        return -xp.log(xp.where(spectrum > 0, spectrum, 0.0)).sum(-1)

    def grad(self, x: Array) -> Array:
        return -_symmetric_part(namespace(x).linalg.inv(as_operand(x, "x")))

    def grad_inverse(self, eta: Array) -> Array:
        xp, eta = namespace(eta), as_operand(eta, "eta")
        inside = (self.F(-eta) < math.inf)[..., None, None]
        return xp.where(inside, self.grad(xp.where(inside, eta, -_identity(eta))), math.inf)

    def conjugate(self, eta: Array) -> Array:
        eta = as_operand(eta, "eta")
        return self.F(-eta) - eta.shape[-1]

    def hess_product(self, x: Array, v: Array) -> Array:
        slope = self.grad(x)
        return slope @ v @ slope

    def hess_solve(self, x: Array, v: Array) -> Array:
        return x @ v @ x

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        # For a triangular W with W W' similar to Y^-1 X, the value is a sum of positive terms:
        # the squares below the diagonal, and w - 1 - log(w) for each square w on it.
        whiten = inverse_root(q)
        change = whiten @ (p - q) @ whiten.mT
        close = (self._total(change * change) < 0.25)[..., None, None]
        change = xp.where(close, change, 0.0)
        root = whiten @ cholesky(p)
        if close.any():
            root = xp.where(close, cholesky(_identity(p) + change), root)
        below = (xp.tril(root, k=-1) ** 2).sum(-1)
        logs = xp.where(
            close[..., 0],
            xp.log1p(xp.linalg.diagonal(change) - below),
            2 * xp.log(xp.linalg.diagonal(root)),
        )
        return (below + exp_excess(xp, logs)).sum(-1)

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        slope = self.grad(q)
        change = slope @ (p - q)
        return _symmetric_part(change @ self.grad(p)), -_symmetric_part(change @ slope)

    def _displacements(self, points: Array, center: Array) -> tuple[Array, Array]:
        """Return X - C and C^-1 - X^-1, in the basis that makes the centre C the identity."""
        xp = namespace(points)
        root = cholesky(center)
        whiten = xp.linalg.inv(root)
        change = (points - center) @ whiten.mT
        primal, dual = whiten @ change, root.mT @ xp.linalg.solve(points, change)
        return primal.reshape(len(points), -1), dual.reshape(len(points), -1)

    def factorize(self, X: Array, Y: Array) -> Factorization:
        center = mean_point(X, Y)
        whiten = inverse_root(center)
        primal = (whiten @ (X - center) @ whiten.mT).reshape(len(X), -1)
        return Factorization(
            Factors.unmarked(self.evaluate(X, center), primal),
            Factors.unmarked(self.evaluate(center, Y), self._displacements(Y, center)[1]),
        )

    def _factorize_both_ways(self, X: Array, Y: Array) -> Factorization:
        # The logarithms cancel, so the offsets are mere inner products.
        xp, center = namespace(X), mean_point(X, Y)
        first = self._displacements(X, center)
        second = first if Y is X else self._displacements(Y, center)
        return Factorization(
            Factors.unmarked(xp.vecdot(*first), xp.concat(first, axis=1)),
            Factors.unmarked(xp.vecdot(*second), xp.concat(second[::-1], axis=1)),
        )


class _Spectral(MatrixDivergence):
    """A sum of f(s) over s = |sqrt(lambda) - 1 / sqrt(lambda)|, which makes it symmetric."""

    # f(s) as sum weights log(1 + nodes s**2). The last node must be negligible.
    _rule: ClassVar[Floats]

    @abstractmethod
    def _share(self, xp: Namespace, s: Array) -> Array:
        """Return f(s)."""

    @property
    def symmetric(self) -> bool:
        return True

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        K = _whitened_difference(p, q)
        if not is_small(K):
            return self._sum_shares(xp, K)
        values = spectral_sums(K.reshape(-1, *K.shape[-2:]), self._rule).reshape(K.shape[:-2])
        if (failed := ~np.isfinite(values)).any():
            values[failed] = self._sum_shares(xp, K[failed])
        return values[()]

    def _sum_shares(self, xp: Namespace, K: Array) -> Array:
        return self._share(xp, xp.linalg.svdvals(K)).sum(-1)

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        if X.shape[-1] > LARGEST_SIZE:
            return super().pairs(X, Y)
        return SpectralPairs(self.evaluate, X, Y, self._rule)


@dataclass(frozen=True)
class Stein(_Spectral):
    """D(X, Y) = log det((X + Y) / 2) - log det(X Y) / 2. Its square root is a metric.

    Examples
    --------
    >>> round(float(Stein()([[4.0]], [[1.0]])), 6)
    0.223144
    """

    _rule = spectral_rule(np.array([0.25, 0.0]), np.array([0.5, 0.0]))

    def _share(self, xp: Namespace, s: Array) -> Array:
        # The square of a huge s would overflow.
        return xp.where(s < 1e100, xp.log1p(s * s / 4) / 2, xp.log(s / 2))

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        change = xp.linalg.solve(p + q, p - q) / 2
        slope_p, slope_q = change @ xp.linalg.inv(p), -change @ xp.linalg.inv(q)
        return _symmetric_part(slope_p), _symmetric_part(slope_q)


def _trapezoid_rule(step: float) -> Floats:
    """Write log(lambda)**2 as the integral of log(1 + s**2 / (2 cosh(t / 2))**2) over all t.

    The integrand is analytic for |Im t| < pi, so the rule errs by about exp(-2 pi**2 / step).
    """
    t = np.arange(0, 100, step)
    return spectral_rule((2 * np.cosh(t / 2)) ** -2, np.where(t == 0, step, 2 * step))


@dataclass(frozen=True)
class AffineInvariant(_Spectral):
    """D(X, Y) = sum log(lambda)**2, over the eigenvalues of Y^-1 X.

    This is the square of the Riemannian distance.

    Examples
    --------
    >>> round(float(AffineInvariant()([[math.e**3]], [[1.0]])), 12)
    9.0
    """

    _rule = _trapezoid_rule(step=0.53)

    def _share(self, xp: Namespace, s: Array) -> Array:
        return (2 * xp.asinh(s / 2)) ** 2

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        whiten_p, whiten_q = inverse_root(p), inverse_root(q)
        left, roots, right = xp.linalg.svd(whiten_q @ cholesky(p))
        logs = 4 * xp.log(roots)[..., None]
        axes_p, axes_q = right @ whiten_p, left.mT @ whiten_q
        return axes_p.mT @ (logs * axes_p), -axes_q.mT @ (logs * axes_q)
