"""The pass that multiplies by a dense Laplacian."""

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import lean_kernel
from divergia.transport.matrices import row_of


def reciprocal(values: Floats) -> Floats:
    """Return 1/values, and 0 for a node with no weight."""
    inverse: Floats = (values > 1e-290) / np.maximum(values, 1e-290)
    return inverse


@lean_kernel
def eliminate_rows(
    start: int,
    stop: int,
    first: int,
    weights: Floats,
    sums: Floats,
    source: Floats,
    inverse: Floats,
    dg: Floats,
    levels: Floats,
    todo: Mask,
) -> None:
    """Set each row's level, which is -df, and add its flows, in one reading of the row."""
    n = len(levels) // len(sums)
    for problem in range(start // n, (stop - 1) // n + 1):
        x, flow = dg[problem], sums[problem, 0]
        for row in range(max(start, problem * n), min(stop, (problem + 1) * n) * todo[problem]):
            weight = row_of(weights, first, row)
            total = 0.0
            for j in range(len(x)):
                total += weight[j] * x[j]
            level = levels[row] = (total - source[row]) * inverse[row]
            for j in range(len(x)):
                flow[j] += weight[j] * (x[j] - level)
