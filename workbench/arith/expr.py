"""Scalar expressions: extents, the bodies of ops, and the indices and values of kernels.

An expression is a tree of `Call`s over constants, symbols and index variables. Other layers add nodes of
their own, such as loads. Building an expression never simplifies it.

>>> from workbench.arith.printer import format_expr
>>> i, N = Var("i", 8), Symbol("N")
>>> format_expr(substitute(i * N + 1, {N: Const(4)}))
'i * 4 + 1'
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from threading import RLock
from typing import TypeVar
from weakref import WeakValueDictionary

from workbench.arith.dtypes import DType
from workbench.arith.primitives import PRIMITIVES

FLOAT_FUNCTIONS = frozenset(name for name, primitive in PRIMITIVES.items() if primitive.is_float_function)
COMPARISONS = frozenset(name for name, primitive in PRIMITIVES.items() if primitive.is_comparison)

# Only the formula in a step may hold this function: a cast of a scalar that each call checks to be exact.
NARROW = "narrow"

Number = bool | int | float
E = TypeVar("E", bound="Expr")


def _operator(function: str) -> Callable[[Expr, Expr | Number], Expr]:
    return lambda self, other: call(function, self, other)


def _reflected(function: str) -> Callable[[Expr, Expr | Number], Expr]:
    return lambda self, other: call(function, other, self)


class Expr:
    """An immutable, hashable expression. Python's operators build more; `==` compares structure."""

    __slots__ = ()
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __lt__, __gt__ = _operator("lt"), _reflected("lt")
    __le__, __ge__ = _operator("le"), _reflected("le")

    def __neg__(self) -> Expr:
        return call("neg", self)


@dataclass(frozen=True, slots=True, eq=False)
class Const(Expr):
    value: Number
    dtype: DType = DType.INT64

    # Compared by spelling, so that NaN equals itself and -0.0 is not 0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and (repr(self.value), self.dtype) == (repr(other.value), other.dtype)

    def __hash__(self) -> int:
        return hash(self.value) if self.value == self.value else 0


@dataclass(frozen=True, slots=True)
class Symbol(Expr):
    """A symbolic size or a scalar input. Its value is known only at a call, and may be negative."""

    name: str
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True)
class Size(Symbol):
    """A symbol that is known to be from `least` to `most`, and so positive unless it says otherwise.

    The IR holds plain symbols, since an array may be empty. An analysis puts these in their place where it
    knows more, as it does inside a loop over that size.
    """

    least: int = 1
    most: float = math.inf


@dataclass(frozen=True, slots=True)
class IndexVar(Expr):
    """An integer from 0 up to a symbolic `extent`, exclusive.

    An expression that holds one has a value only inside its loop, where the extent is at least 1.
    So an index below `M * N` also says that neither `M` nor `N` is 0.
    """

    name: str
    extent: Expr
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A loop, thread or block index of a kernel: an integer from 0 up to a constant `extent`, exclusive."""

    name: str
    extent: int
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True, weakref_slot=True, init=False, eq=False)
class Call(Expr):
    """One of the `PRIMITIVES`, applied to its arguments. Build it with `call` or `cast`.

    Calls are interned: equal ones are the same object. So comparing two expressions stops at their roots,
    however many times they use a shared part.

    >>> Symbol("N") * 2 + 1 is Symbol("N") * 2 + 1
    True
    """

    function: str
    args: tuple[Expr, ...]
    dtype: DType

    def __new__(cls, function: str, args: tuple[Expr, ...], dtype: DType) -> Call:
        if _ARITIES.get(function) != len(args):
            raise ValueError(f"no primitive {function!r} takes {len(args)} arguments")
        made = object.__new__(cls)
        object.__setattr__(made, "function", function)
        object.__setattr__(made, "args", args)
        object.__setattr__(made, "dtype", dtype)
        with _INTERNING:
            return _INTERNED.setdefault((function, args, dtype), made)

    def __reduce__(self) -> tuple[type[Call], tuple[object, ...]]:
        return Call, (self.function, self.args, self.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Call(self.function, children, self.dtype)


_ARITIES = {NARROW: 1} | {name: primitive.arity for name, primitive in PRIMITIVES.items()}
_INTERNED = WeakValueDictionary[object, Call]()
_INTERNING = RLock()

ZERO, ONE = Const(0), Const(1)
TRUE, FALSE = Const(True, DType.BOOL), Const(False, DType.BOOL)


def const(value: Number, dtype: DType | None = None) -> Const:
    """A constant of `dtype`; by default of the type that Python gives the number."""
    dtype = dtype or {bool: DType.BOOL, int: DType.INT64}.get(type(value), DType.FLOAT64)
    if dtype.is_float:
        return Const(float(value), dtype)
    if dtype is DType.BOOL:
        return Const(bool(value), dtype)
    low, high = dtype.limits
    return Const((int(value) - low) % (high - low + 1) + low, dtype)


def as_expr(value: Expr | Number) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def call(function: str, *args: Expr | Number) -> Expr:
    """Apply a primitive. Plain numbers take the type of the expression beside them."""
    typed = args[1:] if function == "where" else args
    like = next((arg.dtype for arg in typed if isinstance(arg, Expr)), None)
    operands = tuple(arg if isinstance(arg, Expr) else const(arg, like) for arg in args)
    return Call(function, operands, DType.BOOL if function in COMPARISONS else operands[-1].dtype)


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype == dtype:
        return value
    exact = dtype.is_float or not value.dtype.is_float
    is_rounded = value.dtype.is_float and value.dtype is not DType.FLOAT64  # its `value` has more digits
    if isinstance(value, Const) and exact and not dtype.is_narrow_float and not is_rounded:
        return const(value.value, dtype)
    return Call("cast", (value,), dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
    """The conjunction of the conditions, without repeats and without the parts that are `TRUE`."""
    kept = list(dict.fromkeys(part for condition in conditions for part in conjuncts(condition)))
    if FALSE in kept:
        return FALSE
    return reduce(lambda a, b: call("and", a, b), kept) if kept else TRUE


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, Call) and condition.function == "and":
        return conjuncts(condition.args[0]) + conjuncts(condition.args[1])
    return () if condition == TRUE else (condition,)


def as_int(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, Const) and expr.dtype.is_integer else None


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct subexpression once, parents first, left to right."""
    seen: set[Expr] = set()
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            pending.extend(reversed(expr.children))


def find(kind: type[E], *roots: Expr) -> list[E]:
    return [expr for expr in walk(*roots) if isinstance(expr, kind)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every subexpression, children first."""
    done: dict[Expr, Expr] = {}

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            children = tuple(map(visit, expr.children))
            done[expr] = rule(expr if children == expr.children else expr.with_children(children))
        return done[expr]

    return visit(root)


def substitute(root: Expr, replacements: Mapping[E, Expr]) -> Expr:
    """Replace leaves, all at once."""
    lookup: dict[Expr, Expr] = dict(replacements.items())
    return rewrite(root, lambda expr: lookup.get(expr, expr))


def euclidean_mod(a: Expr, b: Expr) -> Expr:
    """The remainder that is never negative, as Halide's is. It is 0 where `b` is."""
    rest = call("mod", a, b)
    return rest if _rounds_down(b) else call("where", rest < 0, rest - b, rest)


def euclidean_div(a: Expr, b: Expr) -> Expr:
    """The quotient that goes with `euclidean_mod`. It is 0 where `b` is."""
    return a // b if _rounds_down(b) else call("where", b < 0, call("ceildiv", a, b), a // b)


def _rounds_down(divisor: Expr) -> bool:
    known = as_int(divisor)
    return divisor.dtype.is_unsigned or (known is not None and known >= 0)


def shift_left(value: Expr, count: Expr | int) -> Expr:
    """`value << count`. A count that is an expression has the value's type."""
    return _shift("shl", "mul", value, count)


def shift_right(value: Expr, count: Expr | int) -> Expr:
    """`value >> count`, which keeps the sign if the type has one."""
    return _shift("shr", "floordiv", value, count)


def _shift(function: str, scaling: str, value: Expr, count: Expr | int) -> Expr:
    """A shift by a constant becomes a product or a quotient, which the simplifier can see through."""
    known, bits = as_int(count) if isinstance(count, Expr) else count, 8 * value.dtype.itemsize
    if known is not None and 0 <= known < value.dtype.limits[1].bit_length():
        return call(scaling, value, 1 << known)
    return call(function, value, count if isinstance(count, Expr) or 0 <= count < bits else bits)
