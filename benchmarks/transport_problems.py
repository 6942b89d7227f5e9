"""The costs and weights that the transport benchmarks share."""

import numpy as np

import divergia as dv

KINDS = ("2-D", "50-D", "grid")


def problem(kind, n, seed=0):
    """Return a squared-distance cost with a maximum of 1, and uneven weights."""
    rng = np.random.default_rng(seed)
    if kind == "grid":
        x = y = np.linspace(0, 1, n)
    else:
        dim = int(kind.removesuffix("-D"))
        x, y = rng.normal(size=(n, dim)), rng.uniform(-1, 2, size=(n, dim))
    cost = dv.transport.cost_matrix(x, y)
    a, b = rng.uniform(0.1, 1, (2, n))
    if kind == "grid":
        a, b = a * (1.5 - x), b * (0.5 + y)
    return cost / cost.max(), a / a.sum(), b / b.sum()


def margin_error(plan, a, b):
    plan = np.asarray(plan)
    return np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()
