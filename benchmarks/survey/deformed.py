"""The q-calculus, beside its formulas in plain NumPy, SciPy's entropy and entmax."""

from functools import partial

import numpy as np
from scipy import special, stats

import divergia as dv
from benchmarks.survey import Case


def numbers(n, rng):
    return (rng.uniform(0.1, 2, n),)


def arguments(n, rng):
    return (rng.uniform(-3, 1, n),)


def pairs(n, rng):
    return tuple(rng.uniform(0.6, 1.5, (2, n)))


def factors(n, rng):
    return (rng.uniform(0.95, 1.05, (n, 30)),)


def histograms(n, rng, width=70):
    weights = rng.random((n, width))
    return (weights / weights.sum(1, keepdims=True),)


def scores(n, rng):
    return (rng.normal(size=(n, 70)),)


def plain_log(x, q):
    return np.log(x) if q == 1 else (x ** (1 - q) - 1) / (1 - q)


def plain_exp(u, q):
    return np.exp(u) if q == 1 else np.maximum(1 + (1 - q) * u, 0) ** (1 / (1 - q))


def plain_product(x, q):
    return plain_exp(plain_log(x, q).sum(-1), q)


def plain_quotient(x, y, q):
    return (x ** (1 - q) - y ** (1 - q) + 1) ** (1 / (1 - q))


def plain_tsallis(p, q):
    return stats.entropy(p, axis=-1) if q == 1 else (1 - (p**q).sum(-1)) / (q - 1)


def plain_renyi(p, q):
    return np.log((p**q).sum(-1)) / (1 - q)


def plain_escort(p, q):
    powers = p**q
    return powers / powers.sum(-1, keepdims=True)


def peer_softmax(scores, q):
    if q == 1:
        return special.softmax(scores, axis=-1)
    import entmax
    import torch

    return {0: entmax.sparsemax, 0.5: entmax.entmax15}[q](torch.from_numpy(scores)).numpy()


def cases(function, make, plain, orders, sizes, *, peer="NumPy", note=""):
    return [
        Case(
            f"{function.__name__} at {q:g}{note}",
            make,
            lambda *arrays, q=q: function(*arrays, q),
            peer,
            partial(plain, q=q),
            *sizes,
            interfaces=("frame", "torch") if q == orders[0] else (),
        )
        for q in orders
    ]


NUMBERS, ROWS = (10, 1_000_000), (2, 20_000)
SHORT_ROWS = partial(histograms, width=3)
CASES = [
    *cases(dv.log_q, numbers, plain_log, (0.5, 0.8, 1), NUMBERS),
    *cases(dv.exp_q, arguments, plain_exp, (0.5, 1.3), NUMBERS),
    *cases(dv.q_product, factors, plain_product, (0.8, 0.5), (2, 40_000)),
    *cases(dv.q_quotient, pairs, plain_quotient, (0.8,), (10, 400_000)),
    *cases(dv.tsallis_entropy, histograms, plain_tsallis, (0.4, 2), ROWS),
    *cases(dv.tsallis_entropy, histograms, plain_tsallis, (1,), ROWS, peer="SciPy"),
    *cases(dv.tsallis_entropy, SHORT_ROWS, plain_tsallis, (1.7,), (2, 300_000), note=", 3 bins"),
    *cases(dv.renyi_entropy, histograms, plain_renyi, (2.5,), ROWS),
    *cases(dv.escort, histograms, plain_escort, (1.7,), ROWS),
    *cases(dv.q_softmax, scores, peer_softmax, (0.5, 0), (2, 8000), peer="entmax"),
    *cases(dv.q_softmax, scores, peer_softmax, (1,), (2, 8000), peer="SciPy"),
]
