"""The parts of a diagram as SVG, and a tensor's whole history as a card."""

from __future__ import annotations

import math
from functools import lru_cache

from workbench.draw import shapes, style
from workbench.draw.cards import (
    DrawnCard,
    cell_svg,
    cell_width,
    equation_height,
    frame,
    notes_svg,
    title_svg,
    title_width,
)
from workbench.draw.diagrams import Member, Vertex
from workbench.draw.layout import lay_out
from workbench.draw.scene import Card
from workbench.draw.shapes import span, text
from workbench.draw.style import text_width

_ROW, _LINE, _PAD, _TITLE, _SMALL = 23, 15, 10, 32, 10
_GRAIN = 16  # widths are rounded up to this, so that more histories share a layout


@lru_cache(maxsize=4096)
def draw_vertex(vertex: Vertex) -> DrawnCard:
    caption = math.ceil(text_width(vertex.caption, _SMALL))
    if vertex.cell is None:
        width = caption + 16
        pill = shapes.box(
            0, 0, width, 18, 9, f'class="transform" fill="{style.PAPER}" stroke="{style.FAINT}"'
        )
        return DrawnCard(pill + _centred(vertex.caption, width, 12.5, "ink"), width, 18, 9)
    if vertex.members:
        return _set(vertex)
    width = math.ceil(max(cell_width(vertex.cell), caption) / _GRAIN) * _GRAIN
    svg = cell_svg(vertex.cell, 0, 0, width, _ROW) + _centred(vertex.caption, width, _ROW + 11, "faint")
    return DrawnCard(svg, width, _ROW + _LINE * bool(vertex.caption), _ROW / 2)


@lru_cache(maxsize=1024)
def draw_history(card: Card) -> DrawnCard:
    assert card.history
    drawn = {vertex.id: draw_vertex(vertex) for vertex in card.history.vertices}
    layout = lay_out(
        tuple((id_, part.width, part.height) for id_, part in drawn.items()),
        tuple((link.source, link.target) for link in card.history.links),
        "history",
    )
    width = math.ceil(max(layout.width + 2 * _PAD, title_width(card)))
    top = _TITLE + equation_height(card)
    bottom = top + math.ceil(layout.height)
    height = bottom + _LINE * len(card.notes) + _PAD
    inside = [
        *(shapes.arrow(layout.curves[link.source, link.target], link.kind) for link in card.history.links),
        *(shapes.moved(*layout.corners[id_], part.svg) for id_, part in drawn.items()),
    ]
    parts = [
        frame(card.tooltip, width, height),
        title_svg(card, width),
        shapes.moved(round((width - layout.width) / 2), top, "".join(inside)),
        notes_svg(card, bottom + 2),
    ]
    return DrawnCard("".join(parts), width, height, _TITLE / 2)


def _centred(words: str, width: float, y: float, ink: str) -> str:
    return text(width / 2, y, span(words, _SMALL, ink), anchor="middle")


def _set(vertex: Vertex) -> DrawnCard:
    assert vertex.cell
    columns = min(len(vertex.members), 2 if len(vertex.members) <= 6 else 3)
    widest = max(text_width(member.label, _SMALL) for member in vertex.members) + 10
    width = math.ceil(max(cell_width(vertex.cell), columns * widest)) + 10
    column, top = (width - 10) / columns, _ROW + 8
    chips = [
        _member(member, vertex.id, 5 + column * (n % columns), top + (_LINE + 1) * (n // columns), column - 2)
        for n, member in enumerate(vertex.members)
    ]
    bottom = top + (_LINE + 1) * math.ceil(len(chips) / columns)
    height = bottom + _LINE * bool(vertex.caption) + 4
    parts = [
        frame(vertex.cell.tooltip, width, height),
        cell_svg(vertex.cell, 5, 5, width - 10, _ROW, is_axis=False),
        *chips,
        _centred(vertex.caption, width, bottom + 11, "faint"),
    ]
    return DrawnCard("".join(parts), width, height, _ROW / 2)


def _member(member: Member, group: int, x: float, y: float, width: float) -> str:
    paint, ink = ("broadcast", "on-blue") if member.is_broadcast else ("member", "ink")
    fill = style.FILLS.get(paint, style.PAPER)
    box = shapes.box(round(x, 1), y, round(width, 1), _LINE, 4, f'class="{paint}" fill="{fill}"')
    return (
        f'<g class="axis" data-axis="{member.axis}" data-set="{group}" data-owner="{member.tensor}">'
        f"{box}{text(round(x + 4, 1), y + 11, span(member.label, _SMALL, ink))}</g>"
    )
