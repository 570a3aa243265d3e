"""Scalar expressions: extents, the bodies of ops, and the indices and values of kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from workbench.arith.dtypes import DType

FLOAT_FUNCTIONS = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf", "erfc"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
    | {"floor", "ceil", "trunc", "round"}
)
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})

# The primitives that every back end implements, with their numbers of arguments.
#   - Arguments share the result's type, except in `cast`, comparisons and `where`'s condition.
#   - Only `cast` and `where` see 16-bit floats; only they, comparisons and the bitwise ones see bools.
#   - `floordiv` and `mod` round down, `div` on integers and `fmod` toward zero. An integer divided by 0 is 0.
#   - `min` and `max` keep NaN; `round` takes ties to even; integers wrap; `pow` is for floats.
#   - `not`, `and`, `or` and `xor` are logical on bools and bitwise on integers.
#   - `shl` and `shr` are for integers. A count that is negative, or the width or more, shifts every bit out.
#   - A float is cast to an integer type by way of its `after_float`, at whose limits it saturates.
#     NaN gives 0.
#   - `where` evaluates only the side that it picks, so it can guard a load.
ARITY: Mapping[str, int] = {
    **dict.fromkeys([*FLOAT_FUNCTIONS, "neg", "abs", "not", "cast"], 1),
    **dict.fromkeys([*COMPARISONS, "add", "sub", "mul", "div", "floordiv", "ceildiv", "mod", "fmod"], 2),
    **dict.fromkeys(["min", "max", "pow", "atan2", "and", "or", "xor", "shl", "shr"], 2),
    "where": 3,
}

# Only the formula in a step may hold this function: a cast of a scalar that each call checks to be exact.
NARROW = "narrow"

Number = bool | int | float
E = TypeVar("E", bound="Expr")


class Expr:
    """An immutable, hashable expression. Python's operators build more; `==` compares structure."""

    __slots__ = ()
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    def __add__(self, other: Expr | Number) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: Number) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: Expr | Number) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: Number) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: Expr | Number) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: Number) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: Expr | Number) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: Number) -> Expr:
        return call("div", other, self)

    def __floordiv__(self, other: Expr | Number) -> Expr:
        return call("floordiv", self, other)

    def __mod__(self, other: Expr | Number) -> Expr:
        return call("mod", self, other)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __lt__(self, other: Expr | Number) -> Expr:
        return call("lt", self, other)

    def __le__(self, other: Expr | Number) -> Expr:
        return call("le", self, other)

    def __gt__(self, other: Expr | Number) -> Expr:
        return call("lt", other, self)

    def __ge__(self, other: Expr | Number) -> Expr:
        return call("le", other, self)


@dataclass(frozen=True, slots=True, eq=False)
class Const(Expr):
    value: Number
    dtype: DType = DType.INT64

    # Compared by spelling, so that NaN equals itself and -0.0 is not 0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and (repr(self.value), self.dtype) == (repr(other.value), other.dtype)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True, slots=True)
class Symbol(Expr):
    """A symbolic size or a scalar input, known once the fusion is called."""

    name: str
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A loop, thread or block index of a kernel: an integer from 0 up to `extent`, exclusive."""

    name: str
    extent: int
    dtype: DType = DType.INT64


@dataclass(frozen=True, slots=True, eq=False)
class Call(Expr):
    """One of the primitives in `ARITY`. Build it with `call` or `cast`."""

    function: str
    args: tuple[Expr, ...]
    dtype: DType
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if ARITY.get(self.function, 1 if self.function == NARROW else None) != len(self.args):
            raise ValueError(f"no primitive {self.function!r} takes {len(self.args)} arguments")
        object.__setattr__(self, "_hash", hash((self.function, self.args, self.dtype)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call) or self._hash != other._hash:
            return False
        if (self.function, self.dtype, self.args) != (other.function, other.dtype, other.args):
            return False
        # Sharing what is equal spares comparing a part once for each of its uses, which is exponential.
        object.__setattr__(other, "args", self.args)
        return True

    def __hash__(self) -> int:
        return self._hash

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Call(self.function, children, self.dtype)


ZERO, ONE = Const(0), Const(1)
TRUE, FALSE = Const(True, DType.BOOL), Const(False, DType.BOOL)


def const(value: Number, dtype: DType | None = None) -> Const:
    """A constant of `dtype`; by default of the type that Python gives the number."""
    if dtype is None:
        kinds = {bool: DType.BOOL, int: DType.INT64}
        dtype = kinds.get(type(value), DType.FLOAT64)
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
    if isinstance(value, Const) and exact and not dtype.is_half and not is_rounded:
        return const(value.value, dtype)
    return Call("cast", (value,), dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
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
