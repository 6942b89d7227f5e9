"""Each call on a cluster of two worker processes, beside the same call in memory."""

import sys
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import wait
from sklearn.exceptions import ConvergenceWarning

import divergia as dv
from benchmarks.harness import duration, measure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clusters import local_cluster

N_CHUNKS = 8


def loopback_bytes():
    """Count all traffic between the caller, the scheduler and the workers."""
    counters = psutil.net_io_counters(pernic=True)
    return sum(counters[name].bytes_sent for name in counters if name.startswith("lo"))


def moved(call):
    before = loopback_bytes()
    call()
    return loopback_bytes() - before


def size(n_bytes):
    return f"{n_bytes / 1e6:.3g} MB"


def compare(name, data, call, *, iterations=None):
    """`call(data)` returns something small. With `iterations`, `call(data, n)` takes n of them."""
    chunked = da.from_array(data, chunks=(len(data) // N_CHUNKS, *data.shape[1:])).persist()
    wait(chunked)
    more = () if iterations is None else (iterations,)
    local, expected = measure(lambda: call(data, *more), budget=1, most=3)
    remote, answer = measure(lambda: dask.compute(call(chunked, *more))[0], budget=1, most=3)
    total = moved(lambda: dask.compute(call(chunked, *more)))
    each = ""
    if iterations:
        fewer = iterations // 2
        each = size((total - moved(lambda: call(chunked, fewer))) / (iterations - fewer))
    apart = np.max(np.abs(answer - expected)) / np.max(np.abs(expected))
    cells = [name, size(data.nbytes), duration(local), duration(remote), f"{remote / local:.2g}x"]
    print("|", " | ".join([*cells, size(total), each, f"{apart:.0e}"]), "|", flush=True)


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Sending large graph")
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.ones(64), size=800_000)
    few = rng.dirichlet(np.ones(64), size=1000)
    costs = rng.random((80_000, 12, 12))
    roots = rng.normal(size=(16_000, 5, 9))

    def neighbors(X):
        return dv.neighbors.NearestNeighbors(10).fit(X).kneighbors(few)[0]

    def k_means(X, n):
        return dv.cluster.KMeans(100, init=few[:100], max_iter=n, tol=0).fit(X).cluster_centers_

    def factors(estimator, **options):
        return lambda X, n: (
            estimator(16, max_iter=n, tol=0, random_state=0, **options).fit(X).components_
        )

    print("| Call | Data | In memory | Dask | Ratio | Moved | In an iteration | Answers apart |")
    print("|---|---|---|---|---|---|---|---|")
    compare(
        "`pairwise`, KL, 800,000 x 100, column minima",
        rows,
        lambda X: dv.pairwise(X, few[:100], divergence="kl").min(axis=0),
    )
    compare("`centroid`, Jeffreys", rows, lambda X: dv.centroid(X, divergence="jeffreys"))
    compare("`NearestNeighbors`, build and 1,000 queries", rows, neighbors)
    compare("`KMeans`, k = 100, 20 iterations", rows, k_means, iterations=20)
    compare(
        "`NMF`, rank 16, 20 iterations",
        rows[:160_000],
        factors(dv.decomposition.NMF),
        iterations=20,
    )
    learning = dv.decomposition.DictionaryLearning
    compare("`DictionaryLearning`, the same", rows[:160_000], factors(learning), iterations=20)
    compare(
        "`DictionaryLearning`, 5 x 5 SPD, 6 iterations",
        roots @ roots.mT,
        factors(learning, divergence=dv.Symmetrized(dv.LogDet())),
        iterations=6,
    )
    compare(
        "`transport.solve`, Renyi 0.3, 80,000 of 12 x 12",
        costs,
        lambda C: dv.transport.solve(C, reg=0.1, divergence="renyi:0.3").value,
    )


if __name__ == "__main__":
    with local_cluster(memory_limit=4e9):
        main()
