"""Outputs that overwrite inputs, and the copy kernel that keeps such an update from racing with a read."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.analysis.segments import segment_numbers
from workbench.arith.expr import Const
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.op import OpKind
from workbench.ir.state import OutputAlias, State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import with_shape
from workbench.ops.builder import Builder, aligned, array_domain
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.inline_position import SetComputeWith, SetInlinePositions
from workbench.schedule.primitives.loops import Parallelize, SetAllocationOrder
from workbench.schedule.primitives.segment import Cut, CutCopy
from workbench.schedule.rewrites.cache import CacheFork


class AliasOutput(Step):
    """Make a call overwrite an input with a tensor, which becomes an output if it is none yet.

    As in nvFuser's `aliasOutputToInput`, the output takes the input's order in memory. A call does not
    return a `hidden` one.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (3,))
    >>> f.alias_output(wb.neg(x, name="y"), x)
    >>> f.outputs
    [y[iS1{3}]]
    """

    kind = "alias_output"
    on_fusion = True
    defines = True
    output: TensorId
    input: TensorId
    hidden: bool = False

    def apply(self, state: State) -> State:
        new, old = state[self.output], state[self.input]
        _require_compatible(state, new, old)
        if new.is_input:  # a kernel has to write something
            builder = Builder(state, "set")
            new, state = builder.copy(new), builder.state
        order = [new.visible[axis] for axis in old.memory_order]
        if order != [axis for axis in new.in_memory if axis in new.visible] or new.allocation is None:
            logical = dict.fromkeys([*order, *new.logical])
            state = SetAllocationOrder(new.id, tuple(map(new.logical.index, logical))).apply(state)
        where = f"the shapes of {new.name} and of {old.name}, which it overwrites"
        sizes = tuple((a, b, where) for a, b in zip(new.shape, old.shape, strict=True) if a != b)
        state = state.with_tensors(
            state[new.id].with_provenance(agreements=(*new.provenance.agreements, *sizes))
        )
        is_new = new.id not in state.output_ids
        alias = OutputAlias(new.id, old.id, self.hidden)
        return replace(state, outputs=(*state.outputs, *[new.id] * is_new), aliases=(*state.aliases, alias))


def _require_compatible(state: State, new: Tensor, old: Tensor) -> None:
    def cannot(reason: str) -> Error:
        message = f"Cannot overwrite {old.name} with {new.name}: {reason}."
        return refusal(Kind.CANNOT_ALIAS, message, tensors=[new.id, old.id])

    if not old.is_input:
        raise cannot(f"{old.name} is not an input. Only an input's array can be updated in place")
    if taken := state.alias_of(old.id):
        raise cannot(f"{state[taken.output].name} overwrites it already")
    if not new.is_input and (taken := state.alias_of(new.id)):
        raise cannot(f"it overwrites {state[taken.input].name} already. Make a copy with wb.set")
    if new.dtype is not old.dtype:
        raise cannot(f"{new.name} is {new.dtype}, and {old.name} is {old.dtype}. Cast {new.name} first")
    pairs = zip(new.shape, old.shape, strict=False)
    if len(new.shape) != len(old.shape) or any(a != b and {type(a), type(b)} == {Const} for a, b in pairs):
        raise cannot(f"{with_shape(new)} and {with_shape(old)} differ in shape")
    if old.expanded:
        raise cannot(f"axis {old.expanded[0]} of {old.name} is expanded, so its elements share memory")


class SegmentInplaceUpdate(Composite):
    """Store an output's values aside, and let a last kernel copy them into the input that they overwrite.

    All reads of the old values are then over before the first write. nvFuser's pass of this name does the
    same. The copy takes the place of `output` among the outputs.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (4, 4))
    >>> f.alias_output(wb.permute(x, [1, 0], name="y"), x)
    >>> f.segment_inplace_update("y")
    >>> f.segments().tensors.tolist()
    [('y',), ('t2',)]
    """

    kind = "segment_inplace_update"
    on_fusion = True
    output: TensorId

    def expand(self, state: State) -> Sequence[Step]:
        tensor, builder = state[self.output], ScheduleBuilder(state)
        if tensor.is_input or not state.alias_of(tensor.id):
            message = f"{tensor.name} overwrites no input. Name an output that was given to f.alias_output."
            raise refusal(Kind.CANNOT_SEGMENT, message, tensors=[tensor.id])
        if tensor.compute_with_position:
            builder.do(SetComputeWith(tensor.id, 0))
        if tensor.inline_position:
            builder.do(SetInlinePositions(((tensor.id, 0),)))
        copy = builder.make(CacheFork(tensor.id))
        loops = (axis for axis in tensor.domain(tensor.loop) if not axis.is_reduction)
        for place, axis in enumerate(() if tensor.constrained else loops):
            if axis.parallel.is_launch:
                builder.do(Parallelize(copy, place, axis.parallel))
        stays = readers(state, tensor) and not tensor.ends_kernel
        builder.do(CutCopy(tensor.id, (copy,)) if stays else Cut((tensor.id,)))
        if stays and tensor.inline_position:
            builder.do(SetInlinePositions(((tensor.id, tensor.inline_position),)))
        builder.do(Cut((copy,)))
        return builder.primitives


def in_place_hazards(state: State) -> Iterator[Diagnostic]:
    """The updates that can race under a parallel schedule, because their kernel moves or repeats old values.

    Whether the present schedule does is for lowering to say, at the sizes of a call.
    """
    segments = segment_numbers(state)
    for alias in state.aliases:
        new, old = state[alias.output], state[alias.input]
        kernel = {id_ for id_, number in segments.items() if number == segments.get(new.id)}
        if found := _first_rearrangement(state, old, kernel):
            tensor, how = found
            message = (
                f"{new.name} overwrites {old.name} in place, and in the same kernel {tensor.name} {how} the "
                "old values. If one thread reads an element that another thread writes, the kernel has a "
                f"race. f.segment_inplace_update({new.name!r}) moves the write into a later kernel."
            )
            fixes = (SegmentInplaceUpdate(new.id),)
            yield Diagnostic(Kind.IN_PLACE_RACE, message, (new.id, old.id, tensor.id), fixes=fixes)


def _first_rearrangement(state: State, old: Tensor, kernel: Container[TensorId]) -> tuple[Tensor, str] | None:
    """Follow the old values through a kernel, to the first op that moves them to other elements."""
    carriers = {old.id}
    for tensor in (tensor for tensor in state.live if tensor.id in kernel):
        for source in (state[id_] for id_ in tensor.producers if id_ in carriers):
            assert tensor.op
            axes = zip(array_domain(source), array_domain(tensor), strict=False)
            if tensor.op.reducer or tensor.op.ordered:
                continue  # its result is complete only after all its reads
            if tensor.op.kind is OpKind.BROADCAST or any(a.is_broadcast > b.is_broadcast for a, b in axes):
                return tensor, "broadcasts"
            if tensor.root != tensor.logical or tensor.loads_of(source.id) != [aligned(source)]:
                return tensor, "permutes" if tensor.op.kind is OpKind.SET else "rearranges"
            carriers.add(tensor.id)
    return None
