"""The history of a fusion: its branches, what each step changed, and the text that it was pasted from."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from workbench.api import saving
from workbench.api.fusion import Fusion
from workbench.api.stopping import stop_problem
from workbench.diagnostics import Diagnostic, listed
from workbench.inspector.log import log_name
from workbench.ir.history import Assertion, History, Node, Source
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.schedule.code import pasteable
from workbench.schedule.encoding import encode
from workbench.schedule.primitives.define import Define

_PYTHON_DIALECTS = ("fd", "tvm", "halide-python")
_VERDICTS = {
    True: ("holds", "This assertion holds here."),
    False: ("fails", "This assertion does not hold here."),
    None: ("skipped", "This assertion could not be evaluated."),
}
_UNCHECKED = (
    "unchecked",
    "This assertion is not checked here, because a step before it was undone, edited or deleted.",
)
_digests: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


class StepInfo(NamedTuple):
    """One step of the present branch."""

    id: int
    line: int | None  # of the pasted text
    reason: str | None  # why an autoscheduler took it
    report: str | None  # the autoscheduler's, on its last step
    others: Mapping[int, int]  # each step taken in its place on another branch, and that branch's last
    beyond: Sequence[int]  # the ends of branches that go on from here, where this one does not


class PastedText(NamedTuple):
    """A pasted text, and what reading it came to. Lines count from 1."""

    text: str
    steps: Mapping[int, list[int]]  # those that each line took, or the statement that it is a part of
    marks: Mapping[int, tuple[str, str]]  # a verdict on a line, as a word and a sentence
    code: tuple[tuple[range, str], ...]  # the lines that hold each program, and "python" or "cpp"


class HistoryView:
    """A read-only view of a fusion's history, which follows it as it grows.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y")).split(0, 4)
    >>> history = HistoryView(f)
    >>> history.branch(), history.code(4), history.effect(4)["effect"]
    ([0, 1, 2, 3, 4], 'y.split(0, 4)', 'changes y')
    """

    def __init__(self, fusion: Fusion) -> None:
        self._history, self._listeners = fusion._history, fusion._listeners
        self._code: dict[int, str] = {}  # printing a step may apply it again, so it is done once

    def __len__(self) -> int:
        """The number of steps on all branches. The empty fusion is step 0."""
        return len(self._history.nodes)

    def subscribe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Have `listener` called whenever the present state changes, until the result is called."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def branch(self) -> list[int]:
        """The steps from the empty fusion, through the present one, to where redo ends."""
        return [node.id for node in self._history.branch()]

    def steps(self) -> list[StepInfo]:
        """The same steps, each with the branches that part from it."""
        history, found = self._history, []
        for node in history.branch():
            siblings = history.children(node.parent) if node.parent else []
            others = {other.id: history.branch(other)[-1].id for other in siblings if other is not node}
            beyond = [] if history.next(node) else [history.branch(x)[-1].id for x in history.children(node)]
            found.append(StepInfo(node.id, node.line, node.reason, node.report, others, beyond))
        return found

    def code(self, step: int) -> str:
        """The step as a statement of the Python API."""
        if step not in self._code:
            self._code[step] = self._history.nodes[step].summary
        return self._code[step]

    def caption(self, step: int) -> str:
        """The step on its own. One that schedules is a line to paste into a cell, as a fix is."""
        node = self._history.nodes[step]
        if node.step is None or node.parent is None or node.step.defines or node.step.is_internal:
            return self.code(step)
        return pasteable(node.parent.state, node.step)

    def automatic_title(self, step: int) -> str:
        """A name for the automatic schedule that a step belongs to, or the log that it starts, or else ""."""
        first = self._history.nodes[step]
        if (source := self._history.sources[first.paste]) and source.log and first.stage == 0:
            return log_name(source) if first.parent is self._history.nodes[0] else ""
        last = next((node for node in self._history.branch(first) if node.report or not node.reason), first)
        purpose = f" for {last.target}" if last.target else ""  # older files do not say
        return f"the automatic schedule{purpose} that ends at step {last.id}" if last.report else ""

    def label(self, step: int) -> str:
        """A name for a menu. Replayed branches end alike, so it includes the step at which each set off."""
        fork = node = self._history.nodes[step]
        while fork.parent and len(self._history.children(fork.parent)) == 1:
            fork = fork.parent
        after = f", after {self.code(fork.id)}" if fork is not node and fork.parent else ""
        if (source := self._history.sources[node.paste]) and source.log and node.stage is not None:
            return f"{log_name(source)}, {source.log.stages[node.stage].title}: {self.code(step)}"
        return (node.report and self.automatic_title(step)) or self.code(step) + after

    def fusion_title(self, step: int) -> str:
        """A name for what is computed after a step: its pasted program's title, or its outputs and ops."""
        node = self._history.nodes[step]
        source = self._history.sources[node.paste]
        if source and (title := next((each.title for each in source.programs if each.is_picked), "")):
            texts = [x.text for x in self._history.sources if x and title in (y.title for y in x.programs)]
            number = list(dict.fromkeys(texts)).index(source.text) + 1
            return title if number == 1 else f"{title} ({number})"
        ops = dict.fromkeys(x.step.operator for x in _path(node) if isinstance(x.step, Define))
        outputs = [node.state[id_].name for id_ in node.state.outputs] or ["no output"]
        return f"{listed(outputs)}: {listed(ops or ['no op'])}"

    def outline(self, step: int) -> list[str]:
        """The code of each step that leads to this one. The title of an automatic schedule is first."""
        path = _path(self._history.nodes[step])
        titles = [f"automatic schedule for {node.target}" for node in path if node.target]
        return [*titles, *(self.code(node.id) for node in path)]

    def target(self) -> str | None:
        """Whether the present schedule is for "cuda" or for the "cpu", if it is for either."""
        from workbench.autoschedule.driver import schedule_target

        return schedule_target(self._history)

    def alternative(self, step: int) -> int:
        """A step to compare this one with: the end of the nearest other branch, or else the step before."""
        child = node = self._history.nodes[step]
        while child.parent:
            if others := [other for other in self._history.children(child.parent) if other is not child]:
                return self._history.branch(others[-1])[-1].id
            child = child.parent
        return (node.parent or node).id

    def effect(self, step: int) -> dict[str, Any]:
        """What a step did: its `effect` in words, the tensors that it `changed`, and the `changed_axes`."""
        node = self._history.nodes[step]
        before, after = (node.parent or node).state, node.state
        added = [tensor for tensor in after if tensor.id >= len(before.tensors)]
        removed = [old for old in before if old.id not in after]
        kept = ((old, after[old.id]) for old in before if old.id in after)
        changed = [new for old, new in kept if _settings(before, old) != _settings(after, new)]
        effects = {"adds": added, "removes": removed, "changes": changed}
        phrases = [f"{verb} {listed(t.name for t in some)}" for verb, some in effects.items() if some]
        return {
            "line": node.line,
            "effect": "; ".join(phrases) or ("changes no tensor" if node.parent else "an empty fusion"),
            "changed": [tensor.id for tensor in (*added, *changed)],
            "changed_axes": [axis for new in changed for axis in _changed_axes(before[new.id], new)],
        }

    def pasted_text(self) -> PastedText | None:
        """The text that the present branch was pasted from, if it was."""
        history = self._history
        if (source := history.source) is None:
            return None
        steps, marks = defaultdict(list), _marks(source, history.assertions())
        for node in history.nodes:
            if node.line and node.paste == history.paste:
                steps[node.line].append(node.id)
        for line, rest in _later_lines(source, frozenset(steps)).items():
            steps.update({later: steps[line] for later in rest if later not in steps})
        return PastedText(source.text, dict(steps), marks, _code_blocks(source, frozenset([*steps, *marks])))

    def log_text(self) -> str:
        """The log that the present branch was pasted from, or "" if there is none."""
        source = self._history.source
        return source.text if source and source.log else ""

    def is_printed(self) -> bool:
        """Whether the text is what a compiler printed, in which no line can do without the others."""
        return bool(self._history.source and self._history.source.is_printed)

    def stop_problem(self) -> Diagnostic | None:
        """If the paste stopped, the problem that any result of this branch has."""
        return stop_problem(self._history)

    def version(self) -> object:
        """A value that differs whenever `dumps` would, and is much cheaper."""
        return len(self), self.branch()[-1], self._history.current.id, self._history.paste

    def dumps(self) -> str:
        """The contents of a `.fusion.json` file."""
        return saving.dumps(self._history)

    def fingerprints(self) -> set[str]:
        """One for each step and pasted text. A history that has all of another's holds all of its work."""
        history, tip = self._history, self._history.branch()[-1]
        found = {*step_digests(history), *(_digest(source) for source in history.sources if source)}
        if history.children(tip) and tip.parent:  # deleting the last step adds no step, but it is work
            found.add(_digest("deleted after", _digests[tip]))
        return found


def step_digests(history: History) -> list[str]:
    """For each step, a digest of it, of the steps before it, and of the text that they were pasted from."""
    for node in history.nodes:
        if node.parent and node not in _digests:
            before = _digests.get(node.parent) or history.sources[node.paste]
            _digests[node] = _digest(before, node.step, node.primitives, node.line, node.reason)
    return [_digests[node] for node in history.nodes[1:]]


def _path(node: Node) -> list[Node]:
    path = []
    while node.parent:
        path.append(node)
        node = node.parent
    return path[::-1]


def _digest(*parts: Any) -> str:
    """Of their saved form, which is the same in every process, and in which 0.0 differs from -0.0."""
    return hashlib.sha256(json.dumps(encode(parts)).encode()).hexdigest()[:16]


def _settings(state: State, tensor: Tensor) -> tuple[object, ...]:
    """All that a user would say a step has changed, if it differs. Gaining a consumer is not a change."""
    loops = (tensor.axes, tensor.loop, tensor.inline_position, tensor.compute_with_position, tensor.placement)
    buffer = (tensor.memory, tensor.allocation, tensor.needed_order, tensor.stored_at, tensor.ends_kernel)
    copy = (tensor.op_type, tensor.cache_op, tensor.circular_buffer)
    return *loops, *buffer, *copy, tensor.name, tensor.op, tensor.id in state.output_ids


def _changed_axes(old: Tensor, new: Tensor) -> list[int]:
    """The axes that are new, have a new parallel type, or were reordered."""
    was, now = ([axis for axis in a.loop if axis in b.loop] for a, b in ((old, new), (new, old)))
    moved = {axis for axis, other in zip(now, was, strict=True) if axis != other}
    return [id_ for id_, axis in new.axes.items() if old.axes.get(id_) != axis or id_ in moved]


def _marks(source: Source, assertions: Sequence[Assertion]) -> dict[int, tuple[str, str]]:
    marks = {skipped.line: ("skipped", f"Skipped: {skipped.reason}") for skipped in source.skipped}
    marks |= {guess.line: ("assumed", f"Assumed: {guess.reason}") for guess in source.assumptions}
    # Of several verdicts on one line, as in a loop, the worst is the one to show.
    verdicts = zip(assertions, source.assertions, strict=True)
    for here, pasted in sorted(verdicts, key=lambda pair: (True, None, False).index(pair[0].holds)):
        marks[here.line] = _VERDICTS[here.holds] if here.holds is pasted.holds else _UNCHECKED
    marks |= {x.line: ("error", x.message) for x in source.failures if x.is_nvfusers}
    marks |= {line: ("left-out", reason) for line, reason in _left_out_lines(source).items()}
    if source.stopped and source.stopped.line:
        marks[source.stopped.line] = ("stopped", source.stopped.message)
    return marks


@lru_cache(8)
def _later_lines(source: Source, lines: frozenset[int]) -> dict[int, range]:
    """For the statement that starts on each of these lines, the others that it takes up."""
    from workbench.frontend.text.markup import regions
    from workbench.frontend.text.skipping import Statements

    if source.is_printed:
        return {}
    found = Statements(regions(source.text))
    return {line: found.lines_of(line, source.dialect in _PYTHON_DIALECTS)[1:] for line in sorted(lines)}


@lru_cache(8)
def _left_out_lines(source: Source) -> dict[int, str]:
    """Every line of the statements that the user chose to skip, with the reason."""
    from workbench.frontend.text.markup import regions
    from workbench.frontend.text.skipping import Statements

    found = Statements(regions(source.text) if source.left_out else [])
    return {x.line + at: x.reason for x in source.left_out for at in range(len(found.removal(x.line)))}


@lru_cache(8)
def _code_blocks(source: Source, lines_read: frozenset[int]) -> tuple[tuple[range, str], ...]:
    """An issue mixes prose and languages, so each fenced block that holds a program is taken alone."""
    from workbench.frontend.text.markup import regions

    blocks = []
    for region in regions(source.text):
        span = range(region.line, region.line + len(region.lines))
        dialects = [source.dialect] if any(line in span for line in lines_read) else []
        dialects += [program.dialect for program in source.programs if program.line in span]
        if dialects and dialects[0] != "log":  # highlighting one would take longer than reading it
            blocks.append((span, "python" if dialects[0] in _PYTHON_DIALECTS else "cpp"))
    return tuple(blocks)
