"""A simplifier for index arithmetic, which knows the range of each `Var`.

Integers are unbounded here, so it is for indices and conditions on them, not for a tensor's own values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Const, Expr, Var, all_of, as_int, call, conjuncts

_CACHE = 1 << 16
_LONGEST_REWRITTEN = 100  # operations
_LONGEST_KEY = 1000  # characters


@dataclass(frozen=True, slots=True)
class Linear:
    """`constant` plus the sum of each atom times its coefficient. An atom is anything but a sum."""

    terms: Mapping[Expr, int]
    constant: int = 0

    def __add__(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
        return Linear({atom: k for atom, k in terms.items() if k}, self.constant + other.constant)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def __mul__(self, factor: int) -> Linear:
        return Linear({atom: k * factor for atom, k in self.terms.items() if factor}, self.constant * factor)

    def divide(self, divisor: int) -> tuple[Linear, Linear]:
        """`(q, r)` such that this is `q * divisor + r`, where `q` takes the terms that divide evenly."""
        quotient = {atom: k // divisor for atom, k in self.terms.items() if k % divisor == 0}
        rest = {atom: k for atom, k in self.terms.items() if k % divisor}
        return Linear(quotient, self.constant // divisor), Linear(rest, self.constant % divisor)

    def bounds(self) -> tuple[float, float]:
        low: float = self.constant
        high = low
        for atom, k in self.terms.items():
            ends = [k * end for end in _atom_bounds(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def expr(self) -> Expr:
        terms = sorted(self.terms.items(), key=lambda term: (term[1] < 0, -abs(term[1]), _sort_key(term[0])))
        parts = [(k > 0, atom if abs(k) == 1 else atom * abs(k)) for atom, k in terms]
        if not parts or not parts[0][0]:
            parts.insert(0, (True, Const(self.constant)))
        elif self.constant:
            parts.append((self.constant > 0, Const(abs(self.constant))))
        total = parts[0][1]
        for is_added, part in parts[1:]:
            total = total + part if is_added else total - part
        return total


@lru_cache(_CACHE)
def simplify(expr: Expr) -> Expr:
    """An equal expression, in a form that most equal index expressions share."""
    if expr.dtype is DType.INT64:
        return linear(expr).expr()
    if isinstance(expr, Call) and expr.dtype is DType.BOOL:
        return _condition(expr)
    return expr


def bounds(expr: Expr) -> tuple[float, float]:
    """The least and greatest values, or wider limits, which may be infinite."""
    return linear(expr).bounds()


@lru_cache(_CACHE)
def linear(expr: Expr) -> Linear:
    if isinstance(expr, Const):
        return Linear({}, int(expr.value))
    if isinstance(expr, Var) and expr.extent == 1:
        return Linear({})
    if not isinstance(expr, Call) or expr.dtype is not DType.INT64 or expr.function == "cast":
        return Linear({expr: 1})
    if expr.function == "where":
        condition = simplify(expr.args[0])
        if condition in (TRUE, FALSE):
            return linear(expr.args[1 if condition == TRUE else 2])
        return Linear({call("where", condition, *map(simplify, expr.args[1:])): 1})
    args = [linear(arg) for arg in expr.args]
    known = _apply(expr.function, args[0], args[-1])
    return known or Linear({Call(expr.function, tuple(arg.expr() for arg in args), expr.dtype): 1})


def _apply(function: str, a: Linear, b: Linear) -> Linear | None:
    divisor = b.constant if not b.terms and b.constant > 0 else None
    match function:
        case "add":
            return _recombine(a + b)
        case "sub":
            return _recombine(a - b)
        case "neg":
            return a * -1
        case "mul" if not (a.terms and b.terms):
            return b * a.constant if b.terms else a * b.constant
        case "floordiv" if divisor:
            return _floordiv(a, divisor)
        case "div" if divisor and a.bounds()[0] >= 0:
            return _floordiv(a, divisor)
        case "ceildiv" if divisor:
            return _floordiv(a + Linear({}, divisor - 1), divisor)
        case "mod" if divisor:
            return _mod(a, divisor)
        case "min" | "max":
            low, high = (a - b).bounds()
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (function == "min") else b
    return None


def _division(atom: Expr, function: str) -> tuple[Linear, int] | None:
    """The two sides of an atom that is `function` by a positive constant, if it is short enough to rewrite.

    Each reshape of a transposed tensor uses the index before it several times. Rewriting inside such an index
    gains nothing, and takes time that doubles with each reshape.
    """
    divisor = _divisor(atom, function)
    return (linear(atom.children[0]), divisor) if divisor and is_short(atom) else None


def _divisor(atom: Expr, function: str) -> int | None:
    if isinstance(atom, Call) and atom.function == function and (divisor := as_int(atom.args[1]) or 0) > 0:
        return divisor
    return None


def is_short(expr: Expr) -> bool:
    """Whether it is worth looking inside for something to simplify."""
    return _length(expr) <= _LONGEST_REWRITTEN


@lru_cache(_CACHE)
def _length(expr: Expr) -> int:
    """The number of operations, with a part counted each time that it is used."""
    return sum(map(_length, expr.children)) + bool(expr.children)


def _quotient_if_fixed(value: Linear, divisor: int) -> int | None:
    low, high = value.bounds()
    if math.isinf(low) or math.isinf(high) or low // divisor != high // divisor:
        return None
    return int(low // divisor)


def _digits(value: Linear, divisor: int) -> tuple[int, Linear, Linear] | None:
    """Write `value` as `high * base + low` with `0 <= low < base`, for a `base` that divides `divisor`."""
    for base in sorted({math.gcd(k, divisor) for k in value.terms.values()} - {1}, reverse=True):
        high, low = value.divide(base)
        if _quotient_if_fixed(low, base) == 0:
            return base, high, low
    return None


def _floordiv(value: Linear, divisor: int) -> Linear:
    whole, rest = value.divide(divisor)
    if (fixed := _quotient_if_fixed(rest, divisor)) is not None:
        return whole + Linear({}, fixed)
    if digits := _digits(rest, divisor):
        return whole + _floordiv(digits[1], divisor // digits[0])
    for atom, k in rest.terms.items():
        others = rest - Linear({atom: k})
        if k == 1 and (nested := _division(atom, "floordiv")):
            return whole + _floordiv(_recombine(nested[0] + others * nested[1]), nested[1] * divisor)
        if k == 1 and others == Linear({}) and (inner := _division(atom, "mod")) and inner[1] % divisor == 0:
            return whole + _mod(_floordiv(inner[0], divisor), inner[1] // divisor)
    return whole + Linear({rest.expr() // divisor: 1})


def _mod(value: Linear, divisor: int) -> Linear:
    rest = value.divide(divisor)[1]
    if (fixed := _quotient_if_fixed(rest, divisor)) is not None:
        return rest - Linear({}, fixed * divisor)
    for atom, k in rest.terms.items():
        if (inner := _division(atom, "mod")) and inner[1] * k % divisor == 0:
            return _mod(rest - Linear({atom: k}) + inner[0] * k, divisor)
    if digits := _digits(rest, divisor):
        base, high, low = digits
        return _mod(high, divisor // base) * base + low
    return Linear({rest.expr() % divisor: 1})


def _recombine(total: Linear) -> Linear:
    """Undo a split: `x // c * c + x % c` is `x`, and `x // c % m * c + x % c` is `x % (c * m)`."""
    for atom, k in total.terms.items():
        if len(total.terms) < 2 or not (remainder := _division(atom, "mod")):
            continue
        value, divisor = remainder
        quotient, without = _floordiv(value, divisor), total - Linear({atom: k})
        wanted = {part: c for part, c in quotient.terms.items() if isinstance(part, Call)}
        if not wanted:
            continue
        if all(total.terms.get(part) == c * k * divisor for part, c in wanted.items()):
            return _recombine(without + (value - quotient * divisor) * k)
        for other, c in without.terms.items():
            digit = _division(other, "mod") if c == k * divisor else None
            if digit and all(digit[0].terms.get(part) == n for part, n in wanted.items()):
                whole = _mod(value + (digit[0] - quotient) * divisor, divisor * digit[1])
                joined = without - Linear({other: c}) + whole * k
                if len(joined.terms) < len(total.terms):
                    return _recombine(joined)
    return _with_quotients_undone(total)


def _with_quotients_undone(total: Linear) -> Linear:
    """`x // c * c + x % c` again, where the remainder was simplified apart from its quotient."""
    for atom, k in total.terms.items():
        if len(total.terms) > 1 and (division := _division(atom, "floordiv")) and k % division[1] == 0:
            rest = _mod(*division) * (k // division[1])
            wanted = {part: c for part, c in rest.terms.items() if isinstance(part, Call)}
            if wanted and all(total.terms.get(part) == c for part, c in wanted.items()):
                return _recombine(total - Linear({atom: k}) - rest + division[0] * (k // division[1]))
    return total


@lru_cache(_CACHE)
def _atom_bounds(atom: Expr) -> tuple[float, float]:
    if isinstance(atom, Var):
        return 0, max(atom.extent - 1, 0)
    if atom.dtype.is_integer and atom.dtype is not DType.INT64:  # it wraps, so only its type bounds it
        return atom.dtype.limits
    if isinstance(atom, Call) and atom.function == "cast":
        source = atom.args[0].dtype
        return (-math.inf, math.inf) if source.is_float or source.itemsize == 8 else source.limits
    if divisor := _divisor(atom, "floordiv"):
        low, high = (end if math.isinf(end) else end // divisor for end in bounds(atom.children[0]))
        return low, high
    if divisor := _divisor(atom, "mod"):
        return 0, divisor - 1
    if isinstance(atom, Call) and atom.function == "mul":
        corners = [a * b for a in bounds(atom.args[0]) for b in bounds(atom.args[1]) if a and b] or [0]
        return min(*corners, 0), max(*corners, 0)
    if isinstance(atom, Call) and atom.function in ("min", "max", "where"):
        lows, highs = zip(*map(bounds, atom.args[-2:]), strict=True)
        return (max if atom.function == "max" else min)(lows), (min if atom.function == "min" else max)(highs)
    return -math.inf, math.inf


@lru_cache(_CACHE)
def _sort_key(atom: Expr) -> str:
    """Its spelling. Written out, shared parts can double at each level, so a long one ends in a digest."""
    if not isinstance(atom, Call):
        return repr(atom)
    text = f"Call({atom.function!r}, ({', '.join(map(_sort_key, atom.args))}), {atom.dtype})"
    return text if len(text) <= _LONGEST_KEY else text[:_LONGEST_KEY] + sha256(text.encode()).hexdigest()


def _condition(expr: Call) -> Expr:
    if expr.function == "and":
        return _tightest(map(simplify, expr.args))
    if expr.function in ("or", "not"):
        args = [simplify(arg) for arg in expr.args]
        if expr.function == "not":
            return FALSE if args[0] == TRUE else TRUE if args[0] == FALSE else call("not", args[0])
        return TRUE if TRUE in args else args[args[0] == FALSE] if FALSE in args else call("or", *args)
    if expr.function not in ("lt", "le", "eq", "ne") or expr.args[0].dtype is not DType.INT64:
        return expr
    difference = _recombine(linear(expr.args[0]) - linear(expr.args[1]))
    if expr.function in ("lt", "le"):
        return _negative(difference - Linear({}, int(expr.function == "le")))
    low, high = difference.bounds()
    if low > 0 or high < 0 or low == high:
        return TRUE if (low == high == 0) == (expr.function == "eq") else FALSE
    return call(expr.function, Linear(difference.terms).expr(), -difference.constant)


def _negative(value: Linear) -> Expr:
    """`value < 0`, as `sum < limit` or `limit <= sum`."""
    low, high = value.bounds()
    if high < 0 or low >= 0:
        return TRUE if high < 0 else FALSE
    for base in sorted({abs(k) for k in value.terms.values()} - {1}, reverse=True):
        quotient, rest = value.divide(base)
        if _quotient_if_fixed(rest, base) == 0:  # the low digits cannot tip it
            return _negative(quotient)
    if len(value.terms) == 1:
        [(atom, k)] = value.terms.items()
        if division := _division(atom, "floordiv"):
            limit = Linear(
                {}, value.constant * division[1] if k > 0 else (value.constant + 1) * division[1] - 1
            )
            return _negative(division[0] * k + limit)
    if all(k < 0 for k in value.terms.values()):
        return call("le", value.constant + 1, (Linear(value.terms) * -1).expr())
    return Linear(value.terms).expr() < -value.constant


def _tightest(conditions: Iterable[Expr]) -> Expr:
    """A conjunction, with only the lowest of several upper limits on one sum."""
    kept: dict[Expr, Expr] = {}
    for part in conjuncts(all_of(conditions)):
        limit = as_int(part.args[1]) if isinstance(part, Call) and part.function == "lt" else None
        key = part if limit is None else part.children[0]
        if key not in kept or (limit is not None and limit < (as_int(kept[key].children[1]) or 0)):
            kept[key] = part
    return all_of(kept.values())
