"""The q-Hammersley-Clifford theorem, in both directions.

A positive table f is q-Markov on a graph if, for every two nodes that are not joined, each mixed
second difference of log_q f in those nodes is 0. That holds just when log_q f is a sum of
potentials on the graph's cliques. Only at q = 1 is it conditional independence.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, is_single_precision
from divergia._core.validation import as_count, as_floats, as_number, check_memory, refuse_where
from divergia.deformed import exp_q
from divergia.graphical.differences import interacting_axes
from divergia.graphical.field import MAX_ENTRIES
from divergia.graphical.models import Model
from divergia.graphical.scores import Potentials, Term, as_names, as_scores, read_potentials, spread

Nodes = Iterable[Hashable] | None


def minimal_graph(table: Array, q: float, *, nodes: Nodes = None, tol: float | None = None) -> Any:
    """Return the NetworkX graph with the fewest edges on which a positive table is q-Markov.

    `nodes` names the axes, which are otherwise 0, 1, .... A second difference counts as 0 if a
    relative change of `tol` in its four entries would explain it: by default 1e-10, or 1e-5 for
    float32. The table's scale does not matter.

    Examples
    --------
    >>> table = [[1.0, 2.0], [3.0, 4.0]]
    >>> list(minimal_graph(table, q=0).edges), list(minimal_graph(table, q=1).edges)
    ([], [(0, 1)])
    """
    import networkx as nx

    f, names = _positive_table(table, nodes)
    default = 1e-5 if is_single_precision(table) else 1e-10
    tolerance = as_number(default if tol is None else tol, "tol", at_least=0)
    pairs = interacting_axes(f, as_number(q, "q"), tolerance)
    graph = nx.empty_graph(names)
    graph.add_edges_from((names[i], names[j]) for i, j in pairs)
    return graph


def is_q_markov(
    table: Array, graph: Any, q: float, *, nodes: Nodes = None, tol: float | None = None
) -> bool:
    """Say whether a positive table is q-Markov on `graph`, a NetworkX graph or a list of edges.

    `nodes` and `tol` are those of `minimal_graph`.
    """
    import networkx as nx

    needed = minimal_graph(table, q, nodes=nodes, tol=tol)
    if isinstance(graph, nx.Graph) and graph.is_directed():
        raise ValueError("graph must be undirected; networkx.moral_graph converts a Bayes network")
    try:
        given = nx.Graph(graph if isinstance(graph, nx.Graph) else list(graph))
    except (TypeError, nx.NetworkXError):
        raise ValueError("graph must be a NetworkX graph, or a list of pairs of nodes") from None
    if strangers := [node for node in given if node not in needed]:
        raise ValueError(
            f"graph has a node {strangers[0]!r}, but the table's axes are {list(needed)}; "
            "name them with nodes="
        )
    return all(given.has_edge(*edge) for edge in needed.edges)


def clique_potentials(
    table: Array, q: float, *, nodes: Nodes = None, tol: float | None = None
) -> dict[tuple[Hashable, ...], Floats]:
    """Return potentials that sum to log_q(table): one for each node, then each maximal clique.

    The cliques are those of `minimal_graph`. Potentials are not unique; these are the Moebius
    terms about the state of all zeros, each given to the first scope that holds it. The nodes come
    first, so the result keeps the order of the table's axes.
    """
    import networkx as nx

    graph = minimal_graph(table, q, nodes=nodes, tol=tol)
    names = list(graph)
    cliques = sorted(tuple(sorted(map(names.index, clique))) for clique in nx.find_cliques(graph))
    scores, axes = as_scores(table, "table", as_number(q, "q")), tuple(range(len(names)))
    terms: list[Term] = []
    for scope in dict.fromkeys([(axis,) for axis in axes] + cliques):
        face = tuple(slice(None) if axis in scope else 0 for axis in axes)
        potential = scores[face].copy()
        for term in terms:
            potential -= spread(term, axes)[face]
        terms.append(Term(scope, potential))
    return {tuple(names[axis] for axis in scope): potential for scope, potential in terms}


def table_from_potentials(
    potentials: Potentials, q: float, *, nodes: Nodes = None, max_entries: int = MAX_ENTRIES
) -> Floats:
    """Return exp_q of the sum of the potentials, with an axis for each node.

    It undoes `clique_potentials`. It is not normalised; `MarkovField(potentials, q).table()` is.

    Examples
    --------
    >>> table_from_potentials({"a": [0.0, 2.0], "b": [0.0, 1.0]}, q=0)
    array([[1., 2.],
           [3., 4.]])
    """
    _, sizes, terms = read_potentials(potentials, "potentials", nodes=nodes)
    model = Model(sizes, terms, as_count(max_entries, "max_entries"))
    return np.asarray(exp_q(model.energy_table(), q))


def _positive_table(table: Array, nodes: Nodes) -> tuple[Floats, list[Hashable]]:
    f = as_floats(table, "table")
    if f.ndim == 0 or f.size == 0:
        raise ValueError(f"table must have a non-empty axis for each node, got shape {f.shape}")
    check_memory(32.0 * f.size, "table", "use fewer nodes or states")
    if not (f.min() > 0 and f.max() < np.inf):
        rule = "must be positive and finite, since a clipped entry hides the sum of the potentials"
        refuse_where(~((f > 0) & (f < np.inf)), f, "table", rule)
    names = list(as_names(range(f.ndim) if nodes is None else nodes))
    if len(names) != f.ndim or len(set(names)) != f.ndim:
        raise ValueError(f"nodes must give each of the {f.ndim} axes its own name, got {names}")
    return f, names
