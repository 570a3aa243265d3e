"""The Why and Facts panes, and notices: each finding is a sentence, its culprits, and fixes as buttons."""

from __future__ import annotations

from typing import Any

from workbench import Fusion
from workbench.diagnostics import Diagnostic, Kind
from workbench.inspector import Finding, StateView, facts

_MOST_LISTED = 20


class Findings:
    """Remembers each fix that it has offered, and in which state, since only there is it known to help."""

    def __init__(self) -> None:
        self._offers: dict[tuple[int, Any], int] = {}

    def show(self, state: StateView, finding: Finding) -> dict[str, Any]:
        diagnostic, tone, title, points = finding
        if len(points) > _MOST_LISTED:
            points = [*points[:_MOST_LISTED], (f"And {len(points) - _MOST_LISTED} more.", "")]
        fixes = [
            {"code": state.code(fix), "offer": self._offers.setdefault((state.step, fix), len(self._offers))}
            for fix in diagnostic.fixes
        ]
        words = {"tone": tone, "title": title, "text": diagnostic.message, "points": list(points)}
        culprits = {"tensors": list(diagnostic.tensors), "axes": list(diagnostic.axes)}
        return {"step": state.step, "fixes": fixes, **words, **culprits}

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
