import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp
from scipy.stats import binom

from divergia import InfeasibleError
from divergia.deformed import exp_q, log_q, q_softmax
from divergia.graphical import MarkovField, methods

UNARY = [[0.5, 0.0, -0.25], [0.0, 0.75, 0.25], [-0.5, 0.25, 0.5], [0.25, 0.0, 0.125]]
PAIRWISE = [[0.5, -0.25, 0.0], [0.0, 0.375, -0.5], [0.25, 0.0, 0.625]]


def random_scores(seed, scale=1.0, spacing=None):
    """Loops, triples, separate components, unequal sizes and forbidden entries."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1 if seed % 4 == 3 else 2, 4, 7)
    scopes = [(k,) for k in range(7)]
    scopes += [tuple(rng.permutation(7)[: rng.integers(2, 4)].tolist()) for _ in range(2 + seed)]
    scores = []
    for scope in scopes:
        table = scale * rng.normal(size=sizes[list(scope)])
        table = table if spacing is None else np.rint(table / spacing) * spacing
        table.flat[1:] += np.where(rng.random(table.size - 1) < 0.07, -math.inf, 0)
        scores.append((scope, table))
    return scores, tuple(sizes)


def energies(scores, shape):
    grid = np.indices(shape)
    return sum(table[tuple(grid[list(scope)])] for scope, table in scores)


def summed_to(p, scope):
    return np.einsum(p, range(p.ndim), scope)


def check_against_enumeration(field, energy):
    p = q_softmax(energy.ravel(), field.q).reshape(energy.shape)
    close = {"rtol": 1e-10, "atol": 1e-13}
    np.testing.assert_allclose(field.table(), p, **close)
    assert field.alpha == pytest.approx(energy.max() - log_q(p.max(), field.q), rel=1e-10)
    for node, marginal in field.marginals().items():
        np.testing.assert_allclose(marginal, summed_to(p, [node]), **close)
    for scope in ([1, 0], [3, 0, 2]):
        np.testing.assert_allclose(field.marginal(*scope), summed_to(p, scope), **close)
    for state in range(p.shape[1]):
        mass = p[:, state].sum()
        assert field.prob({1: state}) == pytest.approx(mass, rel=1e-10, abs=1e-14)
        if mass > 1e-9:
            conditional = field.condition({1: state}).table()
            np.testing.assert_allclose(conditional, p[:, state] / mass, rtol=1e-8, atol=1e-11)
        elif mass == 0:
            with pytest.raises(InfeasibleError, match="probability 0"):
                field.condition({1: state})
    samples = field.sample(4000, random_state=0)
    counts = np.bincount(np.ravel_multi_index(samples.T, p.shape), minlength=p.size).reshape(
        p.shape
    )
    for scope in (range(p.ndim), *itertools.combinations(range(p.ndim), 2)):
        low, high = binom.interval(1 - 1e-9, 4000, summed_to(p, list(scope)).clip(0, 1))
        assert (
            (low <= summed_to(counts, list(scope))) & (summed_to(counts, list(scope)) <= high)
        ).all()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("q", "scale"),
    [(-1, 0.01), (0, 0.05), (0.8, 0.3), (1 - 1e-9, 1), (1, 1), (1 + 1e-9, 1), (1.05, 2), (3, 1e5)],
)
def test_random_graphs(seed, q, scale):
    scores, shape = random_scores(seed, scale)
    check_against_enumeration(MarkovField(scores, q), energies(scores, shape))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("q", "spacing"), [(0, 0.01), (0.7, 0.1), (1 - 1e-9, 1 / 3)])
def test_counting_on_a_lattice(seed, q, spacing, monkeypatch):
    monkeypatch.setattr(methods, "_SHORT_LIST", 1)
    scores, shape = random_scores(seed, 1.5 * spacing, spacing)
    field = MarkovField(scores, q)
    assert field.method == "lattice"
    check_against_enumeration(field, energies(scores, shape))


@pytest.mark.parametrize("q", [0.7, 1, 1.3])
@pytest.mark.parametrize(("matrices", "scale"), [(1, 1), (3, 1), (1, 400)])
@pytest.mark.parametrize("n", [3, 9])
def test_chains(q, matrices, scale, n):
    rng = np.random.default_rng(n)
    unary, pairwise = rng.normal(size=(4, n)) * scale, rng.normal(size=(matrices, n, n)) * scale
    unary[2, 0] = pairwise[0, 0, 0] = -math.inf
    field = MarkovField.chain(unary, pairwise, q)
    scores = [((t,), unary[t]) for t in range(4)]
    scores += [((t, t + 1), pairwise[t % matrices]) for t in range(3)]
    energy = energies(scores, (n,) * 4)
    if q == 1 and scale > 1:
        p = np.exp(energy - logsumexp(energy))
        np.testing.assert_allclose(field.marginals()[2], summed_to(p, [2]), atol=1e-12)
        assert field.log_prob({1: 0}) == pytest.approx(logsumexp(energy[:, 0]) - logsumexp(energy))
    else:
        check_against_enumeration(field, energy)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("spacing", [None, 1])
def test_k_best_lists_every_allowed_configuration_once_and_in_order(seed, spacing):
    scores, shape = random_scores(seed, spacing=spacing)
    energy, field = energies(scores, shape), MarkovField(scores)
    allowed = -np.sort(-energy[energy > -math.inf])
    for k in (25, 10**9):
        found = field.k_best(k)
        states = [tuple(x.values()) for x, _ in found]
        assert len(set(states)) == len(states)
        np.testing.assert_allclose([score for _, score in found], allowed[:k], atol=1e-12)
        np.testing.assert_allclose([energy[x] for x in states], allowed[:k], atol=1e-12)
    assert field.map()[1] == pytest.approx(allowed[0])


@pytest.mark.parametrize(
    ("q", "alpha", "top", "support", "marginal"),
    [
        (
            0.5,
            3.62618082378658297,
            0.249409936692912253,
            15,
            [0.0038327970995423, 0.14755327650488],
        ),
        (
            1.5,
            17.0062487702010888,
            0.0149061669125167931,
            81,
            [0.315833145149481, 0.331092284194759],
        ),
    ],
)
def test_reference_chain(q, alpha, top, support, marginal):
    field = MarkovField.chain(UNARY, PAIRWISE, q)
    assert field.map() == ({0: 0, 1: 2, 2: 2, 3: 2}, 2.625)
    assert field.alpha == pytest.approx(alpha, rel=1e-13)
    assert field.prob([0, 2, 2, 2]) == pytest.approx(top, rel=1e-13)
    assert np.count_nonzero(field.table()) == support
    np.testing.assert_allclose(np.asarray(field.marginals())[2, :2], marginal, rtol=1e-12)


@pytest.mark.parametrize(
    ("q", "score", "method"),
    [
        (0.98, -0.25, "lattice"),
        (1.004, -3, "gamma mixture"),
        (1.1, -1e7, "gamma mixture"),
        (1.1, -1e12, "gamma mixture"),
    ],
)
def test_300_nodes_against_the_binomial_sum(q, score, method):
    ones = np.arange(301)
    log_counts = gammaln(301) - gammaln(ones + 1) - gammaln(301 - ones)

    def masses(log_alpha):
        return np.exp(log_counts) * exp_q(score * ones - math.exp(log_alpha), q)

    log_alpha = brentq(lambda x: masses(x).sum() - 1, -40, 40, xtol=1e-15)
    field = MarkovField.chain(np.tile([0, score], (300, 1)), np.zeros((2, 2)), q)
    assert field.method == method
    assert field.alpha == pytest.approx(math.exp(log_alpha), rel=1e-8)
    expected = masses(log_alpha) @ ones / 300
    np.testing.assert_allclose(field.marginals().array[:, 1], expected, rtol=1e-8, atol=1e-16)
    # A marginal is exact to rounding beside 1, but `prob` keeps the digits of a rare event.
    assert field.prob({7: 1}) == pytest.approx(expected, rel=1e-8, abs=0)


def test_a_normaliser_beyond_floats_leaves_the_rest_exact():
    field = MarkovField.chain(np.tile([0, 1, -math.inf], (1500, 1)), np.eye(3), 2)
    assert field.alpha == math.inf
    assert field.log_prob(np.zeros(1500)) == pytest.approx(-1500 * math.log(2))
    np.testing.assert_allclose(field.marginals()[700], [0.5, 0.5, 0])


def test_vastly_many_tied_modes():
    field = MarkovField({k: [0.1 * k, 0.1 * k, 0.1 * (k - 1)] for k in range(200)}, 0)
    x = field.sample(3, random_state=0)
    np.testing.assert_allclose(field.log_prob(x), -200 * math.log(2))
    np.testing.assert_allclose(field.condition({0: 1}).marginal(5), [0.5, 0.5, 0])


@pytest.mark.parametrize("q", [0, 1, 2])
@pytest.mark.parametrize("pairwise", [np.eye(3), np.zeros((0, 3, 3))])
def test_a_chain_of_one_node(q, pairwise):
    field = MarkovField.chain([[0, 1, 0.5]], pairwise, q)
    np.testing.assert_allclose(field.marginal(0), q_softmax([0, 1, 0.5], q))
    assert field.sample(0).shape == (0, 1)


def test_rounding_noise_is_not_taken_for_a_lattice():
    unary = 1e15 + np.random.default_rng(0).normal(size=(60, 3)) * 9
    with pytest.raises(ValueError, match="not multiples"):
        MarkovField.chain(unary, np.eye(3), 0.9999, budget=100_000).marginals()


def test_names_factors_and_the_graph():
    factors = {("rain", (0, 1)): [[4, 1], [1, 2]], ((0, 1),): [1, 3], "rain": [1, 1]}
    field = MarkovField.from_factors(factors)
    np.testing.assert_allclose(field.table(), np.array([[4, 3], [1, 6]]) / 14)
    assert list(field.graph.edges) == [("rain", (0, 1))]
    assert field.map()[0] == {"rain": 1, (0, 1): 1}
    deformed = MarkovField.from_factors(factors, 0, nodes=[(0, 1), "rain"])
    assert (deformed.map()[1], deformed.nodes[1]) == (3, "rain")


def test_later_changes_to_the_input_do_not_reach_the_field():
    unary = np.zeros((2, 2))
    fields = MarkovField.chain(unary, np.eye(2)), MarkovField({0: unary[0]})
    unary[0, 0] = 9
    for field in fields:
        np.testing.assert_allclose(field.marginal(0), 0.5)


def test_a_grid_is_solved_and_a_wide_one_refused():
    coupling = 0.3 * np.array([[1, -1], [-1, 1]])
    narrow = MarkovField(dict.fromkeys(nx.grid_2d_graph(12, 12).edges, coupling), max_entries=10**6)
    np.testing.assert_allclose(narrow.marginals().array, 0.5)
    with pytest.raises(ValueError, match="treewidth"):
        MarkovField(dict.fromkeys(nx.grid_2d_graph(40, 40).edges, coupling)).map()


@pytest.mark.parametrize(("digits", "why"), [(17, "not multiples"), (3, "multiples of 0.001")])
def test_past_the_budget_only_the_best_configurations_are_given(digits, why):
    unary = np.random.default_rng(0).normal(size=(60, 3)).round(digits)
    field = MarkovField.chain(unary, np.eye(3), 0.99, budget=100_000)
    with pytest.raises(ValueError, match=f"past budget.*{why}"):
        field.marginals()
    assert len(field.k_best(3)) == 3


@pytest.mark.parametrize("q", [0.5, 1, 2])
def test_everything_forbidden(q):
    unary, pairwise = [[0, -math.inf], [-math.inf, 0]], [[0, -math.inf], [0, 0]]
    with pytest.raises(InfeasibleError):
        MarkovField.chain(unary, pairwise, q).marginals()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovField({}), "at least one node"),
        (lambda: MarkovField([1, 2]), "must map"),
        (lambda: MarkovField({"a": [0, math.nan]}), "is nan"),
        (lambda: MarkovField({"a": [0, -1e308]}), "use -inf"),
        (lambda: MarkovField({("a", "a"): np.eye(2)}), "twice"),
        (lambda: MarkovField({("a", "b"): [0, 1]}), "axis for each"),
        (lambda: MarkovField({"a": [0], ("a", "b"): np.eye(2)}), "2 states.*1 earlier"),
        (lambda: MarkovField({"a": [0]}, nodes="b"), "each node"),
        (lambda: MarkovField({"a": [0]}).marginal("b"), "no node 'b'"),
        (lambda: MarkovField({"a": [0]}).prob({"a": 1}), "below 1"),
        (lambda: MarkovField({"a": [0]}).prob([-1]), "counted from 0"),
        (lambda: MarkovField({"a": [0]}).condition({"a": 0}), "every node"),
        (lambda: MarkovField({"a": [0, 1]}, 1e9).alpha, "nearer 1"),
        (lambda: MarkovField.chain(np.zeros((99, 2)), np.eye(2)).table(), "max_entries"),
        (lambda: MarkovField.chain(np.zeros((2, 9, 2)), np.eye(2)), "one chain"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labelled_states_are_matched_by_name():
    field = MarkovField({("a", "b", "c"): np.log(np.arange(1, 9).reshape(2, 2, 2))})
    frame = pd.DataFrame({"b": [0, 1], "c": [0, 0], "a": [1, 0]})
    np.testing.assert_allclose(field.prob(frame), [5 / 36, 3 / 36])
    assert field.prob(frame.iloc[0]) == pytest.approx(5 / 36)
    np.testing.assert_allclose(field.condition(frame.iloc[0, :2]).table(), [1 / 6, 5 / 6])
    with pytest.raises(ValueError, match="one column for each"):
        field.prob(frame.rename(columns={"a": "z"}))


def test_evidence_has_no_probability_where_nothing_is_allowed():
    with pytest.raises(InfeasibleError):
        MarkovField({("a", "b"): np.full((2, 2), -np.inf)}).prob({"a": 0})
