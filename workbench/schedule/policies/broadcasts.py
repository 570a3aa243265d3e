"""Rewriting broadcasts and squeezes, so that they do not stand in the way of a schedule.

A fusion can be scheduled with the broadcast axes taken out of its intermediates, and get them back to be
inlined. A squeeze whose axes a later broadcast puts back can be bypassed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import in_use, reachable, readers, upstream
from workbench.analysis.id_model.mapping_rules import absent_axes, axis_pairs
from workbench.arith.expr import ONE, ZERO, Expr, find, rewrite
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, Op, OpKind, Position
from workbench.ir.python_syntax import variable
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ops.builder import Builder, aligned, array_domain
from workbench.ops.views import broadcast
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.compute_at import require_unplaced
from workbench.schedule.primitives.inline_position import UninlineAll
from workbench.schedule.rewrites.copies import rewrite_loads

_COPIES = (OpKind.SET, OpKind.BROADCAST, OpKind.SQUEEZE)


class RemoveBroadcasts(Step):
    """Take the broadcast axes out of the intermediates. An op then reads a producer that lacks the axis.

    Inputs, outputs, views, scans, sorts and updates keep their shapes.

    >>> f = wb.Fusion()
    >>> t = wb.exp(wb.broadcast(f.input("x", (8,)), [False, True]), name="t")
    >>> y = f.output(t + f.input("w", (8, 16)))
    >>> t
    t[iS3{8}, bS4{1}]
    >>> f.remove_broadcasts()
    >>> t
    t[iS3{8}]
    """

    kind = "remove_broadcasts"

    def apply(self, state: State) -> State:
        require_nothing_inlined(state, "remove the broadcasts")
        for id_ in [tensor.id for tensor in state if _is_plain(state, tensor)]:
            tensor = state[id_]
            kept = [axis.id for axis in tensor.domain(tensor.root) if axis.expanded or not axis.is_broadcast]
            if len(kept) < len(tensor.root):
                state = _without_broadcasts(state, tensor, kept)
        return _with_copies_named(state)


class AddBroadcasts(Step):
    """Give each intermediate a broadcast for each axis that its consumers have and it lacks.

    Where the consumers disagree, a broadcast op goes in between.

    >>> f = wb.Fusion()
    >>> t = wb.exp(wb.broadcast(f.input("x", (8,)), [False, True]), name="t")
    >>> y = f.output(t + f.input("w", (8, 16)))
    >>> f.remove_broadcasts()
    >>> t
    t[iS3{8}]
    >>> f.apply(AddBroadcasts())
    >>> t
    t[iS3{8}, bS9{1}]
    """

    kind = "add_broadcasts"
    is_internal = True

    def apply(self, state: State) -> State:
        require_nothing_inlined(state, "restore the broadcasts")
        before = state
        for id_ in [tensor.id for tensor in reversed(in_use(state)) if not tensor.is_input]:
            tensor = state[id_]
            users = (state[user] for user in readers(before, before[id_]))
            gaps = {user.id: _gaps(tensor, user) for user in users if id_ in user.producers}
            is_free = _is_plain(state, tensor) and tensor.root == tensor.visible
            if is_free and len(set(gaps.values())) == 1 and any(flags := next(iter(gaps.values()))):
                state = _with_broadcasts(state, tensor, flags, list(gaps))
                continue
            for consumer, flags in gaps.items():
                if any(flags) and id_ in state[consumer].producers and not _only_adds(state[consumer], flags):
                    builder = Builder(state, "broadcast")
                    between = broadcast(builder, state[id_], flags)
                    state = _read_whole(builder.state, [consumer], id_, between)
        return _with_copies_named(state)

    def summary(self, state: State) -> str:
        return "# the broadcasts are added back"


class RestoreBroadcasts(Composite):
    """Add the broadcasts back, and schedule them as the axes that they stand for.

    >>> f = wb.Fusion()
    >>> t = wb.exp(wb.broadcast(f.input("x", (8,)), [False, True]), name="t")
    >>> y = f.output(t + f.input("w", (8, 16)))
    >>> f.remove_broadcasts()
    >>> _ = y.split(1, 4).propagate()
    >>> t
    t[iS3{8}]
    >>> f.restore_broadcasts()
    >>> t
    t[iS3{8}, bS15{1}, bS16{4}]
    """

    kind = "restore_broadcasts"

    def expand(self, state: State) -> Sequence[Step]:
        builder = ScheduleBuilder(state)
        builder.do(AddBroadcasts())
        after = builder.state
        grown = tuple(t.id for t in after if t.id not in state or t.root != state[t.id].root)
        models = {consumer for id_ in grown for consumer in readers(after, after[id_])} - set(grown)
        for model in sorted(models):
            _schedule_like(builder, model, grown)
        return builder.primitives


class BypassSqueeze(Step):
    """Redo the pointwise ops between a squeeze and a broadcast on the tensor that was not squeezed.

    The broadcast becomes a plain copy. The old ops stay for any other use.

    >>> f = wb.Fusion()
    >>> t = wb.exp(wb.squeeze(f.input("x", (8, 1)), [1], name="s"), name="t")
    >>> y = f.output(wb.broadcast(t, [False, True], name="y"))
    >>> [f._state[id_].name for id_ in f["x"]._ir.consumers]
    ['s']
    >>> f.apply(BypassSqueeze(f["s"]._id, y._id))
    >>> [f._state[id_].name for id_ in f["x"]._ir.consumers]
    ['s', 't4']
    """

    kind = "bypass_squeeze"
    is_internal = True
    squeeze: TensorId
    broadcast: TensorId

    def apply(self, state: State) -> State:
        squeeze, end = state[self.squeeze], state[self.broadcast]
        if not _is(squeeze, OpKind.SQUEEZE) or end.id not in _undoing(state, squeeze):
            message = (
                f"Cannot bypass the squeeze {squeeze.name}: {end.name} must be a broadcast that restores "
                "the squeezed axes, with only pointwise ops in between."
            )
            raise refusal(Kind.NOTHING_TO_BYPASS, message, tensors=[squeeze.id, end.id])
        require_nothing_inlined(state, f"bypass {squeeze.name}")
        between = (_pointwise_from(state, squeeze) & upstream(state, end.id)) - {squeeze.id}
        builder, flags = Builder(state, "bypass"), _flags(state, end)
        wide = {squeeze.id: state[squeeze.producers[0]]}

        def widen(expr: Expr) -> Expr:
            return aligned(wide[expr.tensor]) if isinstance(expr, Load) else expr

        for tensor in state.order:
            if tensor.id in between and tensor.op:
                for operand in sorted(set(tensor.producers) - wide.keys()):
                    wide[operand] = broadcast(builder, state[operand], flags)
                old, new = iter(array_domain(tensor)), array_domain(end)
                root = [x if is_new else next(old) for is_new, x in zip(flags, new, strict=True)]
                op = builder.op(tensor.op.kind, tensor.op.name, rewrite(tensor.op.values[0], widen))
                wide[tensor.id] = builder.add(op, root)
        copy = Op(OpKind.SET, "set", (end.id,), (aligned(wide[end.producers[0]]),))
        return builder.state.with_tensors(replace(end, op=copy))

    def summary(self, state: State) -> str:
        return f"# {variable(state, self.broadcast)} bypasses {variable(state, self.squeeze)}"


class BypassSqueezes(Composite):
    """Bypass every squeeze that a broadcast undoes, and schedule the new tensors like that broadcast.

    >>> f = wb.Fusion()
    >>> t = wb.exp(wb.squeeze(f.input("x", (8, 1)), [1], name="s"), name="t")
    >>> y = f.output(wb.broadcast(t, [False, True], name="y"))
    >>> [tensor.op.name for tensor in f._state.live if tensor.op]
    ['squeeze', 'exp', 'broadcast']
    >>> f.bypass_squeezes()
    >>> [tensor.op.name for tensor in f._state.live if tensor.op]
    ['exp', 'set']
    """

    kind = "bypass_squeezes"

    def expand(self, state: State) -> Sequence[Step]:
        builder = ScheduleBuilder(state)
        while step := next(_bypasses(builder.state), None):
            builder.do(step)
            if made := builder.transitions[-1].made:
                _schedule_like(builder, step.broadcast, tuple(made))
        if not builder.primitives:
            message = (
                "There is nothing to bypass: no squeeze is followed by a broadcast that restores its axes, "
                "with only pointwise ops in between."
            )
            raise refusal(Kind.NOTHING_TO_BYPASS, message)
        return builder.primitives


def require_nothing_inlined(state: State, action: str) -> None:
    if inlined := [tensor for tensor in state if tensor.is_inlined]:
        message = f"Cannot {action}: {inlined[0].name} is inlined. Do this before inlining."
        raise refusal(Kind.AXIS_INLINED, message, tensors=[inlined[0].id], fixes=[UninlineAll()])
    for tensor in state:
        require_unplaced(state, action, tensor)


def _schedule_like(builder: ScheduleBuilder, model: TensorId, tensors: tuple[TensorId, ...]) -> None:
    builder.do(Propagate(model, selected=tensors))
    builder.do(ParallelizeLike(model, selected=tensors))


def _without_broadcasts(state: State, tensor: Tensor, kept: Sequence[AxisId]) -> State:
    if tensor.transforms:
        message = (
            f"Cannot remove the broadcasts of {tensor.name}: its axes have already been transformed. Remove "
            "broadcasts before any split or merge."
        )
        raise refusal(Kind.ALREADY_SCHEDULED, message, tensors=[tensor.id])

    def drop(load: Load) -> Iterable[Expr]:
        return (index for axis, index in zip(tensor.visible, load.indices, strict=True) if axis in kept)

    state = _with_root(
        state, tensor.with_domains(axes={axis: tensor.axes[axis] for axis in kept}), tuple(kept)
    )
    return rewrite_loads(state, tensor.consumers, tensor.id, lambda x: replace(x, indices=tuple(drop(x))))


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
    root = tuple(editor.new(ONE, AxisKind.BROADCAST) if is_gap else next(old) for is_gap in gaps)
    state = _with_root(state, tensor.with_domains(axes=editor.axes), root)

    def widen(load: Load) -> Load:
        indices = iter(load.indices)
        return replace(load, indices=tuple(ZERO if is_gap else next(indices) for is_gap in gaps))

    state = rewrite_loads(state, set(tensor.consumers) - set(users), tensor.id, widen)
    return _read_whole(state, users, tensor.id, state[tensor.id])


def _read_whole(state: State, consumers: Iterable[TensorId], old: TensorId, new: Tensor) -> State:
    load = Load(new.id, tuple(map(Mapped, range(len(new.visible)))), new.dtype)
    return rewrite_loads(state, consumers, old, lambda _: load)


def _is_plain(state: State, tensor: Tensor) -> bool:
    is_boundary = tensor.is_input or tensor.id in state.output_ids
    is_ordered = tensor.op and tensor.op.ordered  # it names its axis by its place
    return not (is_boundary or is_ordered or tensor.siblings) and tensor.root == tensor.logical


def _is_copy(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.kind in _COPIES and tensor.root == tensor.logical


def _with_root(state: State, tensor: Tensor, root: tuple[AxisId, ...]) -> State:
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
    tensor = tensor.with_domains(root=root, logical=root, loop=adapted(tensor.loop), allocation=layout)
    return state.with_tensors(replace(tensor, op=op))


def _with_copies_named(state: State) -> State:
    """Call each copy a squeeze, a broadcast or a plain set, according to what it now does."""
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


def _bypasses(state: State) -> Iterator[BypassSqueeze]:
    for tensor in in_use(state):
        if _is(tensor, OpKind.SQUEEZE):
            yield from (BypassSqueeze(tensor.id, end) for end in _undoing(state, tensor))


def _is(tensor: Tensor, kind: OpKind) -> bool:
    return tensor.op is not None and tensor.op.kind is kind


def _flags(state: State, tensor: Tensor) -> list[bool]:
    """Which axes a squeeze removes, or a broadcast adds."""
    holder, absent = absent_axes(state[tensor.producers[0]], tensor)
    return [axis in absent for axis in holder.visible]


def _undoing(state: State, squeeze: Tensor) -> list[TensorId]:
    source, flags = state[squeeze.producers[0]], _flags(state, squeeze)
    if any(is_gone and axis.expanded for is_gone, axis in zip(flags, array_domain(source), strict=True)):
        return []
    ends = {state[x] for id_ in _pointwise_from(state, squeeze) for x in readers(state, state[id_])}
    return sorted(end.id for end in ends if _is(end, OpKind.BROADCAST) and _flags(state, end) == flags)


def _pointwise_from(state: State, start: Tensor) -> set[TensorId]:
    """The tensor, and all that pointwise ops alone compute from it."""

    def onward(id_: TensorId) -> list[TensorId]:
        return [reader for reader in readers(state, state[id_]) if _is_pointwise(state, state[reader])]

    return set(reachable([start.id], onward))


def _is_pointwise(state: State, tensor: Tensor) -> bool:
    op = tensor.op
    if op is None or op.kind not in (OpKind.POINTWISE, OpKind.SET) or tensor.root != tensor.logical:
        return False
    is_aligned = all(x == aligned(state[x.tensor]) and len(x.indices) == len(tensor.root) for x in op.loads)
    return is_aligned and not find(Position, *op.values)
