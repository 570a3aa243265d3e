"""Tensor expressions: what `placeholder` and `compute` give, and what a TVMScript function comes down to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import is_extent
from workbench.arith.expr import ONE, ZERO, Const, Expr, Symbol, cast, find, substitute, walk
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.python.values import Instance
from workbench.frontend.interp.values import Unknown
from workbench.frontend.tvm.values import (
    GREATEST,
    Modelled,
    Read,
    Value,
    index_of,
    mistaken,
    shown,
    sized,
    value_of,
)
from workbench.ir.op import Position, Reduce, ReduceIndex, Reducer
from workbench.ops.compute import shallow

_births = count()
_OF_OPERATION = ("axis", "reduce_axis", "name", "output", "input_tensors", "tag", "num_outputs")


@dataclass(eq=False, kw_only=True)
class Loop(Value):
    """An `IterVar`, or a loop of a TensorIR schedule."""

    OFFERS = (*Value.OFFERS, "dom", "name", "extent")
    NOUN = "the loop"
    name: str
    length: Expr
    start: Expr = ZERO
    is_reduction: bool = False
    is_hidden: bool = False  # an axis of one element, for which TensorIR makes no loop
    guard: Expr | None = None  # which terms count, if the range depends on an index
    variable: str | None = None  # the first that the text assigned it to

    @property
    def label(self) -> str:
        return self.variable or self.name

    @property
    def extent(self) -> Any:
        return shown(self.length)

    @property
    def dom(self) -> Instance:
        return Instance({"min": shown(self.start), "extent": self.extent})


@dataclass(eq=False, kw_only=True)
class Thread(Value):
    """What `thread_axis` gives."""

    NOUN = "the thread_axis"
    tag: str


def new_loop(name: str, length: Expr = ONE, is_reduction: bool = False, is_hidden: bool = False) -> Loop:
    return Loop(Symbol(name), name=name, length=length, is_reduction=is_reduction, is_hidden=is_hidden)


def reduce_loop(name: str, length: Expr, start: Expr = ZERO) -> Loop:
    index = ReduceIndex(name, start, length, next(_births))
    return Loop(index, name=name, length=length, start=start, is_reduction=True)


@dataclass(frozen=True, slots=True)
class Stepwise(Expr):
    """The formula of a tensor that begins as the one that `target` reads, and is then updated in order.

    At each point of `over`: `if condition: target = value`.
    """

    target: Expr
    value: Expr
    condition: Expr
    over: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.target, self.value, self.condition, *self.over

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Stepwise(children[0], children[1], children[2], children[3:])


@dataclass(eq=False, repr=False)
class Array(Modelled):
    """A tensor, or a buffer of TVMScript."""

    name: str  # TVM's own, by which a block is found
    sizes: tuple[Expr, ...]
    dtype: DType
    line: int

    def __repr__(self) -> str:
        """The simplifier orders terms by their spelling, which must not spell out all that they read."""
        return f"{self.name}@{self.line}"

    @property
    def label(self) -> str:
        return self.name

    @property
    def shape(self) -> list[Any]:
        return [shown(size) for size in self.sizes]

    def indices(self, given: Sequence[Any]) -> tuple[Expr, ...]:
        if len(given) != len(self.sizes):
            wanted = plural(len(self.sizes), "index", "indices")
            raise refusal(Kind.SHAPE_MISMATCH, f"{self.label} needs {wanted}, not {len(given)}.")
        return tuple(map(index_of, given))


@dataclass(eq=False, repr=False)
class Tensor(Array):
    """It stands for its operation too. An input has no `formula`."""

    OFFERS = (*_OF_OPERATION, "shape", "dtype", "ndim", "op", "same_as")
    formula: Expr | None = None
    axis: list[Loop] = field(default_factory=list)
    reduce_axis: list[Loop] = field(default_factory=list)
    tag: str = ""
    variable: str | None = None
    outputs: list[Tensor] = field(default_factory=list)  # of its operation, if that has several
    birth: int = field(default_factory=lambda: next(_births))

    @property
    def label(self) -> str:
        return self.variable or self.name

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def op(self) -> Tensor:
        return self

    @property
    def num_outputs(self) -> int:
        return len(self.outputs) or 1

    @property
    def input_tensors(self) -> list[Tensor]:
        reads = find(Read, self.formula) if self.formula else []
        return list(dict.fromkeys(read.source for read in reads))

    def output(self, index: int) -> Tensor:
        return (self.outputs or [self])[index]

    def item(self, key: Any) -> Value | Slice:
        indices = listed(key)
        return Slice(self, indices) if len(indices) < self.ndim else self.at(*indices)

    def at(self, *indices: Any) -> Value:
        return sized(Read(self, self.indices(indices), self.dtype), self.dtype, *indices)

    def scalar(self) -> Value:
        return self.at()


@dataclass(eq=False)
class Slice(Modelled):
    """`A[i]`, on its way to `A[i][j]`."""

    tensor: Tensor
    indices: list[Any]

    def item(self, key: Any) -> Any:
        return self.tensor.item([*self.indices, *listed(key)])

    def scalar(self) -> Value:
        return self.tensor.at(*self.indices)


@dataclass(eq=False)
class Operation(Modelled):
    """`s[C].op`, whose axes are those that a cache, an rfactor or an inlined reduction has left it."""

    OFFERS = _OF_OPERATION
    tensor: Tensor
    axis: list[Loop]
    reduce_axis: list[Loop]
    input_tensors: list[Tensor]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name) if name in self.OFFERS else object.__getattribute__(self, name)


def tensor_of(given: Any) -> Tensor:
    if not isinstance(given, Tensor | Operation):
        raise mistaken(given, "the tensor", is_object=True)
    return given if isinstance(given, Tensor) else given.tensor


def label(name: Any, otherwise: str) -> str:
    return re.sub(r"\W", "_", name[:80]) if isinstance(name, str) and name.strip() else otherwise


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | range) else [given]


def index_loops(sizes: Sequence[Expr], names: Sequence[str] = ()) -> list[Loop]:
    names = [*names, *(f"i{at}" for at in range(len(names), len(sizes)))]
    return [Loop(Position(at), name=names[at], length=size) for at, size in enumerate(sizes)]


def computed(name: str, axes: Sequence[Loop], value: Value, line: int, known: Iterable[Loop] = ()) -> Tensor:
    """`known` are reduce axes that the text may hold."""
    formula = shallow(value.stored)
    reductions = find(Reduce, formula)
    loops = {loop.expr: loop for loop in known}
    over = [
        loops.get(index) or Loop(index, name=index.name, length=index.extent, is_reduction=True)
        for index in dict.fromkeys(index for reduction in reductions for index in reduction.over)
    ]
    return Tensor(name, tuple(axis.length for axis in axes), value.dtype, line, formula, list(axes), over)


def reduction(reducer: Reducer, term: Any, axis: Any, where: Any = None) -> Value:
    """16-bit floats are summed in float32."""
    value, loops = value_of(term), listed(axis)
    for loop in loops:
        if not isinstance(loop, Loop) or not isinstance(loop.expr, ReduceIndex):
            raise mistaken(loop if isinstance(loop, Unknown) else None, "a reduce_axis", is_object=True)
    if not loops:
        return value
    made = Reduce(reducer, cast(value.stored, value.dtype.arithmetic), tuple(loop.expr for loop in loops))
    for guard in filter(None, (loop.guard for loop in loops)):
        made = made.where(guard)
    if where is not None:
        made = made.where(value_of(where).astype("bool").expr)
    made = _from_fixed_starts(made)
    return sized(cast(made, value.dtype), value.dtype, value, where)


def _from_fixed_starts(made: Reduce) -> Reduce:
    """A reduce axis whose start moves with an index counts from 0 instead."""
    over = tuple(k if is_extent(k.start) else replace(k, start=ZERO) for k in made.over)
    moved: dict[Expr, Expr] = {k: new + k.start for k, new in zip(made.over, over, strict=True) if new != k}
    return Reduce(made.reducer, substitute(made.term, moved), over) if moved else made


def is_identity(reducer: Reducer, start: Expr) -> bool:
    """TVM starts a maximum from the least finite number, and a minimum from the greatest."""
    numbers = [part.value for part in walk(start) if isinstance(part, Const)]
    if len(numbers) != 1 or any(getattr(p, "function", "") != "cast" for p in walk(start) if p.children):
        return False
    [identity], [number] = reducer.identity([start.dtype]), numbers
    if start.dtype.is_float and reducer in (Reducer.MAX, Reducer.MIN):
        edge = GREATEST[start.dtype] * 0.999  # as it is printed
        return number * (1 if reducer is Reducer.MIN else -1) >= edge
    return isinstance(identity, Const) and number == identity.value


def needed(outputs: Iterable[Tensor]) -> list[Tensor]:
    """These tensors and all that they read, in the order of their making."""
    found = reachable(outputs, lambda tensor: tensor.input_tensors)
    return sorted(found, key=lambda tensor: tensor.birth)


def sinks(tensors: Sequence[Tensor]) -> list[Tensor]:
    read = {source for tensor in tensors for source in tensor.input_tensors}
    return [tensor for tensor in tensors if tensor.formula is not None and tensor not in read]
