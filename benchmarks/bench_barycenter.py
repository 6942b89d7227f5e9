"""Barycentres beside the fastest of POT's solvers that reaches the same histogram."""

import time
import warnings

import numpy as np
import ot
from scipy.ndimage import zoom
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import divergia as dv
from benchmarks.harness import duration, header, measure, report

# Both sides must come this close, in L1, to a barycentre that is certified to 1e-11.
ACCURACY = 1e-7
# A peer's steps are doubled until it gets there, or a run takes this many seconds.
PATIENCE = 0.7
MOST_STEPS = 1 << 18
METHODS = ("sinkhorn", "sinkhorn_stabilized", "sinkhorn_log")


def problem(histograms, points):
    cost = cdist(points, points, "sqeuclidean")
    return histograms / histograms.sum(axis=1, keepdims=True), cost / cost.max()


def bumps(rng, count, n):
    x = np.linspace(0, 1, n)
    means, widths = rng.uniform(0.15, 0.85, (count, 1)), rng.uniform(0.03, 0.1, (count, 1))
    return problem(np.exp(-0.5 * ((x - means) / widths) ** 2), x[:, None])


def digits(count, side):
    data = load_digits()
    images = [zoom(image, side / 8, order=1) for image in data.images[data.target == 3][:count]]
    return problem(np.reshape(images, (count, -1)), np.indices((side, side)).reshape(2, -1).T)


def scattered(rng, count, n):
    return problem(rng.dirichlet(np.ones(n), count), rng.random((n, 3)))


def tuned_peer(solver, histograms, cost, reg, truth, methods):
    """Return the name, time and error of the first method that gets the answer, else the closest.

    The methods come fastest first. Each is told how many steps it needs, to within a fifth.
    """
    columns, failures = np.ascontiguousarray(histograms.T), []
    for method in methods:

        def run(steps, method=method):
            return solver(columns, cost, reg, method=method, numItermax=steps, stopThr=0.0)

        def attempt(steps):
            start = time.perf_counter()
            return np.abs(run(steps) - truth).sum(), time.perf_counter() - start

        low, high = 0, 4
        while (found := attempt(high))[0] > ACCURACY and found[1] < PATIENCE and high < MOST_STEPS:
            low, high = high, 2 * high
        if found[0] <= ACCURACY:
            while high - low > max(1, high // 5):
                middle = (low + high) // 2
                low, high = (low, middle) if attempt(middle)[0] <= ACCURACY else (middle, high)
            seconds, histogram = measure(lambda steps=high: run(steps), budget=0.2)
            return method, seconds, np.abs(histogram - truth).sum()
        if np.isfinite(found[0]):
            failures.append((found[0], found[1], method))
    error, seconds, method = min(failures, default=(np.nan, np.nan, "no method"))
    return method, seconds, error


def compare(work, histograms, cost, reg):
    truth = dv.transport.barycenter(histograms, cost, reg=reg, tol=1e-11).histogram

    def run(tol):
        return dv.transport.barycenter(histograms, cost, reg=reg, tol=tol)

    # As the peer is told its steps, so this side is told its tolerance.
    tols = ACCURACY * np.array([10, 1, 0.1, 0.01])
    tol = next(tol for tol in tols if np.abs(run(tol).histogram - truth).sum() <= ACCURACY)
    ours, result = measure(lambda: run(tol), budget=0.2)
    method, theirs, error = tuned_peer(ot.barycenter, histograms, cost, reg, truth, METHODS)
    accuracy = f"L1 error {np.abs(result.histogram - truth).sum():.0e}; POT's {error:.0e}"
    peer = f"POT {method}" + ("" if error <= ACCURACY else ", given up")
    report(f"{work}, reg {reg:g}", ours, peer, theirs, target=2, accuracy=accuracy)


def compare_debiased(work, histograms, cost, reg):
    ours, result = measure(
        lambda: dv.transport.barycenter(histograms, cost, reg=reg, debias=True), budget=0.2
    )
    solver = ot.bregman.barycenter_debiased
    _, theirs, error = tuned_peer(solver, histograms, cost, reg, result.histogram, METHODS[:1])
    print(
        f"{work}, reg {reg:g}, debiased: residual {result.residual:.0e} in {duration(ours)}; "
        f"POT is {error:.0e} away in L1 after {duration(theirs)}"
    )


def main():
    rng = np.random.default_rng(1)
    problems = {
        "3 bumps, 100 bins": (bumps(rng, 3, 100), (1e-2, 1e-3, 1e-4, 1e-5)),
        "5 bumps, 1,000 bins": (bumps(rng, 5, 1000), (1e-2, 1e-3)),
        "10 digits, 32 x 32": (digits(10, 32), (1e-2, 1e-3, 1e-4)),
        "100 digits, 16 x 16": (digits(100, 16), (1e-2, 1e-3)),
        "5 random, 300 points in 3-D": (scattered(rng, 5, 300), (1e-1, 1e-2, 1e-3)),
    }
    header()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for work, (data, regs) in problems.items():
            for reg in regs:
                compare(work, *data, reg)
        print()
        for work in ("3 bumps, 100 bins", "100 digits, 16 x 16"):
            compare_debiased(work, *problems[work][0], 1e-2)


if __name__ == "__main__":
    main()
