"""A grid over the triangle or a rectangle of the plane, on which divergences are contoured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from divergia._core.arrays import Array, Floats, Mask
from divergia._core.validation import as_floats
from divergia.divergences import Divergence
from divergia.divergences.domains import SIMPLEX
from divergia.geometry.inputs import as_stack
from divergia.plot.style import INK, LITERAL, MUTED, check_drawable, shortened, styled_axes

_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, 0.75**0.5]])
_STEPS = 300


@dataclass(frozen=True)
class Canvas:
    """`grid` holds points of two entries, or distributions of three, along its last axis."""

    grid: Floats

    @property
    def triangular(self) -> bool:
        return bool(self.grid.shape[-1] == 3)

    def place(self, points: Floats) -> Array:
        """Return the x and y at which to draw points."""
        return np.moveaxis(points @ _CORNERS if self.triangular else points, -1, 0)

    def axes(self, ax: Axes | None, title: str | None, labels: Sequence[str] | None) -> Axes:
        """Frame the canvas. `labels` name the corners, or the axes."""
        count = self.grid.shape[-1]
        if labels is not None and len(labels) != count:
            raise ValueError(f"labels must hold {count} names, got {len(labels)}")
        ax, names = styled_axes(ax, title), shortened([""] * count if labels is None else labels)
        if self.triangular:
            ax.fill(*_CORNERS.T, facecolor="none", edgecolor=MUTED, linewidth=1, zorder=3)
            for (x, y), name in zip(_CORNERS, names, strict=True):
                ax.text(x, y + (0.02 if y else -0.05), name, ha="center", color=INK, **LITERAL)
            ax.set(xlim=(-0.08, 1.08), ylim=(-0.08, 0.94), aspect="equal")
            ax.set_axis_off()
            return ax
        x, y = self.place(self.grid)
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
        ax.set_aspect("equal" if 0.25 < np.ptp(x) / np.ptp(y) < 4 else "auto")
        if labels is not None:
            ax.set_xlabel(names[0], **LITERAL)
            ax.set_ylabel(names[1], **LITERAL)
        return ax

    def around(self, inside: Mask) -> tuple["Canvas", tuple[slice, ...]]:
        """Return the least part that holds `inside` with a margin, and where that lies."""
        rows, columns = (np.flatnonzero(inside.any(axis=axis)) for axis in (1, 0))
        box = tuple(slice(max(places[0] - 1, 0), places[-1] + 2) for places in (rows, columns))
        return Canvas(self.grid[box]), box

    def region(self, ax: Axes, excess: Floats, colour: str, edge: str, opacity: float) -> None:
        """Fill and outline the part of the grid where `excess`, between -1 and 1, is negative."""
        x, y = self.place(self.grid)
        ax.contourf(x, y, excess, [-2, 0], colors=[colour], alpha=opacity)
        if excess.min() < 0 < excess.max():
            ax.contour(x, y, excess, [0], colors=[edge], linewidths=1.4)

    def mark(self, ax: Axes, points: Floats, **style: Any) -> None:
        look: dict[str, Any] = {"s": 30, "edgecolors": "white", "linewidths": 0.7, "zorder": 4}
        ax.scatter(*self.place(points), **look | style)


def drawable(divergence: Divergence, points: Array, name: str) -> Floats:
    """Check that points lie in the plane or on the triangle."""
    stack = as_stack(divergence, points, name)
    check_drawable(stack, name)
    if stack.shape[1:] == (3,):
        SIMPLEX.validate(points, name)
    elif stack.shape[1:] != (2,) or divergence.domain == SIMPLEX:
        raise ValueError(
            f"{name} must hold distributions over 3 bins or, if {divergence!r} is defined off the "
            f"simplex, points of the plane; its shape is {stack.shape}"
        )
    return stack


def canvas_for(
    divergence: Divergence,
    points: Floats,
    limits: Array | None,
    wanted: Callable[[Floats], Mask] | None = None,
) -> Canvas:
    """Return the triangle, or a box around `points` and whatever part of a grid is `wanted`."""
    size = points.shape[1]
    if size == 3:
        u, v = np.meshgrid(*[np.linspace(1e-9, 1 - 1e-9, _STEPS)] * 2)
        return Canvas(np.stack([(1 - v) * (1 - u), (1 - v) * u, v], axis=-1))
    if limits is not None:
        box = np.atleast_2d(as_floats(limits, "limits"))
        if box.shape != (size, 2) or not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
            raise ValueError(f"limits must be {size} finite pairs (low, high), got {limits}")
        check_drawable(box, "limits")
        if (np.diff(box) < 1e-12 * abs(box).max(axis=1, keepdims=True) + 1e-200).any():
            raise ValueError(f"limits must lie far enough apart to draw between, got {limits}")
        return Canvas(_grid(box[:, 0], box[:, 1], _STEPS))
    floor = 0.0 if divergence.domain.name == "cone" else -np.inf
    low, high = points.min(0), points.max(0)
    span = np.maximum(high - low, 0.2 * ((high - low).max() or abs(points).max() or 1.0))
    for _ in range(8):
        if wanted is None:
            break
        grid = _grid(np.maximum(low - span, floor), high + span, 80)
        seen = np.vstack([points, grid[wanted(grid)]])
        low, high, reach = seen.min(0), seen.max(0), high - low + 2 * span
        if (high < grid.reshape(-1, size).max(0)).all() and (high - low < 0.9 * reach).all():
            span = np.maximum(high - low, reach / 20) / 2
            break
        span = high - low + span
    return Canvas(_grid(np.maximum(low - span / 5, floor), high + span / 5, _STEPS))


def _grid(low: Floats, high: Floats, steps: int) -> Array:
    return np.stack(np.meshgrid(*np.linspace(low, high, steps).T), axis=-1)
