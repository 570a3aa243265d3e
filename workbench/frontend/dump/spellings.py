"""nvFuser's printed names, old and new, for types, parallel types and pointwise ops."""

from __future__ import annotations

import re

from workbench.arith.dtypes import DType
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ops.formulas import FORMULAS

_OTHER_INTEGERS = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")
_DTYPES = {
    **dict.fromkeys(("float",), DType.FLOAT32),
    **dict.fromkeys(("double",), DType.FLOAT64),
    **dict.fromkeys(("__half", "half"), DType.FLOAT16),
    **dict.fromkeys(("__bfloat", "bfloat"), DType.BFLOAT16),
    **dict.fromkeys(("int64_t", "int64", "nvfuser_index_t", "index"), DType.INT64),
    **dict.fromkeys(("int", "int32"), DType.INT32),
    **dict.fromkeys(("bool",), DType.BOOL),
    **{name + suffix: DType(name) for name in _OTHER_INTEGERS for suffix in ("", "_t")},
    "uint": DType.UINT64,
}
TYPE = (
    r"float|double|__half|__bfloat|bool|nvfuser_index_t|u?int\d\d?_t|int|__e\dm\d(?:_x2)?|std::complex<\w+>"
)
SCALAR_TYPES = {"d": DType.FLOAT64, "f": DType.FLOAT32, "b": DType.BOOL}

PARALLEL_TYPES = {
    **{f"blockIdx.{axis}": ParallelType(f"BID{axis}") for axis in "xyz"},
    **{f"threadIdx.{axis}": ParallelType(f"TID{axis}") for axis in "xyz"},
    **{"S": ParallelType.SERIAL, "V": ParallelType.VECTORIZE, "US": ParallelType.UNSWITCH},
    **dict.fromkeys(("UR", "U"), ParallelType.UNROLL),
    "G": ParallelType.GROUP,
}

OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "fmod", "^": "bitwise_xor"},
    **{"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    **{"<<": "bitwise_left_shift", ">>": "bitwise_right_shift"},
    **{"&&": "logical_and", "||": "logical_or", "&": "bitwise_and", "|": "bitwise_or"},
}
PREFIXES = {"-": "neg", "!": "logical_not", "~": "bitwise_not"}
_FUNCTIONS = {
    **{"fmax": "maximum", "max": "maximum", "fmin": "minimum", "min": "minimum", "fabs": "abs"},
    **{"nearbyint": "round", "ceilDiv": "ceil_div", "mod": "fmod", "not": "logical_not"},
    **{"equal": "eq", "notEqual": "ne", "lessThan": "lt", "greaterThan": "gt"},
    **{"lessThanOrEqual": "le", "greaterThanOrEqual": "ge"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}
_CAST = re.compile(r"__(?:to_|(half|bfloat|float|double|u?int\d*?|index|bool|e\dm\d)2)(\w+)")


_COPY = re.compile(r"(?:(?:Segmenter)?Set|CpAsync\w*)(?:\.Permute)?|set|transpose|permute")
GRID_DEPENDENCIES = ("waitForPriorGrid", "launchDependentGrid")


def is_copy(name: str) -> bool:
    """Whether the op only moves elements. An asynchronous copy is read as a plain one."""
    return bool(_COPY.fullmatch(name))


def is_permutation(name: str) -> bool:
    return is_copy(name) and name.lower().endswith(("permute", "transpose"))


def dtype_of(spelling: str) -> DType:
    if "complex" in spelling:
        raise unmodelled("complex types")
    if spelling not in _DTYPES:
        raise unmodelled(f"the type {spelling}")
    return _DTYPES[spelling]


def pointwise_op(name: str) -> str | None:
    """CUDA's functions on floats end in f."""
    known = (_FUNCTIONS.get(stem, stem) for stem in (name, name.removesuffix("f")))
    return next((op for op in known if op in FORMULAS), None)


def cast_types(name: str) -> tuple[str | None, str] | None:
    """The types that a cast is from, if it says, and to. None for any other call."""
    if found := _CAST.fullmatch(name):
        return found[1], {"int": "int64_t"}.get(found[2], found[2])
    return (None, name) if re.fullmatch(TYPE, name) else None


class NeedsTransforms(Error):
    """A refusal that the dump's transforms would cure, and whose message asks for them."""

    @classmethod
    def of(cls, kind: Kind, message: str) -> NeedsTransforms:
        return cls(Diagnostic(kind, message))


def unmodelled(what: str, line: int | None = None) -> Error:
    return refusal(
        Kind.NOT_MODELLED, f"The workbench does not model {what}. Remove it to read on.", line=line
    )
