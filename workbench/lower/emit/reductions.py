"""The statements that start a reduction, add a term, and finish it across threads and blocks."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, ZERO, Expr, Var, all_of, call, cast, find, substitute
from workbench.arith.simplify import linear, simplify
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Reduced, Reducer, TensorId
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import offset
from workbench.lower.emit.values import Findings, lowered_body
from workbench.lower.kernel_ir import (
    BLOCK_TYPES,
    LAUNCH_NAMES,
    THREAD_TYPES,
    Allocate,
    AllReduce,
    Body,
    Buffer,
    Cell,
    For,
    Store,
    guarded,
    map_expressions,
)
from workbench.lower.names import Names
from workbench.lower.plan.allocation import loop_offset, loop_volume
from workbench.lower.plan.loop_nest import is_own_accumulator
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.inline_position import Uninline

_BATCH = 128
_LONGEST_CHAIN = 1024  # so many terms go straight into their total
_LONGEST_CHAIN_IN_A_TILE = 4096  # where totals fill the registers, as in a matmul, subtotals are expensive


def in_loops(loops: Sequence[Loop], body: Body) -> Body:
    for loop in reversed(loops):
        body = (For(loop.var, body, loop.parallel, loop.axes),) if body else ()
    return body


class CascadeSum:
    """The levels of subtotals below `totals`. A short or an exact reduction has none.

    `loops` are those around a term, from the first reduction loop inwards. Among them, `over_terms` go
    through the terms of one total, and `over_totals` through the totals. Subtotals are handed on inside
    `depth` of the loops, which is at least `least_depth`. One iteration at that depth is a turn.
    """

    def __init__(
        self,
        reducer: Reducer,
        totals: tuple[Cell, ...],
        tensor: TensorId,
        names: Names,
        loops: Sequence[Loop],
        over_terms: Container[Loop],
        over_totals: Sequence[Loop] = (),
        least_depth: int = 0,
    ) -> None:
        self._reducer, self._tensor, self._names, self._over_totals = reducer, tensor, names, over_totals

        def terms_inside(depth: int) -> int:
            return loop_volume([loop for loop in loops[depth:] if loop in over_terms])

        self.depth = max(least_depth, next(d for d in range(len(loops) + 1) if terms_inside(d) <= _BATCH))
        self._turns = [loop for loop in loops[: self.depth] if loop in over_terms]
        self._totals_in_a_turn = [loop for loop in loops[self.depth :] if loop in over_totals]
        is_tile = any(loop.parallel is ParallelType.UNROLL for loop in over_totals)
        is_long = terms_inside(0) > (_LONGEST_CHAIN_IN_A_TILE if is_tile else _LONGEST_CHAIN)
        self._periods = self._choose_periods(totals[0].dtype, terms_inside(self.depth)) if is_long else []
        self._levels = [*(tuple(map(self._subtotal, totals)) for _ in self._periods), totals]

    def _choose_periods(self, dtype: DType, terms_in_a_turn: int) -> list[int]:
        """For each level of subtotals, the number of turns after which it is handed on."""
        turns, periods = loop_volume(self._turns), list[int]()
        if self._reducer is Reducer.PROD:  # batches do not help a product, so it gets one subtotal in float64
            return [turns] if dtype is DType.FLOAT32 else []
        if dtype.is_float and self._reducer in (Reducer.SUM, Reducer.WELFORD):
            period = _BATCH >> (terms_in_a_turn - 1).bit_length()
            while period < turns:
                periods.append(period)
                period *= _BATCH
        return periods

    def _subtotal(self, total: Cell) -> Cell:
        like, size = total.buffer, loop_volume(self._over_totals)
        name = self._names.new(f"{like.label}_subtotal")
        dtype = DType.FLOAT64 if self._reducer is Reducer.PROD else like.dtype
        buffer = Buffer(name, dtype, size, Memory.LOCAL, tensor=like.tensor, label=like.label)
        return Cell(buffer, loop_offset(self._over_totals))

    def _clear(self, cells: tuple[Cell, ...]) -> Store:
        return Store(cells, self._reducer.identity([cell.dtype for cell in cells]), self._tensor)

    def _combine(self, cells: tuple[Cell, ...], values: Sequence[Expr]) -> Store:
        terms = [cast(value, cell.dtype) for cell, value in zip(cells, values, strict=True)]
        return Store(cells, self._reducer.combine(cells, terms), self._tensor)

    def start(self, test: Expr) -> Body:
        """Before the loops, in the threads that pass `test`."""
        subtotals = self._levels[:-1]
        allocations = (Allocate(cell.buffer) for cells in subtotals for cell in cells)
        return *allocations, *guarded(test, in_loops(self._over_totals, tuple(map(self._clear, subtotals))))

    def add(self, values: Sequence[Expr]) -> Body:
        """One term."""
        return (self._combine(self._levels[0], values),)

    def carry(self, test: Expr) -> Body:
        """After the terms of each turn, for the totals that pass `test`."""
        turn, count = loop_offset(self._turns), loop_volume(self._turns)
        body: Body = ()
        for level, period in reversed(list(enumerate(self._periods))):
            lower, upper = self._levels[level : level + 2]
            move = guarded(test, (self._combine(upper, lower), self._clear(lower)))
            is_due = simplify(call("eq", turn % period, (count - 1) % period))
            body = guarded(is_due, (*in_loops(self._totals_in_a_turn, move), *body))
        return body


class Reduction:
    """Each thread reduces its own terms in registers. Threads then combine, and last of all blocks."""

    def __init__(self, plan: Plan, stage: Stage, reducer: Reducer, findings: Findings) -> None:
        self._plan = plan
        self._stage = stage
        self._reducer = reducer
        self._findings = findings
        self._predicates = plan.thread_predicates[stage]
        spread = [loop for loop in stage.reduction_loops if loop in stage.used_loops]
        self._threads = tuple(sorted(loop.parallel for loop in spread if loop.parallel.is_thread))
        self._blocks = [loop for loop in spread if loop.parallel.is_block]
        self.depth = plan.nest.reduction_depth(stage)
        self._inner = self._result_loops_inside(self.depth)
        self._identity = reducer.identity(list(map(self._partial_type, stage.tensors)))
        self._accumulators = tuple(map(self._accumulator, stage.tensors))
        self.workspaces = tuple(map(self._workspace, stage.tensors)) if self._blocks else ()
        # A consumer that runs in the reduction's last iteration must find every subtotal handed on.
        self.shared_depth = max(
            (plan.nest.shared_depth(stage, c) for c in plan.nest.consumers[stage]), default=0
        )
        self._cascade = CascadeSum(
            reducer,
            self._accumulators,
            stage.tensor.id,
            plan.names,
            loops=plan.nest.loops_around(stage)[self.depth :],
            over_terms=[loop for loop in spread if loop.is_serial],
            over_totals=self._inner,
            least_depth=self.shared_depth - self.depth,
        )
        self.batch_depth = self.depth + self._cascade.depth

    def _result_loops_inside(self, depth: int) -> list[Loop]:
        inside = self._plan.nest.loops_around(self._stage)[depth:]
        return [loop for loop in inside if loop.is_serial and loop in self._stage.result_loops]

    def _partial_type(self, tensor: Tensor) -> DType:
        op = self._stage.op
        return op.values[op.outputs.index(tensor.id)].dtype.arithmetic

    def _result(self, tensor: Tensor) -> Cell:
        return self._plan.storage[tensor.id].cell(self._stage.element)

    def _register(self, tensor: Tensor, suffix: str, size: int) -> Buffer:
        name = self._plan.names.new(f"{tensor.name}_{suffix}")
        return Buffer(
            name, self._partial_type(tensor), size, Memory.LOCAL, tensor=tensor.id, label=tensor.name
        )

    def _accumulator(self, tensor: Tensor) -> Cell:
        result = self._result(tensor)
        if is_own_accumulator(self._plan.state, tensor) and not (self._blocks or self._stage.op.epilogue):
            return result
        return Cell(self._register(tensor, "partial", loop_volume(self._inner)), loop_offset(self._inner))

    def _workspace(self, tensor: Tensor) -> Buffer:
        """A partial result for each element and block."""
        shape = (*self._result(tensor).buffer.shape, loop_volume(self._blocks))
        name, size = self._plan.names.new(f"{tensor.name}_blocks"), math.prod(shape)
        dtype = self._partial_type(tensor)
        return Buffer(name, dtype, size, Memory.GLOBAL, tensor=tensor.id, label=tensor.name, shape=shape)

    def _store(self, cells: Sequence[Cell], values: Sequence[Expr]) -> Body:
        return (Store(tuple(cells), tuple(values), self._stage.tensor.id),)

    def _across_threads(self, cells: tuple[Cell, ...], blocks: Expr) -> Body:
        if not self._threads:
            return ()
        return guarded(blocks, (AllReduce(cells, self._reducer, self._threads, self._stage.tensor.id),))

    def _results(self, totals: Sequence[Cell], depth: int) -> Body:
        body: Body = ()
        for tensor, total in zip(self._stage.tensors, totals, strict=True):
            is_wanted = tensor.id in self._plan.state.output_ids or readers(self._plan.state, tensor)
            if is_wanted and (result := self._result(tensor)) != total:
                test = all_of(
                    [self._predicates.write[result.buffer.memory].condition(), self._stage.write_predicate]
                )
                body += guarded(test, self._finished(tensor, result, total, depth))
        return body

    def _finished(self, tensor: Tensor, result: Cell, total: Cell, depth: int) -> Body:
        """The store of one element, which stands after the loops from `depth` on."""
        if (epilogue := self._stage.op.epilogue) is None:
            return (Store((result,), (cast(total, tensor.dtype),), tensor.id),)
        for load in find(Load, epilogue):
            self._require_outside(self._plan.state[load.tensor], depth)
        first, values = lowered_body(
            self._plan, self._stage, self._findings, [epilogue], self._stage.write_predicate
        )
        dtype = self._stage.op.values[0].dtype
        body = (*first, Store((result,), values, tensor.id))
        return map_expressions(body, lambda expr: substitute(expr, {Reduced(dtype): cast(total, dtype)}))

    def _require_outside(self, read: Tensor, depth: int) -> None:
        nest, reader = self._plan.nest, self._stage.tensor
        writer = nest.stage_of.get(read.id)
        if writer is None or nest.shared_depth(writer, self._stage) <= depth:
            return
        outside = nest.loops_around(self._stage)[:depth]
        position = sum(loop in outside for loop in self._stage.loops)
        message = (
            f"{reader.name} reads {read.name} after its reduction, but {read.name} is computed inside the "
            f"reduction's loops. Compute it at position {position} of {reader.name}, or further out."
        )
        fix = ComputeAt(read.id, reader.id, position) if read.placement else Uninline(read.id, position)
        raise refusal(Kind.CANNOT_ORDER, message, tensors=[read.id, reader.id], fixes=[fix])

    def start(self) -> Body:
        """Before the first reduction loop. Every thread starts, since idle ones join the combining too."""
        own = [cell.buffer for cell in self._accumulators if cell.element is None]
        clear = in_loops(self._inner, self._store(self._started(), self._identity))
        blocks = self._predicates.compute.condition(BLOCK_TYPES)
        return (*map(Allocate, own), *guarded(blocks, clear), *self._cascade.start(blocks))

    def _started(self) -> Sequence[Cell]:
        """The accumulators. One beyond a tile's edge starts no element, so the checker must not count it."""
        real = simplify(all_of([self._predicates.compute.condition(), self._stage.write_predicate]))
        if self._threads or real == TRUE:
            return self._accumulators
        return [
            replace(c, element=c.element and call("where", real, c.element, -1)) for c in self._accumulators
        ]

    def add(self, values: Sequence[Expr]) -> Body:
        """One term. A loop that only repeats the work must not add it again."""
        inside = self._plan.nest.loops_around(self._stage)[self.depth :]
        repeats = [loop for loop in inside if loop.is_serial and loop not in self._stage.used_loops]
        return guarded(all_of(call("eq", loop.var, 0) for loop in repeats), self._cascade.add(values))

    def end_batch(self) -> Body:
        """Inside `batch_depth` loops, after the terms."""
        return self._cascade.carry(
            all_of([self._predicates.compute.condition(), self._stage.write_predicate])
        )

    def finish(self) -> Body:
        """After the first reduction loop."""
        work = self._predicates.compute
        body = self._across_threads(self._accumulators, work.condition(BLOCK_TYPES))
        if not self._blocks:
            return in_loops(self._inner, body + self._results(self._accumulators, self.depth))
        first = [call("eq", self._plan.launch.var(parallel), 0) for parallel in self._threads]
        writers = all_of([work.condition(), *first, self._stage.write_predicate])
        partials = self._partials(loop_offset(self._blocks))
        return in_loops(self._inner, body + guarded(writers, self._store(partials, self._accumulators)))

    def _partials(self, block: Expr) -> list[Cell]:
        number = self._result(self._stage.tensor).element
        assert number is not None
        count = loop_volume(self._blocks)
        # Whatever neighbouring threads differ in, when they gather, goes innermost.
        if ParallelType.TIDX in self._threads:
            index = offset([number, block], [count, 1])
        else:
            size = self.workspaces[0].size // count
            index = offset([_by_thread(number, size), block], [1, size])
        return [Cell(workspace, index, offset([number, block], [count, 1])) for workspace in self.workspaces]

    def finish_across_blocks(self) -> Body:
        """Inside `shared_depth` loops, once every block has left its partial results."""
        if not self._blocks:
            return ()
        stage, launch, depth = self._stage, self._plan.launch, self.shared_depth
        totals = tuple(Cell(self._register(tensor, "total", 1), ZERO) for tensor in stage.tensors)
        # The threads that shared the terms now share the blocks.
        lanes = [Loop(launch.var(parallel), parallel, ()) for parallel in reversed(self._threads)]
        count, width = loop_volume(self._blocks), loop_volume(lanes)
        turn = Var(f"j{stage.tensor.id}", -(-count // width))
        block = simplify(turn * width + loop_offset(lanes))
        predicates = list(self._predicates.write.values())
        idle = [p for p in BLOCK_TYPES if all(p in threads.first_only for threads in predicates)]
        blocks = predicates[0].condition([*idle, *(p for p in BLOCK_TYPES if p in predicates[0].loops)])
        takers = self._predicates.compute.condition([p for p in THREAD_TYPES if p not in self._threads])
        test = simplify(all_of([takers, stage.write_predicate, block < count]))
        turns = [Loop(turn, ParallelType.SERIAL, ())]
        cascade = CascadeSum(self._reducer, totals, stage.tensor.id, self._plan.names, turns, turns)
        gather = (*guarded(test, cascade.add(self._partials(block))), *cascade.carry(TRUE))
        body = (
            *(Allocate(total.buffer) for total in totals),
            *self._store(totals, self._identity),
            *cascade.start(TRUE),
            For(turn, gather),
            *self._across_threads(totals, TRUE),
            *self._results(totals, min(depth, self.depth)),
        )
        return guarded(blocks, in_loops(self._result_loops_inside(depth), body))


def _by_thread(number: Expr, size: int) -> Expr:
    """Another numbering of `size` elements, in which those of neighbouring threads are neighbours."""
    terms = linear(number).terms.items()
    name = LAUNCH_NAMES[ParallelType.TIDX]
    step = next((k for atom, k in terms if isinstance(atom, Var) and atom.name == name), 1)
    return number % step * (size // step) + number // step if step > 1 and size % step == 0 else number
