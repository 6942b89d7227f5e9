"""Every command on awkward files, flags and outputs: the right answer, or a one-line cause."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from awkward import other_values
from numpy.testing import assert_allclose
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.special import kl_div

from divergia.cli import _parser, main
from divergia.cli.options import _FLAGS

PARSER = _parser()
GOOD = np.array([[5.0, 4, 1], [2, 3, 6], [1, 8, 9], [6, 3, 2]])
OTHER = np.array([[1.0, 4, 2], [7, 3, 3], [2, 2, 9], [4, 6, 1]])
ARRAYS = dict(other_values(GOOD)) | {"good": GOOD, "NaN": np.where(GOOD == 8, np.nan, GOOD)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Building the parser would be most of the time of a refusal.
    monkeypatch.setattr("divergia.cli._parser", lambda: PARSER)
    for name, values in {"x": GOOD, "y": OTHER}.items():
        pd.DataFrame(values, list("pqrs"), list("abc")).to_csv(f"{name}.csv")
    np.save("y.npy", OTHER)
    np.save("rows.npy", [1.0, 1, 1, 1])
    np.save("columns.npy", [4.0, 0, 0])
    Path("edges.csv").write_text("child,parent\ncat,pet\ndog,pet\npet,animal\n")
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save("photo.png")


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def attempt(line, capsys):
    """Return the refusal, which must be one line and change no file; or None for success."""
    before = snapshot()
    try:
        status = main(line.split() if isinstance(line, str) else line)
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    assert "encountered in" not in err, "a NumPy warning got through"
    assert not list(Path().glob(".divergia*"))
    if status == 0:
        assert "nan" not in out.lower().split()
        return None
    assert err.startswith("divergia: error: ")
    assert (err.count("\n"), out, snapshot()) == (1, "", before)
    return err


def check_points(x, plan):
    # Equal weights make an assignment problem, once each side's points are repeated.
    cost = ((x[:, None] - OTHER) ** 2).sum(axis=2)
    repeated = cost.repeat(4, axis=0).repeat(len(x), axis=1)
    assert_allclose((plan * cost).sum(), repeated[linear_sum_assignment(repeated)].mean())


def check_cost(cost, plan):
    assert (cost > -np.inf).all()
    assert_allclose(plan, [[1, 0, 0]] * 4)


def check_weights(weights, plan):
    assert (weights >= 0).all()
    shares = weights.ravel() / weights.max()
    assert_allclose(plan.sum(axis=1), shares / shares.sum())


def check_neighbours(x, pairs):
    scale = x.max() or 1.0
    truth = kl_div(x[None] / scale, x[:, None] / scale).sum(axis=2) + np.diag([np.inf] * len(x))
    assert_allclose(pairs[:, 3], truth.min(axis=1) * scale, rtol=1e-7)


def check_centre(x, centres):
    assert (x >= 0).all()
    assert_allclose(centres, [(x / len(x)).sum(axis=0)], rtol=1e-9)


def check_rank_one(x, fitted):
    assert np.isfinite(fitted).all()
    # Under KL, a fit of rank one keeps the sums of what is observed.
    observed = np.where(np.isnan(x), np.nan, fitted)
    assert_allclose(np.nansum(observed / 4, axis=0), np.nansum(x / 4, axis=0), rtol=1e-2)


def check_flows(x, table):
    assert (table >= 0).all()
    assert_allclose(table.sum(axis=1)[: x.shape[1]], x.sum(axis=0), rtol=1e-9)


COMMANDS = {
    "transport {} y.npy -o out.npy": check_points,
    "transport rows.npy columns.npy --cost {} -o out.npy": check_cost,
    "neighbors {} -k 1 -o out.npy": check_neighbours,
    "cluster {} -k 1 --centers out.npy": check_centre,
    "factorize {} -k 1 --fitted out.npy": check_rank_one,
    "flows {} y.npy -o out.npy": check_flows,
}


def save(array, suffix):
    if suffix == "npy":
        np.save("in.npy", array)
    else:
        np.savetxt("in.csv", np.atleast_1d(array), "%.17e", ",")
    return f"in.{suffix}"


@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize("line", COMMANDS)
def test_awkward_tables(line, suffix, capsys):
    for kind, array in ARRAYS.items():
        if array.ndim > 2 and suffix == "csv":
            continue
        if refusal := attempt(line.format(save(array, suffix)), capsys):
            assert kind != "good"
            assert f"in.{suffix}" in refusal, kind
        else:
            with np.errstate(all="ignore"):
                COMMANDS[line](
                    array.reshape(-1, 1) if array.ndim < 2 else array, np.load("out.npy")
                )


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_awkward_weights(suffix, capsys):
    for kind, array in [("good", GOOD[:, 0]), *other_values(GOOD[:, 0])]:
        line = f"transport {save(array, suffix)} columns.npy --cost y.npy --normalize -o out.npy"
        if refusal := attempt(line, capsys):
            assert kind != "good"
            assert f"in.{suffix}" in refusal, kind
        else:
            check_weights(array, np.load("out.npy"))


@pytest.mark.parametrize(
    "text", ["", "\n\n", "cat", "cat,", ",pet", "cat,cat", "a,b\nb,a", "1,2,3", "nan,nan", "a\nb"]
)
def test_edges_that_make_no_hierarchy(text, capsys):
    Path("in.csv").write_text(text)
    assert "in.csv" in attempt("embed in.csv -q -o out.csv", capsys)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp"])
def test_damaged_images(suffix, capsys):
    Image.open("photo.png").save(path := Path(f"in.{suffix}"))
    data = path.read_bytes()
    for damaged in (b"", data[:20], data[: len(data) // 2], b"text"):
        path.write_bytes(damaged)
        assert path.name in attempt(f"transport {path} photo.png -o out.png", capsys)


LINES = {
    "transport": "transport x.csv y.csv --reg 1",
    "flows": "flows x.csv y.csv",
    "neighbors": "neighbors x.csv",
    "cluster": "cluster x.csv -k 2",
    "factorize": "factorize x.csv -k 1",
    "embed": "embed edges.csv -q --epochs 1",
}


def flags_of(command):
    """Return the flags that take one value."""
    actions = PARSER._subparsers._group_actions[0].choices[command]._actions
    return [action for action in actions if action.option_strings and action.nargs is None]


@pytest.mark.parametrize("command", LINES)
def test_bad_values_of_every_flag(command, capsys):
    assert attempt(LINES[command], capsys) is None
    for action in flags_of(command):
        flag = action.option_strings[-1]
        # All commands share the flags for reading tables.
        if flag[2:] in _FLAGS and command != "cluster":
            continue
        for value in ("", "-1", "nan", "9" * 30, "no\nsuch*("):
            refusal = attempt([*LINES[command].split(), f"{flag}={value}"], capsys)
            # A huge real number may be sound, and these flags may be meant for another table.
            is_real = value[:1] == "9" and (action.type is float or "prior" in flag)
            lenient = is_real or flag in ("--drop", "--sheet") or (flag, value) == ("--labels", "")
            assert refusal or lenient, f"{flag}={value} was accepted"


@pytest.mark.parametrize("command", LINES)
def test_outputs_that_must_not_or_cannot_be_written(command, capsys, monkeypatch):
    source = LINES[command].split()[1]
    flags = [x.option_strings[-1] for x in flags_of(command) if x.type is Path]
    for flag in set(flags) - {"--cost", "--similarity"}:
        suffix = {"--report": "html"}.get(flag, "csv")
        suffix = "png" if flag in ("--plot", "--sankey", "--heatmap") else suffix
        names = {kind: Path(f"{kind}{flag}.{suffix}") for kind in ("soft", "hard", "dir", "loop")}
        names["soft"].symlink_to(source)
        names["hard"].hardlink_to(source)
        names["dir"].mkdir()
        names["loop"].symlink_to(names["loop"].name)
        targets = [source, *names.values(), f"no/out.{suffix}", f"{source}/out.{suffix}", "out.exe"]
        for target in [*targets, f"{'n' * 300}.{suffix}"]:
            assert str(target) in attempt(f"{LINES[command]} {flag} {target}", capsys)
        with monkeypatch.context() as patch:
            # Permissions do not bind the superuser, who may be running this.
            patch.setattr(os, "access", lambda *_: False)
            assert "read-only" in attempt(f"{LINES[command]} {flag} out.{suffix}", capsys)


def test_a_closed_pipe_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "divergia", "transport", "x.csv", "y.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
