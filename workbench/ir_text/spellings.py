"""nvFuser's names for data, parallel and memory types, and for what its printed IR has besides ops.

Each table gives today's spelling, which is the one written. The readers know older ones too.

>>> enumerator(DType.INT64, "cpp"), enumerator(ParallelType.BIDX, "python")
('DataType::Int', 'ParallelType.grid_x')
>>> function_name("exp", DType.FLOAT32), pointwise_op("expf")
('expf', 'exp')
>>> cast_name(DType.FLOAT16, DType.FLOAT32), cast_types("__half2float")
('__half2float', ('half', 'float'))
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.arith.dtypes import DType
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp, LoadStoreOpType
from workbench.ir.tensor import Memory
from workbench.ir.transforms import SwizzleType
from workbench.ir_text.op_table import POINTWISE, ROWS, pointwise_names
from workbench.ir_text.rows import Language
from workbench.ops.formulas import FORMULAS


class TypeNames(NamedTuple):
    enumerator: str  # in `DataType`
    printed: str
    aten: str  # after `at::k`
    is_general: bool = True  # nvFuser's ops take it, so it is exported, and read from programs


TYPES = {
    DType.BOOL: TypeNames("Bool", "bool", "Bool"),
    DType.INT8: TypeNames("Char", "int8_t", "Char", is_general=False),
    DType.UINT8: TypeNames("Byte", "uint8_t", "Byte", is_general=False),
    DType.INT16: TypeNames("Short", "int16_t", "Short", is_general=False),
    DType.UINT16: TypeNames("UInt16", "uint16_t", "UInt16", is_general=False),
    DType.INT32: TypeNames("Int32", "int", "Int"),
    DType.UINT32: TypeNames("UInt32", "uint32_t", "UInt32", is_general=False),
    DType.INT64: TypeNames("Int", "int64_t", "Long"),
    DType.UINT64: TypeNames("UInt64", "uint64_t", "UInt64", is_general=False),
    DType.FLOAT8_E4M3FN: TypeNames("Float8_e4m3fn", "__e4m3", "Float8_e4m3fn"),
    DType.FLOAT8_E5M2: TypeNames("Float8_e5m2", "__e5m2", "Float8_e5m2"),
    DType.FLOAT16: TypeNames("Half", "__half", "Half"),
    DType.BFLOAT16: TypeNames("BFloat16", "__bfloat", "BFloat16"),
    DType.FLOAT32: TypeNames("Float", "float", "Float"),
    DType.FLOAT64: TypeNames("Double", "double", "Double"),
}
DATA_TYPES = {names.enumerator: x for x, names in TYPES.items() if names.is_general} | {"Index": DType.INT64}
# The name of each of nvFuser's enumerations, and its members as C++ spells them.
ENUMERATIONS: dict[type, tuple[str, Mapping[str, Any]]] = {
    DType: ("DataType", DATA_TYPES),
    ParallelType: ("ParallelType", {parallel.value: parallel for parallel in ParallelType}),
    Memory: ("MemoryType", {memory.title(): memory for memory in Memory}),
    SwizzleType: ("SwizzleType", {kind.value: kind for kind in SwizzleType}),
    LoadStoreOpType: ("LoadStoreOpType", {op_type.value: op_type for op_type in LoadStoreOpType}),
    CacheOp: ("CacheOp", {"Unspecified": None, "Streaming": None} | {each.value: each for each in CacheOp}),
}
Enumerated = SwizzleType | DType | ParallelType | Memory | LoadStoreOpType | CacheOp
# The bindings have only these instructions.
PYTHON_OP_TYPES = {
    LoadStoreOpType.SET: "set",
    LoadStoreOpType.CP_ASYNC: "cp_async",
    LoadStoreOpType.TENSOR_TILE: "tma",
    LoadStoreOpType.LD_MATRIX: "load_matrix",
}
_IN_PYTHON: Mapping[Any, str] = {
    **PYTHON_OP_TYPES,
    ParallelType.BULK: "tma",
    **{parallel: f"mesh_{parallel[-1]}" for parallel in ParallelType if parallel.is_device},
    CacheOp.ALL_LEVELS: "all_levels",
}
SWIZZLE_NAMES = {kind: "Xor" if kind is SwizzleType.XOR else kind.value for kind in SwizzleType}
SWIZZLES = {name: kind for kind, name in SWIZZLE_NAMES.items()}
TYPE_NAMES = {dtype: names.printed for dtype, names in TYPES.items()}
INDEX_TYPE = "nvfuser_index_t"
_IN_CASTS = {dtype: TYPE_NAMES[dtype].lstrip("_") if dtype.is_float else dtype.value for dtype in DType}
DTYPES = {name: dtype for names in (TYPE_NAMES, _IN_CASTS) for dtype, name in names.items()}
DTYPES |= dict.fromkeys((INDEX_TYPE, "index"), DType.INT64) | {"int32_t": DType.INT32}
TYPE = (
    r"float|double|__half|__bfloat|bool|nvfuser_index_t|u?int\d\d?_t|int|__e\dm\d(?:_x2)?|std::complex<\w+>"
)
SCALAR_TYPES = {"i": DType.INT64, "d": DType.FLOAT64, "f": DType.FLOAT32, "b": DType.BOOL}
PARALLEL_TYPES = {parallel.printed: parallel for parallel in ParallelType} | {"U": ParallelType.UNROLL}

OPERATORS = {row.sign: row.name for row in POINTWISE if row.sign and FORMULAS[row.name].arity == 2}
PREFIXES = {row.sign: row.name for row in POINTWISE if row.sign and FORMULAS[row.name].arity == 1}
REDUCER_NAMES = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
REDUCERS = {name: reducer for reducer, name in REDUCER_NAMES.items()} | {
    **{"fmax": "max", "fmin": "min", "logical_or": "max", "logical_and": "min", "or": "max", "and": "min"}
}
# The op of each printed random op, and whether it prints its two parameters.
RANDOM = {
    "rng_uniform": ("uniform", False),
    "rng_uniform_range": ("uniform", True),
    "rng_normal_standard": ("normal", False),
    "rng_normal_general": ("normal", True),
}
SCANS = {"add": "cumsum", "mul": "cumprod", "max": "cummax", "min": "cummin"}  # in Python
GRID_DEPENDENCIES = ("waitForPriorGrid", "launchDependentGrid")
OWN_MEANING = "wb."  # before an op that has the workbench's values where nvFuser's would differ

_CAST = re.compile(r"__(?:to_|(half|bfloat|float|double|u?int\d*?|index|bool|e\dm\d)2)(\w+)")
_COPY = re.compile(rf"(?:SegmenterSet|{'|'.join(LoadStoreOpType)})(?:\.Permute)?|set|transpose|permute")


def enumerator(value: Enumerated, language: Language) -> str:
    enumeration, members = ENUMERATIONS[type(value)]
    name = next(name for name, member in members.items() if member is value)
    if language == "cpp":
        return f"{enumeration}::{name}"
    if isinstance(value, ParallelType) and value.is_launch:
        name = f"{'grid' if value.is_block else 'block'}_{value[-1]}"
    return f"{enumeration}.{name if isinstance(value, DType) else _IN_PYTHON.get(value, name.lower())}"


def is_copy(name: str) -> bool:
    """Whether the op only moves elements, with any instruction."""
    return bool(_COPY.fullmatch(name))


def is_permutation(name: str) -> bool:
    return is_copy(name) and name.lower().endswith(("permute", "transpose"))


def function_name(op: str, result: DType) -> str:
    """Most of CUDA's functions end in f on floats."""
    row = ROWS.get(op)
    return f"{row.template('printed')}{'f' * (result is DType.FLOAT32 and row.has_float_form)}" if row else op


def pointwise_op(name: str) -> str | None:
    """The op that a printed function stands for."""
    known = pointwise_names("printed")
    return known.get(name) or known.get(name.removesuffix("f"))


def cast_name(source: DType, target: DType) -> str:
    if target.is_narrow_float:
        return f"__{'int' if source.is_integer else _IN_CASTS[source]}2{_IN_CASTS[target]}"
    if not source.is_narrow_float:
        return f"__to_{_IN_CASTS[target]}"
    integer = "u" * target.is_unsigned + ("int" if target.itemsize == 8 else "int32")
    return f"__{_IN_CASTS[source]}2{integer if target.is_integer else _IN_CASTS[target]}"


def cast_types(name: str) -> tuple[str | None, str] | None:
    """The types that a cast is from, if it says, and to. None for any other call."""
    if found := _CAST.fullmatch(name):
        return found[1], {"int": "int64_t", "uint": "uint64_t"}.get(found[2], found[2])
    return (None, name) if re.fullmatch(TYPE, name) else None
