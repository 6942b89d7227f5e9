"""Functions of symmetric matrices whose torch derivatives are right at repeated eigenvalues.

Differentiating an eigendecomposition divides by the gaps between eigenvalues. Here it is taken
outside the graph, and the Taylor terms of f(A + E) in E = A - A.detach() are added instead. They
are zero in value, and their coefficients are divided differences of f (Daleckii and Krein).
First and second derivatives are exact; higher ones are not provided.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Namespace
from divergia.manifolds.tracking import detached, is_tracked, is_transformed

Scalar = Callable[[Array], Array]


def matrix_exp(xp: Namespace, a: Array) -> Array:
    """Return the exponential of each matrix. SciPy's takes a stack one matrix at a time."""
    if xp is not np:
        return a.contiguous().matrix_exp()
    norms = np.sqrt(np.einsum("...ij,...ij", a, a))[..., None, None]
    halvings = np.maximum(np.frexp(norms)[1] + 1, 0) * (norms > 0)
    small, identity = np.ldexp(a, -halvings), np.eye(a.shape[-1], dtype=a.dtype)
    reach, eps = min(0.5, float(norms.max(initial=0))), float(np.finfo(a.dtype).eps)
    terms = next(n for n in range(1, 20) if reach**n / math.factorial(n + 1) < eps / 2)
    result = identity + small / terms
    for order in range(terms - 1, 0, -1):
        result = small @ result
        result *= 1 / order
        result += identity
    for done in range(halvings.max(initial=0)):
        result = np.where(halvings > done, result @ result, result)
    return result


class Spectrum:
    """A stack of symmetric matrices and its eigendecomposition, which the caller may supply.

    `unit` is the distance over which the functions applied vary near 0. Pass 0 for powers and
    logarithms, which vary on the scale of their argument.
    """

    def __init__(
        self, xp: Namespace, matrix: Array, *, unit: float, eigen: tuple[Array, Array] | None = None
    ) -> None:
        self.xp, self.matrix, self.unit = xp, matrix, unit
        self.values, self.vectors = eigen or xp.linalg.eigh(detached(matrix))

    def apply(self, f: Scalar) -> Array:
        """Return the matrix function f(A)."""
        vectors = self.vectors
        result = (vectors * f(self.values)[..., None, :]) @ vectors.mT
        if not is_tracked(self.matrix):
            return result
        change, first = self._change(), self._first_differences(f)
        if is_transformed(change):
            # A transform does not tell whether another is to follow, so the cube cannot wait.
            square = change[..., :, :, None] * change[..., None, :, :]
            second = (self._second_differences(f, first) * square).sum(-2)
        else:
            second = _lazy_square().apply(change, lambda: self._second_differences(f, first))
        return result + vectors @ (first * change + second) @ vectors.mT

    def trace(self, f: Scalar) -> Array:
        """Return the trace of f(A)."""
        result = f(self.values).sum(-1)
        if not is_tracked(self.matrix):
            return result
        change, slope = self._change(), _derivative(f)
        linear = (slope(self.values).detach() * change.diagonal(0, -2, -1)).sum(-1)
        return result + linear + (self._first_differences(slope) * change**2).sum((-2, -1)) / 2

    def _change(self) -> Array:
        change = self.matrix - self.matrix.detach()
        return self.vectors.mT @ (change + change.mT) @ self.vectors / 2

    def _gaps(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Return where a and b are too close to divide by their gap, and the gap elsewhere."""
        reach = self.xp.finfo(a.dtype).eps ** 0.25
        close = (a - b).abs() <= reach * (self.unit + a.abs() + b.abs())
        return close, self.xp.where(close, 1.0, a - b)

    def _first_differences(self, f: Scalar) -> Array:
        a, b = self.values[..., :, None], self.values[..., None, :]
        close, gap = self._gaps(a, b)
        # A divided difference is the mean slope, which two Gauss points give to fourth order.
        middle, offset, slope = (a + b) / 2, (a - b) / 12**0.5, _derivative(f)
        mean_slope = (slope(middle - offset) + slope(middle + offset)) / 2
        return self.xp.where(close, mean_slope, (f(a) - f(b)) / gap).detach()

    def _second_differences(self, f: Scalar, first: Array) -> Array:
        values, where = self.values, self.xp.where
        a, b, c = values[..., :, None, None], values[..., None, :, None], values[..., None, None, :]
        ab, ac, bc = first[..., :, :, None], first[..., :, None, :], first[..., None, :, :]
        (ac_close, ac_gap), (ab_close, ab_gap) = self._gaps(a, c), self._gaps(a, b)
        all_close = _derivative(_derivative(f))((a + b + c) / 3).detach() / 2
        return where(ac_close, where(ab_close, all_close, (ac - bc) / ab_gap), (ab - bc) / ac_gap)


def _derivative(f: Scalar) -> Scalar:
    """Differentiate an elementwise function of tensors."""
    import torch

    def slope(z: Array) -> Array:
        if is_transformed(z):
            return torch.func.grad(lambda z: f(z).sum())(z)
        with torch.enable_grad():
            z = z if z.requires_grad else z.detach().requires_grad_()
            return torch.autograd.grad(f(z).sum(), z, create_graph=True)[0]

    return slope


@cache
def _lazy_square() -> Any:
    import torch

    class LazySquare(torch.autograd.Function):
        """sum_k T[i,k,j] E[i,k] E[k,j] at E = 0. Only a second derivative pays for the cube T."""

        @staticmethod
        def forward(ctx: Any, change: Array, differences: Callable[[], Array]) -> Array:
            ctx.save_for_backward(change)
            ctx.differences = differences
            return torch.zeros_like(change)

        @staticmethod
        def backward(ctx: Any, grad: Array) -> tuple[Array, None]:
            if not torch.is_grad_enabled():
                return torch.zeros_like(grad), None
            (change,) = ctx.saved_tensors
            weighted = ctx.differences() * grad[..., :, None, :]
            left = (weighted * change[..., None, :, :]).sum(-1)
            return left + (weighted * change[..., :, :, None]).sum(-3), None

    return LazySquare
