"""Steps as JSON values, and back. Reading builds only known classes, and checks each field's type."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any

from workbench.arith.expr import Call, Const, Expr, Symbol
from workbench.arith.printer import LONGEST_REPEAT, repeated_parts
from workbench.diagnostics import Diagnostic, Kind, refusal, shown
from workbench.ir.failure import Failure
from workbench.ir.history import Assertion, Assumption, Choice, Skipped, Source
from workbench.ir.log import Attempt, Excerpt, Log, LoggedSegment, LogStage, Verdict
from workbench.ir.loop_names import LoopName
from workbench.ir.numbering import PrintedTensor
from workbench.ir.op import Load, Mapped, Position, Reduce, ReduceIndex
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import Group
from workbench.ir.step import STEP_TYPES, Step, item_types
from workbench.ir.tensor import OrderChoice
from workbench.ir.transforms import Transform

# Importing a step registers its kind. No public method takes these, but a saved file may hold them.
from workbench.schedule.primitives import define_tensor, numbering  # noqa: F401
from workbench.schedule.rewrites import recompute, supersede  # noqa: F401

# These names are part of the saved format, as the kinds of steps are.
_DATA_TYPES: dict[str, type] = {
    "Const": Const,
    "Symbol": Symbol,
    "Call": Call,
    "Position": Position,
    "Mapped": Mapped,
    "Load": Load,
    "Reduce": Reduce,
    "ReduceIndex": ReduceIndex,
    "Tensor": TensorRef,
    **{kind.__name__: kind for kind in typing.get_args(Transform)},
    "OrderChoice": OrderChoice,
    "PrintedTensor": PrintedTensor,
    "Source": Source,
    "Skipped": Skipped,
    "LoopName": LoopName,
    "Assertion": Assertion,
    "Assumption": Assumption,
    "Choice": Choice,
    "Failure": Failure,
    "Diagnostic": Diagnostic,
    "Log": Log,
    "LogStage": LogStage,
    "Attempt": Attempt,
    "Verdict": Verdict,
    "Excerpt": Excerpt,
    "LoggedSegment": LoggedSegment,
    "Group": Group,
}
_field_types = cache(typing.get_type_hints)
_DATA_NAMES = {kind: name for name, kind in _DATA_TYPES.items()}


def encode(value: Any, parts: Mapping[Expr, int] | None = None) -> Any:
    """A step, or data that a step or a history holds, as a JSON value.

    Inside a formula, `parts` numbers the long parts that are written once and then referred to.

    >>> from workbench.schedule.primitives.loops import MergeAxes
    >>> encode(MergeAxes(tensor=3, outer=0))
    {'is': 'merge', 'tensor': 3, 'outer': 0, 'inner': None}
    >>> decode(_, Step)
    MergeAxes(tensor=3, outer=0, inner=None)
    """
    if isinstance(value, Expr):
        if parts is None:
            return _encoded_formula(value)
        if value in parts:
            return {"is": "Part", "number": parts[value]}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple):
        return [encode(item, parts) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"is": "Float", "value": repr(value)}
    if not dataclasses.is_dataclass(value):
        return value
    name = value.kind if isinstance(value, Step) else _DATA_NAMES[type(value)]
    fields = (field.name for field in dataclasses.fields(value) if field.init)
    return {"is": name, **{field: encode(getattr(value, field), parts) for field in fields}}


def _encoded_formula(formula: Expr) -> Any:
    numbers, parts = dict[Expr, int](), list[Any]()
    for part in repeated_parts([formula], LONGEST_REPEAT):
        parts.append(encode(part, numbers))
        numbers[part] = len(numbers)
    value = encode(formula, numbers)
    return {"is": "Formula", "parts": parts, "value": value} if parts else value


def decode(data: Any, expected: Any, parts: Sequence[Expr] = ()) -> Any:
    """Raise `TypeError` or `ValueError` unless `data` stands for a value of the `expected` type."""
    if isinstance(expected, typing.NewType):
        expected = expected.__supertype__
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if origin in (types.UnionType, typing.Union):
        for option in arguments[:-1]:
            with suppress(TypeError, ValueError):
                return decode(data, option, parts)
        return decode(data, arguments[-1], parts)
    if isinstance(data, list) and (origin is tuple or expected is Any):
        kinds = item_types(expected, len(data))
        return tuple(decode(item, kind, parts) for item, kind in zip(data, kinds, strict=True))
    if origin is None and isinstance(expected, type) and issubclass(expected, Enum):
        return expected(data)
    value = _build(data, parts) if isinstance(data, dict) else data
    if expected is not Any and (origin is not None or not isinstance(value, expected)):
        raise TypeError(f"{data!r:.60} is not a {getattr(expected, '__name__', expected)}")
    return value


def as_step(given: object) -> Step:
    """A step, or one in its saved form, as a user gives it to `Fusion.apply`."""
    try:
        step: Step = decode(given, Step)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        message = f"apply needs a step, such as one of a diagnostic's fixes, not {shown(given)}."
        raise refusal(Kind.BAD_ARGUMENT, message) from error
    return step


def _build(data: dict[str, Any], parts: Sequence[Expr]) -> Any:
    name = data.get("is", "")
    if name == "Float":
        return float(data["value"])
    if name == "Part":
        return parts[data["number"]]
    if name == "Formula":
        own: list[Expr] = []
        for part in data["parts"]:
            own.append(decode(part, Expr, own))
        return decode(data["value"], Expr, own)
    if (kind := _DATA_TYPES.get(name) or STEP_TYPES.get(name)) is None:
        raise ValueError(f"{name!r} is not a type that this version of the workbench knows")
    hints = _field_types(kind)
    return kind(**{key: decode(data[key], hints.get(key, Any), parts) for key in data if key != "is"})
