"""Cutting a fusion into kernels."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers, upstream, with_siblings
from workbench.analysis.segments import segment_numbers
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.python_syntax import variable
from workbench.ir.state import Group, State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Root, Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives import inline_position
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.rewrites.copies import copy_of, insert_copy


class Segment(Composite):
    """End a kernel at each of these tensors.

    The kernel takes all that the tensor needs, and stores whatever later kernels read.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> len(f.segments())
    1
    >>> f.segment(t)
    >>> len(f.segments())
    2
    """

    kind = "segment"
    variadic = "tensors"
    tensors: tuple[TensorId, ...]

    def expand(self, state: State) -> Sequence[Step]:
        if not self.tensors:
            message = (
                "segment needs at least one tensor at which to end a kernel. Pass the tensor or its name."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
        builder, wanted = ScheduleBuilder(state), {state[id_].id for id_ in self.tensors}
        for tensor in state.order:
            if tensor.id in wanted:
                _end_kernel_at(builder, tensor.id)
        return builder.primitives


class Cut(Step):
    """Write each of these tensors to global memory, for all its consumers to read in later kernels.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> f.describe()["tensors"]["t"]["memory"]
    'local'
    >>> f.apply(Cut((t._id,)))
    >>> f.describe()["tensors"]["t"]["memory"]
    'global'
    """

    kind = "cut"
    method = "segment"
    variadic = "tensors"
    tensors: tuple[TensorId, ...]

    def apply(self, state: State) -> State:
        for tensor in (state[id_] for id_ in self.tensors):
            if tensor.is_input or tensor.placement:
                reason = "an input, which no kernel computes" if tensor.is_input else "placed by compute_at"
                message = f"Cannot segment after {tensor.name}: it is {reason}. Choose a later tensor."
                raise refusal(Kind.CANNOT_SEGMENT, message, tensors=[tensor.id])
            inline_position.require_uninlined(state, f"segment after {tensor.name}", [tensor.id])
        return state.with_tensors(*(replace(state[id_], location=Root(is_cut=True)) for id_ in self.tensors))

    def format_arguments(self, state: State) -> dict[str, str]:
        return Step.format_arguments(self, state) | {"alone": "alone=True"}


class CutCopy(Step):
    """Keep `tensor` in its kernel, and hand a copy in global memory to the `readers` in later ones.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y, z = f.output(wb.exp(t, name="y")), f.output(wb.sin(t, name="z"))
    >>> [f._state[id_].name for id_ in t._ir.consumers]
    ['y', 'z']
    >>> f.apply(CutCopy(t._id, readers=(z._id,)))
    >>> [f._state[id_].name for id_ in t._ir.consumers]
    ['y', 't4']
    """

    kind = "cut_copy"
    is_internal = True
    method = "segment"
    on_fusion = True
    tensor: TensorId
    readers: tuple[TensorId, ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        inline_position.require_uninlined(state, f"copy {tensor.name} for a later kernel", [tensor.id])
        copy = _on_threads_of(tensor, copy_of(state, tensor))
        return insert_copy(state, replace(copy, location=Root(is_cut=True)), self.readers)

    def format_arguments(self, state: State) -> dict[str, str]:
        return {"tensor": variable(state, self.tensor)}


class SetGroups(Step):
    """Say which of nvFuser's segments stores each tensor, and which scheduler took the segment.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8, 16))
    >>> y, z = f.output(wb.exp(x, name="y")), f.output(wb.sum(x, [0], name="z"))
    >>> f.apply(SetGroups((Group((z._id,), "reduction"), Group((y._id,), "pointwise"))))
    >>> f.segments()[["tensors", "scheduler"]].values.tolist()
    [[('z',), 'reduction'], [('y',), 'pointwise']]
    """

    kind = "groups"
    is_internal = True
    groups: tuple[Group, ...]

    def apply(self, state: State) -> State:
        for id_ in self.tensor_ids():
            state[id_]  # which refuses a tensor that is not there
        return replace(state, groups=self.groups)


def _on_threads_of(source: Tensor, copy: Tensor) -> Tensor:
    """Give the copy the blocks and threads of its source, so that each thread copies what it holds."""
    loops = (axis for axis in source.domain(source.loop) if not axis.is_reduction)
    axes = (
        replace(own, parallel=axis.parallel if axis.parallel.is_launch else ParallelType.SERIAL)
        for axis, own in zip(loops, copy.domain(copy.loop), strict=False)
    )
    return replace(copy, domains=copy.domains.with_axes(*axes))


def _end_kernel_at(builder: ScheduleBuilder, last: TensorId) -> None:
    state = builder.state
    kernel_of = segment_numbers(state)
    if last not in kernel_of:
        if not state[last].is_input:
            message = f"Cannot segment after {state[last].name}: no output needs it."
            raise refusal(Kind.CANNOT_SEGMENT, message, tensors=[last])
        builder.do(Cut((last,)))
    first = with_siblings(state, (x for x in upstream(state, last) if kernel_of.get(x) == kernel_of[last]))
    for id_ in sorted(first):
        if (placement := state[id_].placement) and placement.consumer not in first:
            builder.do(ComputeAt(id_, placement.consumer, 0))
    for id_ in sorted(first):
        users = readers(state, state[id_])
        later = tuple(user for user in users if user not in first)
        if state[id_].is_cut or not (later or id_ == last):
            continue
        position = state[id_].inline_position
        if state[id_].compute_with_position:
            builder.do(inline_position.SetComputeWith(id_, 0))
        if position:
            builder.do(inline_position.SetInlinePositions(((id_, 0),)))
        if len(later) == len(users) or state[id_].ends_kernel:
            builder.do(Cut((id_,)))
            continue
        builder.do(CutCopy(id_, later))
        if position:
            builder.do(inline_position.SetInlinePositions(((id_, position),)))
