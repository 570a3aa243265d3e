"""One HTML file that steps through a branch of the history, with no kernel and no network."""

from __future__ import annotations

import json
import re
from importlib.resources import files

from workbench import Fusion
from workbench.analysis.id_model.graphs import parse_mode
from workbench.draw.scene.build import Look, scene_of
from workbench.draw.svg.picture import svg_of
from workbench_widgets.timeline import Timeline

_CARD_START = re.compile(r'(<g class="card"[^>]*>)')


def page_of(fusion: Fusion, mode: str) -> str:
    history = fusion._history
    timeline, branch = Timeline(fusion), history.branch()
    pieces: dict[str, int] = {}  # most cards outlast a step, so each is written once
    steps = []
    for node in branch:
        svg = _CARD_START.split(svg_of(scene_of(node, parse_mode(mode), Look()), fusion._warnings()))
        steps.append(timeline.about(node) | {"svg": [pieces.setdefault(piece, len(pieces)) for piece in svg]})
    data = {
        "steps": steps,
        "pieces": list(pieces),
        "source": [line["code"] for line in timeline.source()] if any(node.line for node in branch) else [],
        "start": branch.index(history.current),
    }
    static = files("workbench_widgets") / "static"
    styles = "\n".join((static / f"{name}.css").read_text(encoding="utf-8") for name in ("theme", "picture"))
    page = (static / "page.html").read_text(encoding="utf-8").replace("/* STYLES */", styles)
    # With no "<" in it, nothing in the data can end its script element.
    return page.replace("/* DATA */", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
