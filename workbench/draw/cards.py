"""One tensor's card as SVG. It does not depend on where the card goes, so an unchanged one is reused."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.draw import shapes, style
from workbench.draw.cells import Cell
from workbench.draw.grid import LEFT, RIGHT, Span, place_lines
from workbench.draw.scene import Card, Loop
from workbench.draw.shapes import span, text
from workbench.draw.style import text_width

_TITLE, _ROW, _GAP, _WIRES, _LINE = 28, 23, 3, 14, 15
_LABELS, _MARGIN, _CELL_GAP = 50, 5, 8
_SMALL, _EQUATION, _LARGE = 10, 11.5, 12.5
_LEAST_CELL, _LEAST_GRID = 76, 168


@dataclass(frozen=True, slots=True)
class DrawnCard:
    svg: str
    width: int
    height: int
    loop_y: float  # the middle of the loop domain, where promotions start and end
    gaps: tuple[float, ...] = ()  # the x of each position between its loops


@lru_cache(maxsize=4096)
def draw_card(card: Card) -> DrawnCard:
    return _Painter(card).draw()


def line_places(card: Card) -> dict[int, float]:
    """How far each of the grid's vertical lines is from the first."""
    needs = [cell_width(cell) + _CELL_GAP for cell in card.cells]
    for place, loop in zip(card.grid.loop, card.loops, strict=True):
        needs[place] = max(needs[place], _loop_width(loop))
    for site in card.sites:  # its words stand to the left of its stem
        shared = card.grid.loop[: site.position]
        if (lack := text_width(site.text, _SMALL, True) + 15 - _LABELS - sum(needs[k] for k in shared)) > 0:
            needs[shared[-1]] += math.ceil(lack)
    return place_lines(card.grid.spans, needs, max(_LEAST_GRID, title_width(card) - _LABELS))


def title_width(card: Card) -> float:
    """What the title and the notes need."""
    title = text_width(card.name, 14, True) + text_width(f" = {card.formula}", 12)
    title += text_width(f"{card.badge} · {card.position_text}", _SMALL, True) + 26
    lines = [text_width(line, _EQUATION) + 20 for line in card.equation]
    return max([title, *lines, *(note.width + 16 for note in card.notes)])


def equation_height(card: Card) -> int:
    return _LINE * len(card.equation)


def cell_width(cell: Cell) -> float:
    words = text_width(f"{cell.name}#{cell.group}", _SMALL) + text_width(cell.extent, _LARGE, True)
    words += text_width(cell.mark.room, _SMALL, True) + 6 if cell.mark else 0
    return max(_LEAST_CELL, math.ceil(words) + 22 + 8 * cell.concretises)


def frame(tooltip: str, width: float, height: float) -> str:
    box = shapes.box(0, 0, width, height, 9, f'class="frame" fill="{style.PAPER}" stroke="{style.BORDER}"')
    return f"<title>{shapes.escape(tooltip)}</title>{box}"


def title_svg(card: Card, width: float) -> str:
    formula = card.formula and f"= {card.formula}"
    ink = "warning" if card.inline_position == 0 else "ink"
    position = span(card.position_text, _SMALL, ink, True, 7 if card.badge else 0)
    left = text(10, 19, span(card.name, 14, bold=True), span(formula, 12, gap=4))
    left += "".join(text(10, 19 + _LINE * n, span(x, _EQUATION)) for n, x in enumerate(card.equation, 1))
    return left + text(width - 10, 18, span(card.badge, _SMALL, "faint", True), position, anchor="end")


def notes_svg(card: Card, top: float) -> str:
    return "".join(
        text(10, top + _LINE * n - 1, span(note.text, _SMALL, note.ink))
        for n, note in enumerate(card.notes, 1)
    )


def cell_svg(cell: Cell, left: float, top: float, width: float, height: float, is_axis: bool = True) -> str:
    """A cell that is no axis stands for its whole set."""
    ink = "on-blue" if cell.paint == "broadcast" else "ink"
    words = (
        span(cell.name, _SMALL, ink),
        span(cell.extent, _LARGE, ink, True, 6 if cell.name else 0),
        span(f"#{cell.group}", _SMALL, ink, gap=6),
        span(cell.mark.text if cell.mark else "", _SMALL, ink, True, 6),
    )
    data = f' data-axis="{cell.axis}"' * is_axis + f' data-set="{cell.group}"'
    if cell.concretised_as:
        data += f' data-concretised="{" ".join(map(str, cell.concretised_as))}"'
    parts = [
        f"<title>{shapes.escape(cell.tooltip)}</title>",
        shapes.axis_box(left, top, width, height, cell.paint, cell.is_reduction),
        shapes.wedge(left, top) if cell.concretises else "",
        shapes.news_ring(left, top, width, height) if cell.mark and cell.mark.is_news else "",
        text(left + width / 2, top + height / 2 + 4.5, *words, anchor="middle"),
    ]
    return f'<g class="axis"{data}>{"".join(parts)}</g>'


def _loop_width(loop: Loop) -> float:
    return math.ceil(text_width(loop.parallel, _SMALL, True) + text_width(loop.promotion, _SMALL)) + 14


class _Painter:
    def __init__(self, card: Card) -> None:
        self.card, self.grid = card, card.grid
        self.x = {line: _LABELS + x for line, x in line_places(card).items()}
        self.width = round(self.x[RIGHT]) + _MARGIN
        self.tops = [_TITLE + equation_height(card)]
        for row in self.grid.rows[1:]:
            self.tops.append(self.tops[-1] + _ROW + (_WIRES if row.is_fresh else _GAP))
        self.bottom = self.tops[-1] + _ROW

    def draw(self) -> DrawnCard:
        card = self.card
        gaps = (self.x[LEFT], *(self.x[self.grid.spans[place].right] for place in self.grid.loop))
        sites_top = self.bottom + _LINE * card.has_loop_row
        notes_top = sites_top + _LINE * len(card.sites)
        height = notes_top + _LINE * len(card.notes) + 7
        parts = [
            frame(card.tooltip, self.width, height),
            title_svg(card, self.width),
            *self._row_labels(),
            *self._wires(),
            *map(self._cell, self.grid.spans, card.cells),
            *self._loop_domain(),
            *self._sites(gaps, sites_top),
            notes_svg(card, notes_top),
        ]
        return DrawnCard("".join(parts), self.width, height, self.tops[-1] + _ROW / 2, gaps)

    def _sites(self, gaps: Sequence[float], top: float) -> Iterator[str]:
        """The outermost comes first, and each has its words on its left, so that no stem crosses them."""
        for line, site in enumerate(self.card.sites, 1):
            x, y = min(gaps[site.position], self.width - 8), top + _LINE * line - 2
            yield shapes.wire(f"M{x:g},{self.bottom:g}V{y:g}")
            yield shapes.caret(x, self.bottom - 1)
            yield text(x - 7, y, span(site.text, _SMALL, bold=True), anchor="end")

    def _row_labels(self) -> Iterator[str]:
        for row, top in zip(self.grid.rows, self.tops, strict=True):
            words = [word for word in (row.change, row.domain) if word]
            for n, word in enumerate(words):
                y = top + 15 + 10 * n - 5 * (len(words) - 1)
                yield text(_LABELS - 3, y, span(word, 9.5, "faint"), anchor="end")

    def _middle(self, of: Span) -> float:
        return (self.x[of.left] + self.x[of.right]) / 2

    def _wires(self) -> Iterator[str]:
        """From each axis above a fresh row to the same axis in it."""
        ends = {(above.axis, above.bottom + 1): above for above in self.grid.spans}
        for below in self.grid.spans:
            if above := ends.get((below.axis, below.top)):
                x0, x1, y1 = self._middle(above), self._middle(below), self.tops[below.top]
                path = shapes.curve([(x0, y1 - _WIRES), (x0, y1 - 4), (x1, y1 - _WIRES + 4), (x1, y1)])
                yield shapes.wire(path)

    def _cell(self, place: Span, cell: Cell) -> str:
        left, top = self.x[place.left] + _CELL_GAP / 2, self.tops[place.top]
        width = self.x[place.right] - self.x[place.left] - _CELL_GAP
        height = self.tops[place.bottom] + _ROW - top
        return cell_svg(cell, left, top, width, height)

    def _loop_domain(self) -> Iterator[str]:
        card, spans = self.card, [self.grid.spans[place] for place in self.grid.loop]
        if not spans:
            middle = (_LABELS + self.x[RIGHT]) / 2
            yield text(middle, self.tops[-1] + 15, span("no axes", _SMALL, "faint"), anchor="middle")
        elif card.inline_position:
            x = self.x[spans[card.inline_position - 1].right]
            yield shapes.inline_bar(x, self.tops[-1] - 1, _ROW + 2)
        if card.has_loop_row:
            y = self.bottom + _LINE - 2
            yield text(_LABELS - 3, y, span("runs as", 9.5, "faint"), anchor="end")
            for place, loop in zip(spans, card.loops, strict=True):
                promotion = span(loop.promotion, _SMALL, "promotion", gap=5 if loop.parallel else 0)
                yield text(
                    self._middle(place), y, span(loop.parallel, _SMALL, bold=True), promotion, anchor="middle"
                )
