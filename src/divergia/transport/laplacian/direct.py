"""Dense elimination of a Laplacian.

Each pivot is the sum of its row's weights, never a difference (Grassmann, Taksar and Heyman 1985),
so weights that span hundreds of orders lose nothing.
"""

import numpy as np

from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import lean_kernel

_ENTRIES_AT_ONCE = 1 << 17


def link_columns(
    start: int, stop: int, first: int, weights: Floats, links: Floats, inverse: Floats, todo: Mask
) -> None:
    """A pass that adds up W' diag(inverse) W, the graph left by eliminating the rows."""
    n, m = len(inverse) // len(links), weights.shape[1]
    if len(links) == 1:
        height = max(_ENTRIES_AT_ONCE // m, m // 8)
        for low in range(start, stop, height):
            high = min(low + height, stop)
            block = weights[low - first : high - first]
            links[0] += block.T @ (block * inverse[low:high, None])
        return
    chosen = start // n + np.flatnonzero(todo[start // n : stop // n])
    count = max(1, _ENTRIES_AT_ONCE // (n * m))
    for low in range(0, len(chosen), count):
        some = chosen[low : low + count]
        block = weights.reshape(-1, n, m)[some]
        links[some] = block.mT @ (block * inverse.reshape(-1, n, 1)[some])


@lean_kernel
def solve_links(
    start: int, stop: int, links: Floats, grounds: Floats, sides: Floats, todo: Mask
) -> None:
    """Overwrite `sides` (B, k, m) by their solutions. `links` and `grounds` are used up."""
    m = links.shape[1]
    for problem in range(start, stop):
        if not todo[problem]:
            continue
        link, ground, side = links[problem], grounds[problem], sides[problem]
        for j in range(m):
            # Below the diagonal, row j takes the share of it that each earlier node passes on.
            shares, passed = link[j, :j], ground[j]
            for k in range(j):
                shares[k] = link[k, j] * link[k, k]
                passed += shares[k] * ground[k]
            for index in range(len(side)):
                carried, earlier = side[index, j], side[index, :j]
                for k in range(j):
                    carried += shares[k] * earlier[k]
                side[index, j] = carried
            onward = link[j, j + 1 :]
            for k in range(0, j - 3, 4):
                c0, c1, c2, c3 = shares[k], shares[k + 1], shares[k + 2], shares[k + 3]
                if c0 + c1 + c2 + c3 > 1e-200:
                    x0, x1 = link[k, j + 1 :], link[k + 1, j + 1 :]
                    x2, x3 = link[k + 2, j + 1 :], link[k + 3, j + 1 :]
                    for end in range(len(onward)):
                        onward[end] += c0 * x0[end] + c1 * x1[end] + c2 * x2[end] + c3 * x3[end]
            for k in range(j & -4, j):
                c0, x0 = shares[k], link[k, j + 1 :]
                for end in range(len(onward)):
                    onward[end] += c0 * x0[end]
            pivot = ground[j] = passed
            for end in range(len(onward)):
                pivot += onward[end]
            link[j, j] = 1.0 / pivot if pivot > 1e-300 else 0.0
        for index in range(len(side)):
            for j in range(m - 1, -1, -1):
                total, onward, known = side[index, j], link[j, j + 1 :], side[index, j + 1 :]
                for end in range(len(onward)):
                    total += onward[end] * known[end]
                side[index, j] = total * link[j, j]
