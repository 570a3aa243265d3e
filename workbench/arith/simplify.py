"""The simplifier of index arithmetic. It knows the range of each `Var`, `IndexVar` and `Size`.

Its integers never wrap, so it is for indices and the predicates on them, and not for a tensor's own values.

>>> from workbench.arith.expr import Symbol
>>> from workbench.arith.printer import format_expr
>>> M, N = Symbol("M"), Symbol("N")
>>> i, j, merged = IndexVar("i", M), IndexVar("j", N), IndexVar("merged", M * N)
>>> for index in (merged // N * N + merged % N, (i * N + j) // N, N * i - i * N, j < N):
...     print(format_expr(index), "is", format_expr(simplify(index)))
merged // N * N + merged % N is merged
(i * N + j) // N is i
N * i - i * N is 0
j < N is True

A `Size` is positive, and so is the extent of each index in the expression. A plain symbol may be 0, and a
division by 0 gives 0. Here `i` says nothing of `N`, so the sum is `i` only if `N` is a `Size`:

>>> [format_expr(simplify(i // n * n + i % n)) for n in (Size("N"), Symbol("N"))]
['i', 'i % N + i // N * N']
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from hashlib import sha256

from workbench.arith.dtypes import DType
from workbench.arith.expr import (
    FALSE,
    ONE,
    TRUE,
    Call,
    Const,
    Expr,
    IndexVar,
    Size,
    Var,
    all_of,
    as_int,
    call,
    conjuncts,
    find,
)
from workbench.arith.primitives import PRIMITIVES, UNBOUNDED, Bounds

_CACHE = 1 << 16
_LONGEST_REWRITTEN = 100  # operations
_LONGEST_KEY = 1000  # characters
_MOST_MONOMIALS = 64  # in a product that is multiplied out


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

    def bounds(self) -> Bounds:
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


def bounds(expr: Expr) -> Bounds:
    """The least and greatest values, or wider limits, which may be infinite."""
    return linear(expr).bounds()


@lru_cache(_CACHE)
def linear(expr: Expr) -> Linear:
    """The simplified expression, as a sum."""
    if isinstance(expr, Const):
        return Linear({}, int(expr.value))
    if isinstance(expr, Var | IndexVar) and expr.extent in (1, ONE):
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
        case "add" | "sub":
            return _cancel_products(_recombine(a + b if function == "add" else a - b))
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
        case "floordiv" | "mod" if b.terms and (parts := _divide_by_size(a, b)):
            return parts[function == "mod"]
        case "xor":
            return _xor(a, b)
        case "min" | "max":
            low, high = (a - b).bounds()
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (function == "min") else b
    return None


def _xor(a: Linear, b: Linear) -> Linear | None:
    """A swizzle that is undone, `x ^ (x ^ y)`, is `y`."""
    if not (a.terms or b.terms):
        return Linear({}, a.constant ^ b.constant)
    for one, other in ((a, b), (b, a)):
        match other.expr():
            case Const(0):
                return one
            case Call("xor", (x, y)) if one.expr() in (x, y):
                return linear(y if one.expr() == x else x)
    return None


def _division(atom: Expr, function: str) -> tuple[Linear, int] | None:
    """The two sides of an atom that is `function` by a positive constant, if it is short enough to rewrite.

    Each reshape of a transposed tensor uses the index before it several times. Rewriting inside such an index
    gains nothing, and takes time that doubles with each reshape.
    """
    divisor = isinstance(atom, Call) and atom.function == function and as_int(atom.args[1])
    return (linear(atom.children[0]), divisor) if divisor and divisor > 0 and is_short(atom) else None


def is_short(expr: Expr, most: int = _LONGEST_REWRITTEN) -> bool:
    """Whether it is worth looking inside for something to simplify."""
    return _length(expr) <= most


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


def _is_product(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.function == "mul" and expr.dtype is DType.INT64 and is_short(expr)


def _factors(expr: Expr) -> list[Expr]:
    return [factor for side in expr.children for factor in _factors(side)] if _is_product(expr) else [expr]


def _multiply(factors: Iterable[Expr]) -> Expr:
    """Their product, in one order whatever order they come in."""
    return reduce(operator.mul, sorted(factors, key=_sort_key) or [ONE])


def sorted_product(expr: Expr) -> Expr:
    """The expression with its factors in one order, if it is a product. `simplify` leaves them as written."""
    return _multiply(_factors(expr))


def _expand(value: Linear) -> Linear:
    """The same sum with its products multiplied out: `(i + 1) * N` becomes `N * i + N`."""
    return sum((_expand_atom(atom) * k for atom, k in value.terms.items()), Linear({}, value.constant))


@lru_cache(_CACHE)
def _expand_atom(atom: Expr) -> Linear:
    if not _is_product(atom):
        return Linear({atom: 1})
    a, b = (_expand(linear(side)) for side in atom.children)
    if len(a.terms) * len(b.terms) > _MOST_MONOMIALS:
        return Linear({atom: 1})
    monomials = (
        Linear({_multiply(_factors(x) + _factors(y)): m * n})
        for x, m in a.terms.items()
        for y, n in b.terms.items()
    )
    return sum(monomials, a * b.constant + Linear(b.terms) * a.constant)


def _cancel_products(total: Linear) -> Linear:
    """Multiply out, and write `x % n` as `x - x // n * n`, if enough then cancels to shorten the sum."""
    if len(total.terms) < 2 or not any(map(_is_product, total.terms)):
        return total
    expanded, nonzero = _expand(total), nonzero_sizes(*total.terms)
    forms = [total, expanded]
    for atom, k in expanded.terms.items():
        for factor in (factors := _factors(atom)):
            if isinstance(factor, Call) and factor.function == "mod" and _is_nonzero(factor.args[1], nonzero):
                value, divisor = factor.args
                others = _multiply((Counter(factors) - Counter([factor])).elements())
                whole, multiple = (_expand(linear(x * others)) for x in (value, value // divisor * divisor))
                forms.append(expanded + (whole - multiple - Linear({atom: 1})) * k)
    shortest = min(forms, key=lambda form: _length(form.expr()))
    return total if shortest is total else _cancel_products(shortest)


def nonzero_sizes(*exprs: Expr) -> set[Expr]:
    """What cannot be 0 where these have a value: the extents of their indices, and the factors of those."""

    def parts(extent: Expr) -> Iterator[Expr]:
        yield simplify(extent)
        match extent:
            case Call("floordiv", (Call("add", (size, Const(extra))), Const(tile))) if 0 <= extra < tile:
                yield from parts(size)  # a quotient that is rounded up by hand
            case Call("mul" | "floordiv" | "ceildiv", args) if is_short(extent):
                yield from (part for arg in args for part in parts(arg))

    return {part for index in find(IndexVar, *exprs) for part in parts(index.extent)}


def _is_nonzero(size: Expr, nonzero: set[Expr]) -> bool:
    return all(factor in nonzero or bounds(factor)[0] > 0 for factor in _factors(size))


def _divide_by_size(value: Linear, divisor: Linear) -> tuple[Linear, Linear] | None:
    """The quotient and the remainder for a symbolic divisor: `i * N + j` gives `i` and `j` if `j < N`."""
    wanted, quotient, rest = Counter(_factors(divisor.expr())), Linear({}), value
    for atom, k in value.terms.items():
        if (factors := Counter(_factors(atom * k))) >= wanted:
            quotient += linear(_multiply((factors - wanted).elements()))
            rest -= Linear({atom: k})
    for borrowed in (0, 1):  # as in `(M * N - 1) // N`
        remainder = rest + divisor * borrowed
        if _greatest(remainder * -1) <= 0 and _greatest(remainder - divisor) < 0:
            return quotient - Linear({}, borrowed), remainder
    return None


def _greatest(value: Linear) -> float:
    """An upper bound of a sum in which an index may stand beside its own extent: `j - N` is at most -1."""
    rising = Linear({atom: k for atom, k in value.terms.items() if isinstance(atom, IndexVar) and k > 0})
    at_ends = value - rising
    for index in find(IndexVar, *rising.terms):
        at_ends += (linear(index.extent) - Linear({}, 1)) * rising.terms[index]
    return min(value.bounds()[1], at_ends.bounds()[1])


@lru_cache(_CACHE)
def _atom_bounds(atom: Expr) -> Bounds:
    match atom:
        case Var(extent=extent):
            return 0, max(extent - 1, 0)
        case IndexVar(extent=size):
            return 0, max(bounds(size)[1] - 1, 0)
        case Size():
            return atom.least, atom.most
        case _ if atom.dtype.is_integer and atom.dtype is not DType.INT64:
            return atom.dtype.limits  # it wraps, so only its type bounds it
        case Call("cast", (source,)):
            return UNBOUNDED if source.dtype.is_float or source.dtype.itemsize == 8 else source.dtype.limits
        case Call(function, args, DType.INT64) if function in PRIMITIVES:
            low, high = PRIMITIVES[function].bounds(*map(bounds, args))
            # On data these two overflow to a negative number, which no index would do.
            return UNBOUNDED if function in ("abs", "shl") and high >= 2**63 else (low, high)
    return UNBOUNDED


@lru_cache(_CACHE)
def _sort_key(atom: Expr) -> str:
    """Its spelling. Written out, shared parts can double at each level, so a long one ends in a digest."""
    if isinstance(atom, IndexVar | Size):  # by name, among the other variables
        return f"Var(name={atom.name!r})"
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
    difference = linear(expr.args[0] - expr.args[1])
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
    if any(isinstance(atom, IndexVar) for atom in value.terms) and _greatest(value) < 0:
        return TRUE
    for base in sorted({abs(k) for k in value.terms.values()} - {1}, reverse=True):
        quotient, rest = value.divide(base)
        if _quotient_if_fixed(rest, base) == 0:  # the low digits cannot tip it
            return _negative(quotient)
    if len(value.terms) == 1:
        [(atom, k)] = value.terms.items()
        if division := _division(atom, "floordiv"):
            offset = value.constant * division[1] if k > 0 else (value.constant + 1) * division[1] - 1
            return _negative(division[0] * k + Linear({}, offset))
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
