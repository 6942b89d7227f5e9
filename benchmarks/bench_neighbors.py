"""Ten nearest of 100,000 rows, beside faiss, torch, nmslib, bann and SciPy.

Name parts to run only those: `python -m benchmarks.bench_neighbors kl memory`.
"""

import sys
import time
import tracemalloc
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import kl_div

from benchmarks.harness import duration, header, measure, report
from divergia.neighbors import NearestNeighbors

K, ROWS, QUERIES, SINGLES = 10, 100_000, 1000, 50
rng = np.random.default_rng(0)


def divergia(X, divergence="kl"):
    """Build an index, and return its search for the rows with least D(row : query). So do peers."""
    return partial(
        NearestNeighbors(K, divergence=divergence).fit(X).kneighbors, return_distance=False
    )


def lifted_rows(X):
    """Return float32 rows whose inner product with `lifted_queries` is -KL."""
    rows, single = np.empty((len(X), X.shape[1] + 1), np.float32), X.astype(np.float32)
    rows[:, :-1], rows[:, -1] = single, -np.einsum("ij,ij->i", single, np.log(single))
    return rows


def lifted_queries(queries):
    lifted = np.ones((len(queries), queries.shape[1] + 1), np.float32)
    lifted[:, :-1] = np.log(queries)
    return lifted


def faiss(X):
    from faiss import IndexFlatIP

    index = IndexFlatIP(X.shape[1] + 1)
    index.add(lifted_rows(X))
    return lambda queries: index.search(lifted_queries(queries), K)[1]


def torch(X):
    from torch import from_numpy

    rows = from_numpy(lifted_rows(X)).T

    def search(queries):
        # Products of this many queries stay in cache, which is torch's fastest setting.
        groups = from_numpy(lifted_queries(queries)).split(50)
        return np.concatenate([(group @ rows).topk(K).indices.numpy() for group in groups])

    return search


def nmslib(X):
    from nmslib import init

    # Its only exact method for KL: the Python package is built without the Bregman ball tree.
    index = init(method="seq_search", space="kldivgenfast")
    index.addDataPointBatch(X.astype(np.float32))
    index.createIndex()
    return lambda queries: np.array(
        [rows for rows, _ in index.knnQueryBatch(queries.astype("f4"), K)]
    )


def bann(X):
    from bann import k_search

    # It builds its tree anew in each call.
    return lambda queries: k_search(X, queries, K, 0, "dkl")


def one_by_one(search, queries):
    return [search(query[None]) for query in queries]


def timings(build, X, queries):
    """Return the seconds to build, to search a batch and to search one query; and the answer."""
    building, search = measure(partial(build, X), budget=0.2)
    batch, found = measure(partial(search, queries), budget=0.3)
    singles = queries[: 1 if build is bann else SINGLES]
    single = measure(partial(one_by_one, search, singles), budget=0.1)[0] / len(singles)
    return (building, batch, single), found


def brute_force(X, queries):
    """Rank by SciPy's float64 KL the 200 rows that a float64 product puts nearest."""
    entropies, answers = np.einsum("ij,ij->i", X, np.log(X)), []
    for group in np.array_split(queries, 20):
        for query, scores in zip(group, entropies - np.log(group) @ X.T, strict=True):
            rows = np.argpartition(scores, 200)[:200]
            answers.append(rows[kl_div(X[rows], query).sum(-1).argsort()[:K]])
    return np.array(answers)


def kl():
    notes = []
    for bins in (64, 8):
        X, queries = (rng.dirichlet(np.ones(bins), n) for n in (ROWS, QUERIES))
        truth, times, right = brute_force(X, queries), {}, {}
        for build in (divergia, faiss, torch, nmslib, bann):
            name = build.__name__
            if not find_spec(name):
                notes.append(f"{name} is not installed")
                continue
            # A k-d tree visits every row at 64 bins, so bann is timed on a hundredth of the batch.
            share = 100 if build is bann and bins == 64 else 1
            (building, batch, single), found = timings(build, X, queries[: QUERIES // share])
            times[name] = building, single + (batch - single) * share, single
            right[name] = f"{(found == truth[: len(found)]).all(axis=1).mean():.1%}"
            figures = ", ".join(map(duration, times[name]))
            notes.append(f"{bins} bins, {name}: build, batch, one query: {figures}; {right[name]}")
        ours = times.pop("divergia")
        counted = (
            ("build and 1,000 queries", (1, 1, 0)) if bins == 64 else ("1,000 queries", (0, 1, 0))
        )
        for (work, parts), target in ((counted, 2), (("one query", (0, 0, 1)), 1)):
            peer = min(times, key=lambda name: np.dot(parts, times[name]))
            accuracy = f"lists exactly right: {right['divergia']}; peer {right[peer]}"
            mine, theirs = np.dot(parts, ours), np.dot(parts, times[peer])
            report(f"KL, {bins} bins, {work}", mine, peer, theirs, target=target, accuracy=accuracy)
    return notes


def scipy_scan(X, queries):
    distances = cdist(queries, X, "jensenshannon")
    rows = np.argpartition(distances, K)[:, :K]
    return np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(), 1)


def jensen_shannon():
    notes = []
    for bins in (64, 8):
        X, queries = (rng.dirichlet(np.ones(bins), n) for n in (ROWS, QUERIES))
        times, found = timings(partial(divergia, divergence="jensen-shannon"), X, queries)
        theirs, expected = measure(partial(scipy_scan, X, queries[:10]))
        accuracy = f"{(found[:10] == expected).all(axis=1).sum()} of 10 lists the same"
        for work, ours, share in (
            ("build and 1,000 queries", sum(times[:2]), 100),
            ("one query", times[2], 0.1),
        ):
            work = f"Jensen-Shannon, {bins} bins, {work}"
            report(
                work,
                ours,
                "SciPy cdist, scaled from 10 queries",
                theirs * share,
                target=20,
                accuracy=accuracy,
            )
        notes.append(f"{bins} bins, Jensen-Shannon: build {duration(times[0])}")
    return notes


def memory():
    X, queries = (rng.dirichlet(np.ones(64), n) for n in (1_000_000, 10_000))
    divergia(X[:5000])(queries[:50])
    tracemalloc.start()
    started = time.perf_counter()
    divergia(X)(queries)
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [
        f"1,000,000 x 64 and 10,000 queries: {duration(seconds)}; peak memory, data included, "
        f"{1 + peak / X.nbytes:.2f}x the data (target: under 3x)"
    ]


if __name__ == "__main__":
    header()
    parts = [
        part
        for part in (kl, jensen_shannon, memory)
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]
    ]
    print("", *(f"- {note}" for part in parts for note in part()), sep="\n")
