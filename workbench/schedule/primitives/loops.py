"""The steps that reshape one tensor's loop domain, or say how it runs and where it is kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import guests
from workbench.arith.expr import Expr, Symbol, find
from workbench.arith.printer import format_extent
from workbench.arith.simplify import bounds
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Tail
from workbench.ops.arguments import extent
from workbench.schedule.primitives.inline_position import Uninline, shared_loops


def _position_of(guest: Tensor) -> int:
    return guest.placement.position if guest.placement else 0


def require_free(state: State, tensor: Tensor, axis: int, action: str) -> None:
    """Refuse to change a loop that another tensor runs too."""
    shared, own = shared_loops(state, tensor), max(tensor.inline_position, tensor.compute_with_position)
    if axis >= shared:
        return
    placed = [guest for guest in guests(state).get(tensor.id, ()) if _position_of(guest) > axis]
    advice = "Uninline it, or transform before inlining."
    if axis < own:
        reason = f"it is inlined (position {own}), so its consumers run this loop too"
    elif placed:
        reason = f"{placed[0].name} is computed inside it"
        advice = "Move that out, as uninline does, or transform before compute_at."
    else:
        reason = f"a producer is inlined into it (up to position {shared})"
    raise refusal(
        Kind.AXIS_INLINED,
        f"Cannot {action} axis {axis} of {tensor.name}: {reason}. {advice}",
        tensors=[tensor.id],
        axes=[tensor.loop[axis]],
        fixes=[Uninline(tensor.id, axis)],
    )


@dataclass(frozen=True, slots=True)
class SplitAxis(Step):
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
        factor = extent(self.factor, f"The factor that splits {tensor.name}", least=1)
        if (parallel := tensor.axes[tensor.loop[at]].parallel) is not ParallelType.SERIAL:
            raise refusal(
                Kind.AXIS_PARALLEL,
                f"Cannot split axis {at} of {tensor.name}: it is {parallel}. Make it Serial first.",
                tensors=[tensor.id],
                axes=[tensor.loop[at]],
                fixes=[Parallelize(tensor.id, at, ParallelType.SERIAL)],
            )
        if self.tail is Tail.SHIFT_INWARDS and tensor.axes[tensor.loop[at]].is_reduction:
            raise refusal(
                Kind.CANNOT_SHIFT,
                f"Cannot shift the last tile of axis {at} of {tensor.name} inwards: it is a reduction, "
                "and would take some terms twice. Guard the tail.",
                tensors=[tensor.id],
                axes=[tensor.loop[at]],
                fixes=[replace(self, tail=Tail.GUARD)],
            )
        editor = DomainEditor(state.next_axis, tensor)
        halves = editor.split(tensor.loop[at], factor, self.inner, self.tail)
        return state.with_tensors(editor.finish(tensor, (*tensor.loop[:at], *halves, *tensor.loop[at + 1 :])))


@dataclass(frozen=True, slots=True)
class MergeAxes(Step):
    """The result takes the place of whichever axis came first."""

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
            reason = "they are the same axis. Name two"
        elif a.is_reduction != b.is_reduction:
            reason = "a reduction merges only with a reduction. Reorder, or merge axes of one kind"
        elif ParallelType.SERIAL not in (a.parallel, b.parallel):
            reason = f"they are {a.parallel} and {b.parallel}. Make one Serial first"
        if reason:
            message = f"Cannot merge axes {first} and {second} of {tensor.name}: {reason}."
            raise refusal(Kind.CANNOT_MERGE, message, tensors=[tensor.id], axes=[a.id, b.id])
        editor = DomainEditor(state.next_axis, tensor)
        loop = [axis for axis in tensor.loop if axis not in (a.id, b.id)]
        loop.insert(min(first, second), editor.merge(a.id, b.id))
        return state.with_tensors(editor.finish(tensor, loop))


@dataclass(frozen=True, slots=True)
class Reorder(Step):
    """Each pair is (old place, new place). The other axes fill the gaps in their present order."""

    kind = "reorder"
    tensor: TensorId
    moves: tuple[tuple[int, int], ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        moves = [(tensor.loop_index(old), tensor.loop_index(new)) for old, new in self.moves]
        sources = {new: old for old, new in moves}
        if len(set(sources.values())) < len(moves):
            message = (
                f"Cannot reorder {tensor.name} by {list(self.moves)}: an axis or a place is named twice. "
                f"Move each of its {plural(len(tensor.loop), 'axis', 'axes')} at most once."
            )
            raise refusal(Kind.REPEATED_AXIS, message, tensors=[tensor.id])
        rest = (old for old in range(len(tensor.loop)) if old not in sources.values())
        order = [sources[new] if new in sources else next(rest) for new in range(len(tensor.loop))]
        for new, old in enumerate(order):
            if new != old:
                require_free(state, tensor, new, "reorder")
        return state.with_tensors(tensor.with_domains(loop=tuple(tensor.loop[old] for old in order)))


@dataclass(frozen=True, slots=True)
class Parallelize(Step):
    kind = "parallelize"
    tensor: TensorId
    axis: int
    parallel: ParallelType

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        axis = tensor.axes[tensor.loop[tensor.loop_index(self.axis)]]
        is_spelled_out = self.parallel in (ParallelType.UNROLL, ParallelType.VECTORIZE)
        is_unbounded = find(Symbol, axis.extent) and bounds(axis.extent)[1] == math.inf
        if is_spelled_out and self.parallel is not axis.parallel and is_unbounded and not _has_region(tensor):
            message = (
                f"Cannot {self.parallel.lower()} axis {self.axis} of {tensor.name}: its extent "
                f"{format_extent(axis.extent)} is not a constant. Split it, and use the inner half."
            )
            raise refusal(Kind.EXTENT_NOT_CONSTANT, message, tensors=[tensor.id], axes=[axis.id])
        domains = tensor.domains.with_axes(replace(axis, parallel=self.parallel))
        return state.with_tensors(replace(tensor, domains=domains))


def _has_region(tensor: Tensor) -> bool:
    """Whether its loops run over a region, or may once it is placed, so that their extents say nothing."""
    return bool(tensor.placement or tensor.is_stage or (tensor.op and tensor.op.kind is OpKind.COMPUTE))


@dataclass(frozen=True, slots=True)
class SetMemory(Step):
    kind = "set_memory"
    tensor: TensorId
    memory: Memory

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if self.memory is not Memory.GLOBAL and (tensor.is_input or tensor.id in state.output_ids):
            role, cache = ("input", "cache_after") if tensor.is_input else ("output", "cache_before")
            message = f"{tensor.name} is an {role}, so it stays in global memory. Move its {cache}() instead."
            raise refusal(Kind.MUST_BE_GLOBAL, message, tensors=[tensor.id])
        return state.with_tensors(tensor.with_storage(memory=self.memory))


@dataclass(frozen=True, slots=True)
class SetAllocationOrder(Step):
    """`order` lists the logical axes, reductions included, outermost in memory first."""

    kind = "set_allocation_order"
    defines = True
    tensor: TensorId
    order: tuple[int, ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if sorted(self.order) != list(range(len(tensor.logical))):
            count = plural(len(tensor.logical), "logical axis", "logical axes")
            message = f"The allocation order of {tensor.name} must list its {count} once each, from 0."
            raise refusal(Kind.BAD_ORDER, message, tensors=[tensor.id])
        allocation = tuple(tensor.logical[axis] for axis in self.order)
        tensor = tensor.with_domains(allocation=allocation, is_allocation_chosen=True)
        return state.with_tensors(tensor.with_provenance(order_choice=None))
