"""Files that hold bare arrays: .npy, .npz (dense or SciPy sparse) and Matrix Market."""

import zipfile
import zlib
from typing import Any

import numpy as np

from divergia.cli.options import Source

_SPARSE_PARTS = {"format", "shape", "data"}


def holds_arrays(source: Source) -> bool:
    """Say whether a file's name is that of an array format."""
    return source.path.name.lower().endswith((".npy", ".npz", ".mtx", ".mtx.gz"))


def load_arrays(source: Source) -> dict[str, Any]:
    """Return a file's arrays by name. A sparse one is in CSR form."""
    if source.path.suffix.lower() not in (".npy", ".npz"):
        return {"": _load_matrix_market(source)}
    try:
        stored = np.load(source.path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return {"": np.asarray(stored)}
        with stored:
            if not _SPARSE_PARTS.issubset(stored.files):
                return dict(stored)
        from scipy.sparse import load_npz

        return {"": _checked(load_npz(source.path))}
    except (ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        raise source.error("this is not a NumPy or SciPy file of plain numbers") from None


def _load_matrix_market(source: Source) -> Any:
    from scipy.io import mmread

    source.path.stat()
    try:
        matrix = mmread(source.path, spmatrix=False)
        return matrix if isinstance(matrix, np.ndarray) else _checked(matrix)
    except (ValueError, OverflowError, EOFError, zlib.error) as error:
        raise source.error(f"this is not a readable Matrix Market file: {error}") from None


def _checked(matrix: Any) -> Any:
    """Return a CSR array. SciPy does not check stored indices, and would crash on wrong ones."""
    from scipy.sparse import csr_array

    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    rows = csr_array(matrix)
    rows.sum_duplicates()
    return rows
