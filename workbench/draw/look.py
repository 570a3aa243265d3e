"""What to draw of a state."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode
from workbench.diagnostics import Kind, one_of, refusal, shown
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

VIEWS = ("tensors", "history", "sets")
RESULT = 6  # the place, after the five steps of promotion, of what the kernel uses


@dataclass(frozen=True, slots=True)
class Look:
    view: str = "tensors"
    focus: tuple[TensorId, ...] = ()  # none means all
    promotion_step: int | None = None

    def __post_init__(self) -> None:
        one_of(self.view, VIEWS, "view", Kind.BAD_ARGUMENT)
        step = self.promotion_step
        if step is not None and (type(step) is not int or not 1 <= step <= RESULT):
            message = f"Promotion has no step {shown(step)}. Use 1 to 5, or {RESULT} for the result."
            raise refusal(Kind.BAD_ARGUMENT, message)

    def tensors(self, state: State) -> list[Tensor]:
        """Those in focus, with their producers, consumers and siblings."""
        chosen = [tensor for tensor in state.order if tensor.id in self.focus]
        near = {id_ for t in chosen for id_ in (t.id, *t.producers, *t.consumers, *t.siblings)}
        return [tensor for tensor in state.order if not near or tensor.id in near]


def graph_title(mode: Mode) -> str:
    return f"{'IEL' if mode is Mode.IEL else mode.replace('_', ' ').capitalize()} graph"
