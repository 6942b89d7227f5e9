"""One job from each part of the product, large enough to use the thread pool.

The inputs, divergences and fitted estimators are shared between calls, as in a server.
"""

from functools import cache

import numpy as np

import divergia as dv

_rng = np.random.default_rng(0)
ROWS = _rng.dirichlet(np.ones(24), size=3000)
X, Y = _rng.random((2, 300, 2))
COST = ((X[:, None] - Y) ** 2).sum(axis=-1)
SCORES = _rng.normal(size=(2000, 24))
TREE = [(child, (child - 1) // 3) for child in range(1, 200)]
JENSEN_SHANNON = dv.JensenShannon()
BALL = dv.manifolds.Stereographic(24, -1.0)


@cache
def _index():
    return dv.neighbors.NearestNeighbors(5).fit(ROWS)


@cache
def _clusters():
    return dv.cluster.KMeans(12, n_init=1, random_state=0).fit(ROWS)


def _factors():
    return dv.decomposition.NMF(3, tol=1e-2, random_state=0).fit(ROWS[:1000]).components_


def _flows():
    before = np.round(1000 * ROWS[:40, :4]) + 1
    return dv.flows.estimate(before, before @ (0.1 + 0.6 * np.eye(4))).table


JOBS = {
    "pairwise": lambda: dv.pairwise(ROWS[:400], divergence=JENSEN_SHANNON),
    "centroid": lambda: dv.centroid(ROWS, divergence=JENSEN_SHANNON),
    "enclosing ball": lambda: dv.enclosing_ball(ROWS[:500], divergence="kl").radius,
    "exact transport": lambda: dv.transport.solve(COST).value,
    "KL transport": lambda: dv.transport.solve(COST, reg=0.01).plan,
    "Renyi transport": lambda: dv.transport.solve(COST, reg=0.1, divergence="renyi:0.3").plan,
    "batch": lambda: dv.transport.solve(COST.reshape(-1, 6, 6), reg=0.1).value,
    "barycentre": lambda: dv.transport.barycenter(ROWS[:5], COST[:24, :24], reg=0.1).histogram,
    "search": lambda: _index().kneighbors(ROWS[:500])[0],
    "k-means": lambda: dv.cluster.KMeans(12, n_init=1, random_state=0).fit(ROWS).inertia_,
    "predict": lambda: _clusters().predict(ROWS),
    "NMF": _factors,
    "q-softmax": lambda: dv.q_softmax(SCORES, 0.5),
    "Viterbi": lambda: dv.graphical.viterbi(SCORES, SCORES[:24])[0],
    "Dirichlet": lambda: dv.distributions.Dirichlet.fit(ROWS).mean(),
    "manifold": lambda: BALL.dist(ROWS, ROWS[::-1]),
    "embedding": lambda: (
        dv.embedding.HierarchyEmbedding(2, max_iter=0, random_state=0).fit(TREE).embedding_
    ),
    "flows": _flows,
}


def run_job(name):
    return np.asarray(JOBS[name]())
