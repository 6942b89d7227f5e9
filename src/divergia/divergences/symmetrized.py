"""The sum of a divergence in both directions."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_tensor
from divergia.divergences.base import Divergence
from divergia.divergences.domains import Domain
from divergia.divergences.kernels import sum_term
from divergia.divergences.names import as_divergence
from divergia.divergences.pairs import KERNEL_ENTRIES, Pairs, in_runs
from divergia.divergences.power import KL
from divergia.divergences.screening import Factorization
from divergia.divergences.terms import JeffreysTerm


@dataclass(frozen=True)
class Symmetrized(Divergence):
    """S(p, q) = base(p : q) + base(q : p), with no factor 1/2. `base` may be a name.

    For a Bregman divergence this is <p - q, grad F(p) - grad F(q)>.

    Examples
    --------
    >>> round(float(Symmetrized("itakura-saito")([2.0], [1.0])), 12)
    0.5
    """

    base: Divergence

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", as_divergence(self.base))

    @property
    def domain(self) -> Domain:
        return self.base.domain

    @property
    def symmetric(self) -> bool:
        return True

    def validate(self, points: Array, name: str) -> Array:
        return self.base.validate(points, name)

    def evaluate(self, p: Array, q: Array) -> Array:
        there = self.base.evaluate(p, q)
        return there + (there if self.base.symmetric else self.base.evaluate(q, p))

    def factorize(self, X: Array, Y: Array) -> Factorization | None:
        return self.base._factorize_both_ways(X, Y)

    def matrix(self, X: Array, Y: Array, dtype: Any = np.float64) -> Array:
        if not is_tensor(X):
            return super().matrix(X, Y, dtype)
        # Each direction keeps the base's own backward pass.
        there = self.base.matrix(X, Y, X.dtype)
        back = (
            there if X is Y else there.T if self.base.symmetric else self.base.matrix(Y, X, X.dtype)
        )
        return (there + back.T).to(dtype)

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        pairs = super().pairs(X, Y)
        # With no factorization, the base may still have a fast way of its own.
        return _TwoWayPairs(self, X, Y) if type(pairs) is Pairs else pairs


class _TwoWayPairs(Pairs):
    def __init__(self, divergence: Symmetrized, X: Floats, Y: Floats) -> None:
        super().__init__(divergence.evaluate, X, Y)
        base = divergence.base
        self._there = base.pairs(X, Y)
        self._back = None if base.symmetric else self._there if X is Y else base.pairs(Y, X)
        self.cost = 2 * self._there.cost

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        self._there.block(rows, columns, out)
        out += out if self._back is None else self._back.block(columns, rows).T


@dataclass(frozen=True)
class Jeffreys(Symmetrized):
    """D(p, q) = KL(p : q) + KL(q : p) = sum (p - q) log(p / q), for p, q >= 0.

    It is +inf if a bin is empty in one argument alone.

    Examples
    --------
    >>> round(float(Jeffreys()([2.0], [1.0])), 6)
    0.693147
    """

    base: Divergence = field(default_factory=KL, init=False, repr=False)

    def evaluate(self, p: Array, q: Array) -> Array:
        if is_tensor(p):
            return super().evaluate(p, q)
        # One logarithm serves both directions.
        return in_runs(partial(sum_term, JeffreysTerm()), p, q, 1, KERNEL_ENTRIES)
