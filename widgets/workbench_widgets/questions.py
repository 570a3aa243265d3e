"""What the browser may ask for. An answer is data or a file, and asking leaves the fusion as it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench import Fusion
from workbench.api import saving
from workbench_widgets import advice, building, gallery, revisions
from workbench_widgets.autosave import saved_work
from workbench_widgets.comparison import comparison
from workbench_widgets.facts import Facts
from workbench_widgets.fields import Selection
from workbench_widgets.findings import Findings
from workbench_widgets.highlighting import highlighted
from workbench_widgets.page import page_of
from workbench_widgets.snapshot import Snapshot
from workbench_widgets.stage import Stage

_SCRIPTS = {"py": "python", "cpp": "cpp"}


@dataclass(frozen=True, slots=True)
class Questions:
    fusion: Fusion
    mode: str
    stage: Stage
    snapshot: Snapshot
    findings: Findings

    def answer(self, question: str, at: int | None = None, **details: Any) -> Any:
        """A question that is about the step `at` gets None once the fusion has moved on."""
        fusion = self.fusion
        answers: dict[str, Callable[..., Any]] = {
            "catalogue": lambda: building.catalogue() | {"gallery": gallery.blurbs()},
            "refusals": self._refusals,
            "costs": partial(advice.costs, fusion),
            "facts": lambda tensor: Facts(fusion, self.findings, tensor).sections(),
            "idle": lambda: True,  # messages are taken in order, so all before this one are done
            "editor": partial(revisions.editor, fusion),
            "comparison": partial(comparison, fusion, self.mode),
            "script": lambda: highlighted(fusion.export("python").rstrip(), "python"),
            "cell": lambda: f"{fusion.export('python')}f.explore()",
            "saved": lambda: [work.shown() for work in saved_work()],
            "file": self._file,
            "snapshot": lambda: self.snapshot.renew(self.mode),
        }
        return answers[question](**details) if at in (None, fusion.step) else None

    def _refusals(self, tensor: int, axis: int | None, forms: list[str]) -> dict[str, str]:
        state = self.fusion._state
        return advice.refusals(Selection(state, state[tensor], axis), forms)

    def _file(self, kind: str) -> bytes:
        if kind == "fusion.json":
            return saving.dumps(self.fusion._history).encode()
        if kind == "html":
            return page_of(self.fusion, self.mode).encode()
        if kind in _SCRIPTS:
            return self.fusion.export(_SCRIPTS[kind]).encode()
        return self.stage.export(self.fusion, self.mode, kind)
