"""The Bregman divergence of which an alpha-divergence is a representation."""

import math
from dataclasses import dataclass

import numpy as np

from divergia._core.arrays import Array, Namespace, namespace
from divergia._core.validation import check_finite, refuse_where
from divergia.deformed import box_cox, box_cox_inverse
from divergia.divergences.domains import Domain
from divergia.divergences.flat import BregmanDivergence, as_operand
from divergia.divergences.kernels import apply_term
from divergia.divergences.screening import EPSILON
from divergia.divergences.terms import power_term


@dataclass(frozen=True)
class AlphaGenerator(BregmanDivergence):
    """F(r) = scale sum (p - 1 - r) / b, where p = |1 + a r|**(1 / a) and a + b = 1.

    Its gradient is scale (p**b - 1) / b. Positive arrays are represented where 1 + a r > 0.
    If a and b are both positive, the absolute value extends F to a Legendre function on all r.
    """

    a: float
    b: float
    scale: float = 1.0

    @property
    def _extended(self) -> bool:
        return self.a > 0 and self.b > 0

    @property
    def domain(self) -> Domain:
        return Domain("representation", 1, self._check)

    def _check(self, r: Array, name: str, tolerance: float) -> None:
        check_finite(r, name)
        if not self._extended:
            outside = (self.a * r < -1) | ((self.a * r == -1) & (self.a < 0))
            refuse_where(outside, r, name, f"must keep 1 + {self.a:g} {name} positive")

    def _unfold(self, xp: Namespace, r: Array, power: float) -> tuple[Array, Array]:
        """Return log(p) for r = (p**power - 1) / power, and where 1 + power r is negative."""
        folded = (power * r < -1) & self._extended
        if self._extended:
            r = xp.where(folded, -2 / power - r, r)
        return box_cox_inverse(xp, r, power), folded

    def _convert(self, r: Array, power: float, new_power: float) -> Array:
        xp = namespace(r)
        log_p, folded = self._unfold(xp, r, power)
        new = box_cox(xp, log_p, new_power)
        return xp.where(folded, -2 / new_power - new, new) if self._extended else new

    def F(self, x: Array) -> Array:
        x = as_operand(x, "x")
        return self.evaluate(x, namespace(x).zeros_like(x))

    @np.errstate(all="ignore")
    def grad(self, x: Array) -> Array:
        return self.scale * self._convert(as_operand(x, "x"), self.a, self.b)

    @np.errstate(all="ignore")
    def grad_inverse(self, eta: Array) -> Array:
        return self._convert(as_operand(eta, "eta") / self.scale, self.b, self.a)

    def conjugate(self, eta: Array) -> Array:
        return AlphaGenerator(self.b, self.a, self.scale).F(as_operand(eta, "eta") / self.scale)

    @np.errstate(all="ignore")
    def _curvature(self, x: Array) -> Array:
        xp = namespace(x)
        return self.scale * xp.exp(self._unfold(xp, x, self.a)[0]) ** (self.b - self.a)

    def hess_product(self, x: Array, v: Array) -> Array:
        return self._curvature(x) * v

    def hess_solve(self, x: Array, v: Array) -> Array:
        return v / self._curvature(x)

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        a, b = self.a, self.b
        (log_p, p_folded), (log_q, q_folded) = self._unfold(xp, p, a), self._unfold(xp, q, a)
        shares = apply_term(power_term(a, b), xp.exp(log_p), xp.exp(log_q))
        if self._extended:
            # Across the fold, the mixed monomial changes sign.
            mixed = xp.exp(a * log_p + b * log_q) / (a * b)
            shares = shares + xp.where(p_folded != q_folded, 2 * mixed, 0.0)
        else:
            shares = xp.where((log_p == math.inf) | (log_q == math.inf), math.inf, shares)
        # Rounding the exponentials moves the value by epsilon times their length and the step's.
        values, mass = self.scale * shares.sum(-1), self.scale * xp.exp(log_q).sum(-1)
        return self._refine(p, q, values, xp.sqrt(mass * (values + EPSILON * mass)))
