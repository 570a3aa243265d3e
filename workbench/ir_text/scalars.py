"""Sizes and scalars as nvFuser prints them: in brackets in an extent, and by name as an operand."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from workbench.arith.dtypes import FLOAT8, DType
from workbench.arith.evaluate import evaluate, is_extent
from workbench.arith.expr import NARROW, Call, Const, Expr, Symbol, find
from workbench.ir.state import State
from workbench.ir_text import spellings
from workbench.ir_text.op_table import ROWS
from workbench.ops.formulas import op_of_primitive

_LETTERS = {dtype: letter for letter, dtype in spellings.SCALAR_TYPES.items()}
_DIGITS = {DType.FLOAT64: 17, DType.FLOAT32: 9, DType.FLOAT16: 5, DType.BFLOAT16: 4} | dict.fromkeys(
    FLOAT8, 3
)


class Scalars:
    """Names the scalars of one text. A size that is not named as nvFuser would gets the next free number.

    >>> f = wb.Fusion()
    >>> y = f.input("x", ("N", "i0")).merge(0).split(0, 4)
    >>> Scalars(f._state).size(y._ir.axes[y._ir.loop[0]].extent)
    '( ceilDiv(( i1 * i0 ), 4) )'
    """

    def __init__(self, state: State) -> None:
        sizes = (axis.size for tensor in state for axis in tensor.axes.values())
        formulas = (formula for tensor in state if tensor.op for formula in tensor.op.expressions)
        symbols = find(Symbol, *(x for x in state.inputs if isinstance(x, Symbol)), *sizes, *formulas)
        self.names = {symbol: name for symbol in symbols if (name := _kept_name(symbol))}
        taken = {int(name[1:]) for name in self.names.values() if name[1:].isdecimal()}
        self._numbers = (number for number in count() if number not in taken)
        self.names |= {symbol: self._fresh(symbol.dtype) for symbol in symbols if symbol not in self.names}
        self._sizes: dict[Expr, str] = {}
        self._defined: dict[Expr, str] = {}
        self._statements: list[str] = []

    def size(self, size: Expr) -> str:
        """An extent. No part of one is negative, so its divisions may round either way."""
        if size not in self._sizes:
            match size:
                case Call("ceildiv" | "mul", (rest, Const(1))) | Call("mul", (Const(1), rest)):
                    self._sizes[size] = self.size(rest)
                case Call("floordiv", (whole, divisor)):
                    self._sizes[size] = f"( {self.size(whole)} / {self.size(divisor)} )"
                case _:
                    self._sizes[size] = self._whole(size, [self.size(part) for part in size.children])
        return self._sizes[size]

    def inline(self, value: Expr, spell: Callable[[Expr], str | None]) -> str:
        """A formula on one line. `spell` gives the text of all that is no scalar."""
        return spell(value) or self._whole(value, [self.inline(part, spell) for part in value.children])

    def operand(self, value: Expr) -> str:
        """A constant or a name. The statements that compute it wait for `take_statements`."""
        if not isinstance(value, Call):
            return self._leaf(value)
        if value.dtype is DType.INT64 and is_extent(value) and (number := evaluate(value, {})) is not None:
            return str(number)
        if value not in self._defined:
            text = _applied(value, [self.operand(part) for part in value.args])
            self._defined[value] = self._fresh(value.dtype)
            self._statements.append(f"{self._defined[value]} = {text};\n")
        return self._defined[value]

    def take_statements(self) -> str:
        text, self._statements = "".join(self._statements), []
        return text

    def start_kernel(self) -> None:
        """Each kernel computes its own scalars."""
        self._defined.clear()

    def _whole(self, value: Expr, parts: Sequence[str]) -> str:
        return f"( {_applied(value, parts)} )" if isinstance(value, Call) else self._leaf(value)

    def _leaf(self, value: Expr) -> str:
        if isinstance(value, Const):
            return constant(value)
        assert isinstance(value, Symbol), value
        if value not in self.names:
            self.names[value] = _kept_name(value) or self._fresh(value.dtype)
        return self.names[value]

    def _fresh(self, dtype: DType) -> str:
        return f"{_letter(dtype)}{next(self._numbers)}"


def constant(value: Const) -> str:
    """A float has its type, and enough digits to be read back as the same number.

    >>> constant(Const(0.1, DType.FLOAT32)), constant(Const(7)), constant(Const(True, DType.BOOL))
    ('float(0.100000001)', '7', 'true')
    """
    if not value.dtype.is_float:
        return str(value.value).lower()
    with np.errstate(over="ignore"):
        stored = float(value.dtype.numpy.type(value.value))
    digits = "nan" if math.isnan(stored) else f"{stored:.{_DIGITS[value.dtype]}g}"
    return f"{spellings.TYPE_NAMES[value.dtype]}({'-0.0' if digits == '-0' else digits})"


def spelled_op(op: str, result: DType, operands: Sequence[str], line_break: str = "") -> str:
    """A pointwise op on operands that are already text. On tensors, nvFuser gives each operand a line."""
    if (sign := op in ROWS and ROWS[op].sign) and not (op == "fmod" and (result.is_float or line_break)):
        return f"{line_break} {sign} ".join(operands) if operands[1:] else f"{sign}{operands[0]}"
    return f"{spellings.function_name(op, result)}({f'{line_break}, '.join(operands)})"


def _applied(value: Call, operands: Sequence[str]) -> str:
    if value.function in ("cast", NARROW):
        if value.args[0].dtype.is_narrow_float and value.dtype.is_integer and value.dtype.itemsize < 4:
            return f"{spellings.TYPE_NAMES[value.dtype]}({operands[0]})"  # nvFuser's name does not tell which
        return f"{spellings.cast_name(value.args[0].dtype, value.dtype)}({operands[0]})"
    is_logical = value.dtype is DType.BOOL and value.function in ("and", "or", "not")
    op = f"logical_{value.function}" if is_logical else op_of_primitive(value.function)
    return spelled_op(op, value.dtype, operands)


def _letter(dtype: DType) -> str:
    return _LETTERS.get(dtype, "f" if dtype.is_float else "i")


def _kept_name(symbol: Symbol) -> str | None:
    if launch := re.fullmatch(r"(block|grid)Dim_([xyz])(?:_\d+)?", symbol.name):
        return f"{launch[1]}Dim.{launch[2]}"
    is_kept = re.fullmatch(rf"{_letter(symbol.dtype)}(0|[1-9][0-9]{{0,8}})", symbol.name)
    return symbol.name if is_kept else None
