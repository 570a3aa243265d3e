"""The primitives that copy a block's buffers or change their layout."""

from __future__ import annotations

from typing import Any

from workbench.arith.evaluate import fold_all
from workbench.arith.expr import Expr, find, substitute
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.values import not_understood, out_of_scope
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.library import TIR_SCHEDULE
from workbench.frontend.tvm.schedule import Block, BlockRV, TvmSchedule
from workbench.frontend.tvm.tensors import Loop
from workbench.frontend.tvm.tir.index_maps import (
    IndexMap,
    composed,
    lay_out,
    layout_of,
    loop_over,
    variables_of,
)
from workbench.frontend.tvm.tir.placement import (
    apart,
    compute_at,
    join,
    nest,
    reverse_compute_at,
    wall_of,
)
from workbench.frontend.tvm.values import mistaken, number_of
from workbench.ir.op import Position
from workbench.ir.tensor import Memory
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite
from workbench.schedule.rewrites.reindex import Reindex, indexing_axes


def read_by(sch: TvmSchedule, block: Block, index: Any) -> Block:
    """The stage of a buffer that a block reads, given its place among the reads or its name."""
    block = sch.content(block)
    sources = [block] * block.reads_itself + sch.holders(sch.tensor(block).producers)
    at = [sch.tensor(x).name for x in sources].index(index) if isinstance(index, str) else index
    if not 0 <= (at := number_of(at, "the buffer")) < len(sources):
        message = (
            f"{block.name} reads {plural(len(sources), 'buffer')}, so {at} is not a valid read buffer index."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return sources[at]


def written_by(sch: TvmSchedule, block: Block, index: Any) -> Block:
    """Each buffer that a block writes has a stage of the block's name."""
    block = sch.content(block)
    writers = [other for other in sch.in_order if other.name == block.name]
    sch.id_of(block)
    if not 0 <= (at := 0 if isinstance(index, str) else number_of(index, "the buffer")) < len(writers):
        raise refusal(Kind.BAD_ARGUMENT, f"{at} is not a valid write buffer index for {block.name}.")
    return writers[at] if at else block


def _buffer(sch: TvmSchedule, block: Block, given: Any) -> Block:
    """The stage of a buffer that is given as `("read", 0)`, as `("write", 0)` or by its name."""
    match given:
        case ["read", index]:
            return read_by(sch, block, index)
        case ["write", index]:
            return written_by(sch, block, index)
        case str():
            used = [sch.content(block), *sch.holders(sch.tensor(sch.content(block)).producers)]
            for stage in (stage for stage in used if given == sch.tensor(stage).name):
                return stage
            names = ", ".join(sch.tensor(stage).name for stage in used)
            raise refusal(
                Kind.NO_SUCH_TENSOR, f"{block.name} uses no buffer {given[:80]!r}. It uses {names}."
            )
    raise mistaken(given, "the buffer, as ('read', 0), ('write', 0) or its name,", is_object=True)


def _settle(sch: TvmSchedule, copy: Block, source: Block, cache: Block, layout: IndexMap) -> BlockRV:
    """A copy runs beside its source, over the axes of the cache's buffer."""
    if layout and layout != layout_of(sch, cache):
        lay_out(sch, cache, layout)
        loop_over(sch, copy, layout)
    join(sch, copy, source)
    return BlockRV(copy.number)


@TIR_SCHEDULE.entry()
def cache_read(
    sch: TvmSchedule,
    block: Block,
    read_buffer_index: Any,
    storage_scope: str,
    consumer_blocks: list[Block] | None = None,
) -> BlockRV:
    if (source := read_by(sch, block, read_buffer_index)) is sch.content(block):
        message = f"That read buffer of {block.name} is the buffer that it writes. Use cache_write instead."
        raise refusal(Kind.CANNOT_CACHE, message)
    wall = wall_of(sch, block)
    chosen = consumer_blocks or ([block] if wall else [])
    readers = tuple(sch.id_of(sch.content(reader)) for reader in chosen) or None
    step = CacheRead(sch.id_of(source), loops.memory_of(sch, storage_scope), readers)
    with apart(sch, [source]):
        made, _ = sch.derive(step, f"{sch.tensor(source).name}_{storage_scope}", source)
    made.aliases = (f"{source.name}_{storage_scope}",)
    handle = _settle(sch, made, source, made, source.layout)
    if wall:
        compute_at(sch, made, wall, True)
    return handle


def _write_cache(sch: TvmSchedule, block: Block, memory: Memory, suffix: str, layout: IndexMap) -> BlockRV:
    """The block goes on to write the cache. The new block is the copy, in the loops that the block shares."""
    tensor = sch.tensor(block)
    with apart(sch, [block]):
        made, _ = sch.derive(CacheWrite(tensor.id, memory, keep_loops=True), f"{tensor.name}_{suffix}", block)
        block.tensor, made.tensor, made.loops = made.tensor, block.tensor, sch.new_loops(tensor.id)
    made.aliases, made.layout, block.layout = (f"{block.name}_{suffix}",), block.layout, ()
    return _settle(sch, made, block, block, layout)


@TIR_SCHEDULE.entry()
def cache_write(
    sch: TvmSchedule, block: Block, write_buffer_index: Any, storage_scope: str, consumer_blocks: Any = None
) -> BlockRV:
    if consumer_blocks:
        raise not_understood(
            "The workbench does not support cache_write with consumer_blocks. Omit that argument."
        )
    stage = written_by(sch, block, write_buffer_index)
    made = _write_cache(sch, stage, loops.memory_of(sch, storage_scope), storage_scope, stage.layout)
    if wall := wall_of(sch, block):
        reverse_compute_at(sch, sch.block(made), wall, True)
    return made


@TIR_SCHEDULE.entry()
def read_at(
    sch: TvmSchedule, loop: Loop, block: Block, read_buffer_index: Any, storage_scope: str
) -> BlockRV:
    made = cache_read(sch, block, read_buffer_index, storage_scope, [block])
    compute_at(sch, sch.block(made), loop, True)
    return made


@TIR_SCHEDULE.entry()
def write_at(
    sch: TvmSchedule, loop: Loop, block: Block, write_buffer_index: Any, storage_scope: str
) -> BlockRV:
    made = cache_write(sch, block, write_buffer_index, storage_scope)
    reverse_compute_at(sch, sch.block(made), loop, True)
    return made


@TIR_SCHEDULE.entry()
def set_scope(sch: TvmSchedule, block: Block, buffer_index: Any, storage_scope: str) -> None:
    loops.set_scope(sch, written_by(sch, block, buffer_index), storage_scope)


def _covering(sch: TvmSchedule, block: Block, axes: list[int]) -> IndexMap:
    """The variables that run over these root axes, in terms of a tensor that has only those axes."""
    places: dict[Expr, Expr] = {Position(axis): Position(at) for at, axis in enumerate(axes)}
    used = [x for x in variables_of(sch, block) if places.keys() & find(Position, x)]
    if set(find(Position, *used)) - places.keys():
        raise out_of_scope("a reindex by a part of a merged block variable")
    return tuple(substitute(variable, places) for variable in used)


@TIR_SCHEDULE.entry()
def reindex(sch: TvmSchedule, block: Block, buffer: Any) -> BlockRV:
    """The new buffer has an axis for each of the block's variables that the access uses."""
    if wall_of(sch, block):
        raise out_of_scope("a reindex inside a block that blockize created")
    if (source := _buffer(sch, block, buffer)) is block:
        layout = _covering(sch, block, list(range(len(sch.tensor(block).visible))))
        return _write_cache(sch, block, Memory.GLOBAL, "reindex", layout)
    step = Reindex(sch.id_of(source), sch.id_of(block))
    layout = _covering(sch, block, indexing_axes(sch.state, step.tensor, step.reader))
    with apart(sch, [source]):
        made, _ = sch.derive(step, name := f"{sch.tensor(source).name}_reindex", source)
    made.aliases = (f"{name}_reindex",)
    return _settle(sch, made, source, made, layout)


@TIR_SCHEDULE.entry()
def transform_layout(
    sch: TvmSchedule,
    block: Block,
    buffer: Any,
    index_map: Any,
    pad_value: Any = None,
    assume_injective_transform: Any = False,
) -> None:
    """The tensor keeps its shape and its formulas. The map becomes its allocation domain."""
    tensor = sch.tensor(stage := _buffer(sch, block, buffer))
    indices = tuple(map(sch.cleaned, composed(sch.context, index_map, layout_of(sch, stage))))
    with sch.trial():
        shape = lay_out(sch, stage, indices)
    if tensor.is_input or tensor.id in sch.state.outputs:
        sizes = ", ".join(map(format_extent, shape))
        sch.assume(
            f"TVM's function now takes {tensor.name} in the new layout, with shape [{sizes}]. Here only its "
            "allocation domain changes, so its array keeps the shape and the indices that it had before."
        )
    if pad_value is not None and fold_all("mul", shape) != fold_all("mul", tensor.shape):
        sch.assume(
            f"The padding of {tensor.name} is not filled with pad_value, "
            "because nothing in the workbench reads it."
        )
        stage.lost_loops = "TVM's loops also cover the padding that transform_layout added"


@TIR_SCHEDULE.entry()
def transform_block_layout(sch: TvmSchedule, block: Block, index_map: Any) -> None:
    if len(nest(sch, block)) > len(block.loops) or sch.placed_in(block):
        message = f"Cannot transform the loops of {block.name}: it shares them with another block."
        raise refusal(Kind.PLACED, f"{message} Transform them before moving blocks with compute_at.")
    with sch.trial():
        loop_over(sch, block, composed(sch.context, index_map, variables_of(sch, block)))
