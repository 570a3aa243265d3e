"""A plain picture in an output of its own, so that a saved notebook shows the last state with no kernel."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from workbench import Fusion
from workbench.draw.svg.picture import svg_of

_NO_KERNEL = (
    "This is only a picture. If there is no workbench above it, its kernel is gone: "
    "run the cell again, and Restore brings back any steps that you took in it."
)


class Snapshot:
    """The style sheet hides it while the widget above it is alive."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        self._outputs: list[Any] = []
        self._shown: tuple[int, str] | None = None

    def show_under(self, widget_bundle: dict[str, Any], mode: str) -> None:
        self.renew(mode)
        self._shown = None
        display(widget_bundle, raw=True)  # type: ignore[no-untyped-call]
        self._outputs.append(display(self._bundle(mode, []), raw=True, display_id=True))  # type: ignore[no-untyped-call]

    def renew(self, mode: str) -> None:
        """A browser asks for this, so the picture that it leaves behind says what became of the widget."""
        if self._outputs and self._shown != (self._fusion.step, mode):
            self._shown, bundle = (self._fusion.step, mode), self._bundle(mode, [_NO_KERNEL])
            for output in self._outputs:
                output.update(bundle, raw=True)

    def _bundle(self, mode: str, notes: list[str]) -> dict[str, str]:
        picture = svg_of(self._fusion._scene(mode), [*self._fusion._warnings(), *notes])
        return {"image/svg+xml": picture, "text/plain": repr(self._fusion)}
