"""The right-hand side of the workbench: the picture, and the drawer of kernels and results under it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench import Fusion
from workbench.analysis.id_model.graphs import id_graph, parse_mode
from workbench.diagnostics import Kind
from workbench.draw.scene.build import Look, scene_of
from workbench.draw.scene.model import legend_of
from workbench.draw.search import search
from workbench.draw.svg.picture import PlacedCard, picture_of
from workbench.draw.svg.shapes import swatch
from workbench_widgets.findings import Findings
from workbench_widgets.results import Results
from workbench_widgets.runner import Race, Run, Tune

if TYPE_CHECKING:
    import pandas as pd

MODULES = ("viewport", "controls", "gaps", "picture", "listing", "threads", "table", "results")
SHEETS = ("picture", "results")
BLANK_PICTURE: dict[str, Any] = {
    **dict.fromkeys(("width", "height"), 0),
    **dict.fromkeys(("arrows", "title", "sizes", "sought"), ""),
    **{name: [] for name in ("cards", "legend", "warnings", "focus", "inputs", "found")},
    "view": "tensors",
    "walk": None,
}


class Stage:
    """The fusion is passed to each method, since the workbench may be given another."""

    def __init__(self, findings: Findings, report: Callable[[], None]) -> None:
        self._results, self._report = Results(findings, report), report
        self._look, self._sought = Look(), ""

    def reset(self) -> None:
        self._results.forget()
        self._look, self._sought = Look(self._look.view), ""
        self._report()

    def receive(self, fusion: Fusion, do: str, **details: Any) -> None:
        actions: dict[str, Callable[..., object]] = {
            "look": self._change_look,
            "search": lambda text: setattr(self, "_sought", text),
            "make": lambda form, details=(): self._results.make(fusion, form, list(details)),
            "run": lambda force=False: self._results.start(fusion, force=force),
            "tune": lambda: self._results.start(fusion, Tune),
            "take_tuned": partial(self._results.take_tuned, fusion),
            Kind.RACE: lambda steps: self._results.start(fusion, Race, steps=steps),
            "cancel": self._results.cancel,
        }
        actions[do](**details)

    def picture(self, fusion: Fusion, mode: str) -> dict[str, Any]:
        state, look, graph = fusion._state, self._look_at(fusion), parse_mode(mode)
        scene = scene_of(fusion._history.current, graph, look)
        picture = picture_of(scene)
        with_gaps = {card.tensor for card in scene.cards if not state[card.tensor].is_input}
        return {
            "view": look.view,
            "width": picture.width,
            "height": picture.height,
            "cards": [_card(id_, card, id_ in with_gaps) for id_, card in picture.cards.items()],
            "arrows": picture.arrows,
            "title": scene.title,
            "sizes": scene.sizes,
            "legend": [(swatch(key), key.text) for key in legend_of(scene)],
            "warnings": [*scene.warnings, *fusion._warnings()],
            "focus": look.focus,
            "inputs": [tensor.id for tensor in state.order if tensor.is_input],
            "walk": scene.walk and (look.promotion_step, scene.walk.title, scene.walk.sentence),
            "sought": self._sought,
            "found": [
                (tensor, axis, None if axis is None else id_graph(state, graph).group(axis))
                for tensor, axis in search(state, graph, self._sought)
            ],
        }

    def export(self, fusion: Fusion, mode: str, kind: str) -> bytes:
        """The picture as it is shown, as "svg", "png" or "dot"."""
        look = self._look_at(fusion)
        focus = [fusion._state[id_].name for id_ in look.focus]
        writers: dict[str, Callable[..., str | bytes]] = {
            "svg": fusion.svg,
            "png": fusion.png,
            "dot": fusion.dot,
        }
        made = writers[kind](mode, view=look.view, focus=focus, promotion_step=look.promotion_step)
        return made.encode() if isinstance(made, str) else made

    def start(self, fusion: Fusion) -> Run:
        return self._results.start(fusion)

    def cancel(self) -> None:
        self._results.cancel()

    @property
    def is_running(self) -> bool:
        return self._results.running is not None

    def results(self) -> dict[str, Any]:
        return self._results.pane()

    def timings(self) -> pd.DataFrame:
        return self._results.timings()

    def trials(self) -> pd.DataFrame:
        return self._results.trials()

    def _change_look(self, **changes: Any) -> None:
        self._look = replace(
            self._look, **{**changes, "focus": tuple(changes.get("focus", self._look.focus))}
        )

    def _look_at(self, fusion: Fusion) -> Look:
        """A tensor stays in focus through steps at which it does not exist."""
        existing = {tensor.id for tensor in fusion._state.order}
        return replace(self._look, focus=tuple(id_ for id_ in self._look.focus if id_ in existing))


def _card(id_: int, card: PlacedCard, has_gaps: bool) -> dict[str, Any]:
    drawn = card.drawn
    return {
        "id": id_,
        "x": card.x,
        "y": card.y,
        "width": drawn.width,
        "height": drawn.height,
        "svg": drawn.svg,
        "gaps": drawn.gaps if has_gaps else (),
        "loop_y": drawn.loop_y,
    }
