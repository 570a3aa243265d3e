"""`tir.Schedule`, as people call it and as its traces are printed: queries, loops, caches and samples."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from workbench.arith.evaluate import fold_all
from workbench.arith.expr import Const, Expr, as_int
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.python.values import Instance
from workbench.frontend.interp.values import not_understood
from workbench.frontend.limits import LIMITS
from workbench.frontend.stage_schedule import ComputedAt
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.library import TIR_SCHEDULE
from workbench.frontend.tvm.schedule import Block, BlockRV, TvmSchedule
from workbench.frontend.tvm.tensors import Loop, listed, new_loop
from workbench.frontend.tvm.tir.placement import block_order, changing, nest, owners, wall_of
from workbench.frontend.tvm.values import plain
from workbench.schedule.rewrites.rfactor import FactorStage

_ROOT = BlockRV(None)
_ITER_TYPES = {"DataPar": 0, "CommReduce": 2}


def _handles(blocks: list[Block]) -> list[BlockRV]:
    return [BlockRV(block.number) for block in blocks]


@TIR_SCHEDULE.entry("get_block", "get_sblock")
def get_block(sch: TvmSchedule, name: str, func_name: Any = None) -> BlockRV:
    return sch.block_named(name)


@TIR_SCHEDULE.entry()
def get_loops(sch: TvmSchedule, block: Any) -> list[Loop]:
    if block == _ROOT:
        return []
    if (found := sch.block(block)).lost_loops:
        raise not_understood(
            f"The workbench cannot reproduce TVM's loops for {found.name}, because {found.lost_loops}."
        )
    around = nest(sch, found, with_hidden=True)
    first = around.index(wall) if (wall := wall_of(sch, found)) else 0
    return [loop for loop in around[first:] if not loop.is_hidden]


@TIR_SCHEDULE.entry()
def get_child_blocks(sch: TvmSchedule, block_or_loop: Any) -> list[BlockRV]:
    if isinstance(block_or_loop, Loop) or block_or_loop == _ROOT:
        return _handles([x for x in sch.in_order if block_or_loop in (_ROOT, *nest(sch, x))])
    walls = {wall for wall, number in sch.walls.items() if number == sch.block(block_or_loop).number}
    return _handles([x for x in sch.in_order if wall_of(sch, x) in walls])


@TIR_SCHEDULE.entry()
def get_producers(sch: TvmSchedule, block: Block) -> list[BlockRV]:
    return _handles([x for x in sch.holders(sch.tensor(block).producers) if sch.tensor(x).op])


@TIR_SCHEDULE.entry()
def get_consumers(sch: TvmSchedule, block: Block) -> list[BlockRV]:
    return _handles(sch.holders(sch.tensor(block).consumers))


@TIR_SCHEDULE.entry()
def get_output_blocks(sch: TvmSchedule, scope_block: Any) -> list[BlockRV]:
    return _handles(sch.holders(sch.state.outputs))


@TIR_SCHEDULE.entry()
def get(sch: TvmSchedule, rand_var_or_sref: Any) -> Any:
    """A block has its `iter_vars`, by whose kinds a text may sort its loops."""
    if not isinstance(rand_var_or_sref, BlockRV):
        return rand_var_or_sref if isinstance(rand_var_or_sref, Loop) else plain(rand_var_or_sref)
    block = sch.block(rand_var_or_sref)
    own = [loop for _, loop in block.variables]
    if not own and block.tensor is not None:
        axes = (tensor := sch.tensor(block)).domain(tensor.logical[at] for at in block_order(sch, block))
        own = [new_loop("", axis.extent, axis.is_reduction) for axis in axes]
    kinds = [_ITER_TYPES["CommReduce" if loop.is_reduction else "DataPar"] for loop in own]
    variables = [
        Instance({"iter_type": k, "dom": x.dom, **_ITER_TYPES}) for k, x in zip(kinds, own, strict=True)
    ]
    return Instance({"name_hint": block.name, "iter_vars": variables})


@TIR_SCHEDULE.entry()
def split(
    sch: TvmSchedule,
    loop: Loop,
    factors: list[Expr | None],
    preserve_unit_iters: Any = True,
    disable_predication: bool = False,
) -> list[Loop]:
    sizes, blocks, made = [None if x == Const(-1) else x for x in factors], owners(sch, loop), [loop]
    numbers = [number for size in sizes if size is not None and (number := as_int(size)) is not None]
    if not sizes or sizes.count(None) > 1 or min(numbers, default=1) < 1:
        raise refusal(Kind.BAD_ARGUMENT, "Factors must be positive, and at most one may be None.")
    if len(numbers) == len(sizes) and (product := math.prod(numbers)) < (length := as_int(loop.length) or 0):
        message = (
            f"The product of the factors is {product}, but the loop has {length} iterations. "
            "Use None for one factor."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    if disable_predication:
        sch.assume("disable_predication is ignored, so the split keeps its predicate.")
    with changing(sch, blocks):
        for at, size in enumerate(sizes[:-1], 1):
            if size is not None and None in sizes[at:]:
                made[-1:] = loops.split(sch, blocks, made[-1], size, False)
            else:
                made[-1:] = loops.split(
                    sch, blocks, made[-1], fold_all("mul", filter(None, sizes[at:])), True
                )
    return made


def _running(sch: TvmSchedule, given: tuple[Loop, ...]) -> list[Block]:
    blocks = owners(sch, given[0])
    if any(owners(sch, loop) != blocks for loop in given):
        message = "These loops must be perfectly nested, with no other statements between them."
        raise refusal(Kind.CANNOT_MERGE, message)
    return blocks


@TIR_SCHEDULE.entry()
def fuse(sch: TvmSchedule, *given: Loop, preserve_unit_iters: Any = True) -> Loop:
    if len(given) == 1:
        return given[0]
    with changing(sch, blocks := _running(sch, given)):
        return loops.fuse(sch, blocks, given)


@TIR_SCHEDULE.entry()
def reorder(sch: TvmSchedule, *given: Loop) -> None:
    """What is placed in these loops keeps its depth, and does not follow its loop."""
    with changing(sch, blocks := _running(sch, given) if given[1:] else []):
        for block in blocks:
            depths = [(guest, x, block.loops.index(x.loop)) for guest, x in sch.placed_in(block)]
            loops.reorder(sch, block, *given)
            for guest, placement, at in depths:
                guest.placement = replace(placement, loop=block.loops[at])


@TIR_SCHEDULE.entry()
def add_unit_loop(sch: TvmSchedule, block_or_loop: Any) -> Loop:
    if not isinstance(block_or_loop, Loop):
        return (block := sch.block(block_or_loop)).add_unit_loop(len(block.loops))
    made = new_loop("unit")
    for block in owners(sch, block_or_loop):
        block.add_unit_loop(block.loops.index(block_or_loop), made)
    return made


@TIR_SCHEDULE.entry()
def bind(sch: TvmSchedule, loop: Loop, thread_axis: str) -> None:
    if (blocks := owners(sch, loop))[0].tensor is None:
        sch.context.skip(
            f"The block {blocks[0].name} has no tensor of its own in the workbench, "
            "so it has no loops to bind."
        )
    loops.mark(sch, blocks, loop, thread_axis)


@TIR_SCHEDULE.entry("parallel", "vectorize", "unroll")
def mark(sch: TvmSchedule, loop: Loop, *, name: str) -> None:
    bind(sch, loop, name)


@TIR_SCHEDULE.entry()
def blockize(sch: TvmSchedule, target: Any, preserve_unit_iters: Any = True) -> BlockRV:
    """The new block computes nothing itself. A wall between the loops marks where those of its own end."""
    if isinstance(target, Loop):
        inside = [block for block in sch.in_order if target in nest(sch, block)]
        name = f"{owners(sch, target)[0].name}_o"
    else:
        inside = [sch.block(block) for block in listed(target)]
        around = [loop for loop in nest(sch, inside[0]) if all(loop in nest(sch, x) for x in inside)]
        name = f"outer_{'_'.join(block.name for block in inside)}_"
    made, wall = sch.add_empty_block(name, ()), new_loop(name, is_hidden=True)
    made.inner = inside[0].number if len(inside) == 1 else None
    for last in [target] if isinstance(target, Loop) else around[-1:]:
        for block in owners(sch, last):
            block.add_unit_loop(block.loops.index(last) + (last is not target), wall)
            made.placement = ComputedAt(sch.line, block.number, wall)
            for guest, placement in sch.placed_in(block):
                if guest in inside and placement.loop is last is not target:
                    guest.placement = replace(placement, loop=wall)
    sch.walls[wall] = made.number
    sch.note_change()
    return BlockRV(made.number)


@TIR_SCHEDULE.entry()
def reorder_block_iter_var(sch: TvmSchedule, block: Block, new_order: list[int]) -> None:
    if sorted(new_order) != list(range(len(order := block_order(sch, block)))) or block.variables:
        raise refusal(Kind.BAD_ORDER, f"The new order must list each variable of {block.name} once.")
    block.block_order = tuple(order[at] for at in new_order)


@TIR_SCHEDULE.entry()
def rfactor(sch: TvmSchedule, loop: Loop, factor_axis: int) -> BlockRV:
    """Both blocks have the kept loop as their first variable."""
    tensor = sch.tensor(block := owners(sch, loop)[0])
    sch.keep_names(block)
    step, rank = FactorStage(tensor.id, (block.depth(loop) - 1,), factor_axis), len(tensor.visible)
    made, _ = sch.derive(step, f"{tensor.name}_rf", block)
    for old, new in zip(block.axes, made.loops, strict=True):
        if old in sch.across_cores:
            sch.across_cores[new] = replace(sch.across_cores[old], loop=new)
    sch.place(made, block.placement)
    block.loops = [other for other in block.loops if other is loop or not other.is_reduction]
    made.block_order = tuple(dict.fromkeys([factor_axis % (rank + 1), *range(len(sch.tensor(made).logical))]))
    block.variables = ()
    made.aliases, block.block_order = (f"{block.name}_rf",), (rank, *range(rank))
    return BlockRV(made.number)


@TIR_SCHEDULE.entry()
def decompose_reduction(sch: TvmSchedule, block: Block, loop: Loop) -> BlockRV:
    """A reduction starts outside its reduction loops in any case, so this only makes a block."""
    named, block = block, sch.content(block)
    around = nest(sch, block)
    if loop not in around or not any(own.is_reduction for own in block.loops):
        message = (
            f"Cannot decompose {block.name} at this loop: the block must be a reduction inside that loop."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    at = around.index(loop)
    if any(outer.is_reduction for outer in around[:at] if outer in block.loops):
        raise refusal(Kind.BAD_ARGUMENT, f"Cannot decompose {block.name} inside one of its reduction loops.")
    made = sch.add_empty_block(
        f"{named.name}_init", ((x.name, x.length) for x in around[at:] if not x.is_reduction)
    )
    if at:
        made.placement = ComputedAt(sch.line, owners(sch, around[at - 1])[0].number, around[at - 1])
    named.aliases, block.reads_itself = (*named.aliases, f"{named.name}_update"), True
    sch.assume(
        "The workbench always initializes a reduction just outside its outermost reduction loop, whichever "
        "loop decompose_reduction is given."
    )
    return BlockRV(made.number)


def _decided(sch: TvmSchedule, decision: Any, otherwise: Any) -> Any:
    if decision is None:
        sch.assume("The workbench does not sample at random, so the first candidate is used.")
    return otherwise if decision is None else decision


@TIR_SCHEDULE.entry()
def sample_perfect_tile(
    sch: TvmSchedule, loop: Loop, n: int, max_innermost_factor: Any = 16, decision: Any = None
) -> Any:
    return _decided(sch, decision, [as_int(loop.length), *[1] * (min(n, LIMITS.tvm_stage_loops) - 1)])


@TIR_SCHEDULE.entry()
def sample_categorical(sch: TvmSchedule, candidates: Any, probs: Any, decision: Any = None) -> Any:
    return candidates[_decided(sch, decision, 0)]


@TIR_SCHEDULE.entry()
def sample_compute_location(sch: TvmSchedule, block: Block, decision: int | None = None) -> Any:
    at = _decided(sch, decision, -1)
    return at if at < 0 else get_loops(sch, get_consumers(sch, block)[0])[at]
