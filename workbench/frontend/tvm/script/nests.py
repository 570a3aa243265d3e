"""Recovers a function's schedule: each stage's splits, merges and marks, and the loops that it shares."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from workbench.arith.expr import ONE, Const, IndexVar, find
from workbench.arith.simplify import Linear, bounds, linear
from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.emitting import granted
from workbench.frontend.tvm.plan import Context, Plan, Stage, Wish
from workbench.frontend.tvm.script.digits import Digits, Piece, decompose
from workbench.frontend.tvm.script.hazards import counters
from workbench.frontend.tvm.script.stages import Made, Staging
from workbench.frontend.tvm.script.stores import For, Function
from workbench.frontend.tvm.tensors import Loop, Tensor, needed, sinks


def plan_of(context: Context, function: Function) -> Plan:
    staging = Staging(function)
    plan = Plan(
        context, f"the TVMScript function {function.name}", function.site, is_excerpt=function.is_excerpt
    )
    plan.arguments, plan.remarks = staging.arguments, staging.remarks
    roots = [x for x in plan.arguments if isinstance(x, Tensor) and x.formula is not None]
    if not roots and staging.made and not staging.stopped:
        plan.remarks.append(
            (function.site[-1], "It writes none of its parameters, so its last buffers are outputs.")
        )
    if staging.stopped or not roots:
        plan.arguments, roots = None, sinks(list(staging.made))
    plan.define(roots, staging.inputs.values())
    if not roots and not staging.stopped:
        plan.stopped = replace(
            not_understood("This function stores nothing.").diagnostic, line=function.site[-1]
        )
    if not plan.stopped:
        nests = Nests(plan, function, [staging.made[t] for t in needed(roots) if t in staging.made])
        for made in nests.made[::-1]:
            nests.recover(made)
        nests.add_other_blocks()
    plan.line, plan.stopped = None, plan.stopped or staging.stopped
    return plan


class Nests:
    """Consumers go first: each takes the loops round it as its own, and its producers are placed in them."""

    def __init__(self, plan: Plan, function: Function, made: list[Made]) -> None:
        self.plan, self.function, self.made = plan, function, made
        self._runners: dict[Tensor, dict[For, tuple[Stage, Loop]]] = {}  # of each loop round a tensor

    def recover(self, made: Made) -> None:
        plan, store, stage = self.plan, made.store, self.plan.stage(made.tensor)
        stage.block_order = made.block_order
        twins = [x for x in self.made if store.block and x.store.block is store.block and x is not made]
        stage.twins = tuple(plan.stage(x.tensor).number for x in twins if x.store.loops == store.loops)
        stage.reads_itself = bool(store.block and store.block.first_read is store.buffer)
        readers = [other for other in self.made if made.tensor in other.tensor.input_tensors]
        is_inner = bool(readers) and made.tensor not in plan.roots
        shared = [loop for loop in store.loops if is_inner and all(loop in x.store.loops for x in readers)]
        for depth in dict.fromkeys([len(shared), 0]):
            with suppress(_Unrecovered), plan.trial():
                self._schedule(made, stage, depth, readers)
                break
        else:
            stage.lost_loops = "they are not splits and merges of its axes"
        plan.line = store.line
        self._remark(made, stage)
        if store.buffer.scope not in ("global", "") and made.tensor not in plan.roots:
            plan.line = store.buffer.line
            try:
                loops.set_scope(plan, stage, store.buffer.scope)
            except Error as error:
                plan.stop(error)

    def add_other_blocks(self) -> None:
        """Those that start a reduction, only hold others, or are not needed. A text may ask for them."""
        plan, staged = self.plan, {made.store.block for made in self.made}
        runners = {loop: x for each in [*self._runners.values()][::-1] for loop, x in each.items()}
        for block, around in self.function.blocks.items():
            if block in staged or block.name in ("", "root"):
                continue
            shared = list(takewhile(runners.__contains__, around))
            own = [
                plan.idle_loop(loop.var.name.partition("#")[0], loop.length) for loop in around[len(shared) :]
            ]
            plan.stages.append(stage := Stage(len(plan.stages), block.name, None, own, [], []))
            if shared:
                host, loop = runners[shared[-1]]
                stage.wish = Wish(block.line, host.number, loop)

    def _remark(self, made: Made, stage: Stage) -> None:
        name, around = made.tensor.variable, set(made.store.loops)
        later = self.made[self.made.index(made) + 1 :]
        if stage.lost_loops:
            self.plan.remark(f"{name} has plain loops: the text's are not splits and merges of its axes.")
        elif stage.twins:
            self.plan.remark(
                "Each store of this block is a stage. Steps on the block's loops apply to the first."
            )
        elif stage.wish:
            self.plan.remark(f"How much of {name} is computed here is inferred again, from what reads it.")
        elif any(counters(*(loop.var for loop in around & set(x.store.loops))) for x in later):
            self.plan.remark(f"{name} is computed whole, in loops of its own, before the blocks beside it.")

    def _schedule(self, made: Made, stage: Stage, depth: int, readers: list[Made]) -> None:
        plan, (outer, own) = self.plan, (made.store.loops[:depth], made.store.loops[depth:])
        hosts = self._runners.get(readers[-1].tensor, {}) if depth else {}
        digits = self._digits(made, stage, {loop.var for loop in outer})
        if (
            digits is None
            or not set(outer) <= hosts.keys()
            or counters(*(x.var for x in own)) - digits.leaves.keys()
        ):
            raise _Unrecovered
        try:
            handles = self._transformed(made, stage, digits, own)
            if depth:
                host, loop = hosts[outer[-1]]
                plan.line = made.store.block.line if made.store.block else made.store.line
                plan.wish(stage, Wish(plan.line, host.number, loop))
                plan.review()
                turns = list(plan.moves[-1].turns.values())
                if len(granted(plan.state, turns)[1]) < len(turns):
                    raise _Unrecovered
        except Error as error:
            if error.diagnostic.kind == Kind.TOO_LARGE:
                raise
            raise _Unrecovered from None
        self._runners[made.tensor] = {x: hosts[x] for x in outer} | {x: (stage, handles[x]) for x in own}

    def _digits(self, made: Made, stage: Stage, shared: set[IndexVar]) -> Digits | None:
        """Of the part of each index that the stage's own loops make."""
        roots = []
        for index, loop in zip(made.indices, stage.loops, strict=True):
            length = loop.length
            if shared:
                index = Linear(
                    {x: k for x, k in linear(index).terms.items() if not counters(x) <= shared}
                ).expr()
                length = Const(int(most) + 1) if (most := bounds(index)[1]) < math.inf else length
            roots.append(Piece(index, IndexVar("", length), length))
        digits = decompose(roots)
        if digits is None or not digits.is_plain or shared & digits.leaves.keys():
            return None
        return digits if all(piece.length == ONE for piece in digits.fixed) else None

    def _transformed(self, made: Made, stage: Stage, digits: Digits, own: tuple[For, ...]) -> dict[For, Loop]:
        plan = self.plan
        handles = dict(zip(digits.roots, stage.loops, strict=True))
        lines = {loop.var: loop.line for loop in own}
        for transform in digits.transforms:
            plan.line = min(
                (lines[x] for x in find(IndexVar, transform.outputs[0].made) if x in lines),
                default=made.store.line,
            )
            given = [handles[piece] for piece in transform.inputs]
            if len(transform.outputs) == 2:
                given = [*loops.split(plan, [stage], given[0], transform.outputs[1].length, True)]
            elif len(given) == 2:
                given = [loops.merge(plan, stage, *given)]
            handles |= zip(transform.outputs, given, strict=True)
        found = {loop: handles[digits.leaves[loop.var]] for loop in own if loop.var in digits.leaves}
        units = {piece: handles[piece] for piece in digits.fixed}
        for loop in (loop for loop in own if loop not in found):
            named = (
                x
                for x, index in zip(digits.roots, made.indices, strict=True)
                if loop.var in find(IndexVar, index)
            )
            piece = next((piece for piece in named if piece in units), None)
            found[loop] = units.pop(piece) if piece else plan.idle_loop()
            stage.loops += [] if piece else [found[loop]]
        for unit in units.values():
            unit.is_hidden = True
        first, last = ([x for x in units.values() if x.is_reduction == kind] for kind in (False, True))
        plan.line = own[0].line if own else made.store.line
        loops.reorder(plan, stage, [*first, *(found[loop] for loop in own), *last])
        for loop in own:
            plan.line, found[loop].length, found[loop].name = (
                loop.line,
                loop.length,
                loop.var.name.partition("#")[0],
            )
            if loop.how:
                loops.mark(plan, [stage], found[loop], loop.how)
        return found


class _Unrecovered(Exception):
    """The loops cannot be had in this way."""
