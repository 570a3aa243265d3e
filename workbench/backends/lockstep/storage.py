"""Loads and stores: each thread's registers, and the bounds and alignment of every access."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.backends.lockstep.clock import Clock
from workbench.backends.lockstep.faults import Fault, Faults
from workbench.backends.lockstep.memory import Memory, Touch
from workbench.backends.lockstep.values import Mask, Value, chosen, narrowed
from workbench.backends.runtime.arrays import Array
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.tensor import Memory as Space
from workbench.lower import thread_ir as tir
from workbench.lower.device import H100
from workbench.lower.kernel_ir import Buffer, Role

_MOST_CELLS = 1 << 28  # of a global buffer whose size is not known
_MOST_GROWN = 1 << 24  # the cells of it that are kept
_ROW = 16  # bytes. The blocks' shared memories are interleaved in rows, so that they can grow together.
_UNSET = np.int32(-1)  # the taint of a register that has not been written or read


class Access(NamedTuple):
    """What the threads of the watched block read from a global buffer on one line, or wrote."""

    line: int
    buffer: Buffer
    writes: bool
    threads: Array
    indices: Array


@dataclass(slots=True)
class _Registers:
    """Only the threads of `mask` have them, so a store by all of those need keep nothing."""

    mask: Mask
    cells: dict[int, Value] = field(default_factory=dict)


class Storage:
    """All that a launch keeps. `line` is that of the present statement, and `threads` are those that run."""

    def __init__(self, kernel: tir.ThreadKernel, arrays: Mapping[str, Array], watched: int | None) -> None:
        self._launch, self._watched, self._arrays = kernel.launch, watched, arrays
        self.clock, self.faults, self.line = Clock(kernel.launch), Faults(kernel.launch), kernel.line
        self.accesses: list[Access] = []
        self.shared_cells: dict[str, int] = {}  # how far each shared buffer was written
        self.globals = {
            x.name: Memory(x.dtype.itemsize, self.clock, self.faults, arrays.get(x.name))
            for x in kernel.buffers
            if x.role is not Role.INPUT
        }
        declared = (x.buffer for x in tir.statements(kernel.body) if isinstance(x, tir.Declare))
        self._unit = min((x.dtype.itemsize for x in declared if x.memory is Space.SHARED), default=1)
        self._empty_reads: list[tuple[int, Buffer, Kind, str, Any, Any]] = []

    def start(self, blocks: range) -> None:
        count = self._launch.threads
        self.threads, self._blocks = np.arange(blocks.start * count, blocks.stop * count), blocks
        self._registers: dict[str, _Registers] = {}
        self._offsets: dict[str, int] = {}
        self._shared = Memory(self._unit, self.clock, self.faults)
        self._groups = np.zeros(self.threads.size, np.int64)  # how many each thread has committed
        self._in_flight: list[tuple[Touch, Array]] = []

    def declare(self, buffer: Buffer, offset: Value, mask: Mask) -> None:
        if buffer.memory is Space.LOCAL:
            self._registers[buffer.name] = _Registers(mask)
            return
        self.require_defined(offset, mask, f"is the address of {buffer.label}")
        offsets = self.each(offset.data, mask)
        if (start := int(offsets.min())) != offsets.max():
            message = f"{buffer.label} starts at a different address in each thread, which is not modelled."
            raise refusal(Kind.NOT_MODELLED, message, line=self.line)
        if start < 0 or start % buffer.dtype.itemsize:
            kind, why = (
                (Kind.OUT_OF_BOUNDS, "before its start")
                if start < 0
                else (Kind.MISALIGNED, f"not a multiple of {buffer.dtype.itemsize}")
            )
            sentence = f"{buffer.label} starts at byte {start} of shared memory, which is {why}."
            self.faults.add(Fault(kind, self.line, sentence, buffer))
        self._offsets[buffer.name] = max(start, 0)

    def each(self, data: Any, mask: Mask) -> Array:
        """A value for each thread of the mask."""
        full: Array = data if data.ndim else np.full(self.threads.size, data)
        return full if mask is None else full[mask]

    def require_defined(self, value: Value, mask: Mask, use: str) -> None:
        """Report the read of nothing that a value comes from, now that it matters."""
        if value.taint is None or not (places := np.flatnonzero(taints := self.each(value.taint, mask))).size:
            return
        line, buffer, kind, why, threads, indices = self._empty_reads[taints[places[0]] - 1]
        at = int(np.argmax(threads == self.each(self.threads, mask)[places[0]]))
        why = f", but {why}. On line {self.line} that value {use}"
        self.faults.access(kind, line, buffer, threads[at], indices[at], False, why, places.size)

    def require_aligned(self, buffer: Buffer, index: Any, width: int, mask: Mask, writes: bool) -> None:
        start = self._offsets.get(buffer.name, 0) // buffer.dtype.itemsize
        if np.any(rest := (index + start) % width):
            why = f" as the start of a vector of {width}, but that address is not a multiple of {width}"
            self._report(
                Kind.MISALIGNED, buffer, index, narrowed(mask, self.each(rest != 0, None)), writes, why
            )

    def load(self, buffer: Buffer, index: Any, mask: Mask) -> Value:
        mask, zero = self._in_bounds(buffer, index, mask, False), buffer.dtype.numpy.type(0)
        if buffer.memory is Space.LOCAL:
            if not index.ndim:
                return self._register(buffer, int(index), mask)
            value = Value(zero)
            for place in np.unique(self.each(index, mask)):
                is_here = index == place
                value = chosen(is_here, self._register(buffer, int(place), narrowed(mask, is_here)), value)
            return value
        if mask is not None and not mask.any():
            return Value(zero)
        memory, touch = self._touch(buffer, index, mask, False)
        if memory is None:
            return Value(self._spread(self._arrays[buffer.name][touch.indices], mask))
        data, taints, is_empty = memory.read(touch)
        if is_empty.any():
            kind, why = Kind.UNINITIALISED_READ, "nothing has been stored there"
            if holder := memory.holder(touch.cells[is_empty.argmax()]):
                kind, why = Kind.WRONG_ELEMENT, f"line {holder[1]} has put {holder[0]} in that memory"
            taints[is_empty] = self._taint(
                buffer, kind, why, touch.threads[is_empty], touch.indices[is_empty]
            )
        return Value(self._spread(data, mask), self._spread(taints, mask) if taints.any() else None)

    def store(self, buffer: Buffer, index: Any, value: Value, mask: Mask, is_async: bool = False) -> None:
        if buffer.role is Role.INPUT:
            return self._report(Kind.OUT_OF_BOUNDS, buffer, index, mask, True, ", which is an input")
        mask = self._in_bounds(buffer, index, mask, True)
        if buffer.memory is Space.LOCAL:
            registers, unset = self._registers[buffer.name], Value(buffer.dtype.numpy.type(0), _UNSET)
            for place in np.unique(self.each(index, mask)).tolist() if index.ndim else [int(index)]:
                here = narrowed(mask, index == place) if index.ndim else mask
                is_whole = here is None or here is registers.mask
                registers.cells[place] = (
                    value if is_whole else chosen(here, value, registers.cells.get(place, unset))
                )
        elif mask is None or mask.any():
            if buffer.role is Role.OUTPUT:
                self.require_defined(value, mask, f"is stored in {buffer.label}")
            memory, touch = self._touch(buffer, index, mask, True)
            assert memory
            is_kept = value.taint is not None and buffer.role is not Role.OUTPUT
            memory.write(
                touch, self.each(value.data, mask), self.each(value.taint, mask) if is_kept else 0, is_async
            )
            if is_async:
                self._in_flight.append((touch, self.each(self._groups, mask)))
        return None

    def commit(self, mask: Mask) -> None:
        self._groups = self._groups + (1 if mask is None else mask)

    def wait(self, left: int | None, mask: Mask) -> None:
        flying, self._in_flight = self._in_flight, []
        for touch, groups in flying:
            own = touch.threads - self.threads[0]
            arrives = np.ones(own.size, bool) if left is None else groups < self._groups[own] - left
            arrives = arrives if mask is None else arrives & mask[own]
            done, rest = (
                replace(touch, threads=touch.threads[x], indices=touch.indices[x], cells=touch.cells[x])
                for x in (arrives, ~arrives)
            )
            self._shared.arrive(done)
            if rest.threads.size:
                self._in_flight.append((rest, groups[~arrives]))

    def _register(self, buffer: Buffer, place: int, mask: Mask) -> Value:
        value = self._registers[buffer.name].cells.get(place) or Value(buffer.dtype.numpy.type(0), _UNSET)
        if value.taint is None:
            return value
        if not self.each(value.taint, mask).any():
            return Value(value.data)
        if not np.any(is_unset := value.taint == _UNSET):
            return value
        first = self.each(self.threads, narrowed(mask, self.each(is_unset, None)))[:1]
        why = "nothing has been stored in that register"
        taint = (
            self._taint(buffer, Kind.UNINITIALISED_READ, why, first, [place]) if first.size else np.int32(0)
        )
        return Value(value.data, np.where(is_unset, taint, value.taint))

    def _taint(self, buffer: Buffer, kind: Kind, why: str, threads: Array, indices: Any) -> Any:
        self._empty_reads.append(
            (self.line, buffer, kind, why, threads[:1024].copy(), np.array(indices[:1024]))
        )
        return np.int32(len(self._empty_reads))

    def _spread(self, values: Array, mask: Mask) -> Array:
        if mask is None:
            return values
        full = np.zeros(self.threads.size, values.dtype)
        full[mask] = values
        return full

    def _in_bounds(self, buffer: Buffer, index: Any, mask: Mask, writes: bool) -> Mask:
        """The threads of the mask whose access is in bounds. The others are reported."""
        size = buffer.size
        if size == tir.UNKNOWN_SIZE:
            room = H100.shared_bytes_on_request - self._offsets.get(buffer.name, 0)
            size = room // buffer.dtype.itemsize if buffer.memory is Space.SHARED else _MOST_CELLS
        if 0 <= index < size if not index.ndim else index.min() >= 0 and index.max() < size:
            return mask
        is_inside = self.each((index >= 0) & (index < size), None)
        if not (outside := narrowed(mask, ~is_inside)).any():
            return mask
        why = (
            f", but it has {plural(size, 'element')}" if buffer.size >= 0 else ", which is outside its memory"
        )
        self._report(Kind.OUT_OF_BOUNDS, buffer, index, outside, writes, why)
        return narrowed(mask, is_inside)

    def _touch(self, buffer: Buffer, index: Any, mask: Mask, writes: bool) -> tuple[Memory | None, Touch]:
        threads, indices = self.each(self.threads, mask), self.each(index, mask)
        memory, cells = self.globals.get(buffer.name), indices
        if buffer.memory is Space.SHARED:
            memory, blocks = self._shared, threads // self._launch.threads - self._blocks.start
            row, within = np.divmod(self._offsets[buffer.name] + indices * buffer.dtype.itemsize, _ROW)
            cells = ((row * len(self._blocks) + blocks) * _ROW + within) // self._unit
            if writes:
                most = max(self.shared_cells.get(buffer.label, 0), int(indices.max()) + 1)
                self.shared_cells[buffer.label] = most
        elif self._watched is not None and (own := threads // self._launch.threads == self._watched).any():
            self.accesses.append(Access(self.line, buffer, writes, threads[own], indices[own]))
        if memory and buffer.size == tir.UNKNOWN_SIZE:
            if buffer.memory is Space.GLOBAL and (last := int(indices.max())) >= _MOST_GROWN:
                message = (
                    f"The kernel accesses {buffer.label}[{last}], but a buffer whose size is not given can "
                    f"have at most {_MOST_GROWN:,} elements. Check the index, or give the buffer's shape."
                )
                raise refusal(Kind.TOO_LARGE, message, line=self.line)
            memory.reserve(int(cells.max()) + _ROW)
        return memory, Touch(self.line, buffer, threads, indices, cells)

    def _report(self, kind: Kind, buffer: Buffer, index: Any, mask: Mask, writes: bool, why: str) -> None:
        if (threads := self.each(self.threads, mask)).size:
            first = self.each(index, mask)[0]
            self.faults.access(kind, self.line, buffer, threads[0], first, writes, why, threads.size)

    def diverged(self, line: int, sentence: str, thread: int) -> None:
        self.faults.add(Fault(Kind.DIVERGENT_BARRIER, line, sentence, thread=thread))
