"""TVM's functions and methods. An annotation says what the text may pass, and converts it."""

from __future__ import annotations

from collections.abc import Callable
from types import UnionType
from typing import Any, get_args, get_origin

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.values import Unknown
from workbench.frontend.tvm.schedule import Block
from workbench.frontend.tvm.tensors import Tensor, listed, tensor_of
from workbench.frontend.tvm.values import Value, dtype_of, index_of, mistaken, number_of, plain, value_of

Shape = tuple[Expr, ...]

_CONVERSIONS: dict[Any, Callable[[Any, Any], Any]] = {
    Any: lambda _, given: given,
    DType: lambda _, given: dtype_of(given),
    Expr: lambda _, given: index_of(given, "the size"),
    int: lambda _, given: number_of(given, "the number"),
    bool: lambda _, given: checked(given if isinstance(given, Unknown) else bool(plain(given)), bool),
    Tensor: lambda _, given: tensor_of(given),
    Value: lambda _, given: value_of(given),
    Shape: lambda context, given: context.shape(given),
    Block: lambda sch, given: given.stage if hasattr(given, "stage") else sch.block(given),
}


def _convert(context: Any, given: Any, wanted: Any) -> Any:
    """Where a list is wanted, one item will do."""
    if wanted in _CONVERSIONS:
        return _CONVERSIONS[wanted](context, given)
    if get_origin(wanted) is UnionType:  # of one type and None
        return None if given is None else _convert(context, given, get_args(wanted)[0])
    if get_origin(wanted) is list:
        return [_convert(context, item, *get_args(wanted)) for item in listed(given)]
    return checked(given, wanted)


def checked(given: Any, wanted: type) -> Any:
    if not isinstance(given, wanted):
        noun = getattr(wanted, "NOUN", {str: "the name", bool: "the flag"}.get(wanted, ""))
        raise mistaken(given, noun, is_object=hasattr(wanted, "NOUN"))
    return given


FUNCTIONS = Library(_convert)  # under `tvm`, `te`, `tir` or `autotvm`; each takes the context
HELPERS = Library(_convert)  # under any module
TOPI = Library(_convert)
TE_SCHEDULE = Library(_convert)  # these take the schedule
TE_STAGE = Library(_convert)  # the schedule, and then the stage
TIR_SCHEDULE = Library(_convert)
