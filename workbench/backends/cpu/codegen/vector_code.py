"""Control flow over vector lanes: the iterations of each Vectorize loop run at once.

A body is written twice: without its predicates, for the runs of lanes that pass them all, and for the edges,
where a mask says which lanes take part. Code under a mask runs only if some lane does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from llvmlite import ir

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, call, conjuncts
from workbench.arith.simplify import simplify
from workbench.backends.cpu.codegen.builder import (
    CACHE_LINE,
    I32,
    I64,
    MEMORY_TYPES,
    REGISTER_TYPES,
    Value,
    constant,
    integers,
    is_in_rows,
    lane_count,
    load_lanes,
    shaped,
    store_lanes,
)
from workbench.backends.cpu.codegen.heuristics import prefetch_distances, rows_to_prefetch, unrolled_size
from workbench.backends.cpu.codegen.scalar_code import ScalarCode
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.passes.loop_versioning import WholeOrEdge, interior
from workbench.backends.cpu.pipeline import block_body
from workbench.backends.cpu.queries import (
    Lanes,
    Pattern,
    excess_pattern,
    in_all_lanes,
    in_no_lane,
    is_in_bounds,
    is_index,
    lane_values,
    pattern,
    varies,
)
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Body,
    Buffer,
    Cell,
    For,
    If,
    Kernel,
    Program,
    Require,
    Statement,
    Store,
    expressions,
    find_statements,
)
from workbench.lower.passes.loop_versioning import FastPath
from workbench.lower.queries import accesses, cells_in, variables, work

Code = Callable[[], Value]


class LaneCode(ScalarCode):
    def __init__(self, module: Value, name: str, program: Program, kernel: Kernel, target: Target) -> None:
        super().__init__(module, name, program, kernel, target)
        self.lanes: Lanes = ()
        self.mask: Value = None  # None where all lanes take part
        self.at_edge = False
        self._passed: set[Expr] = set()  # tests on indices that are known to hold here

    @property
    def width(self) -> int:
        return math.prod(lane.extent for lane in self.lanes)

    def vector(self, expr: Expr) -> Value:
        return self.b.splat(self.value(expr), self.width)

    @contextmanager
    def _with_lanes(self, lanes: Lanes, mask: Value) -> Iterator[None]:
        outside = self.lanes, self.mask
        with self.scope():
            self.known = {expr: value for expr, value in self.known.items() if not lane_count(value)}
            self.loaded = {expr: value for expr, value in self.loaded.items() if not lane_count(value)}
            self.lanes, self.mask = lanes, mask
            yield
        self.lanes, self.mask = outside

    def each_lane(self, turn: Callable[[Value], object]) -> None:
        """A scalar loop over the lanes that take part. `turn` gets the number of each."""
        b, lanes, number = self.b, self.lanes, I64(0)
        taking_part = None if self.mask is None else b.spilled(self.mask, DType.BOOL)
        with self._with_lanes((), None), ExitStack() as loops:
            for lane in lanes:
                self.known[lane] = loops.enter_context(b.loop(lane.extent))
                number = b.add(b.mul(number, I64(lane.extent)), self.known[lane])
            if taking_part is None:
                turn(number)
            else:
                b.when(taking_part(number), partial(turn, number))

    def when(self, test: Expr, then: Code, otherwise: Code) -> Value:
        """`test` is the same in all lanes."""
        test = all_of(part for part in conjuncts(test) if part not in self._passed)
        if test in (TRUE, FALSE):
            return then() if test == TRUE else otherwise()
        return self.choose(self.value(test), then, otherwise)

    def _as_edge(self, code: Code) -> Value:
        outside, self.at_edge = self.at_edge, True
        result = code()
        self.at_edge = outside
        return result

    def _masked(self, chosen: Value, code: Code, skipped: Value = None) -> Value:
        """Run the code in the chosen lanes. If there are none, its value is `skipped`."""
        outside = self.mask
        self.mask = chosen if outside is None else self.b.and_(outside, chosen)
        result = self.choose(self.b.any(self.mask), partial(self._as_edge, code), lambda: skipped)
        self.mask = outside
        return result

    def _by_agreement(self, condition: Expr, all_: Code, none: Code, some: Code) -> Value:
        """Branch three ways on how many lanes the condition holds in, if the indices tell that cheaply."""
        everywhere = in_all_lanes(condition, self.lanes) if is_index(condition) else None
        if everywhere is None or self.at_edge:
            return some()
        return self.when(everywhere, all_, partial(self.when, in_no_lane(condition, self.lanes), none, some))

    def body(self, body: Body) -> None:
        if not self.lanes or self.at_edge:
            return super().body(body)
        inside = interior(body, self.lanes)
        edge = partial(self._as_edge, partial(self.body, body))
        self.when(inside.test, partial(self._inside, inside), edge)
        return None

    def _inside(self, inside: FastPath) -> None:
        outside, self._passed = self._passed, self._passed | set(conjuncts(inside.test))
        super().body(inside.body)
        self._passed = outside

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Require) and any(varies(e, self.lanes) for e in expressions(statement)):
            self._masked(self.b.invert(self.vector(statement.condition)), partial(self._fail_each, statement))
        elif isinstance(statement, If) and varies(statement.condition, self.lanes):
            sides = partial(self.body, statement.body), partial(self.body, statement.otherwise)
            self._by_agreement(statement.condition, *sides, partial(self._both_sides, statement))
        elif isinstance(statement, WholeOrEdge):
            edge = partial(self._as_edge, partial(self.body, statement.otherwise))
            self.when(statement.condition, partial(self.body, statement.body), edge)
        else:
            super().statement(statement)

    def _both_sides(self, branch: If) -> None:
        chosen = self.vector(branch.condition)
        self._masked(chosen, partial(self.body, branch.body))
        if branch.otherwise:
            self._masked(self.b.invert(chosen), partial(self.body, branch.otherwise))

    def _fail_each(self, require: Require) -> None:
        """What reads memory is passed on from its vector, so that no buffer has to leave the registers."""
        parts = [part for part in (require.index, require.element) if cells_in(part)]
        values = {part: self.b.spilled(self.vector(part), part.dtype) for part in parts}

        def turn(lane: Value) -> None:
            self.loaded = {part: at(lane) for part, at in values.items()}
            self._fail(require)

        self.each_lane(turn)

    def loop(self, loop: For) -> None:
        if not loop.is_vectorized:
            return super().loop(loop)
        spread = [lane for lane in range(self.width) for _ in range(loop.var.extent)]
        mask = None if self.mask is None else self.b.pick(self.mask, spread)
        with self._with_lanes((*self.lanes, loop.var), mask):
            self.body(loop.body)
        return None

    def compute(self, expr: Expr) -> Value:
        if isinstance(expr, Var) and expr in self.lanes:
            return integers(I64, lane_values(self.lanes, expr))
        if expr.dtype is DType.BOOL and varies(expr, self.lanes):
            over = excess_pattern(expr, self.lanes)
            if over and over.holds == TRUE and max(over.offsets) < 1 << 30:
                return self._is_negative(over)
        if _is_integer_to_float(expr) and lane_count(self.value(expr.children[0])):
            return self._to_float(expr)
        return super().compute(expr)

    def _to_float(self, expr: Expr) -> Value:
        """Few processors convert vectors of int64, and most counts and positions fit in 32 bits."""
        b, whole = self.b, self.value(expr.children[0])
        short = b.trunc(whole, shaped(I32, whole))
        floats = shaped(REGISTER_TYPES[expr.dtype], whole)
        is_long = b.any(b.compare("!=", b.sext(short, whole.type), whole))
        return b.choose(is_long, partial(b.sitofp, whole, floats), partial(b.sitofp, short, floats))

    def _is_negative(self, over: Pattern) -> Value:
        """In 32 bits, which is the width of most masks."""
        limit = self.value(call("min", call("max", -over.base, 0), max(over.offsets) + 1))
        offsets = integers(I32, over.offsets)
        return self.b.compare("<", offsets, self.b.splat(self.b.trunc(limit, I32), self.width))

    def where(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        whole = call("where", condition, then, otherwise)
        if not varies(whole, self.lanes) or (self.is_harmless(then) and self.is_harmless(otherwise)):
            return super().where(condition, then, otherwise)
        sides = partial(self.vector, then), partial(self.vector, otherwise)
        if not varies(condition, self.lanes):
            return self.choose(self.value(condition), *sides)
        return self._by_agreement(condition, *sides, partial(self._blend, condition, then, otherwise))

    def _blend(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        def side(expr: Expr, chosen: Value) -> Value:
            if self.is_harmless(expr):
                return self.vector(expr)
            unused = constant(ir.VectorType(REGISTER_TYPES[expr.dtype], self.width), 0)
            return self._masked(chosen, partial(self.vector, expr), unused)

        chosen = self.vector(condition)
        return self.b.select(chosen, side(then, chosen), side(otherwise, self.b.invert(chosen)))

    def is_harmless(self, expr: Expr) -> bool:
        return all(cell in self.loaded or is_in_bounds(cell) for cell in cells_in(expr))


def _is_integer_to_float(expr: Expr) -> bool:
    is_cast = isinstance(expr, Call) and expr.function == "cast"
    return is_cast and expr.children[0].dtype is DType.INT64 and expr.dtype in (DType.FLOAT32, DType.FLOAT64)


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
