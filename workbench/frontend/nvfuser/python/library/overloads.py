"""Calls the library for a script, and converts a script's values to what an entry's annotations ask for."""

from __future__ import annotations

import types
import typing
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, as_int, const
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.frontend.interp.binder import Library, Mismatch, convert_union
from workbench.frontend.interp.python.values import contents
from workbench.frontend.interp.values import (
    Unknown,
    blocked,
    check_length,
    not_understood,
    out_of_scope,
    too_large,
    unknown_call,
)
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.values import Array
from workbench.frontend.nvfuser.table_entries import as_argument
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.op_table import pointwise_names, unsupported
from workbench.ir_text.rows import Size
from workbench.ops.formulas import FORMULAS

# The names that an argument has had, in one generation or another.
_SYNONYMS = (
    ("arg", "arg1", "input", "tensor", "reference_tv", "output"),
    ("dims", "axes", "dim", "axis", "axis_o"),
    ("fill_value", "arg"),
    ("keepdim", "keep_dim"),
    ("shape", "output_shape", "new_shape", "symbolic_sizes", "size"),
    ("contiguity", "contiguous"),
)


def call(c: Building, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    if c.unread:
        raise c.unread
    if name not in LIBRARY:
        raise unknown_call(name, lacked(name))
    try:
        made = LIBRARY.resolve(c, name, arguments, options)
    except Mismatch:
        raise _misfit(name, arguments, options) from None
    return c.transcript.record(c, name, *made) if c.transcript else made.result


def lacked(name: str) -> str | None:
    return unsupported(name.rpartition(".")[2], "python")


def _misfit(name: str, arguments: list[Any], options: dict[str, Any]) -> Error:
    for item in contents([arguments, options]):
        if isinstance(item := item.dtype if isinstance(item, Array) else item, Unknown):
            if item.name and "." in item.name and (feature := lacked(item.name)):
                return unknown_call(item.name, feature)
            item = as_argument(item, LIBRARY.accepted(name, arguments, options, item))
            return blocked(f"Cannot evaluate an argument of {name}", item)
        if isinstance(item, complex):
            return out_of_scope(f"complex numbers ({item})")
    return not_understood(f"These arguments do not match {name}, which takes {_forms(name)}.")


def _forms(name: str) -> str:
    """The pointwise ops share one signature, which does not show how many operands each of them has."""
    formula = pointwise_names("python").get(name.removeprefix("ops."))
    if formula is None or len(LIBRARY.overloads[name]) > 1:
        return LIBRARY.forms(name)
    return f"{plural(FORMULAS[formula].arity, 'tensor or scalar', 'tensors or scalars')}, with no keywords"


def convert(c: Building, value: Any, kind: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return convert_union(convert, c, value, parts)
    if origin is list and isinstance(value, list | tuple | range):
        c.spend(check_length(len(value[: LIMITS.container_items + 1])))
        if parts[0] is not TensorRef:
            few(len(value))
        return [convert(c, item, parts[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {convert(c, key, parts[0]): convert(c, item, parts[1]) for key, item in value.items()}
    if origin is None:
        return _single(c, value, kind)
    raise Mismatch


LIBRARY = Library(convert, _SYNONYMS)
entry = LIBRARY.entry


def _single(c: Building, value: Any, kind: Any) -> Any:
    if c.transcript and kind is not Any:
        value = c.transcript.original(value)
    value = c.resolved(value, kind)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise refusal(Kind.BAD_ARGUMENT, f"{value} does not fit in 64 bits. Write it as a float.")
    if kind is Size:
        if isinstance(value, Unknown) and (value.name or "").isidentifier():
            return c.open_size(value.name or "")
        size = c.settled(_single(c, value, Expr))
        if size.dtype.is_integer and not isinstance(value, float):
            return size
    elif kind is DType and isinstance(value, Unknown) and (value.name or "").isidentifier():
        c.assume(f"The text does not define {value.name}, so it is assumed to be DataType.Float.")
        return DType.FLOAT32
    elif kind is Expr and isinstance(value, int | float):
        return const(value)
    elif kind is int and isinstance(value, Const) and as_int(value) is not None:
        return value.value
    elif kind is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    elif kind is Any or (isinstance(value, kind)):
        return int(value) if kind is int else value
    raise Mismatch


def few(count: int) -> int:
    """A number of axes, or of the parts of one op."""
    if not 0 <= count <= LIMITS.array_axes:
        raise too_large(f"A call takes 0 to {LIMITS.array_axes} axes or parts here, not {count}.")
    return count
