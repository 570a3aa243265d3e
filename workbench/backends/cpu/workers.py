"""Running machine code on several threads, in such a way that this one can hear an interrupt."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal

_MOST_THREADS = 1024
POLL_SECONDS = 0.02
_LONGEST_STOP = 2.0  # in seconds


def thread_count() -> int:
    """How many threads run a kernel: the cores that this process may use, or `WORKBENCH_NUM_THREADS`."""
    if setting := os.environ.get("WORKBENCH_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= _MOST_THREADS:
            message = f"WORKBENCH_NUM_THREADS is {setting!r}. Unset it, or give 1 to {_MOST_THREADS}."
            raise refusal(Kind.BAD_SETTING, message)
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# The queues of the threads that wait for a job. An executor takes several times as long to hand one over.
_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a fork leaves the threads behind


class Job:
    """A call that a thread of its own will make, unless it is withdrawn before that thread wakes."""

    __slots__ = ("_ended", "_is_over", "_queue", "_waiting")

    def __init__(self, function: Callable[[], None]) -> None:
        self._waiting = [function]  # whoever pops it has the job
        self._is_over, self._ended = False, threading.Lock()
        self._ended.acquire()
        try:
            self._queue = _idle.pop()
        except IndexError:
            self._queue = SimpleQueue()
            threading.Thread(target=_serve, args=(self._queue,), name="workbench", daemon=True).start()
        self._queue.put(self)

    def withdraw(self) -> None:
        if self._waiting:
            self.take(is_called=False)

    def take(self, *, is_called: bool = True) -> None:
        """Nothing happens if another thread took it first."""
        try:
            function = self._waiting.pop()
        except IndexError:
            return
        try:
            if is_called:
                function()
        finally:
            del function  # and with it the run's arrays
            _idle.append(self._queue)
            self._is_over = True
            self._ended.release()

    def wait(self) -> None:
        """Until it is over, or this thread is interrupted or cancelled."""
        while not self._is_over and not self._ended.acquire(True, POLL_SECONDS):
            raise_if_cancelled()

    def wind_down(self) -> None:
        """After it was told to stop. The wait may be cut short, since a job keeps its own memory alive."""
        self.withdraw()
        if not self._is_over:
            self._ended.acquire(True, _LONGEST_STOP)


def _serve(jobs: SimpleQueue[Job]) -> None:
    while True:
        jobs.get().take()
