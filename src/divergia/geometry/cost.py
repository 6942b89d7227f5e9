"""A weighted sum of divergences, as a function of its centre."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.validation import check_memory
from divergia.deformed import box_cox
from divergia.divergences import (
    AffineInvariant,
    ClosedForm,
    Divergence,
    FisherRao,
    JensenShannon,
    Mahalanobis,
    Separable,
    SquaredEuclidean,
    Symmetrized,
)
from divergia.divergences.domains import Domain
from divergia.divergences.power import PowerDivergence
from divergia.divergences.simplex import Linked
from divergia.geometry.frame import opposite, sided, weighted_sum
from divergia.geometry.numerics import derivative


@np.errstate(all="ignore")
def link_slope(divergence: Linked, values: Array) -> Array:
    """Return the derivative of a divergence in its inner one, where it takes these values."""
    if isinstance(divergence, FisherRao):
        return divergence._link_slope(np.asarray(values))
    return np.exp(divergence.inner.powers[1] * values)


def link_inverse(divergence: Linked, values: Floats) -> Array:
    """Return the values of the inner divergence that give these."""
    if isinstance(divergence, FisherRao):
        return 2 * np.sin(np.minimum(values, 2 * np.pi) / 4) ** 2
    return box_cox(np, values, -divergence.inner.powers[1])


class Pull(NamedTuple):
    """sum_i weights[i] D(points[i] : c), or with the arguments swapped on the left side."""

    divergence: Divergence
    side: str
    points: Floats
    weights: Floats

    def value(self, center: Floats) -> float:
        return float(self.weights @ sided(self.divergence, self.side, self.points, center))

    def gradient(self, center: Floats) -> Array:
        divergence, weights = self.divergence, self.weights
        if isinstance(divergence, Linked):
            values = sided(divergence, self.side, self.points, center)
            weights = weights * link_slope(divergence, values)
            divergence = divergence.inner
        return weighted_sum(weights, self._replace(divergence=divergence).slopes(center))

    def slopes(self, center: Floats) -> Array:
        """Return the gradient of each point's divergence in the centre."""
        assert isinstance(self.divergence, ClosedForm)
        if self.side == "right":
            return self.divergence.gradients(self.points, center)[1]
        return self.divergence.gradients(center, self.points)[0]

    @property
    def convex(self) -> bool:
        """Whether the value is known to have no local minimum but the global one."""
        divergence = self.divergence
        if isinstance(divergence, PowerDivergence):
            own, other = divergence.powers[:: 1 if self.side == "right" else -1]
            return other == 1 or own + other == 1 or (own == 1 and 0 <= other <= 1)
        if isinstance(divergence, JensenShannon | SquaredEuclidean | Mahalanobis):
            return True
        return self.side == "left" and getattr(divergence, "generator", None) is divergence


@dataclass(frozen=True)
class Cost:
    """The sum of some pulls on one centre."""

    pulls: tuple[Pull, ...]
    # The largest magnitude of each entry of the data, if the pulls do not hold them all.
    reach: Floats | None = None

    @classmethod
    def of(cls, divergence: Divergence, side: str, points: Floats, weights: Floats) -> "Cost":
        if not isinstance(divergence, Symmetrized):
            return cls((Pull(divergence, side, points, weights),))
        halves = [cls.of(divergence.base, way, points, weights) for way in (side, opposite(side))]
        return cls(halves[0].pulls + halves[1].pulls)

    @property
    def domain(self) -> Domain:
        return self.pulls[0].divergence.domain

    @property
    def exact(self) -> bool:
        """Whether gradients come from formulas, rather than from differences."""
        return all(isinstance(pull.divergence, ClosedForm) for pull in self.pulls)

    @property
    def convex(self) -> bool:
        return all(pull.convex for pull in self.pulls)

    @property
    def termwise(self) -> bool:
        """Whether the cost is known to be a sum over the entries."""
        return all(isinstance(pull.divergence, Separable) for pull in self.pulls)

    @cached_property
    def guess(self) -> Array:
        """A point amid the data."""
        return np.mean([weighted_sum(pull.weights, pull.points) for pull in self.pulls], axis=0)

    def admits(self, center: Floats) -> bool:
        """Rule out the centres that are plainly outside the domain."""
        return bool(np.isfinite(center).all()) and not (self._on_cone and (center < 0).any())

    def value(self, center: Floats) -> float:
        """Return the cost, or +inf outside the domain."""
        if not self.admits(center):
            return math.inf
        try:
            if self.domain.name == "spd":
                np.linalg.cholesky(center)
            total = sum(pull.value(center) for pull in self.pulls)
        except np.linalg.LinAlgError:
            return math.inf
        return total if total > -math.inf else math.inf

    def gradient(self, center: Floats) -> Array:
        if self.exact:
            return sum(pull.gradient(center) for pull in self.pulls)
        steps = 3e-4 * self.sizes(center)
        return derivative(self.value, center, self._axes(steps)).reshape(center.shape) / steps

    def curvature(self, center: Floats, diagonal: bool) -> Array:
        """Return the Hessian over the flattened entries, or only its `diagonal`."""
        steps = (1e-5 if self.exact else 1e-3) * self.sizes(center)
        if diagonal:
            return (self.gradient(center + steps) - self.gradient(center - steps)) / (2 * steps)
        rows = [self.gradient(center + h) - self.gradient(center - h) for h in self._axes(steps)]
        hessian = np.reshape(rows, (center.size, -1)) / (2 * steps.reshape(-1, 1))
        return (hessian + hessian.T) / 2

    def is_separable(self, center: Floats) -> bool:
        """Say whether each entry's slope depends on that entry alone, near `center`."""
        if self.termwise:
            return True
        kinds = [type(pull.divergence) for pull in self.pulls]
        if center.ndim == 2 or any(issubclass(kind, Linked | AffineInvariant) for kind in kinds):
            return False
        steps = 1e-3 * self.sizes(center) * np.random.default_rng(0).uniform(0.3, 1, len(center))
        change = self.gradient(center + steps) - self.gradient(center - steps)
        expected = 2 * steps * self.curvature(center, diagonal=True)
        return not (abs(change - expected) > 1e-4 * abs(change)).any()

    def sizes(self, center: Floats) -> Array:
        """Return, for each entry, a length beside which a step counts as small."""
        if self.domain.name == "spd":
            return np.sqrt(np.outer(center.diagonal(), center.diagonal()))
        return center if self._on_cone else abs(center) + 0.1 * self._lengths

    @property
    def _on_cone(self) -> bool:
        return self.domain.name in ("cone", "simplex")

    @cached_property
    def _lengths(self) -> Array:
        reach: Array = self.reach
        if reach is None:
            reach = np.max([abs(pull.points).max(0) for pull in self.pulls], axis=0)
        return np.where(reach > 0, reach, reach.max() or 1.0)

    def _axes(self, steps: Floats) -> Array:
        """Return a step along each entry; a matrix stays symmetric."""
        check_memory(
            40.0 * steps.size**2, f"differencing {steps.size} entries", "use fewer coordinates"
        )
        axes = np.diag(steps.ravel()).reshape(-1, *steps.shape)
        return (axes + axes.mT) / 2 if steps.ndim == 2 else axes


class Solution(NamedTuple):
    """Where one search ended. `parameter` holds a curve's parameters, or else multipliers."""

    point: Floats
    parameter: Floats
    value: float
    gap: float
    n_iter: int
    converged: bool
    flat: bool = False
