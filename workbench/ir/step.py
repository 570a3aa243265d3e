"""Steps are data: frozen dataclasses whose fields are all that is saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from workbench.diagnostics import Error
from workbench.ir.state import State

STEP_TYPES: dict[str, type[Step]] = {}


class Step(ABC):
    """A pure function from a state to the next, which raises `Error` to refuse.

    `kind` and the names of the fields are the saved format. A field holds None, a number, a string, an enum,
    an expression, a dataclass from `workbench.ir`, a step, or a tuple of those.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            STEP_TYPES[cls.kind] = cls

    @abstractmethod
    def apply(self, state: State) -> State: ...

    @abstractmethod
    def summary(self, state: State) -> str:
        """The step as a call of the Python API on a fusion `f`, given the state before it."""

    def primitives(self, state: State) -> tuple[Step, ...]:
        return (self,)


class Composite(Step):
    """A policy. The history saves what it expanded into, so a better policy never changes an old file."""

    @abstractmethod
    def expand(self, state: State) -> Sequence[Step]:
        """Primitive steps, in order."""

    def primitives(self, state: State) -> tuple[Step, ...]:
        return tuple(self.expand(state))

    def apply(self, state: State) -> State:
        return apply_all(state, self.expand(state))


def apply_all(state: State, steps: Iterable[Step]) -> State:
    for step in steps:
        state = step.apply(state)
    return state


class Recorder:
    """Applies steps one after another and keeps their primitives: the way to write a composite."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.steps: list[Step] = []

    def do(self, step: Step) -> None:
        primitives = step.primitives(self.state)
        self.state = apply_all(self.state, primitives)
        self.steps.extend(primitives)


def working(state: State, steps: Iterable[Step]) -> list[Step]:
    """Those that are not refused, as a fix must not be."""

    def works(step: Step) -> bool:
        try:
            step.apply(state)
        except Error:
            return False
        return True

    return list(filter(works, steps))
