"""The verdict on a read: how far away its writer is, or why the reader cannot get at the element."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.arith.expr import Expr, Var
from workbench.arith.prover import Point, value_at
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.op import OpKind
from workbench.ir.tensor import Memory
from workbench.lower.emit.dependence import Read, SyncScope
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.stage import Loop
from workbench.schedule.primitives.loops import SetMemory

_REACH = {Memory.LOCAL: SyncScope.THREAD, Memory.SHARED: SyncScope.BLOCK, Memory.GLOBAL: SyncScope.GRID}


@dataclass(frozen=True, slots=True)
class Source:
    """The iteration of the producer that wrote the element. With a `problem`, it may be only a guess."""

    writer: Mapping[Var, Expr]
    scope: SyncScope
    problem: Diagnostic | None = None


def find_source(read: Read) -> Source:
    """The nearest writer, so that no sync is added that is not needed."""
    reach = _REACH[read.plan.state.memory(read.tensor)]
    for scope in SyncScope:
        if (writer := read.proven_writer(scope.shared_types)) is None:
            continue
        if scope <= reach:
            return Source(writer, scope, _unmapped(read, reach))
        return Source(read.guess(reach.shared_types), reach, _out_of_reach(read, scope, reach))
    return Source(read.guess(reach.shared_types), reach, _not_computed(read))


def _unmapped(read: Read, reach: SyncScope) -> Diagnostic | None:
    """nvFuser's own rule, which is stricter than the proof: loops of one type must run as one set."""
    if read.reader.op.kind is OpKind.COMPUTE or read.producer.attach_loops or read.reader.attach_loops:
        return None
    state, space = read.plan.state, read.plan.space
    theirs = {loop.parallel: loop for loop in read.reader.used_loops}
    for loop in read.producer.result_loops:
        if loop.parallel not in reach.shared_types or (other := theirs.get(loop.parallel, loop)) is loop:
            continue
        a, b = (space.promotion.promoted(each.axes[0]) for each in (loop, other))
        is_own = a in state.owners and b in state.owners
        if space.key(a) != space.key(b) and not (is_own and id_graph(state, Mode.ALMOST_EXACT).mapped(a, b)):
            evidence = (
                f"the {loop.parallel} loop of {read.reader.tensor.name} runs as another "
                "set of axes, so nvFuser "
                "takes its reads to cross. (At these sizes they happen not to.)"
            )
            return _missing_sync(
                read, SyncScope.GRID if loop.parallel.is_block else SyncScope.BLOCK, loop, evidence
            )
    return None


def _out_of_reach(read: Read, scope: SyncScope, reach: SyncScope) -> Diagnostic:
    suspects = [loop for loop in read.producer.result_loops if loop.parallel in reach.shared_types]
    suspects.sort(key=lambda loop: loop.parallel.is_block != (scope is SyncScope.GRID))

    def is_sole_cause(loop: Loop) -> bool:
        return read.proven_writer([p for p in reach.shared_types if p is not loop.parallel]) is not None

    point, threads = read.witness(reach.shared_types), read.plan.thread_predicates[read.reader].compute
    launched = [parallel for parallel in LAUNCH_NAMES if read.plan.launch.var(parallel).extent > 1]
    who = ", ".join(f"{parallel} = {value_at(threads.index(parallel), point)}" for parallel in launched)
    evidence = (
        f"at {who} {read.reader.tensor.name} reads {_element(read, point)} from another "
        f"{'block' if scope is SyncScope.GRID else 'thread'}'s "
        f"{'registers' if reach is SyncScope.THREAD else 'shared memory'}."
    )
    blamed = next(filter(is_sole_cause, suspects), suspects[0] if suspects else None)
    return _missing_sync(read, scope, blamed, evidence)


def _missing_sync(read: Read, scope: SyncScope, loop: Loop | None, evidence: str) -> Diagnostic:
    tensor, reader = read.tensor, read.reader.tensor
    positions = [position for position, own in enumerate(read.producer.loops) if own is loop][:1]
    where = f"axis {positions[0]} of {tensor.name} is {loop.parallel}, and " if loop and positions else ""
    level, memory = ("grid", Memory.GLOBAL) if scope is SyncScope.GRID else ("block", Memory.SHARED)
    message = (
        f"A {level} sync is missing between {tensor.name} and {reader.name}, which are parallelized "
        f"inconsistently: {where}{evidence} Parallelize them alike, or keep {tensor.name} in {memory} memory."
    )
    axes = tuple(tensor.loop[position] for position in positions)
    return Diagnostic(
        Kind.MISSING_SYNC, message, (tensor.id, reader.id), axes, fixes=(SetMemory(tensor.id, memory),)
    )


def _not_computed(read: Read) -> Diagnostic:
    tensor, reader = read.tensor, read.reader.tensor
    message = (
        f"{reader.name} reads {_element(read, read.witness(()))} in an iteration of their shared loops "
        f"that does not compute it. Inline {tensor.name}, or its producers, less deeply."
    )
    return Diagnostic(
        Kind.WRONG_ELEMENT, message, (tensor.id, reader.id), tensor.loop[: tensor.inline_position]
    )


def _element(read: Read, point: Point) -> str:
    return f"{read.tensor.name}[{', '.join(str(value_at(index, point)) for index in read.element)}]"
