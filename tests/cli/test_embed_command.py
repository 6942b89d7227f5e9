"""`divergia embed`, from a file of edges to coordinates, scores and the disk."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from divergia.cli import main
from divergia.embedding import HierarchyEmbedding

EDGES = [("cat", "pet"), ("guide dog", "pet"), ("pet", "animal"), ("null", "animal")]
PLAIN = "".join(f"{child}\t{parent}\n" for child, parent in EDGES)
SWAPPED = "".join(f"{parent},{child}\n" for child, parent in EDGES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def embed(text, flags=""):
    Path("edges.tsv").write_text(text)
    return main(["embed", "edges.tsv", *flags.split()])


def read(file):
    return pd.read_csv(file, index_col="node", dtype=str, keep_default_na=False).map(float)


def expected(dim):
    return HierarchyEmbedding(dim, random_state=0).fit(EDGES)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (PLAIN, ""),
        ("child\tparent\n" + PLAIN, ""),
        ("hyponym\thypernym\n" + PLAIN, ""),
        ("kind\tgroup\n" + PLAIN, "--header-rows 1"),
        ("Parent,Child\n" + SWAPPED, ""),
        ("group,child\n" + SWAPPED, "--header-rows 1"),
        (SWAPPED, "--columns 2,1"),
        (PLAIN + "animal\t\n", ""),
        (PLAIN + "animal\tNULL\n", ""),
        ("id\tparent_id\tnote\n" + PLAIN.replace("\n", "\tx\n"), ""),
    ],
)
def test_writes_the_points_of_the_library(capsys, text, flags):
    assert embed(text, f"-o out.csv {flags}") == 0
    frame, model, printed = read("out.csv"), expected(10), capsys.readouterr()
    assert list(frame.index) == model.nodes_
    np.testing.assert_array_equal(frame, model.embedding_)
    assert "MAP           1.0000" in printed.out
    assert "embedding" in printed.err


def test_standard_output_holds_only_the_coordinates(capsys):
    assert embed(PLAIN, "-d 3 -q") == 0
    printed = capsys.readouterr()
    np.testing.assert_array_equal(read(io.StringIO(printed.out)), expected(3).embedding_)
    assert printed.err.startswith("hierarchy     5 nodes, 4 edges; 3 dimensions")


def test_a_parent_written_as_a_float_is_the_same_node():
    assert embed("id,parent_id\n1,\n2,1.0\n3,1.0\n10,2.0\n", "-o out.csv") == 0
    assert list(read("out.csv").index) == ["1", "2", "3", "10"]


def test_word2vec_and_the_disk():
    assert embed(PLAIN, "-o out.vec --plot disk.svg") == 0
    size, *rows = map(str.split, Path("out.vec").read_text().splitlines())
    assert size == ["5", "2"]
    assert [row[0] for row in rows] == ["cat", "pet", "guide_dog", "animal", "null"]
    np.testing.assert_array_equal(np.array(rows)[:, 1:].astype(float), expected(2).embedding_)
    assert "The Poincare disk" in Path("disk.svg").read_text()


def test_notes_columns_that_look_swapped(capsys):
    assert embed("".join(f"root,{leaf}\n" for leaf in "abcd"), "-o out.csv") == 0
    assert "--columns 2,1" in capsys.readouterr().err


def test_a_parent_typed_in_another_case_must_be_declared_a_root(capsys):
    assert embed(PLAIN + "hen\tPet\n", "-o out.csv") == 1
    assert "'Pet' may be 'pet' or a root" in capsys.readouterr().err
    assert embed(PLAIN + "hen\tPet\nPet\t\n", "-o out.csv") == 0


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (PLAIN + "animal\tcat\n", "", "'cat' -> 'pet' -> 'animal' -> 'cat'"),
        ("kind\tgroup\n" + PLAIN, "", "line 1: this line may be column names"),
        ("a\tb\n\tb\nc\tb\n", "", "line 2: the child is missing"),
        (PLAIN.replace("\n", "\tx\n"), "", "--columns CHILD,PARENT"),
        (PLAIN + "guide_dog\tpet\n", "--format word2vec", "two nodes would be 'guide_dog'"),
        ("id,name,parent\n1,a,\n2,b,a\n3,c,b\n", "", "--columns CHILD,PARENT"),
        (PLAIN, "--plot disk.png -d 5", "--plot draws two dimensions"),
        (PLAIN, "-o edges.tsv", "would overwrite the input"),
        (PLAIN, "-o out.csv --format word2vec", "does not suit"),
        ("", "", "empty"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(capsys, text, flags, message):
    assert embed(text, flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in Path().iterdir()] == ["edges.tsv"]
