"""Voter flows: error, coverage and time, where the true table is known.

DIVERGIA_DATA names a folder whose elections/nz_YEAR.json.gz each hold a list of districts with
`before`, `after` and `truth` (New Zealand Electoral Commission, from the R package ei.Datasets).
Without it only simulated electorates are scored.
"""

import gzip
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import duration, measure
from divergia.flows import estimate, simulate

# lphom's nslphom_dual, in R, is not run here. These are the figures reported for it.
LPHOM_ERROR, LPHOM_SECONDS = 7.99, 15.0
KINDS = {
    "Two parties": {"n_before": 2, "n_after": 2},
    "Three parties": {"n_units": 100, "n_before": 3, "n_after": 3, "loyalty": 2},
    "Ten parties and a new one": {"n_before": 10, "n_after": 11, "loyalty": 3},
    "16 parties to 5": {"n_before": 16, "n_after": 5, "segregation": 0.2, "loyalty": 3},
    "4 units": {"n_units": 4},
    "10 units": {"n_units": 10},
    "300 small units": {"n_units": 300, "voters": 200, "loyalty": 3},
    "Units much alike": {"n_before": 9, "n_after": 5, "segregation": 0.12, "loyalty": 3.5},
    "No effect of neighbours": {"context": 0, "loyalty": 3},
    "Weak loyalty": {"loyalty": 1},
    "Landslide": {"shift": 1.3},
    "Growing by 10%": {"growth": 0.1},
    "Shrinking by 10%": {"growth": -0.1},
}
# The model's constants were chosen on other seeds.
SEEDS = range(50_000, 50_012)


def error_index(table, truth):
    """Return the per cent of voters who are placed in a wrong cell."""
    return 50 * np.abs(table[: len(truth), : truth.shape[1]] - truth).sum() / truth.sum()


def score(cases, prepare=lambda votes: votes):
    """Return the mean error, coverage of 90% intervals by votes, and time."""
    rows = []
    for before, after, truth in cases:
        before, after = prepare(before), prepare(after)
        start = time.perf_counter()
        flows = estimate(before, after)
        seconds = time.perf_counter() - start
        low, high = (np.asarray(end)[: len(truth), : truth.shape[1]] for end in flows.interval(0.9))
        covered = truth[(low <= truth) & (truth <= high)].sum() / truth.sum()
        rows.append((error_index(np.asarray(flows.table), truth), covered, seconds))
    return np.mean(rows, axis=0)


def labelled(votes):
    return pd.DataFrame(votes).add_prefix("party ")


def simulated():
    print("| Simulated electorate | Numbers alone | With labels | Totals and labels |")
    print("|---|---|---|---|")
    for name, settings in KINDS.items():
        cases = [simulate(**settings, random_state=seed) for seed in SEEDS]
        ways = (np.asarray, labelled, lambda votes: labelled(votes).sum())
        cells = ["{:.1f} ({:.0%})".format(*score(cases, way)) for way in ways]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def new_zealand(folder):
    def districts(year):
        with gzip.open(folder / f"nz_{year}.json.gz") as file:
            parts = ("before", "after", "truth")
            return [[np.array(district[part]) for part in parts] for district in json.load(file)]

    sets = {f"{year}": districts(year) for year in (2002, 2005, 2008, 2011, 2017)}
    sets["2017, every sixth"] = sets["2017"][::6]
    print(
        "\n| New Zealand | Districts | Error | Coverage | Time a district |\n|---|---|---|---|---|"
    )
    for name, cases in sets.items():
        error, covered, seconds = score(cases)
        print(f"| {name} | {len(cases)} | {error:.2f} | {covered:.1%} | {duration(seconds)} |")
    below, faster = 1 - error / LPHOM_ERROR, LPHOM_SECONDS / seconds
    met = "met" if below >= 0.25 and faster >= 100 else "missed"
    print(f"\nAgainst lphom's reported figures: {below:.0%} less error, {faster:.0f}x; {met}.")


def sizes():
    print("\n| Units x options | Estimate | Intervals |\n|---|---|---|")
    for n_units, n_options in ((60, 8), (2000, 12), (2000, 40), (20000, 8)):
        before, after, _ = simulate(n_units, n_options, n_options, voters=100, random_state=0)
        seconds, flows = measure(lambda: estimate(before, after), budget=0.2)  # noqa: B023
        drawn, _ = measure(flows.interval, budget=0.2)
        print(
            f"| {n_units:,} x {n_options} | {duration(seconds)} | {duration(drawn)} |", flush=True
        )


if __name__ == "__main__":
    estimate(*simulate(random_state=0)[:2]).interval()
    simulated()
    if "DIVERGIA_DATA" in os.environ:
        new_zealand(Path(os.environ["DIVERGIA_DATA"], "elections"))
    sizes()
