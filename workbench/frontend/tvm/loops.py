"""What both kinds of schedule do to the loops of one stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.plan import Plan, Stage
from workbench.frontend.tvm.tensors import Loop, new_loop
from workbench.frontend.tvm.values import mistaken
from workbench.ir.domain import ParallelType, parse_parallel_type
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.loops import MergeAxes, Parallelize, Reorder, SetMemory, SplitAxis

MOST_LOOPS = 100  # of one stage
BLOCKS = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)


class AcrossCores(Parallelize):
    """TVM's `parallel`. It is emitted as a plain `Parallelize`, if its stage stays at root."""

    __slots__ = ()


def loop_of(given: Any) -> Loop:
    if not isinstance(given, Loop):
        raise mistaken(given, "the loop")
    return given


def halves(loop: Loop, factor: Expr, is_inner: bool) -> tuple[Loop, Loop]:
    rest = fold("ceildiv", loop.length, factor)
    lengths = (rest, factor) if is_inner else (factor, rest)
    outer, inner = (
        new_loop(f"{loop.name[:40]}.{half}", length, loop.is_reduction)
        for half, length in zip(("outer", "inner"), lengths, strict=True)
    )
    return outer, inner


def split(plan: Plan, stages: Sequence[Stage], loop: Loop, factor: Expr, is_inner: bool) -> tuple[Loop, Loop]:
    """`stages` all run this loop."""
    made = halves(loop, factor, is_inner)
    for stage in stages:
        cursors = plan.cursors(stage, loop)
        if len(stage.loops) >= MOST_LOOPS:
            raise refusal(Kind.TOO_LARGE, f"{stage.name} has over {MOST_LOOPS} loops here. Split it less.")
        if loop in plan.idle:
            plan.idle.update(made)
        else:
            _unmark(plan, stage, loop)
        cursors.split(loop, factor if loop in plan.idle else plan.cleaned(factor), made, is_inner)
        _move_attached(plan, stage, [loop], made[1])
    return made


def fuse(plan: Plan, stages: Sequence[Stage], loops: Sequence[Loop]) -> Loop:
    length = reduce(lambda a, b: fold("mul", a, b), (loop.length for loop in loops))
    real = plan.real(loops)
    if len({loop.is_reduction for loop in real}) > 1:  # a loop of one trip need not be merged at all
        real = [loop for loop in real if loop.length != ONE] or real[:1]
    fused = new_loop(f"{loops[0].name[:40]}.fused", length, any(loop.is_reduction for loop in real))
    if not real:
        plan.idle.add(fused)
    for stage in stages:
        _require_adjacent(plan, stage, loops)
        for loop in real[1:]:
            _rename(plan, stage, merge(plan, stage, real[0], loop), real[0])
        for loop in (loop for loop in plan.real(loops) if loop not in real):
            _rename(plan, stage, loop, new_loop(loop.name, ONE, loop.is_reduction, is_hidden=True))
        first, *units = [*real[:1], *(loop for loop in loops if loop in plan.idle)]
        _rename(plan, stage, first, fused)
        stage.loops = [loop for loop in stage.loops if loop not in units]
        _move_attached(plan, stage, units, fused)
    return fused


def merge(plan: Plan, stage: Stage, outer: Loop, inner: Loop) -> Loop:
    """Two loops that need not be next to each other."""
    made = new_loop(f"{outer.name[:40]}.fused", fold("mul", outer.length, inner.length), outer.is_reduction)
    _unmark(plan, stage, outer)
    _unmark(plan, stage, inner)
    plan.cursors(stage).merge(outer, inner, made)
    _move_attached(plan, stage, [outer, inner], made)
    return made


def _unmark(plan: Plan, stage: Stage, loop: Loop) -> None:
    """In TVM the loops that replace one are serial, whatever it was."""
    tensor, at = plan.state[plan.id_of(stage)], plan.depth(stage, loop) - 1
    if tensor.axes[tensor.loop[at]].parallel is not ParallelType.SERIAL:
        plan.take(Parallelize(tensor.id, at, ParallelType.SERIAL))


def _require_adjacent(plan: Plan, stage: Stage, loops: Sequence[Loop]) -> None:
    shown = [loop for loop in plan.cursors(stage, *loops).names if not loop.is_hidden]
    at = shown.index(loops[0])
    if shown[at : at + len(loops)] != list(loops):
        message = (
            f"Cannot fuse these loops of {stage.name}: each must be just inside the one before. Reorder."
        )
        raise refusal(Kind.CANNOT_MERGE, message)


def _rename(plan: Plan, stage: Stage, old: Loop, new: Loop) -> None:
    plan.cursors(stage).rename(old, new)
    _move_attached(plan, stage, [old], new)


def _move_attached(plan: Plan, stage: Stage, old: Sequence[Loop], new: Loop) -> None:
    """What was computed in any of the old loops is now computed in the new one."""
    for guest in plan.stages:
        if guest.wish and guest.wish.host == stage.number and guest.wish.loop in old:
            guest.wish = replace(guest.wish, loop=new)


def reorder(plan: Plan, stage: Stage, order: Sequence[Loop], keeps_depths: bool = False) -> None:
    """The other loops stay where they are. A guest follows its loop, unless it `keeps_depths`."""
    cursors, before = plan.cursors(stage, *order), list(stage.loops)
    if len(set(order)) < len(order):
        raise refusal(Kind.REPEATED_AXIS, f"Cannot reorder {stage.name}: a loop is named twice.")
    named = iter(order)
    cursors.reorder([next(named) if loop in order else loop for loop in before])
    for guest in plan.stages if keeps_depths else ():
        if guest.wish and guest.wish.host == stage.number and guest.wish.loop:
            guest.wish = replace(guest.wish, loop=stage.loops[before.index(guest.wish.loop)])


def take(plan: Plan, stage: Stage, step: SplitAxis | MergeAxes | Reorder) -> None:
    """A step that names its loops by their positions."""
    real = plan.real(stage.loops)
    if isinstance(step, SplitAxis):
        split(plan, [stage], real[step.axis], step.factor, step.inner)
    elif isinstance(step, MergeAxes):
        merge(plan, stage, real[step.outer], real[step.outer + 1 if step.inner is None else step.inner])
    else:
        moved = {new: real[old] for old, new in step.moves}
        rest = (loop for loop in real if loop not in moved.values())
        reorder(plan, stage, [moved.get(at) or next(rest) for at in range(len(real))])


def mark(plan: Plan, stages: Sequence[Stage], loop: Loop, how: str) -> None:
    """`how` is `parallel`, `vectorize`, `unroll`, or the name of a thread."""
    if how.startswith(("vthread", "cthread")):
        plan.remark("A virtual thread is run as a serial loop, where it stands.")
        return
    if how not in ("parallel", "vectorize", "unroll") and not how.startswith(("blockIdx.", "threadIdx.")):
        raise out_of_scope(f"the thread {how[:40]}")
    for stage in stages:
        at = plan.depth(stage, loop) - 1
        if loop in plan.idle:
            continue
        tensor = plan.state[plan.id_of(stage)]
        if how != "parallel":
            plan.take(Parallelize(tensor.id, at, parse_parallel_type(how)))
            continue
        taken = [axis.parallel for k, axis in enumerate(tensor.domain(tensor.loop)) if k != at]
        if free := [block for block in BLOCKS if block not in taken]:
            plan.take(AcrossCores(tensor.id, at, free[0]))
        else:
            plan.remark("Three loops run across cores already, so this one stays serial.")


def memory_of(plan: Plan, scope: Any) -> Memory:
    if not isinstance(scope, str):
        raise mistaken(scope, "the storage scope")
    if scope.startswith(("wmma", "m16n8", "metal")):
        raise out_of_scope("tensor cores")
    if scope == "warp":
        plan.remark("Warp memory is kept in shared memory.")
        return Memory.SHARED
    if (kind := scope.partition(".")[0] or "global") not in list(Memory):
        raise out_of_scope(f"the storage scope {scope[:40]}")
    return Memory(kind)


def set_scope(plan: Plan, stage: Stage, scope: Any) -> None:
    plan.take(SetMemory(plan.id_of(stage), memory_of(plan, scope)))
