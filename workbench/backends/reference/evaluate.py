"""Evaluating each op over its whole domain, a slab at a time."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from workbench.arith.expr import Call, Const, Expr, Symbol, walk
from workbench.arith.printer import repeated_parts
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, working
from workbench.backends.reference.bounds import filled, inside, with_tipped_indices
from workbench.backends.runtime.arrays import Array, corner, on_host
from workbench.backends.runtime.call import Call as Arguments
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.domain import AxisId
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.op import BoundsCheck, Load, Mapped, OutOfBoundsMode, Position, Reduced, Reducer, TensorId
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Split

_SLAB = 1 << 18  # points
_ESTIMATE_BYTES = 16  # a value and its error, in float64
_EVERYWHERE = np.asarray(True)


@refusing_deep_recursion()
def evaluate(arguments: Arguments, with_bounds: bool) -> list[Estimate]:
    """Each output, with one element along each expanded axis."""
    state, arithmetic = arguments.state, Arithmetic(with_bounds)
    readers = Counter(producer for tensor in state.live for producer in tensor.producers)
    done: dict[TensorId, Estimate] = {}
    with np.errstate(all="ignore"):
        for tensor in state.live:
            if tensor.op is None:
                stored = arguments.binding.stored_shape(tensor)
                require_memory(math.prod(stored) * _ESTIMATE_BYTES, f"The reference's value of {tensor.name}")
                array = on_host(arguments.arrays[tensor.id])
                cells = corner(array, stored) if array.size else np.zeros(stored)
                done[tensor.id] = Estimate(working(cells, tensor.dtype))
            elif tensor.id not in done:
                done.update(zip(tensor.op.outputs, _op(tensor, arguments, arithmetic, done), strict=True))
            readers.subtract(tensor.producers)
            for producer in tensor.producers:
                if not readers[producer] and producer not in state.output_ids:
                    del done[producer]
    return [done[id_] for id_ in state.outputs]


def _stretched(estimate: Estimate, shape: Sequence[int]) -> Estimate:
    return estimate.map(lambda part: np.broadcast_to(part, shape))


def _op(
    tensor: Tensor, arguments: Arguments, arithmetic: Arithmetic, done: Mapping[TensorId, Estimate]
) -> list[Estimate]:
    domain = tensor.domain(tensor.logical)
    ranges = [range(1 if axis.is_broadcast else arguments.binding.evaluate(axis.extent)) for axis in domain]
    kept = [position for position, axis in enumerate(domain) if not axis.is_reduction]
    points = math.prod(map(len, ranges))
    if not kept or points <= _SLAB:
        return Slab(tensor, ranges, arguments, arithmetic, done).results()
    cut = next(
        (k for k in kept if points // len(ranges[k]) <= _SLAB), max(kept, key=lambda k: len(ranges[k]))
    )
    step, shape = max(_SLAB * len(ranges[cut]) // points, 1), [len(ranges[k]) for k in kept]
    needed = math.prod(shape) * (1 + len(tensor.siblings)) * _ESTIMATE_BYTES + _SLAB * _bytes_per_point(
        tensor
    )
    require_memory(needed, f"The reference's value of {tensor.name}")
    wholes: list[Estimate] = []
    for start in ranges[cut][::step]:
        raise_if_cancelled()
        part = [*ranges[:cut], ranges[cut][start : start + step], *ranges[cut + 1 :]]
        pieces = Slab(tensor, part, arguments, arithmetic, done).results()
        wholes = wholes or [Estimate(np.empty(shape, piece.value.dtype)) for piece in pieces]
        box = (*[slice(None)] * kept.index(cut), slice(start, start + step))
        wholes = [_placed(piece, whole, box) for piece, whole in zip(pieces, wholes, strict=True)]
    return wholes


def _placed(piece: Estimate, whole: Estimate, box: tuple[slice, ...]) -> Estimate:
    """Write a slab into the whole, which gets its array of errors from the first slab that has any."""
    whole.value[box] = piece.value
    if piece.error is None:
        return whole
    error = np.zeros(whole.value.shape) if whole.error is None else whole.error
    error[box] = piece.error
    return Estimate(whole.value, error)


def _bytes_per_point(tensor: Tensor) -> int:
    """An upper limit on what a slab holds at once: the operands in hand, and the work of one operation."""
    assert tensor.op

    @cache
    def in_hand(expr: Expr) -> int:
        operands = [child for child in expr.children if not isinstance(child, Const | Symbol | Mapped)]
        return max((place + in_hand(child) for place, child in enumerate(operands)), default=1)

    expressions = tensor.op.expressions
    is_computed = any(isinstance(x, Call | BoundsCheck) for x in walk(*expressions))
    held = max(map(in_hand, expressions)) + len(repeated_parts(expressions, 0)) + 3 * is_computed
    return _ESTIMATE_BYTES * (held + (8 if tensor.op.reducer is Reducer.WELFORD else 2))


class Slab:
    """A box of a tensor's logical domain."""

    def __init__(
        self,
        tensor: Tensor,
        ranges: Sequence[range],
        arguments: Arguments,
        arithmetic: Arithmetic,
        done: Mapping[TensorId, Estimate],
    ) -> None:
        self._tensor, self._arguments, self._arithmetic, self._done = tensor, arguments, arithmetic, done
        self._ranges, self._shape = ranges, tuple(map(len, ranges))
        needed = math.prod(self._shape) * _bytes_per_point(tensor) + 8 * sum(self._shape)
        require_memory(needed, f"The reference's terms of {tensor.name}")
        self._mesh = np.ix_(*(np.arange(r.start, r.stop) for r in ranges))
        self._at: dict[AxisId, Array] = dict(zip(tensor.logical, self._mesh, strict=True))
        self._exists = _EVERYWHERE
        self._find_root_indices()
        self._total = Estimate(np.zeros(()))  # what `Reduced` stands for
        self._shared = repeated_parts(tensor.op.expressions if tensor.op else (), 0)
        self._known: dict[Expr, list[tuple[Array, Estimate]]] = {}

    def _size(self, axis: AxisId) -> int:
        return self._arguments.binding.evaluate(self._tensor.axes[axis].extent)

    def _find_root_indices(self) -> None:
        at = self._at
        for transform in reversed(self._tensor.history(self._tensor.logical)):
            if isinstance(transform, Merge):
                at[transform.outer], at[transform.inner] = np.divmod(
                    at[transform.merged], self._size(transform.inner)
                )
            elif isinstance(transform, Split):
                at[transform.source] = at[transform.outer] * self._size(transform.inner) + at[transform.inner]
                self._exists = self._exists & (at[transform.source] < self._size(transform.source))
            else:
                at[transform.source] = at[transform.resized] - self._arguments.binding.evaluate(
                    transform.left
                )

    def results(self) -> list[Estimate]:
        op = self._tensor.op
        assert op
        values = [self._value(value, self._exists) for value in op.values]
        if op.reducer is None:
            return [_stretched(value, self._shape) for value in values]
        dtypes = [value.dtype for value in op.values]
        if self._exists is not _EVERYWHERE:
            blanks = [self._value(blank, _EVERYWHERE) for blank in op.reducer.identity(dtypes)]
            choices = zip(values, blanks, dtypes, strict=True)
            values = [
                self._arithmetic.apply("where", [Estimate(self._exists), v, b], t) for v, b, t in choices
            ]
        axes = tuple(
            k for k, axis in enumerate(self._tensor.domain(self._tensor.logical)) if axis.is_reduction
        )
        totals = self._arithmetic.reduce(
            op.reducer, [_stretched(v, self._shape) for v in values], axes, dtypes[0]
        )
        return totals if op.epilogue is None else [self._finished(op.epilogue, totals[0], axes)]

    def _finished(self, epilogue: Expr, total: Estimate, axes: tuple[int, ...]) -> Estimate:
        elements, first = copy.copy(self), np.zeros([1] * len(self._shape), int)
        elements._shape = tuple(1 if k in axes else size for k, size in enumerate(self._shape))
        elements._mesh = tuple(first if k in axes else along for k, along in enumerate(self._mesh))
        elements._known = {}
        elements._total = total.map(lambda part: np.expand_dims(part, axes))
        value = _stretched(elements._value(epilogue, _EVERYWHERE), elements._shape)
        return value.map(lambda part: part.squeeze(axes))

    def _value(self, expr: Expr, active: Array) -> Estimate:
        """`active` marks the points at which a kernel would evaluate it."""
        if expr not in self._shared:
            return self._evaluated(expr, active)
        # Inlining repeats parts of a formula, at worst twice as often for each stage.
        known = self._known.setdefault(expr, [])
        for where, value in known:
            if where is active or not (active & ~where).any():
                return value
        known.append((active, self._evaluated(expr, active)))
        return known[-1][1]

    def _evaluated(self, expr: Expr, active: Array) -> Estimate:
        if isinstance(expr, Reduced):
            return self._total
        if isinstance(expr, BoundsCheck):
            return self._checked(expr, active)
        if isinstance(expr, Const):
            return Estimate(working(expr.value, expr.dtype))
        if isinstance(expr, Symbol):
            given = self._arguments.scalars.get(expr)
            return Estimate(
                working(self._arguments.binding.sizes[expr.name] if given is None else given, expr.dtype)
            )
        if isinstance(expr, Position | Mapped):
            return Estimate(self._at[self._tensor.root[expr.axis]])
        if isinstance(expr, Load):
            return self._load(expr, active)
        assert isinstance(expr, Call)
        operands = [self._value(expr.args[0], active)]
        sides = (
            [active & operands[0].value, active & ~operands[0].value]
            if expr.function == "where"
            else [active] * 2
        )
        operands += [self._value(arg, side) for arg, side in zip(expr.args[1:], sides, strict=False)]
        return self._arithmetic.apply(expr.function, operands, expr.dtype)

    def _checked(self, read: BoundsCheck, active: Array) -> Estimate:
        at, size = self._value(read.index, active).value, self._arguments.binding.evaluate(read.size)
        valid = (at >= 0) & (at < size)
        if read.fill is not None:
            return filled(read, valid, self._value(read.value, active & valid))
        outside = np.broadcast_to(active & ~valid, self._shape)
        if not (read.policy is OutOfBoundsMode.CLAMP and size) and outside.any():
            message = (
                f"{self._tensor.name} reads {read.label} out of bounds: at index "
                f"{np.broadcast_to(at, self._shape)[outside][0]} along axis {read.axis}, "
                f"which has {plural(size, 'element')}."
            )
            kind = Kind.BROKEN_PROMISE if read.policy is OutOfBoundsMode.PROMISE else Kind.OUT_OF_BOUNDS
            raise refusal(kind, message, tensors=[self._tensor.id])
        return self._value(read.value, active)

    def _load(self, load: Load, active: Array) -> Estimate:
        producer, source = self._arguments.state[load.tensor], self._done[load.tensor]
        places, shape = (
            [self._value(x, active) for x in load.indices],
            self._arguments.binding.shape(producer),
        )
        indices = [place.value for place in places]
        valid = inside(load, self._tensor, producer, shape, indices, active, self._mesh)
        found = filled(load, valid, self._nearest(load, source, indices, bool(valid.all())))
        return with_tipped_indices(found, places)

    def _nearest(self, load: Load, source: Estimate, indices: Sequence[Array], is_inside: bool) -> Estimate:
        if source.value.size == 0:
            return Estimate(working(0, load.dtype))
        is_plain = is_inside and len(indices) == len(self._mesh)
        if is_plain and all(a is b for a, b in zip(indices, self._mesh, strict=True)):
            sizes = zip(self._ranges, source.value.shape, strict=True)
            box = tuple(slice(None) if size == 1 else slice(r.start, r.stop) for r, size in sizes)
            return source.map(lambda part: np.asarray(part[box]))
        clipped = tuple(
            np.clip(at, 0, size - 1) for at, size in zip(indices, source.value.shape, strict=True)
        )
        return source.map(lambda part: np.asarray(part[clipped]))
