"""The alpha and beta families, with KL, Tsallis, Hellinger and Itakura-Saito: one stable term."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Namespace, is_tensor, namespace
from divergia._core.validation import as_number, check_choice
from divergia.deformed import box_cox, box_cox_inverse
from divergia.divergences.alpha_generator import AlphaGenerator
from divergia.divergences.base import Separable, Surrogate
from divergia.divergences.domains import CONE, Domain
from divergia.divergences.flat import SIDES, BregmanDivergence, DuallyFlat, as_operand, mean_point
from divergia.divergences.kernels import apply_term, expand_about, sum_term
from divergia.divergences.screening import Factorization, Factors, too_close
from divergia.divergences.terms import (
    HellingerTerm,
    KLTerm,
    PowerTerm,
    Term,
    power_term,
    ratio_term,
)

# x**e / e drowns in its constant as e nears 0; (x**e - 1) / e does so for tiny or huge x.
_NEAR_LOGARITHM = 0.01
_LARGEST_ORDER = 1e12


def as_order(value: float, name: str, above: float | None = None) -> float:
    """Check a family's parameter. The two orders of a huge one would no longer differ by 1."""
    order = as_number(value, name, above=above)
    if abs(order) > _LARGEST_ORDER:
        raise ValueError(f"{name} must be at most {_LARGEST_ORDER:g} in magnitude, got {order:g}")
    return order


@np.errstate(all="ignore")
def _power_map(x: Array, power: float) -> Array:
    """Return an antiderivative of x**(power - 1) that keeps the digits of x at any scale."""
    xp = namespace(x)
    return box_cox(xp, xp.log(x), power) if abs(power) < _NEAR_LOGARITHM else x**power / power


@np.errstate(all="ignore")
def _power_map_inverse(y: Array, power: float) -> Array:
    """Undo `_power_map`. Past the end of its range, give 0 or +inf."""
    xp = namespace(y)
    if abs(power) < _NEAR_LOGARITHM:
        return xp.exp(box_cox_inverse(xp, y, power))
    return xp.where(power * y <= 0, 0.0, power * y) ** (1 / power)


class PowerDivergence(Separable, DuallyFlat):
    """A divergence on non-negative arrays whose mixed derivative is -scale p**(s-1) q**(t-1).

    Its right centroid is the power mean of order s, and its left one that of order t.
    """

    @property
    @abstractmethod
    def powers(self) -> tuple[float, float]:
        """The orders s and t. Scaling both arguments by c scales the divergence by c**(s + t)."""

    @property
    @abstractmethod
    def term(self) -> PowerTerm: ...

    @property
    def domain(self) -> Domain:
        return CONE

    @property
    def symmetric(self) -> bool:
        return self.powers[0] == self.powers[1]

    def coordinates(self, points: Array, side: str = "right") -> Array:
        check_choice(side, "side", SIDES)
        return _power_map(as_operand(points, "points"), self.powers[SIDES.index(side)])

    def from_coordinates(self, coordinates: Array, side: str = "right") -> Array:
        check_choice(side, "side", SIDES)
        power = self.powers[SIDES.index(side)]
        return _power_map_inverse(as_operand(coordinates, "coordinates"), power)

    def _quickest_term(self, points: Array) -> Term:
        """Return `term`, or a special form of it that suits a kernel better."""
        return self.term

    def _values(self, xp: Namespace, p: Array, q: Array) -> Array:
        return sum_term(self._quickest_term(p), p, q)

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        s, t = self.powers
        return self._slope(xp, p, q, s, t), self._slope(xp, q, p, t, s)

    def _slope(self, xp: Namespace, x: Array, y: Array, own: float, other: float) -> Array:
        """Return scale x**(own - 1) (x**other - y**other) / other, with its limits at 0."""
        if own + other == 1:
            return -self.term.scale * apply_term(ratio_term(other), y, x)
        # Factor out the larger of the two powers, so that the ratio is at most 1.
        leads = (x >= y) if other >= 0 else (x <= y)
        lead, trail = xp.where(leads, x, y), xp.where(leads, y, x)
        change = apply_term(ratio_term(other), trail, lead)
        size = xp.where(leads, -(x ** (own + other - 1)), x ** (own - 1) * y**other)
        return xp.where((x == 0) & (y == 0), 0.0, self.term.scale * size * change)

    def _pairwise_surrogate(self, X: Array, Y: Array, values: Array, weights: Array) -> Surrogate:
        # The slopes are differences of coordinates, so their sums over pairs are products.
        # Centring those, as `factorize` does, would lose the slopes of tiny entries.
        sets = X.detach(), Y.detach()
        sizes = [self.term.scale * (x ** sum(self.powers)).sum(-1) for x in sets]
        parts = {}
        for side in (side for side, points in enumerate((X, Y)) if points.requires_grad):
            steepness = self.term.scale * sets[side] ** (self.powers[side] - 1)
            own, others = (_power_map(sets[k], self.powers[1 - side]) for k in (side, 1 - side))
            # An infinite size leaves out the pairs of a point with an infinite slope.
            sizes[side][~(steepness * own).sum(-1).isfinite()] = math.inf
            sizes[1 - side][~others.sum(-1).isfinite()] = math.inf
            parts[side] = [part.nan_to_num(0.0, 0.0, 0.0) for part in (steepness, own, others)]
        left_out = too_close(values, *sizes)
        kept = weights.masked_fill(left_out, 0.0)
        surrogate = 0
        for side, (steepness, own, others) in parts.items():
            outgoing = kept.T if side else kept
            slopes = steepness * (outgoing.sum(1)[:, None] * own - outgoing @ others)
            surrogate += ((X, Y)[side] * slopes).sum()
        return surrogate, left_out

    def factorize(self, X: Array, Y: Array) -> Factorization:
        xp, center = namespace(X), mean_point(X, Y)
        marks: list[list[Array]] = [[X[:, :0] > 0], [Y[:, :0] > 0]]
        sides = []
        for side, points in enumerate((X, Y)):
            if self.term.at_zero[side] < math.inf or points.min() > 0:
                sides.append(self._factors(points, center, side))
                continue
            # Such a zero makes a pair infinite unless it faces another. So mark it, let the
            # centre stand in for it, and take back what the facing zero then adds.
            empty = points == 0
            marks[side].append(empty)
            marks[1 - side].append((Y, X)[side] > 0)
            factors = self._factors(xp.where(empty, center, points), center, side)
            if self.term.at_zero[1 - side] < math.inf:
                facing = (center, 0 * center) if side == 0 else (0 * center, center)
                added = xp.astype(empty, center.dtype) @ apply_term(self.term, *facing)
                factors = factors._replace(
                    offsets=factors.offsets - added, sizes=factors.sizes + added
                )
            sides.append(factors)
        left, right = (
            factors._replace(marks=xp.concat(columns, axis=1))
            for factors, columns in zip(sides, marks, strict=True)
        )
        return Factorization(left, right, self._noise(xp, X, Y))

    def _factors(self, points: Array, center: Array, side: int) -> Factors:
        """Return the factors of first (`side` 0) or second arguments, about `center`."""
        # Sharing the centre's power equally keeps the bound by the two norms tight.
        weights = namespace(center).where(center > 0, center, 1.0) ** (sum(self.powers) / 2)
        weights, chart = weights * math.sqrt(self.term.scale), ratio_term(self.powers[side])
        term = self._quickest_term(points)
        return Factors.unmarked(*expand_about(center, points, side, term, chart, weights))

    def _noise(self, xp: Namespace, X: Array, Y: Array) -> float:
        """Bound the rounding of powers taken through logarithms, in units of epsilon."""
        if self.term.monomials is None:
            return 0.0
        ends = [end for x in (X, Y) for end in (xp.where(x > 0, x, x.max()).min(), x.max())]
        reach = max((abs(math.log(end.item())) for end in ends if end > 0), default=0.0)
        return reach * max(map(abs, self.powers))


class AlphaFamily(PowerDivergence):
    """scale sum (a p + b q - p**a q**b) / (a b), where `powers` are a and b = 1 - a.

    It is a Bregman divergence in the representation r = (p**a - 1) / a.
    """

    @property
    def _scale(self) -> float:
        return 1.0

    @cached_property
    def term(self) -> PowerTerm:
        return power_term(*self.powers, scale=self._scale)

    @property
    def generator(self) -> BregmanDivergence:
        return AlphaGenerator(*self.powers, self._scale)

    @np.errstate(all="ignore")
    def represent(self, points: Array) -> Array:
        xp = namespace(points)
        return box_cox(xp, xp.log(as_operand(points, "points")), self.powers[0])

    @np.errstate(all="ignore")
    def represent_inverse(self, r: Array) -> Array:
        xp = namespace(r)
        return xp.exp(box_cox_inverse(xp, as_operand(r, "r"), self.powers[0]))


@dataclass(frozen=True)
class Alpha(AlphaFamily):
    """D(p : q) = sum (a p + b q - p**a q**b) / (a b), with a, b = (1 -+ alpha) / 2, for p, q >= 0.

    alpha = -1 is KL(p : q), 1 is KL(q : p), and 0 is four times `Hellinger`. A bin that is empty
    in p alone adds q / a, and one empty in q alone p / b; or +inf if that divisor is not positive.

    Examples
    --------
    >>> float(Alpha(0)([0.0, 1.0], [4.0, 1.0]))
    8.0
    """

    alpha: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", as_order(self.alpha, "alpha"))

    @property
    def powers(self) -> tuple[float, float]:
        return (1 - self.alpha) / 2, (1 + self.alpha) / 2


@dataclass(frozen=True)
class Tsallis(AlphaFamily):
    """D(p : r) = (sum p**q r**(1 - q) - 1) / (q - 1) on distributions, for q > 0.

    On other non-negative arrays it is q Alpha(1 - 2 q). q = 1 is KL, and 2 Pearson's chi-squared.

    Examples
    --------
    >>> round(float(Tsallis(2)([0.75, 0.25], [0.5, 0.5])), 12)
    0.25
    """

    q: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", as_order(self.q, "q", above=0))

    @property
    def powers(self) -> tuple[float, float]:
        return self.q, 1 - self.q

    @property
    def _scale(self) -> float:
        return self.q


@dataclass(frozen=True)
class Hellinger(AlphaFamily):
    """D(p : q) = sum (sqrt(p) - sqrt(q))**2 / 2, for p, q >= 0.

    Symmetric, finite where either argument is zero, and at most 1 on probability vectors.

    Examples
    --------
    >>> float(Hellinger()([0.0], [4.0]))
    2.0
    """

    @property
    def powers(self) -> tuple[float, float]:
        return 0.5, 0.5

    @property
    def _scale(self) -> float:
        return 0.25

    def _quickest_term(self, points: Array) -> Term:
        return self.term if is_tensor(points) else HellingerTerm()


@dataclass(frozen=True)
class Beta(PowerDivergence, BregmanDivergence):
    """D(p : q) = sum (p**b + (b - 1) q**b - b p q**(b - 1)) / (b (b - 1)), b = beta, p, q >= 0.

    beta = 2 is half the squared distance, 1 is KL, and 0 is Itakura-Saito. A bin that is empty
    in p alone adds +inf if beta <= 0, and one empty in q alone does so if beta <= 1.

    The generator is sum x**b / (b (b - 1)). Within 0.01 of b = 0 or 1 it takes the affine term
    that makes it tend to -sum log(x) or to sum x log(x) - x.

    Examples
    --------
    >>> round(float(Beta(2)([1.0, 5.0], [1.0, 2.0])), 12)
    4.5
    """

    beta: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", as_order(self.beta, "beta"))

    @property
    def powers(self) -> tuple[float, float]:
        return 1.0, self.beta - 1

    @cached_property
    def term(self) -> PowerTerm:
        return power_term(self.beta, 1 - self.beta, shift=self.beta - 1)

    @np.errstate(all="ignore")
    def F(self, x: Array) -> Array:
        x = as_operand(x, "x")
        if abs(self.beta - 1) < _NEAR_LOGARITHM:
            return self.inner(x, self.grad(x) - 1) / self.beta
        return _power_map(x, self.beta).sum(-1) / (self.beta - 1)

    def grad(self, x: Array) -> Array:
        return _power_map(as_operand(x, "x"), self.beta - 1)

    def grad_inverse(self, eta: Array) -> Array:
        return _power_map_inverse(as_operand(eta, "eta"), self.beta - 1)

    @np.errstate(all="ignore")
    def hess_product(self, x: Array, v: Array) -> Array:
        return namespace(x).where((v == 0) & (x == 0), 0.0, x ** (self.beta - 2) * v)

    @np.errstate(all="ignore")
    def hess_solve(self, x: Array, v: Array) -> Array:
        return x ** (2 - self.beta) * v


@dataclass(frozen=True)
class KL(Beta):
    """D(p : q) = sum p log(p / q) - p + q, for p, q >= 0: Kullback-Leibler, extended.

    On probability vectors the last two terms cancel. 0 log 0 is 0, and the value is +inf if q is
    zero where p is not. The generator is sum x log(x) - x.

    Examples
    --------
    >>> round(float(KL()([0.5, 0.5], [0.9, 0.1])), 6)
    0.510826
    """

    beta: float = field(default=1.0, init=False, repr=False)

    def _quickest_term(self, points: Array) -> Term:
        return self.term if is_tensor(points) else KLTerm()


@dataclass(frozen=True)
class ItakuraSaito(Beta):
    """D(p : q) = sum p / q - log(p / q) - 1, for p, q >= 0.

    It ignores a common scale, and is +inf if a bin is empty in one argument alone.
    The generator is -sum log(x).

    Examples
    --------
    >>> round(float(ItakuraSaito()([2.0], [1.0])), 6)
    0.306853
    """

    beta: float = field(default=0.0, init=False, repr=False)
