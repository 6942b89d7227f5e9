import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from divergia.decomposition import descriptors


def test_blocks_and_masks_are_covariances():
    features = np.random.default_rng(0).random((9, 13, 3))
    blocks = descriptors.block_covariances(features, 4, ridge=0.5)
    mask = np.zeros((9, 13), np.uint8)
    mask[4:8, :4] = 255
    assert blocks.shape == (6, 3, 3)
    assert_allclose(blocks[3], np.cov(features[mask > 0].T) + 0.5 * np.eye(3))
    assert_allclose(descriptors.region_covariance(features, mask, ridge=0.5), blocks[3])
    with pytest.raises(ValueError, match="has 0"):
        descriptors.region_covariance(features, 0 * mask)


def test_object_features_are_the_filters_of_scikit_image():
    filters = pytest.importorskip("skimage.filters")
    grey = np.random.default_rng(0).random((9, 13))
    kernels = (np.outer(h, h) for h in ((1, 2, 1), (-1, 0, 1), (-1, 2, -1)))
    laws = [filters.correlate_sparse(grey, kernel) for kernel in kernels]
    planes = [*laws, filters.sobel(grey), abs(filters.laplace(filters.gaussian(grey, 1.5)))]
    assert_allclose(descriptors.object_features(grey, sigma=1.5), np.dstack(planes), atol=1e-14)


def test_features_of_polynomial_images():
    y, x = np.mgrid[:16, :16].astype(float)
    features = descriptors.texture_features(x**2 - 3 * y**2)
    assert_allclose(features[5, 7], [-26, 14, 30, 2, 6])
    z = features.reshape(-1, 5)
    assert_allclose(
        descriptors.texture_descriptors(x**2 - 3 * y**2, 16, ridge=2)[0], z.T @ z + 2 * np.eye(5)
    )
    assert_allclose(
        descriptors.object_features(x * y)[8, 8, [0, 1, 2, 4]], [1024, 4, 0, 0], atol=1e-9
    )
    assert descriptors.texture_features(np.full((4, 4), 255, np.uint8)).max() == 1


def test_a_face_is_a_projector_plus_a_ridge():
    face = pytest.importorskip("skimage.data").camera()[60:190:2, 160:290:2]
    spectrum = np.linalg.eigvalsh(descriptors.face_descriptor(face, ridge=0.5))
    assert_allclose(spectrum, [0.5] * 124 + [1.5] * 4)
    with pytest.raises(ValueError, match="keypoints"):
        descriptors.face_descriptor(np.zeros((32, 32)))


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.feature", None)
    with pytest.raises(ImportError, match=r"pip install \"\.\[images\]\""):
        descriptors.face_descriptor(np.ones((4, 4)))
