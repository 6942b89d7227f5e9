"""The gradient of the ranking loss, against rivals that each node keeps searching for.

With q(w) = ((1 - |w|^2)/|u - w|^2)^sharpness, which falls with the distance from u to w, node u
pays the mean over its ancestors a of log(1 + sum_w q(w)/q(a)). The sum runs over u's rivals:
the nearest nodes found so far that are not its ancestors.
"""

import math

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, lean_kernel, loop
from divergia._core.threads import map_blocks
from divergia.embedding.ranking import closeness_weights, squared_gap
from divergia.embedding.tree import Tree

_RIVALS = 12
_GUESSES = 18
_NEGLIGIBLE = 1e-5
# The pull on an ancestor that is farther off than the origin; a misranked one's is up to 1.
_TETHER = 0.02
_TOLERATED_RIVALS = 1


class Forces:
    """Each node's rivals, and the derivatives of its loss in the logarithm of each key.

    The key of w, seen from u, is |u - w|^2/(1 - |w|^2).
    """

    def __init__(self, tree: Tree, rng: np.random.Generator) -> None:
        self._tree, self._rng = tree, rng
        shape = len(tree.parent), _RIVALS
        # Threads read the old lists and write the new, so their timing changes nothing.
        self._rivals, self._earlier = np.full(shape, -1), np.full(shape, -1)
        self._push, self._pull = np.zeros(shape), np.zeros(len(tree.ancestors))

    def gradient(self, points: Floats, sharpness: float) -> Floats:
        """Return the derivatives in each point, then in the logarithm of its 1/(1 - |x|^2)."""
        tree, weight = self._tree, closeness_weights(points)
        self._rivals, self._earlier = self._earlier, self._rivals
        state = (tree, points, weight, self._rivals, self._push, self._pull)
        seed = int(self._rng.integers(2**62))
        map_blocks(_weigh, len(points), 1000, *state, self._earlier, seed, sharpness)
        slope = np.zeros((len(points), points.shape[1] + 1))
        _add_up(tree, points, self._rivals, self._push, self._pull, slope)
        return slope

    def last_ancestors(self, points: Floats) -> Indices:
        """Return each node's farthest ancestor that is not lost among its rivals, or itself."""
        tree, weight, nodes = self._tree, closeness_weights(points), np.arange(len(points))
        _find_last(tree, points, weight, self._rivals, np.empty(_RIVALS), nodes)
        return nodes


@lean_kernel
def _weigh(
    start: int,
    stop: int,
    tree: Tree,
    points: Floats,
    weight: Floats,
    rivals: Indices,
    push: Floats,
    pull: Floats,
    earlier: Indices,
    seed: int,
    sharpness: float,
) -> None:
    for node in range(start, stop):
        low, high = tree.ancestor_start[node], tree.ancestor_start[node + 1]
        if low == high:
            continue
        ancestors, keys, pulls = tree.ancestors[low:high], push[node], pull[low:high]
        _find_rivals(tree, points, weight, node, ancestors, earlier, seed, rivals[node], keys)
        nearest, crowd, total = keys[0], 0.0, 0.0
        if nearest == math.inf:
            # The foot of a chain has no rival, and no loss.
            continue
        for k in range(_RIVALS):
            keys[k] = scalar.exp_bounded(sharpness * scalar.log(nearest / keys[k]))
            crowd += keys[k]
        for k in range(len(pulls)):
            pulls[k] = squared_gap(points, node, ancestors[k]) * weight[ancestors[k]]
        beyond = scalar.log(nearest / squared_gap(points, node, 0))
        for k in range(len(pulls)):
            lead = scalar.log(nearest / pulls[k])
            share = crowd / (crowd + scalar.exp_bounded(sharpness * lead))
            # An ancestor far out of reach must not tear apart what is already right.
            pulls[k] = share / (len(pulls) * (1.0 + scalar.maximum(-lead, 0.0)))
            total += pulls[k]
            # Ranks alone would let a branch wander round the ball, away from its parent.
            strayed = scalar.minimum(scalar.maximum(beyond - lead, 0.0), 1.0)
            pulls[k] += _TETHER * strayed / len(pulls)
        for k in range(_RIVALS):
            keys[k] *= total / crowd


@loop
def _find_rivals(
    tree: Tree,
    points: Floats,
    weight: Floats,
    node: int,
    ancestors: Indices,
    earlier: Indices,
    seed: int,
    found: Indices,
    keys: Floats,
) -> None:
    """Keep the nearest of the node's old rivals, its parent's and some guesses, in order."""
    state = (seed ^ node) * -7046029254386353131
    state ^= state >> 29
    for k in range(_RIVALS):
        found[k], keys[k] = -1, math.inf
    for trial in range(2 * _RIVALS + _GUESSES):
        if trial < _RIVALS:
            other = earlier[node, trial]
        elif trial < 2 * _RIVALS:
            other = earlier[tree.parent[node], trial - _RIVALS]
        else:
            state = state * 6364136223846793005 + 1442695040888963407
            other = _guess(tree, node, ancestors, earlier, found, trial % 6, state)
        if other < tree.first or other == node:
            continue
        if trial >= _RIVALS and _holds(found, other):
            continue
        key = squared_gap(points, node, other) * weight[other]
        if key >= keys[_RIVALS - 1] or (trial >= _RIVALS and _holds(ancestors, other)):
            continue
        k = min(trial, _RIVALS - 1)
        while k and keys[k - 1] > key:
            found[k], keys[k] = found[k - 1], keys[k - 1]
            k -= 1
        found[k], keys[k] = other, key


@formula
def _guess(
    tree: Tree,
    node: int,
    ancestors: Indices,
    earlier: Indices,
    found: Indices,
    kind: int,
    bits: int,
) -> int:
    """Propose a relative of the node or of one of its rivals, or an inner node anywhere."""
    first, second = (bits >> 40) & 0xFFFFFF, (bits >> 16) & 0xFFFFFF
    rival = max(found[first * _RIVALS >> 24], 0)
    if kind == 0:
        return int(tree.parent[rival])
    if kind == 1:
        return int(earlier[rival, second * _RIVALS >> 24])
    if kind == 2:
        return int(tree.parent[first * len(earlier) >> 24])
    above = node if kind == 3 else rival if kind == 4 else ancestors[first * len(ancestors) >> 24]
    low = tree.child_start[above]
    count = tree.child_start[above + 1] - low
    return int(tree.children[low + (second * count >> 24)]) if count else -1


@formula
def _holds(nodes: Indices, node: int) -> bool:
    seen = False
    for k in range(len(nodes)):
        seen |= nodes[k] == node
    return seen


@lean_kernel
def _find_last(
    tree: Tree, points: Floats, weight: Floats, rivals: Indices, keys: Floats, last: Indices
) -> None:
    for node in range(len(points)):
        for k in range(_RIVALS):
            other = rivals[node, k]
            keys[k] = squared_gap(points, node, other) * weight[other] if other >= 0 else math.inf
        farthest = 0.0
        for place in range(tree.ancestor_start[node], tree.ancestor_start[node + 1]):
            other, ahead = tree.ancestors[place], 0
            key = squared_gap(points, node, other) * weight[other]
            for k in range(_RIVALS):
                ahead += keys[k] < key
            if ahead <= _TOLERATED_RIVALS and key > farthest:
                last[node], farthest = other, key


@lean_kernel
def _add_up(
    tree: Tree, points: Floats, rivals: Indices, push: Floats, pull: Floats, slope: Floats
) -> None:
    for node in range(len(points)):
        for place in range(tree.ancestor_start[node], tree.ancestor_start[node + 1]):
            _add_pair(points, node, tree.ancestors[place], pull[place], slope)
        for k in range(_RIVALS):
            if rivals[node, k] >= 0:
                _add_pair(points, node, rivals[node, k], -push[node, k], slope)


@loop
def _add_pair(points: Floats, node: int, other: int, force: float, slope: Floats) -> None:
    if abs(force) > _NEGLIGIBLE:
        dim = points.shape[1]
        scale = 2 * force / squared_gap(points, node, other)
        for axis in range(dim):
            part = scale * (points[node, axis] - points[other, axis])
            slope[node, axis] += part
            slope[other, axis] -= part
        slope[other, dim] += force
