import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from divergia import ConvergenceError, InfeasibleError, transport
from divergia.flows import estimate, learning, simulate

BEFORE, AFTER, TRUTH = simulate(40, 4, 4, voters=300, random_state=3)


def labelled(votes, names="ABCDEFGH"):
    return pd.DataFrame(votes, [f"u{i}" for i in range(len(votes))], list(names[: votes.shape[1]]))


def misplaced(table, truth):
    return np.abs(table[: len(truth), : truth.shape[1]] - truth).sum() / 2 / truth.sum()


def check_margins(flows, before, after, **tolerance):
    tables = np.asarray(flows.unit_tables).reshape(len(before), *flows.table.shape)
    scale = np.maximum(before.sum(axis=1), after.sum(axis=1))[:, None] + 1e-300
    tolerance = tolerance or {"atol": 1e-11}
    assert tables.min() >= 0
    assert_allclose(tables.sum(axis=2)[:, : before.shape[1]] / scale, before / scale, **tolerance)
    assert_allclose(tables.sum(axis=1)[:, : after.shape[1]] / scale, after / scale, **tolerance)


@pytest.mark.parametrize(
    "kind", [{"n_before": 2, "n_after": 2}, {"n_after": 8}, {"growth": 0.1}, {"growth": -0.1}]
)
def test_simulated_flows_are_recovered_with_exact_margins(kind):
    errors, blind = [], []
    for seed in range(5):
        before, after, truth = simulate(**kind, random_state=seed)
        flows = estimate(before, after)
        check_margins(flows, before, after)
        errors.append(misplaced(flows.table, truth))
        blind.append(misplaced(np.outer(truth.sum(1), truth.sum(0)) / truth.sum(), truth))
    assert np.mean(errors) < min(0.07, np.mean(blind) / 4)


def test_a_table_without_loyalty_is_recovered():
    rng = np.random.default_rng(0)
    shares = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
    before = rng.multinomial(800, rng.dirichlet([2, 2], 100))
    tables = rng.multinomial(before, shares)
    assert_allclose(estimate(before, tables.sum(axis=1)).shares, shares, atol=0.04)


def test_an_unchanged_result_shows_almost_no_switching():
    assert np.trace(estimate(BEFORE, BEFORE).table) > 0.99 * BEFORE.sum()


def test_intervals_cover_about_as_often_as_they_say():
    covered = []
    # Coverage is promised over electorates of varied kinds, not within each.
    kinds = [{}, {"loyalty": 1}, {"n_units": 10}, {"context": 0}, {"n_before": 12}, {"shift": 1.3}]
    for seed in range(24):
        before, after, truth = simulate(**kinds[seed % 6], voters=300, random_state=seed)
        flows = estimate(before, after)
        (low, high), (least, most) = flows.interval(0.9), flows.bounds
        assert (np.diff([least, low, flows.table, high, most], axis=0) > -1e-6).all()
        assert ((least <= truth) & (truth <= most)).all()
        covered.append(truth[(low <= truth) & (truth <= high)].sum() / truth.sum())
    assert 0.82 < np.mean(covered) < 0.97
    assert_allclose(flows.interval(shares=True).upper * before.sum(axis=0)[:, None], high)


@pytest.mark.parametrize("forbidden", [[], [(3, 2)]])
def test_bounds_agree_with_linear_programs(forbidden):
    before, after = BEFORE[:3], AFTER[:3]
    sums = np.vstack([np.kron(np.eye(4), np.ones(4)), np.kron(np.ones(4), np.eye(4))])
    limits = [(0, 0 if divmod(cell, 4) in forbidden else None) for cell in range(16)]
    lower, upper = (
        sum(
            sign
            * np.array([linprog(sign * c, None, None, sums, m, limits).fun for c in np.eye(16)])
            for m in np.hstack([before, after])
        ).reshape(4, 4)
        for sign in (1, -1)
    )
    found = estimate(before, after, forbidden=forbidden).bounds
    assert (found.lower <= lower + 1e-7).all()
    assert (found.upper >= upper - 1e-7).all()
    if not forbidden:
        assert_allclose(found, (lower, upper), atol=1e-7)


def test_unit_tables_are_plans_under_the_learned_cost():
    flows = estimate(BEFORE, AFTER)
    residue = np.log(flows.unit_tables[BEFORE.all(axis=1) & AFTER.all(axis=1)]) + flows.cost
    assert_allclose(np.diff(np.diff(residue, axis=1), axis=2), 0, atol=1e-8)


def test_totals_use_renyi_transport_and_say_so():
    a, b = pd.Series({"A": 50, "B": 30, "C": 20}), pd.Series({"C": 50, "B": 30, "A": 20})
    flows = estimate(a, b)
    plan = transport.solve(1 - np.eye(3)[::-1], a.values, b.values, reg=1, divergence="renyi:0.3")
    assert_allclose(flows.table, plan.plan, atol=1e-6)
    assert flows.method == "assumed"
    assert "rests on an assumption" in str(flows)
    cost = np.subtract.outer(range(3), range(3)) ** 2
    known = estimate([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], cost=cost, reg=0.5, divergence="kl")
    assert (known.table * cost).sum() == pytest.approx(0.6744555335112)
    alike = estimate(a.values, b.values, similarity=7 - 100 * cost)
    assert_allclose(alike.table, estimate(a.values, b.values, cost=cost).table, atol=1e-6)


def test_units_that_vote_alike_count_as_totals():
    before, after = np.outer([1, 3, 7], [6, 3, 2]), np.outer([1, 3, 7], [2, 3, 6])
    assert estimate(labelled(before), labelled(after)).method == "assumed"
    with pytest.raises(ValueError, match="show nothing of who moved"):
        estimate(before, after)
    assert_allclose(estimate([10], [4, 6]).table, [[4, 6]])


def test_a_cost_sways_the_learned_table():
    cost = np.ones((4, 4))
    cost[0, 1] = 0
    assert estimate(BEFORE, AFTER, cost=cost).table[0, 1] > estimate(BEFORE, AFTER).table[0, 1]


def test_labels_pair_units_and_options_in_any_order():
    before, after = labelled(BEFORE), labelled(AFTER, "ABCX")
    flows = estimate(before, after)
    shuffled = estimate(before.iloc[:, ::-1], after.iloc[::-1, [2, 0, 3, 1]])
    assert_allclose(shuffled.table.loc[list("ABCD"), list("ABCX")], flows.table, rtol=1e-6)
    assert_allclose(flows.unit_tables.loc["u5"].sum(), after.loc["u5"])
    assert_allclose(flows.shares.sum(axis=1), 1)
    with pytest.raises(ValueError, match="lacks 'u0'"):
        estimate(before, after.iloc[1:])


def test_growth_loss_and_empty_units_are_shown_as_such():
    before, after = BEFORE.copy(), AFTER.copy()
    before[0], after[1], before[2], after[2], before[:, 3] = 0, 0, 0, 0, 0
    flows = estimate(labelled(before), labelled(after))
    change = after.sum(axis=1) - before.sum(axis=1)
    check_margins(flows, before, after)
    assert flows.table.loc["(entering)"].sum() == pytest.approx(change[change > 0].sum())
    assert flows.table["(leaving)"].sum() == pytest.approx(-change[change < 0].sum())
    assert flows.table.loc["(entering)", "(leaving)"] == 0
    assert not flows.shares.loc["D"].any()
    assert np.isfinite(flows.interval()).all()


def test_forbidden_moves_are_empty_in_every_spelling():
    before, after = labelled(BEFORE), labelled(AFTER)
    mask = pd.DataFrame(False, before.columns, after.columns)
    mask.loc["D", "C"] = True
    flows = estimate(before, after, forbidden=[("D", "C")])
    check_margins(flows, BEFORE, AFTER)
    assert flows.table.loc["D", "C"] == flows.interval().upper.loc["D", "C"] == 0
    assert flows.whole().table.loc["D", "C"] == 0
    assert_allclose(estimate(before, after, forbidden=mask.iloc[::-1]).table, flows.table)
    assert estimate(before, after, cost=mask.replace(True, np.inf)).table.loc["D", "C"] == 0
    with pytest.raises(InfeasibleError, match=r"unit 'u\d+': option"):
        estimate(before, after, forbidden=np.eye(4) == 0)


def test_whole_tables_keep_margins_and_small_flows():
    before, after, _ = simulate(60, 5, 4, voters=30, growth=0.05, random_state=0)
    flows = estimate(before, after)
    whole = flows.whole()
    check_margins(whole, before, after, rtol=0)
    assert whole.table.dtype == np.int64
    assert np.abs(whole.unit_tables - flows.unit_tables).max() < 1
    assert np.abs(whole.table - flows.table).max() < 2
    with pytest.raises(ValueError, match="whole numbers"):
        estimate(before / 7, after / 7).whole()


@pytest.mark.parametrize("scale", [1e-200, 1e-3, 1e200])
def test_rescaling_the_votes_rescales_the_answer(scale):
    flows = estimate(BEFORE * scale, AFTER * scale)
    assert_allclose(flows.table / scale, estimate(BEFORE, AFTER).table, rtol=1e-8)


def test_inputs_keep_their_values_and_precision():
    before, after = ((side / 7).astype(np.float32) for side in (BEFORE, AFTER))
    flows = estimate(before, after)
    assert (flows.table.dtype, flows.table.shape) == (np.float32, (4, 4))
    after = AFTER / 7
    estimate(BEFORE / 7, after)
    assert_array_equal(after, AFTER / 7)


@settings(max_examples=20, deadline=None, derandomize=True)
@pytest.mark.filterwarnings("ignore:.*may be a total")
@given(arrays(int, (5, 7), elements=st.sampled_from([0, 0, 1, 2, 30, 10**6])), st.integers(1, 5))
def test_any_counts_give_tables_within_bounds(votes, n_units):
    votes[0, [0, 3]] += 1
    before, after = votes[:n_units, :3], votes[:n_units, 3:]
    flows = estimate(labelled(before), labelled(after))
    check_margins(flows, before, after)
    check_margins(flows.whole(), before, after, rtol=0)
    assert (
        np.diff([flows.bounds.lower, *flows.interval(), flows.bounds.upper], axis=0) > -1e-4
    ).all()


@pytest.mark.parametrize(
    ("votes", "which"),
    [
        (np.column_stack([BEFORE, BEFORE.sum(axis=1)]), "column 4"),
        (np.vstack([BEFORE[:, :2], BEFORE[:, :2].sum(axis=0)]), "row 40"),
        (np.insert(BEFORE, 5, BEFORE[:5].sum(axis=0), axis=0), "row 5"),
        (pd.Series({"A": 50, "B": 30, "Total": 80}), "column 'Total'"),
    ],
)
def test_totals_are_not_counted_in_silence(votes, which):
    with pytest.warns(UserWarning, match=f"{which} of (before|after) may be a total"):
        estimate(votes, votes)


def test_learning_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(learning, "_MOST_ROUNDS", 2)
    with pytest.raises(ConvergenceError):
        estimate(BEFORE, AFTER)
    assert not estimate(BEFORE, AFTER, strict=False).converged


@pytest.mark.parametrize(
    ("before", "options", "message"),
    [
        (BEFORE[1:], {}, "39 and 40 rows"),
        (BEFORE * np.nan, {}, r"before\[0, 0\] is nan"),
        (-BEFORE, {}, "non-negative"),
        (0 * BEFORE, {}, "more than 0"),
        ([], {}, "shape"),
        (BEFORE[None], {}, "shape"),
        (labelled(BEFORE, "AABC"), {}, "repeats the option 'A'"),
        (BEFORE, {"cost": np.eye(3)}, "shape"),
        (BEFORE, {"cost": np.eye(4) * np.nan}, "NaN"),
        (BEFORE, {"cost": np.eye(4), "similarity": np.eye(4)}, "not both"),
        (BEFORE, {"forbidden": [(0, 9)]}, "not an option after"),
        (BEFORE, {"forbidden": np.eye(4)}, "booleans or"),
        (BEFORE, {"forbidden": pd.DataFrame(np.where(np.eye(4), 1, np.nan))}, "true or false"),
        (BEFORE, {"reg": 0}, "reg"),
    ],
)
def test_bad_input_is_named(before, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(before, AFTER, **options)
