"""Allocation: each tensor's buffer, the loops that it is allocated inside, and the cell of each element."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from workbench.arith.expr import ZERO, Expr, Var, substitute
from workbench.arith.prover import is_static
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId
from workbench.ir.addressing import Addressing
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Swizzle
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.kernel_ir import Buffer, Cell, Role
from workbench.lower.names import Names
from workbench.lower.plan.buffer_layout import allocated_layout, buffer_layout, has_own_path, transposed_tile
from workbench.lower.plan.circular_buffer import Pipeline, pipeline_notes, pipeline_of
from workbench.lower.plan.indexing import require_swizzles_fit
from workbench.lower.plan.loop_nest import LoopNest, is_own_accumulator
from workbench.lower.plan.stage import Stage
from workbench.lower.regions.region import BufferDim, Region
from workbench.schedule.primitives.compute_at import StoreAt


@dataclass(frozen=True, slots=True)
class Allocation:
    """A tensor's buffer, and how it is indexed.

    Global memory and regions are indexed by element, through `dims` and then `strides` or `addressing`. Any
    other buffer is indexed by the iteration that wrote the cell, and `written` is its offset at an iteration.
    """

    buffer: Buffer
    depth: int = 0  # the number of loops outside it
    dims: tuple[BufferDim, ...] = ()
    strides: tuple[int, ...] = ()
    written: Expr | None = None
    notes: tuple[str, ...] = ()  # where its layout is not the one that the schedule asks for
    addressing: Addressing | None = None  # for an allocation domain that strides cannot express
    unlooped: tuple[int, ...] = ()  # beside `written`, the stride of each axis that an update has no loop for
    pipeline: Pipeline | None = None  # for a circular buffer, whose cells above are those of one slot

    def cell(self, element: Sequence[Expr], writer: Mapping[Var, Expr] | None = None) -> Cell:
        """The cell that holds an element, which the iteration `writer` computed, or else the present one."""
        number = None if self.buffer.role is Role.INPUT else offset(element, dense_strides(self.buffer.shape))
        if self.written is not None:
            within = offset(element, self.unlooped) if self.unlooped else ZERO
            index = simplify(substitute(self.written, writer or {}) + within)
        else:
            places = [dim.place(index) for dim, index in zip(self.dims, element, strict=True)]
            index = self.addressing.address(places) if self.addressing else offset(places, self.strides)
        if self.pipeline:
            index = offset([self.pipeline.slot, index], [self.buffer.size // self.pipeline.options.stages, 1])
        return Cell(self.buffer, index, number)

    def cell_at(self, element: Sequence[Expr]) -> Cell:
        """As `cell`, for indices that may come from data, which the simplifier must not see into."""
        pairs = enumerate(zip(element, self.buffer.shape, strict=True))
        known = [x if is_static(x) else Var(f"any{axis}", max(size, 1)) for axis, (x, size) in pairs]
        data = {var: x for var, x in zip(known, element, strict=True) if var != x}
        return Cell(self.buffer, *(substitute(part, data) for part in self.cell(known).children))


def allocate(state: State, tensor: Tensor, nest: LoopNest, binding: Binding, names: Names) -> Allocation:
    """A buffer on chip has cells only for the loops inside its allocation, so inlining shrinks it.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (4, 8)), name="t")
    >>> _ = f.output(wb.exp(t))
    >>> f.kernel().loop_nest.splitlines()[0]
    't = local float32[32]'
    >>> _ = t.inline_at(1)
    >>> f.kernel().loop_nest.splitlines()[1]
    '  t = local float32[8]'
    """
    one = _allocate_once(state, tensor, nest, binding, names)
    if not (pipeline := tensor.op and pipeline_of(state, stage := nest.stage_of[tensor.id], nest)):
        return one
    buffer = replace(one.buffer, size=one.buffer.size * pipeline.options.stages)
    notes = (*one.notes, *pipeline_notes(stage, pipeline))
    return replace(one, buffer=buffer, depth=pipeline.depth, notes=notes, pipeline=pipeline)


def _allocate_once(
    state: State, tensor: Tensor, nest: LoopNest, binding: Binding, names: Names
) -> Allocation:
    memory, shape = state.memory(tensor), binding.stored_shape(tensor)
    role = Role.INPUT if tensor.is_input else Role.OUTPUT if tensor.id in state.output_ids else Role.TEMPORARY

    def buffer(size: int) -> Buffer:
        return Buffer(names.new(tensor.name), tensor.dtype, size, memory, role, tensor.id, tensor.name, shape)

    if memory is Memory.GLOBAL:
        dims = tuple(BufferDim(ZERO, size) for size in shape)
        if packing := binding.packing(tensor):
            notes = () if role is Role.TEMPORARY else (_is_copied(tensor),)
            return Allocation(buffer(binding.evaluate(packing.size)), 0, dims, (), None, notes, packing)
        return Allocation(buffer(binding.footprint(tensor)), 0, dims, binding.strides(tensor))
    stage = nest.stage_of[tensor.id]
    depth = _allocation_depth(state, stage, nest)
    if stage.region and holds_whole_region(state, stage):
        _require_one_pass(stage, stage.region, nest)
        sizes = [dim.size for dim in stage.region.dims]
        if tensor.domains.is_allocation_transformed and tensor.domains.is_allocation_chosen:
            tile = binding.addressing(tensor, sizes)
            require_swizzles_fit(tensor, tensor.history(tensor.allocation_domain), tile)
            return Allocation(buffer(binding.evaluate(tile.size)), depth, stage.region.dims, addressing=tile)
        axes = [tensor.visible.index(x) for x in tensor.in_memory if x in tensor.visible]
        return Allocation(buffer(math.prod(sizes)), depth, stage.region.dims, dense_strides(sizes, axes))
    kept = spanned_loops(state, tensor, nest)
    transposed = transposed_tile(state, tensor) if memory is Memory.SHARED else None
    layout, is_exact = buffer_layout(tensor, kept, stage.extents, transposed)
    if has_own_path(tensor, kept):
        exact = allocated_layout(stage, tensor, kept.values(), is_guarded=memory is Memory.SHARED)
        layout, is_exact = (layout, False) if exact is None else (exact, True)
    sizes = [dimension.extent for dimension in layout]
    written = offset([dimension.index for dimension in layout], dense_strides(sizes))
    notes = () if is_exact or memory is Memory.LOCAL else (_order_not_kept(tensor),)
    if memory is Memory.SHARED and is_exact and _is_ignored_by_nvfuser(state, tensor):
        notes = (_only_here(tensor),)
    if not stage.unlooped:
        return Allocation(buffer(math.prod(sizes)), depth, written=written, notes=notes)
    row = [stage.unlooped[axis].extent if axis in stage.unlooped else 1 for axis in stage.tensor.visible]
    cells, written = math.prod(sizes) * math.prod(row), written * math.prod(row)
    return Allocation(buffer(cells), depth, written=written, notes=notes, unlooped=dense_strides(row))


def spanned_loops(state: State, tensor: Tensor, nest: LoopNest) -> dict[AxisId, Var]:
    """The loop axes along which a buffer on chip has a cell for each iteration, with their variables."""
    stage, is_shared = nest.stage_of[tensor.id], state.memory(tensor) is Memory.SHARED
    inside = nest.loops_around(stage)[_allocation_depth(state, stage, nest) :]
    serial = {loop for loop in inside if not loop.parallel.is_launch}
    threads = {loop for loop in stage.loops if loop.parallel.is_thread and is_shared}
    spanned = (serial | threads).intersection(stage.result_loops)
    return {axis: loop.var for loop, axis in zip(stage.loops, tensor.loop, strict=True) if loop in spanned}


def _is_ignored_by_nvfuser(state: State, tensor: Tensor) -> bool:
    """nvFuser lays shared memory out by a tensor's loops, unless one of a few signs says otherwise."""
    if not (tensor.domains.is_allocation_transformed and tensor.domains.is_allocation_chosen):
        return False
    axes = tensor.domain(tensor.allocation_domain)
    return not (
        set(tensor.allocation_domain) == set(tensor.loop)
        or any(isinstance(tensor.definitions.get(axis.id), Swizzle) for axis in axes)
        or any(axis.parallel is ParallelType.BULK for axis in axes)
        or any(state[consumer].op_type.is_tma for consumer in tensor.consumers)
        or (tensor.op and tensor.op.update)
    )


def _only_here(tensor: Tensor) -> str:
    return (
        f"{tensor.name} is laid out by its allocation domain here, but nvFuser 0.2.36 would lay it out by "
        "its loop domain, which gives different bank conflicts. In shared memory, nvFuser follows an "
        "allocation domain only if it is swizzled, is copied by TMA, or is a permutation of the loop "
        "domain."
    )


def _is_copied(tensor: Tensor) -> str:
    copy = "its array into that layout first" if tensor.is_input else "it into a dense array afterwards"
    return (
        f"The allocation domain of {tensor.name} cannot be expressed as the strides of an array, so each "
        f"call copies {copy}."
    )


def _order_not_kept(tensor: Tensor) -> str:
    if tensor.domains.is_allocation_transformed:
        return (
            f"{tensor.name} cannot be laid out by its allocation domain: the part of it that a block holds "
            "is not a rectangular box of those axes, so that part is laid out by its loop domain. Build "
            "the allocation domain from the loops that are inlined or bound to blocks, and transform only "
            "the other loops."
        )
    return (
        f"{tensor.name} cannot be laid out in the order {list(tensor.memory_order)}: the part of it that a "
        "block holds is not a rectangular box of its logical axes, so that part is laid out in the order "
        "of its loops. Split its axes into tiles before merging them."
    )


def _require_one_pass(stage: Stage, region: Region, nest: LoopNest) -> None:
    """Inlining can put a consumer inside a loop that it lacks, which would overwrite a ring buffer."""
    inside = dropwhile(lambda loop: loop.var not in region.warm_up, nest.loops_around(stage))
    is_repeated = any(loop.is_serial and loop not in (*stage.attach_loops, *stage.loops) for loop in inside)
    if is_repeated and any(dim.origin is None for dim in region.dims):
        tensor, place = stage.tensor, stage.tensor.placement
        assert place
        message = (
            f"The window of {tensor.name} cannot slide: inlining puts a loop of a later tensor among the "
            "loops that the window slides along, which would overwrite values that are still needed. Store "
            f"{tensor.name} where it is computed, or inline its consumer less deeply."
        )
        fix = StoreAt(tensor.id, place.consumer, place.position)
        raise refusal(Kind.CANNOT_STORE_AT, message, tensors=[tensor.id, place.consumer], fixes=[fix])


def holds_whole_region(state: State, stage: Stage) -> bool:
    """It does not if each thread or block holds a part, or if it is an accumulator, which is all cleared."""
    is_local = state.memory(stage.tensor) is Memory.LOCAL
    own = [loop.parallel for loop in stage.loops if loop in stage.result_loops]
    if any(parallel.is_block or (is_local and parallel.is_thread) for parallel in own):
        return False
    return not (stage.op.reducer and is_own_accumulator(state, stage.tensor))


def _allocation_depth(state: State, stage: Stage, nest: LoopNest) -> int:
    """The number of loops that the stage is inlined in, as far as all its consumers are too.

    One slot of a circular buffer holds a whole iteration of the loop that it runs ahead in.
    """
    if pipeline := pipeline_of(state, stage, nest):
        return pipeline.depth + len(pipeline.nodes)
    position = min(tensor.inline_position for tensor in stage.tensors)
    loops = nest.loops_around(stage)
    kept = stage.region.kept_across if stage.region else ()
    inside = [*stage.loops[position:], *(loop for loop in stage.attach_loops if loop.var in kept)]
    own = next((depth for depth, loop in enumerate(loops) if loop in inside), len(loops))
    shared = (nest.shared_depth(stage, consumer) for consumer in nest.consumers[stage])
    return min(own, nest.reduction_depth(stage), *shared)
