"""The table of scalar primitives, which every back end implements.

The rules that hold for all of them are these:

- Arguments have the result's type, except in `cast`, in comparisons and in the condition of `where`.
- Only `cast` and `where` see narrow floats. Only they, comparisons and the bitwise primitives see bools.
- `floordiv` and `mod` round down. `fmod`, and `div` on integers, round toward zero.
- An integer divided by 0 is 0, and so is its remainder. Integers wrap.
- `min` and `max` keep NaN, `round` takes ties to even, and `pow` is for floats.
- `not`, `and`, `or` and `xor` are logical on bools and bitwise on integers.
- `shl` and `shr` are for integers. A count that is negative, or the width or more, shifts every bit out.
- `gcd` is for integers. It is negative only where it is the lowest integer, whose magnitude wraps.
- `philox(seed, subsequence, offset, word)` is one of the four 32-bit words that Philox4x32-10 makes of the
  key `seed` and the counter (`offset`, `subsequence`). All five are int64, and `word` is from 0 to 3.
- A float is cast to an integer type by way of its `after_float`, at whose limits it saturates. NaN gives 0.
- `where` evaluates only the side that it picks, so it can guard a load.

>>> floordiv = PRIMITIVES["floordiv"]
>>> floordiv.fold(-7, 2), floordiv.bounds((0, 100), (8, 8)), floordiv.infix
(-4, (0, 12), ('//', 5))
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Bounds = tuple[float, float]  # the least and the greatest value, each an integer or infinite
UNBOUNDED: Bounds = -math.inf, math.inf
PHILOX_ROUNDS, PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS = 10, (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


@dataclass(frozen=True, slots=True)
class Primitive:
    """What the compiler knows of one primitive.

    `numpy` computes it on arrays. `fold` computes it on Python's integers, and only the primitives that an
    extent may hold have one. `bounds` takes the bounds of integer operands to those of the result, before
    it wraps. `infix` is its operator and that operator's precedence.
    """

    arity: int
    numpy: Callable[..., Any] | None = None
    fold: Callable[..., int] | None = None
    bounds: Callable[..., Bounds] = lambda *operands: UNBOUNDED
    infix: tuple[str, int] | None = None
    is_comparison: bool = False
    is_float_function: bool = False


def hull(bounds: Iterable[Bounds]) -> Bounds:
    """The narrowest bounds that hold all of these. They are reversed, and so empty, if there are none."""
    lows, highs = zip((math.inf, -math.inf), *bounds, strict=True)
    return min(lows), max(highs)


def _floordiv(a: int, b: int) -> int:
    return a // b if b else 0


def _ceildiv(a: int, b: int) -> int:
    return -_floordiv(-a, b)


def _div(a: int, b: int) -> int:
    return _floordiv(a, b) if (a < 0) == (b < 0) else _ceildiv(a, b)


def _mul_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _quotient_bounds(divide: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    """A quotient is extreme at the ends of the operands, or where the divisor is nearest to 0."""

    def quotient(x: float, y: float) -> float:
        if x in UNBOUNDED:
            return x * y if y else 0
        return divide(int(x), int(max(-abs(x) - 1, min(y, abs(x) + 1))))  # larger divisors give the same

    divisors = {*b, *(y for y in (-1, 0, 1) if b[0] <= y <= b[1])}
    corners = [quotient(x, y) for x in a for y in divisors]
    return min(corners), max(corners)


def _mod_bounds(a: Bounds, b: Bounds) -> Bounds:
    low, high = min(b[0] + 1, 0), max(b[1] - 1, 0)
    return low, min(high, a[1]) if a[0] >= 0 else high


def _fmod_bounds(a: Bounds, b: Bounds) -> Bounds:
    most = max(-b[0], b[1], 1) - 1
    return max(min(a[0], 0), -most), min(max(a[1], 0), most)


def _and_bounds(a: Bounds, b: Bounds) -> Bounds:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else UNBOUNDED


def _or_bounds(a: Bounds, b: Bounds) -> Bounds:
    if min(a[0], b[0]) < 0:
        return UNBOUNDED
    most = max(a[1], b[1])
    return 0, most if most == math.inf else min((1 << int(most).bit_length()) - 1, a[1] + b[1])


def _shl_bounds(a: Bounds, b: Bounds) -> Bounds:
    return (0, a[1] * 2 ** b[1]) if a[0] >= 0 and 0 <= b[1] < 64 else UNBOUNDED


def _shr_bounds(a: Bounds, b: Bounds) -> Bounds:
    divisor = 2 ** min(max(b[0], 0), 64)
    return hull([_quotient_bounds(_floordiv, a, (divisor, divisor)), (0, 0)])


def _division(numpy: Callable[..., Any], fold: Callable[[int, int], int], infix: str | None) -> Primitive:
    return Primitive(2, numpy, fold, partial(_quotient_bounds, fold), (infix, 5) if infix else None)


def _comparison(numpy: Callable[..., Any], infix: str, bounds: Callable[..., Bounds]) -> Primitive:
    return Primitive(2, numpy, None, bounds, (infix, 3), is_comparison=True)


_NUMPY_FLOAT_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "floor", "ceil", "trunc", "round"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

PRIMITIVES: Mapping[str, Primitive] = {
    "add": Primitive(2, np.add, operator.add, lambda a, b: (a[0] + b[0], a[1] + b[1]), ("+", 4)),
    "sub": Primitive(2, np.subtract, operator.sub, lambda a, b: (a[0] - b[1], a[1] - b[0]), ("-", 4)),
    "mul": Primitive(2, np.multiply, operator.mul, _mul_bounds, ("*", 5)),
    "neg": Primitive(1, np.negative, operator.neg, lambda a: (-a[1], -a[0])),
    "abs": Primitive(1, np.abs, abs, lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1]))),
    "min": Primitive(2, np.minimum, min, lambda a, b: (min(a[0], b[0]), min(a[1], b[1]))),
    "max": Primitive(2, np.maximum, max, lambda a, b: (max(a[0], b[0]), max(a[1], b[1]))),
    "div": _division(lambda a, b: np.floor_divide(a - np.fmod(a, b), b), _div, "/"),
    "floordiv": _division(np.floor_divide, _floordiv, "//"),
    "ceildiv": _division(lambda a, b: -np.floor_divide(-a, b), _ceildiv, None),
    "mod": Primitive(2, np.mod, lambda a, b: a % b if b else 0, _mod_bounds, ("%", 5)),
    "fmod": Primitive(2, np.fmod, lambda a, b: a - _div(a, b) * b if b else 0, _fmod_bounds),
    "lt": _comparison(np.less, "<", lambda a, b: (int(a[1] < b[0]), int(a[0] < b[1]))),
    "le": _comparison(np.less_equal, "<=", lambda a, b: (int(a[1] <= b[0]), int(a[0] <= b[1]))),
    "eq": _comparison(np.equal, "==", lambda a, b: (0, 1)),
    "ne": _comparison(np.not_equal, "!=", lambda a, b: (0, 1)),
    "not": Primitive(1, np.invert, bounds=lambda a: (-a[1] - 1, -a[0] - 1)),
    "and": Primitive(2, np.bitwise_and, bounds=_and_bounds, infix=("and", 2)),
    "or": Primitive(2, np.bitwise_or, bounds=_or_bounds, infix=("or", 1)),
    "xor": Primitive(2, np.bitwise_xor, bounds=_or_bounds),
    "shl": Primitive(2, bounds=_shl_bounds),
    "shr": Primitive(2, bounds=_shr_bounds),
    "gcd": Primitive(2, np.gcd),
    "philox": Primitive(4, bounds=lambda *operands: (0, 2**32 - 1)),
    "where": Primitive(3, np.where, bounds=lambda condition, a, b: hull([a, b])),
    "cast": Primitive(1, fold=int, bounds=lambda a: a),
    "pow": Primitive(2, np.power),
    "atan2": Primitive(2, np.atan2),
    "erf": Primitive(1, is_float_function=True),
    "erfc": Primitive(1, is_float_function=True),
    **{name: Primitive(1, getattr(np, name), is_float_function=True) for name in _NUMPY_FLOAT_FUNCTIONS},
}
