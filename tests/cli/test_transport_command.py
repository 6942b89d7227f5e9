"""`divergia transport`, from files to the printed value and the written plan."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from divergia.cli import main

# Three points on a line under squared distance, with labels out of order and spelled loosely.
FILES = {
    "a.csv": "site,weight\nMill,0.5\nOld Farm,0.3\nPort,0.2\n",
    "b.csv": "city;share\nZ;0,5\nX;0,2\nY;0,3\n",
    "cost.csv": "from,x,y,z\nPORT,4,1,0\nmill,0,1,4\nold  farm,1,0,1\n",
    "x.csv": "t,mass\n0,0.5\n1,0.3\n2,0.2\n",
    "y.csv": "MASS,T\n0.2,0\n0.3,1\n0.5,2\n",
}
WEIGHTS = "a.csv b.csv --cost cost.csv"
KL_VALUE = 0.9080033611087


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture
def value(capsys):
    def run(line):
        status = main(["transport", *line.split()])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        figures = {row[:14].strip(): row[14:] for row in printed.out.splitlines()}
        assert abs(float(figures["gap"])) < 1e-6
        assert " s, " in figures["time"]
        return float(figures["value"])

    return run


@pytest.mark.parametrize("inputs", [WEIGHTS, "x.csv y.csv --weights mass"])
def test_known_value(value, inputs):
    assert value(f"{inputs} --reg 0.5") == pytest.approx(KL_VALUE, abs=1e-8)


def test_the_default_is_exact(value):
    assert value(WEIGHTS) == pytest.approx(0.6)


def test_an_infeasible_row_is_named_by_its_label(capsys):
    Path("cost.csv").write_text(FILES["cost.csv"].replace("0,1,4", "0,inf,inf"))
    assert main(["transport", *WEIGHTS.split()]) == 1
    assert "Mill" in capsys.readouterr().err


def test_the_divergence_flag_reaches_the_solver(value):
    assert value(f"{WEIGHTS} --reg 0.5 --divergence renyi:0.5") == pytest.approx(0.8375866788484)


def test_the_plan_has_the_weights_labels_and_margins(value):
    value(f"{WEIGHTS} --reg 0.5 -o plan.csv --plot plan.png")
    plan = pd.read_csv("plan.csv", index_col=0)
    assert plan.sum(axis=1).to_dict() == pytest.approx({"Mill": 0.5, "Old Farm": 0.3, "Port": 0.2})
    assert plan.sum().to_dict() == pytest.approx({"Z": 0.5, "X": 0.2, "Y": 0.3})
    with Image.open("plan.png") as picture:
        assert np.asarray(picture).std() > 10


@pytest.mark.parametrize("form", ["long", "transposed"])
def test_other_forms_of_cost(value, form):
    cost = pd.read_csv("cost.csv", index_col=0)
    (cost.stack().rename("cost").rename_axis(["from", "to"]) if form == "long" else cost.T).to_csv(
        "cost.csv"
    )
    assert value(f"{WEIGHTS} --reg 0.5") == pytest.approx(KL_VALUE)


def test_a_forbidden_pair_carries_nothing(value):
    np.save("a.npy", [0.25, 0.75])
    Path("b.csv").write_text("5,5\n")
    Path("cost.csv").write_text("1,inf\n2,3\n")
    value("a.npy b.csv --cost cost.csv --normalize --reg 1 -o plan.npy")
    np.testing.assert_allclose(np.load("plan.npy"), [[0.25, 0], [0.25, 0.5]], atol=1e-8)


def test_a_flag_can_hold_for_one_file(value):
    Path("a.csv").write_text("site;weight\nMill;1.000\nOld Farm;600\nPort;400\n")
    Path("b.csv").write_text("city;weight\nZ;1,000\nX;400\nY;600\n")
    line = f"{WEIGHTS} --reg 0.5 --decimal a.csv=, --decimal ."
    assert value(line) == pytest.approx(2000 * KL_VALUE)


def test_an_image_takes_the_other_s_colour_and_stays_upright(value):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4), (200, 30, 30)).save("red.png", exif=exif)
    Image.new("RGB", (5, 5), (20, 60, 220)).convert("P", palette=Image.Palette.ADAPTIVE).save(
        "blue.png"
    )
    value("red.png blue.png -o out.png --plot figure.jpg")
    with Image.open("out.png") as image:
        assert image.size == (4, 8)
        np.testing.assert_allclose(np.asarray(image)[0, 0], (20, 60, 220), atol=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv nowhere.csv", "nowhere.csv: No such file"),
        (f"{WEIGHTS} -o ./cost.csv", "would overwrite the input"),
        (f"{WEIGHTS} -o plan.doc", "must end in"),
        (f"{WEIGHTS} -o no/plan.csv", "no folder"),
        (f"{WEIGHTS} --divergence kl", "add --reg"),
        (f"{WEIGHTS} --reg -1", "reg"),
        (f"{WEIGHTS} --metric cosine", "does not apply"),
        (f"{WEIGHTS} --decimal c.csv=,", "not among the inputs"),
        (f"{WEIGHTS} --drop port", "pass --normalize"),
        ("a.csv a.csv --cost cost.csv", "'x', 'y', 'z' only in the columns of cost.csv"),
        ("a.csv b.csv", "add --cost"),
        ("x.csv y.csv --cost cost.csv", "with --weights"),
        ("a.csv photo.jpg", "not one of each"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(capsys, line, message):
    assert main(["transport", *line.split()]) == 1
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert {path.name: path.read_text() for path in Path().iterdir()} == FILES


def test_a_mistyped_flag_is_one_line_and_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "divergia", "transport", "--reg", "x"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert len([row for row in done.stderr.splitlines() if "import time" not in row]) == 1
    assert "numpy" not in done.stderr
