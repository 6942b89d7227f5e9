"""Users' tables as checked additive scores."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from divergia._core.arrays import Array, Floats
from divergia._core.validation import as_floats, check_memory, refuse_where
from divergia.deformed import log_q

Potentials: TypeAlias = Mapping[Any, Array] | Iterable[tuple[Any, Array]]
# Sums of any number of such scores, and their differences, stay within the range of floats.
LARGEST_SCORE = 1e290
# In a sum, a score this far from 0 begins to round digits off ordinary ones.
COARSE_SCORE = 1e4


class Term(NamedTuple):
    """A table of scores, with the index of the node on each of its axes."""

    scope: tuple[int, ...]
    table: Floats


def as_scores(value: Array, name: str, factors_at: float | None = None) -> Floats:
    """Return scores as they are, or the log_q of factors if q is given. In both, -inf forbids."""
    array = as_floats(value, name)
    check_memory(16.0 * array.size, name, "use fewer nodes or states")
    if factors_at is not None:
        return _factor_scores(array, name, factors_at)
    if not array.max(initial=0.0) <= LARGEST_SCORE:
        rule = f"must hold scores up to {LARGEST_SCORE:g}, or -inf"
        refuse_where(~(array <= LARGEST_SCORE), array, name, rule)
    return array


def _factor_scores(factors: Floats, name: str, q: float) -> Floats:
    if factors.min(initial=1.0) > 0 and factors.max(initial=1.0) < math.inf:
        logs = np.asarray(log_q(factors, q))
        # log_q levels off on one side, so only the other can be out of range.
        if abs(logs.max(initial=0.0) if q < 1 else logs.min(initial=0.0)) <= LARGEST_SCORE:
            return logs
    forbidden = factors == -math.inf
    valid = forbidden | ((factors >= 0) & (factors < math.inf))
    refuse_where(~valid, factors, name, "must hold finite non-negative factors, or -inf")
    logs = np.asarray(log_q(np.where(forbidden, 1.0, factors), q))
    rule = f"must have a log_q within {LARGEST_SCORE:g} of 0 at q = {q:g}"
    refuse_where((factors > 0) & (abs(logs) > LARGEST_SCORE), factors, name, rule)
    return np.where(forbidden, -math.inf, logs)


def as_names(nodes: Any) -> tuple[Hashable, ...]:
    """Return the names that a user gives the nodes."""
    try:
        names = tuple(nodes)
        hash(names)
    except TypeError:
        raise ValueError(f"nodes must be a list of hashable names, got {nodes!r:.200}") from None
    return names


def check_summable(scores: Floats, name: str) -> None:
    """Refuse finite scores so low that a field's sums of them would overflow."""
    if scores.min(initial=0.0) < -LARGEST_SCORE:
        rule = f"must hold no finite score below {-LARGEST_SCORE:g} (use -inf to forbid)"
        refuse_where((scores < -LARGEST_SCORE) & (scores > -math.inf), scores, name, rule)


def chain_scores(unary: Array, pairwise: Array, factors_at: float | None) -> tuple[Floats, Floats]:
    """Return scores of shapes (..., T, K) and (..., T - 1 or 1, K, K)."""
    nodes = as_scores(unary, "unary", factors_at)
    moves = as_scores(pairwise, "pairwise", factors_at)
    if nodes.ndim < 2 or 0 in nodes.shape[-2:]:
        raise ValueError(
            f"unary must have shape (steps, states), with at least one of each, got {nodes.shape}"
        )
    steps, n = nodes.shape[-2:]
    if moves.shape[-2:] != (n, n) or moves.shape[-3:-2] not in [(), (1,), (steps - 1,)]:
        raise ValueError(
            f"pairwise must have shape ({n}, {n}), or ({steps - 1}, {n}, {n}) with a matrix for "
            f"each move, got {moves.shape}; a matrix for each sequence is (batch, 1, {n}, {n})"
        )
    return nodes, moves[None] if moves.ndim == 2 else moves


def read_potentials(
    potentials: Potentials, name: str, factors_at: float | None = None, nodes: Any = None
) -> tuple[tuple[Hashable, ...], list[int], list[Term]]:
    """Return the nodes (as given, or in order of appearance), their sizes, and the terms."""
    try:
        pairs = potentials.items() if isinstance(potentials, Mapping) else potentials
        listed = [(key if isinstance(key, tuple) else (key,), table) for key, table in pairs]
        found = dict.fromkeys(node for scope, _ in listed for node in scope)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must map each tuple of nodes to its table, or list such pairs"
        ) from None
    if not found:
        raise ValueError(f"{name} must name at least one node")
    order = as_names(found if nodes is None else nodes)
    if len(order) != len(found) or set(order) != set(found):
        raise ValueError(f"nodes must list each node of {name} once, got {order!r:.200}")
    index = {node: k for k, node in enumerate(order)}
    sizes, terms = [0] * len(order), []
    for scope, value in listed:
        label = f"{name}[{scope!r}]"
        table = as_scores(value, label, factors_at).copy()
        check_summable(table, label)
        if len(set(scope)) < len(scope):
            raise ValueError(f"{label} names a node twice")
        if table.ndim != len(scope) or table.size == 0:
            raise ValueError(
                f"{label} must have a non-empty axis for each of its {len(scope)} nodes, but has "
                f"shape {table.shape}; one node whose name is a tuple is written (name,)"
            )
        for node, size in zip(scope, table.shape, strict=True):
            if sizes[index[node]] not in (0, size):
                raise ValueError(
                    f"node {node!r} has {size} states in {label}, but {sizes[index[node]]} earlier"
                )
            sizes[index[node]] = size
        table.flags.writeable = False
        terms.append(Term(tuple(index[node] for node in scope), table))
    return order, sizes, terms


def spread(term: Term, axes: tuple[int, ...]) -> Floats:
    """Return the term's table, arranged to broadcast over the nodes in `axes`."""
    places = [axes.index(node) for node in term.scope]
    shape = [1] * len(axes)
    for place, size in zip(places, term.table.shape, strict=True):
        shape[place] = size
    return term.table.transpose(sorted(range(len(places)), key=places.__getitem__)).reshape(shape)
