"""Takes ops, steps and sizes out of a history for as long as it still has the same fault."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypeVar

from workbench.analysis.sizes import example_sizes
from workbench.arith.expr import Symbol, find
from workbench.diagnostics import Diagnostic, Error, Kind, refusal, shown
from workbench.ids import TensorId
from workbench.ir.history import History, Node, Source
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, take_step
from workbench.reduce.bisect import Symptom, at_step, find_problems
from workbench.reduce.shrink import shrink_while
from workbench.schedule.primitives.define import AddInput, AddOutput, Define, SetSizes
from workbench.schedule.replay import Replay, replay
from workbench.schedule.straighten import straightened

T = TypeVar("T")
_QUICK_TO_CHECK = 1 << 14  # elements


@dataclass(frozen=True, slots=True)
class _Bypass:
    """What read the step's results reads `source` instead, which may inherit their schedule too."""

    source: TensorId
    inherits: bool


_Change = Step | _Bypass | None  # what becomes of a step: None drops it


def minimize(
    history: History, symptom: Symptom[History], seconds: float
) -> tuple[History, Diagnostic, bool] | None:
    """A smaller history with the same fault, its problem, and whether the search ended within `seconds`.

    The result is None if the history does not have the symptom to begin with.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(wb.sin(wb.neg(f.input("x", (64,))), name="wave"))).split(0, 4)
    >>> small = f.minimize(lambda g: "wave" in [tensor.name for tensor in g.tensors]).fusion
    >>> print(*small.history()["code"][1:], sep="\\n")
    wave = f.input('wave', [2])
    f.output(wave)
    """
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number, not {shown(seconds)}.")
    whole = straightened(at_step(history, history.current))
    if (problem := next(find_problems(whole, symptom), None)) is None:
        return None
    sought, fault = symptom or problem.kind, _signature(history.state, problem)

    def same_fault(edited: History) -> Diagnostic | None:
        """A fusion that has lost its outputs, or a tensor that the function asks for, has no fault."""
        try:
            problems = find_problems(edited, sought) if edited.state.outputs else ()
            return next((found for found in problems if _signature(edited.state, found) == fault), None)
        except Error as error:
            if error.diagnostic.kind == Kind.CANCELLED:
                raise
            return None

    search = _Search(whole, same_fault, seconds)
    is_complete, small, source = search.run(), search.history.copy(), history.source
    problem = same_fault(small) or problem
    if source and (source.stopped or source.left_out):  # the result is of a part of the text, and says so
        small.source = Source(source.text, source.dialect, source.stopped, source.left_out)
    return small, problem, is_complete


def _signature(state: State, problem: Diagnostic) -> tuple[object, ...]:
    """What makes two problems the same fault: their kind, and the ops and parallel types that they blame.

    A missing TIDx sync between a slice and a pad gives ("missing-sync", ["slice", "pad"], {TIDx}).
    """
    tensors = [state[id_] for id_ in problem.tensors if id_ in state]
    ops = [tensor.op.name if tensor.op else "input" for tensor in tensors]
    return problem.kind, ops, {state.axes[axis].parallel for axis in problem.axes if axis in state.axes}


class _Search:
    """A greedy search. `history` is the smallest version so far that `shows` the fault."""

    def __init__(self, history: History, shows: Callable[[History], object], seconds: float) -> None:
        self._shows, self._deadline = shows, time.monotonic() + seconds
        # Its policies may now expand otherwise than when they were saved.
        self.history = replayed if shows(replayed := _edited(history, {})) else history

    def run(self) -> bool:
        """Returns whether no edit is left to make, as opposed to time having run out."""
        self.history = shrink_while(self.history, _QUICK_TO_CHECK, 2, self._shows, self._deadline)
        before = None
        while self.history is not before and self._has_time():
            before = self.history
            for run in halving_runs(lambda: self.history.path()):  # what needs a step goes with it
                self._try(dict.fromkeys(run))
            self._drop_ops()
            self.history = shrink_while(self.history, 0, 2, self._shows, self._deadline)
        return self._has_time()

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _try(self, changes: Mapping[Node, _Change]) -> bool:
        if not self._has_time():
            return False
        candidate = _edited(self.history, changes)
        if _is_simpler(candidate, self.history) and self._shows(candidate):
            self.history = candidate
        return self.history is candidate

    def _drop_ops(self) -> None:
        for place in reversed(range(len(self.history.path()))):
            for node in self.history.path()[place : place + 1]:
                any(self._try({node: change}) for change in _ways_around(node.transition))


def halving_runs(items: Callable[[], Sequence[T]]) -> Iterator[Sequence[T]]:
    """Runs of items to try without, from the end. `items` is asked again each time, as some may have gone.

    >>> list(halving_runs(lambda: "abcd"))
    ['cd', 'ab', 'd', 'c', 'b', 'a']
    """
    length = len(items()) + 1
    while length := min(length // 2, len(items())):
        for end in range(len(items()), 0, -length):
            if run := items()[max(end - length, 0) : end]:
                yield run


def _is_simpler(candidate: History, history: History) -> bool:
    """Whether it has fewer ops, or else fewer steps.

    No symbol may have grown, as one can without its `set_sizes`: shrinking it again would never end.
    """
    new, old = ((sum(not t.is_input for t in each.state), len(each.path())) for each in (candidate, history))
    sizes = example_sizes(candidate.state)
    return new < old and all(sizes.get(name, size) <= size for name, size in history.state.sizes.items())


def _ways_around(taken: Transition) -> Iterator[_Change]:
    """Read an operand in place of an op's result, or take that result as an input."""
    step, state = taken.step, taken.after
    if isinstance(step, Define):
        producers = (id_ for made in taken.made if made in state for id_ in state[made].producers)
        for source in dict.fromkeys(id_ for id_ in producers if id_ not in taken.made):
            yield from (_Bypass(source, False), _Bypass(source, True))
        if len(taken.results) == 1:
            result = state[taken.results[0]]
            expanded = tuple(k for k, axis in enumerate(result.domain(result.visible)) if axis.expanded)
            name = result.name if result.is_named else None
            yield AddInput(name, result.shape, result.dtype, expanded=expanded)
    elif step.returns_tensors and step.subject is not None:
        yield _Bypass(step.subject, True)


def _edited(history: History, changes: Mapping[Node, _Change]) -> History:
    """The history with some steps changed. A step that can no longer be taken is dropped."""
    wanted = {node.transition: changes.get(node, node.step) for node in history.path()}
    bypassed: set[TensorId] = set()  # the tensors whose schedule is dropped with them

    def edit(new: Replay, old: Transition) -> None:
        change = wanted[old]
        if isinstance(change, _Bypass) and change.source in new.tensors:
            new.tensors.update(dict.fromkeys(old.results, new.tensors[change.source]))
            bypassed.update(() if change.inherits else old.results)
        elif isinstance(change, Step) and (isinstance(change, AddOutput) or change.subject not in bypassed):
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
