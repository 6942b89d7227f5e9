"""The Python blocks of every page run as they stand, in order."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import divergia as dv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, block in enumerate(blocks_of(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", dv.__all__)
def test_public_names_load_and_are_documented(name):
    assert getattr(dv, name).__doc__


def test_the_api_reference_is_current(tmp_path):
    # In a process of its own, since torch adds a method to each optimiser class once it is used.
    subprocess.run([sys.executable, ROOT / "docs" / "make_api.py", tmp_path], check=True)
    kept, fresh = (
        {page.name: page.read_text(encoding="utf-8") for page in folder.iterdir()}
        for folder in (ROOT / "docs" / "api", tmp_path)
    )
    assert kept == fresh, "run python docs/make_api.py"
