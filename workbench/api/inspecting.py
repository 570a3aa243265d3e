"""The part of `Fusion` that reports on its ID graphs and loops."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.analysis.describe import describe, shown_extent
from workbench.analysis.id_model.explain import MappingExplanation, why_mapped
from workbench.analysis.id_model.graphs import parse_mode
from workbench.analysis.id_model.labels import axis_label, find_axis
from workbench.analysis.id_model.self_mapping import self_mappings
from workbench.analysis.promotion.explain import because, needless_promotions, target_label
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.api.building import Building
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.state import State
from workbench.ops.arguments import integer
from workbench.schedule.primitives.promotion import SetPromotion

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["tensor", "axis", "extent", "promoted_to", "promoted_extent", "step", "because"]


class Inspecting(Building):
    def describe(self) -> dict[str, Any]:
        """The state as data that `json.dumps` accepts: each tensor's loops, and the sets they form."""
        return describe(self._state)

    def diagnostics(self) -> list[Diagnostic]:
        """What the ID graphs show without running: self-mappings, failed promotions and needless ones."""
        state, fixes = self._state, (SetPromotion("minimal"),)
        needless = [replace(found, fixes=fixes) for found in needless_promotions(state)]
        return [*self_mappings(state), *loop_promotion(state).problems, *needless]

    def why_mapped(self, a: str, b: str, mode: str = "exact") -> MappingExplanation:
        """The ops and rules that map two axes, or what keeps them apart.

        Write an axis as "t1:0", for loop axis 0 of t1, or by its IterDomain's name, such as "i5".
        The modes are exact, almost_exact, broadcast, permissive, loop and iel.
        """
        state = self._state
        return why_mapped(state, find_axis(state, a), find_axis(state, b), parse_mode(mode))

    def promotions(self, step: int | None = None) -> pd.DataFrame:
        """A row for each promoted loop: what it runs as, which step found that, and for which broadcast.

        With a `step` from 1 to 5, the result of that step instead, for all axes and not only loops.
        """
        import pandas as pd

        state, promotion = self._state, loop_promotion(self._state)
        if step is None:
            loops = [axis for tensor in state.order for axis in tensor.loop if promotion.is_promoted(axis)]
            rows = [_row(state, x, promotion.promoted(x), promotion.deciding_step(x)) for x in loops]
        elif 1 <= (number := integer(step, "The step of loop promotion")) <= len(promotion.steps):
            found = promotion.steps[number - 1].promotions
            rows = [_row(state, x, found[x], number) for t in state.order for x in t.axes if x in found]
        else:
            raise refusal(
                Kind.NO_SUCH_STEP, f"Loop promotion has no step {step}. Use 1 to 5, or None for the result."
            )
        return pd.DataFrame(rows, columns=_COLUMNS)

    def set_promotion(self, policy: str) -> None:
        """Promote loops as nvFuser does ("classic"), or only where the values need it ("minimal")."""
        self.apply(SetPromotion(policy))


def _row(state: State, axis: AxisId, target: AxisId, step: int | None) -> tuple[object, ...]:
    before, after = (shown_extent(state, loop_promotion(state).axes[x].extent) for x in (axis, target))
    owner = state[state.owners[axis]].name
    return (
        owner,
        axis_label(state, axis),
        before,
        target_label(state, target),
        after,
        step,
        because(state, axis),
    )
