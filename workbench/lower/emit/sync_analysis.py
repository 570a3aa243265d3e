"""Sync analysis: how far away the writer of each read is, or why the reader cannot get at the element.

Here each thread reads what another one wrote. In registers that is a problem, and in shared memory it needs
a barrier:

>>> f = wb.Fusion()
>>> t = wb.neg(f.input("x", (4, 4)), name="t").parallelize(0, "TIDx")
>>> y = f.output(wb.exp(t, name="y")).parallelize(1, "TIDx")
>>> print(f.kernel().problems[0])
A block sync is missing between t and y, ... y reads t[1, 0] at TIDx = 0, but ... written at TIDx = 1 ...
>>> _ = t.set_memory("shared")
>>> print(f.kernel().passes["bind"])
t = shared float32[16]
for i3 in range(4):
  t[tx * 4 + i3] = neg(x[tx * 4 + i3])
sync block
for i4 in range(4):
  y[i4 * 4 + tx] = exp(t[i4 * 4 + tx])
"""

from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.arith.expr import ZERO, Expr
from workbench.arith.prover import Point, value_at
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.tensor import Memory
from workbench.lower.emit.dependence import Read, SyncScope, Writer
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.stage import Loop
from workbench.schedule.primitives.loops import SetMemory
from workbench.schedule.primitives.segment import Segment

_REACH = {Memory.LOCAL: SyncScope.THREAD, Memory.SHARED: SyncScope.BLOCK, Memory.GLOBAL: SyncScope.GRID}


Thread = tuple[tuple[ParallelType, int], ...]  # its index along each type of which the launch has several


def thread_name(thread: Thread) -> str:
    return ", ".join(f"{parallel} = {index}" for parallel, index in thread)


@dataclass(frozen=True, slots=True)
class Crossing:
    """An element that one thread wrote, in a memory that the thread that reads it cannot see."""

    tensor: TensorId
    element: tuple[int, ...]
    writer: Thread
    reader: Thread


@dataclass(frozen=True, slots=True)
class MissingSync(Diagnostic):
    """It has no `crossing` if only nvFuser's rule is broken, and at these sizes no read does cross."""

    crossing: Crossing | None = None


def find_writer(read: Read) -> tuple[Writer, SyncScope, Diagnostic | None]:
    """The nearest writer, and the sync that it needs. If there is a problem, the writer may be a guess."""
    reach = _REACH[read.plan.state.memory(read.tensor)]
    for scope in SyncScope:
        if (writer := read.proven_writer(scope.shared_types)) is None:
            continue
        if scope <= reach:
            return writer, scope, _unmapped(read, reach)
        return read.guess(reach.shared_types), reach, _out_of_reach(read, writer, scope, reach)
    return read.guess(reach.shared_types), reach, _not_computed(read)


def _unmapped(read: Read, reach: SyncScope) -> Diagnostic | None:
    """Apply nvFuser's rule, which is stricter than the proof: loops of one type must be mapped."""
    is_exempt = read.reader.op.kind in (OpKind.COMPUTE, OpKind.ORDERED)
    if is_exempt or read.producer.attach_loops or read.reader.attach_loops:
        return None
    state, space = read.plan.state, read.plan.space
    theirs = {loop.parallel: loop for loop in read.reader.used_loops}
    for loop in read.producer.result_loops:
        if loop.parallel not in reach.shared_types or (other := theirs.get(loop.parallel, loop)) is loop:
            continue
        a, b = (space.promotion.promoted(each.axes[0]) for each in (loop, other))
        is_own = a in state.owners and b in state.owners
        if space.group(a) == space.group(b) or (is_own and id_graph(state, Mode.ALMOST_EXACT).mapped(a, b)):
            continue
        unit = "block" if loop.parallel.is_block else "thread"
        evidence = (
            f"the {loop.parallel} loop of {read.reader.tensor.name} is not mapped to the {loop.parallel} "
            f"loop of {read.tensor.name}, so nvFuser assumes that one {unit} reads what another {unit} "
            f"wrote. (At these sizes no {unit} actually does.)"
        )
        scope = SyncScope.GRID if loop.parallel.is_block else SyncScope.BLOCK
        return _missing_sync(read, scope, loop, evidence)
    return None


def _out_of_reach(read: Read, writer: Writer, scope: SyncScope, reach: SyncScope) -> Diagnostic:
    suspects = [loop for loop in read.producer.result_loops if loop.parallel in reach.shared_types]
    suspects.sort(key=lambda loop: loop.parallel.is_block != (scope is SyncScope.GRID))

    def is_sole_cause(loop: Loop) -> bool:
        return read.proven_writer([p for p in reach.shared_types if p is not loop.parallel]) is not None

    crossing = _crossing(read, writer, point := read.witness(reach.shared_types))
    evidence = (
        f"{read.reader.tensor.name} reads {_element(read, point)} at {thread_name(crossing.reader)}, but "
        f"that element was written at {thread_name(crossing.writer)} and is in another "
        f"{'block' if scope is SyncScope.GRID else 'thread'}'s "
        f"{'registers' if reach is SyncScope.THREAD else 'shared memory'}."
    )
    blamed = next(filter(is_sole_cause, suspects), suspects[0] if suspects else None)
    return _missing_sync(read, scope, blamed, evidence, crossing)


def _crossing(read: Read, writer: Writer, point: Point) -> Crossing:
    """Along a type of which the producer has no loop, either index 0 writes, or each index its own copy."""
    predicates = read.plan.thread_predicates
    reading = predicates[read.reader].compute
    writing = predicates[read.producer].write[read.plan.state.memory(read.tensor)]

    def written_at(parallel: ParallelType) -> Expr:
        if parallel in writing.loops:
            return writer[writing.loops[parallel].var]
        return ZERO if parallel in writing.first_only else reading.index(parallel)

    launched = [parallel for parallel in LAUNCH_NAMES if read.plan.launch.var(parallel).extent > 1]
    return Crossing(
        read.tensor.id,
        tuple(value_at(index, point) for index in read.element),
        tuple((parallel, value_at(written_at(parallel), point)) for parallel in launched),
        tuple((parallel, value_at(reading.index(parallel), point)) for parallel in launched),
    )


def _missing_sync(
    read: Read, scope: SyncScope, loop: Loop | None, evidence: str, crossing: Crossing | None = None
) -> Diagnostic:
    tensor, reader = read.tensor, read.reader.tensor
    positions = [position for position, own in enumerate(read.producer.loops) if own is loop][:1]
    where = f"axis {positions[0]} of {tensor.name} is {loop.parallel}, and " if loop and positions else ""
    level, memory = ("grid", Memory.GLOBAL) if scope is SyncScope.GRID else ("block", Memory.SHARED)
    message = (
        f"A {level} sync is missing between {tensor.name} and {reader.name}, which are parallelized "
        f"inconsistently: {where}{evidence} Parallelize both tensors the same way, or keep {tensor.name} in "
        f"{memory} memory."
    )
    axes = tuple(tensor.loop[position] for position in positions)
    fixes = SetMemory(tensor.id, memory), Segment((tensor.id,))  # a kernel's end is a sync that always works
    return MissingSync(
        Kind.MISSING_SYNC, message, (tensor.id, reader.id), axes, fixes=fixes, crossing=crossing
    )


def _not_computed(read: Read) -> Diagnostic:
    tensor, reader = read.tensor, read.reader.tensor
    message = (
        f"{reader.name} reads {_element(read, read.witness(()))} in an iteration of their shared loops that "
        f"does not compute that element. Inline {tensor.name}, or its producers, less deeply."
    )
    shared = tensor.loop[: tensor.inline_position]
    return Diagnostic(Kind.WRONG_ELEMENT, message, (tensor.id, reader.id), shared)


def _element(read: Read, point: Point) -> str:
    return f"{read.tensor.name}[{', '.join(str(value_at(index, point)) for index in read.element)}]"
