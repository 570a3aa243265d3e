"""Steps that do away with a tensor, by writing its formula into the tensors that read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.analysis.allocation_order import inherited_need
from workbench.analysis.matching import producers_reach
from workbench.analysis.sizes import with_agreements
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.editing import DomainEditor
from workbench.ir.lifting import Tangled
from workbench.ir.ops import Checked, Load, Mapped, Position, TensorId
from workbench.ir.scalars import ONE, Expr, find
from workbench.ir.state import Gone, State
from workbench.ir.step import Step, working
from workbench.ir.tensors import Tensor
from workbench.schedule.arguments import variable
from workbench.schedule.caching import require_no_guests, require_uninlined
from workbench.schedule.placement import ComputeAt
from workbench.schedule.rehosting import rehosted
from workbench.schedule.substitution import substituted

# Formulas are walked by recursion, and each part becomes code.
_DEEPEST, _MOST_PARTS = 130, 20_000


@dataclass(frozen=True, slots=True)
class ComputeInline(Step):
    """Each consumer evaluates the formula itself, and inherits any reduction axes. `tensor` is then gone."""

    kind = "compute_inline"
    tensor: TensorId

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        _require_removable(state, tensor)
        require_no_guests(state, f"inline {tensor.name}", tensor)
        return _inlined(state, tensor, "compute_inline")

    def summary(self, state: State) -> str:
        return f"{variable(state, self.tensor)}.compute_inline()"


@dataclass(frozen=True, slots=True)
class ReverseComputeInline(Step):
    """`tensor` is computed in the loops of a producer that it reads pointwise, which is then gone."""

    kind = "reverse_compute_inline"
    tensor: TensorId
    producer: TensorId | None = None  # by default, the one that nothing else reads

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        producer, action = self._producer(state, tensor), f"fold {tensor.name} into its producer"
        _require_removable(state, producer)
        places = _places(state, tensor, producer)
        require_uninlined(
            state, action, [tensor.id, *(id_ for id_ in tensor.producers if id_ != producer.id)]
        )
        state = state.with_tensors(replace(producer, placement=None))
        require_no_guests(state, action, tensor)
        plain = DomainEditor(state.next_axis, tensor).finish(tensor, tensor.logical)
        state = rehosted(state.with_tensors(plain), producer.id, tensor.id)
        state = _inlined(state, state[producer.id], "reverse_compute_inline")
        tensor = state[tensor.id]
        reducing = [axis for axis in producer.logical if axis not in producer.visible]
        twins = dict(zip(producer.visible, (tensor.root[place] for place in places), strict=True))
        twins |= zip(reducing, tensor.root[len(places) :], strict=True)
        editor = DomainEditor(state.next_axis, tensor)
        return state.with_tensors(editor.finish(tensor, editor.follow(producer, twins)))

    def _producer(self, state: State, tensor: Tensor) -> Tensor:
        computed = [state[id_] for id_ in tensor.producers if not state[id_].is_input]
        named = [p for p in computed if self.producer in (None, p.id)]
        own = [p for p in named if p.consumers == (tensor.id,)]
        if len(own) == 1:
            return own[0]
        if own:
            reason = f"it reads {_names(own)}. Name one of them"
        elif named:
            other = next(state[id_] for id_ in named[0].consumers if id_ != tensor.id)
            reason = f"{other.name} reads {named[0].name} too"
        else:
            reason = (
                "it reads no computed tensor" if self.producer is None else "it does not read that tensor"
            )
        fixes: list[Step] = [ReverseComputeInline(tensor.id, p.id) for p in own]
        fixes = fixes or [ComputeInline(p.id) for p in named[:1]]
        message = f"Cannot fold {tensor.name} into its producer: {reason}."
        raise refusal("cannot-inline", message, tensors=[tensor.id], fixes=working(state, fixes))

    def summary(self, state: State) -> str:
        producer = "" if self.producer is None else variable(state, self.producer)
        return f"{variable(state, self.tensor)}.reverse_compute_inline({producer})"


def _places(state: State, tensor: Tensor, producer: Tensor) -> list[int]:
    """For each axis of the producer's array, the axis of `tensor` that runs along it."""
    assert tensor.op
    reads = {load.indices for load in tensor.op.loads if load.tensor == producer.id}
    places = [index.axis for index in next(iter(reads)) if isinstance(index, Mapped | Position)]
    if tensor.op.reducer or tensor.history(tensor.logical):
        reason = f"it {'is a reduction' if tensor.op.reducer else 'reshapes its axes'}"
    elif (
        len(reads) > 1 or sorted(places) != list(range(len(tensor.root))) or len(places) < len(producer.shape)
    ):
        reason = f"it does not read each element of {producer.name} once, at its own indices in some order"
    elif any(
        (axis.extent, axis.kind) != (own.extent, own.kind)
        and not (isinstance(index, Mapped) and axis.kind is own.kind)
        for axis, index, own in zip(
            producer.domain(producer.visible),
            *reads,
            tensor.domain(tensor.root[k] for k in places),
            strict=True,
        )
    ):
        reason = f"its shape is not that of {producer.name}"
    elif not set(producer.history(producer.logical)) <= set(producer.history(producer.loop)):
        reason = f"the loops of {producer.name} do not run over its own axes"
    else:
        return places
    message = (
        f"Cannot fold {tensor.name} into the loops of {producer.name}: {reason}. "
        f"Use {producer.name}.compute_inline(), which keeps the loops of {tensor.name}."
    )
    fixes = working(state, [ComputeInline(producer.id)])
    raise refusal("cannot-inline", message, tensors=[tensor.id, producer.id], fixes=fixes)


def _require_removable(state: State, tensor: Tensor) -> None:
    if tensor.is_input:
        reason = "it is an input, so it has no formula"
    elif tensor.id in state.output_ids:
        reason = "it is an output, so it has to be stored"
    elif tensor.siblings:
        reason = "it is computed together with its siblings. Use inline_at"
    elif not tensor.consumers:
        reason = "nothing reads it"
    else:
        require_uninlined(state, f"inline {tensor.name}", tensor.producers)
        return
    raise refusal("cannot-inline", f"Cannot inline {tensor.name}: {reason}.", tensors=[tensor.id])


def _inlined(state: State, tensor: Tensor, how: str) -> State:
    after, consumers = state, [state[id_] for id_ in tensor.consumers]
    leaders = [c for c in consumers if c.op and c.op.outputs[0] == c.id]
    for consumer in leaders:
        try:
            changed = substituted(after, tensor, consumer)
            _require_lowerable(changed[0])
        except Tangled as reason:
            raise _not_inlinable(state, tensor, consumer, str(reason)) from None
        changed[0] = replace(changed[0], needed_order=inherited_need(tensor, consumer))
        after = after.with_tensors(*(with_agreements(t, state, tensor, consumer) for t in changed))
    gone = Gone(
        tensor.name,
        tuple(consumer.id for consumer in leaders),
        f"{how} wrote its formula into {_names(consumers)}. Schedule that instead, or undo",
        tensor.shape,
        tuple(_reads_per_element(consumer, tensor) for consumer in leaders),
        _is_copy(tensor),
    )
    after = _unmentioned(after.without(tensor.id, gone), tensor)
    hosts = {*tensor.consumers, *([tensor.placement.consumer] if tensor.placement else [])}
    stale = [after[host] for host in sorted(hosts) if after[host].max_producer_position]
    return after.with_tensors(
        *(replace(host, max_producer_position=producers_reach(after, host.id, {})) for host in stale)
    )


def _unmentioned(state: State, gone: Tensor) -> State:
    """Without the references to a tensor that are not reads of it."""
    changed = []
    for tensor in state:
        if (choice := tensor.order_choice) and gone.id in choice.path:
            path = tuple(id_ for id_ in choice.path if id_ != gone.id)
            changed.append(tensor := replace(tensor, order_choice=replace(choice, path=path)))
        if tied := {
            id_: replace(axis, twin=None) for id_, axis in tensor.axes.items() if axis.twin in gone.axes
        }:
            changed.append(replace(tensor, axes={**tensor.axes, **tied}))
    return state.with_tensors(*changed)


def _is_copy(tensor: Tensor) -> bool:
    assert tensor.op
    value = tensor.op.values[0]
    while isinstance(value, Checked):
        value = value.value
    return isinstance(value, Load) and tensor.op.reducer is None


def _reads_per_element(consumer: Tensor, producer: Tensor) -> Expr:
    assert consumer.op
    terms = (axis.extent for axis in consumer.domain(consumer.logical) if axis.is_reduction)
    epilogue = consumer.op.expressions[len(consumer.op.values) :]
    inside, after = (
        sum(load.tensor == producer.id for load in find(Load, *part))
        for part in (consumer.op.values, epilogue)
    )
    return math.prod(terms, start=ONE) * inside + after


def _require_lowerable(tensor: Tensor) -> None:
    assert tensor.op
    depths: dict[Expr, int] = {}

    def depth(expr: Expr) -> int:
        if expr not in depths:
            depths[expr] = 1 + max(map(depth, expr.children), default=0)
        return depths[expr]

    if max(map(depth, tensor.op.expressions)) > _DEEPEST:
        raise Tangled(f"its formula would nest over {_DEEPEST} deep")
    if len(depths) > _MOST_PARTS:
        raise Tangled(f"its formula would have over {_MOST_PARTS:,} parts")


def _not_inlinable(state: State, tensor: Tensor, consumer: Tensor, reason: str) -> Error:
    placings = [ComputeAt(tensor.id, consumer.id, at) for at in range(len(consumer.loop), 0, -1)]
    fixes = working(state, placings)[:1]
    advice = (
        f"Use {fixes[0].summary(state)} instead"
        if fixes
        else "Keep it as a stage, and place it with compute_at"
    )
    message = f"Cannot inline {tensor.name} into {consumer.name}: {reason}. {advice}."
    return refusal("cannot-inline", message, tensors=[tensor.id, consumer.id], fixes=fixes)


def _names(tensors: Sequence[Tensor]) -> str:
    return " and ".join(tensor.name for tensor in tensors)
