"""The q-Markov field."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from divergia._core.arrays import Array, Floats, Indices
from divergia._core.errors import InfeasibleError
from divergia._core.validation import (
    as_count,
    as_floats,
    as_generator,
    as_number,
    check_memory,
    refuse_where,
)
from divergia.deformed import box_cox
from divergia.graphical.chain import Chain
from divergia.graphical.elimination import interaction_graph
from divergia.graphical.law import Law
from divergia.graphical.methods import exact_law
from divergia.graphical.models import Model
from divergia.graphical.scores import (
    Potentials,
    chain_scores,
    check_summable,
    read_potentials,
)

MAX_ENTRIES = 30_000_000
BUDGET = 30_000_000


class Marginals(Mapping[Hashable, Floats]):
    """Each node's probabilities, by name. `array` holds them as nodes x states, padded with 0."""

    def __init__(self, field: "MarkovField", array: Floats) -> None:
        self._field, self.array = field, array

    def __getitem__(self, node: Hashable) -> Floats:
        index = self._field._index[node]
        return self.array[index, : self._field._model.sizes[index]]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._field.nodes)

    def __len__(self) -> int:
        return len(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Marginals({dict(self)!r})"


class MarkovField:
    """The distribution p(x) = exp_q(E(x) - alpha), where E is a sum of scores over cliques.

    Every answer is exact to rounding; one that would cost too much is refused with a ValueError.
    A node's states are 0, 1, ..., and a score of -inf forbids.

    Parameters
    ----------
    scores : mapping, or list of pairs
        For each node or tuple of nodes, a table with an axis for each.
    q : float
        1 gives an ordinary Markov field, less a finite support, and more a heavy tail.
    nodes : sequence, optional
        The order of the nodes in arrays. By default, that in which they first appear.
    max_entries : int
        The most entries that the junction tree's tables may have together.
    budget : int
        For q < 1, the most steps spent on listing the support (nodes + 8 for each configuration),
        or on counting it (about table entries x energy levels).

    Examples
    --------
    >>> field = MarkovField({"a": [0.5, 0.0], ("a", "b"): [[1.0, 0.0], [0.0, 1.0]]}, q=0)
    >>> field.map()
    ({'a': 0, 'b': 0}, 1.5)
    >>> field.marginal("a", "b")
    array([[0.75, 0.  ],
           [0.  , 0.25]])
    """

    def __init__(
        self,
        scores: Potentials,
        q: float = 1.0,
        *,
        nodes: Iterable[Hashable] | None = None,
        max_entries: int = MAX_ENTRIES,
        budget: int = BUDGET,
    ) -> None:
        names, sizes, terms = read_potentials(scores, "scores", nodes=nodes)
        self._adopt(names, Model(sizes, terms, as_count(max_entries, "max_entries")), q, budget)

    @classmethod
    def from_factors(
        cls,
        factors: Potentials,
        q: float = 1.0,
        *,
        nodes: Iterable[Hashable] | None = None,
        max_entries: int = MAX_ENTRIES,
        budget: int = BUDGET,
    ) -> Self:
        """Build the field whose scores are the log_q of non-negative factors.

        An entry of -inf forbids. A factor of 0 does so only for q >= 1.
        """
        names, sizes, terms = read_potentials(factors, "factors", as_number(q, "q"), nodes)
        model = Model(sizes, terms, as_count(max_entries, "max_entries"))
        return cls.__new__(cls)._adopt(names, model, q, budget)

    @classmethod
    def chain(
        cls,
        unary: Array,
        pairwise: Array,
        q: float = 1.0,
        *,
        factors: bool = False,
        max_entries: int = MAX_ENTRIES,
        budget: int = BUDGET,
    ) -> Self:
        """Build a chain of nodes 0, ..., T - 1, which is much faster than listing its cliques.

        `unary` is T x K, and `pairwise` is K x K or (T - 1) x K x K. They hold scores, unless
        `factors` is true.
        """
        nodes, moves = chain_scores(unary, pairwise, as_number(q, "q") if factors else None)
        if nodes.ndim > 2 or moves.ndim > 3:
            raise ValueError(
                f"a field is one chain, but unary and pairwise have shapes {nodes.shape} and "
                f"{moves.shape}; viterbi takes batches"
            )
        check_summable(nodes, "unary")
        check_summable(moves, "pairwise")
        model = Chain(nodes.copy(), moves.copy(), as_count(max_entries, "max_entries"))
        return cls.__new__(cls)._adopt(range(len(nodes)), model, q, budget)

    @property
    def q(self) -> float:
        return self._q

    @cached_property
    def nodes(self) -> tuple[Hashable, ...]:
        """The nodes, in the order that arrays use."""
        return tuple(self._names)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of states of each node."""
        return tuple(self._model.sizes)

    @property
    def scores(self) -> list[tuple[tuple[Hashable, ...], Floats]]:
        """Each tuple of nodes, with its table."""
        return [(tuple(self._names[k] for k in scope), table) for scope, table in self._model.terms]

    @property
    def graph(self) -> Any:
        """A NetworkX graph that joins the nodes of each table."""
        import networkx as nx

        graph = interaction_graph(len(self._names), [term.scope for term in self._model.terms])
        return nx.relabel_nodes(graph, dict(enumerate(self._names)))

    @property
    def method(self) -> str:
        """'sum-product', 'gamma mixture', 'enumeration' or 'lattice'."""
        return self._law.method

    @property
    def alpha(self) -> float:
        """The normaliser, which is the log-partition function at q = 1.

        For q > 1 it grows like (number of configurations)**(q - 1), and is inf once that passes
        the range of floats. No other answer depends on it.
        """
        with np.errstate(over="ignore"):
            return self._model.top - float(box_cox(np, -self._law.log_total, 1 - self._q))

    def map(self) -> tuple[dict[Hashable, int], float]:
        """Return the most probable configuration and its E. Neither depends on q."""
        return self._named(self._model.mode), self._model.top

    def k_best(self, k: int) -> list[tuple[dict[Hashable, int], float]]:
        """Return the k configurations of highest E, each with its E; fewer if fewer are allowed.

        For q < 1 the later ones may lie outside the support.
        """
        k = as_count(k, "k")
        # Each node with a choice at least doubles the count, so a few of them settle the matter.
        k = min(k, math.prod([size for size in self._model.sizes if size > 1][: k.bit_length()]))
        check_memory(50.0 * k * len(self._names), f"listing {k:,} configurations", "lower k")
        states = self._model.tree.best(k)[0].astype(np.intp)
        energies = self._model.energy(states)
        ranks = np.argsort(-energies, kind="stable")
        return [(self._named(states[rank]), float(energies[rank])) for rank in ranks]

    def marginals(self) -> Marginals:
        """Return every node's probabilities."""
        return Marginals(self, self._law.marginals())

    def marginal(self, *nodes: Hashable) -> Floats:
        """Return the joint probabilities of any nodes, with an axis for each."""
        scope = tuple(map(self._locate, nodes))
        if not scope or len(set(scope)) < len(scope):
            raise ValueError(f"marginal needs one or more different nodes, got {nodes!r}")
        if math.prod(self._model.sizes[k] for k in scope) > self._model.max_entries:
            raise ValueError(
                f"the marginal of these {len(scope)} nodes has more than "
                f"max_entries = {self._model.max_entries:,} entries"
            )
        return self._law.joint(scope) if len(scope) > 1 else self._marginals[nodes[0]].copy()

    def log_prob(self, x: Mapping[Any, int] | Array) -> Any:
        """Return log p of a mapping from some or all nodes to states, or of rows of states.

        A Series is a mapping, and a DataFrame's columns are matched to the nodes by name.
        """
        if hasattr(x, "columns"):
            if len(x.columns) != len(self._names) or set(x.columns) != set(self._names):
                raise ValueError(
                    f"x must have one column for each of the nodes {self.nodes!r:.200}; "
                    "pass x.to_numpy() to take its columns in order"
                )
            x = np.asarray(x)[:, np.argsort([self._index[node] for node in x.columns])]
        elif hasattr(x, "items"):
            return self._log_evidence(self._evidence(x))
        states = self._states(x)
        deficits = self._model.deficits(states.reshape(-1, len(self._names)))
        return self._law.log_probs(deficits).reshape(states.shape[:-1])[()]

    def prob(self, x: Mapping[Any, int] | Array) -> Any:
        """Return exp(log_prob(x))."""
        return np.exp(self.log_prob(x))

    def table(self) -> Floats:
        """Return p for every configuration, with an axis for each node."""
        deficits = self._model.deficit_table()
        return np.exp(self._law.log_probs(deficits))

    def condition(self, evidence: Mapping[Any, int]) -> "MarkovField":
        """Return the field of the other nodes, given the states of some.

        Dividing by P(evidence) multiplies the scores by P(evidence)**(q - 1), so for q != 1 this
        is not the field that the sliced tables alone would give.
        """
        fixed = self._evidence(evidence)
        names = [node for k, node in enumerate(self._names) if k not in fixed]
        if not names:
            raise ValueError("evidence fixes every node; prob(evidence) gives its probability")
        model = self._model.given(fixed)
        # At q = 1 only the smaller model is solved, so evidence can break a wide graph.
        log_mass = 0.0 if self._q == 1 else self._log_evidence(fixed)
        if log_mass == -math.inf or not model.is_feasible():
            raise InfeasibleError(f"the evidence has probability 0: {dict(evidence)!r:.200}")
        # Past these bounds the field is uniform, or sits on its modes, to every digit.
        scale = math.exp(min(max((self._q - 1) * log_mass, -600.0), 500.0))
        return MarkovField.__new__(MarkovField)._adopt(
            names, model.scaled(scale), self._q, self._budget
        )

    def sample(self, size: int | None = None, random_state: Any = None) -> Indices:
        """Draw exact, independent configurations, as size x nodes; one row if `size` is None."""
        count = 1 if size is None else as_count(size, "size", at_least=0)
        check_memory(32.0 * count * len(self._names), "sampling", "draw fewer at a time")
        samples = self._law.sample(count, as_generator(random_state))
        return samples[0] if size is None else samples

    def __repr__(self) -> str:
        return f"<MarkovField of {len(self._names)} nodes, q = {self._q:g}>"

    def _adopt(self, names: Sequence[Hashable], model: Model, q: float, budget: int) -> Self:
        self._names, self._model = names, model
        self._q, self._budget = as_number(q, "q"), as_count(budget, "budget")
        return self

    @cached_property
    def _law(self) -> Law:
        return exact_law(self._model, self._q, self._budget)

    @cached_property
    def _marginals(self) -> Marginals:
        return self.marginals()

    @cached_property
    def _index(self) -> dict[Hashable, int]:
        return {node: k for k, node in enumerate(self._names)}

    def _named(self, states: Indices) -> dict[Hashable, int]:
        return dict(zip(self._names, states.tolist(), strict=True))

    def _locate(self, node: Hashable) -> int:
        if not isinstance(node, Hashable) or node not in self._index:
            raise ValueError(f"there is no node {node!r}; the nodes are {self.nodes!r:.200}")
        return self._index[node]

    def _states(self, x: Array) -> Indices:
        whole = type(x) is np.ndarray and x.dtype.kind in "biu"
        given, sizes = x if whole else as_floats(x, "x"), np.array(self._model.sizes, np.uintp)
        if given.shape[-1:] != sizes.shape:
            raise ValueError(
                f"x must have a state for each of the {len(sizes)} nodes on its last axis, but "
                f"has shape {given.shape}"
            )
        check_memory(10.0 * given.size, "x", "pass it in parts")
        with np.errstate(invalid="ignore"):
            states: Indices = given.astype(np.intp, copy=False)
        # Read as unsigned, a negative state is a huge one.
        faulty = states.view(np.uintp) >= sizes
        rule = "must hold each node's state, counted from 0"
        refuse_where(faulty if whole else faulty | (states != given), given, "x", rule)
        return states

    def _evidence(self, evidence: Mapping[Any, int]) -> dict[int, int]:
        if not hasattr(evidence, "items"):
            raise ValueError(f"evidence must map nodes to states, got {evidence!r:.200}")
        fixed = {}
        for node, value in evidence.items():
            k, name = self._locate(node), f"the state of node {node!r}"
            fixed[k] = as_count(value, name, at_least=0)
            if fixed[k] >= self._model.sizes[k]:
                raise ValueError(f"{name} must be below {self._model.sizes[k]}, got {value}")
        return fixed

    def _log_evidence(self, fixed: dict[int, int]) -> float:
        """Return log P(evidence), from its best completion and the total relative to that."""
        states = np.full(len(self._names), -1)
        states[list(fixed)] = list(fixed.values())
        rest = self._model.given(fixed)
        if rest.sizes:
            if not rest.is_feasible():
                self._model.mode  # noqa: B018 (raises if the field itself allows nothing)
                return -math.inf
            states[states < 0] = rest.mode
        log_best = float(self._law.log_probs(self._model.deficits(states[None]))[0])
        if not rest.sizes or log_best == -math.inf:
            return log_best
        law = exact_law(rest, self._q, self._budget, (self._q - 1) * log_best)
        return min(log_best + law.log_total, 0.0)
