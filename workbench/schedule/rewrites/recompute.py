"""Computing a tensor a second time for some of its consumers, as nvFuser's `RecomputeTv` does."""

from dataclasses import replace

from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain_editor import twins_of
from workbench.ir.state import State
from workbench.ir.step import Outcome, TensorStep
from workbench.ir.tensor import Provenance, Tensor
from workbench.ir.tensor_domain import TensorDomain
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
        op, provenance = replace(tensor.op, outputs=(new,)), Provenance(agreements=tensor.provenance.agreements)
        again = Tensor(new, state.free_name(), tensor.dtype, op, domains, provenance=provenance)
        after = state.with_tensors(again)
        after = rewrite_loads(after, self.readers, tensor.id, lambda load: replace(load, tensor=new))
        return with_results(after, [new], self.names)


def _cannot(tensor: Tensor, reason: str) -> Exception:
    return refusal(Kind.CANNOT_CACHE, f"Cannot recompute {tensor.name}: {reason}.", tensors=[tensor.id])
