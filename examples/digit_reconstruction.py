"""Reconstruct 100 digits of each class from 20 atoms, as distributions and as plain vectors.

    python examples/digit_reconstruction.py [--data DIR] [--figure digits.png]

DIR, or DIVERGIA_DATA, holds mnist5k.npz (X, y). Without it, scikit-learn's 8 x 8 digits are used.
A distribution is rebuilt up to its total, so each image's ink is given back to it afterwards.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn import datasets, decomposition

from divergia.decomposition import NMF, DictionaryLearning, sparsity
from divergia.plot.style import MASS, new_figure

ATOMS = 20


def load(folder):
    if folder is None:
        X, y = datasets.load_digits(return_X_y=True)
    else:
        file = np.load(folder / "mnist5k.npz")
        X, y = file["X"], file["y"]
    return np.concatenate([X[y == digit][:100] for digit in range(10)]) / X.max()


def reconstructions(X):
    """Yield each method's name, codes and images."""
    for name, options in {
        "KL dictionary": {},
        "KL dictionary, at most 5 atoms": {"max_nonzero": 5},
        "Hellinger dictionary": {"divergence": "hellinger"},
    }.items():
        model = DictionaryLearning(ATOMS, random_state=0, **options)
        codes = model.fit_transform(X)
        yield name, codes, model.inverse_transform(codes) * X.sum(axis=1, keepdims=True)
    for name, divergence in (("NMF, KL", "kl"), ("NMF, squared error", "squared-euclidean")):
        model = NMF(ATOMS, divergence=divergence, random_state=0)
        codes = model.fit_transform(X)
        yield name, codes * model.components_.sum(axis=1), model.inverse_transform(codes)
    model = decomposition.MiniBatchDictionaryLearning(ATOMS, alpha=0.5, max_iter=8, random_state=0)
    model.fit(X)
    for cap in (10, 5):
        codes = model.set_params(transform_n_nonzero_coefs=cap).transform(X)
        yield f"Euclidean sparse coding, {cap} atoms", abs(codes), codes @ model.components_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    parser.add_argument("--figure", type=Path, default="digits.png")
    arguments = parser.parse_args()
    X = load(arguments.data)
    strips = {"Data": X}
    print("| Method | MSE | Negative pixels | Atoms a code | exp(entropy) | Weights up to 0.01 |")
    print("|---|---|---|---|---|---|")
    for name, codes, images in reconstructions(X):
        support, effective, small = sparsity(codes)
        errors = f"{np.mean((images - X) ** 2):.4f} | {np.mean(images < 0):.0%}"
        print(f"| {name} | {errors} | {support:.1f} | {effective:.1f} | {small:.0%} |")
        strips[name] = images
    side = round(X.shape[1] ** 0.5)
    figure = new_figure(7, 0.5 * len(strips), shown=False)
    for ax, (name, images) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
        ax.imshow(np.hstack(images[::100].reshape(-1, side, side)), cmap=MASS, vmin=0, vmax=1)
        ax.set_axis_off()
        ax.text(-0.02, 0.5, name, ha="right", va="center", fontsize=9, transform=ax.transAxes)
    figure.savefig(arguments.figure, dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main()
