"""TVM's and Halide's rfactor: some loops of a reduction become axes of a new stage of partial results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.arith.expr import all_of
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ir.domain import AxisId
from workbench.ir.op import Load, Op, OpKind, Position, Reduce, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.rewrites.cache import require_no_guests, require_uninlined, returning
from workbench.schedule.rewrites.relayout import Relaid, new_stage


@dataclass(frozen=True, slots=True)
class FactorStage(Step):
    """A new stage has the reduction loops in `keep` as axes, from `factor_axis` on, and reduces the others.

    `tensor` then reduces over `keep`, and has the epilogue. Without `keep_loops`, both get plain loops.
    """

    kind = "factor_stage"
    method = "rfactor"
    returns_tensors = True
    tensor: TensorId
    keep: tuple[int, ...]
    factor_axis: int = 0
    names: tuple[str | None, ...] = ()
    keep_loops: bool = True

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        kept = self._checked(tensor)
        require_uninlined(state, f"rfactor {tensor.name}", tensor.producers)
        require_no_guests(state, f"rfactor {tensor.name}", tensor)
        if not self.keep_loops:
            require_uninlined(state, f"rfactor {tensor.name}", [tensor.id])
        at = self.factor_axis % (len(tensor.visible) + 1)
        axes = [*tensor.visible[:at], *kept, *tensor.visible[at:]]
        state = state.with_tensors(partial := self._first(state, tensor, axes))
        return returning(
            state.with_tensors(self._second(state, tensor, partial, axes)), [partial.id], self.names
        )

    def _first(self, state: State, tensor: Tensor, axes: Sequence[AxisId]) -> Tensor:
        op, stage = tensor.op and tensor.op.widened(), new_stage(state, tensor, "rf")
        assert op
        assert op.reducer
        rest = [axis.id for axis in tensor.domain(tensor.loop) if axis.is_reduction and axis.id not in axes]
        domain = Relaid(state, tensor, [*axes, *rest], rest)
        total = Reduce(op.reducer, domain.moved(op.values[0]), ())
        if tests := domain.tests():
            total = total.where(all_of(tests.values()))
        op = Op(OpKind.COMPUTE, "compute", (stage.id,), (total.term,), op.reducer if rest else None)
        return domain.finish(stage, op, self._loops(domain, tensor))

    def _second(self, state: State, tensor: Tensor, partial: Tensor, axes: Sequence[AxisId]) -> Tensor:
        assert tensor.op
        op, kept = tensor.op.widened(), [axis for axis in axes if axis not in tensor.visible]
        root = [*tensor.visible, *kept]
        domain = Relaid(state, tensor, root, kept)
        term = Load(partial.id, tuple(Position(root.index(axis)) for axis in axes), partial.dtype)
        epilogue = op.epilogue and domain.moved(op.epilogue)
        op = Op(OpKind.COMPUTE, "compute", op.outputs, (term,), op.reducer, epilogue)
        return domain.finish(tensor, op, self._loops(domain, tensor))

    def _loops(self, domain: Relaid, tensor: Tensor) -> Sequence[AxisId]:
        return domain.editor.follow(tensor, domain.twins) if self.keep_loops else domain.root

    def _checked(self, tensor: Tensor) -> list[AxisId]:
        reductions = [place for place, axis in enumerate(tensor.domain(tensor.loop)) if axis.is_reduction]
        chosen, rank = [tensor.loop_index(axis) for axis in self.keep], len(tensor.visible)
        if not reductions:
            reason = "it is not a reduction"
        elif tensor.siblings or any(axis.is_broadcast for axis in tensor.domain(tensor.visible)):
            reason = f"it has {'siblings' if tensor.siblings else 'a broadcast axis'}. Use rfactor(axes)"
        elif not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(reductions):
            reason = f"only reduction axes can be kept, each once. Choose among {reductions}"
        elif not -rank - 1 <= self.factor_axis <= rank:
            reason = f"its array has {plural(rank, 'axis', 'axes')}, so factor_axis is from 0 to {rank}"
        else:
            return [tensor.loop[place] for place in chosen]
        message = f"Cannot rfactor {tensor.name}, keeping axes {shown(self.keep)}: {reason}."
        raise refusal(Kind.CANNOT_RFACTOR, message, tensors=[tensor.id])

    def format_arguments(self, state: State) -> dict[str, str]:
        """Naming `keep` is what tells this rfactor from nvFuser's."""
        return Step.format_arguments(self, state) | {"keep": f"keep={list(self.keep)}"}
