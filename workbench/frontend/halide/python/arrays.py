"""NumPy's arrays and loaded images, as Buffers. An array's last axis is Halide's first dimension."""

from __future__ import annotations

import math
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import as_int
from workbench.frontend.halide import operands
from workbench.frontend.halide.language import Image
from workbench.frontend.halide.library import buffers
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.python.numpy_arrays import shape_and_type
from workbench.frontend.interp.values import Unknown

_SAME = ("array", "asarray", "ascontiguousarray", "copy", "zeros_like", "ones_like", "empty_like")
METHODS = ("astype", "reshape", "transpose", "flatten", "ravel", "sum", "max", "mean", "all", "any", "tolist")
_PYTHON_TYPES = {"float": DType.FLOAT64, "int": DType.INT64, "bool": DType.BOOL, "bool_": DType.BOOL}


def dtype_of(value: Any) -> DType | None:
    name = (value.name or "").rpartition(".")[2] if isinstance(value, Unknown) else value
    return DType(name) if name in list(DType) else _PYTHON_TYPES.get(name) if isinstance(name, str) else None


def _array(m: Model, dtype: DType | None, shape: Any) -> Image:
    is_known = not isinstance(shape, Unknown | None) or operands.is_undeclared(shape)
    array = buffers.new_buffer(m, dtype, list(operands.flat([shape]))[::-1] if is_known else None)
    array.is_array = True
    return array


def shape_of(m: Model, array: Image) -> Any:
    if array.rank is None:
        return Unknown(f"the shape of {array.name} is not known")
    return tuple(operands.plain(extent) for _, extent in reversed(operands.region_of(m, array)))


def are_alike(value: Any, array: Image) -> bool:
    return isinstance(value, Image) and (value.dtype, value.extents) == (array.dtype, array.extents)


def made(m: Model, name: str, arguments: list[Any], options: dict[str, Any]) -> Image | None:
    """What NumPy's function of this name gives, if it is an array."""
    dtype = next(filter(None, map(dtype_of, [options.get("dtype"), *arguments[1:]])), None)
    first = arguments[0] if arguments else None
    if options.get("order", "C") != "C" or name == "asfortranarray":
        return _array(m, dtype, None)  # Halide's dimensions then go the other way
    if found := shape_and_type(name, arguments, options):
        return _array(m, dtype_of(found[1]), found[0])
    if name == "arange":
        is_counted = len(arguments) == 1 and isinstance(first, int)
        return _array(m, dtype or DType.INT64, [first]) if is_counted else _array(m, dtype, [Unknown("")])
    if name in _SAME and isinstance(first, Image):
        return _array(m, dtype or first.dtype, shape_of(m, first))
    if name in _SAME and isinstance(first, list | tuple):
        shape = []
        while isinstance(first, list | tuple) and first:
            shape.append(len(first))
            first = first[0]
        return _array(m, dtype, shape)
    return _array(m, DType.UINT8, None) if name == "imread" else None


def called(m: Model, array: Image, name: str, arguments: list[Any]) -> Any:
    if name == "astype" and arguments:
        return _array(m, dtype_of(arguments[0]), shape_of(m, array))
    if name == "transpose":  # Halide's dimensions then follow the strides
        return _array(m, array.dtype, None)
    if name in ("reshape", "flatten", "ravel"):
        sizes = list(operands.flat(arguments)) if name == "reshape" else [-1]
        known = [as_int(extent) for extent in array.extents.values()]
        if -1 in sizes and known and None not in known and all(isinstance(n, int) and n for n in sizes):
            sizes[sizes.index(-1)] = math.prod(filter(None, known)) // -math.prod(sizes)
        return _array(m, array.dtype, [Unknown("") if size == -1 else size for size in sizes])
    return Unknown("it depends on the data")


def buffer(m: Model, name: str, given: list[Any]) -> Image:
    """`hl.Buffer(…)`, or one of its `make_` functions. A False among the arguments is `reverse_axes`."""
    dtype = given.pop(0) if given and isinstance(given[0], DType) else None
    if name != "Buffer":
        return buffers.shaped_like(m, name.partition("::")[2], dtype, given)
    if dtype and given:
        return buffers.new_buffer(m, dtype, given[0] if isinstance(given[0], list | tuple) else None)
    if not given or not isinstance(array := given[0], Image):
        return buffers.new_buffer(m, None, None)
    shape, step = shape_of(m, array), 1 if any(x is False for x in given) else -1
    return buffers.new_buffer(m, array.dtype, shape[::step] if isinstance(shape, tuple) else None)
