"""What `bisect` and `minimize` follow through a history: a kind of problem, or a function of the user's."""

from __future__ import annotations

import difflib
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from workbench.backends.check import check
from workbench.backends.runtime.call import example_binding, lower_binding, make_call
from workbench.backends.runtime.examples import example_inputs
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.lower.pipeline import Lowered
from workbench.lower.queries import most_statements
from workbench.reduce.shrink import shrunk
from workbench.schedule.advice import graph_diagnostics

Subject = TypeVar("Subject")
Symptom = str | Callable[[Subject], object] | None  # None stands for any problem

_SMALLER_SIZES = (1 << 14, 1 << 11, 1 << 8, 1 << 5)  # elements

# `diagnostics()` finds these in the ID graphs.
GRAPH_KINDS = frozenset(
    {
        Kind.AMBIGUOUS_PROMOTION,
        Kind.LOOP_SELF_MAPPING,
        Kind.NEEDLESS_PROMOTION,
        Kind.NO_PROMOTION,
        Kind.SELF_MAPPING,
    }
)
# `check()` finds these while it lowers the schedule, before anything runs.
LOWERING_KINDS = frozenset(
    {Kind.BAD_FACTOR, Kind.NAME_TAKEN, Kind.SHAPE_MISMATCH, Kind.UNKNOWN_SIZE}
    | {
        Kind.CANNOT_INDEX,
        Kind.CANNOT_ORDER,
        Kind.CANNOT_REPLAY,
        Kind.CANNOT_STORE_AT,
        Kind.NO_CONSUMER,
        Kind.SIBLINGS_DIFFER,
    }
    | {Kind.INCONSISTENT_PARALLELIZATION, Kind.MISSING_SYNC, Kind.REPEATED_PARALLEL_TYPE, Kind.STORE_RACE}
    | {Kind.ILLEGAL_VECTORIZE, Kind.LAUNCH_TOO_LARGE, Kind.TOO_DEEP, Kind.TOO_MUCH_SHARED_MEMORY}
)
# `check()` may have to run the kernel to find these.
RUNNING_KINDS = frozenset(
    {
        Kind.BROKEN_PROMISE,
        Kind.DIVERGENT_BARRIER,
        Kind.MISALIGNED,
        Kind.OUT_OF_BOUNDS,
        Kind.RACE,
        Kind.UNINITIALISED_READ,
    }
    | {Kind.BAD_INPUT, Kind.TOO_LARGE, Kind.TOO_MANY_THREADS, Kind.WRONG_ELEMENT, Kind.WRONG_VALUE}
)
KINDS = GRAPH_KINDS | LOWERING_KINDS | RUNNING_KINDS


def checked_kind(symptom: object) -> str | None:
    """A misspelt kind is found at no step, which would read as "no step fails"."""
    if symptom is None:
        return None
    if not isinstance(symptom, str):
        message = f"A symptom is a kind of diagnostic or a function, not {symptom!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if symptom not in KINDS:
        close = difflib.get_close_matches(symptom.lower(), KINDS, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        message = f"No check gives the kind {symptom!r:.60}.{guess} The kinds are {', '.join(sorted(KINDS))}."
        raise refusal(Kind.UNKNOWN_KIND, message)
    return symptom


def signature(state: State, problem: Diagnostic) -> tuple[object, ...]:
    """What makes two problems the same fault: their kind, and the ops and parallel types that they blame.

    A missing TIDx sync between a slice and a pad gives ("missing-sync", ["slice", "pad"], {TIDx}).
    """
    tensors = [state[id_] for id_ in problem.tensors if id_ in state]
    ops = [tensor.op.name if tensor.op else "input" for tensor in tensors]
    return problem.kind, ops, {state.axes[axis].parallel for axis in problem.axes if axis in state.axes}


def find_problems(
    history: History, symptom: Symptom[History], budget: float = math.inf
) -> Iterator[Diagnostic]:
    """The problems of the present state that are the symptom, the cheapest to find first.

    A kernel that would run more statements than `budget` is run at smaller sizes.
    """
    if callable(symptom):
        if _is_bad(history, symptom, budget):
            yield Diagnostic(Kind.SYMPTOM, "The function finds this bad.")
        return
    if symptom:
        yield from (found for found in graph_diagnostics(history.state) if found.kind == symptom)
    if not history.state.outputs:
        return
    try:
        problems = list(_lowered(history.state).problems)
        if not problems and symptom in (None, *RUNNING_KINDS) and (runnable := _within(history, budget)):
            call = make_call(runnable.state, example_inputs(runnable.state, 0))
            problems = check(call, "auto", False).problems
    except Error as error:
        if error.diagnostic.kind in (Kind.OUT_OF_MEMORY, Kind.CANCELLED):
            raise
        problems = [error.diagnostic]
    yield from (found for found in problems if symptom in (None, found.kind))


def statement_count(state: State) -> int:
    """The most statements that its kernels can run at the example sizes, or 0 if it cannot be lowered."""
    try:
        return most_statements(_lowered(state).program) if state.outputs else 0
    except Error:
        return 0


def _lowered(state: State) -> Lowered:
    return lower_binding(state, example_binding(state))[1]


def _is_bad(history: History, symptom: Callable[[History], object], budget: float) -> bool:
    """The function may depend on the sizes, so it gets smaller ones only if it runs out of memory."""
    try:
        return bool(symptom(history))
    except Error as error:
        if error.diagnostic.kind != Kind.OUT_OF_MEMORY or (small := _within(history, budget)) is history:
            raise
        return small is not None and bool(symptom(small))


def _within(history: History, budget: float) -> History | None:
    """This history, or one with smaller sizes, whose kernels run at most `budget` statements."""
    if statement_count(history.state) <= budget:
        return history
    with suppress(Error):
        for elements in _SMALLER_SIZES:
            small = shrunk(history, elements)
            if statement_count(small.state) <= budget and not _lowered(small.state).problems:
                return small
    message = (
        f"The step {history.current.summary} is not run: it repeats too much work, even at the "
        "smallest sizes that its splits allow."
    )
    warnings.warn(message, stacklevel=1)
    return None
