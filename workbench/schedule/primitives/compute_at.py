"""Placing a stage, and its buffer, inside a consumer's loops, as TVM and Halide do."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.arith.expr import find
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load
from workbench.ir.python_syntax import format_argument, handle
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import AttachPoint, Root, Tensor


class ComputeAt(Step):
    """Inside the first `position` loops of `consumer`, compute just the region that is needed there.

    Position 0 puts the stage back outside all loops.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.compute((8,), lambda i: t[i] + t[i + 2], name="y"))
    >>> print(f.kernel().loop_nest)
    t = local float32[10]
    for i1 in range(10):
      t[i1] = neg(x[i1])
    for i2 in range(8):
      y[i2] = t[i2] + t[i2 + 2]
    >>> _ = t.compute_at(y, 1)
    >>> print(f.kernel().loop_nest)
    for i2 in range(8):
      t = local float32[3]
      for i1 in range(3):
        t[i1] = neg(x[i1 + i2])
      y[i2] = t[0] + t[2]
    """

    kind = "compute_at"
    tensor: TensorId
    consumer: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, consumer = state[self.tensor], state[self.consumer]
        position = consumer.loop_boundary(self.position)
        point = AttachPoint(consumer.id, position) if position else None
        moved = []
        for each in (tensor, *map(state.__getitem__, tensor.siblings)):
            placed = each.with_placement(point)
            if point:
                _require_placeable(state, each, point)
            if each.placement and (point is None or _stored_depth(state, placed) is None):
                placed = placed.with_storage(stored_at=None)  # the buffer goes out with it
            require_storable(state, placed)
            moved.append(placed)
        return _moved(state, *moved)


class ComputeRoot(Step):
    """Compute all of a tensor, in a kernel of its own, before anything reads it.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> len(f.segments())
    1
    >>> _ = t.compute_root()
    >>> len(f.segments())
    2
    """

    kind = "compute_root"
    tensor: TensorId

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if tensor.is_input:
            message = (
                f"{tensor.name} is an input, so no loop computes it. Copy it with "
                f"{handle(tensor.name)}.cache_after(), and place the copy instead."
            )
            raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=[tensor.id])
        outputs = (state[id_].with_storage(stored_at=None) for id_ in (tensor.id, *tensor.siblings))
        return _moved(state, *(replace(t, location=Root(t.is_cut), is_stage=True) for t in outputs))


class StoreAt(Step):
    """Allocate an attached stage's buffer further out than it is computed, so that its window slides.

    The buffer goes inside the first `position` loops of `consumer`.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.compute((8,), lambda i: t[i] + t[i + 2], name="y"))
    >>> _ = t.compute_at(y.split(0, 4), 2)
    >>> print(f.kernel().loop_nest)
    for i3 in range(2):
      for i4 in range(4):
        t = local float32[3]
        for i1 in range(3):
          t[i1] = neg(x[i3 * 4 + i1 + i4])
        y[i3 * 4 + i4] = t[0] + t[2]
    >>> _ = t.store_at(y, 1)
    >>> print(f.kernel().loop_nest)
    for i3 in range(2):
      t = local float32[4]
      for i4 in range(4):
        for i1 in range(3):
          if i4 == 0 or 2 <= i1:
            t[(i1 + i4) % 4] = neg(x[i3 * 4 + i1 + i4])
        y[i3 * 4 + i4] = t[i4] + t[(i4 + 2) % 4]
    """

    kind = "store_at"
    tensor: TensorId
    consumer: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, consumer = state[self.tensor], state[self.consumer]
        position = consumer.loop_boundary(self.position)
        if position and consumer.is_input:
            message = (
                f"Cannot store {tensor.name} at {consumer.name}: an input has no loops. Name a consumer."
            )
            raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, consumer.id])
        return _stored(state, tensor, AttachPoint(consumer.id, position))


class StoreRoot(Step):
    """Allocate an attached stage's buffer outside all loops, so that no element is computed twice.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.compute((8,), lambda i: t[i] + t[i + 2], name="y"))
    >>> _ = t.compute_at(y, 1)
    >>> print(f.kernel().loop_nest)
    for i2 in range(8):
      t = local float32[3]
      for i1 in range(3):
        t[i1] = neg(x[i1 + i2])
      y[i2] = t[0] + t[2]
    >>> _ = t.store_root()
    >>> print(f.kernel().loop_nest)
    t = local float32[4]
    for i2 in range(8):
      for i1 in range(3):
        if i2 == 0 or 2 <= i1:
          t[(i1 + i2) % 4] = neg(x[i1 + i2])
      y[i2] = t[i2 % 4] + t[(i2 + 2) % 4]
    """

    kind = "store_root"
    tensor: TensorId

    def apply(self, state: State) -> State:
        return _stored(state, state[self.tensor], AttachPoint(self.tensor, 0))


def runs_inside(state: State, tensor: Tensor, consumer: Tensor, position: int) -> bool:
    """Whether `tensor` is `consumer`, or is attached, perhaps through others, inside that many loops."""
    return tensor.id == consumer.id or _depth_around(state, tensor, consumer.id) >= max(position, 1)


def _depth_in(state: State, tensor: Tensor, consumer: TensorId) -> int:
    """How many of the consumer's loops enclose all those of another tensor."""
    shared = state.loop_partners(consumer)
    levels = (at for at in state.levels(tensor.placement) if at.consumer in shared)
    return next((min(at.position, shared[at.consumer]) for at in levels), 0)


def _depth_around(state: State, tensor: Tensor, consumer: TensorId) -> int:
    """How many of the consumer's loops enclose another tensor's statements, which may be fused with them."""
    return state.loop_partners(consumer).get(tensor.id) or _depth_in(state, tensor, consumer)


def _outside_reader(state: State, tensor: Tensor, point: AttachPoint) -> Tensor | None:
    uses = (state[id_] for id_ in readers(state, tensor) or tensor.consumers)
    return next((r for r in uses if not runs_inside(state, r, state[point.consumer], point.position)), None)


def _deepest(state: State, tensor: Tensor, consumer: Tensor) -> int:
    """The deepest position in `consumer` that holds every use."""
    uses = [state[id_] for id_ in readers(state, tensor) if id_ != consumer.id]
    return min((_depth_around(state, reader, consumer.id) for reader in uses), default=len(consumer.loop))


def _moved(state: State, *moved: Tensor) -> State:
    """Move these tensors, unless that takes a reader of an attached stage out of that stage's loops."""
    after = state.with_tensors(*moved)
    for id_ in sorted(state.attached) if any(t.id in state.attached for t in moved) else ():
        tensor, was, now = after[id_], state[id_].placement, after[id_].placement
        reader = now and _outside_reader(after, tensor, now)
        if was and now and reader and not _outside_reader(state, state[id_], was):
            consumer = after[now.consumer]
            message = (
                f"Cannot move {moved[0].name} there: {reader.name} would read {tensor.name} outside the "
                f"loops of {consumer.name} in which {tensor.name} is computed. Move {tensor.name} out of "
                "those loops first."
            )
            fix = ComputeAt(id_, consumer.id, _deepest(after, tensor, consumer))
            raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=[moved[0].id, id_], fixes=[fix])
    return after


def require_placed_soundly(state: State, tensor: Tensor) -> None:
    """Check an attached stage again, since later steps may have added a use or made a loop parallel."""
    assert tensor.placement
    _require_placeable(state, tensor, tensor.placement)
    require_storable(state, tensor)


def _require_placeable(state: State, tensor: Tensor, point: AttachPoint) -> None:
    consumer, fixes = state[point.consumer], list[Step]()
    culprits = [tensor.id, consumer.id]
    reason = _obstacle(state, tensor, consumer)
    if not reason and (reader := _outside_reader(state, tensor, point)):
        reason = (
            f"{reader.name} reads it outside those loops, as "
            f"{format_argument(state, reader.loads_of(tensor.id)[0])}. Compute {reader.name} there first, "
            "or choose an outer position that encloses every use"
        )
        culprits.append(reader.id)
        if not (_obstacle(state, reader, consumer) or _outside_reader(state, reader, point)):
            fixes += working(state, [ComputeAt(reader.id, consumer.id, point.position)])
        if (deepest := _deepest(state, tensor, consumer)) or tensor.placement:
            fixes.append(ComputeAt(tensor.id, consumer.id, deepest))
    reducing = [
        at for at, axis in enumerate(consumer.domain(consumer.loop[: point.position])) if axis.is_reduction
    ]
    late = find(Load, consumer.op.epilogue) if consumer.op and consumer.op.epilogue else []
    if not reason and reducing and any(load.tensor == tensor.id for load in late):
        reason = f"{consumer.name} reads it after its reduction, whose loops start at axis {reducing[0]}"
        fixes.append(ComputeAt(tensor.id, consumer.id, reducing[0]))
    starts = find(Load, *consumer.op.values) if consumer.op and consumer.op.update else []
    if not reason and reducing and any(load.tensor == tensor.id for load in starts):
        reason = (
            f"{consumer.name} reads it for its initial values, before the loops of its update, which start "
            f"at axis {reducing[0]}"
        )
        fixes.append(ComputeAt(tensor.id, consumer.id, reducing[0]))
    if reason:
        message = f"Cannot compute {tensor.name} at position {point.position} of {consumer.name}: {reason}."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=culprits, fixes=fixes)


def _obstacle(state: State, tensor: Tensor, consumer: Tensor) -> str | None:
    if tensor.is_input:
        return f"it is an input. Copy it with {handle(tensor.name)}.cache_after(), and place the copy instead"
    if tensor.id in state.output_ids:
        return (
            f"it is an output, so all of it is needed. Call {handle(tensor.name)}.cache_before(), and place "
            "the new tensor instead"
        )
    if consumer.id in state.loop_partners(tensor.id):
        return "those are its own loops. Name one of its consumers"
    if tensor.is_cut:
        return "it is at a segment boundary. Undo the segment step"
    if tensor.siblings and not (tensor.op and tensor.op.update):
        return "it has siblings (other outputs of its op), which are computed with it. Use inline_at"
    if tensor.is_inlined:
        return "it is inlined. A tensor is placed by inline_at or by compute_at, not both"
    producers = (state[id_] for id_ in tensor.producers)
    if inlined := [p.name for p in producers if p.is_inlined]:
        return f"{inlined[0]} is inlined into it. Place {inlined[0]} with compute_at too"
    is_read = any(state[id_].consumers for id_ in (tensor.id, *tensor.siblings))
    return None if is_read else "nothing reads it"


def _stored(state: State, tensor: Tensor, point: AttachPoint) -> State:
    if point.position and (tensor.is_input or tensor.id in state.output_ids):
        message = (
            f"{tensor.name} is an {'input' if tensor.is_input else 'output'}, so the caller provides its "
            f"buffer. Call {handle(tensor.name)}.{'cache_after' if tensor.is_input else 'cache_before'}(), "
            "and use store_at on the new tensor instead."
        )
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id])
    if tensor.siblings and tensor.placement:
        message = f"Cannot store {tensor.name} further out: it is updated together with its siblings."
        raise refusal(Kind.CANNOT_STORE_AT, f"{message} Leave it where it is computed.", tensors=[tensor.id])
    require_storable(state, stored := tensor.with_storage(stored_at=point))
    return state.with_tensors(stored)


def _stored_depth(state: State, tensor: Tensor) -> int | None:
    """The number of loops around the buffer, or None if some are not around the stage too."""
    point = tensor.stored_at or tensor.placement
    if point is None or point.position == 0:
        return 0
    if _depth_in(state, tensor, point.consumer) < point.position:
        return None
    return len(state.enclosing_axes(point))


def require_storable(state: State, tensor: Tensor) -> None:
    """Refuse a buffer that is inside the loops that fill it, or outside a parallel loop that fills it."""
    if tensor.placement is None or tensor.stored_at is None:
        return
    consumer, point = state[tensor.placement.consumer], tensor.stored_at
    where = f"position {point.position} of {state[point.consumer].name}" if point.position else "the root"
    opening = (
        f"Cannot store {tensor.name} at {where} and compute it at "
        f"position {tensor.placement.position} of {consumer.name}"
    )
    if (depth := _stored_depth(state, tensor)) is None:
        message = (
            f"{opening}: a buffer must be allocated outside the loops that write it. Store it further out."
        )
        fix = StoreAt(tensor.id, consumer.id, tensor.placement.position)
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, consumer.id], fixes=[fix])
    for axis in reversed(state.enclosing_axes(tensor.placement)[depth:]):
        if axis.parallel.is_launch or axis.parallel is ParallelType.VECTORIZE:
            owner = state[state.owners[axis.id]]
            at = owner.loop.index(axis.id)
            message = (
                f"{opening}: axis {at} of {owner.name} lies between the two and is {axis.parallel}, so its "
                "iterations would race on the same buffer. Store it inside that loop."
            )
            fix = StoreAt(tensor.id, owner.id, at + 1)
            raise refusal(
                Kind.STORE_RACE, message, tensors=[tensor.id, owner.id], axes=[axis.id], fixes=[fix]
            )


def move_attachments(state: State, old: TensorId, new: TensorId) -> State:
    """`new` has taken over the loops of `old`, so all that was computed or stored in them moves to it."""

    def moved(point: AttachPoint | None) -> AttachPoint | None:
        return replace(point, consumer=new) if point and _is_in_loops_of(point, old) else point

    return state.with_tensors(
        *(
            stage.with_placement(moved(stage.placement)).with_storage(stored_at=moved(stage.stored_at))
            for stage in state
            if _is_in_loops_of(stage.placement, old) or _is_in_loops_of(stage.stored_at, old)
        )
    )


def _is_in_loops_of(point: AttachPoint | None, tensor: TensorId) -> bool:
    return point is not None and point.position > 0 and point.consumer == tensor


def require_no_attachments(state: State, action: str, tensor: Tensor) -> None:
    """Refuse to take away loops that other stages are computed or stored in."""
    for stage in state:
        for point, fix in ((stage.placement, ComputeRoot), (stage.stored_at, StoreRoot)):
            if _is_in_loops_of(point, tensor.id):
                message = (
                    f"Cannot {action}: {stage.name} is placed in its loops. Move {stage.name} out of them "
                    "first."
                )
                raise refusal(Kind.PLACED, message, tensors=[tensor.id, stage.id], fixes=[fix(stage.id)])


def require_unplaced(state: State, action: str, tensor: Tensor) -> None:
    """Refuse if the tensor is attached to another's loops, or another stage to its own."""
    for stage in (tensor, *(state[id_] for id_ in state.attached_to(tensor.id))):
        if stage.placement:
            message = f"Cannot {action}: {stage.name} is placed by compute_at. Do this before placing it."
            fix = ComputeAt(stage.id, stage.placement.consumer, 0)
            raise refusal(Kind.PLACED, message, tensors=[stage.id], fixes=[fix])
