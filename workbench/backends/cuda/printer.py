"""Scalar expressions as numba.cuda source, keeping each type exactly.

`arith.printer.format_expr` writes the operators and their brackets. This adds what numba needs beyond Python:
a cast wherever it would widen a result, and a helper from the prelude wherever its own operator would trap,
lose a NaN or assume that nothing overflows.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import FLOAT_FUNCTIONS, Call, Const, Expr, Symbol, Var, as_int, walk
from workbench.arith.primitives import PRIMITIVES
from workbench.arith.printer import format_expr
from workbench.arith.prover import is_static
from workbench.arith.simplify import bounds
from workbench.backends.cuda.naming import Identifiers
from workbench.backends.cuda.pairs import Packed, PairCell, is_in_local_array
from workbench.backends.cuda.passes import Shuffle, fits_32_bits
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Cell

_ATOM = 9  # binds more tightly than any operator
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_FLOAT_DIVISIONS = {"mod": "remainder_floats", "floordiv": "divide_floats_down"}
_INTEGER_DIVISIONS = {  # the prelude's helpers for signed and for unsigned operands
    "div": ("divide_toward_zero", "divide_unsigned"),
    "floordiv": ("divide_down", "divide_unsigned"),
    "ceildiv": ("divide_up", "divide_unsigned_up"),
    "mod": ("remainder_down", "remainder_unsigned"),
    "fmod": ("remainder_toward_zero", "remainder_unsigned"),
    "gcd": ("gcd", "gcd_unsigned"),
}


def type_name(dtype: DType) -> str:
    """Narrow floats travel as their bits, since numba's arithmetic on them does not compile without a GPU."""
    return (
        f"uint{8 * dtype.itemsize}"
        if dtype.is_narrow_float
        else "boolean"
        if dtype is DType.BOOL
        else dtype.value
    )


def is_variable(buffer: Buffer) -> bool:
    """Whether the buffer is printed as a plain variable, not as an array."""
    return buffer.memory is Memory.LOCAL and buffer.size == 1


def _fits_int32(expr: Expr) -> bool:
    return expr.dtype is DType.INT64 and is_static(expr) and all(abs(end) < 2**31 for end in bounds(expr))


def _cannot_wrap(expr: Expr) -> bool:
    """Whether it is small arithmetic on loop variables, clamped indices and narrow integers."""
    match expr:
        case _ if is_static(expr):
            return True
        case Call("max", (Call("min", (_, Const())), Const())):
            return True
        case Call("cast", (narrow,)):
            return narrow.dtype.is_integer and narrow.dtype.itemsize < 8
        case Call("add" | "sub" | "mul" | "neg", args):
            return all(map(_cannot_wrap, args)) and all(abs(end) < 2**63 for end in bounds(expr))
    return False


def _is_selected(where: Call) -> bool:
    """Whether its sides only convert narrow floats from registers, so that computing both beats a branch."""
    parts = list(walk(*where.args[1:]))
    converts = (x for x in parts if isinstance(x, Packed) or (isinstance(x, Call) and x.function == "cast"))
    is_narrow = any(
        isinstance(x, Packed) or any(y.dtype.is_narrow_float for y in (x, *x.args)) for x in converts
    )
    return where.dtype.is_float and is_narrow and all(map(_is_harmless, parts))


def _is_harmless(expr: Expr) -> bool:
    if isinstance(expr, Cell):
        return is_in_local_array(expr)
    if isinstance(expr, Call) and expr.function in ("cast", "neg", "abs"):
        return expr.args[0].dtype.is_float
    return isinstance(expr, Const | Packed) or is_static(expr)


def _bare(text: str) -> str:
    """Without a pair of brackets around the whole of it."""
    depths = list(accumulate((letter == "(") - (letter == ")") for letter in text))
    return text[1:-1] if text.startswith("(") and all(depths[:-1]) else text


@dataclass(frozen=True, slots=True)
class Printer:
    """Prints expressions in one scope of a kernel, and knows the variables that hold some of them."""

    identifiers: Identifiers
    read_only: Container[Buffer]
    unfused: Container[Expr]  # the sums that the compiler must not fuse with a product
    named: ChainMap[Expr, str] = field(default_factory=ChainMap)

    def nested(self) -> Printer:
        """A printer for an inner scope."""
        return replace(self, named=self.named.new_child())

    def text(self, expr: Expr, above: int = 0) -> str:
        return format_expr(expr, self._format, above)

    def whole(self, expr: Expr) -> str:
        """The text where no operator stands beside it."""
        return _bare(self.text(expr))

    def joined(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.whole, exprs))

    def assign(self, name: str, expr: Expr, narrow: bool = False) -> str:
        """The line that keeps a value in a variable. With `narrow`, it says if an index fits 32 bits."""
        text, self.named[expr] = self.whole(expr), name
        return f"{name} = index({text})" if narrow and fits_32_bits(expr) else f"{name} = {text}"

    def store(self, cells: Sequence[Cell], values: str) -> str:
        if isinstance(cell := cells[0], PairCell):
            return f"store_pair({self.place(cell)}, {values})"
        return f"{self.joined(cells)} = {values}"

    def place(self, cell: Cell) -> str:
        """The array and the index, as two arguments of a helper."""
        return f"{self.identifiers.of(cell.buffer)}, {self.text(cell.index)}"

    def _cell(self, cell: Cell) -> str:
        name, index, at = self.identifiers.of(cell.buffer), cell.index, self.text(cell.index)
        if is_variable(cell.buffer):
            return name
        if isinstance(cell, PairCell):
            return f"load_pair({name}, {at})"
        if cell.buffer in self.read_only:
            return f"ldg({name}, {at})"
        # Unless it is unsigned, numba tests whether a subscript counts from the end.
        is_plain = isinstance(index, Const | Var) or (index in self.named and fits_32_bits(index))
        return f"{name}[{at}]" if is_plain else f"{name}[uint64({at})]"

    def _format(self, expr: Expr) -> str | None:
        if expr in self.named:
            return self.named[expr]
        if isinstance(expr, Const):
            return _constant(expr)
        if isinstance(expr, Cell):
            return self._cell(expr)
        if isinstance(expr, Symbol):
            return self.identifiers.of(expr)
        if isinstance(expr, Packed):
            return f"{expr.helper}({self.joined(expr.args)})"
        if isinstance(expr, Shuffle):
            return _shuffled(self.text(expr.value), expr)
        return self._call(expr) if isinstance(expr, Call) else None

    def _call(self, expr: Call) -> str | None:
        """Returning None leaves it to Python's own operator or built-in function."""
        function, first = expr.function, expr.args[0]
        if function == "cast":
            if isinstance(first, Const) and first.dtype is DType.INT64 and expr.dtype.is_narrow_float:
                return _constant(Const(float(converted(first.value, expr.dtype)), expr.dtype))
            return _converted(self.text(first), first.dtype, expr.dtype)
        if function == "where" and _is_selected(expr):
            return f"select({self.joined(expr.args)})"
        if function == "where":
            return f"({self.text(expr.args[1])} if {self.text(first)} else {self.text(expr.args[2])})"
        is_ordering = function in ("lt", "le") and any(arg.children for arg in expr.args)
        if is_ordering and all(map(_fits_int32, expr.args)):  # a third of the instructions
            sides = {x: f"int32({self.text(x)})" if x.children else self.text(x) for x in expr.args}
            return f"({format_expr(expr, sides.get)})"
        if expr.dtype is DType.BOOL:
            if function == "xor":
                return f"({self.text(first, _ATOM)} != {self.text(expr.args[1], _ATOM)})"
            return f"(not {self.text(first, 3)})" if function == "not" else None
        if expr.dtype is DType.INT64 and function in ("add", "sub", "mul", "neg") and not _cannot_wrap(expr):
            zero = "0, " if function == "neg" else ""
            return f"wrapping_{'sub' if zero else function}({zero}{self.joined(expr.args)})"
        text = f"(-{self.text(first, _ATOM)})" if function == "neg" else None
        if expr.dtype.is_float:
            return text or self._on_floats(expr)
        text = text or self._on_integers(expr)
        if expr.dtype is DType.INT64:
            return text
        text = text or format_expr(expr, lambda part: None if part is expr else self._format(part))
        return f"{expr.dtype}({text})"  # numba widens every integer result

    def _on_floats(self, expr: Call) -> str | None:
        function = expr.function
        if expr in self.unfused:
            return f"{function}_rn({self.joined(expr.args)})"
        if function in _FLOAT_DIVISIONS:
            return f"{expr.dtype}({_FLOAT_DIVISIONS[function]}({self.joined(expr.args)}))"
        if PRIMITIVES[function].infix:
            return None
        is_in_math = function in FLOAT_FUNCTIONS or function in ("pow", "atan2", "fmod")
        helper = {"round": f"rint_{expr.dtype}", "max": "maximum", "min": "minimum"}.get(function)
        return f"{helper or (f'math.{function}' if is_in_math else function)}({self.joined(expr.args)})"

    def _on_integers(self, expr: Call) -> str | None:
        function, first = expr.function, expr.args[0]
        if function == "not":
            return f"(~{self.text(first, _ATOM)})"
        if function in _BITWISE:
            return f"({self.text(first, _ATOM)} {_BITWISE[function]} {self.text(expr.args[1], _ATOM)})"
        if function in ("floordiv", "mod") and (divisor := as_int(expr.args[1]) or 0) > 0:
            # The counter of a `while` loop has 64 bits, and dividing it would take a 64-bit multiplication.
            is_counter = isinstance(first, Var) and first in self.named and fits_32_bits(first)
            if is_counter and divisor.bit_count() > 1:
                return f"(index({self.text(first)}) {'%' if function == 'mod' else '//'} {divisor})"
            return None
        if function in ("shl", "shr"):
            helper = "divide_by_power_of_two" if (function, expr.dtype) == ("shr", DType.UINT64) else function
            wide = (_converted(self.text(arg), arg.dtype, DType.INT64) for arg in expr.args)
            return f"{helper}({', '.join(wide)})"
        helpers = _INTEGER_DIVISIONS.get(function)
        return f"{helpers[expr.dtype.is_unsigned]}({self.joined(expr.args)})" if helpers else None


def _shuffled(text: str, shuffle: Shuffle) -> str:
    """numba shuffles only int32, int64, float32 and float64."""
    dtype = shuffle.dtype
    carrier = dtype if dtype.is_float else DType.INT64 if dtype.itemsize == 8 else DType.INT32
    return _converted(f"shuffle_xor({_converted(text, dtype, carrier)}, {shuffle.mask})", carrier, dtype)


def _constant(constant: Const) -> str:
    value, dtype = constant.value, constant.dtype
    if not dtype.is_float:
        text = "(-9223372036854775807 - 1)" if value == -(2**63) else repr(value)
        return text if dtype in (DType.INT64, DType.BOOL) else f"{dtype}({text})"
    if dtype.is_narrow_float:  # rounded here, so that passing through float32 does not change it
        value = float(converted(value, dtype))
    if dtype.is_narrow_float and str(value) == "0.0":
        return f"{type_name(dtype)}(0)"
    text = repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    return f"to_{dtype}(float32({text}))" if dtype.is_narrow_float else f"{dtype}({text})"


def _converted(text: str, source: DType, target: DType) -> str:
    if source.is_narrow_float:
        text, source = f"from_{source}({text})", DType.FLOAT32
    if target is DType.BOOL:
        return f"(({text}) != 0)"
    if source.is_float and target.is_integer:
        text, source = f"to_{target.after_float}({text})", target.after_float
    if target is DType.BFLOAT16 and source in (DType.INT64, DType.UINT64):
        text = f"to_53_bits({source}({text}))"
    if target.is_narrow_float and (
        source is DType.FLOAT64 or (source.is_integer and target is DType.BFLOAT16)
    ):
        return f"to_{target}(to_odd_float32(float64({text})))"
    if source is not target.arithmetic:
        text = f"{target.arithmetic}({text})"
    return f"to_{target}({text})" if target.is_narrow_float else text
