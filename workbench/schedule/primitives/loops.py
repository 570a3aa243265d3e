"""The steps that transform one tensor's loops, and say how they run and where the tensor is kept.

The examples show a loop domain as the extents of its loops, outermost first.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import assert_never

from workbench.analysis.inlining.best_effort_replay import recipes
from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Symbol, call, find
from workbench.arith.interval import can_prove
from workbench.arith.printer import format_extent
from workbench.arith.simplify import bounds
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, OpKind
from workbench.ir.python_syntax import handle, variable
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Memory, Root, Storage, Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, Tail, Transform
from workbench.ops.arguments import extent
from workbench.schedule.primitives.define import require_order
from workbench.schedule.primitives.fuse_loops import FuseLoops
from workbench.schedule.primitives.inline_position import Uninline, shared_loops


def require_free(state: State, tensor: Tensor, axis: int, action: str) -> None:
    """Refuse to change a loop that another tensor runs too."""
    shared, own = shared_loops(state, tensor), tensor.shared_position
    if axis >= shared:
        return
    placed = [state[id_] for id_, position in state.attached_to(tensor.id).items() if position > axis]
    for id_, point in state.fused.items():
        if tensor.id in (id_, point.consumer) and axis < point.position:
            other = state[point.consumer if id_ == tensor.id else id_]
            message = (
                f"Cannot {action} axis {axis} of {tensor.name}: {other.name} shares this loop. Transform "
                "both tensors before calling fuse_loops."
            )
            raise _loop_refusal(
                Kind.AXIS_INLINED, message, tensor, axis, FuseLoops(id_, point.consumer, axis)
            )
    advice = "Call f.uninline_all() first, or apply transforms before inlining."
    if axis < own:
        reason = f"it is inlined at position {own}"
        reason += ", so its consumers share this loop" if tensor.consumers else ""
    elif placed:
        reason = f"{placed[0].name} is computed inside it"
        advice = "Move that tensor out of the loop first, or apply transforms before compute_at."
    else:
        reason = f"a producer is inlined into it (up to position {shared})"
    message = f"Cannot {action} axis {axis} of {tensor.name}: {reason}. {advice}"
    raise _loop_refusal(Kind.AXIS_INLINED, message, tensor, axis, Uninline(tensor.id, axis))


def _loop_refusal(kind: Kind, message: str, tensor: Tensor, axis: int, fix: Step) -> Error:
    return refusal(kind, message, tensors=[tensor.id], axes=[tensor.loop[axis]], fixes=[fix])


class SplitAxis(Step):
    """Split one loop into an outer and an inner one. `tail` says what happens if `factor` does not divide it.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> y.split(1, 5)
    y[iS2{8}, iS4{4}, iS5{5}]
    """

    kind = "split"
    tensor: TensorId
    axis: int
    factor: Expr
    inner: bool = True  # False fixes the extent of the outer half instead
    tail: Tail = Tail.GUARD

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        at = tensor.loop_index(self.axis)
        require_free(state, tensor, at, "split")
        factor = extent(self.factor, f"The split factor for {tensor.name}", least=1)
        if (parallel := tensor.axes[tensor.loop[at]].parallel) is not ParallelType.SERIAL:
            message = f"Cannot split axis {at} of {tensor.name}: it is {parallel}. Make it Serial first."
            fix = Parallelize(tensor.id, at, ParallelType.SERIAL)
            raise _loop_refusal(Kind.AXIS_PARALLEL, message, tensor, at, fix)
        if self.tail is Tail.SHIFT_INWARDS and tensor.axes[tensor.loop[at]].is_reduction:
            message = (
                f"Cannot shift the last tile of axis {at} of {tensor.name} inwards: it is a reduction axis, "
                "so some terms would be accumulated twice. Use a guarded tail instead."
            )
            raise _loop_refusal(Kind.CANNOT_SHIFT, message, tensor, at, replace(self, tail=Tail.GUARD))
        editor = DomainEditor(state.next_axis, tensor)
        halves = editor.split(tensor.loop[at], factor, self.inner, self.tail)
        return state.with_tensors(editor.finish(tensor, (*tensor.loop[:at], *halves, *tensor.loop[at + 1 :])))


class MergeAxes(Step):
    """Merge two loops into one, which takes the place of whichever came first.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> y.merge(0)
    y[iS4{128}]
    """

    kind = "merge"
    positional = ("inner",)
    tensor: TensorId
    outer: int
    inner: int | None = None  # by default, the axis after `outer`

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        first = tensor.loop_index(self.outer)
        second = tensor.loop_index(self.outer + 1 if self.inner is None else self.inner)
        require_free(state, tensor, min(first, second), "merge")
        a, b = tensor.domain((tensor.loop[first], tensor.loop[second]))
        reason = None
        if first == second:
            reason = "they are the same axis. Name two different axes"
        elif a.is_reduction != b.is_reduction:
            reason = (
                "a reduction axis can be merged only with another reduction axis. Reorder first, or merge "
                "axes of the same kind"
            )
        elif ParallelType.SERIAL not in (a.parallel, b.parallel):
            reason = f"they are {a.parallel} and {b.parallel}. Make one Serial first"
        if reason:
            message = f"Cannot merge axes {first} and {second} of {tensor.name}: {reason}."
            raise refusal(Kind.CANNOT_MERGE, message, tensors=[tensor.id], axes=[a.id, b.id])
        editor = DomainEditor(state.next_axis, tensor)
        loop = [axis for axis in tensor.loop if axis not in (a.id, b.id)]
        loop.insert(min(first, second), editor.merge(a.id, b.id))
        return state.with_tensors(editor.finish(tensor, loop))


class Reorder(Step):
    """Move loops. Each pair is (old place, new place), and the other loops fill the gaps in order.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> y.reorder({1: 0})
    y[iS3{16}, iS2{8}]
    """

    kind = "reorder"
    tensor: TensorId
    moves: tuple[tuple[int, int], ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        moves = [(tensor.loop_index(old), tensor.loop_index(new)) for old, new in self.moves]
        if (order := new_order(moves, len(tensor.loop))) is None:
            message = (
                f"Cannot reorder {tensor.name} by {list(self.moves)}: an axis or a new position is named "
                f"twice. Move each of its {plural(len(tensor.loop), 'axis', 'axes')} at most once."
            )
            raise refusal(Kind.REPEATED_AXIS, message, tensors=[tensor.id])
        for new, old in enumerate(order):
            if new != old:
                require_free(state, tensor, new, "reorder")
        return state.with_tensors(tensor.with_domains(loop=tuple(tensor.loop[old] for old in order)))


def new_order(moves: Sequence[tuple[int, int]], count: int) -> list[int] | None:
    """The old place of each of `count` axes after these moves, or None if they name an axis twice."""
    sources = {new: old for old, new in moves}
    if len(set(sources.values())) < len(moves):
        return None
    rest = (old for old in range(count) if old not in sources.values())
    return [sources[new] if new in sources else next(rest) for new in range(count)]


def splits_and_merges(
    tensor: TensorId, start: Sequence[AxisId], transforms: Iterable[Transform], end: Sequence[AxisId]
) -> list[Step] | None:
    """The steps that take a tensor's loops from `start` to `end`, if these transforms can do it in turn.

    >>> splits_and_merges(0, [5, 6], [Merge(6, 5, 7)], [7])
    [MergeAxes(tensor=0, outer=1, inner=0)]
    """
    loop, steps = list(start), list[Step]()
    for transform in transforms:
        places = [loop.index(axis) for axis in dict.fromkeys(transform.inputs) if axis in loop]
        match transform, places:
            case Split(factor=factor, factor_is_inner=is_inner, tail=tail), [place]:
                steps.append(SplitAxis(tensor, place, factor, is_inner, tail))
            case Merge(), [outer, inner]:
                steps.append(MergeAxes(tensor, outer, None if inner == outer + 1 else inner))
            case _:
                return None
        loop = [axis for axis in loop if axis not in transform.inputs]
        loop[min(places) : min(places)] = transform.outputs
    if sorted(loop) != sorted(end):
        return None
    moves = tuple((old, new) for old, axis in enumerate(loop) if (new := end.index(axis)) != old)
    return [*steps, Reorder(tensor, moves)] if moves else steps


class Tile(Composite):
    """Split several loops, and put all the outer halves before all the inner ones, as TVM and Halide do.

    The loops that are not split stay where they are.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> y.tile([0, 1], [4, 2])
    y[iS6{2}, iS4{8}, iS7{4}, iS5{2}]
    """

    kind = "tile"
    tensor: TensorId
    axes: tuple[int, ...]
    factors: tuple[Expr, ...]

    def expand(self, state: State) -> Sequence[Step]:
        tensor = state[self.tensor]
        axes = _distinct(tensor, self.axes, "tile")
        if len(axes) != len(self.factors):
            message = f"Cannot tile axes {list(self.axes)} of {tensor.name}: give one factor for each."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        pairs = sorted(zip(axes, self.factors, strict=True), key=lambda pair: -pair[0])
        outer = [axis + sum(other < axis for other in axes) for axis in axes]
        halves = [*outer, *(place + 1 for place in outer)]
        moves = tuple(zip(halves, sorted(halves), strict=True))
        return [*(SplitAxis(tensor.id, axis, factor) for axis, factor in pairs), Reorder(tensor.id, moves)]


class Fuse(Composite):
    """Merge several loops, listed outermost first. The result takes the place of whichever came first.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (2, 3, 4)), name="y"))
    >>> y
    y[iS3{2}, iS4{3}, iS5{4}]
    >>> y.fuse(0, 1, 2)
    y[iS7{24}]
    """

    kind = "fuse"
    variadic = "axes"
    tensor: TensorId
    axes: tuple[int, ...]

    def expand(self, state: State) -> Sequence[Step]:
        merged, *rest = _distinct(state[self.tensor], self.axes, "fuse")
        steps = []
        while rest:
            steps.append(MergeAxes(self.tensor, merged, inner := rest.pop(0)))
            merged, removed = sorted((merged, inner))
            rest = [axis - (axis > removed) for axis in rest]
        return steps


def _distinct(tensor: Tensor, axes: Sequence[int], action: str) -> list[int]:
    places = [tensor.loop_index(axis) for axis in axes]
    if not places or len(set(places)) < len(places):
        message = f"Cannot {action} axes {list(axes)} of {tensor.name}: name one or more axes, each once."
        raise refusal(Kind.REPEATED_AXIS if places else Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    return places


class SetLoops(Step):
    """Replace a loop domain whole. This is what propagation comes down to.

    It adds `transforms`, whose outputs take the next free ids, and runs the tensor over `loop`. Each of
    `twins` pairs a new axis with an old one, of any tensor, that has the same index and extent.
    A resize may cut elements off. Lowering then proves that nothing reads those.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> f.apply(SetLoops(y._id, (Merge(2, 3, 4),), loop=(4,)))
    >>> y
    y[iS4{128}]
    """

    kind = "set_loops"
    is_internal = True
    tensor: TensorId
    transforms: tuple[Transform, ...]
    loop: tuple[AxisId, ...]
    twins: tuple[tuple[AxisId, AxisId], ...] = ()

    def apply(self, state: State) -> State:
        old = state[self.tensor]
        editor = DomainEditor(state.next_axis, old)
        for transform in self.transforms:
            made = _fits(editor, transform) and editor.replay(transform, transform.inputs)
            if made != transform.outputs:
                raise _malformed(old, "a transform does not match its axes")
        for axis, twin in self.twins:
            if axis in old.axes or axis not in editor.axes or not may_equal(state, editor.axes[axis], twin):
                raise _malformed(old, "an axis does not have the extent of the axis that it was copied from")
            editor.update(axis, twin=twin)
        new = editor.finish(old, self.loop)
        if not new.domains.is_domain((*new.loop, *new.domains.unlooped)):
            raise _malformed(old, "they would not cover each of its elements once")
        if shared := shared_loops(state, old):
            before, after = recipes(old), recipes(new)
            for place, (was, now) in enumerate(zip_longest(old.loop[:shared], new.loop[:shared])):
                if before.get(was) != after.get(now):
                    require_free(state, old, place, "replace")
        return state.with_tensors(new)

    def summary(self, state: State) -> str:
        tensor = self.apply(state)[self.tensor]
        loops = ", ".join(format_extent(axis.extent) for axis in tensor.domain(tensor.loop))
        return f"# {variable(state, self.tensor)} loops over [{loops}]"


def _fits(editor: DomainEditor, transform: Transform) -> bool:
    if not editor.axes.keys() >= set(transform.inputs):
        return False
    reductions = [editor.axes[axis].is_reduction for axis in transform.inputs]
    match transform:
        case Split(factor=factor):
            extent(factor, "The factor of a split", least=1)
            return True
        case Merge():
            return all(reductions) or not any(reductions)
        case Resize():
            return not any(reductions)
        case Swizzle(x, y, kind=kind):
            return editor.swizzle_obstacle(x, y, kind) is None
        case Additional(extent=size):
            extent(size, "The extent of an additional axis")
            return True
        case _:
            assert_never(transform)


def may_equal(state: State, axis: IterDomain, twin: AxisId) -> bool:
    """Extents that only the sizes of a call can tell apart are compared then, by `check_sizes`."""
    if twin not in state.axes:
        return False
    other = state.axes[twin].extent
    return axis.extent == other or not can_prove(call("ne", axis.extent, other))


def _malformed(tensor: Tensor, reason: str) -> Error:
    message = f"Cannot give {tensor.name} those loops: {reason}. Split, merge and reorder it directly."
    return refusal(Kind.BAD_LOOPS, message, tensors=[tensor.id])


class Parallelize(Step):
    """Say how a loop runs: across blocks or threads, vectorized, unrolled, unswitched or serially.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y
    y[iS2{8}, iS3{16}]
    >>> y.parallelize(1, "TIDx")
    y[iS2{8}, ithreadIdx.x3{16}]
    """

    kind = "parallelize"
    tensor: TensorId
    axis: int
    parallel: ParallelType

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        axis = tensor.axes[tensor.loop[tensor.loop_index(self.axis)]]
        return state.with_tensors(parallelized(tensor, axis, self.parallel, f"axis {self.axis}"))


def parallelized(tensor: Tensor, axis: IterDomain, parallel: ParallelType, name: str) -> Tensor:
    """The tensor with this parallel type on one of its axes, which a refusal calls `name`."""
    is_spelled_out = parallel in (ParallelType.UNROLL, ParallelType.VECTORIZE)
    is_unbounded = find(Symbol, axis.extent) and bounds(axis.extent)[1] == math.inf
    if is_spelled_out and parallel is not axis.parallel and is_unbounded and not _has_region(tensor):
        message = (
            f"Cannot {parallel.lower()} {name} of {tensor.name}: its extent {format_extent(axis.extent)} is "
            f"not a constant. Split it by a constant factor, and {parallel.lower()} the inner axis."
        )
        raise refusal(Kind.EXTENT_NOT_CONSTANT, message, tensors=[tensor.id], axes=[axis.id])
    return replace(tensor, domains=tensor.domains.with_axes(replace(axis, parallel=parallel)))


class ParallelizeEach(Composite):
    """Give the loop at one place of several tensors the same parallel type.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> f.apply(ParallelizeEach((t._id, y._id), 1, ParallelType.TIDX))
    >>> print(f.history()["code"].iloc[-1])
    for each in [t, y]: each.parallelize(1, 'TIDx')
    """

    kind = "parallelize_each"
    is_internal = True
    tensors: tuple[TensorId, ...]
    axis: int
    parallel: ParallelType

    def expand(self, state: State) -> Sequence[Step]:
        return [Parallelize(tensor, self.axis, self.parallel) for tensor in self.tensors]

    def summary(self, state: State) -> str:
        tensors = ", ".join(variable(state, tensor) for tensor in self.tensors)
        return f"for each in [{tensors}]: each.parallelize({self.axis}, {self.parallel.value!r})"


def _has_region(tensor: Tensor) -> bool:
    """Whether its loops run over a region, or may once it is attached, which makes them shorter."""
    return bool(tensor.placement or tensor.is_stage or (tensor.op and tensor.op.kind is OpKind.COMPUTE))


class SetMemory(Step):
    """Keep a tensor's buffer in registers, in shared memory or in global memory.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> f.describe()["tensors"]["t"]["memory"]
    'local'
    >>> _ = t.set_memory("shared")
    >>> f.describe()["tensors"]["t"]["memory"]
    'shared'
    """

    kind = "set_memory"
    tensor: TensorId
    memory: Memory

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if self.memory is not Memory.GLOBAL and (tensor.is_input or tensor.id in state.output_ids):
            role, cache = ("input", "cache_after") if tensor.is_input else ("output", "cache_before")
            message = (
                f"{tensor.name} is an {role}, so it stays in global memory. Call "
                f"{handle(tensor.name)}.{cache}(), and set the memory of the new tensor instead."
            )
            raise refusal(Kind.MUST_BE_GLOBAL, message, tensors=[tensor.id])
        return state.with_tensors(tensor.with_storage(memory=self.memory))


class SetAllocationOrder(Step):
    """Lay a tensor out in memory. `order` lists its logical axes, reductions included, outermost first.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.allocation_domain
    [iS2{8}, iS3{16}]
    >>> y.set_allocation_order([1, 0]).allocation_domain
    [iS3{16}, iS2{8}]
    """

    kind = "set_allocation_order"
    defines = True
    tensor: TensorId
    order: tuple[int, ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        subject, nouns = f"The allocation order of {tensor.name}", ("logical axis", "logical axes")
        require_order(self.order, len(tensor.logical), subject, *nouns, tensors=[tensor.id])
        allocation = tuple(tensor.logical[axis] for axis in self.order)
        gaps = frozenset(tensor.logical[axis] for axis in tensor.noncontiguous)
        domains = replace(
            tensor.domains, allocation=allocation, noncontiguous=gaps, is_allocation_chosen=True
        )
        tensor = replace(tensor, domains=domains.pruned())
        return state.with_tensors(tensor.with_provenance(order_choice=None))


class ClearSchedule(Step):
    """Take back all that the schedule says about loops, memory and kernels.

    The tensors that the schedule added, such as caches, stay. So do allocation domains, and the
    segment of an attention op.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.merge(0).parallelize(0, "TIDx")
    y[ithreadIdx.x4{128}]
    >>> f.clear_schedule()
    >>> y
    y[iS2{8}, iS3{16}]
    """

    kind = "clear_schedule"

    def apply(self, state: State) -> State:
        cleared = state.with_tensors(*map(_cleared, state))
        return replace(cleared, promotion="classic", groups=(), reduction_groups=(), fused={})


def _cleared(tensor: Tensor) -> Tensor:
    domains, storage = tensor.domains.unscheduled(), Storage(given_layout=tensor.given_layout)
    return replace(
        tensor, domains=domains, location=Root(tensor.provenance.borders_attention), storage=storage
    )


class Specialize(Step):
    """Record that a tensor's loops are those that Halide's `specialize` gives it where `condition` holds.

    The condition is on sizes and scalar inputs. The loops compute the same values at any other call.

    >>> from workbench.arith.expr import Symbol
    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", ("N",)), name="y"))
    >>> f.apply(Specialize(y._id, Symbol("N") >= 8))
    >>> y._ir.provenance.specialized_for == (Symbol("N") >= 8)
    True
    """

    kind = "specialize"
    is_internal = True
    tensor: TensorId
    condition: Expr

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if self.condition.dtype is not DType.BOOL or find(Load, self.condition):
            message = f"A specialization of {tensor.name} needs a comparison of sizes or scalar inputs."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        return state.with_tensors(tensor.with_provenance(specialized_for=self.condition))
