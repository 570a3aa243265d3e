"""Checks on the arguments that users pass to ops and steps. `what` names the argument in the refusal."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from workbench.arith.evaluate import is_extent
from workbench.arith.expr import Const, Expr, Symbol, as_int
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, as_text, one_of, plural, refusal, shown
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import SwizzleType

_LARGEST = 2**62
_LONGEST = 100_000  # items of one list

Choice = TypeVar("Choice", bound=StrEnum)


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
        message = f"{what} can have at most {_LONGEST:,} items, and {shown(values)} has more."
        raise refusal(Kind.TOO_LARGE, message)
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
            message = f"{what} must be integer arithmetic on sizes, with no floats or tensor elements in it."
            raise refusal(Kind.BAD_ARGUMENT, message)
        return value
    number = integer(value, what)
    if least is not None and number < least:
        raise refusal(Kind.BAD_ARGUMENT, f"{what} must be at least {least}, not {number}.")
    return Const(number)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise refusal(Kind.BAD_NAME, f"A name must be printable text that is not blank, not {shown(name)}.")
    return name


def member(kind: type[Choice], spelling: Any, noun: str) -> Choice:
    """The member of an enum with this value, in any case and with any underscores: "cp_async" is CpAsync."""
    wanted = as_text(spelling).lower().replace("_", "")
    found = (each for each in kind if each.lower() == wanted)
    return next(found, None) or kind(one_of(spelling, list(kind), noun, Kind.BAD_ARGUMENT))


def parse_swizzle(spelling: Any) -> SwizzleType:
    return member(SwizzleType, spelling, "swizzle")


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


def with_shape(tensor: Tensor) -> str:
    """Its name and its shape, as in `x [4, N]`."""
    return f"{tensor.name} {format_shape(tensor)}"


def mismatch(action: str, tensor: Tensor, reason: str) -> Error:
    """The refusal of an op that does not fit its operand's shape. `reason` follows the shape directly."""
    return refusal(Kind.SHAPE_MISMATCH, f"Cannot {action} {with_shape(tensor)}{reason}.", tensors=[tensor.id])
