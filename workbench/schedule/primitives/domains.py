"""Domains by hand: steps that make IterDomains outside any domain, and steps that make a domain of them.

`split` and `merge` change a tensor's loops at once. `split_id` and `merge_ids`, which are nvFuser's
`IterDomain::split` and `IterDomain::merge`, only add axes. So two paths can lead from the logical domain,
one to the loops and one to memory.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import assert_never

from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr, as_int, call
from workbench.arith.interval import can_prove
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, listed, plural, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, SwizzleType, Transform
from workbench.ops.arguments import extent
from workbench.schedule.primitives.loops import SetLoops, may_equal, parallelized, require_free


class _MakeIds(Step):
    """A step that adds one transform, whose outputs stay `loose` until a domain takes them up."""

    tensor: TensorId

    @abstractmethod
    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]: ...

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        editor = DomainEditor(state.next_axis, tensor)
        made = self.make(state, editor, tensor)
        tensor = tensor.with_domains(loose=(*tensor.domains.loose, *made))
        return state.with_tensors(editor.finish(tensor, tensor.loop))


class SplitId(_MakeIds):
    """Split any axis of a tensor, and leave its domains as they are.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.split_id(1, 4), y
    ((iS4{4}, iS5{4}), y[iS2{8}, iS3{16}])
    """

    kind = "split_id"
    source: AxisId
    factor: Expr
    inner: bool = True

    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]:
        [source] = own_axes(tensor, [self.source])
        factor = extent(self.factor, f"The split factor for {tensor.name}", least=1)
        return editor.split(source.id, factor, self.inner)


class MergeIds(_MakeIds):
    """Merge any two axes of a tensor, and leave its domains as they are.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.merge_ids(1, 0), y
    (iS4{128}, y[iS2{8}, iS3{16}])
    """

    kind = "merge_ids"
    outer_id: AxisId
    inner_id: AxisId

    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]:
        a, b = own_axes(tensor, [self.outer_id, self.inner_id])
        reason = _overlap(tensor, [a.id, b.id])
        if a.is_reduction != b.is_reduction:
            reason = "a reduction axis can be merged only with another reduction axis"
        if reason:
            message = f"Cannot merge {a.name} and {b.name} of {tensor.name}: {reason}."
            raise refusal(Kind.CANNOT_MERGE, message, tensors=[tensor.id], axes=[a.id, b.id])
        return (editor.merge(a.id, b.id),)


class ResizeId(_MakeIds):
    """Grow any axis of a tensor by `left` and `right`, and leave its domains as they are.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (32, 32)), name="y"))
    >>> y.set_allocation_domain([0, y.resize_id(1, 0, 1)]).allocation_domain
    [iS2{32}, iS4{33}]
    """

    kind = "resize_id"
    source: AxisId
    left: Expr
    right: Expr

    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]:
        [source] = own_axes(tensor, [self.source])
        reason = None
        if source.is_reduction:
            reason = "it is a reduction axis, and a resize would add or drop terms"
        elif not (self.left.dtype.is_integer and self.right.dtype.is_integer):
            reason = "the widths must be integers"
        elif can_prove(source.size + self.left + self.right < 1):
            reason = f"nothing would be left of its {format_extent(source.size)} elements"
        if reason:
            message = f"Cannot resize {source.name} of {tensor.name}: {reason}."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id], axes=[source.id])
        return (editor.resize(source.id, self.left, self.right),)


class SwizzleIds(_MakeIds):
    """Swizzle any two axes of a tensor, and leave its domains as they are.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 8)), name="y"))
    >>> y.swizzle_ids(0, 1), y
    ((iS4{8}, iS5{8}), y[iS2{8}, iS3{8}])
    """

    kind = "swizzle_ids"
    x_id: AxisId
    y_id: AxisId
    swizzle: SwizzleType = SwizzleType.XOR

    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]:
        x, y = own_axes(tensor, [self.x_id, self.y_id])
        if reason := _overlap(tensor, [x.id, y.id]) or editor.swizzle_obstacle(x.id, y.id, self.swizzle):
            message = f"Cannot swizzle {x.spelled()} and {y.spelled()} of {tensor.name}: {reason}."
            raise refusal(Kind.CANNOT_SWIZZLE, message, tensors=[tensor.id], axes=[x.id, y.id])
        return editor.swizzle(x.id, y.id, self.swizzle)


class CloneId(_MakeIds):
    """Give a tensor a new axis with the extent of any other. As a loop, it computes each element again.

    >>> f = wb.Fusion()
    >>> bias = wb.neg(f.input("b", (16,)), name="bias")
    >>> y = f.output(wb.add(f.input("x", (8, 16)), bias, name="y"))
    >>> [axis.extent for axis in bias.set_loop_domain([bias.clone_id(y.axis(0)), 0]).loop_domain]
    [8, 16]
    """

    kind = "clone_id"
    tensor: TensorId
    like: AxisId

    def make(self, state: State, editor: DomainEditor, tensor: Tensor) -> tuple[AxisId, ...]:
        return (editor.additional(_any_axis(state, self.like).size),)


class MapIds(Step):
    """Say that an axis made by hand stands for one of another tensor, so that the ID graphs map the two.

    That lets a tensor share loops across a slice, a pad or a reshape. nvFuser has `registerExactMapping`.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.slice(t, [2], [8], name="y"))
    >>> cut = t.resize_id(0, -2, -2)
    >>> t.map_ids(cut, y.axis(0)).set_loop_domain([cut]).inline_at(1).inline_position
    1
    """

    kind = "map_ids"
    tensor: TensorId
    source: AxisId
    like: AxisId

    def apply(self, state: State) -> State:
        tensor, other = state[self.tensor], _any_axis(state, self.like)
        [axis] = own_axes(tensor, [self.source])
        reason = None
        if axis.id not in tensor.domains.loose or axis.twin is not None:
            reason = (
                "only an axis that was created by hand can be mapped, only once, and only before a domain "
                "uses it"
            )
        elif other.id in tensor.axes:
            reason = "they belong to the same tensor"
        elif not may_equal(state, axis, other.id):
            reason = "their extents differ"
        elif axis.is_broadcast != other.is_broadcast:
            reason = "only one of them is a broadcast axis, which stands for any axis that resolves it"
        if reason:
            message = f"Cannot map {axis.spelled()} of {tensor.name} to {other.spelled()}: {reason}."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id], axes=[axis.id, other.id])
        domains = tensor.domains.with_axes(replace(axis, twin=other.id))
        return state.with_tensors(replace(tensor, domains=domains))


def _any_axis(state: State, axis: AxisId) -> IterDomain:
    if axis not in state.axes:
        raise refusal(
            Kind.NO_SUCH_AXIS,
            "That axis no longer belongs to any tensor, because a later step replaced it. Get the axis "
            "from its tensor again.",
        )
    return state.axes[axis]


class ParallelizeId(Step):
    """Give any axis of a tensor a parallel type, which takes effect once the axis is one of its loops.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> both = y.merge_ids(0, 1)
    >>> y.parallelize_id(both, "TIDx").set_loop_domain([both])
    y[ithreadIdx.x4{128}]
    """

    kind = "parallelize_id"
    tensor: TensorId
    source: AxisId
    parallel: ParallelType

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        [axis] = own_axes(tensor, [self.source])
        if axis.id not in tensor.loop and any(axis.id in made.inputs for made in tensor.history(tensor.loop)):
            message = (
                f"{axis.name} has been transformed into other loop axes of {tensor.name}. Parallelize one "
                "of those instead."
            )
            raise refusal(Kind.NOT_A_LOOP, message, tensors=[tensor.id], axes=[axis.id])
        return state.with_tensors(parallelized(tensor, axis, self.parallel, axis.name))


def by_hand(tensor: TensorId, transform: Transform, like: AxisId | None = None) -> Step | None:
    """The step that adds this transform, with the next free ids. An additional axis needs a `like`."""
    match transform:
        case Split(source, factor=factor, factor_is_inner=is_inner):
            return SplitId(tensor, source, factor, is_inner)
        case Merge(outer, inner):
            return MergeIds(tensor, outer, inner)
        case Resize(source, _, left, right):
            return ResizeId(tensor, source, left, right)
        case Swizzle(x, y, kind=kind):
            return SwizzleIds(tensor, x, y, kind)
        case Additional():
            return None if like is None else CloneId(tensor, like)
    assert_never(transform)


class SetLoopDomain(Step):
    """Run a tensor over these of its axes, outermost first.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.reshape(f.input("x", (4, 6)), (24,), name="y"))
    >>> y
    y[iS4{24}rf]
    >>> y.set_loop_domain(y.root_domain)
    y[iS2{4}rf, iS3{6}rf]
    """

    kind = "set_loop_domain"
    tensor: TensorId
    ids: tuple[AxisId, ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        _require_domain(tensor, (*self.ids, *tensor.domains.unlooped), "loop", Kind.BAD_LOOPS)
        return SetLoops(self.tensor, (), self.ids).apply(state)


class SetAllocationDomain(Step):
    """Lay a tensor out in memory by these of its axes, outermost first.

    `contiguity` has a flag for each. It matters for an input, whose strides may leave gaps where it is false.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.split(1, 4).set_allocation_domain([1, 0, 2]).allocation_domain
    [iS4{4}, iS2{8}, iS5{4}]
    """

    kind = "set_allocation_domain"
    tensor: TensorId
    ids: tuple[AxisId, ...]
    contiguity: tuple[bool, ...] | None = None  # by default, all are true

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        _require_domain(tensor, self.ids, "allocation", Kind.BAD_ALLOCATION)
        if reason := next(_losses(tensor, self.ids), None):
            raise _not_a_domain(tensor, self.ids, "allocation", Kind.BAD_ALLOCATION, reason)
        flags = (True,) * len(self.ids) if self.contiguity is None else self.contiguity
        if len(flags) != len(self.ids):
            axes = plural(len(self.ids), "allocation axis", "allocation axes")
            message = f"The contiguity of {tensor.name} needs a flag for each of its {axes}."
            raise refusal(Kind.BAD_STRIDES, message, tensors=[tensor.id])
        declared = zip(tensor.domain(self.ids), flags, strict=True)
        gaps = frozenset(x.id for x, flag in declared if not (flag or x.is_broadcast or x.is_reduction))
        domains = replace(tensor.domains, allocation=self.ids, noncontiguous=gaps, is_allocation_chosen=True)
        tensor = replace(tensor, domains=domains.pruned())
        return state.with_tensors(tensor.with_provenance(order_choice=None))


def _losses(tensor: Tensor, ids: Sequence[AxisId]) -> Iterator[str]:
    """Why some elements would have no cell of their own in this allocation domain."""
    back, onward = tensor.domains.route(ids)
    for transform in back:
        name = tensor.axes[transform.inputs[0]].name
        if not transform.only_regroups:
            yield (
                f"{name} is the input of a pad or a slice, so it does not have the same elements as the "
                "tensor"
            )
        if len({axis.is_reduction for axis in tensor.domain((*transform.inputs, *transform.outputs))}) > 1:
            yield f"{name} is the input of an rfactor transform, so it mixes reduced and unreduced elements"
    for resize in (transform for transform in onward if isinstance(transform, Resize)):
        if not all(can_prove(call("le", ZERO, width)) for width in (resize.left, resize.right)):
            yield f"the resize that produces {tensor.axes[resize.resized].name} may drop elements"


class SwizzleMode(StrEnum):
    LOOP = "loop"  # the loops run over the swizzled axes, and a buffer on chip follows its loops
    DATA = "data"  # the loops stay, and the swizzled axes go into the allocation domain


class SwizzleAxes(Step):
    """Swizzle two loops: each row `x` visits, or stores, its columns `y` in an order of its own.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 8)), name="y"))
    >>> y.swizzle(0, 1, mode="data").allocation_domain, y
    ([iS4{8}, iS5{8}], y[iS2{8}, iS3{8}])
    >>> y.swizzle(0, 1, "ZShape")
    y[iS6{8}, iS7{8}]
    """

    kind = "swizzle"
    positional = ("swizzle",)
    tensor: TensorId
    x: int
    y: int
    swizzle: SwizzleType = SwizzleType.XOR
    mode: SwizzleMode = SwizzleMode.LOOP

    def apply(self, state: State) -> State:
        return apply_all(state, self.parts(state))

    def parts(self, state: State) -> list[Step]:
        """The same, by hand."""
        tensor = state[self.tensor]
        places = [tensor.loop_index(self.x), tensor.loop_index(self.y)]
        x, y = (tensor.loop[place] for place in places)
        made = {x: state.next_axis, y: AxisId(state.next_axis + 1)}
        step, domain = SwizzleIds(tensor.id, x, y, self.swizzle), tensor.loop
        if self.mode is SwizzleMode.LOOP:
            require_free(state, tensor, min(places), "swizzle")
            return [step, SetLoopDomain(tensor.id, tuple(made.get(axis, axis) for axis in domain))]
        domain = tensor.allocation if tensor.allocation and {x, y} <= set(tensor.allocation) else domain
        return [step, SetAllocationDomain(tensor.id, tuple(made.get(axis, axis) for axis in domain))]


class CommitLeafToLogical(Step):
    """Make a tensor's loops its logical domain, so that its array takes their shape. Nothing may read it.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.split(1, 4).commit_leaf_to_logical().shape
    (8, 4, 4)
    """

    kind = "commit_leaf_to_logical"
    defines = True
    tensor: TensorId

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if reason := next(self._obstacles(state, tensor), None):
            message = f"Cannot make the loops of {tensor.name} its logical domain: {reason}."
            raise refusal(Kind.CANNOT_COMMIT, message, tensors=[tensor.id])
        where = f"the shapes before and after the loops of {tensor.name} became its logical domain"
        whole = tuple((size, parts, where) for _, size, parts in _split_sizes(tensor))
        tensor = tensor.with_provenance(order_choice=None, agreements=(*tensor.provenance.agreements, *whole))
        domains = replace(tensor.domains, logical=tensor.loop, needed_order=None, noncontiguous=frozenset())
        return state.with_tensors(replace(tensor, domains=domains.pruned()))

    def _obstacles(self, state: State, tensor: Tensor) -> Iterator[str]:
        if tensor.is_input:
            yield "it is an input, so the caller decides its shape. Use wb.reshape instead"
        if tensor.consumers:
            yield f"{state[tensor.consumers[0]].name} reads it in its current shape. Use wb.reshape instead"
        if alias := state.alias_of(tensor.id):
            yield f"it overwrites {state[alias.input].name}, so it must keep that shape"
        if tensor.op and tensor.op.ordered:
            yield (
                f"its {tensor.op.name} works along its current axes. Copy it with wb.set, and commit the "
                "copy instead"
            )
        if tensor.siblings:
            yield "it must keep the same shape as its siblings. Use wb.reshape instead"
        back, onward = tensor.domains.route(tensor.loop)
        if not all(isinstance(transform, Split | Merge) for transform in (*back, *onward)):
            yield "only splits and merges can become part of a logical domain. Undo the swizzle or the resize"
        if any(axis.expanded for transform in onward for axis in tensor.domain(transform.inputs)):
            yield (
                "an expanded axis is not stored, so it cannot be split or merged in memory. Use wb.reshape "
                "instead"
            )
        for axis, size, parts in _split_sizes(tensor):
            if None not in (as_int(size), as_int(parts)) and size != parts:
                yield f"the split of {axis.spelled()} is indivisible. Use a factor that divides it"


def _split_sizes(tensor: Tensor) -> Iterator[tuple[IterDomain, Expr, Expr]]:
    """Each axis of the array that a loop split takes apart, with its extent and that of the two halves."""
    for split in tensor.domains.route(tensor.loop)[1]:
        if isinstance(split, Split) and not (source := tensor.axes[split.source]).is_reduction:
            outer, inner = tensor.domain(split.outputs)
            yield source, source.extent, fold("mul", outer.extent, inner.extent)


def own_axes(tensor: Tensor, ids: Iterable[AxisId]) -> tuple[IterDomain, ...]:
    if not tensor.axes.keys() >= set(ids := tuple(ids)):
        names = listed(axis.name for axis in tensor.axes.values())
        message = f"That axis does not belong to {tensor.name}, whose axes are {names}."
        raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[tensor.id])
    return tensor.domain(ids)


def _uses(tensor: Tensor, ids: Sequence[AxisId]) -> Counter[AxisId]:
    """How often each axis is listed, or taken apart on the way to those that are."""
    return Counter([*ids, *(axis for transform in tensor.history(ids) for axis in transform.inputs)])


def _overlap(tensor: Tensor, ids: Sequence[AxisId]) -> str | None:
    repeated = [axis for axis, count in _uses(tensor, ids).items() if count > 1]
    return f"they cover {tensor.axes[repeated[0]].name} twice" if repeated else None


def _require_domain(tensor: Tensor, ids: Sequence[AxisId], name: str, kind: Kind) -> None:
    own_axes(tensor, ids)
    if not tensor.domains.is_domain(ids):
        made = [*tensor.root, *(axis for transform in tensor.history(ids) for axis in transform.outputs)]
        uses = _uses(tensor, ids)
        missing = (x.name for x in tensor.domain(made) if x.id not in uses and not x.is_broadcast)
        raise _not_a_domain(
            tensor, ids, name, kind, _overlap(tensor, ids) or f"they do not cover {listed(missing)}"
        )


def _not_a_domain(tensor: Tensor, ids: Sequence[AxisId], name: str, kind: Kind, reason: str) -> Error:
    message = (
        f"[{', '.join(axis.name for axis in tensor.domain(ids))}] cannot be the {name} domain of "
        f"{tensor.name}: {reason}. List axes that cover each element once."
    )
    return refusal(kind, message, tensors=[tensor.id], axes=ids)
