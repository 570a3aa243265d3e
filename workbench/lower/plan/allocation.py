"""Where each tensor is kept, and which cell holds an element."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from workbench.arith.expr import ZERO, Expr, Var, substitute
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.kernel_ir import Buffer, Cell, Role
from workbench.lower.names import Names
from workbench.lower.plan.buffer_layout import buffer_layout
from workbench.lower.plan.loop_nest import LoopNest, is_own_accumulator
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.region import BufferDim, Region
from workbench.schedule.primitives.compute_at import StoreAt


def loop_offset(loops: Sequence[Loop], indices: Mapping[Var, Expr] | None = None) -> Expr:
    """The row-major number of a point of these loops: the present one, but for `indices`."""
    values = [(indices or {}).get(loop.var, loop.var) for loop in loops]
    return offset(values, dense_strides([loop.var.extent for loop in loops]))


def loop_volume(loops: Sequence[Loop]) -> int:
    return math.prod(loop.var.extent for loop in loops)


@dataclass(frozen=True, slots=True)
class Storage:
    """Global memory is indexed by element, and so is a region, through its `dims`.

    Any other buffer is indexed by the iteration that wrote the cell: `written` is its offset at an iteration.
    """

    buffer: Buffer
    strides: tuple[int, ...] = ()
    written: Expr = ZERO
    depth: int = 0  # the number of loops outside its allocation
    dims: tuple[BufferDim, ...] | None = None
    notes: tuple[str, ...] = ()  # where it lies otherwise than the schedule says

    def cell(self, element: Sequence[Expr], writer: Mapping[Var, Expr] | None = None) -> Cell:
        number = None if self.buffer.role is Role.INPUT else offset(element, dense_strides(self.buffer.shape))
        if self.dims is not None:
            places = [dim.place(index) for dim, index in zip(self.dims, element, strict=True)]
            return Cell(self.buffer, offset(places, self.strides), number)
        is_global = self.buffer.memory is Memory.GLOBAL
        return Cell(
            self.buffer,
            offset(element, self.strides) if is_global else simplify(substitute(self.written, writer or {})),
            number,
        )


def make_storage(state: State, tensor: Tensor, nest: LoopNest, binding: Binding, names: Names) -> Storage:
    memory = state.memory(tensor)
    role = Role.INPUT if tensor.is_input else Role.OUTPUT if tensor.id in state.output_ids else Role.TEMPORARY

    def buffer(size: int) -> Buffer:
        shape = binding.stored_shape(tensor)
        return Buffer(names.new(tensor.name), tensor.dtype, size, memory, role, tensor.id, tensor.name, shape)

    if memory is Memory.GLOBAL:
        return Storage(buffer(binding.footprint(tensor)), binding.strides(tensor))
    stage = nest.stage_of[tensor.id]
    depth = _allocation_depth(stage, nest)
    if stage.region and _holds_whole_region(state, stage):
        _require_one_pass(stage, stage.region, nest)
        sizes = [dim.size for dim in stage.region.dims]
        axes = [tensor.visible.index(x) for x in tensor.in_memory if x in tensor.visible]
        return Storage(buffer(math.prod(sizes)), dense_strides(sizes, axes), ZERO, depth, stage.region.dims)
    outside = nest.loops_around(stage)[:depth]
    kept = {
        axis: loop.var
        for loop, axis in zip(stage.loops, tensor.loop, strict=True)
        if loop in stage.result_loops
        and (
            loop.parallel.is_thread and memory is Memory.SHARED
            if loop.parallel.is_launch
            else loop not in outside
        )
    }
    layout = buffer_layout(tensor, kept, stage.index_map.extents)
    sizes = [dimension.extent for dimension in layout.dimensions]
    written = offset([dimension.index for dimension in layout.dimensions], dense_strides(sizes))
    notes = () if layout.is_exact or memory is Memory.LOCAL else (_order_not_kept(tensor),)
    return Storage(buffer(math.prod(sizes)), written=written, depth=depth, notes=notes)


def _order_not_kept(tensor: Tensor) -> str:
    return (
        f"{tensor.name} cannot lie in the order {list(tensor.memory_order)}: the part of it that a block "
        "holds is not a box of its logical axes, so that part lies in the order of its loops. "
        "Split its axes into tiles before merging them."
    )


def _require_one_pass(stage: Stage, region: Region, nest: LoopNest) -> None:
    """Inlining can stand a host inside a loop that it lacks, which would take a ring round again."""
    inside = dropwhile(lambda loop: loop.var not in region.warm_up, nest.loops_around(stage))
    is_repeated = any(loop.is_serial and loop not in (*stage.attach_loops, *stage.loops) for loop in inside)
    if is_repeated and any(dim.origin is None for dim in region.dims):
        tensor, place = stage.tensor, stage.tensor.placement
        assert place
        message = (
            f"The window of {tensor.name} cannot slide: inlining puts a loop of a later tensor among those "
            "that it slides along. Store it where it is computed, or inline its host less deeply."
        )
        fix = StoreAt(tensor.id, place.consumer, place.position)
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, place.consumer], fixes=[fix])


def _holds_whole_region(state: State, stage: Stage) -> bool:
    """Not where each thread or block holds a part. Nor an accumulator, whose idle cells are cleared too."""
    is_local = state.memory(stage.tensor) is Memory.LOCAL
    own = [loop.parallel for loop in stage.loops if loop in stage.result_loops]
    if any(parallel.is_block or (is_local and parallel.is_thread) for parallel in own):
        return False
    return not (stage.op.reducer and is_own_accumulator(state, stage.tensor))


def _allocation_depth(stage: Stage, nest: LoopNest) -> int:
    """Inside the loops that it is inlined in, as far as all its consumers are."""
    position = min(tensor.inline_position for tensor in stage.tensors)
    loops = nest.loops_around(stage)
    kept = stage.region.kept_across if stage.region else ()
    inside = [*stage.loops[position:], *(loop for loop in stage.attach_loops if loop.var in kept)]
    own = next((depth for depth, loop in enumerate(loops) if loop in inside), len(loops))
    return min(
        own, nest.reduction_depth(stage), *(nest.shared_depth(stage, c) for c in nest.consumers[stage])
    )
