"""Estimate how Berlin's voters moved between 2021 and 2023, from the two results alone.

python examples/berlin.py --data DIR out/berlin.png

DIR, or DIR/elections, holds berlin_2021_2023_flows.csv and berlin_2021_2023_margins.csv, with the
figures of Bresch and Stein (arXiv 2404.18834). docs/transport-studies.md lists their columns.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from divergia import KL, plot, transport
from divergia.plot.style import new_figure

THOUSANDS_OF_VOTERS = 2447.6
METHODS = {
    "Exact": {},
    "KL": {"reg": 1.0},
    "KL, reg 0.3": {"reg": 0.3},
    "Tsallis 0.3": {"reg": 1.0, "divergence": "tsallis:0.3"},
    "Rényi 0.3": {"reg": 1.0, "divergence": "renyi:0.3"},
}


def load(folder):
    """Return the cost, the two results in thousands, and the published table of flows."""
    flows = pd.read_csv(folder / "berlin_2021_2023_flows.csv")
    shares = pd.read_csv(folder / "berlin_2021_2023_margins.csv", index_col="party")
    tables = flows.pivot(index="from_2021", columns="to_2023")
    cost, published = (
        tables[name].loc[shares.index, shares.index] for name in ("cost", "reference_thousands")
    )
    before, after = (
        THOUSANDS_OF_VOTERS * shares[f"share_of_electorate_{year}"] for year in (2021, 2023)
    )
    return cost, before, after, published


def errors(plan, published):
    """Return the absolute error's mean and deviation, the KL error and the mean squared error."""
    plan, published = plan.to_numpy().ravel(), published.to_numpy().ravel()
    absolute = np.abs(plan - published)
    surprise = KL()(published / published.sum(), plan / plan.sum())
    return absolute.mean(), absolute.std(), surprise, np.mean(absolute**2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, nargs="?", help="a picture to write")
    parser.add_argument("--data", type=Path, default=os.environ.get("DIVERGIA_DATA"))
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give the folder of the Berlin tables as --data or DIVERGIA_DATA")
    nested = arguments.data / "elections"
    try:
        cost, before, after, published = load(nested if nested.is_dir() else arguments.data)
    except FileNotFoundError as error:
        parser.error(f"there is no {error.filename}")

    plans = {
        name: transport.solve(cost, before, after, **how).plan for name, how in METHODS.items()
    }
    print("| Plan | Mean absolute error | Its deviation | KL error | Mean squared error |")
    print("|---|---|---|---|---|")
    for name, plan in plans.items():
        print("| {} | {:.3f} | {:.3f} | {:.3f} | {:.1f} |".format(name, *errors(plan, published)))
    if arguments.output:
        figure, tables = new_figure(14, 8.4, shown=False), {"Published estimate": published} | plans
        for ax, (name, table) in zip(figure.subplots(2, 3).flat, tables.items(), strict=True):
            plot.plan(table.round(), ax=ax, title=f"{name}, in thousands").set(
                xlabel="2023", ylabel="2021"
            )
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(arguments.output, dpi=85)


if __name__ == "__main__":
    main()
