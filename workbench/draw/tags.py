"""The words outside the cards, as SVG: an arrow's indices, and a kernel's heading."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from workbench.draw import shapes, style
from workbench.draw.diagrams import Link
from workbench.draw.kernels import Frame
from workbench.draw.layout import Box, Size
from workbench.draw.notes import SIZE, Note
from workbench.draw.shapes import Point, span, text

_LINE, _PAD, _CLEARANCE, _INSET, _TITLE = 13, 6, 5, 11, 11.5


def label_size(link: Link) -> Size:
    width = max(note.width for note in link.label) + 2 * (_PAD + _CLEARANCE)
    return math.ceil(width), _LINE * len(link.label) + _PAD


def label_svg(link: Link, corner: Point, curve: Sequence[Point]) -> str:
    """Graphviz may bend the arrow away from the room that it left, so the label follows it."""
    (left, top), (width, height) = corner, label_size(link)
    beside = [x for x, y in shapes.along(curve) if top <= y <= top + height]
    left = min(left, round(max(beside, default=left)))
    look = f'class="transform index-label" fill="{style.PAPER}" stroke="{style.BORDER}"'
    if link.is_unbounded:
        look = (
            f'class="transform index-label is-unbounded" fill="{style.WARNING_WASH}" stroke="{style.WARNING}"'
        )
    box = shapes.box(_CLEARANCE, 0, width - 2 * _CLEARANCE, height, 5, look)
    return shapes.moved(left, top, box + _lines(link.label, _CLEARANCE + _PAD, 0))


def heading_room(frame: Frame) -> Size:
    """Enough to stand beside an arrow that enters in the middle."""
    width, height = _heading_size(frame)
    return 2 * width + _PAD, height


def _heading_size(frame: Frame) -> Size:
    width = max([style.text_width(frame.title, _TITLE, True), *(note.width for note in frame.notes)])
    return math.ceil(width) + _PAD, _LINE * (1 + len(frame.notes)) + 2


def heading_svg(frame: Frame, box: Box, curves: Iterable[Sequence[Point]]) -> str:
    """Along the top of the frame, as far left as it is clear of these arrows."""
    (left, top, room, _), (width, height) = box, _heading_size(frame)
    points = (point for curve in curves for point in shapes.along(curve, 32))
    crossings = [x for x, y in points if top <= y <= top + height + _PAD]
    last = left + room - width - _PAD
    places = [left + _INSET, *sorted(round(x) + _INSET for x in crossings if left < x < last - _INSET), last]
    x = min(places, key=lambda x: sum(x - _PAD < crossing < x + width for crossing in crossings))
    return shapes.moved(
        x, top, text(0, 17, span(frame.title, _TITLE, bold=True)) + _lines(frame.notes, 0, 18)
    )


def _lines(notes: Sequence[Note], x: float, top: float) -> str:
    return "".join(
        text(x, top + _LINE * n, span(note.text, SIZE, note.ink)) for n, note in enumerate(notes, 1)
    )
