"""Choosing the order in which nodes are summed out.

NetworkX's treewidth functions return bags and not an order, take quadratic time even on a path,
and cannot stop once the tables are too large. So the two greedy rules are written out here.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

Adjacency: TypeAlias = dict[int, set[int]]
Scopes: TypeAlias = Sequence[tuple[int, ...]]
# Each node in turn, with the neighbours that it has when its turn comes.
Elimination: TypeAlias = list[tuple[int, set[int]]]
# A rule yields nodes one by one. Its caller eliminates each from the graph before the next.
Rule: TypeAlias = Callable[[Adjacency], Iterable[int]]

# Below this mean size of a table, a better order would not repay the search.
_SMALL_TABLE = 2048
# The minimum-fill rule scans every node at every step.
_MOST_NODES_FOR_FILL = 300


def interaction_graph(n_nodes: int, scopes: Scopes) -> Any:
    """Return the NetworkX graph in which every scope is a clique."""
    import networkx as nx

    graph = nx.empty_graph(n_nodes)
    graph.add_edges_from(edge for scope in scopes for edge in combinations(scope, 2))
    return graph


def eliminate(scopes: Scopes, sizes: Sequence[int], max_entries: int) -> Elimination:
    """Return the order, among those of three rules, with the fewest table entries."""
    best, limit, widths = None, max_entries, []
    rules: list[Rule] = [_least_degree, _sweep]
    if len(sizes) <= _MOST_NODES_FOR_FILL:
        rules.append(_least_fill)
    for rule in rules:
        order, entries = _follow(rule, scopes, sizes, limit)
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


def _follow(
    rule: Rule, scopes: Scopes, sizes: Sequence[int], limit: int
) -> tuple[Elimination, int]:
    """Eliminate as `rule` says, but stop once the tables pass `limit` entries."""
    graph: Adjacency = {node: set() for node in range(len(sizes))}
    for scope in scopes:
        for first, second in combinations(scope, 2):
            graph[first].add(second)
            graph[second].add(first)
    order, entries = [], 0
    for node in rule(graph):
        neighbours = graph.pop(node)
        order.append((node, neighbours))
        entries += sizes[node] * math.prod([sizes[other] for other in neighbours])
        if entries > limit:
            break
        for other in neighbours:
            graph[other] |= neighbours
            graph[other] -= {other, node}
    return order, entries


def _least_degree(graph: Adjacency) -> Iterator[int]:
    # Among equals, the node whose neighbours changed longest ago goes first.
    queue = sorted((len(neighbours), 0, node) for node, neighbours in graph.items())
    turn = 0
    while graph:
        degree, _, node = heapq.heappop(queue)
        if node in graph and len(neighbours := graph[node]) == degree:
            yield node
            turn += 1
            for other in neighbours:
                heapq.heappush(queue, (len(graph[other]), turn, other))


def _sweep(graph: Adjacency) -> Iterable[int]:
    """Cross the graph from one side, which suits grids, where the greedy rules do badly."""
    import networkx as nx

    return list(nx.utils.reverse_cuthill_mckee_ordering(nx.from_dict_of_lists(graph)))


def _least_fill(graph: Adjacency) -> Iterator[int]:
    def fill(node: int) -> tuple[int, int]:
        neighbours = graph[node]
        return sum(len(neighbours - graph[other]) - 1 for other in neighbours), len(neighbours)

    fills = {node: fill(node) for node in graph}
    while graph:
        node = min(graph, key=fills.__getitem__)
        neighbours = graph[node]
        yield node
        for other in neighbours.union(*(graph[near] for near in neighbours)):
            fills[other] = fill(other)
