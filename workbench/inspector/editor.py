"""Changes that move a fusion to another branch: editing an earlier step, and starting from another fusion."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from workbench.api.fusion import Fusion, loads
from workbench.diagnostics import Diagnostic, Error, Kind, plural
from workbench.inspector.history import step_digests
from workbench.ir.history import History, Node
from workbench.ir.step import Step
from workbench.schedule.primitives.define import Define
from workbench.schedule.replay import revise

_MOST_LISTED = 6


@dataclass(frozen=True, slots=True)
class _Bookmark:
    """Where a history stood, when it had `size` nodes."""

    branch: list[Node]
    current: Node
    undone: list[Node]
    paste: int
    size: int


class HistoryEditor:
    """Makes changes of many steps to a fusion, and undoes each as one. No step is ever lost.

    The history cannot record such a change itself, since deleting the last step makes no node to note it on.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y")).split(0, 4).parallelize(0, "TIDx")
    >>> editor = HistoryEditor(f)
    >>> editor.replace(4, None)  # delete the split
    >>> f["y"]
    y[ithreadIdx.x1{8}]
    >>> editor.undo()
    >>> f["y"]
    y[ithreadIdx.x2{2}, iS3{4}]
    """

    def __init__(self, fusion: Fusion) -> None:
        self._fusion, self._history = fusion, fusion._history
        self._done: list[tuple[_Bookmark, _Bookmark]] = []  # before and after each change
        self._undone: list[tuple[_Bookmark, _Bookmark, _Bookmark]] = []  # and where the user was on undoing

    def replace(self, step: int, new: Step | None) -> Diagnostic | None:
        """Replace or delete a step, and replay the later ones. The result lists any that were left out."""
        node = self._history.nodes[step]
        if node.step and new and "names" in node.step.fields and not isinstance(new, Define):
            edited: Any = new
            new = replace(edited, names=node.step.fields["names"])  # a call can name only one of them
        with self._one_change():
            left_out = revise(self._history, node, new)
        lines = [f"{plural(len(left_out), 'later step')} could not be replayed. The old branch is kept."]
        lines += [f"• {item.node.summary}: {item.reason.message}" for item in left_out[:_MOST_LISTED]]
        if len(left_out) > _MOST_LISTED:
            lines.append(f"• and {len(left_out) - _MOST_LISTED} more")
        return Diagnostic(Kind.LEFT_OUT, "\n".join(lines)) if left_out else None

    def start_from(self, other: Fusion | tuple[bytes, str]) -> None:
        """Add every branch of another fusion, or of a file's contents and name, and go to where it was."""
        with self._one_change():
            _merge(self._history, (other if isinstance(other, Fusion) else loads(*other))._history)

    def undo(self) -> None:
        """Take back the latest change if no step has been taken since, and otherwise a step."""
        here = self._bookmark()
        if self._done:
            before, after = self._done[-1]
            tip = here.branch[-1]
            if here.current in after.branch and (tip is after.branch[-1] or tip.id >= after.size):
                self._undone.append((*self._done.pop(), here))
                self._return_to(before)
                return
        if self._fusion.step:
            self._fusion.undo()

    def redo(self) -> None:
        """Bring back what `undo` took, if anything."""
        if self._undone:
            before, _, left = self._undone[-1]
            if self._history.current is before.current and len(self._history.nodes) == left.size:
                self._done.append(self._undone.pop()[:2])
                self._return_to(left)
                return
        with suppress(Error):
            self._fusion.redo()

    @contextmanager
    def _one_change(self) -> Iterator[None]:
        """What goes into an empty fusion is not recorded, so that undo takes its steps back one at a time."""
        before = self._bookmark()
        yield
        if before.size > 1 and (after := self._bookmark()) != before:
            self._done.append((before, after))
            self._undone.clear()
        self._fusion._changed()

    def _bookmark(self) -> _Bookmark:
        now = self._history
        return _Bookmark(now.branch(), now.current, list(now.undone), now.paste, len(now.nodes))

    def _return_to(self, mark: _Bookmark) -> None:
        history = self._history
        history.end_at(mark.branch[-1])
        history.goto(mark.current)
        history.undone, history.paste = list(mark.undone), mark.paste
        self._fusion._changed()


def _merge(history: History, other: History) -> None:
    """Add every branch of `other`, and go to its present step. Steps that both start with are shared."""
    shared: dict[str, list[Node]] = {}
    for node, digest in zip(history.nodes[1:], step_digests(history), strict=True):
        shared.setdefault(digest, []).append(node)
    history.sources += [source for source in other.sources if source not in history.sources]
    copies = [history.nodes[0]]  # the counterpart of each node of `other`, which numbers them differently
    for node, digest in zip(other.nodes[1:], step_digests(other), strict=True):
        assert node.parent
        parent = copies[node.parent.id]
        if copy := next((own for own in shared.get(digest, []) if own.parent is parent), None):
            shared[digest].remove(copy)  # a step that `other` took twice stays two steps
        else:
            history.current, history.paste = parent, history.sources.index(other.sources[node.paste])
            replaces = None if node.replaces is None else copies[node.replaces].id
            twins = tuple((own, copies[first].id, id_) for own, first, id_ in node.twins)
            copy = history.append(replace(node.transition, twins=twins), replaces, node.report, node.target)
        copies.append(copy)
    tip = other.branch()[-1]
    history.goto(copies[tip.id])
    if other.children(tip) or not tip.parent:  # the step after it was deleted, or `other` has no step
        history.end_at(history.current)
    history.goto(copies[other.current.id])
    history.paste = history.sources.index(other.source)
    history.undone = [copies[node.id] for node in other.undone]
