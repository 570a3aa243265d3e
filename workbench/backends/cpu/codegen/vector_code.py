"""A block's loops to LLVM IR: where its buffers are, and how a vector of lanes reaches them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, Expr, Var, all_of
from workbench.arith.simplify import simplify
from workbench.backends.cpu.codegen.builder import (
    CACHE_LINE,
    I64,
    MEMORY_TYPES,
    Value,
    constant,
    is_in_rows,
    load_lanes,
    store_lanes,
)
from workbench.backends.cpu.codegen.heuristics import prefetch_distances, rows_to_prefetch, unrolled_size
from workbench.backends.cpu.codegen.lane_code import LaneCode
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.lane_patterns import Pattern, pattern, varies
from workbench.backends.cpu.pipeline import block_body
from workbench.backends.cpu.queries import is_in_bounds, is_index
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Body, Buffer, Cell, For, If, Kernel, Program, Store, find_statements
from workbench.lower.queries import accesses, cells_in, variables
from workbench.lower.work_estimate import work

_STACK_BUFFER_BYTES = 1 << 12
_STACK_BYTES = 1 << 16
_REGISTERS = 32
_UNROLLED = 100  # in the units of `unrolled_size`
_ASKED = 200  # where the schedule says Unroll


class VectorCode(LaneCode):
    def __init__(self, module: Value, name: str, program: Program, kernel: Kernel, target: Target) -> None:
        super().__init__(module, name, program, kernel, target)
        self.passed: list[Buffer] = []  # what the table points at: global buffers, and each worker's own
        self._pointers: dict[Buffer, Value] = {}
        self._allocated: set[Buffer] = set()
        self._small: set[Buffer] = set()  # which LLVM keeps in registers, if their indices are constant
        self._stack_left = _STACK_BYTES
        body = block_body(kernel, target.register_lanes)
        self._prefetches = prefetch_distances(body, kernel.launch)
        self.block_work = max(work(body), 1)
        self.write_kernel(lambda _: self._iteration(kernel.launch.var(ParallelType.BIDX), body))

    def allocate(self, buffer: Buffer) -> None:
        self._allocated.add(buffer)
        self._pointer(buffer)

    def _pointer(self, buffer: Buffer) -> Value:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._reserve(buffer)
        return self._pointers[buffer]

    def _reserve(self, buffer: Buffer) -> Value:
        if buffer.memory is not Memory.GLOBAL and buffer.nbytes <= min(_STACK_BUFFER_BYTES, self._stack_left):
            self._stack_left -= buffer.nbytes
            if buffer.nbytes <= _REGISTERS * 4 * self.target.register_lanes:
                self._small.add(buffer)
            return self.b.stack(MEMORY_TYPES[buffer.dtype], buffer.size)
        self.passed.append(buffer)
        return self.parameter()

    def _at(self, buffer: Buffer, index: Value) -> Value:
        return self.b.at(self._pointer(buffer), MEMORY_TYPES[buffer.dtype], index)

    def _address(self, buffer: Buffer, index: Expr) -> Value:
        return self._at(buffer, self.value(index))

    def loop(self, loop: For) -> None:
        if loop.is_vectorized:
            return super().loop(loop)
        if not self._unrolls(loop):
            return self.repeat(loop, partial(self._iteration, loop.var, loop.body))
        for iteration in range(loop.var.extent):
            with self.scope({loop.var: I64(iteration)}):
                self.body(loop.body)
        return None

    def _iteration(self, var: Var, body: Body) -> None:
        for row, size in rows_to_prefetch(var, body).items():
            if not varies(row, self.lanes):
                self.loaded = {}
                self.b.prefetch(self._address(row.buffer, row.index), 0, size + CACHE_LINE - 1)
        self.body(body)

    def _unrolls(self, loop: For) -> bool:
        """Short loops are written out where that was asked for, or lets a buffer stay in registers."""
        used = {cell.buffer for cell, _ in accesses(loop.body) if loop.var in variables(cell.index)}
        if loop.parallel is ParallelType.UNROLL:
            is_plain = not self.at_edge and not find_statements(If, loop.body)
            return (is_plain or bool(used & self._small)) and unrolled_size(loop, self.lanes) <= _ASKED
        # A loop over the runs of threads indexes the buffers that outlive a region, but is too long to copy.
        small = self._small if self.lanes else self._small & self._allocated
        return bool(used & small) and unrolled_size(loop, self.lanes) <= _UNROLLED

    def load(self, cell: Cell) -> Value:
        if not varies(cell, self.lanes):
            return self.b.read(self._address(cell.buffer, cell.index), cell.dtype)
        if not (found := pattern(cell.index, self.lanes)):
            return self._gather(cell)
        # Lanes that take no part are loaded too, if they are in the buffer.
        fits, gather = self._fits(cell, found), partial(self._gather, cell)
        can_mask = self.target.masks_accesses(cell.dtype.itemsize) and cell.dtype is not DType.BOOL
        if fits != TRUE and can_mask and found.offsets == tuple(range(self.width)):
            return self.when(found.holds, partial(self._load_masked, cell, found), gather)
        return self.when(all_of([found.holds, fits]), partial(self._load_regular, cell, found), gather)

    def _load_masked(self, cell: Cell, found: Pattern) -> Value:
        return self.b.read_masked(self._address(cell.buffer, found.base), cell.dtype, self.mask)

    def _fits(self, cell: Cell, found: Pattern) -> Expr:
        if self.mask is None or is_in_bounds(cell):
            return TRUE
        ends = [found.base >= 0, found.base < cell.buffer.size - max(found.offsets)]
        return all_of(map(simplify, ends) if is_index(found.base) else ends)

    def _load_regular(self, cell: Cell, found: Pattern) -> Value:
        address = self._address(cell.buffer, found.base)
        if (ahead := self._prefetches.get(cell)) and max(found.offsets) < self.width:
            self.b.prefetch(address, ahead, self.width * cell.dtype.itemsize)
        return load_lanes(self.b, address, cell.dtype, found.offsets)

    def _gather(self, cell: Cell) -> Value:
        b, element = self.b, MEMORY_TYPES[cell.dtype]
        if self._is_from_data(cell) and cell.buffer.size and cell.dtype is not DType.BOOL:
            index = self.vector(cell.index)
            index = index if self.mask is None else b.select(self.mask, index, constant(index.type, 0))
            return b.gather(self._pointer(cell.buffer), cell.dtype, index, cell.buffer.size)
        slot = b.stack(element, self.width)

        def move(lane: Value, address: Value) -> None:
            b.write(b.at(slot, element, lane), cell.dtype, b.read(address, cell.dtype))

        self._each_cell(cell, move)
        return b.read(slot, cell.dtype, self.width)

    def _is_from_data(self, cell: Cell) -> bool:
        return any(varies(inner, self.lanes) for inner in cells_in(cell.index))

    def _each_cell(self, cell: Cell, turn: Callable[[Value, Value], None]) -> None:
        """Call `turn` with the number of each lane that takes part, and the address of its cell."""
        if cells_in(cell.index):
            index = self.b.spilled(self.vector(cell.index), DType.INT64)
            self.each_lane(lambda lane: turn(lane, self._at(cell.buffer, index(lane))))
        else:
            self.each_lane(lambda lane: turn(lane, self._address(cell.buffer, cell.index)))

    def store(self, statement: Store) -> None:
        cells = statement.cells
        if not self.lanes:
            values = [self.value(value) for value in statement.values]
            addresses = [self._address(cell.buffer, cell.index) for cell in cells]
            for cell, address, value in zip(cells, addresses, values, strict=True):
                self.b.write(address, cell.dtype, value)
            return
        vectors = [self.vector(value) for value in statement.values]
        # A sibling's index is read before anything is written.
        read_first = {cell: self.value(cell.index) for cell in cells[1:] if cells_in(cell.index)}
        for cell, vector in zip(cells, vectors, strict=True):
            scatter = partial(self._scatter, cell, vector)
            found = None if cell in read_first else pattern(cell.index, self.lanes)
            if found:
                self.when(found.holds, partial(self._store_regular, cell, vector, found), scatter)
            else:
                scatter()

    def _store_regular(self, cell: Cell, vector: Value, found: Pattern) -> None:
        b, mask, offsets = self.b, self.mask, found.offsets
        address = self._address(cell.buffer, found.base)
        store = partial(store_lanes, b, address, cell.dtype, offsets)
        if mask is None:
            store(vector)
        elif (
            cell.buffer.memory is not Memory.GLOBAL and is_in_bounds(cell) and len(set(offsets)) == self.width
        ):
            # No other worker has this buffer, so the other lanes' cells can be written back as they are.
            store(b.select(mask, vector, load_lanes(b, address, cell.dtype, offsets)))
        else:
            can_mask = is_in_rows(offsets) and self.target.masks_accesses(cell.dtype.itemsize)
            some = partial(store, vector, mask) if can_mask else partial(self._scatter, cell, vector)
            self.choose(b.any(b.invert(mask)), some, partial(store, vector))

    def _scatter(self, cell: Cell, vector: Value) -> None:
        value = self.b.spilled(vector, cell.dtype)
        self._each_cell(cell, lambda lane, address: self.b.write(address, cell.dtype, value(lane)))
