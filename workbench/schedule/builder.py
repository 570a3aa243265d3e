"""Taking steps aside from the history, where they can be tried and thrown away."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Expansion, Step, Transition


@dataclass
class ScheduleBuilder:
    """Takes steps one after another and keeps them. Policies, autoschedulers, readers and exports use it.

    >>> from workbench.schedule.primitives.loops import MergeAxes, Reorder
    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (4, 6)), name="y"))
    >>> builder = ScheduleBuilder(f._state)
    >>> builder.do(Reorder(y._id, ((0, 1),)))
    >>> trial = builder.fork()
    >>> trial.do(MergeAxes(y._id, 0))
    >>> [taken.summary for taken in trial.transitions]
    ['y.reorder({0: 1})', 'y.merge(0)']
    >>> [taken.summary for taken in builder.transitions]
    ['y.reorder({0: 1})']
    """

    state: State = field(default_factory=State)
    transitions: list[Transition] = field(default_factory=list)

    @property
    def primitives(self) -> Expansion:
        """All that the steps came down to, which is what a policy expands into."""
        steps = Expansion(primitive for taken in self.transitions for primitive in taken.primitives)
        steps.before, steps.after = self.transitions[0].before if self.transitions else self.state, self.state
        return steps

    @property
    def results(self) -> tuple[TensorId, ...]:
        """The tensors that the last step returned."""
        return self.transitions[-1].results

    def do(
        self, step: Step, reason: str | None = None, seen: State | None = None, line: int | None = None
    ) -> None:
        """Take a step. A policy decides on the whole state, or on the part of it that is `seen`.

        An autoscheduler gives a `reason`. Its step is left out if it turns out to have nothing to do.
        """
        primitives = step.primitives(seen or self.state)
        if primitives or reason is None:
            self.append(Transition.through(step, primitives, self.state, line=line, reason=reason))

    def make(self, step: Step, reason: str | None = None) -> TensorId:
        """Take a step that returns a tensor."""
        self.do(step, reason)
        return self.results[0]

    def append(self, *transitions: Transition) -> None:
        """Keep steps that have already been taken, starting from the present state."""
        for taken in transitions:
            self.transitions.append(taken)
            self.state = taken.after

    def fork(self) -> Self:
        """A builder that has taken the same steps, and goes on by itself."""
        return replace(self, transitions=list(self.transitions))


def in_turn(state: State, steps: Iterable[Step]) -> ScheduleBuilder:
    """A builder that has taken these steps, one after another."""
    builder = ScheduleBuilder(state)
    for step in steps:
        builder.do(step)
    return builder


class InOrder(Composite):
    """Several steps, offered and undone as one. A fix that takes more than one call is such a step."""

    kind = "in_order"
    is_internal = True
    steps: tuple[Step, ...]
    title: str | None = None  # shown as a comment in the place of the parts, where they are too many to read

    def expand(self, state: State) -> Sequence[Step]:
        return in_turn(state, self.steps).primitives

    def summary(self, state: State) -> str:
        if self.title is not None:
            return f"# {self.title}"
        return "; ".join(taken.summary for taken in in_turn(state, self.steps).transitions)


def flattened(transitions: Iterable[Transition]) -> Iterator[Transition]:
    """The same transitions, with one for each part of an `InOrder`."""
    for taken in transitions:
        if isinstance(taken.step, InOrder):
            parts = in_turn(taken.before, taken.step.steps).transitions
            notes: dict[str, Any] = {"line": taken.line, "reason": taken.reason, "stage": taken.stage}
            yield from flattened(replace(part, **notes) for part in parts)
        else:
            yield taken
