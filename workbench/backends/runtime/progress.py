"""A progress bar that appears only once the work has taken a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

Progress = Callable[[str, float], None]  # is told what is being done, and what share of that is finished

_QUIET_SECONDS = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


def no_progress(stage: str, share: float) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def progress_bar(is_shown: bool) -> Iterator[Progress]:
    """One bar for each stage in turn, which is cleared at its end. Quick work does not even import tqdm."""
    start, bar = monotonic(), None

    def show(stage: str, share: float) -> None:
        nonlocal start, bar
        if share == 0:  # a stage starts, and the time that compiling took says nothing of how long it will be
            start = monotonic()
        if monotonic() - start < _QUIET_SECONDS:
            return
        if bar is None or bar.desc != stage:
            from tqdm.auto import tqdm

            shown.close()
            bar = tqdm(desc=stage, total=1, initial=share, bar_format=_FORMAT, leave=False, miniters=0)
            shown.callback(bar.close)
        bar.update(min(max(share, bar.n), 1) - bar.n)

    with ExitStack() as shown:
        yield show if is_shown else no_progress
