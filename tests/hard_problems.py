"""Seeded transport problems from the corners of the supported range."""

import numpy as np


def hard_problem(seed, largest=40, smallest=1):
    """Return cost, a, b and the keywords of `solve`. The weights sum to 1."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(smallest, largest, 2)
    cost = _cost(rng, n, m) * 10 ** rng.uniform(-6, 6)
    cost -= rng.choice([0, 0.5, 3]) * cost.max()
    a, b = _weights(rng, n), _weights(rng, m)
    allowed = np.ones((n, m), bool)
    if rng.random() < 0.3:
        allowed = rng.random((n, m)) < rng.uniform(0.1, 0.9)
        allowed[a.argmax(), b.argmax()] = True
        # The margins of a plan that uses every allowed pair are feasible, and force no zeros.
        plan = np.outer(a, b) * allowed * rng.uniform(0.1, 1, (n, m))
        a, b = plan.sum(axis=1) / plan.sum(), plan.sum(axis=0) / plan.sum()
    reference = None
    if rng.random() < 0.25:
        reference = np.ones((n, m)) if rng.random() < 0.5 else 10 ** rng.uniform(-3, 0, (n, m))
    if reference is not None and rng.random() < 0.5:
        reference *= allowed
    else:
        cost[~allowed] = np.inf
    reg = (np.ptp(cost[np.isfinite(cost)]) or 1.0) * 10 ** rng.uniform(-5, 3)
    return cost, a, b, {"reg": reg, "divergence": _divergence(rng), "reference": reference}


def _cost(rng, n, m):
    kind = rng.integers(4)
    if kind == 0:
        return rng.random((n, m))
    if kind == 1:
        return (np.linspace(0, 1, n)[:, None] - np.linspace(0, 1, m)) ** 2
    if kind == 2:
        return ((rng.normal(size=(n, 1, 2)) - rng.normal(size=(m, 2))) ** 2).sum(axis=2)
    return rng.integers(0, 4, (n, m)).astype(float)


def _weights(rng, size):
    kind = rng.integers(5)
    if kind == 0:
        weights = np.ones(size)
    elif kind == 1:
        weights = rng.random(size) + 0.01
    elif kind == 2:
        weights = 10 ** rng.uniform(-30, 0, size)
    elif kind == 3:
        weights = np.exp(-np.minimum(69, 100 * (np.linspace(0, 1, size) - rng.random()) ** 2))
    else:
        weights = rng.poisson(1.5, size) + 1.0 * (np.arange(size) == rng.integers(size))
    return weights / weights.sum()


def _divergence(rng):
    kind = rng.integers(8)
    if kind < 2:
        return "kl"
    if kind < 4:
        return (
            f"tsallis:{rng.choice([1.1, 1.5, 2, 2, 3]) if kind == 2 else rng.uniform(0.01, 0.99)}"
        )
    alphas = 10 ** rng.uniform(-6, -1), rng.uniform(0.1, 0.9), 1 - 10 ** rng.uniform(-4, -1)
    return f"renyi:{alphas[kind % 3]}"
