"""Steps that do away with a tensor, by writing its formula into the tensors that read it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.allocation_order import inherited_need
from workbench.analysis.sizes import with_agreements
from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Expr, all_of, call, find, rewrite, substitute
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.box import Box, is_arithmetic
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.domain_editor import DomainEditor, twins_of
from workbench.ir.normalize_reduction import Tangled, joined, lifted
from workbench.ir.op import (
    BoundsCheck,
    Load,
    Mapped,
    Op,
    OpKind,
    OutOfBoundsMode,
    Position,
    Reduce,
    Reduced,
    ReduceIndex,
    TensorId,
    clamped,
)
from workbench.ir.state import InlinedTensor, State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor
from workbench.ops.compute import reduction_axes, with_mapped
from workbench.schedule.primitives.compute_at import ComputeAt, move_attachments, require_no_attachments
from workbench.schedule.primitives.inline_position import require_uninlined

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
        require_no_attachments(state, f"inline {tensor.name}", tensor)
        return _inlined(state, tensor, "compute_inline")


@dataclass(frozen=True, slots=True)
class ReverseComputeInline(Step):
    """`tensor` is computed in the loops of a producer that it reads pointwise, which is then gone."""

    kind = "reverse_compute_inline"
    positional = ("producer",)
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
        state = state.with_tensors(producer.with_placement(None))
        require_no_attachments(state, action, tensor)
        plain = DomainEditor(state.next_axis, tensor).finish(tensor, tensor.logical)
        state = move_attachments(state.with_tensors(plain), producer.id, tensor.id)
        state = _inlined(state, state[producer.id], "reverse_compute_inline")
        tensor = state[tensor.id]
        reducing = [axis for axis in producer.logical if axis not in producer.visible]
        twins = dict(zip(producer.visible, (tensor.root[place] for place in places), strict=True))
        twins |= zip(reducing, tensor.root[len(places) :], strict=True)
        editor = DomainEditor(state.next_axis, tensor)
        return state.with_tensors(
            editor.finish(tensor, twins_of(producer.loop, editor.follow(producer, twins)))
        )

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
        raise refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id], fixes=working(state, fixes))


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
    raise refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id, producer.id], fixes=fixes)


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
    raise refusal(Kind.CANNOT_INLINE, f"Cannot inline {tensor.name}: {reason}.", tensors=[tensor.id])


def _inlined(state: State, tensor: Tensor, how: str) -> State:
    after, consumers = state, [state[id_] for id_ in tensor.consumers]
    leaders = [c for c in consumers if c.op and c.op.outputs[0] == c.id]
    for consumer in leaders:
        try:
            changed = substituted(after, tensor, consumer)
            _require_lowerable(changed[0])
        except Tangled as reason:
            raise _not_inlinable(state, tensor, consumer, str(reason)) from None
        changed[0] = changed[0].with_domains(needed_order=inherited_need(tensor, consumer))
        after = after.with_tensors(*(with_agreements(t, state, tensor, consumer) for t in changed))
    gone = InlinedTensor(
        tensor.name,
        tuple(consumer.id for consumer in leaders),
        f"{how} wrote its formula into {_names(consumers)}. Schedule that instead, or undo",
        tensor.shape,
        tuple(_reads_per_element(consumer, tensor) for consumer in leaders),
        _is_copy(tensor),
    )
    return _unmentioned(after.without(tensor.id, gone), tensor)


def _unmentioned(state: State, gone: Tensor) -> State:
    """Without the references to a tensor that are not reads of it."""
    changed = []
    for tensor in state:
        if (choice := tensor.order_choice) and gone.id in choice.path:
            path = tuple(id_ for id_ in choice.path if id_ != gone.id)
            changed.append(tensor := tensor.with_provenance(order_choice=replace(choice, path=path)))
        if tied := [replace(axis, twin=None) for axis in tensor.axes.values() if axis.twin in gone.axes]:
            changed.append(replace(tensor, domains=tensor.domains.with_axes(*tied)))
    return state.with_tensors(*changed)


def _is_copy(tensor: Tensor) -> bool:
    assert tensor.op
    value = tensor.op.values[0]
    while isinstance(value, BoundsCheck):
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
    return refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id, consumer.id], fixes=fixes)


def _names(tensors: Sequence[Tensor]) -> str:
    return " and ".join(tensor.name for tensor in tensors)


def substituted(state: State, producer: Tensor, consumer: Tensor) -> list[Tensor]:
    """The consumer and its siblings, with the producer's reduction axes after their own. Or `Tangled`."""
    op, substitution = consumer.op, _Substitution(state, producer, consumer)
    assert op
    if not consumer.siblings:
        formula = joined(substitution.into(_formula(op)))
        op, over = lifted(formula, consumer.id, len(consumer.root))
    elif producer.op and producer.op.reducer:
        raise Tangled(f"{op.name} cannot take over another reduction")
    else:
        op, over = replace(op, kind=OpKind.COMPUTE, values=tuple(map(substitution.into, op.values))), ()
    editor = DomainEditor(state.next_axis, consumer)
    new = tuple(reduction_axes(editor, over))
    grown = replace(
        consumer.domains,
        axes=editor.axes,
        root=(*consumer.root, *new),
        logical=(*consumer.logical, *new),
        loop=(*consumer.loop, *new),
        allocation=consumer.allocation and (*consumer.allocation, *new),
    )
    op = with_mapped(state, op, [editor.axes[axis].extent for axis in grown.root])
    return [consumer.redefined(op, grown), *(replace(state[sibling], op=op) for sibling in consumer.siblings)]


def _formula(op: Op) -> Expr:
    """The op as one expression, whose reduction runs over axes that the op has already."""
    if op.reducer is None:
        return op.values[0]
    return _finished(op.epilogue, Reduce(op.reducer, op.values[0], ()))


def _finished(epilogue: Expr | None, total: Reduce) -> Expr:
    return total if epilogue is None else substitute(epilogue, {Reduced(total.dtype): total})


def _positioned(index: Expr) -> Expr:
    return Position(index.axis) if isinstance(index, Mapped) else index


class _Substitution:
    def __init__(self, state: State, producer: Tensor, consumer: Tensor) -> None:
        self._state, self._producer = state, producer
        self._over: dict[AxisId, ReduceIndex] = {
            axis.id: ReduceIndex("k", ZERO, axis.extent, axis.id)
            for axis in producer.domain(producer.logical)
            if axis.is_reduction
        }
        # A pad, or the split of an rfactor, runs over more than its root.
        is_wider = not all(transform.stays_in_range for transform in consumer.history(consumer.logical))
        extents: dict[Expr, Expr] = {
            Position(place): axis.extent
            for place, axis in enumerate(consumer.domain(consumer.root))
            if axis.id in consumer.logical or not is_wider
        }
        self._box = Box(extents | {index: index.extent for index in self._over.values()})

    def into(self, formula: Expr) -> Expr:
        return rewrite(formula, lambda expr: self._read(expr) if self._is_read(expr) else expr)

    def _is_read(self, expr: Expr) -> bool:
        return isinstance(expr, Load) and expr.tensor == self._producer.id

    def _read(self, load: Expr) -> Expr:
        assert isinstance(load, Load)
        shape, box = self._producer.shape, self._box
        domain = self._producer.domain(self._producer.visible)
        indices = list(map(box.simplified, load.indices))
        unproven = [
            place
            for place, axis in enumerate(domain)
            if not (load.is_in_step(place, axis.is_broadcast) or box.is_within(indices[place], shape[place]))
        ]
        # A kernel goes on after a failed test, so an index from data must not take the formula out of range.
        risky = [k for k in unproven if not is_arithmetic(indices[k])]
        if load.fill is not None:  # a mask keeps the others in range
            risky = [k for k in risky if find(Load, indices[k])]
        nearest = unproven if load.policy is OutOfBoundsMode.CLAMP else risky
        value = self._value([clamped(x, shape[k]) if k in nearest else x for k, x in enumerate(indices)])
        for k in reversed(unproven):
            read = BoundsCheck(value, indices[k], shape[k], self._producer.name, k)
            if find(Load, indices[k]):
                value = replace(read, policy=load.policy, fill=load.fill, is_adjustable=True)
            elif load.policy in (OutOfBoundsMode.ERROR, OutOfBoundsMode.PROMISE):
                value = read
        edges = [k for k in unproven if not find(Load, indices[k])]
        if load.fill is None or not edges:
            return value
        inside = all_of(test for k in edges for test in (indices[k] >= 0, indices[k] < shape[k]))
        return call("where", inside, value, load.fill)

    def _value(self, indices: Sequence[Expr]) -> Expr:
        """The producer's element at these indices."""
        producer, op = self._producer, self._producer.op
        assert op
        given = dict(zip(producer.visible, indices, strict=True))
        logical = {
            axis: ZERO if producer.axes[axis].is_broadcast else _positioned(x) for axis, x in given.items()
        }
        at = producer.root_indices(logical | self._over)
        positions = [self._box.simplified(at[axis]) for axis in producer.root]
        mapped = {k: x for k, axis in enumerate(producer.root) if isinstance(x := given.get(axis), Mapped)}
        moved = self._moved(op.values[0], positions, mapped)
        if op.reducer is None:
            return moved
        total = Reduce(op.reducer, moved, tuple(self._over.values()))
        if tests := producer.overrun_predicates(at):
            total = total.where(all_of(tests.values()))
        return _finished(op.epilogue and self._moved(op.epilogue, positions, mapped), total)

    def _moved(self, formula: Expr, positions: Sequence[Expr], mapped: Mapping[int, Expr]) -> Expr:
        """An expression of the producer's op, over the consumer's positions."""
        own = self._producer.domain(self._producer.root)

        def index(old: Expr, read: IterDomain) -> Expr:
            if not isinstance(old, Mapped):
                return self._box.simplified(old)
            if read.is_broadcast:
                return mapped.get(old.axis, ZERO)
            return ZERO if own[old.axis].is_broadcast else mapped.get(old.axis, positions[old.axis])

        def rule(expr: Expr) -> Expr:
            if isinstance(expr, Position):
                return positions[expr.axis]
            if isinstance(expr, Load):
                source = self._state[expr.tensor]
                expr = expr.with_children(tuple(map(index, expr.indices, source.domain(source.visible))))
            return self._tidied(expr)

        return rewrite(formula, rule)

    def _tidied(self, expr: Expr) -> Expr:
        """Copies of one element must come out equal, whichever way they were reached."""
        if isinstance(expr, BoundsCheck):
            index = self._box.simplified(expr.index)
            return expr.value if self._box.is_within(index, expr.size) else replace(expr, index=index)
        return self._box.simplified(expr) if expr.dtype is DType.INT64 else expr
