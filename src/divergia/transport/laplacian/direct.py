"""Dense elimination of a Laplacian.

Each pivot is the sum of its row's weights, never a difference (Grassmann, Taksar and Heyman 1985),
so weights that span hundreds of orders lose nothing.
"""

from divergia._core.arrays import Floats, Mask
from divergia._core.compilation import kernel
from divergia.transport.matrices import row_of


@kernel
def link_columns(
    start: int, stop: int, first: int, weights: Floats, links: Floats, inverse: Floats, todo: Mask
) -> None:
    """Add up the upper triangle of W' diag(inverse) W, the graph left by eliminating the rows."""
    n, m = len(inverse) // len(links), weights.shape[1]
    row = start
    while row < stop:
        problem = row // n
        # Four rows at a time quarter the traffic to `links`. Past the end, repeat the last at 0.
        count = min(4, stop - row, (problem + 1) * n - row)
        if todo[problem]:
            second, third, last = row + min(1, count - 1), row + min(2, count - 1), row + count - 1
            w0, w1 = row_of(weights, first, row), row_of(weights, first, second)
            w2, w3 = row_of(weights, first, third), row_of(weights, first, last)
            for j in range(m - 1):
                c0, c1 = w0[j] * inverse[row], w1[j] * inverse[second] * (count > 1)
                c2, c3 = w2[j] * inverse[third] * (count > 2), w3[j] * inverse[last] * (count > 3)
                if c0 + c1 + c2 + c3 > 0:
                    # Starting on a multiple of 8 spares short loops their scalar remainder.
                    low = (j + 1) & -8
                    out = links[problem, j, low:]
                    x0, x1, x2, x3 = w0[low:], w1[low:], w2[low:], w3[low:]
                    for k in range(m - low):
                        out[k] += c0 * x0[k] + c1 * x1[k] + c2 * x2[k] + c3 * x3[k]
        row += count


@kernel
def solve_links(
    start: int, stop: int, links: Floats, grounds: Floats, sides: Floats, todo: Mask
) -> None:
    """Overwrite `sides` (B, k, m) by their solutions. `links` and `grounds` are used up."""
    m = links.shape[1]
    for problem in range(start, stop):
        link, ground, side = links[problem], grounds[problem], sides[problem]
        for j in range(m if todo[problem] else 0):
            onward = link[j, j + 1 :]
            pivot = ground[j]
            for k in range(len(onward)):
                pivot += onward[k]
            inverse = 1.0 / pivot if pivot > 1e-300 else 0.0
            link[j, j] = inverse
            for k in range(j + 1, m):
                share = link[j, k] * inverse
                if share > 1e-200:
                    ground[k] += share * ground[j]
                    for index in range(len(side)):
                        side[index, k] += share * side[index, j]
                    low = (k + 1) & -8
                    out, source = link[k, low:], link[j, low:]
                    for column in range(m - low):
                        out[column] += share * source[column]
        for index in range(len(side) if todo[problem] else 0):
            for j in range(m - 1, -1, -1):
                onward, known = link[j, j + 1 :], side[index, j + 1 :]
                total = side[index, j]
                for k in range(len(onward)):
                    total += onward[k] * known[k]
                side[index, j] = total * link[j, j]
