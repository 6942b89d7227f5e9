"""NMF beside scikit-learn, and an SPD dictionary beside torch autograd with Adam.

    DIVERGIA_DATA=DIR python -m benchmarks decomposition
    python -m benchmarks.bench_decomposition --data DIR kl64 spd

DIR holds mnist5k.npz (X), news20.npz (CSR parts) and eth80.npz (C). Both sides get the same start.
Ours is timed twice: with the fewest iterations that reach the peer's loss, and with its defaults.
"""

import argparse
import os
import time
import warnings
from bisect import bisect_left
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import SETTLE_SECONDS, header, measure, report
from divergia._core.chunks import as_chunks
from divergia.decomposition import NMF, DictionaryLearning
from divergia.decomposition.spd_atoms import Matrices

RANK, ATOMS = 20, 40
# The best of 0.03, 0.1 and 0.3.
ADAM_RATE = 0.1


def digits(folder):
    return np.load(folder / "mnist5k.npz")["X"].astype(float)


def news(folder):
    file = np.load(folder / "news20.npz")
    parts = file["data"].astype(float), file["indices"].astype("i4"), file["indptr"]
    return sparse.csr_array(parts, shape=file["shape"])


def once(call):
    """Time a peer that takes many seconds, and so needs no warming up."""
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def race(work, fit, goal, peer, theirs, target, steps):
    """Report the first fit in `steps` that reaches `goal`, if any does, and the default one."""
    place = bisect_left(steps, True, key=lambda n: fit(max_iter=n, tol=0).loss_ <= goal)
    runs = {"defaults": {}}
    if place < len(steps):
        runs = {"to equal loss": {"max_iter": steps[place], "tol": 0}, **runs}
    else:
        print(f"| {work}, to equal loss | not reached | {peer} | | | {target}x | no | |")
    for label, options in runs.items():
        ours, model = measure(lambda options=options: fit(**options), budget=0.3)
        accuracy = f"{model.loss_ / goal:.4f} of the peer's loss, {model.n_iter_} iterations"
        report(f"{work}, {label}", ours, peer, theirs, target=target, accuracy=accuracy)


def factorization(work, X, beta, target, solver="mu"):
    rng, level = np.random.default_rng(0), np.sqrt(X.mean() / RANK)
    shapes = (X.shape[0], RANK), (RANK, X.shape[1])
    W, H = ((level * abs(rng.standard_normal(shape))).astype(X.dtype) for shape in shapes)
    peer = decomposition.NMF(
        RANK, init="custom", solver=solver, beta_loss=beta, tol=0, max_iter=200
    )
    theirs, _ = once(lambda: peer.fit(X, W=W.copy(), H=H.copy()))

    def fit(**options):
        return NMF(RANK, divergence=f"beta:{beta}", init="custom", **options).fit(X, W=W, H=H)

    steps = [*range(5, 60, 5), *range(60, 201, 20)]
    race(
        work,
        fit,
        float(peer.reconstruction_err_) ** 2 / 2,
        f"scikit-learn {solver}",
        theirs,
        target,
        steps,
    )


def adam(matrices, atoms, n_steps, rate=ADAM_RATE):
    """Return the least loss met, with softmax codes and atoms held as Cholesky factors."""
    import torch

    whiten = np.linalg.inv(np.linalg.cholesky(matrices.mean(axis=0)))
    X, C = (torch.tensor(whiten @ stack @ whiten.T) for stack in (matrices, atoms))
    inverses, roots, n = torch.linalg.inv(X), torch.linalg.cholesky(C), X.shape[-1]
    distances = (
        X.flatten(1) @ torch.linalg.inv(C).flatten(1).T + inverses.flatten(1) @ C.flatten(1).T
    )
    logits = (-torch.log1p(distances - 2 * n)).requires_grad_()
    # Each atom moves in its own frame, which conditions it as the manifold's metric does.
    moves = torch.zeros_like(C, requires_grad=True)
    optimizer = torch.optim.Adam(
        [{"params": [logits], "lr": 3 * rate}, {"params": [moves], "lr": rate / 3}]
    )
    least = np.inf
    for _ in range(n_steps):
        factors = roots @ (moves.tril(-1) + torch.diag_embed(moves.diagonal(0, 1, 2).exp()))
        weights = logits.softmax(dim=1)
        A = (weights @ (factors @ factors.mT).flatten(1)).view_as(X)
        L = torch.linalg.cholesky((weights @ torch.cholesky_inverse(factors).flatten(1)).view_as(X))
        squares, U = torch.linalg.eigh(L.mT @ A @ L)
        T, S, s = torch.linalg.solve_triangular(L.mT, U, upper=True), L @ U, squares.sqrt()[:, None]
        loss = (T * s * (inverses @ T)).sum() + (S / s * (X @ S)).sum() - 2 * n * len(X)
        least = min(least, loss.item())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return least


def spd_dictionary(folder, n_steps):
    matrices = np.load(folder / "eth80.npz")["C"]
    atoms, _ = Matrices(as_chunks(matrices), matrices.shape[1]).start(
        ATOMS, np.random.default_rng(0)
    )
    adam(matrices, atoms, n_steps=2)
    theirs, goal = once(lambda: adam(matrices, atoms, n_steps))

    def fit(**options):
        model = DictionaryLearning(
            ATOMS, divergence="symmetrized:log-det", random_state=0, **options
        )
        return model.fit(matrices)

    peer = f"torch Adam, {n_steps:,} steps"
    race("SPD dictionary, ETH-80", fit, goal, peer, theirs, 20, range(3, 18))


CASES = {
    "kl64": lambda folder: factorization("KL, MNIST-5k, float64", digits(folder), 1, 10),
    "kl32": lambda folder: factorization(
        "KL, MNIST-5k, float32", digits(folder).astype("f4"), 1, 5
    ),
    "news": lambda folder: factorization("KL, 20 newsgroups, sparse", news(folder), 1, 20),
    "is": lambda folder: factorization(
        "Itakura-Saito, 1,000 digits + 1", digits(folder)[::5] + 1, 0, 3
    ),
    "beta": lambda folder: factorization(
        "beta = 1.5, 1,000 digits + 1", digits(folder)[::5] + 1, 1.5, 3
    ),
    "frobenius": lambda folder: factorization("Frobenius, MNIST-5k", digits(folder), 2, 1, "cd"),
    "frobenius-dense": lambda folder: factorization(
        "Frobenius, MNIST-5k + 1", digits(folder) + 1, 2, 1, "cd"
    ),
    "spd": lambda folder: spd_dictionary(folder, 300),
    "spd-long": lambda folder: spd_dictionary(folder, 1000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    arguments = parser.parse_args()
    if arguments.data is None:
        print("Skipped: set DIVERGIA_DATA to a folder with mnist5k.npz, news20.npz and eth80.npz.")
        raise SystemExit
    warnings.simplefilter("ignore", ConvergenceWarning)
    header()
    for name in arguments.cases or CASES:
        CASES[name](arguments.data)
