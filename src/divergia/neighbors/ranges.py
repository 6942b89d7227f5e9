"""One pass that tells whether all entries lie in a range, with no temporary."""

import math
from typing import Any

from divergia._core.arrays import read_only
from divergia._core.compilation import lean_kernel
from divergia._core.threads import map_blocks


def all_finite_from(points: Any, lowest: float) -> bool:
    """Say whether every entry of a float32 or float64 array is finite and at least `lowest`."""
    return not any(map_blocks(_count_faults, points.size, 0.2, read_only(points).ravel(), lowest))


@lean_kernel
def _count_faults(start: int, stop: int, entries: Any, lowest: float) -> int:
    own, count = entries[start:stop], 0
    for k in range(len(own)):
        count += not ((own[k] >= lowest) & (abs(own[k]) < math.inf))
    return count
