"""What is typed into a field of an op: numbers, sizes and formulas. It is parsed, never executed."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from workbench import Fusion, Tensor
from workbench.fusion.values import Scalar, cast_value, elementwise
from workbench.ir.diagnostics import refusal
from workbench.ir.dtypes import DType
from workbench.ir.ops import Position
from workbench.ir.scalars import Symbol
from workbench.schedule.operators.formulas import FORMULAS

_LONGEST = 2000
_WORDS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan")}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def read_value(fusion: Fusion, written: str, *, rank: int = 0) -> Any:
    """An unknown name is a symbolic size. A formula has `rank` indices, from `i0` on."""
    try:
        if len(written) > _LONGEST:
            raise ValueError("it is too long")
        return _Reader(fusion, rank).value(ast.parse(written.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        example = "x[i0] + 2 * x[i0 + 1]" if rank else "4, or N - 2"
        message = f"Cannot read {written.strip()!r:.80}. Write something like {example}."
        raise refusal("bad-argument", message) from None


def read_values(fusion: Fusion, written: str) -> list[Any]:
    """With commas between, and with or without brackets."""
    value = read_value(fusion, written) if written.strip() else []
    return value if isinstance(value, list) else [value]


class _Reader:
    def __init__(self, fusion: Fusion, rank: int) -> None:
        self._fusion, self._rank = fusion, rank

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value) if value is None or isinstance(value, int | float | str):
                return value
            case ast.Tuple(items) | ast.List(items):
                return [self.value(item) for item in items]
            case ast.Name(name):
                return self._named(name)
            case ast.Subscript(ast.Name("f"), ast.Constant(str(name))):
                return self._fusion[name]
            case ast.Subscript(base, indices):
                tensor = self._fusion[base.id] if isinstance(base, ast.Name) else self.value(base)
                if isinstance(tensor, Tensor):
                    at = self.value(indices)
                    return tensor[tuple(at) if isinstance(at, list) else at]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(left), self._number(right))
            case ast.Call(ast.Name(name), [operand], []) if name in list(DType):
                if isinstance(number := self._number(operand), Scalar):
                    return cast_value(number, name, None)
            case ast.Call(ast.Name(name), operands, []) if name in FORMULAS:
                return elementwise(name, *map(self._number, operands))
        raise ValueError("it is not arithmetic")

    def _number(self, node: ast.expr) -> Any:
        if not isinstance(value := self.value(node), int | float | Scalar):
            raise TypeError("it is not a number")
        return value

    def _named(self, name: str) -> Any:
        state = self._fusion._state
        if (index := re.fullmatch(r"i([0-9])", name)) and int(index[1]) < self._rank:
            return Scalar(None, Position(int(index[1])))
        if name in _WORDS:
            return _WORDS[name]
        scalars = {item.name: item for item in state.inputs if isinstance(item, Symbol)}
        return Scalar(self._fusion, scalars.get(name) or Symbol(name))
