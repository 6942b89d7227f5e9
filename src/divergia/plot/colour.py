"""Photographs before and after colour transfer."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from divergia._core.arrays import Array, to_numpy
from divergia._core.validation import refuse_chunked, refuse_where
from divergia.plot.style import INK, LITERAL, MUTED, new_figure

_WIDTH = 12.0
# Lengths in inches.
_GAP, _HEADING, _FOOT = 0.1, 0.36, 0.3


def colour_transfer(
    source: Array,
    target: Array,
    recoloured: Mapping[str, Array],
    *,
    credit: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Show two photographs, small, beside each recoloured one under its title.

    `credit` is a line of small print below. A `figure` that is given is resized to fit.
    """
    if not (isinstance(recoloured, Mapping) and recoloured):
        raise ValueError("recoloured must hold at least one image, under its title")
    source, target = _thinned(source, "source"), _thinned(target, "target")
    recoloured = {title: _thinned(image, "recoloured") for title, image in recoloured.items()}
    figure = new_figure() if figure is None else figure
    shape = np.shape(source)
    ratio = float(np.clip(shape[0] / shape[1], 0.4, 1.5))
    # The two small panels and the heading between them are as tall as a large one.
    room = _WIDTH - _GAP * (len(recoloured) + 2)
    large = (room + _HEADING / (2 * ratio)) / (len(recoloured) + 0.5)
    small = room - large * len(recoloured)
    foot = _FOOT if credit else _GAP
    height = foot + large * ratio + _HEADING
    figure.set_layout_engine("none")
    figure.set_size_inches(_WIDTH, height)

    def panel(image: Array, title: str, left: float, bottom: float, side: float) -> None:
        box = (left / _WIDTH, bottom / height, side / _WIDTH, side * ratio / height)
        ax = figure.add_axes(box, anchor="NW")
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set_axis_off()
        colour, size = (INK, 13) if side == large else (MUTED, 11)
        ax.set_title(title, loc="left", color=colour, fontsize=size, pad=5, **LITERAL)

    panel(source, "Photograph", _GAP, foot + small * ratio + _HEADING, small)
    panel(target, "Colours to take", _GAP, foot, small)
    for index, (title, image) in enumerate(recoloured.items()):
        panel(image, title, 2 * _GAP + small + index * (large + _GAP), foot, large)
    if credit:
        figure.text(_GAP / _WIDTH, 0.1 / height, credit, color=MUTED, fontsize=8.5, **LITERAL)
    return figure


def _thinned(image: Array, name: str) -> Array:
    """Check an image, and keep no more pixels than show: Matplotlib copies them as floats."""
    refuse_chunked(image, name)
    try:
        pixels = to_numpy(image)
    except ValueError as error:
        raise ValueError(f"{name} must be an image: {error}") from None
    is_image = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,))
    if not (is_image and pixels.size and pixels.dtype.kind in "iuf"):
        raise ValueError(
            f"{name} must be a grey, RGB or RGBA image, got {pixels.dtype} of shape {pixels.shape}"
        )
    step, white = max(1, max(pixels.shape) // 1500), 1 if pixels.dtype.kind == "f" else 255
    pixels = pixels[::step, ::step]
    refuse_where(~((pixels >= 0) & (pixels <= white)), pixels, name, f"must lie in [0, {white}]")
    return pixels / white if pixels.ndim == 2 else pixels
