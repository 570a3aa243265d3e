"""Instrumented code: a kernel that runs its threads in turn, and leaves every access to `runtime.ll`.

The enums here lay out the words that Python, the kernels and the runtime share. Each access gets a stamp
that grows with time: the block's serial number in the run, then the number of syncs that the block has
passed, then the thread. Comparing a cell's stamps with those at which the kernel, the block and the last
barrier began tells whether two accesses are ordered.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache, partial
from importlib.resources import files
from string import Template

from llvmlite import binding, ir

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Symbol, cast
from workbench.backends.cpu.codegen.builder import I8, I64, MEMORY_TYPES, POINTER, REGISTER_TYPES, Type, Value
from workbench.backends.cpu.codegen.scalar_code import ScalarCode
from workbench.backends.cpu.jit import MachineCode, Target, host
from workbench.backends.cpu.launch import BRIEF
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import cells_in, synchronises, work

THREAD_MASK = (1 << 20) - 1
ECHO = 1 << 20  # in a stamp: a write of what the cell already held
TICK = 1 << 21  # what a sync adds to a stamp
NO_ELEMENT = -(1 << 63)
SAMPLED_BLOCKS, SAMPLED_ITERATIONS = 8, 16
WITNESS_WORDS = 5  # how many times; then the first time's stamp, index, element, and other stamp or element

_lock = threading.Lock()


def ticks(body: kir.Body) -> int:
    """The most times that the clock advances while one block runs this."""
    total = 0
    for statement in filter(synchronises, body):
        if isinstance(statement, kir.For):
            total += 2 + statement.var.extent * ticks(statement.body)
        elif isinstance(statement, kir.If):
            total += 2 + ticks(statement.body) + ticks(statement.otherwise)
        else:
            total += 1
    return total


class Clock(IntEnum):
    """The words of the clock, which all sites share."""

    NOW = 0
    THREAD = auto()  # the one that is running, which is also in the low bits of NOW
    KERNEL_START = auto()
    BLOCK_START = auto()
    BARRIER = auto()
    REGION_START = auto()  # the last barrier or AllReduce, or either end of a loop or branch that holds one
    BLOCK_TICKS = auto()  # from one block's start to the next one's
    THREADS = auto()  # in a block; 0 unless this is a counting run
    FIRST_THREAD = auto()  # the number in the grid of the block's first
    SAMPLE = auto()  # the block's place among the sampled ones, or -1
    QUEUES = auto()  # the address of the words of `Queue`, for each thread


class Queue(IntEnum):
    """The words that count one thread's groups of asynchronous copies, from the start of the run."""

    COMMITTED = 0
    LANDED = auto()  # those that it has waited for
    PUBLISHED = auto()  # those that had landed at the last barrier before its last wait
    WAITED_AT = auto()  # the stamp of that wait


class Word(IntEnum):
    """The words of a site's record. An array is given by its address, or by 0 if the site has none."""

    CLOCK = 0
    RECORD = auto()  # the record's own address, for a copy of these words to count and report faults in
    DATA = auto()
    SIZE = auto()
    ITEMSIZE = auto()
    THREAD_STRIDE = auto()
    # The shadow: arrays with a word for each cell.
    ELEMENTS = auto()  # in global memory, xor the cell's own index
    LIVES = auto()
    WRITERS = auto()
    READERS = auto()
    RIVALS = auto()
    GROUPS = auto()  # of the asynchronous copy that wrote the cell: its group's number from 1, and its thread
    THREAD_LIVES = auto()  # a word for each thread
    # For counting.
    EXECUTED = auto()
    COMPUTED = auto()
    BUSY = auto()  # a byte for each thread of the grid
    LEADS = auto()  # for each thread, whether its stores count as computing an element
    MADE = auto()  # a byte for each element
    MADE_SIZE = auto()
    TRACE = auto()  # one more than the index, by sampled block, iteration and thread


class Fault(IntEnum):
    """The kinds of fault. Each value is the place of that fault's witness in a site's record."""

    OUT_OF_BOUNDS = len(Word)
    UNINITIALISED = OUT_OF_BOUNDS + WITNESS_WORDS
    WRONG_ELEMENT = UNINITIALISED + WITNESS_WORDS
    AFTER_WRITE = WRONG_ELEMENT + WITNESS_WORDS
    AFTER_READ = AFTER_WRITE + WITNESS_WORDS
    MISALIGNED = AFTER_READ + WITNESS_WORDS
    DIVERGENT = MISALIGNED + WITNESS_WORDS
    IN_FLIGHT = DIVERGENT + WITNESS_WORDS
    UNPUBLISHED = IN_FLIGHT + WITNESS_WORDS


SITE_WORDS = max(Fault) + WITNESS_WORDS
_SHADOWS = {
    Memory.LOCAL: (Word.ELEMENTS, Word.LIVES),
    Memory.SHARED: (Word.ELEMENTS, Word.LIVES, Word.WRITERS, Word.READERS, Word.RIVALS, Word.GROUPS),
    Memory.GLOBAL: (Word.ELEMENTS, Word.WRITERS, Word.READERS, Word.RIVALS),
}


def shadows(buffer: kir.Buffer) -> tuple[Word, ...]:
    """The buffer's arrays that have a word for each cell."""
    return () if buffer.is_read_only else _SHADOWS[buffer.memory]


def dimensions(buffer: kir.Buffer) -> dict[Word, int]:
    """The words of a buffer's sites that are known before the run."""
    size = max(buffer.size, 0)
    stride = size if buffer.memory is Memory.LOCAL else 0
    return {Word.SIZE: size, Word.ITEMSIZE: buffer.dtype.itemsize, Word.THREAD_STRIDE: stride}


@cache
def linked(function: str) -> str:
    """The name under which a kernel can call one of the runtime's functions."""
    symbol = f"workbench_checker_{function}"
    with _lock:  # a second copy of the runtime would be freed while code still calls it
        binding.add_symbol(symbol, _runtime().address(function))
    return symbol


@cache
def _runtime() -> MachineCode:
    return MachineCode(runtime_source("external", can_count=True), host(), optimise=True)


def runtime_source(linkage: str, can_count: bool) -> str:
    """The runtime's LLVM IR. The functions that kernels call get this linkage."""
    words = {word.name.lower(): int(word) for words in (Clock, Queue, Word, Fault) for word in words}
    words |= {"thread_mask": THREAD_MASK, "echo": ECHO, "no_element": NO_ELEMENT}
    words |= {"thread_bits": THREAD_MASK.bit_length(), "queue_words": len(Queue)}
    words |= {"sampled_blocks": SAMPLED_BLOCKS, "sampled_iterations": SAMPLED_ITERATIONS}
    texts = (files(__package__).joinpath(name).read_text() for name in ("runtime.ll", "asynchronous.ll"))
    return Template("".join(texts)).substitute(words, linkage=linkage, can_count=int(can_count))


def block_work(kernel: kir.Kernel) -> int:
    """About how many statements a block runs, which is the unit of a run's progress."""
    return kernel.launch.threads * max(work(kernel.body), 1)


@dataclass(frozen=True, slots=True)
class Site:
    """A place in a kernel that the runtime keeps a record for. A branch around a sync has no buffer."""

    kernel: kir.Kernel
    buffer: kir.Buffer | None
    writes: bool = False
    width: int = 1  # of the vector that it is part of
    updates: bool = False  # it adds to what the cell holds, rather than starting an element
    names_element: bool = False

    @property
    def accessible(self) -> kir.Buffer | None:
        """A write to an input finds no buffer, so it is reported as out of bounds and changes nothing."""
        return None if self.buffer and self.writes and self.buffer.is_read_only else self.buffer


class CheckedCode(ScalarCode):
    """Generates one instrumented kernel, and appends a site to `sites` for each access.

    The kernel takes the clock, the sites' records, a word for its progress, and what `write` lists.
    """

    def __init__(
        self,
        module: Value,
        name: str,
        program: kir.Program,
        kernel: kir.Kernel,
        target: Target,
        sites: list[Site],
    ) -> None:
        super().__init__(module, name, program, kernel, target)
        self.thread_work = kernel.launch.threads
        self._arrays: list[tuple[kir.Buffer, Word] | None] = []
        self._sites = sites
        self._clock, self._records, self._work_done = self.parameter(), self.parameter(), self.parameter()
        self._active: Value = None  # a byte for each thread, inside a branch that holds a sync
        self._in_thread = False
        self._iteration = I64(0)  # the number of this iteration of all the loops around it
        self._width, self._is_asynchronous = 1, False
        copies = kir.find_statements(kir.VectorCopy, kernel.body)
        self._awaited = {copy.target.buffer for copy in copies if copy.is_asynchronous}

    def write(self) -> list[tuple[kir.Buffer, Word] | None]:
        """Write the kernel, and give the arrays that it takes after the first three.

        Each is an array of a buffer, or None for a staging array with a word for each thread.
        """
        self.write_kernel(self._block)
        return self._arrays

    def _block(self, number: Value) -> None:
        b, launch = self.b, self.kernel.launch
        start = b.add(self._time(Clock.KERNEL_START), b.mul(number, self._time(Clock.BLOCK_TICKS)))
        self._set_time(start, Clock.BLOCK_START, Clock.BARRIER, Clock.REGION_START)
        self._set_time(b.mul(number, I64(launch.threads)), Clock.FIRST_THREAD)
        every = I64(-(-launch.blocks // SAMPLED_BLOCKS))
        is_sampled = b.compare("==", b.urem(number, every), 0)
        self._set_time(b.select(is_sampled, b.udiv(number, every), I64(-1)), Clock.SAMPLE)
        self.body(self.kernel.body)
        done = b.mul(b.add(number, 1), I64(block_work(self.kernel)))
        b.atomic_rmw("xchg", self._work_done, done, "monotonic")

    def _time(self, word: Clock) -> Value:
        return self.b.read(self.b.at(self._clock, I64, int(word)), DType.INT64)

    def _set_time(self, value: Value, *words: Clock) -> None:
        for word in words:
            self.b.store(value, self.b.at(self._clock, I64, int(word)))

    def _runtime(self, name: str, site: Site, *args: Value) -> Value:
        record = self.b.at(self._records, I64, len(self._sites) * SITE_WORDS)
        self._sites.append(site)
        return self._call(name, I64 if name == "read" else ir.VoidType(), site, record, *args)

    def _call(self, name: str, result: Type, site: Site, record: Value, *args: Value) -> Value:
        return self.b.call(
            self.b.declared(linked(name), result, [POINTER, *[I64] * len(args)]), [record, *args]
        )

    def _staging_array(self) -> Value:
        self._arrays.append(None)
        return self.parameter()

    @contextmanager
    def _each_thread(self) -> Iterator[Value]:
        b, launch, start = self.b, self.kernel.launch, self._time(Clock.REGION_START)
        with b.loop(launch.threads) as thread, self.scope(self.unravel(thread, launch.thread_vars)):
            self._set_time(b.add(start, thread), Clock.NOW)
            self._set_time(thread, Clock.THREAD)
            self._in_thread, self.loaded = True, {}
            is_active = self._active and b.read(b.at(self._active, I8, thread), DType.BOOL)
            with b.if_then(is_active) if is_active else nullcontext():
                yield thread
            self._in_thread = False

    def body(self, body: kir.Body) -> None:
        """Each thread in turn runs a stretch that has no sync. All of them run any other together."""
        if self._in_thread:
            return super().body(body)
        for is_together, statements in itertools.groupby(body, synchronises):
            if is_together:
                for statement in statements:
                    self._together(statement)
            else:
                with self._each_thread():
                    super().body(tuple(statements))
        return None

    def _together(self, statement: kir.Statement) -> None:
        match statement:
            case kir.Barrier():
                self._tick(Clock.BARRIER)
            case kir.AllReduce():
                self._all_reduce(statement)
            case kir.If() | kir.For():
                self._tick()
                if isinstance(statement, kir.If):
                    self._branch(statement)
                else:
                    self.loop(statement)
                self._tick()

    def _tick(self, *others: Clock) -> None:
        self._set_time(self.b.add(self._time(Clock.REGION_START), I64(TICK)), Clock.REGION_START, *others)

    def _branch(self, branch: kir.If) -> None:
        """Each side runs for the threads that take it, which should be all of them or none."""
        b = self.b
        masks, takers = [self._staging_array() for _ in range(2)], b.stack(I64, 2)
        with b.loop(self.kernel.launch.threads) as thread:
            for side, mask in enumerate(masks):
                b.store(I8(0), b.at(mask, I8, thread))
                b.store(I64(-1), b.at(takers, I64, side))
        with self._each_thread() as thread:
            taken = self.value(branch.condition)
            b.store(I8(1), b.at(b.select(taken, *masks), I8, thread))
            b.store(self._time(Clock.NOW), b.at(takers, I64, b.zext(b.invert(taken), I64)))
        stamps = [b.read(b.at(takers, I64, side), DType.INT64) for side in range(2)]
        is_taken = [b.compare(">=", stamp, 0) for stamp in stamps]
        waiting, absent = stamps if any(map(synchronises, branch.body)) else reversed(stamps)
        report = partial(self._runtime, "report", Site(self.kernel, None), I64(int(Fault.DIVERGENT)))
        b.when(b.and_(*is_taken), lambda: report(waiting, I64(NO_ELEMENT), absent))
        for mask, runs, body in zip(masks, is_taken, (branch.body, branch.otherwise), strict=True):
            with self.setting(_active=mask):
                b.when(runs, self.scope()(partial(self.body, body)))

    def _all_reduce(self, reduce: kir.AllReduce) -> None:
        """Each group's total gathers at the place of its first thread."""
        b, cells, launch = self.b, reduce.cells, self.kernel.launch
        arrays = [self._staging_array() for _ in cells]
        totals = [Symbol(f"total.{n}", cell.dtype.arithmetic) for n, cell in enumerate(cells)]
        x, y, z = (launch.var(axis) * int(axis not in reduce.over) for axis in kir.THREAD_TYPES)
        group = (z * launch.block[1] + y) * launch.block[0] + x

        def fetch() -> None:
            for total, array in zip(totals, arrays, strict=True):
                self.known[total] = b.read(b.at(array, I64, self.value(group)), total.dtype)

        def keep(values: tuple[Expr, ...]) -> None:
            for value, array in zip(values, arrays, strict=True):
                b.write(b.at(array, I64, self.value(group)), value.dtype, self.value(value))

        with self._each_thread():
            keep(reduce.reducer.identity([total.dtype for total in totals]))
        with self._each_thread():
            fetch()
            keep(reduce.reducer.combine(totals, [cast(cell, cell.dtype.arithmetic) for cell in cells]))
        self._tick()
        with self._each_thread():
            fetch()
            values = [self.value(cast(total, cell.dtype)) for total, cell in zip(totals, cells, strict=True)]
            for cell, value in zip(cells, values, strict=True):
                self._write(cell, self._position(cell), value, updates=True)

    def statement(self, statement: kir.Statement) -> None:
        match statement:
            case kir.VectorCopy():
                with self.setting(_width=statement.width, _is_asynchronous=statement.is_asynchronous):
                    self._copy(statement)
            case kir.AsyncCommit():
                self._runtime("commit", Site(self.kernel, None))
            case kir.AsyncWait(pending):
                self._runtime("wait", Site(self.kernel, None), I64(pending))
            case _:
                super().statement(statement)

    def _copy(self, copy: kir.VectorCopy) -> None:
        for cell in (copy.source, copy.target):
            if cell.buffer.memory is not Memory.LOCAL:
                with self.scope({copy.lane: I64(0)}):
                    self._check_alignment(cell, writes=cell is copy.target)
        super().loop(copy.as_loop())  # all its lanes are one iteration, and one request

    def _check_alignment(self, cell: kir.Cell, writes: bool) -> None:
        index, element = self._position(cell)
        site, fault = Site(self.kernel, cell.buffer, writes, self._width), I64(int(Fault.MISALIGNED))
        is_misaligned = self.b.compare("!=", self.b.srem(index, I64(self._width)), 0)
        self.b.when(is_misaligned, partial(self._runtime, "report", site, fault, index, element, I64(0)))

    def loop(self, loop: kir.For) -> None:
        first = self.b.mul(self._iteration, I64(loop.var.extent))

        def iteration() -> None:
            with self.setting(_iteration=self.b.add(first, self.value(loop.var))):
                self.body(loop.body)
            if work(loop.body) * self.thread_work <= BRIEF < work((loop,)) * self.thread_work:
                # The innermost long loop tells of progress, since a kernel may have only one block.
                done = work(loop.body) * (1 if self._in_thread else self.thread_work)
                self.b.atomic_rmw("add", self._work_done, I64(done), "monotonic")

        self.repeat(loop, iteration)

    def allocate(self, buffer: kir.Buffer) -> None:
        if buffer.memory is not Memory.GLOBAL:
            self._runtime("allocate", Site(self.kernel, buffer))

    def _position(self, cell: kir.Cell) -> tuple[Value, Value]:
        element = I64(NO_ELEMENT) if cell.element is None else self.value(cast(cell.element, DType.INT64))
        return self.value(cast(cell.index, DType.INT64)), element

    def load(self, cell: kir.Cell) -> Value:
        b, site = self.b, Site(self.kernel, cell.buffer, width=self._width)
        if cell.buffer in self._awaited:
            self._runtime("check_landed", site, *self._position(cell))
        bits = self._runtime("read", site, *self._position(cell), self._iteration)
        if cell.dtype is DType.BOOL:
            return b.compare("!=", bits, 0)
        return b.bitcast(b.trunc(bits, ir.IntType(8 * cell.dtype.itemsize)), MEMORY_TYPES[cell.dtype])

    def store(self, statement: kir.Store) -> None:
        values = [self.value(value) for value in statement.values]
        positions = [self._position(cell) for cell in statement.cells]
        updates = any(cell in cells_in(value) for cell in statement.cells for value in statement.values)
        for cell, position, value in zip(statement.cells, positions, values, strict=True):
            self._write(cell, position, value, updates)

    def _write(self, cell: kir.Cell, position: tuple[Value, Value], value: Value, updates: bool) -> None:
        if not isinstance(REGISTER_TYPES[cell.dtype], ir.IntType):
            value = self.b.bitcast(value, ir.IntType(8 * cell.dtype.itemsize))
        site = Site(self.kernel, cell.buffer, True, self._width, updates, cell.element is not None)
        if cell.buffer in self._awaited:
            self._runtime(
                "issue", Site(self.kernel, cell.buffer, True), *position, I64(int(self._is_asynchronous))
            )
        self._runtime("write", site, *position, self._iteration, self.b.zext(value, I64))
