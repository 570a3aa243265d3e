"""A block's loops to LLVM IR, with the iterations of each Vectorize loop as the lanes of vectors.

Whatever cannot be done for all lanes at once (a ragged edge, a gather) is done in a scalar loop over them.
That needs no masked accesses, which most processors lack for some types and run slowly for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from llvmlite import ir

from workbench.backends.cpu.blocks import block_body
from workbench.backends.cpu.builder import I64, MEMORY_TYPES, Value, lane_count
from workbench.backends.cpu.edges import interior, is_idle
from workbench.backends.cpu.facts import accesses, cells_in, is_index, variables, work
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.patterns import (
    Lanes,
    Pattern,
    in_all_lanes,
    in_no_lane,
    lane_values,
    pattern,
    varies,
)
from workbench.backends.cpu.prefetching import prefetch_distances
from workbench.backends.cpu.scalar_code import ScalarCode
from workbench.backends.cpu.shuffles import load_lanes, store_lanes
from workbench.ir.axes import ParallelType
from workbench.ir.scalars import FALSE, TRUE, Expr, Var, call
from workbench.ir.simplify import bounds
from workbench.ir.tensors import Memory
from workbench.lower.kernel import Body, Buffer, Cell, For, If, Kernel, Program, Require, Statement, Store

_STACK_BUFFER_BYTES = 1 << 12
_STACK_BYTES = 1 << 16
_UNROLLED_STORES = 32


class VectorCode(ScalarCode):
    def __init__(self, module: Value, name: str, program: Program, kernel: Kernel, target: Target) -> None:
        super().__init__(module, name, program, kernel, target)
        self.passed: list[Buffer] = []  # what the table points at: global buffers, and each worker's own
        self._lanes: Lanes = ()
        self._at_edge = False  # inside a scalar loop over lanes
        self._pointers: dict[Buffer, Value] = {}
        self._slots: dict[tuple[Buffer, bool], Value] = {}
        self._on_stack: set[Buffer] = set()  # which LLVM keeps in registers, if their indices are constant
        self._stack_left = _STACK_BYTES
        body = block_body(kernel, target.register_lanes)
        self._prefetches = prefetch_distances(body, kernel.launch)
        self.block_work = max(work(body), 1)
        self.write_kernel(lambda _: self.body(body))

    def allocate(self, buffer: Buffer) -> None:
        # Edges index by lane, which keeps a buffer out of registers, so they get a buffer of their own.
        key = buffer, self._at_edge
        if key not in self._slots:
            self._slots[key] = self._reserve(buffer)
        self._pointers[buffer] = self._slots[key]

    def _reserve(self, buffer: Buffer) -> Value:
        if buffer.memory is not Memory.GLOBAL and buffer.nbytes <= min(_STACK_BUFFER_BYTES, self._stack_left):
            self._stack_left -= buffer.nbytes
            self._on_stack.add(buffer)
            return self.b.stack(MEMORY_TYPES[buffer.dtype], buffer.size)
        self.passed.append(buffer)
        return self.parameter()

    def _address(self, buffer: Buffer, index: Expr) -> Value:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._reserve(buffer)
        return self.b.at(self._pointers[buffer], MEMORY_TYPES[buffer.dtype], self.value(index))

    @property
    def _width(self) -> int:
        return math.prod(lane.extent for lane in self._lanes)

    @contextmanager
    def _with_lanes(self, lanes: Lanes) -> Iterator[None]:
        outside = self._lanes
        with self.scope():
            self.known = {expr: value for expr, value in self.known.items() if not lane_count(value)}
            self._lanes, self.loaded = lanes, {}
            yield
        self._lanes = outside

    @contextmanager
    def _each_lane(self) -> Iterator[Value]:
        """A scalar loop over the lanes, which gives the number of each."""
        lanes, was_at_edge, number = self._lanes, self._at_edge, I64(0)
        self._at_edge = True
        with self._with_lanes(()), ExitStack() as loops:
            for lane in lanes:
                self.known[lane] = loops.enter_context(self.b.loop(lane.extent))
                number = self.b.add(self.b.mul(number, I64(lane.extent)), self.known[lane])
            yield number
        self._at_edge = was_at_edge

    def _if(self, test: Expr, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        if test in (TRUE, FALSE):
            return then() if test == TRUE else otherwise()
        return self.choose(self.value(test), then, otherwise)

    def _by_agreement(
        self, condition: Expr, all_: Callable[[], Value], none: Callable[[], Value], some: Callable[[], Value]
    ) -> Value:
        """Branch three ways, on how many lanes the condition holds in."""
        everywhere = in_all_lanes(condition, self._lanes) if is_index(condition) else None
        if everywhere is not None:
            return self._if(
                everywhere, all_, partial(self._if, in_no_lane(condition, self._lanes), none, some)
            )
        bits = self.b.bitcast(self._vector(condition), ir.IntType(self._width))
        not_all = partial(self.choose, self.b.compare("==", bits, 0), none, some)
        return self.choose(self.b.compare("==", bits, -1), all_, not_all)

    def body(self, body: Body) -> None:
        if not self._lanes:
            return super().body(body)
        inside = interior(body, self._lanes)
        edge = partial(self._if, is_idle(body, self._lanes), lambda: None, partial(self._lane_by_lane, body))
        self._if(inside.test, partial(super().body, inside.body), edge)
        return None

    def _lane_by_lane(self, body: Body) -> None:
        with self._each_lane():
            self.body(body)

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, If | Require) or not varies(statement.condition, self._lanes):
            return super().statement(statement)
        sides = (statement.body, statement.otherwise) if isinstance(statement, If) else ((), None)
        singly = partial(self._lane_by_lane, (statement,))
        all_, none = (singly if side is None else partial(self.body, side) for side in sides)
        self._by_agreement(statement.condition, all_, none, singly)
        return None

    def loop(self, loop: For) -> None:
        if self._at_edge:
            super().loop(loop)
        elif loop.parallel is ParallelType.VECTORIZE:
            with self._with_lanes((*self._lanes, loop.var)):
                self.body(loop.body)
        elif self._unrolls(loop):
            for iteration in range(loop.var.extent):
                with self.scope({loop.var: I64(iteration)}):
                    self.body(loop.body)
        else:
            super().loop(loop)

    def _unrolls(self, loop: For) -> bool:
        """Short loops are written out where that was asked for, or lets a buffer stay in registers."""
        if _unrolled_size((loop,)) > _UNROLLED_STORES:
            return False
        # A loop over the runs of threads indexes the buffers that outlive a region, but is too long to copy.
        small = self._on_stack if self._lanes else self._on_stack & {buffer for buffer, _ in self._slots}
        return loop.parallel is ParallelType.UNROLL or any(
            cell.buffer in small and loop.var in variables(cell.index) for cell, _ in accesses(loop.body)
        )

    def store(self, statement: Store) -> None:
        cells = statement.cells
        if not self._lanes:
            values = [self.value(value) for value in statement.values]
            addresses = [self._address(cell.buffer, cell.index) for cell in cells]
            for cell, address, value in zip(cells, addresses, values, strict=True):
                self.b.write(address, cell.dtype, value)
        elif len(cells) > 1 and any(cells_in(cell.index) for cell in cells):
            self._lane_by_lane((statement,))
        else:
            for cell, vector in zip(cells, [self._vector(value) for value in statement.values], strict=True):
                regular = partial(self._store_regular, cell, vector)
                self._by_pattern(cell, regular, partial(self._scatter, cell, vector))

    def _store_regular(self, cell: Cell, vector: Value, found: Pattern) -> None:
        store_lanes(self.b, self._address(cell.buffer, found.base), cell.dtype, found.offsets, vector)

    def _scatter(self, cell: Cell, vector: Value) -> None:
        b, element = self.b, MEMORY_TYPES[cell.dtype]
        slot = b.stack(element, self._width)
        b.write(slot, cell.dtype, vector)
        with self._each_lane() as lane:
            value = b.read(b.at(slot, element, lane), cell.dtype)
            b.write(self._address(cell.buffer, cell.index), cell.dtype, value)

    def _by_pattern(
        self, cell: Cell, regular: Callable[[Pattern], Value], other: Callable[[], Value]
    ) -> Value:
        found = pattern(cell.index, self._lanes)
        return self._if(found.holds, partial(regular, found), other) if found else other()

    def load(self, cell: Cell) -> Value:
        if not varies(cell, self._lanes):
            return self.b.read(self._address(cell.buffer, cell.index), cell.dtype)

        def regular(found: Pattern) -> Value:
            address = self._address(cell.buffer, found.base)
            if (ahead := self._prefetches.get(cell)) and max(found.offsets) < self._width:
                self.b.prefetch(address, ahead, self._width * cell.dtype.itemsize)
            return load_lanes(self.b, address, cell.dtype, found.offsets)

        return self._by_pattern(cell, regular, partial(self._gather, cell))

    def _gather(self, expr: Expr) -> Value:
        b, element = self.b, MEMORY_TYPES[expr.dtype]
        slot = b.stack(element, self._width)
        with self._each_lane() as lane:
            b.write(b.at(slot, element, lane), expr.dtype, self.value(expr))
        return b.read(slot, expr.dtype, self._width)

    def _vector(self, expr: Expr) -> Value:
        return self.b.splat(self.value(expr), self._width)

    def compute(self, expr: Expr) -> Value:
        if isinstance(expr, Var) and expr in self._lanes:
            return ir.Constant(ir.VectorType(I64, self._width), list(lane_values(self._lanes, expr)))
        return super().compute(expr)

    def where(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        whole = call("where", condition, then, otherwise)
        if not varies(whole, self._lanes) or (self.is_harmless(then) and self.is_harmless(otherwise)):
            return super().where(condition, then, otherwise)
        sides = partial(self._vector, then), partial(self._vector, otherwise)
        if not varies(condition, self._lanes):
            return self.choose(self.value(condition), *sides)
        return self._by_agreement(condition, *sides, partial(self._gather, whole))

    def is_harmless(self, expr: Expr) -> bool:
        return all(cell in self.loaded or _is_in_bounds(cell) for cell in cells_in(expr))


def _is_in_bounds(cell: Cell) -> bool:
    low, high = bounds(cell.index)
    return is_index(cell.index) and low >= 0 and high < cell.buffer.size


def _unrolled_size(body: Body) -> int:
    total = 0
    for statement in body:
        if isinstance(statement, For):
            copies = 1 if statement.parallel is ParallelType.VECTORIZE else statement.var.extent
            total += copies * _unrolled_size(statement.body)
        elif isinstance(statement, If):
            total += 2 + 2 * _unrolled_size(statement.body + statement.otherwise)  # and once for the edge
        else:
            total += isinstance(statement, Store | Require)
    return total
