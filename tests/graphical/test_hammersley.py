import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from divergia.graphical import (
    MarkovField,
    clique_potentials,
    is_q_markov,
    minimal_graph,
    table_from_potentials,
)


@given(st.integers(0, 10**6), st.floats(-1, 3), st.sampled_from([1e-30, 1, 1e30]))
def test_the_graph_and_the_table_come_back(seed, q, scale):
    rng, graph = np.random.default_rng(seed), nx.gnp_random_graph(5, 0.5, seed)
    potentials = {
        tuple(clique): rng.uniform(-0.05, 0.05, [2 + node % 2 for node in clique])
        for clique in nx.find_cliques(graph)
    }
    table = table_from_potentials(potentials, q, nodes=range(5))
    assert nx.utils.graphs_equal(minimal_graph(scale * table, q), graph)
    assert is_q_markov(table, graph, q)
    assert all(not is_q_markov(table, set(graph.edges) - {edge}, q) for edge in graph.edges)
    found = clique_potentials(table, q)
    assert all(graph.has_edge(a, b) for scope in found for a in scope for b in scope if a != b)
    np.testing.assert_allclose(table_from_potentials(found, q), table, rtol=1e-12)


def test_a_field_is_recovered_from_its_table_at_its_own_q_only():
    rng = np.random.default_rng(0)
    field = MarkovField({(a, b): rng.normal(size=(2, 2)) for a, b in ["ab", "bc"]}, 1.5)
    table = field.table()
    assert is_q_markov(table, field.graph, 1.5, nodes="abc")
    assert is_q_markov(table.astype(np.float32), field.graph, 1.5, nodes="abc")
    assert not is_q_markov(table, field.graph, 1, nodes="abc")
    again = MarkovField(clique_potentials(table, 1.5, nodes="abc"), 1.5)
    assert again.alpha == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(again.table(), table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimal_graph([[1, 0], [1, 1]], 0.5), r"table\[0, 1\] is 0"),
        (lambda: minimal_graph([[1, 1e-300], [1, 1]], 4), "too wide"),
        (lambda: minimal_graph(np.ones((2, 2)), 1, nodes="aa"), "own name"),
        (lambda: is_q_markov(np.ones((2, 2)), [("a", "b")], 1), "nodes="),
        (lambda: is_q_markov(np.ones((2, 2)), nx.DiGraph([(0, 1)]), 1), "undirected"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
