"""Seeded fuzzing of the table reader. DIVERGIA_FUZZ=100 makes the run 100 times as long."""

import contextlib
import gzip
import io
import os
import random
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite
from table_styles import saved, workbook_of

from divergia.cli.options import Source
from divergia.cli.tables import bulk, is_named, read_matrix, read_numbers, reader, write_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LENGTH = int(os.environ.get("DIVERGIA_FUZZ", "1"))
FORMATS = [f"t.{suffix}" for suffix in ("csv.gz", "xlsx", "parquet", "npy")]
FORMATS += ["dense.npz", "sparse.npz", "dense.mtx", "sparse.mtx"]
SPLINTERS = [
    *[b'"', b",", b";", b"\t", b" ", b"\n", b"\r", b"\0", b"\xff", b"'", b"-", b".", b"e", b"_"],
    *[b"9" * 12, b"9" * 400, b"nan", b"inf", b"1e999", b"True", b"\n\n", b"Total", b"\xc2\xb2"],
]


def outcome(path, missing=np.nan, **flags):
    """Return the table, or the message that refuses it, which must name the file."""
    try:
        return read_numbers(Source(path, **flags), missing=missing)
    except ValueError as error:
        if not str(error).startswith(str(path)):
            raise
        return str(error)


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, kind = rng.randrange(len(data) + 1), rng.randrange(8)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            del data[at : at + rng.choice([1, 1, 8])]
        elif kind in (2, 3):
            data[at : at + 1] = rng.randbytes(1)
        else:
            data[at : at + kind % 2] = rng.choice(SPLINTERS)
    return bytes(data)


@contextlib.contextmanager
def naming(seed, data):
    try:
        yield
    except Exception as error:
        error.add_note(f"Seed {seed}: {data[:600]!r}")
        raise


def assert_holds(frame, file):
    assert not isinstance(frame, str), frame
    np.testing.assert_array_equal(frame.to_numpy(), file.values, strict=True)
    for axis, labels in zip(frame.axes, (file.labels, file.names), strict=True):
        assert (axis.tolist() if is_named(axis) else None) == labels


def check_style(seed, folder):
    """Return whether the file was read with no flag."""
    file = saved(seed, 3000 if seed % 100 == 0 else None)
    (path := folder / file.name).write_bytes(file.data)
    with naming(seed, file.data):
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            frame = outcome(path, np.nan if np.isnan(file.values).any() else None)
        if isinstance(frame, str):
            assert "--" in frame or ", line " in frame, "the refusal names no flag and no line"
        elif not any("read as two columns" in str(note.message) for note in notes):
            assert_holds(frame, file)
        assert_holds(outcome(path, **file.flags), file)
    return not isinstance(frame, str)


def test_a_table_in_any_style_reads_back_or_asks_for_flags_that_work(tmp_path):
    read = [check_style(seed, tmp_path) for seed in range(200 * LENGTH)]
    assert np.mean(read) > 0.9


def check_bulk(seed, folder):
    """Return whether the short cut took the file."""
    rng, file = random.Random(seed), saved(seed, 120)
    data = gzip.decompress(file.data) if file.name.endswith(".gz") else file.data
    (path := folder / "t.csv").write_bytes(data := damaged(data, rng) if seed % 3 else data)
    taken = []

    def short_cut(*arguments):
        taken.append(bulk.read_bulk(*arguments))
        return taken[-1]

    with pytest.MonkeyPatch.context() as patch, naming(seed, data):
        slow = outcome(path)
        for name, size in (("_SMALLEST_FILE", 0), ("_PIECE", 2000), ("_PIECE_PER_COLUMN", 0)):
            patch.setattr(bulk, name, size)
        patch.setattr(reader, "read_bulk", short_cut)
        quick = outcome(path)
        assert type(quick) is type(slow), f"{quick}\n{slow}"
        if not isinstance(slow, str):
            pd.testing.assert_frame_equal(quick, slow, check_exact=True)
    return any(taken)


def test_the_short_cut_for_large_files_changes_nothing(tmp_path):
    assert np.mean([check_bulk(seed, tmp_path) for seed in range(60 * LENGTH)]) > 0.3


def sample(name, folder):
    """Return the bytes of a good file."""
    counts, path = np.arange(12.0).reshape(4, 3) % 5, folder / name
    if name == "t.xlsx":
        return workbook_of([["Costs"], ["from", "a", "b"], ["Mill", 1, 2.5], ["Farm", 3, 4]])
    if name == "t.csv.gz":
        return gzip.compress(b"from,a,b\nMill,1,2.5\nFarm,3,4\n", mtime=0)
    if name.endswith(".mtx"):
        mmwrite(path, counts if name == "dense.mtx" else sparse.coo_array(counts))
    elif name == "dense.npz":
        np.savez_compressed(path, x=counts)
    elif name == "sparse.npz":
        sparse.save_npz(path, sparse.csr_array(counts))
    else:
        write_table(pd.DataFrame(counts, list("wxyz"), list("abc")), path)
    return path.read_bytes()


def damaged_inside(data, rng):
    """Damage a member of an archive, where no checksum gives it away."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(new := io.BytesIO(), "w") as to:
        victim = rng.choice([name for name in old.namelist() if "theme" not in name])
        for name in old.namelist():
            to.writestr(name, damaged(old.read(name), rng) if name == victim else old.read(name))
    return new.getvalue()


def check_damage(seed, path, good):
    rng = random.Random(seed)
    data = (damaged_inside if good.startswith(b"PK") and seed % 3 else damaged)(good, rng)
    path.write_bytes(data)
    with naming(seed, data):
        try:
            matrix = read_matrix(Source(path))
        except ValueError as error:
            if not str(error).startswith(str(path)):
                raise
        else:
            assert min(matrix.shape) > 0


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_bytes_give_a_table_or_an_error_that_names_the_file(tmp_path, name):
    good = sample(name, tmp_path)
    for seed in range((15 if name == "t.parquet" else 50) * LENGTH):
        check_damage(seed, tmp_path / name, good)


def test_damaged_text_gives_a_table_or_an_error_that_names_the_file(tmp_path):
    for seed in range(200 * LENGTH):
        file = saved(seed)
        check_damage(seed, tmp_path / file.name, file.data)
