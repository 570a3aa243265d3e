"""Running two independent stages in the same outer loops, as Halide's `compute_with` does."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dataflow import reachable
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.python_syntax import handle
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import AttachPoint, Tensor


class FuseLoops(Step):
    """Run the first `position` loops of `tensor` as those of `other`. Neither may need the other's result.

    A fused loop is as long as the longer of the two, and the shorter stage is guarded. Position 0 gives the
    tensor its own loops back.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (6,))
    >>> y = f.output(wb.compute((6,), lambda i: x[i] * 2, name="y"))
    >>> z = f.output(wb.compute((4,), lambda i: x[i] + 1, name="z"))
    >>> _ = z.fuse_loops(y, 1)
    >>> print(f.kernel().loop_nest)
    for i1 in range(6):
      y[i1] = x[i1] * 2.0
      if i1 < 4:
        z[i1] = x[i1] + 1.0
    """

    kind = "fuse_loops"
    tensor: TensorId
    other: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, other = state[self.tensor], state[self.other]
        fused = {id_: point for id_, point in state.fused.items() if id_ != tensor.id}
        apart = replace(state, fused=fused)
        if not (position := tensor.loop_boundary(self.position)):
            return apart
        if other.id in apart.loop_partners(tensor.id):
            message = (
                f"Cannot fuse the loops of {tensor.name} with those of {other.name}: they already run "
                "together."
            )
            raise refusal(Kind.CANNOT_COMPUTE_AT, f"{message} Name another stage.", tensors=[tensor.id])
        after = replace(state, fused={**fused, tensor.id: AttachPoint(other.id, position)})
        require_fused_soundly(after, tensor)
        return after


def require_fused_soundly(state: State, tensor: Tensor) -> None:
    """Lowering checks again, since later steps may have moved either stage or added a read."""
    point = state.fused[tensor.id]
    other = state[point.consumer]
    if reason := _obstacle(state, tensor, other, point.position):
        message = f"Cannot fuse the loops of {tensor.name} with those of {other.name}: {reason}."
        fixes = [FuseLoops(tensor.id, other.id, 0)]
        raise refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=[tensor.id, other.id], fixes=fixes)


def _obstacle(state: State, tensor: Tensor, other: Tensor, position: int) -> str | None:
    for each in (tensor, other):
        if each.is_input:
            return (
                f"{each.name} is an input, which has no loops. Copy it with "
                f"{handle(each.name)}.cache_after(), and name the copy instead"
            )
        if position > len(each.loop):
            return f"{each.name} has no position {position}. Fuse at most {len(each.loop)} of its loops"
        if each.is_inlined or any(state[id_].is_inlined for id_ in each.producers):
            return f"inlining already shares the loops of {each.name}. Uninline it and its producers"
    if state.enclosing_axes(tensor.placement) != state.enclosing_axes(other.placement):
        return "they are computed in different places. Give both the same compute_at or compute_root first"
    pairs = zip(tensor.domain(tensor.loop[:position]), other.domain(other.loop), strict=False)
    if mixed := [at for at, (a, b) in enumerate(pairs) if a.is_reduction != b.is_reduction]:
        return f"axis {mixed[0]} is a reduction in only one of them. Fuse the loops outside it"
    partners = state.loop_partners(tensor.id)
    needed = reachable(
        (producer for id_ in partners for producer in state[id_].producers),
        lambda id_: () if id_ in partners else (*state[id_].producers, *state.loop_partners(id_)),
    )
    if early := [state[id_].name for id_ in partners if id_ in needed]:
        return f"a stage in those loops needs the result of {early[0]}. Use compute_at for a producer"
    return None
