"""TVM's caches: a new stage, in a chosen memory, through which a tensor is read or written."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.arith.expr import ZERO, Expr, all_of, call, const
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Op, OpKind, Position, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor
from workbench.ops.builder import aligned, array_domain, clone
from workbench.ops.compute import with_mapped
from workbench.schedule.primitives.compute_at import rehosted
from workbench.schedule.rewrites.cache import (
    chosen_readers,
    require_no_guests,
    require_uninlined,
    returning,
    rewritten,
)
from workbench.schedule.rewrites.relayout import Relaid, new_stage, with_layout


@dataclass(frozen=True, slots=True)
class CacheRead(Step):
    """The consumers of `tensor`, or just `readers`, read a new stage that copies it. That has plain loops."""

    kind = "cache_read"
    returns_tensors = True
    positional = ("readers",)
    tensor: TensorId
    memory: Memory
    readers: tuple[TensorId, ...] | None = None
    names: tuple[str | None, ...] = ()

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        readers = chosen_readers(state, tensor, self.readers)
        require_uninlined(state, f"cache {tensor.name}", [tensor.id])
        cache = replace(new_stage(state, tensor, self.memory), placement=tensor.placement)
        cache = _in(self.memory, _copying(state, cache, tensor, aligned(tensor)))
        after = rewritten(
            state.with_tensors(cache), readers, tensor.id, lambda x: replace(x, tensor=cache.id)
        )
        return returning(after, [cache.id], self.names)


@dataclass(frozen=True, slots=True)
class CacheWrite(Step):
    """A new stage takes over the op, and `tensor` becomes a copy of it, with plain loops.

    The cache's axes are the loops that `tensor` had. With `keep_loops` they are the tensor's own, and the
    cache takes over the loops, with the stages placed in them.
    """

    kind = "cache_write"
    returns_tensors = True
    tensor: TensorId
    memory: Memory
    names: tuple[str | None, ...] = ()
    keep_loops: bool = False

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if tensor.is_input or tensor.siblings:
            reason = (
                "it is an input. Use cache_read" if tensor.is_input else "it has siblings. Use cache_before"
            )
            message = f"Cannot cache the writes of {tensor.name}: {reason}."
            raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id])
        action = f"cache the writes of {tensor.name}"
        require_uninlined(state, action, (tensor.id, *tensor.producers))
        if not self.keep_loops:
            require_no_guests(state, action, tensor)
        stage = _in(self.memory, new_stage(state, tensor, self.memory, self.keep_loops))
        cache, load = _same_layout(tensor, stage) if self.keep_loops else _relaid(state, tensor, stage)
        after = state.with_tensors(cache)
        after = after.with_tensors(replace(_copying(after, tensor, tensor, load), max_producer_position=0))
        return returning(rehosted(after, tensor.id, cache.id), [cache.id], self.names)


def _in(memory: Memory, tensor: Tensor) -> Tensor:
    return replace(tensor, memory=memory, is_memory_chosen=True)


def _copying(state: State, tensor: Tensor, like: Tensor, load: Load) -> Tensor:
    """`tensor` as an array of the shape of `like`, with plain loops, whose op is this load."""
    editor = DomainEditor(state.next_axis)
    twins = {axis.id: clone(editor, axis) for axis in array_domain(like)}
    root = tuple(twins.values())
    op = with_mapped(
        state, Op(OpKind.COMPUTE, "compute", (tensor.id,), (load,)), [editor.axes[x].extent for x in root]
    )
    if op.values[0] == aligned(state[load.tensor]) and len(load.indices) == len(root):
        op = replace(op, kind=OpKind.SET, name="set")
    return editor.finish(with_layout(replace(tensor, op=op, root=root, logical=root), twins), root)


def _same_layout(tensor: Tensor, stage: Tensor) -> tuple[Tensor, Load]:
    assert tensor.op
    cache = replace(
        stage, op=replace(tensor.op, outputs=(stage.id,)), axes=tensor.axes, transforms=tensor.transforms
    )
    cache = replace(cache, root=tensor.root, logical=tensor.logical, loop=tensor.loop)
    return cache, aligned(cache)


def _relaid(state: State, tensor: Tensor, stage: Tensor) -> tuple[Tensor, Load]:
    """The cache, and the load of it that gives an element of `tensor`."""
    assert tensor.op
    op = tensor.op
    spatial = [axis.id for axis in tensor.domain(tensor.loop) if not axis.is_reduction]
    reduced = [axis for axis in tensor.logical if axis not in tensor.visible]
    domain = Relaid(state, tensor, [*spatial, *reduced], reduced)
    value, epilogue = domain.moved(op.values[0]), op.epilogue and domain.moved(op.epilogue)
    if tests := domain.tests():
        blank = op.reducer.identity([value.dtype])[0] if op.reducer else const(0, value.dtype)
        value = call("where", all_of(tests.values()), value, blank)
    if epilogue and (outer := [test for axis, test in tests.items() if not tensor.axes[axis].is_reduction]):
        epilogue = call("where", all_of(outer), epilogue, const(0, epilogue.dtype))
    op = Op(OpKind.COMPUTE, "compute", (stage.id,), (value,), op.reducer, epilogue)
    inner = domain.editor.follow(tensor, {axis: domain.twins[axis] for axis in reduced})
    own: dict[AxisId, Expr] = {
        axis.id: ZERO if axis.is_broadcast else Position(place)
        for place, axis in enumerate(array_domain(tensor))
    }
    at = tensor.loop_indices(own)
    load = Load(stage.id, tuple(at[axis] for axis in spatial), tensor.dtype)
    return domain.finish(stage, op, [*domain.root[: len(spatial)], *inner]), load
