"""The part of `Fusion` that chooses the order of its outputs in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.api.building import Building
from workbench.api.tensor import Tensor
from workbench.diagnostics import as_text
from workbench.ops.arguments import integers
from workbench.schedule.policies.allocation_order import InferAllocationOrder, RequireOrder

if TYPE_CHECKING:
    import pandas as pd


class Layouts(Building):
    def infer_allocation_order(self, rule: str = "nvfuser") -> None:
        """Lay each output out like the input that it follows. An order that was set is never changed.

        The rule "per_op" is nvFuser's first one, under which a bias can dictate a product's layout.
        """
        self.apply(InferAllocationOrder(as_text(rule)))

    def require_order(self, tensor: Tensor | str, order: Sequence[int]) -> None:
        """State the order, outermost first, that a tensor and its epilogue need. Inference honours it."""
        self.apply(RequireOrder(self._id_of(tensor), integers(order, "The order")))

    def allocation_orders(self) -> pd.DataFrame:
        """A row for each order that inference chose: what it follows, by which path, and why others lost."""
        import pandas as pd

        state = self._state
        rows = {
            tensor.name: (
                choice.order,
                state[choice.path[0]].name if choice.path and choice.path[0] in state else None,
                tuple(state[id_].name for id_ in choice.path if id_ in state),
                choice.reason,
                {state[id_].name: why for id_, why in choice.losers if id_ in state},
            )
            for tensor in state.live
            if (choice := tensor.order_choice)
        }
        columns = ["order", "follows", "path", "reason", "passed_over"]
        return pd.DataFrame(rows.values(), index=pd.Index(list(rows), name="tensor"), columns=columns)
