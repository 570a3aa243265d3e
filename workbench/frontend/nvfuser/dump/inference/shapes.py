"""What each kind of op does to the axes of its operand, and which axes an input had."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Expr, Symbol, as_int
from workbench.arith.printer import format_extent
from workbench.frontend.nvfuser.dump.inference.transforms import Candidate, TransformSearch
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, Statement, View
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.transforms import Split
from workbench.ir_text import spellings


def keeps_shape(statement: Statement) -> bool:
    name = statement.call.name
    is_plain_copy = spellings.is_copy(name) and not spellings.is_permutation(name)
    return (
        is_plain_copy
        or name in ("scan", "argsort")
        or bool(spellings.pointwise_op(name) or spellings.cast_types(name))
    )


def reducing(source: Axes, places: set[int]) -> Axes:
    return tuple(
        IterDomain(axis.id, axis.size, AxisKind.REDUCTION) if place in places else axis
        for place, axis in enumerate(source)
    )


def squeezes(flags: Sequence[bool] | None, source: Axes) -> Iterator[Axes]:
    broadcasts = [place for place, axis in enumerate(source) if axis.is_broadcast]
    choices = chain.from_iterable(combinations(broadcasts, n + 1) for n in range(len(broadcasts)))
    if flags is not None and len(flags) == len(source):
        choices = chain([tuple(place for place, flag in enumerate(flags) if flag)])
    return (tuple(axis for place, axis in enumerate(source) if place not in gone) for gone in choices)


def _expanded(source: Axes, sizes: Sequence[object]) -> Axes:
    if len(sizes) != len(source):
        return source
    pairs = zip(source, sizes, strict=True)
    return tuple(
        replace(axis, expanded=size) if axis.is_broadcast and isinstance(size, Expr) and size != ONE else axis
        for axis, size in pairs
    )


def stated(statement: Statement, source: Axes) -> Axes | None:
    """The axes of a result whose sizes are among its op's arguments."""
    sizes: Sequence[object]
    match statement.call.name, statement.call.arguments:
        case "iota", (length, *_):
            return (IterDomain(AxisId(-1), length),) if isinstance(length, Expr) else None
        case "full", (tuple() as shape, _):
            sizes = shape
        case name, (tuple() as shape, *_) if name in spellings.RANDOM:
            sizes = shape
        case "topk", (_, k) if (axis := as_int(statement.call.options.get("dim", ZERO))) is not None:
            sizes = [k if place == axis else x for place, x in enumerate(source)]
        case "expand", (_, tuple() as shape):
            return _expanded(source, shape)
        case "pad", (_, tuple() as widths) if len(widths) == 2 * len(source) and _are_sizes(widths):
            pairs = zip(source, widths[::2], widths[1::2], strict=True)
            sizes = [
                x if {left, right} == {ZERO} else fold("add", fold("add", x.size, left), right)
                for x, left, right in pairs
            ]
        case "slice", (_, tuple() as ranges) if all(_are_sizes(bounds) and bounds[1:] for bounds in ranges):
            sizes = [fold("sub", bounds[1], bounds[0]) for bounds in ranges]
        case _:
            return None
    axes = (_new_axis(x) if isinstance(x, Expr) else x for x in sizes)
    found = tuple(axis for axis in axes if isinstance(axis, IterDomain))
    return found if len(found) == len(sizes) else None


def _new_axis(size: Expr) -> IterDomain:
    return IterDomain(AxisId(-1), size, AxisKind.BROADCAST if size == ONE else AxisKind.ITERATION)


def _are_sizes(values: object) -> bool:
    return isinstance(values, tuple) and all(isinstance(x, Expr) and x.dtype.is_integer for x in values)


def after_cuts(domains: Domains, factored: Sequence[IterDomain]) -> Axes:
    """The logical domain that rFactor leaves: the root, after the transforms that lead to its loops."""
    printed = {axis.id: axis for axis in domains.loop}
    axes = [printed.get(axis.id, axis) for axis in domains.root]
    for made in domains.between(domains.root, factored):
        inputs = [next(axis for axis in axes if axis.id == id_) for id_ in made.inputs]
        at, extents = axes.index(inputs[0]), made.extents([axis.extent for axis in inputs])
        outputs = zip(made.outputs, extents, strict=True)
        axes[at : at + 1] = [printed.get(id_, IterDomain(id_, extent)) for id_, extent in outputs]
        axes = [axis for axis in axes if axis not in inputs]
    return tuple(axes)


class HiddenBroadcasts(Exception):
    """An input has more axes than its loops show. The dump is then read again."""

    def __init__(self, name: str, flags: list[bool]) -> None:
        self.name, self.flags = name, flags


def of_input(view: View, search: TransformSearch) -> Domains:
    """Axes numbered well after the tensor's others came from a split, which is taken to divide."""
    now = search.by_form(view.loop)
    numbers = [axis.id for axis in now.axes if axis.id >= 0]
    early = {number for number in numbers if number <= min(numbers) + len(now.axes)}
    while choices := [earlier for earlier in search.by_numbers(now) if _is_late_split(earlier, early)]:
        now = max(choices, key=lambda earlier: min(earlier.transforms[0].outputs))
    axes = _in_order_of_making(now.axes, view.number == 0)
    return Domains(axes, axes, view.loop, now.transforms)


def with_broadcasts(axes: Axes, flags: Sequence[bool]) -> Axes:
    old = iter(axes)
    return tuple(_new_axis(ONE) if flag else next(old) for flag in flags)


def hidden_places(sizes: Sequence[int | None], *wider: Sequence[int | None]) -> list[bool]:
    """Where broadcasts make `sizes` most like the wider shapes; by default in front, as in NumPy."""
    rank = len(wider[0])

    def likeness(kept: Sequence[int]) -> int:
        return sum(shape[place] == size for shape in wider for place, size in zip(kept, sizes, strict=True))

    choices = (kept[::-1] for kept in combinations(reversed(range(rank)), len(sizes)))
    best = max(islice(choices, 100), key=likeness)
    return [place not in best for place in range(rank)]


def _is_late_split(now: Candidate, early: set[AxisId]) -> bool:
    split = now.transforms[0]
    is_inner = isinstance(split, Split) and split.factor_is_inner
    return is_inner and early.isdisjoint(split.outputs) and split.outputs[1] >= 0


def _in_order_of_making(axes: Axes, is_first: bool) -> Axes:
    """A tensor's own axes are numbered in a run, and so are its symbolic sizes."""
    named = [axis for axis in axes if isinstance(axis.extent, Symbol)]
    by_name = iter(sorted(named, key=lambda x: int(re.sub(r"^.*?(\d*)$", r"0\1", format_extent(x.extent)))))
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
