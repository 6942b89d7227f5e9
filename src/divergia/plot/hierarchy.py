"""A hierarchy in the Poincare disk."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke

from divergia._core.arrays import Floats, Indices
from divergia._core.validation import as_count, check_choice
from divergia.plot.style import FAINT, INK, LITERAL, MUTED, SERIES, shortened, styled_axes

_ARC_POINTS = 81
# Labels are kept this far apart, across and up, in radii of the disk.
_LABEL_BOX = np.array([0.42, 0.07])
_MOST_AS_VECTORS = 3000


def disk(
    model: Any,
    *,
    radius: str = "poincare",
    labels: int | Iterable[Hashable] = 16,
    ax: Axes | None = None,
    title: str | None = None,
) -> Axes:
    """Draw a `HierarchyEmbedding` fitted in two dimensions, with its edges as geodesics.

    Parameters
    ----------
    radius : "poincare" or "distance"
        The disk's own coordinates, in which all but the top nodes crowd the rim; or the same
        angles with the radius in proportion to the distance from the origin.
    labels : int, or nodes
        The nodes to name, or how many: those with the widest branches that leave room for it.
    """
    check_choice(radius, "radius", ("poincare", "distance"))
    points = getattr(model, "embedding_", None)
    if points is None or points.shape[1] != 2:
        raise ValueError("model must be a HierarchyEmbedding fitted with n_components=2")
    space, (children, parents) = model.manifold_, model.edges_.T
    depth = space.dist(points, np.zeros(2))

    def shown(x: Floats) -> Floats:
        return x if radius == "poincare" else np.asarray(space.log0(x) * 2 / depth.max())

    if isinstance(labels, int | np.integer):
        inner = np.bincount(parents, minlength=len(points)) > 0
        order = np.lexsort((depth, ~inner))
        chosen = _spaced(shown(points), order, as_count(labels, "labels", at_least=0))
        named = [model.nodes_[node] for node in chosen]
    else:
        named = [labels] if isinstance(labels, str) else list(labels)
    places = [shown(model.transform(node)) for node in named]

    ax = styled_axes(ax, title)
    many, thin = len(points) > _MOST_AS_VECTORS, np.clip(12 / len(points) ** 0.5, 0.15, 1.2)
    arcs = shown(_geodesics(space, points[children], points[parents], 13 if many else _ARC_POINTS))
    ax.add_patch(Circle((0, 0), 1 if radius == "poincare" else 1.05, fill=False, color=FAINT))
    ax.add_collection(LineCollection(list(arcs), color=MUTED, lw=thin, alpha=0.6, rasterized=many))
    across, up = shown(points).T
    ax.scatter(across, up, s=16 * thin, color=SERIES[0], lw=0, zorder=3, rasterized=many)
    style = {"ha": "center", "fontsize": 8, "color": INK, "textcoords": "offset points", **LITERAL}
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for text, (x, y) in zip(shortened(named), places, strict=True):
        ax.scatter(x, y, s=14, color=SERIES[1], lw=0, zorder=4)
        ax.annotate(text, (x, y), (0, 4), path_effects=halo, zorder=5, **style)
    ax.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    ax.set_axis_off()
    return ax


def _geodesics(space: Any, starts: Floats, ends: Floats, count: int) -> Floats:
    """Sample each geodesic from its nearer end, since rounding grows along the way."""
    t = np.linspace(0, 0.5, count // 2 + 1)
    first = space.geodesic(starts[:, None], ends[:, None], t)
    second = space.geodesic(ends[:, None], starts[:, None], t[-2::-1])
    return np.concatenate([first, second], axis=1)


def _spaced(points: Floats, order: Indices, most: int) -> list[int]:
    chosen: list[int] = []
    while len(order) and len(chosen) < most:
        chosen.append(int(order[0]))
        order = order[(abs(points[order] - points[order[0]]) > _LABEL_BOX).any(axis=1)]
    return chosen
