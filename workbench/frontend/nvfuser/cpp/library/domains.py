"""IterDomains made by hand, the calls that set a tensor's domains to them, and nvFuser's tools for RoPE."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.arith.expr import ONE, Expr
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef, TransformRef
from workbench.frontend.nvfuser.cpp.library.making import contiguity_flags, set_contiguity
from workbench.frontend.nvfuser.cpp.library.queries import TensorDomain
from workbench.frontend.nvfuser.cpp.overloads import convert, function, method
from workbench.frontend.nvfuser.cpp.values import AxisClone, AxisRef, TheFusion, ids_of
from workbench.ids import AxisId, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ir.transforms import Merge, Split, SwizzleType
from workbench.ops.arguments import parse_swizzle
from workbench.schedule.policies.loop_domains import (
    Direction,
    PropagateResizeToInputs,
    ScheduleLoopDomainsBy,
)
from workbench.schedule.policies.propagate import ScheduleLoopDomainsLike
from workbench.schedule.primitives import domains
from workbench.schedule.primitives.loops import SetAllocationOrder

_DIRECTIONS = {"Undefined": Direction.EITHER, "Forward": Direction.FORWARD, "Backward": Direction.BACKWARD}


def _made_by(c: Context, tensor: TensorId, step: Step) -> list[AxisRef]:
    first = c.state.next_axis
    c.take(step)
    return [AxisRef(tensor, AxisId(axis)) for axis in range(first, c.state.next_axis)]


# Making axes


@function("IterDomain::split")
def split_id(c: Context, source: AxisRef, factor: Expr, inner: bool) -> list[AxisRef]:
    tensor = c.owner(source).id
    return _made_by(c, tensor, domains.SplitId(tensor, source.id, factor, inner))


@function("IterDomain::merge")
def merge_ids(c: Context, outer: AxisRef, inner: AxisRef) -> AxisRef:
    tensor = c.owner(outer).id
    return _made_by(c, tensor, domains.MergeIds(tensor, outer.id, inner.id))[0]


@function("IterDomain::resize")
def resize_id(c: Context, source: AxisRef, left: Expr, right: Expr, is_rfactor: bool = False) -> AxisRef:
    tensor = c.owner(source).id
    return _made_by(c, tensor, domains.ResizeId(tensor, source.id, left, right))[0]


@function("IterDomain::swizzle")
def swizzle_ids(c: Context, kind: SwizzleType, x: AxisRef, y: AxisRef) -> list[AxisRef]:
    tensor = c.owner(x).id
    return _made_by(c, tensor, domains.SwizzleIds(tensor, x.id, y.id, kind))


@method("swizzle")
def swizzle(c: Context, tv: TensorRef, kind: SwizzleType, x: int, y: int) -> TensorRef:
    c.take(domains.SwizzleAxes(tv.id, x, y, kind))
    return tv


@method("swizzle")
def older_swizzle(
    c: Context, tv: TensorRef, kind: Enumerator, x: int, y: int, mode: Enumerator | None = None
) -> TensorRef:
    """A `Swizzle2DType` moves the data and leaves the loops, unless its mode is `Loop`."""
    if kind.enumeration != "Swizzle2DType":
        raise Mismatch
    how = domains.SwizzleMode.LOOP if mode and mode.name == "Loop" else domains.SwizzleMode.DATA
    c.take(domains.SwizzleAxes(tv.id, x, y, parse_swizzle(kind.name), how))
    return tv


# Clones. A text may clone another tensor's axes, and then declare that a merge or a split of the clones gives
# a tensor's own axes. Here that is the opposite transform, from the tensor's own axes to the clones.


@method("cloneWithoutRFactor")
@function("IterDomainBuilder")
def clone(c: Context, axis: AxisRef, is_mapped: bool = False) -> AxisClone:
    return AxisClone(c.domain(axis), axis.id if is_mapped else None)


@method("resetRfactor", "iter_type", "build")
def built_clone(c: Context, clone: AxisClone, kind: Enumerator | None = None) -> AxisClone:
    """A clone gets its kind from the transform that joins it to a tensor."""
    return clone


@function("IrBuilder::create")
def merge_of_clones(c: Context, out: AxisRef, outer: AxisClone, inner: AxisClone, *, template: str) -> None:
    if template != "Merge" or outer.axis or inner.axis:
        raise Mismatch
    tensor, like = c.owner(out).id, _sources_like(c, Merge, [out], inner.model.extent)
    _join(c, tensor, domains.SplitId(tensor, out.id, inner.model.extent), [outer, inner], like)


@function("IrBuilder::create")
def split_of_clone(
    c: Context, outer: AxisRef, inner: AxisRef, source: AxisClone, factor: Expr, side: bool, *, template: str
) -> None:
    if template != "Split" or source.axis:
        raise Mismatch
    tensor, like = c.owner(outer).id, _sources_like(c, Split, [outer, inner], source.model.extent)
    _join(c, tensor, domains.MergeIds(tensor, outer.id, inner.id), [source], like)


def _sources_like(c: Context, kind: type, outputs: list[AxisRef], last: Expr) -> Sequence[AxisId]:
    """The inputs of a reshape's transform that nvFuser's exact graph would map the clones to, if any."""
    c.spend(len(c.state.axes))
    group = id_graph(c.state, Mode.EXACT).group
    wanted = [group(axis.id) for axis in outputs]
    made = (each for tensor in c.state for each in tensor.history(tensor.logical) if isinstance(each, kind))
    alike = (each.inputs for each in made if list(map(group, each.outputs)) == wanted)
    return next((inputs for inputs in alike if c.state.axes[inputs[-1]].extent == last), ())


def _join(c: Context, tensor: TensorId, step: Step, clones: list[AxisClone], like: Sequence[AxisId]) -> None:
    """Take the step that makes a tensor's axes for these clones."""
    for place, (clone, axis) in enumerate(zip(clones, _made_by(c, tensor, step), strict=True)):
        clone.axis = axis
        if (twin := like[place] if like else clone.twin) is not None:
            c.take(domains.MapIds(tensor, axis.id, twin))


@method("registerExactMapping")
def map_ids(c: Context, fusion: TheFusion, first: AxisRef | AxisClone, second: AxisRef | AxisClone) -> None:
    """Of the two, the one that was made by hand stands for the other."""
    pair = [each.axis or each if isinstance(each, AxisClone) else each for each in (first, second)]
    match sorted(
        pair, key=lambda each: isinstance(each, AxisRef) and each.id not in c.owner(each).domains.loose
    ):
        case [AxisClone() as free, AxisRef() as other] | [AxisRef() as other, AxisClone() as free]:
            c.require_certain()
            free.twin = other.id
        case [AxisRef() as made, AxisRef() as other]:
            c.take(domains.MapIds(c.owner(made).id, made.id, other.id))
        case _:
            raise Mismatch


# Setting domains


@method("setLoopDomain")
def set_loop_domain(c: Context, tv: TensorRef | TensorDomain, axes: list[AxisRef | AxisClone]) -> None:
    """A clone that no transform has joined to the tensor is what nvFuser calls an additional ID."""
    tensor = (tv.of if isinstance(tv, TensorDomain) else tv).id
    for clone in (each for each in axes if isinstance(each, AxisClone) and not each.axis):
        _join(c, tensor, domains.CloneId(tensor, clone.model.id), [clone], ())
    c.take(domains.SetLoopDomain(tensor, ids_of([convert(c, each, AxisRef) for each in axes])))


@method("broadcast")
def add_broadcast_loop(c: Context, tv: TensorRef, position: int) -> TensorRef:
    """The new loop is an additional ID, which is made here as the clone of some other broadcast."""
    loop, place = list(c[tv].loop), c[tv].loop_boundary(position)
    if not (like := next((axis for axis in c.state.axes.values() if axis.size == ONE), None)):
        raise not_understood(
            "The workbench can add a broadcast loop only if the fusion already has a broadcast axis. Use "
            "the broadcast() op instead."
        )
    loop.insert(place, _made_by(c, tv.id, domains.CloneId(tv.id, like.id))[0].id)
    c.take(domains.SetLoopDomain(tv.id, tuple(loop)))
    return tv


@method("setAllocationDomain")
def set_allocation(c: Context, tv: TensorRef | TensorDomain, axes: list[AxisRef], contiguity: Any) -> None:
    tv = tv.of if isinstance(tv, TensorDomain) else tv
    if sorted(ids_of(axes)) == sorted(logical := c[tv].logical):
        c.take(SetAllocationOrder(tv.id, tuple(logical.index(axis.id) for axis in axes)))
        set_contiguity(c, tv, contiguity)
        return
    takes_no_room = [axis.is_broadcast or axis.is_reduction for axis in map(c.domain, axes)]
    flags = tuple(flag is not False for flag in contiguity_flags(contiguity, takes_no_room))
    c.take(domains.SetAllocationDomain(tv.id, ids_of(axes), None if all(flags) else flags))


@method("getAllocationDomain")
def allocation_domain(c: Context, tv: TensorRef) -> list[AxisRef]:
    return [AxisRef(tv.id, axis) for axis in c[tv].allocation or ()]


@method("hasAllocation")
def has_allocation(c: Context, tv: TensorRef) -> bool:
    return bool(c[tv].allocation)


# The tools for slices, pads and reshapes


@function("scheduleLoopDomainsLike")
def loop_domains_like(
    c: Context, tensors: list[TensorRef], axes: list[AxisRef], update_only: bool = False
) -> None:
    if len({c.owner(axis).id for axis in axes}) != 1:
        raise not_understood(
            "The workbench supports scheduleLoopDomainsLike only if all the reference axes belong to one "
            "tensor. Pass one tensor's domain."
        )
    reference, ids = c.owner(axes[0]), ids_of(axes)
    are_loops = ids == reference.loop[: len(ids)]
    position = len(ids) if are_loops and ids != reference.loop else -1
    c.take(
        ScheduleLoopDomainsLike(
            ids_of(tensors), reference.id, position, None if are_loops else ids, update_only
        )
    )


@function("scheduleLoopDomainsBy")
def loop_domains_by(
    c: Context,
    tensors: list[TensorRef],
    transforms: list[TransformRef] | TransformRef,
    direction: Enumerator | None = None,
) -> None:
    if (way := _DIRECTIONS.get(direction.name if direction else "Undefined")) is None:
        raise Mismatch
    listed = transforms if isinstance(transforms, list) else [transforms]
    c.take(ScheduleLoopDomainsBy(ids_of(tensors), tuple(each.transform.outputs[0] for each in listed), way))


@function("propagateResizeToInputs")
def propagate_resize(c: Context, made: OpRef) -> None:
    c.take(PropagateResizeToInputs(made.op.outputs[0]))
