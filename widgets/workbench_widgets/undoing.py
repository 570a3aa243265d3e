"""Ctrl+Z in the widget: a change that moved to another branch is undone whole, and otherwise a step is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from workbench import Error, Fusion
from workbench.ir.history import History, Node

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a history stood, when it had `size` nodes."""

    branch: tuple[Node, ...]
    current: Node
    undone: tuple[Node, ...]
    paste: int
    size: int

    @classmethod
    def of(cls, history: History) -> _Place:
        branch, undone = tuple(history.branch()), tuple(history.undone)
        return cls(branch, history.current, undone, history.paste, len(history.nodes))

    def return_to(self, fusion: Fusion) -> None:
        history = fusion._history
        history.end_at(self.branch[-1])
        history.goto(self.current)
        history.undone, history.paste = list(self.undone), self.paste
        fusion._changed()


@dataclass(frozen=True, slots=True)
class _Change:
    before: _Place
    after: _Place


class Undoing:
    """`Node.replaces` cannot record these changes: deleting the last step makes no node to put it on."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion, self._history = fusion, fusion._history
        self._done: list[_Change] = []
        self._undone: list[tuple[_Change, _Place]] = []  # each with where the user was on undoing it

    def as_one_change(self, action: Callable[[], Result]) -> Result:
        """For Delete, Edit, and starting from another fusion.

        What is pasted into an empty fusion is not recorded, so that undo takes its steps back one at a time.
        """
        before = _Place.of(self._history)
        result = action()
        if before.size > 1 and (after := _Place.of(self._history)) != before:
            self._done.append(_Change(before, after))
            self._undone.clear()
        return result

    def undo(self) -> None:
        here = _Place.of(self._history)
        if self._done and _is_latest(self._done[-1], here):
            self._undone.append((change := self._done.pop(), here))
            change.before.return_to(self._fusion)
        elif self._fusion.step:
            self._fusion.undo()

    def redo(self) -> None:
        if self._undone:
            change, left = self._undone[-1]
            if self._history.current is change.before.current and len(self._history.nodes) == left.size:
                self._done.append(self._undone.pop()[0])
                left.return_to(self._fusion)
                return
        with suppress(Error):  # there is nothing to redo
            self._fusion.redo()


def _is_latest(change: _Change, here: _Place) -> bool:
    """Whether every step since the change has been undone, and the user has not gone to an older branch."""
    tip, after = here.branch[-1], change.after
    return here.current in after.branch and (tip is after.branch[-1] or tip.id >= after.size)
