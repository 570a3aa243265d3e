"""How Python calls a compiled kernel: with one table of 64-bit words."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from workbench.backends.cancel import raise_if_cancelled
from workbench.backends.cpu.jit import Entry
from workbench.backends.cpu.workers import run_interruptibly
from workbench.ir.diagnostics import plural, refusal
from workbench.ir.dtypes import DType
from workbench.ir.scalars import Number, const
from workbench.lower.failures import RECORD_WORDS, Witness, witness_in
from workbench.lower.kernel import Program, Role

Array = np.ndarray[Any, np.dtype[Any]]

# In the units of `facts.work`: what is surely over within about 10 ms, so that nobody need interrupt it.
BRIEF = 1 << 20


class Control(IntEnum):
    """The words that the workers of a run share. The kernel's counters and the scalars follow them."""

    NEXT_BLOCK = 0
    CLAIM = 1  # the most blocks that a worker takes at a time
    SHARES = 2  # nor does it take more than one in so many of those that are left
    STOP = 8  # on a cache line of its own, since loops poll it
    FAILURE = 9  # the record of the first `Require` to fail
    SCALARS = FAILURE + RECORD_WORDS


def encode(value: Number, dtype: DType) -> Array:
    """The number as an array of one element, rounded or wrapped to fit."""
    with np.errstate(over="ignore"):
        return np.array([const(value, dtype).value]).astype(dtype.numpy)


def address(array: Array) -> int:
    return array.ctypes.data


@dataclass(frozen=True, slots=True)
class Task:
    """One call. It holds on to all that the code points at, which may so outlive an impatient caller."""

    entry: Entry
    table: ctypes.Array[ctypes.c_uint64]
    keep: object

    def __call__(self, until: int = sys.maxsize) -> None:
        """Run blocks until so many are taken, by this worker or by others."""
        self.entry(ctypes.addressof(self.table), until)


class Run:
    """The arguments of one run of a program, checked so that machine code can trust them."""

    def __init__(self, program: Program, arrays: Sequence[Array], scalars: Sequence[Number]) -> None:
        _validate(program, arrays, scalars)
        self.arrays = dict(zip((buffer.name for buffer in program.buffers), arrays, strict=True))
        self._counters = Control.SCALARS + len(scalars)
        depth = max((len(kernel.counters) for kernel in program.kernels), default=0)
        self.control = np.zeros(self._counters + depth, np.int64)
        for word, (symbol, value) in enumerate(zip(program.scalars, scalars, strict=True), Control.SCALARS):
            self.control[word:].view(symbol.dtype.numpy)[0] = encode(value, symbol.dtype)[0]

    @property
    def failure(self) -> Witness | None:
        return witness_in(self.control[Control.FAILURE : Control.SCALARS].tolist())

    def task(self, keep: object, entry: Entry, arrays: Sequence[Array]) -> Task:
        """A call whose table has the control words' address, then those of `arrays`."""
        table = (ctypes.c_uint64 * (1 + len(arrays)))(address(self.control), *map(address, arrays))
        return Task(entry, table, (self, keep, arrays))

    def launch(
        self,
        tasks: Sequence[Task],
        counters: Sequence[int],
        claim: int,
        work: int,
        pauses: Sequence[int] = (),
    ) -> None:
        """With `pauses`, this thread runs the first task, and listens for an interrupt at those blocks."""
        raise_if_cancelled()
        self.control[: Control.SHARES + 1] = 0, claim, 2 * len(tasks) - 1
        if counters:
            self.control[self._counters : self._counters + len(counters)] = counters
        if len(tasks) == 1 and work <= BRIEF:
            tasks[0]()
        elif pauses:
            run_interruptibly(tasks[1:], self._stop, (partial(tasks[0], until) for until in pauses))
        else:
            run_interruptibly(tasks, self._stop)

    def _stop(self) -> None:
        self.control[Control.STOP] = 1


def _validate(program: Program, arrays: Sequence[Array], scalars: Sequence[Number]) -> None:
    if (len(arrays), len(scalars)) != (len(program.buffers), len(program.scalars)):
        wanted = f"{plural(len(program.buffers), 'array')} and {plural(len(program.scalars), 'scalar')}"
        raise refusal("bad-arguments", f"The program takes {wanted}, not {len(arrays)} and {len(scalars)}.")
    for buffer, array in zip(program.buffers, arrays, strict=True):
        is_written = buffer.role is not Role.INPUT
        fits = array.dtype == buffer.dtype.numpy and array.size >= buffer.size
        flags = array.flags
        if not (fits and flags.c_contiguous and flags.aligned and (flags.writeable or not is_written)):
            message = (
                f"{buffer.label or buffer.name} needs a contiguous, aligned{', writable' * is_written} array "
                f"of {buffer.size} {buffer.dtype}, but got {array.size} {array.dtype}."
            )
            raise refusal("bad-arguments", message)
