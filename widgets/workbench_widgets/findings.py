"""Explanations and problems as the browser shows them: a sentence, its culprits, and fixes as buttons."""

from __future__ import annotations

from typing import Any

from workbench import Error, Fusion
from workbench.analysis.explain_promotion import why_promoted
from workbench.analysis.promotion import loop_promotion
from workbench.ir.diagnostics import Diagnostic
from workbench.ir.history import Node
from workbench.ir.step import Step
from workbench_widgets.fields import Selection

Finding = dict[str, Any]


def as_diagnostic(error: Exception) -> Diagnostic:
    if isinstance(error, Error):
        return error.diagnostic
    message = f"The workbench failed, through no fault of yours. {type(error).__name__}: {error}"
    return Diagnostic("internal-error", message)


class Findings:
    """Remembers each fix that it has offered, and in which state, since only there is it known to help."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, Step], int] = {}

    def show(self, node: Node, diagnostic: Diagnostic, tone: str = "error", title: str = "") -> Finding:
        fixes = [
            {
                "code": fix.summary(node.state),
                "offer": self._numbers.setdefault((node.id, fix), len(self._numbers)),
            }
            for fix in diagnostic.fixes
        ]
        culprits = {"tensors": list(diagnostic.tensors), "axes": list(diagnostic.axes)}
        return {
            "tone": tone,
            "title": title,
            "text": diagnostic.message,
            "step": node.id,
            "fixes": fixes,
            **culprits,
        }

    def take(self, fusion: Fusion, offer: int) -> None:
        """Does nothing if the fusion has moved on, as at the second click of a double one."""
        step, fix = list(self._numbers)[offer]
        if step == fusion.step:
            fusion.apply(fix)

    def why(self, fusion: Fusion, at: Selection) -> list[Finding]:
        node, state, tensor = fusion._history.current, at.state, at.tensor
        limit = fusion.why(tensor.name)
        found = [self.show(node, limit, "note" if limit.axis is None else "limit", "Inlining")]
        promotion = loop_promotion(state)
        for axis in tensor.loop:
            if promotion.is_promoted(axis) and at.axis in (axis, None) and not tensor.is_input:
                culprits = (axis, promotion.promoted(axis))
                reason = Diagnostic("promoted", why_promoted(state, axis), axes=culprits)
                found.append(self.show(node, reason, "note", "Promotion"))
        return found + [
            self.show(node, problem, "limit", "In this fusion") for problem in fusion.diagnostics()
        ]
