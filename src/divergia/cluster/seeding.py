"""First centres."""

import math
from functools import cached_property

import numpy as np
from numpy.random import RandomState

from divergia._core.arrays import Floats, Indices
from divergia.cluster.alternation import alternate
from divergia.cluster.assignment import Rows
from divergia.cluster.centers import Means, Rule
from divergia.divergences import Hellinger
from divergia.geometry import averaging
from divergia.neighbors.comparison import Comparison, dense

_WARM_ITERATIONS, _WARM_TOLERANCE = 100, 1e-4


class Seeder:
    """Draws rows in an order fixed by their values.

    So shuffling the rows changes no draw, and a row of weight 2 is drawn as two copies would be.
    """

    def __init__(self, rows: Rows, weights: Floats, random: RandomState) -> None:
        self._rows, self._weights, self._random = rows, weights, random
        flat = rows.X if rows.X.ndim == 2 else rows.X.reshape(rows.count, -1)
        direction = np.random.default_rng(0).random(flat.shape[1]) / flat.shape[1]
        self._order = np.argsort(flat @ direction.astype(flat.dtype))

    def through_hellinger(self, count: int, rule: Rule) -> Floats:
        """Return the centres, by `rule`, of the clusters that Hellinger k-means finds.

        Where empty bins make most divergences infinite, a row can hardly leave its first cluster,
        since no other centre covers it. Under Hellinger it moves freely.
        """
        rows, weights, rule_there = self._finite._rows, self._weights, averaging(Hellinger())
        assert rule_there is not None
        seeds, means = self._finite.spread(count), Means(rule_there, rows.X, weights, count)
        found = alternate(rows, weights, seeds, means, _WARM_ITERATIONS, _WARM_TOLERANCE)
        return rule(found.labels, found.centers)

    @cached_property
    def _finite(self) -> "Seeder":
        rows = Rows(Comparison(Hellinger(), "right"), self._rows.X)
        return Seeder(rows, self._weights, self._random)

    def at_random(self, count: int) -> Floats:
        """Draw different rows, in proportion to their weights."""
        odds, chosen = self._weights.copy(), []
        for _ in range(count):
            chosen.append(self._draw(odds, 1)[0])
            odds[chosen[-1]] = 0.0
        return self._points(np.array(chosen))

    def spread(self, count: int, *, farthest: bool = False) -> Floats:
        """Draw each seed in proportion to the divergence from those before, as k-means++ does.

        Of a few draws, keep the one that lowers the total most. While some rows are infinitely
        far, their uncovered mass takes the divergence's place. `farthest` takes the worst row.
        """
        rows, weights, compare = self._rows, self._weights, self._rows.estimates
        gaps, masses = np.full(rows.count, math.inf), np.full(rows.count, math.inf)
        lost, trials = np.arange(rows.count), self._draw(weights, 1)
        seeds = []
        while True:
            points = self._points(trials)
            values = compare(points)
            np.minimum(values, gaps, out=values)
            left = np.zeros((len(trials), 0))
            if len(lost):
                left = np.minimum(rows.uncovered(lost, points), masses)
                left[values[:, lost] < math.inf] = 0.0
            totals = np.where(values < math.inf, values, 0.0) if len(lost) else values
            best = np.lexsort((_weighted(totals, weights), _weighted(left, weights[lost])))[0]
            seeds.append(points[best])
            if len(seeds) == count:
                return np.array(seeds)
            gaps, still = values[best], values[best, lost] == math.inf
            lost, masses = lost[still], left[best, still]
            if not gaps.any() and compare == rows.estimates:
                # The rows may differ by less than the estimates can tell.
                compare = rows.divergences
                gaps = compare(np.array(seeds)).min(axis=0)
            odds = np.bincount(lost, masses, rows.count) if len(lost) else gaps
            if farthest:
                trials = np.array([odds.argmax()])
            else:
                trials = self._draw(weights * odds, 2 + int(math.log(count)))

    def _draw(self, odds: Floats, count: int) -> Indices:
        running = odds.take(self._order).cumsum()
        if not 0 < running[-1] < math.inf:
            running = self._weights.take(self._order).cumsum()
        places = running.searchsorted(self._random.random_sample(count) * running[-1], "right")
        return np.asarray(self._order[np.minimum(places, len(running) - 1)])

    def _points(self, chosen: Indices) -> Floats:
        return dense(self._rows.X[chosen])


def _weighted(values: Floats, weights: Floats) -> Floats:
    # BLAS would leave its threads spinning against those of the next pass.
    return np.asarray(np.einsum("ji,i->j", values, weights))
