"""The part of `Fusion` that says how a text was read, and finds a smaller case of a fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from workbench.fusion.exporting import Exporting
from workbench.fusion.inspecting import Inspecting
from workbench.fusion.running import Running
from workbench.ir.diagnostics import Diagnostic, Error, plural, refusal
from workbench.ir.history import Assumption, Choice, History, Node
from workbench.schedule.arguments import format_shape, integer
from workbench.schedule.define import SetSizes

if TYPE_CHECKING:
    from workbench.fusion.fusion import Fusion

Symptom = str | Callable[[Any], object] | None
_FORMS = {"cpp": "cpp", "dump": "cpp", "fd": "nvfuser_direct"}
_MOST_LISTED = 10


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
        from workbench.repro.reducing.shrinking import shrunk

        small = shrunk(self._history, integer(elements, "The number of elements"))
        if small is self._history:
            return self._with(small.copy())
        if source := self._history.source:
            small.source = replace(source, assumptions=(*source.assumptions, *_changes(self._history, small)))
        return self._with(small)

    def bisect(self, symptom: Symptom = None, *, lasting: bool = False) -> Culprit | None:
        """The first step, on the way to the present one, at which a check fails. None if there is none.

        `symptom` is a kind of diagnostic, by default that of the present problem, or a function that
        says whether a fusion is bad. With `lasting`, a fault that a later step mends does not count.
        """
        nodes = [node for node in self._history.path() if node.state.outputs]
        present = self._problem(symptom) if nodes else None
        sought = symptom or (present.kind if present else None)

        def problem_at(node: Node) -> Diagnostic | None:
            return self._at(node)._problem(sought)

        if lasting:
            failing = list(takewhile(problem_at, reversed(nodes)))
            nodes = failing[-1:]
        found = ((node, problem) for node in nodes if (problem := problem_at(node)))
        return next((Culprit(node.id, node.line, node.summary, problem) for node, problem in found), None)

    def minimize(self, symptom: Symptom = None, *, form: str | None = None, seconds: float = 60) -> Minimized:
        """Drop ops, steps and sizes while the `symptom` remains, as for `bisect`. This fusion is unchanged.

        `form` is that of `export`: by default the pasted text's, where nvFuser can express the result.
        """
        from workbench.repro.reducing.dropping import Minimizer

        if isinstance(seconds, bool) or not isinstance(seconds, Real):
            raise refusal("bad-argument", f"seconds must be a number, not {seconds!r}.")
        if form is not None:
            self.export(form)
        if (problem := self._problem(symptom)) is None:
            found = "no such problem" if symptom else "no problem"
            message = f"There is nothing to minimize: check() finds {found}. Name a symptom that it has."
            raise refusal("nothing-to-minimize", message)
        sought = symptom or problem.kind
        minimizer = Minimizer(self._history, lambda history: self._with(history)._shows(sought), seconds)
        minimizer.run()
        small: Any = self._with(minimizer.history.copy())
        source = self._history.source
        try:
            code = small.export(form or _FORMS.get(source.dialect if source else "", "python"))
        except Error:
            code = small.export(form or "python")
        return Minimized(small, small._problem(sought) or problem, code, minimizer.is_complete)

    def _problem(self, symptom: Symptom) -> Diagnostic | None:
        if callable(symptom):
            return Diagnostic("symptom", "The function finds this bad.") if symptom(self) else None
        if symptom is not None and not isinstance(symptom, str):
            raise refusal(
                "bad-argument", f"A symptom is a kind of diagnostic or a function, not {symptom!r}."
            )
        if symptom and (seen := [found for found in self.diagnostics() if found.kind == symptom]):
            return seen[0]
        try:
            problems = self.check().problems
        except Error as error:
            if error.diagnostic.kind in ("out-of-memory", "no-outputs", "cancelled"):
                raise
            problems = [error.diagnostic]
        return next((found for found in problems if symptom in (None, found.kind)), None)

    def _shows(self, symptom: Symptom) -> bool:
        """A fusion that has lost its outputs, or a tensor that the function asks for, shows nothing."""
        try:
            return bool(self._state.outputs) and self._problem(symptom) is not None
        except Error as error:
            if error.diagnostic.kind == "cancelled":
                raise
            return False

    def _at(self, node: Node) -> Self:
        """With the present sizes, since a text often gives them after its schedule."""
        history = self._history.copy()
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
