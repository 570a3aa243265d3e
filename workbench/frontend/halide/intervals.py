"""Interval arithmetic whose ends may be symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Call, Const, Expr, Symbol, as_int, call, cast, conjuncts, const
from workbench.arith.simplify import Linear, bounds, linear, simplify
from workbench.diagnostics import Kind, refusal
from workbench.frontend.halide.arithmetic import bits, limits
from workbench.frontend.halide.language import Access, Promise, RVar, Var

MOST_TERMS = 600
_LARGEST = 2**30  # a limit that is further out than this is as good as none
_RISING: dict[str, Callable[[float], float]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": lambda x: math.sqrt(max(x, 0)),
}
_ON_ENDS: dict[str, Callable[[float, float], float]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b if a and b else 0.0,
    "div": lambda a, b: a / b,
    "min": min,
    "max": max,
}


class Interval(NamedTuple):
    """Both ends are in it. None is no limit."""

    low: Expr | None = None
    high: Expr | None = None

    @property
    def is_empty(self) -> bool:
        return self.low is not None and self.high is not None and at_most(self.high + 1, self.low)

    def union(self, other: Interval) -> Interval:
        return Interval(_both("min", self.low, other.low), _both("max", self.high, other.high))

    def intersection(self, other: Interval) -> Interval:
        return Interval(_either("max", self.low, other.low), _either("min", self.high, other.high))


def is_small(expr: Expr, most: int = MOST_TERMS) -> bool:
    """Shared parts count each time."""
    pending = [expr]
    for part in islice(pending, most):
        pending += part.children
    return len(pending) <= most


@lru_cache(4096)
def at_most(a: Expr, b: Expr) -> bool:
    """Whether that is sure. The simplifier alone does not see inside a min or a max."""
    gap = linear(a) - linear(b)
    if gap.bounds()[1] <= 0:
        return True
    if not is_small(gap.expr(), 60):
        return False
    choices = [
        (atom, k, (atom.function == "max") == (k > 0))
        for atom, k in gap.terms.items()
        if isinstance(atom, Call) and atom.function in ("min", "max")
    ]
    if not choices:
        return _quotients_ordered(gap)
    atom, k, needs_both = max(choices, key=lambda choice: choice[2])
    cases = (at_most((gap - Linear({atom: k}) + linear(arg) * k).expr(), ZERO) for arg in atom.args)
    return all(cases) if needs_both else any(cases)


def _quotients_ordered(gap: Linear) -> bool:
    """Whether it is `p // d - q // d + c` and at most 0."""
    match sorted(gap.terms.items(), key=lambda term: term[1]):
        case [(Call("floordiv", (q, d)), -1), (Call("floordiv", (p, other)), 1)] if d == other:
            return (as_int(d) or 0) > 0 and at_most(p + d * gap.constant, q)
    return False


def _both(function: str, a: Expr | None, b: Expr | None) -> Expr | None:
    if a is None or b is None:
        return None
    if function in ("min", "max"):
        for first, second in ((a, b), (b, a)):
            if at_most(first, second):
                return first if function == "min" else second
    if not is_small(made := call(function, a, b)):
        message = "The bounds of this stage grow too intricate. Give the output's sizes to paste as numbers."
        raise refusal(Kind.TOO_LARGE, message)
    return simplify(made)


def _either(function: str, a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else _both(function, a, b)


def _is_natural(value: Interval) -> bool:
    is_magnitude = isinstance(value.low, Call) and value.low.function == "abs"
    return is_magnitude or (value.low is not None and at_most(ZERO, value.low))


def _negated(value: Interval) -> Interval:
    return Interval(_both("sub", ZERO, value.high), _both("sub", ZERO, value.low))


def _sum(a: Interval, b: Interval) -> Interval:
    return Interval(_both("add", a.low, b.low), _both("add", a.high, b.high))


def _of_distance(difference: Call) -> tuple[Expr, ...]:
    """The operands of `absd`, if it is one."""
    match [
        side.args[0] if isinstance(side, Call) and side.function == "cast" else side
        for side in difference.args
    ]:
        case [Call("max", ends), Call("min", others)] if ends == others:
            return ends
    return ()


def _magnitude(value: Interval) -> Expr | None:
    return _both("max", value.high, _negated(value).high)


def of_type(dtype: DType) -> Interval:
    return _of_numbers(*limits(dtype))


def _of_numbers(low: float, high: float) -> Interval:
    return Interval(*(const(math.trunc(end)) if abs(end) < _LARGEST else None for end in (low, high)))


class Intervals:
    """The values of expressions as each Var keeps to its interval."""

    def __init__(self, scope: Mapping[Expr, Interval], held: Mapping[object, Interval]) -> None:
        self.scope = scope
        self._held = held  # what each stage may hold
        self._known: dict[Expr, Interval] = {}
        self._numbers: dict[Expr, tuple[float, float]] = {}

    def given(self, condition: Expr) -> Intervals | None:
        """The same where the condition holds, or None if it never does."""
        scope = dict(self.scope)
        for test in conjuncts(condition):
            is_linear = isinstance(test, Call) and test.function in ("lt", "le", "eq")
            if not is_linear or test.children[0].dtype is not DType.INT64 or not is_small(test):
                continue
            assert isinstance(test, Call)
            gap = linear(test.args[0]) - linear(test.args[1]) + Linear({}, int(test.function == "lt"))
            for var, k in gap.terms.items():
                if var in scope and abs(k) == 1:
                    rest = self.of(((gap - Linear({var: k})) * -k).expr())
                    one_side = Interval(high=rest.high) if k > 0 else Interval(low=rest.low)
                    scope[var] = scope[var].intersection(rest if test.function == "eq" else one_side)
        if scope == self.scope:
            return self
        return None if any(each.is_empty for each in scope.values()) else Intervals(scope, self._held)

    def of(self, expr: Expr) -> Interval:
        if expr not in self._known:
            self._known[expr] = self._fitted(self._of(expr), expr.dtype)
        return self._known[expr]

    def _fitted(self, value: Interval, dtype: DType) -> Interval:
        if dtype in (DType.INT32, DType.INT64):
            return value
        low, high = limits(dtype)
        is_inside = value.low is not None and value.high is not None
        if is_inside and bounds(value.low or ZERO)[0] >= low and bounds(value.high or ZERO)[1] <= high:
            return value
        if is_inside and value.low == value.high and bits(dtype) in (8, 16, 32):  # one number, so wrap it
            offset = _both("mod", _both("sub", value.low, const(low)), const(high - low + 1))
            return Interval(*[_both("add", offset, const(low))] * 2)
        return of_type(dtype)

    def _of(self, expr: Expr) -> Interval:
        match expr:
            case Const():
                return Interval(*[const(int(expr.value))] * 2) if expr.value < 2**63 else Interval()
            case Var() | RVar():
                return self.scope.get(expr, Interval())
            case Access():
                return self._held.get(expr.source) or of_type(expr.dtype)
            case Promise():
                return self.of(expr.value).intersection(
                    Interval(self.of(expr.low).low, self.of(expr.high).high)
                )
            case Call(function="cast", args=(x,)):
                return _of_numbers(*self.numbers(x)) if x.dtype.is_float else self.of(x)
            case Call(function="where", args=(test, chosen, other)):
                return self._choice(test, chosen, other)
            case Call() if expr.dtype.is_integer:
                return self._of_call(expr)
            case Symbol() if expr.dtype.is_integer:
                return Interval(*[cast(expr, DType.INT64)] * 2)
        return (
            Interval(expr, expr) if expr.dtype is DType.INT64 and not expr.children else of_type(expr.dtype)
        )

    def _choice(self, test: Expr, chosen: Expr, other: Expr) -> Interval:
        if is_small(test) and isinstance(known := simplify(test), Const):
            return self.of(chosen if known.value else other)
        if (
            not isinstance(test, Call)
            or test.function not in ("lt", "le")
            or not test.args[0].dtype.is_integer
        ):
            return self.of(chosen).union(self.of(other))
        a, b = test.args
        opposite = call("le" if test.function == "lt" else "lt", b, a)
        sides = [
            values.of(side) for t, side in ((test, chosen), (opposite, other)) if (values := self.given(t))
        ]
        equal = Interval(*[const(int(test.function == "le"))] * 2)
        lead = _sum(_sum(self.of(b), _negated(self.of(a))), equal)  # the test holds where this is over 0
        if len(sides) < 2:
            return sides[0] if sides else self.of(other)
        if lead.low is not None and at_most(ONE, lead.low):
            return sides[0]
        if lead.high is not None and at_most(lead.high, ZERO):
            return sides[1]
        if lead.low is None or lead.low != lead.high:
            return sides[0].union(sides[1])
        holds = _both("max", _both("min", lead.low, ONE), ZERO)  # sizes have no `where`
        return Interval(
            *(_both("add", y, _both("mul", _both("sub", x, y), holds)) for x, y in zip(*sides, strict=True))
        )

    def _of_call(self, expr: Call) -> Interval:
        a, b = self.of(expr.args[0]), self.of(expr.args[-1])
        match expr.function:
            case "neg":
                return _negated(a)
            case "abs" if expr.dtype is DType.INT64 and a.low is not None and a.low == a.high:
                return a if _is_natural(a) else Interval(*[simplify(call("abs", a.low))] * 2)
            case "sub" if ends := _of_distance(expr):
                return Interval(ZERO, _magnitude(_sum(self.of(ends[0]), _negated(self.of(ends[1])))))
            case "abs" if bits(expr.dtype) >= 32 or _magnitude(a) != const(-limits(expr.dtype)[0]):
                return Interval(ZERO, _magnitude(a))
            case "add" | "sub":
                return _sum(a, b if expr.function == "add" else _negated(b))
            case "min":
                return Interval(_both("min", a.low, b.low), _either("min", a.high, b.high))
            case "max":
                return Interval(_either("max", a.low, b.low), _both("max", a.high, b.high))
            case "mul":
                return _product(a, b)
            case "floordiv" | "ceildiv" | "div" | "mod" | "fmod":
                return _division(expr.function, a, b)
            case "and" if highs := [side.high for side in (a, b) if _is_natural(side)]:
                return Interval(ZERO, _either("min", highs[0], highs[-1]))
            case "or" | "xor" if _is_natural(a) and _is_natural(b):
                return Interval(ZERO, _both("add", a.high, b.high))
            case "shr":
                return a.union(Interval(ZERO, ZERO))
        return of_type(expr.dtype)

    def numbers(self, expr: Expr) -> tuple[float, float]:
        """Constant limits. Those of a float are rounded as its values are."""
        if expr not in self._numbers:
            if expr.dtype.is_float:
                with np.errstate(all="ignore"):
                    low, high = (float(expr.dtype.numpy.type(end)) for end in self._of_float(expr))
            else:
                first, last = self.of(expr)
                low, high = bounds(first)[0] if first else -math.inf, bounds(last)[1] if last else math.inf
                low, high = low if low > -_LARGEST else -math.inf, high if high < _LARGEST else math.inf
            self._numbers[expr] = (low, high) if low <= high else (-math.inf, math.inf)
        return self._numbers[expr]

    def _of_float(self, expr: Expr) -> tuple[float, float]:
        if isinstance(expr, Const):
            return expr.value, expr.value
        function = expr.function if isinstance(expr, Call) else ""
        sides = [self.numbers(arg) for arg in expr.children[-2:]] if function else []
        if function in ("cast", "where"):
            return min(side[0] for side in sides), max(side[1] for side in sides)
        if function in _RISING:
            return _RISING[function](sides[0][0]), _RISING[function](sides[0][1])
        if function == "abs":
            return 0, max(map(abs, sides[0]))
        if function in _ON_ENDS and (function != "div" or not sides[1][0] <= 0 <= sides[1][1]):
            corners = [_ON_ENDS[function](a, b) for a, b in product(*sides)]
            if not any(map(math.isnan, corners)):
                return min(corners), max(corners)
        return (-1, 1) if function in ("sin", "cos", "tanh") else (-math.inf, math.inf)


def _product(a: Interval, b: Interval) -> Interval:
    for value, factor in ((a, b), (b, a)):
        if factor.low is not None and factor.low == factor.high:
            ends = [_both("mul", end, factor.low) for end in value]
            if _is_natural(factor) or _is_natural(_negated(factor)):
                return Interval(*(ends if _is_natural(factor) else ends[::-1]))
    if _is_natural(a) and _is_natural(b):
        return Interval(_both("mul", a.low, b.low), _both("mul", a.high, b.high))
    corners = [Interval(*[_both("mul", x, y)] * 2) for x, y in product(a, b)]
    return corners[0].union(corners[1]).union(corners[2].union(corners[3]))


def _division(function: str, a: Interval, b: Interval) -> Interval:
    is_fixed = b.low is not None and b.low == b.high
    if is_fixed and a.low is not None and a.low == a.high:
        return Interval(*[_both(function, a.low, b.low)] * 2)
    if function in ("mod", "fmod"):
        largest = _both("max", _both("sub", _magnitude(b), const(1)), ZERO)
        if not _is_natural(b if function == "mod" else a):
            return Interval(_both("sub", ZERO, largest), largest)
        return Interval(
            ZERO, _either("min", largest, a.high) if _is_natural(a) and _is_natural(b) else largest
        )
    if is_fixed and (_is_natural(b) or _is_natural(_negated(b))):
        ends = [_both(function, end, b.low) for end in a]
        return Interval(*(ends if _is_natural(b) else ends[::-1]))
    if _is_natural(a) and _is_natural(b):
        return Interval(ZERO, a.high)
    return Interval(_both("sub", ZERO, _magnitude(a)), _magnitude(a))
