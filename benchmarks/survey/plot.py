"""Figures, drawn and rendered, beside the few lines of plain Matplotlib that one would write."""

from functools import cache

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import kl_div

from benchmarks.survey import Case
from divergia import intersect_spheres, plot
from divergia.embedding import HierarchyEmbedding

BOX = [(0.01, 3), (0.01, 3)]
GRID = np.stack(np.meshgrid(*np.linspace(*np.transpose(BOX), 300).T), axis=-1)


def rendered(draw):
    def call(*arguments):
        canvas = FigureCanvasAgg(figure := Figure((5, 4), dpi=50))
        draw(figure, *arguments)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    return call


def both_drew(ours, theirs):
    assert min(ours.std(), theirs.std()) > 1


def case(name, make, theirs, tiny, large, *, on="ax", interfaces=(), **options):
    def ours(figure, *arguments):
        place = figure.add_subplot() if on == "ax" else figure
        getattr(plot, name)(*arguments, **{on: place}, **options)

    plain = rendered(lambda figure, *arguments: theirs(figure.add_subplot(), *arguments))
    return Case(
        f"plot.{name}",
        make,
        rendered(ours),
        "Matplotlib",
        plain,
        tiny,
        large,
        both_drew,
        interfaces,
    )


def table(n, rng):
    return (rng.random((int(n**0.5), int(n**0.5) + 1)) ** 8,)


def clouds(n, rng):
    (mass,) = table(n, rng)
    return mass, *(rng.random((size, 2)) for size in mass.shape)


def spheres(n, rng):
    centers = rng.uniform(0.5, 2, (n, 2))
    return centers, kl_div([1.2, 1.3], centers).sum(axis=1)


def centres(n, rng):
    return spheres(n, rng)[:1]


def images(n, rng):
    image = rng.integers(256, size=(int(n**0.5), int(n**0.5), 3), dtype=np.uint8)
    return image, image, {"result": image}


@cache
def tree(n):
    edges = [(node, (node - 1) // 4) for node in range(1, n)]
    return (HierarchyEmbedding(2, max_iter=1, random_state=0).fit(edges),)


def heat_map(ax, mass):
    ax.figure.colorbar(ax.imshow(mass, aspect="auto"))


def lines(ax, mass, x, y):
    rows, columns = np.unravel_index(np.argsort(mass, axis=None)[-8000:], mass.shape)
    ends = np.stack([x[rows], y[columns]], axis=1)
    ax.add_collection(LineCollection(ends, alpha=mass[rows, columns], linewidths=0.7))
    ax.scatter(*x.T, label="source")
    ax.scatter(*y.T, label="target")
    ax.legend(loc="upper left")


def largest(mass):
    return mass[np.ix_(*(np.argsort(-mass.sum(axis=axis))[:12] for axis in (1, 0)))]


def bands(ax, mass):
    mass, x = largest(mass), np.linspace(0, 1, 30)
    starts, ends = mass.cumsum().reshape(mass.shape), mass.T.cumsum().reshape(mass.T.shape).T
    for cell, size in np.ndenumerate(mass):
        top = starts[cell] + (ends - starts)[cell] * x * x * (3 - 2 * x)
        ax.fill_between(x, top - size, top, color=f"C{cell[0]}", alpha=0.45)


def shares(ax, mass):
    parts = largest(mass) / largest(mass).sum(axis=1, keepdims=True)
    ax.imshow(parts)
    for row, column in np.argwhere(parts >= 0.005):
        ax.text(column, row, f"{parts[row, column]:.0%}")


def panels(ax, codes, components):
    heat_map(ax, codes[np.argsort(codes.argmax(axis=1))])
    for place, part in enumerate(components):
        ax.figure.add_subplot(2, 4, 3 + 4 * place).barh(range(10), np.sort(part)[-10:])


def photographs(ax, source, target, recoloured):
    for place, image in enumerate([source, target, *recoloured.values()], 1):
        ax.figure.add_subplot(1, 3, place).imshow(image)


def contours(ax, centers, radii):
    for center, radius in zip(centers, radii, strict=True):
        values = kl_div(GRID, center).sum(axis=-1)
        ax.contourf(*GRID.T, values.T, [0, radius], alpha=0.13)
        ax.contour(*GRID.T, values.T, [radius])
    ax.scatter(*centers.T)


def crossing(ax, centers, radii):
    contours(ax, centers, radii)
    ax.scatter(*intersect_spheres(centers, radii, divergence="kl").points.T)


def cells(ax, centers):
    ax.imshow(kl_div(GRID[..., None, :], centers).sum(axis=-1).argmin(axis=-1), extent=(0, 3, 0, 3))
    ax.scatter(*centers.T)


def mean(ax, points):
    ax.scatter(*points.T, edgecolors="white")
    ax.scatter(*points.mean(axis=0), label="kl")
    ax.legend(loc="upper left")


def chords(ax, centers, radii):
    x = np.linspace(0.01, 3, 300)
    ax.plot(x, graph := x * np.log(x) - x)
    for center, radius in zip(centers[:, 0], radii, strict=True):
        ax.plot(x, line := x * np.log(center) - center + radius)
        ax.fill_between(x, graph, line, where=graph <= line, alpha=0.2)


def straight_edges(ax, model):
    ax.add_collection(LineCollection(model.embedding_[model.edges_]))
    ax.scatter(*model.embedding_.T)
    for node, point in zip(model.nodes_[:16], model.embedding_, strict=False):
        ax.annotate(node, point)


def segments(n, rng):
    return rng.uniform(0.5, 2, (n, 1)), np.full(n, 0.1)


def factorised(n, rng):
    return rng.random((n, 2)), rng.random((2, 40))


KL = {"divergence": "kl"}
CASES = [
    case("plan", table, heat_map, 9, 10**6, interfaces=("frame",)),
    case("coupling", clouds, lines, 9, 2500),
    case("sankey", table, bands, 9, 10**4),
    case("flow_shares", table, shares, 9, 10**4),
    case("factors", factorised, panels, 5, 30_000, on="figure"),
    case("colour_transfer", images, photographs, 100, 10**5, on="figure"),
    case("balls", spheres, contours, 1, 3, limits=BOX, **KL),
    case("intersection", spheres, crossing, 2, 3, limits=BOX, **KL),
    case("voronoi", centres, cells, 2, 6, limits=BOX, **KL),
    case("centroids", centres, mean, 3, 2000, **KL),
    case("lifted", segments, chords, 1, 6, **KL),
    case("disk", lambda n, rng: tree(n), straight_edges, 9, 500),
]
