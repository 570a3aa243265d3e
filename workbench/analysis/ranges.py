"""The values that integer tensors can hold whatever the data, which is what proves an index in range.

>>> f = wb.Fusion()
>>> table, image = f.input("table", [256]), f.input("image", [50], "uint8")
>>> looked_up = f.output(wb.gather(table, 0, image >> 1))
>>> [load.is_bounded for load in f.indirect_loads()]
[True]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.analysis.dataflow import reachable
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Expr, Number, Symbol, find, rewrite, walk
from workbench.arith.interval import Interval, Intervals
from workbench.ids import TensorId
from workbench.ir.op import BoundsCheck, Current, Load, Mapped, Op, OpKind, OutOfBoundsMode, Position, Sort
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

Sizes = tuple[tuple[str, int], ...]
Range = tuple[int, int]  # the least and the greatest value


class Ranges:
    """The range of each integer or bool tensor. An input not in `assumed` may hold anything."""

    def __init__(self, state: State, sizes: Sizes, assumed: Mapping[TensorId, Range] | None = None) -> None:
        self.state, self.sizes = state, dict(sizes)
        self.tensors = {id_: Interval.between(*ends) for id_, ends in (assumed or {}).items()}
        self._reads: dict[TensorId, Mapping[tuple[Expr, int], Range]] = {}
        for tensor in state.live:
            if tensor.op and tensor.op.is_elementwise and not tensor.dtype.is_float:
                value = tensor.op.values[tensor.op.outputs.index(tensor.id)]
                self.tensors[tensor.id] = self.within(tensor).of(value)
            elif tensor.op and isinstance(sort := tensor.op.ordered, Sort):
                self.tensors[tensor.op.outputs[-1]] = self.within(tensor).of(Position(sort.axis))

    def within(self, tensor: Tensor) -> OpIntervals:
        return OpIntervals(self, tensor)

    def indices(self, reader: Tensor) -> Mapping[tuple[Expr, int], Range]:
        """By load (or `BoundsCheck`) and axis, the index wherever it is evaluated, if it ever is."""
        if reader.id not in self._reads:
            found: dict[tuple[Expr, int], Range] = {}
            for key, ends in self.within(reader).reads(*reader.op.expressions if reader.op else ()):
                both = (*ends, *found.get(key, ()))
                found[key] = min(both), max(both)
            self._reads[reader.id] = found
        return self._reads[reader.id]

    def is_in_range(self, reader: Tensor, read: Expr, axis: int, size: int) -> bool:
        ends = self.indices(reader).get((read, axis))
        return ends is not None and ends[0] >= 0 and ends[1] < size


@per_state
def ranges(state: State, sizes: Sizes) -> Ranges:
    """The ranges at these sizes, with nothing assumed of the inputs."""
    return Ranges(state, sizes)


class OpIntervals(Intervals):
    """The intervals in one tensor's op. These are the values of data, so every type wraps."""

    exact_types = ()

    def __init__(self, ranges: Ranges, tensor: Tensor) -> None:
        super().__init__()
        self._ranges, self._tensor = ranges, tensor

    def range_of(self, expr: Expr) -> Range:
        low, high = self.of(expr).bounds
        return int(low), int(high)

    def of_leaf(self, leaf: Expr) -> Interval:
        tensor, sizes = self._tensor, self._ranges.sizes
        match leaf:
            case Symbol(name):
                return Interval.between(sizes[name], sizes[name]) if name in sizes else Interval()
            case Position(axis) | Mapped(axis):
                size = evaluate(tensor.axes[tensor.root[axis]].size, sizes)
                is_padded = tensor.op and tensor.op.kind is OpKind.PAD  # it runs over more than its root
                return Interval() if size is None or is_padded else Interval.between(0, max(size - 1, 0))
            case Load(source, fill=fill):
                return self._with_fill(self._ranges.tensors.get(source, Interval()), fill)
            case BoundsCheck(value, fill=fill):
                return self._with_fill(self.of(value), fill)
        return super().of_leaf(leaf)

    def _with_fill(self, held: Interval, fill: Expr | None) -> Interval:
        return held.union(self.of(fill)) if fill else held

    def reads(self, *roots: Expr) -> Iterator[tuple[tuple[Expr, int], Range]]:
        """The range of each index of each read, under the conditions that guard the read."""
        for expr in reachable(roots, lambda part: part.children[:1] if _is_where(part) else part.children):
            match expr:
                case Load(indices=indices) | Current(indices=indices):
                    yield from (((expr, axis), self.range_of(index)) for axis, index in enumerate(indices))
                case BoundsCheck():
                    yield (expr, expr.axis), self.range_of(expr.index)
                case Call("where"):
                    yield from (read for values, side in self.branches(expr) for read in values.reads(side))


def _is_where(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.function == "where"


def index_sources(state: State, index: Expr) -> list[TensorId]:
    """The inputs and reductions whose values an index is computed from."""

    def formulas(tensor: TensorId) -> tuple[Expr, ...]:
        return op.values if (op := state[tensor].op) and op.is_elementwise else ()

    feeding = reachable(_loaded(index), lambda tensor: _loaded(*formulas(tensor)))
    return [tensor for tensor in feeding if not formulas(tensor)]


def _loaded(*roots: Expr) -> list[TensorId]:
    """The tensors that these load. A load that only says where another reads does not add to its range."""
    bare = (rewrite(root, lambda x: x.with_children(()) if isinstance(x, Load) else x) for root in roots)
    return [load.tensor for load in find(Load, *bare)]


@dataclass(frozen=True, slots=True)
class Site:
    """One index of a read of the tensor called `label`, which must be below `size`."""

    read: Load | BoundsCheck | Current
    index: Expr
    label: str
    axis: int
    size: int
    policy: OutOfBoundsMode = OutOfBoundsMode.ERROR


def data_sites(state: State, op: Op, sizes: Mapping[str, Number]) -> Iterator[Site]:
    """Each index in the op that is computed from a tensor's values."""
    for read in walk(*op.expressions):
        if isinstance(read, BoundsCheck) and find(Load, read.index):
            yield Site(read, read.index, read.label, read.axis, evaluate(read.size, sizes) or 0, read.policy)
        elif isinstance(read, Load | Current):
            tensor = state[read.tensor if isinstance(read, Load) else op.outputs[read.output]]
            policy = read.policy if isinstance(read, Load) else OutOfBoundsMode.ERROR
            for axis, (index, size) in enumerate(zip(read.indices, tensor.shape, strict=True)):
                if find(Load, index):
                    yield Site(read, index, tensor.name, axis, evaluate(size, sizes) or 0, policy)
