"""Scheduling without broadcast axes: take them out of the intermediates, and put them back to inline."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import in_use, readers
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.arith.expr import ONE, ZERO, Expr
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import AxisId, AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, Op, OpKind, Position, TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ops.broadcast import broadcast
from workbench.ops.builder import Builder
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.compute_at import require_unplaced
from workbench.schedule.primitives.inline_position import UninlineAll
from workbench.schedule.rewrites.copies import rewrite_loads

_COPIES = (OpKind.SET, OpKind.BROADCAST, OpKind.SQUEEZE)


@dataclass(frozen=True, slots=True)
class RemoveBroadcasts(Step):
    """An op then reads a producer that simply lacks the axis. Inputs, outputs and views keep their shapes."""

    kind = "remove_broadcasts"

    def apply(self, state: State) -> State:
        require_nothing_inlined(state, "remove the broadcasts")
        for id_ in [tensor.id for tensor in state if _is_plain(state, tensor)]:
            tensor = state[id_]
            kept = [axis.id for axis in tensor.domain(tensor.root) if axis.expanded or not axis.is_broadcast]
            if len(kept) < len(tensor.root):
                state = _without_broadcasts(state, tensor, kept)
        return _with_copies_named(state)


def _without_broadcasts(state: State, tensor: Tensor, kept: Sequence[AxisId]) -> State:
    if tensor.transforms:
        message = f"Cannot remove the broadcasts of {tensor.name}: it is transformed. Remove them first."
        raise refusal(Kind.ALREADY_SCHEDULED, message, tensors=[tensor.id])

    def drop(load: Load) -> Iterable[Expr]:
        return (index for axis, index in zip(tensor.visible, load.indices, strict=True) if axis in kept)

    state = _with_root(state, tensor.with_domains(axes={axis: tensor.axes[axis] for axis in kept}), kept)
    return rewrite_loads(state, tensor.consumers, tensor.id, lambda x: replace(x, indices=tuple(drop(x))))


@dataclass(frozen=True, slots=True)
class AddBroadcasts(Step):
    """Give each intermediate a broadcast for each axis that its consumers have and it lacks.

    Where they disagree, a broadcast op goes in between. The tensors that gained axes are the results.
    """

    kind = "add_broadcasts"
    is_internal = True

    def apply(self, state: State) -> State:
        require_nothing_inlined(state, "restore the broadcasts")
        before = state
        for id_ in [tensor.id for tensor in reversed(in_use(state)) if not tensor.is_input]:
            tensor = state[id_]
            gaps = {
                c: _gaps(tensor, state[c]) for c in readers(before, before[id_]) if id_ in state[c].producers
            }
            is_free = _is_plain(state, tensor) and tensor.root == tensor.visible
            if is_free and len(set(gaps.values())) == 1 and any(flags := next(iter(gaps.values()))):
                state = _with_broadcasts(state, tensor, flags, list(gaps))
                continue
            for consumer, flags in gaps.items():
                if any(flags) and id_ in state[consumer].producers and not _only_adds(state[consumer], flags):
                    builder = Builder(state, "broadcast")
                    between = broadcast(builder, state[id_], flags)
                    state = _read_whole(builder.state, [consumer], id_, between)
        grown = [t.id for t in state if t.id >= len(before.tensors) or t.root != before[t.id].root]
        return replace(_with_copies_named(state), results=tuple(grown))

    def summary(self, state: State) -> str:
        return "# the broadcasts are added back"


def _gaps(tensor: Tensor, consumer: Tensor) -> tuple[bool, ...]:
    """Which root axes of the consumer the tensor lacks; empty unless it is read whole, and in order."""
    read = [axis for _, axis in axis_pairs(tensor, consumer)]
    if len(read) < len(tensor.visible) or read != [axis for axis in consumer.root if axis in read]:
        return ()
    return tuple(axis not in read for axis in consumer.root)


def _only_adds(consumer: Tensor, gaps: Sequence[bool]) -> bool:
    new = (axis for axis, is_gap in zip(consumer.domain(consumer.root), gaps, strict=True) if is_gap)
    return _is_copy(consumer) and all(axis.is_broadcast for axis in new)


def _with_broadcasts(state: State, tensor: Tensor, gaps: Sequence[bool], users: Sequence[TensorId]) -> State:
    editor, old = DomainEditor(state.next_axis, tensor), iter(tensor.root)
    root = [editor.new(ONE, AxisKind.BROADCAST) if is_gap else next(old) for is_gap in gaps]
    state = _with_root(state, tensor.with_domains(axes=editor.axes), root)

    def widen(load: Load) -> Load:
        indices = iter(load.indices)
        return replace(load, indices=tuple(ZERO if is_gap else next(indices) for is_gap in gaps))

    state = rewrite_loads(state, set(tensor.consumers) - set(users), tensor.id, widen)
    return _read_whole(state, users, tensor.id, state[tensor.id])


def _read_whole(state: State, consumers: Iterable[TensorId], old: TensorId, new: Tensor) -> State:
    load = Load(new.id, tuple(map(Mapped, range(len(new.visible)))), new.dtype)
    return rewrite_loads(state, consumers, old, lambda _: load)


@dataclass(frozen=True, slots=True)
class RestoreBroadcasts(Composite):
    """Add the broadcasts back, and schedule them as the axes that they stand for."""

    kind = "restore_broadcasts"

    def expand(self, state: State) -> list[Step]:
        builder = ScheduleBuilder(state)
        builder.do(AddBroadcasts())
        after, grown = builder.state, builder.state.results
        models = {consumer for id_ in grown for consumer in readers(after, after[id_])} - set(grown)
        for model in sorted(models):
            builder.do(Propagate(model, selected=grown))
            builder.do(ParallelizeLike(model, selected=grown))
        return builder.primitives


def _is_plain(state: State, tensor: Tensor) -> bool:
    is_boundary = tensor.is_input or tensor.id in state.output_ids
    return not is_boundary and not tensor.siblings and tensor.root == tensor.logical


def _is_copy(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.kind in _COPIES and tensor.root == tensor.logical


def _with_root(state: State, tensor: Tensor, root: Sequence[AxisId]) -> State:
    """The tensor over another root. A lost axis is read at 0, and a new one becomes an innermost loop."""
    assert tensor.op is not None
    places: Mapping[AxisId, int] = {axis: place for place, axis in enumerate(root)}

    def renumber(expr: Expr) -> Expr:
        if not isinstance(expr, Mapped | Position):
            return expr
        return replace(expr, axis=places[axis]) if (axis := tensor.root[expr.axis]) in places else ZERO

    def adapted(domain: Sequence[AxisId]) -> tuple[AxisId, ...]:
        return (*(x for x in domain if x in tensor.axes), *(x for x in root if x not in tensor.root))

    op = replace(tensor.op.rewritten(renumber), attributes={})
    layout = tensor.allocation and adapted(tensor.allocation)
    tensor = tensor.with_domains(
        root=tuple(root), logical=tuple(root), loop=adapted(tensor.loop), allocation=layout
    )
    return state.with_tensors(replace(tensor, op=op))


def _with_copies_named(state: State) -> State:
    """A copy is a squeeze, a broadcast or a plain set, by what it now does."""
    changed = []
    for tensor in filter(_is_copy, state):
        assert tensor.op is not None
        producer = state[tensor.producers[0]]
        paired = len(axis_pairs(producer, tensor))
        kinds = {(True, False): OpKind.SQUEEZE, (False, True): OpKind.BROADCAST}
        kind = kinds.get((paired < len(producer.visible), paired < len(tensor.root)), OpKind.SET)
        if kind is not tensor.op.kind:
            changed.append(replace(tensor, op=Op(kind, kind.value, tensor.op.outputs, tensor.op.values)))
    return state.with_tensors(*changed)


def require_nothing_inlined(state: State, action: str) -> None:
    if inlined := [tensor for tensor in state if tensor.is_inlined]:
        message = f"Cannot {action}: {inlined[0].name} is inlined. Do this before inlining."
        raise refusal(Kind.AXIS_INLINED, message, tensors=[inlined[0].id], fixes=[UninlineAll()])
    for tensor in state:
        require_unplaced(state, action, tensor)
