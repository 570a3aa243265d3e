"""What every part of `Fusion` stands on: a history, and moving about in it."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral

from workbench.diagnostics import Diagnostic, Kind, refusal, shown
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.ir.step import Step


class FusionCore:
    def __init__(self) -> None:
        self._history = History()
        self._listeners: list[Callable[[], None]] = []

    @property
    def _state(self) -> State:
        return self._history.state

    def apply(self, step: Step) -> None:
        """Take a step, such as a fix that a diagnostic offers. A refused one changes nothing."""
        if not isinstance(step, Step):
            raise refusal(
                Kind.BAD_ARGUMENT,
                f"apply needs a step, such as one of a diagnostic's fixes, not {shown(step)}.",
            )
        self._history.apply(step)
        self._changed()

    def undo(self) -> None:
        """Go back one step, or a whole `auto_schedule`. The next step starts a branch; the old is kept."""
        here = self._history.current
        if here.parent is None:
            raise refusal(Kind.NOTHING_TO_UNDO, "There is no step to undo.")
        self._history.undone.append(here)
        self._move(here.parent.id if here.replaces is None else here.replaces)

    def redo(self) -> None:
        """Bring back what `undo` took, or go forward one step along the branch last visited."""
        last = self._history.undone.pop() if self._history.undone else None
        ahead = last if last and last.replaces == self.step else self._history.current.next
        if ahead is None:
            raise refusal(Kind.NOTHING_TO_REDO, "There is no step to redo.")
        self._move(ahead.id)

    def goto(self, step: int) -> None:
        """Move to the state after any step of any branch, by its number in `history()`."""
        nodes = self._history.nodes
        if not isinstance(step, Integral) or not 0 <= int(step) < len(nodes):
            raise refusal(
                Kind.NO_SUCH_STEP,
                f"There is no step {shown(step)}. Use 0 to {len(nodes) - 1}; see history().",
            )
        self._history.undone.clear()
        self._move(int(step))

    def _move(self, step: int) -> None:
        self._history.goto(self._history.nodes[step])
        self._changed()

    @property
    def step(self) -> int:
        """The number of the step that led to the present state; 0 for the empty fusion."""
        return self._history.current.id

    @property
    def stopped(self) -> Diagnostic | None:
        """Where and why a paste stopped short of the end. All before that line is kept."""
        return source.stopped if (source := self._history.source) else None

    def _changed(self) -> None:
        for listener in list(self._listeners):
            listener()
