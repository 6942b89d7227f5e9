"""Inference for q >= 1, where the field is a mixture of ordinary Gibbs distributions.

exp_q(u) is the mean of exp(t u) over t ~ Gamma(shape k = 1 / (q - 1), mean 1). The integrand in
log t is a sum of bumps of one shape, so the trapezoid rule gives every configuration's weight to
the same relative error, which the step holds below rounding.
"""

import math
from functools import cached_property

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia.deformed import exp_excess
from divergia.graphical.law import Law, log_sum_exp, root_of_falling
from divergia.graphical.models import Model, mixed_beliefs

# A term this far below the largest, in logarithm, is lost to rounding.
_NEGLIGIBLE = 40.0
_PASSES_A_ROUND = 12
_MOST_POINTS = 1_000_000


class Gibbs(Law):
    """q = 1: ordinary sum-product."""

    method = "sum-product"

    def __init__(self, model: Model, q: float, log_theta: float | None) -> None:
        super().__init__(model, q, log_theta)
        self.betas, self.weights = np.ones(1), np.ones(1)

    @cached_property
    def log_total(self) -> float:
        return float(self.model.log_sums(self.betas)[0])

    def marginals(self) -> Floats:
        return self.model.marginals(self.betas, self.weights)

    def joint(self, scope: tuple[int, ...]) -> Floats:
        tree = self.model.tree_holding(scope)
        if tree is self.model.tree:
            return tree.joint(self._beliefs, scope)
        return tree.joint(mixed_beliefs(tree, self.betas, self.weights), scope)

    @cached_property
    def _beliefs(self) -> Floats:
        return mixed_beliefs(self.model.tree, self.betas, self.weights)

    def sample(self, size: int, rng: np.random.Generator) -> Indices:
        samples = np.empty((size, len(self.model.sizes)), np.intp)
        counts = rng.multinomial(size, self.weights)
        rows = rng.permutation(size) if len(counts) > 1 else np.arange(size)
        for beta, count, end in zip(self.betas, counts, counts.cumsum(), strict=True):
            if count:
                self.model.tree.sample(beta, rng, rows[end - count : end], samples)
        return samples


class GammaMixture(Gibbs):
    """q > 1: sum-product at each inverse temperature beta = theta t that carries any weight.

    G(beta) = log sum exp(beta D) is convex and falling, so the chords between its known values
    bound it above. Passes are run until that bound shows every other point to be negligible.
    """

    method = "gamma mixture"

    def __init__(self, model: Model, q: float, log_theta: float | None) -> None:
        super().__init__(model, q, log_theta)
        self._shape = 1 / (q - 1)
        self._step = min(0.2, 0.4 / math.sqrt(self._shape))
        self._log_count = float(model.log_sums(np.zeros(1))[0])
        self._log_span = math.log(model.span) if model.span else -math.inf
        self._log_norm = log_sum_exp(self._log_gamma(self._grid(0.0, 0.0) * self._step))
        self._known, self._log_sums = np.zeros(1), np.array([self._log_count])
        while True:
            if log_theta is None:
                level = root_of_falling(self._miss, 0.0, self._log_count)
            betas, terms = self._terms(self.power * level if log_theta is None else log_theta)
            matters = terms > terms.max() - _NEGLIGIBLE
            if not self._refine(betas[matters]):
                break
        self._log_total = log_sum_exp(terms)
        self.betas, parts = np.unique(betas[matters], return_inverse=True)
        weights = np.bincount(parts, np.exp(terms[matters] - terms.max()))
        self.weights = weights / weights.sum()

    @cached_property
    def log_total(self) -> float:
        return self._log_total

    def _miss(self, level: float) -> float:
        return log_sum_exp(self._terms(self.power * level)[1]) - level

    def _refine(self, betas: Floats) -> bool:
        """Run sum-product at a spread of those betas not yet known; say whether there were any."""
        new = np.setdiff1d(betas, self._known)
        if len(new) > 4 * _PASSES_A_ROUND:
            new = new[np.linspace(0, len(new) - 1, _PASSES_A_ROUND).astype(int)]
        if len(new):
            known = np.r_[self._known, new]
            order = known.argsort()
            self._log_sums = np.r_[self._log_sums, self.model.log_sums(new)][order]
            self._known = known[order]
        return len(new) > 0

    def _terms(self, log_theta: float) -> tuple[Floats, Floats]:
        """Return the rule's betas, and upper bounds on the logarithms of its terms."""
        # The deepest configuration has its bump at t = 1 / (1 + theta span / k).
        deepest = np.logaddexp(0.0, log_theta + self._log_span - math.log(self._shape))
        log_betas = self._grid(log_theta, float(deepest)) * self._step
        # So small a beta changes no weight, and one pass at 0 serves for them all.
        betas = np.where(log_betas + self._log_span < -_NEGLIGIBLE, 0.0, np.exp(log_betas))
        log_sums = np.interp(betas, self._known, self._log_sums)
        return betas, self._log_gamma(log_betas - log_theta) - self._log_norm + log_sums

    def _grid(self, log_theta: float, deepest: float) -> Floats:
        """Return log(beta) / step. These are integers, so that every theta shares the passes."""

        def reach(drop: float) -> float:
            return drop / self._shape + math.sqrt(2 * drop / self._shape)

        left = min(deepest + reach(_NEGLIGIBLE), reach(_NEGLIGIBLE + self._log_count))
        right = math.log1p(reach(_NEGLIGIBLE))
        if (left + right) / self._step > _MOST_POINTS:
            raise ValueError(
                f"the gamma mixture at q = {1 - self.power:g} needs more than {_MOST_POINTS:,} "
                "points; take q nearer 1"
            )
        first = math.floor((log_theta - left) / self._step)
        return np.arange(first, math.ceil((log_theta + right) / self._step) + 1, dtype=float)

    def _log_gamma(self, log_t: Floats) -> Floats:
        return np.asarray(-self._shape * exp_excess(np, log_t))
