"""Taking back all that a schedule says about loops, memory and kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.domain import ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor


@dataclass(frozen=True, slots=True)
class ClearSchedule(Step):
    """The tensors that the schedule added, such as caches, stay; so do allocation orders."""

    kind = "clear_schedule"

    def apply(self, state: State) -> State:
        cleared = state.with_tensors(*(_cleared(tensor, state) for tensor in state))
        return replace(cleared, promotion="classic")


def _cleared(tensor: Tensor, state: State) -> Tensor:
    editor = DomainEditor(state.next_axis, tensor)
    for axis in tensor.axes:
        editor.update(axis, parallel=ParallelType.SERIAL)
    return replace(
        editor.finish(tensor, tensor.logical),
        memory=Memory.LOCAL,
        is_memory_chosen=False,
        inline_position=0,
        max_producer_position=0,
        compute_with_position=0,
        placement=None,
        stored_at=None,
        is_cut=False,
    )
