"""Running several reductions as one op, as nvFuser's `groupReductions` does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.dataflow import reachable
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining.best_effort_replay import recipes
from workbench.diagnostics import Kind, listed, plural, refusal
from workbench.ids import TensorId
from workbench.ir.constraints import is_in_other_loops
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor


class GroupReductions(Step):
    """Run these reductions in one loop nest, so that across blocks they share one synchronization.

    From here on they are siblings: propagation, inlining and `rfactor` treat them together.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (6,))
    >>> total, peak = f.output(wb.sum(x, 0, name="total")), f.output(wb.max(x, 0, name="peak"))
    >>> f.group_reductions([total, peak])
    >>> total.split(0, 2).propagate(), peak
    (total[rS3{3}, rS4{2}], peak[rS7{3}, rS8{2}])
    """

    kind = "group_reductions"
    tensors: tuple[TensorId, ...]

    def apply(self, state: State) -> State:
        members = [state[id_] for id_ in self.tensors]
        if not members or len(set(self.tensors)) < len(members):
            raise refusal(Kind.BAD_ARGUMENT, "group_reductions needs a list of reductions, each named once.")
        if reason := _obstacle(state, members):
            message = f"Cannot group {listed(tensor.name for tensor in members)}: {reason}."
            raise refusal(Kind.CANNOT_GROUP, message, tensors=self.tensors)
        return replace(state, reduction_groups=(*state.reduction_groups, self.tensors))


class UngroupReductions(Step):
    """Give each reduction in the tensor's group its own loops again.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (6,))
    >>> total, peak = f.output(wb.sum(x, 0, name="total")), f.output(wb.max(x, 0, name="peak"))
    >>> f.group_reductions([total, peak])
    >>> f.ungroup_reductions(peak)
    >>> total.split(0, 2).propagate(selected=[total]), peak
    (total[rS3{3}, rS4{2}], peak[rS2{6}])
    """

    kind = "ungroup_reductions"
    on_fusion = True
    tensor: TensorId

    def apply(self, state: State) -> State:
        if not state.reduction_group(self.tensor):
            message = (
                f"{state[self.tensor].name} is not in a group of reductions, so there is nothing to ungroup."
            )
            raise refusal(Kind.CANNOT_GROUP, message, tensors=[self.tensor])
        return replace(
            state, reduction_groups=tuple(x for x in state.reduction_groups if self.tensor not in x)
        )


def _obstacle(state: State, members: Sequence[Tensor]) -> str | None:
    for tensor in members:
        if state.reduction_group(tensor.id):
            return f"{tensor.name} is in a group already. Ungroup it, and name all the reductions at once"
        if tensor.siblings and tensor.op and tensor.op.reducer:
            return (
                f"{tensor.name} is an output of a Welford. Parallelize one of its iteration axes with Group "
                "instead"
            )
        if not (tensor.op and tensor.op.kind is OpKind.REDUCTION):
            return f"{tensor.name} is not the result of a reduction. Name results of sum, prod, max or min"
        if is_in_other_loops(state, tensor):
            return (
                f"{tensor.name} is computed in the loops of another stage. Place grouped reductions with "
                "inline_at instead"
            )
    for other in members[1:]:
        if reason := _other_axes(state, members[0], other) or other_loops(members[0], other):
            return reason
    needed = reachable(
        (producer for tensor in members for producer in tensor.producers),
        lambda id_: (*state[id_].producers, *state.reduction_group(id_)),
    )
    if early := [tensor.name for tensor in members if tensor.id in needed]:
        return f"one of them needs the result of {early[0]}. Group only independent reductions"
    return None


def _other_axes(state: State, first: Tensor, other: Tensor) -> str | None:
    advice = "Group only reductions over the same axes"
    if (len(first.logical), len(first.root)) != (len(other.logical), len(other.root)):
        axes = plural(len(first.logical), "logical axis", "logical axes")
        return f"{first.name} has {axes}, and {other.name} has a different logical or root domain. {advice}"
    exact = id_graph(state, Mode.EXACT)
    for ours, theirs in zip(*(x.domain((*x.logical, *x.root)) for x in (first, other)), strict=True):
        is_same = ours.is_broadcast or ours.extent == theirs.extent or exact.mapped(ours.id, theirs.id)
        if ours.kind is not theirs.kind or not is_same:
            return f"{first.name} has {ours.spelled()} where {other.name} has {theirs.spelled()}. {advice}"
    return None


def other_loops(first: Tensor, other: Tensor) -> str | None:
    """How the loops of two reductions differ, if they do. Those in a group must have the same."""
    if list(map(recipes(first).get, first.loop)) != list(map(recipes(other).get, other.loop)):
        return (
            f"the loops of {first.name} and {other.name} differ. Schedule one of them, and propagate from it"
        )
    if (first.inline_position, first.compute_with_position) != (
        other.inline_position,
        other.compute_with_position,
    ):
        return (
            f"{first.name} and {other.name} are inlined at different positions. Inline them at the same "
            "position"
        )
    if first.compute_with_position and set(first.consumers) != set(other.consumers):
        return (
            f"{first.name} is computed with a consumer, but {other.name} has other consumers. Use inline_at"
        )
    return None
