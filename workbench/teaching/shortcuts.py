"""Steps that would meet most goals and teach nothing. An exercise bars each unless it allows it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from workbench.api.fusion import Fusion


@dataclass(frozen=True, slots=True)
class Rule:
    """`is_broken` takes the learner's fusion and the starting point."""

    text: str
    is_broken: Callable[[Fusion, Fusion], bool]


def _automatic_steps(fusion: Fusion) -> int:
    """Those that led here, so a look at the automatic schedule is free once it is undone."""
    return sum(bool(node.reason) for node in fusion._history.path())


def _changes_layout(fusion: Fusion, start: Fusion) -> bool:
    def orders(of: Fusion) -> list[list[int]]:
        tensors = of.describe()["tensors"]
        return [tensors[output.name]["allocation"] for output in of.outputs]

    return any(
        sorted(own) == sorted(first) and own != first
        for own, first in zip(orders(fusion), orders(start), strict=False)
    )


SHORTCUTS = {
    "auto_schedule": Rule(
        "a schedule of your own, not auto_schedule's",
        lambda fusion, start: _automatic_steps(fusion) > _automatic_steps(start),
    ),
    "compute_inline": Rule(
        "every tensor kept, with no compute_inline",
        lambda fusion, start: len(fusion._state.gone) > len(start._state.gone),
    ),
    "set_allocation_order": Rule("the outputs laid out in memory as at the start", _changes_layout),
}
