"""Explanations and problems as the browser shows them: a sentence, its culprits, and fixes as buttons."""

from __future__ import annotations

from typing import Any

from workbench import Error, Fusion
from workbench.analysis.id_model.explain import why_mapped
from workbench.analysis.id_model.graphs import parse_mode
from workbench.analysis.promotion.explain import why_promoted
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench_widgets.fields import Selection
from workbench_widgets.trying import listing_of

Finding = dict[str, Any]


def as_diagnostic(error: Exception) -> Diagnostic:
    if isinstance(error, Error):
        return error.diagnostic
    message = f"The workbench failed, through no fault of yours. {type(error).__name__}: {error}"
    return Diagnostic(Kind.INTERNAL_ERROR, message)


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

    def why(self, fusion: Fusion, at: Selection, mode: str, other_axis: int | None) -> list[Finding]:
        """With two axes, it also says what maps them in the graph `mode`, or keeps them apart."""
        node, state = fusion._history.current, at.state
        limit = fusion.why(at.tensor.name)
        found = [self.show(node, limit, "note" if limit.axis is None else "limit", "Inlining")]
        if at.axis is not None and other_axis is not None and other_axis in state.axes:
            mapping = why_mapped(state, other_axis, at.axis, parse_mode(mode))
            reason = Diagnostic(Kind.MAPPING, repr(mapping), axes=(other_axis, at.axis, *mapping.axes))
            found.append(self.show(node, reason, "note", "The last two axes that you clicked"))
        try:
            found += [self.show(node, reason, "note", "Promotion") for reason in _promotions(at)]
            problems = fusion.diagnostics()
        except Error as error:
            problems = [error.diagnostic]
        said = {problem.message for problem in problems}
        found += [self.show(node, problem, "limit", "In this fusion") for problem in problems]
        faults = [fault for fault in _kernel_problems(state) if fault.message not in said]
        return found + [self.show(node, fault, "error", "In its kernel") for fault in faults]


def _promotions(at: Selection) -> list[Diagnostic]:
    promotion = loop_promotion(at.state)
    return [
        Diagnostic(Kind.PROMOTED, why_promoted(at.state, axis), axes=(axis, promotion.promoted(axis)))
        for axis in at.tensor.loop
        if promotion.is_promoted(axis) and at.axis in (axis, None) and not at.tensor.is_input
    ]


def _kernel_problems(state: State) -> list[Diagnostic]:
    try:
        return listing_of(state).problems if state.outputs else []
    except Error as error:
        return [error.diagnostic]
