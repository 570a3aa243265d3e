"""The history as the browser shows it: the pasted source, the steps of a branch, and what each changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from workbench.ir.history import History, Node, Source
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench_widgets.highlighting import Line, highlighted

_VERDICTS = {
    True: ("holds", "This assertion holds here."),
    False: ("fails", "This assertion does not hold here."),
    None: ("skipped", "This assertion could not be evaluated."),
}


class Timeline:
    def __init__(self, history: History) -> None:
        self._history = history
        self._code: dict[int, Line] = {}  # spelling a step may apply it again, so it is done once

    def code(self, node: Node) -> Line:
        if node.id not in self._code:
            self._code[node.id] = highlighted(node.summary.replace("\n", " "), "python")[0]
        return self._code[node.id]

    def steps(self) -> list[dict[str, Any]]:
        """The present branch. Each step lists those that were taken in its place on other branches."""
        return [
            {
                "id": node.id,
                "line": node.line,
                "code": self.code(node),
                "others": [
                    {"id": other.id, "end": end_of(other).id, "code": self.code(other)}
                    for other in (node.parent.children if node.parent else ())
                    if other is not node
                ],
            }
            for node in self._history.branch()
        ]

    def source(self) -> list[dict[str, Any]]:
        if (source := self._history.source) is None:
            return []
        steps, marks = defaultdict(list), _marks(source)
        for node in self._history.nodes:
            steps[node.line].append(node.id)
        lines = highlighted(source.text.rstrip(), "python" if "python" in source.dialect else "cpp")
        return [
            {"code": code, "steps": steps[number], "mark": marks.get(number)}
            for number, code in enumerate(lines, 1)
        ]

    def about(self, node: Node) -> dict[str, Any]:
        """A step, and what it changed."""
        before = node.parent.state if node.parent else node.state
        added = [tensor for tensor in node.state if tensor.id >= len(before.tensors)]
        changed = [
            new
            for old, new in zip(before, node.state, strict=False)
            if _look(before, old) != _look(node.state, new)
        ]
        phrases = [f"{verb} {_names(some)}" for verb, some in [("adds", added), ("changes", changed)] if some]
        return {
            "id": node.id,
            "line": node.line,
            "code": self.code(node),
            "effect": "; ".join(phrases) or ("changes no tensor" if node.parent else "an empty fusion"),
            "changed": [tensor.id for tensor in (*added, *changed)],
            "changed_axes": [axis for new in changed for axis in _changed_axes(before[new.id], new)],
        }


def end_of(node: Node) -> Node:
    """Where redoing from this step ends."""
    while node.next:
        node = node.next
    return node


def _marks(source: Source) -> dict[int, tuple[str, str]]:
    marks = {skipped.line: ("skipped", f"Skipped: {skipped.reason}") for skipped in source.skipped}
    marks |= {guess.line: ("assumed", f"Assumed: {guess.reason}") for guess in source.assumptions}
    # Of several verdicts on one line, as in a loop, a failure is the one to show.
    for assertion in sorted(source.assertions, key=lambda assertion: assertion.holds is False):
        marks[assertion.line] = _VERDICTS[assertion.holds]
    if source.stopped and source.stopped.line:
        marks[source.stopped.line] = ("stopped", source.stopped.message)
    return marks


def _look(state: State, tensor: Tensor) -> tuple[object, ...]:
    """What a user would call a change. Gaining a consumer is not one."""
    loops = (tensor.axes, tensor.loop, tensor.inline_position, tensor.compute_with_position, tensor.placement)
    return *loops, tensor.name, tensor.op, tensor.memory, tensor.allocation, tensor.id in state.output_ids


def _changed_axes(old: Tensor, new: Tensor) -> list[int]:
    """Those that are new, have a new parallel type, or were reordered."""
    was, now = ([axis for axis in a.loop if axis in b.loop] for a, b in ((old, new), (new, old)))
    moved = {axis for axis, other in zip(now, was, strict=True) if axis != other}
    return [id_ for id_, axis in new.axes.items() if old.axes.get(id_) != axis or id_ in moved]


def _names(tensors: Sequence[Tensor]) -> str:
    names = [tensor.name for tensor in tensors]
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"
