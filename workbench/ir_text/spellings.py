"""nvFuser's printed names for types, casts and ops, in both directions.

Each table gives today's spelling, which is the one printed. The reader knows older ones too.

>>> function_name("exp", DType.FLOAT32), pointwise_op("expf")
('expf', 'exp')
>>> cast_name(DType.FLOAT16, DType.FLOAT32), cast_types("__half2float")
('__half2float', ('half', 'float'))
"""

from __future__ import annotations

import re

from workbench.arith.dtypes import DType
from workbench.arith.expr import FLOAT_FUNCTIONS
from workbench.ir.domain import ParallelType
from workbench.ops.formulas import FORMULAS

TYPE_NAMES = {dtype: f"{dtype}_t" for dtype in DType} | {
    **{DType.BOOL: "bool", DType.INT32: "int", DType.FLOAT16: "__half", DType.BFLOAT16: "__bfloat"},
    **{DType.FLOAT32: "float", DType.FLOAT64: "double"},
}
INDEX_TYPE = "nvfuser_index_t"
_IN_CASTS = {dtype: TYPE_NAMES[dtype].lstrip("_") if dtype.is_float else dtype.value for dtype in DType}
DTYPES = {name: dtype for names in (TYPE_NAMES, _IN_CASTS) for dtype, name in names.items()}
DTYPES |= dict.fromkeys((INDEX_TYPE, "index"), DType.INT64) | {"int32_t": DType.INT32}
TYPE = (
    r"float|double|__half|__bfloat|bool|nvfuser_index_t|u?int\d\d?_t|int|__e\dm\d(?:_x2)?|std::complex<\w+>"
)
SCALAR_TYPES = {"i": DType.INT64, "d": DType.FLOAT64, "f": DType.FLOAT32, "b": DType.BOOL}
PARALLEL_TYPES = {parallel.printed: parallel for parallel in ParallelType} | {"U": ParallelType.UNROLL}

OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "fmod", "^": "bitwise_xor"},
    **{"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    **{"<<": "bitwise_left_shift", ">>": "bitwise_right_shift"},
    **{"&&": "logical_and", "||": "logical_or", "&": "bitwise_and", "|": "bitwise_or"},
}
PREFIXES = {"-": "neg", "!": "logical_not", "~": "bitwise_not"}
SIGNS = {op: sign for signs in (OPERATORS, PREFIXES) for sign, op in signs.items()}
REDUCER_NAMES = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
REDUCERS = {name: reducer for reducer, name in REDUCER_NAMES.items()} | {
    **{"fmax": "max", "fmin": "min", "logical_or": "max", "logical_and": "min", "or": "max", "and": "min"}
}
INDEXED_NAMES = {"index_select": "indexSelect", "gather": "torchGather", "take_along_axis": "takeAlongAxis"}
INDEXED = {name: op for op, printed in INDEXED_NAMES.items() for name in (op, printed)}
INDEXED |= {"torch_gather": "gather"}
GRID_DEPENDENCIES = ("waitForPriorGrid", "launchDependentGrid")
OWN_MEANING = "wb."  # before an op that has the workbench's values where nvFuser's would differ

_FUNCTION_NAMES = {"maximum": "max", "minimum": "min", "round": "nearbyint", "ceil_div": "ceilDiv"}
_FUNCTIONS = {name: op for op, name in _FUNCTION_NAMES.items()} | {
    **{"fmax": "maximum", "fmin": "minimum", "fabs": "abs", "mod": "fmod", "not": "logical_not"},
    **{"equal": "eq", "notEqual": "ne", "lessThan": "lt", "greaterThan": "gt"},
    **{"lessThanOrEqual": "le", "greaterThanOrEqual": "ge"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
}
_HAVE_FLOAT_FORMS = {*FLOAT_FUNCTIONS, "round", "floor", "ceil", "trunc", "rsqrt", "sign", "atan2", "fmod"}
_CAST = re.compile(r"__(?:to_|(half|bfloat|float|double|u?int\d*?|index|bool|e\dm\d)2)(\w+)")
_COPY = re.compile(r"(?:(?:Segmenter)?Set|CpAsync\w*)(?:\.Permute)?|set|transpose|permute")


def is_copy(name: str) -> bool:
    """Whether the op only moves elements. An asynchronous copy is read as a plain one."""
    return bool(_COPY.fullmatch(name))


def is_permutation(name: str) -> bool:
    return is_copy(name) and name.lower().endswith(("permute", "transpose"))


def function_name(op: str, result: DType) -> str:
    """Most of CUDA's functions end in f on floats."""
    return _FUNCTION_NAMES.get(op, op) + "f" * (result is DType.FLOAT32 and op in _HAVE_FLOAT_FORMS)


def pointwise_op(name: str) -> str | None:
    """The op that a printed function stands for."""
    known = (_FUNCTIONS.get(stem, stem) for stem in (name, name.removesuffix("f")))
    return next((op for op in known if op in FORMULAS), None)


def cast_name(source: DType, target: DType) -> str:
    if target.is_half:
        return f"__{'int' if source.is_integer else _IN_CASTS[source]}2{_IN_CASTS[target]}"
    if not source.is_half:
        return f"__to_{_IN_CASTS[target]}"
    integer = "u" * target.is_unsigned + ("int" if target.itemsize == 8 else "int32")
    return f"__{_IN_CASTS[source]}2{integer if target.is_integer else _IN_CASTS[target]}"


def cast_types(name: str) -> tuple[str | None, str] | None:
    """The types that a cast is from, if it says, and to. None for any other call."""
    if found := _CAST.fullmatch(name):
        return found[1], {"int": "int64_t", "uint": "uint64_t"}.get(found[2], found[2])
    return (None, name) if re.fullmatch(TYPE, name) else None
