"""Lay a tree out so that every node is nearer to its ancestors than to any other node.

The point x = cos(a) n of the unit ball, with n a unit vector, is nearer than the origin to just
those points of the rim that lie within the angle a of n: its cap. With the root at the origin,
it is enough that each cap hold the node's descendants and nothing else. So caps are packed
inside one another, from the leaves up in the flat, and then wrapped round the sphere.
"""

import heapq
import math

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import kernel, loop
from divergia.embedding.tree import Tree

# Points stay this far from the rim, where 1 - |x|^2 still has four digits.
MARGIN = 1e-12
NARROWEST = math.sqrt(2 * MARGIN)
WIDEST = 1.5
# A cap is this much wider than its contents, and strangers stay this much farther off again.
_CLEARANCE = 1.15
# A small subtree is blown up to this share of its siblings' size, which costs them little.
_FAIR_SHARE = 0.3


def lay_out(tree: Tree, dim: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return each node's direction and the angle of its cap."""
    n = len(tree.parent)
    offset, ratio, need = np.zeros((n, dim - 1)), np.ones(n), np.zeros(n)
    # Chance decides only the order of siblings that are equally large.
    _pack(tree, 1 + 1e-6 * rng.random(n), offset, ratio, need)
    direction, extent = np.zeros((n, dim)), np.empty(n)
    _wrap(tree.parent, offset, ratio, need, direction, extent)
    angle = np.clip(_CLEARANCE * extent, NARROWEST, WIDEST)
    angle[0] = math.pi / 2
    return direction, angle


def to_ball(direction: Floats, angle: Floats) -> Floats:
    """Return the points whose caps these are."""
    points = np.cos(angle)[:, None] * direction
    points[0] = 0.0
    return points


@kernel
def _pack(tree: Tree, jitter: Floats, offset: Floats, ratio: Floats, need: Floats) -> None:
    """Place each node beside its parent, in units of the parent's extent.

    A node's extent is the distance to its farthest descendant. `ratio` is a node's extent over
    its parent's, and `need` the logarithm of its extent over the least one below it.
    """
    n, m = offset.shape
    # Descendants about the top of the subtree packed so far, and the box that strangers avoid.
    point, box = np.zeros((n, m)), np.full((n, m), _CLEARANCE**2)
    power = min(m, 16)
    for node in range(n - 1, -1, -1):
        children = tree.children[tree.child_start[node] : tree.child_start[node + 1]]
        if len(children) == 0:
            continue
        most = volume = extent = 0.0
        for child in children:
            most = max(most, need[child])
        for child in children:
            volume += math.exp(power * (need[child] - most)) / len(children)
        least = _FAIR_SHARE * volume ** (1 / power)
        for child in children:
            ratio[child] = max(math.exp(need[child] - most), least) * jitter[child]
        _arrange(children, ratio, power, box, offset)
        for child in children:
            for below in range(child, child + tree.size[child]):
                square = 0.0
                for axis in range(m):
                    point[below, axis] = ratio[child] * point[below, axis] + offset[child, axis]
                    square += point[below, axis] ** 2
                extent = max(extent, math.sqrt(square))
        for below in range(node + 1, node + tree.size[node]):
            for axis in range(m):
                point[below, axis] /= extent
        for child in children:
            ratio[child] /= extent
            need[node] = max(need[node], need[child] - math.log(ratio[child]))
            for axis in range(m):
                offset[child, axis] /= extent
                reach = abs(offset[child, axis]) + ratio[child] * box[child, axis]
                box[node, axis] = max(box[node, axis], reach)


@loop
def _arrange(children: Indices, size: Floats, power: int, box: Floats, offset: Floats) -> None:
    """Set the children's boxes round the origin: join the two smallest until one is left."""
    k, m = len(children), box.shape[1]
    half, shift = np.zeros((2 * k, m)), np.zeros((2 * k, m))
    volume, group = np.zeros(2 * k), np.zeros(2 * k, np.intp)
    queue = [(size[children[0]] ** power, 0)]
    for item in range(k):
        volume[item] = size[children[item]] ** power
        for axis in range(m):
            half[item, axis] = size[children[item]] * box[children[item], axis]
        if item:
            heapq.heappush(queue, (volume[item], item))
    # An only child is joined to an empty box, so that it too stands clear of its parent.
    if k == 1:
        heapq.heappush(queue, (0.0, 1))
    top = max(k, 2)
    while len(queue) > 1:
        (_, a), (_, b) = heapq.heappop(queue), heapq.heappop(queue)
        thin = 0
        for axis in range(m):
            if half[a, axis] + half[b, axis] < half[a, thin] + half[b, thin]:
                thin = axis
        if not queue:
            # The parent lies on the wall between the last two.
            shift[a, thin], shift[b, thin] = -half[a, thin], half[b, thin]
            group[a] = group[b] = -1
            break
        shift[a, thin], shift[b, thin] = -half[b, thin], half[a, thin]
        for axis in range(m):
            half[top, axis] = max(half[a, axis], half[b, axis])
        half[top, thin] = half[a, thin] + half[b, thin]
        volume[top], group[a], group[b] = volume[a] + volume[b], top, top
        heapq.heappush(queue, (volume[top], top))
        top += 1
    for item in range(top - 1, -1, -1):
        for axis in range(m):
            if group[item] >= 0:
                shift[item, axis] += shift[group[item], axis]
            if item < k:
                offset[children[item], axis] = shift[item, axis]


@kernel
def _wrap(
    parent: Indices, offset: Floats, ratio: Floats, need: Floats, direction: Floats, extent: Floats
) -> None:
    """Follow each offset along the sphere, from the root down."""
    n, m = offset.shape
    direction[0, m] = 1.0
    # A circle can be filled. On a sphere, what nears the far pole is squeezed.
    reach = 0.0
    for node in range(1, n):
        if parent[node] == 0:
            reach = max(reach, math.sqrt(_square(offset, node)) + ratio[node] * _CLEARANCE**2)
    extent[0] = (math.pi if m == 1 else 2.0) / reach
    for node in range(1, n):
        above = parent[node]
        length = math.sqrt(_square(offset, node))
        arc = extent[above] * length
        along = 0.0
        for axis in range(m):
            along += direction[above, axis] * offset[node, axis] / length
        # The offset is turned by the rotation that takes the pole to the parent.
        turn = along / (1.0 + direction[above, m])
        for axis in range(m + 1):
            flat = offset[node, axis] / length if axis < m else -turn
            tangent = flat - turn * direction[above, axis]
            direction[node, axis] = math.cos(arc) * direction[above, axis] + math.sin(arc) * tangent
        norm = math.sqrt(_square(direction, node))
        for axis in range(m + 1):
            direction[node, axis] /= norm
        # A branch too deep for float64 shrinks more slowly than it should, evenly on the way down.
        wanted, left = need[node] - math.log(ratio[node]), math.log(extent[above] / NARROWEST)
        shrink = ratio[node] ** (max(left, 0.0) / wanted if wanted > max(left, 0.0) else 1.0)
        squeeze = 1.0 if m == 1 else math.sin(arc) / arc
        extent[node] = min(extent[above] * shrink * squeeze, 1.0)


@loop
def _square(rows: Floats, row: int) -> float:
    total = 0.0
    for axis in range(rows.shape[1]):
        total += rows[row, axis] ** 2
    return total
