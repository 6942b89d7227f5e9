"""A file as people save it reads as the clean one does, or is refused by name."""

import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from divergia.cli.options import Source
from divergia.cli.tables import align, read_numbers, read_table
from divergia.cli.tables.numbers import parse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLEAN = "from,Köln,New York\nMill,1.5,1200.25\nBäckerei,2500,0.75\nFarm,4,-5\n"
GERMAN = "from;Köln;New York\nMill;1,5;1.200,25\nBäckerei;2.500;0,75\nFarm;4;-5\n"
EXPECTED = pd.DataFrame(
    [[1.5, 1200.25], [2500, 0.75], [4, -5]], ["Mill", "Bäckerei", "Farm"], ["Köln", "New York"]
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", rules=None, **flags):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_numbers(Source(path, **flags), **(rules or {}))

    return read


def assert_expected(frame):
    pd.testing.assert_frame_equal(frame, EXPECTED, check_names=False, check_exact=True)


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "excel unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("ä", "a\u0308"),
    "padded": CLEAN.replace(",", " , ").replace("New York", "New\xa0 York"),
    "german": GERMAN,
    "french": GERMAN.replace(".", "\u202f"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"').replace("2500", '"2,500"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Costs, in euros\n\n" + GERMAN,
    "padded title": "Costs,,\n,,\n" + CLEAN,
    "export details": "Exported,today\nRows,3\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nFarm", "\n\n  \nFarm") + ",,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "footnote": CLEAN + "Source: the ministry\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "totals row": CLEAN + "Total,2505.5,1196\n",
    "remarks": "".join(f"{line},see above\n" for line in CLEAN.splitlines()),
    "groups": "Details,Values,\n" + CLEAN,
    "units": CLEAN.replace("York\n", "York\n,EUR,EUR\n"),
    "r": CLEAN.removeprefix("from,"),
    "pandas row numbers": EXPECTED.reset_index(names="site").to_csv(),
}


@pytest.mark.parametrize("form", SAVED)
def test_ordinary_files_give_the_clean_result(read, form):
    assert_expected(read(SAVED[form]))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        (" 1.5e0  2\n 3    4\n", [[1.5, 2], [3, 4]]),
        ("0,1,2\n1,0,1\n2,1,0\n", [[0, 1, 2], [1, 0, 1], [2, 1, 0]]),
        ("7", [[7]]),
        ("Sales, by place\nS1;1;184,25\n", [[1, 184.25]]),
        ("Oslo 1,5 2,5\nBern 3,5 4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("Ward 1,30\nWard 2,45\n", [[30], [45]]),
        ("A,1,2\n\nSource: us\n", [[1, 2]]),
        ("n,w\nYes,3\nNo,2\nAll others,5\n", [[3], [2], [5]]),
        ("# Exported: today\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("my weights\n1\n2\n", [[1], [2]]),
        ("Title\n\nweight\n1\n2\n", [[1], [2]]),
        ("A,1\nB,2\nC,3\n", [[1], [2], [3]]),
        ("x,y\n1.125,2.375\n", [[1.125, 2.375]]),
        ("id,x\n17,1\n4,2\n", [[1], [2]]),
        ("zip,x\n02134,1\n10001,2\n", [[1], [2]]),
        (",1,2\n1,5,6\n2,7,8\n", [[5, 6], [7, 8]]),
        ("zone,11,12\n11,5,6\n12,7,8\n", [[5, 6], [7, 8]]),
        ("site,a,b,Total\nA,1,2,3\nB,4,4,8\nTotal,5,6,11\n", [[1, 2], [4, 4]]),
        ("site,a,total_bill\nA,1,9\nB,4,2\n", [[1, 9], [4, 2]]),
        ("site,a,sum\nA,1,9\nB,4,2\n", [[1, 9], [4, 2]]),
        ("site,w\nTotal,5\nA,1\nB,4\n", [[1], [4]]),
    ],
)
def test_layouts(read, text, values):
    assert read(text).to_numpy().tolist() == values


@pytest.mark.parametrize(
    ("text", "message", "flags", "values"),
    [
        ("n;w\nA;1.234\nB;5\n", "line 2.*1.234 or 1234", {"decimal": ","}, [[1234], [5]]),
        ('n,w\nA,"1,234"\nB,5\n', "--decimal t.csv=.", {"decimal": "."}, [[1234], [5]]),
        ("party,2021\nA,5\nB,6\n", "--header-rows t.csv=1", {"header_rows": 1}, [[5], [6]]),
        ("0,1\n0.5,2.5\n", "--header-rows", {"header_rows": 0}, [[0, 1], [0.5, 2.5]]),
        ("n,w\nA,none yet\nB,5\nC,6\n", "line 2.*--header-rows", {"header_rows": 2}, [[5], [6]]),
        ("214,01\n41,92\n", "--separator 't.csv=;'", {"separator": ";"}, [[214.01], [41.92]]),
        ("Oslo 1,5\nBern 3,5\n", "--separator t.csv=space", {"separator": " "}, [[1.5], [3.5]]),
        ("x\n9,056,815\n", "--separator", {"separator": ";"}, [[9056815]]),
        ("w\n1,5\n2,5\n", "--separator", {"separator": ";"}, [[1.5], [2.5]]),
        ("n,w\nA,1\nB,2\nTotal,9\n", "--totals", {"totals": "keep"}, [[1], [2], [9]]),
        ("n,w\nShell,5\nTotal Oil,5\n", "--totals", {"totals": "keep"}, [[5], [5]]),
        ("n,w\nA,1\nB,2\n,3\n", "--totals", {"totals": "drop"}, [[1], [2]]),
        ("n,w\nA,1\nB,2\nC,\n", "line 4.*missing", {"drop": ["c"]}, [[1], [2]]),
        ("n,p,w\nA,$3,1\nB,$4,2\n", r"'\$3'.*--columns", {"columns": ["W"]}, [[1], [2]]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, text, message, flags, values):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **flags).to_numpy().tolist() == values


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("from,to\n", "t.csv", "no rows"),
        (CLEAN.replace("1.5", "about 2"), "t.csv", "line 2: 'about 2' in column 'Köln'"),
        (CLEAN.replace("1.5", "n/a"), "t.csv", "line 2.*'Köln' is missing"),
        (CLEAN.replace("1.5", "inf"), "t.csv", "line 2.*infinite"),
        (CLEAN.replace("2500", "2,500"), "t.csv", "line 3: more cells than the header"),
        (CLEAN.replace("Mill", '"Mill'), "t.csv", "line 2.*quotation mark"),
        (GERMAN.replace("0,75", "0.75"), "t.csv", "line 3.*one mark throughout"),
        (bytes(range(256)) * 4, "t.csv", "not a table"),
        *((b"junk", f"t.{suffix}", "t." + suffix) for suffix in ("xlsx", "xls", "npy", "parquet")),
    ],
)
def test_faults_are_named(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,a,b\n,-,-\nA,1,2\nB,3,\n", "line 2.*--header-rows"),
        ("n,a,b\nA,1,2\nNorth,,\nB,3,\n", "line 3.*whole row"),
        ("n,a,b\nA,1,\nB,3,\n", "'b'.*whole column"),
    ],
)
def test_gaps_may_not_fill_a_row_or_column(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, rules={"missing": np.nan})


def test_a_mistyped_drop_is_reported(read):
    with pytest.warns(UserWarning, match="no row or column 'Mil'"):
        read(CLEAN, drop=["Mil"])


def test_unpacking_stops_before_memory_runs_out(read, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1 << 28))
    with pytest.raises(ValueError, match="GB of memory"):
        read(gzip.compress(b"1\n" * (1 << 20)) * 1000, "t.csv.gz")


def test_results_as_an_authority_publishes_them(read):
    text = (
        "# Election;;;;;\nNr;Area;Red;;Blue;\n;;now;before;now;before\n"
        "1;Ash;10;11;20;\n2;Elm;5;7;3;2\n1;North;15;18;23;2\n;;;;;\n"
        "3;Oak;1;2;3;4\n4;Yew;9;9;9;9\n2;South;10;11;12;13\n99;Country;25;29;35;15\n"
    )
    with pytest.raises(ValueError, match=r"North.*South.*Country.*--totals"):
        read(text, rules={"missing": 0})
    frame = read(text, rules={"missing": 0}, totals="drop", labels=["area"])
    assert list(frame.index) == ["Ash", "Elm", "Oak", "Yew"]
    assert frame.sum().to_dict() == {
        "Red / now": 25, "Red / before": 29, "Blue / now": 35, "Blue / before": 15
    }  # fmt: skip


def test_what_is_passed_over_is_reported(read):
    with pytest.warns(UserWarning, match="line 1 as a title"):
        read("Costs\n" + CLEAN)
    with pytest.warns(UserWarning, match="totals the rows 'Total'"):
        read(SAVED["totals row"])


def test_another_encoding_is_read_when_named(read):
    assert read("n,w\nЖизнь,1\n".encode("cp1251"), encoding="cp1251").index[0] == "Жизнь"


def test_workbook_with_notes_and_an_offset_table(tmp_path):
    book = Workbook()
    book.active["A1"] = "Read me"
    sheet = book.create_sheet("Costs")
    for row in (["Costs"], [], ["from", *EXPECTED], *EXPECTED.itertuples()):
        sheet.append([None, *row])
    sheet["C4"] = "1.5"
    book.save(path := tmp_path / "t.XLSX")
    assert_expected(read_numbers(Source(path)))
    book.create_sheet("Older").append([1, 2])
    book.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        read_numbers(Source(path))
    assert_expected(read_numbers(Source(path, sheet="costs")))


def test_arrays_keep_single_precision_and_never_unpickle(tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(tmp_path / "t.npy", array)
    np.testing.assert_array_equal(read_numbers(Source(tmp_path / "t.npy")), array, strict=True)
    np.savez(tmp_path / "t.npz", x=array, y=[1, 2])
    assert read_numbers(Source(tmp_path / "t.npz", sheet="y")).shape == (2, 1)
    np.save(tmp_path / "o.npy", np.array([{}]))
    with pytest.raises(ValueError, match="plain numbers"):
        read_numbers(Source(tmp_path / "o.npy"))


@pytest.mark.parametrize("header", ["", "child\tparent\n"])
def test_a_table_of_text_keeps_its_first_row(tmp_path, header):
    (path := tmp_path / "t.tsv").write_text(header + "cat\tfeline\nfeline\tmammal\n")
    assert read_table(Source(path)).text(0) == ["cat", "feline"]


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_keep_their_value(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse(text, marks[1]) == cents / 100


def test_alignment_prefers_identical_labels_and_names_strays():
    assert align(["a", "A", "b c"], ["A", "BC", "a"], "x", "y") == [1, 2, 0]
    with pytest.raises(ValueError, match="'Oslo' only in x; 'Olso' only in y"):
        align(["Oslo"], ["Olso"], "x", "y")
    with pytest.raises(ValueError, match="repeated in x"):
        align(["a", "a"], ["a"], "x", "y")


@pytest.mark.parametrize(
    ("separator", "last", "outcome"),
    [
        (",", "'=z,1e3,2", [1000, 2]),
        (",", '=z,"1,234.5",2', [1234.5, 2]),
        (";", "\n=z;3;2\nSource: us", [3, 2]),
        (",", "z,nan,2", "line 5003.*missing"),
        (",", "\nz,nan,2", "line 5004.*missing"),
        (",", "z,1,2,3", "line 5003: more cells"),
        (";", "z;1.234;2", "line 5003.*--decimal"),
    ],
)
def test_a_large_file_is_held_to_the_same_rules(read, separator, last, outcome):
    rows = ["Title", "name,x,y", *(f"point {i},{i},7" for i in range(5000))]
    text = "\r\n".join(rows).replace(",", separator) + f"\r\n{last}\r\n"
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            read(text)
    else:
        frame = read(text)
        assert frame.loc["=z"].tolist() == outcome
        assert frame["x"].iloc[:-1].tolist() == list(range(5000))
