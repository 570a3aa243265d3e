"""Steps with their reasons, taken aside from the history so that they can be thrown away."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all

_NAMES_SHOWN = 4


@dataclass(frozen=True, slots=True)
class Entry:
    """All that the history needs of a step; see `Node`."""

    step: Step
    primitives: tuple[Step, ...]
    state: State
    reason: str | None = None
    line: int | None = None
    twins: tuple[tuple[TensorId, int, TensorId], ...] = ()


class Draft:
    def __init__(self, state: State, entries: Iterable[Entry] = ()) -> None:
        self.state = state
        self.entries = list(entries)

    def do(self, step: Step, reason: str, seen: State | None = None) -> None:
        """A policy decides on the state, or the part that is `seen`. With nothing to do it is left out."""
        if primitives := step.primitives(seen or self.state):
            self.state = apply_all(self.state, primitives)
            self.entries.append(Entry(step, primitives, self.state, reason))

    def make(self, step: Step, reason: str) -> TensorId:
        """Take a step that returns a tensor."""
        self.do(step, reason)
        return self.state.results[0]

    def copy(self) -> Draft:
        return Draft(self.state, self.entries)


def listed(names: Iterable[str]) -> str:
    """A few names, for a sentence."""
    *first, last = names
    if len(first) >= _NAMES_SHOWN:
        first, last = first[: _NAMES_SHOWN - 1], f"{len(first) - _NAMES_SHOWN + 2} more"
    return f"{', '.join(first)} and {last}" if first else last
