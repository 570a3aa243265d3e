"""What both kinds of schedule do to the loops of one stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.cpp.values import out_of_scope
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
        at = plan.depth(stage, loop) - 1
        if len(stage.loops) >= MOST_LOOPS:
            raise refusal(Kind.TOO_LARGE, f"{stage.name} has over {MOST_LOOPS} loops here. Split it less.")
        if loop in plan.idle:
            plan.idle.update(made)
        else:
            _unmark(plan, stage, loop)
            plan.take(SplitAxis(plan.id_of(stage), at, plan.cleaned(factor), is_inner))
        _replace(plan, stage, [loop], made)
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
            _replace(plan, stage, [merge(plan, stage, real[0], loop)], real[:1])
        left = [loop for loop in plan.real(loops) if loop not in real]
        hidden = {loop: new_loop(loop.name, ONE, loop.is_reduction, is_hidden=True) for loop in left}
        for loop, unit in hidden.items():
            _replace(plan, stage, [loop], [unit])
        _replace(plan, stage, [*real[:1], *(loop for loop in loops if loop in plan.idle)], [fused])
    return fused


def merge(plan: Plan, stage: Stage, outer: Loop, inner: Loop) -> Loop:
    """Two loops that need not be next to each other."""
    made = new_loop(f"{outer.name[:40]}.fused", fold("mul", outer.length, inner.length), outer.is_reduction)
    _unmark(plan, stage, outer)
    _unmark(plan, stage, inner)
    plan.take(MergeAxes(plan.id_of(stage), *_pair(plan.depth(stage, outer), plan.depth(stage, inner))))
    _replace(plan, stage, sorted([outer, inner], key=stage.loops.index), [made])
    return made


def _unmark(plan: Plan, stage: Stage, loop: Loop) -> None:
    """In TVM the loops that replace one are serial, whatever it was."""
    tensor, at = plan.state[plan.id_of(stage)], plan.depth(stage, loop) - 1
    if tensor.axes[tensor.loop[at]].parallel is not ParallelType.SERIAL:
        plan.take(Parallelize(tensor.id, at, ParallelType.SERIAL))


def _pair(first: int, second: int) -> tuple[int, ...]:
    return (first - 1,) if second == first + 1 else (first - 1, second - 1)


def _require_adjacent(plan: Plan, stage: Stage, loops: Sequence[Loop]) -> None:
    for loop in loops:
        plan.depth(stage, loop)
    shown = [loop for loop in stage.loops if not loop.is_hidden]
    at = shown.index(loops[0])
    if shown[at : at + len(loops)] != list(loops):
        message = (
            f"Cannot fuse these loops of {stage.name}: each must be just inside the one before. Reorder."
        )
        raise refusal(Kind.CANNOT_MERGE, message)


def _replace(plan: Plan, stage: Stage, old: Sequence[Loop], new: Sequence[Loop]) -> None:
    """The new loops take the place of the first old one. What was computed in any is in the last."""
    at = stage.loops.index(old[0])
    stage.loops[at : at + 1] = [*new]
    stage.loops = [loop for loop in stage.loops if loop in new or loop not in old]
    for guest in plan.stages:
        if guest.wish and guest.wish.host == stage.number and guest.wish.loop in old:
            guest.wish = replace(guest.wish, loop=new[-1])


def reorder(plan: Plan, stage: Stage, order: Sequence[Loop], keeps_depths: bool = False) -> None:
    """The other loops stay where they are. A guest follows its loop, unless it `keeps_depths`."""
    for loop in order:
        plan.depth(stage, loop)
    if len(set(order)) < len(order):
        raise refusal(Kind.REPEATED_AXIS, f"Cannot reorder {stage.name}: a loop is named twice.")
    named = iter(order)
    loops = [next(named) if loop in order else loop for loop in stage.loops]
    before = plan.real(stage.loops)
    moves = [(before.index(loop), at) for at, loop in enumerate(plan.real(loops)) if before[at] is not loop]
    if moves:
        plan.take(Reorder(plan.id_of(stage), tuple(moves)))
    for guest in plan.stages if keeps_depths else ():
        if guest.wish and guest.wish.host == stage.number and guest.wish.loop:
            guest.wish = replace(guest.wish, loop=loops[stage.loops.index(guest.wish.loop)])
    stage.loops = loops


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
