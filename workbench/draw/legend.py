"""The key to a picture. It explains only what the picture has."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.draw import shapes
from workbench.draw.scene import Scene

SWATCH_WIDTH, SWATCH_HEIGHT = 26, 15


@dataclass(frozen=True, slots=True)
class Key:
    kind: str  # a paint, a kind of link, "reduction" or "inline"
    text: str
    sample: str = ""  # the number of a set that has this paint

    @property
    def swatch(self) -> str:
        """SVG within `SWATCH_WIDTH` by `SWATCH_HEIGHT`."""
        width, height = SWATCH_WIDTH, SWATCH_HEIGHT
        if self.kind == "inline":
            return shapes.inline_bar(width / 2, 0, height)
        if self.kind in ("promotion", "computed"):
            return shapes.arrow([(4 + (width - 4) * n / 3, height / 2) for n in range(4)], self.kind)
        is_reduction = self.kind == "reduction"
        box = shapes.axis_box(
            0.5, 0.5, width - 1, height - 1, "alone" if is_reduction else self.kind, is_reduction
        )
        return box + shapes.text(width / 2, 11, shapes.span(self.sample, 9), anchor="middle")


def legend_of(scene: Scene) -> list[Key]:
    cells = [cell for card in scene.cards for cell in card.cells]
    paints = {cell.paint for cell in cells}
    tinted = [cell for cell in cells if cell.paint.startswith("tint")]
    is_promoted = any(loop.promotion for card in scene.cards for loop in card.loops)
    candidates = [
        *((Key(cell.paint, "a set", f"#{cell.group}"), True) for cell in tinted[:1]),
        (Key("alone", "a set of one"), "alone" in paints),
        (Key("broadcast", "broadcast"), "broadcast" in paints),
        (Key("reduction", "reduction"), any(cell.is_reduction for cell in cells)),
        (Key("inline", "inline position"), any(card.inline_position for card in scene.cards)),
        (Key("promotion", "promotion"), is_promoted),
        (Key("computed", "computed indices"), any(flow.kind == "computed" for flow in scene.flows)),
    ]
    return [key for key, is_needed in candidates if is_needed]
