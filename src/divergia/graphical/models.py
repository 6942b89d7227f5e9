"""An energy E(x), the sum of a model's terms, and its Gibbs distributions exp(beta E)."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from divergia._core.arrays import Floats, Indices, read_only
from divergia._core.errors import InfeasibleError
from divergia._core.threads import map_blocks
from divergia._core.validation import check_memory
from divergia.graphical.energy_kernels import FlatTerms, term_energies
from divergia.graphical.junction import JunctionTree
from divergia.graphical.scores import Term, spread

# This is NumPy's limit.
_MOST_AXES = 64


class Model:
    """Terms over nodes 0, 1, ..., on any graph. Nothing here depends on q."""

    def __init__(self, sizes: Sequence[int], terms: Sequence[Term], max_entries: int) -> None:
        self.sizes, self._terms, self.max_entries = sizes, terms, max_entries

    @property
    def terms(self) -> Sequence[Term]:
        return self._terms

    @cached_property
    def tree(self) -> JunctionTree:
        tree = JunctionTree(self.sizes, self.terms, self.max_entries)
        return self._centred_tree(tree.best(1)[0][0]) if tree.is_coarse else tree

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
        return sum(finite_span(term.table) for term in self.terms)

    def is_feasible(self) -> bool:
        """Say whether any configuration is allowed."""
        try:
            return self.top > -math.inf
        except InfeasibleError:
            return False

    def energy(self, states: Indices) -> Floats:
        """Return E for each row of `states`."""
        out, terms = np.zeros(len(states)), self._flat_terms
        map_blocks(term_energies, len(out), 1.5 * len(terms.nodes), terms, read_only(states), out)
        return out

    def deficits(self, states: Indices) -> Floats:
        """Return E - max E for each row of `states`. It is a sum of regrets, so nothing cancels."""
        return self._regrets.energy(states)

    def deficit_table(self) -> Floats:
        """Return E - max E for every configuration, with an axis for each node."""
        self._check_table_size()
        return self._regrets.energy_table()

    def _check_table_size(self) -> None:
        log_count = sum(map(math.log10, self.sizes))
        if log_count > math.log10(self.max_entries) + 1e-12:
            raise ValueError(
                f"the full table has about 10^{log_count:.1f} entries, more than "
                f"max_entries = {self.max_entries:,}"
            )
        check_memory(64 * 10**log_count, "the full table", "use marginals or samples")
        if len(self.sizes) > _MOST_AXES:
            raise ValueError(f"a table has at most {_MOST_AXES} axes, one for each node")

    def energy_table(self) -> Floats:
        """Return E for every configuration, with an axis for each node."""
        self._check_table_size()
        # The table grows from its last axis to its first, so most terms meet a small one.
        table, axes = np.zeros(()), tuple(range(len(self.sizes)))
        for term in sorted(self.terms, key=lambda term: -min(term.scope, default=len(axes))):
            part = spread(term, axes[min(term.scope, default=len(axes)) :])
            if np.broadcast_shapes(table.shape, part.shape) == table.shape:
                table += part
            else:
                table = table + part
        return table

    def scaled(self, scale: float) -> "Model":
        """Return the model whose scores are multiplied by `scale`, less its constant terms."""
        terms = [Term(scope, scale * table) for scope, table in self.terms if scope]
        return Model(self.sizes, terms, self.max_entries)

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
        return self._centred_tree(self.mode, blank)

    def _centred_tree(self, mode: Indices, *others: Term) -> JunctionTree:
        """Measure each table from its score at a mode, lest a huge one round the rest away."""
        terms = [Term(scope, table - table[*mode[list(scope)]]) for scope, table in self.terms]
        return JunctionTree(self.sizes, [*terms, *others], self.max_entries)

    def log_sums(self, betas: Floats) -> Floats:
        """Return log sum_x exp(beta (E(x) - max E)) for each beta."""

        def work(start: int, stop: int) -> list[float]:
            return [self._log_sum(beta) for beta in betas[start:stop]]

        return np.concatenate(map_blocks(work, len(betas), self._pass_cost()))

    def marginals(self, betas: Floats, weights: Floats) -> Floats:
        """Return nodes x states for a mixture of Gibbs distributions, padded with zeros."""
        return self.tree.node_marginals(mixed_beliefs(self.tree, betas, weights))

    @cached_property
    def _regrets(self) -> "Model":
        return Model(self.sizes, self.tree.as_terms(), self.max_entries)

    @cached_property
    def _flat_terms(self) -> FlatTerms:
        scopes, tables = zip(*self.terms, strict=True)
        nodes = np.array([node for scope in scopes for node in scope], np.intp)
        return FlatTerms(
            scores=np.concatenate(tables, axis=None),
            starts=np.cumsum([0, *(table.size for table in tables[:-1])]),
            ends=np.cumsum([0, *map(len, scopes)]),
            nodes=nodes,
            sizes=np.array(self.sizes, np.intp)[nodes],
        )

    def _log_sum(self, beta: float) -> float:
        return self.tree.conditionals(beta)[0]

    def _pass_cost(self) -> float:
        return 3.0 * len(self.tree.regrets)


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


def finite_span(table: Floats) -> float:
    """Return the largest difference between two finite scores."""
    allowed = table[table > -math.inf]
    return float(np.ptp(allowed)) if allowed.size else 0.0
