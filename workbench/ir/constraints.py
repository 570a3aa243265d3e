"""What an update, a scan or a sort allows its loops to be, and what a group of reductions must stay.

The steps of an update are taken one after another, so their loops cannot run in parallel:

>>> f = wb.Fusion()
>>> x, r = f.input("x", (8,)), wb.reduce_axis((1, 8))
>>> y = f.output(wb.update(x, lambda i: wb.store([r], x[r - 1] + x[r], over=r), name="y"))
>>> y.parallelize(0, "TIDx")
Traceback (most recent call last):
workbench.diagnostics.Error: Axis 0 of y cannot be TIDx: it iterates over the steps of an update, ...
"""

from collections.abc import Sequence

from workbench.arith.expr import as_int
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, listed, refusal
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Update
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split, Tail


def constrained_loops(tensor: Tensor) -> list[AxisId]:
    """The loop axes that run, even in part, along the axis that the tensor scans or sorts."""
    made = set(tensor.constrained)
    for transform in tensor.transforms:
        if not made.isdisjoint(transform.inputs):
            made.update(transform.outputs)
    return [axis for axis in tensor.loop if axis in made]


def check_update_loops(tensor: Tensor, types: Sequence[ParallelType] | None = None) -> None:
    """Refuse loops that would change what an update computes. `types` says how they really run."""
    if not (update := tensor.op and tensor.op.update):
        return
    for split in tensor.history(tensor.loop):
        if isinstance(split, Split) and split.tail is Tail.SHIFT_INWARDS:
            message = (
                f"The last tile of {tensor.name} cannot be shifted inwards: some elements would be updated "
                "twice."
            )
            raise refusal(Kind.CANNOT_SHIFT, f"{message} Use a guarded tail instead.", tensors=[tensor.id])
    for place, axis in enumerate(tensor.domain(tensor.loop)):
        parallel = types[place] if types else axis.parallel
        if axis.is_reduction and not _may_run_as(update, parallel):
            reason = (
                f"it iterates over the steps of {_an_op(tensor)}, and each step must see what earlier steps "
                "stored"
            )
            raise _refusal(
                tensor, place, f"cannot be {parallel}: {reason}. Parallelize one of the tensor's other axes."
            )
    if update.is_ordered and (moved := _first_out_of_order(tensor)) is not None:
        reason = f"the steps of {_an_op(tensor)} must keep their order"
        raise _refusal(
            tensor, moved, f"cannot be moved there: {reason}. Reorder only the tensor's other axes."
        )


def check_collective_loops(tensor: Tensor, types: Sequence[ParallelType]) -> None:
    """Refuse loops in which no block would hold a whole row of a scan or a sort, and only whole rows."""
    assert tensor.op
    for axis in constrained_loops(tensor):
        place, along = tensor.loop.index(axis), f"runs along the axis of its {tensor.op.name}"
        if types[place].is_block:
            reason = f"it {along}, and that whole axis must be in one block"
            raise _refusal(tensor, place, f"cannot be {types[place]}: {reason}. Use a thread index for it.")
        merged = (x for made in tensor.history([axis], since=tensor.logical) for x in made.inputs)
        if any(x in tensor.logical and x not in tensor.constrained for x in merged):
            raise _refusal(tensor, place, f"{along}, and is merged with another axis. Do not merge the two.")


def check_group_axes(tensor: Tensor) -> None:
    """Refuse a `Group` loop that is not an iteration of a constant extent."""
    for place, axis in enumerate(tensor.domain(tensor.loop)):
        opening = f"Cannot group axis {place} of {tensor.name}"
        if axis.parallel is not ParallelType.GROUP:
            continue
        if axis.is_reduction or axis.is_broadcast:
            message = (
                f"{opening}: it is a {axis.kind}. Group takes an iteration axis of a reduction's result, "
                "whose elements are then reduced together."
            )
            raise refusal(Kind.CANNOT_GROUP, message, tensors=[tensor.id], axes=[axis.id])
        if as_int(axis.extent) is None:
            message = (
                f"{opening}: its extent {format_extent(axis.extent)} is not a constant. Split it by a "
                "constant factor, and group the inner axis."
            )
            raise refusal(Kind.EXTENT_NOT_CONSTANT, message, tensors=[tensor.id], axes=[axis.id])


def is_in_other_loops(state: State, reduction: Tensor) -> bool:
    """Whether it is placed in, or fused with, the loops of another stage, which rules out grouping it."""
    return bool(reduction.placement) or len(state.loop_partners(reduction.id)) > 1


def check_reduction_groups(state: State) -> None:
    """Refuse a step that would leave a member of a group with other axes or another place than the rest."""
    for group in state.reduction_groups:
        members = [state[id_] for id_ in group]
        forms = {(tuple(axis.kind for axis in x.domain(x.root)), len(x.logical)) for x in members}
        if len(forms) > 1 or not all(x.op and x.op.reducer for x in members):
            message = (
                f"{listed(x.name for x in members)} must stay reductions over the same axes while they are "
                "grouped, and this step would change that. Take this step before group_reductions, or "
                "ungroup them."
            )
            raise refusal(Kind.CANNOT_GROUP, message, tensors=group)
        if any(is_in_other_loops(state, x) for x in members):
            message = (
                f"{listed(x.name for x in members)} are grouped, so they share one loop nest, and none of "
                "them can be placed on its own. Place them with inline_at, or ungroup them."
            )
            raise refusal(Kind.CANNOT_GROUP, message, tensors=group)


def _may_run_as(update: Update, parallel: ParallelType) -> bool:
    is_spread = parallel.is_launch or parallel.is_device
    return parallel is not ParallelType.VECTORIZE and not (update.is_ordered and is_spread)


def _first_out_of_order(tensor: Tensor) -> int | None:
    """The place of a loop that keeps the reduction loops from going through the steps in order."""
    steps = [(axis.id, place) for place, axis in enumerate(tensor.domain(tensor.loop)) if axis.is_reduction]
    for transform in reversed(tensor.history(axis for axis, _ in steps)):
        axes, count = [axis for axis, _ in steps], len(transform.outputs)
        first = min(map(axes.index, transform.outputs))
        if tuple(axes[first : first + count]) != transform.outputs:
            return steps[first][1]
        steps[first : first + count] = [(axis, steps[first][1]) for axis in transform.inputs]
    wanted = (axis for axis in tensor.logical if axis not in tensor.visible)
    return next((place for (axis, place), right in zip(steps, wanted, strict=True) if axis != right), None)


def _an_op(tensor: Tensor) -> str:
    return "a scatter" if tensor.op and tensor.op.name == "scatter" else "an update"


def _refusal(tensor: Tensor, place: int, rest: str) -> Error:
    message = f"Axis {place} of {tensor.name} {rest}"
    return refusal(Kind.ORDERED_AXIS, message, tensors=[tensor.id], axes=[tensor.loop[place]])
