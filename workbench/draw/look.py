"""What a viewer asks of a picture: which view, which tensors, and how much of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from workbench.analysis.id_model.graphs import Mode
from workbench.diagnostics import Kind, one_of, refusal, shown

VIEWS = ("tensors", "history", "sets")
RESULT = 6  # the place, after the five steps of promotion, of what the kernel uses
LAPTOP = (1366, 768)
FEW_TENSORS = 8  # up to here a picture has room for each, so by default nothing is folded


class Detail(StrEnum):
    """How much a card says. Text has one size, so a picture gets smaller only by saying less."""

    FULL = "full"  # every axis from the root to the loops, and the notes
    LOOPS = "loops"  # the op and the loop domain
    NAMES = "names"  # the name, over a strip of the loops' tints


@dataclass(frozen=True, slots=True)
class Look:
    """The arguments of `Fusion.svg`, and what only clicks can ask for. Ids that a state lacks are ignored.

    A `detail` of "auto" is full if the picture then fits `room`, and otherwise shows the loops. "fit" goes
    on to the names.
    """

    mode: Mode = Mode.EXACT
    view: str = "tensors"
    focus: Collection[int] = ()
    promotion_step: int | None = None
    detail: str = "auto"
    fold: bool | None = None
    room: tuple[int, int] | None = None  # in pixels; None for a figure, which may be scrolled
    opened: Collection[int] = ()  # tensors that keep a card of their own
    named_tensors: Collection[int] = ()  # those of an explanation, which also open their kernels
    named_axes: Collection[int] = ()  # these are drawn at any detail
    kernels: Mapping[int, bool] = field(default_factory=dict)  # whether each is open, where a click has said

    def __post_init__(self) -> None:
        one_of(self.view, VIEWS, "view", Kind.BAD_ARGUMENT)
        one_of(self.detail, ("auto", "fit", *Detail), "level of detail", Kind.BAD_ARGUMENT)
        step = self.promotion_step
        if step is not None and (type(step) is not int or not 1 <= step <= RESULT):
            message = f"Promotion has no step {shown(step)}. Use 1 to 5, or {RESULT} for the result."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(self.fold, bool | None):
            message = f"fold cannot be {shown(self.fold)}. Use True, False, or None to fold a large fusion."
            raise refusal(Kind.BAD_ARGUMENT, message)
