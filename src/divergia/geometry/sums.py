"""Separable divergences of many points from one centre, with no array of terms in between."""

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, read_only
from divergia._core.compilation import kernel
from divergia._core.threads import map_blocks
from divergia.divergences.kernels import TERM_COST
from divergia.divergences.terms import Term, term_value


def term_sums(term: Term, side: str, points: Floats, center: Floats) -> Floats:
    """Return the sum of `term` for each row of `points`, with the centre on `side`."""
    out = np.empty(len(points))
    operands = term, read_only(points), read_only(center), side == "right", out
    map_blocks(_sum_rows, len(points), len(center) * TERM_COST, *operands)
    return out


@kernel
def _sum_rows(
    start: int, stop: int, term: Term, points: Floats, center: Floats, right: bool, out: Floats
) -> None:
    for i in range(start, stop):
        p, q = (points[i], center) if right else (center, points[i])
        total = 0.0
        for j in range(len(center)):
            total += term_value(term, scalar, p[j], q[j])
        out[i] = total
