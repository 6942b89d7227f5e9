"""Pairwise matrices beside a bare matrix product, SciPy and pyRiemann.

Name parts to run only those: `python -m benchmarks.bench_pairwise vectors`.
"""

import sys
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import kl_div

from benchmarks.harness import header, measure, report
from divergia.divergences import pairwise

rng = np.random.default_rng(0)


def histograms(n, bins, empty=0.0):
    counts = rng.exponential(size=(n, bins)) * (rng.random((n, bins)) >= empty)
    return counts / counts.sum(axis=1, keepdims=True)


def covariances(n, size):
    samples = rng.normal(size=(n, size, 3 * size))
    return samples @ samples.mT / (3 * size)


def agreement(found, expected):
    """Describe the largest relative difference. Equal infinities and zeros do not differ."""
    differ = found != expected
    worst = np.max(abs(found[differ] / expected[differ] - 1), initial=0)
    return f"within {worst:.0e}"


def kl():
    for work, empty in (("KL", (0, 0)), ("KL with empty bins", (0.8, 0.02))):
        X, Y = (histograms(2000, 128, share) for share in empty)
        calls = partial(pairwise, X, Y, divergence="kl"), partial(np.matmul, X, Y.T)
        # Calls this short feel the machine's noise, so alternate them and keep each one's best.
        ours, product = np.min([[measure(call)[0] for call in calls] for _ in range(4)], axis=0)
        accuracy = agreement(calls[0]()[:20], kl_div(X[:20, None], Y).sum(-1))
        work += ", 2,000 x 2,000 x 128"
        report(work, ours, "bare matrix product", product, target=1 / 1.5, accuracy=accuracy)


def vectors():
    X, Y = histograms(2000, 128), histograms(2000, 128)
    for name, metric, power, target, shift in (
        ("jensen-shannon", "jensenshannon", 2, 20, 0),
        ("squared-euclidean", "sqeuclidean", 1, 2, 1e6),
    ):
        P, Q = X + shift, Y + shift
        ours, found = measure(partial(pairwise, P, Q, divergence=name))
        theirs, expected = measure(partial(cdist, P, Q, metric))
        work = f"{name}, 2,000 x 2,000 x 128" + (", far from the origin" if shift else "")
        accuracy = agreement(found, expected**power)
        report(work, ours, "SciPy cdist", theirs, target=target, accuracy=accuracy)


def matrices():
    from pyriemann.geometry.distance import pairwise_distance

    for name, metric, n, size, convert, target in (
        ("symmetrized:log-det", "kullback_sym", 500, 32, lambda half: 2 * half, 200),
        ("affine-invariant", "riemann", 2000, 5, np.square, 4),
        ("affine-invariant", "riemann", 500, 32, np.square, 2),
    ):
        X = covariances(n, size)
        ours, found = measure(partial(pairwise, X, divergence=name))
        theirs, expected = measure(partial(pairwise_distance, X, metric=metric))
        apart = ~np.eye(n, dtype=bool)
        accuracy = agreement(found[apart], convert(expected[apart]))
        work = f"{name}, {n:,} matrices of {size} x {size}"
        report(work, ours, "pyRiemann", theirs, target=target, accuracy=accuracy)


if __name__ == "__main__":
    header()
    for part in (kl, vectors, matrices):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
