"""A checked run: the program compiled with checks, and the shadow memory that it records its accesses in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llvmlite import ir

from workbench.arith.expr import Number
from workbench.backends.checker.codegen import (
    ECHO,
    NO_ELEMENT,
    SITE_WORDS,
    THREAD_MASK,
    TICK,
    WITNESS_WORDS,
    CheckedCode,
    Clock,
    Fault,
    Site,
    Word,
)
from workbench.backends.cpu.jit import MachineCode, host
from workbench.backends.cpu.launch import Launcher, Task, control_words, validate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Diagnostic, Kind, plural, refusal
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import AllReduce, Barrier, Buffer, Kernel, Program, Role, Witness
from workbench.lower.queries import executions, work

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


# Causes come before their likely effects.
_KINDS = {
    Fault.DIVERGENT: Kind.DIVERGENT_BARRIER,
    Fault.OUT_OF_BOUNDS: Kind.OUT_OF_BOUNDS,
    Fault.MISALIGNED: Kind.MISALIGNED,
    Fault.AFTER_WRITE: Kind.RACE,
    Fault.AFTER_READ: Kind.RACE,
    Fault.WRONG_ELEMENT: Kind.WRONG_ELEMENT,
    Fault.UNINITIALISED: Kind.UNINITIALISED_READ,
}
_PLACES = {Memory.LOCAL: "register", Memory.SHARED: "cell of shared memory", Memory.GLOBAL: "cell"}
_MEMORIES = {
    Memory.LOCAL: "in registers",
    Memory.SHARED: "in shared memory",
    Memory.GLOBAL: "in global memory",
}


@dataclass(frozen=True, slots=True)
class _Witness:
    site: Site
    fault: Fault
    times: int
    stamp: int
    index: int
    element: int
    other: int


def problems(run: CheckedRun) -> tuple[Diagnostic, ...]:
    """One of each kind for each buffer, with the earliest witness."""
    groups: dict[tuple[Kind, Buffer | None], list[_Witness]] = {}
    for witness in _witnesses(run):
        groups.setdefault((_KINDS[witness.fault], witness.site.buffer), []).append(witness)
    found = []
    for (kind, buffer), witnesses in groups.items():
        # What a racing thread sees depends on the order that the threads happen to run in here.
        if kind in (Kind.WRONG_ELEMENT, Kind.UNINITIALISED_READ) and (Kind.RACE, buffer) in groups:
            continue
        times = sum(witness.times for witness in witnesses)
        sentence = _sentence(run, min(witnesses, key=lambda witness: witness.stamp))
        found.append(_diagnostic(kind, sentence + f" This happened {times:,} times." * (times > 1), buffer))
    return (*found, *_never_written(run))


def _witnesses(run: CheckedRun) -> Iterator[_Witness]:
    records = run.shadow.records
    for fault in _KINDS:
        for number in np.flatnonzero(records[:, fault]):
            yield _Witness(run.sites[number], fault, *records[number, fault : fault + WITNESS_WORDS].tolist())


def _diagnostic(kind: Kind, message: str, buffer: Buffer | None) -> Diagnostic:
    return Diagnostic(kind, message, () if buffer is None or buffer.tensor is None else (buffer.tensor,))


def _never_written(run: CheckedRun) -> Iterator[Diagnostic]:
    for buffer in run.program.buffers:
        if buffer.role is not Role.OUTPUT:
            continue
        arrays = run.shadow.arrays[buffer]
        is_written = arrays[Word.WRITERS] != 0
        # An output with gaps in its layout has more cells than elements.
        wanted = min(buffer.size, math.prod(buffer.shape)) if buffer.shape else buffer.size
        if (missing := wanted - int(np.count_nonzero(is_written))) > 0:
            is_made = np.zeros(max(buffer.size, math.prod(buffer.shape)), bool)
            made = arrays[Word.ELEMENTS][is_written]
            is_made[made[(made >= 0) & (made < is_made.size)]] = True
            is_named = bool(buffer.shape) and NO_ELEMENT not in made
            first = _name(buffer, int(is_written.argmin()), int(is_made.argmin()) if is_named else NO_ELEMENT)
            rest = f", nor {plural(missing - 1, 'other element')} of that output" * (missing > 1)
            yield _diagnostic(Kind.UNINITIALISED_READ, f"No thread wrote {first}{rest}.", buffer)


def _name(buffer: Buffer, index: int, element: int) -> str:
    label = buffer.label or buffer.name
    if element == NO_ELEMENT and buffer.role is Role.INPUT:
        return f"{label} at offset {index}"
    if element == NO_ELEMENT:
        return f"cell {index} of {label}"
    coordinates = []
    for extent in reversed(buffer.shape[1:]):
        element, coordinate = divmod(element, max(extent, 1))
        coordinates.append(coordinate)
    return f"{label}{[element, *reversed(coordinates)]}" if buffer.shape else label


def _point(number: int, extents: Sequence[int]) -> str:
    """As (x, y, z), without the axes that are not used."""
    x, y, z = number % extents[0], number // extents[0] % extents[1], number // (extents[0] * extents[1])
    return str((x, y, z) if extents[2] > 1 else (x, y) if extents[1] > 1 else x)


def _who(run: CheckedRun, site: Site, stamp: int) -> str:
    block, thread = run.whose(stamp)
    launch = site.kernel.launch
    return f"thread {_point(thread, launch.block)} of block {_point(block, launch.grid)}"


def _sentence(run: CheckedRun, witness: _Witness) -> str:
    site, buffer = witness.site, witness.site.buffer
    if buffer is None:
        waiting, absent = _who(run, site, witness.index), _who(run, site, witness.other)
        return f"{waiting.capitalize()} waits for the rest of its block, but {absent} takes another branch."
    did = f"{_who(run, site, witness.stamp).capitalize()} {'wrote' if site.writes else 'read'}"
    what, place = _name(buffer, witness.index, witness.element), _PLACES[buffer.memory]
    match witness.fault:
        case Fault.OUT_OF_BOUNDS if site.writes and buffer.role is Role.INPUT:
            return f"{did} {what}, which is an input."
        case Fault.OUT_OF_BOUNDS:
            where = f" at offset {witness.index}" * (witness.element != NO_ELEMENT)
            return (
                f"{did} {what}{where}, but it has {plural(buffer.size, 'cell')} {_MEMORIES[buffer.memory]}."
            )
        case Fault.MISALIGNED:
            start = f"offset {witness.index} is not a multiple of {site.width}"
            return f"{did} a vector of {site.width} from {what} on, but {start}."
        case Fault.UNINITIALISED:
            return f"{did} {what}, but nothing has been stored in that {place}."
        case Fault.WRONG_ELEMENT:
            return f"{did} {what}, but that {place} holds {_name(buffer, witness.index, witness.other)}."
    other_did = "wrote" if witness.fault is Fault.AFTER_WRITE or witness.other & ECHO else "read"
    same_block = run.whose(witness.stamp)[0] == run.whose(witness.other)[0]
    why = "with no barrier between them" if same_block else "and blocks do not wait for each other"
    return f"{did} {what}, and {_who(run, site, witness.other)} {other_did} the same {place}, {why}."
