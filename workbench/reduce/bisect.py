"""Finds a symptom in a history: a kind of problem, or whatever a function of the user's finds bad."""

from __future__ import annotations

import difflib
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeVar

from workbench.backends.check import check
from workbench.backends.runtime.call import example_binding, lower_binding, make_call
from workbench.backends.runtime.examples import example_inputs
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir.history import History, Node
from workbench.ir.state import State
from workbench.lower.pipeline import Lowered
from workbench.lower.queries import most_statements
from workbench.reduce.shrink import shrunk
from workbench.schedule.advice import graph_diagnostics
from workbench.schedule.primitives.define import SetSizes

Subject = TypeVar("Subject")
Symptom = str | Callable[[Subject], object] | None  # None stands for any problem

_SMALLER_SIZES = (1 << 14, 1 << 11, 1 << 8, 1 << 5)  # elements

# A step on the way, such as one that parallelizes a tensor whose producers are not yet inlined, can make
# every thread compute whole tensors. If it has this many statements beyond four times the present step's, it
# is run at smaller sizes.
_MOST_EXTRA_STATEMENTS = 10**8

# The kinds that `diagnostics()` finds in the ID graphs.
_IN_GRAPHS = "ambiguous-promotion loop-self-mapping needless-promotion no-promotion self-mapping"
# Those that `check()` finds while it lowers the schedule, before anything runs.
_IN_LOWERING = """bad-factor name-taken shape-mismatch unknown-size cannot-index cannot-order cannot-replay
cannot-store-at no-consumer siblings-differ inconsistent-parallelization missing-sync repeated-parallel-type
store-race bad-loops illegal-vectorize launch-too-large too-deep too-much-shared-memory cannot-swizzle
illegal-circular-buffer illegal-cp-async illegal-tma in-place-race needs-tensor-cores ordered-axis
illegal-grouping illegal-sharding"""
# Those that it may have to run the kernel to find.
_IN_RUNNING = """broken-promise divergent-barrier misaligned out-of-bounds race uninitialised-read bad-input
too-large too-many-threads wrong-element wrong-value"""
_RUNNING_KINDS = frozenset(map(Kind, _IN_RUNNING.split()))
KINDS = _RUNNING_KINDS.union(map(Kind, [*_IN_GRAPHS.split(), *_IN_LOWERING.split()]))
# Those that only a real compiler can show, with its name. The API turns each into a function that asks it.
OF_COMPILERS: dict[str, str] = {Kind.HALIDE_ERROR: "halide", Kind.TVM_ERROR: "tvm"}


@dataclass(frozen=True, slots=True)
class Culprit:
    """The step at which a problem first appears. `Fusion.bisect` returns it.

    Attributes:
        step: The step's number, which `Fusion.goto` takes.
        line: Its line in the pasted text, or None.
        code: The step as Python.
        problem: The `Diagnostic` that appears there.
    """

    step: int
    line: int | None
    code: str
    problem: Diagnostic

    def __repr__(self) -> str:
        line = f" (line {self.line})" if self.line else ""
        return f"Step {self.step}{line}: {self.code}\n{self.problem.kind}: {self.problem.message}"


def bisect(history: History, symptom: Symptom[History], lasting: bool) -> Culprit | None:
    """The first step on the way to the present one that has the symptom, or with `lasting` that keeps it.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (4096,)), name="y"))
    >>> _ = y.parallelize(0, "TIDx").set_allocation_order([0])
    >>> f.bisect().code
    "y.parallelize(0, 'TIDx')"
    """
    nodes = [node for node in history.path() if node.state.outputs]
    if not nodes:
        return None
    present = next(find_problems(at_step(history, nodes[-1]), symptom), None)
    sought = symptom or (present.kind if present else None)
    budget = 4 * _statement_count(history.state) + _MOST_EXTRA_STATEMENTS

    def problem_at(node: Node) -> Diagnostic | None:
        problems = find_problems(at_step(history, node), sought, budget)
        return present if node is nodes[-1] else next(problems, None)

    if lasting:
        nodes = list(takewhile(problem_at, reversed(nodes)))[-1:]
    found = ((node, problem) for node in nodes if (problem := problem_at(node)))
    return next((Culprit(node.id, node.line, node.summary, problem) for node, problem in found), None)


def at_step(history: History, node: Node) -> History:
    """A copy that stands at `node`, with the present sizes, since a text often gives them after its schedule.

    The steps up to `node` are asked about for their own sake, so a stop after them is no fault of theirs.
    """
    copy = history.copy()
    copy.source = copy.source and replace(copy.source, stopped=None)
    copy.goto(copy.nodes[node.id])
    if node.state.sizes != history.state.sizes:
        copy.apply(SetSizes(tuple(history.state.sizes.items())))
    return copy


def checked_kind(symptom: object) -> str | None:
    """Refuse a misspelt kind. It would be found at no step, which would read as "no step fails"."""
    if not isinstance(symptom, str | None):
        message = (
            f"The symptom must be a diagnostic kind, such as 'race', or a function, not {symptom!r:.60}."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    if symptom is not None and symptom not in (kinds := sorted([*KINDS, *OF_COMPILERS])):
        close = difflib.get_close_matches(symptom.lower(), kinds, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        message = f"No check reports the kind {symptom!r:.60}.{guess} The kinds are {', '.join(kinds)}."
        raise refusal(Kind.UNKNOWN_KIND, message)
    return symptom


def find_problems(
    history: History, symptom: Symptom[History], budget: float = math.inf
) -> Iterator[Diagnostic]:
    """The problems of the present state that are the symptom, the cheapest to find first.

    A kernel that would run more statements than `budget` is run at smaller sizes.
    """
    if callable(symptom):
        if verdict := _judged(history, symptom, budget):
            yield (
                verdict
                if isinstance(verdict, Diagnostic)
                else Diagnostic(Kind.SYMPTOM, "Your symptom function reports a failure at this step.")
            )
        return
    if symptom:
        yield from (found for found in graph_diagnostics(history.state) if found.kind == symptom)
    if not history.state.outputs:
        return
    try:
        problems = list(_lowered(history.state).problems)
        if not problems and symptom in (None, *_RUNNING_KINDS) and (runnable := _within(history, budget)):
            call = make_call(runnable.state, example_inputs(runnable.state, 0))
            problems = check(call, "auto", False).problems
    except Error as error:
        if error.diagnostic.kind in (Kind.OUT_OF_MEMORY, Kind.CANCELLED):
            raise
        problems = [error.diagnostic]
    yield from (found for found in problems if symptom in (None, found.kind))


def _statement_count(state: State) -> int:
    """The most statements that its kernels can run at the example sizes, or 0 if it cannot be lowered."""
    try:
        return most_statements(_lowered(state).program) if state.outputs else 0
    except Error:
        return 0


def _lowered(state: State) -> Lowered:
    return lower_binding(state, example_binding(state))[1]


def _judged(history: History, symptom: Callable[[History], object], budget: float) -> object:
    """The function may depend on the sizes, so it gets smaller ones only if it runs out of memory."""
    try:
        return symptom(history)
    except Error as error:
        if error.diagnostic.kind != Kind.OUT_OF_MEMORY or (small := _within(history, budget)) is history:
            raise
        return small is not None and symptom(small)


def _within(history: History, budget: float) -> History | None:
    """This history, or one with smaller sizes, whose kernels run at most `budget` statements."""
    if _statement_count(history.state) <= budget:
        return history
    with suppress(Error):
        for elements in _SMALLER_SIZES:
            small = shrunk(history, elements)
            if _statement_count(small.state) <= budget and not _lowered(small.state).problems:
                return small
    message = (
        f"The schedule after {history.current.summary} was not run, because it recomputes too much, even at "
        "the smallest sizes that its split factors allow."
    )
    warnings.warn(message, stacklevel=1)
    return None
