"""What `cache_write` and a stage's `rfactor` share: an op moves to a new stage whose axes were its loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.sizes import with_agreements
from workbench.arith.expr import ZERO, Expr, rewrite
from workbench.diagnostics import Kind, refusal
from workbench.ir.box import Box
from workbench.ir.domain import AxisId, AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, Op, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ops.compute import with_mapped
from workbench.schedule.rewrites.cache import with_order_restated


class Relaid:
    """A new root domain that copies the axes `chosen` of `model`, and reduces those in `reduced`."""

    def __init__(
        self, state: State, model: Tensor, chosen: Sequence[AxisId], reduced: Sequence[AxisId]
    ) -> None:
        self._state, self._model = state, model
        self.editor = DomainEditor(state.next_axis)
        self.twins = {
            axis.id: self.editor.new(
                axis.extent, AxisKind.REDUCTION if axis.id in reduced else AxisKind.ITERATION
            )
            for axis in model.domain(chosen)
        }
        self.root = tuple(self.twins.values())
        self._sizes = [axis.extent for axis in model.domain(chosen)]
        self._box = Box({Position(place): size for place, size in enumerate(self._sizes)})
        self._at = model.root_indices({axis: Position(place) for place, axis in enumerate(chosen)})

    def tests(self) -> Mapping[AxisId, Expr]:
        """For each split that was undone and may overrun, whether a point of the new domain is real."""
        return self._model.overrun_predicates(self._at)

    def moved(self, formula: Expr) -> Expr:
        """An expression of the model's op, over the new root."""
        model = self._model

        def position(place: int) -> Expr:
            if (axis := model.root[place]) not in self._at:
                message = (
                    f"The loops of {model.name} do not run over its own axes. Do this before propagating."
                )
                raise refusal(Kind.CANNOT_INDEX, message, tensors=[model.id])
            return ZERO if model.axes[axis].is_broadcast and axis in model.logical else self._at[axis]

        def index(old: Expr, is_broadcast: bool) -> Expr:
            if not isinstance(old, Mapped):
                return self._box.simplified(old)
            new = ZERO if is_broadcast else position(old.axis)
            # After a pad or a slice from 0 the position is the same, but the axis has another size.
            if isinstance(new, Position) and self._sizes[new.axis] == model.axes[model.root[old.axis]].extent:
                return Mapped(new.axis)
            return self._box.simplified(new)

        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Load):
                return position(expr.axis) if isinstance(expr, Position) else expr
            source = self._state[expr.tensor]
            kinds = (axis.is_broadcast for axis in source.domain(source.visible))
            return expr.with_children(tuple(map(index, expr.indices, kinds)))

        return rewrite(formula, rule)

    def finish(self, tensor: Tensor, op: Op, loop: Sequence[AxisId]) -> Tensor:
        """`tensor` with this domain and these loops."""
        op = with_mapped(self._state, op, self._sizes)
        tensor = replace(tensor, op=op, dtype=op.dtypes[0], root=self.root, logical=self.root)
        tensor = with_agreements(tensor, self._state, self._model)
        return self.editor.finish(with_layout(tensor, self.twins), loop)


def with_layout(tensor: Tensor, twins: Mapping[AxisId, AxisId]) -> Tensor:
    """Its orders in memory, after its array's axes were replaced by their twins."""

    def carried(order: Sequence[AxisId] | None, domain: Sequence[AxisId]) -> tuple[AxisId, ...] | None:
        kept = [twins[axis] for axis in order or () if axis in twins]
        return (*kept, *(axis for axis in domain if axis not in kept)) if order else None

    allocation = carried(tensor.allocation, tensor.logical)
    return with_order_restated(
        replace(tensor, allocation=allocation, needed_order=carried(tensor.needed_order, ()))
    )


def new_stage(state: State, model: Tensor, suffix: str, is_beside: bool = False) -> Tensor:
    """A blank stage named after `model`. It is at the root, unless it `is_beside` the model, or must be."""
    name = f"{model.name}_{suffix}"
    name = state.free_name(name, 1) if state.named(name) else name
    stage = Tensor(state.next_tensor, name, model.dtype, None, {}, (), (), (), is_stage=True)
    is_beside = is_beside or any(state[producer].placement for producer in model.producers)
    return replace(stage, placement=model.placement) if is_beside else stage
