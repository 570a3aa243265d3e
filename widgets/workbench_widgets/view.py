"""The browser's half of the workbench. Each pane's data is a trait, so only what changed is sent."""

from __future__ import annotations

import re
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from workbench.draw.legend import legend_of
from workbench.draw.picture import picture_of
from workbench.draw.scene import Scene

_MODULES = ("dom", "viewport", "picture", "steps", "schedule", "findings", "results", "main")
_SHEETS = ("theme", "layout", "picture", "panes")
_BLANK = {"width": 0, "height": 0, "cards": [], "arrows": "", "title": "", "legend": [], "warnings": []}


def _joined(names: tuple[str, ...], suffix: str) -> str:
    folder = files("workbench_widgets") / "static"
    return "\n".join((folder / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


class View(anywidget.AnyWidget):
    # anywidget loads one module, from which no relative import can resolve. So they are joined in order.
    _esm = re.sub(r"(?m)^import .*\n", "", _joined(_MODULES, "js"))
    _css = _joined(_SHEETS, "css")

    source = traitlets.List[Any]().tag(sync=True)
    steps = traitlets.List[Any]().tag(sync=True)
    now = traitlets.Dict().tag(sync=True)
    picture = traitlets.Dict(_BLANK).tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)
    schedule = traitlets.Dict().tag(sync=True)
    why = traitlets.List[Any]().tag(sync=True)
    notices = traitlets.List[Any]().tag(sync=True)
    results = traitlets.Dict().tag(sync=True)
    pane = traitlets.Unicode("schedule").tag(sync=True)


def picture_pane(scene: Scene) -> dict[str, Any]:
    picture = picture_of(scene)
    cards = [
        {
            "id": id_,
            "x": card.x,
            "y": card.y,
            "width": card.drawn.width,
            "height": card.drawn.height,
            "svg": card.drawn.svg,
        }
        for id_, card in picture.cards.items()
    ]
    return {
        "width": picture.width,
        "height": picture.height,
        "cards": cards,
        "arrows": picture.arrows,
        "title": scene.title,
        "legend": [(key.swatch, key.text) for key in legend_of(scene)],
        "warnings": scene.warnings,
    }
