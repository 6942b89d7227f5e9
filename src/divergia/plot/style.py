"""The look that all figures share. Matplotlib's global settings are left alone."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from divergia._core.arrays import Floats
from divergia._core.validation import refuse_where

INK = "#1f2933"
MUTED = "#6b7785"
FAINT = "#d5dae0"
# The first two are told apart under every common kind of colour blindness.
SERIES = ("#1f6fb2", "#e07b22", "#2a9d78", "#b8477f", "#7a62b3", "#8a6d3b")
MASS = LinearSegmentedColormap.from_list("mass", ["#ffffff", "#a9cfe8", SERIES[0], "#0b2545"])
# Users' labels are text: '$5 to $9' is not a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
DPI = 150
# Matplotlib multiplies coordinates together, and sums of masses must stay finite.
_LARGEST = 1e150


def new_figure(width: float = 7.0, height: float = 5.6, *, shown: bool = True) -> Figure:
    """Open a figure. One not to be `shown` stays out of pyplot, and so needs no display."""
    options: dict[str, Any] = {"figsize": (width, height), "dpi": DPI, "layout": "constrained"}
    if not shown:
        return Figure(**options)
    from matplotlib import pyplot

    return pyplot.figure(**options)


def styled_axes(ax: Axes | None, title: str | None = None) -> Axes:
    """Give `ax`, or the axes of a new figure, a quiet frame and a title."""
    ax = new_figure().add_subplot() if ax is None else ax
    for spine in ax.spines.values():
        spine.set_color(FAINT)
    ax.tick_params(color=FAINT, labelcolor=INK, labelsize=9)
    if title:
        ax.set_title(title, loc="left", color=INK, fontsize=11, **LITERAL)
    return ax


def check_drawable(values: Floats, name: str) -> None:
    """Refuse numbers that Matplotlib would leave out, or overflow on."""
    if values.size and not -_LARGEST <= values.min() <= values.max() <= _LARGEST:
        refuse_where(~(abs(values) <= _LARGEST), values, name, "must be finite, and within 1e150")


def shortened(labels: Iterable[object], most: int = 28) -> list[str]:
    """Cut labels that would crowd out the picture."""
    texts = map(str, labels)
    return [text if len(text) <= most else text[: most - 1] + "\u2026" for text in texts]
