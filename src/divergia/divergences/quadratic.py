"""The Bregman divergences of quadratic forms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, is_tensor, namespace
from divergia.divergences.base import Separable
from divergia.divergences.flat import BregmanDivergence, as_operand, mean_point
from divergia.divergences.pairs import Pairs, ScannedPairs
from divergia.divergences.screening import Factorization, Factors
from divergia.divergences.spd_domain import SPD
from divergia.divergences.terms import SquareTerm

# Up to this many coordinates, summing squares directly beats a screened product.
_SHORT = 6


def _squared_distances(X: Array, Y: Array, noise: float = 0.0) -> Factorization:
    """Factorize |X[i] - Y[j]|**2, for points already centred."""
    left, right = (X * X).sum(-1), (Y * Y).sum(-1)
    return Factorization(Factors.unmarked(left, X), Factors.unmarked(right, 2 * Y), noise)


@dataclass(frozen=True)
class SquaredEuclidean(Separable, BregmanDivergence):
    """D(p : q) = sum (p - q)**2, with no factor 1/2, for any real p and q.

    Examples
    --------
    >>> float(SquaredEuclidean()([0, 0], [3, 4]))
    25.0
    """

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def term(self) -> SquareTerm:
        return SquareTerm()

    def F(self, x: Array) -> Array:
        return (as_operand(x, "x") ** 2).sum(-1)

    def grad(self, x: Array) -> Array:
        return 2 * as_operand(x, "x")

    def grad_inverse(self, eta: Array) -> Array:
        return as_operand(eta, "eta") / 2

    def hess_product(self, x: Array, v: Array) -> Array:
        return 2 * v

    def hess_solve(self, x: Array, v: Array) -> Array:
        return v / 2

    def factorize(self, X: Array, Y: Array) -> Factorization:
        center = mean_point(X, Y)
        return _squared_distances(X - center, Y - center)

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        if X.shape[1] <= _SHORT:
            return ScannedPairs(self.evaluate, X, Y, self.term, cost=0.3)
        return super().pairs(X, Y)


class Mahalanobis(BregmanDivergence):
    """D(p : q) = (p - q)' precision (p - q), with no factor 1/2 and no root.

    `precision` is a symmetric positive definite matrix, the inverse of a covariance. It is a
    constant: no gradient flows to it.

    Examples
    --------
    >>> float(Mahalanobis([[4, 0], [0, 1]])([1, 1], [0, 0]))
    5.0
    """

    def __init__(self, precision: Array) -> None:
        if is_tensor(precision):
            if precision.requires_grad:
                raise ValueError(
                    "precision must be a constant; to learn it, use SquaredEuclidean on points "
                    "multiplied by its Cholesky factor"
                )
            precision = precision.cpu().numpy()
        self.precision: Floats = SPD.validate(precision, "precision").copy()
        if self.precision.ndim != 2:
            raise ValueError(f"precision must be one matrix, got shape {self.precision.shape}")
        self.precision.flags.writeable = False
        self._root = np.linalg.cholesky(self.precision)
        self._root_inverse = np.linalg.inv(self._root)
        # Scaling a coordinate costs no digits, so the conditioning that counts is the rest.
        self._noise = float(np.linalg.norm(abs(self._root_inverse) @ abs(self._root), 2))

    def __repr__(self) -> str:
        return f"Mahalanobis({self.precision!r})"

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Mahalanobis) and np.array_equal(self.precision, other.precision)

    def __hash__(self) -> int:
        return hash(tuple(self.precision.diagonal()))

    @property
    def symmetric(self) -> bool:
        return True

    def validate(self, points: Array, name: str) -> Array:
        points = super().validate(points, name)
        if points.shape[-1] != len(self.precision):
            raise ValueError(
                f"points of {name} have {points.shape[-1]} entries, but the precision is "
                f"{len(self.precision)} x {len(self.precision)}"
            )
        return points

    def F(self, x: Array) -> Array:
        white = _times(as_operand(x, "x"), self._root)
        return namespace(white).vecdot(white, white)

    def grad(self, x: Array) -> Array:
        return 2 * _times(as_operand(x, "x"), self.precision)

    def grad_inverse(self, eta: Array) -> Array:
        return _times(_times(as_operand(eta, "eta"), self._root_inverse.T), self._root_inverse) / 2

    def hess_product(self, x: Array, v: Array) -> Array:
        return self.grad(v)

    def hess_solve(self, x: Array, v: Array) -> Array:
        return self.grad_inverse(v)

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.F(p - q)

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        slope = self.grad(p - q)
        return slope, -slope

    def factorize(self, X: Array, Y: Array) -> Factorization:
        center = mean_point(X, Y)
        left, right = _times(X - center, self._root), _times(Y - center, self._root)
        return _squared_distances(left, right, self._noise)


def _times(rows: Array, matrix: Floats) -> Array:
    return rows @ (rows.new_tensor(matrix) if is_tensor(rows) else matrix)
