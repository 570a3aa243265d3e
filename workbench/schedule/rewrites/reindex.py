"""Copying what a stage reads into an array that it indexes by its own axes, as TensorIR's `reindex` does."""

from workbench.arith.expr import Expr, rewrite, walk
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.op import Load, Mapped, Op, OpKind, Position
from workbench.ir.state import State
from workbench.ir.step import Outcome, TensorStep
from workbench.ops.compute import with_mapped
from workbench.schedule.primitives.define import with_results
from workbench.schedule.primitives.inline_position import require_uninlined
from workbench.schedule.rewrites import copies


class Reindex(TensorStep):
    """Make `reader` read a new stage, with an axis for each of its own that its load of `tensor` uses.

    For a convolution, that is the matrix of im2col.

    >>> f = wb.Fusion()
    >>> x, k = f.input("x", (10,)), wb.reduce_axis(3)
    >>> y = f.output(wb.compute((8,), lambda i: wb.sum(x[i + k], k), name="y"))
    >>> x.reindex(y).shape
    (8, 3)
    >>> [tensor.name for tensor in y.definition.inputs]
    ['x_reindex']
    """

    kind = "reindex"
    tensor: TensorId
    reader: TensorId
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        tensor, reader = state[self.tensor], state[self.reader]
        used = indexing_axes(state, tensor.id, reader.id)
        require_uninlined(state, f"reindex {tensor.name}", [tensor.id])

        def moved(part: Expr) -> Expr:
            return Position(used.index(part.axis)) if isinstance(part, Position | Mapped) else part

        axes = [IterDomain(axis.id, axis.extent) for axis in reader.domain(reader.root[at] for at in used)]
        stage, clone = copies.new_stage(state, tensor, "reindex", True), copies.clone_domain(state, axes)
        op = Op(OpKind.COMPUTE, "compute", (stage.id,), (rewrite(reader.loads_of(tensor.id)[0], moved),))
        stage = clone.redefine(stage, with_mapped(state, op, [axis.extent for axis in axes]), clone.root)
        load = Load(stage.id, tuple(map(Mapped, used)), tensor.dtype)
        after = copies.rewrite_loads(state.with_tensors(stage), [reader.id], tensor.id, lambda _: load)
        return with_results(after, [stage.id], self.names)


def indexing_axes(state: State, tensor: TensorId, reader: TensorId) -> list[int]:
    """The places of the reader's root axes that its one load of the tensor uses."""
    source, user = state[tensor], state[reader]
    loads = user.loads_of(tensor) if reader in source.consumers else []
    if not loads:
        reason = f"{user.name} does not read {source.name}"
    elif user.op is None or not (user.is_stage or user.op.kind is OpKind.COMPUTE) or user.op.ordered:
        reason = f"{user.name} is not a stage that is defined by a formula. Use cache_read"
    elif len(set(loads)) > 1:
        reason = f"{user.name} reads {source.name} at several indices. Use cache_read"
    elif any(axis.is_broadcast for axis in user.domain(user.root)):
        reason = f"{user.name} has a broadcast axis. Use cache_read"
    else:
        return sorted({part.axis for part in walk(loads[0]) if isinstance(part, Position | Mapped)})
    message = f"Cannot reindex {source.name} for {user.name}: {reason}."
    raise refusal(Kind.CANNOT_CACHE, message, tensors=[tensor, reader])
