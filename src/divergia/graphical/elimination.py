"""Choosing the order in which nodes are summed out."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

Adjacency: TypeAlias = dict[int, set[int]]
# Each node in turn, with the neighbours that it has when its turn comes.
Elimination: TypeAlias = list[tuple[int, set[int]]]

# Below this mean size of a table, a better order would not repay the search.
_SMALL_TABLE = 2048
# The minimum-fill heuristic scans every node at every step.
_MOST_NODES_FOR_FILL = 300


def interaction_graph(n_nodes: int, scopes: Sequence[tuple[int, ...]]) -> Any:
    """Return the NetworkX graph in which every scope is a clique."""
    import networkx as nx

    graph = nx.empty_graph(n_nodes)
    graph.add_edges_from(edge for scope in scopes for edge in combinations(scope, 2))
    return graph


def eliminate(graph: Any, sizes: Sequence[int], max_entries: int) -> Elimination:
    """Return the order, among those of NetworkX's heuristics, with the fewest table entries."""
    best, limit, widths = None, max_entries, []
    for heuristic in _heuristics(graph):
        adjacency = {node: set(graph[node]) for node in graph}
        order, entries = _follow(adjacency, heuristic(adjacency), sizes, limit)
        widths.append(max(len(neighbours) for _, neighbours in order))
        if entries <= limit:
            best, limit = order, entries
            if entries <= _SMALL_TABLE * len(sizes) or widths[-1] <= 1:
                break
    if best is None:
        raise ValueError(
            f"the junction tree needs more than max_entries = {max_entries:,} table entries: every "
            f"elimination order tried has width {min(widths)} or more. Exact inference grows "
            "exponentially with the treewidth; remove edges, or raise max_entries"
        )
    return best


def _heuristics(graph: Any) -> Iterator[Callable[[Adjacency], Callable[[Adjacency], Any]]]:
    from networkx.algorithms.approximation import treewidth
    from networkx.utils import reverse_cuthill_mckee_ordering

    yield lambda adjacency: treewidth.MinDegreeHeuristic(adjacency).best_node
    # A sweep suits grids, on which the greedy rules do badly.
    sweep = reverse_cuthill_mckee_ordering(graph)
    yield lambda _: lambda _: next(sweep)
    if len(graph) <= _MOST_NODES_FOR_FILL:
        yield lambda _: treewidth.min_fill_in_heuristic


def _follow(
    adjacency: Adjacency, choose: Callable[[Adjacency], Any], sizes: Sequence[int], limit: int
) -> tuple[Elimination, int]:
    """Eliminate as `choose` says, but stop once the tables pass `limit` entries."""
    order, entries, node = [], 0, None
    complete = False
    while adjacency and entries <= limit:
        # The heuristics answer None once what remains is one clique.
        complete = complete or (node := choose(adjacency)) is None
        chosen = next(iter(adjacency)) if complete or node is None else node
        neighbours = adjacency.pop(chosen)
        for other in neighbours:
            adjacency[other] |= neighbours
            adjacency[other] -= {other, chosen}
        order.append((chosen, neighbours))
        entries += sizes[chosen] * math.prod(sizes[other] for other in neighbours)
    return order, entries
