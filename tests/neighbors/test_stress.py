"""Awkward input to a search gets the answer of a brute force, or an error that names the cause."""

import numpy as np
import pytest
from awkward import stress
from scipy import sparse

import divergia as dv
from divergia.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors

RNG = np.random.default_rng(0)
ROWS, QUERIES = (RNG.integers(1, 250, (n, 3)).astype(float) for n in (40, 4))
CLASSES = np.arange(40.0) % 3


def matrix(divergence, rows, queries):
    assert np.ndim(rows) == np.ndim(queries) == (3 if divergence == "log-det" else 2)
    return dv.divergences.as_divergence(divergence)(rows[None], queries[:, None])


def least(*arguments):
    return np.sort(matrix(*arguments))[:, :3]


def equal(expected):
    return lambda array, answer: np.testing.assert_allclose(answer, expected(array), 1e-9)


@pytest.mark.parametrize("algorithm", ["scan", "tree"])
@pytest.mark.parametrize("divergence", ["kl", "squared-euclidean", "js", "symmetrized:alpha:5"])
def test_rows_and_queries(divergence, algorithm):
    search = NearestNeighbors(3, divergence=divergence, algorithm=algorithm)
    stress(lambda X: search.fit(X).kneighbors(X)[0], ROWS, equal(lambda X: least(divergence, X, X)))
    stress(
        lambda X: search.fit(X).kneighbors(QUERIES)[0],
        ROWS,
        equal(lambda X: least(divergence, X, QUERIES)),
    )
    search.fit(ROWS)
    stress(lambda Y: search.kneighbors(Y)[0], QUERIES, equal(lambda Y: least(divergence, ROWS, Y)))


def test_matrices():
    stack = ROWS[:9, :, None] * ROWS[:9, None] + 9000 * np.eye(3)
    search = NearestNeighbors(3, divergence="log-det")
    stress(lambda X: search.fit(X).kneighbors(X)[0], stack, equal(lambda X: least("log-det", X, X)))


@pytest.mark.parametrize("scale", [1e-310, 1e-150, 1, 1e150, 1e305])
@pytest.mark.parametrize("divergence", ["kl", "hellinger", "squared-euclidean", "alpha:-5", "js"])
def test_sparse_rows_at_any_scale(divergence, scale):
    rows = np.pad(scale * ROWS * (ROWS > 80), ((0, 0), (0, 40)))
    search = NearestNeighbors(3, divergence=divergence).fit(sparse.csr_array(rows))
    np.testing.assert_allclose(search.kneighbors(rows)[0], least(divergence, rows, rows), 1e-9)


def test_radius_and_graphs():
    def within(rows, queries):
        values = matrix("kl", rows, queries)
        return np.where(values <= 50, values, 0)

    def nearest(queries):
        values = matrix("kl", ROWS, queries)
        return np.where(
            (values.argsort(kind="stable").argsort() < 3) & (values < np.inf), values, 0
        )

    def graph(rows, queries):
        return (
            NearestNeighbors().fit(rows).radius_neighbors_graph(queries, 50, "distance").toarray()
        )

    stress(lambda X: graph(X, QUERIES), ROWS, equal(lambda X: within(X, QUERIES)))
    stress(lambda Y: graph(ROWS, Y), QUERIES, equal(lambda Y: within(ROWS, Y)))
    transformer = KNeighborsTransformer(2).fit(ROWS)
    stress(lambda Y: transformer.transform(Y).toarray(), QUERIES, equal(nearest))


def test_votes():
    def winners(y):
        return y[matrix("kl", ROWS, QUERIES).argmin(axis=1)]

    def shares(queries):
        values = matrix("kl", ROWS, queries)
        votes = (values.argsort(kind="stable").argsort() < 5) & (values < np.inf)
        votes[~votes.any(axis=1)] = True
        return votes @ np.eye(3)[CLASSES.astype(int)] / votes.sum(axis=1, keepdims=True)

    def predict(y):
        predicted = model.fit(ROWS, y).predict(QUERIES)
        if predicted.dtype.kind == "U":
            # Names are good classes, whereas `stress` takes all text for a fault.
            assert predicted.tolist() == ["a"] * 4
            raise ValueError("y holds names")
        return predicted

    model = KNeighborsClassifier(1)
    stress(predict, CLASSES, equal(winners))
    stress(KNeighborsClassifier().fit(ROWS, CLASSES).predict_proba, QUERIES, equal(shares))
    model.fit(ROWS, CLASSES)
    stress(lambda y: model.score(ROWS, y), CLASSES, equal(lambda y: np.mean(y == CLASSES)))
    stress(
        lambda weights: model.score(ROWS, np.zeros(40), weights),
        ROWS[:, 0],
        equal(lambda w: np.average(CLASSES == 0, weights=np.ones(40) * w / w.max())),
    )


@pytest.mark.parametrize("bad", [None, -1, np.nan, "a", [1, 2], np.ones(2), 1j])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((NearestNeighbors, name) for name in ("divergence", "side", "algorithm", "radius")),
        (KNeighborsClassifier, "weights"),
        (KNeighborsTransformer, "n_neighbors"),
        (KNeighborsTransformer, "mode"),
    ],
)
def test_parameters(kind, name, bad):
    with pytest.raises(ValueError, match=name):
        kind(**{name: bad}).fit(ROWS, CLASSES).radius_neighbors(QUERIES)


def test_what_cannot_fit_is_refused_before_it_is_allocated():
    endless, search = np.broadcast_to(ROWS[0], (10**12, 3)), NearestNeighbors().fit(ROWS)
    for call in (NearestNeighbors().fit, search.kneighbors, search.radius_neighbors):
        for rows in (endless, np.broadcast_to(np.int8(1), endless.shape)):
            with pytest.raises(ValueError, match="GB of memory"):
                call(rows)
    many = NearestNeighbors(99_999, algorithm="scan").fit(endless[:100_000])
    with pytest.raises(ValueError, match="GB of memory"):
        many.kneighbors()
    with pytest.raises(ValueError, match="GB of memory"):
        many.radius_neighbors()
