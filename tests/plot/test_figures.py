"""Figures show the numbers and labels that they were given."""

import io

import numpy as np
import pandas as pd
import pytest

from divergia import plot
from divergia.plot.style import new_figure


@pytest.fixture
def ax():
    return new_figure(shown=False).add_subplot()


def test_labels_are_drawn_as_they_stand(ax):
    labels = [r"$\notacommand$", "$5 to $9"]
    plot.plan(pd.DataFrame([[0.25, 0], [0.25, 1500]], labels, labels), ax=ax, title=labels[0])
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_yticklabels()] == labels
    assert [text.get_text() for text in ax.texts] == ["1,500"]


def test_a_large_sparse_plan_loses_no_mass(ax):
    plot.plan(np.eye(1001, 700), ax=ax)
    drawn = ax.images[0].get_array()
    assert max(drawn.shape) <= 300
    assert drawn.sum() == 700


def test_coupling_joins_the_points_that_exchange_mass(ax):
    plot.coupling([[0, 1], [0, 0]], [[0, 0], [1, 1]], [[2, 2], [3, 3]], ax=ax)
    assert [line.tolist() for line in ax.collections[0].get_segments()] == [[[0, 0], [3, 3]]]


@pytest.mark.parametrize("plan", [[1.0], [[np.nan]], [[-1.0]], np.empty((0, 2))])
def test_a_bad_plan_is_refused(ax, plan):
    with pytest.raises(ValueError, match="plan must"):
        plot.plan(plan, ax=ax)


@pytest.mark.parametrize("shape", [(20, 30, 3), (90, 10, 3), (2, 200, 4)])
def test_photographs_do_not_overlap(shape):
    image = np.zeros(shape, np.uint8)
    figure = new_figure(shown=False)
    plot.colour_transfer(image, image, {"a": image, "b": image}, credit="c", figure=figure)
    boxes = [ax.get_position() for ax in figure.axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1, 1]
