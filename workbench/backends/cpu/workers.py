"""Running machine code on several threads, in such a way that this one can hear an interrupt."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from workbench.backends.cancel import raise_if_cancelled
from workbench.ir.diagnostics import refusal

Job = Callable[[], None]
_MOST_THREADS = 1024
POLL_SECONDS = 0.02
_LONGEST_STOP = 2.0  # in seconds


def thread_count() -> int:
    """How many threads run a kernel: the cores that this process may use, or `WORKBENCH_NUM_THREADS`."""
    if setting := os.environ.get("WORKBENCH_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= _MOST_THREADS:
            message = f"WORKBENCH_NUM_THREADS is {setting!r}. Unset it, or give 1 to {_MOST_THREADS}."
            raise refusal("bad-setting", message)
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    """A thread that waits for jobs. An executor takes several times as long to hand one over."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, threading.Lock]] = SimpleQueue()
        threading.Thread(target=self._serve, name="workbench", daemon=True).start()

    def start(self, job: Job) -> threading.Lock:
        """The lock is released when the job has ended."""
        ended = threading.Lock()
        ended.acquire()
        self._jobs.put((job, ended))
        return ended

    def _serve(self) -> None:
        while True:
            job, ended = self._jobs.get()
            try:
                job()
                del job  # and with it the run's arrays
                _idle.append(self)
            finally:
                ended.release()


_idle: list[_Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a fork leaves the threads behind


def run_interruptibly(jobs: Sequence[Job], stop: Job, meanwhile: Job | None = None) -> None:
    """Run the jobs at once, and `meanwhile` on this thread.

    On an interrupt or a cancellation, call `stop` and let the jobs return first.
    """
    running: list[threading.Lock] = []
    try:
        for job in jobs:
            try:
                worker = _idle.pop()
            except IndexError:
                worker = _Worker()
            running.append(worker.start(job))
        if meanwhile:
            meanwhile()
        while running:
            if running[-1].acquire(timeout=POLL_SECONDS):
                running.pop()
            else:
                raise_if_cancelled()
    except BaseException:
        stop()
        for ended in running:
            ended.acquire(timeout=_LONGEST_STOP)  # it may have been acquired just before the interrupt
        raise
