"""Fields and decoding, beside hmmlearn's compiled core and the obvious NumPy."""

import itertools

import numpy as np
from hmmlearn import _hmmc
from scipy import optimize

from benchmarks.survey import Case, close
from divergia import graphical
from divergia.graphical import MarkovField

STATES = 6
SIDE = 4


def chain(n, rng):
    """Return scores that hmmlearn can take too: the first step holds a start of all ones."""
    return -rng.chisquare(2, (n, STATES)), np.log(rng.dirichlet(np.ones(STATES), STATES))


def chains(n, rng):
    unary, pairwise = chain(40 * n, rng)
    return unary.reshape(n, 40, STATES), pairwise


def factors(n, rng):
    return tuple(map(np.exp, chain(n, rng)))


def peer_path(unary, pairwise):
    return _hmmc.viterbi(np.ones(STATES), np.exp(pairwise), unary)[1]


def peer_q_path(unary, pairwise):
    return peer_path(2 * (np.sqrt(unary) - 1), 2 * (np.sqrt(pairwise) - 1))


def forward(unary, pairwise):
    return _hmmc.forward_scaling(np.ones(STATES), np.exp(pairwise), np.exp(unary))


def peer_marginals(unary, pairwise):
    start, moves, likelihoods = np.ones(STATES), np.exp(pairwise), np.exp(unary)
    _, ahead, scales = _hmmc.forward_scaling(start, moves, likelihoods)
    both = ahead * _hmmc.backward_scaling(start, moves, likelihoods, scales)
    return both / both.sum(1, keepdims=True)


def plain_draws(unary, pairwise, size=20):
    """Filter forwards, and sample backwards."""
    rng, filtered, moves = np.random.default_rng(0), forward(unary, pairwise)[1], np.exp(pairwise)
    draws, onward = np.empty((size, len(unary)), int), np.ones((size, STATES))
    for t in reversed(range(len(unary))):
        totals = (filtered[t] * onward).cumsum(1)
        draws[:, t] = (totals < rng.random((size, 1)) * totals[:, -1:]).sum(1)
        onward = moves.T[draws[:, t]]
    return draws


def same_frequencies(ours, theirs):
    shares = [np.bincount(draws.ravel(), minlength=STATES) / draws.size for draws in (ours, theirs)]
    np.testing.assert_allclose(*shares, atol=4 / np.sqrt(ours.size / 10))


def plain_best_energies(unary, pairwise, k=5):
    best = np.full((k, STATES), -np.inf)
    best[0] = unary[0]
    for row in unary[1:]:
        best = np.sort((best[:, :, None] + pairwise).reshape(-1, STATES), axis=0)[-k:] + row
    return np.sort(best.ravel())[: -k - 1 : -1]


def as_terms(unary, pairwise):
    return dict(enumerate(unary)) | {(t, t + 1): pairwise for t in range(len(unary) - 1)}


def plain_conditional(unary, pairwise):
    unary = unary.copy()
    unary[2, 1:] = -np.inf
    return np.delete(peer_marginals(unary, pairwise), 2, axis=0)


def grid_scores(rng, side=SIDE):
    """Return couplings on a square of binary nodes, which are numbered row by row."""
    nodes = range(side * side)
    edges = [(k, k + 1) for k in nodes if (k + 1) % side] + [(k, k + side) for k in nodes[:-side]]
    return {(k,): rng.normal(size=2) for k in nodes} | {e: rng.normal(size=(2, 2)) for e in edges}


def grid(n, rng):
    return (grid_scores(rng, round(np.log2(n) ** 0.5)),)


def plain_energies(scores):
    count = 1 + max(map(max, scores))
    total = np.zeros((2,) * count)
    for scope, table in scores.items():
        total += table.reshape([2 if node in scope else 1 for node in range(count)])
    return total


def plain_table(scores, q):
    gaps = plain_energies(scores)
    gaps -= gaps.max()
    if q == 1:
        return np.exp(gaps) / np.exp(gaps).sum()

    def table(alpha):
        return np.maximum(1 + (1 - q) * (gaps - alpha), 0) ** (1 / (1 - q))

    bound = (gaps.size ** (q - 1) - 1) / (q - 1)
    return table(optimize.brentq(lambda alpha: table(alpha).sum() - 1, 0, bound))


def plain_marginals(scores, q):
    table = plain_table(scores, q)
    return [np.moveaxis(table, k, 0).reshape(2, -1).sum(1) for k in range(table.ndim)]


GRID = grid_scores(np.random.default_rng(0))
FIELD, TABLE = MarkovField(GRID, 1.1), plain_table(GRID, 1.1)


def configurations(n, rng):
    return (rng.integers(2, size=(n, SIDE * SIDE)),)


def plain_log_probs(states):
    energies = sum(table[tuple(states[:, scope].T)] for scope, table in GRID.items())
    return np.log1p(-0.1 * (energies - FIELD.alpha)) / -0.1


def plain_grid_draws(size):
    cells = np.random.default_rng(0).choice(TABLE.size, size, p=TABLE.ravel() / TABLE.sum())
    return np.column_stack(np.unravel_index(cells, TABLE.shape))


def potentials(n, rng):
    """Return a ring of five nodes, whose table has about n entries."""
    size = round(n**0.2)
    return ({(k, (k + 1) % 5): rng.random((size, size)) for k in range(5)},)


def plain_ring(tables):
    ab, bc, cd, de, ea = tables.values()
    total = ab[:, :, None, None, None] + bc[:, :, None, None] + cd[:, :, None] + de
    return (1 + (total + ea.T[:, None, None, None]) / 2) ** 2


def ring(n, rng):
    return (plain_ring(*potentials(n, rng)),)


def plain_edges(table):
    scores, pairs = np.sqrt(table), itertools.combinations(range(table.ndim), 2)
    return [(i, j) for i, j in pairs if abs(np.diff(np.diff(scores, axis=i), axis=j)).max() > 1e-9]


def plain_potentials(table):
    rest, found = 2 * (np.sqrt(table) - 1), {}
    for scope in [(k,) for k in range(table.ndim)] + plain_edges(table):
        part = rest[tuple(slice(None if k in scope else 1) for k in range(table.ndim))].copy()
        rest -= part
        found[scope] = part.squeeze()
    return found


def same_potentials(ours, theirs):
    assert ours.keys() == theirs.keys()
    for scope, table in ours.items():
        close(table, theirs[scope])


def on_chain(name, ours, peer, theirs, large, **options):
    return Case(name, chain, ours, peer, theirs, 5, large, **options)


def on_grid(q):
    return Case(
        f"MarkovField.marginals, grid, q = {q}",
        grid,
        lambda scores: MarkovField(scores, q).marginals().array,
        "NumPy, the whole table",
        lambda scores: plain_marginals(scores, q),
        2**4,
        2**16,
    )


RING = [(k, (k + 1) % 5) for k in range(5)]
BOTH = ("frame", "torch")
CASES = [
    on_chain(
        "viterbi",
        lambda *x: graphical.viterbi(*x)[0],
        "hmmlearn",
        peer_path,
        150_000,
        interfaces=BOTH,
    ),
    Case(
        "viterbi, q = 0.5",
        factors,
        lambda *x: graphical.viterbi(*x, q=0.5)[0],
        "hmmlearn",
        peer_q_path,
        5,
        100_000,
    ),
    Case(
        "viterbi, a batch",
        chains,
        lambda *x: graphical.viterbi(*x)[0],
        "hmmlearn",
        lambda unary, pairwise: [peer_path(one, pairwise) for one in unary],
        2,
        5000,
    ),
    on_chain(
        "MarkovField.chain, marginals",
        lambda *x: MarkovField.chain(*x).marginals().array,
        "hmmlearn",
        peer_marginals,
        60_000,
        interfaces=BOTH,
    ),
    on_chain(
        "MarkovField.chain, alpha",
        lambda *x: MarkovField.chain(*x).alpha,
        "hmmlearn",
        lambda *x: forward(*x)[0],
        60_000,
    ),
    on_chain(
        "MarkovField.chain, 20 samples",
        lambda *x: MarkovField.chain(*x).sample(20, 0),
        "NumPy",
        plain_draws,
        2000,
        agree=same_frequencies,
    ),
    on_chain(
        "MarkovField.chain, 5 best",
        lambda *x: [energy for _, energy in MarkovField.chain(*x).k_best(5)],
        "NumPy, energies only",
        plain_best_energies,
        2000,
    ),
    on_chain(
        "MarkovField.chain, condition",
        lambda *x: MarkovField.chain(*x).condition({2: 0}).marginals().array,
        "hmmlearn",
        plain_conditional,
        2000,
    ),
    Case(
        "MarkovField, map of a path",
        lambda n, rng: (as_terms(*chain(n, rng)),),
        lambda terms: list(MarkovField(terms).map()[0].values()),
        "hmmlearn",
        lambda terms: peer_path(
            np.array([terms[t] for t in range(len(terms) // 2 + 1)]), terms[0, 1]
        ),
        5,
        1000,
    ),
    *map(on_grid, (1, 1.1, 0.9)),
    Case(
        "MarkovField.table",
        grid,
        lambda scores: MarkovField(scores).table(),
        "NumPy",
        lambda scores: plain_table(scores, 1),
        2**4,
        2**16,
    ),
    Case(
        "MarkovField.log_prob",
        configurations,
        FIELD.log_prob,
        "NumPy",
        plain_log_probs,
        2,
        50_000,
        interfaces=BOTH,
    ),
    Case(
        "MarkovField.sample",
        lambda n, rng: (n,),
        FIELD.sample,
        "NumPy, from the whole table",
        plain_grid_draws,
        10,
        40_000,
        agree=same_frequencies,
    ),
    Case(
        "table_from_potentials",
        potentials,
        lambda tables: graphical.table_from_potentials(tables, 0.5),
        "NumPy",
        plain_ring,
        32,
        500_000,
    ),
    Case(
        "minimal_graph",
        ring,
        lambda table: list(graphical.minimal_graph(table, 0.5).edges),
        "NumPy",
        plain_edges,
        32,
        160_000,
        interfaces=("torch",),
    ),
    Case(
        "is_q_markov",
        ring,
        lambda table: graphical.is_q_markov(table, RING, 0.5),
        "NumPy",
        lambda table: all(j - i in (1, 4) for i, j in plain_edges(table)),
        32,
        160_000,
    ),
    Case(
        "clique_potentials",
        ring,
        lambda table: graphical.clique_potentials(table, 0.5),
        "NumPy",
        plain_potentials,
        32,
        160_000,
        agree=same_potentials,
    ),
]
