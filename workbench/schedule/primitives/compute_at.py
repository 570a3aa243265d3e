"""Placing a stage, and its buffer, inside a consumer's loops, as TVM and Halide do."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.analysis.dataflow import readers
from workbench.arith.expr import find
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.location import AttachPoint, Root
from workbench.ir.op import Load, TensorId
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor


@dataclass(frozen=True, slots=True)
class ComputeAt(Step):
    """Inside the first `position` loops of `consumer`, compute just the region that is needed there.

    Position 0 puts the stage back outside all loops.
    """

    kind = "compute_at"
    tensor: TensorId
    consumer: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, consumer = state[self.tensor], state[self.consumer]
        position = consumer.loop_boundary(self.position)
        place = AttachPoint(consumer.id, position) if position else None
        moved = tensor.with_placement(place)
        if place:
            _require_placeable(state, tensor, place)
        if tensor.placement and (place is None or _stored_depth(state, moved) is None):
            moved = moved.with_storage(stored_at=None)  # the buffer goes out with it
        require_storable(state, moved)
        return _moved(state, moved)


@dataclass(frozen=True, slots=True)
class ComputeRoot(Step):
    """Compute all of the tensor, in a kernel of its own, before anything reads it."""

    kind = "compute_root"
    tensor: TensorId

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if tensor.is_input:
            message = f"{tensor.name} is an input, so nothing computes it. Use its cache_after() instead."
            raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=[tensor.id])
        outputs = (state[id_].with_storage(stored_at=None) for id_ in (tensor.id, *tensor.siblings))
        return _moved(state, *(replace(t, location=Root(t.is_cut), is_stage=True) for t in outputs))


@dataclass(frozen=True, slots=True)
class StoreAt(Step):
    """Keep a placed stage's buffer inside only `position` loops of `consumer`, so that its window slides."""

    kind = "store_at"
    tensor: TensorId
    consumer: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, host = state[self.tensor], state[self.consumer]
        position = host.loop_boundary(self.position)
        if position and host.is_input:
            message = f"Cannot store {tensor.name} at {host.name}: an input has no loops. Name a consumer."
            raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, host.id])
        return _stored(state, tensor, AttachPoint(host.id, position))


@dataclass(frozen=True, slots=True)
class StoreRoot(Step):
    """Keep a placed stage's buffer outside all loops."""

    kind = "store_root"
    tensor: TensorId

    def apply(self, state: State) -> State:
        return _stored(state, state[self.tensor], AttachPoint(self.tensor, 0))


def runs_inside(state: State, tensor: Tensor, host: Tensor, position: int) -> bool:
    """Whether `tensor` is `host`, or is placed, perhaps through others, inside `position` of its loops."""
    return tensor.id == host.id or _depth_in(state, tensor, host.id) >= max(position, 1)


def _depth_in(state: State, tensor: Tensor, host: TensorId) -> int:
    """How many of the host's loops enclose another tensor."""
    return next((at.position for at in state.levels(tensor.placement) if at.consumer == host), 0)


def _moved(state: State, *moved: Tensor) -> State:
    after = state.with_tensors(*moved)
    for id_ in sorted(after.attached) if any(t.id in state.attached for t in moved) else ():
        was, tensor = state[id_], after[id_]
        reader = tensor.placement and _outside_reader(after, tensor, tensor.placement)
        if reader and was.placement and not _outside_reader(state, was, was.placement):
            raise _stranded(after, moved[0], tensor, reader)
    return after


def _stranded(state: State, moved: Tensor, tensor: Tensor, reader: Tensor) -> Error:
    assert tensor.placement
    host = state[tensor.placement.consumer]
    message = (
        f"Cannot move {moved.name} there: {reader.name} would read {tensor.name} outside the loops of "
        f"{host.name} that compute it. Move {tensor.name} out first."
    )
    fix = ComputeAt(tensor.id, host.id, _deepest(state, tensor, host))
    return refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=[moved.id, tensor.id], fixes=[fix])


def _outside_reader(state: State, tensor: Tensor, place: AttachPoint) -> Tensor | None:
    uses = (state[id_] for id_ in readers(state, tensor) or tensor.consumers)
    return next((r for r in uses if not runs_inside(state, r, state[place.consumer], place.position)), None)


def _deepest(state: State, tensor: Tensor, host: Tensor) -> int:
    """The deepest position in `host` that holds every use."""
    uses = [state[id_] for id_ in readers(state, tensor) if id_ != host.id]
    return min((_depth_in(state, reader, host.id) for reader in uses), default=len(host.loop))


def require_placed_soundly(state: State, tensor: Tensor) -> None:
    """Later steps may have added a use, or made a loop parallel, since the tensor was placed."""
    assert tensor.placement
    _require_placeable(state, tensor, tensor.placement)
    require_storable(state, tensor)


def _require_placeable(state: State, tensor: Tensor, place: AttachPoint) -> None:
    host, fixes = state[place.consumer], list[Step]()
    culprits = [tensor.id, host.id]
    reason = _obstacle(state, tensor, host)
    if not reason and (reader := _outside_reader(state, tensor, place)):
        reason = (
            f"{reader.name} reads it outside those loops, "
            f"as {format_argument(state, _first_load(reader, tensor))}. "
            f"Compute {reader.name} there first, or choose a position that holds every use"
        )
        culprits.append(reader.id)
        if not (_obstacle(state, reader, host) or _outside_reader(state, reader, place)):
            fixes += working(state, [ComputeAt(reader.id, host.id, place.position)])
        if (deepest := _deepest(state, tensor, host)) or tensor.placement:
            fixes.append(ComputeAt(tensor.id, host.id, deepest))
    reducing = [at for at, axis in enumerate(host.domain(host.loop[: place.position])) if axis.is_reduction]
    if not reason and reducing and _is_read_after_reduction(host, tensor):
        reason = f"{host.name} reads it after its reduction, whose loops start at axis {reducing[0]}"
        fixes.append(ComputeAt(tensor.id, host.id, reducing[0]))
    if reason:
        message = f"Cannot compute {tensor.name} at position {place.position} of {host.name}: {reason}."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=culprits, fixes=fixes)


def _first_load(reader: Tensor, tensor: Tensor) -> Load:
    assert reader.op
    return next(load for load in reader.op.loads if load.tensor == tensor.id)


def _is_read_after_reduction(host: Tensor, tensor: Tensor) -> bool:
    epilogue = host.op.epilogue if host.op else None
    return epilogue is not None and any(load.tensor == tensor.id for load in find(Load, epilogue))


def _obstacle(state: State, tensor: Tensor, host: Tensor) -> str | None:
    if tensor.is_input:
        return "it is an input. Place its cache_after() instead"
    if tensor.id in state.output_ids:
        return "it is an output, so all of it is needed. Place its cache_before() instead"
    if tensor.id == host.id:
        return "those are its own loops. Name a stage that reads it"
    if tensor.is_cut:
        return "it ends its kernel. Undo the segment"
    if tensor.siblings:
        return "it has siblings, which are computed with it. Use inline_at"
    if tensor.is_inlined:
        return "it is inlined. A tensor is placed by inline_at or by compute_at, not both"
    producers = (state[id_] for id_ in tensor.producers)
    if inlined := [p.name for p in producers if p.is_inlined]:
        return f"{inlined[0]} is inlined into it. Place {inlined[0]} with compute_at too"
    return None if tensor.consumers else "nothing reads it"


def _stored(state: State, tensor: Tensor, place: AttachPoint) -> State:
    if place.position and (tensor.is_input or tensor.id in state.output_ids):
        message = (
            f"{tensor.name} is an {'input' if tensor.is_input else 'output'}, so its buffer is the caller's. "
            f"Store its {'cache_after' if tensor.is_input else 'cache_before'}() instead."
        )
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id])
    require_storable(state, stored := tensor.with_storage(stored_at=place))
    return state.with_tensors(stored)


def _stored_depth(state: State, tensor: Tensor) -> int | None:
    """The number of loops round the buffer. None unless they are among those round the stage."""
    place = tensor.stored_at or tensor.placement
    if place is None or place.position == 0:
        return 0
    if _depth_in(state, tensor, place.consumer) < place.position:
        return None
    return len(state.enclosing_axes(place))


def require_storable(state: State, tensor: Tensor) -> None:
    if tensor.placement is None or tensor.stored_at is None:
        return
    host, place = state[tensor.placement.consumer], tensor.stored_at
    where = f"position {place.position} of {state[place.consumer].name}" if place.position else "the root"
    opening = (
        f"Cannot store {tensor.name} at {where} and compute it at "
        f"position {tensor.placement.position} of {host.name}"
    )
    if (depth := _stored_depth(state, tensor)) is None:
        message = f"{opening}: a buffer must be outside the loops that fill it. Store it further out."
        fix = StoreAt(tensor.id, host.id, tensor.placement.position)
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, host.id], fixes=[fix])
    for axis in reversed(state.enclosing_axes(tensor.placement)[depth:]):
        if axis.parallel.is_launch or axis.parallel is ParallelType.VECTORIZE:
            owner = state[state.owners[axis.id]]
            at = owner.loop.index(axis.id)
            message = (
                f"{opening}: axis {at} of {owner.name} lies between and is {axis.parallel}, so its "
                "iterations would race for the buffer. Store it inside that loop."
            )
            fix = StoreAt(tensor.id, owner.id, at + 1)
            raise refusal(
                Kind.STORE_RACE, message, tensors=[tensor.id, owner.id], axes=[axis.id], fixes=[fix]
            )


def move_attachments(state: State, old: TensorId, new: TensorId) -> State:
    """`new` has taken over the loops of `old`, so all that was computed or stored in them moves to it."""

    def moved(point: AttachPoint | None) -> AttachPoint | None:
        return replace(point, consumer=new) if point and _is_in_loops_of(point, old) else point

    changed = [
        tensor.with_placement(moved(tensor.placement)).with_storage(stored_at=moved(tensor.stored_at))
        for tensor in state
        if _is_in_loops_of(tensor.placement, old) or _is_in_loops_of(tensor.stored_at, old)
    ]
    return state.with_tensors(*changed)


def _is_in_loops_of(point: AttachPoint | None, tensor: TensorId) -> bool:
    return point is not None and point.position > 0 and point.consumer == tensor


def require_no_attachments(state: State, action: str, tensor: Tensor) -> None:
    """Refuse to take away loops that other stages are computed or stored in."""
    for stage in state:
        for point, fix in ((stage.placement, ComputeRoot), (stage.stored_at, StoreRoot)):
            if _is_in_loops_of(point, tensor.id):
                message = (
                    f"Cannot {action}: {stage.name} is placed in its loops. Move {stage.name} out first."
                )
                raise refusal(Kind.PLACED, message, tensors=[tensor.id, stage.id], fixes=[fix(stage.id)])


def require_unplaced(state: State, action: str, tensor: Tensor) -> None:
    """Refuse if the tensor is attached to another's loops, or another stage to its own."""
    for stage in (tensor, *(state[id_] for id_ in state.attached_to(tensor.id))):
        if stage.placement:
            message = f"Cannot {action}: {stage.name} is placed by compute_at. Do this before placing it."
            fix = ComputeAt(stage.id, stage.placement.consumer, 0)
            raise refusal(Kind.PLACED, message, tensors=[stage.id], fixes=[fix])
