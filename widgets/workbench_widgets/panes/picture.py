"""The picture, as the controls above it have set it, and the inline positions between a card's loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import Error, Fusion
from workbench.inspector import StateView, picture_parts


@dataclass(frozen=True, slots=True)
class PictureSettings:
    """The arguments of `Fusion.svg`, and the text in the search box."""

    view: str = "tensors"
    focus: Sequence[int] = ()  # a tensor stays in focus through steps at which it does not exist
    promotion_step: int | None = None
    sought: str = ""

    def pane(self, fusion: Fusion, mode: str) -> dict[str, Any]:
        focus = self._in_focus(fusion)
        parts = picture_parts(fusion, mode, self.view, list(focus.values()), self.promotion_step, self.sought)
        return parts | {"view": self.view, "focus": tuple(focus), "sought": self.sought}

    def export(self, fusion: Fusion, mode: str, kind: str) -> str | bytes:
        """The picture as it is shown, as "svg", "png" or "dot"."""
        writers: dict[str, Callable[..., str | bytes]] = {
            "svg": fusion.svg,
            "png": fusion.png,
            "dot": fusion.dot,
        }
        focus = list(self._in_focus(fusion).values())
        return writers[kind](mode, view=self.view, focus=focus, promotion_step=self.promotion_step)

    def _in_focus(self, fusion: Fusion) -> dict[int, str]:
        names = StateView(fusion).names()
        return {id_: names[id_] for id_ in self.focus if id_ in names}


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
    title = f"Inline at {position}: a buffer of {row['buffer']:,}, and each value computed {work}\u00d7"
    title += ", at the example sizes."
    if row["becomes"] != position:
        title += f" It becomes {row['becomes']}, since trailing broadcasts are not shared."
    return shown | {"label": f"buffer {row['buffer']:,} · work {work}\u00d7", "title": title}
