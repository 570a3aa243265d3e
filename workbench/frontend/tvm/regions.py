"""How much of a placed block is needed at a time. TensorIR's loops for it have those lengths."""

from __future__ import annotations

import math

from workbench.analysis.regions import window
from workbench.arith.expr import ZERO, Const, Expr, IndexVar, as_int, find, rewrite
from workbench.frontend.tvm.plan import Plan, Stage
from workbench.frontend.tvm.tensors import Loop
from workbench.ir.op import Load, Mapped, Position

_Span = tuple[Expr, Expr | None]  # a start and a length, which is None for a whole axis


def region_lengths(plan: Plan, stage: Stage) -> list[Expr | None]:
    """For each axis of its array. The stages that read it are placed already."""
    counters = {loop: IndexVar(str(id(loop)), loop.length) for s in plan.stages for loop in s.loops}
    indices: dict[int, list[Expr]] = {}
    for each in reversed(plan.present):
        spans = _spans(plan, each, counters, indices)
        if each is stage:
            break
        tensor = plan.state[plan.id_of(each)]
        own = tensor.root_indices(
            dict(zip(tensor.loop, map(counters.__getitem__, plan.real(each.loops)), strict=True))
        )
        starts = dict(zip(tensor.visible, (start for start, _ in spans), strict=True))
        indices[tensor.id] = [starts.get(axis, ZERO) + own[axis] for axis in tensor.root]
    return [length for _, length in spans]


def _spans(
    plan: Plan, stage: Stage, counters: dict[Loop, IndexVar], indices: dict[int, list[Expr]]
) -> list[_Span]:
    tensor = plan.state[plan.id_of(stage)]
    if stage.wish is None:
        return [(ZERO, None)] * len(tensor.visible)
    fixed = {counters[loop] for loop in plan.outer_loops(stage)}
    reads = [
        [_at(index, indices[reader.id]) for index in load.indices]
        for reader in (plan.state[id_] for id_ in tensor.consumers)
        for load in (reader.op.loads if reader.op else ())
        if load.tensor == tensor.id
    ]
    return [_span([read[at] for read in reads], fixed, size) for at, size in enumerate(tensor.shape)]


def _at(index: Expr, own: list[Expr]) -> Expr:
    return rewrite(index, lambda part: own[part.axis] if isinstance(part, Position | Mapped) else part)


def _span(reads: list[Expr], fixed: set[IndexVar], size: Expr) -> _Span:
    found = None if find(Load, *reads) else window(reads, fixed)
    if found is None or found[1] >= (as_int(size) or math.inf):
        return ZERO, None
    return found[0], Const(found[1])
