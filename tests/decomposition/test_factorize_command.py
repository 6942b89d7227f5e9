"""`divergia factorize`, from files to the written factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse

from divergia.cli import main

X = np.outer([1.0, 2, 4], [2, 1, 4])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.csv").write_text("shop;tea;$x^$;rye\nMill;2;1;4\nFarm;4;2;\nPort;8;4;16,0\n")


def run(line):
    return main(["factorize", *line.split()])


def test_labels_missing_cells_progress_and_figure(capsys):
    assert run("x.csv -k 1 -o w.csv --components h.csv --fitted m.csv --plot f.png -v") == 0
    W, H, fitted = (pd.read_csv(name, index_col=0) for name in ("w.csv", "h.csv", "m.csv"))
    assert (W @ H).loc["Farm", "rye"] == pytest.approx(8, rel=1e-5)
    assert_allclose(fitted, X, rtol=1e-5)
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    out, err = capsys.readouterr()
    assert "rye, tea, $x^$" in out
    assert "1 missing" in err
    assert "loss=" in err


@pytest.mark.parametrize("name", ["x.mtx", "sparse.npz", "dense.npz"])
def test_array_files(name):
    io.mmwrite("x.mtx", sparse.coo_array(X))
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    np.savez("dense.npz", X=X.astype(int))
    assert run(f"{name} -k 1 --dictionary --components h.npy") == 0
    assert_allclose(np.load("h.npy"), [[2 / 7, 1 / 7, 4 / 7]])


def test_a_stack_of_matrices():
    np.save("c.npy", [np.eye(2), 4 * np.eye(2)])
    assert run("c.npy -k 1 --components atoms.npy --fitted m.csv --plot f.svg") == 0
    assert_allclose(np.load("atoms.npy"), [2 * np.eye(2)], atol=1e-9)
    assert_allclose(pd.read_csv("m.csv"), [[2, 0, 0, 2]] * 2, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o x.csv", "would overwrite"),
        ("--max-nonzero 1", "needs --dictionary"),
        ("--dictionary", "missing"),
        ("--dictionary --side left", "does not apply"),
        ("--prior-codes 0", "strength"),
        ("--shape 2 2", "multiply to"),
    ],
)
def test_mistakes_get_one_line(flags, message, capsys):
    assert run(f"x.csv -k 1 {flags}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
