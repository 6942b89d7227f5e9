"""From (child, parent) pairs to numbered nodes, their ancestors and a spanning tree."""

import re
from collections.abc import Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Indices, is_labelled, is_tensor
from divergia._core.validation import check_memory

# A pair of the closure is held as a Python reference, as an index and beside its force.
_BYTES_PER_PAIR = 32
_MOST_NAMED = 12
# These would unpack, but have no order or are one name.
_NOT_PAIRS = (str, bytes, set, frozenset)
_FLOATS = (float, np.floating)
PARENT_NAME = re.compile(r"parent|hypernym|broader|superclass|ancestor", re.IGNORECASE)
_CHILD_NAME = re.compile(r"child|hyponym|narrower|subclass|descendant", re.IGNORECASE)


class Tree(NamedTuple):
    """A hierarchy in the depth-first order of a spanning tree, so that a subtree is a range.

    Node 0 is the root. Where there are several, it stands for none of the user's nodes and is
    no one's ancestor; `first`, the first real node, is then 1.
    """

    first: int
    parent: Indices
    size: Indices
    # Node u's entries in each of these lists run from its start to that of u + 1.
    child_start: Indices
    children: Indices
    ancestor_start: Indices
    ancestors: Indices


def child_and_parent(names: list[str]) -> list[int]:
    """Return the positions of the two columns, or none if the names leave any doubt."""
    parents = [place for place, name in enumerate(names) if PARENT_NAME.search(name)]
    others = [place for place in range(len(names)) if place not in parents]
    children = [place for place in others if _CHILD_NAME.search(names[place])]
    # Beside an id and a name, a plain 'parent' could refer to either.
    if not children and len(parents) == 1 and names[parents[0]].lower().endswith("id"):
        children = [place for place in others if names[place].lower() == "id"]
    if not parents and len(children) == 1 and len(names) == 2:
        parents = [1 - children[0]]
    children = children or others
    return children + parents if len(children) == len(parents) == 1 else []


def number_nodes(edges: Any) -> tuple[dict[Hashable, int], Indices]:
    """Number the nodes as they first appear; return the numbers and the distinct edges."""
    if is_labelled(edges):
        edges = edges.astype(object).where(edges.notna(), None)
        if edges.ndim == 2 and (columns := child_and_parent(list(map(str, edges.columns)))):
            edges = edges.iloc[:, columns]
        edges = edges.to_numpy() if edges.ndim == 2 else edges.items()
    if isinstance(edges, np.ndarray) or is_tensor(edges):
        edges = edges.tolist()
    if isinstance(edges, Mapping):
        edges = edges.items()
    if isinstance(edges, str) or not isinstance(edges, Iterable):
        raise ValueError(f"edges must be (child, parent) pairs, got {edges!r}")
    numbers: dict[Hashable, int] = {}
    pairs: dict[tuple[int, int], None] = {}
    for place, edge in enumerate(edges):
        try:
            child, parent = [] if isinstance(edge, _NOT_PAIRS) else edge
            hash((child, parent))
        except (TypeError, ValueError):
            raise ValueError(
                f"edges[{place}] must be a (child, parent) pair of names or numbers, got {edge!r}"
            ) from None
        if _is_missing(child):
            raise ValueError(f"edges[{place}] has no child: {edge!r}")
        below = numbers.setdefault(child, len(numbers))
        if not _is_missing(parent):
            pairs[below, numbers.setdefault(parent, len(numbers))] = None
    if not pairs:
        raise ValueError("edges must hold at least one (child, parent) pair")
    return numbers, np.array(list(pairs), dtype=np.intp)


def _is_missing(name: Hashable) -> bool:
    is_nan = isinstance(name, _FLOATS) and name != name
    return name is None or is_nan or type(name).__name__ == "NAType"


def span(names: list[Hashable], edges: Indices) -> tuple[Tree, Indices]:
    """Return the hierarchy as a Tree, and the place in it of each of `names`."""
    n = len(names)
    parents: list[list[int]] = [[] for _ in names]
    for child, parent in edges.tolist():
        parents[child].append(parent)
    order = _parents_first(names, parents)
    ancestors = _close(order, parents)
    # The parent with the most ancestors leaves the fewest for the descent to gather.
    count = list(map(len, ancestors)).__getitem__
    main = [up[0] if len(up) == 1 else max(up, key=count, default=n) for up in parents]
    size = [1] * (n + 1)
    for node in reversed(order):
        size[main[node]] += size[node]
    first = int(main.count(n) > 1)
    place, free = [0] * (n + 1), [0] * n + [first]
    for node in order:
        place[node] = free[main[node]]
        free[main[node]] += size[node]
        free[node] = place[node] + 1

    places = np.array(place, dtype=np.intp)
    nodes = np.array([n] * first + np.argsort(places[:n]).tolist())
    parent = places[np.array([*main, n])[nodes]]
    ancestors.append(())
    lists = [ancestors[node] for node in nodes.tolist()]
    tree = Tree(
        first,
        parent,
        np.array(size, dtype=np.intp)[nodes],
        _starts(np.bincount(parent[1:], minlength=len(nodes))),
        1 + np.argsort(parent[1:], kind="stable"),
        _starts(list(map(len, lists))),
        places[np.fromiter(chain.from_iterable(lists), np.intp)],
    )
    return tree, places[:n]


def _starts(counts: Any) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.intp)


def _parents_first(names: list[Hashable], parents: list[list[int]]) -> list[int]:
    children: list[list[int]] = [[] for _ in names]
    for child, above in enumerate(parents):
        for parent in above:
            children[parent].append(child)
    waiting = list(map(len, parents))
    order = [node for node, count in enumerate(waiting) if not count]
    for node in order:
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    if len(order) < len(names):
        _name_cycle(names, parents)
    return order


def _name_cycle(names: list[Hashable], parents: list[list[int]]) -> None:
    try:
        TopologicalSorter(dict(enumerate(parents))).prepare()
    except CycleError as error:
        cycle = [repr(names[node]) for node in reversed(error.args[1])]
        if len(cycle) > _MOST_NAMED:
            cycle[_MOST_NAMED - 2 : -1] = [f"({len(cycle) - _MOST_NAMED + 1} more)"]
        raise ValueError(
            f"the edges hold a cycle, from child to parent: {' -> '.join(cycle)}. No node can be "
            "its own ancestor; remove one of these edges"
        ) from None


def _close(order: list[int], parents: list[list[int]]) -> list[tuple[int, ...]]:
    """Return every node's ancestors."""

    def check(n_pairs: int) -> None:
        job = f"a hierarchy with at least {n_pairs:,} (node, ancestor) pairs"
        check_memory(n_pairs * _BYTES_PER_PAIR, job, "embed a shallower part of it")

    depth = [0] * len(order)
    for node in order:
        for parent in parents[node]:
            if depth[parent] >= depth[node]:
                depth[node] = depth[parent] + 1
    allowed, total = sum(depth), 0
    check(allowed)
    ancestors: list[tuple[int, ...]] = [()] * len(order)
    for node in order:
        above = parents[node]
        if len(above) == 1:
            ancestors[node] = (above[0], *ancestors[above[0]])
        else:
            ancestors[node] = tuple(set(above).union(*(ancestors[one] for one in above)))
        total += len(ancestors[node])
        if total > allowed:
            check(total)
            allowed = total + total // 8
    return ancestors
