"""The browser's half of the workbench. Each pane's data is a trait, so only what changed is sent."""

from __future__ import annotations

import re
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from workbench_widgets import stage

_PANES = ("form", "drafts", "saved", "steps", "schedule", "facts", "build", "editor", "compare", "menus")
_MODULES = ("dom", "channel", "notebook", "findings", *stage.MODULES, *_PANES, "main")
_SHEETS = ("theme", "layout", "panes", *stage.SHEETS)


def _joined(names: tuple[str, ...], suffix: str) -> str:
    folder = files("workbench_widgets") / "static"
    return "\n".join((folder / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


class View(anywidget.AnyWidget):
    # anywidget loads one module, from which no relative import can resolve. So they are joined in order.
    _esm = re.sub(r"(?m)^import .*\n", "", _joined(_MODULES, "js"))
    _css = _joined(_SHEETS, "css")

    source = traitlets.List[Any]().tag(sync=True)
    programs = traitlets.List[Any]().tag(sync=True)
    steps = traitlets.List[Any]().tag(sync=True)
    now = traitlets.Dict().tag(sync=True)
    picture = traitlets.Dict(stage.BLANK_PICTURE).tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)
    schedule = traitlets.Dict().tag(sync=True)
    why = traitlets.List[Any]().tag(sync=True)
    notices = traitlets.List[Any]().tag(sync=True)
    results = traitlets.Dict().tag(sync=True)
    saved = traitlets.Dict().tag(sync=True)
    stopped = traitlets.Unicode().tag(sync=True)  # where and why the present branch's paste stopped
    accepted = traitlets.Int().tag(sync=True)  # how many forms have led to a step
    pane = traitlets.Unicode("schedule").tag(sync=True)
