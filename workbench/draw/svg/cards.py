"""The boxes of a picture: a tensor's card, its history, and the vertices of the graph of sets.

A box does not depend on where it goes, so one that a step leaves unchanged is not drawn again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from workbench.draw import style
from workbench.draw.layout import (
    ENTRY_GAP,
    LABEL_WIDTH,
    CardLayout,
    badge_width,
    cell_width,
    entry_width,
    lay_out,
    lay_out_card,
    title_width,
)
from workbench.draw.look import Detail
from workbench.draw.scene.model import Card, Cell, Diagram, Entry, Member, Vertex
from workbench.draw.style import EQUATION, LARGE, SMALL, TITLE, text_width
from workbench.draw.svg import shapes
from workbench.draw.svg.shapes import span, text

_TITLE, _BRIEF_TITLE, _ROW, _GAP, _WIRES, _LINE, _MARGIN, _PAD = 26, 22, 23, 3, 14, 15, 4, 10
_STRIP, _LEAST_TICK = 7, 8  # the height and the least width of a loop that is only a tint
_DIMMED = 0.7  # the opacity of a tensor that is not computed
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
    if card.is_list:
        return _list_card(card)
    if card.history:
        return _history_card(card, card.history)
    if card.detail is Detail.NAMES:
        return _name_card(card)
    layout = lay_out_card(card)
    beside = lay_out_card(card.beside) if card.beside else None
    width = round(layout.right + (beside.right if beside else 0)) + _MARGIN
    title, top = _title(card, width)
    tops = _row_tops(card, top)
    bottom, gaps = tops[-1] + _ROW, (layout.left, *(box.right for box in layout.loops))
    parts = [title, *_grid(card, layout, tops), *_loop_domain(card, layout, tops[-1])]
    y = bottom + _LINE * card.has_loop_row
    if beside:
        rows = _row_tops(card.beside, top)
        parts.append(shapes.moved(round(layout.right), 0, "".join(_grid(card.beside, beside, rows))))
        y = max(y, rows[-1] + _ROW)
    # The outermost comes first, and each has its words on its left, so that no stem crosses them.
    for site in card.sites:
        x, y = min(gaps[site.position], width - 8), y + _LINE
        parts += [shapes.wire(f"M{x:g},{bottom:g}V{y - 2:g}"), shapes.caret(x, bottom - 1)]
        parts.append(text(x - 7, y - 2, span(site.text, SMALL, bold=True), anchor="end"))
    parts.append(shapes.note_lines(card.notes, 10, y - 1, _LINE))
    height = y + _LINE * len(card.notes) + (7 if card.detail is Detail.FULL else 5)
    svg = _framed(card, width, height, parts)
    return DrawnCard(svg, width, height, tops[-1] + _ROW / 2, () if card.members else gaps)


def _row_tops(card: Card, top: int) -> list[int]:
    return list(
        accumulate((_ROW + (_WIRES if x.is_fresh else _GAP) for x in card.grid.rows[1:]), initial=top)
    )


def _name_card(card: Card) -> DrawnCard:
    """The name, over a tick of each loop's tint and the bar at the inline position."""
    width = math.ceil(max(text_width(card.name, 12, True), _LEAST_TICK * len(card.cells))) + 14
    tick, top = (width - 12) / max(len(card.cells), 1), 19
    ink = "warning" if card.has_warning else "ink"
    parts = [text(width / 2, 14, span(card.name, 12, ink, True), anchor="middle")]
    for place, cell in enumerate(card.cells):
        box = shapes.axis_box(round(7 + tick * place, 1), top, round(tick - 2, 1), _STRIP, cell.paint)
        parts.append(f'<g class="tick" data-set="{cell.group}">{box}</g>')
    if card.inline_position:
        parts.append(shapes.inline_bar(round(6 + tick * card.inline_position, 1), top - 1, _STRIP + 2))
    height = top + _STRIP + 4
    return DrawnCard(_framed(card, width, height, parts), width, height, 15)


def _list_card(card: Card) -> DrawnCard:
    width = math.ceil(title_width(card))
    entries, bottom = _entries(card, width, _BRIEF_TITLE + 11, width)
    bottom = bottom if card.entries else _BRIEF_TITLE - 4
    parts = [
        shapes.twisty(14, 12, is_open=False),
        text(24, 17, span(card.name, TITLE, bold=True)),
        text(width - 10, 16, span(card.badge, SMALL, "faint", True), anchor="end"),
        entries,
        shapes.note_lines(card.notes, 10, bottom, _LINE),
    ]
    height = bottom + _LINE * len(card.notes) + 8
    return DrawnCard(_framed(card, width, height, parts), width, height, 12)


def _grid(card: Card, layout: CardLayout, tops: Sequence[int]) -> Iterator[str]:
    """The labels of the rows, a wire from each axis above a fresh row to its place in it, and the cells."""
    for row, top in zip(card.grid.rows, tops, strict=True):
        words = [word for word in (row.change, row.domain) if word]
        for n, word in enumerate(words):
            yield _row_label(word, top + 15 + 11 * n - 5 * (len(words) - 1))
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
        middle = (layout.left + layout.right) / 2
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
    return text(LABEL_WIDTH - 3, y, span(words, SMALL, "faint"), anchor="end")


def _framed(card: Card, width: float, height: float, parts: Sequence[str]) -> str:
    frame, inside = _frame(card.tooltip, width, height, bool(card.members), card.is_unused), "".join(parts)
    return frame + (f'<g class="unused" opacity="{_DIMMED}">{inside}</g>' if card.is_unused else inside)


def _frame(
    tooltip: str, width: float, height: float, is_folded: bool = False, is_dashed: bool = False
) -> str:
    stroke = style.FAINT if is_folded or is_dashed else style.BORDER
    look = f'class="frame" fill="{style.PAPER}" stroke="{stroke}"' + ' stroke-dasharray="4 3"' * is_dashed
    box = shapes.box(0, 0, width, height, 9, look)
    return f"<title>{style.escape(tooltip)}</title>{shapes.stack(width, height) if is_folded else ''}{box}"


def _title(card: Card, width: float) -> tuple[str, int]:
    """All that stands above the axes, and its height."""
    top = _TITLE if card.detail is Detail.FULL else _BRIEF_TITLE
    y, ink = top - (8 if card.detail is Detail.FULL else 6), "warning" if card.inline_position == 0 else "ink"
    room = text_width(card.position_text, SMALL, True) + 2 if card.position_text else 0
    right = text(round(width - 9 - room), y, span(card.badge, SMALL, "faint", True), anchor="end")
    right += text(width - 9, y, span(card.position_text, SMALL, ink, True), anchor="end")
    if card.entries:
        left, last = _entries(card, width, y, width - badge_width(card) - 6)
        return left + right, top + last - y
    name = span(card.name, TITLE, "warning" if card.has_warning else "ink", True)
    left = text(10, y, name, span(card.formula and f"= {card.formula}", 12, gap=4))
    left += "".join(text(10, y + _LINE * n, span(x, EQUATION)) for n, x in enumerate(card.equation, 1))
    return left + right, top + _LINE * len(card.equation)


def _entries(card: Card, width: float, y: int, first_width: float) -> tuple[str, int]:
    """The ops of a fold, and the last baseline. With less than full detail, several share a line."""
    parts, x, room = list[str](), 10.0, first_width
    for entry in card.entries:
        if parts and (card.detail is Detail.FULL or x + entry_width(entry) > room - 10):
            x, y, room = 10, y + _LINE + 1, width
        parts.append(_entry(entry, round(x), y))
        x += entry_width(entry) + ENTRY_GAP
    return "".join(parts), y


def _entry(entry: Entry, x: float, y: float) -> str:
    ink = "warning" if entry.has_warning else "ink"
    formula = span(
        entry.formula,
        12,
        "ink" if entry.name else ink if entry.has_warning else "faint",
        gap=4 * bool(entry.name),
    )
    box = shapes.box(x - 3, y - 12, math.ceil(entry_width(entry)) + 6, _LINE + 1, 4, 'fill="none"')
    owner = "" if entry.tensor is None else f' data-owner="{entry.tensor}"'
    words = text(x, y, span(entry.name, 12, ink, True), formula)
    return f'<g class="entry"{owner}><title>{style.escape(entry.tooltip)}</title>{box}{words}</g>'


def _cell(cell: Cell, left: float, top: float, width: float, height: float, is_axis: bool = True) -> str:
    """A cell that is no axis stands for its whole set."""
    ink = "on-blue" if cell.paint == "broadcast" else "ink"
    before, after = cell.around_extent
    words = (
        span(cell.label, 12, ink, True),
        span(before, SMALL, ink, gap=4 if cell.label and cell.name else 0),
        span(cell.extent, LARGE, ink, True),
        span(after, SMALL, ink),
        span(cell.group_text, SMALL, ink, gap=6),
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
    if vertex.is_set:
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
    title, top = _title(card, width)
    top += 4
    bottom = top + math.ceil(layout.height)
    height = bottom + _LINE * len(card.notes) + _PAD
    inside = [
        *(shapes.arrow(layout.curves[link.source, link.target], link.kind) for link in history.links),
        *(shapes.moved(*layout.corners[id_], part.svg) for id_, part in drawn.items()),
    ]
    parts = [
        title,
        shapes.moved(round((width - layout.width) / 2), top, "".join(inside)),
        shapes.note_lines(card.notes, 10, bottom + 1, _LINE),
    ]
    return DrawnCard(_framed(card, width, height, parts), width, height, _TITLE / 2)


def _centred(words: str, width: float, y: float, ink: str) -> str:
    return text(width / 2, y, span(words, SMALL, ink), anchor="middle")


def _set(vertex: Vertex) -> DrawnCard:
    assert vertex.cell
    columns = max(min(len(vertex.members), 2 if len(vertex.members) <= 6 else 3), 1)
    needs = (text_width(x.label, SMALL) + (x.mark.width + 5 if x.mark else 0) for x in vertex.members)
    widest = max(needs, default=0) + 10
    width = math.ceil(max(cell_width(vertex.cell), columns * widest)) + 10
    column, top = (width - 10) / columns, _ROW + 8
    chips = [
        _member(member, vertex.id, 5 + column * (n % columns), top + (_LINE + 1) * (n // columns), column - 2)
        for n, member in enumerate(vertex.members)
    ]
    bottom = top + (_LINE + 1) * math.ceil(len(chips) / columns)
    height = bottom + _LINE * bool(vertex.caption) + (4 if chips else 2)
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
    if member.mark and member.mark.is_news:
        box += shapes.news_ring(round(x + 1, 1), y + 1, round(width - 2, 1), _LINE - 2)
    words = span(member.label, SMALL, ink), span(member.mark.text if member.mark else "", SMALL, ink, True, 5)
    return (
        f'<g class="axis" data-axis="{member.axis}" data-set="{group}" data-owner="{member.tensor}">'
        f"{box}{text(round(x + 4, 1), y + 11, *words)}</g>"
    )
