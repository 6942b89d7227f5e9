"""Three published ways to code SPD matrices, for spd_classification.py to compare with.

Each takes the matrices, a mask of those to learn from and a number of atoms, and codes them all.
"""

import numpy as np
from scipy.optimize import nnls
from sklearn.cluster import KMeans

import divergia as dv


def spectral(function, matrices):
    values, vectors = np.linalg.eigh(matrices)
    return vectors * function(values)[..., None, :] @ vectors.mT


def logarithms(matrices, train):
    """Return the Riemannian logarithms at the Frechet mean, flattened, and that mean's root."""
    root = spectral(np.sqrt, dv.centroid(matrices[train], divergence="affine-invariant"))
    whiten = np.linalg.inv(root)
    return spectral(np.log, whiten @ matrices @ whiten).reshape(len(matrices), -1), root


def kmeans_atoms(matrices, train, count):
    logs, root = logarithms(matrices, train)
    centers = KMeans(count, n_init=1, random_state=0).fit(logs[train]).cluster_centers_
    return root @ spectral(np.exp, centers.reshape(count, *root.shape)) @ root


def lasso(gram, correlations, penalty, n_steps=150):
    """Minimise w G w / 2 - c w + penalty |w|_1 for each row c, by ADMM."""
    rho = 0.1 * gram.diagonal().mean()
    inverse = np.linalg.inv(gram + rho * np.eye(len(gram)))
    codes, duals = np.zeros((2, *correlations.shape))
    for _ in range(n_steps):
        free = (correlations + rho * (codes - duals)) @ inverse + duals
        duals = np.clip(free, -penalty / rho, penalty / rho)
        codes = free - duals
    return codes


def log_euclidean(matrices, train, count):
    """Ordinary sparse coding of the logarithms, with atoms learned by alternating least squares."""
    logs, _ = logarithms(matrices, train)
    penalty = 0.05 * np.linalg.norm(logs[train], axis=1).mean()
    atoms = KMeans(count, n_init=1, random_state=0).fit(logs[train]).cluster_centers_
    for last in [False] * 4 + [True]:
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
        if last:
            return lasso(atoms @ atoms.T, logs @ atoms.T, penalty)
        codes = lasso(atoms @ atoms.T, logs[train] @ atoms.T, penalty, n_steps=40)
        atoms += np.linalg.lstsq(codes, logs[train] - codes @ atoms)[0]


def stein_kernel(matrices, train, count):
    """The kernel lasso of Harandi and others (2012), with exp(-beta Stein)."""
    atoms = kmeans_atoms(matrices, train, count)
    distances = dv.pairwise(matrices, atoms, divergence="stein")
    # Multiples of 1/2 keep the kernel positive definite.
    beta = max(1, round(2 / np.median(distances[train]))) / 2
    gram = np.exp(-beta * dv.pairwise(atoms, divergence="stein"))
    return lasso(gram, np.exp(-beta * distances), 0.01)


def riemannian(matrices, train, count, penalty=0.01, n_steps=5):
    """Minimise dist(X, sum w C)**2 + penalty sum(w) over w >= 0 (Cherian and Sra, 2014).

    Each step is Gauss-Newton's, and is shortened for the matrices that it does not help.
    """
    atoms = kmeans_atoms(matrices, train, count)
    whiten = np.linalg.inv(np.linalg.cholesky(matrices))

    def measure(codes):
        values, vectors = np.linalg.eigh(whiten @ np.tensordot(codes, atoms, 1) @ whiten.mT)
        logs = np.log(np.maximum(values, 1e-300))
        return (logs**2).sum(axis=1) + penalty * codes.sum(axis=1), logs, vectors

    codes = np.eye(count)[dv.pairwise(matrices, atoms, divergence="stein").argmin(axis=1)]
    for _ in range(n_steps):
        costs, logs, vectors = measure(codes)
        frames = (vectors * np.exp(-logs / 2)[:, None]).mT @ whiten
        seen = frames[:, None] @ atoms @ frames.mT[:, None]
        flat = seen.reshape(len(seen), count, -1)
        hessians = flat @ flat.mT
        roots = np.linalg.cholesky(hessians * (1 + 1e-9 * np.eye(count)))
        linear = seen.diagonal(axis1=2, axis2=3) @ (1 - logs)[..., None] - penalty / 2
        targets = np.linalg.solve(roots, linear)[..., 0]
        steps = np.array([nnls(r.T, t)[0] for r, t in zip(roots, targets, strict=True)]) - codes
        for _ in range(3):
            steps[measure(codes + steps)[0] > costs] /= 3
        codes = codes + steps * (measure(codes + steps)[0] <= costs)[:, None]
    return codes
