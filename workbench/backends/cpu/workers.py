"""Running machine code on several threads, in such a way that this one can hear an interrupt."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache

from workbench.backends.cancel import raise_if_cancelled
from workbench.ir.diagnostics import refusal

Job = Callable[[], None]
_MOST_THREADS = 1024
_POLL_SECONDS = 0.02


def thread_count() -> int:
    """How many threads run a kernel: the cores that this process may use, or `WORKBENCH_NUM_THREADS`."""
    if setting := os.environ.get("WORKBENCH_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= _MOST_THREADS:
            message = f"WORKBENCH_NUM_THREADS is {setting!r}. Unset it, or give 1 to {_MOST_THREADS}."
            raise refusal("bad-setting", message)
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind. They start on demand, so none queues."""
    return ThreadPoolExecutor(_MOST_THREADS, f"workbench-{process}")


def run_interruptibly(tasks: Sequence[Job], stop: Job, meanwhile: Iterable[Job] = ()) -> None:
    """Run the tasks at once, and on this thread the brief jobs of `meanwhile`, one after another.

    On an interrupt or a cancellation, call `stop` and let the tasks return first.
    """
    running: list[Future[None]] = []
    try:
        running.extend(_pool(os.getpid()).submit(task) for task in tasks)
        for job in meanwhile:
            job()
            raise_if_cancelled()
        for future in running:
            while not _has_ended(future):
                raise_if_cancelled()
    except BaseException:
        stop()
        wait(running)
        raise


def _has_ended(future: Future[None]) -> bool:
    try:
        future.result(_POLL_SECONDS)
    except TimeoutError:
        return False
    return True
