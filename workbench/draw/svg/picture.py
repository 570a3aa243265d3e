"""A scene with everything in its place: in parts for the widget to patch, or as one SVG document."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from workbench.draw import style
from workbench.draw.layout import Box, Point, Size, lay_out
from workbench.draw.look import Detail
from workbench.draw.routing import Ports, Router
from workbench.draw.scene.model import Frame, Link, Scene, legend_of
from workbench.draw.svg import shapes
from workbench.draw.svg.cards import DrawnCard, draw_card, draw_vertex
from workbench.draw.svg.shapes import SWATCH_WIDTH, span, text

_MARGIN, _LEGEND_LINE, _LEAST_WIDTH = 20, 21, 420
_LINE, _PAD, _CLEARANCE, _INSET, _TITLE = 14, 6, 5, 11, 11.5  # of labels and headings
_LABEL = f'class="transform index-label" fill="{style.PAPER}" stroke="{style.BORDER}"'
_UNBOUNDED = (
    f'class="transform index-label is-unbounded" fill="{style.WARNING_WASH}" stroke="{style.WARNING}"'
)


class PlacedCard(NamedTuple):
    x: float
    y: float
    drawn: DrawnCard

    @property
    def box(self) -> Box:
        """With the edge that shows under a folded card."""
        return self.x, self.y, self.drawn.width, self.drawn.height + 4

    @property
    def ports(self) -> Ports:
        return Ports(self.x, self.x + self.drawn.width, self.y + self.drawn.loop_y)


class Picture(NamedTuple):
    width: int
    height: int
    cards: Mapping[int, PlacedCard]  # by tensor, or by vertex in the graph of sets
    arrows: str  # with all else that lies under the cards: labels, and the frames of kernels


class Document(NamedTuple):
    text: str
    width: int
    height: int


def picture_of(scene: Scene) -> Picture:
    """Draw the cards, have Graphviz place them, and draw the arrows and the frames."""
    if scene.sets:
        drawn, flows = {vertex.id: draw_vertex(vertex) for vertex in scene.sets.vertices}, scene.sets.links
    else:
        drawn = {card.tensor: draw_card(card) for card in scene.cards}
        flows = scene.flows
    headed = [x if scene.detail is Detail.FULL else x._replace(notes=()) for x in scene.frames]
    layout = lay_out(
        tuple((tensor, card.width, card.height) for tensor, card in drawn.items()),
        tuple((flow.source, flow.target) for flow in flows),
        "sets" if scene.sets else "tensors",
        tuple(((flow.source, flow.target), _label_size(flow)) for flow in flows if flow.label),
        tuple((frame.tensors, _heading_room(frame)) for frame in headed),
    )
    cards = {tensor: PlacedCard(*layout.corners[tensor], card) for tensor, card in drawn.items()}
    curves = {flow: layout.curves.get((flow.source, flow.target), ()) for flow in flows if flow.kind}
    corners = {flow: at for flow in flows if (at := layout.labels.get((flow.source, flow.target)))}
    labels = {flow: _label_box(flow, corner, curves[flow]) for flow, corner in corners.items()}
    obstacles = [*(card.box for card in cards.values()), *labels.values()]
    router = Router(obstacles, {tensor: card.ports for tensor, card in cards.items()})
    arcs = router.fan_in(scene.promotions) | router.fan_out(x for x, points in curves.items() if not points)
    lines, frames = curves | arcs, list(zip(headed, layout.frames, strict=True))
    parts = [
        *(shapes.kernel_box(*box, 12) for _, box in frames),
        *(shapes.order_path(points, _ends(link)) for link, points in lines.items() if link.carries_order),
        *(shapes.arrow(points, link.kind, _ends(link)) for link, points in lines.items()),
        *(_label(flow, box) for flow, box in labels.items()),
        *(
            _heading(frame, box, (points for x, points in lines.items() if x.target in frame.tensors))
            for frame, box in frames
        ),
    ]
    width = max([layout.width, *(x for points in arcs.values() for x, _ in points)])
    return Picture(math.ceil(width), math.ceil(layout.height), cards, "".join(parts))


def _ends(link: Link) -> str:
    return f' data-from="{link.source}" data-to="{link.target}"'


def svg_of(scene: Scene, picture: Picture, bare: bool) -> Document:
    """One SVG document. Unless it is `bare`, its title, legend and warnings stand above the picture."""
    width = picture.width if bare else max(picture.width, _LEAST_WIDTH)
    header, top = ("", 0) if bare else _header(scene, width)
    key = "vertex" if scene.sets else "tensor"
    folds: dict[int, str] = {
        x.tensor: f' data-members="{" ".join(map(str, x.members))}"' for x in scene.cards if x.members
    }
    cards = "\n".join(
        f'<g class="card" data-{key}="{id_}"{folds.get(id_, "")} '
        f'transform="translate({card.x:g},{card.y:g})">{card.drawn.svg}</g>'
        for id_, card in picture.cards.items()
    )
    full_width, full_height = width + 2 * _MARGIN, top + picture.height + 2 * _MARGIN
    document = "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{full_width}" height="{full_height}" '
            f'viewBox="{-_MARGIN} {-_MARGIN} {full_width} {full_height}" font-family="{style.FONT}">',
            shapes.box(-_MARGIN, -_MARGIN, full_width, full_height, 8, f'fill="{style.PAPER}"'),
            f'<g class="legend">{header}</g>',
            f'<g transform="translate({(width - picture.width) // 2},{top})">{picture.arrows}\n{cards}</g>',
            "</svg>\n",
        ]
    )
    return Document(document, full_width, full_height)


def _header(scene: Scene, width: int) -> tuple[str, int]:
    """The title, the legend and any warnings, wrapped to `width`; and their height."""
    hint = "each cell: IterDomain, extent, set" if scene.cards else "no tensors yet: add one with f.input"
    if scene.detail is not Detail.FULL and scene.cards:
        hint = 'loops only: detail="full" shows every axis'
    if scene.sets:
        hint = "each box: a set and its IterDomains" if scene.sets.vertices else "no IterDomains"
    parts = [text(0, 12, span(scene.title, 14, bold=True), span(hint, 11, "faint", gap=10))]
    x, y = math.inf, 0
    for key in legend_of(scene):
        needed = SWATCH_WIDTH + 5 + math.ceil(style.text_width(key.text, 11))
        if x + needed > width:
            x, y = 0, y + _LEGEND_LINE
        label = text(SWATCH_WIDTH + 5, 11.5, span(key.text, 11, "faint"))
        parts.append(shapes.moved(x, y + 2, shapes.swatch(key) + label))
        x += needed + 12
    y += _LEGEND_LINE
    for remark in scene.remarks:
        for line in textwrap.wrap(remark.text, width // 7):
            y += 16
            parts.append(text(0, y, span(line, 12, remark.ink)))
    return "".join(parts), y + 14


def _label_size(link: Link) -> Size:
    width = max(note.width for note in link.label) + 2 * (_PAD + _CLEARANCE)
    return math.ceil(width), _LINE * len(link.label) + _PAD


def _label_box(link: Link, corner: Point, curve: Sequence[Point]) -> Box:
    """Graphviz may bend the arrow away from the room that it left, so the label follows it."""
    (left, top), (width, height) = corner, _label_size(link)
    beside = [x for x, y in shapes.along(curve) if top <= y <= top + height]
    return min(left, round(max(beside, default=left))), top, width, height


def _label(link: Link, place: Box) -> str:
    left, top, width, height = place
    look = _UNBOUNDED if link.is_unbounded else _LABEL
    box = shapes.box(_CLEARANCE, 0, width - 2 * _CLEARANCE, height, 5, look)
    return shapes.moved(left, top, box + shapes.note_lines(link.label, _CLEARANCE + _PAD, 0, _LINE))


def _heading_room(frame: Frame) -> Size:
    """Enough to stand beside an arrow that enters in the middle."""
    width, height = _heading_size(frame)
    return 2 * width + _PAD, height


def _heading_size(frame: Frame) -> Size:
    width = max([style.text_width(frame.title, _TITLE, True) + 12, *(note.width for note in frame.notes)])
    return math.ceil(width) + _PAD, _LINE * (1 + len(frame.notes)) + 2


def _heading(frame: Frame, box: Box, curves: Iterable[Sequence[Point]]) -> str:
    """Along the top of the frame, as far left as it is clear of these arrows."""
    (left, top, room, _), (width, height) = box, _heading_size(frame)
    points = (point for curve in curves for point in shapes.along(curve, 32))
    crossings = [x for x, y in points if top <= y <= top + height + _PAD]
    last = left + room - width - _PAD
    places = [left + _INSET, *sorted(round(x) + _INSET for x in crossings if left < x < last - _INSET), last]
    x = min(places, key=lambda x: sum(x - _PAD < crossing < x + width for crossing in crossings))
    title = shapes.twisty(4, 13, is_open=True) + text(12, 17, span(frame.title, _TITLE, bold=True))
    title += shapes.box(-4, 4, style.text_width(frame.title, _TITLE, True) + 20, 18, 4, 'fill="none"')
    heading = f'<g class="heading" data-kernel="{frame.number}">{title}</g>'
    return shapes.moved(x, top, heading + shapes.note_lines(frame.notes, 0, 18, _LINE))
