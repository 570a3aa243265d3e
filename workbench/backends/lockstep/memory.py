"""Shared and global memory, with a shadow that knows who last wrote and read each cell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.lockstep.clock import SEVERAL, THREAD_MASK, Clock
from workbench.backends.lockstep.faults import Faults
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind
from workbench.lower.kernel_ir import Buffer

_SHADOWS = {
    "writers": np.int64,
    "readers": np.int64,
    "rivals": np.int64,  # a second reader, which the one in `readers` has not waited for
    "taints": np.int32,
    "owners": np.int16,  # the number of the buffer that it was written through
    "in_flight": np.bool_,
}


@dataclass(frozen=True, slots=True)
class Touch:
    """One access by several threads. Each has an offset into the buffer, and a cell of the memory."""

    line: int
    buffer: Buffer
    threads: Array
    indices: Array
    cells: Array


class Memory:
    """Cells of `unit` bytes, which several buffers may lie in. A wider element takes several in a row."""

    writers: Array
    readers: Array
    rivals: Array
    taints: Array
    owners: Array
    in_flight: Array

    def __init__(self, unit: int, clock: Clock, faults: Faults, data: Array | None = None) -> None:
        self.unit, self._clock, self._faults = unit, clock, faults
        self._bytes = np.zeros(0, np.uint8) if data is None else data.view(np.uint8)
        self._owners: dict[str, int] = {}
        require_memory(32 * self._bytes.size // unit, "Checking this")
        for name, dtype in _SHADOWS.items():
            setattr(self, name, np.zeros(self._bytes.size // unit, dtype))

    def reserve(self, cells: int) -> None:
        """Grow a memory whose size the code does not say."""
        if (more := cells - self.writers.size) > 0:
            more = -(-max(more, self.writers.size // 2) // 16) * 16
            require_memory(40 * (self.writers.size + more), "Checking this")
            self._bytes = np.pad(self._bytes, (0, more * self.unit))
            for name in _SHADOWS:
                setattr(self, name, np.pad(getattr(self, name), (0, more)))

    def read(self, touch: Touch) -> tuple[Array, Array, Array]:
        """The values, their taints, and whether each cell holds nothing of this buffer's."""
        cells, clock = touch.cells, self._clock
        writers, owner = self.writers[cells], self._owner(touch.buffer)
        if (early := np.flatnonzero(self.in_flight[cells])).size:
            why = f" before the wait for the cp.async of line {clock.line(int(writers[early[0]]))}"
            self._report(Kind.RACE, touch, early, False, why)
        self._race(touch, writers, clock.unordered(writers, touch.threads), False, "wrote")
        stamps = clock.stamps(touch.line, touch.threads)
        for part in self._parts(touch):
            earlier = self.readers[part]
            rivals = clock.unordered(earlier, touch.threads)
            self.rivals[part[rivals]] = earlier[rivals]
            self.readers[part] = stamps
            rivals = np.flatnonzero(self.readers[part] != stamps)
            self.rivals[part[rivals]] = stamps[rivals]
        values, places = self._elements(touch)
        return values[places], self.taints[cells], (writers == 0) | (self.owners[cells] != owner)

    def holder(self, cell: int) -> tuple[str, int] | None:
        """The buffer that a cell was last written through, and the line."""
        stamp = int(self.writers[cell])
        return (list(self._owners)[self.owners[cell]], self._clock.line(stamp)) if stamp else None

    def write(self, touch: Touch, data: Array, taint: Any, is_async: bool = False) -> None:
        """Threads that store the same bits in a cell do not race."""
        clock, threads = self._clock, touch.threads
        values, places = self._elements(touch)
        bits = values.view(f"u{values.itemsize}")
        before = bits[places]
        values[places] = data
        new = np.ascontiguousarray(data, values.dtype).view(bits.dtype)
        stamps, owner = clock.stamps(touch.line, threads), self._owner(touch.buffer)
        for part in self._parts(touch):
            writers = self.writers[part]
            changes = (before != new) | (writers == 0)
            if (early := np.flatnonzero(self.in_flight[part] & changes)).size:
                why = f" before the wait for the cp.async of line {clock.line(int(writers[early[0]]))}"
                self._report(Kind.RACE, touch, early, True, why)
            rivals = clock.unordered(writers, threads)
            self._race(touch, writers, rivals[changes[rivals]], True, "wrote")
            for readers in (self.readers[part], self.rivals[part]):
                late = clock.unordered(readers, threads)
                self._race(touch, readers, late[changes[late]], True, "read")
            self.writers[part] = stamps
            winners = self.writers[part]
            losers = np.flatnonzero(winners != stamps)
            is_same = bits[places[losers]] == new[losers]
            self._race(touch, winners, losers[~is_same], True, "wrote")
            self.writers[part[np.concatenate([losers[is_same], rivals[~changes[rivals]]])]] |= SEVERAL
            self.taints[part], self.owners[part], self.in_flight[part] = taint, owner, is_async

    def arrive(self, touch: Touch) -> None:
        """An asynchronous copy counts as written when its thread has waited for it."""
        stamps = self._clock.stamps(touch.line, touch.threads)
        for part in self._parts(touch):
            is_shared = self.writers[part] & THREAD_MASK == SEVERAL
            self.writers[part], self.in_flight[part] = np.where(is_shared, stamps | SEVERAL, stamps), False

    def _owner(self, buffer: Buffer) -> int:
        return self._owners.setdefault(buffer.name.partition(".")[0], len(self._owners))

    def _elements(self, touch: Touch) -> tuple[Array, Array]:
        dtype = touch.buffer.dtype
        width = dtype.itemsize // self.unit
        return self._bytes.view(dtype.numpy), touch.cells if width == 1 else touch.cells // width

    def _parts(self, touch: Touch) -> list[Array]:
        return [touch.cells + part for part in range(touch.buffer.dtype.itemsize // self.unit)]

    def _race(self, touch: Touch, stamps: Array, places: Array, writes: bool, other_did: str) -> None:
        if places.size:
            stamp = int(stamps[places[0]])
            other, line = stamp & THREAD_MASK, self._clock.line(stamp)
            is_near = self._clock.share_block(other, int(touch.threads[places[0]]))
            why = "with no barrier between them" if is_near else "with no grid sync between them"
            who = self._faults.who(other)
            self._report(
                Kind.RACE, touch, places, writes, f", and {who} {other_did} that cell on line {line}, {why}"
            )

    def _report(self, kind: Kind, touch: Touch, places: Array, writes: bool, why: str) -> None:
        thread, index = touch.threads[places[0]], touch.indices[places[0]]
        self._faults.access(kind, touch.line, touch.buffer, thread, index, writes, why, places.size)
