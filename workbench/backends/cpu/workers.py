"""Running machine code on several threads, in such a way that this one can hear an interrupt."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from workbench.backends.cancel import raise_if_cancelled
from workbench.ir.diagnostics import refusal

# A list that holds the function until it has returned, and a lock that is released just after.
Job = tuple[list[Callable[[], None]], "threading.Lock"]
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


# The queues of the threads that wait for a job. An executor takes several times as long to hand one over.
_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a fork leaves the threads behind


def _serve(jobs: SimpleQueue[Job]) -> None:
    while True:
        unfinished, ended = jobs.get()
        try:
            unfinished[0]()
            _idle.append(jobs)
        finally:
            unfinished.clear()  # and with it the run's arrays
            ended.release()


def start_job(function: Callable[[], None]) -> Job:
    """On a thread of its own."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="workbench", daemon=True).start()
    ended = threading.Lock()
    ended.acquire()
    jobs.put(job := ([function], ended))
    return job


def wait_for(jobs: Sequence[Job]) -> None:
    """Until they have ended, or this thread is interrupted or cancelled."""
    for unfinished, ended in jobs:
        while unfinished and not ended.acquire(True, POLL_SECONDS):
            raise_if_cancelled()


def wind_down(jobs: Sequence[Job]) -> None:
    """Wait for jobs that were told to stop, but not for long: each keeps its own memory alive."""
    for unfinished, ended in jobs:
        if unfinished:
            ended.acquire(True, _LONGEST_STOP)
