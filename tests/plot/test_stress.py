"""Every figure on awkward input: it shows the numbers given and renders, or says what is wrong."""

import numpy as np
import pytest
from awkward import stress
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from divergia import plot
from divergia.plot import canvas

MASS = np.array([[5.0, 1, 2], [0, 4, 3]])
POINTS = np.array([[1.0, 2], [3, 1]])
RADII = np.array([2.0, 3])
SQUARED = {"divergence": "squared-euclidean"}


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr(canvas, "_STEPS", 24)


def drawn(function, *arguments, **options):
    """Return the figure's axes, after rendering what the numbers decide."""
    figure = Figure((2, 2), dpi=10)
    whole = function in (plot.factors, plot.colour_transfer)
    function(*arguments, **options, **{"figure": figure} if whole else {"ax": figure.add_subplot()})
    ax, renderer = figure.axes[0], FigureCanvasAgg(figure).get_renderer()
    for artist in [*ax.images, *ax.collections]:
        artist.draw(renderer)
    return ax


def pixels(ax):
    return np.ma.filled(ax.images[0].get_array(), np.nan)


def marks(ax, place=-1):
    return np.ma.filled(ax.collections[place].get_offsets(), np.nan)


def shares(table, axis=None):
    assert (table >= 0).all()
    scaled = table / (table.max() or 1)
    return np.nan_to_num(scaled / scaled.sum(axis=axis, keepdims=True))


def test_plan():
    stress(lambda x: pixels(drawn(plot.plan, x)), MASS, assert_array_equal)


def test_coupling():
    def darkness(mass):
        return drawn(plot.coupling, mass, POINTS, MASS.T).collections[0].get_colors()[:, 3]

    stress(darkness, MASS, lambda x, got: assert_allclose(got, 0.6 * (x[x != 0] / x.max())))
    stress(lambda x: marks(drawn(plot.coupling, MASS, x, MASS.T), 1), POINTS, assert_array_equal)
    stress(lambda y: marks(drawn(plot.coupling, MASS, POINTS, y)), MASS.T, assert_array_equal)


def test_flows():
    def widths(table):
        bands = drawn(plot.sankey, table).collections[0].get_paths()
        return [np.ptp(band.vertices[band.vertices[:, 0] == 0, 1]) for band in bands]

    def shades(table):
        return np.asarray(drawn(plot.flow_shares, table).collections[0].get_array()) ** 2

    stress(widths, MASS, lambda x, got: assert_allclose(got, shares(x)[x != 0]))
    stress(shades, MASS, lambda x, got: assert_allclose(got, shares(x, 1)))


def test_factors():
    def check(codes, components, got):
        assert (components >= 0).all()
        truth = shares(shares(codes) * shares(components).sum(axis=1), 1)
        assert_allclose(np.sort(got, axis=0), np.sort(truth, axis=0))

    def bands(codes, components):
        return pixels(drawn(plot.factors, codes, components, shape=(1, 3)))

    stress(lambda x: bands(x, MASS), POINTS, lambda x, got: check(x, MASS, got))
    stress(lambda x: bands(POINTS, x), MASS, lambda x, got: check(POINTS, x, got))


def test_photographs():
    def check(image, got):
        assert 0 <= image.min() <= image.max() <= 1
        assert_allclose(got, image)

    good = np.linspace(0.1, 0.9, 18).reshape(2, 3, 3)
    stress(lambda x: pixels(drawn(plot.colour_transfer, x, good, {"a": good})), good, check)
    for name, images in (("target", [good[0, 0], {"a": good}]), ("recoloured", [good, [good]])):
        with pytest.raises(ValueError, match=name):
            plot.colour_transfer(good, *images)


@pytest.mark.parametrize(
    ("function", "others", "place"),
    [(plot.balls, [RADII], -1), (plot.voronoi, [], -1), (plot.centroids, [], 0)],
)
def test_points_in_the_plane(function, others, place):
    stress(lambda x: marks(drawn(function, x, *others, **SQUARED), place), POINTS, assert_allclose)


def test_radii_and_limits():
    def view(radii=RADII, limits=None):
        ax = drawn(plot.balls, POINTS, radii, limits=limits, **SQUARED)
        return np.array([ax.get_xlim(), ax.get_ylim()])

    def check(radii, box):
        assert ((radii >= 0) & (radii < np.inf)).all()
        assert ((box[:, 0] < POINTS) & (box[:, 1] > POINTS)).all()

    stress(view, RADII, check)
    stress(lambda x: view(limits=x), [[0, 4], [1, 5]], assert_allclose)


def test_intersection():
    def check(centers, stars):
        distances = ((stars[:, None] - centers) ** 2).sum(axis=2)
        assert_allclose(distances, np.broadcast_to(RADII, distances.shape))

    stress(lambda x: marks(drawn(plot.intersection, x, RADII, **SQUARED)), POINTS, check)


def test_lifted():
    def graph(centers):
        return drawn(plot.lifted, centers, RADII, **SQUARED).lines[0].get_xydata()

    def check(centers, curve):
        assert curve[0, 0] < centers.min() <= centers.max() < curve[-1, 0]
        assert_allclose(curve[:, 1], curve[:, 0] ** 2)

    stress(graph, POINTS[:, :1], check)


def test_labels_may_be_an_array():
    ax = drawn(plot.voronoi, POINTS, labels=np.array(["east", "north"]), **SQUARED)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")


def test_what_would_not_fit_is_refused():
    vast = np.broadcast_to(1.0, (10**6, 10**6))
    for function, arguments in ((plot.plan, []), (plot.factors, [vast]), (plot.sankey, [])):
        with pytest.raises(ValueError, match="GB of memory"):
            function(vast, *arguments)
