"""Steps that put a copy before or after a tensor, so that the two can be stored and scheduled apart.

nvFuser's caches (`cache_before`, `cache_after` and `cache_fork`) give the copy the loops of its source.
TVM's (`cache_read` and `cache_write`) make a new stage in a chosen memory, and give the copy plain loops.
"""

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.arith.expr import ZERO, Expr, all_of, call, const
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp, LoadStoreOpType
from workbench.ir.op import Load, Op, OpKind, Position
from workbench.ir.state import State
from workbench.ir.step import Outcome, Step, TensorStep
from workbench.ir.tensor import Memory, Provenance, Storage, Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ops.builder import aligned, array_domain
from workbench.ops.compute import with_mapped
from workbench.schedule.primitives import compute_at
from workbench.schedule.primitives.define import with_results
from workbench.schedule.primitives.inline_position import require_uninlined
from workbench.schedule.primitives.load_store import with_op_type
from workbench.schedule.rewrites import copies


class CacheBefore(TensorStep):
    """Move the op and its reductions to a new tensor, and make `tensor` a copy of that.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (8, 16)), [1], name="y"))
    >>> y
    y[iS2{8}, rS3{16}]
    >>> y.cache_before(name="cache"), y
    (cache[iS2{8}, rS3{16}], y[iS4{8}])
    """

    kind = "cache_before"
    tensor: TensorId
    names: tuple[str | None, ...] = ()
    op_type: LoadStoreOpType = LoadStoreOpType.SET  # of the copy

    def run(self, state: State) -> Outcome:
        tensor, new = state[self.tensor], state.next_tensor
        if tensor.op is None:
            reason = "it is an input. Use cache_after"
            raise _cannot("cache before", tensor, reason, CacheAfter(tensor.id))
        require_uninlined(state, f"cache before {tensor.name}", (tensor.id, *tensor.producers))
        compute_at.require_unplaced(state, f"cache before {tensor.name}", tensor)
        op = replace(tensor.op, outputs=tuple(new if id_ == tensor.id else id_ for id_ in tensor.op.outputs))
        # The sizes that the op must agree on go with the op. The name and the memory stay with the tensor.
        provenance = Provenance(agreements=tensor.provenance.agreements)
        cache = Tensor(new, state.free_name(), tensor.dtype, op, tensor.domains, provenance=provenance)
        cache = cache.with_storage(op_type=tensor.op_type, cache_op=tensor.cache_op, mesh=tensor.mesh)
        copy = copies.copy_of(state, cache, tensor.id)
        assert copy.op
        domains = replace(copy.domains, is_allocation_chosen=tensor.domains.is_allocation_chosen)
        copy = tensor.redefined(copy.op, domains).with_provenance(agreements=())
        copy = replace(copy, storage=Storage(tensor.storage.memory, op_type=self.op_type, mesh=tensor.mesh))
        siblings = [replace(state[id_], op=op) for id_ in tensor.siblings]
        groups = tuple(tuple(new if x == tensor.id else x for x in group) for group in state.reduction_groups)
        after = replace(state.with_tensors(cache, copy, *siblings), reduction_groups=groups)
        return with_results(after, [new], self.names)


class CacheAfter(TensorStep):
    """Make the consumers of `tensor`, or just those in `readers`, read a new copy of it instead.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> x = f["x"].split(1, 4)
    >>> x
    x[iS0{8}, iS4{4}, iS5{4}]
    >>> x.cache_after(name="cache")
    cache[iS6{8}, iS8{4}, iS9{4}]
    >>> [f._state[id_].name for id_ in y._ir.producers]
    ['cache']
    """

    kind = "cache_after"
    positional = ("readers",)
    tensor: TensorId
    names: tuple[str | None, ...] = ()
    readers: tuple[TensorId, ...] | None = None
    op_type: LoadStoreOpType = LoadStoreOpType.SET
    cache_op: CacheOp | None = None

    def run(self, state: State) -> Outcome:
        tensor = state[self.tensor]
        if not (users := readers(state, tensor)):
            raise _cannot("cache after", tensor, "no tensor reads it. For an output, use cache_before")
        chosen = _chosen_readers(state, tensor, self.readers)
        users = [user for user in users if user in chosen]
        require_uninlined(state, f"cache after {tensor.name}", users if tensor.is_input else [tensor.id])
        # The copy of a cut tensor is in a later kernel, where the loops of this one mean nothing.
        model = replace(tensor, domains=tensor.domains.unscheduled()) if tensor.is_cut else tensor
        copy = copies.copy_of(state, model).with_placement(tensor.placement)
        copy = with_op_type(copy, self.op_type, self.cache_op)
        return with_results(copies.insert_copy(state, copy, chosen), [copy.id], self.names)


class CacheFork(TensorStep):
    """Make a new copy the output, so that the consumers of `tensor` need not read global memory.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> z = f.output(wb.exp(y, name="z"))
    >>> [output.name for output in f.outputs]
    ['y', 'z']
    >>> _ = y.cache_fork(name="copy")
    >>> [output.name for output in f.outputs]
    ['copy', 'z']
    """

    kind = "cache_fork"
    tensor: TensorId
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        tensor = state[self.tensor]
        if tensor.id not in state.output_ids or not (readers(state, tensor) or state.alias_of(tensor.id)):
            reason = "only an output that another tensor reads can be forked. Use cache_before or cache_after"
            raise _cannot("fork", tensor, reason)
        require_uninlined(state, f"fork {tensor.name}", [tensor.id])
        copy = copies.copy_of(state, tensor)
        in_registers = tensor.with_storage(memory=Memory.LOCAL) if tensor.is_memory_chosen else tensor
        after = state.with_tensors(in_registers, copy).with_outputs_replaced({tensor.id: copy.id})
        return with_results(after, [copy.id], self.names)


class CacheRead(TensorStep):
    """Make the consumers of `tensor`, or just `readers`, read a new stage that copies it to `memory`.

    The stage has one plain loop for each axis.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> x = f["x"].split(1, 4)
    >>> x
    x[iS0{8}, iS4{4}, iS5{4}]
    >>> x.cache_read("shared")
    x_shared[iS6{8}, iS7{16}]
    >>> [f._state[id_].name for id_ in y._ir.producers]
    ['x_shared']
    """

    kind = "cache_read"
    positional = ("readers",)
    tensor: TensorId
    memory: Memory
    readers: tuple[TensorId, ...] | None = None
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        tensor = state[self.tensor]
        chosen = _chosen_readers(state, tensor, self.readers)
        require_uninlined(state, f"cache {tensor.name}", [tensor.id])
        stage = copies.new_stage(state, tensor, self.memory, is_beside=True).with_storage(memory=self.memory)
        cache = _as_plain_copy(state, stage, tensor, aligned(tensor))
        return with_results(copies.insert_copy(state, cache, chosen), [cache.id], self.names)


class CacheWrite(TensorStep):
    """Move the op to a new stage in `memory`, and make `tensor` a copy of that, with plain loops.

    The cache's axes are the loops that `tensor` had. With `keep_loops` they are the tensor's own, and the
    cache takes over the loops, with the stages that are attached to them.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (8, 16)), [1], name="y"))
    >>> y.split(0, 4)
    y[iS4{2}, iS5{4}, rS3{16}]
    >>> y.cache_write("local"), y
    (y_local[iS6{2}, iS7{4}, rS8{16}], y[iS9{8}])
    """

    kind = "cache_write"
    tensor: TensorId
    memory: Memory
    names: tuple[str | None, ...] = ()
    keep_loops: bool = False

    def run(self, state: State) -> Outcome:
        tensor = state[self.tensor]
        if tensor.op is None:
            raise _cannot("cache the writes of", tensor, "it is an input. Use cache_read")
        if tensor.siblings:
            raise _cannot("cache the writes of", tensor, "it has siblings. Use cache_before")
        if tensor.op.ordered and not self.keep_loops:
            reason = f"its {tensor.op.name} must keep its own axes. Use cache_before"
            raise _cannot("cache the writes of", tensor, reason, CacheBefore(tensor.id))
        action = f"cache the writes of {tensor.name}"
        require_uninlined(state, action, (tensor.id, *tensor.producers))
        stage = copies.new_stage(state, tensor, self.memory, self.keep_loops).with_storage(memory=self.memory)
        if self.keep_loops:
            domains = TensorDomain(tensor.axes, tensor.root, tensor.logical, tensor.loop, tensor.transforms)
            domains = domains.pruned()
            domains = replace(domains, unlooped=tensor.domains.unlooped)
            cache = stage.redefined(replace(tensor.op, outputs=(stage.id,)), domains)
            load = aligned(cache)
        else:
            compute_at.require_no_attachments(state, action, tensor)
            cache, load = _over_loops(state, tensor, tensor.op, stage)
        after = state.with_tensors(cache)
        after = after.with_tensors(_as_plain_copy(after, tensor, tensor, load))
        return with_results(compute_at.move_attachments(after, tensor.id, cache.id), [cache.id], self.names)


def _cannot(action: str, tensor: Tensor, reason: str, *fixes: Step) -> Error:
    message = f"Cannot {action} {tensor.name}: {reason}."
    return refusal(Kind.CANNOT_CACHE, message, tensors=[tensor.id], fixes=fixes)


def _chosen_readers(state: State, tensor: Tensor, chosen: Sequence[TensorId] | None) -> Sequence[TensorId]:
    """The tensors that are to read a cache of `tensor`: by default, all its consumers."""
    chosen = tensor.consumers if chosen is None else chosen
    strangers = [state[id_].name for id_ in chosen if id_ not in tensor.consumers]
    if strangers or not chosen:
        reason = f"{strangers[0]} does not read it" if strangers else "the cache would have no reader"
        names = ", ".join(state[id_].name for id_ in tensor.consumers) or "none yet"
        raise _cannot("cache", tensor, f"{reason}. Its readers are: {names}")
    return chosen


def _as_plain_copy(state: State, tensor: Tensor, like: Tensor, load: Load) -> Tensor:
    """`tensor` as an array of the shape of `like`, with plain loops, whose op is this load."""
    axes = [replace(axis, parallel=ParallelType.SERIAL) for axis in array_domain(like)]
    op = with_mapped(state, Op(OpKind.COMPUTE, "compute", (tensor.id,), (load,)), [x.extent for x in axes])
    if op.values[0] == aligned(state[load.tensor]) and len(load.indices) == len(axes):
        op = replace(op, kind=OpKind.SET, name="set")
    clone = copies.clone_domain(state, axes)
    return clone.redefine(tensor, op, clone.root)


def _over_loops(state: State, tensor: Tensor, op: Op, stage: Tensor) -> tuple[Tensor, Load]:
    """The cache whose axes are the loops of `tensor`, and the load that reads an element back from it."""
    spatial = [axis.id for axis in tensor.domain(tensor.loop) if not axis.is_reduction]
    reduced = [axis for axis in tensor.logical if axis not in tensor.visible]
    layout = copies.LoopsAsAxes(state, tensor, [*spatial, *reduced], reduced)
    value, epilogue = layout.moved(op.values[0]), op.epilogue and layout.moved(op.epilogue)
    if layout.predicates:
        blank = op.reducer.identity([value.dtype])[0] if op.reducer else const(0, value.dtype)
        value = call("where", all_of(layout.predicates.values()), value, blank)
    outer = [predicate for axis, predicate in layout.predicates.items() if not tensor.axes[axis].is_reduction]
    if epilogue and outer:
        epilogue = call("where", all_of(outer), epilogue, const(0, epilogue.dtype))
    op = Op(OpKind.COMPUTE, "compute", (stage.id,), (value,), op.reducer, epilogue)
    loop = [*layout.clone.root[: len(spatial)], *layout.clone.loops_of(tensor, reduced)]
    own: dict[AxisId, Expr] = {
        axis.id: ZERO if axis.is_broadcast else Position(place)
        for place, axis in enumerate(array_domain(tensor))
    }
    at = tensor.loop_indices(own)
    return layout.finish(stage, op, loop), Load(stage.id, tuple(at[axis] for axis in spatial), tensor.dtype)
