"""The offsets of random ops, which nvFuser does not print. An op must keep its own through a whole log."""

from __future__ import annotations

from workbench.arith.expr import Const, Expr
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.ir.state import State
from workbench.ir_text.spellings import RANDOM


def random_offsets(dump: Dump, script: State | None) -> dict[str, Expr]:
    """By printed result: those of the script if it draws as often, or else each op's place in turn."""
    views = sorted((x.outputs[0] for x in dump.statements if x.call.name in RANDOM), key=lambda x: x.number)
    made = sorted(script.live if script else (), key=lambda x: x.id)
    ops = [x.op for x in made if x.op and x.op.name in ("uniform", "normal")]
    offsets = [offset for op in ops if isinstance(offset := op.attributes["offset"], Const)]
    if len(offsets) != len(views):
        offsets = [Const(place) for place in range(len(views))]
    return {view.name: offset for view, offset in zip(views, offsets, strict=True)}
