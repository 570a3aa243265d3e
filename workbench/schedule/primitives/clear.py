"""Taking back all that a schedule says about loops, memory and kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.location import Root
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Storage, Tensor


@dataclass(frozen=True, slots=True)
class ClearSchedule(Step):
    """The tensors that the schedule added, such as caches, stay; so do allocation orders."""

    kind = "clear_schedule"

    def apply(self, state: State) -> State:
        cleared = state.with_tensors(*map(_cleared, state))
        return replace(cleared, promotion="classic")


def _cleared(tensor: Tensor) -> Tensor:
    domains, storage = tensor.domains.unscheduled(), Storage(given_layout=tensor.given_layout)
    return replace(tensor, domains=domains, location=Root(), storage=storage, max_producer_position=0)
