"""Ask nvFuser: one question at a time, on a thread of its own, whose answer waits until it is taken."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from workbench import Fusion
from workbench.inspector import Finding, StateView
from workbench_widgets.jobs import Job
from workbench_widgets.panes.findings import Findings


class Question(Job):
    """It is about a copy of the fusion, so that steps can be taken meanwhile."""

    def __init__(
        self, fusion: Fusion, card: str | None, release: str | None, report: Callable[[], None]
    ) -> None:
        self.state = StateView(fusion)
        self.answer: Fusion | None = None
        self._report = report
        super().__init__(self._phases(fusion.copy(), card, release), report)

    def _phases(self, fusion: Fusion, card: str | None, release: str | None) -> Iterator[str]:
        yield "Asking nvFuser"
        self.answer = fusion.ask_nvfuser(card=card, python=release, progress=self._advance)

    def _advance(self, stage: str) -> None:
        self.doing = stage
        self._report()


class Asking:
    """`report` is called whenever there is news."""

    def __init__(self, fusion: Fusion, findings: Findings, report: Callable[[], None]) -> None:
        self._fusion, self._findings, self._report = fusion, findings, report
        self.question: Question | None = None

    def ask(self, card: str | None, release: str | None) -> None:
        """A question that is under way gives way to this one."""
        self.drop()
        self.question = Question(self._fusion, card, release, self._report)
        self.question.thread.start()

    def drop(self) -> None:
        """Cancel the question, or forget its answer."""
        if self.question:
            self.question.cancelled.set()
        self.question = None

    def take(self, unasked: bool) -> Fusion | None:
        """The answer, once. If `unasked`, only if the user is still at the step that was asked about."""
        question = self.question
        if (
            question is None
            or question.answer is None
            or (unasked and question.state.step != self._fusion.step)
        ):
            return None
        self.question = None
        return question.answer

    def pane(self) -> dict[str, Any] | None:
        if (question := self.question) is None:
            return None
        doing = question.doing  # read first, since the thread ends by clearing it
        problems = [self._findings.show(question.state, Finding(x, "error")) for x in question.problems]
        return {
            "step": question.state.step,
            "doing": doing,
            "is_answered": not doing and question.answer is not None,
            "problem": next(iter(problems), None),
        }
