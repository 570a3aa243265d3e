"""Whether a schedule reads each element of an input before an output overwrites it.

The input and the output are lowered as two buffers. Each read of the input is then held against the write of
the same element of the output, which must come later in the same thread, or after a sync:

>>> f = wb.Fusion()
>>> x = f.input("x", (4, 4))
>>> y = wb.permute(x, [1, 0], name="y").parallelize(0, "TIDx")
>>> f.alias_output(y, x)
>>> print(f.kernel().problems[0])
y overwrites x in place, which is a race: y reads x[1, 0] at TIDx = 0, and y writes it at TIDx = 1, ...
"""

from collections.abc import Iterator, Mapping, Sequence

from workbench.analysis.dataflow import reachable
from workbench.analysis.segments import segment_numbers
from workbench.arith.expr import FALSE, TRUE, ZERO, Expr, all_of, call, find
from workbench.arith.prover import Point, counterexample, is_never, value_at, witness
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split, Tail
from workbench.lower.emit.dependence import Read, SyncScope, Writer
from workbench.lower.emit.sync_analysis import thread_name
from workbench.lower.kernel_ir import THREAD_TYPES
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage
from workbench.schedule.primitives.in_place import SegmentInplaceUpdate

Syncs = Mapping[tuple[TensorId, Stage], SyncScope]  # between each tensor and each stage that reads it


def idle_types(plan: Plan, stage: Stage) -> list[ParallelType]:
    """The thread types along which all threads compute a stage, though only the first one's value is used."""
    nest, threads = plan.nest, plan.thread_predicates[stage].compute
    users = reachable([stage], nest.consumers.__getitem__)
    used = {
        loop.parallel
        for user in users
        for loop in (*nest.loops_around(user), *user.attach_loops, *user.loops)
    }
    repeating = (p for p in THREAD_TYPES if plan.launch.var(p).extent > 1 and p not in threads.first_only)
    return [parallel for parallel in repeating if parallel not in used]


def races(state: State, reads: Sequence[Read], syncs: Syncs) -> dict[TensorId, Diagnostic]:
    """The first race of each output that has one. The `tensor` of a read is the output that overwrites it."""
    found: dict[TensorId, Diagnostic] = {}
    for read in reads:
        new, reader = read.tensor, read.reader.tensor
        if new.id not in found and (evidence := _evidence(read, syncs)):
            old = _overwritten(read)
            message = (
                f"{new.name} overwrites {state[old].name} in place, which is a race: {evidence}. "
                f"f.segment_inplace_update({new.name!r}) moves the write into a later kernel."
            )
            tensors, fixes = tuple(dict.fromkeys([new.id, old, reader.id])), (SegmentInplaceUpdate(new.id),)
            found[new.id] = Diagnostic(Kind.IN_PLACE_RACE, message, tensors, fixes=fixes)
    return found


def _overwritten(read: Read) -> TensorId:
    alias = read.plan.state.alias_of(read.tensor.id)
    assert alias
    return alias.input


def _evidence(read: Read, syncs: Syncs) -> str | None:
    """Why the read may see a new value, or None if it is proved to see the old one."""
    state, new, reader = read.plan.state, read.tensor, read.reader.tensor
    old, segments = state[_overwritten(read)], segment_numbers(state)
    if segments[reader.id] < segments[new.id] or is_never(read.premise):
        return None
    if segments[reader.id] > segments[new.id]:
        return f"{reader.name} reads {old.name} in a later kernel"
    if (update := read.producer.op.update) and read.reader is read.producer:
        # Its copy of the start writes what is there already.
        in_steps = any(load.tensor == old.id for load in find(Load, *update.expressions))
        return f"the update steps of {new.name} also read {old.name}" if in_steps else None
    unsynced = _unsynced_types(read, syncs)
    repeats = _repeats_elements(read)
    if update or repeats or (writer := read.any_writer()) is None:
        if not unsynced and _is_earlier(read, None) == TRUE:
            return None
        why = f"the loops of {new.name} compute some elements more than once, and " * repeats
        return f"{why}{reader.name} reads {old.name} while {new.name} may have stored that element already"
    threads = list(_threads(read, writer, unsynced))
    goals = [*(call("eq", own, theirs) for _, own, theirs in threads), _is_earlier(read, writer)]
    if counterexample(read.premise, goals) is None:
        return None
    point = witness(read.premise, goals)
    element = f"{old.name}[{', '.join(str(value_at(index, point)) for index in read.element)}]"
    ours, theirs = _names(threads, point)
    if ours == theirs:
        return f"{reader.name} reads {element} after {new.name} has written it"
    writes = f"{new.name} writes it at {theirs}"
    return f"{reader.name} reads {element} at {ours}, and {writes}, with no sync between them"


def _repeats_elements(read: Read) -> bool:
    """Whether two iterations of the loops that choose an element choose the same one.

    Inlining may merge in an axis that the output lacks, and a last tile may be shifted into the one before.
    """
    tensor, stage, size = read.tensor, read.producer, read.plan.binding.evaluate
    lacked = (node for node in stage.index_map.redundant_axes if stage.extents[node.axis] > 1)
    if any(stage.loops[position] in stage.used_loops for node in lacked for position in node.loops):
        return True
    splits = (x for x in tensor.history(tensor.loop) if isinstance(x, Split) and x.tail is Tail.SHIFT_INWARDS)
    return any(size(tensor.axes[x.source].extent) % max(size(tensor.axes[x.inner].extent), 1) for x in splits)


def _has_tma(*tensors: Tensor) -> bool:
    """Any thread of a block may copy any element of a TMA tile, so a barrier stands next to the copy."""
    return any(tensor.op_type.is_tma for tensor in tensors)


def _position(read: Read, stage: Stage) -> tuple[int, ...]:
    """Where a stage stands in the loop tree. Positions compare in the order of the kernel's text."""
    nest, path = read.plan.nest, read.plan.nest.paths[stage]
    levels = zip([nest.children, *(node.children for node in path)], [*path, stage], strict=True)
    return tuple(children.index(child) for children, child in levels)


def _unsynced_types(read: Read, syncs: Syncs) -> list[ParallelType]:
    """The launch indices along which nothing makes the write wait for other threads' reads."""
    nest, start, end = read.plan.nest, _position(read, read.reader), _position(read, read.producer)
    scopes = [
        max(scope, SyncScope.BLOCK) if _has_tma(read.plan.state[tensor], reader.tensor) else scope
        for (tensor, reader), scope in syncs.items()
        if reader in nest.paths and start <= _position(read, nest.stage_of[tensor])
        if _position(read, reader) <= end
    ]
    # A reduction across blocks, on the way from the read to the write, ends a launch. One across threads is
    # no barrier for other memory.
    feeding, fed = (
        reachable([read.producer], nest.producers),
        reachable([read.reader], nest.consumers.__getitem__),
    )
    reductions = (stage for stage in feeding if stage.op.reducer and stage in fed)
    loops = (loop for stage in reductions for loop in stage.reduction_loops if loop.var.extent > 1)
    scopes += [SyncScope.GRID for loop in loops if loop.parallel.is_block]
    types = max(scopes, default=SyncScope.THREAD).shared_types
    return [p for p in types if read.plan.launch.var(p).extent > 1]


def _threads(
    read: Read, writer: Writer, types: Sequence[ParallelType]
) -> Iterator[tuple[ParallelType, Expr, Expr]]:
    """Along each of these types, the index of the reading thread and that of the writing one."""
    plan, idle = read.plan, idle_types(read.plan, read.reader)
    reading = plan.thread_predicates[read.reader].compute
    writing = plan.thread_predicates[read.producer].write[Memory.GLOBAL]
    for parallel in types:
        own = ZERO if parallel in idle else reading.index(parallel)
        another = call("where", call("eq", own, 0), ZERO + 1, ZERO)
        if parallel.is_thread and _has_tma(read.reader.tensor, read.tensor):
            yield parallel, own, another
        elif parallel in writing.loops:
            yield parallel, own, writer[writing.loops[parallel].var]
        else:  # either the first thread writes it, or all do
            yield parallel, own, ZERO if parallel in writing.first_only else another


def _is_earlier(read: Read, writer: Writer | None) -> Expr:
    """Whether the read comes first in the loops around both. With no `writer`, any iteration may write."""
    nest, reader, producer = read.plan.nest, read.reader, read.producer
    is_first = _position(read, reader) <= _position(read, producer)
    depth = nest.shared_depth(reader, producer)
    if writer is not None and is_first:  # a reduction stores its results after its reduction loops
        depth = min(depth, nest.reduction_depth(producer))
    condition: Expr = TRUE if is_first and (writer is not None or reader is not producer) else FALSE
    for loop in reversed([loop for loop in nest.loops_around(producer)[:depth] if loop.is_serial]):
        if writer is None:
            return FALSE
        written_at = writer.get(loop.var, ZERO)
        condition = call("or", loop.var < written_at, all_of([call("eq", loop.var, written_at), condition]))
    return condition


def _names(threads: Sequence[tuple[ParallelType, Expr, Expr]], point: Point) -> tuple[str, str]:
    ours = tuple((parallel, value_at(own, point)) for parallel, own, _ in threads)
    theirs = tuple((parallel, value_at(other, point)) for parallel, _, other in threads)
    return thread_name(ours), thread_name(theirs)
