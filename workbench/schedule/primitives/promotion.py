"""The step that chooses how loops are promoted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.analysis.promotion.loop_promotion import POLICIES
from workbench.diagnostics import Kind, one_of
from workbench.ir.state import State
from workbench.ir.step import Step


@dataclass(frozen=True, slots=True)
class SetPromotion(Step):
    kind = "set_promotion"
    policy: str

    def apply(self, state: State) -> State:
        return replace(
            state, promotion=one_of(self.policy, POLICIES, "promotion policy", Kind.UNKNOWN_POLICY)
        )
