"""Scalar formulas as Python over a compiler's expressions.

Our indices are 64-bit, and those of Halide and TVM are 32-bit. An index formula is written in 32 bits where
it has no wider operand, so that the compiler's bounds inference sees it as its author would write it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import (
    COMPARISONS,
    Call,
    Const,
    Expr,
    Symbol,
    Var,
    all_of,
    as_int,
    call,
    cast,
    const,
    walk,
)
from workbench.arith.simplify import bounds
from workbench.diagnostics import Error
from workbench.export.staged.pipeline import Pipeline
from workbench.ir.op import Current, Load

COMPARED, EITHER, DIFFERENT, BOTH, SHIFTED, SUM, PRODUCT, UNARY, ATOM = range(9)  # Python's precedences
_INDEX_FUNCTIONS = {"add", "sub", "mul", "neg", "min", "max", "floordiv", "mod", "ceildiv", "where"}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_LONGEST_FORMULA = 100_000  # characters


class Code(NamedTuple):
    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class Formulas(ABC):
    """Writes the formulas of one stage, which `step` defined.

    `is_narrow` says that an int64 is written as an int32. `is_guarded` says that a `where` may skip it.
    """

    INFIX: ClassVar[Mapping[str, tuple[str, int]]] = {
        **{"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)},
        **{"floordiv": ("//", PRODUCT), "mod": ("%", PRODUCT), "lt": ("<", COMPARED), "le": ("<=", COMPARED)},
        **{"or": ("|", EITHER), "xor": ("^", DIFFERENT), "and": ("&", BOTH)},
        **{"shl": ("<<", SHIFTED), "shr": (">>", SHIFTED)},
    }
    FUNCTIONS: ClassVar[Mapping[str, str]]

    def __init__(self, pipeline: Pipeline, step: int, variables: Mapping[str, str]) -> None:
        self.pipeline, self.step, self.variables = pipeline, step, variables

    def text(self, expr: Expr) -> str:
        return self.code(expr, False, False).text

    def code(self, expr: Expr, is_narrow: bool, is_guarded: bool) -> Code:
        dtype = DType.INT32 if is_narrow else expr.dtype
        match expr:
            case Const():
                return self.constant(Const(expr.value, dtype))
            case Var():
                name = Code(self.variables.get(expr.name, expr.name))
                return name if is_narrow else self.cast(name, dtype)
            case Symbol():
                return Code(self.pipeline.scalars[expr])
            case Load() | Current():
                return self.load(expr, is_guarded)
        assert isinstance(expr, Call)
        code = self._call(expr, is_narrow, is_guarded)
        if len(code.text) > _LONGEST_FORMULA:
            raise self.lacking(f"its formula has over {_LONGEST_FORMULA:,} characters when written out")
        return code

    def index(self, index: Expr, is_guarded: bool) -> Code:
        is_narrow = has_narrow_operands(index)
        return self.code(index, is_narrow, is_guarded)

    def lacking(self, reason: str) -> Error:
        return self.pipeline.origins.lacking(self.step, reason)

    @abstractmethod
    def constant(self, value: Const) -> Code: ...

    @abstractmethod
    def cast(self, value: Code, dtype: DType) -> Code: ...

    @abstractmethod
    def load(self, load: Load | Current, is_guarded: bool) -> Code: ...

    @abstractmethod
    def literal(self, value: Const) -> str | None:
        """A plain Python number, if the compiler gives it this type beside an operand of this type."""

    @abstractmethod
    def special(self, expr: Call, operands: list[Code]) -> Code | None:
        """A primitive that is neither in `INFIX` nor in `FUNCTIONS`, or means something else there."""

    def expanded(self, expr: Call) -> Expr | None:
        """A primitive that the compiler lacks, or that differs there at some operands, in simpler ones."""
        a, b, dtype = expr.args[0], expr.args[-1], expr.dtype
        match expr.function:
            case "cast" if dtype is DType.BOOL:
                return call("ne", a, 0)
            case "neg" if dtype.is_unsigned:
                return 0 - a
            case "ceildiv" if dtype.is_unsigned:
                return a // b + cast(call("ne", a % b, 0), dtype)
            case "ceildiv":
                return -((-a) // b)
            case "floordiv" if dtype.is_float:
                return call("floor", a / b)
            case "mod" if dtype.is_float:
                return a - b * call("floor", a / b)
            case "fmod" if dtype.is_float:
                return a - b * call("trunc", a / b)
        return None

    def _call(self, expr: Call, is_narrow: bool, is_guarded: bool) -> Code:
        if simpler := self.expanded(expr):
            return self.code(simpler, is_narrow, is_guarded)
        first = expr.args[0]
        if expr.function == "cast":
            dtype, is_small = DType.INT32 if is_narrow else expr.dtype, fits_32_bits(first)
            value = self.code(first, is_small, is_guarded)
            return value if dtype is (DType.INT32 if is_small else first.dtype) else self.cast(value, dtype)
        if expr.function == "where":
            sides = [self.code(side, is_narrow, True) for side in expr.args[1:]]
            return _called(self.FUNCTIONS["where"], self.code(first, False, is_guarded), *sides)
        if expr.function in COMPARISONS:
            is_narrow = all(map(fits_32_bits, expr.args))
        operands = [self.code(arg, is_narrow, is_guarded) for arg in expr.args]
        if expr.function in ("div", "floordiv", "mod", "fmod") and expr.dtype.is_integer:
            return self._divided(expr, operands, is_narrow)
        if expr.function in ("shl", "shr"):
            return self._shifted(expr, operands, is_guarded)
        return self._applied(expr, operands, is_narrow)

    def _applied(self, expr: Call, operands: list[Code], is_narrow: bool) -> Code:
        if code := self.special(expr, operands):
            return code
        if expr.function == "neg":
            return Code(f"-{operands[0].within(ATOM)}", UNARY)
        if expr.function in self.FUNCTIONS:
            return _called(self.FUNCTIONS[expr.function], *operands)
        if expr.function == "philox":
            raise self.lacking("it has no Philox generator, so it would not draw the same random numbers")
        if expr.function not in self.INFIX:
            raise self.lacking(f"it has no function {expr.function}")
        constants = [at for at, arg in enumerate(expr.args) if isinstance(arg, Const)]
        for at in constants[-1:]:  # of two, one keeps its type, or Python would compute with them
            value = expr.args[at]
            assert isinstance(value, Const)
            if plain := self.literal(Const(value.value, DType.INT32) if is_narrow else value):
                operands[at] = Code(plain, UNARY)
        if len(constants) == 2 and operands[0].text.lstrip("-")[:1].isdigit():
            operands[0] = self.cast(operands[0], DType.INT32 if is_narrow else expr.args[0].dtype)
        symbol, precedence = self.INFIX[expr.function]
        left = operands[0].within(precedence + (precedence == COMPARED))
        return Code(f"{left} {symbol} {operands[1].within(precedence + 1)}", precedence)

    def _divided(self, expr: Call, operands: list[Code], is_narrow: bool) -> Code:
        """An integer divided by 0 is 0 here, where the processor would trap."""
        divisor = expr.args[1]
        if as_int(divisor) or bounds(divisor)[0] > 0:
            return self._applied(expr, operands, is_narrow)
        zero, one = (self.code(const(number, expr.dtype), is_narrow, False) for number in (0, 1))
        is_zero = self._applied(
            Call("eq", (divisor, const(0, expr.dtype)), DType.BOOL), [operands[1], zero], is_narrow
        )
        safe = _called(self.FUNCTIONS["where"], is_zero, one, operands[1])
        return _called(
            self.FUNCTIONS["where"], is_zero, zero, self._applied(expr, [operands[0], safe], is_narrow)
        )

    def _shifted(self, expr: Call, operands: list[Code], is_guarded: bool) -> Code:
        """A count that is negative, or the width or more, shifts every bit out here."""
        (value, count), width = expr.args, 8 * expr.dtype.itemsize
        shifted, (least, most) = self._applied(expr, operands, False), bounds(count)
        if least >= 0 and most < width:
            return shifted
        has_sign = expr.function == "shr" and not expr.dtype.is_unsigned
        emptied = call("shr", value, width - 1) if has_sign else const(0, expr.dtype)
        is_within = self.code(all_of([count >= 0, count < width]), False, is_guarded)
        return _called(self.FUNCTIONS["where"], is_within, shifted, self.code(emptied, False, is_guarded))


def _called(function: str, *operands: Code) -> Code:
    return Code(f"{function}({', '.join(operand.text for operand in operands)})")


def number(value: Const) -> str:
    """The shortest Python that gives the constant once it is rounded to its type.

    >>> number(Const(float(np.float32(0.1)), DType.FLOAT32)), number(Const(-math.inf, DType.FLOAT32))
    ('0.1', 'float("-inf")')
    """
    if not value.dtype.is_float:
        return repr(value.value)
    with np.errstate(over="ignore"):
        rounded = value.value if value.dtype is DType.FLOAT64 else float(str(np.float32(value.value)))
    if value.dtype is not DType.FLOAT64 and _LARGEST_FLOAT32 < abs(rounded) < math.inf:
        rounded = math.copysign(_LARGEST_FLOAT32, rounded)  # its short form is larger, which TVM refuses
    return repr(rounded) if math.isfinite(rounded) else f'float("{rounded}")'


def has_narrow_operands(index: Expr) -> bool:
    """Whether an int64 is made by index arithmetic from positions, small constants and narrower integers."""

    @cache
    def is_narrow(part: Expr) -> bool:
        if isinstance(part, Const):
            return DType.INT32.limits[0] <= part.value <= DType.INT32.limits[1]
        if not isinstance(part, Call):
            return isinstance(part, Var)
        if part.function == "cast":
            source = part.args[0].dtype
            return source is DType.INT32 or (not source.is_float and source.itemsize < 4)
        operands = part.args[1:] if part.function == "where" else part.args
        return part.function in _INDEX_FUNCTIONS and all(map(is_narrow, operands))

    return index.dtype is DType.INT64 and is_narrow(index)


def fits_32_bits(expr: Expr) -> bool:
    """Whether an int64 has the same value when it is computed in 32 bits."""
    parts = (part for part in walk(expr) if part.dtype is DType.INT64)
    return has_narrow_operands(expr) and all(is_within(part, *DType.INT32.limits) for part in parts)


def is_within(expr: Expr, low: int, high: int) -> bool:
    least, most = bounds(cast(expr, DType.INT64))
    return low <= least and most <= high
