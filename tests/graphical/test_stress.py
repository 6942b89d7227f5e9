import itertools
import math
import pickle

import dask.array as da
import networkx as nx
import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose, assert_array_equal

from divergia.graphical import (
    MarkovField,
    clique_potentials,
    is_q_markov,
    minimal_graph,
    table_from_potentials,
    viterbi,
)
from divergia.graphical.elimination import eliminate

UNARY = np.array([[1.0, 3, 2], [4, 1, 2], [2, 2.5, 1]])
MOVES = np.array([[2.0, 1, 1], [1, 3.25, 2], [4, 1, 2]])
HUGE = np.broadcast_to(1.0, (10**6, 10**6))


def energies(unary, moves):
    """List a chain's energies in extended precision, with an axis for each step."""
    steps, n = unary.shape
    assert moves.shape[-2:] == (n, n)
    unary, moves = unary.astype(np.longdouble), np.broadcast_to(moves, (steps - 1, n, n))
    table = unary[0]
    for t in range(1, steps):
        table = table[..., None] + moves[t - 1] + unary[t]
    return table


def as_scores(factors, q):
    if q is None:
        return factors
    assert not ((factors < 0) & np.isfinite(factors)).any()
    logs = np.log(factors) if q == 1 else (np.longdouble(factors) ** (1 - q) - 1) / (1 - q)
    return np.where(factors == -np.inf, -np.inf, logs)


def each_argument(call, check, first=UNARY, second=MOVES):
    stress(lambda x: call(x, second), first, lambda x, answer: check(x, second, answer))
    stress(lambda y: call(first, y), second, lambda y, answer: check(first, y, answer))


@pytest.mark.parametrize("q", [None, 0.5, 1, 2])
def test_viterbi(q):
    def call(unary, moves):
        path, score = viterbi(unary, moves, q=q)
        return np.append(path, score)

    def check(unary, moves, answer):
        table = energies(as_scores(unary.reshape(unary.shape[-2:]), q), as_scores(moves, q))
        assert_allclose(answer[-1], float(table.max()))
        assert_allclose(table[tuple(answer[:-1].astype(int))], table.max())

    each_argument(call, check)


@pytest.mark.parametrize("offset", [1e17, -1e30])
def test_moves_that_all_score_hugely_do_not_hide_the_states(offset):
    flat = np.full((3, 3), offset)
    for moves, total in [(flat, 2 * offset), (np.stack([0 * flat, flat]), offset)]:
        path, score = viterbi(UNARY, moves)
        assert_array_equal(path, UNARY.argmax(1))
        assert score == pytest.approx(total)


def test_a_huge_move_that_no_path_takes_leaves_the_rest_exact():
    unary, moves = UNARY.copy(), MOVES.copy()
    unary[:, 0], moves[0, 0] = -np.inf, 1e30
    path, score = viterbi(unary, moves)
    assert score == energies(unary, moves).max() == energies(unary, moves)[tuple(path)]
    chain, table = MarkovField.chain(unary, moves), energies(unary, moves)
    for field in (chain, MarkovField(chain.scores)):
        check_table(field.table(), table, 1)
        check_table(field.marginal(0, 1, 2), table, 1)
        check_table(field.prob(list(np.ndindex(3, 3, 3))).reshape(3, 3, 3), table, 1)


def check_table(table, scores, q):
    assert_allclose(table.sum(), 1)
    gaps = (scores - scores.max()).astype(float)
    if q == 1:
        assert_allclose(table, table.max() * np.exp(gaps), atol=1e-14)
    else:
        bracket = np.maximum(table.max() ** (1 - q) + (1 - q) * gaps, 0)
        assert_allclose(table, bracket ** (1 / (1 - q)), atol=1e-14)


@pytest.mark.parametrize("q", [0.5, 1, 1.5])
@pytest.mark.parametrize("factors", [False, True])
@pytest.mark.parametrize("listed", [False, True])
def test_fields(q, factors, listed):
    def build(unary, moves):
        if not listed:
            return MarkovField.chain(unary, moves, q, factors=factors)
        constructor = MarkovField.from_factors if factors else MarkovField
        return constructor({(0, 1): unary, (1, 2): moves}, q)

    def call(unary, moves):
        field = build(unary, moves)
        table = field.table()
        assert_allclose(field.marginal(0), table.reshape(len(table), -1).sum(1), atol=1e-13)
        assert field.prob(field.map()[0]) == pytest.approx(table.max())
        return table

    def check(unary, moves, table):
        unary, moves = (as_scores(x, q if factors else None) for x in (unary, moves))
        # Without their largest scores, huge tables leave the others their digits.
        unary, moves = unary - unary.max(None if listed else 1, keepdims=True), moves - moves.max()
        check_table(table, unary[..., None] + moves if listed else energies(unary, moves), q)

    each_argument(call, check)


@pytest.mark.parametrize("q", [0.5, 1, 1.5])
def test_probabilities_sum_to_one_where_a_huge_penalty_cannot_be_avoided(q):
    unary, moves = np.array([[0, -1e30], [0.3, 0], [-1e30, 0]]), [[0.2, -1e30], [-1e30, 0]]
    field, states = MarkovField.chain(unary, moves, q), list(np.ndindex(2, 2, 2))
    assert field.prob(states).sum() == pytest.approx(1)
    assert field.table().sum() == pytest.approx(1)


def test_log_prob():
    field, table = MarkovField.chain(UNARY, MOVES), energies(UNARY, MOVES).astype(float)

    def check(states, answer):
        assert np.isin(states, range(3)).all()
        found = table[tuple(np.moveaxis(states.astype(int), -1, 0))]
        assert_allclose(answer, found - np.log(np.exp(table).sum()))

    stress(field.log_prob, [[0, 1, 2], [2, 2, 1]], check)
    for wrong in (-1, 3, 2**40):
        with pytest.raises(ValueError, match=r"x\[1\] is"):
            field.log_prob(np.array([0, wrong, 0]))


@pytest.mark.parametrize("q", [0.5, 1, 1.5])
@pytest.mark.parametrize("shared", [False, True])
def test_a_chain_given_any_evidence(q, shared):
    rng = np.random.default_rng(0)
    unary, moves = rng.random((4, 2)) / 4, rng.random((2, 2) if shared else (3, 2, 2)) / 4
    moves[..., 1, 1] = unary[3, 0] = -np.inf
    field = MarkovField.chain(unary, moves, q)
    table = field.table()
    for states in itertools.product([0, 1, slice(None)], repeat=4):
        evidence = {t: state for t, state in enumerate(states) if isinstance(state, int)}
        part = table[states]
        assert field.prob(evidence) == pytest.approx(part.sum(), abs=1e-14)
        if part.ndim and part.any():
            rest = pickle.loads(pickle.dumps(field.condition(evidence)))
            assert_allclose(rest.table(), part / part.sum(), atol=1e-13)
            assert_allclose(rest.marginal(*rest.nodes), part / part.sum(), atol=1e-13)
            assert all(abs(s - t) == 1 for s, t in rest.graph.edges)


@pytest.mark.parametrize("q", [0.5, 1, 2])
def test_hammersley_clifford(q):
    good = table_from_potentials({(0, 1): UNARY / 9, (1, 2): MOVES / 9}, q)

    def edges(table):
        return nx.to_numpy_array(minimal_graph(table, q))

    def check_edges(table, adjacency):
        assert (table > 0).all()
        scores = np.log(table) if q == 1 else (table / table.max()) ** (1 - q)
        for i, j in itertools.combinations(range(table.ndim), 2):
            mixed = abs(np.diff(np.diff(scores, axis=i), axis=j)).max(initial=0)
            assert adjacency[i, j] == (mixed > 1e-9)
        assert is_q_markov(table, nx.from_numpy_array(adjacency), q)

    def summed(table):
        potentials = clique_potentials(table, q)
        axes = range(np.ndim(table))
        return sum(
            np.expand_dims(x, [k for k in axes if k not in scope])
            for scope, x in potentials.items()
        )

    def check_sum(table, total):
        assert_allclose(total, as_scores(table, q).astype(float))

    def check_exp(potential, table):
        bracket = np.maximum(1 + (1 - q) * potential, 0)
        assert_allclose(table, np.exp(potential) if q == 1 else bracket ** (1 / (1 - q)))

    stress(edges, good, check_edges)
    stress(summed, good, check_sum)
    stress(lambda x: table_from_potentials({(0, 1): x}, q), UNARY / 9, check_exp)


@pytest.mark.parametrize(
    ("graph", "width"),
    [
        (nx.balanced_tree(3, 5), 1),
        (nx.cycle_graph(50), 2),
        (nx.complete_graph(9), 8),
        (nx.circulant_graph(40, [1, 2, 3]), 6),
    ],
)
def test_elimination_reaches_the_treewidth(graph, width):
    edges = list(nx.convert_node_labels_to_integers(graph).edges)
    order = eliminate(edges, [3] * len(graph), 10**8)
    assert sorted(node for node, _ in order) == list(range(len(graph)))
    assert max(len(neighbours) for _, neighbours in order) == width


FIELD = MarkovField.chain(UNARY, MOVES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: viterbi(HUGE, HUGE), "unary needs .* GB"),
        (lambda: viterbi(UNARY, MOVES, q=math.nan), "q must be finite"),
        (lambda: viterbi(da.ones((3, 3)), MOVES), "unary is a Dask array"),
        (lambda: MarkovField({(0, 1): HUGE}), "GB of memory"),
        (lambda: MarkovField({0: [0, 1]}, nodes=5), "nodes must"),
        (lambda: MarkovField({0: [0, 1]}, nodes=[[0]]), "nodes must"),
        (lambda: MarkovField({0: [0, 1]}, budget=1.5), "budget must"),
        (lambda: MarkovField.chain(np.ones((70, 1)), [[0]]).table(), "64 axes"),
        (lambda: MarkovField.chain(UNARY, MOVES, max_entries=20).sample(), "max_entries = 20"),
        (lambda: minimal_graph(HUGE, 1), "table needs .* GB"),
        (lambda: minimal_graph(UNARY, 1, nodes=2), "nodes must"),
        (lambda: minimal_graph(UNARY, 1, tol=-1), "tol must"),
        (lambda: FIELD.log_prob(np.broadcast_to(0, (10**12, 3))), "GB of memory"),
        (lambda: FIELD.sample(10**12), "GB of memory"),
        (lambda: FIELD.sample(2, random_state="a"), "random_state must"),
        (lambda: FIELD.k_best(0), "k must"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_random_state_seeds_samples():
    assert_array_equal(*(FIELD.sample(9, np.random.RandomState(1)) for _ in range(2)))
