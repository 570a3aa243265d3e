"""An exercise: a starting point, goals, hints and a worked solution; and its verdict on an attempt."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.api.fusion import Fusion
from workbench.diagnostics import Error, Kind, refusal
from workbench.teaching.goals import Goal

if TYPE_CHECKING:
    from workbench.teaching.attempt import Attempt

_RIGHT_VALUES = "right values"


class Exercise:
    """Any schedule passes that computes what the starting point does and meets the goals.

    `start` builds the fusion, and `solution` takes one and schedules it. `inputs` gives the arrays to judge
    on, which by default are the starting point's examples. Where the learner is to change what is
    computed, `expected` takes those arrays and gives the right output, or a tuple of them. `allowed` names
    the shortcuts that may be taken.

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
      ✓ right values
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
        solution: Callable[[Fusion], object],
        inputs: Callable[[], Sequence[Any]] | None = None,
        expected: Callable[..., Any] | None = None,
        allowed: Sequence[str] = (),
    ) -> None:
        optional = [given for given in (inputs, expected) if given is not None]
        if not all(map(callable, [start, solution, *optional])):
            message = f"The start, solution, inputs and expected of {title!r} must be functions."
            raise refusal(Kind.BAD_ARGUMENT, f"{message} Leave out the call.")
        if not isinstance(allowed, list | tuple) or not all(name in list(SHORTCUTS) for name in allowed):
            message = f"What {title!r} allows must be a list of some of {', '.join(SHORTCUTS)}."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(goals, Sequence) or not all(isinstance(goal, Goal) for goal in goals):
            message = f"The goals of {title!r} must be a list such as [wb.goals.one_loop_nest()]."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(hints, Sequence):
            raise refusal(Kind.BAD_ARGUMENT, f"The hints of {title!r} must be a list of sentences.")
        self.title, self.task = str(title), inspect.cleandoc(str(task))
        self._start, self._solution, self._inputs = start, solution, inputs
        self._goals, self._expected = tuple(goals), expected
        self._barred = tuple(shortcut for name, shortcut in SHORTCUTS.items() if name not in allowed)
        self._hints = (hints,) if isinstance(hints, str) else tuple(map(str, hints))
        self._hints_given = 0

    def start(self) -> Fusion:
        """A fresh fusion to work on."""
        if not isinstance(fusion := self._start(), Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"The start of {self.title!r} must return its fusion.")
        return fusion

    def solved(self) -> Fusion:
        """A fresh fusion with the worked solution's steps, to step through or compare with."""
        self._solution(fusion := self.start())
        return fusion

    def check(self, fusion: Fusion) -> Verdict:
        """Judge a schedule. The result says which goals it meets, and is true if it meets all."""
        from workbench.teaching.attempt import Attempt  # which loads the compiler

        if not isinstance(fusion, Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"check needs the fusion that start() gave, not {fusion!r:.60}.")
        model = self.start()
        attempt = Attempt(fusion, _several(self._inputs()) if self._inputs else model.example_inputs())
        if fault := attempt.fault() or self._difference(attempt, model):
            marks = [Mark(_RIGHT_VALUES, False, fault), *(Mark(goal.text, None) for goal in self._goals)]
        else:
            marks = [Mark(_RIGHT_VALUES, True), *(_mark(goal, attempt) for goal in self._goals)]
        marks += [Mark(text, False) for text, is_taken in self._barred if is_taken(fusion, model)]
        return Verdict(self.title, tuple(marks))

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
            print("There are no more hints. solution() shows one way to do it.")

    def solution(self) -> None:
        """Print the worked solution: its source, or else the steps that it takes."""
        try:
            print(textwrap.dedent(inspect.getsource(self._solution)).rstrip())
        except (OSError, TypeError):
            print("\n".join(self.solved().history().code[self.start().step + 1 :]))

    @property
    def _asked(self) -> str:
        return f"Goals: {', '.join([_RIGHT_VALUES, *(goal.text for goal in self._goals)])}."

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


def _mark(goal: Goal, attempt: Attempt) -> Mark:
    try:
        return Mark(goal.text, *goal.judge(attempt))
    except Error as error:
        return Mark(goal.text, False, error.diagnostic.message)


@dataclass(frozen=True, slots=True)
class Mark:
    """One line of a verdict. `is_met` is None for a goal that waits for the values to be right."""

    goal: str
    is_met: bool | None
    found: str = ""

    def __str__(self) -> str:
        sign = {True: "✓", False: "✗", None: "·"}[self.is_met]
        return f"{sign} {self.goal}" + (f": {self.found}" if self.found else "")


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """What an exercise says of an attempt: a mark for each goal. It is true if all are met."""

    title: str
    marks: tuple[Mark, ...]

    @property
    def passed(self) -> bool:
        return all(mark.is_met for mark in self.marks)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def _headline(self) -> str:
        return f"{self.title}: {'solved' if self.passed else 'not yet'}"

    def __repr__(self) -> str:
        return "\n".join([self._headline, *(f"  {mark}" for mark in self.marks)])

    def _repr_html_(self) -> str:
        colour = "#2e9e55" if self.passed else "#d9822b"
        lines = "".join(f"<br>{escape(str(mark))}" for mark in self.marks)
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
    "auto_schedule": ("a schedule of your own, not auto_schedule's", _uses_auto_schedule),
    "compute_inline": ("every tensor kept, with no compute_inline", _drops_tensors),
    "set_allocation_order": ("the outputs laid out in memory as at the start", _changes_layout),
}
