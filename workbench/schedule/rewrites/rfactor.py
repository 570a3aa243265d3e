"""Doing a reduction in two stages."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.arith.expr import Expr, rewrite
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import AxisId, AxisKind, ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Mapped, Op, OpKind, Position, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Transform
from workbench.ops.builder import aligned
from workbench.schedule.rewrites.cache import require_unplaced, returning, with_order_restated


@dataclass(frozen=True, slots=True)
class RFactor(Step):
    """A new tensor reduces the loops in `axes`, and `tensor` reduces that over the rest.

    Siblings are factored together, on the loops of `tensor`; there is then a result for each.
    """

    kind = "rfactor"
    returns_tensors = True
    tensor: TensorId
    axes: tuple[int, ...]
    names: tuple[str | None, ...] = ()

    def apply(self, state: State) -> State:
        model = state[self.tensor]
        op, factored = self._checked(model)
        require_unplaced(state, f"rfactor {model.name}", model)
        first_op = replace(op, outputs=tuple(TensorId(state.next_tensor + k) for k in range(len(op.outputs))))
        first_op = replace(first_op, epilogue=None)
        stages = _Stages(model, factored)
        for id_, dtype in zip(first_op.outputs, first_op.dtypes, strict=True):
            fresh = replace(model, id=id_, name=state.free_name(), dtype=dtype, op=first_op, is_cut=False)
            fresh = replace(fresh, order_choice=None)
            state = state.with_tensors(stages.first(fresh, state.next_axis))
        partial = tuple(aligned(state[id_]) for id_ in first_op.outputs)
        second_op = Op(OpKind.REDUCTION, str(op.reducer), op.outputs, partial, op.reducer)
        if op.epilogue:
            second_op = replace(second_op, kind=op.kind, name=op.name, epilogue=stages.moved(op.epilogue))
        for id_ in op.outputs:
            state = state.with_tensors(stages.second(replace(state[id_], op=second_op), state.next_axis))
        return returning(state, first_op.outputs, self.names)

    def _checked(self, tensor: Tensor) -> tuple[Op, set[AxisId]]:
        reductions = {place for place, axis in enumerate(tensor.domain(tensor.loop)) if axis.is_reduction}
        chosen = {tensor.loop_index(axis) for axis in self.axes}
        if tensor.op is None or not reductions:
            reason = "it is not a reduction"
        elif not chosen or not chosen <= reductions:
            reason = f"only reduction axes can be factored out. Choose among {sorted(reductions)}"
        elif chosen == reductions:
            reason = "one reduction axis must be left for the second stage. Split one first"
        else:
            return tensor.op.widened(), {tensor.loop[place] for place in chosen}
        message = f"Cannot rfactor axes {shown(self.axes)} of {tensor.name}: {reason}."
        raise refusal(Kind.CANNOT_RFACTOR, message, tensors=[tensor.id])


class _Stages:
    """The domains of the two stages, as copies of the axes of `model`."""

    def __init__(self, model: Tensor, factored: Collection[AxisId]) -> None:
        self.model, self.factored = model, factored
        self.reduced = ancestry(model, factored)
        self.cuts = model.history(factored, since=model.logical)
        self.between = _transformed(model.logical, self.cuts)
        self.layout = model.allocation and _transformed(model.allocation, self.cuts)

    def first(self, tensor: Tensor, next_axis: AxisId) -> Tensor:
        model = self.model
        editor, copies = self._copied(model.root, next_axis)
        fixed = ancestry(model, self.between) - set(model.root).intersection(self.between)
        for old, new in copies.items():
            stays = old in self.reduced or not model.axes[old].is_reduction
            kind = model.axes[old].kind if stays else AxisKind.ITERATION
            editor.update(
                new, kind=kind, is_rfactor=old in fixed or (old in self.reduced and old in model.root)
            )
        tensor = replace(tensor, root=_each(copies, model.root), logical=_each(copies, self.between))
        tensor = replace(tensor, memory=Memory.LOCAL, inline_position=0, compute_with_position=0)
        tensor = replace(
            tensor,
            is_named=False,
            is_memory_chosen=False,
            stored_at=None,
            needed_order=None,
            allocation=self.layout and _each(copies, self.layout),
        )
        return editor.finish(tensor, _each(copies, model.loop))

    def moved(self, epilogue: Expr) -> Expr:
        """The epilogue over the root of the second stage."""
        kept = [axis for axis in self.between if axis not in self.factored]
        positions = self.model.root_indices({axis: Position(place) for place, axis in enumerate(kept)})

        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Position | Mapped):
                return expr
            moved = positions[self.model.root[expr.axis]]
            return replace(expr, axis=moved.axis) if isinstance(moved, Position) else moved

        return rewrite(epilogue, rule)

    def second(self, tensor: Tensor, next_axis: AxisId) -> Tensor:
        kept = [axis for axis in self.between if axis not in self.factored]
        editor, copies = self._copied(kept, next_axis)
        root, layout = _each(copies, kept), self.layout and _each(copies, self.layout)
        places = [tensor.visible.index(axis) for axis in tensor.needed_order or ()]
        needed = _each(copies, (self.model.visible[place] for place in places)) or None
        tensor = replace(
            tensor, root=root, logical=root, allocation=layout, needed_order=needed, max_producer_position=0
        )
        return with_order_restated(editor.finish(tensor, _each(copies, self.model.loop)))

    def _copied(
        self, start: Sequence[AxisId], next_axis: AxisId
    ) -> tuple[DomainEditor, dict[AxisId, AxisId]]:
        model, editor = self.model, DomainEditor(next_axis)
        copies = {axis.id: editor.new(axis.extent, expanded=axis.expanded) for axis in model.domain(start)}
        for transform in model.transforms:
            if all(axis in copies for axis in transform.inputs):
                made = editor.replay(transform, _each(copies, transform.inputs))
                copies.update(zip(transform.outputs, made, strict=True))
        for old, new in copies.items():
            parallel = model.axes[old].parallel if old in model.loop else ParallelType.SERIAL
            editor.update(new, kind=model.axes[old].kind, parallel=parallel)
        return editor, copies


def _each(copies: Mapping[AxisId, AxisId], axes: Iterable[AxisId]) -> tuple[AxisId, ...]:
    return tuple(copies[axis] for axis in axes if axis in copies)


def _transformed(domain: Sequence[AxisId], transforms: Iterable[Transform]) -> tuple[AxisId, ...]:
    """Each transform's outputs take the place of its first input."""
    axes = list(domain)
    for transform in transforms:
        at = axes.index(transform.inputs[0])
        axes[at : at + 1] = transform.outputs
        axes = [axis for axis in axes if axis not in transform.inputs]
    return tuple(axes)
