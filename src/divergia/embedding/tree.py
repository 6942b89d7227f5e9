"""From numbered edges to every node's ancestors and a spanning tree."""

from collections.abc import Hashable
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from divergia._core.arrays import Indices
from divergia._core.compilation import lean_kernel
from divergia._core.validation import check_memory

# A pair of the closure is held in two orders, with the index between them, and beside its force.
_BYTES_PER_PAIR = 32
_MOST_NAMED = 12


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


def span(names: list[Hashable], edges: Indices) -> tuple[Tree, Indices]:
    """Return the hierarchy as a Tree, and the place in it of each of `names`."""
    n, (below, above) = len(names), edges.T
    up, down = _grouped(below, above, n), _grouped(above, below, n)
    order, depth, waiting = np.empty(n, np.intp), np.zeros(n, np.intp), np.diff(up[0])
    first = int(np.count_nonzero(waiting == 0) > 1)
    if _parents_first(*down, waiting, order, depth) < n:
        _name_cycle(names, edges)
    main, start, count, closure = _close(up, order, int(depth.sum()))
    size, places = np.ones(n + 1, np.intp), np.zeros(n + 1, np.intp)
    _number_depth_first(order, main, first, size, places, np.empty_like(places))

    nodes = np.full(n + first, n)
    nodes[places[:n]] = np.arange(n)
    parent, starts = places[main[nodes]], _starts(count[nodes])
    listed = np.repeat(start[nodes] - starts[:-1], count[nodes])
    listed += np.arange(len(listed))
    children = _grouped(parent[1:], np.arange(1, len(nodes)), len(nodes))
    return Tree(first, parent, size[nodes], *children, starts, places[closure[listed]]), places[:n]


def _starts(counts: Any) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.intp)


def _grouped(keys: Indices, values: Indices, n: int) -> tuple[Indices, Indices]:
    """Return where each key's values start, and the values in the order of their keys."""
    return _starts(np.bincount(keys, minlength=n)), values[np.argsort(keys, kind="stable")]


@lean_kernel
def _parents_first(
    child_start: Indices, children: Indices, waiting: Indices, order: Indices, depth: Indices
) -> int:
    """Order the nodes that lie below no cycle, and return their count."""
    done = found = 0
    for node in range(len(order)):
        if not waiting[node]:
            order[found], found = node, found + 1
    while done < found:
        node, done = order[done], done + 1
        for child in children[child_start[node] : child_start[node + 1]]:
            waiting[child] -= 1
            depth[child] = max(depth[child], depth[node] + 1)
            if not waiting[child]:
                order[found], found = child, found + 1
    return found


def _name_cycle(names: list[Hashable], edges: Indices) -> None:
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(names)), ()))
    for child, parent in edges.tolist():
        sorter.add(child, parent)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [repr(names[node]) for node in reversed(error.args[1])]
        if len(cycle) > _MOST_NAMED:
            cycle[_MOST_NAMED - 2 : -1] = [f"({len(cycle) - _MOST_NAMED + 1} more)"]
        raise ValueError(
            f"the edges hold a cycle, from child to parent: {' -> '.join(cycle)}. No node can be "
            "its own ancestor; remove one of these edges"
        ) from None


def _close(up: tuple[Indices, Indices], order: Indices, least: int) -> tuple[Indices, ...]:
    """Return each node's main parent, and the start and count of its ancestors in one list."""
    n, done, closure = len(order), 0, np.empty(0, np.intp)
    main, start, count = np.full(n + 1, n), np.zeros(n + 1, np.intp), np.zeros(n + 1, np.intp)
    while done < n:
        job = f"a hierarchy with at least {least:,} (node, ancestor) pairs"
        check_memory(least * _BYTES_PER_PAIR, job, "embed a shallower part of it")
        closure = np.pad(closure, (0, least + least // 4 + n + 1 - len(closure)))
        done = _list_ancestors(*up, order, done, np.full(n, -1), main, start, count, closure)
        least = len(closure) - n
    return main, start, count, closure


@lean_kernel
def _list_ancestors(
    parent_start: Indices,
    parents: Indices,
    order: Indices,
    done: int,
    seen_by: Indices,
    main: Indices,
    start: Indices,
    count: Indices,
    closure: Indices,
) -> int:
    """Go on from the node at `done` until `closure` may be full, and return how far that was."""
    n = len(order)
    end = start[order[done - 1]] + count[order[done - 1]] if done else 0
    while done < n and end + n <= len(closure):
        node, done = order[done], done + 1
        start[node] = end
        for parent in parents[parent_start[node] : parent_start[node + 1]]:
            # The parent with the most ancestors leaves the fewest for the descent to gather.
            if main[node] == n or count[parent] > count[main[node]]:
                main[node] = parent
            if seen_by[parent] != node:
                seen_by[parent], closure[end], end = node, parent, end + 1
                for other in closure[start[parent] : start[parent] + count[parent]]:
                    if seen_by[other] != node:
                        seen_by[other], closure[end], end = node, other, end + 1
        count[node] = end - start[node]
    return done


@lean_kernel
def _number_depth_first(
    order: Indices, main: Indices, first: int, size: Indices, place: Indices, free: Indices
) -> None:
    for node in order[::-1]:
        size[main[node]] += size[node]
    free[-1] = first
    for node in order:
        place[node] = free[main[node]]
        free[main[node]] += size[node]
        free[node] = place[node] + 1
