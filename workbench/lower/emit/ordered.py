"""The statements of an update, a scan or a sort.

An update copies what it starts from into its own buffer, and then takes its steps there:

>>> f = wb.Fusion()
>>> x, r = f.input("x", (8,)), wb.reduce_axis((1, 8))
>>> y = f.output(wb.update(x, lambda i: wb.store([r], x[r - 1] + x[r], over=r), name="y"))
>>> print(f.kernel().loop_nest)
for i1 in range(8):
  y[i1] = x[i1]
for i2 in range(7):
  y[i2 + 1] = y[i2] + y[i2 + 1]

The loops of a scan or a sort gather whole rows into a buffer. The rows are scanned or sorted there, by the
threads of those loops together, and the same loops then store the results.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, Var, all_of, call, cast, const, find, substitute
from workbench.arith.prover import simplified_if_static
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir.constraints import constrained_loops
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Scan, Sort, Update
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split
from workbench.lower import kernel_ir as kir
from workbench.lower.emit.reductions import in_loops, loop_offset, loop_volume
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.loops import SetMemory


@dataclass(frozen=True, slots=True)
class Parts:
    """`inside` stands within all the stage's loops. `before` and `after` stand within `depth` of them."""

    depth: int
    before: kir.Body
    inside: kir.Body
    after: kir.Body = ()


def lower_ordered(plan: Plan, stage: Stage, findings: Findings) -> Parts:
    ordered = stage.op.ordered
    assert ordered
    if isinstance(ordered, Update):
        return _Update(plan, stage, ordered, findings).parts()
    return _Collective(plan, stage, ordered, findings).parts()


def _serial(var: Var) -> Loop:
    return Loop(var, ParallelType.SERIAL, ())


def _move_out(tensor: Tensor, host: Stage, loops: Sequence[Loop]) -> ComputeAt | Uninline:
    """The step that leaves a tensor inside just these loops of another."""
    position = sum(loop in loops for loop in host.loops)
    return (
        ComputeAt(tensor.id, host.tensor.id, position) if tensor.placement else Uninline(tensor.id, position)
    )


class _Update:
    def __init__(self, plan: Plan, stage: Stage, update: Update, findings: Findings) -> None:
        self._plan, self._stage, self._update, self._findings = plan, stage, update, findings
        self._depth, self._threads = plan.nest.reduction_depth(stage), plan.thread_predicates[stage].compute
        self._storages = [plan.storage[tensor.id] for tensor in stage.tensors]
        self._inside = plan.nest.loops_around(stage)[self._depth :]
        # The blocks and threads that share out the steps.
        self._lanes = [x for x in stage.reduction_loops if x.parallel.is_launch and x in stage.used_loops]

    def parts(self) -> Parts:
        self._require_one_writer()
        self._require_reach()
        if any(storage.buffer.size == 0 for storage in self._storages):
            return Parts(self._depth, (), ())
        return Parts(self._depth, self._start(), self._step())

    def _require_one_writer(self) -> None:
        """Work that is only repeated does no harm elsewhere, but here it would take each step twice."""
        stage = self._stage
        writers = self._plan.thread_predicates[stage].write
        is_shifted = any(
            isinstance(step.transform, Split) and stage.extents.last_tile(step.transform)
            for step in stage.index_map.steps
        )
        is_repeated = any(loop.parallel.is_launch for loop in stage.attach_loops) or any(
            stage.extents[node.axis] > 1 for node in stage.index_map.redundant_axes
        )
        if is_shifted:
            raise self._refusal(
                "it shares a loop whose last tile is shifted inwards. Use a guarded tail for that split"
            )
        if Memory.GLOBAL in writers and is_repeated:
            advice = "Keep it in registers or shared memory, or inline it less deeply"
            raise self._refusal(
                f"it is in global memory, and several iterations compute each element. {advice}"
            )
        if len({threads.first_only for threads in writers.values()}) > 1:
            raise self._refusal(
                "its siblings are in different kinds of memory, which different threads write. Put them "
                "all in the same memory"
            )

    def _refusal(self, reason: str) -> Error:
        tensor = self._stage.tensor
        message = f"Some steps of the update of {tensor.name} would run twice: {reason}."
        return refusal(Kind.ORDERED_AXIS, message, tensors=[tensor.id])

    def _require_reach(self) -> None:
        """Each of the threads that share the steps may store any element, so all must see one buffer."""
        for tensor, loop in ((t, loop) for t in self._stage.tensors for loop in self._lanes):
            needed = Memory.GLOBAL if loop.parallel.is_block else Memory.SHARED
            if self._plan.state.memory(tensor) not in (needed, Memory.GLOBAL):
                place = self._stage.loops.index(loop)
                message = (
                    f"Axis {place} of {tensor.name} is {loop.parallel}, and each of its iterations may store "
                    f"any element of {tensor.name}. Keep {tensor.name} in {needed} memory."
                )
                fixes, axes = (SetMemory(tensor.id, needed),), (tensor.loop[place],)
                raise Error(Diagnostic(Kind.MISSING_SYNC, message, (tensor.id,), axes, fixes=fixes))

    def _start(self) -> kir.Body:
        """The copy of the starting values. Threads that share the steps share its innermost loop too."""
        plan, stage = self._plan, self._stage
        for load in find(Load, *stage.op.values):
            self._require_outside(plan.state[load.tensor])
        start = BodyLowering(plan, stage, self._findings, stage.op.values, stage.write_predicate)
        cells = tuple(storage.cell(stage.element) for storage in self._storages)
        body = (*start.statements, kir.Store(cells, start.values, stage.tensor.id))
        body = kir.guarded(stage.write_predicate, body)
        whole = list(stage.unlooped.values())
        if self._lanes:
            last, width = whole.pop() if whole else Var("once", 1), loop_volume(self._lanes)
            whole.append(turn := Var(f"j{stage.tensor.id}", -(-last.extent // width)))
            index = simplify(turn * width + loop_offset(self._lanes))
            body = kir.guarded(simplify(index < last.extent), kir.substitute_in(body, {last: index}))
        inner = [loop for loop in self._inside if loop.is_serial and loop in stage.result_loops]
        body = kir.guarded(self._threads.condition(), in_loops([*inner, *map(_serial, whole)], body))
        if any(loop.parallel.is_block for loop in self._lanes):
            return *body, kir.GridSync()
        return (*body, kir.Barrier()) if self._lanes else body

    def _require_outside(self, read: Tensor) -> None:
        nest, tensor = self._plan.nest, self._stage.tensor
        if (writer := nest.stage_of.get(read.id)) and nest.shared_depth(writer, self._stage) > self._depth:
            fix = _move_out(read, self._stage, nest.loops_around(self._stage)[: self._depth])
            message = (
                f"{tensor.name} takes its initial values from {read.name}, but {read.name} is computed "
                f"inside the loops of the update. Compute {read.name} further out."
            )
            raise refusal(Kind.CANNOT_ORDER, message, tensors=[read.id, tensor.id], fixes=[fix])

    def _step(self) -> kir.Body:
        plan, stage, update, guard = self._plan, self._stage, self._update, self._stage.compute_predicate
        test = BodyLowering(plan, stage, self._findings, [update.condition], guard, is_step=True)
        condition = simplified_if_static(test.values[0])
        step = BodyLowering(plan, stage, self._findings, update.values, all_of([guard, condition]), True)
        if (element := step.target(update.target)) is None:
            return ()
        cells = tuple(storage.cell_at(element) for storage in self._storages)
        store = kir.guarded(condition, (*step.statements, kir.Store(cells, step.values, stage.tensor.id)))
        # A loop that only repeats the work must not take a step again.
        once = (call("eq", x.var, 0) for x in self._inside if x.is_serial and x not in stage.used_loops)
        return kir.guarded(all_of([self._threads.condition(), *once, guard]), (*test.statements, *store))


class _Collective:
    """A scan or a sort. `_lanes` are the thread loops along a row, and `_rows` tell the rows apart."""

    def __init__(self, plan: Plan, stage: Stage, ordered: Scan | Sort, findings: Findings) -> None:
        self._plan, self._stage, self._ordered, self._findings = plan, stage, ordered, findings
        tensor, around = stage.tensor, plan.nest.loops_around(stage)
        along = [stage.loops[tensor.loop.index(axis)] for axis in constrained_loops(tensor)]
        along = self._along = [loop for loop in along if loop in stage.used_loops]
        self._depth = next(
            (k for k, loop in enumerate(around) if loop in along and loop.is_serial), len(around)
        )
        self._inner = [loop for loop in around[self._depth :] if loop.is_serial and loop in stage.used_loops]
        self._lanes = [loop for loop in along if loop.parallel.is_thread]
        self._serial_rows = [loop for loop in self._inner if loop not in along]
        others = [x for x in stage.used_loops if x.parallel.is_thread and x not in along and self._lanes]
        self._rows = [*others, *self._serial_rows]
        self._length = plan.binding.evaluate(tensor.axes[tensor.root[ordered.axis]].extent)
        self._place = stage.logical[tensor.constrained[0]]
        self._keys = self._buffer("row", stage.op.values[0].dtype.arithmetic)
        self._buffers = [
            self._keys,
            *([self._buffer("order", DType.INT64)] if isinstance(ordered, Sort) else []),
        ]
        workers = plan.thread_predicates[stage].compute
        if self._lanes:  # the rows are in shared memory, so one of the threads that hold copies is enough
            spare = {p for p in kir.THREAD_TYPES if p not in workers.loops and plan.launch.var(p).extent > 1}
            workers = replace(workers, first_only=workers.first_only | spare)
        self._is_worker = workers.condition()

    def _buffer(self, suffix: str, dtype: DType) -> kir.Buffer:
        owner, size = self._plan.storage[self._stage.tensor.id].buffer, loop_volume(self._rows) * self._length
        buffer = self._plan.names.temporary(owner, suffix, dtype, size)
        return replace(buffer, memory=Memory.SHARED) if self._lanes else buffer

    def _cells(self, place: Expr) -> tuple[kir.Cell, ...]:
        index = simplified_if_static(loop_offset(self._rows) * self._length + place)
        return tuple(kir.Cell(buffer, index) for buffer in self._buffers)

    def _store(self, cells: Sequence[kir.Cell], values: Sequence[Expr]) -> kir.Store:
        return kir.Store(tuple(cells), tuple(values), self._stage.tensor.id)

    def parts(self) -> Parts:
        plan, stage = self._plan, self._stage
        self._require_readers_after()
        if self._length == 0:
            return Parts(self._depth, (), ())
        body = BodyLowering(plan, stage, self._findings, stage.op.values, stage.compute_predicate)
        values = [cast(body.values[0], self._keys.dtype), self._place][: len(self._buffers)]
        gather = (*body.statements, self._store(self._cells(self._place), values))
        inside = kir.guarded(all_of([self._is_worker, stage.compute_predicate]), gather)
        sync = (kir.Barrier(),) if self._lanes else ()
        is_reused = any(loop.is_serial for loop in plan.nest.loops_around(stage)[: self._depth])
        after = (*sync, *self._network(), *in_loops(self._inner, self._results()), *sync * is_reused)
        return Parts(self._depth, tuple(map(kir.Allocate, self._buffers)), inside, after)

    def _require_readers_after(self) -> None:
        nest, stage = self._plan.nest, self._stage
        for consumer in nest.consumers[stage]:
            if nest.shared_depth(stage, consumer) > self._depth:
                tensor, outside = stage.tensor, nest.loops_around(stage)[: self._depth]
                message = (
                    f"{consumer.tensor.name} would read {tensor.name} before its {stage.op.name} has "
                    f"processed the whole row. Inline {tensor.name}, or its producers, less deeply."
                )
                fix = Uninline(tensor.id, sum(loop in outside for loop in stage.loops))
                raise refusal(
                    Kind.CANNOT_ORDER, message, tensors=[tensor.id, consumer.tensor.id], fixes=[fix]
                )

    def _results(self) -> kir.Body:
        plan, stage, body = self._plan, self._stage, list[kir.Statement]()
        for tensor, cell in zip(stage.tensors, self._cells(self._place)[-len(stage.tensors) :], strict=True):
            result = plan.storage[tensor.id].cell(stage.element)
            writers = plan.thread_predicates[stage].write[result.buffer.memory].condition()
            store = self._store([result], [cast(cell, tensor.dtype)])
            body += kir.guarded(all_of([writers, stage.write_predicate]), (store,))
        return tuple(body)

    def _in_each_row(self, body: kir.Body) -> kir.Body:
        """Beyond the edge of a tile there is no row. Wherever there is one, it has a first element."""
        is_real = simplify(
            substitute(self._stage.compute_predicate, {loop.var: ZERO for loop in self._along})
        )
        return kir.guarded(self._is_worker, in_loops(self._serial_rows, kir.guarded(is_real, body)))

    def _network(self) -> kir.Body:
        """Rounds in each of which the threads combine or compare disjoint pairs of a row's elements.

        A scan is Sklansky's. A sort is bitonic, with each comparison the same way round, so a pair whose
        second element is beyond the row can be left out.
        """
        ordered, id_, names = self._ordered, self._stage.tensor.id, self._plan.names
        if isinstance(ordered, Scan) and not self._lanes:
            return self._in_each_row(self._running_total(ordered))
        if not (rounds := (self._length - 1).bit_length()):
            return ()
        pairs, width = 1 << rounds - 1, loop_volume(self._lanes)
        size, step, turn = (
            Var(names.new("size"), rounds),
            Var(names.new("step"), rounds),
            Var(f"j{id_}", -(-pairs // width)),
        )
        pair, bit = (
            simplify(turn * width + loop_offset(self._lanes)),
            size if isinstance(ordered, Scan) else size - step,
        )
        half = call("shl", const(1), bit)
        start, within = call("shl", call("shr", pair, bit), bit + 1), call("and", pair, half - 1)
        if isinstance(ordered, Scan):
            places = start + half - 1, start + half + within
        else:
            places = (
                start + within,
                start + half + call("where", call("eq", step, 0), half - 1 - within, within),
            )
        owner = self._plan.storage[id_].buffer
        low, high = (kir.Cell(names.temporary(owner, x, DType.INT64), ZERO) for x in ("low", "high"))
        work = kir.guarded(high < self._length, self._on_pair(self._cells(low), self._cells(high)))
        each = (
            kir.Allocate(low.buffer),
            kir.Allocate(high.buffer),
            self._store([low, high], list(map(simplify, places))),
            *work,
        )
        body = self._in_each_row((kir.For(turn, kir.guarded(simplify(pair < pairs), each)),))
        body += (kir.Barrier(),) if self._lanes else ()
        return (
            kir.For(
                size,
                body
                if isinstance(ordered, Scan)
                else (kir.For(step, kir.guarded(simplify(step <= size), body)),),
            ),
        )

    def _on_pair(self, low: Sequence[kir.Cell], high: Sequence[kir.Cell]) -> kir.Body:
        if isinstance(self._ordered, Scan):
            return (self._store(high, self._ordered.reducer.combine(low, high)),)
        a, b = (high[0], low[0]) if self._ordered.descending else (low[0], high[0])
        is_swapped = call("or", _is_less(b, a), all_of([call("not", _is_less(a, b)), high[1] < low[1]]))
        return (kir.If(is_swapped, (self._store([*low, *high], [*high, *low]),)),)

    def _running_total(self, scan: Scan) -> kir.Body:
        """One thread's scan. A float32 total would drift over a long row, so it is kept in float64."""
        dtype = DType.FLOAT64 if self._keys.dtype.is_float else self._keys.dtype
        owner, place = (
            self._plan.storage[self._stage.tensor.id].buffer,
            Var(f"j{self._stage.tensor.id}", self._length),
        )
        total, [cell] = kir.Cell(self._plan.names.temporary(owner, "total", dtype), ZERO), self._cells(place)
        add = self._store([total], scan.reducer.combine([total], [cast(cell, dtype)]))
        loop = kir.For(place, (add, self._store([cell], [cast(total, cell.dtype)])))
        return kir.Allocate(total.buffer), self._store([total], scan.reducer.identity([dtype])), loop


def _is_less(a: Expr, b: Expr) -> Expr:
    """In the order in which NaN is the largest number."""
    if not a.dtype.is_float:
        return a < b
    return call("or", a < b, all_of([call("eq", a, a), call("ne", b, b)]))
