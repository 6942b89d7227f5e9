import itertools
import math

import numpy as np
import pytest

from divergia import InfeasibleError
from divergia.deformed import q_product
from divergia.graphical import viterbi


def path_terms(unary, pairwise, path):
    moves = np.broadcast_to(pairwise, (len(path) - 1, *pairwise.shape[-2:]))
    steps, path = np.arange(len(path)), np.array(path)
    return np.r_[unary[steps, path], moves[steps[:-1], path[:-1], path[1:]]]


def textbook_score(unary, pairwise):
    best = unary[0]
    for t in range(1, len(unary)):
        best = (best[:, None] + pairwise[(t - 1) % len(pairwise)]).max(0) + unary[t]
    return best.max()


@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 31, 32, 43, 70])
@pytest.mark.parametrize("matrices", [1, 19])
def test_every_width_with_forbidden_moves(n, matrices):
    rng = np.random.default_rng(n)
    unary, pairwise = rng.normal(size=(20, n)), rng.normal(size=(matrices, n, n))
    pairwise[(rng.random(pairwise.shape) < 0.4) & ~np.eye(n, dtype=bool)] = -math.inf
    path, score = viterbi(unary, pairwise)
    assert score == pytest.approx(textbook_score(unary, pairwise), abs=1e-12)
    assert score == pytest.approx(path_terms(unary, pairwise, path).sum(), abs=1e-12)


@pytest.mark.parametrize("q", [0.5, 1, 1.5])
def test_factors_maximise_the_q_product(q):
    rng = np.random.default_rng(3)
    unary, pairwise = rng.uniform(0.3, 1.3, (5, 3)), rng.uniform(0.3, 1.3, (3, 3))
    paths = list(itertools.product(range(3), repeat=5))
    products = q_product([path_terms(unary, pairwise, path) for path in paths], q)
    assert tuple(viterbi(unary, pairwise, q=q)[0]) == paths[products.argmax()]


def test_below_q_1_only_minus_infinity_forbids():
    unary = [[9, 0], [0, 9]]
    assert viterbi(unary, [[1, 0], [0, 1]], q=0.5)[0].tolist() == [0, 1]
    assert viterbi(unary, [[1, -math.inf], [0, 1]], q=0.5)[0].tolist() == [0, 0]


def test_batches_broadcast():
    rng = np.random.default_rng(0)
    unary, pairwise = rng.normal(size=(4, 1, 3000, 5)), rng.normal(size=(3, 1, 5, 5))
    paths, scores = viterbi(unary, pairwise)
    for i, j in np.ndindex(4, 3):
        path, score = viterbi(unary[i, 0], pairwise[j, 0])
        assert (paths[i, j] == path).all()
        assert scores[i, j] == score
    assert viterbi(np.zeros((0, 4, 2)), np.eye(2))[0].shape == (0, 4)


@pytest.mark.parametrize("outlier", [[-1e40, -1e40], [0, -1e40]])
@pytest.mark.parametrize("unused", [0, 9])
def test_a_huge_penalty_does_not_hide_the_other_steps(outlier, unused):
    unary = np.array([[-math.inf, 0], outlier, [0, 0], [0, 1], [1, 0], [0, 1]])
    unary = np.pad(unary, [(0, 0), (0, unused)], constant_values=-math.inf)
    pairwise = np.zeros((5, 2 + unused, 2 + unused))
    pairwise[0, 1, 0] = -math.inf
    assert viterbi(unary, pairwise)[0].tolist() == [1, 1, 0, 1, 0, 1]


def test_one_step_and_float32():
    path, score = viterbi(np.float32([[1, 3, 2]]), np.zeros((0, 3, 3), np.float32))
    assert (path.tolist(), score, score.dtype) == ([1], 3, np.float32)


@pytest.mark.parametrize("n", [3, 8, 11])
@pytest.mark.parametrize("step", [0, 2, 4])
def test_a_dead_end_at_any_step(n, step):
    unary, pairwise = np.zeros((5, n)), np.zeros((4, n, n))
    pairwise[step - 1] = -math.inf
    with pytest.raises(InfeasibleError):
        viterbi(unary, pairwise)
    unary[step] = -math.inf
    with pytest.raises(InfeasibleError):
        viterbi(unary, np.eye(n))


def test_no_path():
    unary = [[[0, 0], [0, 0]], [[0, -math.inf], [-math.inf, 0]]]
    with pytest.raises(InfeasibleError, match=r"chain \[1\]"):
        viterbi(unary, [[0, -math.inf], [0, 0]])


@pytest.mark.parametrize(
    ("unary", "pairwise", "q", "message"),
    [
        ([[0, math.nan]], np.eye(2), None, r"unary\[0, 1\] is nan"),
        ([[0, 0]], [[0, math.inf], [0, 0]], None, r"pairwise\[0, 1\] is inf"),
        ([[1, -1]], np.eye(2), 1, "non-negative factors"),
        ([[1, 1e-300]], np.eye(2), 3, "log_q within"),
        ([0, 1], np.eye(2), None, "steps, states"),
        (np.zeros((0, 2)), np.eye(2), None, "at least one"),
        (np.zeros((4, 2)), np.zeros((4, 2, 2)), None, r"\(3, 2, 2\)"),
        (np.zeros((3, 4, 2)), np.zeros((2, 1, 2, 2)), None, "must broadcast"),
    ],
)
def test_bad_input(unary, pairwise, q, message):
    with pytest.raises(ValueError, match=message):
        viterbi(unary, pairwise, q=q)


@pytest.mark.parametrize(("q", "scale"), [(0, 1e-20), (0.5, 1e-60), (0.5, 1e-7), (2, 1e30)])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3, 3), (4, 1, 3, 3)])
def test_scaling_every_factor_moves_no_path(q, scale, shape):
    rng = np.random.default_rng(0)
    unary, pairwise = rng.random((4, 6, 3)), rng.random(shape)
    unary[:, 1, 0], pairwise[..., 0, 1] = 0.0, -np.inf
    paths, scores = viterbi(unary, pairwise, q=q)
    scaled_paths, scaled_scores = viterbi(scale * unary, scale * pairwise, q=q)
    np.testing.assert_array_equal(scaled_paths, paths)
    power = scale ** (1 - q)
    np.testing.assert_allclose(scaled_scores, power * scores + 11 * (power - 1) / (1 - q), 1e-13)
