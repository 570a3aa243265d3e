"""The axes of an input whose transforms a dump does not list."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import combinations, islice

from workbench.arith.expr import ONE, Symbol
from workbench.frontend.nvfuser.dump.inference.unravelling import Unravelled, Unraveller
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, View
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain


class HiddenBroadcasts(Exception):
    """An input has more axes than its loops show. The dump is then read again."""

    def __init__(self, name: str, flags: list[bool]) -> None:
        self.name, self.flags = name, flags


def unravelled(view: View, unraveller: Unraveller) -> Domains:
    """Axes numbered well after the tensor's others came from a split, which is taken to divide."""
    now = unraveller.by_form(view.loop)
    numbers = [axis.id for axis in now.axes if axis.id >= 0]
    early = {number for number in numbers if number <= min(numbers) + len(now.axes)}
    while choices := [earlier for earlier in unraveller.by_numbers(now) if _is_late_split(earlier, early)]:
        now = max(choices, key=lambda earlier: min(earlier.transforms[0].outputs))
    axes = _in_order_of_making(now.axes, view.number == 0)
    return Domains(axes, axes, view.loop, now.transforms)


def with_broadcasts(axes: Axes, flags: Sequence[bool]) -> Axes:
    old = iter(axes)
    return tuple(IterDomain(AxisId(-1), ONE, AxisKind.BROADCAST) if flag else next(old) for flag in flags)


def hidden_places(sizes: Sequence[int | None], *wider: Sequence[int | None]) -> list[bool]:
    """Where broadcasts make `sizes` most like the wider shapes; by default in front, as in NumPy."""
    rank = len(wider[0])

    def likeness(kept: Sequence[int]) -> int:
        return sum(shape[place] == size for shape in wider for place, size in zip(kept, sizes, strict=True))

    choices = (kept[::-1] for kept in combinations(reversed(range(rank)), len(sizes)))
    best = max(islice(choices, 100), key=likeness)
    return [place not in best for place in range(rank)]


def _is_late_split(now: Unravelled, early: set[AxisId]) -> bool:
    split = now.transforms[0]
    return (
        getattr(split, "factor_is_inner", False) and early.isdisjoint(split.outputs) and split.outputs[1] >= 0
    )


def _in_order_of_making(axes: Axes, is_first: bool) -> Axes:
    """A tensor's own axes are numbered in a run, and so are its symbolic sizes."""
    named = [axis for axis in axes if isinstance(axis.extent, Symbol)]
    by_name = iter(
        sorted(
            named, key=lambda axis: int(re.sub(r"^.*?(\d*)$", r"0\1", str(getattr(axis.extent, "name", ""))))
        )
    )
    axes = tuple(next(by_name) if axis in named else axis for axis in axes)
    numbers = [axis.id for axis in axes if axis.id >= 0]
    if not numbers or len(set(numbers)) < len(numbers):
        return axes
    orders = []
    for start in range(max(max(numbers) - len(axes) + 1, 0), min(numbers) + 1):
        rest, numbered = (axis for axis in axes if axis.id < 0), {axis.id: axis for axis in axes}
        order = tuple(numbered.get(AxisId(start + place)) or next(rest) for place in range(len(axes)))
        swaps = sum(axes.index(a) > axes.index(b) for a, b in combinations(order, 2))
        orders.append((is_first and start > 0, swaps, start, order))
    return min(orders)[-1] if orders else axes
