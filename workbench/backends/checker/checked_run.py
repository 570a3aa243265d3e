"""A checked run: the program compiled with checks, and the shadow memory that it records its accesses in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llvmlite import ir

from workbench.arith.expr import Number
from workbench.backends.checker.checked_code import CheckedCode, Site
from workbench.backends.checker.runtime import SITE_WORDS, THREAD_MASK, TICK, Clock, Word
from workbench.backends.cpu.jit import MachineCode, host
from workbench.backends.cpu.launch import Launcher, Task, control_words, validate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Memory
from workbench.lower.failures import Witness
from workbench.lower.kernel_ir import AllReduce, Barrier, Buffer, Kernel, Program, Role
from workbench.lower.queries import executions
from workbench.lower.work_estimate import work

_SLOWDOWN = 8  # of a checked statement against the slowest plain one


@dataclass(frozen=True, slots=True)
class _Compiled:
    code: MachineCode
    sites: list[Site]
    staging: list[int]  # by kernel


@lru_cache(32)
def _compile(program: Program) -> _Compiled:
    module, sites = ir.Module(), list[Site]()
    staging = [
        CheckedCode(module, f"kernel{number}", program, kernel, host(), sites).staging if _runs(kernel) else 0
        for number, kernel in enumerate(program.kernels)
    ]
    return _Compiled(MachineCode(str(module), host(), optimise=False), sites, staging)


def _runs(kernel: Kernel) -> bool:
    return min(*kernel.launch.grid, *kernel.launch.block) > 0


class CheckedRun:
    """One run. What it finds is in `shadow` afterwards."""

    def __init__(self, program: Program, arrays: Sequence[Array], scalars: Sequence[Number]) -> None:
        self.program = program
        validate(program, arrays, scalars)
        self._launcher = Launcher(program, control_words(program, scalars))
        self._threads = max((kernel.launch.threads for kernel in program.kernels if _runs(kernel)), default=1)
        if self._threads > THREAD_MASK:
            raise refusal(Kind.TOO_MANY_THREADS, f"A block of {self._threads:,} threads cannot be checked.")
        syncs = max((executions(kernel.body, Barrier, AllReduce) for kernel in program.kernels), default=0)
        self._block_ticks = TICK * (1 + syncs)
        self._compiled = _compile(program)
        self.sites = self._compiled.sites
        self.shadow = Shadow(self.sites, dict(zip(program.buffers, arrays, strict=True)), self._threads)

    def run(self, counters: object = None) -> Witness | None:
        """It counts as well, if given what holds the arrays that the sites count in."""
        clock, code = self.shadow.clock, self._compiled.code
        numbers = {id(kernel): number for number, kernel in enumerate(self.program.kernels)}
        start = self._block_ticks  # so that 0 is no stamp
        for kernel, iteration in self.program.launches():
            if not _runs(kernel):
                continue
            launch, number = kernel.launch, numbers[id(kernel)]
            end = start + launch.blocks * self._block_ticks
            if end >= 1 << 62:
                raise refusal(Kind.TOO_LARGE, "This would take days to check. Check it on smaller inputs.")
            clock[Clock.KERNEL_START], clock[Clock.BLOCK_TICKS] = start, self._block_ticks
            clock[Clock.THREADS] = 0 if counters is None else launch.threads
            staging = [np.zeros(launch.threads, np.int64) for _ in range(self._compiled.staging[number])]
            entry = code.entry(f"kernel{number}")
            table = [array.ctypes.data for array in (clock, self.shadow.records, *staging)]
            task = Task(entry, self._launcher.control, table, keep=(self, counters, staging))
            effort = launch.blocks * launch.threads * max(work(kernel.body), 1) * _SLOWDOWN
            self._launcher.launch([task], iteration, 1, effort)
            start = end
        return self._launcher.failure

    def whose(self, stamp: int) -> tuple[int, int]:
        """The linear numbers of the block and the thread that a stamp belongs to."""
        block = stamp // self._block_ticks - 1
        for kernel, _ in self.program.launches():
            if _runs(kernel):
                if block < kernel.launch.blocks:
                    break
                block -= kernel.launch.blocks
        return block, stamp & THREAD_MASK


_SHADOWS = {
    Memory.LOCAL: (Word.ELEMENTS, Word.LIVES),
    Memory.SHARED: (Word.ELEMENTS, Word.LIVES, Word.WRITERS, Word.READERS, Word.RIVALS),
    Memory.GLOBAL: (Word.ELEMENTS, Word.WRITERS, Word.READERS, Word.RIVALS),
}


class Shadow:
    """`records` has a row of words for each site, which point into `arrays`."""

    def __init__(self, sites: list[Site], passed: Mapping[Buffer, Array], threads: int) -> None:
        buffers = dict.fromkeys([*passed, *(site.buffer for site in sites if site.buffer)])
        require_memory(sum(_bytes_needed(buffer, threads) for buffer in buffers), "Checking this")
        self.clock = np.zeros(len(Clock), np.int64)
        self.arrays = {buffer: _arrays(buffer, passed.get(buffer), threads) for buffer in buffers}
        self.records = np.zeros((len(sites), SITE_WORDS), np.int64)
        rows = {buffer: _row(buffer, arrays) for buffer, arrays in self.arrays.items()}
        for record, site in zip(self.records, sites, strict=True):
            if site.buffer and not (site.writes and site.buffer.role is Role.INPUT):  # no room in an input
                record[: len(Word)] = rows[site.buffer]
        self.records[:, Word.CLOCK] = self.clock.ctypes.data


def _cells(buffer: Buffer, threads: int) -> int:
    return max(buffer.size, 0) * (threads if buffer.memory is Memory.LOCAL else 1)


def _shadows(buffer: Buffer) -> tuple[Word, ...]:
    return () if buffer.role is Role.INPUT else _SHADOWS[buffer.memory]


def _bytes_needed(buffer: Buffer, threads: int) -> int:
    data = 0 if buffer.role is Role.INPUT else buffer.dtype.itemsize
    return _cells(buffer, threads) * (data + 8 * len(_shadows(buffer)))


def _arrays(buffer: Buffer, data: Array | None, threads: int) -> dict[Word, Array]:
    cells = _cells(buffer, threads)
    arrays = {word: np.zeros(cells, np.int64) for word in _shadows(buffer)}
    arrays[Word.DATA] = np.zeros(cells, buffer.dtype.numpy) if data is None else data
    arrays[Word.THREAD_LIVES] = np.zeros(threads, np.int64)
    return arrays


def _row(buffer: Buffer, arrays: Mapping[Word, Array]) -> list[int]:
    words = {word: array.ctypes.data for word, array in arrays.items()}
    words[Word.SIZE], words[Word.ITEMSIZE] = max(buffer.size, 0), buffer.dtype.itemsize
    words[Word.THREAD_STRIDE] = words[Word.SIZE] if buffer.memory is Memory.LOCAL else 0
    return [words.get(word, 0) for word in Word]
