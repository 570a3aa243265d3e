"""The calls that schedule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.values import not_understood, out_of_scope
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, ids_of
from workbench.frontend.nvfuser.products import located
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import working
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.policies.inline import InlineAllAt, InlineAt, InlineMost, ReplayAndInline
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.domains import ParallelizeId
from workbench.schedule.primitives.group_reductions import GroupReductions
from workbench.schedule.primitives.loops import (
    MergeAxes,
    Parallelize,
    Reorder,
    SplitAxis,
)
from workbench.schedule.rewrites.rfactor import RFactor

Tensors = list[TensorRef] | None
Axes = list[AxisRef] | None
ParallelTypes = list[ParallelType] | None

_MODES = {"Standard": "standard", "BestEffort": "best_effort", "MostInlined": "most_inlined"}


@method("split", "inner_split", "outer_split")
def split(c: Context, tv: TensorRef, axis: int, factor: Expr, inner: bool = True, *, name: str) -> TensorRef:
    owner, axis = located(c, tv, axis)
    c.take(SplitAxis(owner.id, axis, factor, inner and name != "outer_split"))
    return tv


@method("merge")
def merge(c: Context, tv: TensorRef, outer: int, inner: int | None = None) -> TensorRef:
    c.take(MergeAxes(tv.id, outer, inner))
    return tv


@method("flatten")
def flatten(c: Context, tv: TensorRef, start: int = 0, end: int = -1) -> TensorRef:
    if c[tv].loop:
        first = c[tv].loop_index(start)
        for _ in range(first, c[tv].loop_index(end)):
            merge(c, tv, first)
    return tv


@method("reorder")
def reorder(c: Context, tv: TensorRef, moves: list[tuple[int, int]]) -> TensorRef:
    c.take(Reorder(tv.id, tuple(moves)))
    return tv


@method("reorder")
def reorder_all(c: Context, tv: TensorRef, places: list[int]) -> TensorRef:
    return reorder(c, tv, list(enumerate(places)))


@method("parallelize")
def parallelize(c: Context, axis: AxisRef, parallel: ParallelType) -> None:
    tensor = c.owner(axis)
    if axis.id in tensor.loop:
        c.take(Parallelize(tensor.id, tensor.loop.index(axis.id), parallel))
    else:
        c.take(ParallelizeId(tensor.id, axis.id, parallel))


@method("promoteReuse")
def promote_reuse(c: Context, tv: TensorRef, is_wanted: bool = True) -> None:
    c.note("It only lets nvFuser reuse this shared memory, which does not affect the loops or the values.")


@method("padToMultipleOfWarp")
def pad_to_warp(c: Context, axis: AxisRef, size: Any = None) -> None:
    c.note("The workbench does not pad blocks to whole warps. This does not affect the loops or the values.")


@function("preseg_passes::OptimizationPass::runPass", "OptimizationPass::runPass")
def run_pass(c: Context, fusion: Any, *, template: str) -> None:
    if (name := template.rpartition("::")[2]) != "AllocationDomainPass":
        raise out_of_scope(f"the pass {name}")
    c.take(InferAllocationOrder())


@method("rFactor")
@function("ir_utils::rFactorHelper", "ir_utils::rfactorHelper")
def rfactor(c: Context, tv: TensorRef, axes: list[int]) -> TensorRef:
    loops = [located(c, tv, axis) for axis in axes]
    owner = loops[0][0] if loops else tv
    return rfactor_siblings(c, owner, [axis for _, axis in loops], [owner])[0]


@method("rFactor")
def rfactor_siblings(
    c: Context, tv: TensorRef, axes: list[int], siblings: list[TensorRef]
) -> list[TensorRef]:
    outputs = c.state.op_outputs(c[tv].id)
    if not all(sibling.id in outputs for sibling in siblings):
        raise refusal(Kind.BAD_ARGUMENT, f"rFactor takes only the siblings of {c[tv].name}.")
    made = c.take(RFactor(tv.id, tuple(axes)))
    return [made[outputs.index(sibling.id)] for sibling in siblings]


@function("groupReductions")
def group_reductions(c: Context, reductions: list[TensorRef], error_on_failure: bool = True) -> bool:
    step = GroupReductions(ids_of(reductions))
    if is_possible := error_on_failure or bool(working(c.state, [step])):
        c.take(step)
    return is_possible


@method("computeAt")
def compute_at(
    c: Context, tv: TensorRef, consumer: TensorRef, position: int, mode: Enumerator | None = None
) -> TensorRef:
    if mode and mode.name not in _MODES:
        raise Mismatch
    how = _MODES[mode.name if mode else "Standard"]
    c.take(ReplayAndInline(tv.id, consumer.id, position, how, c.recording.inlining))
    return tv


@method("inlineAt")
def inline_at(c: Context, tv: TensorRef, position: int, best_effort: bool = False) -> None:
    c.take(InlineAt(tv.id, position, best_effort, c.recording.inlining))


@function("inlineMost")
def inline_most(c: Context, uninlinable: Axes = None) -> None:
    if uninlinable == []:
        message = (
            "An empty list passed to inlineMost means all tensors or none, depending on its C++ type. "
            "Omit the argument."
        )
        raise not_understood(message)
    c.take(InlineMost(c.recording.inlining, uninlinable=ids_of(uninlinable)))


@function("inlineMost")
def inline_selected_most(c: Context, selected: list[TensorRef], uninlinable: Axes = None) -> None:
    c.take(InlineMost(c.recording.inlining, ids_of(selected), uninlinable=ids_of(uninlinable)))


@function("inlineAllAt")
def inline_all_at(c: Context, *arguments: Any) -> None:
    FUNCTIONS.call(c, "inlineSelectedAt", [None, *arguments])


@function("inlineSelectedAt")
def inline_selected_at(
    c: Context, selected: Tensors, tv: TensorRef, at: int, best_effort: bool = False, uninlinable: Axes = None
) -> None:
    chosen = None if selected is None else ids_of(selected)
    c.take(InlineAllAt(tv.id, at, best_effort, chosen, c.recording.inlining, ids_of(uninlinable)))


@dataclass(frozen=True, slots=True)
class Propagator(OfFusion):
    reference: TensorRef
    position: int
    inlining: str | None = None  # the mode of an InlinePropagator


@dataclass(frozen=True, slots=True)
class Selector(OfFusion):
    selected: tuple[TensorId, ...]


@dataclass(frozen=True, slots=True)
class SpanningTree(OfFusion):
    reference: TensorRef
    selected: tuple[TensorId, ...] | None


@function("TransformPropagator", "TransformPropagatorWithCheck")
def propagator(c: Context, tv: TensorRef, position: int = -1) -> Propagator:
    """The position is fixed here, though the loops may change before the traversal."""
    return Propagator(tv, c[tv].loop_boundary(position))


@function("InlinePropagator")
def inline_propagator(c: Context, tv: TensorRef, position: int, mode: Enumerator | None = None) -> Propagator:
    return Propagator(tv, position, mode.name if mode else "Standard")


FUNCTIONS.table(list[TensorRef], {"SetSelector": lambda c, selected: Selector(ids_of(selected))})


@function("MaxLogicalDomainInfoSpanningTree", "MaxRootDomainInfoSpanningTree")
def spanning_tree(c: Context, tv: TensorRef, selector: Selector | None = None) -> SpanningTree:
    return SpanningTree(tv, selector.selected if selector else None)


@method("traverse")
def traverse(c: Context, tree: SpanningTree, propagator: Propagator) -> None:
    tv, position, selected = propagator.reference, propagator.position, tree.selected
    if tree.reference != tv:
        raise not_understood(
            "The spanning tree and the propagator start from different tensors. "
            "Use the same reference tensor for both."
        )
    if propagator.inlining == "MostInlined":
        c.take(InlineMost(c.recording.inlining, selected))
    elif propagator.inlining:
        c.take(
            InlineAllAt(tv.id, position, propagator.inlining == "BestEffort", selected, c.recording.inlining)
        )
    else:
        c.take(Propagate(tv.id, -1 if position == len(c[tv].loop) else position, selected))


@function("TransformPropagator::from", "scheduler_utils::transformPropagateToAllFrom")
def propagate(c: Context, tv: TensorRef, position: int = -1) -> None:
    c.take(Propagate(tv.id, position))


@function("scheduler_utils::parallelizeAllLike", "parallelizeAllLike")
def parallelize_like(
    c: Context, tv: TensorRef, selected: list[TensorRef], types: ParallelTypes = None, padding: bool = True
) -> None:
    parallelize_like_at(c, tv, -1, selected, types)


@function("scheduler_utils::parallelizeAllLike", "parallelizeAllLike")
def parallelize_types_like(
    c: Context, tv: TensorRef, types: list[ParallelType], padding: bool = True
) -> None:
    parallelize_like_at(c, tv, -1, None, types)


@function("scheduler_utils::parallelizeAllLike", "parallelizeAllLike")
def parallelize_like_at(
    c: Context,
    tv: TensorRef,
    at: int = -1,
    selected: Tensors = None,
    types: ParallelTypes = None,
    padding: bool = True,
) -> None:
    c.take(ParallelizeLike(tv.id, at, ids_of(selected) or None, tuple(types or ()) or None))


@function("allParallelTypesExcept")
def types_except(c: Context, left_out: list[Enumerator]) -> list[Enumerator]:
    every = [Enumerator("ParallelType", parallel.value) for parallel in ParallelType]
    return [parallel for parallel in every if parallel not in left_out]
