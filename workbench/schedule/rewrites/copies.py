"""What caches and rfactors are built from: cloning a tensor's axes, and putting a copy before its readers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from workbench.analysis.box import Box
from workbench.analysis.inlining.best_effort_replay import Pairing
from workbench.analysis.inlining.transform_replay import replay_consumer
from workbench.analysis.sizes import with_agreements
from workbench.arith.expr import ZERO, Expr, rewrite
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.domain_editor import DomainEditor, twins_of
from workbench.ir.op import Load, Mapped, Op, OpKind, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ir.transforms import Resize, SymbolicSizes
from workbench.ops.builder import aligned
from workbench.ops.compute import with_mapped


@dataclass(frozen=True)
class DomainClone:
    """A new root domain. `twins` gives the new axis that stands for each of those that were cloned."""

    editor: DomainEditor
    twins: Mapping[AxisId, AxisId]

    @property
    def root(self) -> tuple[AxisId, ...]:
        return tuple(self.twins.values())

    def loops_of(self, model: Tensor, starts: Iterable[AxisId] | None = None) -> tuple[AxisId, ...]:
        """Replay the loops of `model` that are made from its cloned axes, or just from `starts`."""
        twins = self.twins if starts is None else {axis: self.twins[axis] for axis in starts}
        return twins_of(model.loop, self.editor.follow(model, twins))

    def finish(self, loop: Sequence[AxisId], model: Tensor) -> TensorDomain:
        """The new axes lie in memory as those of `model` do. Any that it leaves out goes innermost."""
        root, stored = self.root, self.editor.allocation_like(model, self.twins)
        domains = TensorDomain(self.editor.axes, root, root, tuple(loop), tuple(self.editor.transforms))
        if stored is not None:
            used = {axis for transform in domains.history(stored) for axis in transform.inputs}
            stored = (*stored, *(axis for axis in root if axis not in used and axis not in stored))
        return replace(domains, allocation=stored).pruned()

    def redefine(self, tensor: Tensor, op: Op, loop: Sequence[AxisId]) -> Tensor:
        """`tensor`, computed by `op` over the new axes, which keep the order in memory of the old ones."""
        domains = replace(
            self.finish(loop, tensor),
            is_allocation_chosen=tensor.domains.is_allocation_chosen,
            needed_order=tensor.needed_order and twins_of(tensor.needed_order, self.twins),
        )
        return tensor.redefined(op, domains)


def clone_domain(state: State, axes: Iterable[IterDomain]) -> DomainClone:
    """Make a new axis like each of these, in order."""
    editor = DomainEditor(state.next_axis)
    return DomainClone(editor, {x.id: editor.new(x.extent, x.kind, x.parallel, x.expanded) for x in axes})


def copy_of(state: State, source: Tensor, id_: TensorId | None = None) -> Tensor:
    """A tensor that copies `source`, with its loops and its layout. By default it has the next id."""
    id_, clone = state.next_tensor if id_ is None else id_, clone_domain(state, source.domain(source.visible))
    op = Op(OpKind.SET, "set", (id_,), (aligned(source),))
    plain = TensorDomain(dict(clone.editor.axes), clone.root, clone.root, clone.root)
    copy = Tensor(id_, state.free_name(), source.dtype, op, plain)
    replay = replay_consumer(Pairing(source, copy), len(source.loop), clone.editor.next_axis)
    for transform in replay.transforms:
        clone.editor.replay(transform, transform.inputs)
    return replace(copy, domains=clone.finish(replay.loop, source))


def insert_copy(state: State, copy: Tensor, readers: Iterable[TensorId]) -> State:
    """Add a copy of a tensor, and make these consumers of the original read the copy instead."""
    [source] = copy.producers
    return rewrite_loads(state.with_tensors(copy), readers, source, partial(replace, tensor=copy.id))


def rewrite_loads(
    state: State, consumers: Iterable[TensorId], read: TensorId, change: Callable[[Load], Load]
) -> State:
    """Change each of the consumers' loads of the tensor `read`."""

    def redirect(expr: Expr) -> Expr:
        return change(expr) if isinstance(expr, Load) and expr.tensor == read else expr

    ops = {op.outputs: op for id_ in consumers if (op := state[id_].op)}
    changed = [op.rewritten(redirect) for op in ops.values()]
    return state.with_tensors(*(replace(state[id_], op=op) for op in changed for id_ in op.outputs))


def new_stage(state: State, model: Tensor, suffix: str, is_beside: bool = False) -> Tensor:
    """A stage that is named after `model`, and is yet to be defined.

    It is attached where the model is if it `is_beside` it, or if it will read an attached stage.
    """
    name = f"{model.name}_{suffix}"
    name = state.free_name(name, 1) if state.named(name) else name
    stage = Tensor(state.next_tensor, name, model.dtype, None, TensorDomain({}, (), (), ()), is_stage=True)
    is_beside = is_beside or any(state[producer].placement for producer in model.producers)
    return stage.with_placement(model.placement if is_beside else None)


class LoopsAsAxes:
    """Moves the op of `model` to a root domain whose axes are the `chosen` ones, which may be its loops.

    Those in `reduced` become reduction axes. After `split(0, 4)`, a load `x[i]` becomes `x[i0 * 4 + i1]`.
    """

    def __init__(
        self, state: State, model: Tensor, chosen: Sequence[AxisId], reduced: Sequence[AxisId]
    ) -> None:
        self._state, self._model = state, model
        self._sizes = [axis.extent for axis in model.domain(chosen)]
        kinds = (AxisKind.REDUCTION if axis in reduced else AxisKind.ITERATION for axis in chosen)
        self.clone = clone_domain(state, map(IterDomain, chosen, self._sizes, kinds))
        self._box = Box({Position(place): size for place, size in enumerate(self._sizes)})
        self._at = model.root_indices({axis: Position(place) for place, axis in enumerate(chosen)})
        # For each split that was undone and may overrun, whether a point of the new domain is real.
        self.predicates = model.overrun_predicates(self._at)
        for resize in model.history(chosen, since=model.logical):  # and for each loop that was padded by hand
            if isinstance(resize, Resize):
                self.predicates |= resize.predicates([self._at[resize.source]], SymbolicSizes(model.axes))

    def moved(self, formula: Expr) -> Expr:
        """An expression of the model's op, over the new root."""
        model, name = self._model, self._model.name

        def position(place: int) -> Expr:
            if (axis := model.root[place]) not in self._at:
                message = (
                    f"The loop domain of {name} is not derived from its own logical domain. Take this step "
                    "before propagating."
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
        """`tensor`, computed by `op` over the new root, with these loops."""
        tensor = self.clone.redefine(tensor, with_mapped(self._state, op, self._sizes), loop)
        return with_agreements(tensor, self._state, self._model)
