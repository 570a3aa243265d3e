"""Going round a squeeze whose axes a later broadcast puts back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import in_use, readers, upstream
from workbench.analysis.id_model.mapping_rules import absent_axes
from workbench.arith.expr import Expr, find, rewrite
from workbench.diagnostics import Kind, refusal
from workbench.ir.op import Load, Op, OpKind, Position, TensorId
from workbench.ir.python_syntax import variable
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ops.broadcast import broadcast
from workbench.ops.builder import Builder, aligned, array_domain, clone
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.broadcasts import require_nothing_inlined
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate


@dataclass(frozen=True, slots=True)
class BypassSqueeze(Step):
    """Redo the pointwise ops between the two on the unsqueezed tensor, and make the broadcast a plain copy.

    The old ops stay for any other use. The new tensors are the results.
    """

    kind = "bypass_squeeze"
    is_internal = True
    squeeze: TensorId
    broadcast: TensorId

    def apply(self, state: State) -> State:
        squeeze, end = state[self.squeeze], state[self.broadcast]
        if not _is(squeeze, OpKind.SQUEEZE) or end.id not in _undoing(state, squeeze):
            message = (
                f"{end.name} does not put back, after pointwise ops alone, what {squeeze.name} squeezes."
            )
            raise refusal(Kind.NOTHING_TO_BYPASS, message, tensors=[squeeze.id, end.id])
        require_nothing_inlined(state, f"bypass {squeeze.name}")
        between = (_pointwise_from(state, squeeze) & upstream(state, end.id)) - {squeeze.id}
        builder, flags = Builder(state, "bypass"), _flags(state, end)
        wide = {squeeze.id: state[squeeze.producers[0]]}

        def widen(expr: Expr) -> Expr:
            return aligned(wide[expr.tensor]) if isinstance(expr, Load) else expr

        for tensor in state.order:
            if tensor.id in between and tensor.op:
                for operand in sorted(set(tensor.producers) - wide.keys()):
                    wide[operand] = broadcast(builder, state[operand], flags)
                editor, old, new = builder.editor(), iter(array_domain(tensor)), array_domain(end)
                root = [
                    clone(editor, x if is_new else next(old)) for is_new, x in zip(flags, new, strict=True)
                ]
                value = rewrite(tensor.op.values[0], widen)
                wide[tensor.id] = builder.add(tensor.op.kind, tensor.op.name, value, editor, root)
        copy = Op(OpKind.SET, "set", (end.id,), (aligned(wide[end.producers[0]]),))
        after = builder.state.with_tensors(replace(end, op=copy))
        return replace(after, results=tuple(after.ids_from(state.next_tensor)))

    def summary(self, state: State) -> str:
        return f"# {variable(state, self.broadcast)} bypasses {variable(state, self.squeeze)}"


@dataclass(frozen=True, slots=True)
class BypassSqueezes(Composite):
    """Bypass every squeeze that a broadcast undoes. The new tensors are scheduled like that broadcast."""

    kind = "bypass_squeezes"

    def expand(self, state: State) -> list[Step]:
        builder = ScheduleBuilder(state)
        while step := next(_bypasses(builder.state), None):
            builder.do(step)
            if made := builder.state.results:
                builder.do(Propagate(step.broadcast, selected=made))
                builder.do(ParallelizeLike(step.broadcast, selected=made))
        if not builder.primitives:
            message = "There is no squeeze whose axes a broadcast puts back after pointwise ops alone."
            raise refusal(Kind.NOTHING_TO_BYPASS, message)
        return builder.primitives


def _bypasses(state: State) -> Iterator[BypassSqueeze]:
    for tensor in in_use(state):
        if _is(tensor, OpKind.SQUEEZE):
            yield from (BypassSqueeze(tensor.id, end) for end in _undoing(state, tensor))


def _is(tensor: Tensor, kind: OpKind) -> bool:
    return tensor.op is not None and tensor.op.kind is kind


def _flags(state: State, tensor: Tensor) -> list[bool]:
    """Which axes a squeeze removes, or a broadcast adds."""
    holder, absent = absent_axes(state[tensor.producers[0]], tensor)
    return [axis in absent for axis in holder.visible]


def _undoing(state: State, squeeze: Tensor) -> list[TensorId]:
    source, flags = state[squeeze.producers[0]], _flags(state, squeeze)
    if any(is_gone and axis.expanded for is_gone, axis in zip(flags, array_domain(source), strict=True)):
        return []
    ends = {state[x] for id_ in _pointwise_from(state, squeeze) for x in readers(state, state[id_])}
    return sorted(end.id for end in ends if _is(end, OpKind.BROADCAST) and _flags(state, end) == flags)


def _pointwise_from(state: State, start: Tensor) -> set[TensorId]:
    found, pending = {start.id}, [start.id]
    while pending:
        fresh = {x for x in readers(state, state[pending.pop()]) if _is_pointwise(state, state[x])} - found
        found |= fresh
        pending += fresh
    return found


def _is_pointwise(state: State, tensor: Tensor) -> bool:
    op = tensor.op
    if op is None or op.kind not in (OpKind.POINTWISE, OpKind.SET) or tensor.root != tensor.logical:
        return False
    is_aligned = all(x == aligned(state[x.tensor]) and len(x.indices) == len(tensor.root) for x in op.loads)
    return is_aligned and not find(Position, *op.values)
