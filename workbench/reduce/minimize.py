"""Takes ops, steps and sizes out of a history for as long as it still shows what is wanted."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from workbench.analysis.sizes import example_sizes
from workbench.arith.expr import Symbol, find
from workbench.diagnostics import Error
from workbench.ir.history import History, Node
from workbench.ir.op import TensorId
from workbench.ir.step import Step, Transition, take_step
from workbench.reduce.shrink import largest, smaller
from workbench.schedule.primitives.define import AddInput, AddOutput, Define, SetSizes
from workbench.schedule.replay import Replay, replay

_QUICK_TO_CHECK = 1 << 14  # elements


@dataclass(frozen=True, slots=True)
class _Bypass:
    """What read the step's results reads `source` instead, which may inherit their schedule too."""

    source: TensorId
    inherits: bool


_Change = Step | _Bypass | None  # what becomes of a step: None drops it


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

    def _try(self, changes: Mapping[Node, _Change]) -> bool:
        if not self._has_time():
            return False
        candidate = _edited(self.history, changes)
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
                any(self._try({node: change}) for change in _ways_around(node.transition))

    def _drop_sizes(self, enough: int) -> None:
        while self._has_time() and largest(self.history.state) > enough:
            tried = (h for h in smaller(self.history, 2) if not self._has_time() or self._shows(h))
            if (found := next(tried, None)) is None or not self._has_time():
                return
            self.history = found


def _weight(history: History) -> tuple[int, int]:
    return sum(not tensor.is_input for tensor in history.state), len(history.path())


def _regrows(history: History, candidate: History) -> bool:
    """Without its `set_sizes` a symbol may be larger. Shrinking it again would never end."""
    stated, sizes = history.state.sizes, example_sizes(candidate.state)
    return any(sizes.get(name, size) > size for name, size in stated.items())


def _ways_around(taken: Transition) -> Iterator[_Change]:
    """Read an operand in place of an op's result, or take that result as an input."""
    step, state = taken.step, taken.after
    if isinstance(step, Define):
        producers = (id_ for made in taken.made if made in state for id_ in state[made].producers)
        for source in dict.fromkeys(id_ for id_ in producers if id_ not in taken.made):
            yield from (_Bypass(source, False), _Bypass(source, True))
        if len(state.results) == 1:
            result = state[state.results[0]]
            expanded = tuple(k for k, axis in enumerate(result.domain(result.visible)) if axis.expanded)
            name = result.name if result.is_named else None
            yield AddInput(name, result.shape, result.dtype, expanded=expanded)
    elif step.returns_tensors and (cached := step.fields.get("tensor")) is not None:
        yield _Bypass(cached, True)


def _edited(history: History, changes: Mapping[Node, _Change]) -> History:
    """The history with some steps changed. A step that can no longer be taken is dropped."""
    wanted = {node.transition: changes.get(node, node.step) for node in history.path()}
    bypassed: set[TensorId] = set()  # the tensors whose schedule is dropped with them

    def edit(new: Replay, old: Transition) -> None:
        change = wanted[old]
        if isinstance(change, _Bypass) and change.source in new.tensors:
            new.tensors.update(dict.fromkeys(old.after.results, new.tensors[change.source]))
            bypassed.update(() if change.inherits else old.after.results)
        elif isinstance(change, Step) and (
            isinstance(change, AddOutput) or change.fields.get("tensor") not in bypassed
        ):
            with suppress(Error):
                new.take(old, new.carried(replace(old, step=change)))

    return History(_without_unused_sizes(replay(wanted, edit)).transitions)


def _without_unused_sizes(edited: Replay) -> Replay:
    state = edited.state
    symbols = [*state.inputs, *find(Symbol, *(axis.size for axis in state.axes.values()))]
    used = {symbol.name for symbol in symbols if isinstance(symbol, Symbol)}

    def edit(new: Replay, old: Transition) -> None:
        if not isinstance(old.step, SetSizes):
            new.append(take_step(old.step, new.state, old.line, old.primitives))
        elif sizes := tuple(pair for pair in old.step.sizes if pair[0] in used):
            new.take(old, SetSizes(sizes))

    return edited if used >= state.sizes.keys() else replay(edited.transitions, edit)
