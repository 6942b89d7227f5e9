"""Improve a layout by Adam on the ranking loss, which draws in the ancestors that it left out.

Riemannian steps would stall, since a step of length 1 turns a node by about the square of its
cap's angle. Here a node turns in units of that angle, both alone and with its whole subtree.
"""

import math
from collections.abc import Iterator

import numpy as np

from divergia._core import scalar
from divergia._core.arrays import Array, Floats, Indices
from divergia._core.compilation import lean_kernel, loop
from divergia.embedding.forces import Forces
from divergia.embedding.layout import NARROWEST, WIDEST, to_ball
from divergia.embedding.tree import Tree
from divergia.optimize.rules import AdamSettings, adam_rate, bias_corrections, blend

_ADAM = AdamSettings(lr=0.2, beta1=0.8, beta2=0.95, eps=0.01)
_FIRST_SHARPNESS, _LAST_SHARPNESS = 3.0, 6.0
_SCOUTING_EPOCHS, _WARMING_EPOCHS = 3, 10
# A subtree turns in a unit between its own cap (0) and its parent's (1).
_TOWARDS_PARENT = 0.7


def descend(
    tree: Tree, forces: Forces, direction: Floats, angle: Floats, n_epochs: int
) -> Iterator[Floats]:
    """Yield the points after each epoch, changing `direction` and `angle` in place."""
    n, dim = direction.shape
    points = to_ball(direction, angle)
    for _ in range(_SCOUTING_EPOCHS):
        forces.gradient(points, _FIRST_SHARPNESS)
    # A row holds a node's turn alone, its turn with its subtree, and the growth of its cap.
    slope, mean, square = np.empty((n, 2 * dim + 1)), np.zeros((n, 2 * dim + 1)), np.zeros((n, 3))
    for epoch in range(n_epochs):
        done = epoch / n_epochs
        sharpness = _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** done
        unit = angle ** (1 - _TOWARDS_PARENT) * np.minimum(angle[tree.parent], 1) ** _TOWARDS_PARENT
        state = (tree.parent, direction, angle, unit, slope)
        slope.fill(0.0)
        _to_caps(*state, forces.gradient(points, sharpness))
        settings = _ADAM._replace(lr=_ADAM.lr * min(1 - done, (epoch + 1) / _WARMING_EPOCHS))
        _step(*state, mean, square, settings, bias_corrections(settings, epoch + 1))
        points = to_ball(direction, angle)
        yield points


@lean_kernel
def _to_caps(
    parent: Indices, direction: Floats, angle: Floats, unit: Floats, slope: Floats, ambient: Floats
) -> None:
    """Turn the ambient gradient into `slope`, from the leaves up."""
    n, dim = direction.shape
    for node in range(n - 1, 0, -1):
        cos, sin = math.cos(angle[node]), math.sin(angle[node])
        outward = subtree_outward = 0.0
        for axis in range(dim):
            outward += ambient[node, axis] * direction[node, axis]
            subtree_outward += slope[node, dim + axis] * direction[node, axis]
        for axis in range(dim):
            alone = cos * (ambient[node, axis] - outward * direction[node, axis])
            together = slope[node, dim + axis] + alone
            slope[parent[node], dim + axis] += together
            together -= subtree_outward * direction[node, axis]
            slope[node, axis], slope[node, dim + axis] = angle[node] * alone, unit[node] * together
        slope[node, 2 * dim] = -angle[node] * (sin * outward + 2 * cos / sin * ambient[node, dim])


@lean_kernel
def _step(
    parent: Indices,
    direction: Floats,
    angle: Floats,
    unit: Floats,
    slope: Floats,
    mean: Floats,
    square: Floats,
    settings: AdamSettings,
    corrections: tuple[float, float],
) -> None:
    """Move every cap, from the root down. `slope` ends as the moves."""
    n, dim = direction.shape
    for axis in range(dim):
        slope[0, dim + axis] = 0.0
    for node in range(1, n):
        move = slope[node]
        for part in range(3):
            place = slice(part * dim, part * dim + dim)
            square[node, part] = _adapt(
                move[place], mean[node][place], square[node, part], settings, corrections
            )
        norm = 0.0
        for axis in range(dim):
            move[dim + axis] = slope[parent[node], dim + axis] + unit[node] * move[dim + axis]
            direction[node, axis] += move[dim + axis] + angle[node] * move[axis]
            norm += direction[node, axis] ** 2
        for axis in range(dim):
            direction[node, axis] /= math.sqrt(norm)
        angle[node] = min(max(angle[node] * math.exp(move[2 * dim]), NARROWEST), WIDEST)


@loop
def _adapt(
    slope: Floats,
    mean: Floats,
    square: float,
    settings: AdamSettings,
    corrections: tuple[float, float],
) -> Array:
    """Replace one factor's gradient by Adam's step, and return its new mean square."""
    length = 0.0
    for k in range(len(slope)):
        length += slope[k] ** 2
    rate, square, _ = adam_rate(scalar, settings, corrections, square, 0.0, length)
    for k in range(len(slope)):
        mean[k] = blend(mean[k], slope[k], settings.beta1)
        slope[k] = -rate * mean[k]
    return square
