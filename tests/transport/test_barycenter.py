import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from divergia import ConvergenceError
from divergia.transport import barycenter, solve

X = np.linspace(0, 1, 60)
LINE = (X[:, None] - X) ** 2
SMALL = np.array([[0, 1, 4], [1, 0, 1], [4, 1, 0]])
PAIR = np.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])


def bump(mean, width):
    return softmax(-0.5 * ((X - mean) / width) ** 2)


BUMPS = np.array([bump(0.25, 0.04), bump(0.7, 0.06)])


def scattered(seed, count=3, n=12, m=None):
    rng = np.random.default_rng(seed)
    x = rng.random((n, 2))
    y = x if m is None else rng.random((m, 2))
    histograms = rng.dirichlet(np.ones(n), count) * (rng.random((count, n)) < 0.7)
    histograms[:, 0] += 0.01
    histograms /= histograms.sum(axis=1, keepdims=True)
    return histograms, ((x[:, None] - y) ** 2).sum(-1), rng.dirichlet(np.ones(count))


def plain_loss(histograms, cost, weights, reg, b):
    uniform = np.full(cost.shape, 1 / cost.size)
    return weights @ solve(cost, histograms, b, reg=reg, reference=uniform).value


def debiased_loss(histograms, cost, weights, reg, b):
    own = solve(cost, histograms, histograms, reg=reg).value + solve(cost, b, b, reg=reg).value
    return weights @ (solve(cost, histograms, b, reg=reg).value - own / 2)


def moments(b):
    return b @ X, b @ (X - b @ X) ** 2


@pytest.mark.parametrize("reg", [1.0, 1e-2, 2e-3])
def test_agrees_with_pot(reg):
    weights = np.array([0.3, 0.7])
    # With unequal weights, POT 0.9.7's default method converges to another histogram.
    theirs = ot.barycenter(BUMPS.T, LINE, reg, weights, "sinkhorn_log", stopThr=1e-13)
    assert np.abs(barycenter(BUMPS, LINE, weights, reg=reg).histogram - theirs).sum() < 1e-7


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 15), st.floats(-5, 1))
def test_value_is_the_loss_and_the_bound_holds(seed, count, m, log_reg):
    problem, reg = scattered(seed, count, m=m), 10**log_reg
    result = barycenter(*problem, reg=reg)
    assert result.value == pytest.approx(plain_loss(*problem, reg, result.histogram), abs=1e-8)
    other = 0.99 * result.histogram + 0.01 * np.random.default_rng(seed).dirichlet(np.ones(m))
    assert plain_loss(*problem, reg, other) >= result.value - result.gap - 1e-8


def test_an_unconverged_run_still_bounds_the_optimum():
    with pytest.raises(ConvergenceError, match="missed tol") as caught:
        barycenter(BUMPS, LINE, reg=1e-3, max_iter=3)
    early, best = caught.value.result, barycenter(BUMPS, LINE, reg=1e-3)
    assert (early.converged, early.n_iter) == (False, 3)
    assert early.value - early.gap < best.value
    assert not barycenter(BUMPS, LINE, reg=1e-3, max_iter=3, debias=True, strict=False).converged


@pytest.mark.parametrize("reg", [1e-4, 1e-6])
def test_small_reg_approaches_the_linear_programme(reg):
    histograms, cost, weights = scattered(1)
    exact = ot.lp.barycenter(histograms.T, cost, weights).clip(0)
    least = weights @ solve(cost, histograms, exact / exact.sum()).value
    assert 0 < barycenter(histograms, cost, weights, reg=reg).value - least < reg * np.log(144)


@pytest.mark.parametrize("seed", range(3))
def test_light_weights_are_not_left_behind_at_small_reg(seed):
    histograms, cost, _ = scattered(seed, count=4, n=35)
    problem = histograms, np.sqrt(cost), np.array([0.997, 0.002, 0.0007, 0.0003])
    result = barycenter(*problem, reg=2e-5)
    assert result.value == pytest.approx(plain_loss(*problem, 2e-5, result.histogram), abs=1e-8)


@pytest.mark.parametrize("reg", [1.0, 1e-3, 1e-7])
def test_point_masses_have_a_closed_form(reg):
    weights = np.array([0.001, 0.999])
    result = barycenter(np.eye(60)[[0, 50]], LINE, weights, reg=reg)
    assert result.histogram == pytest.approx(softmax(-weights @ LINE[[0, 50]] / reg), abs=1e-9)


def test_gaussians_blur_unless_debiased():
    histograms, reg = [bump(0.3, 0.05), bump(0.7, 0.05)], 4e-3
    blurred = barycenter(histograms, LINE, reg=reg).histogram
    sharp = barycenter(histograms, LINE, reg=reg, debias=True).histogram
    assert moments(blurred) == pytest.approx((0.5, 0.05**2 + reg / 2), rel=1e-5)
    assert moments(sharp) == pytest.approx((0.5, 0.05**2), rel=1e-4)


@pytest.mark.parametrize("reg", [1.0, 0.05, 1e-3, 1e-5])
@pytest.mark.parametrize("seed", range(3))
def test_no_bin_can_lower_the_debiased_loss(seed, reg):
    problem = scattered(seed)
    result = barycenter(*problem, reg=reg, debias=True)
    assert result.gap is None
    assert result.value == pytest.approx(debiased_loss(*problem, reg, result.histogram), abs=1e-8)
    for corner in np.eye(12):
        moved = 0.999 * result.histogram + 0.001 * corner
        assert debiased_loss(*problem, reg, moved) > result.value - 1e-8


def test_debiased_barycentre_of_one_histogram_is_itself():
    histograms, cost, _ = scattered(4, count=1)
    result = barycenter(histograms, np.sqrt(cost), reg=0.1, debias=True, tol=1e-12)
    assert result.histogram == pytest.approx(histograms[0], abs=1e-5)
    assert abs(result.value) < 1e-10


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_counts_and_costs_scale_the_answer(debias, scale):
    unit = barycenter(PAIR, SMALL, [0.25, 0.75], reg=0.5, debias=debias)
    counts = [[5, 3, 2], [2, 3, 5], [10, 0, 0]]
    scaled = barycenter(counts, scale * (SMALL + 7), [1, 3, 0], reg=0.5 * scale, debias=debias)
    assert scaled.histogram == pytest.approx(10 * unit.histogram, abs=1e-7)
    assert scaled.value / scale == pytest.approx(10 * (unit.value + 7 * (not debias)))


def test_a_huge_cost_forbids_its_pair():
    histograms, cost, weights = scattered(2)
    far = cost > 0.6
    large, huge = (
        barycenter(histograms, np.where(far, price, cost), weights, reg=0.01).histogram
        for price in (50, 1e16)
    )
    assert huge == pytest.approx(large, abs=1e-7)


def test_frames_are_aligned_by_label():
    cost = pd.DataFrame(SMALL, index=list("abc"), columns=list("xyz"))
    frame = pd.DataFrame(PAIR, index=["one", "two"], columns=list("abc"))
    result = barycenter(frame[list("cab")], cost, pd.Series({"two": 3, "one": 1}), reg=0.5)
    assert list(result.histogram.index) == list("xyz")
    expected = barycenter(PAIR, SMALL, [1, 3], reg=0.5).histogram
    assert result.histogram.to_numpy() == pytest.approx(expected)
    assert list(barycenter(frame, SMALL, reg=0.5).histogram.index) == list("abc")
    with pytest.raises(ValueError, match="lacks 'c'"):
        barycenter(frame.rename(columns={"c": "d"}), cost, reg=0.5)


def test_layout_and_precision():
    histograms, cost = (np.asfortranarray(x, np.float32) for x in (BUMPS, LINE))
    histograms.flags.writeable = cost.flags.writeable = False
    for debias in (False, True):
        result = barycenter(histograms, cost, reg=1e-3, debias=debias)
        assert result.histogram.dtype == result.value.dtype == np.float32
        expected = barycenter(BUMPS, LINE, reg=1e-3, debias=debias).histogram
        assert result.histogram == pytest.approx(expected, abs=1e-4)
    assert barycenter([[2]], [[3]], reg=1).value == 6


def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    result = barycenter(torch.tensor(PAIR), SMALL, reg=0.5)
    assert result.histogram.numpy() == pytest.approx(barycenter(PAIR, SMALL, reg=0.5).histogram)
    with pytest.raises(ValueError, match="no gradient"):
        barycenter(torch.tensor(PAIR, requires_grad=True), SMALL, reg=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"histograms": PAIR.T}, "a weight for each of the 3"),
        ({"histograms": PAIR[0]}, "one in each row"),
        ({"histograms": np.empty((0, 3))}, "one in each row"),
        ({"histograms": [[1, 1, 1], [1, 1, 2]]}, "row 0 sums to 3 and row 1 to 4"),
        ({"histograms": [[0, 0, 0]]}, "positive, finite total"),
        ({"histograms": [[1, -1, 1]]}, r"histograms\[0, 1\] is -1"),
        ({"cost": np.where(SMALL == 4, np.nan, SMALL)}, r"cost\[0, 2\] is nan"),
        ({"cost": np.where(SMALL == 4, np.inf, SMALL)}, "must be finite"),
        ({"weights": [0, 0]}, "positive entry"),
        ({"weights": [1, 2, 3]}, "each of the 2 histograms"),
        ({"reg": 0}, "greater than 0"),
        ({"divergence": "renyi:0.5"}, "no solver for"),
        ({"cost": np.triu(SMALL), "debias": True}, "symmetric"),
        ({"cost": SMALL**3, "reg": 8, "debias": True}, "semi-definite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        barycenter(**{"histograms": PAIR, "cost": SMALL, "reg": 0.5} | change)
