"""Steps that put a copy before or after a tensor, so that it can be kept and scheduled in two ways."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import guests, readers
from workbench.analysis.inlining.best_effort_replay import Pairing
from workbench.analysis.inlining.transform_replay import replay_consumer
from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Op, OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor
from workbench.ops.builder import aligned
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreRoot
from workbench.schedule.primitives.define import with_name
from workbench.schedule.primitives.inline_position import Uninline

# What stays with a tensor when a cache takes over its op.
_ROLE = ("memory", "is_memory_chosen", "is_named", "is_stage", "is_cut", "is_order_chosen", "order_choice")


@dataclass(frozen=True, slots=True)
class CacheBefore(Step):
    """A new tensor takes over the op and its reductions, and `tensor` becomes a copy of that."""

    kind = "cache_before"
    returns_tensors = True
    tensor: TensorId
    names: tuple[str | None, ...] = ()

    def apply(self, state: State) -> State:
        tensor, new = state[self.tensor], state.next_tensor
        if tensor.op is None:
            message = f"Cannot cache before {tensor.name}: it is an input. Use cache_after."
            raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id], fixes=[CacheAfter(tensor.id)])
        require_uninlined(state, f"cache before {tensor.name}", (tensor.id, *tensor.producers))
        require_unplaced(state, f"cache before {tensor.name}", tensor)
        op = replace(tensor.op, outputs=tuple(new if id_ == tensor.id else id_ for id_ in tensor.op.outputs))
        cache = replace(tensor, id=new, name=state.free_name(), is_named=False, op=op, memory=Memory.LOCAL)
        cache = replace(cache, is_stage=False, is_cut=False, is_memory_chosen=False, stored_at=None)
        cache = replace(cache, order_choice=None)
        copy = copy_of(state, cache, tensor.id, tensor.name)
        copy = with_order_restated(replace(copy, **{field: getattr(tensor, field) for field in _ROLE}))
        siblings = [replace(state[id_], op=op) for id_ in tensor.siblings]
        return returning(state.with_tensors(cache, copy, *siblings), [new], self.names)


@dataclass(frozen=True, slots=True)
class CacheAfter(Step):
    """The consumers of `tensor`, or just those in `readers`, read a new copy of it instead."""

    kind = "cache_after"
    returns_tensors = True
    positional = ("readers",)
    tensor: TensorId
    names: tuple[str | None, ...] = ()
    readers: tuple[TensorId, ...] | None = None

    def apply(self, state: State) -> State:
        tensor, new = state[self.tensor], state.next_tensor
        if not (users := readers(state, tensor)):
            message = (
                f"Cannot cache after {tensor.name}: no tensor reads it. For an output, use cache_before."
            )
            raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id])
        chosen = chosen_readers(state, tensor, self.readers)
        users = [user for user in users if user in chosen]
        require_uninlined(state, f"cache after {tensor.name}", users if tensor.is_input else [tensor.id])
        model = _with_plain_loops(tensor) if tensor.is_cut else tensor  # its copy is in another kernel
        copy = replace(copy_of(state, model, new, state.free_name()), placement=tensor.placement)
        after = state.with_tensors(copy)
        after = rewritten(after, chosen, tensor.id, lambda load: replace(load, tensor=new))
        return returning(after, [new], self.names)


@dataclass(frozen=True, slots=True)
class CacheFork(Step):
    """A new copy becomes the output, so that the consumers of `tensor` need not read global memory."""

    kind = "cache_fork"
    returns_tensors = True
    tensor: TensorId
    names: tuple[str | None, ...] = ()

    def apply(self, state: State) -> State:
        tensor, new = state[self.tensor], state.next_tensor
        if tensor.id not in state.output_ids or not readers(state, tensor):
            message = (
                f"Cannot fork {tensor.name}: only an output that another tensor reads can be forked. "
                "Use cache_before or cache_after."
            )
            raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id])
        require_uninlined(state, f"fork {tensor.name}", [tensor.id])
        copy = copy_of(state, tensor, new, state.free_name())
        after = state.with_tensors(replace(tensor, memory=Memory.LOCAL), copy)
        outputs = tuple(new if id_ == tensor.id else id_ for id_ in state.outputs)
        return returning(replace(after, outputs=outputs), [new], self.names)


def _with_plain_loops(tensor: Tensor) -> Tensor:
    axes = {id_: replace(axis, parallel=ParallelType.SERIAL) for id_, axis in tensor.axes.items()}
    return replace(tensor, axes=axes, loop=tensor.logical, transforms=tensor.history(tensor.logical))


def copy_of(state: State, source: Tensor, id_: TensorId, name: str) -> Tensor:
    """A tensor that copies `source`, with its loops and its layout."""
    editor = DomainEditor(state.next_axis)
    twins = {
        a.id: editor.new(a.extent, a.kind, a.parallel, a.expanded) for a in source.domain(source.visible)
    }
    root, op = tuple(twins.values()), Op(OpKind.SET, "set", (id_,), (aligned(source),))
    layout = source.allocation and tuple(twins[axis] for axis in source.allocation if axis in twins)
    copy = Tensor(id_, name, source.dtype, op, dict(editor.axes), root, root, root, allocation=layout)
    replay = replay_consumer(Pairing(source, copy), len(source.loop), editor.next_axis)
    for transform in replay.transforms:
        editor.replay(transform, transform.inputs)
    return editor.finish(copy, replay.loop)


def with_order_restated(tensor: Tensor) -> Tensor:
    """An inferred allocation order numbers the logical axes, which a step may have changed."""
    if tensor.order_choice is None:
        return tensor
    order = tensor.memory_order
    return replace(tensor, order_choice=replace(tensor.order_choice, order=order))


def chosen_readers(state: State, tensor: Tensor, chosen: Sequence[TensorId] | None) -> Sequence[TensorId]:
    """Those that are to read a cache of `tensor`: by default, all its consumers."""
    chosen = tensor.consumers if chosen is None else chosen
    strangers = [state[id_].name for id_ in chosen if id_ not in tensor.consumers]
    if strangers or not chosen:
        reason = f"{strangers[0]} does not read it" if strangers else "the cache would have no reader"
        names = ", ".join(state[id_].name for id_ in tensor.consumers) or "none yet"
        message = f"Cannot cache {tensor.name}: {reason}. Its readers are: {names}."
        raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id])
    return chosen


def rewritten(
    state: State, consumers: Iterable[TensorId], read: TensorId, change: Callable[[Load], Load]
) -> State:
    """Change each of the consumers' loads of the tensor `read`."""

    def redirect(expr: Expr) -> Expr:
        return change(expr) if isinstance(expr, Load) and expr.tensor == read else expr

    ops = {op.outputs: op for id_ in consumers if (op := state[id_].op)}
    changed = [op.rewritten(redirect) for op in ops.values()]
    return state.with_tensors(*(replace(state[id_], op=op) for op in changed for id_ in op.outputs))


def returning(state: State, results: Sequence[TensorId], names: Sequence[str | None]) -> State:
    for tensor, name in zip(results, names, strict=False):
        state = with_name(state, tensor, name)
    return replace(state, results=tuple(results))


def require_uninlined(state: State, action: str, tensors: Iterable[TensorId]) -> None:
    for tensor in (state[id_] for id_ in tensors):
        if tensor.inline_position or tensor.compute_with_position:
            message = f"Cannot {action}: {tensor.name} is inlined. Uninline it, or do this before inlining."
            raise refusal(Kind.AXIS_INLINED, message, tensors=[tensor.id], fixes=[Uninline(tensor.id)])


def require_no_guests(state: State, action: str, host: Tensor) -> None:
    """Refuse to take away loops that other stages are computed or stored in."""
    for guest in state:
        for place, fix in ((guest.placement, ComputeRoot(guest.id)), (guest.stored_at, StoreRoot(guest.id))):
            if place and place.position and place.consumer == host.id:
                message = (
                    f"Cannot {action}: {guest.name} is placed in its loops. Move {guest.name} out first."
                )
                raise refusal(Kind.PLACED, message, tensors=[host.id, guest.id], fixes=[fix])


def require_unplaced(state: State, action: str, tensor: Tensor) -> None:
    for placed in (tensor, *guests(state).get(tensor.id, ())):
        if placed.placement:
            message = f"Cannot {action}: {placed.name} is placed by compute_at. Do this before placing it."
            fix = ComputeAt(placed.id, placed.placement.consumer, 0)
            raise refusal(Kind.PLACED, message, tensors=[placed.id], fixes=[fix])
