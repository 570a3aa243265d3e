"""One HTML file that steps through a branch of the history, with no kernel and no network."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from workbench import Fusion
from workbench.inspector import HistoryView
from workbench_widgets.formatting import static
from workbench_widgets.panes import steps

_CARD_START = re.compile(r'(<g class="card"[^>]*>)')


def pictures(fusion: Fusion, mode: str, of_steps: Iterable[int]) -> Iterator[str]:
    """The SVG after each of these steps. The fusion stays where it is."""
    copy = fusion.copy()
    for step in of_steps:
        copy.goto(step)
        yield copy.svg(mode)


def html_page(fusion: Fusion, mode: str) -> str:
    history = HistoryView(fusion)
    branch, shown = history.branch(), []
    pieces: dict[str, int] = {}  # most cards outlast a step, so each is written once
    for step, svg in zip(branch, pictures(fusion, mode, branch), strict=True):
        numbers = [pieces.setdefault(piece, len(pieces)) for piece in _CARD_START.split(svg)]
        shown.append(steps.about(history, step) | {"svg": numbers})
    source = [line["code"] for line in steps.source(history)] if any(x["line"] for x in shown) else []
    data = {"steps": shown, "pieces": list(pieces), "source": source, "start": branch.index(fusion.step)}
    styles = static("styles/theme.css") + static("styles/picture.css")
    page = static("page.html").replace("/* STYLES */", styles)
    # With no "<" in it, nothing in the data can end its script element.
    return page.replace("/* DATA */", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
