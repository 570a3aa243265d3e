"""Finds the entry that fits a call. An entry's annotations say what each argument may be."""

from __future__ import annotations

import inspect
import types
import typing
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, as_int, const
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.python.values import contents
from workbench.frontend.interp.values import LONGEST, Unknown, check_length, not_understood, out_of_scope
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.values import Array
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.op_table import unsupported
from workbench.ir_text.rows import Size

F = TypeVar("F", bound=Callable[..., Any])

Operand = TensorRef | Expr

MOST_ITEMS = 64
LIBRARY: defaultdict[str, list[Callable[..., Any]]] = defaultdict(list)

# The names that an argument has had, in one generation or another.
_SYNONYMS = (
    ("arg", "arg1", "input", "tensor", "reference_tv", "output"),
    ("dims", "axes", "dim", "axis", "axis_o"),
    ("keepdim", "keep_dim"),
    ("shape", "output_shape", "new_shape", "symbolic_sizes", "size"),
    ("contiguity", "contiguous"),
)


class Mismatch(Exception):
    """An argument does not fit. An entry may raise it too, before it has taken a step."""


def entry(*names: str) -> Callable[[F], F]:
    """List a function under these names. One with a keyword-only `name` is told the last part of its own."""

    def listed(function: F) -> F:
        for name in names:
            LIBRARY[name].append(function)
        return function

    return listed


def call(c: Building, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    if name not in LIBRARY:
        raise not_modelled(name) or not_understood(
            f"The reader does not know {name}. Write out what it does."
        )
    for function in LIBRARY[name]:
        signature, hints = _described(function)
        named = {_parameter(signature, key): value for key, value in options.items()}
        told = {"name": name.rpartition(".")[2]} if "name" in hints else {}
        try:
            bound = _bound(signature, c, arguments, named | told)
            given = dict(list(bound.arguments.items())[1:])
            for key, value in given.items():
                is_rest = signature.parameters[key].kind is inspect.Parameter.VAR_POSITIONAL
                kind = hints[key]
                bound.arguments[key] = (
                    tuple(convert(c, item, kind) for item in value) if is_rest else convert(c, value, kind)
                )
            result = function(*bound.args, **bound.kwargs)
        except Mismatch:
            continue
        if c.transcript is None:
            return result
        bound.apply_defaults()
        read = {key: value for key, value in list(bound.arguments.items())[1:] if key != "name"}
        return c.transcript.record(c, name, given, read, result)
    raise _misfit(name, [arguments, options])


def not_modelled(name: str) -> Error | None:
    feature = unsupported(name.rpartition(".")[2], "python")
    return out_of_scope(f"{feature} ({name})") if feature else None


def _misfit(name: str, given: list[Any]) -> Error:
    for item in contents(given):
        if isinstance(item := item.dtype if isinstance(item, Array) else item, Unknown):
            lacking = not_modelled(item.name or "") if "." in (item.name or "") else None
            return lacking or not_understood(
                f"Cannot work out an argument of {name}: {item.why}.", item.wanted
            )
        if isinstance(item, complex):
            return out_of_scope(f"complex numbers ({item})")
    forms = [[key for key in list(_described(f)[0].parameters)[1:] if key != "name"] for f in LIBRARY[name]]
    wanted = " or ".join(f"({', '.join(form)})" for form in forms)
    return not_understood(f"These arguments do not fit {name}, which takes {wanted}.")


@cache
def _described(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(function), typing.get_type_hints(function)


def _parameter(signature: inspect.Signature, key: str) -> str:
    spellings = (key, *(other for group in _SYNONYMS if key in group for other in group))
    return next((spelling for spelling in spellings if spelling in signature.parameters), key)


def _bound(
    signature: inspect.Signature, c: Building, arguments: list[Any], options: dict[str, Any]
) -> inspect.BoundArguments:
    try:
        return signature.bind(c, *arguments, **options)
    except TypeError:
        raise Mismatch from None


def convert(c: Building, value: Any, kind: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for part in parts[:-1]:
            try:
                return convert(c, value, part)
            except Mismatch:
                continue
        return convert(c, value, parts[-1])
    if origin is list and isinstance(value, list | tuple | range):
        c.spend(check_length(len(value[: LONGEST + 1])))
        if parts[0] is not TensorRef:
            few(len(value))
        return [convert(c, item, parts[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {convert(c, key, parts[0]): convert(c, item, parts[1]) for key, item in value.items()}
    if origin is None:
        return _single(c, value, kind)
    raise Mismatch


def _single(c: Building, value: Any, kind: Any) -> Any:
    if c.transcript and kind is not Any:
        value = c.transcript.original(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise refusal(Kind.BAD_ARGUMENT, f"{value} does not fit in 64 bits. Write it as a float.")
    if kind is Size:
        if isinstance(value, Unknown) and (value.name or "").isidentifier():
            return c.open_size(value.name or "")
        size = c.settled(_single(c, value, Expr))
        if size.dtype.is_integer and not isinstance(value, float):
            return size
    elif kind is DType and isinstance(value, Unknown) and (value.name or "").isidentifier():
        c.assume(f"The text does not define {value.name}, so it is taken as DataType.Float.")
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
    if not 0 <= count <= MOST_ITEMS:
        raise refusal(Kind.TOO_LARGE, f"A call takes 0 to {MOST_ITEMS} axes or parts here, not {count}.")
    return count
