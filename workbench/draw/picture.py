"""A scene with everything in its place: in parts for the widget to patch, or as one SVG document."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.draw import shapes, style, tags
from workbench.draw.cards import DrawnCard, draw_card
from workbench.draw.diagrams import Link
from workbench.draw.layout import lay_out
from workbench.draw.legend import SWATCH_WIDTH, legend_of
from workbench.draw.notes import Note
from workbench.draw.routing import Ports, fan_out, route
from workbench.draw.scene import Scene
from workbench.draw.shapes import span, text
from workbench.draw.vertices import draw_history, draw_vertex

_PAD, _LINE, _LEAST_WIDTH = 16, 21, 420


@dataclass(frozen=True, slots=True)
class PlacedCard:
    x: float
    y: float
    drawn: DrawnCard

    @property
    def ports(self) -> Ports:
        return Ports(self.x, self.x + self.drawn.width, self.y + self.drawn.loop_y)


@dataclass(frozen=True, slots=True)
class Picture:
    width: int
    height: int
    cards: Mapping[int, PlacedCard]  # by tensor, or by vertex in the graph of sets
    arrows: str  # with all else that lies under the cards: labels, and the frames of kernels


def picture_of(scene: Scene) -> Picture:
    if scene.sets:
        drawn, flows = {vertex.id: draw_vertex(vertex) for vertex in scene.sets.vertices}, scene.sets.links
    else:
        drawn = {card.tensor: draw_history(card) if card.history else draw_card(card) for card in scene.cards}
        flows = scene.flows
    layout = lay_out(
        tuple((tensor, card.width, card.height) for tensor, card in drawn.items()),
        tuple((flow.source, flow.target) for flow in flows),
        "sets" if scene.sets else "tensors",
        tuple(((flow.source, flow.target), tags.label_size(flow)) for flow in flows if flow.label),
        tuple((frame.tensors, tags.heading_room(frame)) for frame in scene.frames),
    )
    cards = {tensor: PlacedCard(*layout.corners[tensor], card) for tensor, card in drawn.items()}
    ports = {tensor: card.ports for tensor, card in cards.items()}
    curves = {flow: layout.curves.get((flow.source, flow.target), ()) for flow in flows}
    arcs = fan_out([flow for flow, points in curves.items() if not points], ports)
    arcs |= route(scene.promotions, ports)
    lines, frames = curves | arcs, list(zip(scene.frames, layout.frames, strict=True))
    parts = [
        *(shapes.kernel_box(*box, 12) for _, box in frames),
        *(shapes.order_path(points, _ends(link)) for link, points in lines.items() if link.carries_order),
        *(shapes.arrow(points, link.kind, _ends(link)) for link, points in lines.items()),
        *(tags.label_svg(x, at, lines[x]) for x in flows if (at := layout.labels.get((x.source, x.target)))),
        *(
            tags.heading_svg(frame, box, (points for x, points in lines.items() if x.target in frame.tensors))
            for frame, box in frames
        ),
    ]
    width = max([layout.width, *(x for points in arcs.values() for x, _ in points)])
    return Picture(math.ceil(width), math.ceil(layout.height), cards, "".join(parts))


def _ends(link: Link) -> str:
    return f' data-from="{link.source}" data-to="{link.target}"'


def svg_of(scene: Scene, warnings: Sequence[str] = ()) -> str:
    picture = picture_of(scene)
    width = max(picture.width, _LEAST_WIDTH)
    header, top = _header(scene, warnings, width)
    key = "vertex" if scene.sets else "tensor"
    cards = "\n".join(
        f'<g class="card" data-{key}="{tensor}" transform="translate({card.x:g},{card.y:g})">'
        f"{card.drawn.svg}</g>"
        for tensor, card in picture.cards.items()
    )
    full_width, full_height = width + 2 * _PAD, top + picture.height + 2 * _PAD
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{full_width}" height="{full_height}" '
            f'viewBox="{-_PAD} {-_PAD} {full_width} {full_height}" font-family="{style.FONT}">',
            shapes.box(-_PAD, -_PAD, full_width, full_height, 8, f'fill="{style.PAPER}"'),
            f'<g class="legend">{header}</g>',
            f'<g transform="translate({(width - picture.width) // 2},{top})">{picture.arrows}\n{cards}</g>',
            "</svg>\n",
        ]
    )


def _header(scene: Scene, warnings: Sequence[str], width: int) -> tuple[str, int]:
    """The title, the legend and any warnings, wrapped to `width`; and their height."""
    hint = "each cell: IterDomain, extent, set" if scene.cards else "no tensors yet: add one with f.input"
    if scene.sets:
        hint = "each box: a set and its IterDomains" if scene.sets.vertices else "no IterDomains"
    parts = [text(0, 12, span(scene.title, 14, bold=True), span(hint, 11, "faint", gap=10))]
    x, y = math.inf, 0
    for key in legend_of(scene):
        needed = SWATCH_WIDTH + 5 + math.ceil(style.text_width(key.text, 11))
        if x + needed > width:
            x, y = 0, y + _LINE
        label = text(SWATCH_WIDTH + 5, 11.5, span(key.text, 11, "faint"))
        parts.append(f'<g transform="translate({x},{y + 2})">{key.swatch}{label}</g>')
        x += needed + 12
    y += _LINE
    for remark in (*(Note(warning, "promotion") for warning in warnings), *scene.remarks):
        for line in textwrap.wrap(remark.text, width // 7):
            y += 16
            parts.append(text(0, y, span(line, 12, remark.ink)))
    return "".join(parts), y + 14
