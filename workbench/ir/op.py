"""The one form of op: a scalar body over loads, with an optional reduction.

nvFuser's ops and the stages of TVM and Halide all have this form. The sum of each row of `x` is:

>>> f = wb.Fusion()
>>> total = wb.sum(f.input("x", (4, 6)), [1], name="total")
>>> op = f._state.named("total").op
>>> print(op.reducer, [index.axis for index in op.values[0].indices], op.attributes)
sum [0, 1] {'axes': (1,)}
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold
from workbench.arith.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    all_of,
    call,
    cast,
    const,
    find,
    rewrite,
    substitute,
)
from workbench.diagnostics import Kind, one_of, refusal
from workbench.ids import TensorId


@dataclass(frozen=True, slots=True)
class Position(Expr):
    """The index along axis `axis` of the root domain of the tensor being computed."""

    axis: int
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True)
class Mapped(Expr):
    """An index of a load that ties the producer's axis to root axis `axis` of the consumer.

    It is that axis's position, or 0 where the producer's axis is a broadcast. ID graphs follow these alone.
    """

    axis: int
    dtype: DType = DType.INT64


class OutOfBoundsMode(StrEnum):
    """What a load does where a computed index is out of bounds."""

    ERROR = "error"  # the run fails, naming the index and the element
    CLAMP = "clamp"  # it reads the nearest element
    FILL = "fill"  # it gives `Load.fill`, and reads nothing
    PROMISE = "promise"  # it is said not to happen, which only the checker tests


@dataclass(frozen=True, slots=True)
class Load(Expr):
    """An element of a tensor, with an index for each of its logical axes that is not a reduction.

    An index is `Mapped`, or `ZERO` into a squeezed broadcast, or computed from `Position`s and other loads.
    """

    tensor: TensorId
    indices: tuple[Expr, ...]
    dtype: DType
    policy: OutOfBoundsMode = OutOfBoundsMode.ERROR
    fill: Const | None = None

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, indices=children)

    def is_in_step(self, axis: int, is_broadcast: bool) -> bool:
        """Whether this index is in bounds by construction: mapped, or 0 into a broadcast."""
        return isinstance(self.indices[axis], Mapped) or (is_broadcast and self.indices[axis] == ZERO)

    @property
    def is_computed(self) -> bool:
        return any(not isinstance(index, Mapped) and index != ZERO for index in self.indices)


@dataclass(frozen=True, slots=True)
class BoundsCheck(Expr):
    """`value`, which stands for a read of the inlined tensor `label`.

    As that read would, it follows `policy` unless `index`, along `axis`, is from 0 up to `size`, exclusive.
    If it `is_adjustable`, `value` is the whole of the nearest element, so any other policy would do too.
    """

    value: Expr
    index: Expr
    size: Expr
    label: str
    axis: int
    policy: OutOfBoundsMode = OutOfBoundsMode.ERROR
    fill: Const | None = None
    is_adjustable: bool = False

    @property
    def is_inside(self) -> Expr:
        return all_of([self.index >= 0, self.index < self.size])

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.value.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.value, self.index, self.size

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, value=children[0], index=children[1], size=children[2])


class Reducer(StrEnum):
    """How partial results combine. Each is a tuple with an item for each output of the op."""

    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    WELFORD = "welford"  # (mean, sum of squared deviations, count)

    @property
    def primitive(self) -> str:
        """The primitive that combines two numbers. Welford's has none."""
        return {Reducer.SUM: "add", Reducer.PROD: "mul"}.get(self, self.value)

    def identity(self, dtypes: Sequence[DType]) -> tuple[Expr, ...]:
        if self in (Reducer.MAX, Reducer.MIN):
            [dtype] = dtypes
            lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
            return (const(lowest if self is Reducer.MAX else highest, dtype),)
        return tuple(const(int(self is Reducer.PROD), dtype) for dtype in dtypes)

    def combine(self, a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
        """All items are to be computed before any is stored. Neither side holds 16-bit floats."""
        if self is Reducer.WELFORD:
            return _combine_welford(a, b)
        if a[0].dtype is DType.BOOL:
            return (call("or" if self in (Reducer.SUM, Reducer.MAX) else "and", a[0], b[0]),)
        return (call(self.primitive, a[0], b[0]),)


def _combine_welford(a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
    (mean_a, squares_a, count_a), (mean_b, squares_b, count_b) = a, b
    dtype, count = mean_a.dtype, count_a + count_b
    share = cast(count_b, dtype) / cast(call("max", count, 1), dtype)
    delta = mean_b - mean_a
    # The weight goes first: it is 0 for an empty side, where delta squared alone might overflow.
    squares = squares_a + squares_b + cast(count_a, dtype) * share * delta * delta
    # Weighting both sides, where delta is not finite, gives the infinite mean that NumPy gives.
    weighted = mean_a * (1 - share) + mean_b * share
    mean = call("where", call("abs", delta) < math.inf, mean_a + delta * share, weighted)
    return mean, squares + mean * 0, count  # deviations from an infinite mean are NaN


@dataclass(frozen=True, slots=True)
class ReduceIndex(Expr):
    """An index that a `Reduce` runs over: `extent` values from `start`. `number` tells look-alikes apart."""

    name: str
    start: Expr
    extent: Expr
    number: int = 0
    dtype: DType = DType.INT64

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.start, self.extent

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, start=children[0], extent=children[1])


@dataclass(frozen=True, slots=True)
class Reduce(Expr):
    """A reduction within a formula. No `Op` holds one: it has reduction axes and an epilogue instead."""

    reducer: Reducer
    term: Expr
    over: tuple[ReduceIndex, ...]

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.term.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.term, *self.over

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        over = tuple(index for index in children[1:] if isinstance(index, ReduceIndex))
        return Reduce(self.reducer, children[0], over)

    def where(self, condition: Expr) -> Reduce:
        """Only the terms at which the condition holds are evaluated."""
        [identity] = self.reducer.identity([self.dtype])
        return replace(self, term=call("where", condition, self.term, identity))


@dataclass(frozen=True, slots=True)
class Reduced(Expr):
    """In an epilogue, the result of the op's reduction."""

    dtype: DType


@dataclass(frozen=True, slots=True)
class Current(Expr):
    """In an update, an element of the op's own result number `output`, as the earlier steps left it."""

    output: int
    indices: tuple[Expr, ...]
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, indices=children)


@dataclass(frozen=True, slots=True)
class Update:
    """At each point of the reduction axes, in order: `if condition: results[target.indices] = values`.

    An axis whose index is its own position is *pure*, and each step keeps to one place along it. The other
    axes of the array have no loop. All the values of a step are computed before any is stored.
    Unless it `is_ordered`, a schedule may take the steps in any order, or at the same time.
    """

    target: Current
    values: tuple[Expr, ...]
    condition: Expr = TRUE
    is_ordered: bool = True

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.target, *self.values, self.condition

    def changed(self, change: Callable[[Expr], Expr]) -> Update:
        target = replace(self.target, indices=tuple(map(change, self.target.indices)))
        return Update(target, tuple(map(change, self.values)), change(self.condition), self.is_ordered)


@dataclass(frozen=True, slots=True)
class Scan:
    """Each element is combined with all those before it along root axis `axis`."""

    axis: int
    reducer: Reducer


@dataclass(frozen=True, slots=True)
class Sort:
    """The last result is the positions that sort the values along root axis `axis`. Any other is the values.

    The sort is stable, and NaN counts as the largest number. A resize of the axis keeps only the first few.
    """

    axis: int
    descending: bool = False


class OpKind(StrEnum):
    """What analyses need to tell apart: forwarding, for one, asks whether an op is a squeeze."""

    POINTWISE = "pointwise"
    SET = "set"  # also permute, whose logical domain reorders its root
    BROADCAST = "broadcast"
    SQUEEZE = "squeeze"
    EXPAND = "expand"
    REDUCTION = "reduction"
    RESHAPE = "reshape"
    PAD = "pad"
    SLICE = "slice"
    CAT = "cat"
    COMPUTE = "compute"  # a stage whose loads may have computed indices
    ORDERED = "ordered"  # an update, a scan or a sort


@dataclass(frozen=True)
class Op:
    """Output `k` is `values[k]` at each point of its root domain, reduced over its reduction axes.

    Several outputs are siblings, with domains of the same form. A reduction with one output may have an
    `epilogue`: the output is then that, evaluated once for each element, over `Reduced` and further loads.

    An `ordered` op has no reducer. Its `values` are only what it starts from, and it then updates, scans or
    sorts those along whole axes, which `Tensor.constrained` lists.

    `attributes` holds the operator's arguments other than its operands, such as `axes` for a sum, `widths`
    and `value` for a pad, and `shape` for a reshape. An op that the schedule makes or renumbers has none.
    """

    kind: OpKind
    name: str  # for people: "add", "sum"
    outputs: tuple[TensorId, ...]
    values: tuple[Expr, ...]
    reducer: Reducer | None = None
    epilogue: Expr | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict, compare=False)
    ordered: Update | Scan | Sort | None = None

    @property
    def expressions(self) -> tuple[Expr, ...]:
        if self.update:
            return *self.values, *self.update.expressions
        return self.values if self.epilogue is None else (*self.values, self.epilogue)

    @property
    def update(self) -> Update | None:
        return self.ordered if isinstance(self.ordered, Update) else None

    @property
    def is_elementwise(self) -> bool:
        """Whether an element is just `values` at its own position."""
        return self.reducer is None and self.ordered is None

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Those of the outputs."""
        if isinstance(self.ordered, Sort):
            return (self.values[0].dtype, DType.INT64)[-len(self.outputs) :]
        return tuple(x.dtype for x in (self.values if self.epilogue is None else [self.epilogue]))

    def rewritten(self, rule: Callable[[Expr], Expr]) -> Op:
        """With `rule` applied to every subexpression, children first."""
        return self.changed(lambda formula: rewrite(formula, rule))

    def changed(self, change: Callable[[Expr], Expr]) -> Op:
        """With `change` applied to each of its formulas as a whole."""
        values, epilogue = tuple(map(change, self.values)), self.epilogue and change(self.epilogue)
        ordered = self.update.changed(change) if self.update else self.ordered
        return replace(self, values=values, epilogue=epilogue, ordered=ordered)

    def widened(self) -> Op:
        """The same values, from a reduction whose partial results have the type that it accumulates in."""
        narrow = self.values[0].dtype
        if not narrow.is_narrow_float or self.reducer not in (Reducer.SUM, Reducer.PROD):
            return self
        total = cast(Reduced(DType.FLOAT32), narrow)
        epilogue = substitute(self.epilogue, {Reduced(narrow): total}) if self.epilogue else total
        return replace(self, values=(cast(self.values[0], DType.FLOAT32),), epilogue=epilogue)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(find(Load, *self.expressions))

    @cached_property
    def producers(self) -> tuple[TensorId, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.loads))


Read = TypeVar("Read", bound=Load | BoundsCheck)


def parse_policy(name: Any) -> OutOfBoundsMode:
    return OutOfBoundsMode(one_of(name, list(OutOfBoundsMode), "out-of-bounds policy", Kind.BAD_ARGUMENT))


def with_policy(load: Read, policy: Any, value: Any = 0) -> Read:
    """`value` is what "fill" gives."""
    chosen, number = parse_policy(policy), value.value if isinstance(value, Const) else value
    if chosen is not OutOfBoundsMode.FILL and number != 0:
        raise refusal(Kind.BAD_ARGUMENT, f'Only "fill" takes a value, and this policy is "{chosen}".')
    fill = _fill(number, load.dtype) if chosen is OutOfBoundsMode.FILL else None
    return replace(load, policy=chosen, fill=fill)


def _fill(number: Any, dtype: DType) -> Const:
    if not isinstance(number, int | float):
        advice = "To fill with anything else, guard the load with wb.where."
        raise refusal(Kind.BAD_ARGUMENT, f"The fill value must be a number, not {number!r}. {advice}")
    if not dtype.is_float and not (dtype.limits[0] <= number <= dtype.limits[1] and number == int(number)):
        message = f"The fill value {number} does not fit in {dtype}, the type of the tensor."
        raise refusal(Kind.BAD_DTYPE, message)
    return const(number, dtype)


def as_index(value: Expr) -> Expr:
    """As an int64. A uint64 that does not fit stays beyond the end, and does not wrap to before the start."""
    if value.dtype is DType.UINT64:
        value = call("min", value, const(DType.INT64.limits[1], DType.UINT64))
    return cast(value, DType.INT64)


def clamped(index: Expr, size: Expr) -> Expr:
    return call("max", call("min", index, fold("sub", size, ONE)), 0)


def reached(load: Load, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Indices that cover all the elements that the load reads, in a tensor of this shape."""
    if load.policy not in (OutOfBoundsMode.CLAMP, OutOfBoundsMode.FILL):
        return load.indices
    pairs = zip(load.indices, shape, strict=True)
    return tuple(index if isinstance(index, Mapped) else clamped(index, size) for index, size in pairs)
