"""Interval analysis: the values that an integer expression can take, with ends that may be symbolic.

>>> from workbench.arith.printer import format_expr
>>> N = Size("N")
>>> i = IndexVar("i", N)
>>> def show(interval):
...     print(*map(format_expr, interval), sep=" to ")
>>> show(Intervals().of(i * 2 + 1))
1 to N * 2 - 1
>>> show(Intervals().assume(i >= 1).of(i - 1))
0 to N - 2

Constant ends follow the rules in the table of primitives, and symbolic ones the rules here. Ends are
compared by the simplifier, and where that cannot tell, by Fourier-Motzkin elimination.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple, Self

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold
from workbench.arith.expr import (
    ONE,
    ZERO,
    Call,
    Const,
    Expr,
    IndexVar,
    Size,
    Symbol,
    Var,
    call,
    cast,
    conjuncts,
    find,
    rewrite,
)
from workbench.arith.fourier_motzkin import is_impossible
from workbench.arith.primitives import PRIMITIVES, Bounds
from workbench.arith.simplify import Linear, bounds, is_short, linear, nonzero_sizes, simplify, sorted_product

_LONGEST_COMPARED = 30  # operations in a difference that is given to Fourier-Motzkin elimination


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included. An end that is None is no limit."""

    low: Expr | None = None
    high: Expr | None = None

    @staticmethod
    def between(low: float, high: float) -> Interval:
        return Interval(*(None if abs(end) == math.inf else Const(int(end)) for end in (low, high)))

    @staticmethod
    def at(point: Expr | None) -> Interval:
        return Interval(point, point)

    @staticmethod
    def below(extent: Expr) -> Interval:
        """The indices of a loop of this extent."""
        return Interval(ZERO, simplify(cast(extent, DType.INT64) - 1))

    @property
    def bounds(self) -> Bounds:
        """Constant limits that hold at all sizes."""
        return bounds(self.low)[0] if self.low else -math.inf, bounds(self.high)[1] if self.high else math.inf

    @property
    def point(self) -> Expr | None:
        """Its one value, if it has only one."""
        return self.low if self.low == self.high else None

    @property
    def is_empty(self) -> bool:
        return at_most(self.high and self.high + 1, self.low)

    @property
    def is_nonnegative(self) -> bool:
        return at_most(ZERO, self.low)

    def union(self, other: Interval) -> Interval:
        return Interval(_apply("min", self.low, other.low), _apply("max", self.high, other.high))

    def intersection(self, other: Interval) -> Interval:
        return Interval(_tighter("max", self.low, other.low), _tighter("min", self.high, other.high))

    def minus(self, other: Interval) -> Interval:
        return Interval(_apply("sub", self.low, other.high), _apply("sub", self.high, other.low))

    @property
    def negated(self) -> Interval:
        return Interval(ZERO, ZERO).minus(self)

    @property
    def magnitude(self) -> Expr | None:
        """The greatest absolute value."""
        return _apply("max", self.high, self.negated.high)


class Intervals:
    """The intervals of integer and bool expressions, where each key of `scope` keeps to its interval.

    Arithmetic in the `exact_types` is taken never to overflow. A result of another type that may wrap can
    be any value of that type. A client says what its own nodes hold by overriding `of_leaf`.
    """

    exact_types: Collection[DType] = (DType.INT64,)

    def __init__(self, scope: Mapping[Expr, Interval] | None = None) -> None:
        self.scope = scope or {}
        self._done: dict[Expr, Interval] = {}

    def of(self, expr: Expr) -> Interval:
        if expr not in self._done:
            found = self.of_call(expr) if isinstance(expr, Call) else self.of_leaf(expr)
            found = found if expr.dtype in self.exact_types else self._wrapped(found, expr.dtype)
            self._done[expr] = found.intersection(self.scope[expr]) if expr in self.scope else found
        return self._done[expr]

    def of_type(self, dtype: DType) -> Interval:
        return Interval.between(*dtype.limits)

    def of_leaf(self, leaf: Expr) -> Interval:
        """The interval of anything but a primitive. A symbol stands for itself."""
        match leaf:
            case Const(value):
                return Interval.between(value, value)
            case Var(extent=extent):
                return Interval.below(Const(extent))
            case IndexVar(extent=size):
                return Interval(ZERO, _apply("sub", self.of(size).high, ONE))
            case Symbol():
                return Interval.at(cast(leaf, DType.INT64))
        return Interval()

    def of_call(self, expr: Call) -> Interval:
        """The interval of a primitive, before it wraps."""
        function, first = expr.function, expr.args[0]
        if function == "where":
            sides = [values.of(side) for values, side in self.branches(expr)]
            return reduce(Interval.union, sides) if sides else Interval()
        if first.dtype.is_float or function not in PRIMITIVES:
            return Interval()
        if expr.dtype is DType.BOOL and function in ("not", "cast"):
            return Interval(ONE, ONE).minus(self.of(first)) if function == "not" else Interval()
        operands = [self.of(arg) for arg in expr.args]
        is_constant = all(end is None or isinstance(end, Const) for operand in operands for end in operand)
        if is_constant and not (function in ("mod", "fmod") and all(operand.point for operand in operands)):
            return Interval.between(*PRIMITIVES[function].bounds(*(operand.bounds for operand in operands)))
        return _symbolic(function, operands[0], operands[-1])

    def _wrapped(self, found: Interval, dtype: DType) -> Interval:
        (low, high), (least, most) = found.bounds, dtype.limits
        if least <= low and high <= most:
            return found
        if found.point and dtype.is_integer and dtype.itemsize < 8:
            return Interval.at(simplify((found.point - least) % (most - least + 1) + least))
        return self.of_type(dtype)

    def branches(self, choice: Call) -> Iterator[tuple[Self, Expr]]:
        """Each side that a `where` can pick, with the intervals that hold where it does."""
        condition, chosen, other = choice.args
        for holds, side in ((True, chosen), (False, other)):
            if holds in self.of(condition).bounds and (values := self.assume(condition, holds)):
                yield values, side

    def assume(self, condition: Expr, holds: bool = True) -> Self | None:
        """The same analysis where the condition holds, or where it does not. None if that cannot be."""
        match condition:
            case Call("not", (inner,)):
                return self.assume(inner, not holds)
            case Call("and" | "or" as function, (a, b)) if (function == "and") == holds:
                first = self.assume(a, holds)
                return first and first.assume(b, holds)
            case Call("lt" | "le" as function, (a, b)) if a.dtype.is_integer:
                gap = int((function == "lt") == holds)
                return self._ordered(a, b, gap) if holds else self._ordered(b, a, gap)
            case Call("eq" | "ne" as function, (a, b)) if a.dtype.is_integer and (function == "eq") == holds:
                first = self._ordered(a, b, 0)
                return first and first._ordered(b, a, 0)
        return self

    def _ordered(self, a: Expr, b: Expr, gap: int) -> Self | None:
        """Assume that `a + gap <= b`."""
        is_linear = a.dtype is DType.INT64 and a.dtype in self.exact_types
        scope = dict(self.scope)
        for expr, limit in self._solved(a + gap - b) if is_linear else self._sides(a, b, gap):
            scope[expr] = self.of(expr).intersection(limit)
            if scope[expr].is_empty:
                return None
        if scope == self.scope:
            return self
        narrowed = copy(self)
        narrowed.scope, narrowed._done = scope, {}
        return narrowed

    def _solved(self, excess: Expr) -> Iterator[tuple[Expr, Interval]]:
        """What `excess <= 0` says of each variable: `x + y - 5 <= 0` limits `x` to 5 less the least `y`."""
        form = linear(excess)
        for var, k in form.terms.items():
            if abs(k) == 1 and (var in self.scope or isinstance(var, Var | IndexVar)):
                rest = self.of(((form - Linear({var: k})) * -k).expr())
                yield var, Interval(high=rest.high) if k > 0 else Interval(low=rest.low)

    def _sides(self, a: Expr, b: Expr, gap: int) -> Iterator[tuple[Expr, Interval]]:
        """Where terms may wrap, they cannot be moved across. Each side is then limited as a whole."""
        above = Interval(high=_apply("sub", self.of(b).high, Const(gap)))
        below = Interval(low=_apply("add", self.of(a).low, Const(gap)))
        for side, limit in ((a, above), (b, below)):
            yield side, limit
            while self._is_lossless_cast(side):
                yield (side := side.children[0]), limit

    def _is_lossless_cast(self, expr: Expr) -> bool:
        if not isinstance(expr, Call) or expr.function != "cast" or expr.args[0].dtype.is_float:
            return False
        (low, high), (least, most) = self.of(expr.args[0]).bounds, expr.dtype.limits
        return least <= low and high <= most


def can_prove(condition: Expr, sizes: Collection[Expr] = ()) -> bool:
    """Whether a predicate holds at all values of its indices and symbols. False says nothing.

    The symbols in `sizes` are taken not to be negative. One is positive only if an index needs it to be.

    >>> M, N = Symbol("M"), Symbol("N")
    >>> merged = IndexVar("merged", M * N)
    >>> can_prove(merged // N < M, sizes=[M, N]), can_prove(IndexVar("i", M) % N < N, sizes=[M, N])
    (True, False)
    """
    extents, nonzero = [index.extent for index in find(IndexVar, condition)], nonzero_sizes(condition)

    def with_signs(part: Expr) -> Expr:
        if isinstance(part, IndexVar):
            return replace(part, extent=rewrite(part.extent, with_signs))
        if isinstance(part, Symbol) and part.dtype is DType.INT64 and (part in sizes or part in extents):
            return Size(part.name, least=int(part in nonzero))
        return sorted_product(part)

    parts = conjuncts(simplify(rewrite(condition, with_signs)))
    return all(is_impossible([call("not", part)]) or Intervals().of(part).low == ONE for part in parts)


@lru_cache(1 << 12)
def at_most(a: Expr | None, b: Expr | None) -> bool:
    """Whether `a <= b` at all sizes. False says nothing, and is the answer if an end is missing."""
    if a is None or b is None:
        return False
    gap = linear(a - b)
    low, high = gap.bounds()
    if high <= 0 or low > 0 or not any(atom.children for atom in gap.terms):
        return high <= 0
    return is_short(excess := gap.expr(), _LONGEST_COMPARED) and is_impossible([excess > 0])


def _apply(function: str, a: Expr | None, b: Expr | None) -> Expr | None:
    """A primitive of two ends. There is no limit unless both are limits."""
    if a is None or b is None:
        return None
    if function in ("min", "max"):
        for first, second in ((a, b), (b, a)):
            if at_most(first, second):
                return first if function == "min" else second
    return end if isinstance(end := fold(function, a, b), Const) else simplify(end)


def _tighter(function: str, a: Expr | None, b: Expr | None) -> Expr | None:
    """The min or max of two limits that both hold, of which either will do alone."""
    return _apply(function, a, b) if a and b else a or b


def _symbolic(function: str, a: Interval, b: Interval) -> Interval:
    match function:
        case "cast":
            return a
        case "neg":
            return a.negated
        case "add":
            return Interval(_apply("add", a.low, b.low), _apply("add", a.high, b.high))
        case "sub":
            return a.minus(b)
        case "mul":
            return _product(a, b)
        case "floordiv" | "ceildiv" | "div" | "mod" | "fmod" if a.point and b.point:
            return Interval.at(_apply(function, a.point, b.point))
        case "floordiv" | "ceildiv" | "div":
            return _quotient(function, a, b)
        case "mod" | "fmod":
            return _remainder(function, a, b)
        case "abs" if a.point:
            return a if a.is_nonnegative else Interval.at(simplify(call("abs", a.point)))
        case "abs":
            return Interval(ZERO, a.magnitude)
        case "min":
            return Interval(_apply("min", a.low, b.low), _tighter("min", a.high, b.high))
        case "max":
            return Interval(_tighter("max", a.low, b.low), _apply("max", a.high, b.high))
        case "lt" | "le":
            gap = int(function == "lt")
            is_true = at_most(a.high and a.high + gap, b.low)
            is_false = at_most(b.high and b.high + (1 - gap), a.low)
            return Interval.between(is_true, is_true or not is_false)
        case "and" if masks := [side.high for side in (a, b) if side.is_nonnegative]:
            return Interval(ZERO, _tighter("min", masks[0], masks[-1]))
        case "or" | "xor" if a.is_nonnegative and b.is_nonnegative:
            return Interval(ZERO, _apply("add", a.high, b.high))
        case "shr":
            return a.union(Interval(ZERO, ZERO))
    return Interval()


def _scaled(function: str, value: Interval, factor: Interval) -> Interval | None:
    """A product or a quotient by one number keeps the order of the ends, or reverses it, by its sign."""
    if factor.point and (factor.is_nonnegative or factor.negated.is_nonnegative):
        low, high = (_apply(function, end, factor.point) for end in value)
        return Interval(low, high) if factor.is_nonnegative else Interval(high, low)
    return None


def _product(a: Interval, b: Interval) -> Interval:
    if scaled := _scaled("mul", a, b) or _scaled("mul", b, a):
        return scaled
    if a.is_nonnegative and b.is_nonnegative:
        return Interval(_apply("mul", a.low, b.low), _apply("mul", a.high, b.high))
    return reduce(Interval.union, (Interval.at(_apply("mul", x, y)) for x, y in product(a, b)))


def _quotient(function: str, a: Interval, b: Interval) -> Interval:
    if scaled := _scaled(function, a, b):
        return scaled
    if a.is_nonnegative and b.is_nonnegative:
        return Interval(ZERO, a.high)
    return Interval(_apply("sub", ZERO, a.magnitude), a.magnitude)


def _remainder(function: str, a: Interval, b: Interval) -> Interval:
    largest = _apply("max", _apply("sub", b.magnitude, ONE), ZERO)
    if not (b if function == "mod" else a).is_nonnegative:
        return Interval(_apply("sub", ZERO, largest), largest)
    # The min of two symbolic ends that cannot be compared would only hide the divisor from later steps.
    helps = isinstance(largest, Const) or isinstance(a.high, Const) or at_most(a.high, largest)
    dividend = a.high if helps and a.is_nonnegative and b.is_nonnegative else None
    return Interval(ZERO, _tighter("min", largest, dividend))
