"""Outputs that never replace an input, and that appear whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npy")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")
FIGURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_paths(
    inputs: Iterable[Path], outputs: Iterable[tuple[Path | None, Collection[str]]]
) -> None:
    """Refuse, before any work, missing inputs and outputs that cannot or must not be written.

    Each output comes with the suffixes that it may have. None stands for one not asked for.
    """
    read = [(path, path.stat()) for path in inputs]
    claimed = set()
    for path, suffixes in outputs:
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
        target = Path(os.path.realpath(path))
        if target.is_symlink():
            raise ValueError(f"cannot write {path}: it is a loop of links")
        if target in claimed:
            raise ValueError(f"{path} is named for two outputs")
        claimed.add(target)
        if not target.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(target.parent, os.W_OK):
            raise ValueError(f"cannot write {path}: its folder is read-only")
        if not target.exists():
            continue
        for source, status in read:
            if os.path.samestat(status, target.stat()):
                raise ValueError(f"{path} would overwrite the input {source}; choose another name")
        if not (target.is_file() and os.access(target, os.W_OK)):
            raise ValueError(f"cannot write {path}: it is not a writable file")


def write_all(writers: Mapping[Path | None, Callable[[Path], object]]) -> None:
    """Have each writer fill a draft beside its path, and move the drafts in once all are done.

    None stands for an output not asked for.
    """
    with ExitStack() as stack:
        drafts = {}
        for path, write in writers.items():
            if path is None:
                continue
            target = path.resolve()
            folder = tempfile.TemporaryDirectory(prefix=".divergia-", dir=target.parent)
            drafts[target] = Path(stack.enter_context(folder), path.name)
            write(drafts[target])
        for target, draft in drafts.items():
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)


def drawing(draw: Callable[[Any], object], *size: float) -> Callable[[Path], None]:
    """Return a writer of the figure that `draw` fills."""

    def write(path: Path) -> None:
        from divergia.plot.style import new_figure

        draw(figure := new_figure(*size, shown=False))
        figure.savefig(path)

    return write


def report(figures: Mapping[str, object], file: TextIO | None = None) -> None:
    """Print a line for each of a run's figures."""
    for name, figure in figures.items():
        print(f"{name:<13} {figure}", file=file)
