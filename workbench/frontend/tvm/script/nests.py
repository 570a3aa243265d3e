"""Recovers a function's schedule: each stage's splits, merges and marks, and the loops that it shares."""

from __future__ import annotations

import math
from itertools import takewhile

from workbench.arith.expr import ONE, Const, IndexVar, find
from workbench.arith.simplify import Linear, bounds, linear
from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.values import not_understood
from workbench.frontend.stage_schedule import ComputedAt
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.library import checked
from workbench.frontend.tvm.schedule import Block, TvmSchedule
from workbench.frontend.tvm.script.digits import Digits, Piece, decompose
from workbench.frontend.tvm.script.stages import Made, Staging
from workbench.frontend.tvm.script.stores import For, Function, counters
from workbench.frontend.tvm.tensors import Loop, Tensor, needed, sinks

_Runners = dict[For, tuple[Block, Loop]]  # for each loop of the text, the stage that runs it and its handle


def schedule_of(context: Context, function: Function) -> TvmSchedule:
    """Consumers go first: each takes the loops round it as its own, and its producers are placed in them."""
    staging = Staging(function)
    sch = TvmSchedule(
        context=context, title=function.title, site=function.site, is_excerpt=function.is_excerpt
    )
    sch.arguments, sch.assumptions, sch.line = staging.arguments, staging.remarks, function.site[-1]
    roots = [x for x in sch.arguments if isinstance(x, Tensor) and x.formula is not None]
    if not roots and not staging.stopped:
        if staging.made:
            sch.assume(
                "The function writes none of its parameters, so the buffers that it computes last are "
                "assumed to be the outputs."
            )
        else:
            sch.stop(not_understood("This function has no stores, so it computes nothing.").diagnostic)
    if staging.stopped or not roots:
        sch.arguments, roots = None, sinks(list(staging.made))
    sch.define(roots, staging.inputs.values())
    if not sch.stopped:
        stages = [staging.made[t] for t in needed(roots) if t in staging.made]
        runners: dict[Tensor, _Runners] = {}
        for made in reversed(stages):
            _recover(sch, made, stages, runners)
        hosts = {loop: x for each in reversed(runners.values()) for loop, x in each.items()}
        staged = {made.store.block for made in stages}
        for block, around in function.blocks.items():  # a text may also ask for those that are no stages
            if block not in staged and block.name not in ("", "root"):
                shared = list(takewhile(hosts.__contains__, around))
                empty = sch.add_empty_block(block.name, ((x.name, x.length) for x in around[len(shared) :]))
                for host, loop in (hosts[x] for x in shared[-1:]):
                    empty.placement = ComputedAt(block.line, host.number, loop)
    sch.stopped = sch.stopped or staging.stopped
    return sch


def _recover(sch: TvmSchedule, made: Made, stages: list[Made], runners: dict[Tensor, _Runners]) -> None:
    store, stage, name = made.store, sch.stage(made.tensor), made.tensor.variable
    twins = [x for x in stages if store.block and x.store.block is store.block and x is not made]
    stage.twins = tuple(sch.stage(x.tensor).number for x in twins if x.store.loops == store.loops)
    stage.block_order = made.block_order
    stage.reads_itself = bool(store.block and store.block.first_read is store.buffer)
    is_root = made.tensor in sch.roots
    readers = [other for other in stages if made.tensor in other.tensor.input_tensors and not is_root]
    shared = [loop for loop in store.loops if readers and all(loop in x.store.loops for x in readers)]
    hosts = runners.get(readers[-1].tensor, {}) if shared else {}
    for depth in dict.fromkeys([len(shared), 0]):
        if (found := _scheduled(sch, made, depth, hosts)) is not None:
            runners[made.tensor] = found
            break
    sch.line, later = store.line, stages[stages.index(made) + 1 :]
    if made.tensor not in runners:
        stage.lost_loops = "they are not splits and merges of its axes"
        sch.assume(
            f"The loops of {name} in the text are not splits and merges of its axes, "
            "so it gets one loop for each axis instead."
        )
    elif stage.twins:
        sch.assume(
            "Each store in this block becomes a separate stage. "
            "Steps on the block's loops apply to the first stage."
        )
    elif stage.placement:
        sch.assume(
            f"The region of {name} that is computed here is inferred from its consumers, "
            "and not copied from the text."
        )
    elif any(counters(*(loop.var for loop in {*store.loops} & {*x.store.loops})) for x in later):
        sch.assume(
            f"{name} is computed in full in its own loop nest, "
            "before the blocks that share its loops in the text."
        )
    if store.buffer.scope not in ("global", "") and not is_root:
        sch.line = store.buffer.line
        try:
            loops.set_scope(sch, stage, checked(store.buffer.scope, str))
        except Error as error:
            sch.stop(error.diagnostic)


def _scheduled(sch: TvmSchedule, made: Made, depth: int, hosts: _Runners) -> _Runners | None:
    """Place a stage in the first `depth` of its loops and give it the others, if that can be done."""
    stage, outer, own = sch.stage(made.tensor), made.store.loops[:depth], made.store.loops[depth:]
    digits = _digits(made, stage, {loop.var for loop in outer})
    if (
        digits is None
        or not set(outer) <= hosts.keys()
        or counters(*(x.var for x in own)) - digits.leaves.keys()
    ):
        return None
    try:
        with sch.trial():
            handles = _transformed(sch, made, digits, own)
            for host, loop in (hosts[x] for x in outer[-1:]):
                sch.line = (made.store.block or made.store).line
                sch.place(stage, ComputedAt(sch.line, host.number, loop))
                sch.require_placed()
    except Error as error:
        if error.diagnostic.kind == Kind.TOO_LARGE:
            raise
        return None
    return {x: hosts[x] for x in outer} | {x: (stage, handles[x]) for x in own}


def _digits(made: Made, stage: Block, shared: set[IndexVar]) -> Digits | None:
    """Of the part of each index that the stage's own loops make."""
    roots = []
    for index, length in zip(made.indices, (loop.length for loop in stage.loops), strict=True):
        if shared:
            index = Linear({x: k for x, k in linear(index).terms.items() if not counters(x) <= shared}).expr()
            length = Const(int(most) + 1) if (most := bounds(index)[1]) < math.inf else length
        roots.append(Piece(index, IndexVar("", length), length))
    digits = decompose(roots)
    if digits is None or not digits.is_plain or shared & digits.leaves.keys():
        return None
    return digits if all(piece.length == ONE for piece in digits.fixed) else None


def _transformed(sch: TvmSchedule, made: Made, digits: Digits, own: tuple[For, ...]) -> dict[For, Loop]:
    stage, lines = sch.stage(made.tensor), {loop.var: loop.line for loop in own}
    handles = dict(zip(digits.roots, stage.loops, strict=True))
    for transform in digits.transforms:
        parts = find(IndexVar, transform.outputs[0].made)
        sch.line = min((lines[x] for x in parts if x in lines), default=made.store.line)
        given = [handles[piece] for piece in transform.inputs]
        if len(transform.outputs) == 2:
            given = loops.split(sch, [stage], given[0], transform.outputs[1].length, True)
        elif len(given) == 2:
            given = [loops.merge(sch, stage, *given)]
        handles |= zip(transform.outputs, given, strict=True)
    found = {loop: handles[digits.leaves[loop.var]] for loop in own if loop.var in digits.leaves}
    units = {piece: handles[piece] for piece in digits.fixed}
    for loop in (loop for loop in own if loop not in found):
        roots = zip(digits.roots, made.indices, strict=True)
        piece = next((x for x, index in roots if x in units and loop.var in find(IndexVar, index)), None)
        found[loop] = units.pop(piece) if piece else stage.add_unit_loop(len(stage.loops))
    for unit in units.values():
        unit.is_hidden = True
    first, last = ([x for x in units.values() if x.is_reduction == kind] for kind in (False, True))
    sch.line = own[0].line if own else made.store.line
    sch.reorder(stage, [*first, *(found[loop] for loop in own), *last])
    for loop in own:
        sch.line, found[loop].length, found[loop].name = loop.line, loop.length, loop.name
        if loop.how:
            loops.mark(sch, [stage], found[loop], loop.how)
    return found
