"""An energy E(x), the sum of a model's terms, and its Gibbs distributions exp(beta E)."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.errors import InfeasibleError
from divergia._core.threads import map_blocks
from divergia._core.validation import check_memory
from divergia.graphical.chain_kernels import sum_product
from divergia.graphical.decoding import best_paths
from divergia.graphical.junction import JunctionTree
from divergia.graphical.scores import Term, spread


class Model:
    """Terms over nodes 0, 1, ..., on any graph. Nothing here depends on q."""

    def __init__(self, sizes: Sequence[int], terms: Sequence[Term], max_entries: int) -> None:
        self.sizes, self._terms, self.max_entries = sizes, terms, max_entries

    @property
    def terms(self) -> Sequence[Term]:
        return self._terms

    @cached_property
    def tree(self) -> JunctionTree:
        return JunctionTree(self.sizes, self.terms, self.max_entries)

    @cached_property
    def mode(self) -> Indices:
        mode: Indices = self.tree.best(1)[0][0].astype(np.intp)
        return mode

    @cached_property
    def top(self) -> float:
        """The largest energy."""
        return float(self.energy(self.mode[None])[0])

    @cached_property
    def span(self) -> float:
        """A bound on the difference between two finite energies."""
        return sum(_span(term.table) for term in self.terms)

    def is_feasible(self) -> bool:
        """Say whether any configuration is allowed."""
        try:
            return self.top > -math.inf
        except InfeasibleError:
            return False

    def energy(self, states: Indices) -> Floats:
        """Return E for each row of `states`."""
        total = np.zeros(len(states))
        for scope, table in self.terms:
            total += table[tuple(states[:, node] for node in scope)]
        return total

    def energy_table(self) -> Floats:
        """Return E for every configuration, with an axis for each node."""
        log_count = sum(map(math.log10, self.sizes))
        if log_count > math.log10(self.max_entries) + 1e-12:
            raise ValueError(
                f"the full table has about 10^{log_count:.1f} entries, more than "
                f"max_entries = {self.max_entries:,}"
            )
        check_memory(64 * 10**log_count, "the full table", "use marginals or samples")
        table, axes = np.zeros(self.sizes), tuple(range(len(self.sizes)))
        for term in self.terms:
            table += spread(term, axes)
        return table

    def given(self, evidence: Mapping[int, int]) -> "Model":
        """Return the model of the other nodes, numbered afresh in the same order."""
        free = [node for node in range(len(self.sizes)) if node not in evidence]
        index = {node: k for k, node in enumerate(free)}
        terms = [
            Term(
                tuple(index[node] for node in scope if node in index),
                np.asarray(table[tuple(evidence.get(node, slice(None)) for node in scope)]),
            )
            for scope, table in self.terms
        ]
        return Model([self.sizes[node] for node in free], terms, self.max_entries)

    def tree_holding(self, scope: tuple[int, ...]) -> JunctionTree:
        """Return a junction tree in which one clique has all these nodes."""
        if self.tree.holds(scope):
            return self.tree
        # One number that broadcasts, so a scope past the limit costs nothing to refuse.
        blank = Term(scope, np.zeros([1] * len(scope)))
        return JunctionTree(self.sizes, [*self.terms, blank], self.max_entries)

    def log_sums(self, betas: Floats) -> Floats:
        """Return log sum_x exp(beta (E(x) - max E)) for each beta."""

        def work(start: int, stop: int) -> list[float]:
            return [self._log_sum(beta) for beta in betas[start:stop]]

        return np.concatenate(map_blocks(work, len(betas), self._pass_cost()))

    def marginals(self, betas: Floats, weights: Floats) -> Floats:
        """Return nodes x states for a mixture of Gibbs distributions, padded with zeros."""
        return self.tree.node_marginals(mixed_beliefs(self.tree, betas, weights))

    def _log_sum(self, beta: float) -> float:
        return self.tree.conditionals(beta)[0]

    def _pass_cost(self) -> float:
        return 3.0 * len(self.tree.regrets)


class Chain(Model):
    """A chain held as two arrays. It builds a junction tree only for what its kernels cannot do."""

    def __init__(self, unary: Floats, pairwise: Floats, max_entries: int) -> None:
        self.unary, self.pairwise = read_only(unary.copy()), read_only(pairwise.copy())
        self.sizes, self.max_entries = [unary.shape[1]] * len(unary), max_entries

    @cached_property
    def terms(self) -> Sequence[Term]:
        return [Term((t,), table) for t, table in enumerate(self.unary)] + [
            Term((t, t + 1), table) for t, table in enumerate(self._moves)
        ]

    @cached_property
    def mode(self) -> Indices:
        return best_paths(self.unary, self.pairwise)[0]

    @cached_property
    def span(self) -> float:
        return len(self.unary) * (_span(self.unary) + _span(self.pairwise))

    def energy(self, states: Indices) -> Floats:
        steps = np.arange(len(self.unary))
        terms = self.unary[steps, states]
        terms[:, 1:] += self._moves[steps[:-1], states[:, :-1], states[:, 1:]]
        # A running sum has one order whatever the batch, so the mode always gets exactly `top`.
        return np.asarray(terms.cumsum(1)[:, -1])

    def marginals(self, betas: Floats, weights: Floats) -> Floats:
        # The reference path moves only the log-sum, which is not wanted here.
        path = np.zeros(len(self.unary), np.intp)

        def work(start: int, stop: int) -> tuple[Floats, list[int]]:
            part = np.zeros(self.unary.shape)
            return part, [
                k
                for k in range(start, stop)
                if math.isnan(sum_product(*self._arrays, path, betas[k], weights[k], part))
            ]

        blocks = map_blocks(work, len(betas), self._pass_cost())
        total: Floats = sum((part for part, _ in blocks[1:]), blocks[0][0])
        if failed := [k for _, left in blocks for k in left]:
            total += super().marginals(betas[failed], weights[failed])
        return total

    def log_sums(self, betas: Floats) -> Floats:
        self.mode  # noqa: B018 (found once, before the threads ask for it)
        return super().log_sums(betas)

    @property
    def _arrays(self) -> tuple[Floats, Floats]:
        return self.unary, self.pairwise

    @property
    def _moves(self) -> Floats:
        steps, n = self.unary.shape
        return np.broadcast_to(self.pairwise, (steps - 1, n, n))

    def _log_sum(self, beta: float) -> float:
        log_sum = sum_product(*self._arrays, self.mode, beta, 0.0, np.empty((0, 0)))
        return super()._log_sum(beta) if math.isnan(log_sum) else log_sum

    def _pass_cost(self) -> float:
        return self.unary.size * (4 + self.sizes[0] / 10) + 2.0 * self.pairwise.size


def mixed_beliefs(tree: JunctionTree, betas: Floats, weights: Floats) -> Floats:
    """Return every clique's marginal under a mixture of Gibbs distributions."""

    def work(start: int, stop: int) -> Floats:
        total = np.zeros(len(tree.regrets))
        for k in range(start, stop):
            total += weights[k] * tree.beliefs(betas[k])
        return total

    # A few blocks only, whatever the cost, since each holds a whole set of tables.
    cost = min(5.0 * len(tree.regrets), 5e7 / len(betas))
    first, *others = map_blocks(work, len(betas), cost)
    return sum(others, first)


def _span(table: Floats) -> float:
    allowed = table[table > -math.inf]
    return float(np.ptp(allowed)) if allowed.size else 0.0
