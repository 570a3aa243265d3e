"""Writing a producer's formula in the place of each read of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.ir.axes import AxisId, IterDomain, Merge
from workbench.ir.box import Box, is_arithmetic
from workbench.ir.coordinates import overrun_tests, root_indices
from workbench.ir.dtypes import DType
from workbench.ir.editing import DomainEditor
from workbench.ir.lifting import Tangled, joined, lifted
from workbench.ir.loads import clamped
from workbench.ir.ops import Checked, Load, Mapped, Op, OpKind, Policy, Position, Reduce, Reduced, ReduceIndex
from workbench.ir.scalars import ZERO, Expr, all_of, call, find, rewrite, substitute
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench.schedule.caching import with_order_restated
from workbench.schedule.operators.compute import reduction_axes, with_mapped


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
    root, allocation = (*consumer.root, *new), consumer.allocation
    op = with_mapped(state, op, [editor.axes[axis].extent for axis in root])
    grown = replace(consumer, op=op, axes=editor.axes, root=root, logical=(*consumer.logical, *new))
    grown = replace(grown, loop=(*consumer.loop, *new), allocation=allocation and (*allocation, *new))
    return [with_order_restated(grown), *(replace(state[sibling], op=op) for sibling in consumer.siblings)]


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
        wider = {t.source for t in consumer.history(consumer.logical) if not isinstance(t, Merge)}
        extents: dict[Expr, Expr] = {
            Position(place): axis.extent
            for place, axis in enumerate(consumer.domain(consumer.root))
            if axis.id in consumer.logical or not wider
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
        nearest = unproven if load.policy is Policy.CLAMP else risky
        value = self._value([clamped(x, shape[k]) if k in nearest else x for k, x in enumerate(indices)])
        for k in reversed(unproven):
            read = Checked(value, indices[k], shape[k], self._producer.name, k)
            if find(Load, indices[k]):
                value = replace(read, policy=load.policy, fill=load.fill, is_adjustable=True)
            elif load.policy in (Policy.ERROR, Policy.PROMISE):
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
        at = root_indices(producer, logical | self._over)
        positions = [self._box.simplified(at[axis]) for axis in producer.root]
        mapped = {k: x for k, axis in enumerate(producer.root) if isinstance(x := given.get(axis), Mapped)}
        moved = self._moved(op.values[0], positions, mapped)
        if op.reducer is None:
            return moved
        total = Reduce(op.reducer, moved, tuple(self._over.values()))
        if tests := overrun_tests(producer, at):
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
        if isinstance(expr, Checked):
            index = self._box.simplified(expr.index)
            return expr.value if self._box.is_within(index, expr.size) else replace(expr, index=index)
        return self._box.simplified(expr) if expr.dtype is DType.INT64 else expr
