"""Divergences of probability vectors that are increasing functions of an alpha-divergence."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, namespace
from divergia.deformed import box_cox, box_cox_inverse, log_ratio
from divergia.divergences.base import ClosedForm, Surrogate
from divergia.divergences.domains import SIMPLEX, Domain
from divergia.divergences.pairs import KERNEL_ENTRIES, Pairs
from divergia.divergences.power import AlphaFamily, Hellinger, Tsallis, as_order


class Linked(ClosedForm):
    """D = link(inner), for an increasing link. So D ranks neighbours as `inner` does."""

    _entries_at_once = KERNEL_ENTRIES

    @property
    @abstractmethod
    def inner(self) -> AlphaFamily:
        """The divergence of which this is a function."""

    @abstractmethod
    def link(self, values: Array) -> Array:
        """Map values of `inner` to values of this divergence."""

    @property
    def domain(self) -> Domain:
        return SIMPLEX

    @property
    def symmetric(self) -> bool:
        return self.inner.symmetric

    @abstractmethod
    def _link_in_place(self, values: Floats) -> None:
        """Do as `link` does, with no temporaries."""

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        return self.link(self.inner._values(xp, p, q))

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        return _LinkedPairs(self, X, Y)


class _LinkedPairs(Pairs):
    def __init__(self, divergence: Linked, X: Floats, Y: Floats) -> None:
        super().__init__(divergence.evaluate, X, Y)
        self._inner, self._link = divergence.inner.pairs(X, Y), divergence._link_in_place
        self.cost = self._inner.cost + 5

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        self._link(self._inner.block(rows, columns, out))


@dataclass(frozen=True)
class FisherRao(Linked):
    """D(p : q) = 2 arccos(sum sqrt(p q)), the geodesic distance of the Fisher metric.

    A metric on probability vectors, at most pi. Rows that do not sum to 1 are refused.

    Examples
    --------
    >>> round(float(FisherRao()([1, 0], [0, 1])), 6)
    3.141593
    """

    @cached_property
    def inner(self) -> Hellinger:
        return Hellinger()

    def link(self, values: Array) -> Array:
        # The arccosine of a number near 1 would lose half the digits.
        xp = namespace(values)
        return 4 * xp.asin(xp.sqrt(values / 2))

    def _link_in_place(self, values: Floats) -> None:
        values *= 0.5
        np.asin(np.sqrt(values, out=values), out=values)
        values *= 4

    def _link_slope(self, distances: Array) -> Array:
        """Return the derivative of the link. At the kink of p = q, take 0."""
        xp = namespace(distances)
        return 2 / xp.where(distances > 0, xp.sin(distances / 2), math.inf)

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        factor = self._link_slope(self.evaluate(p, q))[..., None]
        slope_p, slope_q = self.inner.gradients(p, q)
        return factor * slope_p, factor * slope_q

    def _pairwise_surrogate(self, X: Array, Y: Array, values: Array, weights: Array) -> Surrogate:
        inner_values = 2 * namespace(X).sin(values / 4) ** 2
        return self.inner._pairwise_surrogate(
            X, Y, inner_values, weights * self._link_slope(values)
        )


@dataclass(frozen=True)
class Renyi(Linked):
    """D(p : q) = log(Z) / (alpha - 1), where Z = sum p**alpha q**(1 - alpha), for alpha > 0.

    alpha = 1 is KL. Below 1 it is +inf only for disjoint supports; from 1 on, whenever q is zero
    where p is not. Rows that do not sum to 1 are refused.

    Examples
    --------
    >>> round(float(Renyi(0.5)([1, 0], [0.5, 0.5])), 6)
    0.693147
    """

    alpha: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", as_order(self.alpha, "alpha", above=0))

    @cached_property
    def inner(self) -> Tsallis:
        return Tsallis(self.alpha)

    @np.errstate(all="ignore")
    def link(self, values: Array) -> Array:
        """Map Tsallis values to Renyi's. This loses digits as Z nears 0; `evaluate` does not."""
        return box_cox_inverse(namespace(values), values, self.alpha - 1)

    def _link_in_place(self, values: Floats) -> None:
        if self.alpha != 1:
            values *= self.alpha - 1
            np.log1p(np.maximum(values, -1.0, out=values), out=values)
            values *= 1 / (self.alpha - 1)

    def _is_far(self, values: Array) -> Array:
        """Say where Z = 1 + (alpha - 1) Tsallis has cancelled, or may have overflowed."""
        log_z = (self.alpha - 1) * values
        return (log_z < -0.5) | (log_z == math.inf)

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        values = xp.asarray(super()._values(xp, p, q))
        far = self._is_far(values)
        if far.any():
            p, q = (points[far] for points in xp.broadcast_arrays(p, q))
            logs = xp.where(p > 0, self.alpha * xp.log(p) + (1 - self.alpha) * xp.log(q), -math.inf)
            peak = xp.max(logs, axis=-1)
            peak = xp.where(xp.isfinite(peak), peak, 0.0)
            values[far] = (peak + xp.log(xp.exp(logs - peak[:, None]).sum(-1))) / (self.alpha - 1)
        return values

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        # Off the simplex, these are the gradients of D(p / sum(p) : q / sum(q)).
        alpha, values = self.alpha, self.evaluate(p, q)[..., None]
        # An infinite value has no slope to follow, and would give NaN.
        flat = ((p == 0) & (q == 0)) | (values == math.inf)
        values = xp.where(values == math.inf, 0.0, values)
        logs = log_ratio(xp, p, q)
        slope_p = alpha * box_cox(xp, logs - values, alpha - 1)
        slope_q = -xp.expm1(alpha * logs - (alpha - 1) * values)
        return xp.where(flat, 0.0, slope_p), xp.where(flat, 0.0, slope_q)

    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        return _RenyiPairs(self, X, Y)

    def _pairwise_surrogate(self, X: Array, Y: Array, values: Array, weights: Array) -> Surrogate:
        xp = namespace(X)
        log_z = (self.alpha - 1) * values
        extreme = ~((log_z > -5) & (log_z < 300))
        surrogate, left_out = self.inner._pairwise_surrogate(
            X / X.sum(-1)[:, None],
            Y / Y.sum(-1)[:, None],
            box_cox(xp, values, self.alpha - 1),
            xp.where(extreme, 0.0, weights * xp.exp(-log_z)),
        )
        return surrogate, left_out | extreme


class _RenyiPairs(_LinkedPairs):
    """Far pairs take Z from a second product, whose terms are all positive."""

    def __init__(self, divergence: Renyi, X: Floats, Y: Floats) -> None:
        super().__init__(divergence, X, Y)
        self._is_far, self._alpha = divergence._is_far, divergence.alpha
        smallest = min(map(_least_positive, (X, Y)))
        # Otherwise no term of Z leaves the range of floats, and an infinite value is truly so.
        self._extreme = math.log(smallest) * max(1.0, self._alpha - 1) < -600
        self._powers = (X**self._alpha, Y ** (1 - self._alpha)) if self._alpha < 1 else (X, Y)

    def _fill(self, rows: slice, columns: slice, out: Floats) -> None:
        super()._fill(rows, columns, out)
        if self._alpha < 1 and self._is_far(out.max()):
            log_z = np.log(self._powers[0][rows] @ self._powers[1][columns].T)
            np.copyto(out, log_z / (self._alpha - 1), where=self._is_far(out))
        if self._extreme:
            self._recompute(rows, columns, out, np.flatnonzero(abs(self._alpha - 1) * out > 600))


def _least_positive(points: Floats) -> float:
    return float(points.min(initial=1.0) or np.min(points, where=points > 0, initial=1.0))
