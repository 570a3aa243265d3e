"""TVM's rules for splitting, fusing and marking loops, which both kinds of schedule have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.arith.evaluate import fold, fold_all
from workbench.arith.expr import ONE, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.stage_schedule import Directive
from workbench.frontend.tvm.library import TE_STAGE
from workbench.frontend.tvm.schedule import Block, TvmSchedule
from workbench.frontend.tvm.tensors import Loop, new_loop
from workbench.ir.domain import ParallelType, parse_parallel_type
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.loops import Parallelize, SetMemory
from workbench.schedule.rewrites.compute_inline import ComputeInline

_BLOCKS = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)


class AcrossCores(Directive):
    """TVM's `parallel`. Whether its iterations can be blocks depends on where its stage ends up."""

    def take(self, schedule: Any, stage: Any) -> None:
        tensor, at = schedule.state[stage.tensor], stage.depth(self.loop) - 1
        taken = [axis.parallel for k, axis in enumerate(tensor.domain(tensor.loop)) if k != at]
        if tensor.placement:
            schedule.assume(
                "The workbench parallelizes only stages that are computed at root, so this loop stays serial."
            )
        elif 0 < tensor.shared_position <= at:
            schedule.assume(
                f"{tensor.name} is computed inside loops that it shares with another stage, "
                "so this loop stays serial."
            )
        elif free := [block for block in _BLOCKS if block not in taken]:
            schedule.do(Parallelize(tensor.id, at, free[0]))
        else:
            schedule.assume(
                "The workbench parallelizes at most three loops of a stage, so this loop stays serial."
            )


def split(sch: TvmSchedule, stages: Sequence[Block], loop: Loop, factor: Expr, inner: bool) -> list[Loop]:
    """`stages` all run this loop."""
    lengths = (fold("ceildiv", loop.length, factor), factor)[:: 1 if inner else -1]
    names = (f"{loop.name[:40]}.{half}" for half in ("outer", "inner"))
    first, second = (new_loop(*each, loop.is_reduction) for each in zip(names, lengths, strict=True))
    for stage in stages:
        sch.require(stage, loop)
        if len(stage.loops) >= LIMITS.tvm_stage_loops:
            raise too_large(f"{stage.name} has over {LIMITS.tvm_stage_loops} loops here. Use fewer splits.")
        _make_serial(sch, stage, loop)
        sch.split(stage, loop, sch.cleaned(factor) if loop in stage.axes else factor, (first, second), inner)
    return [first, second]


def fuse(sch: TvmSchedule, stages: Sequence[Block], loops: Sequence[Loop]) -> Loop:
    axes = real = [loop for loop in loops if loop in stages[0].axes]
    if len({loop.is_reduction for loop in real}) > 1:  # a loop of one iteration need not be merged at all
        real = [loop for loop in real if loop.length != ONE] or real[:1]
    length = fold_all("mul", (loop.length for loop in loops))
    fused = new_loop(f"{loops[0].name[:40]}.fused", length, any(loop.is_reduction for loop in real))
    for stage in stages:
        sch.require(stage, *loops)
        shown = [loop for loop in stage.loops if not loop.is_hidden]
        if shown[shown.index(loops[0]) :][: len(loops)] != list(loops):
            message = (
                f"Cannot fuse these loops of {stage.name}: they must be adjacent, and listed from outer to "
                "inner. Reorder them first."
            )
            raise refusal(Kind.CANNOT_MERGE, f"{message} Reorder.")
        first, *units = [*real[:1], *(loop for loop in loops if loop not in axes)]
        for loop in real[1:]:
            first = merge(sch, stage, first, loop)
        for loop in (loop for loop in axes if loop not in real):
            sch.rename(stage, loop, new_loop(loop.name, ONE, loop.is_reduction, is_hidden=True))
        sch.rename(stage, first, fused)
        stage.loops = [loop for loop in stage.loops if loop not in units]
        sch.forward(stage, units, loop=fused)
    return fused


def merge(sch: TvmSchedule, stage: Block, outer: Loop, inner: Loop) -> Loop:
    """Two loops that need not be next to each other."""
    made = new_loop(f"{outer.name[:40]}.fused", fold("mul", outer.length, inner.length), outer.is_reduction)
    _make_serial(sch, stage, outer, inner)
    sch.merge(stage, outer, inner, made)
    return made


def _make_serial(sch: TvmSchedule, stage: Block, *loops: Loop) -> None:
    """In TVM the loops that replace one are serial, whatever it was."""
    for at in (stage.axes.index(loop) for loop in loops if loop in stage.axes):
        if (tensor := sch.tensor(stage)).axes[tensor.loop[at]].parallel is not ParallelType.SERIAL:
            sch.do(Parallelize(tensor.id, at, ParallelType.SERIAL))


@TE_STAGE.entry()
def reorder(sch: TvmSchedule, stage: Block, *order: Loop) -> None:
    sch.require(stage, *order)
    if len(set(order)) < len(order):
        raise refusal(Kind.REPEATED_AXIS, f"Cannot reorder {stage.name}: a loop is named twice.")
    sch.reorder(stage, order)


def mark(sch: TvmSchedule, stages: Sequence[Block], loop: Loop, how: str) -> None:
    """`how` is `parallel`, `vectorize`, `unroll`, or the name of a thread."""
    if how.startswith(("vthread", "cthread")):
        sch.assume("A virtual thread runs as a serial loop, at the same position in the loop nest.")
        return
    if how not in ("parallel", "vectorize", "unroll") and not how.startswith(("blockIdx.", "threadIdx.")):
        raise out_of_scope(f"the thread tag {how[:40]}")
    if loop.is_reduction and loop.length != ONE and how.startswith(("parallel", "vectorize", "blockIdx.")):
        sch.assume(
            f"{loop.label} is a reduction axis, so with {how} its iterations would update the same element "
            "concurrently. TVM gives incorrect results for that, or rejects it in TensorIR, but the "
            "workbench reduces correctly. To make it work in TVM, rfactor the axis first."
        )
    sch.note_change()
    sch.across_cores.pop(loop, None)
    for stage in stages:
        sch.require(stage, loop)
        if how == "parallel":
            sch.across_cores[loop] = AcrossCores(sch.line, loop=loop, after=len(sch.builder.transitions))
        elif loop in stage.axes:
            sch.do(Parallelize(sch.id_of(stage), stage.depth(loop) - 1, parse_parallel_type(how)))


def inline(sch: TvmSchedule, stage: Block) -> None:
    """Inline a stage at once. Its consumers take the handles of the reduce axes that they inherit."""
    readers = sch.holders(sch.tensor(stage).consumers)
    sch.keep_names(stage)
    sch.do(ComputeInline(sch.id_of(stage)))
    for reader in readers:
        gained = sch.new_loops(sch.id_of(reader), len(reader.axes))
        if len(gained) == len(stage.reduce_axis) and not set(stage.reduce_axis) & set(reader.reduce_axis):
            gained = stage.reduce_axis
        reader.loops, reader.reduce_axis = [*reader.loops, *gained], [*reader.reduce_axis, *gained]
    stage.placement, stage.loops = None, []


def memory_of(sch: TvmSchedule, scope: str) -> Memory:
    if scope.startswith(("wmma", "m16n8", "metal")):
        raise out_of_scope("tensor cores")
    if scope == "warp":
        sch.assume("The warp scope is treated as shared memory.")
        return Memory.SHARED
    if (kind := scope.partition(".")[0] or "global") not in ("global", "shared", "local"):
        sch.assume(f"The scope {scope[:40]} is not a standard one, so it is treated like the global scope.")
        return Memory.GLOBAL
    return Memory(kind)


@TE_STAGE.entry()
def set_scope(sch: TvmSchedule, stage: Block, scope: str) -> None:
    """`global` is TVM's default, in which a placed stage still gets a buffer of its own."""
    if (memory := memory_of(sch, scope)) is not Memory.GLOBAL or sch.tensor(stage).is_memory_chosen:
        sch.do(SetMemory(sch.id_of(stage), memory))
