"""The Why and Facts panes, and notices: each finding is a sentence, its culprits, and fixes as buttons."""

from __future__ import annotations

from typing import Any

from workbench import Fusion
from workbench.diagnostics import Diagnostic, Fix, Kind
from workbench.inspector import Finding, MissingSync, NoProgram, StateView, describe_fix, facts, fix_cost
from workbench_widgets.gallery import CASE_STUDIES

_MOST_LISTED = 20


class Findings:
    """Remembers each fix that it has offered, and in which state, since only there is it known to help."""

    def __init__(self) -> None:
        self._offers: dict[tuple[int, Fix], dict[str, Any]] = {}

    def show(self, state: StateView, finding: Finding) -> dict[str, Any]:
        diagnostic, tone, title, points = finding
        if len(points) > _MOST_LISTED:
            points = [*points[:_MOST_LISTED], (f"And {len(points) - _MOST_LISTED} more.", "")]
        fixes = [self._offer(state, fix) for fix in diagnostic.fixes]
        words = {"tone": tone, "title": title, "text": diagnostic.message, "points": list(points)}
        culprits = {"tensors": list(diagnostic.tensors), "axes": list(diagnostic.axes)}
        return {"step": state.step, "fixes": fixes, **words, **culprits, **_ways_on(diagnostic)}

    def _offer(self, state: StateView, fix: Fix) -> dict[str, Any]:
        if (key := (state.step, fix)) not in self._offers:
            self._offers[key] = describe_fix(state, fix)._asdict() | {"offer": len(self._offers)}
        return self._offers[key]

    def cost(self, fusion: Fusion, offer: int) -> str:
        step, fix = list(self._offers)[offer]
        return fix_cost(StateView(fusion, step), fix)

    def facts(self, state: StateView, tensor: int) -> list[tuple[str, list[dict[str, Any]]]]:
        sections = facts(state, tensor)
        for found in sections.values():
            if len(found) > _MOST_LISTED:
                found[_MOST_LISTED:] = [
                    Finding(Diagnostic(Kind.FACT, f"And {len(found) - _MOST_LISTED} more."))
                ]
        return [(title, [self.show(state, fact) for fact in found]) for title, found in sections.items()]

    def take_fix(self, fusion: Fusion, offer: int) -> None:
        """Does nothing if the fusion has moved on, as at the second click of a double one."""
        step, fix = list(self._offers)[offer]
        if step == fusion.step:
            fusion.apply(fix)


def _ways_on(diagnostic: Diagnostic) -> dict[str, Any]:
    """Where else in the widget the problem can be followed."""
    match diagnostic:
        case MissingSync(crossing=crossing) if crossing:
            return {"crossed": crossing.tensor}
        case NoProgram(case_study=case):
            return {"examples": [CASE_STUDIES[case]] if case else []}
    return {}
