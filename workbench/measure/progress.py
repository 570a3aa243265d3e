"""A progress bar, in a notebook or a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    title: str, total: int | None, unit: str, is_shown: bool
) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances it. A machine without tqdm goes without."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        is_shown = False
    if not is_shown:
        yield lambda count: None
        return
    with tqdm(desc=title, total=total, unit=unit) as bar:
        yield bar.update
