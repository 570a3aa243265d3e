"""Steps that are tried before they are recorded, so that one reading of a dump can give way to another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from workbench.diagnostics import Diagnostic
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step


@dataclass
class Draft:
    line: int
    state: State = field(default_factory=State)
    steps: list[tuple[int, Step]] = field(default_factory=list)
    assumptions: list[tuple[int, str, str]] = field(default_factory=list)  # line, subject, reason
    failure: Diagnostic | None = None

    def take(self, step: Step) -> tuple[TensorId, ...]:
        self.state = step.apply(self.state)
        self.steps.append((self.line, step))
        return self.state.results

    def assume(self, subject: str, reason: str) -> None:
        self.assumptions.append((self.line, subject, reason))

    def fail(self, why: Diagnostic) -> None:
        self.failure = replace(why, line=why.line or self.line)

    def copy(self) -> Draft:
        return replace(self, steps=list(self.steps), assumptions=list(self.assumptions))
