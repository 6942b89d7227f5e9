"""`HierarchyEmbedding`, against brute force on small hierarchies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from divergia._core import threads
from divergia.embedding import HierarchyEmbedding
from divergia.embedding.graph import number_nodes
from divergia.embedding.tree import span
from divergia.plot import disk
from divergia.plot.style import new_figure

ANIMALS = [
    *[("cat", "mammal"), ("dog", "mammal"), ("whale", "mammal"), ("mammal", "animal")],
    *[("owl", "bird"), ("hen", "bird"), ("bird", "animal"), ("cat", "pet"), ("dog", "pet")],
    *[("pet", "animal"), ("kitten", "cat")],
]


def random_edges(n, second_parents=0.0, seed=0):
    rng = np.random.default_rng(seed)
    edges = [(child, int(rng.integers(child))) for child in range(1, n)]
    extra = [child for child in range(2, n) if rng.random() < second_parents]
    return edges + [(child, int(rng.integers(child))) for child in extra]


def fit(edges, dim=5, **options):
    return HierarchyEmbedding(dim, random_state=0, **options).fit(edges)


def ancestry(model, edges):
    above = np.zeros((len(model.nodes_),) * 2, bool)
    for child, parent in edges:
        above[model.nodes_.index(child), model.nodes_.index(parent)] = True
    for middle in range(len(above)):
        above |= above[:, middle, None] & above[middle]
    return above


def all_distances(x):
    room = 1 - (x**2).sum(1)
    return np.arccosh(1 + 2 * ((x[:, None] - x) ** 2).sum(2) / np.outer(room, room))


def brute_scores(x, above):
    ranks, precisions = [], []
    for node, (row, own) in enumerate(zip(all_distances(x), above, strict=True)):
        strangers = np.delete(np.where(own, np.inf, row), node)
        if own.any():
            ahead = np.array([(strangers <= d).sum() for d in sorted(row[own])])
            found = np.arange(1, own.sum() + 1)
            ranks.extend(1 + ahead)
            precisions.append(np.mean(found / (found + ahead)))
    return np.mean(ranks), np.mean(precisions)


@pytest.mark.parametrize("several_roots", [False, True])
def test_scores_and_closure_match_brute_force(several_roots):
    edges = [edge for edge in random_edges(300, 0.3) if edge[1] or not several_roots]
    model = fit(edges, max_iter=0)
    above = ancestry(model, edges)
    assert sorted(model.closure().tolist()) == np.argwhere(above).tolist()
    assert model.evaluate() == pytest.approx(brute_scores(model.embedding_, above))
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (len(above), 3))
    assert model.evaluate(points=points) == pytest.approx(brute_scores(points, above))
    assert model.evaluate(150)[1] == pytest.approx(model.evaluate()[1], abs=0.05)


def test_collapsed_points_do_not_score_well():
    model = fit([(leaf, 0) for leaf in range(1, 11)])
    assert model.evaluate(points=np.zeros((11, 2))) == pytest.approx((10, 0.1))


@given(st.integers(2, 40), st.sampled_from([2, 3, 10, 50]), st.integers(0, 999), st.booleans())
def test_trees_and_forests_are_perfect(n, dim, seed, forest):
    edges = random_edges(n, seed=seed) + forest * [("a", "b")]
    model = fit(edges, dim)
    above = ancestry(model, edges)
    assert brute_scores(model.embedding_, above) == (1, 1)
    claims = model.is_a([[node] for node in model.nodes_], model.nodes_) > 0
    np.testing.assert_array_equal(claims, above | np.eye(len(above), dtype=bool))


@pytest.mark.parametrize(
    "edges",
    [[(i, 0) for i in range(1, 3000)], [(i, i // 2) for i in range(2, 2048)], random_edges(3000)],
    ids=["star", "binary", "random"],
)
@pytest.mark.parametrize("dim", [2, 10])
def test_large_trees_need_no_descent(edges, dim):
    model = fit(edges, dim)
    assert (model.n_iter_, model.evaluate()) == (0, (1, 1))


@pytest.mark.parametrize(
    ("edges", "dim", "least"),
    [
        (ANIMALS, 2, 1),
        (random_edges(300, 0.3), 10, 0.97),
        (random_edges(300, 0.3), 2, 0.92),
        ([(i + 1, i) for i in range(100)], 5, 0.99),
    ],
    ids=["tiny", "tangled", "tangled-disk", "chain"],
)
def test_descent_mends_what_the_layout_cannot(edges, dim, least):
    model = fit(edges, dim)
    score = brute_scores(model.embedding_, ancestry(model, edges))[1]
    assert fit(edges, dim, max_iter=0).evaluate()[1] < least <= score
    assert model.manifold_.contains(model.embedding_).all()


@pytest.mark.parametrize(("max_iter", "recall"), [(0, 0.5), (200, 0.95)])
def test_is_a_makes_few_false_claims(max_iter, recall):
    edges = random_edges(200, 0.3)
    model = fit(edges, 10, max_iter=max_iter)
    truth = ancestry(model, edges) | np.eye(200, dtype=bool)
    claims = model.is_a([[node] for node in model.nodes_], model.nodes_) > 0
    assert truth[claims].mean() > 0.98
    assert claims[truth].mean() > recall


def test_a_very_deep_chain_stays_in_the_ball():
    model = fit([(i + 1, i) for i in range(1000)], 2, max_iter=20)
    assert model.manifold_.contains(model.embedding_).all()
    assert np.isfinite(model.radii_).all()


def test_a_seed_fixes_the_embedding_on_any_threads(monkeypatch):
    edges = random_edges(600, 0.3)
    model = fit(edges, max_iter=20)
    monkeypatch.setattr(threads, "SMALLEST_SHARED_JOB", np.inf)
    np.testing.assert_array_equal(clone(model).fit_transform(edges), model.embedding_)
    assert (clone(model).set_params(random_state=1).fit_transform(edges) != model.embedding_).any()


@pytest.mark.parametrize(
    "given_as",
    [
        lambda edges: edges + edges[::-1],
        iter,
        np.array,
        pd.DataFrame,
        lambda edges: pd.DataFrame(edges, columns=["child", "parent"])[["parent", "child"]],
        lambda edges: pd.DataFrame([*edges, ("animal", None)]),
        lambda edges: [*edges, ("animal", np.nan)],
    ],
)
def test_ways_to_give_edges(given_as):
    model, plain = fit(given_as(ANIMALS)), fit(ANIMALS)
    assert model.nodes_ == plain.nodes_
    np.testing.assert_array_equal(model.embedding_, plain.embedding_)


def test_implied_edges_and_dicts():
    edges = random_edges(50)
    model = fit(dict(edges))
    closed = fit([(model.nodes_[a], model.nodes_[b]) for a, b in model.closure()])
    assert (len(closed.closure()), closed.n_iter_) == (ancestry(model, edges).sum(), 0)


def test_queries():
    model = pickle.loads(pickle.dumps(fit(ANIMALS)))
    row = all_distances(model.embedding_)[model.nodes_.index("kitten")]
    np.testing.assert_allclose(model.distance("kitten", model.nodes_), row)
    names, distances = zip(*model.nearest("kitten", 99), strict=True)
    assert set(names[:4]) == {"cat", "pet", "mammal", "animal"}
    np.testing.assert_allclose(distances, np.sort(row)[1:])
    assert model.is_a("kitten", "pet") > 0 > model.is_a("pet", "kitten")
    assert model.transform([]).shape == (0, 5)
    assert fit([((1, 2), (1,))]).transform((1, 2)).shape == (5,)
    with pytest.raises(ValueError, match="'yeti' is not a node"):
        model.distance(["cat", "yeti"], "dog")
    with pytest.raises(NotFittedError):
        HierarchyEmbedding().distance("cat", "dog")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("x", "a"), ("a", "b"), ("b", "c"), ("c", "a")], "'a' -> 'b' -> 'c' -> 'a'"),
        ([("a", "b"), ("b", "b")], "cycle.*'b' -> 'b'"),
        ([(i, (i + 1) % 100) for i in range(100)], r"0 -> 1 .* 9 -> \(90 more\) -> 0"),
        ([], "at least one"),
        ([("a", None)], "at least one"),
        ("edges.tsv", "must be .child, parent. pairs"),
        ([("a", "b"), "cd"], r"edges\[1\] must be"),
        ([("a", "b", 1)], r"edges\[0\] must be"),
        ({"a": ["b", "c"]}, r"edges\[0\] must be"),
        ([(None, "b")], "has no child"),
    ],
)
def test_bad_edges(edges, message):
    with pytest.raises(ValueError, match=message):
        fit(edges)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="n_components must be at least 2"):
        fit(ANIMALS, 1)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1e8}))
    numbers, edges = number_nodes((i + 1, i) for i in range(10_000))
    with pytest.raises(ValueError, match=r"50,005,000 .node, ancestor. pairs needs"):
        span(list(numbers), edges)


@pytest.mark.parametrize("radius", ["poincare", "distance"])
def test_disk_joins_each_child_to_its_parent(radius):
    model = fit([*ANIMALS, ("$5 to $", "pet")], 2)
    figure = new_figure(shown=False)
    ax = disk(model, ax=figure.subplots(), radius=radius, labels=["$5 to $", "owl"])
    figure.draw_without_rendering()
    arcs, dots = np.array(ax.collections[0].get_segments()), ax.collections[1].get_offsets()
    np.testing.assert_allclose(arcs[:, [0, -1]], dots[model.edges_], atol=1e-9)
    lengths, depths = np.hypot(*dots.T), model.distance("animal", model.nodes_)
    expected = np.tanh(depths / 2) if radius == "poincare" else depths / depths.max()
    np.testing.assert_allclose(lengths, expected, atol=1e-9)
    assert [text.get_text() for text in ax.texts] == ["$5 to $", "owl"]
    with pytest.raises(ValueError, match="n_components=2"):
        disk(fit(ANIMALS))


@pytest.mark.parametrize("columns", [["Parent", "Child"], ["parent_id", "id"], ["kind", "hyponym"]])
def test_column_names_settle_which_is_the_parent(columns):
    frame = pd.DataFrame([("pet", "cat"), ("pet", "dog"), (None, "pet")], columns=columns)
    for edges in (frame, frame.iloc[:, ::-1].convert_dtypes().to_numpy()):
        model = HierarchyEmbedding(2, random_state=0).fit(edges)
        assert model.nodes_ == ["cat", "pet", "dog"]
        assert model.edges_.tolist() == [[0, 1], [2, 1]]
