"""The two factors of a factorisation."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from divergia._core.arrays import Array, Floats, is_labelled
from divergia._core.validation import (
    as_count,
    as_floats,
    check_memory,
    check_nonnegative,
    refuse_where,
)
from divergia.plot.style import (
    INK,
    LITERAL,
    MASS,
    SERIES,
    check_drawable,
    new_figure,
    shortened,
    styled_axes,
)

_MOST_PANELS, _MOST_BARS, _MOST_ROW_LABELS, _MOST_BANDS = 24, 10, 30, 600


def factors(
    codes: Array,
    components: Array,
    *,
    shape: tuple[int, int] | None = None,
    title: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Show each row's shares of the components, beside the 24 components that matter most.

    A component is drawn as a matrix if it is one, as a picture if `shape` is given, and otherwise
    by its ten largest features. DataFrames supply the labels. A `figure` given is resized to fit.
    """
    weights, parts = _checked(codes, components, shape)
    amounts = weights * parts.sum(axis=1) if parts.ndim == 2 else weights
    shown = np.sort(np.argsort(-amounts.sum(axis=0), kind="stable")[:_MOST_PANELS])
    across = min(len(shown), 2 if len(shown) <= 4 else 3 if len(shown) <= 9 else 4)
    down = -(-len(shown) // across)
    figure = new_figure() if figure is None else figure
    figure.set_size_inches(4 + 2.2 * across, max(4.0, 0.5 + 1.9 * down))
    halves = figure.add_gridspec(1, 2, width_ratios=[4, 2.2 * across])
    left, right = (figure.add_subfigure(halves[k]) for k in range(2))
    _draw_shares(left.add_subplot(), amounts, codes.index if is_labelled(codes) else None)
    names = components.columns if is_labelled(components) else np.arange(1, parts.shape[1] + 1)
    for place, k in enumerate(shown, start=1):
        heading = f"{k + 1}: {amounts[:, k].sum() / (amounts.sum() or 1):.0%}"
        ax = styled_axes(right.add_subplot(down, across, place), heading)
        if parts.ndim == 3:
            scales = np.sqrt(parts[k].diagonal())
            ax.imshow(parts[k] / scales / scales[:, None], cmap="RdBu", vmin=-1, vmax=1)
        elif shape is not None:
            ax.imshow(parts[k].reshape(shape), cmap=MASS, vmin=0)
        else:
            top = np.argsort(-parts[k], kind="stable")[:_MOST_BARS][::-1]
            ax.barh(range(len(top)), parts[k, top] / (parts[k].sum() or 1), color=SERIES[0])
            ax.set_yticks(range(len(top)), shortened(names[top], 16), fontsize=8, **LITERAL)
            ax.xaxis.set_major_locator(MaxNLocator(3))
            continue
        ax.set(xticks=[], yticks=[])
    if title:
        figure.suptitle(title, x=0.01, ha="left", color=INK, **LITERAL)
    return figure


def _checked(codes: Array, components: Array, shape: Array) -> tuple[Floats, Floats]:
    weights, parts = as_floats(codes, "codes"), as_floats(components, "components")
    fit = weights.ndim == 2 and parts.ndim in (2, 3) and weights.shape[1] == len(parts)
    if not (fit and weights.size and parts.size):
        raise ValueError(f"codes {weights.shape} and components {parts.shape} do not fit together")
    check_memory(32 * weights.size + 8 * parts.size, "drawing the factors", "draw fewer rows")
    for name, factor in (("codes", weights), ("components", parts)):
        check_drawable(factor, name)
        if factor.ndim == 2:
            check_nonnegative(factor, name)
    if parts.ndim == 3:
        if parts.shape[1] != parts.shape[2]:
            raise ValueError(f"components must be square matrices, got shape {parts.shape}")
        faulty = np.eye(parts.shape[1], dtype=bool) & (parts <= 0)
        refuse_where(faulty, parts, "components", "must have positive diagonals")
    if shape is not None:
        sides = [as_count(side, "shape") for side in np.ravel(shape).tolist()]
        if len(sides) != 2 or sides[0] * sides[1] != parts[0].size:
            raise ValueError(f"shape is {shape}, but a component has {parts[0].size} features")
    return weights, parts


def _draw_shares(ax: Array, amounts: Floats, labels: Array) -> None:
    totals = amounts.sum(axis=1, keepdims=True)
    shares = amounts / np.where(totals > 0, totals, 1.0)
    order = np.lexsort((-shares.max(axis=1), shares.argmax(axis=1)))
    count, rank = shares.shape
    cuts = np.linspace(0, count, min(count, _MOST_BANDS) + 1).round().astype(int)
    bands = np.add.reduceat(shares[order], cuts[:-1]) / np.diff(cuts)[:, None]
    box = (0.5, rank + 0.5, count - 0.5, -0.5)
    image = ax.imshow(
        bands, cmap=MASS, vmin=0, vmax=1, aspect="auto", extent=box, interpolation="nearest"
    )
    styled_axes(ax, f"Shares of {count:,} rows").set(xlabel="component", yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if labels is not None and count <= _MOST_ROW_LABELS:
        ax.set_yticks(range(count), shortened(labels[order], 20), **LITERAL)
    ax.figure.colorbar(image, ax=ax, shrink=0.5).outline.set_visible(False)
