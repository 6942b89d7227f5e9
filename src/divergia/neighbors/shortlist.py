"""For each query, the rows with the smallest lower bounds, kept in a heap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula


class Shortlist(NamedTuple):
    """Two arrays of shape (queries, length), with each query's largest bound first.

    So bounds[:, 0] is a lower bound for every row that is not listed. Places that no row has taken
    come first, and hold the query's limit and a negative row. While a list is being filled, its
    first place counts them so.
    """

    bounds: Floats
    rows: Indices

    @classmethod
    def blank(cls, limits: Floats, length: int) -> "Shortlist":
        """Start lists that admit only bounds below `limits`."""
        shape = (len(limits), length)
        bounds, rows = np.empty(shape), np.empty(shape, np.intp)
        bounds[:], rows[:] = limits[:, None], -length
        return cls(bounds, rows)


def merged(parts: Sequence[Shortlist]) -> Shortlist:
    """Reduce the shortlists of several blocks of rows to one of the same length."""
    if len(parts) == 1:
        return parts[0]
    bounds, rows = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    kept = np.argsort(bounds, axis=1)[:, parts[0].rows.shape[1] - 1 :: -1]
    queries = np.arange(len(kept))[:, None]
    return Shortlist(bounds[queries, kept], rows[queries, kept])


@formula
def admit(bounds: Floats, rows: Indices, j: int, bound: float, row: int) -> None:
    """Put a row in a free place, or in that of the one with query j's largest bound."""
    place, length = 0, bounds.shape[1]
    if rows[j, 0] < 0:
        # Free places are taken from the last, where a row has little way to sink.
        rows[j, 0] += 1
        place = -rows[j, 0]
    while 2 * place + 1 < length:
        child = 2 * place + 1
        child += bounds[j, min(child + 1, length - 1)] > bounds[j, child]
        if bounds[j, child] <= bound:
            break
        bounds[j, place], rows[j, place] = bounds[j, child], rows[j, child]
        place = child
    bounds[j, place], rows[j, place] = bound, row
