"""Moves slices, pads and reshapes ahead of pointwise ops, until they read stored tensors.

It has the effect of `compute_inline`, but leaves only ops that nvFuser has, so the schedule can be exported.
Here `slice(exp(x))` becomes `exp(slice(x))`:

>>> f = wb.Fusion()
>>> y = f.output(wb.slice(wb.exp(f.input("x", (8, 64))), [0, 32], [8, 64]))
>>> _ = f.auto_schedule("cuda")
>>> [tensor.op.name for tensor in f._state.live if tensor.op and tensor.op.name != "set"]
['slice', 'exp']
"""

from collections.abc import Callable, Collection
from itertools import accumulate
from typing import Any, NamedTuple

from workbench.arith.expr import ONE, ZERO, Expr, as_int, find
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.op import OpKind, Position
from workbench.ir.python_syntax import TensorRef
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize
from workbench.ops.builder import aligned, array_domain
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import Define
from workbench.schedule.rewrites.recompute import Reapply, Redefine


class _Range(NamedTuple):
    """The elements of one axis from `start` on. Some of them may lie outside it."""

    start: Expr
    length: Expr


_Window = tuple[_Range, ...]


def hoist_views(builder: ScheduleBuilder, substituted: Collection[TensorId]) -> None:
    """Redefine each view that reads the tensors which a plan `substituted` into it, or refuse."""
    state = builder.state
    for tensor in (tensor for tensor in state.live if tensor.id not in substituted):
        kind, operands = tensor.op and tensor.op.kind, [state[id_] for id_ in tensor.producers]
        if kind is OpKind.CAT:
            operands = [state[id_] for padded in operands for id_ in padded.producers]
        is_view = kind in (OpKind.SLICE, OpKind.PAD, OpKind.CAT, OpKind.RESHAPE)
        if (
            not is_view
            or not any(operand.id in substituted for operand in operands)
            or _is_part(builder, tensor)
        ):
            continue
        hoister = _Hoister(builder, tensor, substituted)
        if kind is OpKind.RESHAPE:
            value = hoister.reshaped(operands[0])
        else:
            value = hoister.through_op(tensor, tuple(_Range(ZERO, size) for size in tensor.shape))
        reason = f"{tensor.name} is redefined as the equivalent ops that the previous steps added."
        builder.do(Redefine(tensor.id, value), reason)


def _is_part(builder: ScheduleBuilder, tensor: Tensor) -> bool:
    """Whether it is one of the pads that a cat has made for itself."""
    return any((op := builder.state[id_].op) and op.kind is OpKind.CAT for id_ in tensor.consumers)


class _Hoister:
    """Computes the elements of one view from views of the stored tensors behind it."""

    def __init__(self, builder: ScheduleBuilder, view: Tensor, substituted: Collection[TensorId]) -> None:
        self._builder, self._state, self._view, self._substituted = builder, builder.state, view, substituted
        self._reason = (
            f"The view {view.name} is moved ahead of the pointwise ops that produce it, "
            "so that those ops can be inlined."
        )
        self._made: dict[tuple[TensorId, _Window], TensorId] = {}

    def reshaped(self, tensor: Tensor) -> TensorId:
        if tensor.shape != self._state[self._view.producers[0]].shape:
            raise self._stuck(tensor)
        if (key := (tensor.id, ())) not in self._made:
            if tensor.id in self._substituted:
                self._made[key] = self._reapplied(tensor, self.reshaped)
            else:
                self._made[key] = self._define("reshape", TensorRef(tensor.id), self._view.shape)
        return self._made[key]

    def shifted(self, tensor: Tensor, window: _Window) -> TensorId:
        """A tensor that holds this window of it. What lies outside the tensor may have any value."""
        axes = array_domain(tensor)
        if any(axis.expanded for axis in axes):
            raise self._stuck(tensor)
        window = tuple(
            _Range(ZERO, ONE) if x.is_broadcast else part for x, part in zip(axes, window, strict=True)
        )
        if (key := (tensor.id, window)) not in self._made:
            make = self.through_op if tensor.id in self._substituted else self._view_of
            self._made[key] = make(tensor, window)
        return self._made[key]

    def through_op(self, tensor: Tensor, window: _Window) -> TensorId:
        assert tensor.op
        operands = [self._state[id_] for id_ in tensor.producers]
        match tensor.op.kind:
            case OpKind.SLICE:
                return self.shifted(operands[0], self._before_resize(tensor, window))
            case OpKind.PAD:
                return self._padded(tensor, self._before_resize(tensor, window))
            case OpKind.CAT:
                return self._joined(tensor, window)
            case OpKind.BROADCAST if flags := tensor.op.attributes.get("is_new"):
                kept = tuple(part for part, is_new in zip(window, flags, strict=True) if not is_new)
                return self._define("broadcast", TensorRef(self.shifted(operands[0], kept)), flags)
            case OpKind.SET if order := tensor.op.attributes.get("order"):
                before = tuple(window[order.index(axis)] for axis in range(len(order)))
                return self._define("permute", TensorRef(self.shifted(operands[0], before)), order)
        return self._reapplied(tensor, lambda operand: self.shifted(operand, window))

    def _view_of(self, tensor: Tensor, window: _Window) -> TensorId:
        ends = [simplify(part.start + part.length) for part in window]
        widths = [
            (simplify(-part.start), simplify(end - size))
            for part, end, size in zip(window, ends, tensor.shape, strict=True)
        ]
        numbers = [as_int(width) for pair in widths for width in pair]
        if set(numbers) <= {0}:
            return tensor.id
        if all(number is not None and number <= 0 for number in numbers):
            return self._define("slice", TensorRef(tensor.id), tuple(x.start for x in window), tuple(ends))
        return self._define("pad", TensorRef(tensor.id), tuple(x for pair in reversed(widths) for x in pair))

    def _reapplied(self, tensor: Tensor, moved: Callable[[Tensor], TensorId]) -> TensorId:
        op, operands = tensor.op, [self._state[id_] for id_ in tensor.producers]
        is_plain = op and op.kind in (OpKind.POINTWISE, OpKind.SET) and not find(Position, *op.values)
        if not (op and is_plain and operands and set(op.loads) == set(map(aligned, operands))):
            raise self._stuck(tensor)
        return self._builder.make(Reapply(tensor.id, tuple(map(moved, operands))), self._reason)

    def _before_resize(self, view: Tensor, window: _Window) -> _Window:
        """The same elements, counted along the axes of the view's operand."""
        parts = []
        for axis, part in zip(view.logical, window, strict=True):
            if isinstance(resize := view.definitions.get(axis), Resize):
                if view.axes[axis].is_broadcast or view.axes[resize.source].is_broadcast:
                    raise self._stuck(view)
                part = _Range(simplify(part.start - resize.left), part.length)
            parts.append(part)
        return tuple(parts)

    def _padded(self, pad: Tensor, window: _Window) -> TensorId:
        assert pad.op
        operand = self._state[pad.producers[0]]
        value, fill = self.shifted(operand, window), pad.op.attributes["value"]
        for axis in (at for at, id_ in enumerate(pad.logical) if id_ not in pad.root):
            (start, length), size = window[axis], operand.shape[axis]
            if not _is_at_most(ZERO, start):
                value = self._define("where", self._test("ge", window, axis, ZERO), TensorRef(value), fill)
            if not _is_at_most(start + length, size):
                value = self._define("where", self._test("lt", window, axis, size), TensorRef(value), fill)
        return value

    def _joined(self, cat: Tensor, window: _Window) -> TensorId:
        assert cat.op
        pads, axis = [self._state[id_] for id_ in cat.producers], cat.op.attributes["axis"]
        parts = [self._state[pad.producers[0]] for pad in pads]
        values = [
            self.shifted(x, self._before_resize(pad, window)) for x, pad in zip(parts, pads, strict=True)
        ]
        ends, value = list(accumulate(part.shape[axis] for part in parts)), values[-1]
        for earlier, end in reversed(list(zip(values[:-1], ends, strict=False))):
            is_before = self._test("lt", window, axis, simplify(end))
            value = self._define("where", is_before, TensorRef(earlier), TensorRef(value))
        return value

    def _test(self, comparison: str, window: _Window, axis: int, bound: Expr) -> TensorRef:
        """A mask that compares the position along one axis with a bound."""
        positions = self._define("iota", window[axis].length)
        mask = self._define(comparison, TensorRef(positions), simplify(bound - window[axis].start))
        return TensorRef(
            self._define("broadcast", TensorRef(mask), tuple(k != axis for k in range(len(window))))
        )

    def _define(self, operator: str, *arguments: Any) -> TensorId:
        return self._builder.make(Define(operator, arguments), self._reason)

    def _stuck(self, tensor: Tensor) -> Error:
        message = f"Cannot move the view {self._view.name} ahead of its producer {tensor.name}."
        return refusal(Kind.CANNOT_REPLAY, message)


def _is_at_most(a: Expr, b: Expr) -> bool:
    return (difference := as_int(simplify(b - a))) is not None and difference >= 0
