"""The banner of a failure that the pasted text reports, and its diagnosis for the Why pane."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from workbench import Fusion
from workbench.diagnostics import Diagnostic, Fix
from workbench.inspector import (
    Finding,
    HistoryView,
    NvfuserError,
    ReportedFailure,
    StateView,
    reported_failure,
)


class FailurePane:
    """Explaining an error tries out its fixes, so it is done once for each step that is visited in turn."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion, self._history = fusion, HistoryView(fusion)
        self._made: tuple[object, ReportedFailure | None] = (None, None)

    @property
    def _present(self) -> ReportedFailure | None:
        if self._made[0] != (version := self._history.version()):
            self._made = version, reported_failure(self._fusion)
        return self._made[1]

    def banner(self) -> dict[str, Any] | None:
        if (failure := self._present) is None:
            return None
        state = StateView(self._fusion)
        errors = [_shown(error, state) for error in failure.errors]
        return {"errors": errors, "caveat": failure.caveat and asdict(failure.caveat)}

    def with_diagnosis(self, findings: list[Finding]) -> list[Finding]:
        """The problems that match the errors come first, with only the fixes that remove them."""
        diagnosis = self._diagnosis()
        first = [Finding(replace(x, fixes=fixes), "error", "Diagnosis") for x, fixes in diagnosis.items()]
        return first + [finding for finding in findings if finding.diagnostic not in diagnosis]

    def _diagnosis(self) -> dict[Diagnostic, tuple[Fix, ...]]:
        """For each error, the workbench's own problem that matches it best."""
        errors = self._present.errors if self._present else []
        return {error.diagnosis[0]: error.fixes for error in errors if error.diagnosis}

    def culprit(self) -> int | None:
        """The tensor to open on: the one that the workbench blames, or else the first that nvFuser names."""
        problems = [*self._diagnosis(), *(self._present.errors if self._present else [])]
        return next((problem.tensors[0] for problem in problems if problem.tensors), None)


def _shown(error: NvfuserError, state: StateView) -> dict[str, Any]:
    names = state.names()
    blamed = error if error.tensors or not error.diagnosis else error.diagnosis[0]
    return {
        "step": state.step,
        "line": error.line,
        "headline": error.headline,
        "quote": error.quote,
        "verdict": error.verdict,
        "why": error.why.message if error.why else "",
        "offers_asking": error.offers_asking,
        "named": [(id_, names[id_]) for id_ in blamed.tensors if id_ in names],
        "tensors": list(blamed.tensors),
        "axes": list(blamed.axes),
    }
