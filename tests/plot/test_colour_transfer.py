"""Palettes and recolouring, against what can be said in closed form."""

import numpy as np
import pytest

from divergia.transport.colour import palette, recolour, transfer_colours

NOISE = np.random.default_rng(0).integers(40, 200, (60, 80, 3), dtype=np.uint8)


@pytest.mark.parametrize("size", [1, 50, 2000])
def test_a_palette_keeps_the_mean_colour(size):
    colours = palette(NOISE, size)
    assert size / 2 <= len(colours.weights) <= size
    np.testing.assert_allclose(255 * colours.weights @ colours.colours, NOISE.mean(axis=(0, 1)))


def test_transparent_pixels_have_no_say_and_stay_transparent():
    image = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], dtype=np.uint8)
    colours = palette(image)
    assert colours.codes == ["#ff0000"]
    assert recolour(image, colours, colours.colours)[..., 3].tolist() == [[255, 0]]


@pytest.mark.parametrize("shift", [(0, 0, 0), (30, -20, 5)])
def test_a_common_shift_moves_every_pixel_by_it(shift):
    colours = palette(NOISE, 200)
    moved = recolour(NOISE, colours, colours.colours + np.divide(shift, 255))
    np.testing.assert_array_equal(moved, NOISE + np.array(shift))


def test_a_gradient_is_not_cut_into_bands():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (8, 256, 3))
    colours = palette(ramp, 8)
    row = recolour(ramp, colours, colours.colours**2)[0, :, 0].astype(int)
    assert row[128] == pytest.approx(64, abs=4)
    assert np.abs(np.diff(row)).max() <= 3


def test_the_result_has_the_target_s_mean_colour():
    target = NOISE[::-1] // 2 + np.array([100, 0, 40], dtype=np.uint8)
    image = transfer_colours(NOISE, target, n_colours=64).image
    np.testing.assert_allclose(image.mean(axis=(0, 1)), target.mean(axis=(0, 1)), atol=1)


@pytest.mark.parametrize(
    "image", [NOISE / 255, NOISE[..., 0], NOISE[:0], np.zeros((2, 2, 4), "u1")]
)
def test_other_arrays_are_refused(image):
    with pytest.raises(ValueError, match="source"):
        transfer_colours(image, NOISE)
