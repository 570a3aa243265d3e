"""Steps that compute the same values by other tensors. Automatic schedules take them, to fuse more.

`Recompute` is nvFuser's `RecomputeTv`. `Reapply` and `Redefine` move a view ahead of a pointwise op.
"""

from dataclasses import replace

from workbench.analysis.dataflow import upstream
from workbench.analysis.sizes import with_agreements
from workbench.arith.expr import Expr
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain_editor import twins_of
from workbench.ir.op import Load, Op, OpKind
from workbench.ir.state import State
from workbench.ir.step import Outcome, Step, TensorStep
from workbench.ir.tensor import Provenance, Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ops.builder import Builder, aligned, joined_axis
from workbench.schedule.primitives.define import with_results
from workbench.schedule.primitives.inline_position import require_uninlined
from workbench.schedule.rewrites.copies import clone_domain, rewrite_loads


class Recompute(TensorStep):
    """Make `readers` read a new tensor that has the same op and operands as `tensor`, and plain loops.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8,)), name="t")
    >>> y, z = f.output(wb.exp(t, name="y")), f.output(wb.sin(t, name="z"))
    >>> _ = f.apply(Recompute(t._id, (z._id,), ("again",)))
    >>> [f._state[id_].name for id_ in (*y._ir.producers, *z._ir.producers, *f["again"]._ir.producers)]
    ['t', 'again', 'x']
    """

    kind = "recompute"
    is_internal = True
    tensor: TensorId
    readers: tuple[TensorId, ...]
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        tensor, new = state[self.tensor], state.next_tensor
        if not (tensor.op and tensor.op.is_elementwise) or tensor.siblings:
            raise _cannot(tensor, "only an elementwise op with one result can be computed again")
        if not self.readers or not set(self.readers) <= set(tensor.consumers):
            raise _cannot(tensor, "the readers must be some of its consumers")
        require_uninlined(state, f"recompute {tensor.name}", (tensor.id, *tensor.producers))
        clone = clone_domain(state, tensor.domain(tensor.root))
        unscheduled = replace(tensor, domains=tensor.domains.unscheduled())
        twins = clone.editor.follow(unscheduled, clone.twins)
        for old in tensor.domain(tensor.logical):  # a view may give an axis a simpler extent than it derives
            clone.editor.update(twins[old.id], extent=old.extent, kind=old.kind, expanded=old.expanded)
        logical = twins_of(tensor.logical, twins)
        domains = TensorDomain(clone.editor.axes, clone.root, logical, logical, (*clone.editor.transforms,))
        op, provenance = (
            replace(tensor.op, outputs=(new,)),
            Provenance(agreements=tensor.provenance.agreements),
        )
        again = Tensor(new, state.free_name(), tensor.dtype, op, domains, provenance=provenance)
        after = state.with_tensors(again)
        after = rewrite_loads(after, self.readers, tensor.id, lambda load: replace(load, tensor=new))
        return with_results(after, [new], self.names)


class Reapply(TensorStep):
    """Make a new tensor by the pointwise op of `tensor`, from `operands` in the place of its producers.

    >>> f = wb.Fusion()
    >>> x, w = f.input("x", (8,)), f.input("w", (2, 4))
    >>> t = wb.mul(x, 3, name="t")
    >>> _ = f.apply(Reapply(t._id, (w._id,), ("tripled",)))
    >>> f["tripled"].shape
    (2, 4)
    """

    kind = "reapply"
    is_internal = True
    tensor: TensorId
    operands: tuple[TensorId, ...]
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        tensor, operands = state[self.tensor], [state[id_] for id_ in self.operands]
        is_pointwise = tensor.op and tensor.op.kind in (OpKind.POINTWISE, OpKind.SET)
        if not (tensor.op and is_pointwise) or tensor.root != tensor.logical:
            raise _cannot(tensor, "its op is not pointwise")
        types = [state[id_].dtype for id_ in tensor.producers]
        if [x.dtype for x in operands] != types or len({len(x.visible) for x in operands}) != 1:
            raise _cannot(
                tensor, "the new operands must all have the same rank, and the same types as the old operands"
            )
        loads = dict(zip(tensor.producers, map(aligned, operands), strict=True))

        def moved(expr: Expr) -> Expr:
            return loads[expr.tensor] if isinstance(expr, Load) else expr

        builder = Builder(state, tensor.op.name)
        root = [joined_axis(builder, operands, axis, operands) for axis in range(len(operands[0].visible))]
        made = builder.add(replace(tensor.op.rewritten(moved), outputs=(state.next_tensor,)), root)
        return with_results(builder.state, [made.id], self.names)


class Redefine(Step):
    """Make `tensor` a copy of `value`, which is to have the same elements. It keeps its name and its layout.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8,))
    >>> y, twice = f.output(wb.mul(x, 2, name="y")), wb.add(x, x, name="twice")
    >>> _ = f.apply(Redefine(y._id, twice._id))
    >>> [tensor.op.name for tensor in f._state.live if tensor.op]
    ['add', 'set']
    """

    kind = "redefine"
    is_internal = True
    tensor: TensorId
    value: TensorId

    def apply(self, state: State) -> State:
        tensor, value = state[self.tensor], state[self.value]
        if not (tensor.op and tensor.op.is_elementwise) or tensor.id in upstream(state, value.id):
            raise _cannot(tensor, f"it must be an elementwise op that {value.name} does not depend on")
        kinds = [[axis.kind for axis in t.domain(t.visible)] for t in (tensor, value)]
        if tensor.dtype is not value.dtype or kinds[0] != kinds[1]:
            raise _cannot(tensor, f"{value.name} has another type or other axes")
        require_uninlined(state, f"redefine {tensor.name}", (tensor.id, value.id, *tensor.producers))
        clone = clone_domain(state, tensor.domain(tensor.visible))
        copy = clone.redefine(tensor, Op(OpKind.SET, "set", (tensor.id,), (aligned(value),)), clone.root)
        still_live = {each.id for each in state.with_tensors(copy).live}
        dropped = (each for each in state.live if each.id not in still_live)
        return state.with_tensors(with_agreements(copy, state, tensor, *dropped))


def _cannot(tensor: Tensor, reason: str) -> Error:
    return refusal(Kind.CANNOT_CACHE, f"Cannot recompute {tensor.name}: {reason}.", tensors=[tensor.id])
