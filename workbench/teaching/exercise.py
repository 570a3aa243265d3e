"""An exercise: a starting point, goals, hints and a worked solution."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np

from workbench.api.fusion import Fusion
from workbench.diagnostics import Error, Kind, refusal
from workbench.teaching.attempt import Attempt, Goal
from workbench.teaching.shortcuts import SHORTCUTS
from workbench.teaching.verdict import Mark, Verdict, framed

_RIGHT_VALUES = "right values"


class Exercise:
    """Any schedule passes that computes what the starting point does and meets the goals.

    `start` builds the fusion, and `solution` takes one and schedules it. `inputs` gives the arrays to judge
    on, which by default are the starting point's examples. Where the learner is to change what is
    computed, `expected` takes those arrays and gives the right output, or a tuple of them. `allowed` names
    the shortcuts that may be taken.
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
        self._rules = tuple(rule for name, rule in SHORTCUTS.items() if name not in allowed)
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
        if not isinstance(fusion, Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"check needs the fusion that start() gave, not {fusion!r:.60}.")
        model = self.start()
        attempt = Attempt(fusion, _several(self._inputs()) if self._inputs else model.example_inputs())
        if fault := _fault(attempt) or self._wrong(attempt, model):
            marks = [Mark(_RIGHT_VALUES, False, fault), *(Mark(goal.text, None) for goal in self._goals)]
        else:
            marks = [Mark(_RIGHT_VALUES, True), *(_mark(goal, attempt) for goal in self._goals)]
        marks += [Mark(rule.text, False) for rule in self._rules if rule.is_broken(fusion, model)]
        return Verdict(self.title, tuple(marks))

    def _wrong(self, attempt: Attempt, model: Fusion) -> str | None:
        if self._expected:
            return _unlike(attempt.report.outputs, self._expected(*attempt.inputs))
        return _unlike_the_start(attempt, model)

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
        return framed("<br>".join(parts), "#3b82c4")


def _several(arrays: Any) -> Sequence[Any]:
    """A teacher may give one array bare, and several as a tuple or as a list like that of `f.run`."""
    is_list_of_arrays = isinstance(arrays, list) and (
        not arrays or any(isinstance(x, np.ndarray) for x in arrays)
    )
    return arrays if isinstance(arrays, tuple) or is_list_of_arrays else [arrays]


def _fault(attempt: Attempt) -> str | None:
    try:
        return None if attempt.report.ok else attempt.report.summary
    except Error as error:
        return error.diagnostic.message


def _unlike(outputs: Sequence[Any], expected: Any) -> str | None:
    wanted = [np.asarray(array) for array in _several(expected)]
    if (shapes := [output.shape for output in outputs]) != (right := [array.shape for array in wanted]):
        return f"the shapes of its outputs are {shapes}, and should be {right}."
    for output, array in zip(outputs, wanted, strict=True):
        if len(off := np.argwhere(~np.isclose(output, array, rtol=1e-4, atol=1e-5, equal_nan=True))):
            at = tuple(off[0].tolist())
            return f"at {list(at)} it gives {float(output[at]):.6g}, and should give {float(array[at]):.6g}."
    return None


def _unlike_the_start(attempt: Attempt, model: Fusion) -> str | None:
    """The values are held against the starting point's ops, so that changing the question is no answer."""
    from workbench.backends.check import wrong_values

    call, outputs = model._call(attempt.inputs), attempt.report.outputs
    wanted = [(call.binding.shape(call.state[x]), call.state[x].dtype.numpy) for x in call.state.outputs]
    if [(output.shape, output.dtype) for output in outputs] != wanted:
        return "its outputs are not those of the starting point. Schedule the fusion that start() gives."
    if wrong_values(call, outputs, "the CPU"):
        return "it computes something other than the starting point does."
    return None


def _mark(goal: Goal, attempt: Attempt) -> Mark:
    try:
        return Mark(goal.text, *goal.judge(attempt))
    except Error as error:
        return Mark(goal.text, False, error.diagnostic.message)
