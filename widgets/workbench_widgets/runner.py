"""What the Run button does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from workbench import Error, Fusion
from workbench.ir.diagnostics import Diagnostic
from workbench_widgets.jobs import Job

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Outcome:
    """Filled in as the run goes."""

    is_right: bool = False
    summary: str = ""
    can_force: bool = False  # lowering refused the schedule, so the checker has not run it
    arrays: list[tuple[str, str, str, str]] = field(default_factory=list)  # role, name, type, first values
    problems: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timing: pd.DataFrame | None = None
    counts: pd.DataFrame | None = None


class Run(Job):
    """One run of a snapshot, so steps taken meanwhile do not disturb it."""

    PHASES = ("Checking", "Timing", "Counting")

    def __init__(
        self, fusion: Fusion, report: Callable[[], None], is_forced: bool, after: Job | None
    ) -> None:
        self.node, self.is_forced, self.outcome = fusion._history.current, is_forced, Outcome()
        super().__init__(self._phases(fusion.copy(), after), report)

    def _phases(self, fusion: Fusion, after: Job | None) -> Iterator[str]:
        outcome, (checking, timing, counting) = self.outcome, self.PHASES
        yield checking
        if after:
            after.thread.join()  # a compilation beside it would spoil the timing
        inputs = fusion.example_inputs()
        report = fusion.check(*inputs, force=self.is_forced)
        outcome.is_right, outcome.summary, outcome.problems = report.ok, report.summary, list(report.problems)
        outcome.notes = report.notes
        outcome.arrays = _described(fusion, inputs, report.outputs if report.ok else [])
        if report._findings is None:
            outcome.can_force = not self.is_forced and _has_program(fusion, inputs)
            return
        if report.ok:
            yield timing
            outcome.timing = fusion.time(*inputs)
        yield counting
        outcome.counts = report.counts


def _has_program(fusion: Fusion, inputs: Sequence[object]) -> bool:
    try:
        return bool(fusion.kernel(*inputs).problems)
    except Error:
        return False


def _described(
    fusion: Fusion, inputs: Sequence[object], outputs: Sequence[object]
) -> list[tuple[str, str, str, str]]:
    rows = []
    names = {"input": [getattr(handle, "name", None) or repr(handle) for handle in fusion.inputs]}
    names["output"] = [tensor.name for tensor in fusion.outputs]
    for role, values in [("input", inputs), ("output", outputs)]:
        for name, value in zip(names[role], values, strict=False):
            array = np.asarray(value)
            first = [
                f"{item:.4g}" if isinstance(item, float) else str(item) for item in array.flat[:4].tolist()
            ]
            shown = ", ".join(first) + (", …" if array.size > len(first) else "")
            rows.append((role, name, f"{array.dtype}{list(array.shape)}", shown))
    return rows
