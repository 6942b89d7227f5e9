"""Inference for q < 1 when all scores lie on a lattice, by counting configurations at each energy.

A level is (max E - E) / spacing. Counts are kept as logarithms, with the level on the last axis.
"""

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia.graphical.junction import JunctionTree
from divergia.graphical.law import Law, choose, log_heights, log_sum_exp, root_of_falling
from divergia.graphical.models import Model
from divergia.graphical.scores import Term

_FINEST_DIVISION = 1_000_000
_ROUNDING = 8 * np.finfo(float).eps
_CLEAR_OF_ROUNDING = 1e5
_DRAWS_AT_ONCE = 1 << 20


def lattice_spacing(terms: Sequence[Term]) -> float | None:
    """Return the largest h of which all differences within a table are multiples, to rounding."""
    allowed = [table[table > -math.inf] for scope, table in terms if scope]
    gaps = np.concatenate([scores.max() - scores for scores in allowed])
    noise = _ROUNDING * np.concatenate([abs(scores.max()) + abs(scores) for scores in allowed])
    if not (gaps > noise).any():
        return 1.0 if not gaps.any() else None
    widest, division = int(gaps.argmax()), 1
    noise += gaps * (noise[widest] / gaps[widest])
    while True:
        spacing = float(gaps[widest] / division)
        # Any numbers fit a lattice as fine as their own rounding.
        if spacing < _CLEAR_OF_ROUNDING * noise.max():
            return None
        off = abs(gaps - np.rint(gaps / spacing) * spacing) > noise
        if not off.any():
            return spacing
        ratio = Fraction(gaps[off.argmax()] / spacing)
        finer = ratio.limit_denominator(_FINEST_DIVISION // division).denominator
        if finer == 1:
            return None
        division *= finer


def lattice_cost(tree: JunctionTree, n_levels: float) -> float:
    """Return the steps that counting takes: a shift at each entry, a convolution at each fork."""
    forks = np.maximum(np.bincount(tree.layout.parent[1:], minlength=len(tree.sizes)) - 1, 0)
    return float(n_levels * (np.diff(tree.layout.start) @ (1 + forks * (n_levels + 1) / 2)))


class Lattice(Law):
    """Exact however large the support is, since configurations at one level are equally likely."""

    method = "lattice"

    def __init__(
        self,
        model: Model,
        q: float,
        log_theta: float | None,
        spacing: float,
        n_levels: int,
        budget: int,
    ) -> None:
        super().__init__(model, q, log_theta)
        self._spacing, self._budget = spacing, budget
        self._counts = _Counts(model.tree, spacing, n_levels)
        log_counts = self._counts.messages[0][0]
        if log_theta is None:
            self._log_probs = _level_log_probs(log_counts, spacing, self.power)
        else:
            heights = log_heights(
                np.arange(n_levels, dtype=float) * -spacing, log_theta, self.power
            )
            self._log_probs = heights - log_sum_exp(log_counts + heights)
        masses = np.exp(log_counts + self._log_probs)
        self._masses = masses / masses.sum()

    @property
    def log_total(self) -> float:
        return -float(self._log_probs[0])

    def log_probs(self, deficits: Floats) -> Floats:
        levels = _levels(deficits, self._spacing, len(self._log_probs))
        return np.append(self._log_probs, -math.inf)[levels]

    def marginals(self) -> Floats:
        return self.model.tree.node_marginals(self._beliefs)

    def joint(self, scope: tuple[int, ...]) -> Floats:
        tree, n_levels = self.model.tree_holding(scope), len(self._masses)
        if tree is self.model.tree:
            return tree.joint(self._beliefs, scope)
        if (cost := lattice_cost(tree, n_levels)) > self._budget:
            raise ValueError(
                f"this joint marginal takes {cost:.3g} steps, past budget = {self._budget:,}; "
                "ask for fewer nodes, or raise the budget"
            )
        return tree.joint(_Counts(tree, self._spacing, n_levels).beliefs(self._masses), scope)

    @cached_property
    def _beliefs(self) -> Floats:
        return self._counts.beliefs(self._masses)

    def sample(self, size: int, rng: np.random.Generator) -> Indices:
        levels = rng.choice(len(self._masses), size, p=self._masses)
        width = max(len(self._masses), *self.model.sizes)
        batches = np.array_split(levels, 1 + size * width // _DRAWS_AT_ONCE)
        return np.concatenate([self._counts.sample(batch, rng) for batch in batches])


class _Counts:
    """The upward pass. `messages[c]` counts the ways to fill c's subtree, by row and level."""

    def __init__(self, tree: JunctionTree, spacing: float, n_levels: int) -> None:
        self.tree, self.n_levels = tree, n_levels
        self.shifts = _levels(tree.regrets, spacing, n_levels)
        n = len(tree.sizes)
        self.children: list[list[int]] = [[] for _ in range(n)]
        for c in range(1, n):
            self.children[tree.layout.parent[c]].append(c)
        self.messages: dict[int, Floats] = {}
        # For each entry of a clique, the counts of its first two children together, and so on.
        self.merged: dict[int, Floats] = {}
        for c in reversed(range(n)):
            for k, child in enumerate(self.children[c][1:], 1):
                self.merged[child] = _convolve(self._below(c, k), self._passed(child))
            self.messages[c] = np.logaddexp.reduce(self._by_state(c), axis=0)

    def beliefs(self, masses: Floats) -> Floats:
        """Return every clique's marginal, given the probability of each level."""
        beliefs, flows = np.empty(len(self.shifts)), {0: masses[None]}
        for c, children in enumerate(self.children):
            flow = flows.pop(c) * _share(self._by_state(c), self.messages[c])
            self.tree.table(beliefs, c)[:] = flow.sum(-1)
            flow = _shift(flow.reshape(-1, self.n_levels), -self._shifts(c), 0.0)
            for k in reversed(range(len(children))):
                child, own = children[k], flow
                if k:
                    parts = self._below(c, k), self._passed(child), self.merged[child]
                    flow, own = _split(flow, *parts)
                flows[child] = np.zeros_like(self.messages[child])
                np.add.at(flows[child], self.tree.link(child), own)
        return beliefs

    def sample(self, levels: Indices, rng: np.random.Generator) -> Indices:
        """Draw a configuration uniformly from each of these levels."""
        layout = self.tree.layout
        entries = np.empty((len(levels), len(self.children)), np.intp)
        pending = {0: (np.zeros_like(levels), levels)}
        for c, children in enumerate(self.children):
            row, level = pending.pop(c)
            entry = choose(self._by_state(c)[:, row, level].T, rng) * layout.rows[c] + row
            entries[:, c], level = entry, level - self._shifts(c)[entry]
            for k in reversed(range(len(children))):
                child, own = children[k], level
                row = self.tree.link(child)[entry]
                if k:
                    left = level[:, None] - np.arange(self.n_levels)
                    rest = np.where(left >= 0, self._below(c, k)[entry[:, None], left], -math.inf)
                    own = choose(rest + self.messages[child][row], rng)
                pending[child], level = (row, own), level - own
        return np.asarray(self.tree.states(entries))

    def _shifts(self, c: int) -> Array:
        return self.tree.table(self.shifts, c).ravel()

    def _passed(self, child: int) -> Floats:
        return self.messages[child][self.tree.link(child)]

    def _below(self, c: int, k: int) -> Floats:
        """Return entries x levels for the first k children of c together."""
        if k == 0:
            nothing = np.where(np.arange(self.n_levels) == 0, 0.0, -math.inf)
            return np.broadcast_to(nothing, (len(self._shifts(c)), self.n_levels))
        child = self.children[c][k - 1]
        return self._passed(child) if k == 1 else self.merged[child]

    def _by_state(self, c: int) -> Floats:
        """Return states x rows x levels for c's subtree."""
        counts = _shift(self._below(c, len(self.children[c])), self._shifts(c), -math.inf)
        return counts.reshape(self.tree.shapes[c][0], -1, self.n_levels)


def _levels(deficits: Floats, spacing: float, n_levels: int) -> Indices:
    """Return each level, or `n_levels` for any beyond the last."""
    return np.asarray(np.rint(np.minimum(-deficits, n_levels * spacing) / spacing), np.intp)


def _shift(values: Floats, shifts: Indices, fill: float) -> Floats:
    """Move each row up by its number of levels."""
    n_levels = values.shape[1]
    sources = np.arange(n_levels) - shifts[:, None]
    moved = np.take_along_axis(values, sources % n_levels, axis=1)
    return np.where((sources >= 0) & (sources < n_levels), moved, fill)


def _share(log_part: Floats, log_whole: Floats) -> Floats:
    return np.asarray(np.exp(log_part - np.where(log_whole > -math.inf, log_whole, 0.0)))


def _convolve(first: Floats, second: Floats) -> Floats:
    n_levels, both = first.shape[1], np.full(first.shape, -math.inf)
    for j in range(n_levels):
        np.logaddexp(both[:, j:], first[:, : n_levels - j] + second[:, j, None], out=both[:, j:])
    return both


def _split(flow: Floats, first: Floats, second: Floats, both: Floats) -> tuple[Floats, Floats]:
    """Given the probabilities of a sum of two levels, return those of each."""
    n_levels, to_first, to_second = flow.shape[1], np.zeros_like(flow), np.zeros_like(flow)
    for j in range(n_levels):
        part = flow[:, j:] * _share(first[:, : n_levels - j] + second[:, j, None], both[:, j:])
        to_first[:, : n_levels - j] += part
        to_second[:, j] = part.sum(1)
    return to_first, to_second


def _level_log_probs(log_counts: Floats, spacing: float, power: float) -> Floats:
    """Return log p of one configuration at each level, such that all of them sum to 1.

    The unknown is log p at the last level of the support. That level may hold so many
    configurations that their p is below what any float alpha could resolve.
    """
    filled = np.flatnonzero(log_counts > -math.inf)

    def log_heads(last: int) -> Array:
        return np.log(power * spacing * (last - np.arange(last)))

    def is_outside(last: int) -> bool:
        return last > 0 and log_sum_exp(log_counts[:last] + log_heads(last) / power) > -1e-14

    last = filled[bisect.bisect_left(filled, True, key=is_outside) - 1]
    heads = np.append(log_heads(last), -math.inf)

    def log_probs(edge: float) -> Floats:
        return np.asarray(edge + np.logaddexp(0.0, heads - power * edge) / power)

    def shortfall(edge: float) -> float:
        return -log_sum_exp(log_counts[: last + 1] + log_probs(edge))

    high, reach = -float(log_counts[last]), 1.0
    while shortfall(high - reach) < 0 and reach < 1e9:
        reach *= 2
    inside = log_probs(root_of_falling(shortfall, high - reach, high))
    return np.append(inside, np.full(len(log_counts) - last - 1, -math.inf))
