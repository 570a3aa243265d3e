"""Hold grouped reductions and `Group` axes to nvFuser's rules, and say where our kernel is an equivalent.

>>> f = wb.Fusion()
>>> y = f.output(wb.neg(f.input("x", (8, 4)), name="y")).parallelize(1, "Group")
>>> f.kernel().problems[0].message
'Axis 1 of y cannot be Group: y computes neg, and only a reduction, a Welford, a scan or a sort can ...'
"""

import math
from collections.abc import Iterator, Sequence

from workbench.analysis.dataflow import downstream
from workbench.diagnostics import Diagnostic, Kind, listed
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind, Reducer, Scan, Sort
from workbench.ir.step import Step, working
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.group_reductions import UngroupReductions, other_loops
from workbench.schedule.primitives.inline_position import Uninline, shared_loops
from workbench.schedule.primitives.loops import Parallelize

_MOST_GROUPED = 16  # reductions in one call, which is nvFuser's kMaxNumGroupedReductions
_ITERATIONS = 2, 4, 8, 16  # that the calls for one reduction take
_MOST_WITHOUT_BROADCAST = 2  # grid reductions in a group, unless all blocks get the results


def grouping_problems(plan: Plan) -> Iterator[Diagnostic]:
    for members in _groups(plan):
        if problem := _axis_problem(plan, members) or _group_problem(plan, members):
            yield problem


def grouping_notes(plan: Plan) -> Iterator[str]:
    for members in _groups(plan):
        stage, count = members[0], _size(members)
        if count > 1 and stage.op.reducer and _spread(stage):
            is_grid = any(parallel.is_block for parallel in _spread(stage))
            yield (
                f"nvFuser groups {count} reductions for {listed(each.tensor.name for each in members)}. In "
                "the workbench's kernel, the threads of a block perform them one after "
                f"another{', and the blocks then share one grid sync for all of them' * is_grid}."
            )


def _groups(plan: Plan) -> Iterator[list[Stage]]:
    """Each group of reductions in the segment, and each other stage that has a `Group` loop."""
    stage_of = plan.nest.stage_of
    for stage in plan.nest.stages:
        members = [stage_of[id_] for id_ in plan.state.reduction_group(stage.tensor.id) if id_ in stage_of]
        if members[:1] == [stage] or (not members and _grouped_loops(stage)):
            yield members or [stage]


def _grouped_loops(stage: Stage) -> list[Loop]:
    return [loop for loop in stage.loops if loop.parallel is ParallelType.GROUP]


def _size(members: Sequence[Stage]) -> int:
    return len(members) * math.prod(loop.var.extent for loop in _grouped_loops(members[0]))


def _spread(stage: Stage) -> set[ParallelType]:
    """The thread and block indices across which it reduces."""
    return {loop.parallel for loop in stage.reduction_loops if loop.parallel.is_launch}


def _is_allreduce(plan: Plan, members: Sequence[Stage]) -> bool:
    """Whether a broadcast hands a result back to the threads that reduced it."""
    later = set[TensorId]().union(*(downstream(plan.state, x.id) for each in members for x in each.tensors))
    broadcasts = (x for x in plan.nest.stages if x.op.kind is OpKind.BROADCAST and x.tensor.id in later)
    return any(_spread(members[0]) <= {loop.parallel for loop in stage.loops} for stage in broadcasts)


def _axis_problem(plan: Plan, members: Sequence[Stage]) -> Diagnostic | None:
    state, stage = plan.state, members[0]
    if not (loops := _grouped_loops(stage)):
        return None
    tensor, op, position = stage.tensor, stage.op, stage.loops.index(loops[0])
    fix: Step = Parallelize(tensor.id, position, ParallelType.SERIAL)
    is_grid = any(parallel.is_block for parallel in _spread(stage))
    if position < shared_loops(state, tensor):
        reason = (
            "all its iterations are reduced in one call, but inlining shares that loop with another "
            "tensor. Inline outside that axis"
        )
        fix = Uninline(tensor.id, position)
    elif isinstance(op.ordered, Scan | Sort):
        return None
    elif not op.reducer:
        reason = (
            f"{tensor.name} computes {op.name}, and only a reduction, a Welford, a scan or a sort can group "
            "its iterations. Use Unroll or Serial here"
        )
    elif op.reducer is Reducer.WELFORD and not (is_grid and _is_allreduce(plan, members)):
        reason = (
            "nvFuser groups a Welford only if it reduces across blocks and its result is then broadcast to "
            "all blocks. Use Serial here"
        )
    else:
        return None
    message = f"Axis {position} of {tensor.name} cannot be Group: {reason}."
    fixes = tuple(working(state, [fix]))
    return Diagnostic(Kind.ILLEGAL_GROUPING, message, (tensor.id,), (tensor.loop[position],), fixes=fixes)


def _group_problem(plan: Plan, members: Sequence[Stage]) -> Diagnostic | None:
    first, tensors, count = members[0], [stage.tensor for stage in members], _size(members)
    if first.op.reducer in (None, Reducer.WELFORD):
        return None
    spread, is_allreduce = _spread(first), _is_allreduce(plan, members)
    is_grid = any(parallel.is_block for parallel in spread)
    is_plain_grid, is_warp_allreduce = (
        is_grid and not is_allreduce,
        is_allreduce and spread == {ParallelType.TIDX},
    )
    if difference := next(filter(None, (other_loops(first.tensor, other) for other in tensors[1:])), None):
        reason = difference
    elif count > _MOST_GROUPED:
        reason = (
            f"that makes {count} reductions in one call, and nvFuser allows at most {_MOST_GROUPED}. Group "
            "fewer reductions"
        )
    elif is_plain_grid and len(members) > _MOST_WITHOUT_BROADCAST:
        reason = (
            f"nvFuser groups {_MOST_WITHOUT_BROADCAST} grid reductions at most, unless their results are "
            "broadcast to all blocks. Group them in pairs"
        )
    elif len(members) == 1 and count not in _ITERATIONS and (is_plain_grid or (spread and not is_grid)):
        reason = f"nvFuser groups 2, 4, 8 or 16 iterations of one reduction, not {count}. Split the axis"
    elif (
        len(members) == 1
        and spread
        and not is_grid
        and spread != {ParallelType.TIDY}
        and not is_warp_allreduce
    ):
        reason = (
            "within a block, nvFuser groups the iterations of a reduction only if it reduces across TIDy "
            "alone, or across TIDx with a broadcast of the result. Reduce across TIDy"
        )
    else:
        return None
    loops = [at for at, loop in enumerate(first.loops) if loop.parallel is ParallelType.GROUP]
    fixes = [
        UngroupReductions(first.tensor.id),
        *(Parallelize(first.tensor.id, at, ParallelType.SERIAL) for at in loops),
    ]
    message = f"{listed(tensor.name for tensor in tensors)} cannot be grouped: {reason}."
    ids, axes = tuple(tensor.id for tensor in tensors), tuple(first.tensor.loop[at] for at in loops)
    return Diagnostic(Kind.ILLEGAL_GROUPING, message, ids, axes, fixes=tuple(working(plan.state, fixes)))
