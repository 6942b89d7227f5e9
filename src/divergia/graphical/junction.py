"""A junction tree with one clique for each node, holding a model's scores as regrets."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.errors import InfeasibleError
from divergia._core.threads import map_blocks
from divergia._core.validation import check_memory
from divergia.graphical.elimination import eliminate
from divergia.graphical.scores import COARSE_SCORE, Term, spread
from divergia.graphical.tree_kernels import (
    DRAWS_AT_ONCE,
    Layout,
    collect,
    distribute,
    draw,
    list_best,
)


class JunctionTree:
    """E(x) - max E as a sum of regrets, one from each clique.

    A regret is what a node's state costs, given the earlier nodes, if all later ones are chosen
    best. None is positive, and every row that can be reached holds a 0.
    """

    def __init__(self, sizes: Sequence[int], terms: Sequence[Term], max_entries: int) -> None:
        order = eliminate([term.scope for term in terms], sizes, max_entries)[::-1]
        self.sizes = sizes
        self.nodes = np.array([node for node, _ in order])
        place = self.position.tolist().__getitem__
        self.cliques = [(node, *sorted(given, key=place, reverse=True)) for node, given in order]
        self.shapes = [tuple(sizes[node] for node in clique) for clique in self.cliques]
        self.layout = self._lay_out()
        self.regrets = np.zeros(self.layout.start[-1])
        for term in terms:
            if term.scope:
                c = self._holder(term.scope)
                table = self.table(self.regrets, c).reshape(self.shapes[c])
                table += spread(term, self.cliques[c])
        sums = abs(self.regrets)
        self.is_coarse = bool(((sums > COARSE_SCORE) & (sums < math.inf)).any())
        self._find_regrets(any(not term.scope and term.table == -math.inf for term in terms))

    @cached_property
    def position(self) -> Indices:
        """The clique that decides each node. `nodes` is its inverse."""
        return np.argsort(self.nodes)

    def table(self, flat: Array, c: int) -> Array:
        """View clique c's part of `flat` as states x rows."""
        start = self.layout.start
        return flat[start[c] : start[c + 1]].reshape(self.shapes[c][0], -1)

    def as_terms(self) -> list[Term]:
        """Return the regrets, as a table for each clique."""
        pairs = enumerate(zip(self.cliques, self.shapes, strict=True))
        return [
            Term(nodes, self.table(self.regrets, c).reshape(shape)) for c, (nodes, shape) in pairs
        ]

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

    def sample(self, beta: float, rng: np.random.Generator, rows: Indices, out: Indices) -> None:
        """Draw configurations from exp(beta E), into these rows of `out`."""
        tables, uniforms = self.conditionals(beta)[1], rng.random((len(rows), len(self.sizes)))
        cost = DRAWS_AT_ONCE * 2.0 * self.layout.states.sum()

        def work(start: int, stop: int) -> None:
            entries = np.empty(uniforms[:DRAWS_AT_ONCE].shape, np.intp)
            draw(start, stop, self.layout, self.nodes, tables, uniforms, rows, entries, out)

        map_blocks(work, math.ceil(len(rows) / DRAWS_AT_ONCE), cost)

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
        return entries.take(self.position, axis=1)

    def node_marginals(self, beliefs: Floats) -> Floats:
        """Return nodes x states, padded with zeros."""
        states = self.layout.states
        lengths, marginals = self.layout.rows.repeat(states), np.zeros((len(states), states.max()))
        sums = np.add.reduceat(beliefs, lengths.cumsum() - lengths)
        marginals[np.arange(states.max()) < states[:, None]] = sums
        return marginals[self.position]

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
        return int(max(map(self.position.item, scope)))

    def _find_regrets(self, forbidden: bool) -> None:
        if forbidden or collect(self.layout, self.regrets, True) == -math.inf:
            raise InfeasibleError("every configuration is forbidden")

    @cached_property
    def _ranked(self) -> Indices:
        ranked, (states, rows, start, *_) = np.empty(len(self.regrets), np.intp), self.layout
        # Consecutive tables of one shape are sorted together.
        changes = np.flatnonzero((states[1:] != states[:-1]) | (rows[1:] != rows[:-1])) + 1
        for first, last in pairwise([0, *changes, len(states)]):
            run, width = slice(start[first], start[last]), rows[first]
            order = (-self.regrets[run]).reshape(-1, states[first], width).argsort(1, kind="stable")
            ranked[run] = (order * width + np.arange(width)).ravel()
        return ranked

    def _lay_out(self) -> Layout:
        parents, link_starts, length = [0], [0], 0
        # Cliques that sit alike in their parents share their links.
        patterns: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}
        for c, (_, *given) in enumerate(self.cliques[1:], 1):
            # A separate component hangs from the clique before it, with nothing in common.
            parent = self.position.item(given[0]) if given else c - 1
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
        states, starts = (
            np.array([shape[0] for shape in self.shapes]),
            np.append(0, entries.cumsum()),
        )
        return Layout(
            states, entries // states, starts, np.array(parents), np.array(link_starts), links
        )


class ChainTree(JunctionTree):
    """The tree of a chain, built with no loop over its nodes: clique t decides t, given t - 1."""

    def __init__(self, unary: Floats, moves: Floats) -> None:
        steps, n = unary.shape
        entries = n + (steps - 1) * n * n
        self.sizes, self.nodes = [n] * steps, np.arange(steps)
        self.shapes = [(n,), *[(n, n)] * (steps - 1)]
        self.regrets = np.empty(entries)
        self.regrets[:n] = unary[0]
        np.add(unary[1:, :, None], moves.mT, out=self.regrets[n:].reshape(-1, n, n))
        self.layout = Layout(
            states=np.full(steps, n),
            rows=np.where(self.nodes > 0, n, 1),
            start=np.append(0, n + n * n * self.nodes),
            parent=np.maximum(self.nodes - 1, 0),
            link_start=np.where(self.nodes > 1, n, 0),
            links=np.append(np.arange(n), np.arange(n).repeat(n if steps > 2 else 0)),
        )
        self._find_regrets(forbidden=False)

    @cached_property
    def cliques(self) -> list[tuple[int, ...]]:  # type: ignore[override]
        return [(0,), *((t, t - 1) for t in range(1, len(self.sizes)))]
