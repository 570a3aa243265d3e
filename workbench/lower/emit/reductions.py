"""The statements that start a reduction, add a term, and finish it across threads and blocks.

Each thread reduces its own terms in registers. Threads then combine with an `AllReduce`, and last of all
blocks do, through a workspace in global memory and a grid sync.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, ZERO, Expr, Var, all_of, call, cast, find
from workbench.arith.simplify import linear, simplify
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Reduced, Reducer
from workbench.ir.tensor import Memory, Tensor
from workbench.lower import kernel_ir as kir
from workbench.lower.binding import dense_strides, offset
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.names import Names
from workbench.lower.plan.loop_nest import is_own_accumulator
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.inline_position import Uninline

_BATCH = 128
_LONGEST_CHAIN = 1024  # so many terms go straight into their total
_LONGEST_CHAIN_IN_A_TILE = 4096  # where totals fill the registers, as in a matmul, subtotals are expensive


def loop_offset(loops: Sequence[Loop]) -> Expr:
    """The row-major number of the present iteration of these loops."""
    return offset([loop.var for loop in loops], dense_strides([loop.var.extent for loop in loops]))


def loop_volume(loops: Sequence[Loop]) -> int:
    return math.prod(loop.var.extent for loop in loops)


def in_loops(loops: Sequence[Loop], body: kir.Body) -> kir.Body:
    for loop in reversed(loops):
        body = (kir.For(loop.var, body, loop.parallel, loop.axes),) if body else ()
    return body


class CascadeSum:
    """Keeps a long serial reduction accurate, by adding up its terms in batches.

    A float32 total stops growing at 2**24 ones, and drifts long before that. So the terms go into a subtotal,
    which after each batch is carried to the level above and starts again. A longer reduction has more levels,
    and a short or an exact one has none.

        for i in range(16384):
            subtotal += x[i]
            if i % 128 == 127:
                total += subtotal
                subtotal = 0

    The loops stay as the schedule made them. The first batch is the short one, so the last term ends a batch
    at every level, and the total is complete within the last iteration.

    `loops` are those around a term, from the first reduction loop inwards. Among them, `over_terms` go
    through the terms of one total, and `over_totals` through the totals. Subtotals are carried inside `depth`
    of the loops, which is at least `least_depth`. One iteration at that depth is a turn.
    """

    def __init__(
        self,
        reducer: Reducer,
        totals: tuple[kir.Cell, ...],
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
        """For each level of subtotals, the number of turns after which it is carried."""
        turns, periods = loop_volume(self._turns), list[int]()
        if self._reducer is Reducer.PROD:  # batches do not help a product, so it gets one subtotal in float64
            return [turns] if dtype is DType.FLOAT32 else []
        if dtype.is_float and self._reducer in (Reducer.SUM, Reducer.WELFORD):
            period = _BATCH >> (terms_in_a_turn - 1).bit_length()
            while period < turns:
                periods.append(period)
                period *= _BATCH
        return periods

    def _subtotal(self, total: kir.Cell) -> kir.Cell:
        dtype = DType.FLOAT64 if self._reducer is Reducer.PROD else total.dtype
        buffer = self._names.temporary(total.buffer, "subtotal", dtype, loop_volume(self._over_totals))
        return kir.Cell(buffer, loop_offset(self._over_totals))

    def _clear(self, cells: tuple[kir.Cell, ...]) -> kir.Store:
        return kir.Store(cells, self._reducer.identity([cell.dtype for cell in cells]), self._tensor)

    def _combine(self, cells: tuple[kir.Cell, ...], values: Sequence[Expr]) -> kir.Store:
        terms = [cast(value, cell.dtype) for cell, value in zip(cells, values, strict=True)]
        return kir.Store(cells, self._reducer.combine(cells, terms), self._tensor)

    def start(self, test: Expr) -> kir.Body:
        """The statements before the loops, for the threads that pass `test`."""
        subtotals = self._levels[:-1]
        allocations = (kir.Allocate(cell.buffer) for cells in subtotals for cell in cells)
        clear = in_loops(self._over_totals, tuple(map(self._clear, subtotals)))
        return *allocations, *kir.guarded(test, clear)

    def add(self, values: Sequence[Expr]) -> kir.Body:
        """The statement that adds one term."""
        return (self._combine(self._levels[0], values),)

    def carry(self, test: Expr) -> kir.Body:
        """The statements after the terms of each turn, for the totals that pass `test`."""
        turn, count = loop_offset(self._turns), loop_volume(self._turns)
        body: kir.Body = ()
        for level, period in reversed(list(enumerate(self._periods))):
            lower, upper = self._levels[level : level + 2]
            move = kir.guarded(test, (self._combine(upper, lower), self._clear(lower)))
            is_due = simplify(call("eq", turn % period, (count - 1) % period))
            body = kir.guarded(is_due, (*in_loops(self._totals_in_a_turn, move), *body))
        return body


class Reduction:
    """The parts of one stage's reduction. `depth` is the number of loops outside its first reduction loop."""

    def __init__(self, plan: Plan, stage: Stage, reducer: Reducer, findings: Findings) -> None:
        self._plan, self._stage, self._reducer, self._findings = plan, stage, reducer, findings
        self._predicates, nest = plan.thread_predicates[stage], plan.nest
        spread = [loop for loop in stage.reduction_loops if loop in stage.used_loops]
        self._threads = tuple(sorted(loop.parallel for loop in spread if loop.parallel.is_thread))
        self._blocks = [loop for loop in spread if loop.parallel.is_block]
        # The threads and iterations that hold a partial result of a real element.
        self._is_real = all_of([self._predicates.compute.condition(), stage.write_predicate])
        self.depth = nest.reduction_depth(stage)
        self._inner = self._result_loops_inside(self.depth)
        self._identity = reducer.identity(list(map(self._partial_type, stage.tensors)))
        self._accumulators = tuple(map(self._accumulator, stage.tensors))
        self.workspaces = tuple(map(self._workspace, stage.tensors)) if self._blocks else ()
        # A consumer that runs in the reduction's last iteration must find every subtotal carried.
        self.shared_depth = max((nest.shared_depth(stage, c) for c in nest.consumers[stage]), default=0)
        self._loops = nest.loops_around(stage)[self.depth :]
        over_terms, least_depth = [loop for loop in spread if loop.is_serial], self.shared_depth - self.depth
        self._cascade = CascadeSum(
            reducer,
            self._accumulators,
            stage.tensor.id,
            plan.names,
            self._loops,
            over_terms,
            self._inner,
            least_depth,
        )
        self.batch_depth = self.depth + self._cascade.depth

    def _result_loops_inside(self, depth: int) -> list[Loop]:
        inside = self._plan.nest.loops_around(self._stage)[depth:]
        return [loop for loop in inside if loop.is_serial and loop in self._stage.result_loops]

    def _partial_type(self, tensor: Tensor) -> DType:
        op = self._stage.op
        return op.values[op.outputs.index(tensor.id)].dtype.arithmetic

    def _result(self, tensor: Tensor) -> kir.Cell:
        return self._plan.storage[tensor.id].cell(self._stage.element)

    def _temporary(self, tensor: Tensor, suffix: str, size: int = 1) -> kir.Buffer:
        owner = self._plan.storage[tensor.id].buffer
        return self._plan.names.temporary(owner, suffix, self._partial_type(tensor), size)

    def _accumulator(self, tensor: Tensor) -> kir.Cell:
        result = self._result(tensor)
        if is_own_accumulator(self._plan.state, tensor) and not (self._blocks or self._stage.op.epilogue):
            return result
        buffer = self._temporary(tensor, "partial", loop_volume(self._inner))
        return kir.Cell(buffer, loop_offset(self._inner))

    def _workspace(self, tensor: Tensor) -> kir.Buffer:
        """A global buffer with a partial result for each element and block."""
        shape = (*self._result(tensor).buffer.shape, loop_volume(self._blocks))
        return replace(self._temporary(tensor, "blocks", math.prod(shape)), memory=Memory.GLOBAL, shape=shape)

    def _store(self, cells: Sequence[kir.Cell], values: Sequence[Expr]) -> kir.Body:
        return (kir.Store(tuple(cells), tuple(values), self._stage.tensor.id),)

    def _across_threads(self, cells: tuple[kir.Cell, ...], blocks: Expr) -> kir.Body:
        reduce = kir.AllReduce(cells, self._reducer, self._threads, self._stage.tensor.id)
        return kir.guarded(blocks, (reduce,)) if self._threads else ()

    def _results(self, totals: Sequence[kir.Cell], depth: int) -> kir.Body:
        body: kir.Body = ()
        for tensor, total in zip(self._stage.tensors, totals, strict=True):
            is_wanted = tensor.id in self._plan.state.output_ids or readers(self._plan.state, tensor)
            if is_wanted and (result := self._result(tensor)) != total:
                writers = self._predicates.write[result.buffer.memory].condition()
                test = all_of([writers, self._stage.write_predicate])
                body += kir.guarded(test, self._finished(tensor, result, total, depth))
        return body

    def _finished(self, tensor: Tensor, result: kir.Cell, total: kir.Cell, depth: int) -> kir.Body:
        """The store of one element, which stands after the loops from `depth` on."""
        if (epilogue := self._stage.op.epilogue) is None:
            return (kir.Store((result,), (cast(total, tensor.dtype),), tensor.id),)
        for load in find(Load, epilogue):
            self._require_outside(self._plan.state[load.tensor], depth)
        stage, dtype = self._stage, self._stage.op.values[0].dtype
        lowered = BodyLowering(self._plan, stage, self._findings, [epilogue], stage.write_predicate)
        body = (*lowered.statements, kir.Store((result,), lowered.values, tensor.id))
        return kir.substitute_in(body, {Reduced(dtype): cast(total, dtype)})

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

    def start(self) -> kir.Body:
        """The statements before the loops. Idle threads run them too, since they join the `AllReduce`."""
        own = [cell.buffer for cell in self._accumulators if cell.element is None]
        clear = in_loops(self._inner, self._store(self._started(), self._identity))
        blocks = self._predicates.compute.condition(kir.BLOCK_TYPES)
        return (*map(kir.Allocate, own), *kir.guarded(blocks, clear), *self._cascade.start(blocks))

    def _started(self) -> Sequence[kir.Cell]:
        """The accumulators. One beyond a tile's edge starts no element, so the checker must not count it."""
        real, cells = simplify(self._is_real), self._accumulators
        if self._threads or real == TRUE:
            return cells
        return [replace(c, element=c.element and call("where", real, c.element, -1)) for c in cells]

    def add(self, values: Sequence[Expr]) -> kir.Body:
        """The statements that add one term. A loop that only repeats the work must not add it again."""
        repeats = [loop for loop in self._loops if loop.is_serial and loop not in self._stage.used_loops]
        return kir.guarded(all_of(call("eq", loop.var, 0) for loop in repeats), self._cascade.add(values))

    def end_batch(self) -> kir.Body:
        """The statements after the terms, inside `batch_depth` loops."""
        return self._cascade.carry(self._is_real)

    def finish(self) -> kir.Body:
        """The statements after the loops, which store the result, or else the block's partial result."""
        work = self._predicates.compute
        body = self._across_threads(self._accumulators, work.condition(kir.BLOCK_TYPES))
        if not self._blocks:
            return in_loops(self._inner, body + self._results(self._accumulators, self.depth))
        first = [call("eq", self._plan.launch.var(parallel), 0) for parallel in self._threads]
        writers = all_of([work.condition(), *first, self._stage.write_predicate])
        partials = self._partials(loop_offset(self._blocks))
        return in_loops(self._inner, body + kir.guarded(writers, self._store(partials, self._accumulators)))

    def _partials(self, block: Expr) -> list[kir.Cell]:
        number = self._result(self._stage.tensor).element
        assert number is not None
        count = loop_volume(self._blocks)
        index = element = offset([number, block], [count, 1])
        # Whatever neighbouring threads differ in, when they gather, goes innermost.
        if ParallelType.TIDX not in self._threads:
            size = self.workspaces[0].size // count
            index = offset([_by_thread(number, size), block], [1, size])
        return [kir.Cell(workspace, index, element) for workspace in self.workspaces]

    def finish_across_blocks(self) -> kir.Body:
        """The statements after the grid sync, inside `shared_depth` loops, which combine the blocks."""
        if not self._blocks:
            return ()
        stage, launch, depth = self._stage, self._plan.launch, self.shared_depth
        totals = tuple(kir.Cell(self._temporary(tensor, "total"), ZERO) for tensor in stage.tensors)
        # The threads that shared the terms now share the blocks.
        lanes = [Loop(launch.var(parallel), parallel, ()) for parallel in reversed(self._threads)]
        count, width = loop_volume(self._blocks), loop_volume(lanes)
        turn = Var(f"j{stage.tensor.id}", -(-count // width))
        block = simplify(turn * width + loop_offset(lanes))
        predicates = list(self._predicates.write.values())
        idle = [p for p in kir.BLOCK_TYPES if all(p in threads.first_only for threads in predicates)]
        blocks = predicates[0].condition([*idle, *(p for p in kir.BLOCK_TYPES if p in predicates[0].loops)])
        takers = self._predicates.compute.condition([p for p in kir.THREAD_TYPES if p not in self._threads])
        test = simplify(all_of([takers, stage.write_predicate, block < count]))
        turns = [Loop(turn, ParallelType.SERIAL, ())]
        cascade = CascadeSum(self._reducer, totals, stage.tensor.id, self._plan.names, turns, turns)
        gather = (*kir.guarded(test, cascade.add(self._partials(block))), *cascade.carry(TRUE))
        body = (
            *(kir.Allocate(total.buffer) for total in totals),
            *self._store(totals, self._identity),
            *cascade.start(TRUE),
            kir.For(turn, gather),
            *self._across_threads(totals, TRUE),
            *self._results(totals, min(depth, self.depth)),
        )
        return kir.guarded(blocks, in_loops(self._result_loops_inside(depth), body))


def _by_thread(number: Expr, size: int) -> Expr:
    """Another numbering of `size` elements, in which those of neighbouring threads are neighbours."""
    terms = linear(number).terms.items()
    name = kir.LAUNCH_NAMES[ParallelType.TIDX]
    step = next((k for atom, k in terms if isinstance(atom, Var) and atom.name == name), 1)
    return number % step * (size // step) + number // step if step > 1 and size % step == 0 else number
