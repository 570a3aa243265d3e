"""The part of `Fusion` whose steps span several tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from workbench.analysis.id_model.labels import find_axis
from workbench.api.building import Building
from workbench.api.handle import ids_of
from workbench.api.tensor import Tensor
from workbench.ir.domain import AxisId, parse_parallel_type
from workbench.ops.arguments import flag, integer, sequence
from workbench.schedule.advice import InliningExplanation, why
from workbench.schedule.policies.broadcasts import RemoveBroadcasts, RestoreBroadcasts
from workbench.schedule.policies.bypass_squeeze import BypassSqueezes
from workbench.schedule.policies.inline import InlineAllAt, InlineMost
from workbench.schedule.policies.loop_domains import ScheduleLoopDomainsLike
from workbench.schedule.policies.propagate import ParallelizeLike
from workbench.schedule.primitives.inline_position import UninlineAll

if TYPE_CHECKING:
    import pandas as pd

Tensors = Iterable[Tensor | str]


def _position(position: Any) -> int:
    return integer(position, "A position")


class Scheduling(Building):
    def parallelize_like(
        self,
        reference: Tensor | str,
        position: int = -1,
        selected: Tensors | None = None,
        types: Iterable[str] | None = None,
    ) -> None:
        """Copy the parallel types of the reference's loops, up to `position`, to the loops that match them.

        Inputs are left alone. `selected` limits the tensors, and `types` the types that are copied.
        """
        kinds = None if types is None else tuple(map(parse_parallel_type, sequence(types, "The types")))
        chosen = None if selected is None else ids_of(self, selected)
        self.apply(ParallelizeLike(self._id_of(reference), _position(position), chosen, kinds))

    def inline_most(
        self,
        policy: str = "classic",
        selected: Tensors | None = None,
        *,
        promotion: str | None = None,
        uninlinable: Iterable[str] = (),
    ) -> None:
        """Inline every tensor, or the `selected` ones, as deep as it may go.

        The policy "classic" is nvFuser's; "consumer_aware" also gets past squeezed axes.
        `promotion` chooses the policy of loop promotion in the same step: "classic" or "minimal".
        Inlining stops at the `uninlinable` axes, written as "t1:0" for loop 0 of t1.
        """
        chosen = None if selected is None else ids_of(self, selected)
        self.apply(InlineMost(policy, chosen, promotion, self._axis_ids(uninlinable)))

    def inline_all_at(
        self,
        reference: Tensor | str,
        position: int,
        best_effort: bool = False,
        policy: str = "classic",
        *,
        uninlinable: Iterable[str] = (),
    ) -> None:
        """Inline every tensor at the position that matches this one of the reference."""
        model, axes = self._id_of(reference), self._axis_ids(uninlinable)
        self.apply(
            InlineAllAt(model, _position(position), flag(best_effort, "best_effort"), None, policy, axes)
        )

    def inline_selected_at(
        self,
        selected: Tensors,
        reference: Tensor | str,
        position: int,
        best_effort: bool = False,
        policy: str = "classic",
        *,
        uninlinable: Iterable[str] = (),
    ) -> None:
        """`inline_all_at`, for some tensors only."""
        chosen, model, axes = ids_of(self, selected), self._id_of(reference), self._axis_ids(uninlinable)
        self.apply(
            InlineAllAt(model, _position(position), flag(best_effort, "best_effort"), chosen, policy, axes)
        )

    def schedule_loop_domains_like(
        self, tensors: Tensors, reference: Tensor | str, position: int = -1
    ) -> None:
        """Give the tensors the reference's loops, up to `position`, without touching those in between."""
        self.apply(
            ScheduleLoopDomainsLike(ids_of(self, tensors), self._id_of(reference), _position(position))
        )

    def uninline_all(self) -> None:
        """Take back all inlining. What `compute_at` placed stays where it is."""
        self.apply(UninlineAll())

    def bypass_squeezes(self) -> None:
        """Where a broadcast puts back what a squeeze removed, compute it from the unsqueezed tensor."""
        self.apply(BypassSqueezes())

    def remove_broadcasts(self) -> None:
        """Take the broadcast axes out of the intermediates, to schedule without them."""
        self.apply(RemoveBroadcasts())

    def restore_broadcasts(self) -> None:
        """Give each intermediate a broadcast for each loop that it lacks, scheduled like its consumer's."""
        self.apply(RestoreBroadcasts())

    def why(self, tensor: Tensor | str) -> InliningExplanation:
        """What stops the tensor's inlining, at which axis, and steps that were tried and get past it."""
        return why(self._state, self._state[self._id_of(tensor)])

    def what_if(self, tensor: Tensor | str, policy: str = "classic") -> pd.DataFrame:
        """A row for each inline position: whether it is legal, the buffer's size, and the repeated work."""
        from workbench.api.what_if import what_if

        return what_if(self._state, self._state[self._id_of(tensor)], policy)

    def _axis_ids(self, axes: Iterable[str]) -> tuple[AxisId, ...]:
        return tuple(find_axis(self._state, axis) for axis in sequence(axes, "The axes"))
