"""The Jensen-Shannon divergence."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from divergia._core.arrays import Array, Floats, Namespace, read_only, to_numpy
from divergia.divergences.base import Separable, Surrogate
from divergia.divergences.domains import CONE, Domain
from divergia.divergences.kernels import apply_term, scan, weighted_sums
from divergia.divergences.pairs import Pairs, ScannedPairs
from divergia.divergences.screening import Factorization, Factors, ScreenedPairs
from divergia.divergences.terms import (
    CloseJensenShannonTerm,
    JensenShannonSlope,
    JensenShannonTerm,
    MixtureTerm,
)

# The estimate adds this to every entry, to spare its logarithm a test for zero.
_FLOOR = 1e-300


@dataclass(frozen=True)
class JensenShannon(Separable):
    """D(p : q) = (KL(p : m) + KL(q : m)) / 2, where m = (p + q) / 2, for p, q >= 0.

    Symmetric, always finite, and at most log(2) on probability vectors. This is the divergence;
    its square root is the metric.

    Examples
    --------
    >>> round(float(JensenShannon()([1, 0], [0, 1])), 6)
    0.693147
    """

    @property
    def domain(self) -> Domain:
        return CONE

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def term(self) -> JensenShannonTerm:
        return JensenShannonTerm()

    def _gradients(self, xp: Namespace, p: Array, q: Array) -> tuple[Array, Array]:
        return apply_term(JensenShannonSlope(), p, q), apply_term(JensenShannonSlope(), q, p)

    def _pairwise_surrogate(
        self, X: Array, Y: Array, values: Array, weights: Array
    ) -> Surrogate | None:
        if X.device.type != "cpu":
            return None
        surrogate = 0
        for own, others, outgoing in ((X, Y, weights), (Y, X, weights.T)):
            if own.requires_grad:
                slopes = weighted_sums(
                    JensenShannonSlope(), *map(to_numpy, (own, others, outgoing))
                )
                surrogate += (own * own.new_tensor(slopes)).sum()
        return surrogate, values < 0

    @np.errstate(all="ignore")
    def pairs(self, X: Floats, Y: Floats) -> Pairs:
        if not (len(X) and len(Y)):
            return super().pairs(X, Y)
        # Both ways are exact. A few pairs tell which would have less to recompute.
        rows, columns = np.random.default_rng(0).integers((len(X), len(Y)), size=(16, 2)).T
        sample = apply_term(CloseJensenShannonTerm(), X[rows], Y[columns]).sum(-1)
        if np.isnan(sample).mean() < 0.3:
            return ScannedPairs(self.evaluate, X, Y, CloseJensenShannonTerm(), 0.7, partial=True)
        return self._screen_by_entropies(X, Y)

    def _screen_by_entropies(self, X: Floats, Y: Floats) -> Pairs:
        """Estimate by stored entropies and one m log(m) a bin; recompute the close pairs."""
        # In units of the typical entry the logarithms are small, so less cancels.
        unit = math.ldexp(0.5, math.frexp(_typical_entry(X) / 2 + _typical_entry(Y) / 2)[1])
        halves = [points / unit / 2 + _FLOOR for points in (X, Y)]
        mixture = MixtureTerm(unit)
        couple = partial(_couple, mixture, read_only(halves[0]), read_only(halves[1].T))

        def factors(half: Floats) -> Factors:
            shares = apply_term(mixture, half, half) / 2
            sizes = 2 * abs(shares).sum(-1) + unit * (half.sum(-1) + _FLOOR**0.5)
            return Factors.unmarked(shares.sum(-1), half[:, :0])._replace(sizes=sizes)

        # The scan adds in sequence, so its rounding grows with the number of bins.
        noise = math.sqrt(X.shape[1]) / 2 - 4
        factorization = Factorization(factors(halves[0]), factors(halves[1]), noise)
        pairs = ScreenedPairs(self.evaluate, X, Y, factorization, self.pairs, couple)
        pairs.cost = 1 + 0.5 * X.shape[1]
        return pairs


def _typical_entry(points: Floats) -> float:
    """Return the mean of the entries, each weighted by itself."""
    largest = points.max()
    shrunk = points / largest
    return float(largest * (np.vdot(shrunk, shrunk) / shrunk.sum())) if largest else 0.0


def _couple(
    mixture: MixtureTerm, left: Floats, right: Floats, rows: slice, columns: slice, out: Floats
) -> None:
    scan(mixture, left[rows], right, columns.start, out)
