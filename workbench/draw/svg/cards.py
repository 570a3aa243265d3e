"""The boxes of a picture: a tensor's card, its history, and the vertices of the graph of sets.

A box does not depend on where it goes, so one that a step leaves unchanged is not drawn again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from workbench.draw import style
from workbench.draw.layout import LABEL_WIDTH, CardLayout, cell_width, lay_out, lay_out_card, title_width
from workbench.draw.scene.model import Card, Cell, Diagram, Member, Vertex
from workbench.draw.style import EQUATION, LARGE, SMALL, text_width
from workbench.draw.svg import shapes
from workbench.draw.svg.shapes import span, text

_TITLE, _HISTORY_TITLE, _ROW, _GAP, _WIRES, _LINE, _MARGIN, _PAD = 28, 32, 23, 3, 14, 15, 5, 10
_GRAIN = 16  # widths are rounded up to this, so that more histories share a layout


class DrawnCard(NamedTuple):
    svg: str
    width: int
    height: int
    loop_y: float  # the middle of the loop domain, where promotions start and end
    gaps: tuple[float, ...] = ()  # the x of each position between its loops


@lru_cache(maxsize=4096)
def draw_card(card: Card) -> DrawnCard:
    """A tensor's card: its title, its grid of axes or its history, and its notes."""
    if card.history:
        return _history_card(card, card.history)
    layout, tops = lay_out_card(card), [_TITLE + _LINE * len(card.equation)]
    for row in card.grid.rows[1:]:
        tops.append(tops[-1] + _ROW + (_WIRES if row.is_fresh else _GAP))
    width, bottom = round(layout.right) + _MARGIN, tops[-1] + _ROW
    gaps = (LABEL_WIDTH, *(box.right for box in layout.loops))
    parts = [_title(card, width), *_grid(card, layout, tops), *_loop_domain(card, layout, tops[-1])]
    y = bottom + _LINE * card.has_loop_row
    # The outermost comes first, and each has its words on its left, so that no stem crosses them.
    for site in card.sites:
        x, y = min(gaps[site.position], width - 8), y + _LINE
        parts += [shapes.wire(f"M{x:g},{bottom:g}V{y - 2:g}"), shapes.caret(x, bottom - 1)]
        parts.append(text(x - 7, y - 2, span(site.text, SMALL, bold=True), anchor="end"))
    parts.append(shapes.note_lines(card.notes, 10, y - 1, _LINE))
    height = y + _LINE * len(card.notes) + 7
    svg = _frame(card.tooltip, width, height) + "".join(parts)
    return DrawnCard(svg, width, height, tops[-1] + _ROW / 2, gaps)


def _grid(card: Card, layout: CardLayout, tops: Sequence[int]) -> Iterator[str]:
    """The labels of the rows, a wire from each axis above a fresh row to its place in it, and the cells."""
    for row, top in zip(card.grid.rows, tops, strict=True):
        words = [word for word in (row.change, row.domain) if word]
        for n, word in enumerate(words):
            yield _row_label(word, top + 15 + 10 * n - 5 * (len(words) - 1))
    ends = {(above.cell.axis, above.bottom + 1): above for above in layout.boxes}
    for below in layout.boxes:
        if above := ends.get((below.cell.axis, below.top)):
            x0, x1, y = above.middle, below.middle, tops[below.top]
            yield shapes.wire(shapes.curve([(x0, y - _WIRES), (x0, y - 4), (x1, y - _WIRES + 4), (x1, y)]))
    for box in layout.boxes:
        width, height = box.right - box.left - style.CELL_GAP, tops[box.bottom] + _ROW - tops[box.top]
        yield _cell(box.cell, box.left + style.CELL_GAP / 2, tops[box.top], width, height)


def _loop_domain(card: Card, layout: CardLayout, top: int) -> Iterator[str]:
    """The bar at the inline position, and the parallel type and the promotion under each loop."""
    if not layout.loops:
        middle = (LABEL_WIDTH + layout.right) / 2
        yield text(middle, top + 15, span("no axes", SMALL, "faint"), anchor="middle")
    elif card.inline_position:
        yield shapes.inline_bar(layout.loops[card.inline_position - 1].right, top - 1, _ROW + 2)
    if card.has_loop_row:
        y = top + _ROW + _LINE - 2
        yield _row_label("runs as", y)
        for box, loop in zip(layout.loops, card.loops, strict=True):
            promotion = span(loop.promotion, SMALL, "promotion", gap=5 if loop.parallel else 0)
            yield text(box.middle, y, span(loop.parallel, SMALL, bold=True), promotion, anchor="middle")


def _row_label(words: str, y: float) -> str:
    return text(LABEL_WIDTH - 3, y, span(words, 9.5, "faint"), anchor="end")


def _frame(tooltip: str, width: float, height: float) -> str:
    box = shapes.box(0, 0, width, height, 9, f'class="frame" fill="{style.PAPER}" stroke="{style.BORDER}"')
    return f"<title>{style.escape(tooltip)}</title>{box}"


def _title(card: Card, width: float) -> str:
    formula = card.formula and f"= {card.formula}"
    ink = "warning" if card.inline_position == 0 else "ink"
    position = span(card.position_text, SMALL, ink, True, 7 if card.badge else 0)
    left = text(10, 19, span(card.name, 14, bold=True), span(formula, 12, gap=4))
    left += "".join(text(10, 19 + _LINE * n, span(x, EQUATION)) for n, x in enumerate(card.equation, 1))
    return left + text(width - 10, 18, span(card.badge, SMALL, "faint", True), position, anchor="end")


def _cell(cell: Cell, left: float, top: float, width: float, height: float, is_axis: bool = True) -> str:
    """A cell that is no axis stands for its whole set."""
    ink = "on-blue" if cell.paint == "broadcast" else "ink"
    before, after = cell.around_extent
    words = (
        span(before, SMALL, ink),
        span(cell.extent, LARGE, ink, True),
        span(after, SMALL, ink),
        span(f"#{cell.group}", SMALL, ink, gap=6),
        span(cell.mark.text if cell.mark else "", SMALL, ink, True, 6),
    )
    data = f' data-axis="{cell.axis}"' * is_axis + f' data-set="{cell.group}"'
    if cell.concretised_as:
        data += f' data-concretised="{" ".join(map(str, cell.concretised_as))}"'
    parts = [
        f"<title>{style.escape(cell.tooltip)}</title>",
        shapes.axis_box(left, top, width, height, cell.paint, cell.is_reduction),
        shapes.wedge(left, top) if cell.concretises else "",
        shapes.news_ring(left, top, width, height) if cell.mark and cell.mark.is_news else "",
        text(left + width / 2, top + height / 2 + 4.5, *words, anchor="middle"),
    ]
    return f'<g class="axis"{data}>{"".join(parts)}</g>'


@lru_cache(maxsize=4096)
def draw_vertex(vertex: Vertex) -> DrawnCard:
    """A transform, a set with its members, or an axis with its caption."""
    caption = math.ceil(text_width(vertex.caption, SMALL))
    if vertex.cell is None:
        width = caption + 16
        pill = shapes.box(
            0, 0, width, 18, 9, f'class="transform" fill="{style.PAPER}" stroke="{style.FAINT}"'
        )
        return DrawnCard(pill + _centred(vertex.caption, width, 12.5, "ink"), width, 18, 9)
    if vertex.members:
        return _set(vertex)
    width = math.ceil(max(cell_width(vertex.cell), caption) / _GRAIN) * _GRAIN
    svg = _cell(vertex.cell, 0, 0, width, _ROW) + _centred(vertex.caption, width, _ROW + 11, "faint")
    return DrawnCard(svg, width, _ROW + _LINE * bool(vertex.caption), _ROW / 2)


def _history_card(card: Card, history: Diagram) -> DrawnCard:
    drawn = {vertex.id: draw_vertex(vertex) for vertex in history.vertices}
    layout = lay_out(
        tuple((id_, part.width, part.height) for id_, part in drawn.items()),
        tuple((link.source, link.target) for link in history.links),
        "history",
    )
    width = math.ceil(max(layout.width + 2 * _PAD, title_width(card)))
    top = _HISTORY_TITLE + _LINE * len(card.equation)
    bottom = top + math.ceil(layout.height)
    height = bottom + _LINE * len(card.notes) + _PAD
    inside = [
        *(shapes.arrow(layout.curves[link.source, link.target], link.kind) for link in history.links),
        *(shapes.moved(*layout.corners[id_], part.svg) for id_, part in drawn.items()),
    ]
    parts = [
        _frame(card.tooltip, width, height),
        _title(card, width),
        shapes.moved(round((width - layout.width) / 2), top, "".join(inside)),
        shapes.note_lines(card.notes, 10, bottom + 1, _LINE),
    ]
    return DrawnCard("".join(parts), width, height, _HISTORY_TITLE / 2)


def _centred(words: str, width: float, y: float, ink: str) -> str:
    return text(width / 2, y, span(words, SMALL, ink), anchor="middle")


def _set(vertex: Vertex) -> DrawnCard:
    assert vertex.cell
    columns = min(len(vertex.members), 2 if len(vertex.members) <= 6 else 3)
    widest = max(text_width(member.label, SMALL) for member in vertex.members) + 10
    width = math.ceil(max(cell_width(vertex.cell), columns * widest)) + 10
    column, top = (width - 10) / columns, _ROW + 8
    chips = [
        _member(member, vertex.id, 5 + column * (n % columns), top + (_LINE + 1) * (n // columns), column - 2)
        for n, member in enumerate(vertex.members)
    ]
    bottom = top + (_LINE + 1) * math.ceil(len(chips) / columns)
    height = bottom + _LINE * bool(vertex.caption) + 4
    parts = [
        _frame(vertex.cell.tooltip, width, height),
        _cell(vertex.cell, 5, 5, width - 10, _ROW, is_axis=False),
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
        f"{box}{text(round(x + 4, 1), y + 11, span(member.label, SMALL, ink))}</g>"
    )
