"""SPD descriptors of grey images: covariances of features over blocks or masks.

Images of type uint8 or uint16 are scaled to [0, 1]. `face_descriptor` needs scikit-image.
"""

import numpy as np

from divergia._core.arrays import Array, Floats, to_numpy
from divergia._core.validation import (
    as_count,
    as_number,
    check_finite,
    check_memory,
    refuse_where,
)
from divergia.decomposition.checks import as_nonnegative, as_workable

# Beyond this, sums of squares could overflow.
_LARGEST = 1e100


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
    if mask is None:
        samples = image.reshape(-1, image.shape[2])
    else:
        chosen = as_nonnegative(mask, "mask") > 0
        if chosen.shape != image.shape[:2]:
            raise ValueError(f"mask must have shape {image.shape[:2]}, got {chosen.shape}")
        samples = image.reshape(-1, image.shape[2]).compress(chosen.ravel(), axis=0)
    return _second_moments(samples, centered, ridge)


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
    grey = _grey(image, copies=8)
    padded, planes = np.pad(grey, 1, "edge"), np.empty((5, *grey.shape))
    planes[0] = grey
    for k, (before, after) in enumerate(
        [(padded[1:-1, :-2], padded[1:-1, 2:]), (padded[:-2, 1:-1], padded[2:, 1:-1])]
    ):
        slope, bend = np.subtract(after, before, out=planes[1 + k]), planes[3 + k]
        slope /= 2
        np.subtract(after, grey, out=bend)
        bend += before - grey
    np.abs(planes[1:], out=planes[1:])
    return np.moveaxis(planes, 0, -1)


def texture_descriptors(image: Array, size: int = 32, *, ridge: float = 1e-3) -> Floats:
    """Return the uncentred sum of z z' over each block, plus ridge * I, for `texture_features`."""
    return block_covariances(texture_features(image), size, centered=False, ridge=ridge)


def object_features(image: Array, *, sigma: float = 1.0) -> Floats:
    """Return five features at each pixel.

    Three are the responses to h h' for h = (1, 2, 1), (-1, 0, 1) and (-1, 2, -1). The others are
    the magnitudes of Sobel's gradient and of the Laplacian of a Gaussian of width `sigma`.
    """
    from scipy import ndimage

    grey, sigma = _grey(image, copies=16), as_number(sigma, "sigma", above=0)
    if sigma > max(grey.shape):
        raise ValueError(
            f"sigma must be at most the image's size, {max(grey.shape)}, got {sigma:g}"
        )
    mean, slope, bend = _filters_down(np.pad(grey, 1, "edge"))
    means, slopes = _filters_down(mean.T), _filters_down(slope.T)
    laws = means[0].T, slopes[1].T, _filters_down(bend.T)[2].T
    gradient = np.hypot(means[1], slopes[0]).T / 32**0.5
    laplacian = abs(ndimage.laplace(ndimage.gaussian_filter(grey, sigma, mode="nearest")))
    return np.moveaxis(np.stack([*laws, gradient, laplacian]), 0, -1)


def object_descriptor(image: Array, mask: Array = None, *, ridge: float = 1e-8) -> Floats:
    """Return the covariance of `object_features` over an object's mask, plus ridge * I."""
    return region_covariance(object_features(image), mask, ridge=ridge)


def face_descriptor(image: Array, dim: int = 4, *, ridge: float = 1e-2) -> Floats:
    """Return U U' + ridge * I, where U spans the first principal axes of the SIFT descriptors.

    The matrix is 128 x 128, and does not depend on the basis chosen for the subspace.
    """
    dim, ridge = as_count(dim, "dim"), as_number(ridge, "ridge", above=0)
    # SIFT doubles the image's sides, and keeps a pyramid of blurs and their gradients.
    grey = _grey(image, copies=200)
    try:
        from skimage.feature import SIFT
    except ImportError as error:
        raise ImportError(
            'face_descriptor needs scikit-image: pip install ".[images]" in a clone'
        ) from error
    sift = SIFT()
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
    ridge = as_number(ridge, "ridge", at_least=0)
    check_memory(8 * samples.size // count * depth, "the descriptors", "use fewer features")
    if centered:
        samples = samples - np.ones((1, count)) @ samples / count
    moments: Floats = samples.mT @ samples
    if centered:
        moments /= count - 1
    moments[..., range(depth), range(depth)] += ridge
    return moments


def _feature_image(features: Array) -> Floats:
    image = as_workable(features, "features")
    if image.ndim != 3 or image.size == 0:
        raise ValueError(f"features must have shape (height, width, d), got {image.shape}")
    _check_range(image, "features")
    return image


def _grey(image: Array, copies: int) -> Floats:
    grey = as_workable(image, "image", copies)
    if grey.ndim != 2 or min(grey.shape) < 3:
        raise ValueError(
            f"image must be grey and at least 3 x 3, but its shape is {grey.shape}; "
            "for colour, use skimage.color.rgb2gray"
        )
    _check_range(grey, "image")
    stored = to_numpy(image).dtype
    return grey / np.iinfo(stored).max if stored.kind == "u" and stored.itemsize <= 2 else grey


def _check_range(array: Floats, name: str) -> None:
    if not -_LARGEST <= array.min() <= array.max() <= _LARGEST:
        check_finite(array, name)
        refuse_where(abs(array) > _LARGEST, array, name, f"must be within {_LARGEST:g} of 0")


def _filters_down(padded: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the responses to (1, 2, 1), (-1, 0, 1) and (-1, 2, -1) down each column."""
    ends, middle = padded[:-2] + padded[2:], 2 * padded[1:-1]
    return middle + ends, padded[2:] - padded[:-2], middle - ends
