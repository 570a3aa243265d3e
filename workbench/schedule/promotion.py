"""The step that chooses how loops are promoted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.analysis.promotion import POLICIES
from workbench.ir.diagnostics import refusal
from workbench.ir.state import State
from workbench.ir.step import Step


@dataclass(frozen=True, slots=True)
class SetPromotion(Step):
    kind = "set_promotion"
    policy: str

    def apply(self, state: State) -> State:
        if not isinstance(self.policy, str) or self.policy not in POLICIES:
            message = f"There is no promotion policy {self.policy!r}. Use one of {', '.join(POLICIES)}."
            raise refusal("unknown-policy", message)
        return replace(state, promotion=self.policy)

    def summary(self, state: State) -> str:
        return f"f.set_promotion({self.policy!r})"
