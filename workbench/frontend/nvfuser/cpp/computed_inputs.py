"""A computed tensor as an input, as the input of a later segment is: `fusion.addInput(reshape(…))`.

nvFuser ignores the op that made such a tensor. While the text is read the tensor must keep its id, so a step
of the reader's own replaces the op. Afterwards the steps are taken again with a plain input in its place, and
without the tensors that served only to give it its shape.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from workbench.arith.expr import Const, Expr, Symbol
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.recording import Recording
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Outcome, Transition
from workbench.schedule.primitives.define import AddInput, Define, OrderInputs
from workbench.schedule.replay import Replay


class ReplaceByInput(AddInput):
    """The input takes the id, the name and the consumers of `tensor`. No finished history holds this step."""

    tensor: TensorId = TensorId(0)

    def run(self, state: State) -> Outcome:
        old, (declared, [made]) = state[self.tensor], AddInput.run(self, state)
        given = replace(declared[made], id=old.id, name=old.name, provenance=old.provenance)
        return replace(state.with_tensors(given), inputs=(*state.inputs, old.id)), (old.id,)


def declaration(recording: Recording, id_: TensorId, new_size: Callable[[], Expr]) -> ReplaceByInput:
    """A size that is a formula becomes a symbol, since no other input need give the formula's values."""
    tensor, steps = recording.state[id_], recording.branch.builder.transitions
    is_plain = any(isinstance(taken.step, Define) and taken.results == (id_,) for taken in steps)
    if not is_plain or tensor.is_scheduled or tensor.domains.is_allocation_transformed:
        message = (
            f"{tensor.name} is the result of an op. Such a tensor can be added as an input only if it is "
            "the op's only result and is not scheduled yet. Create the input with makeConcreteTensor or "
            "makeSymbolicTensor instead."
        )
        raise refusal(Kind.BAD_INPUT, message, tensors=[id_])
    reason = (
        "This tensor is the result of an op, but is added as an input. As in nvFuser, "
        "the ops that produce it are ignored."
    )
    if tensor.visible != tensor.logical:
        reason += (
            " Unlike in nvFuser, its reduction axes are dropped, so they do not count in axis positions."
        )
    recording.assume(tensor.name, reason)
    shape = tuple(size if isinstance(size, Const | Symbol) else new_size() for size in tensor.shape)
    order = tuple(tensor.visible.index(axis) for axis in tensor.in_memory if axis in tensor.visible)
    expanded = tuple(place for place, axis in enumerate(tensor.domain(tensor.visible)) if axis.expanded)
    return ReplaceByInput(
        None, shape, tensor.dtype, order if tensor.allocation else None, expanded, tensor=id_
    )


def declare_plainly(recording: Recording, sources: Collection[TensorId]) -> Mapping[TensorId, TensorId]:
    """Take the steps again, less those of `sources` that nothing else needs. Gives each tensor's new id."""
    state, unused, steps = recording.state, set[TensorId](), recording.branch.builder.transitions
    for tensor in reversed(state.order):
        if tensor.id in sources and tensor.id not in state.outputs and unused.issuperset(tensor.consumers):
            unused.add(tensor.id)
    inputs = {x.results: x.step for x in steps if isinstance(x.step, ReplaceByInput)}

    def edit(new: Replay, old: Transition) -> None:
        step = old.step
        if isinstance(step, ReplaceByInput | OrderInputs) or failures:
            return
        try:
            if old.made and (declared := inputs.get(old.results)):
                fields = {key: value for key, value in declared.fields.items() if key != "tensor"}
                tensor = state[declared.tensor]
                new.take(old, replace(AddInput(**fields), name=tensor.name if tensor.is_named else None))
            elif isinstance(step, Composite) or not unused.issuperset(old.made or [step.subject]):
                new.take(old, new.carried(old))
        except Error as error:
            failures.append(replace(error.diagnostic, line=old.line))

    failures = list[Diagnostic]()
    new = recording.replay(edit)
    for failure in failures:
        recording.stop(failure)
    return new.tensors
