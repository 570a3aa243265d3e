"""What every part of `Fusion` stands on: a history, and moving about in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import SupportsIndex

from workbench.ir.diagnostics import refusal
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
                "bad-argument", f"apply needs a step, such as one of a diagnostic's fixes, not {step!r}."
            )
        self._history.apply(step)
        self._changed()

    def undo(self) -> None:
        """Go back one step. The next step starts a new branch, and the old one is kept."""
        if self._history.current.parent is None:
            raise refusal("nothing-to-undo", "There is no step to undo.")
        self.goto(self._history.current.parent.id)

    def redo(self) -> None:
        """Go forward one step, along the branch last visited."""
        if self._history.current.next is None:
            raise refusal("nothing-to-redo", "There is no step to redo.")
        self.goto(self._history.current.next.id)

    def goto(self, step: int) -> None:
        """Move to the state after any step of any branch, by its number in `history()`."""
        nodes = self._history.nodes
        if not isinstance(step, SupportsIndex) or not 0 <= int(step) < len(nodes):
            raise refusal(
                "no-such-step", f"There is no step {step!r}. Use 0 to {len(nodes) - 1}; see history()."
            )
        self._history.goto(nodes[step])
        self._changed()

    @property
    def step(self) -> int:
        """The number of the step that led to the present state; 0 for the empty fusion."""
        return self._history.current.id

    def _changed(self) -> None:
        for listener in list(self._listeners):
            listener()
