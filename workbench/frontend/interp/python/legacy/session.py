"""One reading of a text: where it is, and how much it has done."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.values import Reachability, too_large
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt

MOST_WORK = 150_000  # expressions evaluated and items copied


class Session(Reachability):
    def __init__(self, recording: Recording | None) -> None:
        self.recording = recording
        self.stack: list[Statement] = []  # the present statement of each call
        self.loops: list[Statement] = []
        self.runs = 0  # of what the text builds; a loop's trip that adds one is its last
        self.undefined: set[str] = set()
        self._work = 0

    @property
    def is_building(self) -> bool:
        """Whether the program is under way, so that what is not understood could change it."""
        return self.recording is not None

    def spend(self, work: int = 1) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise too_large(f"The text takes over {MOST_WORK:,} operations to read. Shorten its loops.")

    def given(self, name: str) -> Number | DType | None:
        self.undefined.add(name)
        return self.recording.given_value(name) if self.recording else None

    def at(self, statement: Statement) -> None:
        self.stack[-1] = statement
        if self.recording:
            self.recording.line = statement.line

    def note(self, reason: str) -> None:
        """List the present statement as skipped."""
        if self.recording:
            self.recording.skip(excerpt(self.stack[-1].text), reason)
