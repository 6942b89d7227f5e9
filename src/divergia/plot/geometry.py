"""Balls, cells, centroids and intersections, on the triangle and in the plane.

Points of three entries are distributions, and go on the triangle. Points of two go in the plane,
within `limits` = ((left, right), (bottom, top)) if those are given. `labels` name the corners or
the axes.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from divergia._core.arrays import Array, Floats, Mask
from divergia.divergences import Divergence
from divergia.geometry import centroid, intersect_spheres, lift, sphere_to_plane
from divergia.geometry.frame import sided
from divergia.geometry.inputs import as_amounts, as_sided, as_stack
from divergia.plot.canvas import Canvas, canvas_for, drawable
from divergia.plot.style import (
    FAINT,
    INK,
    LITERAL,
    MUTED,
    SERIES,
    check_drawable,
    new_figure,
    styled_axes,
)


def _fields(divergence: Divergence, side: str, grid: Floats, centers: Floats) -> Iterator[Array]:
    """Yield each centre's divergence over a grid, with +inf outside the domain."""
    for center in centers:
        with np.errstate(all="ignore"):
            values = sided(divergence, side, grid, center)
        yield np.where(values >= 0, values, np.inf)


@np.errstate(all="ignore")
def _excess(values: Floats, level: Array) -> Array:
    """Compare `values` with `level`, on a scale from -1 to 1 that contours can take."""
    return np.nan_to_num(1 - 2 / (1 + np.sqrt(values / level)), nan=1.0)


def _canvas_for_balls(
    divergence: Divergence, side: str, centers: Floats, radii: Floats, limits: Array | None
) -> Canvas:
    def covered(grid: Floats) -> Mask:
        fields = zip(_fields(divergence, side, grid, centers), radii, strict=True)
        inside: Mask = np.any([values <= radius for values, radius in fields], axis=0)
        return inside

    return canvas_for(divergence, centers, limits, covered)


def _draw_balls(
    centers: Array, radii: Array, divergence: Divergence, side: str, limits: Array, *frame: Any
) -> tuple[Canvas, Axes]:
    centers = drawable(divergence, centers, "centers")
    radii = as_amounts(radii, len(centers), "radii")
    canvas = _canvas_for_balls(divergence, side, centers, radii, limits)
    ax, fields = canvas.axes(*frame), _fields(divergence, side, canvas.grid, centers)
    for radius, values, colour in zip(radii, fields, cycle(SERIES)):
        if (inside := values < radius).any():
            part, box = canvas.around(inside)
            part.region(ax, _excess(values[box], radius), colour, colour, 0.13)
    canvas.mark(ax, centers, c=[SERIES[k % len(SERIES)] for k in range(len(centers))])
    return canvas, ax


def balls(
    centers: Array,
    radii: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    points: Array | None = None,
    limits: Array | None = None,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the balls D(x : centers[k]) <= radii[k], and any `points` over them."""
    divergence = as_sided(divergence, side)
    shown = None if points is None else drawable(divergence, points, "points")
    if shown is not None and shown.shape[1:] != np.shape(centers)[1:]:
        raise ValueError(f"points have shape {shown.shape}, but centers {np.shape(centers)}")
    canvas, ax = _draw_balls(centers, radii, divergence, side, limits, ax, title, labels)
    if shown is not None:
        canvas.mark(ax, shown, c=MUTED, s=16, zorder=3.5)
    return ax


def intersection(
    centers: Array,
    radii: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    tol: float | None = None,
    limits: Array | None = None,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw spheres, and star the points that `intersect_spheres` finds on all of them."""
    divergence = as_sided(divergence, side)
    canvas, ax = _draw_balls(centers, radii, divergence, side, limits, ax, title, labels)
    on = "simplex" if canvas.triangular else None
    found = intersect_spheres(centers, radii, divergence=divergence, side=side, on=on, tol=tol)
    canvas.mark(ax, found.points, c=INK, marker="*", s=150)
    return ax


def voronoi(
    centers: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    limits: Array | None = None,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour each x by the centre of least D(x : centre), or D(centre : x) on the left."""
    divergence = as_sided(divergence, side)
    centers = drawable(divergence, centers, "centers")
    canvas = canvas_for(divergence, centers, limits)
    ax = canvas.axes(ax, title, labels)
    least = second = np.full(canvas.grid.shape[:-1], np.inf)
    owner = np.full(least.shape, -1)
    for k, values in enumerate(_fields(divergence, side, canvas.grid, centers)):
        owner[values < least] = k
        least, second = np.minimum(least, values), np.minimum(second, np.maximum(least, values))
    for k in np.unique(owner[owner >= 0]):
        part, box = canvas.around(owner == k)
        (values,) = _fields(divergence, side, part.grid, centers[[k]])
        rival = np.where(owner[box] == k, second[box], least[box])
        part.region(ax, _excess(values, rival), SERIES[k % len(SERIES)], "white", 0.3)
    canvas.mark(ax, centers, c=INK)
    return ax


def centroids(
    X: Array,
    weights: Array | None = None,
    *,
    divergence: Divergence | str | Sequence[Divergence | str] | Mapping[str, Divergence | str],
    side: str = "right",
    limits: Array | None = None,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw points and their centroid under each divergence. A mapping's keys go in the legend."""
    chosen = [divergence] if isinstance(divergence, Divergence | str) else divergence
    named = dict(chosen) if isinstance(chosen, Mapping) else {str(one): one for one in chosen}
    if not named:
        raise ValueError("divergence must name at least one divergence")
    first = as_sided(next(iter(named.values())), side)
    points = drawable(first, X, "X")
    on = "simplex" if points.shape[1] == 3 else None
    found = [centroid(X, weights, divergence=one, side=side, on=on) for one in named.values()]
    canvas = canvas_for(first, np.vstack([points, *found]), limits)
    ax = canvas.axes(ax, title, labels)
    canvas.mark(ax, points, c=MUTED, s=16)
    for name, center, colour, marker in zip(named, found, cycle(SERIES), cycle("Ds^vP")):
        canvas.mark(ax, center, c=colour, marker=marker, s=55, label=name)
    for text in ax.legend(frameon=False, fontsize=9).get_texts():
        text.set(**LITERAL)
    return ax


def lifted(
    centers: Array,
    radii: Array,
    *,
    divergence: Divergence | str,
    side: str = "right",
    limits: Array | None = None,
    title: str | None = None,
    ax: Any = None,
) -> Axes:
    """Draw the graph of the generator, and the hyperplane that cuts each sphere out of it.

    Centres have one entry, or two; two need axes with projection="3d". The horizontal axes are
    the coordinates of `lift`, and the spheres' shadows lie on the floor.
    """
    divergence = as_sided(divergence, side)
    centers = as_stack(divergence, centers, "centers")
    if centers.shape[1:] not in ((1,), (2,)):
        raise ValueError(f"centers must have 1 or 2 entries each, got shape {centers.shape}")
    check_drawable(centers, "centers")
    radii, solid = as_amounts(radii, len(centers), "radii"), centers.shape[1] == 2
    if ax is not None and (ax.name == "3d") != solid:
        raise ValueError("ax must have projection='3d' if, and only if, centres have two entries")
    planes = [
        sphere_to_plane(center, radius, divergence=divergence, side=side)
        for center, radius in zip(centers, radii, strict=True)
    ]
    grid = _canvas_for_balls(divergence, side, centers, radii, limits).grid
    if divergence.domain.name == "cone":
        # A chart may be infinite on the boundary.
        grid = np.maximum(grid, 0.01 * centers.min(0))
    u, heights = lift(grid, divergence=divergence, side=side)
    if not 0 < np.ptp(heights) < np.inf:
        raise ValueError("the generator underflows or overflows here; rescale centers and radii")
    floor = heights.min() - 0.35 * np.ptp(heights)
    ax = styled_axes(ax or new_figure().add_subplot(projection="3d" if solid else None), title)
    draw = _lifted_surface if solid else _lifted_curve
    draw(ax, u, heights, [plane(u) for plane in planes], floor)
    axes: Axes = ax
    return axes


def _lifted_curve(ax: Axes, u: Floats, heights: Floats, planes: list[Floats], floor: float) -> None:
    ax.plot(u[:, 0], heights, color=INK, linewidth=1.6)
    for k, (plane, colour) in enumerate(zip(planes, cycle(SERIES))):
        below = heights <= plane
        shadow = floor + 0.04 * (k + 1) * np.ptp(heights)
        ax.plot(u[:, 0], plane, color=colour, linewidth=1.2)
        ax.fill_between(u[:, 0], heights, plane, where=below.tolist(), color=colour, alpha=0.2)
        ax.plot(u[below, 0], np.full(below.sum(), shadow), color=colour, linewidth=4)
    ax.set(ylim=(floor, heights.max()), xlabel="coordinate", ylabel="generator")


def _lifted_surface(
    ax: Any, u: Floats, heights: Floats, planes: list[Floats], floor: float
) -> None:
    from contourpy import contour_generator
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection  # type: ignore[import-untyped]

    x, y = np.moveaxis(u, -1, 0)
    ax.plot_wireframe(x, y, heights, rcount=16, ccount=16, color=MUTED, linewidth=0.4, alpha=0.7)
    for plane, colour in zip(planes, cycle(SERIES)):
        # The plane is affine, so three numbers give its height on the outline.
        fit = np.linalg.lstsq(
            np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)]), plane.ravel()
        )
        outlines: Any = contour_generator(x, y, heights - plane).filled(-np.inf, 0.0)[0]
        for outline in outlines:
            cut = np.column_stack([outline, outline @ fit[0][:2] + fit[0][2]])
            ax.add_collection3d(Poly3DCollection([cut], facecolor=colour, alpha=0.3))
            ax.plot(*cut.T, color=colour, linewidth=1.6)
            ax.plot(*outline.T, floor, color=colour, linewidth=1.1)
    ax.set(zlim=(floor, heights.max()), zlabel="generator")
    ax.view_init(elev=20, azim=-62)
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color((1, 1, 1, 0))
        axis.line.set_color(FAINT)
