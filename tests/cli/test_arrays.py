"""Sparse and stacked arrays reach a command as they were stored."""

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

from divergia.cli.options import Source
from divergia.cli.tables import read_matrix, read_numbers

COUNTS = np.array([[0, 2.5, 0], [1, 0, 4]])


@pytest.mark.parametrize("name", ["csr.npz", "csc.npz", "coo.npz", "coo.mtx"])
def test_sparse_files(tmp_path, name):
    write = mmwrite if name.endswith("mtx") else sparse.save_npz
    write(tmp_path / name, sparse.coo_array(COUNTS).asformat(name[:3]))
    matrix = read_matrix(Source(tmp_path / name))
    assert matrix.format == "csr"
    np.testing.assert_array_equal(matrix.toarray(), COUNTS)
    np.testing.assert_array_equal(read_numbers(Source(tmp_path / name)), COUNTS)
    chosen = read_matrix(Source(tmp_path / name, columns=["2-3"]))
    np.testing.assert_array_equal(chosen, COUNTS[:, 1:])


def test_dense_files(tmp_path):
    mmwrite(tmp_path / "t.mtx", COUNTS)
    np.testing.assert_array_equal(read_matrix(Source(tmp_path / "t.mtx")), COUNTS)
    np.savez(tmp_path / "t.npz", C=np.ones((4, 2, 2)), y=[1, 2, 3, 4])
    assert read_matrix(Source(tmp_path / "t.npz", sheet="C")).shape == (4, 2, 2)
    with pytest.raises(ValueError, match="choose one array"):
        read_matrix(Source(tmp_path / "t.npz"))


@pytest.mark.parametrize(
    "text",
    [
        "array real general\n1 1\n1,5\n",
        "array integer general\n1 1\n1.5\n",
        "array real general\n1 1\n1\0\n",
        "array real general\n99999 99999\n1\n",
        "array real symmetric\n1 3\n1\n2\n3\n",
        "coordinate real general\n999999999999 2 1\n1 1 1\n",
    ],
)
def test_matrix_market_that_scipy_would_misread_or_crash_on(tmp_path, text):
    (tmp_path / "t.mtx").write_text(f"%%MatrixMarket matrix {text}")
    with pytest.raises(ValueError, match="not a readable Matrix Market"):
        read_matrix(Source(tmp_path / "t.mtx"))


def test_damaged_files(tmp_path):
    np.savez(tmp_path / "t.npz", format="csc", shape=[2, 1], data=[1], indices=[9], indptr=[0, 1])
    (tmp_path / "t.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n5 1 1\n")
    mmwrite(tmp_path / "complex.mtx", COUNTS * 1j)
    empty = {"data": [1], "indices": [0], "indptr": [0, 10**6, 0]}
    np.savez(tmp_path / "pointers.npz", format="csr", shape=[2, 1], **empty)
    for name in ("t.npz", "pointers.npz", "t.mtx", "complex.mtx"):
        with pytest.raises(ValueError, match=name):
            read_matrix(Source(tmp_path / name))
