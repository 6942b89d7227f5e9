"""What the divergence does to classification and clustering, on digits and on textures.

The digits are scikit-learn's (E. Alpaydin and C. Kaynak, UCI). The textures are scikit-image's
brick, grass and gravel (CC0), so this needs scikit-image.
"""

import warnings

import numpy as np
from skimage import data
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from divergia.cluster import KMeans
from divergia.neighbors import KNeighborsClassifier

FOR_HISTOGRAMS = ("squared-euclidean", "kl", "jeffreys", "hellinger", "jensen-shannon")
FOR_MATRICES = ("log-det", "symmetrized:log-det")
PATCH = 16


def patches(image):
    """Cut an image into squares, one a row."""
    side = len(image) // PATCH
    return image.reshape(side, PATCH, side, PATCH).swapaxes(1, 2).reshape(side * side, -1)


def texture_covariances():
    """Return each patch's covariance of brightness and its slopes, and which texture it is of."""
    stacks = []
    for image in (data.brick() / 255, data.grass() / 255, data.gravel() / 255):
        down, across = np.gradient(image)
        slopes = down, across, np.gradient(down, axis=0), np.gradient(across, axis=1)
        features = np.stack([patches(layer) for layer in (image, *map(abs, slopes))], axis=1)
        features -= features.mean(axis=-1, keepdims=True)
        stacks.append(features @ features.mT / PATCH**2)
    return np.concatenate(stacks), np.repeat(range(3), len(stacks[0]))


def compare(title, X, y, divergences):
    print(f"\n{title:<44}5-NN accuracy   k-means, adjusted Rand")
    for divergence in divergences:
        rows = X.reshape(len(X), -1) if divergence == "squared-euclidean" else X
        # With no queries, each row is left out in turn.
        votes = KNeighborsClassifier(divergence=divergence).fit(rows, y).predict(None)
        labels = KMeans(len(set(y)), divergence=divergence, random_state=0).fit_predict(rows)
        print(
            f"  {divergence:<42}{np.mean(votes == y):>13.1%}{adjusted_rand_score(y, labels):>25.2f}"
        )


if __name__ == "__main__":
    # Jeffreys warns that the raw digits do not suit it, which the table shows too.
    warnings.simplefilter("ignore", ConvergenceWarning)
    ink, digits = load_digits(return_X_y=True)
    for title, counts in (
        ("digits, as histograms of ink", ink),
        ("digits, with 1 added to each pixel", ink + 1),
    ):
        compare(title, counts / counts.sum(axis=1, keepdims=True), digits, FOR_HISTOGRAMS)
    compare(
        "textures, as 5 x 5 covariances",
        *texture_covariances(),
        ("squared-euclidean", *FOR_MATRICES),
    )
