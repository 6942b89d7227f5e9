"""`divergia neighbors` and `divergia cluster`, from files to files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from divergia.cli import main

ROWS = np.array([[5, 5, 0], [2, 3, 5], [0, 1, 9], [6, 3, 1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("name,a,b,c\nash,5,5,0\n=elm,2,3,5\nfir,0,1,9\noak,6,3,1\n")
    Path("query.csv").write_text("name;C;A;B\nyew;0;0,7;0,3\n")
    Path("bad.csv").write_text("name,a,b,c\nash,5,-5,0\nelm,1,1,1\n")
    np.save("rows.npy", ROWS)
    sparse.save_npz("rows.npz", sparse.csr_array(np.pad(ROWS, ((0, 0), (0, 99)))))


def run(line):
    assert main(line.split()) == 0


def test_neighbours_of_queries(capsys):
    run("neighbors rows.csv query.csv --normalize --side left -o out.csv --progress")
    found = pd.read_csv("out.csv")
    assert found.neighbor.tolist() == ["ash", "oak", "'=elm", "fir"]
    assert (found["query"].tolist(), found["rank"].tolist()) == (["yew"] * 4, [1, 2, 3, 4])
    np.testing.assert_allclose(found.divergence, [0.08228288, 0.10790548, 0.87693408, np.inf], 1e-7)
    assert "searching" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["rows.csv", "rows.npy", "rows.npz"])
def test_every_format(name):
    run(f"neighbors {name} --divergence hellinger --radius 1 -o out.npy")
    gap = ((np.sqrt(ROWS[0]) - np.sqrt(ROWS[3])) ** 2).sum() / 2
    np.testing.assert_allclose(np.load("out.npy"), [[0, 1, 3, gap], [3, 1, 0, gap]])
    run(f"cluster {name} -k 2 --normalize -o out.csv --centers centres.npy")
    centers = np.load("centres.npy")[pd.read_csv("out.csv").cluster, :3]
    np.testing.assert_allclose(centers, np.array([[55, 40, 5], [10, 20, 70]])[[0, 1, 1, 0]] / 100)


def test_weights_minimax_and_matrices(capsys):
    run("cluster rows.csv -k 1 --weights c --centers centres.csv")
    assert pd.read_csv("centres.csv").iloc[0].to_dict() == pytest.approx({"a": 16 / 15, "b": 1.8})
    run("cluster rows.csv -k 1 --columns a --divergence squared-euclidean --minimax")
    assert "radius        9\n" in capsys.readouterr().out
    np.save("stack.npy", [np.eye(2), 3 * np.eye(2)])
    run("cluster stack.npy -k 1 --divergence log-det --centers centres.npy")
    np.testing.assert_allclose(np.load("centres.npy"), [2 * np.eye(2)])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors bad.csv -o out.csv", "bad.csv, line 2"),
        ("neighbors rows.npy rows.npz -o out.csv", "rows.npz: X has 102 features"),
        ("neighbors rows.csv -k 4 -o out.csv", "only 3 rows"),
        ("cluster rows.csv -k 5 -o out.csv", "n_samples=4"),
        ("cluster rows.csv -k 2 -o rows.csv", "overwrite the input"),
    ],
)
def test_refusals(line, message, capsys):
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("name,a,b,total\nash,1,0,1\nelm,1,2,3\nTotal,2,2,4\n", "--weights total"),
        ("name,w,a,b,c\nash,1,1,0,7\nelm,3,1,2,5\n", "--weights w --columns a,b"),
        ("ash,1,1,0\nelm,3,1,2\n", "--weights 2"),
        ("9,1,1,0\n7,3,1,2\n", "--weights 2 --columns 2-4"),
    ],
)
def test_the_weights_are_a_column_of_the_file(text, flags):
    Path("weighted.csv").write_text(text)
    run(f"cluster weighted.csv -k 1 {flags} --centers centres.npy")
    np.testing.assert_allclose(np.load("centres.npy"), [[1, 1.5]])


def test_weights_in_an_array_file():
    run("cluster rows.npy -k 1 --weights 3 --centers centres.npy")
    np.testing.assert_allclose(np.load("centres.npy"), [[16 / 15, 1.8]])


def test_a_total_that_overflows_is_refused(capsys):
    np.save("huge.npy", [[1.0, 2.0], [1e308, 1e308]])
    assert main(["neighbors", "huge.npy", "--normalize"]) == 1
    assert "row 1, whose total is inf" in capsys.readouterr().err
