from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose

from divergia.cli import main
from divergia.flows import estimate, simulate
from divergia.plot.flows import pooled, sankey
from divergia.plot.style import new_figure

UNITS = pd.Index([f"unit {i}" for i in range(12)], name="place")
BEFORE, AFTER = (
    pd.DataFrame(votes.astype(int), UNITS, list("ABCD"))
    for votes in simulate(12, 4, 4, random_state=3)[:2]
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Write the frames given, run the command, and return its table and its messages."""
    monkeypatch.chdir(tmp_path)

    def command(*flags, before=BEFORE, after=AFTER):
        files = {name: x for name, x in (("a.csv", before), ("b.csv", after)) if x is not None}
        for name, frame in files.items():
            frame.to_csv(name)
        status = main(["flows", *files, "-o", "out.csv", *flags])
        return None if status else pd.read_csv("out.csv", index_col=0), capsys.readouterr().err

    return command


def check(table, before=BEFORE, after=AFTER, **options):
    expected = estimate(before, after, **options).table
    assert table.shape == expected.shape
    assert_allclose(table.loc[expected.index, expected.columns], expected, rtol=1e-6)


def test_units_are_matched_by_id_and_strays_named(run):
    after = AFTER.rename({"unit 3": "UNIT  03", "unit 0": "elsewhere"}).iloc[::-1]
    table, notes = run(after=after.rename(columns=str.lower))
    check(table, BEFORE.iloc[1:], AFTER.iloc[1:])
    assert "'unit 0'" in notes
    assert "'elsewhere'" in notes


def test_both_elections_in_one_file_under_several_headers(run):
    both = pd.concat({"2021": BEFORE, "2025": AFTER}, axis=1)
    both.columns = [f"{party} {year}" for year, party in both.columns]
    check(run("--before", "* 2021", "--after", "* 2025", before=both, after=None)[0])
    both = pd.concat({"then": BEFORE, "now": AFTER}, axis=1).swaplevel(axis=1).rename_axis(None)
    check(run("--before", "*then", "--after", "*now", before=both, after=None)[0])


@pytest.mark.parametrize("layout", ["below", "above", "block", "nested", "single"])
def test_subtotals_stop_the_command_until_dropped(run, layout):
    cuts = [0, 4, 5, 12] if layout == "single" else [0, 4, 7, 12]
    parts = [BEFORE.iloc[start:stop] for start, stop in pairwise(cuts)]
    x, y, z = (part.sum().to_frame(f"region {i}").T for i, part in enumerate(parts))
    state = BEFORE.iloc[:7].sum().to_frame("state").T
    pieces = {
        "above": [x, parts[0], y, parts[1], z, parts[2]],
        "block": [BEFORE, z, x, y],
        "nested": [parts[0], x, parts[1], y, state, parts[2], z],
    }.get(layout, [parts[0], x, parts[1], y, parts[2], z])
    table, error = run(before=pd.concat(pieces))
    assert table is None
    assert "may be totals" in error
    table, notes = run("--totals", "drop", before=pd.concat(pieces))
    check(table)
    assert "only here" not in notes


def test_named_totals_are_left_out_with_a_note(run):
    before = BEFORE.assign(Total=BEFORE.sum(axis=1))
    before.loc["TOTAL"] = before.sum()
    table, notes = run(before=before)
    check(table)
    assert notes.count("left out as totals") == 2


@pytest.mark.parametrize("name", ["Registered voters", "Kiesgerechtigden"])
def test_an_electorate_is_never_a_party(run, name):
    entitled = 2 * BEFORE.sum(axis=1) + 7
    before, after = (x.assign(**{name: entitled, "Total": x.sum(axis=1)}) for x in (BEFORE, AFTER))
    assert name in run(before=before, after=after)[1]
    assert name in run(before=before.drop(columns="Total"))[1]
    check(run("--totals", "drop", before=before, after=after)[0])
    table, _ = run("--electorate", name, before=before, after=after)
    check(
        table, *(x.assign(**{"(did not vote)": entitled - x.sum(axis=1)}) for x in (BEFORE, AFTER))
    )


def test_numbered_places_group_units_and_are_not_votes(run):
    ward = np.arange(12) // 2
    before, after = BEFORE.assign(Ward=ward), AFTER.assign(Ward=ward)
    check(run(before=before, after=after)[0])
    table, _ = run("--group-by", "ward", before=before, after=after)
    check(table, BEFORE.groupby(ward).sum(), AFTER.groupby(ward).sum())
    assert "several rows" in run("--id", "ward", before=before, after=after)[1]


def test_percentages_and_gaps_need_a_word(run):
    assert "percentages" in run(before=BEFORE.assign(turn=61.5))[1]
    assert "percentages" in run(before=BEFORE.assign(**{"A (%)": 61}))[1]
    gappy = BEFORE.astype("Int64").mask(BEFORE < 15)
    assert "--empty-as-zero" in run(before=gappy)[1]
    check(run("--empty-as-zero", before=gappy)[0], gappy.fillna(0).astype(int))


def test_a_row_for_each_unit_and_party(run):
    before, after = (x.rename_axis(columns="list").stack().rename("n") for x in (BEFORE, AFTER))
    assert "--party" in run(before=before, after=after)[1]
    check(run("--party", "list", before=before, after=after)[0])


@pytest.mark.parametrize("name", ["Total", "whole county"])
def test_grouping_a_row_for_each_party_hides_no_subtotal(run, name):
    county = np.repeat(["north", "east", "south", "west"], 3)

    def long(votes):
        parts = {
            key: pd.concat([rows, rows.sum().to_frame(name).T])
            for key, rows in votes.groupby(county, sort=False)
        }
        wide = pd.concat(parts, names=["county", "place"]).rename_axis(columns="list")
        return wide.stack().rename("n")

    flags, files = ["--party", "list", "--group-by", "county"], (long(BEFORE), long(AFTER))
    assert "totals" in run(*flags, before=files[0], after=files[1])[1]
    table, _ = run(*flags, "--totals", "drop", before=files[0], after=files[1])
    check(table, BEFORE.groupby(county).sum(), AFTER.groupby(county).sum())


def test_a_bloc_is_not_a_party(run):
    before = BEFORE.assign(Left=BEFORE.A + BEFORE.C)
    assert "'Left' may be totals" in run(before=before)[1]
    check(run("--totals", "drop", before=before)[0])


def test_a_units_code_is_not_a_party(run):
    before, after = (x.assign(Stembureau=range(301, 313)) for x in (BEFORE, AFTER))
    assert "'Stembureau' hold the same numbers" in run(before=before, after=after)[1]
    check(run("--id", "Stembureau", before=before, after=after)[0])
    check(run("--drop", "Stembureau", before=before, after=after)[0])
    check(run(after=BEFORE)[0], after=BEFORE)


def test_totals_with_a_cost_and_a_forbidden_move(run):
    before, after = BEFORE.sum().rename("votes"), AFTER.sum().rename("votes")
    cost = pd.DataFrame(np.arange(16.0).reshape(4, 4) % 5, before.index, after.index)
    cost.iloc[::-1].to_csv("cost.csv")
    table, _ = run("--cost", "cost.csv", "--forbid", "a,B", before=before, after=after)
    check(table, before, after, cost=cost, forbidden=[("A", "B")])


def test_every_output_keeps_labels_as_text(run, tmp_path):
    names = {"A": "<script>alert(1)</script>", "B": "$x^2$ & co", "C": "=1+1"}
    flags = "--whole --report r.html --sankey s.svg --heatmap h.svg --details d.csv"
    before, after = BEFORE.rename(columns=names), AFTER.rename(columns=names)
    table, _ = run(*flags.split(), "--unit-tables", "u.csv", before=before, after=after)
    assert table.sum(axis=1).tolist() == BEFORE.sum().tolist()
    assert "'=1+1" in table.index
    page = BeautifulSoup((tmp_path / "r.html").read_text("utf-8"), "html.parser")
    assert not page.select("script, link, img, image")
    assert len(page.select("svg")) == 2
    assert set(names.values()) <= {cell.text for cell in page.select("th")}
    for figure in ("s.svg", "h.svg"):
        text = " ".join(ElementTree.parse(figure).getroot().itertext())
        assert all(name in text for name in names.values())
    details = pd.read_csv("d.csv")
    assert details.eval("at_least <= low_90 <= votes <= high_90 <= at_most").all()
    units = pd.read_csv("u.csv").drop(columns="from").groupby("unit", sort=False).sum()
    assert (units.to_numpy() == AFTER.to_numpy()).all()


def test_figures_pool_small_options_and_lose_no_votes():
    flows = estimate(*simulate(30, 20, 3, growth=0.1, random_state=0)[:2])
    table = pooled(flows)
    assert len(table) == 12
    assert table.index[-1] == "(entering)"
    assert table.to_numpy().sum() == pytest.approx(flows.table.sum())
    bars = sankey(flows, ax=new_figure(shown=False).add_subplot()).patches
    heights = np.array([bar.get_height() for bar in bars[:12]])
    assert_allclose(heights * flows.table.sum(), table.sum(axis=1))
