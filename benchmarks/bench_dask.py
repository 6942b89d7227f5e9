"""Each call on a cluster of two worker processes, beside the same call in memory."""

import sys
import warnings
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import get_client, wait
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


def size(n_bytes):
    return f"{n_bytes / 1e6:.3g} MB"


def compare(name, data, call):
    """`call(data)` returns something small."""
    chunked = da.from_array(data, chunks=(len(data) // N_CHUNKS, *data.shape[1:])).persist()
    wait(chunked)
    client, marks = get_client(), []
    gather = client.gather

    # A pass ends when the caller fetches its reduction.
    def marking(*args, **options):
        answer = gather(*args, **options)
        marks.append(loopback_bytes())
        return answer

    def on_cluster():
        marks[:] = [loopback_bytes()]
        return dask.compute(call(chunked))[0]

    local, expected = measure(lambda: call(data), budget=1, most=3)
    with mock.patch.object(client, "gather", marking):
        remote, answer = measure(on_cluster, budget=1, most=3)
    passes = np.diff(marks)
    apart = np.max(np.abs(answer - expected)) / np.max(np.abs(expected))
    cells = [name, size(data.nbytes), duration(local), duration(remote), f"{remote / local:.2g}x"]
    cells += [str(len(passes)), size(np.median(passes)), size(passes.sum()), f"{apart:.0e}"]
    print("|", " | ".join(cells), "|", flush=True)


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

    def k_means(X):
        return dv.cluster.KMeans(100, init=few[:100], max_iter=20, tol=0).fit(X).cluster_centers_

    def factors(estimator, n, **options):
        return lambda X: (
            estimator(16, max_iter=n, tol=0, random_state=0, **options).fit(X).components_
        )

    print("| Call | Data | In memory | Dask | Ratio | Passes | Median pass | In all | Apart |")
    print("|---|---|---|---|---|---|---|---|---|")
    compare(
        "`pairwise`, KL, 800,000 x 100, column minima",
        rows,
        lambda X: dv.pairwise(X, few[:100], divergence="kl").min(axis=0),
    )
    compare("`centroid`, Jeffreys", rows, lambda X: dv.centroid(X, divergence="jeffreys"))
    compare("`NearestNeighbors`, build and 1,000 queries", rows, neighbors)
    compare("`KMeans`, k = 100, 20 iterations", rows, k_means)
    compare(
        "`NMF`, rank 16, 20 iterations",
        rows[:160_000],
        factors(dv.decomposition.NMF, 20),
    )
    learning = dv.decomposition.DictionaryLearning
    compare("`DictionaryLearning`, the same", rows[:160_000], factors(learning, 20))
    compare(
        "`DictionaryLearning`, 5 x 5 SPD, 6 iterations",
        roots @ roots.mT,
        factors(learning, 6, divergence=dv.Symmetrized(dv.LogDet())),
    )
    compare(
        "`transport.solve`, Renyi 0.3, 80,000 of 12 x 12",
        costs,
        lambda C: dv.transport.solve(C, reg=0.1, divergence="renyi:0.3").value,
    )


if __name__ == "__main__":
    with local_cluster(memory_limit=4e9):
        main()
