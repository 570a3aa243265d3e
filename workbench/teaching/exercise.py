"""An exercise: a starting point, goals, hints and a worked solution; and its verdict on an attempt."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from workbench.api.fusion import Fusion
from workbench.api.tensor import Tensor
from workbench.arith.expr import Number
from workbench.diagnostics import Error, Kind, listed, refusal
from workbench.ir.history import Node
from workbench.teaching.goals import Goal
from workbench.teaching.mistakes import Mistake, common_mistake
from workbench.teaching.sizes import candidate_sizes, open_sizes

if TYPE_CHECKING:
    from workbench.teaching.attempt import Attempt

_CORRECT = "correct values"
# The title of the exercise that started a fusion, by the root of its history, which its copies share.
_STARTED: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


class Exercise:
    """A task that checks itself. A schedule passes if its values are correct and it meets the goals.

    `start` builds the starting fusion, and `solution` takes such a fusion and schedules it. `hints` are
    printed one at a time on request, while the hint of one of the `mistakes` is given by `check` itself.
    `inputs` returns the arrays to judge on; by default they are random. If the learner is to change what
    is computed, `expected` takes those arrays and returns the correct output, or a tuple of outputs.
    `allowed` names the shortcuts, such as "auto_schedule", that the learner may take.

    >>> def start():
    ...     f = wb.Fusion()
    ...     f.output(wb.neg(f.input("x", [8]), name="y"))
    ...     return f
    >>> pairs = wb.Exercise(
    ...     "Pairs", "Split `y`.", start=start, goals=[wb.goals.loops("y", [4, 2])],
    ...     solution=lambda f: f["y"].split(0, 2),
    ... )
    >>> pairs.check(pairs.start())
    Pairs: not yet
      ✓ correct values
      ✗ the loops of y are [4, 2]: they are [8]
    >>> pairs.check(pairs.solved()).passed
    True
    """

    def __init__(
        self,
        title: str,
        task: str,
        *,
        start: Callable[[], Fusion],
        goals: Sequence[Goal] = (),
        hints: Sequence[str] = (),
        mistakes: Sequence[Mistake] = (),
        solution: Callable[[Fusion], object],
        inputs: Callable[[], Sequence[Any]] | None = None,
        expected: Callable[..., Any] | None = None,
        allowed: Sequence[str] = (),
    ) -> None:
        optional = [given for given in (inputs, expected) if given is not None]
        if not all(map(callable, [start, solution, *optional])):
            message = f"The start, solution, inputs and expected of {title!r} must be functions."
            raise refusal(Kind.BAD_ARGUMENT, f"{message} Pass each one without calling it.")
        if not isinstance(allowed, list | tuple) or not all(name in list(SHORTCUTS) for name in allowed):
            message = f"The allowed shortcuts of {title!r} must be a list of some of {', '.join(SHORTCUTS)}."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(goals, Sequence) or not all(isinstance(goal, Goal) for goal in goals):
            message = f"The goals of {title!r} must be a list such as [wb.goals.one_loop_nest()]."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(hints, Sequence):
            raise refusal(Kind.BAD_ARGUMENT, f"The hints of {title!r} must be a list of sentences.")
        if not isinstance(mistakes, Sequence) or not all(isinstance(x, Mistake) for x in mistakes):
            message = f"The mistakes of {title!r} must be a list such as [wb.Mistake(hint, test)]."
            raise refusal(Kind.BAD_ARGUMENT, message)
        self.title, self.task = str(title), inspect.cleandoc(str(task))
        self._start, self._solution, self._inputs = start, solution, inputs
        self._goals, self._mistakes, self._expected = tuple(goals), tuple(mistakes), expected
        self._barred = tuple(shortcut for name, shortcut in SHORTCUTS.items() if name not in allowed)
        self._hints = (hints,) if isinstance(hints, str) else tuple(map(str, hints))
        self._hints_given = 0

    def start(self) -> Fusion:
        """A fresh fusion to work on."""
        if not isinstance(fusion := self._start(), Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"The start of {self.title!r} must return its fusion.")
        _STARTED[fusion._history.nodes[0]] = self.title
        return fusion

    def solved(self) -> Fusion:
        """A fresh fusion with the worked solution's steps, to step through or compare with."""
        self._solution(fusion := self.start())
        return fusion

    def check(self, fusion: Fusion) -> Verdict:
        """Judge a schedule. The verdict says which goals it meets, and is true if it meets all of them.

        If the schedule fails through a mistake that the exercise recognises, the verdict has a hint.
        """
        if not isinstance(fusion, Fusion):
            message = f"check needs the fusion that start() returned, not {fusion!r:.60}."
            raise refusal(Kind.BAD_ARGUMENT, message)
        model, sizes = self.start(), self._sizes
        inputs = self._inputs_at(sizes)
        marks = self._marks(fusion, model, inputs)
        if all(mark.is_met for mark in marks):
            return Verdict(self.title, marks, sizes=sizes)
        if stranger := self._why_foreign(fusion, model):
            return Verdict(self.title, (Mark("this exercise's fusion", False, stranger),))

        def score(other: Fusion) -> int:
            found = marks if other is fusion else self._marks(other, model, inputs)
            return sum(bool(mark.is_met) for mark in found)

        return Verdict(self.title, marks, self._name_mistake(fusion, model, score), sizes)

    def _marks(self, fusion: Fusion, model: Fusion, inputs: Sequence[Any]) -> tuple[Mark, ...]:
        from workbench.teaching.attempt import Attempt  # which loads the compiler

        attempt = Attempt(fusion, inputs)
        marks = self._failed_without_running(attempt) or self._marks_after_running(attempt, model)
        return (*marks, *(Mark(text, False) for text, is_taken in self._barred if is_taken(fusion, model)))

    def _marks_after_running(self, attempt: Attempt, model: Fusion) -> list[Mark]:
        if fault := attempt.fault() or self._difference(attempt, model):
            return [Mark(_CORRECT, False, fault), *(Mark(goal.text, None) for goal in self._goals)]
        return [Mark(_CORRECT, True), *(_mark(goal, attempt) for goal in self._goals)]

    def _failed_without_running(self, attempt: Attempt) -> list[Mark]:
        """The marks of an attempt that is slow to check and misses a goal in any case; otherwise none."""
        if not (why := attempt.why_slow_to_check()):
            return []
        unrun = replace(attempt, may_run=False)
        marks = [Mark(_CORRECT, None, why), *(_mark(goal, unrun) for goal in self._goals)]
        return marks if any(mark.is_met is False for mark in marks) else []

    def _why_foreign(self, fusion: Fusion, model: Fusion) -> str | None:
        """Why a fusion that failed cannot be an attempt at this exercise, if it cannot."""
        advice = "Call this exercise's start(), and schedule the fusion that it returns."
        if _inputs_of(fusion) == _inputs_of(model) or _STARTED.get(fusion._history.nodes[0]) == self.title:
            return None
        if (title := _STARTED.get(fusion._history.nodes[0], self.title)) != self.title:
            return f"you passed the fusion of another exercise, {title!r}. {advice}"
        own, given = (listed(_inputs_of(f) or ["no input"]) for f in (model, fusion))
        return f"this exercise has {own}, but the fusion that you passed has {given}. {advice}"

    def _name_mistake(self, fusion: Fusion, model: Fusion, score: Callable[[Fusion], int]) -> str | None:
        if (title := _STARTED.get(fusion._history.nodes[0], self.title)) != self.title:
            return f"This fusion was started by another exercise, {title!r}. Call this exercise's start()."
        if _code(fusion) == _code(model):
            return None
        own = next((mistake.hint for mistake in self._mistakes if mistake.is_made_in(fusion)), None)
        return own or common_mistake(fusion, model, self._solved, score)

    @cached_property
    def _solved(self) -> Fusion:
        return self.solved()

    @cached_property
    def _sizes(self) -> Mapping[str, Number]:
        """Values for the symbolic sizes: the largest at which the solution passes and the start does not."""
        model = self.start()
        if self._inputs or not open_sizes(model._state):
            return {}

        def passes(fusion: Fusion, sizes: Mapping[str, Number]) -> bool:
            return all(mark.is_met for mark in self._marks(fusion, model, self._inputs_at(sizes)))

        candidates = list(candidate_sizes(model._state))
        sizes = next((sizes for sizes in candidates if passes(self._solved, sizes)), candidates[0])
        if self._goals and passes(model, sizes):
            message = (
                f"The start of {self.title!r} already meets every goal at {_spelled(sizes)}, so the exercise "
                "cannot tell an answer from no answer. Tighten a goal, or choose the sizes with inputs=."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
        return sizes

    def _inputs_at(self, sizes: Mapping[str, Number]) -> Sequence[Any]:
        if self._inputs:
            return _several(self._inputs())
        sized = self.start().copy()
        if sizes:
            sized.set_sizes(sizes)
        return sized.example_inputs()

    def _difference(self, attempt: Attempt, model: Fusion) -> str | None:
        if self._expected:
            return attempt.difference_from(_several(self._expected(*attempt.inputs)))
        return attempt.difference_from_start(model)

    def hint(self) -> None:
        """Print the hints so far, and one more."""
        self._hints_given += 1
        for number, hint in enumerate(self._hints[: self._hints_given], 1):
            print(f"Hint {number} of {len(self._hints)}: {hint}")
        if self._hints_given > len(self._hints):
            print("There are no more hints. Call solution() to see a worked solution.")

    def solution(self) -> None:
        """Print the worked solution: its source, or else the steps that it takes."""
        try:
            print(textwrap.dedent(inspect.getsource(self._solution)).rstrip())
        except (OSError, TypeError):
            print("\n".join(self.solved().history().code[self.start().step + 1 :]))

    @property
    def _asked(self) -> str:
        return f"Goals: {'; '.join([_CORRECT, *(goal.text for goal in self._goals)])}."

    def __repr__(self) -> str:
        return f"{self.title}\n{self.task}\n{self._asked}"

    def _repr_html_(self) -> str:
        task = re.sub("`([^`]+)`", r"<code>\1</code>", escape(self.task))
        parts = (f"<b>{escape(self.title)}</b>", task, f"<i>{escape(self._asked)}</i>")
        return _framed("<br>".join(parts), "#3b82c4")


def _several(arrays: Any) -> Sequence[Any]:
    """A teacher may give one array bare, and several as a tuple or as a list like that of `f.run`."""
    is_list = isinstance(arrays, list) and (not arrays or any(isinstance(x, np.ndarray) for x in arrays))
    return arrays if isinstance(arrays, tuple) or is_list else [arrays]


def _inputs_of(fusion: Fusion) -> list[str]:
    """Each input with its type and shape, such as "x (float32[4, 6])"."""
    return [
        f"{x.name} ({x.dtype}[{', '.join(map(str, x.shape))}])" if isinstance(x, Tensor) else str(x)
        for x in fusion.inputs
    ]


def _code(fusion: Fusion) -> list[str]:
    return [node.summary for node in fusion._history.path()]


def _spelled(sizes: Mapping[str, Number]) -> str:
    return listed(f"{name} = {value:,}" for name, value in sizes.items())


def _mark(goal: Goal, attempt: Attempt) -> Mark:
    from workbench.teaching.attempt import NotRunError

    try:
        return Mark(goal.text, *goal.judge(attempt))
    except NotRunError:
        return Mark(goal.text, None)
    except Error as error:
        return Mark(goal.text, False, error.diagnostic.message)


@dataclass(frozen=True, slots=True)
class Mark:
    """One line of a verdict. `is_met` is None if the goal was not judged."""

    goal: str
    is_met: bool | None
    found: str = ""

    def __str__(self) -> str:
        sign = {True: "✓", False: "✗", None: "·"}[self.is_met]
        return f"{sign} {self.goal}" + (f": {self.found}" if self.found else "")


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """The result of a check, with a mark for each goal. It is true if all the goals are met.

    `hint` names the mistake, if the exercise recognised one. `sizes` has the values that symbolic sizes got.
    """

    title: str
    marks: tuple[Mark, ...]
    hint: str | None = None
    sizes: Mapping[str, Number] = field(default_factory=dict, hash=False)

    @property
    def passed(self) -> bool:
        return all(mark.is_met for mark in self.marks)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def _headline(self) -> str:
        where = f" (checked at {_spelled(self.sizes)})" if self.sizes else ""
        return f"{self.title}: {'solved' if self.passed else 'not yet'}{where}"

    @property
    def _lines(self) -> list[str]:
        return [*map(str, self.marks), *([f"Hint: {self.hint}"] if self.hint else [])]

    def __repr__(self) -> str:
        return "\n".join([self._headline, *(f"  {line}" for line in self._lines)])

    def _repr_html_(self) -> str:
        colour = "#2e9e55" if self.passed else "#d9822b"
        lines = "".join(f"<br>{escape(line)}" for line in self._lines)
        return _framed(f"<b>{escape(self._headline)}</b>{lines}", colour)


def _framed(html: str, colour: str) -> str:
    # The class keeps MathJax from reading dollar signs in a user's text.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="border-left: 4px solid {colour}; padding: 4px 12px; line-height: 1.5">{html}</div>'
    )


def _uses_auto_schedule(fusion: Fusion, start: Fusion) -> bool:
    """Only the steps that led here count, so a look at the automatic schedule is free once it is undone."""
    own, given = (sum(bool(node.reason) for node in f._history.path()) for f in (fusion, start))
    return own > given


def _drops_tensors(fusion: Fusion, start: Fusion) -> bool:
    return len(fusion._state.gone) > len(start._state.gone)


def _changes_layout(fusion: Fusion, start: Fusion) -> bool:
    orders = ([tensor._ir.memory_order for tensor in f.outputs] for f in (fusion, start))
    return any(len(own) == len(first) and own != first for own, first in zip(*orders, strict=False))


# These steps would meet most goals and teach nothing. An exercise bars each unless it allows it.
SHORTCUTS = {
    "auto_schedule": ("the schedule is your own (auto_schedule is not allowed here)", _uses_auto_schedule),
    "compute_inline": ("every tensor is kept (compute_inline is not allowed here)", _drops_tensors),
    "set_allocation_order": (
        "the outputs keep the memory layout that they had at the start",
        _changes_layout,
    ),
}
