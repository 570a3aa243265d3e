"""Where the cells of a card go. The SVG reads the positions, and DOT's tables read the column spans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.draw.scene.grid import LEFT, RIGHT, Span
from workbench.draw.scene.model import Card, Cell
from workbench.draw.style import text_width

LABEL_WIDTH, CELL_GAP = 50, 8
SMALL, EQUATION, LARGE = 10, 11.5, 12.5  # font sizes
_LEAST_CELL, _LEAST_GRID = 76, 168


@dataclass(frozen=True, slots=True)
class CellBox:
    """A cell in its place. It covers the rows from `top` to `bottom` inclusive, and `columns` columns."""

    cell: Cell
    top: int
    bottom: int
    left: float
    right: float
    columns: int

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True, slots=True)
class CardLayout:
    """The grid of a card. It starts at `LABEL_WIDTH`, after the labels of the rows, and ends at `right`."""

    boxes: tuple[CellBox, ...]
    loops: tuple[CellBox, ...]  # the boxes of the loop domain, outermost first
    right: float
    columns: int


def lay_out_card(card: Card) -> CardLayout:
    """Give each cell the width that its words need, and that of the words under it if it is a loop."""
    needs = [cell_width(cell) + CELL_GAP for cell in card.cells]
    for place, loop in zip(card.grid.loop, card.loops, strict=True):
        words = text_width(loop.parallel, SMALL, True) + text_width(loop.promotion, SMALL)
        needs[place] = max(needs[place], math.ceil(words) + 14)
    for site in card.sites:  # its words stand to the left of its stem
        shared = card.grid.loop[: site.position]
        room = LABEL_WIDTH + sum(needs[place] for place in shared)
        if (lack := text_width(site.text, SMALL, True) + 15 - room) > 0:
            needs[shared[-1]] += math.ceil(lack)
    lines = _place_lines(card.grid.spans, needs, max(_LEAST_GRID, title_width(card) - LABEL_WIDTH))
    edges = sorted(set(lines.values()))
    boxes = []
    for span, cell in zip(card.grid.spans, card.cells, strict=True):
        left, right = lines[span.left], lines[span.right]
        columns = edges.index(right) - edges.index(left)
        boxes.append(CellBox(cell, span.top, span.bottom, LABEL_WIDTH + left, LABEL_WIDTH + right, columns))
    loops = tuple(boxes[place] for place in card.grid.loop)
    return CardLayout(tuple(boxes), loops, LABEL_WIDTH + lines[RIGHT], len(edges) - 1)


def title_width(card: Card) -> float:
    """What the title and the notes need."""
    title = text_width(card.name, 14, True) + text_width(f" = {card.formula}", 12)
    title += text_width(f"{card.badge} · {card.position_text}", SMALL, True) + 26
    lines = [text_width(line, EQUATION) + 20 for line in card.equation]
    return max([title, *lines, *(note.width + 16 for note in card.notes)])


def cell_width(cell: Cell) -> float:
    words = text_width(f"{cell.name}#{cell.group}", SMALL) + text_width(cell.extent, LARGE, True)
    words += text_width(cell.mark.room, SMALL, True) + 6 if cell.mark else 0
    return max(_LEAST_CELL, math.ceil(words) + 22 + 8 * cell.concretises)


def _place_lines(spans: Sequence[Span], needs: Sequence[float], least: float) -> dict[int, float]:
    """Where each vertical line goes, so that every span has the width that it needs and shares the slack."""
    at = dict.fromkeys([LEFT, *(span.right for span in spans)], 0.0) | {RIGHT: least}
    pairs = list(zip(spans, needs, strict=True))
    while short := [(span, need) for span, need in pairs if at[span.right] < at[span.left] + need]:
        for span, need in short:
            at[span.right] = max(at[span.right], at[span.left] + need)
    inner = sorted(set(at) - {LEFT, RIGHT}, key=lambda line: -at[line])
    for _ in range(4 * len(inner)):
        for line in inner:
            earliest = max(at[span.left] + need for span, need in pairs if span.right == line)
            latest = min(at[span.right] - need for span, need in pairs if span.left == line)
            at[line] = (earliest + latest) / 2
    return {line: round(x) for line, x in at.items()}
