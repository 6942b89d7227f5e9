"""Every `divergia` command in the manual runs, and prints what the manual shows."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import io, sparse

from divergia.cli import _COMMANDS, _parser, main

ROOT = Path(__file__).parents[2]
COMMAND = re.compile(r"^(?:\$ )?divergia (.*)\n((?:(?!\$ |divergia ).*\n)*)", re.M)


def examples():
    """Yield each command of the pages, with its output, and of the commands' own help."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        for block in re.findall(r"^```(?:console|sh)\n(.*?)^```", text, re.M | re.S):
            yield from COMMAND.findall(block)
    for name in _COMMANDS:
        text = _parser()._subparsers._group_actions[0].choices[name].description
        yield from ((line, "") for line in re.findall(r"^ +divergia (.*)", text, re.M))


def write_shown_files():
    """Write the three tables that the manual prints side by side."""
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    block = re.search(r"^```text\n(.*?)^```", page, re.M | re.S)[1]
    for name, *lines in zip(*map(str.split, block.splitlines()), strict=True):
        Path(name).write_text("\n".join(lines))


def write_elections():
    """Write invented results in the layouts of the published files that the manual names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["voter_flows.py"])
        runpy.run_path(str(ROOT / "examples" / "voter_flows.py"))
    sides = [pd.read_csv(f"synthetic_{side}.csv", index_col=0) for side in ("before", "after")]
    for side, years in zip(sides, [(2016, 2021), (2020, 2025)], strict=True):
        side.to_csv(f"{years[1]}.csv")
        places = {"City/Town": [f"Town {i // 4}" for i in range(80)], "Ward": "-"}
        precincts = pd.DataFrame(places | {"Pct": np.arange(80) % 4 + 1}, side.index)
        precincts.join(side).to_csv(f"precincts_{years[0]}.csv", index=False)
    both = sides[0].add_suffix(" 2021").join(sides[1].add_suffix(" 2025"))
    both.rename_axis("District").to_csv("both.csv")
    columns = {}
    for party in ["Wahlberechtigte", *sides[1]]:
        for side, period in zip(sides, ("Vorperiode", "Endgültig"), strict=True):
            entitled = 2 * side.sum(axis=1) + 7
            votes = entitled if party == "Wahlberechtigte" else side.get(party, np.nan)
            columns[party, "Zweitstimmen", period] = votes
    official = pd.DataFrame(columns).rename_axis(None)
    official.loc["Bundesgebiet"] = official.sum()
    official.to_csv("btw2017_kerg.csv", sep=";")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("manual"))
        write_shown_files()
        write_elections()
        counts = rng.integers(1, 30, (30, 24))
        for name in ("counts", "topics", "spectra"):
            pd.DataFrame(counts).add_prefix("bin ").to_csv(f"{name}.csv", index=False)
        for name in ("before", "after", "these", "those"):
            points = pd.DataFrame(rng.random((5, 2)), columns=["x", "y"])
            weighted = points.assign(mass=0.2) if name in ("before", "after") else points
            weighted.to_csv(f"{name}.csv", index=False)
        for name in ("corpus", "queries"):
            sparse.save_npz(name, sparse.csr_array(counts * (counts > 12)))
        io.mmwrite("words.mtx", sparse.coo_array(counts))
        roots = rng.normal(size=(12, 2, 6))
        np.save("covariances", roots @ roots.mT)
        np.savez("covariances", roots @ roots.mT)
        for name in ("photo", "sunset"):
            Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(f"{name}.jpg")
        for name in ("edges", "mammals"):
            Path(f"{name}.tsv").write_text("".join(f"n{i}\tn{i // 3}\n" for i in range(1, 20)))
    return folder


@pytest.mark.parametrize(("line", "shown"), sorted(set(examples())), ids=lambda text: text[:50])
def test_command(line, shown, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("divergia.plot.style.DPI", 20)
    assert main(shlex.split(line, comments=True)) == 0, capsys.readouterr().err
    if "mammals.tsv" in line:
        # A small tree stands in for WordNet.
        shown = re.sub(r"[\d,]+ (nodes|edges)", r"... \1", shown)
    flags, printed = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, capsys.readouterr().out
    assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed
