"""A small picture that stands alone: a heading, some sentences, and shapes below them."""

import math
import textwrap
from collections.abc import Sequence

from workbench.draw import style
from workbench.draw.svg import shapes

MARGIN, LINE = 12, 17
_LONGEST_LINE = 116


class Sheet:
    """It grows to hold what is put on it. `bottom` is where the next row can start."""

    def __init__(self, heading: str) -> None:
        self._parts: list[str] = []
        self._right = self.bottom = 0.0
        self.label(0, 12, heading, size=style.LARGE, bold=True)

    def say(self, sentence: str, ink: str = "faint") -> None:
        for line in textwrap.wrap(sentence, _LONGEST_LINE):
            self.label(0, self.bottom + LINE - 4, line, ink)

    def label(
        self,
        x: float,
        y: float,
        text: str,
        ink: str = "ink",
        *,
        anchor: str = "start",
        size: float = style.SMALL,
        bold: bool = False,
    ) -> None:
        reach = style.text_width(text, size, bold) * {"start": 1, "middle": 0.5, "end": 0}[anchor]
        self._add(shapes.text(x, y, shapes.span(text, size, ink, bold), anchor=anchor), x + reach, y + 4)

    def rectangle(
        self, x: float, y: float, width: float, height: float, fill: str, outline: str = "none", tip: str = ""
    ) -> None:
        shape = shapes.box(x, y, width, height, 0, f'fill="{fill}" stroke="{outline}"')
        self._add(
            f"<g><title>{style.escape(tip)}</title>{shape}</g>" if tip else shape, x + width, y + height
        )

    def legend(self, keys: Sequence[tuple[str, str]]) -> None:
        """A row of fills, each with its meaning."""
        x, y = 0.0, self.bottom + 10
        for fill, meaning in keys:
            self.rectangle(x, y, 16, 11, fill, style.BORDER)
            self.label(x + 21, y + 10, meaning, "faint")
            x += 35 + style.text_width(meaning, style.SMALL)

    def _add(self, markup: str, right: float, bottom: float) -> None:
        self._parts.append(markup)
        self._right, self.bottom = max(self._right, right), max(self.bottom, bottom)

    def svg(self) -> str:
        width, height = (math.ceil(extent + 2 * MARGIN) for extent in (self._right, self.bottom))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{style.FONT}">'
            f'<rect width="100%" height="100%" fill="{style.PAPER}"/>'
            f'<g transform="translate({MARGIN} {MARGIN})">{"".join(self._parts)}</g></svg>'
        )
