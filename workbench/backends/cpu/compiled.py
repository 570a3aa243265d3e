"""A program as machine code, and running it across the cores."""

from __future__ import annotations

import time
from array import array
from collections.abc import Sequence
from functools import lru_cache

from llvmlite import ir

from workbench.arith.expr import Number
from workbench.backends.cpu.codegen.vector_code import VectorCode
from workbench.backends.cpu.jit import MachineCode, Target, host
from workbench.backends.cpu.launch import BRIEF, Launcher, Task, control_words, thread_count, validate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import aligned_block, require_memory
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Kernel, Program, Witness

_WORTH_A_THREAD = BRIEF // 2  # less work than this is done before another thread has woken
_CLAIMED_WORK = 8 * BRIEF
_LONGEST_WAIT = 32 * BRIEF


class _CompiledKernel:
    """A kernel's machine code, with all that its launches share."""

    def __init__(self, code: VectorCode, machine_code: MachineCode, program: Program) -> None:
        self._machine_code, self._entry = machine_code, machine_code.entry(code.name)
        places = {buffer.name: place for place, buffer in enumerate(program.buffers)}
        # Each buffer of the table: its place among the global ones, if it has one, and its bytes.
        self._table = [(places[b.name] if b.memory is Memory.GLOBAL else None, b.nbytes) for b in code.passed]
        self._scratch_bytes = sum(nbytes for place, nbytes in self._table if place is None)
        blocks = code.kernel.launch.blocks
        self.work, self.claim = blocks * code.block_work, _CLAIMED_WORK // code.block_work or 1
        self._most_workers = min(blocks, self.work // _WORTH_A_THREAD) or 1
        # The calling thread runs no blocks if one takes so long that it would miss an interrupt.
        self.shared_blocks = blocks if code.block_work <= _LONGEST_WAIT else 0

    def tasks(self, threads: int, control: array[int], addresses: Sequence[int], owner: object) -> list[Task]:
        """A task for each worker. They are all the same one, unless each needs scratch memory of its own."""
        workers = min(threads, self._most_workers)
        if not self._scratch_bytes:
            return [self._task(control, addresses, owner)] * workers
        require_memory(workers * self._scratch_bytes, "Keeping this kernel's registers in memory")
        return [self._task(control, addresses, owner) for _ in range(workers)]

    def _task(self, control: array[int], addresses: Sequence[int], owner: object) -> Task:
        table, keep = [], [self._machine_code, owner]
        for place, nbytes in self._table:
            if place is None:
                block, _, start = aligned_block(nbytes)
                keep.append(block)
            table.append(start if place is None else addresses[place])
        return Task(self._entry, control, table, keep)


class Compiled:
    """A program as machine code. It holds no state of a run, so several threads may run it at once."""

    def __init__(self, program: Program, target: Target) -> None:
        self.program, start = program, time.perf_counter()
        module = ir.Module()
        kernels = [kernel for kernel in program.kernels if kernel.launch.blocks and kernel.launch.threads]
        codes = [VectorCode(module, f"kernel{n}", program, each, target) for n, each in enumerate(kernels)]
        machine_code = MachineCode(str(module), target, optimise=True)
        self._kernels = {id(code.kernel): _CompiledKernel(code, machine_code, program) for code in codes}
        is_straight = all(isinstance(item, Kernel) for item in program.body)
        self._straight = list(program.launches()) if is_straight else None
        self.compile_seconds = time.perf_counter() - start

    def run(self, arrays: Sequence[Array], scalars: Sequence[Number] = ()) -> Witness | None:
        """Run on one flat array for each of the program's buffers. Return the first failed `Require`."""
        validate(self.program, arrays, scalars)
        return self.run_at([x.ctypes.data for x in arrays], control_words(self.program, scalars), arrays)

    def run_at(self, addresses: Sequence[int], control: bytes, owner: object) -> Witness | None:
        """Do the same on memory that the caller vouches for, and that `owner` keeps alive."""
        launcher, threads = Launcher(self.program, control), thread_count()
        for kernel, counters in self._straight or self.program.launches():
            if code := self._kernels.get(id(kernel)):
                tasks = code.tasks(threads, launcher.control, addresses, owner)
                launcher.launch(tasks, counters, code.claim, code.work, code.shared_blocks)
        return launcher.failure


@lru_cache(128)
@refusing_deep_recursion()
def compile_program(program: Program) -> Compiled:
    return Compiled(program.without_promises(), host())
