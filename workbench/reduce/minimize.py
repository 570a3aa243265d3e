"""Takes ops, steps and sizes out of a history for as long as it still shows what is wanted."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from workbench.analysis.sizes import example_sizes
from workbench.arith.expr import Symbol, find
from workbench.diagnostics import Error
from workbench.ir.history import History, Node
from workbench.ir.op import TensorId
from workbench.ir.step import Step
from workbench.reduce.shrink import largest, smaller
from workbench.schedule.primitives.define import AddInput, AddOutput, Define, SetSizes
from workbench.schedule.replay import Renumbering, returns_tensors

_QUICK_TO_CHECK = 1 << 14  # elements


@dataclass(frozen=True, slots=True)
class _Bypass:
    """What read the step's results reads `source` instead, which may inherit their schedule too."""

    source: TensorId
    inherits: bool


Edit = Step | _Bypass | None


class Minimizer:
    """`is_complete` says whether `history` is as small as these edits make it, or time ran out."""

    def __init__(self, history: History, shows: Callable[[History], bool], seconds: float) -> None:
        self.history, self.is_complete = _edited(history, {}), False
        self._shows, self._deadline = shows, time.monotonic() + seconds
        if not shows(self.history):  # its policies now expand otherwise than when they were saved
            self.history = history

    def run(self) -> None:
        self._drop_sizes(_QUICK_TO_CHECK)
        while not self.is_complete and self._has_time():
            before = self.history
            self._drop_steps()
            self._drop_ops()
            self._drop_sizes(0)
            self.is_complete = self.history is before and self._has_time()

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _try(self, edits: Mapping[Node, Edit]) -> bool:
        if not self._has_time():
            return False
        candidate = _edited(self.history, edits)
        is_simpler = _weight(candidate) < _weight(self.history) and not _regrows(self.history, candidate)
        if not is_simpler or not self._shows(candidate):
            return False
        self.history = candidate
        return True

    def _drop_steps(self) -> None:
        """In runs that halve in length, from the end. What needs a dropped step goes with it."""
        length = len(self.history.path())
        while length := length // 2:
            for end in range(len(self.history.path()), 0, -length):
                self._try(dict.fromkeys(self.history.path()[max(end - length, 0) : end]))

    def _drop_ops(self) -> None:
        for place in reversed(range(len(self.history.path()))):
            for node in self.history.path()[place : place + 1]:
                any(self._try({node: edit}) for edit in _ways_round(node))

    def _drop_sizes(self, enough: int) -> None:
        while self._has_time() and largest(self.history.state) > enough:
            tried = (h for h in smaller(self.history, 2) if not self._has_time() or self._shows(h))
            if (found := next(tried, None)) is None or not self._has_time():
                return
            self.history = found


def _weight(history: History) -> tuple[int, int]:
    return sum(not tensor.is_input for tensor in history.state), len(history.path())


def _regrows(history: History, candidate: History) -> bool:
    """Without its `set_sizes` a symbol may be larger. Shrinking it again would go round for ever."""
    stated, sizes = history.state.sizes, example_sizes(candidate.state)
    return any(sizes.get(name, size) > size for name, size in stated.items())


def _ways_round(node: Node) -> Iterator[Edit]:
    """Read an operand in place of an op's result, or take that result as an input."""
    if not node.parent or not returns_tensors(node.step) or isinstance(node.step, AddInput):
        return
    known, state = len(node.parent.state.tensors), node.state
    made = [state[id_] for id_ in state.ids_from(known) if id_ in state]
    if isinstance(node.step, Define):
        for source in dict.fromkeys(id_ for tensor in made for id_ in tensor.producers if id_ < known):
            yield from (_Bypass(source, False), _Bypass(source, True))
        if len(state.results) == 1:
            result = state[state.results[0]]
            expanded = tuple(k for k, axis in enumerate(result.domain(result.visible)) if axis.expanded)
            yield AddInput(
                result.name if result.is_named else None, result.shape, result.dtype, None, expanded
            )
    elif (cached := getattr(node.step, "tensor", None)) is not None:
        yield _Bypass(cached, True)


def _edited(history: History, edits: Mapping[Node, Edit]) -> History:
    new = History()
    ids, bypassed = Renumbering(new.state), set[TensorId]()
    for node in history.path():
        assert node.step
        edit, step = edits.get(node, node.step), None
        is_orphan = not isinstance(edit, AddOutput) and getattr(edit, "tensor", None) in bypassed
        if isinstance(edit, Step) and not is_orphan:
            try:
                new.apply(step := ids.carried(edit), node.line)
            except Error:
                step = None
        ids.advance(node.step, node.state, step, new.state)
        if isinstance(edit, _Bypass) and edit.source in ids.tensors:
            ids.tensors.update(dict.fromkeys(node.state.results, ids.tensors[edit.source]))
            bypassed.update(() if edit.inherits else node.state.results)
    return _without_unused_sizes(new)


def _without_unused_sizes(history: History) -> History:
    state = history.state
    symbols = [*state.inputs, *find(Symbol, *(axis.size for axis in state.axes.values()))]
    used = {symbol.name for symbol in symbols if isinstance(symbol, Symbol)}
    if used >= state.sizes.keys():
        return history
    new = History()
    for node in history.path():
        assert node.step
        if not isinstance(node.step, SetSizes):
            new.apply(node.step, node.line, node.primitives)
        elif sizes := tuple(pair for pair in node.step.sizes if pair[0] in used):
            new.apply(SetSizes(sizes), node.line)
    return new
