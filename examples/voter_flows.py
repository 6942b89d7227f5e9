"""Write two synthetic election results, and compare the estimated flows with the true ones.

    python examples/voter_flows.py [FOLDER]

The parties, stations and votes are all invented.
"""

import sys
from pathlib import Path

import pandas as pd

import divergia as dv

PARTIES = ["Amber", "Birch", "Cedar", "Dune", "Elm", "Fern"]

folder = Path(sys.argv[1] if sys.argv[1:] else ".")
*votes, truth = dv.flows.simulate(80, 5, 6, loyalty=2.8, growth=0.04, random_state=7)
stations = pd.Index([f"Station {number}" for number in range(1, 81)], name="station")
before, after = (pd.DataFrame(x.astype(int), stations, PARTIES[: x.shape[1]]) for x in votes)
before.to_csv(folder / "synthetic_before.csv")
after.to_csv(folder / "synthetic_after.csv")

flows = dv.flows.estimate(before, after).whole()
truth = pd.DataFrame(truth.astype(int), before.columns, after.columns)
misplaced = (flows.table - truth).abs().sum(axis=1).sum() / 2 / truth.to_numpy().sum()
print(f"Estimated from synthetic results\n{flows}\n\nTrue\n{truth}\n\nMisplaced: {misplaced:.1%}")
