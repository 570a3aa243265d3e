"""The loops of a `matmul` or a `linear`, as a text that shards one counts them.

In nvFuser the result is one tensor, whose last axis is the reduction over K. Here a sum may be followed by a
bias and a cast, and has K among its other axes. So `out.axis(-1)` has to be looked for in the sum.
"""

from __future__ import annotations

from workbench.frontend.nvfuser.context import Context
from workbench.ir.python_syntax import TensorRef
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.loops import Reorder


def located(c: Context, tv: TensorRef, axis: int) -> tuple[TensorRef, int]:
    """The tensor and the loop that nvFuser's loop `axis` of `tv` is. For other tensors, the same."""
    if (total := _sum_of(c, tv)) is None:
        return tv, axis
    tensor = c[total]
    reduced = [at for at, loop in enumerate(tensor.domain(tensor.loop)) if loop.is_reduction]
    if not tensor.is_scheduled and reduced and reduced != [len(tensor.loop) - 1]:
        c.take(Reorder(total.id, ((reduced[0], -1),)))
        reduced = [len(tensor.loop) - 1]
    if total == tv:
        return tv, axis
    loops = [*((tv, at) for at in range(len(c[tv].loop))), *((total, at) for at in reduced)]
    return loops[axis] if -len(loops) <= axis < len(loops) else (tv, axis)


def _sum_of(c: Context, tv: TensorRef) -> TensorRef | None:
    if c.is_compiled or not c.has_meshes:
        return None
    for taken in c.recording.branch.builder.transitions:
        is_product = isinstance(taken.step, Define) and taken.step.operator in ("matmul", "linear")
        if is_product and taken.results == (tv.id,):
            sums = (id_ for id_ in taken.made if id_ in c.state and (op := c.state[id_].op) and op.reducer)
            return next(map(TensorRef, sums), None)
    return None
