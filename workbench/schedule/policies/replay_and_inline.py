"""nvFuser's computeAt, which replays and then inlines, and its computeWith."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.analysis.dataflow import downstream, in_use, readers, upstream, with_siblings
from workbench.analysis.inlining.max_inline_position import Limits, without_trailing_broadcasts
from workbench.analysis.inlining.transform_replay import Hop, Toward, spanning_tree
from workbench.diagnostics import Error, Kind, one_of, refusal
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.inline import (
    InlineAllAt,
    InlineMost,
    offering,
    require_no_clash,
    require_policy,
    too_deep,
)
from workbench.schedule.policies.propagate import replay_along
from workbench.schedule.primitives.inline_position import SetComputeWith, Uninline

MODES = ("standard", "best_effort", "most_inlined")


@dataclass(frozen=True, slots=True)
class ReplayAndInline(Composite):
    """Give `tensor`, and all up to where its uses meet, the loops of `consumer`; then inline them."""

    kind = "replay_and_inline"
    tensor: TensorId
    consumer: TensorId
    position: int
    mode: str = "standard"
    policy: str = "classic"

    def expand(self, state: State) -> list[Step]:
        one_of(self.mode, MODES, "mode", Kind.UNKNOWN_MODE)
        require_policy(self.policy)
        consumer, builder = state[self.consumer], ScheduleBuilder(state)
        depth = len(consumer.loop)
        position = consumer.loop_boundary(
            min(self.position, depth) if self.mode == "best_effort" else self.position
        )
        moved = _moved_along(state, state[self.tensor], consumer)
        selected = tuple(sorted(moved))

        def allows(hop: Hop) -> bool:
            return hop.target in moved or (hop.toward is Toward.CONSUMER and hop.source in moved)

        if self.mode == "most_inlined":
            replay_along(builder, spanning_tree(state, consumer, depth, allows), None)
            builder.do(InlineMost(self.policy, selected))
            return builder.primitives
        replay_along(builder, spanning_tree(state, consumer, position, allows), {consumer.id: position})
        try:
            builder.do(InlineAllAt(consumer.id, position, self.mode == "best_effort", selected, self.policy))
        except Error as error:
            raise offering(error, replace(self, mode="best_effort")) from None
        return builder.primitives


def _moved_along(state: State, tensor: Tensor, consumer: Tensor) -> set[TensorId]:
    before = upstream(state, consumer.id) - {consumer.id}
    if tensor.id not in before:
        message = (
            f"Cannot compute {tensor.name} at {consumer.name}: {consumer.name} is not computed from it. "
            f"Name a tensor that uses {tensor.name}."
        )
        raise refusal(Kind.NOT_A_CONSUMER, message, tensors=[tensor.id, consumer.id])
    after = downstream(state, tensor.id)
    meeting = _meeting_point(state, tensor, before)
    if meeting is None:
        return with_siblings(state, (id_ for id_ in after if readers(state, state[id_])))
    return with_siblings(state, (after & upstream(state, meeting)) - {meeting})


def _meeting_point(state: State, start: Tensor, too_early: set[TensorId]) -> TensorId | None:
    """The first tensor, other than those too early, that lies on every path from `start` to the outputs."""
    pending = {start.id}
    for tensor in in_use(state):
        if tensor.id not in pending:
            continue
        pending.remove(tensor.id)
        if not pending and tensor.id not in too_early:
            return tensor.id
        onward = [x for x in readers(state, tensor) if x in state.output_ids or readers(state, state[x])]
        if not onward:
            return None
        pending.update(onward)
    return None


@dataclass(frozen=True, slots=True)
class ComputeWith(Composite):
    """Share loops with the first consumer alone. The buffer stays at the inline position, for the others."""

    kind = "compute_with"
    tensor: TensorId
    position: int
    best_effort: bool = False

    def expand(self, state: State) -> list[Step]:
        tensor = state[self.tensor]
        if tensor.is_input:
            return []
        if not readers(state, tensor):
            message = f"Cannot compute {tensor.name} with a consumer: nothing reads it."
            raise refusal(Kind.NO_CONSUMER, message, tensors=[tensor.id])
        wanted, limits = (
            tensor.loop_boundary(self.position),
            Limits(state, self.best_effort, keeps_buffer=True),
        )
        require_no_clash(state, tensor)
        deepest = limits.deepest(tensor)
        position = without_trailing_broadcasts(tensor, min(wanted, deepest) if self.best_effort else wanted)
        if position > deepest:
            raise too_deep(limits, tensor, wanted, replace(self, best_effort=True))
        if position < tensor.inline_position:
            message = (
                f"Cannot compute {tensor.name} with its consumer at position {position}: it is already "
                f"inlined at {tensor.inline_position}. Choose a deeper position, or uninline it."
            )
            raise refusal(
                Kind.AXIS_INLINED, message, tensors=[tensor.id], fixes=[Uninline(tensor.id, position)]
            )
        if position <= max(tensor.inline_position, tensor.compute_with_position):
            return []
        return [SetComputeWith(id_, position) for id_ in (tensor.id, *tensor.siblings)]
