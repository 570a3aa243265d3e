"""Puts the steps of a log into its stages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.diagnostics import Error
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.recording import Recording
from workbench.ir.log import LogStage
from workbench.ir.step import Transition
from workbench.schedule.builder import InOrder
from workbench.schedule.primitives.define import Rename


class Timeline:
    """A stage is opened, and then steps are tried in a draft and kept. One that gets no step is left out."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.stages: list[LogStage] = []
        self._opened: LogStage | None = None
        self._reason: str | None = None

    def open(self, stage: LogStage, reason: str | None = None) -> None:
        """The steps of a schedule have a `reason`, by which `auto_schedule` knows to leave them out."""
        self._opened, self._reason, self.recording.line = stage, reason, stage.line

    def draft(self, line: int) -> Draft:
        return Draft(state=self.recording.state, line=line)

    def keep(self, draft: Draft) -> None:
        """Keep each of its steps, and then raise its failure, if it has one."""
        if draft.transitions and self._opened:
            self.stages.append(self._opened)
            self._opened = None
        draft.record(self.recording, stage=len(self.stages) - 1, reason=self._reason)
        if draft.failure:
            raise Error(draft.failure)

    def keep_as_one(self, draft: Draft, title: str, line: int) -> None:
        """Keep its steps as a single one, so that the fusion is never seen half rewritten."""
        step = InOrder(tuple(taken.step for taken in draft.transitions), title)
        whole = Transition(step, tuple(draft.primitives), self.recording.state, draft.state, line=line)
        self.keep(replace(draft, transitions=[whole]))

    def remark(self, title: str, line: int) -> None:
        """Take a step that changes nothing, for something that the log says."""
        self.keep_as_one(self.draft(line), title, line)


def free_names(draft: Draft, names: Iterable[str]) -> None:
    """Rename the tensors that have these names, or those of their uncast forms, for new ones to take."""
    taken = set(draft.state.names)
    for name in (each for stem in names for each in (stem, *(f"{stem}_{dtype}" for dtype in DType))):
        if name in taken and (holder := draft.state.named(name)):
            aside = f"{name}_old" if f"{name}_old" not in taken else draft.state.free_name(f"{name}_old", 2)
            draft.do(Rename(holder.id, aside))
            taken ^= {name, aside}
