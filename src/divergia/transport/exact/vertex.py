"""The answer of every exact route."""

from typing import NamedTuple

import numpy as np

from divergia._core.arrays import Floats, Indices


class Vertex(NamedTuple):
    """A plan by at most n + m - 1 entries, and the potentials that certify it.

    Up to rounding, f_i + g_j <= C_ij everywhere, with equality on those entries. `n_iter` counts
    pivots.
    """

    rows: Indices
    columns: Indices
    masses: Floats
    f: Floats
    g: Floats
    n_iter: int

    def alone(self) -> "Vertices":
        """Return this vertex as a batch of one."""
        return Vertices._make(np.asarray(field)[None] for field in self)


class Vertices(NamedTuple):
    """A `Vertex` for each problem of a batch, whose entries are padded with masses of 0."""

    rows: Indices
    columns: Indices
    masses: Floats
    f: Floats
    g: Floats
    n_iter: Indices
