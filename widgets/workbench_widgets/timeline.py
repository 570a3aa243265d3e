"""The history as the browser shows it: the pasted source, the steps of a branch, and what each changed."""

from __future__ import annotations

import keyword
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from workbench import Fusion
from workbench.ir.history import Assertion, History, Node, Source
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench_widgets.highlighting import Line, highlighted

_PYTHON_DIALECTS = ("fd", "tvm", "halide-python")
# Five words on end, in a line that is not indented, and before any comment, string or assignment.
_SENTENCE = re.compile(r"""(?![\s*])(?:(?!/[/*])[^#"=])*?(?<!\S)(?:[A-Za-z'\u2019]+,? ){4}[A-Za-z]""")
_VERDICTS = {
    True: ("holds", "This assertion holds here."),
    False: ("fails", "This assertion does not hold here."),
    None: ("skipped", "This assertion could not be evaluated."),
}
_UNCHECKED = ("unchecked", "The steps that this assertion was checked after do not all lead here.")


class Timeline:
    def __init__(self, fusion: Fusion) -> None:
        self._fusion, self._history = fusion, fusion._history
        self._code: dict[int, Line] = {}  # spelling a step may apply it again, so it is done once

    def code(self, node: Node) -> Line:
        if node.id not in self._code:
            self._code[node.id] = highlighted(node.summary.replace("\n", " "), "python")[0]
        return self._code[node.id]

    def _branch_name(self, first: Node) -> Line:
        title = automatic_title(self._history, first)
        return [["", title]] if title else self.code(first)

    def steps(self) -> list[dict[str, Any]]:
        """The present branch. Each step lists those that were taken in its place on other branches."""
        history = self._history
        return [
            {
                "id": node.id,
                "line": node.line,
                "code": self.code(node),
                "reason": node.reason,
                "report": node.report and _outline(node.report),
                "others": [
                    {"id": other.id, "end": history.branch(other)[-1].id, "code": self._branch_name(other)}
                    for other in (history.children(node.parent) if node.parent else ())
                    if other is not node
                ],
                # The branch may end where others go on, once its last step is deleted.
                "beyond": []
                if history.next(node)
                else [history.branch(x)[-1].id for x in history.children(node)],
            }
            for node in self._history.branch()
        ]

    def source(self) -> list[dict[str, Any]]:
        if (source := self._history.source) is None:
            return []
        steps, marks = defaultdict(list), _marks(source, self._history.assertions())
        for node in self._history.nodes:
            if node.paste == self._history.paste:
                steps[node.line].append(node.id)
        lines = _source_lines(source, frozenset(line for line in [*steps, *marks] if line))
        return [
            {"code": code, "steps": steps[number], "mark": marks.get(number)}
            for number, code in enumerate(lines, 1)
        ]

    def programs(self) -> list[tuple[int, str, bool]]:
        """What `pick` can choose in the pasted text, where there is a choice."""
        found = self._fusion.programs
        return [(p.pick, f"{p.title}, line {p.line}", p.is_picked) for p in found] if len(found) > 1 else []

    def about(self, node: Node) -> dict[str, Any]:
        """A step, and what it changed."""
        before = node.parent.state if node.parent else node.state
        added = [tensor for tensor in node.state if tensor.id >= len(before.tensors)]
        removed = [old for old in before if old.id not in node.state]
        kept = ((old, node.state[old.id]) for old in before if old.id in node.state)
        changed = [new for old, new in kept if _look(before, old) != _look(node.state, new)]
        effects = {"adds": added, "removes": removed, "changes": changed}
        phrases = [f"{verb} {_names(some)}" for verb, some in effects.items() if some]
        return {
            "id": node.id,
            "line": node.line,
            "code": self.code(node),
            "effect": "; ".join(phrases) or ("changes no tensor" if node.parent else "an empty fusion"),
            "changed": [tensor.id for tensor in (*added, *changed)],
            "changed_axes": [axis for new in changed for axis in _changed_axes(before[new.id], new)],
        }


def automatic_title(history: History, first: Node) -> str:
    """For a step of an automatic schedule, a name for all of it, since they all begin alike."""
    last = next((node for node in history.branch(first) if node.report or not node.reason), first)
    if not (last.report and (found := re.match(r"Scheduled for (\w+)", last.report))):
        return ""
    return f"the automatic schedule for {found[1]} that ends at step {last.id}"


def _outline(report: str) -> list[tuple[str, list[str]]]:
    """Each line of an autoscheduler's report, with those indented under it. Advice on Python is left out."""
    outline: list[tuple[str, list[str]]] = []
    for line in report.splitlines():
        if line.startswith(" ") and outline:
            outline[-1][1].append(line.strip())
        elif not line.startswith("f."):
            outline.append((line, []))
    return outline


@lru_cache(8)
def _source_lines(source: Source, lines_read: frozenset[int]) -> list[Line]:
    """An issue mixes prose and languages, so each fenced block that holds a program is taken alone."""
    from workbench.frontend.markup import regions

    raw = source.text.rstrip().split("\n")
    shown: list[Line] = [[["", line.replace("\r", "")]] for line in raw]
    for region in regions(source.text):
        span = range(region.line, region.line + len(region.lines))
        dialects = [source.dialect] if any(line in span for line in lines_read) else []
        dialects += [program.dialect for program in source.programs if program.line in span]
        if dialects and (code := raw[span.start - 1 : span.stop - 1]):
            language = "python" if dialects[0] in _PYTHON_DIALECTS else "cpp"
            shown[span.start - 1 : span.stop - 1] = highlighted("\n".join(code), language)
    for at, line in enumerate(raw):
        if at + 1 not in lines_read and _is_prose(line := line.replace("\r", "")):
            shown[at] = [["prose", line]]
    return shown


def _is_prose(line: str) -> bool:
    """A thread is often pasted with no fences. A wrong guess changes only the line's looks."""
    is_code = keyword.iskeyword(line.partition(" ")[0]) or line.rstrip().endswith(tuple(";{"))
    return not is_code and bool(_SENTENCE.match(line, 0, 200))


def _marks(source: Source, assertions: Sequence[Assertion]) -> dict[int, tuple[str, str]]:
    marks = {skipped.line: ("skipped", f"Skipped: {skipped.reason}") for skipped in source.skipped}
    marks |= {guess.line: ("assumed", f"Assumed: {guess.reason}") for guess in source.assumptions}
    # Of several verdicts on one line, as in a loop, the worst is the one to show.
    verdicts = zip(assertions, source.assertions, strict=True)
    for here, pasted in sorted(verdicts, key=lambda pair: (True, None, False).index(pair[0].holds)):
        marks[here.line] = _VERDICTS[here.holds] if here.holds is pasted.holds else _UNCHECKED
    if source.stopped and source.stopped.line:
        marks[source.stopped.line] = ("stopped", source.stopped.message)
    return marks


def _look(state: State, tensor: Tensor) -> tuple[object, ...]:
    """What a user would call a change. Gaining a consumer is not one."""
    loops = (tensor.axes, tensor.loop, tensor.inline_position, tensor.compute_with_position, tensor.placement)
    buffer = (tensor.memory, tensor.allocation, tensor.needed_order, tensor.stored_at, tensor.ends_kernel)
    return *loops, *buffer, tensor.name, tensor.op, tensor.id in state.output_ids


def _changed_axes(old: Tensor, new: Tensor) -> list[int]:
    """Those that are new, have a new parallel type, or were reordered."""
    was, now = ([axis for axis in a.loop if axis in b.loop] for a, b in ((old, new), (new, old)))
    moved = {axis for axis, other in zip(now, was, strict=True) if axis != other}
    return [id_ for id_, axis in new.axes.items() if old.axes.get(id_) != axis or id_ in moved]


def _names(tensors: Sequence[Tensor]) -> str:
    names = [tensor.name for tensor in tensors]
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"
