"""Narrows a fault down: to the step that brings it in, or to a small program that still has it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile
from numbers import Real

from workbench.diagnostics import Diagnostic, Error, Kind, refusal, shown
from workbench.ir.history import Assumption, History, Node, Source
from workbench.ops.arguments import format_shape
from workbench.reduce.minimize import Minimizer
from workbench.reduce.shrink import shrunk
from workbench.reduce.symptoms import Symptom, find_problems, signature, statement_count
from workbench.schedule.primitives.define import SetSizes

# A step on the way, such as one that parallelizes a tensor whose producers are not yet inlined, can make
# every thread compute whole tensors. If it has this many statements beyond four times the present step's, it
# is run at smaller sizes.
_MOST_EXTRA_STATEMENTS = 10**8


@dataclass(frozen=True, slots=True)
class Culprit:
    """The step at which a fault appears. `goto` takes `step`; `line` is that of the pasted text."""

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
    present = next(find_problems(_at(history, nodes[-1]), symptom), None)
    sought = symptom or (present.kind if present else None)
    budget = 4 * statement_count(history.state) + _MOST_EXTRA_STATEMENTS

    def problem_at(node: Node) -> Diagnostic | None:
        return present if node is nodes[-1] else next(find_problems(_at(history, node), sought, budget), None)

    if lasting:
        failing = list(takewhile(problem_at, reversed(nodes)))
        nodes = failing[-1:]
    found = ((node, problem) for node in nodes if (problem := problem_at(node)))
    return next((Culprit(node.id, node.line, node.summary, problem) for node, problem in found), None)


def minimize(
    history: History, symptom: Symptom[History], seconds: float
) -> tuple[History, Diagnostic, bool] | None:
    """A smaller history with the same fault, its problem, and whether the search ended within `seconds`.

    The result is None if the history does not have the symptom to begin with.
    """
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number, not {shown(seconds)}.")
    whole = _at(history, history.current)
    if (problem := next(find_problems(whole, symptom), None)) is None:
        return None
    sought, fault = symptom or problem.kind, signature(history.state, problem)

    def same_fault(edited: History) -> Diagnostic | None:
        """A fusion that has lost its outputs, or a tensor that the function asks for, has no fault."""
        try:
            problems = find_problems(edited, sought) if edited.state.outputs else ()
            return next((found for found in problems if signature(edited.state, found) == fault), None)
        except Error as error:
            if error.diagnostic.kind == Kind.CANCELLED:
                raise
            return None

    minimizer = Minimizer(whole, lambda edited: same_fault(edited) is not None, seconds)
    minimizer.run()
    small, source = minimizer.history.copy(), history.source
    problem = same_fault(small) or problem
    if source and source.stopped:  # the result is a part of what was read, and says so too
        small.source = Source(source.text, source.dialect, source.stopped)
    return small, problem, minimizer.is_complete


def shrunk_copy(history: History, elements: int) -> History:
    """A history of its own with smaller sizes. That of a pasted text lists them among its assumptions."""
    small = shrunk(history, elements)
    if small is history:
        return history.copy()
    if source := history.source:
        # An assertion that held may depend on the sizes.
        assertions = tuple(replace(a, holds=None) if a.holds else a for a in source.assertions)
        assumptions = (*source.assumptions, *_changes(history, small))
        small.source = replace(source, assertions=assertions, assumptions=assumptions)
    return small


def _changes(before: History, after: History) -> list[Assumption]:
    sizes = {name: size for name, size in after.state.sizes.items() if before.state.sizes.get(name) != size}
    changes = [f"{name} is {size}" for name, size in sizes.items()]
    for was, now in zip(before.state, after.state, strict=True):
        if was.is_input and was.shape != now.shape:
            changes.append(f"{now.name} is {format_shape(now)}")
    return [Assumption(1, "the sizes", f"They are shrunk: {', '.join(changes) or 'see the shapes'}.")]


def _at(history: History, node: Node) -> History:
    """A copy that stands at `node`, with the present sizes, since a text often gives them after its schedule.

    The steps up to `node` are asked about for their own sake, so a stop after them is no fault of theirs.
    """
    copy = history.copy()
    copy.source = copy.source and replace(copy.source, stopped=None)
    copy.goto(copy.nodes[node.id])
    if node.state.sizes != history.state.sizes:
        copy.apply(SetSizes(tuple(history.state.sizes.items())))
    return copy
