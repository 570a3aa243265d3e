"""Steps that do away with a tensor, by writing its formula into the tensors that read it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from workbench.analysis.allocation_order import inherited_need
from workbench.analysis.box import Box, is_arithmetic
from workbench.analysis.sizes import with_agreements
from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Expr, all_of, call, find, rewrite, substitute
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir import op as ir
from workbench.ir.domain import IterDomain
from workbench.ir.domain_editor import DomainEditor, twins_of
from workbench.ir.python_syntax import handle
from workbench.ir.state import InlinedTensor, State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor
from workbench.ops.compute import reduction_axes, with_mapped
from workbench.ops.normalize_reduction import Tangled, joined, lifted
from workbench.schedule.code import pasteable
from workbench.schedule.primitives.compute_at import ComputeAt, move_attachments, require_no_attachments
from workbench.schedule.primitives.inline_position import require_uninlined

# Formulas are walked by recursion, and each part becomes code.
_DEEPEST, _MOST_PARTS = 130, 20_000


class ComputeInline(Step):
    """Write a tensor's formula into each of its consumers, and remove the tensor.

    Each consumer inherits any reduction axes.

    >>> from workbench.ir.python_syntax import format_argument
    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.compute((8,), lambda i: t[i] + t[i + 2], name="y"))
    >>> format_argument(f._state, y._ir.op.values[0])
    't[i0] + t[i0 + 2]'
    >>> t.compute_inline()
    >>> format_argument(f._state, y._ir.op.values[0])
    'neg(x[i0]) + neg(x[i0 + 2])'
    """

    kind = "compute_inline"
    tensor: TensorId

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        _require_removable(state, tensor)
        require_no_attachments(state, f"inline {tensor.name}", tensor)
        return _inlined(state, tensor, "compute_inline")


class ReverseComputeInline(Step):
    """Fold `tensor` into a producer that it reads element by element, and remove the producer.

    The formula is the one that inlining the producer gives, but the loops are those that the producer had.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t.split(1, 4), y
    (t[iS2{8}, iS6{4}, iS7{4}], y[iS4{8}, iS5{16}])
    >>> _ = y.reverse_compute_inline()
    >>> f.tensors
    [x[iS0{8}, iS1{16}], y[iS4{8}, iS8{4}, iS9{4}]]
    """

    kind = "reverse_compute_inline"
    positional = ("producer",)
    tensor: TensorId
    producer: TensorId | None = None  # by default, the one that nothing else reads

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        producer, action = self._producer(state, tensor), f"fold {tensor.name} into its producer"
        _require_removable(state, producer)
        places = _places(state, tensor, producer)
        others = (id_ for id_ in tensor.producers if id_ != producer.id)
        require_uninlined(state, action, [tensor.id, *others])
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
        loop = twins_of(producer.loop, editor.follow(producer, twins))
        return state.with_tensors(editor.finish(tensor, loop))

    def _producer(self, state: State, tensor: Tensor) -> Tensor:
        computed = [state[id_] for id_ in tensor.producers if not state[id_].is_input]
        named = [p for p in computed if self.producer in (None, p.id)]
        own = [p for p in named if p.consumers == (tensor.id,)]
        if len(own) == 1:
            return own[0]
        if own:
            reason = f"it reads {_names(own)}. Say which producer you mean"
        elif named:
            other = next(state[id_] for id_ in named[0].consumers if id_ != tensor.id)
            reason = f"{other.name} reads {named[0].name} too"
        elif self.producer is None:
            reason = "it reads no computed tensor"
        else:
            reason = "it does not read that tensor"
        fixes: list[Step] = [ReverseComputeInline(tensor.id, p.id) for p in own]
        fixes = fixes or [ComputeInline(p.id) for p in named[:1]]
        message = f"Cannot fold {tensor.name} into its producer: {reason}."
        raise refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id], fixes=working(state, fixes))


def _places(state: State, tensor: Tensor, producer: Tensor) -> list[int]:
    """For each axis of the producer's array, the axis of `tensor` that runs along it."""
    assert tensor.op
    reads = {load.indices for load in tensor.loads_of(producer.id)}
    places = [index.axis for index in next(iter(reads)) if isinstance(index, ir.Mapped | ir.Position)]
    is_permutation = sorted(places) == list(range(len(tensor.root))) and len(places) == len(producer.shape)
    read, own_axes = producer.domain(producer.visible), tensor.domain(tensor.root[k] for k in places)
    if tensor.op.ordered:
        reason = f"its {tensor.op.name} needs loops of its own"
    elif tensor.op.reducer or tensor.history(tensor.logical):
        reason = f"it {'is a reduction' if tensor.op.reducer else 'reshapes its axes'}"
    elif len(reads) > 1 or not is_permutation:
        reason = f"it does not read each element of {producer.name} once, at its own indices in some order"
    elif any(
        axis.kind is not own.kind or not (isinstance(index, ir.Mapped) or axis.extent == own.extent)
        for axis, index, own in zip(read, *reads, own_axes, strict=True)
    ):
        reason = f"its shape is not that of {producer.name}"
    elif not set(producer.history(producer.logical)) <= set(producer.history(producer.loop)):
        reason = f"the loop domain of {producer.name} is not derived from its logical domain"
    else:
        return places
    message = (
        f"Cannot fold {tensor.name} into the loops of {producer.name}: {reason}. "
        f"Use {handle(producer.name)}.compute_inline(), which keeps the loops of {tensor.name}."
    )
    fixes = working(state, [ComputeInline(producer.id)])
    raise refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id, producer.id], fixes=fixes)


def _require_removable(state: State, tensor: Tensor) -> None:
    if tensor.is_input:
        reason = "it is an input, so it has no formula"
    elif tensor.id in state.output_ids:
        reason = "it is an output, so it has to be stored"
    elif tensor.op and tensor.op.ordered:
        reason = f"an element of its {tensor.op.name} cannot be computed on its own. Use compute_at"
    elif tensor.siblings:
        reason = "it is computed together with its siblings. Use inline_at"
    elif not tensor.consumers:
        reason = "it has no consumer"
    else:
        require_uninlined(state, f"inline {tensor.name}", tensor.producers)
        return
    raise refusal(Kind.CANNOT_INLINE, f"Cannot inline {tensor.name}: {reason}.", tensors=[tensor.id])


def _inlined(state: State, tensor: Tensor, how: str) -> State:
    """Write the tensor into each consumer and remove it, keeping a record of where it went."""
    after, consumers = state, [state[id_] for id_ in tensor.consumers]
    leaders = [c for c in consumers if c.op and c.op.outputs[0] == c.id]
    for consumer in leaders:
        try:
            changed = _substituted(after, tensor, consumer)
            _require_lowerable(changed[0])
        except Tangled as reason:
            raise _not_inlinable(state, tensor, consumer, str(reason)) from None
        changed[0] = changed[0].with_domains(needed_order=inherited_need(tensor, consumer))
        after = after.with_tensors(*(with_agreements(t, state, tensor, consumer) for t in changed))
    gone = InlinedTensor(
        tensor.name,
        tuple(consumer.id for consumer in leaders),
        f"{how} substituted its formula into {_names(consumers)}. Schedule that instead, or undo the step",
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
    while isinstance(value, ir.BoundsCheck):
        value = value.value
    return isinstance(value, ir.Load) and tensor.op.reducer is None


def _reads_per_element(consumer: Tensor, producer: Tensor) -> Expr:
    assert consumer.op
    terms = (axis.extent for axis in consumer.domain(consumer.logical) if axis.is_reduction)
    epilogue = consumer.op.expressions[len(consumer.op.values) :]
    inside, after = (
        sum(load.tensor == producer.id for load in find(ir.Load, *part))
        for part in (consumer.op.values, epilogue)
    )
    return math.prod(terms, start=ONE) * inside + after


def _require_lowerable(tensor: Tensor) -> None:
    assert tensor.op

    @cache
    def depth(expr: Expr) -> int:
        return 1 + max(map(depth, expr.children), default=0)

    if max(map(depth, tensor.op.expressions)) > _DEEPEST:
        raise Tangled(f"its formula would be nested more than {_DEEPEST} levels deep")
    if len(find(Expr, *tensor.op.expressions)) > _MOST_PARTS:
        raise Tangled(f"its formula would have more than {_MOST_PARTS:,} subexpressions")


def _not_inlinable(state: State, tensor: Tensor, consumer: Tensor, reason: str) -> Error:
    placings = [ComputeAt(tensor.id, consumer.id, at) for at in range(len(consumer.loop), 0, -1)]
    fixes = working(state, placings)[:1]
    otherwise = "Keep it as a stage, and place it with compute_at"
    advice = f"Use {pasteable(state, fixes[0])} instead" if fixes else otherwise
    message = f"Cannot inline {tensor.name} into {consumer.name}: {reason}. {advice}."
    return refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id, consumer.id], fixes=fixes)


def _names(tensors: Sequence[Tensor]) -> str:
    return " and ".join(tensor.name for tensor in tensors)


def _substituted(state: State, producer: Tensor, consumer: Tensor) -> list[Tensor]:
    """The consumer and its siblings, with the producer's formula written in and its reduction axes added.

    It raises `Tangled` if the result cannot be written as one op.
    """
    op, substitution = consumer.op, _Substitution(state, producer, consumer)
    assert op
    if not (consumer.siblings or op.ordered):
        # The consumer's own reduction runs over axes that it has already, so it names none.
        own = _finished(op.epilogue, ir.Reduce(op.reducer, op.values[0], ())) if op.reducer else op.values[0]
        op, over = lifted(joined(substitution.into(own)), consumer.id, len(consumer.root))
    elif producer.op and producer.op.reducer:
        raise Tangled(f"{op.name} cannot absorb another reduction")
    else:
        kind = op.kind if op.ordered else ir.OpKind.COMPUTE
        op, over = replace(op.changed(substitution.into), kind=kind), ()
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
    op = with_mapped(state, op, [None if x in grown.unlooped else editor.axes[x].extent for x in grown.root])
    return [consumer.redefined(op, grown), *(replace(state[sibling], op=op) for sibling in consumer.siblings)]


def _finished(epilogue: Expr | None, total: ir.Reduce) -> Expr:
    return total if epilogue is None else substitute(epilogue, {ir.Reduced(total.dtype): total})


class _Substitution:
    """Replaces each of a consumer's loads of a producer by the producer's formula at those indices."""

    def __init__(self, state: State, producer: Tensor, consumer: Tensor) -> None:
        self._state, self._producer = state, producer
        self._over: dict[AxisId, ir.ReduceIndex] = {
            axis.id: ir.ReduceIndex("k", ZERO, axis.extent, axis.id)
            for axis in producer.domain(producer.logical)
            if axis.is_reduction
        }
        # A pad, or the split of an rfactor, runs over more than its root.
        is_wider = not all(transform.stays_in_range for transform in consumer.history(consumer.logical))
        extents: dict[Expr, Expr] = {
            ir.Position(place): axis.extent
            for place, axis in enumerate(consumer.domain(consumer.root))
            if axis.id in consumer.logical or not is_wider
        }
        self._box = Box(extents | {index: index.extent for index in self._over.values()})

    def into(self, formula: Expr) -> Expr:
        return rewrite(formula, lambda expr: self._read(expr) if isinstance(expr, ir.Load) else expr)

    def _read(self, load: ir.Load) -> Expr:
        """What takes the place of a load. Its test of the bounds, or its fill, stays with the formula."""
        if load.tensor != self._producer.id:
            return load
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
            risky = [k for k in risky if find(ir.Load, indices[k])]
        nearest = unproven if load.policy is ir.OutOfBoundsMode.CLAMP else risky
        value = self._value([ir.clamped(x, shape[k]) if k in nearest else x for k, x in enumerate(indices)])
        for k in reversed(unproven):
            read = ir.BoundsCheck(value, indices[k], shape[k], self._producer.name, k)
            if find(ir.Load, indices[k]):
                value = replace(read, policy=load.policy, fill=load.fill, is_adjustable=True)
            elif load.policy in (ir.OutOfBoundsMode.ERROR, ir.OutOfBoundsMode.PROMISE):
                value = read
        edges = [k for k in unproven if not find(ir.Load, indices[k])]
        if load.fill is None or not edges:
            return value
        inside = all_of(test for k in edges for test in (indices[k] >= 0, indices[k] < shape[k]))
        return call("where", inside, value, load.fill)

    def _value(self, indices: Sequence[Expr]) -> Expr:
        """The producer's element at these indices."""
        producer, op = self._producer, self._producer.op
        assert op
        given = dict(zip(producer.visible, indices, strict=True))
        logical = {axis: ir.Position(x.axis) if isinstance(x, ir.Mapped) else x for axis, x in given.items()}
        logical |= {axis: ZERO for axis in given if producer.axes[axis].is_broadcast}
        at = producer.root_indices(logical | self._over)
        positions = [self._box.simplified(at[axis]) for axis in producer.root]
        mapped = {k: x for k, axis in enumerate(producer.root) if isinstance(x := given.get(axis), ir.Mapped)}
        moved = self._moved(op.values[0], positions, mapped)
        if op.reducer is None:
            return moved
        total = ir.Reduce(op.reducer, moved, tuple(self._over.values()))
        if tests := producer.overrun_predicates(at):
            total = total.where(all_of(tests.values()))
        return _finished(op.epilogue and self._moved(op.epilogue, positions, mapped), total)

    def _moved(self, formula: Expr, positions: Sequence[Expr], mapped: Mapping[int, Expr]) -> Expr:
        """An expression of the producer's op, over the consumer's positions."""
        own = self._producer.domain(self._producer.root)

        def index(old: Expr, read: IterDomain) -> Expr:
            if not isinstance(old, ir.Mapped):
                return self._box.simplified(old)
            if read.is_broadcast:
                return mapped.get(old.axis, ZERO)
            return ZERO if own[old.axis].is_broadcast else mapped.get(old.axis, positions[old.axis])

        def rule(expr: Expr) -> Expr:
            if isinstance(expr, ir.Position):
                return positions[expr.axis]
            if isinstance(expr, ir.Load):
                source = self._state[expr.tensor]
                expr = expr.with_children(tuple(map(index, expr.indices, source.domain(source.visible))))
            return self._tidied(expr)

        return rewrite(formula, rule)

    def _tidied(self, expr: Expr) -> Expr:
        """Copies of one element must come out equal, whichever way they were reached."""
        if isinstance(expr, ir.BoundsCheck):
            index = self._box.simplified(expr.index)
            return expr.value if self._box.is_within(index, expr.size) else replace(expr, index=index)
        return self._box.simplified(expr) if expr.dtype is DType.INT64 else expr
