"""Passes over rows in memory, by slices short enough to bound the temporaries."""

import math
from collections.abc import Callable
from typing import TypeVar

from divergia._core.threads import map_blocks

T = TypeVar("T")

_ENTRIES = 1 << 20


def slices(start: int, stop: int, point_size: int, multiple: int = 1) -> list[slice]:
    """Cut a range of rows into slices of bounded size, of a length that `multiple` divides."""
    step = multiple * math.ceil(_ENTRIES / point_size / multiple)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def map_slices(work: Callable[[slice], T], parts: list[slice]) -> list[T]:
    """Call `work` on each of `parts`, on all threads."""
    if len(parts) == 1:
        return [work(parts[0])]
    blocks = map_blocks(lambda start, stop: [*map(work, parts[start:stop])], len(parts), 1e6)
    return [result for block in blocks for result in block]
