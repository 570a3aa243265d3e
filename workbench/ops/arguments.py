"""Checks on what users pass to steps, and the Python spelling of it."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from workbench.arith.cse import LONGEST_REPEAT, repeated_parts
from workbench.arith.evaluate import is_extent
from workbench.arith.expr import NARROW, ZERO, Call, Const, Expr, Symbol, as_expr, as_int, call, find
from workbench.arith.printer import format_expr, format_extent
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, as_text, one_of, plural, refusal, shown
from workbench.ir.op import (
    BoundsCheck,
    Load,
    Mapped,
    OutOfBoundsMode,
    Position,
    Reduce,
    Reduced,
    ReduceIndex,
    TensorId,
)
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor

_LARGEST = 2**62
_LONGEST = 100_000  # items of one list


@dataclass(frozen=True, slots=True)
class TensorRef:
    """A tensor among the arguments of a step."""

    id: TensorId


def integer(value: Any, what: str) -> int:
    if isinstance(value, Expr) and (known := as_int(value)) is not None:
        value = known
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise refusal(Kind.BAD_ARGUMENT, f"{what} must be an integer, not {shown(value)}.")
    if abs(number := int(value)) > _LARGEST:
        raise refusal(Kind.BAD_ARGUMENT, f"{what} is too large: {shown(number)}.")
    return number


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, Integral | np.bool_):
        raise refusal(Kind.BAD_ARGUMENT, f"{what} must be True or False, not {shown(value)}.")
    return bool(value)


def _is_listed(values: Any) -> bool:
    """An array with no axes claims to be iterable, and is not."""
    return isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0


def sequence(values: Any, what: str) -> tuple[Any, ...]:
    if isinstance(values, str | bytes) or not _is_listed(values):
        raise refusal(Kind.BAD_ARGUMENT, f"{what} must be a list, not {shown(values)}.")
    if len(listed := tuple(islice(values, _LONGEST + 1))) > _LONGEST:
        raise refusal(
            Kind.TOO_LARGE, f"{what} can have at most {_LONGEST:,} items, and {shown(values)} has more."
        )
    return listed


def integers(values: Any, what: str) -> tuple[int, ...]:
    """A list of integers, or one alone."""
    listed = sequence(values, what) if _is_listed(values) else (values,)
    return tuple(integer(value, f"Each of {what[0].lower()}{what[1:]}") for value in listed)


def extent(value: Any, what: str, least: int | None = 0) -> Expr:
    """An integer, the name of a symbolic size, or an integer expression."""
    if isinstance(value, str):
        return Symbol(checked_name(value))
    if isinstance(value, Expr) and not isinstance(value, Const) and value.dtype.is_integer:
        if not is_extent(value):
            raise refusal(
                Kind.BAD_ARGUMENT,
                f"{what} must be integer arithmetic on sizes, with no float or element in it.",
            )
        return value
    number = integer(value, what)
    if least is not None and number < least:
        raise refusal(Kind.BAD_ARGUMENT, f"{what} must be at least {least}, not {number}.")
    return Const(number)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise refusal(Kind.BAD_NAME, f"A name must be printable text that is not blank, not {shown(name)}.")
    return name


def parse_memory(spelling: Any) -> Memory:
    return Memory(one_of(as_text(spelling).lower(), list(Memory), "memory", Kind.UNKNOWN_MEMORY))


def array_axes(tensor: Tensor, axes: Any, action: str) -> tuple[int, ...]:
    """Distinct axes of the tensor's array, counted from 0."""
    rank, found = len(tensor.visible), []
    for axis in integers(axes, f"The axes to {action}"):
        if not -rank <= axis < rank:
            message = (
                f"Cannot {action} axis {axis} of {tensor.name}: its shape {format_shape(tensor)} has "
                f"{plural(rank, 'axis', 'axes')}, counted from 0."
            )
            raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[tensor.id])
        if axis % rank in found:
            message = f"Cannot {action} axis {axis % rank} of {tensor.name} twice. Name each axis once."
            raise refusal(Kind.REPEATED_AXIS, message, tensors=[tensor.id])
        found.append(axis % rank)
    return tuple(found)


def format_shape(tensor: Tensor) -> str:
    return f"[{', '.join(map(format_extent, tensor.shape))}]"


def is_variable(name: str) -> bool:
    """Whether Python code can hold a value under this name, beside the names that steps use."""
    is_reserved = keyword.iskeyword(name) or name in ("f", "wb", "float") or name.startswith("__")
    return name.isidentifier() and name.isascii() and not is_reserved


def variable(state: State, tensor: TensorId) -> str:
    """How Python code refers to a tensor."""
    name = state[tensor].name
    return name if is_variable(name) else f"f[{name!r}]"


def spell_load(state: State, load: Load, indices: str) -> str:
    if load.policy is OutOfBoundsMode.ERROR:
        return f"{variable(state, load.tensor)}[{indices or '()'}]"
    fill = "" if load.fill is None else f", value={spell(state, load.fill)}"
    return f"{variable(state, load.tensor)}.load([{indices}], {load.policy.value!r}{fill})"


def spell_reduction(reduction: Reduce, term: str, axes: Sequence[str]) -> str:
    widens = reduction.reducer in ("sum", "prod") and not reduction.dtype.is_float
    dtype = f", dtype={reduction.dtype.value!r}" if widens and reduction.dtype != "int64" else ""
    over = axes[0] if len(axes) == 1 else f"[{', '.join(axes)}]"
    return f"wb.{reduction.reducer}({term}, {over}{dtype})"


def reduce_variables(formulas: Sequence[Expr], stem: str = "i") -> dict[ReduceIndex, str]:
    """The variable that holds each reduce axis of some formulas. `stem` is that of their positions."""
    return {index: f"r{stem[1:]}{number}" for number, index in enumerate(find(ReduceIndex, *formulas))}


def spell_parameters(rank: int, formula: Any, size: Callable[[Expr], str], stem: str = "i") -> str:
    """Those of a stage's lambda. Its reduce axes are declared as their defaults."""
    parameters = [f"{stem}{axis}" for axis in range(rank)]
    for index, name in reduce_variables([as_expr(formula)], stem).items():
        is_clipped = isinstance(index.extent, Call) and index.extent == call("max", index.extent.args[0], 0)
        stop = simplify(index.start + (index.extent.children[0] if is_clipped else index.extent))
        span = size(index.extent) if index.start == ZERO else f"({size(index.start)}, {size(stop)})"
        parameters.append(f"{name}=wb.reduce_axis({span}, name={index.name!r})")
    return ", ".join(parameters)


def spell(state: State, value: Any) -> str:
    """An argument of a step, as Python."""

    long = repeated_parts([value], LONGEST_REPEAT) if isinstance(value, Expr) else {}

    def leaf(expr: Expr) -> str | None:
        if expr in long:
            return "..."
        if isinstance(expr, Position | Mapped):
            return f"i{expr.axis}"
        if isinstance(expr, Load):
            indices = ", ".join(format_expr(index, leaf) for index in expr.indices)
            return spell_load(state, expr, indices)
        if isinstance(expr, ReduceIndex):
            return reduce_variables([value])[expr]
        if isinstance(expr, Reduce):
            return spell_reduction(expr, format_expr(expr.term, leaf), [str(leaf(k)) for k in expr.over])
        if isinstance(expr, Call) and expr.function == NARROW:
            return format_expr(expr.args[0], leaf, above=6)
        if isinstance(expr, BoundsCheck):
            return format_expr(expr.value, leaf, above=6)
        return "total" if isinstance(expr, Reduced) else None

    if isinstance(value, TensorRef):
        return variable(state, value.id)
    if isinstance(value, Const | Enum):
        return spell(state, value.value)
    if isinstance(value, Symbol) and value not in state.inputs:
        return repr(value.name)
    if isinstance(value, Expr):
        return format_expr(value, leaf)
    if isinstance(value, tuple):
        return f"[{', '.join(spell(state, item) for item in value)}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def tensor_list(state: State, tensors: Iterable[TensorId] | None) -> str | None:
    return None if tensors is None else _Code(f"[{', '.join(variable(state, id_) for id_ in tensors)}]")


def options(**values_and_defaults: tuple[object, object]) -> list[str]:
    """`name=value` for each that differs from its default."""
    return [f"{name}={value!r}" for name, (value, default) in values_and_defaults.items() if value != default]


def assignment(after: State, call: str) -> str:
    """A call, with its results bound to their names where those are identifiers."""
    targets = [variable(after, tensor) for tensor in after.results]
    return f"{', '.join(targets)} = {call}" if all(map(str.isidentifier, targets)) else call
