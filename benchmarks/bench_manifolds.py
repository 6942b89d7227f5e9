"""Riemannian solvers against pymanopt, and the SPD mean against pyRiemann.

Both sides get the same cost, derivatives and start. The peer is pymanopt's fastest solver among
those that reach the tolerance; ours is the default. Gradient norms are recomputed by pymanopt.
Iteration counts swing with the spectrum, so each row is the mean over five random problems.
"""

import warnings

import numpy as np
import pymanopt
from pyriemann.geometry.mean import mean_riemann

from benchmarks.harness import header, measure, report
from divergia import manifolds
from divergia.optimize import frechet_mean, minimize

TOL = 1e-8
SEEDS = range(5)
BUDGET = 0.15
SOLVERS = ("TrustRegions", "ConjugateGradient", "SteepestDescent")


def covariances(rng, count, n):
    """Sample covariances of mixed sources whose powers vary from one matrix to the next."""
    mixing = np.eye(n) + rng.standard_normal((n, n)) / (2 * np.sqrt(n))
    signals = mixing @ (
        rng.lognormal(0, 0.5, (count, n, 1)) * rng.standard_normal((count, n, 4 * n))
    )
    return signals @ signals.mT / (4 * n)


def leading_subspace(rng, n):
    data = rng.standard_normal((2 * n, n))
    A = data.T @ data / len(data)
    return lambda x: -np.vdot(x, A @ x), lambda x: -2 * (A @ x), lambda x, v: -2 * (A @ v)


def karcher(points):
    """Half the mean squared distance to `points`, with its ambient derivatives."""

    def decompose(x):
        whiten = np.linalg.inv(np.linalg.cholesky(x))
        values, vectors = np.linalg.eigh(whiten @ points @ whiten.T)
        return np.log(values), whiten.T @ vectors

    def cost(x):
        whiten = np.linalg.inv(np.linalg.cholesky(x))
        logs = np.log(np.linalg.eigvalsh(whiten @ points @ whiten.T))
        return np.sum(logs**2) / (2 * len(points))

    def gradient(x):
        logs, axes = decompose(x)
        return -np.mean((axes * logs[:, None]) @ axes.mT, axis=0)

    def hessian(x, v):
        logs, axes = decompose(x)
        half_gaps = np.abs(logs[:, :, None] - logs[:, None]) / 2 + 1e-20
        gains = half_gaps / np.tanh(half_gaps) + (logs[:, :, None] + logs[:, None]) / 2
        return np.mean(axes @ (gains * (axes.mT @ v @ axes)) @ axes.mT, axis=0)

    return cost, gradient, hessian


def problems(seed):
    rng, theirs = np.random.default_rng(seed), pymanopt.manifolds
    yield (
        "Leading eigenvector",
        manifolds.Sphere(1000),
        theirs.Sphere(1000),
        leading_subspace(rng, 1000),
    )
    pca = leading_subspace(rng, 500)
    yield "PCA", manifolds.Stiefel(500, 10), theirs.Stiefel(500, 10), pca
    yield "PCA", manifolds.Grassmann(500, 10), theirs.Grassmann(500, 10), pca
    mean = karcher(covariances(rng, 100, 10))
    yield "Karcher mean of 100", manifolds.SPD(10), theirs.SymmetricPositiveDefinite(10), mean


def compare(work, space, peer_space, functions, seed):
    cost, gradient, hessian = functions
    x0 = space.random_point(random_state=seed)
    wrap = pymanopt.function.numpy(peer_space)
    problem = pymanopt.Problem(
        peer_space, wrap(cost), euclidean_gradient=wrap(gradient), euclidean_hessian=wrap(hessian)
    )

    def gradient_norm(x):
        return peer_space.norm(x, problem.riemannian_gradient(x))

    finishers = []
    for name in SOLVERS:
        # A solver that needs thrice the time of one that finished cannot be the fastest.
        limit = 3 * min(finishers)[0] if finishers else 1
        solver = getattr(pymanopt.optimizers, name)(
            min_gradient_norm=TOL, min_step_size=1e-16, max_time=limit, verbosity=0
        )

        def run(solver=solver):
            return solver.run(problem, initial_point=x0).point

        if (norm := gradient_norm(run())) <= TOL:
            finishers.append((measure(run, budget=BUDGET)[0], name, norm))
    # A problem that no solver of the peer finishes is left out of the means.
    theirs, name, norm = min(finishers, default=(np.nan, "", np.nan))
    ours, result = measure(
        lambda: minimize(cost, x0, manifold=space, jac=gradient, hessp=hessian, tol=TOL),
        budget=BUDGET,
    )
    return f"{work}, {space}", f"pymanopt {name}", ours, theirs, gradient_norm(result.x), norm


def compare_means(seed):
    space, points = manifolds.SPD(32), covariances(np.random.default_rng(seed), 500, 32)
    ours, result = measure(lambda: frechet_mean(points, manifold=space, tol=TOL), budget=BUDGET)
    theirs, peer = measure(lambda: mean_riemann(points, tol=TOL), budget=BUDGET)
    norms = [space.norm(x, space.log(x, points).mean(0)) for x in (result.x, peer)]
    return "Frechet mean of 500, SPD(32)", "pyRiemann", ours, theirs, *norms


def main():
    # Pymanopt's conjugate gradients divide 0 by 0 once they stall.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="pymanopt")
    runs = [
        [*(compare(*problem, seed) for problem in problems(seed)), compare_means(seed)]
        for seed in SEEDS
    ]
    header()
    for row in zip(*runs, strict=True):
        finished = [entry for entry in row if np.isfinite(entry[3])]
        work, peers, ours, theirs, our_norms, their_norms = zip(*finished, strict=True)
        ratios = np.divide(theirs, ours)
        accuracy = (
            f"gradient {max(our_norms):.0e}, peer's {max(their_norms):.0e}; "
            f"single problems {ratios.min():.2g}x to {ratios.max():.2g}x"
        )
        if len(finished) < len(row):
            accuracy += f"; the peer finished {len(finished)} of {len(row)}"
        peer = " or ".join(sorted(set(peers)))
        report(work[0], np.mean(ours), peer, np.mean(theirs), target=2, accuracy=accuracy)


if __name__ == "__main__":
    main()
