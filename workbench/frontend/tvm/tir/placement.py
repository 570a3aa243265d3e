"""Moving and inlining TensorIR's blocks. A block's loops begin with those that it is placed in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.analysis.regions import window
from workbench.arith.expr import ONE, ZERO, Const, Expr, IndexVar, as_int, find, rewrite
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.values import not_understood
from workbench.frontend.stage_schedule import ComputedAt
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.library import TIR_SCHEDULE, checked
from workbench.frontend.tvm.schedule import Block, TvmSchedule
from workbench.frontend.tvm.tensors import Loop, new_loop
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Mapped, Position
from workbench.schedule.policies.reverse_compute_at import ReverseComputeAt, is_in_step, plain_loops
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.loops import MergeAxes, Parallelize, SplitAxis
from workbench.schedule.rewrites.compute_inline import ReverseComputeInline


def nest(sch: TvmSchedule, block: Block, with_hidden: bool = False) -> list[Loop]:
    """All the loops around a block, outermost first."""
    return [loop for loop in (*sch.outer_loops(block), *block.loops) if with_hidden or not loop.is_hidden]


def wall_of(sch: TvmSchedule, block: Block) -> Loop | None:
    """Where the block begins that `blockize` has put around this one."""
    around = reversed(nest(sch, block, with_hidden=True))
    return next((loop for loop in around if sch.walls.get(loop, block.number) != block.number), None)


def owners(sch: TvmSchedule, loop: Loop) -> list[Block]:
    """The blocks that run a loop, producers first. There are several after `reverse_compute_at`."""
    if found := [block for block in sch.blocks if loop in block.loops]:
        return found
    raise not_understood(
        "This loop no longer exists, because an earlier step replaced it. Call get_loops on the block again."
    )


def block_order(sch: TvmSchedule, block: Block) -> Sequence[int]:
    count = len(sch.tensor(block).logical)
    return block.block_order if len(block.block_order) == count else range(count)


def _sharing(sch: TvmSchedule, blocks: Sequence[Block]) -> list[tuple[Block, Block, int]]:
    """Each producer and consumer that share loops, and how many, if one of the two is among `blocks`."""
    pairs = [(p, c) for p in sch.in_order for c in sch.holders(sch.tensor(p).consumers) if {p, c} & {*blocks}]
    return [(p, c, depth) for p, c in pairs if (depth := sum(loop in c.loops for loop in p.axes))]


def _share(sch: TvmSchedule, sharing: Sequence[tuple[Block, Block, int]]) -> None:
    for producer, consumer, depth in sharing:
        if sch.tensor(producer).compute_with_position <= depth:  # or else an earlier reader shares more
            sch.do(ReverseComputeAt(sch.id_of(consumer), sch.id_of(producer), depth))


@contextmanager
def apart(sch: TvmSchedule, blocks: Sequence[Block]) -> Iterator[None]:
    """Loops that blocks share are changed in each alone, and then shared again."""
    for producer, *_ in (sharing := _sharing(sch, blocks) if blocks else []):
        sch.do(Uninline(sch.id_of(producer)))
    yield
    _share(sch, _sharing(sch, blocks) if sharing else [])


def changing(sch: TvmSchedule, blocks: Sequence[Block]) -> AbstractContextManager[None]:
    """To change a loop that these run. A producer that shares loops with another reader holds it too."""
    sources = (id_ for block in blocks if block.tensor is not None for id_ in sch.tensor(block).producers)
    holding = sch.holders(id_ for id_ in sources if sch.state[id_].compute_with_position)
    return apart(sch, [*blocks, *holding] if blocks[1:] else holding)


def restart(sch: TvmSchedule, block: Block) -> None:
    """Give a block plain loops of its own, as moving it does."""
    sch.keep_names(block)
    for producer, *_ in _sharing(sch, [block]):
        sch.do(Uninline(sch.id_of(producer)))
    for step in plain_loops(sch.tensor(block)):
        sch.do(step)
    for guest, _ in sch.placed_in(block):
        guest.placement = block.placement
        sch.assume(
            f"{guest.name} was computed inside the loops of {block.name}, "
            f"and is moved out of them because {block.name} is moved."
        )
    block.loops, block.placement, block.lost_loops = sch.new_loops(sch.id_of(block)), None, None
    if not all(isinstance(index, Position | Const) for index, _ in block.variables):
        block.lost_loops = "it was moved after an index map split or merged its block variables"


@TIR_SCHEDULE.entry()
def compute_at(
    sch: TvmSchedule, block: Block, loop: Any, preserve_unit_loops: bool = False, index: Any = -1
) -> None:
    """`sample_compute_location` gives -1 for the root in place of a loop, and -2 to inline."""
    if loop == -2:
        compute_inline(sch, block)
    elif loop != -1:
        for each in (block, *filter(sch.is_computed, (sch.stages[at] for at in block.twins))):
            _compute_at(sch, each, checked(loop, Loop), preserve_unit_loops)


def _compute_at(sch: TvmSchedule, block: Block, loop: Loop, keeps_units: bool) -> None:
    later = reachable(sch.tensor(block).consumers, lambda id_: sch.state[id_].consumers)
    if not (hosts := [host for host in owners(sch, loop) if host.tensor in later]):
        message = f"Cannot compute {block.name} in this loop: none of its consumers is inside the loop."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message)
    with sch.trial():
        restart(sch, block)
        sch.place(block, ComputedAt(sch.line, hosts[0].number, loop))
        sch.require_placed()
    _fit_region(sch, block, keeps_units)
    sch.reorder(block, [block.loops[at] for at in block_order(sch, block)])


def _fit_region(sch: TvmSchedule, block: Block, keeps_units: bool) -> None:
    """Give the plain loops of a placed block the lengths of its region, as TensorIR does."""
    counters = {loop: IndexVar(str(id(loop)), loop.length) for x in sch.stages for loop in x.loops}
    indices: dict[int, list[Expr]] = {}  # of each tensor's root axes, in terms of all the loops round it
    for each in reversed(sch.in_order):
        tensor, fixed = sch.tensor(each), {counters[loop] for loop in sch.outer_loops(each)}
        loads = [(id_, load) for id_ in tensor.consumers for load in sch.state[id_].loads_of(tensor.id)]
        reads = [
            [_at(index, indices[id_]) for index in load.indices] for id_, load in loads if each.placement
        ]
        spans = [_span([read[at] for read in reads], fixed, size) for at, size in enumerate(tensor.shape)]
        if each is block:
            break
        whole = {axis.id: IndexVar(axis.name, axis.extent) for axis in tensor.domain(tensor.domains.unlooped)}
        own = tensor.root_indices(
            whole | dict(zip(tensor.loop, map(counters.__getitem__, each.axes), strict=True))
        )
        starts = dict(zip(tensor.visible, (start for start, _ in spans), strict=True))
        indices[tensor.id] = [starts.get(axis, ZERO) + own[axis] for axis in tensor.root]
    lengths = (length for _, length in spans)
    for at, loop in enumerate(block.loops):
        length = loop.length if loop.is_reduction else next(lengths) or loop.length
        block.loops[at] = new_loop(loop.name, length, loop.is_reduction, length == ONE and not keeps_units)


def _at(index: Expr, own: list[Expr]) -> Expr:
    return rewrite(index, lambda part: own[part.axis] if isinstance(part, Position | Mapped) else part)


def _span(reads: list[Expr], fixed: set[IndexVar], size: Expr) -> tuple[Expr, Expr | None]:
    """A start and a length, which is None for a whole axis."""
    found = None if find(Load, *reads) else window(reads, fixed)
    return (found[0], Const(found[1])) if found and found[1] < (as_int(size) or math.inf) else (ZERO, None)


def join(sch: TvmSchedule, copy: Block, source: Block) -> None:
    """A new copy is computed beside its source: where that is placed, or in the loops that it shares."""
    if shared := [loop for loop in source.loops if sch.tensor(source).op and owners(sch, loop)[1:]]:
        reverse_compute_at(sch, copy, shared[-1], True)
    elif source.placement:
        sch.place(copy, source.placement)
        _fit_region(sch, copy, keeps_units=True)


@TIR_SCHEDULE.entry()
def reverse_compute_at(
    sch: TvmSchedule, block: Block, loop: Loop, preserve_unit_loops: bool = False, index: Any = -1
) -> None:
    sources = sch.tensor(block).producers
    if not (inside := [x for x in sch.in_order if x.tensor in sources and loop in nest(sch, x, True)]):
        message = f"Cannot compute {block.name} in this loop: none of its producers is inside the loop."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message)
    producer = inside[-1]
    if producer.placement and producer.placement.host == block.number:
        raise not_understood(
            f"The workbench cannot move {block.name} under {producer.name}, because {producer.name} is "
            f"already computed inside {block.name}."
        )
    if loop not in producer.loops:
        _compute_at(sch, block, loop, preserve_unit_loops)
        return
    with sch.trial():
        depth = producer.depth(loop)
        if producer.placement or not is_in_step(sch.tensor(block), sch.tensor(producer), depth):
            _take_over(sch, block, producer, loop, preserve_unit_loops)
        else:
            restart(sch, block)
            sch.do(ReverseComputeAt(sch.id_of(block), sch.id_of(producer), depth))
            block.loops = [*producer.through(loop), *sch.new_loops(sch.id_of(block), depth)]
            block.absent = producer.absent
            _one_loop_per_axis(sch, block, depth, preserve_unit_loops)
            _share(sch, [each for each in _sharing(sch, [block]) if each[0] is block])
        sch.require_placed()


def _take_over(sch: TvmSchedule, block: Block, producer: Block, loop: Loop, keeps_units: bool) -> None:
    """The block runs the producer's loops down to this one, and the producer is placed in them."""
    handed, depth = producer.through(loop), producer.depth(loop)
    restart(sch, block)
    if producer.placement:
        sch.place(block, producer.placement)
        _fit_region(sch, block, keeps_units=True)
    real, source = producer.axes[:depth], sch.tensor(producer)
    steps, followed = ReverseComputeAt(sch.id_of(block), source.id, depth).following(sch.state, depth)
    for step in steps:
        own = block.axes
        if isinstance(step, SplitAxis):
            loops.split(sch, [block], own[step.axis], step.factor, step.inner)
        elif isinstance(step, MergeAxes):
            loops.merge(
                sch, block, own[step.outer], own[step.outer + 1 if step.inner is None else step.inner]
            )
        else:
            sch.reorder(block, list(dict.fromkeys([*(own[old] for old, _ in step.moves), *own])))
    for at, axis in enumerate(source.domain(source.loop[:depth])):
        if axis.parallel is not ParallelType.SERIAL:
            sch.do(Parallelize(source.id, at, ParallelType.SERIAL))
            if at in followed:
                sch.do(Parallelize(sch.id_of(block), followed.index(at), axis.parallel))
    sch.forward(producer, handed, host=block.number)
    producer.loops[: len(handed)] = [new_loop(x.name, is_hidden=True) for x in real]
    block.loops[: len(followed)], block.absent = handed, frozenset(handed) - {real[at] for at in followed}
    _one_loop_per_axis(sch, block, len(followed), keeps_units)
    sch.place(producer, ComputedAt(sch.line, block.number, loop))


def _one_loop_per_axis(sch: TvmSchedule, block: Block, depth: int, keeps_units: bool) -> None:
    """What is left of each axis of a block is one loop, as TensorIR has it."""
    tensor = sch.tensor(block)
    rest = dict(zip(block.axes[depth:], tensor.loop[depth:], strict=True))
    groups: list[list[Loop]] = []
    for at in block_order(sch, block):
        group = [loop for loop, axis in rest.items() if tensor.logical[at] in ancestry(tensor, [axis])]
        groups.append([loop for loop in group if rest.pop(loop) is not None])
    sch.reorder(block, [loop for group in groups for loop in group])
    own = [loops.fuse(sch, [block], group) if group[1:] else next(iter(group), None) for group in groups]
    del block.loops[len(block.loops) - len([*filter(None, own)]) :]
    for loop in own:
        if loop is not None:
            block.loops.append(replace(loop, is_hidden=loop.length == ONE and not keeps_units))
        elif keeps_units:
            block.add_unit_loop(len(block.loops))


@TIR_SCHEDULE.entry()
def compute_inline(sch: TvmSchedule, block: Block) -> None:
    restart(sch, block)
    loops.inline(sch, block)


@TIR_SCHEDULE.entry()
def fuse_reduction_epilogue(sch: TvmSchedule, reduction_block: Block, epilogue_block: Block) -> None:
    reverse_compute_inline(sch, epilogue_block)


@TIR_SCHEDULE.entry()
def reverse_compute_inline(sch: TvmSchedule, block: Block) -> None:
    """The producer's block goes on, and writes what this one did."""
    tensor, before = sch.tensor(block), sch.in_order
    sources = [sch.state[id_] for id_ in tensor.producers]
    own = [t for t in sources if t.op and t.consumers == (tensor.id,) and t.id not in sch.state.outputs]
    try:
        with sch.trial():
            restart(sch, block)
            with apart(sch, sch.holders(tensor.producers)):
                sch.do(ReverseComputeInline(tensor.id))
                producer = next(other for other in before if not sch.is_computed(other))
                _swap(producer, block)
    except Error:
        if len(own) != 1 or not own[0].loop == own[0].logical == own[0].visible:
            raise
        [producer] = sch.holders([own[0].id])  # it is read in another shape, so only the formula is TVM's
        compute_inline(sch, producer)
        sch.forward(block, block.loops, host=producer.number)
        producer.loops, producer.absent = block.loops, block.absent
        _swap(producer, block)
        producer.lost_loops = f"it took over the loops of {block.name}, which reads it with a different shape"
        sch.assume(
            f"The workbench inlines {producer.name} into {block.name} instead, "
            f"and keeps the loops of {block.name}."
        )


def _swap(producer: Block, block: Block) -> None:
    producer.tensor, block.tensor, block.loops = block.tensor, producer.tensor, []
    producer.block_order, producer.variables, producer.layout = (), (), block.layout
