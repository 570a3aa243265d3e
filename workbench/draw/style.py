"""Colours, arrows and text sizes. These are the light theme's; the widget's CSS has the dark one's."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

FONT = "Helvetica,Arial,'Liberation Sans',sans-serif"
SMALL, EQUATION, LARGE, TITLE = 11, 11.5, 12.5, 14  # font sizes; nothing is written smaller than the first
CELL_GAP = 8
PAPER = "#ffffff"
INK = "#1c2330"
FAINT = "#5a6473"
BORDER = "#c5cbd6"
PROMOTION = "#b3261e"
WARNING = "#9a5b00"
WARNING_WASH = "#fff6e2"
ORDER = "#23864a"
# Each is also the class by which the widget's dark theme knows a text.
INKS = {
    "ink": INK,
    "faint": FAINT,
    "promotion": PROMOTION,
    "warning": WARNING,
    "order": ORDER,
    "on-blue": PAPER,
}

# Blue is for broadcasts alone, and grey for sets of one. Neighbours in this list differ in lightness too.
TINTS = (
    "#fcd894",
    "#c9efd6",
    "#d3b8f0",
    "#f5c0a6",
    "#a9dcdc",
    "#f4b9d2",
    "#dbeba4",
    "#d8cbb6",
    "#fbf2a6",
    "#9fd3a4",
)
FILLS = {"broadcast": "#1f62d0", "alone": "#e9ebef"} | {f"tint{n}": tint for n, tint in enumerate(TINTS)}


class Arrow(NamedTuple):
    """How one kind of arrow is explained and drawn."""

    meaning: str  # for the legend
    colour: str
    dashes: str  # in SVG
    dot: dict[str, str]  # Graphviz's attributes
    sign: str  # for DOT's legend, which cannot hold an arrow


ARROWS = {
    "flow": Arrow("", FAINT, "", {}, ""),
    "order": Arrow("carries an order", ORDER, "", {"penwidth": "2.5"}, "——"),
    "promotion": Arrow("promotion", PROMOTION, "5 3", {"style": "dashed", "constraint": "false"}, "- - →"),
    "computed": Arrow("computed indices", FAINT, "1.5 3", {"style": "dotted"}, "· · · →"),
    "indirect": Arrow("indices from data", FAINT, "7 2.5 1.5 2.5", {"style": "dotted,bold"}, "• • • →"),
    "elided": Arrow("through hidden tensors", FAINT, "9 5", {"style": "dashed"}, "- - →"),
    "inner": Arrow("the inner axis", FAINT, "", {"arrowhead": "empty"}, "—▷"),
    "concretised": Arrow("concretised as", FILLS["broadcast"], "5 3", {"style": "dashed"}, "- - →"),
}

# Widths in ems, rounded up from Helvetica's. The browser draws the text, so they cannot be exact.
_WIDTHS = {
    **dict.fromkeys(" .,:;!|'ijlftI/\\[]·", 0.29),
    **dict.fromkeys('()-r{}*"', 0.37),
    **dict.fromkeys("ABCDEGHKNOPQRSUVXYw&", 0.75),
    **dict.fromkeys("MWm%@…→", 0.95),
}


@lru_cache(maxsize=4096)
def text_width(text: str, size: float, bold: bool = False) -> float:
    ems = sum(
        _WIDTHS.get(letter, 1.0 if unicodedata.east_asian_width(letter) in "WF" else 0.59) for letter in text
    )
    return ems * size * (1.07 if bold else 1.0)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(names: Sequence[str]) -> str:
    """The first three names, and a count of the others.

    >>> listed(["a", "b", "c", "d", "e"])
    'a, b, c and 2 more'
    """
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return ", ".join(shortened(name, 20) for name in names[:3]) + more


def escape(text: str) -> str:
    """Text for SVG or for DOT's tables. Control characters become spaces, as XML cannot write most."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
    return html.escape(text)
