"""What each kind of op does to the axes of its operand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Expr
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, Statement
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.transforms import Split, Transform
from workbench.ir_text import spellings


def keeps_shape(statement: Statement) -> bool:
    name = statement.call.name
    is_plain_copy = spellings.is_copy(name) and not spellings.is_permutation(name)
    return is_plain_copy or bool(spellings.pointwise_op(name) or spellings.cast_types(name))


def reducing(source: Axes, places: set[int]) -> Axes:
    return tuple(
        IterDomain(axis.id, axis.size, AxisKind.REDUCTION) if place in places else axis
        for place, axis in enumerate(source)
    )


def squeezes(flags: Sequence[bool] | None, source: Axes) -> Iterator[Axes]:
    broadcasts = [place for place, axis in enumerate(source) if axis.is_broadcast]
    choices: Iterable[Sequence[int]] = (
        c for n in range(len(broadcasts)) for c in combinations(broadcasts, n + 1)
    )
    if flags is not None and len(flags) == len(source):
        choices = [[place for place, flag in enumerate(flags) if flag]]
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
        case "expand", (_, tuple() as shape):
            return _expanded(source, shape)
        case "pad", (_, tuple() as widths) if len(widths) == 2 * len(source) and _are_sizes(widths):
            pairs = zip(source, widths[::2], widths[1::2], strict=True)
            sizes = [
                x if {left, right} == {ZERO} else fold("add", fold("add", x.size, left), right)
                for x, left, right in pairs
            ]
        case "slice", (_, tuple() as ranges) if all(
            isinstance(r, tuple) and r[1:] and _are_sizes(r) for r in ranges
        ):
            sizes = [fold("sub", bounds[1], bounds[0]) for bounds in ranges]
        case _:
            return None
    axes = [
        IterDomain(AxisId(-1), x, AxisKind.BROADCAST if x == ONE else AxisKind.ITERATION)
        if isinstance(x, Expr)
        else x
        for x in sizes
    ]
    found = tuple(axis for axis in axes if isinstance(axis, IterDomain))
    return found if len(found) == len(axes) else None


def _are_sizes(values: Iterable[object]) -> bool:
    return all(isinstance(value, Expr) and value.dtype.is_integer for value in values)


def after_cuts(domains: Domains, factored: Sequence[IterDomain]) -> Axes:
    """The logical domain that rFactor leaves: the root, after the transforms that lead to its loops."""
    printed = {axis.id: axis for axis in domains.loop}
    axes = [printed.get(axis.id, axis) for axis in domains.root]
    for made in domains.between(domains.root, factored):
        inputs = [next(axis for axis in axes if axis.id == id_) for id_ in made.inputs]
        at, extents = axes.index(inputs[0]), _extents_after(made, [axis.extent for axis in inputs])
        outputs = zip(made.outputs, extents, strict=True)
        axes[at : at + 1] = [printed.get(id_, IterDomain(id_, extent)) for id_, extent in outputs]
        axes = [axis for axis in axes if axis not in inputs]
    return tuple(axes)


def _extents_after(transform: Transform, extents: Sequence[Expr]) -> list[Expr]:
    if not isinstance(transform, Split):
        return [fold("mul", *extents)]
    halves = [fold("ceildiv", extents[0], transform.factor), transform.factor]
    return halves if transform.factor_is_inner else halves[::-1]
