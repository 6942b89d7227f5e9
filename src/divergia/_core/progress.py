"""Progress on standard error, for callers who ask for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(title: str, *, show: bool, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1, **figures)`, which moves a bar or, unless `show`, does nothing."""
    if not show:
        yield lambda steps=1, **figures: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(steps)

        yield advance
