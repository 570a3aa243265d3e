"""What the notebook displays: the toolbar, the browser's half of the workbench, and a picture to save."""

from __future__ import annotations

import threading
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from workbench import Fusion
from workbench.inspector import svg_with_note
from workbench_widgets.formatting import static, static_modules
from workbench_widgets.jobs import THREAD_NAME
from workbench_widgets.protocol import View

_STYLES = ("theme", "layout", "panes", "forms", "picture", "results", "indices", "nvfuser")
_MODES = ("Exact", "Almost exact", "Broadcast", "Permissive", "Loop", "IEL")
_NO_KERNEL = (
    "This is only a picture. If there is no workbench above it, its kernel is gone. Run the cell again, "
    "and press Restore to bring back the steps that you took in it."
)


class Host(anywidget.AnyWidget):
    """Loads the modules of `static/` in the browser, and hands them a `View`.

    The view is a widget of its own because anywidget drops every message to a widget whose script took over
    two seconds to load, as it can on a busy machine. Nothing is sent to this one once it is open.
    """

    _esm = static("loader.js")
    _css = "\n".join(static(f"styles/{name}.css") for name in _STYLES)

    modules = traitlets.Dict(static_modules()).tag(sync=True)
    view = traitlets.Instance(View).tag(sync=True, **ipywidgets.widget_serialization)


class Toolbar:
    """The row of controls above the workbench."""

    def __init__(self, mode: str) -> None:
        self.moves = {
            "first": ipywidgets.Button(icon="fast-backward", tooltip="First step (Home)"),
            "back": ipywidgets.Button(icon="step-backward", tooltip="Step back (←)"),
            "forward": ipywidgets.Button(icon="step-forward", tooltip="Step forward (→)"),
            "last": ipywidgets.Button(icon="fast-forward", tooltip="Last step (End)"),
        }
        self.slider = ipywidgets.IntSlider(readout=False, tooltip="The steps of this branch")
        self.mode = ipywidgets.Dropdown(
            options=[(label, label.lower().replace(" ", "_")) for label in _MODES],
            value=mode,
            description="Colour by",
            tooltip="The ID graph whose disjoint sets colour the picture",
        )
        self.run = ipywidgets.Button(
            icon="play", tooltip="Check this schedule, compile it and time it", description="Run"
        )
        self.cancel = ipywidgets.Button(icon="stop", tooltip="Stop the run", description="Cancel")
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

    def close(self) -> None:
        for widget in (*self.box.children, self.box):
            widget.close()

    def show_running(self, is_running: bool) -> None:
        self.run.layout.display = "none" if is_running else None
        self.cancel.layout.display = None if is_running else "none"


class Backlog:
    """What jobs have shown from their threads. Colab loses it, so the browser asks while one runs."""

    def __init__(self, view: View, toolbar: Toolbar) -> None:
        self._changed: dict[ipywidgets.Widget, set[str]] = {}
        controls = toolbar.box.children
        for widget in (view, *controls, *(control.layout for control in controls)):
            widget.observe(self._note, widget.keys)

    def resend(self) -> None:
        while self._changed:
            widget, names = self._changed.popitem()
            widget.send_state(names)

    def _note(self, change: dict[str, Any]) -> None:
        if threading.current_thread().name == THREAD_NAME:
            self._changed.setdefault(change["owner"], set()).add(change["name"])


class SavedPicture:
    """A plain picture in an output of its own, so that a saved notebook shows the last state with no kernel.

    It is marked with the id of its view, which hides it for as long as it is on the page itself.
    """

    def __init__(self, fusion: Fusion, view: View) -> None:
        self._fusion, self._mark = fusion, f'data-saved-for="{view.model_id}"'
        self._outputs: list[Any] = []
        self._shown: tuple[int, str] | None = None

    def show_under(self, widget_bundle: dict[str, Any], mode: str) -> None:
        self.renew(mode)
        self._shown, bundle = None, self._bundle(self._fusion.svg(mode))
        display(widget_bundle, raw=True)  # type: ignore[no-untyped-call]
        self._outputs.append(display(bundle, raw=True, display_id=True))  # type: ignore[no-untyped-call]

    def renew(self, mode: str) -> None:
        """A browser asks for this, so the picture that it leaves behind says what became of the widget."""
        if self._outputs and self._shown != (self._fusion.step, mode):
            self._shown, svg = (self._fusion.step, mode), svg_with_note(self._fusion, mode, _NO_KERNEL)
            for output in self._outputs:
                output.update(self._bundle(svg), raw=True)

    def _bundle(self, svg: str) -> dict[str, str]:
        return {
            "image/svg+xml": svg.replace("<svg ", f"<svg {self._mark} ", 1),
            "text/plain": repr(self._fusion),
        }
