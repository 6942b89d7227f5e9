"""The answer of every exact route."""

from typing import NamedTuple

from divergia._core.arrays import Floats, Indices


class Vertex(NamedTuple):
    """A plan by its positive entries, at most n + m - 1, and the potentials that certify it.

    Up to rounding, f_i + g_j <= C_ij everywhere, with equality on those entries. `n_iter` counts
    pivots.
    """

    rows: Indices
    columns: Indices
    masses: Floats
    f: Floats
    g: Floats
    n_iter: int
