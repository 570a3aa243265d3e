"""The row of controls above the workbench."""

from __future__ import annotations

from typing import Any

import ipywidgets

from workbench.analysis.id_model.graphs import Mode

_MODES = {
    "Exact": Mode.EXACT,
    "Almost exact": Mode.ALMOST_EXACT,
    "Broadcast": Mode.BROADCAST,
    "Permissive": Mode.PERMISSIVE,
    "Loop": Mode.LOOP,
    "IEL": Mode.IEL,
}


def _button(icon: str, tooltip: str, **more: Any) -> Any:
    return ipywidgets.Button(icon=icon, tooltip=tooltip, **more)


class Toolbar:
    def __init__(self, mode: Mode) -> None:
        self.moves = {
            "first": _button("fast-backward", "First step (Home)"),
            "back": _button("step-backward", "Step back (←)"),
            "forward": _button("step-forward", "Step forward (→)"),
            "last": _button("fast-forward", "Last step (End)"),
        }
        self.slider = ipywidgets.IntSlider(readout=False, tooltip="The steps of this branch")
        self.mode = ipywidgets.Dropdown(
            options=[(label, choice.value) for label, choice in _MODES.items()],
            value=mode.value,
            description="Colour by",
            tooltip="The ID graph whose disjoint sets colour the picture",
        )
        self.run = _button("play", "Check this schedule, compile it and time it", description="Run")
        self.cancel = _button("stop", "Stop the run", description="Cancel")
        self.run.add_class("wb-run")
        self.cancel.add_class("wb-cancel")
        for button in self.moves.values():
            button.add_class("wb-move")
        controls = [*self.moves.values(), self.slider, self.mode, self.run, self.cancel]
        self.box = ipywidgets.HBox(controls).add_class("wb-toolbar")
        self.show_running(False)

    def show_place(self, place: int, last: int) -> None:
        # Two messages: given both at once, the browser may clamp the value to the old end and send that back.
        self.slider.max = last
        self.slider.value = place
        self.moves["first"].disabled = self.moves["back"].disabled = place == 0
        self.moves["last"].disabled = self.moves["forward"].disabled = place == last

    def show_running(self, is_running: bool) -> None:
        self.run.layout.display = "none" if is_running else None
        self.cancel.layout.display = None if is_running else "none"
