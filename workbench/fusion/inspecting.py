"""The part of `Fusion` that reports on its ID graphs and loops."""

from __future__ import annotations

from typing import Any

from workbench.analysis.describe import describe
from workbench.fusion.building import Building
from workbench.schedule.promotion import SetPromotion


class Inspecting(Building):
    def describe(self) -> dict[str, Any]:
        """The state as data that `json.dumps` accepts: each tensor's loops, and the sets they form."""
        return describe(self._state)

    def set_promotion(self, policy: str) -> None:
        """Promote loops as nvFuser does ("classic"), or only where the values need it ("minimal")."""
        self.apply(SetPromotion(policy))
