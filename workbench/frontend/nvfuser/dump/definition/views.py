"""Reshapes, pads and slices whose logical domain is made by exactly the transforms that a dump lists."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.evaluate import evaluate, fold
from workbench.arith.expr import ZERO, Expr, all_of, call, cast
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.dump.printed import Domains, ids
from workbench.frontend.nvfuser.dump.sizes import Aliases
from workbench.ids import AxisId
from workbench.ir.op import OpKind, Position
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Split, Transform
from workbench.ops.builder import aligned
from workbench.schedule.primitives.define_tensor import DefineTensor


def exact_view(
    name: str, x: Tensor, printed: Domains, made: Sequence[Tensor], first: int, aliases: Aliases, fill: Expr
) -> Step | None:
    """The step to take in place of the op that `made` these tensors, if they are not the printed one.

    nvFuser knew the sizes of its call, so it may have split otherwise, or made an axis a broadcast.
    `first` is the id that the next axis gets.
    """
    units = tuple(at for at, axis in enumerate(printed.logical) if axis.is_broadcast and axis.is_rfactor)
    is_one = len(made) == 1 and _are_broadcasts(made[0], units)
    if listed := printed.between(printed.root, printed.logical):
        transforms, logical = renumbered(printed, listed, first, aliases)
        if is_one and _are_alike(made[0], transforms, logical):
            return None
    elif len(made) == 1 and made[0].transforms and not is_one:
        transforms, logical = made[0].transforms, made[0].logical
    else:
        return None
    if listed and len(x.visible) != len(printed.root):
        message = f"The root domain of this {name} does not have the same rank as its operand {x.name}."
        raise refusal(Kind.SHAPE_MISMATCH, message)
    resizes = {t.source - first: (t.left, t.right) for t in transforms if isinstance(t, Resize)}
    widths = [resizes.get(place, (ZERO, ZERO)) for place in range(len(x.visible))]
    value: Expr = aligned(x)
    attributes: dict[str, Any] = {}
    if name == "pad":
        tests = (test for at in resizes for test in (Position(at) >= 0, Position(at) < x.shape[at]))
        value = call("where", all_of(tests), value, fill := cast(fill, x.dtype))
        attributes = {"widths": tuple(width for pair in reversed(widths) for width in pair), "value": fill}
    elif name == "slice":
        stops = tuple(fold("add", size, right) for size, (_, right) in zip(x.shape, widths, strict=True))
        attributes = {"starts": tuple(fold("sub", ZERO, left) for left, _ in widths), "stops": stops}
    shape = (None,) * len(widths)
    return DefineTensor(name, OpKind(name), value, shape, transforms, logical, units, (*attributes.items(),))


def renumbered(
    printed: Domains, listed: Sequence[Transform], first: int, aliases: Aliases
) -> tuple[tuple[Transform, ...], tuple[AxisId, ...]]:
    """The transforms from root to logical, and the logical domain, with ids that count on from `first`."""
    axes = [*ids(printed.root), *(axis for transform in listed for axis in transform.outputs)]
    ours = {axis: AxisId(number) for number, axis in enumerate(axes, first)}
    if not ours.keys() >= {*ids(printed.logical), *(x for transform in listed for x in transform.inputs)}:
        raise refusal(
            Kind.NOT_UNDERSTOOD,
            "The transforms listed for this tensor do not lead from its root domain to its logical domain.",
        )
    transforms = (
        translated(t, aliases).replayed([ours[x] for x in t.inputs], [ours[x] for x in t.outputs])
        for t in listed
    )
    return tuple(transforms), tuple(ours[axis] for axis in ids(printed.logical))


def translated(transform: Transform, aliases: Aliases) -> Transform:
    """The same transform, by the fusion's own sizes."""
    if isinstance(transform, Split):
        return replace(transform, factor=aliases(transform.factor))
    if isinstance(transform, Resize):
        return replace(transform, left=aliases(transform.left), right=aliases(transform.right))
    return transform


def _are_alike(tensor: Tensor, transforms: Sequence[Transform], logical: Sequence[AxisId]) -> bool:
    """Whether the tensor's logical domain is made in the same way. Two symbolic sizes count as equal."""

    def recipes(steps: Sequence[Transform], axes: Sequence[AxisId]) -> list[object]:
        made: dict[AxisId, object] = {axis: axis for axis in tensor.root}
        for step in steps:
            numbers = [evaluate(x, {}) if isinstance(x, Expr) else x for x in step.signature]
            inputs = [made.get(axis) for axis in step.inputs]
            made.update((axis, (numbers, inputs, k)) for k, axis in enumerate(step.outputs))
        return [made.get(axis) for axis in axes]

    return recipes(tensor.transforms, tensor.logical) == recipes(transforms, logical)


def _are_broadcasts(tensor: Tensor, places: Sequence[int]) -> bool:
    axes = tensor.domain(tensor.logical)
    return all(axis.is_broadcast for place, axis in enumerate(axes) if place in places)
