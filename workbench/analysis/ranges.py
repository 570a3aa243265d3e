"""The values that integers can take whatever the data, which is what proves an index in range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Const, Expr, Symbol, find, walk
from workbench.arith.interval import Interval, applied, fitted, hull
from workbench.ir.op import BoundsCheck, Load, Mapped, Op, OpKind, OutOfBoundsMode, Position, TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

Sizes = tuple[tuple[str, int], ...]


class Ranges:
    """Of the elements of each integer or bool tensor. An input not in `assumed` may hold anything."""

    def __init__(
        self, state: State, sizes: Sizes, assumed: Mapping[TensorId, Interval] | None = None
    ) -> None:
        self.state, self.sizes = state, dict(sizes)
        self.tensors = dict(assumed or {})
        self._reads: dict[TensorId, Mapping[tuple[Expr, int], Interval]] = {}
        for tensor in state.live:
            if tensor.op and not tensor.op.reducer and not tensor.dtype.is_float:
                value = tensor.op.values[tensor.op.outputs.index(tensor.id)]
                self.tensors[tensor.id] = self.within(tensor).of(value)

    def within(self, tensor: Tensor) -> Scope:
        return Scope(self, tensor, {}, {})

    def indices(self, reader: Tensor) -> Mapping[tuple[Expr, int], Interval]:
        """By load (or `BoundsCheck`) and axis, the index wherever it is evaluated, if it ever is."""
        if reader.id not in self._reads:
            found: dict[tuple[Expr, int], Interval] = {}
            for key, interval in self.within(reader).reads(reader.op.expressions if reader.op else ()):
                found[key] = hull([interval, found.get(key, interval)])
            self._reads[reader.id] = found
        return self._reads[reader.id]

    def is_in_range(self, reader: Tensor, read: Expr, axis: int, size: int) -> bool:
        interval = self.indices(reader).get((read, axis))
        return interval is not None and interval[0] >= 0 and interval[1] < size


@per_state
def ranges(state: State, sizes: Sizes) -> Ranges:
    return Ranges(state, sizes)


@dataclass(frozen=True, slots=True)
class Scope:
    """A place in a tensor's op. `known` is what the conditions round it say."""

    ranges: Ranges
    tensor: Tensor
    known: Mapping[Expr, Interval]
    done: dict[Expr, Interval]

    def of(self, expr: Expr) -> Interval:
        """`expr` is an integer or a bool."""
        if expr not in self.done:
            low, high = fitted(self._unaided(expr), expr.dtype)
            least, most = self.known.get(expr, (low, high))
            self.done[expr] = max(low, least), min(high, most)
        return self.done[expr]

    def _unaided(self, expr: Expr) -> Interval | None:
        match expr:
            case Const(value):
                return int(value), int(value)
            case Symbol(name) if name in self.ranges.sizes:
                return (self.ranges.sizes[name],) * 2
            case Position(axis) | Mapped(axis):
                return self._position(axis)
            case Load(tensor, fill=fill) if tensor in self.ranges.tensors:
                return hull([self.ranges.tensors[tensor], *([self.of(fill)] if fill else [])])
            case BoundsCheck(value, fill=fill):
                return hull([self.of(value), *([self.of(fill)] if fill else [])])
            case Call("where"):
                sides = [scope.of(side) for scope, side in self._sides(expr)]
                return hull(sides) if sides else None
            case Call("not", (inner,)) if expr.dtype is DType.BOOL:
                return applied("sub", (1, 1), self.of(inner))
            case Call("cast") if expr.dtype is DType.BOOL:
                return None
            case Call(function, args) if not args[0].dtype.is_float:
                return applied(function, *map(self.of, args))
        return None

    def _position(self, axis: int) -> Interval | None:
        size = evaluate(self.tensor.axes[self.tensor.root[axis]].size, self.ranges.sizes)
        is_padded = self.tensor.op and self.tensor.op.kind is OpKind.PAD  # it runs over more than its root
        return None if size is None or is_padded else (0, max(size - 1, 0))

    def _sides(self, choice: Call) -> Iterator[tuple[Scope, Expr]]:
        """The sides of a `where` that can be picked."""
        for holds, side in zip((True, False), choice.args[1:], strict=True):
            if holds in self.of(choice.args[0]) and (scope := self._assuming(choice.args[0], holds)):
                yield scope, side

    def _assuming(self, condition: Expr, holds: bool) -> Scope | None:
        """None where that cannot be."""
        match condition:
            case Call("not", (inner,)):
                return self._assuming(inner, not holds)
            case Call("and" | "or" as function, (a, b)) if (function == "and") == holds:
                first = self._assuming(a, holds)
                return first and first._assuming(b, holds)
            case Call("lt" | "le" as function, (a, b)) if a.dtype.is_integer:
                gap = int((function == "lt") == holds)
                return self._ordered(a, b, gap) if holds else self._ordered(b, a, gap)
            case Call("eq" | "ne" as function, (a, b)) if a.dtype.is_integer and (function == "eq") == holds:
                first = self._ordered(a, b, 0)
                return first and first._ordered(b, a, 0)
        return self

    def _ordered(self, a: Expr, b: Expr, gap: int) -> Scope | None:
        """Assume that `a + gap <= b`."""
        (a_low, a_high), (b_low, b_high) = self.of(a), self.of(b)
        if a_low + gap > b_high:
            return None
        known = dict(self.known)
        for expr, interval in (
            (a, (a_low, min(a_high, b_high - gap))),
            (b, (max(b_low, a_low + gap), b_high)),
        ):
            known[expr] = interval
            while (inner := self._widened(expr)) is not None:
                known[inner], expr = interval, inner
        return Scope(self.ranges, self.tensor, known, {})

    def _widened(self, expr: Expr) -> Expr | None:
        """The operand of a cast that changes no value."""
        match expr:
            case Call("cast", (inner,)) if inner.dtype.is_integer or inner.dtype is DType.BOOL:
                return inner if fitted(self.of(inner), expr.dtype) == self.of(inner) else None
        return None

    def reads(self, roots: tuple[Expr, ...]) -> Iterator[tuple[tuple[Expr, int], Interval]]:
        seen, pending = set[Expr](), list(roots)
        while pending:
            if (expr := pending.pop()) in seen:
                continue
            seen.add(expr)
            if isinstance(expr, Load):
                yield from (((expr, axis), self.of(index)) for axis, index in enumerate(expr.indices))
            if isinstance(expr, BoundsCheck):
                yield (expr, expr.axis), self.of(expr.index)
            if isinstance(expr, Call) and expr.function == "where":
                pending.append(expr.args[0])
                for scope, side in self._sides(expr):
                    yield from scope.reads((side,))
            else:
                pending += expr.children


def index_sources(state: State, index: Expr) -> list[TensorId]:
    """The inputs and reductions whose values an index is computed from."""
    found: dict[TensorId, bool] = {}
    pending = _outermost_loads(index)
    while pending:
        tensor = state[pending.pop(0).tensor]
        if tensor.id not in found:
            found[tensor.id] = tensor.op is None or tensor.op.reducer is not None
            pending += _outermost_loads(*tensor.op.values) if tensor.op and not tensor.op.reducer else []
    return [id_ for id_, is_source in found.items() if is_source]


def _outermost_loads(*roots: Expr) -> list[Load]:
    """Those that only say where another reads do not add to its range."""
    seen, pending = dict[Expr, None](), list(reversed(roots))
    while pending:
        if (expr := pending.pop()) not in seen:
            seen[expr] = None
            pending += () if isinstance(expr, Load) else reversed(expr.children)
    return [expr for expr in seen if isinstance(expr, Load)]


@dataclass(frozen=True, slots=True)
class Site:
    """One index of a read of the tensor called `label`, which must be below `size`."""

    read: Load | BoundsCheck
    index: Expr
    label: str
    axis: int
    size: int
    policy: OutOfBoundsMode = OutOfBoundsMode.ERROR


def data_sites(state: State, op: Op, sizes: Mapping[str, int]) -> Iterator[Site]:
    """Those whose index comes from data."""
    for read in walk(*op.expressions):
        if isinstance(read, BoundsCheck) and find(Load, read.index):
            yield Site(read, read.index, read.label, read.axis, evaluate(read.size, sizes) or 0, read.policy)
        elif isinstance(read, Load):
            tensor = state[read.tensor]
            for axis, (index, size) in enumerate(zip(read.indices, tensor.shape, strict=True)):
                if find(Load, index):
                    yield Site(read, index, tensor.name, axis, evaluate(size, sizes) or 0, read.policy)
