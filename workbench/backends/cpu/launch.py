"""The runtime: how Python calls a compiled kernel, on one thread or on several.

A kernel takes one table of 64-bit words. The first points at the control words, from which every worker
claims blocks until none is left. The calling thread comes back to Python often enough to hear an interrupt.
"""

from __future__ import annotations

import os
import sys
import threading
from array import array
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import perf_counter

import numpy as np

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import Number, const
from workbench.backends.cpu.jit import Entry
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, plural, refusal
from workbench.lower.kernel_ir import RECORD_WORDS, Program, Role, Witness, witness_in

# In the units of `work`: what is surely over within about 10 ms, so that nobody need interrupt it.
BRIEF = 1 << 20
_MOST_THREADS = 1024
_POLL_SECONDS = 0.02
_LONGEST_STOP = 2.0  # in seconds


class Control:
    """The words that the workers of a run share. The kernel's counters and the scalars follow them."""

    NEXT_BLOCK = 0
    CLAIM = 1  # the most blocks that a worker takes at a time
    SHARES = 2  # nor does it take more than one in so many of those that are left
    STOP = 8  # on a cache line of its own, since loops poll it
    FAILURE = 9  # the record of the first `Require` to fail
    SCALARS = FAILURE + RECORD_WORDS


def encode(value: Number, dtype: DType) -> Array:
    """The number as an array of one element, rounded or wrapped to fit."""
    return converted([const(value, dtype).value], dtype)


def control_words(program: Program, scalars: Sequence[Number]) -> bytes:
    """The control words at the start of a run: zeros, but for the scalar arguments."""
    depth = max((len(kernel.counters) for kernel in program.kernels), default=0)
    words = np.zeros(Control.SCALARS + len(scalars) + depth, np.int64)
    for word, (symbol, value) in enumerate(zip(program.scalars, scalars, strict=True), Control.SCALARS):
        words[word:].view(symbol.dtype.numpy)[0] = encode(value, symbol.dtype)[0]
    return words.tobytes()


class Task:
    """One call. It holds on to all that the code points at, which may so outlive an impatient caller."""

    __slots__ = ("_entry", "_keep", "_table")

    def __init__(self, entry: Entry, control: array[int], addresses: Sequence[int], keep: object) -> None:
        self._entry, self._keep = entry, (control, keep)
        self._table = array("Q", [control.buffer_info()[0], *addresses])

    def __call__(self, until: int = sys.maxsize) -> None:
        """Run blocks until so many are taken, by this worker or by others."""
        self._entry(self._table.buffer_info()[0], until)


class Launcher:
    """The launches of one run. A repeated call spends its time here with cold caches, so it is kept short."""

    __slots__ = ("_counters", "control")

    def __init__(self, program: Program, control: bytes) -> None:
        self.control = array("q", control)
        self._counters = Control.SCALARS + len(program.scalars)

    @property
    def failure(self) -> Witness | None:
        return witness_in(self.control[Control.FAILURE : Control.SCALARS])

    def launch(
        self,
        tasks: Sequence[Task],
        counters: Sequence[int],
        claim: int,
        work: int,
        blocks: int = 0,
        waiting: Callable[[], None] | None = None,
    ) -> None:
        """Run one kernel, with a task for each worker, and wait for it.

        Given the number of `blocks`, this thread runs the first task itself while the others wake.
        On an interrupt or a cancellation, the workers are stopped first.
        `waiting` is called every so often while this thread waits for them.
        """
        raise_if_cancelled()
        control = self.control
        control[Control.NEXT_BLOCK] = 0
        control[Control.CLAIM], control[Control.SHARES] = claim, 2 * len(tasks) - 1
        if counters:
            control[self._counters : self._counters + len(counters)] = array("q", counters)
        if len(tasks) == 1 and work <= BRIEF:
            tasks[0]()
            return
        jobs: list[Job] = []
        try:
            for task in tasks[1:] if blocks else tasks:
                jobs.append(Job(task))
            if blocks:
                self._with_pauses(tasks[0], claim, blocks)
                for job in jobs:  # no block is left, and on a busy machine a thread can take long to wake
                    job.withdraw()
            for job in jobs:
                job.wait(waiting)
        except BaseException:
            control[Control.STOP] = 1
            for job in jobs:
                job.wind_down()
            raise

    def _with_pauses(self, task: Task, stretch: int, blocks: int) -> None:
        """Run blocks a stretch at a time, since Python hears an interrupt only between calls."""
        while True:
            start = perf_counter()
            task(self.control[Control.NEXT_BLOCK] + stretch)
            if self.control[Control.NEXT_BLOCK] >= blocks:
                return
            raise_if_cancelled()
            stretch = int(stretch * _POLL_SECONDS / max(perf_counter() - start, _POLL_SECONDS / 32)) + 1


def validate(program: Program, arrays: Sequence[Array], scalars: Sequence[Number]) -> None:
    """Refuse arguments that would make the machine code read or write outside them."""
    if (len(arrays), len(scalars)) != (len(program.buffers), len(program.scalars)):
        wanted = f"{plural(len(program.buffers), 'array')} and {plural(len(program.scalars), 'scalar')}"
        raise refusal(
            Kind.BAD_ARGUMENTS, f"The program takes {wanted}, not {len(arrays)} and {len(scalars)}."
        )
    for buffer, cells in zip(program.buffers, arrays, strict=True):
        is_written = buffer.role is not Role.INPUT
        fits = cells.dtype == buffer.dtype.numpy and cells.size >= buffer.size
        flags = cells.flags
        if not (fits and flags.c_contiguous and flags.aligned and (flags.writeable or not is_written)):
            message = (
                f"{buffer.label or buffer.name} needs a contiguous, aligned{', writable' * is_written} array "
                f"of {buffer.size} {buffer.dtype}, but got {cells.size} {cells.dtype}."
            )
            raise refusal(Kind.BAD_ARGUMENTS, message)


def thread_count() -> int:
    """How many threads run a kernel: the cores that this process may use, or `WORKBENCH_NUM_THREADS`."""
    if setting := os.environ.get("WORKBENCH_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= _MOST_THREADS:
            message = (
                f"WORKBENCH_NUM_THREADS is {setting!r}. Unset it, or set it to a number from 1 to "
                f"{_MOST_THREADS}."
            )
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
        self.take(is_called=False)

    def take(self, *, is_called: bool = True) -> None:
        """Make the call or drop it, unless another thread took the job first."""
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

    def wait(self, waiting: Callable[[], None] | None = None) -> None:
        """Wait until it is over, or this thread is interrupted or cancelled."""
        while not self._is_over and not self._ended.acquire(True, _POLL_SECONDS):
            raise_if_cancelled()
            if waiting:
                waiting()

    def wind_down(self) -> None:
        """Wait for a job that was told to stop, but not for long, since it keeps its own memory alive."""
        self.withdraw()
        if not self._is_over:
            self._ended.acquire(True, _LONGEST_STOP)


def _serve(jobs: SimpleQueue[Job]) -> None:
    while True:
        jobs.get().take()
