"""A junction tree with one clique for each node, holding a model's scores as regrets."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.errors import InfeasibleError
from divergia._core.validation import check_memory
from divergia.graphical.elimination import eliminate, interaction_graph
from divergia.graphical.scores import Term, spread
from divergia.graphical.tree_kernels import Layout, collect, distribute, draw, list_best


class JunctionTree:
    """E(x) - max E as a sum of regrets, one from each clique.

    A regret is what a node's state costs, given the earlier nodes, if all later ones are chosen
    best. None is positive, and every row that can be reached holds a 0.
    """

    def __init__(self, sizes: Sequence[int], terms: Sequence[Term], max_entries: int) -> None:
        graph = interaction_graph(len(sizes), [term.scope for term in terms])
        order = eliminate(graph, sizes, max_entries)[::-1]
        self.sizes = sizes
        self.position = {node: c for c, (node, _) in enumerate(order)}
        self.cliques = [
            (node, *sorted(given, key=self.position.__getitem__, reverse=True))
            for node, given in order
        ]
        self.shapes = [tuple(sizes[node] for node in clique) for clique in self.cliques]
        self.layout = self._lay_out()
        self.regrets = np.zeros(self.layout.start[-1])
        for term in terms:
            if term.scope:
                c = self._holder(term.scope)
                table = self.table(self.regrets, c).reshape(self.shapes[c])
                table += spread(term, self.cliques[c])
        forbidden = any(not term.scope and term.table == -math.inf for term in terms)
        if forbidden or collect(self.layout, self.regrets, True) == -math.inf:
            raise InfeasibleError("every configuration is forbidden")

    def table(self, flat: Array, c: int) -> Array:
        """View clique c's part of `flat` as states x rows."""
        start = self.layout.start
        return flat[start[c] : start[c + 1]].reshape(self.shapes[c][0], -1)

    def link(self, c: int) -> Indices:
        """Return the row of clique c that each entry of its parent selects."""
        layout = self.layout
        start = layout.link_start[c]
        return layout.links[start : start + math.prod(self.shapes[layout.parent[c]])]

    def conditionals(self, beta: float) -> tuple[float, Floats]:
        """Return log sum exp(beta (E - max E)), and each node's probabilities given its row."""
        with np.errstate(over="ignore"):
            tables = beta * self.regrets if beta else np.where(self.regrets > -np.inf, 0, -np.inf)
        return collect(self.layout, tables, False), tables

    def beliefs(self, beta: float) -> Floats:
        """Return every clique's marginal under exp(beta E)."""
        tables = self.conditionals(beta)[1]
        distribute(self.layout, tables)
        return tables

    def sample(self, beta: float, size: int, rng: np.random.Generator) -> Array:
        """Draw configurations from exp(beta E)."""
        uniforms = rng.random((size, len(self.sizes)))
        entries = np.empty(uniforms.shape, np.intp)
        draw(self.layout, self.conditionals(beta)[1], uniforms, entries)
        return self.states(entries)

    def best(self, k: int, floor: float = -math.inf) -> tuple[Array, Floats]:
        """Return up to k configurations with E - max E above `floor`, best first, and the gaps."""
        n = len(self.sizes)
        check_memory(k * (8.0 * n + 64), f"listing {k:,} configurations", "ask for fewer")
        entries, deficits = np.empty((k, n), np.uint32), np.empty(k)
        count = list_best(self.layout, self.regrets, self._ranked, floor, entries, deficits)
        return self.states(entries[:count]), deficits[:count]

    def states(self, entries: Array) -> Array:
        """Turn each clique's entry into each node's state, overwriting `entries`."""
        entries //= self.layout.rows.astype(entries.dtype)
        return entries.take([self.position[node] for node in range(len(self.sizes))], axis=1)

    def node_marginals(self, beliefs: Floats) -> Floats:
        """Return nodes x states, padded with zeros."""
        marginals = np.zeros((len(self.sizes), max(self.sizes)))
        for node, c in self.position.items():
            marginals[node, : self.sizes[node]] = self.table(beliefs, c).sum(1)
        return marginals

    def holds(self, scope: tuple[int, ...]) -> bool:
        """Say whether one clique has all these nodes."""
        return set(scope) <= set(self.cliques[self._holder(scope)])

    def joint(self, beliefs: Floats, scope: tuple[int, ...]) -> Floats:
        """Return the marginal of nodes that one clique holds."""
        c = self._holder(scope)
        axes = [self.cliques[c].index(node) for node in scope]
        table = np.moveaxis(self.table(beliefs, c).reshape(self.shapes[c]), axes, range(len(axes)))
        return np.array(table.sum(tuple(range(len(axes), table.ndim))))

    def _holder(self, scope: tuple[int, ...]) -> int:
        return max(self.position[node] for node in scope)

    @cached_property
    def _ranked(self) -> Indices:
        ranked = np.empty(len(self.regrets), np.intp)
        for c, rows in enumerate(self.layout.rows):
            order = np.argsort(-self.table(self.regrets, c), axis=0, kind="stable")
            self.table(ranked, c)[:] = order * rows + np.arange(rows)
        return ranked

    def _lay_out(self) -> Layout:
        parents, link_starts, length = [0], [0], 0
        # Cliques that sit alike in their parents share their links.
        patterns: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}
        for c, (_, *given) in enumerate(self.cliques[1:], 1):
            # A separate component hangs from the clique before it, with nothing in common.
            parent = self.position[given[0]] if given else c - 1
            pattern = self.shapes[parent], tuple(map(self.cliques[parent].index, given))
            if pattern not in patterns:
                patterns[pattern] = length
                length += math.prod(self.shapes[parent])
            parents.append(parent)
            link_starts.append(patterns[pattern])
        entries = np.array([math.prod(shape) for shape in self.shapes])
        check_memory(8.0 * (length + 4 * entries.sum()), "the junction tree", "remove edges")
        links = np.empty(length, np.intp)
        for (shape, axes), start in patterns.items():
            sizes = [shape[axis] for axis in axes]
            rows: Array = np.arange(math.prod(sizes)).reshape(sizes)
            link = links[start : start + math.prod(shape)].reshape(shape)
            link[...] = spread(Term(axes, rows), tuple(range(len(shape))))
        states, starts = np.array([shape[0] for shape in self.shapes]), np.r_[0, entries.cumsum()]
        return Layout(
            states, entries // states, starts, np.array(parents), np.array(link_starts), links
        )
