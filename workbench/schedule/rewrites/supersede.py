"""A compiler's rewrite of a fusion: new tensors are defined beside the old, and then take their places."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from workbench.arith.expr import Symbol
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.state import GoneTensor, OutputAlias, State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import with_shape
from workbench.schedule.rewrites.copies import rewrite_loads


class Supersede(Step):
    """What read the first tensor of each pair reads the second, and the fusion has these `outputs`.

    What only served the old tensors and outputs is removed. `cause` names the pass or the kernel that did it.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8,))
    >>> twice = wb.neg(wb.neg(x, name="once"), name="twice")
    >>> y = f.output(wb.exp(twice, name="y"))
    >>> f.apply(Supersede(((twice._id, x._id),), (y._id,), "constant folding"))
    >>> [tensor.name for tensor in f.tensors]
    ['x', 'y']
    """

    kind = "supersede"
    defines = True
    is_internal = True
    pairs: tuple[tuple[TensorId, TensorId], ...]
    outputs: tuple[TensorId, ...]
    cause: str

    def apply(self, state: State) -> State:
        before, heirs = state, dict(self.pairs)
        for old, new in self.pairs:
            state = rewrite_loads(state, state[old].consumers, old, partial(replace, tensor=state[new].id))
        groups = tuple(replace(group, outputs=_heirs_of(group.outputs, heirs)) for group in state.groups)
        outputs = tuple(state[id_].id for id_ in self.outputs)
        state = replace(state, inputs=_inputs(before, heirs), outputs=outputs, groups=groups)
        state = replace(state, aliases=_aliases(before, state))
        state = self._without_unread(state, [*heirs, *before.outputs])
        for old, new in self.pairs:
            if any(reader in state for reader in before[old].consumers):
                _require_alike(before[old], state[new])
        return replace(
            state, fits=tuple(fit for fit in state.fits if fit.tensor in state or fit.tensor not in before)
        )

    def _without_unread(self, state: State, pending: list[TensorId]) -> State:
        heirs = dict(self.pairs)
        kept = {*state.outputs, *state.inputs, *heirs.values()}
        while pending:
            if (id_ := pending.pop()) not in state:
                continue
            outputs = [state[each] for each in (id_, *state[id_].siblings)]
            if any(tensor.consumers or tensor.id in kept for tensor in outputs):
                continue
            pending += outputs[0].producers
            for tensor in outputs:
                into = (heirs[tensor.id],) if tensor.id in heirs else ()
                fate = f"replaced it with {state[into[0]].name}" if into else "removed it"
                state = state.without(tensor.id, GoneTensor(tensor.name, into, f"{self.cause} {fate}"))
        groups = (replace(x, outputs=tuple(id_ for id_ in x.outputs if id_ in state)) for x in state.groups)
        return replace(state, groups=tuple(groups))


def _heirs_of(tensors: Iterable[TensorId], heirs: Mapping[TensorId, TensorId]) -> tuple[TensorId, ...]:
    return tuple(dict.fromkeys(heirs.get(id_, id_) for id_ in tensors))


def _inputs(state: State, heirs: Mapping[TensorId, TensorId]) -> tuple[TensorId | Symbol, ...]:
    """An input that supersedes another takes its place in a call."""
    moved = {old: new for old, new in heirs.items() if state[old].is_input and state[new].is_input}
    kept = (item for item in state.inputs if item not in moved.values())
    return tuple(item if isinstance(item, Symbol) else moved.get(item, item) for item in kept)


def _aliases(before: State, after: State) -> tuple[OutputAlias, ...]:
    """An update in place goes with the places of its output and its input in a call."""
    if before.aliases and len(before.outputs) != len(after.outputs):
        message = "Cannot change the number of outputs of a fusion that updates an input in place."
        raise refusal(Kind.CANNOT_ALIAS, message)
    outputs = dict(zip(before.outputs, after.outputs, strict=False))
    inputs = {a.id: b.id for a, b in zip(before.input_tensors, after.input_tensors, strict=False)}
    return tuple(replace(x, output=outputs[x.output], input=inputs[x.input]) for x in before.aliases)


def _require_alike(old: Tensor, new: Tensor) -> None:
    if (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)):
        message = (
            f"{with_shape(new)}, of type {new.dtype}, cannot replace {with_shape(old)}, of type {old.dtype}."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[old.id, new.id])
