"""Awkward input to every entry point, judged by plain Sinkhorn scaling and linear programming."""

import numpy as np
import pytest
from awkward import stress
from certificates import certify
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import logsumexp, xlogy

from divergia import transport
from divergia.transport import clouds, solve, solve_sample

COST = np.array([[0.0, 3, 4, 2], [1, 0, 1, 5], [6, 1, 2, 0]])
A, B = np.array([5.0, 3, 2]), np.array([1.0, 2, 3, 4])
X, Y = np.array([[0.0, 1], [2, 1], [1, 3]]), np.array([[1.0, 1], [0, 2], [3, 1], [2, 4]])
SQUARE = np.array([[0.0, 1, 2], [1, 0, 1], [2, 1, 0]])
REGS = 0, 0.5


def true_plan(cost, a, b, reg, reference=None):
    """One problem's plan at unit mass. A reg that the costs dwarf counts as 0."""
    assert min(a.min(), b.min()) >= 0
    assert np.isfinite(np.r_[a, b]).all()
    assert cost.min() > -np.inf
    a, b = ((w / w.max()) / (w / w.max()).sum() for w in (a, b))
    size = np.abs(cost[cost < np.inf]).max()
    if reg <= 1e-100 * size:
        n, m = cost.shape
        margins = np.r_[np.kron(np.eye(n), np.ones(m)), np.tile(np.eye(m), n)]
        prices = np.where(cost < np.inf, cost / (size or 1), 1e3).ravel()
        return linprog(prices, A_eq=margins, b_eq=np.r_[a, b]).x.reshape(n, m), 0.0
    log_q = np.log(np.outer(a, b) if reference is None else reference)
    kernel, g = log_q - cost / reg, np.zeros(len(b))
    for _ in range(100_000):
        plan = np.exp(kernel + g - logsumexp(kernel + g, axis=1, keepdims=True)) * a[:, None]
        if np.abs(plan.sum(axis=0) - b).sum() < 1e-11:
            return plan, reg * np.sum(xlogy(plan, plan) - plan * log_q, where=plan > 0)
        g += np.log(b / plan.sum(axis=0))
    raise AssertionError("the reference did not converge")


def true_value(cost, a, b, reg, reference=None):
    """The value, over any leading axes. Weights left out are uniform."""
    total = 1.0 if a is None and b is None else (b if a is None else a).sum(axis=-1)
    if a is not None and b is not None:
        assert_allclose(a.sum(axis=-1), b.sum(axis=-1))
    a, b = (np.ones(k) if w is None else w for w, k in zip((a, b), cost.shape[-2:], strict=True))

    def one(cost, a, b, *reference):
        plan, penalty = true_plan(cost, a, b, reg, *reference)
        return np.sum(plan * cost, where=plan > 0) + penalty

    given = (cost, a, b) if reference is None else (cost, a, b, reference)
    signature = "(n,m),(n),(m)" + ",(n,m)" * (reference is not None) + "->()"
    return total * np.vectorize(one, signature=signature)(*given)


def squared(x, y):
    x, y = (points[:, None] if points.ndim == 1 else points for points in (x, y))
    assert x.shape[-1] == y.shape[-1]
    assert np.isfinite(x).all()
    assert np.isfinite(y).all()
    return ((x[..., None, :] - y[..., None, :, :]) ** 2).sum(axis=-1)


def each_argument(name, good, ours, truth, atol=0.0):
    def check(array, answer):
        expected = np.asarray(truth(**good | {name: array}))
        assert answer.shape == expected.shape
        assert_allclose(answer, expected, rtol=1e-6, atol=atol + 1e-320)

    stress(lambda array: ours(**good | {name: array}), good[name], check)


@pytest.mark.parametrize("reg", REGS)
@pytest.mark.parametrize("name", ["cost", "a", "b"])
@pytest.mark.parametrize("others", [{"a": A, "b": B}, {"a": None, "b": None}])
def test_solve(name, reg, others):
    good = {"cost": COST, **others, "reg": reg}
    good[name] = {"cost": COST, "a": A, "b": B}[name]
    atol = 1e-14 * reg * (name == "cost")
    each_argument(name, good, lambda **given: solve(**given).value, true_value, atol)


def test_reference():
    good = {"cost": COST, "a": A, "b": B, "reg": 0.5, "reference": COST[::-1] + 1}
    each_argument("reference", good, lambda **given: solve(**given).value, true_value)


@pytest.mark.parametrize("options", [{"divergence": "renyi:0.3"}, {"divergence": "tsallis:2"}])
def test_other_regularisers_lie_between_the_exact_and_the_independent_plans(options):
    def check(cost, answer):
        lowest, slack = true_value(cost, None, None, 0), 1e-8 * (np.abs(answer) + 0.5)
        assert (lowest - slack <= answer).all()
        assert (answer <= (cost / np.prod(cost.shape[-2:])).sum((-2, -1)) + slack).all()

    stress(lambda cost: solve(cost, reg=0.5, **options).value, COST, check)


@pytest.mark.parametrize("entry", [np.nan, np.inf, -np.inf, 1e308, 1e150, 1e-310])
@pytest.mark.parametrize("divergence", ["kl", "tsallis:2", "renyi:0.3"])
def test_no_start_changes_the_answer(entry, divergence):
    options, start = {"reg": 0.5, "divergence": divergence}, np.array([1, entry, 0, -entry])
    expected = solve(COST, A, B, **options).value
    assert solve(COST, A, B, init=(start[:3], start), **options).value == pytest.approx(expected)


@pytest.mark.parametrize(
    "init", [1.0, (A,), (B, A), (A, None), (A, B + 1j), (A, "text"), (A, [B, B])]
)
def test_a_bad_start_is_named(init):
    with pytest.raises(ValueError, match="init must"):
        solve(COST, A, B, reg=0.5, init=init)


@pytest.mark.parametrize("scale", [1e-310, 1e-99, 1e-20, 1e20, 1e99, 1e300])
@pytest.mark.parametrize("divergence", ["kl", "tsallis:0.5", "tsallis:3"])
@pytest.mark.parametrize(("name", "unbalanced"), [("reference", None), ("reference", 1), ("a", 1)])
def test_extreme_totals_are_certified_or_refused(name, unbalanced, divergence, scale):
    given = {"a": A / 10, "b": B / 10, "reference": None}
    given[name] = scale * (A / 10 if name == "a" else COST + 1)
    given |= {"reg": 0.5, "divergence": divergence, "unbalanced": unbalanced}
    if not 1e-100 < scale < 1e100:
        with pytest.raises(ValueError, match="rescale"):
            solve(COST, **given)
    elif (result := solve(COST, **given, strict=False)).converged:
        value, gap, _ = certify(COST, result=result, **given)
        assert result.value == pytest.approx(value, rel=1e-8)
        assert abs(gap) <= 1e-8 * max(abs(value), 6.5)


@pytest.mark.parametrize("reg", REGS)
@pytest.mark.parametrize("name", ["x", "y", "a", "b"])
@pytest.mark.parametrize("form", ["stored", "streamed", "line"])
def test_solve_sample(name, reg, form, monkeypatch):
    if form == "streamed":
        monkeypatch.setattr(clouds, "STORED_PAIRS", 0)
    x, y = (X[:, 0], Y[:, 0]) if form == "line" else (X, Y)
    good = {"x": x, "y": y, "a": A if name == "a" else None, "b": B if name == "b" else None}
    each_argument(
        name,
        good,
        lambda **given: solve_sample(**given, reg=reg).value,
        lambda x, y, a, b: true_value(squared(x, y), a, b, reg),
    )


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine"])
def test_cost_matrix(name, metric):
    def truth(x, y):
        x, y = (np.asarray(p[:, None] if p.ndim == 1 else p, np.longdouble) for p in (x, y))
        if metric == "cosine":
            x, y = (p / np.sqrt(2 * (p * p).sum(axis=-1, keepdims=True)) for p in (x, y))
        return (squared(x, y) ** (0.5 if metric == "euclidean" else 1)).astype(float)

    def ours(x, y):
        return transport.cost_matrix(x, y, metric)

    each_argument(name, {"x": X, "y": Y}, ours, truth, 1e-15 * (metric == "cosine"))


@pytest.mark.parametrize("name", ["x", "y", "a", "b"])
def test_sinkhorn_divergence(name):
    def truth(x, y, a, b):
        total = 1 if a is None and b is None else (b if a is None else a).sum(axis=-1)
        own = (
            true_value(squared(p, p), w, w, 5) * (total if w is None else 1)
            for p, w in ((x, a), (y, b))
        )
        return true_value(squared(x, y), a, b, 5) - sum(own) / 2

    good = {"x": X, "y": Y, "a": A if name == "a" else None, "b": B if name == "b" else None}
    each_argument(name, good, lambda **given: transport.sinkhorn_divergence(**given, reg=5), truth)


@pytest.mark.parametrize("name", ["distances", "a", "b"])
def test_distance(name):
    def truth(distances, a, b):
        assert distances.min() >= 0
        unit = distances.max() or 1
        return unit * true_value((distances / unit) ** 3, a, b, 0) ** (1 / 3)

    good = {"distances": SQUARE * 100, "a": A, "b": A[::-1]}
    each_argument(name, good, lambda **given: transport.distance(**given, p=3), truth)


@pytest.mark.parametrize("name", ["histograms", "cost", "weights"])
def test_barycenter(name):
    def truth(histograms, cost, weights):
        assert min(histograms.min(), weights.min()) >= 0
        a = histograms / histograms.sum(axis=1, keepdims=True)
        w, kernel, v = weights / weights.max(), np.exp(-cost), np.ones((len(a), cost.shape[1]))
        for _ in range(500):
            sums = (a / (v @ kernel.T)) @ kernel
            b = np.exp(w @ np.log(sums) / w.sum())
            v = b / sums
        return b * histograms[0].sum()

    good = {"histograms": np.array([A, A[::-1]]), "cost": COST, "weights": np.array([1.0, 3.0])}
    each_argument(name, good, lambda **given: transport.barycenter(**given, reg=1).histogram, truth)


@pytest.mark.parametrize("reg", REGS)
@pytest.mark.parametrize("form", ["stored", "streamed", "batch"])
@pytest.mark.parametrize("method", ["apply", "barycentric_map"])
def test_products_with_the_plan(reg, form, method, monkeypatch):
    if form == "streamed":
        monkeypatch.setattr(clouds, "STORED_PAIRS", 0)
    result = solve_sample(X, Y, np.array([A, A[::-1]]) if form == "batch" else A, B, reg=reg)
    plan = result.plan / (1 if method == "apply" else result.plan.sum(axis=-1, keepdims=True))
    each_argument(
        "values",
        {"values": Y},
        lambda values: getattr(result, method)(values),
        lambda values: plan @ values,
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -1, "much", [1, 2], 1j])
@pytest.mark.parametrize(
    "name", ["reg", "unbalanced", "max_divergence", "tol", "max_iter", "method", "divergence"]
)
def test_a_bad_option_is_named(name, value):
    options = {"reg": 1.0 * (name != "max_divergence"), name: value}
    with pytest.raises(ValueError, match=name):
        solve(COST, A, B, **options)
    if name in ("reg", "tol", "max_iter", "divergence"):
        with pytest.raises(ValueError, match=name):
            transport.barycenter([A], COST, **options)


@pytest.mark.parametrize("divergence", ["kl", "tsallis:2", "renyi:0.3"])
@pytest.mark.parametrize("reg", [5e-324, 1e-300, 1e-30, 1e30, 1e300, 1e308])
def test_an_extreme_reg_gives_its_limit_or_is_refused(reg, divergence):
    result = solve(COST, A / 10, B / 10, reg=reg, divergence=divergence, strict=False)
    limit = true_value(COST, A / 10, B / 10, 0) if reg < 1 else A @ COST @ B / 100
    assert not result.converged or result.value_linear == pytest.approx(limit)


@pytest.mark.parametrize("divergence", ["kl", "tsallis:2", "tsallis:0.5"])
@pytest.mark.parametrize("stiffness", [1e9, 1e13, 1e17, 1e21, 1e30, 1e300])
def test_a_stiff_penalty_gives_the_balanced_value_or_misses(stiffness, divergence):
    options = {"reg": 0.1, "divergence": divergence}
    result = solve(COST, A, B, unbalanced=stiffness, strict=False, **options)
    assert result.converged or stiffness > 1e17
    if result.converged:
        assert result.value == pytest.approx(solve(COST, A, B, **options).value, rel=2e-8)


def test_a_vanishing_reg_does_not_overflow_the_mirror_method():
    assert np.isfinite(solve(COST, reg=1e-300, method="mirror", max_iter=5, strict=False).value)


def test_below_q_of_1_the_value_jumps_at_a_forced_zero():
    """A pair's term is Q^(1-q) P^q, so even a mass near rounding counts. A tie counts as exact."""
    cost, q = np.array([[0, 0], [np.inf, 0]]), 0.02
    for spare in 0, 2.0**-20, 2.0**-40:
        a, b = np.array([0.5 + spare, 0.5 - spare]), np.array([0.5, 0.5])
        only_plan = np.array([[0.5, spare], [0, 0.5 - spare]])
        value = (np.sum(np.outer(a, b) ** (1 - q) * only_plan**q) - 1) / (q - 1)
        result = solve(cost, a, b, reg=1, divergence=f"tsallis:{q}", strict=False)
        assert result.converged or 0 < spare < 1e-9
        assert not result.converged or result.value == pytest.approx(value, abs=1e-9)


def huge(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: solve(huge(10**6, 10**6)),
        lambda: solve(huge(10**11, 3, 4), reg=1),
        lambda: solve(COST, huge(10**11, 3)),
        lambda: solve(COST, reg=1, reference=huge(10**11, 3, 4)),
        lambda: solve(huge(2000, 2000), huge(5000, 2000), reg=1),
        lambda: solve_sample(huge(10**6, 2), huge(10**6, 2), max_divergence=1),
        lambda: solve_sample(X, Y, huge(10**11, 3)),
        lambda: solve_sample(huge(10**12, 2), Y),
        lambda: solve_sample(np.arange(3e5), np.arange(3e5)).plan,
        lambda: transport.cost_matrix(huge(10**6, 2), huge(10**6, 2)),
        lambda: transport.cost_matrix(huge(10**4, 1, 100, 2), huge(10**4, 100, 2)),
        lambda: transport.distance(huge(10**6, 10**6), None, None),
        lambda: transport.barycenter(huge(2, 10**6), huge(10**6, 10**6), reg=1),
        lambda: transport.barycenter(huge(10**11, 3), COST, reg=1),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(call):
    with pytest.raises(ValueError, match="GB of memory"):
        call()
