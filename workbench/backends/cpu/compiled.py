"""A program as machine code, and running it across the cores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from llvmlite import ir

from workbench.backends.cpu.calling import BRIEF, Array, Run, Task
from workbench.backends.cpu.jit import Entry, MachineCode, Target, host
from workbench.backends.cpu.vector_code import VectorCode
from workbench.backends.cpu.workers import thread_count
from workbench.backends.memory import aligned_empty, require_memory
from workbench.ir.scalars import Number
from workbench.ir.tensors import Memory
from workbench.lower.failures import Witness
from workbench.lower.kernel import Buffer, Program

_WORTH_A_THREAD = BRIEF // 2  # less work than this is done before another thread has woken
_CLAIMED_WORK = 8 * BRIEF
_LONGEST_WAIT = 32 * BRIEF


@dataclass(frozen=True, slots=True)
class _Entry:
    function: Entry
    passed: list[Buffer]
    block_work: int
    scratch_bytes: int

    @staticmethod
    def of(code: VectorCode, function: Entry) -> _Entry:
        scratch = sum(buffer.nbytes for buffer in code.passed if buffer.memory is not Memory.GLOBAL)
        return _Entry(function, code.passed, code.block_work, scratch)


class Compiled:
    """Holds no state of a run, so several threads may run it at once."""

    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        module = ir.Module()
        kernels = [kernel for kernel in program.kernels if kernel.launch.blocks and kernel.launch.threads]
        codes = [
            VectorCode(module, f"kernel{n}", program, kernel, target) for n, kernel in enumerate(kernels)
        ]
        self._code = MachineCode(str(module), target, optimise=True)
        self._entries = {id(code.kernel): _Entry.of(code, self._code.entry(code.name)) for code in codes}

    def run(self, arrays: Sequence[Array], scalars: Sequence[Number] = ()) -> Witness | None:
        """Run on one flat array for each of the program's buffers. Tells of a failed `Require`."""
        run = Run(self.program, arrays, scalars)
        for kernel, counters in self.program.launches():
            if entry := self._entries.get(id(kernel)):
                self._launch(run, entry, kernel.launch.blocks, counters)
        return run.failure

    def _launch(self, run: Run, entry: _Entry, blocks: int, counters: Sequence[int]) -> None:
        total, claim = blocks * entry.block_work, max(_CLAIMED_WORK // entry.block_work, 1)
        workers = max(min(thread_count(), blocks, total // _WORTH_A_THREAD), 1)
        require_memory(workers * entry.scratch_bytes, "Keeping this kernel's registers in memory")
        # The caller works too, which hides the time that the others take to wake, unless a block is long.
        pauses = range(claim, blocks + claim, claim) if entry.block_work <= _LONGEST_WAIT else ()
        run.launch([self._task(run, entry) for _ in range(workers)], counters, claim, total, pauses)

    def _task(self, run: Run, entry: _Entry) -> Task:
        arrays = [run.arrays[b.name] if b.memory is Memory.GLOBAL else _scratch(b) for b in entry.passed]
        return run.task(self._code, entry.function, arrays)


def _scratch(buffer: Buffer) -> Array:
    return aligned_empty(buffer.size, buffer.dtype.numpy)


@lru_cache(128)
def compile_program(program: Program) -> Compiled:
    return Compiled(program.trusting(), host())
