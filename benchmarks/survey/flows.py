"""Voter flows. No Python package estimates them, so the peers are the obvious NumPy and SciPy."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linprog, nnls

from benchmarks.survey import Case, close
from divergia.flows import estimate, simulate, uncertainty

N, M = 7, 9


def results(n, rng):
    """Return units whose voters all follow one table, and so suit regression best."""
    before = rng.multinomial(700, rng.dirichlet(np.full(N, 6.0), n))
    moves = 0.7 * np.eye(N, M) + 0.3 * rng.dirichlet(np.ones(M), N)
    return before.astype(float), rng.multinomial(before, moves).sum(axis=1).astype(float)


def fitted(n, rng):
    before, after = results(n, rng)
    return estimate(before, after), before, after


def scaled(kernel, a, b, tol):
    """Iterative proportional fitting of a stack of tables."""
    y = np.ones_like(b)
    while True:
        x = a / np.einsum("...ij,...j->...i", kernel, y)
        sums = np.einsum("...ij,...i->...j", kernel, x)
        if (abs(sums * y - b).sum(axis=-1) <= tol * b.sum(axis=-1)).all():
            return x[..., None] * kernel * y[..., None, :]
        y = b / sums


def regression(before, after, forbidden=()):
    kernel = np.column_stack([nnls(before, votes)[0] for votes in after.T]) + 1e-3
    for move in forbidden:
        kernel[move] = 0
    return scaled(kernel, before, after, 1e-12)


def same_margins(ours, theirs):
    for axis in (1, 2):
        close(ours.sum(axis=axis), np.round(theirs.sum(axis=axis)))


def frechet(_, a, b):
    a, b, totals = a[:, :, None], b[:, None], a.sum(axis=1)[:, None, None]
    return np.maximum(a + b - totals, 0).sum(axis=0), np.minimum(a, b).sum(axis=0)


def drawn(flows, before, _):
    doubt = uncertainty.doubt(len(before), informed=False)
    table, rng = flows.table, np.random.default_rng(0)
    a, b = table.sum(axis=1), table.sum(axis=0)
    strength = np.exp(doubt.strength * rng.normal(size=(1000, 1, 1)))
    kernels = (table / np.outer(a, b)) ** strength / np.exp(
        doubt.cell * rng.standard_t(6, (1000, N, M))
    )
    return np.quantile(scaled(kernels, a, b, 1e-7), [0.05, 0.95], axis=0)


def rounded(flows, before, after):
    sums = np.vstack([np.kron(np.eye(N), np.ones(M)), np.kron(np.ones(N), np.eye(M))])
    whole, owed = np.floor(flows.unit_tables), 0.0
    for table, low, a, b in zip(flows.unit_tables, whole, before, after, strict=True):
        owed = owed + table - low
        lacking = np.append(a, b) - sums @ low.ravel()
        limits = np.column_stack([np.zeros(N * M), (table > low).ravel()])
        ups = linprog(-owed.ravel(), None, None, sums, lacking, limits).x.round().reshape(N, M)
        low += ups
        owed -= ups
    return whole


def noise(n):
    return np.random.default_rng(0).gumbel(size=(round(1.2 * 100 * n), N + M))


def all_voted(ours, theirs):
    assert ours.truth.sum() == ours.before.sum() == ours.after.sum()


def unit_tables(before, after, **options):
    return np.reshape(estimate(before, after, **options).unit_tables, (-1, N, M))


BARRED = {"forbidden": [(0, 3), (2, 5)]}
CASES = [
    Case(
        "flows.estimate",
        results,
        unit_tables,
        "SciPy nnls, NumPy scaling",
        regression,
        12,
        900,
        same_margins,
        ("frame", "torch"),
    ),
    Case(
        "flows.estimate, moves forbidden",
        results,
        partial(unit_tables, **BARRED),
        "SciPy nnls, NumPy scaling",
        partial(regression, **BARRED),
        12,
        900,
        same_margins,
    ),
    # `replace` forgets what the result has cached.
    Case("Flows.bounds", fitted, lambda x, *_: replace(x).bounds, "NumPy", frechet, 12, 9000),
    Case(
        "Flows.interval",
        fitted,
        lambda flows, *_: replace(flows).interval(),
        "NumPy scaling",
        drawn,
        12,
        900,
        partial(np.testing.assert_allclose, rtol=0.01),
    ),
    Case(
        "Flows.whole",
        fitted,
        lambda flows, *_: flows.whole().unit_tables,
        "SciPy linprog",
        rounded,
        12,
        250,
    ),
    Case(
        "flows.simulate",
        lambda n, rng: (n,),
        lambda n: simulate(n, N, M, voters=100, random_state=0),
        "NumPy, drawing the noise alone",
        noise,
        3,
        300,
        all_voted,
    ),
]
