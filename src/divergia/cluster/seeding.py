"""First centres."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia.cluster.alternation import alternate, worst_row
from divergia.cluster.assignment import Rows
from divergia.cluster.centers import Means, Rule
from divergia.cluster.dataset import Dataset, weighted_total
from divergia.cluster.groups import Groups
from divergia.cluster.lottery import Lottery
from divergia.divergences import Hellinger
from divergia.geometry import averaging
from divergia.neighbors.comparison import Comparison

_WARM_ITERATIONS, _WARM_TOLERANCE = 100, 1e-4
# Totals that differ by less than this share differ only by the order of their terms.
_TIED = 1 + 1e-9


class _Trials(NamedTuple):
    """How a chunk's rows would be served if each of a few points joined the seeds.

    Attributes
    ----------
    gaps : (trials, rows) array
        The least divergence from a seed.
    lost : array
        The rows for which that is infinite in some trial.
    uncovered : (trials, lost) array
        Their least uncovered mass, or 0 if the gap is finite.
    totals : (2, trials) array
        The weighted sums of the uncovered masses and of the finite gaps.
    """

    gaps: Floats
    lost: Indices
    uncovered: Floats
    totals: Floats


class Seeder:
    """Seeds for one restart after another."""

    def __init__(self, data: Dataset, random: np.random.Generator) -> None:
        self._data, self._lottery = data, Lottery(data, random)

    def at_random(self, count: int) -> Floats:
        """Draw different rows, in proportion to their weights."""
        odds, seeds = self._data.shares, []
        numbers = odds.each(range(len(odds.parts)))
        for _ in range(count):
            (point,), (chunk,), (row,) = self._lottery.draw(odds, 1)
            odds = odds.map(_without, numbers, chunk, row).keep()
            seeds.append(point)
        return np.array(seeds)

    def spread(self, count: int, *, farthest: bool = False) -> Floats:
        """Draw each seed in proportion to the divergence from those before, as k-means++ does.

        Of a few draws, keep the one that lowers the total most. While some rows are infinitely
        far, their uncovered mass takes the divergence's place. `farthest` takes the worst row.
        """
        return self._spread(self._data, count, farthest)

    def through_hellinger(self, count: int, rule: Rule) -> Floats:
        """Return the centres, by `rule`, of the clusters that Hellinger k-means finds.

        Where empty bins make most divergences infinite, a row can hardly leave its first cluster,
        since no other centre covers it. Under Hellinger it moves freely.
        """
        data, rule_there = self._finite, averaging(Hellinger())
        assert rule_there is not None
        seeds, means = self._spread(data, count, False), Means(rule_there, data, count)
        found = alternate(data, seeds, means, _WARM_ITERATIONS, _WARM_TOLERANCE)
        return rule(Groups.labelled(data, found.groups.labels, count, rule.sums), found.centers)

    @cached_property
    def _finite(self) -> Dataset:
        return self._data.under(Comparison(Hellinger(), "right"))

    def _spread(self, data: Dataset, count: int, farthest: bool) -> Floats:
        points, seeds = self._lottery.draw(data.shares, 1).points, []
        trials, best, exactly = None, 0, False
        while True:
            trials = data.rows.map(_try, data.shares, points, trials, best, exactly).keep()
            uncovered, costs = trials.map(_totals).reduce(sum)
            costs = np.where(uncovered <= _TIED * uncovered.min(), costs, math.inf)
            best = int((costs <= _TIED * costs.min()).argmax())
            seeds.append(points[best])
            if len(seeds) == count:
                return np.array(seeds)
            any_lost = bool(uncovered[best] > 0)
            if not (any_lost or costs[best] > 0 or exactly):
                # The rows may differ by less than the estimates can tell.
                trials = data.rows.map(_exact_gaps, np.array(seeds)).keep()
                best, exactly = 0, True
            odds = trials.map(_odds, best, any_lost, None if farthest else data.shares)
            if farthest:
                points = worst_row(data, odds)[1]
            else:
                points = self._lottery.draw(odds, 2 + int(math.log(count))).points


@np.errstate(over="ignore")
def _try(
    rows: Rows, shares: Floats, points: Floats, before: _Trials | None, best: int, exactly: bool
) -> _Trials:
    gaps = rows.divergences(points) if exactly else rows.estimates(points)
    if before is None:
        lost = np.flatnonzero((gaps == math.inf).any(axis=0))
        masses = np.full(len(lost), math.inf)
    else:
        np.minimum(gaps, before.gaps[best], out=gaps)
        still = (gaps[:, before.lost] == math.inf).any(axis=0)
        lost, masses = before.lost[still], before.uncovered[best, still]
    uncovered, finite = np.zeros((len(points), 0)), gaps
    if len(lost):
        uncovered = np.minimum(rows.uncovered(lost, points), masses)
        uncovered[gaps[:, lost] < math.inf] = 0.0
        finite = np.where(gaps < math.inf, gaps, 0.0)
    totals = weighted_total(uncovered, shares[lost]), weighted_total(finite, shares)
    return _Trials(gaps, lost, uncovered, np.array(totals))


def _exact_gaps(rows: Rows, seeds: Floats) -> _Trials:
    gaps = rows.divergences(seeds).min(axis=0, keepdims=True)
    return _Trials(gaps, np.zeros(0, np.intp), np.zeros((1, 0)), np.zeros((2, 1)))


def _totals(trials: _Trials) -> Floats:
    return trials.totals


def _odds(trials: _Trials, best: int, any_lost: bool, shares: Floats | None) -> Floats:
    odds: Floats = trials.gaps[best]
    if any_lost:
        odds = np.zeros(len(odds))
        odds[trials.lost] = trials.uncovered[best]
    return odds if shares is None else odds * shares


def _without(odds: Floats, number: int, chunk: int, row: int) -> Floats:
    if number == chunk:
        odds = odds.copy()
        odds[row] = 0.0
    return odds
