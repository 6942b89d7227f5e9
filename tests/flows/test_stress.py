"""Flows on awkward input, and the quick paths against slow and plain ones."""

import itertools

import dask.array as da
import numpy as np
import pytest
from awkward import stress
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from divergia import InfeasibleError
from divergia.flows import estimate, learning, simulate

BEFORE, AFTER, _ = simulate(12, 3, 3, random_state=3)
COST = np.array([[0.0, 1, 3], [2, 0, 1], [3, 1, 0]])


def assert_margins(tables, before, after):
    before, after = np.atleast_2d(before, after)
    assert min(tables.min(), before.min(), after.min()) >= 0
    slack = 1e-11 * tables.sum(axis=(1, 2))[:, None] + 1e-320
    for axis, votes in ((2, before), (1, after)):
        assert (abs(tables.sum(axis=axis)[:, : votes.shape[1]] - votes) <= slack).all()


def everything(before, after, **options):
    flows = estimate(before, after, **options)
    ends = np.array([flows.bounds.lower, *flows.interval(), flows.bounds.upper])
    assert (np.diff(ends, axis=0) >= -1e-11 * flows.table.sum()).all()
    assert np.isin(flows.shares.sum(axis=1).round(3), [0, 1]).all() or flows.entering
    return flows.unit_tables


def test_results():
    stress(lambda x: everything(x, AFTER), BEFORE, lambda x, t: assert_margins(t, x, AFTER))
    stress(lambda x: everything(BEFORE, x), AFTER, lambda x, t: assert_margins(t, BEFORE, x))
    stress(lambda x: everything(x, x), BEFORE, lambda x, t: assert_margins(t, x, x))


@pytest.mark.parametrize("units", [slice(None), 0])
@pytest.mark.parametrize(("name", "sign"), [("cost", 1), ("similarity", -1)])
def test_costs(name, sign, units):
    def check(table, tables):
        assert table.shape == (3, 3)
        assert_margins(tables, BEFORE[units], AFTER[units])
        assert not tables[:, sign * table == np.inf].any()

    stress(lambda x: everything(BEFORE[units], AFTER[units], **{name: x}), sign * COST, check)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("reg", x) for x in (0, -1, np.nan, "a")),
        *(("forbidden", x) for x in (5, "ab", [(0, 7)], [(np.ones(2), 0)], np.eye(2, dtype=bool))),
        *((name, da.ones((3, 3))) for name in ("cost", "similarity", "forbidden")),
        ("divergence", "nonsense"),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        estimate(BEFORE, AFTER, **{name: value})


@pytest.mark.parametrize("value", [np.nan, np.inf, "a", [1], -1e300])
def test_bad_numbers_are_named(value):
    names = "n_units n_before n_after voters loyalty segregation context shift swing growth"
    for name in names.split():
        with pytest.raises(ValueError, match=name):
            simulate(**{name: value})
    with pytest.raises(ValueError, match="level"):
        estimate(BEFORE, AFTER).interval(value)


def test_every_kind_of_seed():
    flows = estimate(BEFORE, AFTER)
    for call in (simulate, flows.interval):
        first, second = (call(random_state=np.random.RandomState(1))[0] for _ in range(2))
        assert_array_equal(first, second)
        with pytest.raises(ValueError, match="random_state"):
            call(random_state=-1)


@pytest.mark.parametrize("shapes", [[(10**11, 3)] * 2, [(2, 10**6), (2, 2)]])
def test_what_would_not_fit_is_refused_before_it_is_read(shapes):
    with pytest.raises(ValueError, match="GB of memory"):
        estimate(*(np.broadcast_to(1.0, shape) for shape in shapes))
    with pytest.raises(ValueError, match="GB of memory"):
        simulate(10**6, voters=10**6)


def test_momentum_reaches_the_fixed_point_of_plain_rounds(monkeypatch):
    quick = estimate(BEFORE, AFTER)
    monkeypatch.setattr(learning, "_MOST_MOMENTUM", 0.0)
    plain = estimate(BEFORE, AFTER)
    assert abs(quick.table - plain.table).sum() < 1e-4 * BEFORE.sum()
    assert quick.n_iter < plain.n_iter / 2


@pytest.mark.filterwarnings("ignore:.*may be a total")
@pytest.mark.parametrize("seed", range(30))
def test_forbidden_moves_are_refused_just_when_no_table_exists(seed):
    rng = np.random.default_rng(seed)
    before, after = rng.multinomial(8, [1 / 3] * 3, (2, 3))
    barred, sums = rng.random((3, 3)) < 0.25, [np.kron(np.eye(3), [1] * 3), np.tile(np.eye(3), 3)]
    used = [
        linprog(barred.ravel(), A_eq=np.vstack(sums), b_eq=[*a, *b]).fun
        for a, b in zip(before, after, strict=True)
    ]
    if max(used) > 0.5:
        with pytest.raises(InfeasibleError, match="contradict"):
            estimate(before, after, forbidden=barred)
        return
    flows = estimate(before, after, forbidden=barred)
    for tables in (flows.unit_tables, flows.whole().unit_tables):
        assert_margins(tables, before, after)
        assert not tables[:, barred].any()


@pytest.mark.parametrize("seed", range(5))
def test_each_unit_is_rounded_best_given_what_is_owed(seed):
    flows = estimate(*simulate(10, 3, 4, voters=30, random_state=seed)[:2])
    choices, owed = np.reshape(list(itertools.product((0, 1), repeat=12)), (-1, 3, 4)), 0
    for table, whole in zip(flows.unit_tables, flows.whole().unit_tables, strict=True):
        tables = np.floor(table) + choices
        fits = (abs(tables - table) < 1).all(axis=(1, 2))
        for axis in (1, 2):
            fits &= (abs((tables - table).sum(axis=axis)) < 1e-6).all(axis=1)
        least = ((owed + table - tables[fits]) ** 2).sum(axis=(1, 2)).min()
        owed = owed + table - whole
        assert_allclose((owed**2).sum(), least, atol=1e-7)
