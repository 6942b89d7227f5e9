"""Transport beside POT. A case's size is its number of pairs, unless it is a batch or a line."""

import math
from functools import partial

import numpy as np
import ot
from scipy.spatial.distance import cdist

from benchmarks.survey import Case, close
from divergia import transport

BOTH = "frame", "torch"
REG = 0.03
# POT stops on a 2-norm, which is below the L1 error that we hold to 1e-9.
STOP = {"stopThr": 1e-10, "numItermax": 10**6}


def near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def weights(rng, *shape):
    drawn = rng.uniform(0.2, 1, shape)
    return drawn / drawn.sum(axis=-1, keepdims=True)


def clouds(pairs, rng, aspect=1.0, dim=5):
    n, m = round(math.sqrt(pairs / aspect)), round(math.sqrt(pairs * aspect))
    x, y = rng.random((n, dim)), rng.beta(2, 3, (m, dim))
    return x, y, weights(rng, n), weights(rng, m)


def dense(pairs, rng, aspect=1.0):
    x, y, a, b = clouds(pairs, rng, aspect)
    return cdist(x, y, "sqeuclidean"), a, b


def wide(pairs, rng):
    return clouds(pairs, rng, aspect=pairs / 3**2 if pairs < 1000 else pairs / 37**2)


def forbidding(pairs, rng):
    cost, a, b = dense(pairs, rng)
    cost[rng.random(cost.shape) < 0.1] = np.inf
    return cost, a, b


def metric(pairs, rng):
    x, _, a, b = clouds(pairs, rng)
    return cdist(x, x), a, b


def line(n, rng):
    return rng.normal(size=n), rng.random(n + 1), weights(rng, n), weights(rng, n + 1)


def batch(count, rng, n=13, m=17):
    return dense(n * m, rng, m / n)[0], weights(rng, count, n), weights(rng, count, m)


def sparse_batch(count, rng, bins=450, used=24):
    """Documents of a few words each, from one vocabulary."""
    a, b = np.zeros((2, count, bins))
    for row in (*a, *b):
        row[rng.choice(bins, used, replace=False)] = weights(rng, used)
    return metric(bins**2, rng)[0], a, b


def histograms(pairs, rng):
    cost, a, _ = metric(pairs, rng)
    return weights(rng, 7, len(a)), cost**2


def solved(pairs, rng):
    x, y, a, b = clouds(pairs, rng)
    result = transport.solve_sample(x, y, a, b, reg=0.3)
    return result, result.plan, y


def plan(cost, a, b, **options):
    return transport.solve(cost, a, b, **options).plan


def linear(cost, a, b, **options):
    return transport.solve(cost, a, b, **options).value_linear


def sinkhorn(cost, a, b, reg=REG):
    return ot.sinkhorn(a, b, cost, reg, **STOP)


def emd(cost, a, b):
    return ot.emd(a, b, cost, numItermax=10**9)


def each(solver):
    """Solve a batch in a loop, each problem without its empty bins, and return the values."""

    def values(cost, rows, columns):
        found = []
        for a, b in zip(rows, columns, strict=True):
            own = cost[a > 0][:, b > 0]
            found.append(np.vdot(own, solver(own, a[a > 0], b[b > 0])))
        return found

    return values


def debiased(x, y, a, b):
    def value(x, y, a, b):
        cost = ot.dist(x, y)
        found = sinkhorn(cost, a, b, 0.3)
        return np.vdot(found, cost + 0.3 * np.log(found / np.outer(a, b)))

    return value(x, y, a, b) - (value(x, x, a, a) + value(y, y, b, b)) / 2


def case(name, make, ours, peer, theirs, large, tiny=9, agree=near, interfaces=BOTH):
    return Case(f"transport.{name}", make, ours, peer, theirs, tiny, large, agree, interfaces)


CASES = [
    case("solve, exact", dense, plan, "POT emd", emd, 300_000),
    case("solve, KL", dense, partial(plan, reg=REG), "POT sinkhorn", sinkhorn, 700_000),
    case(
        "solve, KL, forbidden pairs",
        forbidding,
        partial(plan, reg=REG),
        "POT sinkhorn",
        sinkhorn,
        500_000,
        tiny=36,
    ),
    case(
        "solve, KL, unbalanced",
        dense,
        partial(plan, reg=REG, unbalanced=1.0),
        "POT sinkhorn_unbalanced",
        lambda cost, a, b: ot.sinkhorn_unbalanced(a, b, cost, REG, 1.0, **STOP),
        500_000,
    ),
    case(
        "solve, Renyi 0.4",
        dense,
        partial(linear, reg=REG, divergence="renyi:0.4"),
        "POT emd, which has no regulariser",
        lambda cost, a, b: np.vdot(cost, emd(cost, a, b)),
        150_000,
        agree=lambda ours, exact: np.testing.assert_array_less(abs(ours - exact), 2 * REG),
    ),
    case("solve, exact batch", batch, linear, "POT emd in a loop", each(emd), 700, tiny=2),
    case(
        "solve, KL batch",
        batch,
        partial(plan, reg=0.1),
        "POT solve_batch",
        lambda cost, a, b: (
            ot.solve_batch(
                np.broadcast_to(cost, (len(a), *cost.shape)),
                0.1,
                a,
                b,
                max_iter=10**5,
                tol=1e-9,
                method="sinkhorn",
            ).plan
        ),
        900,
        tiny=2,
    ),
    case(
        "solve, exact batch of sparse histograms",
        sparse_batch,
        linear,
        "POT emd in a loop",
        each(emd),
        150,
        tiny=2,
    ),
    case(
        "solve, KL batch of sparse histograms",
        sparse_batch,
        partial(linear, reg=REG),
        "POT sinkhorn in a loop",
        each(sinkhorn),
        25,
        tiny=2,
    ),
    case(
        "solve_sample, exact",
        clouds,
        lambda *given: transport.solve_sample(*given).value,
        "POT dist and emd2",
        lambda x, y, a, b: ot.emd2(a, b, ot.dist(x, y), numItermax=10**9),
        300_000,
    ),
    case(
        "solve_sample, KL, wide",
        wide,
        lambda *given: transport.solve_sample(*given, reg=REG).plan,
        "POT dist and sinkhorn",
        lambda x, y, a, b: sinkhorn(ot.dist(x, y), a, b),
        600_000,
    ),
    case(
        "solve_sample, on a line",
        line,
        lambda *given: transport.solve_sample(*given).value,
        "POT emd2_1d",
        ot.emd2_1d,
        70_000,
        tiny=3,
    ),
    case(
        "cost_matrix",
        lambda pairs, rng: clouds(pairs, rng)[:2],
        transport.cost_matrix,
        "SciPy cdist",
        partial(cdist, metric="sqeuclidean"),
        3_000_000,
        agree=close,
    ),
    case(
        "distance",
        metric,
        partial(transport.distance, p=2),
        "POT emd2",
        lambda distances, a, b: ot.emd2(a, b, distances**2, numItermax=10**9) ** 0.5,
        300_000,
    ),
    case(
        "sinkhorn_divergence",
        clouds,
        partial(transport.sinkhorn_divergence, reg=0.3),
        "POT sinkhorn, three times",
        debiased,
        300_000,
    ),
    case(
        "barycenter",
        histograms,
        lambda rows, cost: transport.barycenter(rows, cost, reg=REG).histogram,
        "POT barycenter",
        lambda rows, cost: ot.barycenter(rows.T, cost, REG, **STOP),
        250_000,
    ),
    case(
        "TransportResult.apply",
        solved,
        lambda result, plan, y: result.apply(y),
        "NumPy",
        lambda result, plan, y: plan @ y,
        400_000,
        interfaces=(),
    ),
    case(
        "TransportResult.barycentric_map",
        solved,
        lambda result, plan, y: result.barycentric_map(),
        "NumPy",
        lambda result, plan, y: plan @ y / plan.sum(axis=1, keepdims=True),
        400_000,
        interfaces=(),
    ),
]
