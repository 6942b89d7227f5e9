"""What is written reads back, stays text, and appears whole."""

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from divergia.cli.options import Source
from divergia.cli.outputs import check_paths, write_all
from divergia.cli.tables import read_numbers, write_table
from divergia.cli.tables.formats import connect

LABELS = ["=1+1", "007", '@"a", b', "Köln", "-5", "'=x"]
FRAME = pd.DataFrame(np.random.default_rng(0).random((6, 6)), LABELS, LABELS[::-1])
FRAME.iloc[0, 1] = np.inf


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_round_trip(tmp_path, suffix):
    write_table(FRAME, path := tmp_path / f"plan [1].{suffix}")
    back = read_numbers(Source(path), infinite=True)
    # A workbook stores 16 digits.
    rtol = 1e-15 if suffix == "xlsx" else 0
    pd.testing.assert_frame_equal(back, FRAME, check_names=False, rtol=rtol, atol=0)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "NPY"])
def test_an_unlabelled_table_gains_no_row_or_column(tmp_path, suffix):
    values = np.random.default_rng(1).random((3, 2))
    write_table(pd.DataFrame(values), path := tmp_path / f"t.{suffix}")
    np.testing.assert_allclose(read_numbers(Source(path)), values, rtol=1e-15)


@pytest.mark.parametrize("shape", [(3, 100_000), (100_000, 3)])
def test_large_and_mostly_zero_tables_keep_every_digit(tmp_path, shape):
    values = np.random.default_rng(2).random(shape)
    values[values < 0.9] = 0
    write_table(pd.DataFrame(values), path := tmp_path / "t.csv")
    np.testing.assert_array_equal(np.loadtxt(path, delimiter=","), values)


def test_labels_are_never_formulas(tmp_path):
    frame = FRAME.assign(nearest="=2+2")
    write_table(frame, tmp_path / "t.xlsx")
    sheet = load_workbook(tmp_path / "t.xlsx").active
    assert [(c.value, c.data_type) for c in sheet["A"][1:]] == [(x, "s") for x in LABELS]
    assert sheet["H2"].data_type == "s"
    write_table(frame, tmp_path / "t.csv")
    row = (tmp_path / "t.csv").read_text("utf-8-sig").splitlines()[1].split(",")
    assert (row[0], row[-1]) == ("'=1+1", "'=2+2")


def test_duckdb_fetches_no_extension():
    settings = "select value from duckdb_settings() where name like 'auto%_known_extensions'"
    assert connect().sql(settings).fetchall() == [("false",), ("false",)]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_not_overwritten_under_another_name(tmp_path, link):
    (source := tmp_path / "a.csv").write_text("1")
    getattr(alias := tmp_path / "b.csv", link)(source)
    with pytest.raises(ValueError, match="overwrite the input"):
        check_paths([source], [(alias, [".csv"])])


def test_a_failure_leaves_every_output_as_it_was(tmp_path):
    (old := tmp_path / "plan.csv").write_text("old")

    def fail(path):
        path.write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_all({old: lambda path: path.write_text("new"), tmp_path / "plan.png": fail})
    assert [path.name for path in tmp_path.iterdir()] == ["plan.csv"]
    assert old.read_text() == "old"
