"""SPD descriptors of grey images: covariances of features over blocks or masks.

Images of type uint8 or uint16 are scaled to [0, 1]. The filters need scikit-image.
"""

from importlib import import_module
from typing import Any

import numpy as np

from divergia._core.arrays import Array, Floats, to_numpy
from divergia._core.validation import as_count, as_floats, as_number, check_finite

_LAWS = ((1, 2, 1), (-1, 0, 1), (-1, 2, -1))


def region_covariance(
    features: Array, mask: Array = None, *, centered: bool = True, ridge: float = 0.0
) -> Floats:
    """Return the covariance of a (height, width, d) feature image over `mask`, plus ridge * I.

    If not `centered`, return the plain sum of z z' over the pixels instead, plus ridge * I.

    Examples
    --------
    >>> region_covariance([[[0.0], [2.0], [9.0]]], [[True, True, False]])
    array([[2.]])
    """
    image = _feature_image(features)
    chosen = np.ones(image.shape[:2], bool) if mask is None else as_floats(mask, "mask") > 0
    if chosen.shape != image.shape[:2]:
        raise ValueError(f"mask must have shape {image.shape[:2]}, got {chosen.shape}")
    return _second_moments(image[chosen], centered, ridge)


def block_covariances(
    features: Array, size: int, *, centered: bool = True, ridge: float = 0.0
) -> Floats:
    """Return `region_covariance` of each whole size x size block, row by row, as (count, d, d)."""
    image, size = _feature_image(features), as_count(size, "size")
    down, across, depth = len(image) // size, image.shape[1] // size, image.shape[2]
    if down * across == 0:
        raise ValueError(f"no block of size {size} fits an image of shape {image.shape[:2]}")
    blocks = image[: down * size, : across * size].reshape(down, size, across, size, depth)
    return _second_moments(blocks.swapaxes(1, 2).reshape(-1, size * size, depth), centered, ridge)


def texture_features(image: Array) -> Floats:
    """Return I, |Ix|, |Iy|, |Ixx| and |Iyy| at each pixel, by central differences."""
    grey = _grey(image)
    kernels = [k for h in ([[-0.5, 0, 0.5]], [[1, -2, 1]]) for k in (h, np.transpose(h))]
    return np.stack([grey, *(abs(_correlate(grey, kernel)) for kernel in kernels)], axis=-1)


def texture_descriptors(image: Array, size: int = 32, *, ridge: float = 1e-3) -> Floats:
    """Return the uncentred sum of z z' over each block, plus ridge * I, for `texture_features`."""
    return block_covariances(texture_features(image), size, centered=False, ridge=ridge)


def object_features(image: Array, *, sigma: float = 1.0) -> Floats:
    """Return five features at each pixel.

    Three are the responses to h h' for h = (1, 2, 1), (-1, 0, 1) and (-1, 2, -1). The others are
    the magnitudes of Sobel's gradient and of the Laplacian of a Gaussian of width `sigma`.
    """
    grey, filters = _grey(image), _skimage("filters")
    smooth = filters.gaussian(grey, sigma=as_number(sigma, "sigma", above=0))
    laws = [_correlate(grey, np.outer(h, h)) for h in _LAWS]
    return np.stack([*laws, filters.sobel(grey), abs(filters.laplace(smooth))], axis=-1)


def object_descriptor(image: Array, mask: Array = None, *, ridge: float = 1e-8) -> Floats:
    """Return the covariance of `object_features` over an object's mask, plus ridge * I."""
    return region_covariance(object_features(image), mask, ridge=ridge)


def face_descriptor(image: Array, dim: int = 4, *, ridge: float = 1e-2) -> Floats:
    """Return U U' + ridge * I, where U spans the first principal axes of the SIFT descriptors.

    The matrix is 128 x 128, and does not depend on the basis chosen for the subspace.
    """
    dim, ridge = as_count(dim, "dim"), as_number(ridge, "ridge", above=0)
    grey, sift = _grey(image), _skimage("feature").SIFT()
    try:
        sift.detect_and_extract(grey)
        vectors = sift.descriptors.astype(float)
    except (RuntimeError, IndexError):
        # These are how scikit-image reports an image with no keypoints, or too small for any.
        vectors = np.zeros((0, 128))
    if dim >= min(vectors.shape):
        raise ValueError(
            f"a subspace with dim={dim} needs more SIFT keypoints, and dimensions, than that, but "
            f"the image gives {len(vectors)} of 128; use a larger or sharper image"
        )
    axes = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False).Vh[:dim]
    return np.asarray(axes.T @ axes + ridge * np.eye(vectors.shape[1]))


def _second_moments(samples: Floats, centered: bool, ridge: float) -> Floats:
    count, depth = samples.shape[-2:]
    if count < 1 + centered:
        raise ValueError(f"a region needs at least {1 + centered} pixels, but has {count}")
    if centered:
        samples = (samples - samples.mean(axis=-2, keepdims=True)) / np.sqrt(count - 1)
    return np.asarray(samples.mT @ samples + as_number(ridge, "ridge", at_least=0) * np.eye(depth))


def _feature_image(features: Array) -> Floats:
    image = as_floats(features, "features")
    if image.ndim != 3:
        raise ValueError(f"features must have shape (height, width, d), got {image.shape}")
    check_finite(image, "features")
    return image


def _grey(image: Array) -> Floats:
    pixels = to_numpy(image)
    if pixels.ndim != 2 or min(pixels.shape) < 3:
        raise ValueError(
            f"image must be grey and at least 3 x 3, but its shape is {pixels.shape}; "
            "for colour, use skimage.color.rgb2gray"
        )
    grey = as_floats(pixels, "image")
    check_finite(grey, "image")
    return grey / np.iinfo(pixels.dtype).max if pixels.dtype in (np.uint8, np.uint16) else grey


def _correlate(grey: Floats, kernel: Array) -> Array:
    return _skimage("filters").correlate_sparse(grey, np.array(kernel, float))


def _skimage(module: str) -> Any:
    try:
        return import_module(f"skimage.{module}")
    except ImportError as error:
        raise ImportError(
            'image features need scikit-image: pip install ".[images]" in a clone'
        ) from error
