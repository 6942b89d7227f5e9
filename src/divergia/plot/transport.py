"""Pictures of a transport plan."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm, to_rgba
from matplotlib.ticker import MaxNLocator

from divergia._core.arrays import Array, Floats, is_labelled
from divergia._core.validation import as_floats, check_memory, check_nonnegative
from divergia.plot.style import (
    INK,
    LITERAL,
    MASS,
    MUTED,
    SERIES,
    check_drawable,
    shortened,
    styled_axes,
)

_MOST_CELLS = 300
_MOST_TICKS = 30
_MOST_ANNOTATED = 12
_MOST_LINES = 8000


def plan(result: Any, *, ax: Axes | None = None, title: str | None = None) -> Axes:
    """Draw a plan as a heat map, with a square-root colour scale so that small flows show.

    `result` is a transport result, or its plan as an array, tensor or labelled DataFrame. A plan
    with more than 300 rows or columns is summed over blocks, so that no entry is lost between
    pixels.
    """
    table = result if is_labelled(result) else getattr(result, "plan", result)
    mass = _as_plan(table)
    ax = styled_axes(ax, title)
    n_rows, n_columns = mass.shape
    blocks, steps = mass, [-(-size // _MOST_CELLS) for size in mass.shape]
    # Along the rows first, which reads memory in order.
    for axis in (1, 0):
        blocks = np.add.reduceat(blocks, np.arange(0, mass.shape[axis], steps[axis]), axis=axis)
    bottom, right = np.multiply(blocks.shape, steps) - 0.5
    norm = PowerNorm(0.5, 0.0, blocks.max() or 1.0)
    picture = ax.imshow(
        blocks,
        MASS,
        norm,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, right, bottom, -0.5),
    )
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5))
    unit = "mass" if blocks.shape == mass.shape else f"mass per {steps[0]} x {steps[1]} block"
    bar = ax.figure.colorbar(picture, ax=ax, fraction=0.04, pad=0.02)
    bar.set_label(unit, color=MUTED)
    styled_axes(bar.ax)
    label_axis(ax.yaxis, table.index if is_labelled(table) else None, "source")
    label_axis(ax.xaxis, table.columns if is_labelled(table) else None, "target")
    if max(mass.shape) <= _MOST_ANNOTATED:
        for row, column in np.argwhere(mass > 1e-3 * mass.max()):
            value = mass[row, column]
            text = f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"
            colour = "white" if norm(value) > 0.55 else INK
            ax.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
    return ax


def coupling(
    result: Any, x: Array, y: Array, *, ax: Axes | None = None, title: str | None = None
) -> Axes:
    """Draw two clouds in the plane, joined by lines that are darker where more mass moves.

    Only the 8,000 largest entries of the plan are drawn.
    """
    mass = _as_plan(result if is_labelled(result) else getattr(result, "plan", result))
    clouds = {"source": as_floats(x, "x"), "target": as_floats(y, "y")}
    for name, points, size in zip("xy", clouds.values(), mass.shape, strict=True):
        if points.shape != (size, 2):
            raise ValueError(
                f"{name} must have shape {(size, 2)} for this plan, got {points.shape}"
            )
        check_drawable(points, name)
    ax = styled_axes(ax, title)
    filled = np.flatnonzero(mass > 0)
    if len(filled) > _MOST_LINES:
        filled = filled[np.argpartition(mass.ravel()[filled], -_MOST_LINES)[-_MOST_LINES:]]
    rows, columns = np.unravel_index(filled, mass.shape)
    shades = np.tile(to_rgba(INK), (len(rows), 1))
    shades[:, 3] = 0.6 * (mass[rows, columns] / mass.max())
    ends = np.stack([clouds["source"][rows], clouds["target"][columns]], axis=1)
    ax.add_collection(LineCollection(list(ends), colors=shades, linewidths=0.7))
    area = np.clip(3000 / max(mass.shape), 3, 40)
    for (name, points), colour in zip(clouds.items(), SERIES, strict=False):
        ax.scatter(points[:, 0], points[:, 1], area, colour, label=name, linewidths=0, zorder=2)
    if is_labelled(x):
        names = shortened(x.columns)
        ax.set_xlabel(names[0], color=MUTED, **LITERAL)
        ax.set_ylabel(names[1], color=MUTED, **LITERAL)
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelcolor=INK)
    return ax


def _as_plan(table: Array) -> Floats:
    mass = as_floats(table, "plan")
    if mass.ndim != 2 or mass.size == 0:
        raise ValueError(f"plan must be one matrix with entries, got shape {mass.shape}")
    check_memory(3 * mass.size, "drawing the plan", "draw a part of it")
    check_nonnegative(mass, "plan")
    check_drawable(mass, "plan")
    return mass


def label_axis(axis: Axis, labels: Any, role: str) -> None:
    """Title an axis, and tick it with as many of its labels as fit."""
    axis.set_label_text(role, color=MUTED)
    if labels is None:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return
    places = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
    texts = shortened(labels[places])
    crowded = axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > 55
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(places, texts, **LITERAL, **(slant if crowded else {}))
