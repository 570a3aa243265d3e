"""Doing a reduction in two stages, so that the first can run in parallel.

nvFuser names the loops that the first stage reduces, and keeps the splits that made them as transforms
between root and logical. TVM and Halide name the loops that it keeps, and write the splits into its formula.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.analysis.inlining.transform_replay import replay_sibling
from workbench.arith.expr import Expr, all_of, rewrite
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import AxisKind
from workbench.ir.domain_editor import twins_of
from workbench.ir.op import Load, Mapped, Op, OpKind, Position, Reduce
from workbench.ir.state import State
from workbench.ir.step import Outcome, Step, TensorStep
from workbench.ir.tensor import Provenance, Storage, Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ir.transforms import Transform
from workbench.ops.builder import aligned
from workbench.schedule.primitives.compute_at import require_no_attachments, require_unplaced
from workbench.schedule.primitives.define import with_results
from workbench.schedule.primitives.inline_position import require_uninlined
from workbench.schedule.primitives.loops import SetLoops
from workbench.schedule.rewrites.copies import DomainClone, LoopsAsAxes, clone_domain, new_stage


class RFactor(TensorStep):
    """Reduce the loops in `axes` in a new tensor, and leave `tensor` to reduce that over the rest.

    Siblings and grouped reductions are factored together, on the loops of `tensor`. Each has a result.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (8, 16)), [1], name="y"))
    >>> y.split(1, 4)
    y[iS2{8}, rS4{4}, rS5{4}]
    >>> y.rfactor([1], name="partial"), y
    (partial[iS6{8}, rS8{4}rf, iS9{4}rf], y[iS10{8}, rS11{4}])
    """

    kind = "rfactor"
    tensor: TensorId
    axes: tuple[int, ...]
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        if not (group := state.reduction_group(self.tensor)):
            return with_results(*self._factor(state, state[self.tensor]), self.names)
        model, partials = state[self.tensor], list[TensorId]()
        for id_ in group:
            if id_ != model.id:
                replay = replay_sibling(model, state[id_], state.next_axis)
                state = SetLoops(id_, replay.transforms, replay.loop).apply(state)
                state = state.with_tensors(_parallel_like(state[id_], model))
            state, made = self._factor(state, state[id_])
            partials += made
        state = replace(state, reduction_groups=(*state.reduction_groups, tuple(partials)))
        return with_results(state, partials, self.names)

    def _factor(self, state: State, model: Tensor) -> Outcome:
        op, factored = self._checked(model)
        require_unplaced(state, f"rfactor {model.name}", model)
        partials = tuple(TensorId(state.next_tensor + k) for k in range(len(op.outputs)))
        stages, first_op = _Stages(model, factored), replace(op, outputs=partials, epilogue=None)
        for _ in partials:
            state = state.with_tensors(stages.first(state, first_op))
        terms = tuple(aligned(state[id_]) for id_ in partials)
        second_op = Op(OpKind.REDUCTION, str(op.reducer), op.outputs, terms, op.reducer)
        if op.epilogue:
            second_op = replace(second_op, kind=op.kind, name=op.name, epilogue=stages.moved(op.epilogue))
        for id_ in op.outputs:
            state = state.with_tensors(stages.second(state, state[id_], second_op))
        return state, partials

    def _checked(self, tensor: Tensor) -> tuple[Op, set[AxisId]]:
        reductions, chosen = _reduction_loops(tensor), {tensor.loop_index(axis) for axis in self.axes}
        if tensor.op is None or not reductions:
            reason = "it is not a reduction"
        elif tensor.op.ordered:
            reason = f"the steps of its {tensor.op.name} must run in order, so they cannot be reassociated"
        elif not chosen or not chosen.issubset(reductions):
            reason = f"only reduction axes can be factored out. Choose among {reductions}"
        elif tensor.domains.route(tensor.loop)[0]:
            reason = (
                "its loops are derived from its root domain. Use set_loop_domain to give it loops that are "
                "derived from its logical domain"
            )
        elif len(chosen) == len(reductions):
            reason = (
                "at least one reduction axis must be left for the second stage. Split a reduction axis first"
            )
        else:
            return tensor.op.widened(), {tensor.loop[place] for place in chosen}
        message = f"Cannot rfactor axes {shown(self.axes)} of {tensor.name}: {reason}."
        raise refusal(Kind.CANNOT_RFACTOR, message, tensors=[tensor.id])


def _parallel_like(tensor: Tensor, model: Tensor) -> Tensor:
    pairs = zip(tensor.domain(tensor.loop), model.domain(model.loop), strict=True)
    axes = (replace(axis, parallel=like.parallel) for axis, like in pairs)
    return replace(tensor, domains=tensor.domains.with_axes(*axes))


class _Stages:
    """The two stages of an `RFactor`, over clones of the axes of `model`."""

    def __init__(self, model: Tensor, factored: Collection[AxisId]) -> None:
        self.model, self.reduced = model, ancestry(model, factored)
        cuts = model.history(factored, since=model.logical)
        self.between = _transformed(model.logical, cuts)  # the logical domain of the first stage
        self.kept = [axis for axis in self.between if axis not in factored]  # the root of the second
        self.allocation = model.allocation and _transformed(model.in_memory, cuts)

    def first(self, state: State, op: Op) -> Tensor:
        """The next output of the op that computes the partial results."""
        model = self.model
        clone, twins = self._cloned(state, model.root)
        fixed = ancestry(model, self.between) - set(model.root).intersection(self.between)
        for old, new in twins.items():
            if model.axes[old].is_reduction and old not in self.reduced:
                clone.editor.update(new, kind=AxisKind.ITERATION)
            clone.editor.update(new, is_rfactor=old in fixed or (old in self.reduced and old in model.root))
        domains = TensorDomain(
            clone.editor.axes,
            clone.root,
            twins_of(self.between, twins),
            twins_of(model.loop, twins),
            tuple(clone.editor.transforms),
            self.allocation and twins_of(self.allocation, twins),
            is_allocation_chosen=model.domains.is_allocation_chosen,
        )
        return Tensor(
            state.next_tensor,
            state.free_name(),
            op.dtypes[op.outputs.index(state.next_tensor)],
            op,
            domains.pruned(),
            storage=Storage(mesh=model.mesh),
            provenance=Provenance(agreements=model.provenance.agreements),
            is_stage=model.is_stage,
        )

    def second(self, state: State, tensor: Tensor, op: Op) -> Tensor:
        """`tensor`, which is the model or its sibling, as the reduction of the partial results."""
        clone, twins = self._cloned(state, self.kept)
        of_model = dict(zip(tensor.visible, self.model.visible, strict=True))
        needed = tensor.needed_order and twins_of(tensor.needed_order, of_model)
        loop = twins_of(self.model.loop, twins)
        if tensor.domains.is_allocation_transformed:
            own = {axis: twins[like] for axis, like in of_model.items()}
            reduced = {axis: twin for axis, twin in clone.twins.items() if twin not in own.values()}
            by_twin = {twin: axis for axis, twin in (own | reduced).items()}
            return DomainClone(clone.editor, {by_twin[x]: x for x in clone.root}).redefine(tensor, op, loop)
        # The order is that of the first stage's logical axes, which are the root axes here.
        order = {"logical": self.between, "allocation": self.allocation, "needed_order": needed}
        return clone.redefine(tensor.with_domains(**order), op, loop)

    def moved(self, epilogue: Expr) -> Expr:
        """The epilogue over the root of the second stage."""
        positions = self.model.root_indices({axis: Position(place) for place, axis in enumerate(self.kept)})

        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Position | Mapped):
                return expr
            moved = positions[self.model.root[expr.axis]]
            return replace(expr, axis=moved.axis) if isinstance(moved, Position) else moved

        return rewrite(epilogue, rule)

    def _cloned(self, state: State, root: Sequence[AxisId]) -> tuple[DomainClone, dict[AxisId, AxisId]]:
        clone = clone_domain(state, self.model.domain(root))
        twins = clone.editor.follow(self.model, clone.twins)
        for old, new in twins.items():  # an earlier rfactor may have changed the kinds on the way
            clone.editor.update(new, kind=self.model.axes[old].kind)
        return clone, twins


def _transformed(domain: Sequence[AxisId], transforms: Iterable[Transform]) -> tuple[AxisId, ...]:
    """Each transform's outputs take the place of its first input."""
    axes = list(domain)
    for transform in transforms:
        at = axes.index(transform.inputs[0])
        axes[at : at + 1] = transform.outputs
        axes = [axis for axis in axes if axis not in transform.inputs]
    return tuple(axes)


def _reduction_loops(tensor: Tensor) -> list[int]:
    return [place for place, axis in enumerate(tensor.domain(tensor.loop)) if axis.is_reduction]


class FactorStage(TensorStep):
    """Make a new stage in which the reduction loops in `keep` are axes, and the others are reduced.

    Those axes go at `factor_axis` in its array. `tensor` then reduces over them, and keeps its epilogue.
    Without `keep_loops`, both get plain loops.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (8, 16)), [1], name="y"))
    >>> y.split(1, 4)
    y[iS2{8}, rS4{4}, rS5{4}]
    >>> y.rfactor(keep=[2]).logical_domain, y
    ([iS6{4}, iS7{8}, rS8{4}], y[iS9{8}, rS10{4}])
    """

    kind = "factor_stage"
    method = "rfactor"
    tensor: TensorId
    keep: tuple[int, ...]
    factor_axis: int = 0
    names: tuple[str | None, ...] = ()
    keep_loops: bool = True

    def run(self, state: State) -> Outcome:
        tensor = state[self.tensor]
        op, kept = self._checked(tensor)
        require_uninlined(state, f"rfactor {tensor.name}", tensor.producers)
        require_no_attachments(state, f"rfactor {tensor.name}", tensor)
        if not self.keep_loops:
            require_uninlined(state, f"rfactor {tensor.name}", [tensor.id])
        at = self.factor_axis % (len(tensor.visible) + 1)
        axes = [*tensor.visible[:at], *kept, *tensor.visible[at:]]
        state = state.with_tensors(partial := self._first(state, tensor, op, axes))
        root = [*tensor.visible, *kept]
        layout = LoopsAsAxes(state, tensor, root, kept)
        term = Load(partial.id, tuple(Position(root.index(axis)) for axis in axes), partial.dtype)
        epilogue = op.epilogue and layout.moved(op.epilogue)
        op = Op(OpKind.COMPUTE, "compute", op.outputs, (term,), op.reducer, epilogue)
        second = layout.finish(tensor, op, self._loops(layout.clone, tensor))
        return with_results(state.with_tensors(second), [partial.id], self.names)

    def _first(self, state: State, tensor: Tensor, op: Op, axes: Sequence[AxisId]) -> Tensor:
        assert op.reducer
        rest = [axis.id for axis in tensor.domain(tensor.loop) if axis.is_reduction and axis.id not in axes]
        stage, layout = new_stage(state, tensor, "rf"), LoopsAsAxes(state, tensor, [*axes, *rest], rest)
        total = Reduce(op.reducer, layout.moved(op.values[0]), ())
        if layout.predicates:
            total = total.where(all_of(layout.predicates.values()))
        op = Op(OpKind.COMPUTE, "compute", (stage.id,), (total.term,), op.reducer if rest else None)
        return layout.finish(stage, op, self._loops(layout.clone, tensor))

    def _loops(self, clone: DomainClone, tensor: Tensor) -> Sequence[AxisId]:
        return clone.loops_of(tensor) if self.keep_loops else clone.root

    def _checked(self, tensor: Tensor) -> tuple[Op, list[AxisId]]:
        reductions = _reduction_loops(tensor)
        chosen, rank = [tensor.loop_index(axis) for axis in self.keep], len(tensor.visible)
        if tensor.op is None or not reductions:
            reason = "it is not a reduction"
        elif tensor.op.ordered:
            reason = f"the steps of its {tensor.op.name} must run in order, so they cannot be reassociated"
        elif tensor.siblings or any(axis.is_broadcast for axis in tensor.domain(tensor.visible)):
            reason = f"it has {'siblings' if tensor.siblings else 'a broadcast axis'}. Use rfactor(axes)"
        elif not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(reductions):
            reason = f"only reduction axes can be kept, each once. Choose among {reductions}"
        elif not -rank - 1 <= self.factor_axis <= rank:
            reason = f"it has {plural(rank, 'axis', 'axes')}, so factor_axis must be from 0 to {rank}"
        else:
            return tensor.op.widened(), [tensor.loop[place] for place in chosen]
        message = f"Cannot rfactor {tensor.name}, keeping axes {shown(self.keep)}: {reason}."
        raise refusal(Kind.CANNOT_RFACTOR, message, tensors=[tensor.id])

    def format_arguments(self, state: State) -> dict[str, str]:
        """Naming `keep` is what tells this rfactor from nvFuser's."""
        return Step.format_arguments(self, state) | {"keep": f"keep={list(self.keep)}"}
