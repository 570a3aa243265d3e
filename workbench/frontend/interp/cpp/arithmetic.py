"""C++'s operators, on the values that the reader knows."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.cpp.values import Cursor, Data, of_fusion
from workbench.frontend.interp.values import Unknown, first_unknown, not_understood

T = TypeVar("T")

_INTEGER = re.compile(r"([+-]?)(?:(0x[\da-f]+|0b[01]+|[1-9]\d*)|(0[0-7]*))([ulz]*)")
_LONGEST_STRING = 200


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b if b else a * math.copysign(math.inf, b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - b * _divide(operator.index(a), operator.index(b)),
    "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def literal(text: str) -> tuple[int | float, DType]:
    """The value of a number and its type. An integer that is too large for that is left as it is."""
    spelling = text.replace("'", "").lower()
    try:
        if not (found := _INTEGER.fullmatch(spelling)):
            return float(spelling.rstrip("fl")), DType.FLOAT32 if spelling.endswith("f") else DType.FLOAT64
        value = in_range(int(found[1] + (found[2] or found[3]), 0 if found[2] else 8))
        is_unsigned = "u" in found[4] or (not found[4] and spelling.startswith("0") and value >= 2**31)
        dtype = DType(f"{'u' * is_unsigned}int{64 if found[4].strip('u') else 32}")
        return value, dtype if dtype.limits[0] <= value <= dtype.limits[1] else DType.INT32
    except ValueError:
        raise not_understood(
            f"The workbench does not recognize the number {text[:40]}. Write it in decimal."
        ) from None


def in_range(value: T) -> T:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise refusal(Kind.OVERFLOW, "An integer here does not fit in 64 bits. Use a smaller one.")
    return value


def truth(value: Any) -> bool | Unknown:
    if isinstance(value, Data):
        return Unknown("it depends on the data")
    if isinstance(value, Unknown):
        return value
    return bool(value) if isinstance(value, int | float) else value is not None


def unary(symbol: str, value: Any) -> Any:
    if symbol == "!":
        return holds if isinstance(holds := truth(value), Unknown) else not holds
    if isinstance(value, int) or (isinstance(value, float) and symbol in "+-"):
        return -value if symbol == "-" else +value if symbol == "+" else ~int(value)
    return value if isinstance(value, Unknown) else _unknown(symbol, value)


def binary(symbol: str, a: Any, b: Any) -> Any:
    if isinstance(a, int | float) and isinstance(b, int | float) and symbol in _ON_NUMBERS:
        try:
            return in_range(_ON_NUMBERS[symbol](a, b))
        except (ArithmeticError, TypeError, ValueError):
            raise refusal(Kind.BAD_ARITHMETIC, f"{a} {symbol} {b} is undefined in C++.") from None
    if isinstance(a, str) and isinstance(b, str) and symbol == "+":
        return (a + b)[:_LONGEST_STRING]
    if unknown := first_unknown([a, b]):
        return unknown.derived(of_fusion([a, b]))
    if isinstance(a, Cursor):
        return _on_cursor(symbol, a, b)
    if symbol in ("==", "!=") and _comparable(a, b):
        return (a == b) == (symbol == "==")
    return _unknown(symbol, a, b)


def _comparable(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return all(_comparable(x, y) for x, y in zip(a, b, strict=False))
    if isinstance(a, Data | Unknown) or isinstance(b, Data | Unknown):
        return False
    is_number = isinstance(a, int | float) and isinstance(b, int | float)
    return a is None or b is None or is_number or (type(a) is type(b) and (a is b or _has_equality(a)))


def _has_equality(value: Any) -> bool:
    """A library's `==` on two objects may compare anything, unless their class here says what."""
    kind: Any = type(value)
    return kind.__eq__ is not object.__eq__ and getattr(value, "definition", None) is None


def _on_cursor(symbol: str, a: Cursor, b: Any) -> Any:
    if isinstance(b, Cursor):
        return binary(symbol, a.index, b.index)
    if isinstance(b, int) and symbol in "+-":
        return Cursor(a.items, binary(symbol, a.index, b))
    return _unknown(symbol, a, b)


def _unknown(symbol: str, *operands: Any) -> Unknown:
    return Unknown(f"the workbench cannot evaluate {symbol} on these operands", of_fusion(operands))
