"""Scalar expressions as Python that builds exactly the same expression."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, NamedTuple

from workbench.arith.expr import Call, Const, Expr, Symbol, as_expr, cast, walk
from workbench.arith.printer import LONGEST_REPEAT, repeated_parts
from workbench.diagnostics import Error
from workbench.export.fields import fields_of
from workbench.ir.op import Load, Position, Reduce, ReduceIndex, TensorId
from workbench.ir.python_syntax import format_load, format_reduction, variable
from workbench.ir.state import State
from workbench.ops.formulas import FORMULAS, on_scalars

# The op of the Python API that comes down to a primitive, where their names differ.
OPS_OF_PRIMITIVES = {
    "ceildiv": "ceil_div",
    "mod": "remainder",
    "min": "minimum",
    "max": "maximum",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
}
_INFIX = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "floordiv": ("//", 2), "remainder": ("%", 2)}
_INFIX |= {"truediv": ("/", 2)}
_ATOM = 3


class Code(NamedTuple):
    text: str
    value: Expr  # what the text comes to
    is_handle: bool  # as opposed to a plain number or a bare expression
    precedence: int = _ATOM

    @property
    def is_bound(self) -> bool:
        """Whether it belongs to a fusion, which a formula of indices alone does not."""
        return self.is_handle and any(isinstance(part, Load | Symbol) for part in walk(self.value))


def literal(value: Any) -> str:
    """Any data that a step holds, as Python that needs only `wb`."""
    kind = type(value)
    path = f"wb{kind.__module__.removeprefix('workbench')}.{kind.__name__}"
    if isinstance(value, Enum):
        return f"{path}.{value.name}"
    if is_dataclass(value):
        return f"{path}({', '.join(map(literal, fields_of(value).values()))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def size_sources(state: State) -> dict[Expr, tuple[TensorId, int]]:
    """For each symbolic size, the first tensor that has it, and along which axis."""
    sources: dict[Expr, tuple[TensorId, int]] = {}
    for tensor in state:
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, Const):
                sources.setdefault(size, (tensor.id, axis))
    return sources


class Speller:
    """`scalars` and `reducing` hold the variables of scalar inputs and of reduce axes.

    `index` is the stem of a stage's indices.
    """

    def __init__(
        self, state: State, scalars: Mapping[Symbol, str], index: str, reducing: Mapping[ReduceIndex, str]
    ) -> None:
        self._state, self._scalars, self._index, self._reducing = state, scalars, index, reducing
        self._sources: dict[Expr, tuple[TensorId, int]] | None = None
        self._named: dict[Expr, Code] = {}

    def formula(self, expr: Expr) -> str:
        """The body of a stage's lambda, in which each long part that is used again gets a variable."""
        bindings = []
        for number, part in enumerate(repeated_parts([expr], LONGEST_REPEAT)):
            code, name = self(part), f"v{self._index[1:]}{number}"
            bindings.append(f"{name} := {code.text}")
            self._named[part] = Code(name, part, code.is_handle)
        return f"({', '.join(bindings)}, {self(expr).text})[-1]" if bindings else self(expr).text

    def __call__(self, expr: Expr) -> Code:
        return self._named.get(expr) or self._handle(expr) or self._built(expr) or _bare(expr)

    def _handle(self, expr: Expr) -> Code | None:
        if isinstance(expr, Const):
            return None
        if isinstance(expr, Position):
            return Code(f"{self._index}{expr.axis}", expr, True)
        if isinstance(expr, Load):
            indices = ", ".join(self(index).text for index in expr.indices)
            return Code(format_load(self._state, expr, indices), expr, True)
        if isinstance(expr, ReduceIndex):
            return Code(self._reducing[expr], expr, True)
        if isinstance(expr, Reduce):
            axes = [self._reducing[index] for index in expr.over]
            return Code(format_reduction(expr, self(expr.term).text, axes), expr, True)
        if isinstance(expr, Symbol) and expr in self._scalars:
            return Code(self._scalars[expr], expr, True)
        if self._sources is None:
            self._sources = size_sources(self._state)
        if source := self._sources.get(expr):
            return Code(f"{variable(self._state, source[0])}.shape[{source[1]}]", expr, True)
        return None

    def _built(self, expr: Expr) -> Code | None:
        if not isinstance(expr, Call):
            return None
        exact = [self(arg) for arg in expr.args]
        if not any(code.is_handle for code in exact):
            return None
        if expr.function == "narrow":  # the op around it converts the scalar again
            return exact[0]
        if expr.function == "cast":
            is_same = cast(exact[0].value, expr.dtype) == expr
            return Code(f"wb.cast({exact[0].text}, {expr.dtype.value!r})", expr, True) if is_same else None
        name = OPS_OF_PRIMITIVES.get(expr.function, expr.function)
        name = "truediv" if name == "div" and expr.dtype.is_float else name
        # A plain number mostly takes the type of what is beside it.
        plain = [_bare(as_expr(c.value.value)) if isinstance(c.value, Const) else c for c in exact]
        for operands in (plain, exact):
            with suppress(Error):
                if name in FORMULAS and on_scalars(name, [code.value for code in operands]) == expr:
                    return _call(name, operands, expr)
        return None


def _is_number(expr: Expr) -> bool:
    return isinstance(expr, Const) and as_expr(expr.value) == expr


def _bare(expr: Expr) -> Code:
    return Code(literal(expr.value if isinstance(expr, Const) and _is_number(expr) else expr), expr, False)


def _call(name: str, operands: list[Code], value: Expr) -> Code:
    if name not in _INFIX or not all(code.is_handle or _is_number(code.value) for code in operands):
        return Code(f"wb.{name}({', '.join(code.text for code in operands)})", value, True)
    sign, precedence = _INFIX[name]
    left, right = (
        f"({code.text})" if code.precedence < precedence + side else code.text
        for side, code in enumerate(operands)
    )
    return Code(f"{left} {sign} {right}", value, True, precedence)
