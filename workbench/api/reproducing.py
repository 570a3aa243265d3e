"""The part of `Fusion` that says how a text was read, and finds a smaller case of a fault."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from workbench.api.exporting import Exporting
from workbench.api.inspecting import Inspecting
from workbench.api.running import Running
from workbench.api.stopping import warn_if_stopped
from workbench.api.symptoms import RUNNING_KINDS, Symptom, check_symptom, signature
from workbench.diagnostics import Diagnostic, Error, Kind, plural, refusal, shown
from workbench.ir.history import Assumption, Choice, History, Node, Source
from workbench.ops.arguments import format_shape, integer
from workbench.schedule.primitives.define import SetSizes

if TYPE_CHECKING:
    from workbench.api.fusion import Fusion

_FORMS = {"cpp": "cpp", "dump": "cpp", "fd": "nvfuser_direct"}
_MOST_LISTED = 10
# A step on the way, such as one that parallelizes a tensor whose producers are not yet inlined, can make
# every thread compute whole tensors. If it has this many statements beyond four times the present step's, it
# is run at smaller sizes.
_MOST_EXTRA_STATEMENTS = 10**8
_SMALLER_SIZES = (1 << 14, 1 << 11, 1 << 8, 1 << 5)  # elements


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


@dataclass(frozen=True, slots=True)
class Minimized:
    """`is_complete` is false if time ran out while there was still something to try."""

    fusion: Fusion
    problem: Diagnostic
    reproducer: str
    is_complete: bool

    def __repr__(self) -> str:
        return self.reproducer


class Reproducing(Exporting, Inspecting, Running):
    @property
    def programs(self) -> list[Choice]:
        """Every program in the pasted text, with the `pick` that reads it."""
        return list(source.programs) if (source := self._history.source) else []

    @property
    def assumptions(self) -> list[Assumption]:
        """What the pasted text left open, and what was taken for it."""
        return list(source.assumptions) if (source := self._history.source) else []

    def shrink(self, elements: int = 1 << 20) -> Self:
        """A copy in which no tensor has more `elements`. Sizes keep their ratios, and what divides them."""
        from workbench.reduce.shrink import shrunk

        small = shrunk(self._history, integer(elements, "The number of elements"))
        if small is self._history:
            return self._with(small.copy())
        if source := self._history.source:
            # An assertion that held may depend on the sizes.
            assertions = tuple(replace(a, holds=None) if a.holds else a for a in source.assertions)
            assumptions = (*source.assumptions, *_changes(self._history, small))
            small.source = replace(source, assertions=assertions, assumptions=assumptions)
        return self._with(small)

    def bisect(self, symptom: Symptom = None, *, lasting: bool = False) -> Culprit | None:
        """The first step, on the way to the present one, at which a check fails. None if there is none.

        `symptom` is a kind of diagnostic, by default that of the present problem, or a function that
        says whether a fusion is bad. With `lasting`, a fault that a later step mends does not count.
        """
        check_symptom(symptom)
        warn_if_stopped(self)
        nodes = [node for node in self._history.path() if node.state.outputs]
        if not nodes:
            return None
        present = next(self._at(nodes[-1])._problems(symptom), None)
        sought = symptom or (present.kind if present else None)
        affordable = 4 * self._statements() + _MOST_EXTRA_STATEMENTS

        def problem_at(node: Node) -> Diagnostic | None:
            return present if node is nodes[-1] else next(self._at(node)._problems(sought, affordable), None)

        if lasting:
            failing = list(takewhile(problem_at, reversed(nodes)))
            nodes = failing[-1:]
        found = ((node, problem) for node in nodes if (problem := problem_at(node)))
        return next((Culprit(node.id, node.line, node.summary, problem) for node, problem in found), None)

    def minimize(self, symptom: Symptom = None, *, form: str | None = None, seconds: float = 60) -> Minimized:
        """Drop ops, steps and sizes while the `symptom` remains, as for `bisect`. This fusion is unchanged.

        A kind of problem must keep blaming the same ops and the same parallel type.
        `form` is that of `export`: by default the pasted text's, where nvFuser can express the result.
        """
        from workbench.reduce.minimize import Minimizer

        if isinstance(seconds, bool) or not isinstance(seconds, Real):
            raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number, not {shown(seconds)}.")
        check_symptom(symptom)
        whole = self._at(self._history.current)
        if form is not None:
            whole.export(form)
        if (problem := next(whole._problems(symptom), None)) is None:
            warn_if_stopped(self)
            found = "no such problem" if symptom else "no problem"
            message = f"There is nothing to minimize: check() finds {found}. Name a symptom that it has."
            raise refusal(Kind.NOTHING_TO_MINIMIZE, message)
        sought, fault = symptom or problem.kind, signature(self._state, problem)

        def has_fault(history: History) -> bool:
            return self._with(history)._same_fault(sought, fault) is not None

        minimizer = Minimizer(whole._history, has_fault, seconds)
        minimizer.run()
        small: Any = self._with(minimizer.history.copy())
        problem = small._same_fault(sought, fault) or problem
        source = self._history.source
        if source and source.stopped:  # the result is a part of what was read, and says so too
            small._history.source = Source(source.text, source.dialect, source.stopped)
        try:
            code = small.export(form or _FORMS.get(source.dialect if source else "", "python"))
        except Error:
            code = small.export(form or "python")
        return Minimized(small, problem, code, minimizer.is_complete)

    def _problems(self, symptom: Symptom, affordable: float = math.inf) -> Iterator[Diagnostic]:
        """Those that are the symptom. A kernel of more than `affordable` statements is not run as it is."""
        if callable(symptom):
            if self._is_bad(symptom, affordable):
                yield Diagnostic(Kind.SYMPTOM, "The function finds this bad.")
            return
        yield from (found for found in self.diagnostics() if found.kind == symptom) if symptom else ()
        self._require_outputs("run")
        try:
            problems = list(self._lowered(()).problems)
            if not problems and symptom in (None, *RUNNING_KINDS):
                runnable = self._runnable(affordable)
                problems = runnable.check().problems if runnable else []
        except Error as error:
            if error.diagnostic.kind in (Kind.OUT_OF_MEMORY, Kind.CANCELLED):
                raise
            problems = [error.diagnostic]
        yield from (found for found in problems if symptom in (None, found.kind))

    def _is_bad(self, symptom: Callable[[Any], object], affordable: float) -> bool:
        """The function may depend on the sizes, so it gets smaller ones only if it runs out of memory."""
        try:
            return bool(symptom(self))
        except Error as error:
            if error.diagnostic.kind != Kind.OUT_OF_MEMORY or (small := self._runnable(affordable)) is self:
                raise
            return small is not None and bool(symptom(small))

    def _statements(self) -> int:
        from workbench.lower.work_estimate import most_statements

        try:
            return most_statements(self._lowered(()).program)
        except Error:
            return 0

    def _runnable(self, affordable: float) -> Self | None:
        """This fusion, or a copy with smaller sizes, whose kernel runs at most `affordable` statements."""
        if self._statements() <= affordable:
            return self
        with suppress(Error):
            for small in map(self.shrink, _SMALLER_SIZES):
                if small._statements() <= affordable and not small._lowered(()).problems:
                    return small
        message = (
            f"The step {self._history.current.summary} is not run: it repeats too much work, even at the "
            "smallest sizes that its splits allow."
        )
        warnings.warn(message, stacklevel=1)
        return None

    def _same_fault(self, symptom: Symptom, fault: tuple[object, ...]) -> Diagnostic | None:
        """A fusion that has lost its outputs, or a tensor that the function asks for, has no fault."""
        try:
            problems = self._problems(symptom) if self._state.outputs else ()
            return next((found for found in problems if signature(self._state, found) == fault), None)
        except Error as error:
            if error.diagnostic.kind == Kind.CANCELLED:
                raise
            return None

    def _at(self, node: Node) -> Self:
        """With the present sizes, since a text often gives them after its schedule.

        The steps up to `node` are asked about for their own sake, so a stop after them is no fault of theirs.
        """
        history = self._history.copy()
        history.source = history.source and replace(history.source, stopped=None)
        history.goto(history.nodes[node.id])
        if node.state.sizes != self._state.sizes:
            history.apply(SetSizes(tuple(self._state.sizes.items())))
        return self._with(history)

    def _with(self, history: History) -> Self:
        other = type(self)()
        other._history = history
        return other

    def _about_the_paste(self) -> list[str]:
        lines = [f"Assumed for {a.text} (line {a.line}): {a.reason}" for a in self.assumptions[:_MOST_LISTED]]
        lines += ["… and more in .assumptions"] * (len(self.assumptions) > _MOST_LISTED)
        if len(self.programs) > 1:
            lines.append(f"The text has {plural(len(self.programs), 'program')}:")
            for choice in self.programs[:_MOST_LISTED]:
                mark = " (this one)" * choice.is_picked
                lines.append(f"  pick={choice.pick}: {choice.title} on line {choice.line}{mark}")
        return lines


def _changes(before: History, after: History) -> list[Assumption]:
    sizes = {name: size for name, size in after.state.sizes.items() if before.state.sizes.get(name) != size}
    changes = [f"{name} is {size}" for name, size in sizes.items()]
    for was, now in zip(before.state, after.state, strict=True):
        if was.is_input and was.shape != now.shape:
            changes.append(f"{now.name} is {format_shape(now)}")
    return [Assumption(1, "the sizes", f"They are shrunk: {', '.join(changes) or 'see the shapes'}.")]
