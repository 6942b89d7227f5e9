"""Batches, the debiased loss, and clouds too large to store. Name parts to run only those."""

import resource
import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import header, measure, report
from benchmarks.race import race
from divergia.transport import sinkhorn_divergence, solve, solve_sample


def batches():
    import ot

    rng = np.random.default_rng(0)
    cost, (a, b) = rng.random((10_000, 8, 8)), rng.dirichlet(np.full(8, 2.0), (2, 10_000))

    def worst(plans):
        return (np.abs(plans.sum(2) - a).sum(1) + np.abs(plans.sum(1) - b).sum(1)).max()

    def pot(reg, method):
        return lambda: (
            ot.solve_batch(cost, reg, a, b, tol=5e-10, max_iter=10**6, method=method).plan
        )

    for reg in 0.3, 0.1, 0.02:
        ours, result = measure(partial(solve, cost, a, b, reg=reg))
        peers = {f"POT {x}": partial(pot, reg, x) for x in ("sinkhorn", "log_sinkhorn")}
        best, *_ = race(peers, max(15 * ours, 2), worst, 3e-9)
        peer = best.name if best.error else "none finished; stopped at"
        accuracy = (
            f"worst margins {worst(result.plan):.0e}"
            + f"; peer {best.error or 0:.0e}" * bool(best.error)
        )
        work = f"10,000 of 8 x 8, reg {reg}"
        report(f"{work}, KL", ours, peer, best.seconds, target=10, accuracy=accuracy)
        slower, result = measure(partial(solve, cost, a, b, reg=reg, divergence="renyi:0.3"))
        accuracy = f"worst margins {worst(result.plan):.0e}"
        report(f"{work}, Renyi 0.3", slower, "our KL", ours, target=0.2, accuracy=accuracy)


def two_clouds(n):
    rng = np.random.default_rng(0)
    return rng.random((n, 3)), 0.2 + 0.8 * rng.beta(2, 3, (n, 3))


def loss():
    """At three accuracies of the gradient; peers get their quickest setting that reaches each."""
    x, y = two_clouds(2000)
    reg = 0.01

    def ours(tol):
        import torch

        points, others = torch.tensor(x, requires_grad=True), torch.tensor(y)
        return lambda: torch.autograd.grad(
            sinkhorn_divergence(points, others, reg=reg, tol=tol), points
        )[0]

    def geomloss(scaling):
        import torch
        from geomloss import SamplesLoss

        points, others = torch.tensor(x).float().requires_grad_(), torch.tensor(y).float()
        # Its cost is half the squared distance.
        half = SamplesLoss(blur=(reg / 2) ** 0.5, scaling=scaling, backend="tensorized")
        return lambda: torch.autograd.grad(2 * half(points, others), points)[0]

    def ott(threshold, double):
        import jax

        jax.config.update("jax_enable_x64", double)
        from ott.geometry.pointcloud import PointCloud
        from ott.tools.sinkhorn_divergence import sinkhorn_divergence as debiased

        options = {"threshold": threshold, "lse_mode": False}
        points = jax.numpy.asarray(x)

        def value(points):
            return debiased(PointCloud, points, y, epsilon=reg, solve_kwargs=options)[0]

        compiled = jax.jit(jax.grad(value)).lower(points).compile()
        return lambda: compiled(points).block_until_ready()

    cross, own = (solve_sample(x, other, reg=reg, tol=1e-12).barycentric_map() for other in (y, x))
    truth = 2 * (own - cross) / len(x)

    def error(gradient):
        return float(np.linalg.norm(np.asarray(gradient) - truth) / np.linalg.norm(truth))

    rough = {f"OTT-JAX float32, threshold {t}": partial(ott, t, False) for t in (0.03, 0.01)}
    rough |= {f"GeomLoss, scaling {s}": partial(geomloss, s) for s in (0.8, 0.95)}
    # GeomLoss has no tolerance to set, and does not reach the finer accuracies.
    levels = [
        (1e-2, 1e-2, rough),
        (3e-5, 1e-4, {"OTT-JAX float32, threshold 1e-4": partial(ott, 1e-4, False)}),
        (1e-9, 1e-8, {"OTT-JAX float64, threshold 1e-9": partial(ott, 1e-9, True)}),
    ]
    for tol, allowed, peers in levels:
        best, *_ = race(peers, 10, error, allowed)
        (mine,) = race({"ours": partial(_warmed, ours, tol)}, 10, error, allowed)
        accuracy = f"gradient off by {mine.error:.0e}; peer {best.error:.0e}"
        work = f"Loss and gradient, 2,000 points, tol {tol:g}"
        report(work, mine.seconds, best.name, best.seconds, target=2, accuracy=accuracy)


def _warmed(prepare, *arguments):
    call = prepare(*arguments)
    call()
    return call


def large(n=30_000):
    x, y = two_clouds(int(n))
    # The cost's range, from the points of x that lie farthest out.
    far = x[np.argsort(((x - y.mean(axis=0)) ** 2).sum(axis=1))[-300:]]
    reg = 1e-2 * max(((y - point) ** 2).sum(axis=1).max() for point in far)

    def ott():
        import jax
        from ott.geometry.pointcloud import PointCloud
        from ott.solvers import linear

        def errors(x, y):
            cloud = PointCloud(x, y, epsilon=reg, batch_size=256)
            return linear.solve(cloud, threshold=1e-6, lse_mode=False).errors

        arrays = jax.numpy.asarray(x), jax.numpy.asarray(y)
        compiled = jax.jit(errors).lower(*arrays).compile()
        return lambda: np.asarray(compiled(*arrays))

    for divergence in "kl", "renyi:0.5":
        options = {"reg": reg, "divergence": divergence, "tol": 1e-6}
        solve_sample(x[:2100], y[:2100], **options)
        start = time.perf_counter()
        result = solve_sample(x, y, **options)
        ours = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        work = f"{int(n):,} x {int(n):,}, {divergence}"
        accuracy = f"margins {result.marginal_error:.0e}; process peak {peak:.2f} GB"
        if divergence != "kl":
            met = "yes" if peak < 1 else "no"
            print(f"| {work} | {ours:.3g} s | | | | under 1 GB | {met} | {accuracy} |")
            continue
        (best,) = race(
            {"OTT-JAX online": ott}, 2.1 * ours, lambda errors: errors[errors > 0][-1], 1e-5
        )
        peer = best.name + ("" if best.error else ", stopped at")
        report(work, ours, peer, best.seconds, target=2, accuracy=accuracy)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header()
    # The largest first, so that the process's peak memory is its own.
    for part in sys.argv[1:] or ("large", "batches", "loss"):
        name, *arguments = part.split(":")
        {"batches": batches, "loss": loss, "large": large}[name](*arguments)
