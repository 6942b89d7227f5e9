"""Classify SPD matrices by a cross-validated nu-SVM on their codes, beside published rivals.

    python examples/spd_classification.py [--data DIR] [--figure accuracy.png] [textures eth80 eeg]

The textures ship with scikit-image. DIR, or DIVERGIA_DATA, holds eth80.npz (C, y, obj) and
eeg_cov22.npz (C, y, is_test). Whole quadrants, objects or recordings are held out, from the atoms
and the SVM's tuning too. Needs pyriemann and scikit-image.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import spd_baselines
from pyriemann.classification import MDM
from pyriemann.tangentspace import TangentSpace
from skimage import data as pictures
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import NuSVC

import divergia as dv
from divergia.decomposition import DictionaryLearning, descriptors, sparsity
from divergia.plot.style import MUTED, SERIES, new_figure, styled_axes

ATOMS_A_CLASS = 5
SPD = "symmetrized:log-det"


def textures(folder):
    """Return matrices, classes, groups that the tuning keeps whole, and a mask for each test."""
    images = pictures.brick(), pictures.grass(), pictures.gravel()
    matrices = np.concatenate([descriptors.texture_descriptors(image) for image in images])
    down, across = np.divmod(np.arange(len(matrices)) % 256, 16)
    quadrants = 2 * (down // 8) + across // 8
    return matrices, np.repeat(range(3), 256), quadrants, [quadrants == k for k in range(4)]


def eth80(folder):
    file = np.load(folder / "eth80.npz")
    # Number the ten objects of each class, and hold out two of each at a time.
    objects = np.unique(1000 * file["y"].astype(int) + file["obj"], return_inverse=True)[1] % 10
    return file["C"], file["y"], objects, [objects % 5 == k for k in range(5)]


def eeg(folder):
    file = np.load(folder / "eeg_cov22.npz")
    return file["C"], file["y"], np.arange(len(file["y"])) // 48, [file["is_test"]]


def learn(matrices, count):
    return DictionaryLearning(count, divergence=SPD, tol=1e-3, random_state=0).fit(matrices)


def all_codes(matrices, y, train):
    classes = np.unique(y)
    count = ATOMS_A_CLASS * len(classes)
    yield "Dictionary, pooled", learn(matrices[train], count).transform(matrices)
    atoms = [learn(matrices[train & (y == label)], ATOMS_A_CLASS).components_ for label in classes]
    joined = DictionaryLearning.from_components(np.concatenate(atoms), divergence=SPD)
    yield "Dictionary, by class", joined.transform(matrices)
    yield "Log-Euclidean coding", spd_baselines.log_euclidean(matrices, train, count)
    yield "Riemannian coding", spd_baselines.riemannian(matrices, train, count)
    yield "Stein-kernel coding", spd_baselines.stein_kernel(matrices, train, count)


def svm(features, y, groups, train):
    """Tune a nu-SVM on at most 700 of the training rows, fit it to all, and predict the rest."""
    features = features / np.sqrt(features[train].var(axis=0).sum())
    some = np.flatnonzero(train)[:: -(-train.sum() // 700)]
    grid = {"nu": [0.15, 0.3, 0.5], "gamma": [0.1, 0.7]}
    search = GridSearchCV(NuSVC(), grid, cv=GroupKFold(3), refit=False)
    search.fit(features[some], y[some], groups=groups[some])
    return NuSVC(**search.best_params_).fit(features[train], y[train]).predict(features[~train])


def study(matrices, y, groups, tests):
    """Return each method's accuracy and, if it has codes, their sparsity, on the held-out data."""
    hits, held_out = {}, {}
    for test in tests:
        train, guesses = ~test, {}
        for name, codes in all_codes(matrices, y, train):
            guesses[name] = svm(codes, y, groups, train)
            held_out.setdefault(name, []).append(abs(codes[test]))
            if name == "Dictionary, pooled":
                # Codes lie on the simplex, where square roots give the SVM Hellinger's distance.
                guesses["Dictionary, pooled, square roots"] = svm(np.sqrt(codes), y, groups, train)
        tangents = TangentSpace().fit(matrices[train]).transform(matrices)
        guesses["pyRiemann tangent space"] = svm(tangents, y, groups, train)
        guesses["pyRiemann MDM"] = MDM().fit(matrices[train], y[train]).predict(matrices[test])
        nearest = dv.pairwise(matrices[test], matrices[train], divergence=SPD).argmin(axis=1)
        guesses["Nearest neighbour"] = y[train][nearest]
        for name, guess in guesses.items():
            hits.setdefault(name, []).extend(guess == y[test])
    measures = {name: sparsity(np.concatenate(codes)) for name, codes in held_out.items()}
    return {name: (np.mean(right), measures.get(name)) for name, right in hits.items()}


def draw(results, path):
    figure = new_figure(2.2 + 2.4 * len(results), 3, shown=False)
    axes = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for ax, (title, scores) in zip(axes, results.items(), strict=True):
        colours = [SERIES[0] if name.startswith("Dictionary") else MUTED for name in scores]
        bars = ax.barh(list(scores), [100 * score for score, _ in scores.values()], color=colours)
        ax.bar_label(bars, fmt="%.1f", padding=-28, color="white", fontsize=9)
        styled_axes(ax, title).set(xlim=(0, 100), xlabel="held-out accuracy, %")
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=100)


def main():
    sets = {"textures": textures, "eth80": eth80, "eeg": eeg}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {', '.join(sets)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    parser.add_argument("--figure", type=Path, default="accuracy.png")
    arguments = parser.parse_args()
    available = list(sets) if arguments.data else ["textures"]
    if set(arguments.sets) - set(available):
        parser.error(f"choose among {', '.join(sets)}; all but textures need --data")
    results = {}
    print("| Data | Method | Accuracy | Atoms a code | Weights up to 0.01 |\n|---|---|---|---|---|")
    for title in arguments.sets or available:
        results[title] = study(*sets[title](arguments.data))
        for name, (accuracy, codes) in results[title].items():
            sparse = f"{codes.support:.1f} | {codes.share_small:.0%}" if codes else "|"
            print(f"| {title} | {name} | {accuracy:.1%} | {sparse} |", flush=True)
    draw(results, arguments.figure)


if __name__ == "__main__":
    main()
