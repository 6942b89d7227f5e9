import numpy as np
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose

from divergia import plot
from divergia.divergences import KL
from divergia.geometry import centroid
from divergia.plot.style import new_figure

PLANE, TRIANGLE = np.array([[1, 2], [2, 1.5]]), np.array([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]])


@pytest.fixture
def ax():
    return new_figure(shown=False).add_subplot()


def outlines(ax):
    lines = (one for one in ax.collections if isinstance(one, ContourSet) and not one.filled)
    return [one.get_paths()[0].vertices for one in lines]


def distributions(places):
    top = places[:, 1] / 0.75**0.5
    right = places[:, 0] - top / 2
    return np.column_stack([1 - top - right, right, top])


@pytest.mark.parametrize("divergence", ["kl", "jensen-shannon", "own-burg"], indirect=True)
def test_whole_balls_are_drawn_in_the_plane(divergence, ax):
    plot.balls(PLANE, [0.3, 0.05], divergence=divergence, side="left", points=PLANE, ax=ax)
    for outline, center, radius in zip(outlines(ax), PLANE, [0.3, 0.05], strict=True):
        assert_allclose(divergence(center, outline), radius, 2e-2)
        assert_allclose(outline[0], outline[-1])


def test_stars_lie_on_both_spheres_of_the_triangle(ax):
    plot.intersection(TRIANGLE, [0.06, 0.09], divergence="kl", labels=["$a", "b$", "$^$"], ax=ax)
    stars = distributions(np.array(ax.collections[-1].get_offsets()))
    assert_allclose(KL()(stars[:, None], TRIANGLE), [[0.06, 0.09]] * 2)
    assert_allclose(KL()(distributions(outlines(ax)[0]), TRIANGLE[0]), 0.06, 1e-3)
    ax.figure.draw_without_rendering()


def test_cells_meet_on_the_bisector(ax):
    plot.voronoi(PLANE, divergence="kl", ax=ax)
    assert_allclose(*KL()(outlines(ax)[0], PLANE[:, None]), 1e-3)


def test_centroids_are_marked(ax):
    plot.centroids(PLANE, divergence={"mean": "kl", "both ways": "jeffreys"}, ax=ax)
    assert_allclose(ax.collections[-1].get_offsets(), [centroid(PLANE, divergence="jeffreys")])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["mean", "both ways"]


def test_lifted_cuts_lie_on_the_graph(ax):
    solid = new_figure(shown=False).add_subplot(projection="3d")
    *u, height = plot.lifted(PLANE, [0.3, 0.25], divergence="kl", ax=solid).lines[0].get_data_3d()
    assert_allclose(KL().F(np.transpose(u)), height, atol=1e-3)
    shadow = plot.lifted([[1.0]], [4.0], divergence="sqeuclidean", ax=ax).lines[-1].get_xdata()
    assert_allclose(shadow[[0, -1]], [-1, 3], atol=0.03)


def test_what_cannot_be_drawn(ax):
    with pytest.raises(ValueError, match="3 bins"):
        plot.voronoi(np.ones((2, 4)), divergence="kl", ax=ax)
    with pytest.raises(ValueError, match="sums to 3"):
        plot.voronoi(np.ones((2, 3)), divergence="kl", ax=ax)
    with pytest.raises(ValueError, match="3d"):
        plot.lifted(PLANE, [1, 1], divergence="kl", ax=ax)
