"""Files that hold bare arrays: .npy, .npz (dense or SciPy sparse) and Matrix Market."""

import io
import re
import zipfile
from typing import Any

import numpy as np

from divergia._core.validation import check_memory
from divergia.cli.options import Source
from divergia.cli.tables.text import read_bytes

_SPARSE_PARTS = {"format", "shape", "data"}
_COMMENTS = re.compile(rb"(\s*%[^\n]*\n)*+")
_SPELLING = b"0123456789+- \t\r\n"


def holds_arrays(source: Source) -> bool:
    """Say whether a file's name is that of an array format."""
    return source.path.name.lower().endswith(
        (".npy", ".npz", ".mtx", ".mtx.gz", ".mtx.bz2", ".mtx.xz")
    )


def load_arrays(source: Source) -> dict[str, Any]:
    """Return a file's arrays by name. A sparse one is in CSR form."""
    if source.path.suffix.lower() not in (".npy", ".npz"):
        return {"": _load_matrix_market(source)}
    with source.parsing("NumPy or SciPy file of plain numbers"), source.path.open("rb") as file:
        # np.load would take a damaged file for a pickle, and advise loading it as one.
        if file.read(6) == np.lib.format.MAGIC_PREFIX:
            return {"": np.asarray(np.load(source.path, mmap_mode="r", allow_pickle=False))}
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_memory(size, "unpacking it", "save the one array as .npy")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            if not _SPARSE_PARTS.issubset(stored.files):
                return dict(stored)
        from scipy.sparse import load_npz

        return {"": _checked(load_npz(source.path))}


def _load_matrix_market(source: Source) -> Any:
    from scipy.io import mminfo, mmread

    # SciPy's parser crashes on a stray byte or an unfinished last line, and reads '1,5' as 1.
    data = read_bytes(source) + b"\n"
    with source.parsing("Matrix Market file"):
        n_rows, n_columns, entries, _, field, symmetry = mminfo(io.BytesIO(data))
        body = data[_COMMENTS.match(data).end() :]  # type: ignore[union-attr]
        letters = b"" if field.endswith("integer") else b".eEinfatyINFATY"
        if strays := body.translate(None, _SPELLING + letters):
            raise ValueError(f"its {field} numbers hold the character {chr(strays[0])!r}")
        if entries > len(data) or 0 in (n_rows, n_columns):
            raise ValueError(f"it does not hold the {n_rows} x {n_columns} matrix that it declares")
        if symmetry != "general" and n_rows != n_columns:
            raise ValueError(f"a {symmetry} matrix must be square")
        matrix = mmread(io.BytesIO(data), spmatrix=False)
        return matrix if isinstance(matrix, np.ndarray) else _checked(matrix)


def _checked(matrix: Any) -> Any:
    """Return a CSR array. SciPy does not check stored indices, and would crash on wrong ones."""
    from scipy.sparse import csr_array

    check_memory(16.0 * max(matrix.shape), f"its shape {matrix.shape}", "check the file")
    if hasattr(matrix, "check_format"):
        # The full check skips this if the last pointer says that there are no entries.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("its index pointers decrease")
        matrix.check_format(full_check=True)
    rows = csr_array(matrix)
    rows.sum_duplicates()
    return rows
