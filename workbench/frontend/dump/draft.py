"""Steps that are tried before they are recorded, so that one reading of a dump can give way to another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from workbench.diagnostics import Diagnostic
from workbench.ids import TensorId
from workbench.ir.step import Step
from workbench.schedule.builder import ScheduleBuilder


@dataclass(kw_only=True)
class Draft(ScheduleBuilder):
    """One reading of a dump: its steps, what it assumed, and where it failed."""

    line: int
    assumptions: list[tuple[int, str, str]] = field(default_factory=list)  # line, subject, reason
    failure: Diagnostic | None = None

    def take(self, step: Step) -> tuple[TensorId, ...]:
        self.do(step, line=self.line)
        return self.results

    def assume(self, subject: str, reason: str) -> None:
        self.assumptions.append((self.line, subject, reason))

    def fail(self, why: Diagnostic) -> None:
        self.failure = replace(why, line=why.line or self.line)

    def fork(self) -> Self:
        return replace(super().fork(), assumptions=list(self.assumptions))
