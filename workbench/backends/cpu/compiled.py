"""A program as machine code, and running it across the cores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from llvmlite import ir

from workbench.arith.expr import Number
from workbench.backends.cpu.codegen.vector_code import VectorCode
from workbench.backends.cpu.jit import Entry, MachineCode, Target, host
from workbench.backends.cpu.launch import BRIEF, Launcher, Task, control_words, thread_count, validate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import aligned_block, require_memory
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Kernel, Program, Witness

_WORTH_A_THREAD = BRIEF // 2  # less work than this is done before another thread has woken
_CLAIMED_WORK = 8 * BRIEF
_LONGEST_WAIT = 32 * BRIEF


@dataclass(frozen=True, slots=True)
class _Entry:
    """A kernel, with all that its launches share."""

    function: Entry
    passed: list[tuple[int | None, int]]  # each buffer's place among the global ones, if any, and its bytes
    scratch_bytes: int
    work: int
    claim: int
    most_workers: int
    shared_blocks: int  # 0 if a block takes too long for the calling thread to run one

    @staticmethod
    def of(code: VectorCode, function: Entry, program: Program) -> _Entry:
        places = {buffer.name: place for place, buffer in enumerate(program.buffers)}
        passed = [(places[b.name] if b.memory is Memory.GLOBAL else None, b.nbytes) for b in code.passed]
        blocks, work = code.kernel.launch.blocks, code.kernel.launch.blocks * code.block_work
        return _Entry(
            function,
            passed,
            scratch_bytes=sum(nbytes for place, nbytes in passed if place is None),
            work=work,
            claim=_CLAIMED_WORK // code.block_work or 1,
            most_workers=min(blocks, work // _WORTH_A_THREAD) or 1,
            shared_blocks=blocks if code.block_work <= _LONGEST_WAIT else 0,
        )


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
        self._entries = {
            id(code.kernel): _Entry.of(code, self._code.entry(code.name), program) for code in codes
        }
        is_straight = all(isinstance(item, Kernel) for item in program.body)
        self._straight = list(self._launches()) if is_straight else None

    def _launches(self) -> Iterator[tuple[_Entry, tuple[int, ...]]]:
        for kernel, counters in self.program.launches():
            if entry := self._entries.get(id(kernel)):
                yield entry, counters

    def run(self, arrays: Sequence[Array], scalars: Sequence[Number] = ()) -> Witness | None:
        """Run on one flat array for each of the program's buffers. Tells of a failed `Require`."""
        validate(self.program, arrays, scalars)
        return self.run_at([x.ctypes.data for x in arrays], control_words(self.program, scalars), arrays)

    def run_at(self, addresses: Sequence[int], control: bytes, owner: object) -> Witness | None:
        """The same on memory that the caller vouches for, and that `owner` keeps alive."""
        launcher, threads = Launcher(self.program, control), thread_count()
        for entry, counters in self._straight or self._launches():
            workers = threads if threads < entry.most_workers else entry.most_workers
            if entry.scratch_bytes:
                require_memory(workers * entry.scratch_bytes, "Keeping this kernel's registers in memory")
                tasks = [self._task(entry, launcher, addresses, owner) for _ in range(workers)]
            else:
                tasks = [self._task(entry, launcher, addresses, owner)] * workers
            launcher.launch(tasks, counters, entry.claim, entry.work, entry.shared_blocks)
        return launcher.failure

    def _task(self, entry: _Entry, launcher: Launcher, addresses: Sequence[int], owner: object) -> Task:
        table, keep = [], [self._code, owner]
        for place, nbytes in entry.passed:
            if place is None:
                block, _, start = aligned_block(nbytes)
                keep.append(block)
            table.append(start if place is None else addresses[place])
        return Task(entry.function, launcher.control, table, keep)


@lru_cache(128)
@refusing_deep_recursion()
def compile_program(program: Program) -> Compiled:
    return Compiled(program.without_promises(), host())
