"""A block's loops to LLVM IR, with the iterations of each Vectorize loop as the lanes of vectors.

The body of such a loop is written twice. The interior has no predicates, and is for the runs of lanes that
pass them all. At the edge, a mask says which lanes are active, and code under it runs only if some lane is.

An access whose lanes lie at constant offsets from one another becomes vector loads or stores and shuffles.
Any other is gathered or scattered.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, call, conjuncts
from workbench.arith.prover import variables_of
from workbench.arith.simplify import simplify
from workbench.backends.cpu import queries
from workbench.backends.cpu.codegen import builder
from workbench.backends.cpu.codegen.heuristics import next_block_prefetches, rows_to_prefetch, unrolled_size
from workbench.backends.cpu.codegen.scalar_code import ScalarCode
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.passes.loop_versioning import WholeOrEdge, interior
from workbench.backends.cpu.pipeline import block_body
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import accesses, cells_in, work

Code = Callable[[], builder.Value]
_STACK_BUFFER_BYTES = 1 << 12
_STACK_BYTES = 1 << 16
_REGISTERS = 32
_UNROLLED = 100  # in the units of `unrolled_size`
_ASKED = 200  # where the schedule says Unroll


class VectorCode(ScalarCode):
    """Writes one kernel. Its table holds a pointer to each buffer in `passed`."""

    def __init__(
        self, module: builder.Value, name: str, program: kir.Program, kernel: kir.Kernel, target: Target
    ) -> None:
        super().__init__(module, name, program, kernel, target)
        self.passed: list[kir.Buffer] = []  # the global buffers, and those too large for a worker's stack
        self._pointers: dict[kir.Buffer, builder.Value] = {}
        self._allocated: set[kir.Buffer] = set()
        self._small: set[kir.Buffer] = set()  # which LLVM keeps in registers, if their indices are constant
        self._stack_left = _STACK_BYTES
        self.lanes: queries.Lanes = ()
        self.mask: builder.Value = None  # None where all lanes are active
        self.at_edge = False
        self.assumed: set[Expr] = set()  # tests on indices that are known to hold here
        body = block_body(kernel, target.register_lanes)
        self._prefetches = next_block_prefetches(body, kernel.launch)
        self.block_work = max(work(body), 1)
        self.write_kernel(lambda _: self._iteration(kernel.launch.block_vars[0], body))

    @property
    def width(self) -> int:
        return math.prod(lane.extent for lane in self.lanes)

    def vector(self, expr: Expr) -> builder.Value:
        return self.b.splat(self.value(expr), self.width)

    def _with_lanes(self, lanes: queries.Lanes, mask: builder.Value) -> AbstractContextManager[None]:
        """A scope with other lanes, in which the vectors that were computed outside are of no use."""
        known, loaded = (
            {e: v for e, v in x.items() if not builder.lane_count(v)} for x in (self.known, self.loaded)
        )
        return self.setting(lanes=lanes, mask=mask, known=known, loaded=loaded)

    def _each_lane(self, turn: Callable[[builder.Value], object]) -> None:
        """Write a scalar loop over the active lanes. `turn` gets the number of each."""
        b, lanes, number = self.b, self.lanes, builder.I64(0)
        active = None if self.mask is None else b.spill(self.mask, DType.BOOL)
        with self._with_lanes((), None), ExitStack() as nest:
            for lane in lanes:
                self.known[lane] = nest.enter_context(b.loop(lane.extent))
                number = b.add(b.mul(number, builder.I64(lane.extent)), self.known[lane])
            if active is not None:
                nest.enter_context(b.if_then(b.read_at(active, DType.BOOL, number)))
            turn(number)

    def _if_uniform(self, test: Expr, then: Code, otherwise: Code) -> builder.Value:
        """Branch on a test that is the same in all lanes. If its outcome is known, write only that side."""
        test = all_of(part for part in conjuncts(test) if part not in self.assumed)
        if test in (TRUE, FALSE):
            return then() if test == TRUE else otherwise()
        return self.choose(self.value(test), then, otherwise)

    def _if_divergent(self, condition: Expr, all_: Code, none: Code, some: Code) -> builder.Value:
        """Branch three ways on how many lanes the condition holds in, if the indices tell that cheaply."""
        everywhere = queries.in_all_lanes(condition, self.lanes) if queries.is_index(condition) else None
        if everywhere is None or self.at_edge:
            return some()
        not_all = partial(self._if_uniform, queries.in_no_lane(condition, self.lanes), none, some)
        return self._if_uniform(everywhere, all_, not_all)

    def _masked(self, chosen: builder.Value, code: Code, skipped: builder.Value = None) -> builder.Value:
        """Run the code in those of the active lanes that are chosen. With none, its value is `skipped`."""
        with self.setting(mask=chosen if self.mask is None else self.b.and_(self.mask, chosen), at_edge=True):
            return self.choose(self.b.any(self.mask), code, lambda: skipped)

    def _edge(self, body: kir.Body) -> None:
        with self.setting(at_edge=True):
            self.body(body)

    def body(self, body: kir.Body) -> None:
        if self.lanes and not self.at_edge:
            fast = interior(body, self.lanes)
            assuming = self.setting(assumed=self.assumed.union(conjuncts(fast.test)))
            self._if_uniform(fast.test, assuming(partial(super().body, fast.body)), partial(self._edge, body))
        else:
            super().body(body)

    def statement(self, statement: kir.Statement) -> None:
        match statement:
            case kir.Require(condition) if any(
                queries.varies(expr, self.lanes) for expr in kir.expressions(statement)
            ):
                self._masked(self.b.invert(self.vector(condition)), partial(self._fail_each, statement))
            case kir.If(condition, body, otherwise) if queries.varies(condition, self.lanes):
                sides = partial(self.body, body), partial(self.body, otherwise)
                self._if_divergent(condition, *sides, partial(self._both_sides, statement))
            case WholeOrEdge(condition, whole, edge):
                self._if_uniform(condition, partial(self.body, whole), partial(self._edge, edge))
            case _:
                super().statement(statement)

    def _both_sides(self, branch: kir.If) -> None:
        chosen = self.vector(branch.condition)
        self._masked(chosen, partial(self.body, branch.body))
        if branch.otherwise:
            self._masked(self.b.invert(chosen), partial(self.body, branch.otherwise))

    def _fail_each(self, require: kir.Require) -> None:
        """Fail in each active lane. Loaded values come from their vectors, so buffers stay in registers."""
        parts = [part for part in (require.index, require.element) if cells_in(part)]
        slots = {part: self.b.spill(self.vector(part), part.dtype) for part in parts}

        def turn(lane: builder.Value) -> None:
            self.loaded = {part: self.b.read_at(slot, part.dtype, lane) for part, slot in slots.items()}
            self._fail(require)

        self._each_lane(turn)

    def loop(self, loop: kir.For) -> None:
        if loop.is_vectorized:
            spread = [lane for lane in range(self.width) for _ in range(loop.var.extent)]
            mask = None if self.mask is None else self.b.pick(self.mask, spread)
            with self._with_lanes((*self.lanes, loop.var), mask):
                self.body(loop.body)
        elif self._should_unroll(loop):
            for iteration in range(loop.var.extent):
                with self.scope({loop.var: builder.I64(iteration)}):
                    self.body(loop.body)
        else:
            self.repeat(loop, partial(self._iteration, loop.var, loop.body))

    def _should_unroll(self, loop: kir.For) -> bool:
        """Unroll a short loop where the schedule asks for it, or where a buffer then stays in registers."""
        used = {cell.buffer for cell, _ in accesses(loop.body) if loop.var in variables_of(cell.index)}
        if loop.parallel is ParallelType.UNROLL:
            is_plain = not self.at_edge and not kir.find_statements(kir.If, loop.body)
            return (is_plain or bool(used & self._small)) and unrolled_size(loop, self.lanes) <= _ASKED
        # A loop over the runs of threads indexes the buffers that outlive a region, but is too long to copy.
        small = self._small if self.lanes else self._small & self._allocated
        return bool(used & small) and unrolled_size(loop, self.lanes) <= _UNROLLED

    def _iteration(self, var: Var, body: kir.Body) -> None:
        """Write the body of a loop over `var`, after prefetching for a later iteration or block."""
        for row, size in rows_to_prefetch(var, body).items():
            if not queries.varies(row, self.lanes):
                self.loaded = {}
                self.b.prefetch(self._address(row, row.index), size + builder.CACHE_LINE - 1)
        for part, size in self._prefetches.get(var, {}).items():
            self.b.prefetch(self._address(part, part.index), size)
        self.body(body)

    def compute(self, expr: Expr) -> builder.Value:
        match expr:
            case Var() if expr in self.lanes:
                return builder.integers(builder.I64, queries.lane_values(self.lanes, expr))
            case Call("cast", (whole,), DType.FLOAT32 | DType.FLOAT64) if whole.dtype is DType.INT64:
                if builder.lane_count(vector := self.value(whole)):
                    return self._to_float(vector, expr.dtype)
            case Call(dtype=DType.BOOL) if queries.varies(expr, self.lanes):
                over = queries.excess_pattern(expr, self.lanes)
                if over and over.holds == TRUE and max(over.offsets) < 1 << 30:
                    return self._is_negative(over)
        return super().compute(expr)

    def _to_float(self, whole: builder.Value, dtype: DType) -> builder.Value:
        """Convert a vector of int64 by way of int32 if it fits, since few processors convert it directly."""
        b, floats = self.b, builder.shaped(builder.REGISTER_TYPES[dtype], whole)
        short = b.trunc(whole, builder.shaped(builder.I32, whole))
        is_long = b.any(b.compare("!=", b.sext(short, whole.type), whole))
        return b.choose(is_long, partial(b.sitofp, whole, floats), partial(b.sitofp, short, floats))

    def _is_negative(self, over: queries.Pattern) -> builder.Value:
        """The mask of the lanes where an index is negative. It compares in 32 bits, as most masks do."""
        limit = self.value(call("min", call("max", -over.base, 0), max(over.offsets) + 1))
        offsets = builder.integers(builder.I32, over.offsets)
        return self.b.compare("<", offsets, self.b.splat(self.b.trunc(limit, builder.I32), self.width))

    def where(self, condition: Expr, then: Expr, otherwise: Expr) -> builder.Value:
        is_uniform = not any(queries.varies(part, self.lanes) for part in (condition, then, otherwise))
        if is_uniform or (self.can_speculate(then) and self.can_speculate(otherwise)):
            return super().where(condition, then, otherwise)
        sides = partial(self.vector, then), partial(self.vector, otherwise)
        if not queries.varies(condition, self.lanes):
            return self.choose(self.value(condition), *sides)
        return self._if_divergent(condition, *sides, partial(self._blend, condition, then, otherwise))

    def _blend(self, condition: Expr, then: Expr, otherwise: Expr) -> builder.Value:
        def side(expr: Expr, chosen: builder.Value) -> builder.Value:
            unused = builder.constant(builder.shaped(builder.REGISTER_TYPES[expr.dtype], chosen), 0)
            code = partial(self.vector, expr)
            return code() if self.can_speculate(expr) else self._masked(chosen, code, unused)

        chosen = self.vector(condition)
        return self.b.select(chosen, side(then, chosen), side(otherwise, self.b.invert(chosen)))

    def can_speculate(self, expr: Expr) -> bool:
        return all(cell in self.loaded or queries.is_in_bounds(cell) for cell in cells_in(expr))

    def allocate(self, buffer: kir.Buffer) -> None:
        self._allocated.add(buffer)
        self._pointer(buffer)

    def _pointer(self, buffer: kir.Buffer) -> builder.Value:
        """Where the buffer starts. On its first use it gets a stack slot, or else a place in the table."""
        if buffer in self._pointers:
            return self._pointers[buffer]
        if buffer.memory is Memory.GLOBAL or buffer.nbytes > min(_STACK_BUFFER_BYTES, self._stack_left):
            self.passed.append(buffer)
            return self._pointers.setdefault(buffer, self.parameter())
        self._stack_left -= buffer.nbytes
        if buffer.nbytes <= _REGISTERS * 4 * self.target.register_lanes:
            self._small.add(buffer)
        return self._pointers.setdefault(
            buffer, self.b.stack(builder.MEMORY_TYPES[buffer.dtype], buffer.size)
        )

    def _address(self, cell: kir.Cell, index: Expr | builder.Value) -> builder.Value:
        """The address of this index in the cell's buffer."""
        offset = self.value(index) if isinstance(index, Expr) else index
        return self.b.at(self._pointer(cell.buffer), builder.MEMORY_TYPES[cell.dtype], offset)

    def load(self, cell: kir.Cell) -> builder.Value:
        if not queries.varies(cell, self.lanes):
            return self.b.read(self._address(cell, cell.index), cell.dtype)
        if not (found := queries.pattern(cell.index, self.lanes)):
            return self._gather(cell)
        # Inactive lanes are loaded too, if they are in the buffer.
        fits, gather = self._fits(cell, found), partial(self._gather, cell)
        can_mask = self.target.masks_accesses(cell.dtype.itemsize) and cell.dtype is not DType.BOOL
        if fits != TRUE and can_mask and found.offsets == tuple(range(self.width)):
            return self._if_uniform(found.holds, partial(self._load_regular, cell, found, self.mask), gather)
        return self._if_uniform(all_of([found.holds, fits]), partial(self._load_regular, cell, found), gather)

    def _fits(self, cell: kir.Cell, found: queries.Pattern) -> Expr:
        """The test that the inactive lanes of an access are within its buffer too."""
        if self.mask is None or queries.is_in_bounds(cell):
            return TRUE
        ends = [found.base >= 0, found.base < cell.buffer.size - max(found.offsets)]
        return all_of(map(simplify, ends) if queries.is_index(found.base) else ends)

    def _load_regular(
        self, cell: kir.Cell, found: queries.Pattern, mask: builder.Value = None
    ) -> builder.Value:
        address = self._address(cell, found.base)
        if mask is not None:
            return self.b.read_masked(address, cell.dtype, mask)
        return self.b.read_lanes(address, cell.dtype, found.offsets)

    def _gather(self, cell: kir.Cell) -> builder.Value:
        b, dtype, element = self.b, cell.dtype, builder.MEMORY_TYPES[cell.dtype]
        is_from_data = any(queries.varies(inner, self.lanes) for inner in cells_in(cell.index))
        if is_from_data and cell.buffer.size and dtype is not DType.BOOL:
            index = self.vector(cell.index)
            index = index if self.mask is None else b.select(self.mask, index, 0)
            return b.gather(self._pointer(cell.buffer), dtype, index, cell.buffer.size)
        slot = b.stack(element, self.width)
        self._each_cell(cell, lambda lane, at: b.write(b.at(slot, element, lane), dtype, b.read(at, dtype)))
        return b.read(slot, dtype, self.width)

    def _scatter(self, cell: kir.Cell, vector: builder.Value) -> None:
        b, dtype, slot = self.b, cell.dtype, self.b.spill(vector, cell.dtype)
        self._each_cell(cell, lambda lane, at: b.write(at, dtype, b.read_at(slot, dtype, lane)))

    def _each_cell(self, cell: kir.Cell, turn: Callable[[builder.Value, builder.Value], None]) -> None:
        """Call `turn` with the number of each active lane, and with the address of its cell."""
        if cells_in(cell.index):
            index = partial(self.b.read_at, self.b.spill(self.vector(cell.index), DType.INT64), DType.INT64)
            self._each_lane(lambda lane: turn(lane, self._address(cell, index(lane))))
        else:
            self._each_lane(lambda lane: turn(lane, self._address(cell, cell.index)))

    def store(self, statement: kir.Store) -> None:
        """All values and indices are read before any cell is written, as siblings need."""
        cells, values = (
            statement.cells,
            list(map(self.vector if self.lanes else self.value, statement.values)),
        )
        if not self.lanes:
            addresses = [self._address(cell, cell.index) for cell in cells]
            for cell, address, value in zip(cells, addresses, values, strict=True):
                self.b.write(address, cell.dtype, value)
            return
        read_first = {cell: self.value(cell.index) for cell in cells[1:] if cells_in(cell.index)}
        for cell, vector in zip(cells, values, strict=True):
            scatter = partial(self._scatter, cell, vector)
            if cell not in read_first and (found := queries.pattern(cell.index, self.lanes)):
                self._if_uniform(found.holds, partial(self._store_regular, cell, vector, found), scatter)
            else:
                scatter()

    def _store_regular(self, cell: kir.Cell, vector: builder.Value, found: queries.Pattern) -> None:
        b, mask, offsets, address = self.b, self.mask, found.offsets, self._address(cell, found.base)
        store = partial(b.write_lanes, address, cell.dtype, offsets)
        is_private = cell.buffer.memory is not Memory.GLOBAL
        if mask is None:
            store(vector)
        elif is_private and queries.is_in_bounds(cell) and len(set(offsets)) == self.width:
            # No other worker has this buffer, so the other lanes' cells can be written back as they are.
            store(b.select(mask, vector, b.read_lanes(address, cell.dtype, offsets)))
        else:
            can_mask = builder.is_in_rows(offsets) and self.target.masks_accesses(cell.dtype.itemsize)
            some = partial(store, vector, mask) if can_mask else partial(self._scatter, cell, vector)
            self.choose(b.any(b.invert(mask)), some, partial(store, vector))
