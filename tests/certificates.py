"""A transport certificate from the published formulas, in extended precision, sharing no code."""

from typing import NamedTuple

import numpy as np


class Certificate(NamedTuple):
    value: float
    gap: float
    error: float


def certify(cost, a, b, result, reg, divergence, reference=None, unbalanced=None):
    """Return the plan's objective, its excess over the potentials' dual, and the margin error."""
    name, _, index = divergence.partition(":")
    q = np.longdouble(float(index or 1))
    C, a, b, P, f, g = (
        np.asarray(x, np.longdouble) for x in (cost, a, b, result.plan, *result.potentials)
    )
    Q = np.outer(a, b) / np.sqrt(a.sum() * b.sum()) if reference is None else reference
    assert (P >= 0).all()
    live = np.isfinite(C) & (Q > 0) & (np.outer(a, b) > 0)
    assert not P[~live].any()
    rows, columns, mass = P.sum(axis=1), P.sum(axis=0), np.sum(Q, dtype=np.longdouble)
    i, j = np.nonzero(live)
    C, P, Q, s = C[i, j], P[i, j], Q[i, j], C[i, j] - f[i] - g[j]
    f, g = np.where(a > 0, f, 0), np.where(b > 0, g, 0)
    u = np.where(P > 0, P / Q, 1)
    tsallis = (P * (np.log(u) if q == 1 else np.expm1((q - 1) * np.log(u)) / (q - 1))).sum()

    if name == "renyi":
        r = 1 - q
        k = reg * q / r
        assert (s > 0).all()
        value = (P * C).sum() - reg * np.log((P * u**-r).sum() / P.sum()) / r
        dual = f @ a + g @ b + k - reg * np.log((Q * (s / k) ** (-q / r)).sum())
    else:
        x = -s / (q * reg)
        assert q >= 1 or (1 + (q - 1) * x > 0).all()
        power = np.exp(x) if q == 1 else np.maximum(1 + (q - 1) * x, 0) ** (q / (q - 1))
        value, dual = (P * C).sum() + reg * tsallis, -reg * (Q * power).sum()
        if unbalanced is None:
            dual += f @ a + g @ b + reg
        else:
            value += reg * (mass - P.sum()) + unbalanced * (_kl(rows, a) + _kl(columns, b))
            dual += reg * mass - unbalanced * (np.expm1(-f / unbalanced) @ a)
            dual -= unbalanced * (np.expm1(-g / unbalanced) @ b)
            a, b = a * np.exp(-f / unbalanced), b * np.exp(-g / unbalanced)
    error = np.abs(rows - a).sum() + np.abs(columns - b).sum()
    return Certificate(float(value), float(value - dual), float(error))


def _kl(p, q):
    used = p > 0
    return (p[used] * np.log(p[used] / q[used])).sum() - p.sum() + q.sum()
