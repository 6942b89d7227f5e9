"""Colour transfer: give one photograph the colours of another by transporting its palette."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from divergia._core.arrays import Array, Floats, to_numpy
from divergia._core.validation import as_count, refuse_chunked
from divergia.transport.clouds import cost_matrix
from divergia.transport.dense import solve
from divergia.transport.result import TransportResult

Pixels: TypeAlias = NDArray[np.uint8]

REG, DIVERGENCE = 0.1, "renyi:0.05"

# Nodes a side of the table through which a colour's shift is interpolated.
_NODES = 52
_CHUNK = 1 << 20


@dataclass(frozen=True, eq=False)
class Palette:
    """Colours in the unit RGB cube, each the mean of the pixels in a cell of side `spacing`."""

    colours: Floats
    weights: Floats
    spacing: float

    @property
    def codes(self) -> list[str]:
        """The colours as '#rrggbb'."""
        return [f"#{bytes(rgb).hex()}" for rgb in np.rint(255 * self.colours).astype(np.uint8)]


@dataclass(frozen=True, eq=False)
class ColourTransfer:
    """A recoloured image, the two palettes, and the transport result that joins them."""

    image: Pixels
    source: Palette
    target: Palette
    transport: TransportResult


def transfer_colours(
    source: Array,
    target: Array,
    *,
    n_colours: int = 2000,
    metric: Any = "sqeuclidean",
    reg: float | None = None,
    divergence: Any = DIVERGENCE,
    **options: Any,
) -> ColourTransfer:
    """Send each colour x_i of `source` to sum_j P_ij y_j / sum_j P_ij, for the optimal plan P.

    The y_j are the colours of `target`. A blurred plan averages many of them, which washes the
    picture out; a sharp one keeps their contrast.

    Parameters
    ----------
    source, target : uint8 arrays of shape (height, width, 3), or 4 with transparency
    n_colours : int
        The most colours in either palette.
    metric, reg, divergence, **options
        As for `cost_matrix` and `solve`, with colours in the unit RGB cube. `reg` is 0.1 unless
        `max_divergence` takes its place.
    """
    source, target = _as_pixels(source, "source"), _as_pixels(target, "target")
    ours, theirs = palette(source, n_colours), palette(target, n_colours)
    cost = cost_matrix(ours.colours, theirs.colours, metric=metric)
    if reg is None:
        reg = REG if options.get("max_divergence") is None else 0.0
    result = solve(cost, ours.weights, theirs.weights, reg=reg, divergence=divergence, **options)
    sent = result.plan.sum(axis=1, keepdims=True)
    # An unbalanced plan may send nothing from a colour, which then stays as it is.
    moved = np.divide(result.plan @ theirs.colours, sent, out=ours.colours.copy(), where=sent > 0)
    return ColourTransfer(recolour(source, ours, moved), ours, theirs, result)


def palette(image: Array, n_colours: int = 2000) -> Palette:
    """Pool an image's pixels on the finest grid found that leaves at most `n_colours` cells in use.

    Weights sum to 1, and count a pixel by its opacity. The mean colour is kept exactly.

    Examples
    --------
    >>> red, blue = (255, 0, 0), (0, 0, 255)
    >>> palette(np.array([[red, red, red, blue]], dtype=np.uint8)).weights
    array([0.75, 0.25])
    """
    n_colours = as_count(n_colours, "n_colours")
    image = _as_pixels(image, "image")
    pixels = image.reshape(-1, image.shape[2])
    # One pass pools pixels four levels a side, so the search below does not depend on their number.
    moments = np.zeros((4, 64**3))
    for start in range(0, len(pixels), _CHUNK):
        chunk = pixels[start : start + _CHUNK]
        opacity = chunk[:, 3] / 255 if chunk.shape[1] == 4 else np.ones(len(chunk))
        cells = np.ravel_multi_index(tuple(chunk[:, :3].T >> 2), (64, 64, 64))
        moments += _pool(cells, [opacity, *(chunk[:, :3].T * (opacity / 255))], 64**3)
    moments = moments[:, moments[0] > 0]
    colours = moments[1:] / moments[0]

    def cells_at(spacing: float) -> Any:
        return np.unique(np.dot([1, 128, 128**2], colours // spacing), return_inverse=True)[1]

    fine, spacing = 1 / 128, 1.01
    for _ in range(12):
        middle = (fine * spacing) ** 0.5
        fine, spacing = (fine, middle) if cells_at(middle).max() < n_colours else (middle, spacing)
    mass, *sums = _pool(cells_at(spacing), moments)
    return Palette(np.transpose(sums) / mass[:, None], mass / mass.sum(), max(spacing, 1 / 64))


def recolour(image: Array, colours: Palette, moved: Floats) -> Pixels:
    """Shift every pixel as the palette colours near it are shifted, to `moved`.

    Replacing a pixel by its palette colour's image would turn gradients into bands. Here the
    shift is a continuous function of colour, and is then smoothed within the picture's edges, so
    the original's grain is kept rather than its compression noise stretched (after Rabin, Delon
    and Gousseau, "Removing artefacts from color and contrast modifications", 2011).
    """
    from PIL import Image, ImageFilter

    image = _as_pixels(image, "image")
    rgb = image[..., :3]
    # Pillow's table runs fastest in red.
    table = _colour_table(colours, moved).transpose(2, 1, 0, 3).astype(np.float32)
    lookup = ImageFilter.Color3DLUT(_NODES, table.ravel())
    mapped = np.asarray(Image.fromarray(rgb).filter(lookup))
    answer: Pixels = image.copy()
    for channel in range(3):
        original = rgb[..., channel].astype(np.float32)
        shift = _smooth_within_edges(mapped[..., channel] - original, original)
        answer[..., channel] = np.clip(np.rint(original + shift), 0, 255)
    return answer


def _as_pixels(image: Array, name: str) -> Pixels:
    refuse_chunked(image, name)
    pixels = to_numpy(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((3,), (4,)) or pixels.size == 0:
        raise ValueError(
            f"{name} must be a uint8 image of shape (height, width, 3 or 4), "
            f"got {pixels.dtype} of shape {pixels.shape}"
        )
    if pixels.shape[2] == 4 and not pixels[..., 3].any():
        raise ValueError(f"{name} is wholly transparent, so it has no colours")
    return pixels


def _pool(cells: Any, quantities: Any, size: int = 0) -> Floats:
    return np.array([np.bincount(cells, quantity, size) for quantity in quantities])


def _colour_table(colours: Palette, moved: Floats) -> Floats:
    """Return where each node of a grid on the RGB cube goes, by kernel regression of the shifts."""
    nodes = np.linspace(0, 1, _NODES)
    # The Gaussian kernel is a product over channels, so its sums are one matrix product.
    red, green, blue = np.exp(
        -(((nodes[:, None] - colours.colours.T[:, None]) / colours.spacing) ** 2)
    )
    terms = np.vstack([(moved - colours.colours).T, np.ones(len(moved))]) * colours.weights
    sums = (red[:, None] * green).reshape(_NODES**2, -1) @ (blue[:, None] * terms).reshape(
        -1, len(moved)
    ).T
    sums = sums.reshape(_NODES, _NODES, _NODES, 4)
    # The kernel underflows only at nodes far from every pixel.
    shifts = np.divide(
        sums[..., :3], sums[..., 3:], out=np.zeros_like(sums[..., :3]), where=sums[..., 3:] > 0
    )
    grid = np.stack(np.meshgrid(nodes, nodes, nodes, indexing="ij"), axis=-1)
    return np.asarray(np.clip(grid + shifts, 0, 1))


def _smooth_within_edges(values: NDArray[Any], guide: NDArray[Any]) -> Any:
    """Fit `values` in each small window by a linear function of `guide`: He's guided filter."""
    from scipy.ndimage import uniform_filter

    side = 1 + 2 * (max(guide.shape) // 160)
    # Variation in the guide of less than about this many levels is grain, not an edge.
    grain = 4.0

    def mean(array: NDArray[Any]) -> Any:
        return uniform_filter(array, side)

    centre, level = mean(guide), mean(values)
    slope = (mean(guide * values) - centre * level) / (mean(guide * guide) - centre**2 + grain**2)
    return mean(slope) * guide + mean(level - slope * centre)
