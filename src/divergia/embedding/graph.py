"""From (child, parent) pairs as users hold them to numbered nodes and edges."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from divergia._core.arrays import Indices, is_labelled, is_tensor
from divergia._core.validation import check_memory, refuse_chunked

_BYTES_PER_EDGE = 300
# These would unpack, but have no order or are one name.
_NOT_PAIRS = (str, bytes, set, frozenset)
_FLOATS = (float, np.floating)
PARENT_NAME = re.compile(r"parent|hypernym|broader|superclass|ancestor", re.IGNORECASE)
_CHILD_NAME = re.compile(r"child|hyponym|narrower|subclass|descendant", re.IGNORECASE)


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
    refuse_chunked(edges, "edges")
    count = getattr(edges, "shape", ())[:1]
    check_memory(_BYTES_PER_EDGE * sum(count), "reading these edges", "embed a part of them")
    if is_labelled(edges):
        edges = edges.astype(object).where(edges.notna(), None)
        if edges.ndim == 2 and (columns := child_and_parent(list(map(str, edges.columns)))):
            edges = edges.iloc[:, columns]
        edges = edges.to_numpy() if edges.ndim == 2 else edges.items()
    if isinstance(edges, np.ndarray) and edges.dtype.kind == "c":
        raise ValueError("edges must hold names or real numbers, got complex ones")
    if isinstance(edges, np.ndarray) or is_tensor(edges):
        # By columns: a list for each row would keep the garbage collector busy.
        by_columns = edges.ndim == 2 and edges.shape[1] == 2
        edges = zip(*edges.T.tolist(), strict=True) if by_columns else edges.tolist()
    if isinstance(edges, Mapping):
        edges = edges.items()
    if isinstance(edges, str) or not isinstance(edges, Iterable):
        raise ValueError(f"edges must be (child, parent) pairs, got {edges!r}")
    numbers: dict[Hashable, int] = {}
    ends: list[int] = []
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
            ends += below, numbers.setdefault(parent, len(numbers))
    if not ends:
        raise ValueError("edges must hold at least one (child, parent) pair")
    pairs = np.array(ends, dtype=np.intp).reshape(-1, 2)
    _, firsts = np.unique(pairs[:, 0] * len(numbers) + pairs[:, 1], return_index=True)
    return numbers, pairs[np.sort(firsts)]


def _is_missing(name: Hashable) -> bool:
    is_nan = isinstance(name, _FLOATS) and name != name
    return name is None or is_nan or type(name).__name__ == "NAType"
