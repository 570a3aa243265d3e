"""The key to a picture. It explains only what the picture has."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.draw import shapes, style
from workbench.draw.scene import Scene

SWATCH_WIDTH, SWATCH_HEIGHT = 26, 15
_LINKS = {
    "computed": "computed indices",
    "indirect": "indices from data",
    "elided": "through hidden tensors",
    "inner": "the inner axis",
    "concretised": "concretised as",
}


@dataclass(frozen=True, slots=True)
class Key:
    kind: str  # a paint, a kind of link, "reduction", "inline", "wedge", "news", "site" or "order"
    text: str
    sample: str = ""  # the number of a set that has this paint

    @property
    def swatch(self) -> str:
        """SVG within `SWATCH_WIDTH` by `SWATCH_HEIGHT`."""
        width, height = SWATCH_WIDTH, SWATCH_HEIGHT
        if self.kind == "inline":
            return shapes.inline_bar(width / 2, 0, height)
        if self.kind == "site":
            return shapes.caret(width / 2, 4)
        line = [(4 + (width - 4) * n / 3, height / 2) for n in range(4)]
        if self.kind == "order":
            return shapes.order_path(line)
        if self.kind in ("promotion", *_LINKS):
            return shapes.arrow(line, self.kind)
        paint = self.kind if self.kind in style.FILLS else "alone"
        box = shapes.axis_box(1.5, 1.5, width - 3, height - 3, paint, self.kind == "reduction")
        box += shapes.wedge(1.5, 1.5) if self.kind == "wedge" else ""
        box += shapes.news_ring(2, 2, width - 4, height - 4) if self.kind == "news" else ""
        return box + shapes.text(width / 2, 11, shapes.span(self.sample, 9), anchor="middle")


def legend_of(scene: Scene) -> list[Key]:
    cells = [cell for card in scene.cards for cell in card.cells]
    cells += [vertex.cell for vertex in scene.sets.vertices if vertex.cell] if scene.sets else []
    diagrams = [scene.sets, *(card.history for card in scene.cards)]
    links = {link.kind for link in (*scene.flows, *(link for d in diagrams if d for link in d.links))}
    paints = {cell.paint for cell in cells}
    tinted = [cell for cell in cells if cell.paint.startswith("tint")]
    is_promoted = bool(scene.promotions) or any(loop.promotion for card in scene.cards for loop in card.loops)
    candidates = [
        *((Key(cell.paint, "a set", f"#{cell.group}"), True) for cell in tinted[:1]),
        (Key("alone", "a set of one"), "alone" in paints),
        (Key("broadcast", "broadcast"), "broadcast" in paints),
        (Key("wedge", "concretises one"), any(cell.concretises for cell in cells)),
        (Key("reduction", "reduction"), any(cell.is_reduction for cell in cells)),
        (
            Key("inline", "inline position"),
            any(card.inline_position and not card.history for card in scene.cards),
        ),
        (Key("site", "a stage is placed here"), any(card.sites and not card.history for card in scene.cards)),
        (Key("order", "carries an order"), any(flow.carries_order for flow in scene.flows)),
        (Key("promotion", "promotion"), is_promoted),
        (Key("news", "new at this step"), any(cell.mark for cell in cells)),
        *((Key(kind, text), kind in links) for kind, text in _LINKS.items()),
    ]
    return [key for key, is_needed in candidates if is_needed]
