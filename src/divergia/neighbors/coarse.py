"""Panels rounded to bytes. A lone query waits on memory, and these let it skip most of the rest."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from divergia._core.compilation import formula, lean_kernel
from divergia._core.threads import map_blocks
from divergia.neighbors.lanes import WIDTH, multiply_one
from divergia.neighbors.panels import Singles, rounding_of


class Coarse(NamedTuple):
    """Each row's vector as whole multiples of a step of its own.

    Attributes
    ----------
    multiples : (panels, size, WIDTH) array
    notes : (panels, 3, WIDTH) array
        The step, a length that covers what rounding to it has lost, and the offset.
    """

    multiples: NDArray[np.int8]
    notes: Singles


def coarsened(panels: Singles) -> Coarse:
    count, size = len(panels), panels.shape[1] - 3
    coarse = Coarse(np.empty((count, size, WIDTH), np.int8), np.zeros((count, 3, WIDTH), "f4"))
    map_blocks(_round, count, size * WIDTH, panels, *coarse)
    return coarse


@lean_kernel
def _round(start: int, stop: int, panels: Singles, multiples: Any, notes: Singles) -> None:
    size = multiples.shape[1]
    for p in range(start, stop):
        steps, lost = notes[p, 0], notes[p, 1]
        for k in range(size):
            for lane in range(WIDTH):
                steps[lane] = max(steps[lane], abs(panels[p, k, lane]))
        for lane in range(WIDTH):
            steps[lane] = max(steps[lane] / 127, 1e-18)
        for k in range(size):
            for lane in range(WIDTH):
                ratio = panels[p, k, lane] / steps[lane]
                multiples[p, k, lane] = np.rint(ratio)
                lost[lane] += (ratio - np.rint(ratio)) ** 2
        for lane in range(WIDTH):
            # This meets the query's length times the rounding.
            error = 1.01 * math.sqrt(lost[lane]) * steps[lane]
            lost[lane] = error / rounding_of(size) + 3 * panels[p, size, lane]
            notes[p, 2, lane] = panels[p, size + 1, lane]


@formula
def coarse_bounds(multiples: Any, notes: Singles, p: int, tiles: Singles, out: Singles) -> None:
    """Set out[0] to lower bounds for the rows of panel p and the first query."""
    multiply_one(multiples, p, tiles, 0, out, 0)
    length, offset = tiles[0, multiples.shape[1], 0], tiles[0, multiples.shape[1] + 2, 0]
    for lane in range(WIDTH):
        product = out[0, lane] * notes[p, 0, lane] + notes[p, 1, lane] * length
        out[0, lane] = product + (notes[p, 2, lane] + offset)
