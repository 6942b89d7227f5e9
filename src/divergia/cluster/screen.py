"""Rows against centres in float32, with a bound that says when the winner is certain."""

import math
from functools import partial
from typing import Any

import numpy as np

from divergia._core.arrays import Floats, Indices
from divergia._core.compilation import formula, lean_kernel
from divergia._core.scalar import lowest_bit
from divergia._core.threads import map_blocks
from divergia.neighbors.comparison import Points
from divergia.neighbors.lanes import (
    CACHE_LINE,
    HEIGHT,
    WIDTH,
    multiply_tile,
    prefetch,
    two_smallest,
)
from divergia.neighbors.panels import Packer, Singles, Words, aligned, infinite_lanes


class Screen:
    """Packed rows. The packer's lift must be exact. If `relative`, only labels have meaning."""

    def __init__(self, packer: Packer, X: Points, relative: bool = False) -> None:
        self._packer, self._n_rows = packer, len(X)
        self._panels = packer.rows(X, relative=relative)

    def nearest(self, centers: Floats) -> tuple[Indices, Floats]:
        """Return each row's nearest centre, or -1 if that is in doubt, and a lower bound."""
        size = self._panels.slack.size
        labels, bounds = np.empty(size, np.intp), np.empty(size)
        tiles = self._packer.queries(centers)

        def work(*operands: Any) -> None:
            room = aligned((2, WIDTH)), np.empty(WIDTH, np.int32)
            arguments: Any = (*operands, self._panels.slack, tiles.slack, *room, labels, bounds)
            _nearest(*arguments)

        self._map(work, tiles, len(centers))
        return labels[: self._n_rows], bounds[: self._n_rows]

    def bounds(self, centers: Floats) -> Floats:
        """Return lower bounds [centre, row], which are +inf where the divergence is."""
        out = np.empty((len(centers), self._panels.slack.size))
        self._map(partial(_bounds, out=out), self._packer.queries(centers), len(centers))
        return out[:, : self._n_rows]

    def _map(self, work: Any, tiles: Any, count: int) -> None:
        entries, marks = self._panels.entries, self._packer.marks(self._panels, tiles)

        def block(start: int, stop: int) -> None:
            products = aligned((tiles.slack.size, WIDTH))
            work(start, stop, entries, tiles.entries, count, *marks, self._packer.unit, products)

        map_blocks(block, len(entries), 0.01 * entries[0].size * (count + 10))


@formula
def _multiply(
    panels: Singles,
    p: int,
    tiles: Singles,
    count: int,
    row_empties: Words,
    center_empties: Words,
    fatal: Any,
    marked: bool,
    products: Singles,
) -> None:
    # The next panel comes from memory a few levels at a time, while this one is at work.
    depth = panels.shape[1]
    ahead, step = (p + 1) * depth * WIDTH, min(1 + depth * HEIGHT // count, 16) * WIDTH
    for first in range(0, count, HEIGHT):
        for place in range(ahead, ahead + step, CACHE_LINE // 4):
            prefetch(panels, place)
        ahead += step
        multiply_tile(panels, p, tiles, first, products, first)
    for j in range(count if marked else 0):
        lanes = infinite_lanes(row_empties, p, center_empties, j, fatal)
        while lanes:
            products[j, lowest_bit(lanes)] = math.inf
            lanes &= lanes - 1


@lean_kernel
def _nearest(
    start: int,
    stop: int,
    panels: Singles,
    tiles: Singles,
    count: int,
    row_empties: Words,
    center_empties: Words,
    fatal: Any,
    marked: bool,
    unit: float,
    products: Singles,
    row_slack: Singles,
    center_slack: Singles,
    least: Singles,
    places: Any,
    labels: Indices,
    bounds: Floats,
) -> None:
    lengths = panels.shape[1] - 3
    for p in range(start, stop):
        _multiply(panels, p, tiles, count, row_empties, center_empties, fatal, marked, products)
        two_smallest(products, count, least, places)
        for lane in range(WIDTH):
            tile, place = divmod(np.uint32(places[lane]), np.uint32(HEIGHT))
            # The bound was lowered by this much, and rounding may have lowered it as much again.
            slack = row_slack[p, lane] + center_slack[tile, place]
            slack -= panels[p, lengths, lane] * tiles[tile, lengths, place]
            certain = least[0, lane] + 2 * slack < least[1, lane]
            labels[p * WIDTH + lane] = places[lane] if certain else -1
            bounds[p * WIDTH + lane] = least[0, lane] * unit


@lean_kernel
def _bounds(
    start: int,
    stop: int,
    panels: Singles,
    tiles: Singles,
    count: int,
    row_empties: Words,
    center_empties: Words,
    fatal: Any,
    marked: bool,
    unit: float,
    products: Singles,
    out: Floats,
) -> None:
    for p in range(start, stop):
        _multiply(panels, p, tiles, count, row_empties, center_empties, fatal, marked, products)
        for j in range(count):
            for lane in range(WIDTH):
                out[j, p * WIDTH + lane] = max(products[j, lane] * unit, 0.0)
