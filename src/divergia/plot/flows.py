"""Pictures of flows between two results."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from divergia._core.arrays import Floats
from divergia.flows.pooling import pooled
from divergia.plot.style import INK, LITERAL, MASS, MUTED, SERIES, shortened, styled_axes
from divergia.plot.transport import label_axis

_COLOURS = (*SERIES, "#c9a227", "#3aa6b9", "#c8453b", "#6c8f2f", "#2c3e78", "#d98cb3")
# In heights of the whole electorate.
_GAP, _LINE = 0.012, 0.05


def sankey(flows: Any, *, ax: Axes | None = None, title: str | None = None) -> Axes:
    """Draw each move as a band as wide as its voters, coloured by where they came from.

    `flows` is an estimate or its table. Beyond 12 options a side, the smallest are pooled.
    """
    table = pooled(flows)
    total = table.to_numpy().sum()
    mass = table.to_numpy() / total
    ax = styled_axes(ax, title)
    ax.set_axis_off()
    names = dict.fromkeys(map(str, [*table.index, *table.columns]))
    parties = [name for name in names if not name.startswith("(")]
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(parties)}
    tops, bottom = [], 0.0
    for side, (labels, sizes) in enumerate(
        zip(table.axes, (mass.sum(1), mass.sum(0)), strict=True)
    ):
        # A thin bar gets the room that its label needs.
        slots = np.maximum(sizes + _GAP, _LINE)
        middles = np.cumsum(slots) - slots / 2 - slots.sum() / 2
        tops.append(middles - sizes / 2)
        bottom = max(bottom, slots.sum() / 2)
        shades = [colours.get(str(label), MUTED) for label in labels]
        ax.bar(1.03 * side - 0.015, sizes, 0.03, tops[side], color=shades, linewidth=0)
        for name, size, middle in zip(shortened(labels, 34), sizes, middles, strict=True):
            place: dict[str, Any] = {"ha": ("right", "left")[side], "va": "center", **LITERAL}
            text = f"{name}  {count(size * total)}"
            ax.text(1.1 * side - 0.05, middle, text, color=INK, fontsize=9, **place)
    starts = tops[0][:, None] + np.cumsum(mass, axis=1) - mass
    ends = tops[1] + np.cumsum(mass, axis=0) - mass
    x = np.linspace(0, 1, 30)
    rows, columns = np.nonzero(mass > 1e-4)
    upper = starts[rows, columns, None] + (ends - starts)[rows, columns, None] * x * x * (3 - 2 * x)
    heights = np.hstack([upper, upper[:, ::-1] + mass[rows, columns, None]])
    bands = np.stack(np.broadcast_arrays(np.append(x, x[::-1]), heights), axis=-1)
    shades = [colours.get(str(table.index[row]), MUTED) for row in rows]
    ax.add_collection(PolyCollection(list(bands), facecolors=shades, alpha=0.45, linewidth=0))
    ax.set(xlim=(-0.04, 1.04), ylim=(bottom, -bottom))
    return ax


def flow_shares(flows: Any, *, ax: Axes | None = None, title: str | None = None) -> Axes:
    """Draw a heat map of where each option's voters went, in per cent of its row."""
    table = pooled(flows)
    shares: Floats = table.div(table.sum(axis=1), axis=0).to_numpy()
    ax = styled_axes(ax, title)
    n, m = shares.shape
    # A mesh stays sharp in SVG and PDF, where an image is blurred.
    ax.pcolormesh(np.arange(m + 1) - 0.5, np.arange(n + 1) - 0.5, shares**0.5, cmap=MASS).set_clim(
        0, 1
    )
    ax.set_ylim(n - 0.5, -0.5)
    label_axis(ax.yaxis, table.index, "before")
    label_axis(ax.xaxis, table.columns, "after")
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.3 else INK
        ax.text(column, row, f"{share:.0%}", ha="center", va="center", fontsize=9, color=colour)
    return ax


def count(votes: float) -> str:
    """Spell a number of voters, with decimals only if it is too small to be a count."""
    return f"{votes:,.0f}" if 10 <= votes < 1e15 else f"{votes:.2g}"
