"""A scheduler's parameters, as data that a search can vary."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.nest import Nest

Values = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Knob:
    """Each of `choices`, which ascend, is legal whatever the other knobs are."""

    default: int
    choices: tuple[int, ...]

    def beside(self, value: int) -> list[int]:
        at = self.choices.index(value)
        return [*self.choices[max(at - 1, 0) : at], *self.choices[at + 1 : at + 2]]


def among(wanted: float, choices: Iterable[int]) -> Knob:
    """The default is the least choice that reaches `wanted`, or the greatest."""
    listed = tuple(sorted(set(choices)))
    return Knob(next((choice for choice in listed if choice >= wanted), listed[-1]), listed)


def power_of_two(wanted: float, least: int, most: int) -> Knob:
    return among(wanted, (least << k for k in range(max(most // least, 1).bit_length())))


@dataclass(frozen=True, slots=True)
class Recipe:
    """One scheduler on one target."""

    knobs: Callable[[Kernel], Mapping[str, Knob]]
    schedule: Callable[[Nest, Values], None]
