"""The picture, as the controls above it have set it, and the inline positions between a card's loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench import Error, Fusion
from workbench.inspector import Look, StateView, parse_mode, picture_file, picture_parts, search


@dataclass(frozen=True, slots=True)
class PictureSettings:
    """What the browser has asked of the picture, which comes to a `Look`, and the text in the search box."""

    view: str = "tensors"
    room: Sequence[int] | None = None
    start: int = 0  # how many other fusions the workbench has started from
    focus: Sequence[int] = ()  # a tensor stays in focus through steps at which it does not exist
    promotion_step: int | None = None
    detail: str = "auto"
    fold: bool | None = None
    opened: Sequence[Sequence[int]] = ()  # the tensors of each fold that was clicked
    kernels: Sequence[tuple[int, bool]] = ()
    named: Mapping[str, Sequence[int]] = field(default_factory=lambda: {"tensors": (), "axes": ()})
    sought: str = ""

    def restarted(self) -> PictureSettings:
        """Another fusion inherits only the tab, and the size of the frame."""
        return PictureSettings(self.view, self.room, self.start + 1)

    def pane(self, fusion: Fusion, mode: str) -> dict[str, Any]:
        names, look = StateView(fusion).names(), self._look(mode)
        echoed = {x: getattr(self, x) for x in ("view", "start", "opened", "kernels", "named", "sought")}
        focus, found = [id_ for id_ in self.focus if id_ in names], search(fusion, look.mode, self.sought)
        return picture_parts(fusion, look) | echoed | {"focus": focus, "found": found}

    def export(self, fusion: Fusion, mode: str, kind: str, bare: bool) -> str | bytes:
        """The picture as it is shown, as "svg", "png" or "dot"."""
        return picture_file(fusion, self._look(mode), kind, bare)

    def _look(self, mode: str) -> Look:
        return Look(
            parse_mode(mode),
            self.view,
            self.focus,
            self.promotion_step,
            self.detail,
            self.fold,
            (self.room[0], self.room[1]) if self.room else None,
            {id_ for fold in self.opened for id_ in fold},
            self.named["tensors"],
            self.named["axes"],
            dict(self.kernels),
        )


def move_inline_position(fusion: Fusion, tensor: int, position: int) -> None:
    """Inline further in, or uninline. The policy is the one in use, as it may allow more than the other."""
    state = StateView(fusion)
    handle = fusion[state[tensor].name]
    if position < handle.inline_position:
        handle.uninline(position)
    elif position > handle.inline_position:
        handle.inline_at(position, policy=state.inlining_policy())


def inlining_costs(fusion: Fusion, tensor: int) -> list[dict[str, Any]]:
    """`f.what_if`, in words. It is empty for a tensor that has no loops of its own to share."""
    state = StateView(fusion)
    try:
        table = fusion.what_if(state[tensor].name, state.inlining_policy())
    except Error:
        return []
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [_cost(position, row) for position, row in enumerate(rows)]


def _cost(position: int, row: dict[Any, Any]) -> dict[str, Any]:
    shown = {"position": position, "allowed": bool(row["legal"]), "current": bool(row["current"])}
    if row["buffer"] is None:
        return shown | {"label": "no kernel" if row["legal"] else "refused", "title": row["why_not"]}
    work = f"{row['recomputation']:,.0f}" if row["recomputation"] >= 10 else f"{row['recomputation']:.2g}"
    title = (
        f"Inline at {position}: a buffer of {row['buffer']:,} elements, and each value computed {work}\u00d7"
    )
    title += ", at the example sizes."
    if row["becomes"] != position:
        title += f" The position becomes {row['becomes']}, because trailing broadcast axes are not inlined."
    return shown | {"label": f"buffer {row['buffer']:,} · work {work}\u00d7", "title": title}
