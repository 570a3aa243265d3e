"""Runs a kernel's statements for many threads at once. A mask says which threads a statement is for.

Running a body is a generator, which yields the syncs that its threads wait at. Both sides of a branch run
until they wait, so threads can meet from different lines.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arith.expr import TRUE, Expr
from workbench.backends.lockstep.clock import SEVERAL, THREAD_MASK
from workbench.backends.lockstep.faults import Fault
from workbench.backends.lockstep.storage import Storage
from workbench.backends.lockstep.values import Evaluator, Mask, Value, chosen, narrowed
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, refusal
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import Buffer, Cell

MOST_ITERATIONS = 1 << 20  # of a loop, times those of the loops around it
_BATCH = 1 << 15  # threads that run together where blocks do not wait for each other
_THREAD_BYTES = 2048  # a guess at what a thread's registers take here


@dataclass(slots=True, eq=False)
class _Waiting:
    sync: tir.Sync
    mask: Mask
    is_over: bool = False


_Run = Iterator[list[_Waiting]]


class Machine:
    """One launch. `arrays` has a flat array for each global buffer of known size, by the buffer's name.

    The global accesses of the `watched` block are kept in `storage.accesses`.
    """

    def __init__(
        self, kernel: tir.ThreadKernel, arrays: Mapping[str, Array], watched: int | None = None
    ) -> None:
        self.kernel, self.storage = kernel, Storage(kernel, arrays, watched)
        self._reached: set[int] = set()  # lines
        self._value = Evaluator({}, self._load)
        self._is_whole = any(isinstance(x, tir.Sync) and any(x.blocks) for x in tir.statements(kernel.body))

    def run(self) -> list[Fault]:
        launch = self.kernel.launch
        if launch.blocks * launch.threads >= THREAD_MASK:
            message = "This launch has too many threads to check. Use smaller inputs."
            raise refusal(Kind.TOO_LARGE, message, line=self.kernel.line)
        step = max(launch.blocks if self._is_whole else _BATCH // max(launch.threads, 1), 1)
        require_memory(step * launch.threads * _THREAD_BYTES, "Checking this")
        with np.errstate(all="ignore"):
            for first in range(0, launch.blocks if launch.threads else 0, step):
                self._start(range(first, min(first + step, launch.blocks)))
                for waiting in self._body(self.kernel.body, None, 1):
                    self._meet(waiting)
        return self.storage.faults.listed()

    def unreached(self) -> list[tuple[int, int]]:
        """The first and last line of each stretch of statements that no thread ran."""
        lines = sorted({x.line for x in tir.statements(self.kernel.body)})
        stretches = (list(x) for ran, x in itertools.groupby(lines, self._reached.__contains__) if not ran)
        return [(x[0], x[-1]) for x in stretches]

    def writer(self, buffer: Buffer, index: int) -> tuple[int, int | None] | None:
        """The line that last wrote a global cell, and the thread if it was only one."""
        stamp = int(self.storage.globals[buffer.name].writers[index])
        thread = stamp & THREAD_MASK
        return (self.storage.clock.line(stamp), None if thread == SEVERAL else thread) if stamp else None

    def _start(self, blocks: range) -> None:
        raise_if_cancelled()
        self.storage.start(blocks)
        launch, rest = self.kernel.launch, self.storage.threads
        for var in (*launch.thread_vars, *launch.block_vars):
            rest, index = np.divmod(rest, var.extent)
            self._value.named[var.name] = Value(index if var.extent > 1 else np.int64(0))
        self._shape = (*(launch.grid[::-1] if self._is_whole else (1, 1, len(blocks))), *launch.block[::-1])

    def _index(self, cell: Cell, mask: Mask) -> Any:
        index = self._value(cell.index, mask)
        self.storage.require_defined(index, mask, f"is in an index of {cell.buffer.label}")
        return index.data

    def _load(self, cell: Cell, mask: Mask) -> Value:
        return self.storage.load(cell.buffer, self._index(cell, mask), mask)

    def _sides(self, condition: Expr, mask: Mask) -> list[tuple[bool, Mask]]:
        """The sides that any thread takes. One that they all take has the same mask."""
        value = self._value(condition, mask)
        self.storage.require_defined(value, mask, "decides a branch")
        if not value.data.ndim:
            return [(bool(value.data), mask)]
        taken, left = narrowed(mask, value.data), narrowed(mask, ~value.data)
        if not left.any() or not taken.any():
            return [(not left.any(), mask)]
        return [(True, taken), (False, left)]

    def _body(self, body: tir.Body, mask: Mask, times: int) -> _Run:
        """`times` is how often the loops around it run the body."""
        storage = self.storage
        for statement in body:
            storage.line = statement.line
            self._reached.add(statement.line)
            match statement:
                case tir.Assign(_, cells, exprs):
                    values = [self._value(expr, mask) for expr in exprs]
                    for cell, value in zip(cells, values, strict=True):
                        storage.store(cell.buffer, self._index(cell, mask), value, mask)
                case tir.Declare(_, buffer, offset):
                    storage.declare(buffer, self._value(offset, mask), mask)
                case tir.Branch():
                    yield from self._branch(statement, mask, times)
                case tir.Loop():
                    yield from self._loop(statement, mask, times)
                case tir.Copy():
                    self._copy(statement, mask)
                case tir.Commit():
                    storage.commit(mask)
                case tir.Wait():
                    storage.wait(statement.left, mask)
                case tir.Sync():
                    waiting = _Waiting(statement, mask)
                    while not waiting.is_over:
                        yield [waiting]

    def _branch(self, branch: tir.Branch, mask: Mask, times: int) -> _Run:
        sides = self._sides(branch.condition, mask)
        runs = [self._body(branch.body if side else branch.otherwise, own, times) for side, own in sides]
        while waiting := [each for run in runs for each in next(run, ())]:
            yield waiting

    def _loop(self, loop: tir.Loop, mask: Mask, times: int) -> _Run:
        values = [self._value(x, mask) for x in (loop.start, loop.stop, loop.step)]
        for value in values:
            self.storage.require_defined(value, mask, "bounds a loop")
        start, stop, step = (value.data for value in values)
        # A step that is not positive gives infinitely many.
        counts = np.where(start < stop, np.ceil((np.float64(stop) - start) / np.maximum(step, 0)), 0)
        own = self.storage.each(counts, mask) if counts.ndim else counts
        fewest, most = own.min(), own.max()
        if most * times > MOST_ITERATIONS:
            message = (
                "This loop never ends, since its step is not positive."
                if math.isinf(most)
                else f"This loop's body runs {int(most) * times:,} times in a thread, and the limit is "
                f"{MOST_ITERATIONS:,}. Check the loop's bounds, or use smaller inputs."
            )
            raise refusal(Kind.TOO_LARGE, message, line=loop.line)
        for count in range(int(most)):
            raise_if_cancelled()
            self._value.named[loop.var.name] = Value(start + count * step)
            going = mask if count < fewest else narrowed(mask, count < counts)
            yield from self._body(loop.body, going, times * int(most))

    def _copy(self, copy: tir.Copy, mask: Mask) -> None:
        storage, target, source = self.storage, copy.target.buffer, copy.source.buffer
        for reads, own in [(True, mask)] if copy.reads == TRUE else self._sides(copy.reads, mask):
            to, values = self._index(copy.target, own), [Value(source.dtype.numpy.type(0))] * copy.width
            if reads:
                start = self._index(copy.source, own)
                storage.require_aligned(source, start, copy.width, own, False)
                values = [storage.load(source, start + lane, own) for lane in range(copy.width)]
            storage.require_aligned(target, to, copy.width, own, True)
            for lane, value in enumerate(values):
                storage.store(target, to + lane, value, own, copy.is_async)

    def _meet(self, waiting: Sequence[_Waiting]) -> None:
        """End the narrowest syncs. A wider one goes on waiting, since the others may yet come to it."""

        def reach(each: _Waiting) -> tuple[bool, bool]:
            return any(each.sync.blocks), each.sync.is_barrier

        alike: dict[object, list[_Waiting]] = {}
        for each in waiting:
            if reach(each) == min(map(reach, waiting)):
                sync, each.is_over = each.sync, True
                alike.setdefault((sync.threads, sync.blocks, sync.combine), []).append(each)
        for group in alike.values():
            self._require_all(group)
            sync = group[0].sync
            if sync.cells:
                self._combine(group)
            for each in group if sync.is_barrier else ():
                self._wait(each)

    def _wait(self, waiting: _Waiting) -> None:
        launch, sync = self.kernel.launch, waiting.sync
        present = self._present(waiting).reshape(-1, launch.threads).any(1)
        blocks = (self.storage.threads[:: launch.threads] // launch.threads)[present]
        self.storage.clock.wait(blocks)
        if any(sync.blocks):
            if not sync.all_wait:
                places = zip(np.unravel_index(blocks, launch.grid[::-1])[::-1], launch.grid, strict=True)
                blocks = blocks[np.all([x == n - 1 for x, n in itertools.compress(places, sync.blocks)], 0)]
            self.storage.clock.wait(blocks, sync.blocks)

    def _present(self, waiting: _Waiting) -> Array:
        return np.ones(self.storage.threads.size, bool) if waiting.mask is None else waiting.mask

    def _grouped(self, values: Any, threads: tir.Axes, blocks: tir.Axes) -> Array:
        """A row for each set of threads that differ only along these axes."""
        along = [at for at, is_along in enumerate((*blocks[::-1], *threads[::-1])) if is_along]
        moved = np.moveaxis(
            self.storage.each(values, None).reshape(self._shape), along, range(6 - len(along), 6)
        )
        return moved.reshape(-1, math.prod(self._shape[at] for at in along))

    def _require_all(self, group: Sequence[_Waiting]) -> None:
        if group[0].mask is None:
            return
        storage, anywhere = self.storage, np.any([each.mask for each in group], 0)
        for each in group:
            sync = each.sync
            threads = (True, True, True) if sync.is_barrier else sync.threads
            cases = [(anywhere, sync.blocks, "never reaches it")]
            cases += [(each.mask, tir.NO_AXES, "takes another branch")] * sync.is_aligned
            for present, blocks, why in cases:
                here, come = (self._grouped(x, threads, blocks) for x in (each.mask, present))
                if (rows := np.flatnonzero(here.any(1) & ~come.all(1))).size:
                    row = rows[0]
                    numbers = self._grouped(storage.threads, threads, blocks)[row]
                    first, absent = int(numbers[here[row].argmax()]), numbers[come[row].argmin()]
                    who = storage.faults.who
                    sentence = f"{who(first).capitalize()} waits in {sync.name}, but {who(absent)} {why}."
                    storage.diverged(sync.line, sentence, first)

    def _combine(self, group: Sequence[_Waiting]) -> None:
        """Fold each row in halves, and give the result to all of its threads."""
        sync, storage = group[0].sync, self.storage
        values = [Value(cell.dtype.numpy.type(0)) for cell in sync.cells]
        for each in group:
            storage.line, present = each.sync.line, self._present(each)
            own = (self._load(cell, each.mask) for cell in each.sync.cells)
            values = [chosen(present, new, old) for new, old in zip(own, values, strict=True)]

        def rows(part: Any) -> Array:
            return self._grouped(np.int32(0) if part is None else part, sync.threads, sync.blocks)

        values, places = [Value(*map(rows, value)) for value in values], rows(np.arange(storage.threads.size))
        while (count := values[0].data.shape[1]) > 1:
            half = count // 2
            for side, columns in (("a", slice(half)), ("b", slice(half, 2 * half))):
                for symbol, value in zip(tir.operands(side, sync.cells), values, strict=True):
                    self._value.named[symbol.name] = Value(*(part[:, columns] for part in value))
            folded = [self._value(expr, None) for expr in sync.combine]
            values = [
                Value(*(_joined(new, old, half) for new, old in zip(*pair, strict=True)))
                for pair in zip(folded, values, strict=True)
            ]
        for place, value in enumerate(values):
            data, taint = (np.empty(places.size, part.dtype) for part in value)
            data[places], taint[places] = value
            for each in group:
                result = Value(data, taint if taint.any() else None)
                storage.store(each.sync.cells[place].buffer, np.int64(0), result, each.mask)


def _joined(folded: Any, old: Array, half: int) -> Array:
    """The folded columns, and the odd one that was left over."""
    new = np.broadcast_to(old.dtype.type(0) if folded is None else folded, (old.shape[0], half))
    return np.concatenate([new, old[:, 2 * half :]], 1)
