"""The shapes, types and strides of the PyTorch tensors that a script makes as inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from workbench.ir.dtypes import DType
from workbench.repro.cpp.values import Unknown
from workbench.repro.definition.values import Array
from workbench.repro.python.values import last_name

DTYPES = {dtype.value: dtype for dtype in DType} | {
    "half": DType.FLOAT16,
    "float": DType.FLOAT32,
    "double": DType.FLOAT64,
    "int": DType.INT32,
    "long": DType.INT64,
}
FLOATS = [dtype for dtype in DType if dtype.is_float]
RESHAPE_IN_PLACE = ("transpose_", "t_", "squeeze_", "unsqueeze_", "as_strided_", "resize_", "resize_as_")
_MOST_AXES = 64
_FACTORIES = ("randn", "rand", "ones", "zeros", "empty", "make_tensor")
_KEEP_SHAPE = """cuda cpu detach requires_grad_ clone abs neg exp log sin cos tanh sigmoid relu sqrt rsqrt
clamp clamp_ uniform_ normal_ random_ fill_ zero_ mul_ add_ tril triu softmax round"""


def contiguous_strides(shape: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(
        math.prod(2 if n is None else max(n, 1) for n in shape[at + 1 :]) for at in range(len(shape))
    )


def strides_of(array: Array) -> tuple[int, ...]:
    return array.strides or contiguous_strides(array.shape)


def _shape(given: Sequence[Any], least: int = 0) -> tuple[int | None, ...]:
    """Sizes come as one list or one by one. What cannot be read raises one of Python's errors."""
    sizes = given[0] if len(given) == 1 and not isinstance(given[0], int) else given
    if len(sizes) > _MOST_AXES or not all(
        isinstance(n, Unknown) or (isinstance(n, int) and n >= least) for n in sizes
    ):
        raise ValueError(sizes)
    return tuple(None if isinstance(n, Unknown) else int(n) for n in sizes)


def _known(sizes: Sequence[int | None]) -> list[int]:
    if None in sizes:
        raise ValueError(sizes)
    return [size or 0 for size in sizes]


def _nested_shape(data: Any) -> tuple[list[int], Any]:
    shape: list[int] = []
    while isinstance(data, list | tuple) and len(shape) < _MOST_AXES:
        shape.append(len(data))
        data = data[0] if data else 0.0
    return shape, data


def _dtype_of(number: Any) -> DType | Unknown:
    dtypes = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT32}
    return dtypes.get(type(number), Unknown("the type of its elements is not known"))


def made(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    """What the PyTorch function of this name gives."""
    size = [options[key] for key in ("size", "shape") if key in options]
    if name in _FACTORIES:
        array = Array(_shape(size or arguments))
    elif name == "randint":
        array = Array(_shape(size or arguments[-1:]), DType.INT64)
    elif name == "full":
        array = Array(
            _shape(size or arguments[:1]),
            _dtype_of(options["fill_value"] if "fill_value" in options else arguments[-1]),
        )
    elif name in ("tensor", "as_tensor", "scalar_tensor"):
        shape, first = _nested_shape(arguments[0])
        if not isinstance(first, int | float):
            return None
        array = Array(tuple(shape), DType.FLOAT32 if name == "scalar_tensor" else _dtype_of(first))
    elif name in ("arange", "randperm"):
        start, stop, step = [0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1][:3]
        length = max(math.ceil((stop - start) / options.get("step", step)), 0)
        array = Array((length,), _dtype_of(start + stop + step))
    elif name == "empty_strided":
        array = _as_strided(Array(()), *arguments)
    elif arguments and isinstance(arguments[0], Array):
        like = name.endswith("_like")
        return called(arguments[0], "to" if like else name, [] if like else arguments[1:], options)
    else:
        return None
    return _typed(array, options.get("dtype"))


def _is_device(value: DType | Unknown) -> bool:
    return isinstance(value, Unknown) and bool(re.search(r"cuda|device", value.why, re.IGNORECASE))


def _typed(array: Array, dtype: Any) -> Array:
    if not isinstance(dtype, DType | Unknown | None):
        raise TypeError(type(dtype))
    return replace(array, dtype=dtype or array.dtype)


def _to(array: Array, *targets: Any, dtype: Any = None, memory_format: Any = None, **others: Any) -> Array:
    given = [x for x in targets if isinstance(x, DType | Unknown) and not _is_device(x)]
    array = _typed(array, given[-1] if given else dtype)
    return array if memory_format is None else _contiguous(array, memory_format)


def _contiguous(array: Array, memory_format: Any = None) -> Array:
    array = replace(array, strides=None)
    if "channels_last" not in last_name(memory_format):
        return array
    spatial = range(2, len(array.shape))
    return _permute(
        replace(_permute(array, 0, *spatial, 1), strides=None), 0, -1, *(at - 1 for at in spatial)
    )


def _as_strided(array: Array, size: Any, stride: Any, storage_offset: Any = 0) -> Array:
    shape, strides = _shape([size]), _known(_shape([stride]))
    if len(shape) != len(strides):
        raise ValueError(strides)
    return Array(shape, array.dtype, tuple(strides))


def _permute(array: Array, *order: Any) -> Array:
    axes, strides = _known(_shape(order, -_MOST_AXES)), strides_of(array)
    return Array(tuple(array.shape[at] for at in axes), array.dtype, tuple(strides[at] for at in axes))


def _transpose(array: Array, first: int = 0, second: int = -1) -> Array:
    order = list(range(len(array.shape)))
    order[first], order[second] = order[second], order[first]
    return _permute(array, order)


def _reshape(array: Array, *sizes: Any) -> Array:
    shape = _shape(sizes, -1)
    if -1 in shape:
        rest = math.prod(_known(array.shape)) // -math.prod(_known(shape))
        shape = tuple(rest if size == -1 else size for size in shape)
    return Array(shape, array.dtype)


def _unsqueeze(array: Array, dim: int) -> Array:
    at, strides = dim % (len(array.shape) + 1), strides_of(array)
    stride = strides[at] * (array.shape[at] or 1) if at < len(strides) else 1
    return Array(
        (*array.shape[:at], 1, *array.shape[at:]), array.dtype, (*strides[:at], stride, *strides[at:])
    )


def _squeeze(array: Array, dim: int | None = None) -> Array:
    rank = len(array.shape)
    kept = [at for at, size in enumerate(array.shape) if size != 1 or dim not in (None, at, at - rank)]
    return _permute(array, kept)


def _expand(array: Array, *sizes: Any) -> Array:
    shape = _shape(sizes, -1)
    for _ in range(len(shape) - len(array.shape)):
        array = _unsqueeze(array, 0)
    axes = list(zip(array.shape, shape, strides_of(array), strict=True))
    strides = tuple(stride if new in (old, -1) else 0 for old, new, stride in axes)
    return Array(tuple(old if new == -1 else new for old, new, _ in axes), array.dtype, strides)


def indexed(array: Array, index: Any) -> Array:
    items = list(index) if isinstance(index, tuple) else [index]
    rest = [slice(None)] * (len(array.shape) - sum(item is not None and item is not ... for item in items))
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    axes, old = [], iter(zip(_known(array.shape), strides_of(array), strict=True))
    for item in [*items[:at], *rest, *items[at + 1 :]]:
        size, stride = (1, 1) if item is None else next(old, (-1, -1))
        if size < 0 or not (item is None or isinstance(item, int | slice)):
            raise IndexError(item)
        if not isinstance(item, int):
            kept = range(size)[item or slice(None)]
            axes.append((len(kept), stride * kept.step))
    return Array(tuple(size for size, _ in axes), array.dtype, tuple(stride for _, stride in axes))


_METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), lambda array, *arguments, **options: array),
    **dict.fromkeys(("to", "type"), _to),
    **dict.fromkeys(("view", "reshape"), _reshape),
    **dict.fromkeys(("expand", "broadcast_to"), _expand),
    **dict.fromkeys(("transpose", "t"), _transpose),
    **dict.fromkeys(("dim", "ndimension"), lambda array: len(array.shape)),
    "contiguous": _contiguous,
    "as_strided": _as_strided,
    "permute": _permute,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "size": lambda array, dim=slice(None): tuple(_known(array.shape))[dim],
    "stride": lambda array, dim=slice(None): strides_of(array)[dim],
    "numel": lambda array: math.prod(_known(array.shape)),
}


def called(array: Array, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    if name in DTYPES:
        return replace(array, dtype=DTYPES[name])
    return _METHODS[name[:-1] if name in RESHAPE_IN_PLACE else name](array, *arguments, **options)


def attribute(array: Array, name: str) -> Any:
    """None for a method."""
    if name in ("T", "mT") and len(array.shape) > 1:
        return _transpose(array, -2, -1) if name == "mT" else _permute(array, range(len(array.shape))[::-1])
    shape = tuple(Unknown("this size is not known") if size is None else size for size in array.shape)
    return {"shape": shape, "ndim": len(shape), "dtype": array.dtype, "data": array, "device": "cuda"}.get(
        name
    )
