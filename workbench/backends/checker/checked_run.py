"""A checked run: the instrumented program, its shadow memory, and the faults that it finds, in words."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llvmlite import ir

from workbench.arith.expr import Number
from workbench.arith.prover import volume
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
    Queue,
    Site,
    Word,
    block_work,
    dimensions,
    runtime_source,
    shadows,
    ticks,
)
from workbench.backends.checker.inlined import InlinedCode
from workbench.backends.cpu.jit import MachineCode, host
from workbench.backends.cpu.launch import Launcher, Task, control_words, validate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import require_buffers
from workbench.backends.runtime.progress import Progress, no_progress
from workbench.diagnostics import Diagnostic, Kind, plural, refusal
from workbench.ir.tensor import Memory
from workbench.lower.binding import unravel
from workbench.lower.kernel_ir import Buffer, Kernel, Program, Role, Witness
from workbench.lower.queries import accesses, most_statements

_SLOWDOWN = 8  # of a checked statement against the slowest plain one
_STATEMENTS_PER_INLINED_SITE = 400_000  # inlining a site takes about as long as it saves on so many
_Arrays = dict[Buffer, dict[Word, Array]]
# Causes come before their likely effects.
_KINDS = {
    Fault.DIVERGENT: Kind.DIVERGENT_BARRIER,
    Fault.OUT_OF_BOUNDS: Kind.OUT_OF_BOUNDS,
    Fault.MISALIGNED: Kind.MISALIGNED,
    Fault.IN_FLIGHT: Kind.RACE,
    Fault.UNPUBLISHED: Kind.RACE,
    Fault.AFTER_WRITE: Kind.RACE,
    Fault.AFTER_READ: Kind.RACE,
    Fault.WRONG_ELEMENT: Kind.WRONG_ELEMENT,
    Fault.UNINITIALISED: Kind.UNINITIALISED_READ,
}
_PLACES = {Memory.LOCAL: "register", Memory.SHARED: "cell of shared memory", Memory.GLOBAL: "cell"}
_MEMORIES = {Memory.LOCAL: "registers", Memory.SHARED: "shared memory", Memory.GLOBAL: "global memory"}


@lru_cache(32)
def _compile(
    program: Program, is_inlined: bool, counts: bool
) -> tuple[MachineCode, list[Site], dict[int, list[tuple[Buffer, Word] | None]]]:
    """The code, its sites, and the arrays that each kernel takes, by its number."""
    module, sites, arrays = ir.Module(), list[Site](), {}
    kind = InlinedCode if is_inlined else CheckedCode
    for number, kernel in enumerate(program.kernels):
        if _runs(kernel):
            arrays[number] = kind(module, f"kernel{number}", program, kernel, host(), sites).write()
    source = f"{module}\n{runtime_source('internal', counts)}" if is_inlined else str(module)
    return MachineCode(source, host(), optimise=is_inlined), sites, arrays


def _is_worth_inlining(program: Program) -> bool:
    sites = sum(1 for kernel in program.kernels for _ in accesses(kernel.body))
    return most_statements(program) > sites * _STATEMENTS_PER_INLINED_SITE


def _runs(kernel: Kernel) -> bool:
    return min(*kernel.launch.grid, *kernel.launch.block) > 0


class CheckedRun:
    """One run of a program. `records` has a row of words for each of the `sites`, which point into `shadow`.

    After `run`, the records hold a witness of each fault.
    """

    def __init__(
        self, program: Program, arrays: Sequence[Array], scalars: Sequence[Number], counts: bool = False
    ) -> None:
        self.program, self._counts = program, counts
        validate(program, arrays, scalars)
        self._launcher = Launcher(program, control_words(program, scalars))
        threads = max((kernel.launch.threads for kernel in program.kernels if _runs(kernel)), default=1)
        if threads > THREAD_MASK:
            raise refusal(
                Kind.TOO_MANY_THREADS,
                f"A block of {threads:,} threads is too large to check. Use fewer threads.",
            )
        self._block_ticks = TICK * (1 + max((ticks(kernel.body) for kernel in program.kernels), default=0))
        is_inlined = _is_worth_inlining(program)
        self._code, self.sites, self._arrays = _compile(program, is_inlined, counts and is_inlined)
        self._clock = np.zeros(len(Clock), np.int64)
        self._queues = np.zeros((threads, len(Queue)), np.int64)
        self._clock[Clock.QUEUES] = self._queues.ctypes.data
        passed = dict(zip(program.buffers, arrays, strict=True))
        self.shadow = _shadow_memory([*passed, *(x.buffer for x in self.sites if x.buffer)], passed, threads)
        self.records = np.zeros((len(self.sites), SITE_WORDS), np.int64)
        rows = {buffer: _record(buffer, own) for buffer, own in self.shadow.items()}
        for record, site in zip(self.records, self.sites, strict=True):
            if site.accessible:
                record[: len(Word)] = rows[site.accessible]
            record[Word.RECORD] = record.ctypes.data
        self.records[:, Word.CLOCK] = self._clock.ctypes.data

    def run(self, progress: Progress = no_progress, counters: object = None) -> Witness | None:
        """Run every launch. In a run that counts, `counters` holds the arrays that it counts in."""
        efforts = {id(kernel): kernel.launch.blocks * block_work(kernel) for kernel in self.program.kernels}
        total = sum(efforts[id(kernel)] * volume(kernel.counters) for kernel in self.program.kernels)
        finished, work_done = 0, np.zeros(1, np.int64)  # by earlier launches, and by the present one

        def show_progress() -> None:
            progress("Checking accesses", (finished + int(work_done[0])) / total)

        numbers = {id(kernel): number for number, kernel in enumerate(self.program.kernels)}
        clock, start = self._clock, self._block_ticks  # so that 0 is no stamp
        for kernel, iteration in self.program.launches():
            if not _runs(kernel):
                continue
            launch, number = kernel.launch, numbers[id(kernel)]
            end = start + launch.blocks * self._block_ticks
            if end >= 1 << 62:
                raise refusal(Kind.TOO_LARGE, "This would take days to check. Check it on smaller inputs.")
            clock[Clock.KERNEL_START], clock[Clock.BLOCK_TICKS] = start, self._block_ticks
            clock[Clock.THREADS] = launch.threads * self._counts
            arrays = [clock, self.records, work_done]
            for wanted in self._arrays[number]:
                arrays.append(
                    self.shadow[wanted[0]][wanted[1]] if wanted else np.zeros(launch.threads, np.int64)
                )
            entry = self._code.entry(f"kernel{number}")
            table = [array.ctypes.data for array in arrays]
            task = Task(entry, self._launcher.control, table, keep=(self, counters, arrays))
            show_progress()
            self._launcher.launch(
                [task], iteration, 1, efforts[id(kernel)] * _SLOWDOWN, waiting=show_progress
            )
            start, finished, work_done[0] = end, finished + efforts[id(kernel)], 0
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


def _shadow_memory(buffers: Iterable[Buffer], passed: Mapping[Buffer, Array], threads: int) -> _Arrays:
    """For each buffer, its data and the shadow arrays that have a word for each of its cells."""
    cells = {b: max(b.size, 0) * (threads if b.memory is Memory.LOCAL else 1) for b in buffers}
    shadowed = {b: shadows(b) for b in cells if not b.is_read_only}
    needs = {b: cells[b] * (b.dtype.itemsize + 8 * len(words)) for b, words in shadowed.items()}
    require_buffers(needs, "Checking this schedule")
    arrays: _Arrays = {}
    for buffer, count in cells.items():
        own = arrays[buffer] = {word: np.zeros(count, np.int64) for word in shadowed.get(buffer, ())}
        own[Word.DATA] = passed[buffer] if buffer in passed else np.zeros(count, buffer.dtype.numpy)
        if buffer.updated_by is not None:
            own[Word.WRITERS][:] = 1  # a stamp from before the first kernel, when the caller wrote it
            own[Word.ELEMENTS][:] = np.arange(count) ^ NO_ELEMENT
        own[Word.THREAD_LIVES] = np.zeros(threads, np.int64)
    return arrays


def _record(buffer: Buffer, arrays: Mapping[Word, Array]) -> list[int]:
    """The words that a site of this buffer starts with."""
    words = {word: array.ctypes.data for word, array in arrays.items()} | dimensions(buffer)
    return [words.get(word, 0) for word in Word]


@dataclass(frozen=True, slots=True)
class _Witness:
    """The first time that a fault happened at a site, and how many `times` it did in all."""

    site: Site
    fault: Fault
    times: int
    stamp: int
    index: int
    element: int
    other: int


def problems(run: CheckedRun) -> tuple[Diagnostic, ...]:
    """The faults of a finished run: one of each kind for each buffer, with its earliest witness."""
    groups: dict[tuple[Kind, Buffer | None], list[_Witness]] = {}
    for fault, kind in _KINDS.items():
        for number in np.flatnonzero(run.records[:, fault]):
            site, words = run.sites[number], run.records[number, fault : fault + WITNESS_WORDS]
            groups.setdefault((kind, site.buffer), []).append(_Witness(site, fault, *words.tolist()))
    found = []
    for (kind, buffer), witnesses in groups.items():
        # What a racing thread sees depends on the order that the threads happen to run in here.
        if kind in (Kind.WRONG_ELEMENT, Kind.UNINITIALISED_READ) and (Kind.RACE, buffer) in groups:
            continue
        times = sum(witness.times for witness in witnesses)
        sentence = _sentence(run, min(witnesses, key=lambda witness: witness.stamp))
        found.append(_diagnostic(kind, sentence + f" This happened {times:,} times." * (times > 1), buffer))
    return (*found, *_never_written(run))


def _diagnostic(kind: Kind, message: str, buffer: Buffer | None) -> Diagnostic:
    return Diagnostic(kind, message, () if buffer is None or buffer.tensor is None else (buffer.tensor,))


def _never_written(run: CheckedRun) -> Iterator[Diagnostic]:
    for buffer in run.program.buffers:
        if buffer.role is not Role.OUTPUT:
            continue
        arrays = run.shadow[buffer]
        # An output with gaps in its layout has more cells than elements.
        wanted = min(buffer.size, math.prod(buffer.shape)) if buffer.shape else buffer.size
        if (missing := wanted - int(np.count_nonzero(arrays[Word.WRITERS]))) > 0:
            is_written = arrays[Word.WRITERS] != 0
            is_made = np.zeros(max(buffer.size, math.prod(buffer.shape)), bool)
            made = arrays[Word.ELEMENTS][is_written] ^ np.flatnonzero(is_written)
            is_made[made[(made >= 0) & (made < is_made.size)]] = True
            is_named = bool(buffer.shape) and NO_ELEMENT not in made
            first = _name(buffer, int(is_written.argmin()), int(is_made.argmin()) if is_named else NO_ELEMENT)
            rest = f", nor {plural(missing - 1, 'other element')} of that output" * (missing > 1)
            yield _diagnostic(Kind.UNINITIALISED_READ, f"No thread wrote {first}{rest}.", buffer)


def _name(buffer: Buffer, index: int, element: int) -> str:
    """A cell in the user's terms: by the element that it should hold, if it has one."""
    label = buffer.label or buffer.name
    if element == NO_ELEMENT:
        return f"{label} at offset {index}" if buffer.role is Role.INPUT else f"cell {index} of {label}"
    return f"{label}{unravel(element, buffer.shape)}" if buffer.shape else label


def point(number: int, extents: Sequence[int]) -> str:
    """A thread's or a block's number as (x, y, z), without the axes that are not used."""
    z, y, x = unravel(number, extents[::-1])
    return str((x, y, z) if extents[2] > 1 else (x, y) if extents[1] > 1 else x)


def _who(run: CheckedRun, site: Site, stamp: int) -> str:
    block, thread = run.whose(stamp)
    launch = site.kernel.launch
    return f"thread {point(thread, launch.block)} of block {point(block, launch.grid)}"


def _sentence(run: CheckedRun, witness: _Witness) -> str:
    site, buffer = witness.site, witness.site.buffer
    if buffer is None:
        waiting, absent = _who(run, site, witness.index), _who(run, site, witness.other)
        return f"{waiting.capitalize()} waits for the rest of its block, but {absent} takes another branch."
    did = f"{_who(run, site, witness.stamp).capitalize()} {'wrote' if site.writes else 'read'}"
    what, place = _name(buffer, witness.index, witness.element), _PLACES[buffer.memory]
    match witness.fault:
        case Fault.OUT_OF_BOUNDS if site.writes and buffer.is_read_only:
            return f"{did} {what}, which is an input."
        case Fault.OUT_OF_BOUNDS:
            where = f" at offset {witness.index}" * (witness.element != NO_ELEMENT)
            cells = f"{plural(buffer.size, 'element')} in {_MEMORIES[buffer.memory]}"
            return f"{did} {what}{where}, but it has {cells}."
        case Fault.MISALIGNED:
            start = f"offset {witness.index} is not a multiple of {site.width}"
            return f"{did} a vector of {site.width} elements starting at {what}, but {start}."
        case Fault.UNINITIALISED:
            return f"{did} {what}, but nothing has been stored in that {place}."
        case Fault.WRONG_ELEMENT:
            return f"{did} {what}, but that {place} holds {_name(buffer, witness.index, witness.other)}."
        case Fault.IN_FLIGHT if witness.other == witness.element:
            return f"{did} {what} before waiting for the asynchronous copy that writes it."
        case Fault.IN_FLIGHT:
            copy = f"an asynchronous copy of {_name(buffer, witness.index, witness.other)}"
            late = "" if site.writes else " The slot was overwritten too soon."
            return f"{did} {what} while {copy} was in flight to the same {place}.{late}"
        case Fault.UNPUBLISHED:
            copier = _who(run, site, witness.other)
            return (
                f"{did} {what}, which {copier} copied asynchronously, with no barrier after the copying "
                "thread's wait."
            )
    other_did = "wrote" if witness.fault is Fault.AFTER_WRITE or witness.other & ECHO else "read"
    same_block = run.whose(witness.stamp)[0] == run.whose(witness.other)[0]
    why = "with no barrier between them" if same_block else "and blocks do not wait for each other"
    return f"{did} {what}, and {_who(run, site, witness.other)} {other_did} the same {place}, {why}."
