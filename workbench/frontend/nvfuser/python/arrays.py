"""The shapes, types and strides of the PyTorch tensors that a script makes as inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.python.values import last_name
from workbench.frontend.interp.values import Unknown
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.python.values import Array
from workbench.frontend.nvfuser.views import BY_NUMBERS, IN_PLACE, known
from workbench.ir.mesh import MOST_DEVICES

DTYPES = {dtype.value: dtype for dtype in DType} | {
    "half": DType.FLOAT16,
    "float": DType.FLOAT32,
    "double": DType.FLOAT64,
    "int": DType.INT32,
    "long": DType.INT64,
}
_FACTORIES = ("randn", "rand", "ones", "zeros", "empty", "make_tensor")
_KEEP_LAYOUT = "detach requires_grad_ clamp_ uniform_ normal_ random_ fill_ zero_ mul_ add_ copy_"
_POINTWISE = "abs neg exp log sin cos tanh sigmoid relu sqrt rsqrt clamp round"
_CONTIGUOUS_RESULTS = "tril triu softmax"


def _shape(given: Sequence[Any], least: int = 0) -> tuple[int | None, ...]:
    """Sizes come as one list or one by one. What cannot be read raises one of Python's errors."""
    sizes = given[0] if len(given) == 1 and not isinstance(given[0], int) else given
    if len(sizes) > LIMITS.array_axes or not all(
        isinstance(n, Unknown) or (isinstance(n, int) and n >= least) for n in sizes
    ):
        raise ValueError(sizes)
    return tuple(None if isinstance(n, Unknown) else int(n) for n in sizes)


def _nested_shape(data: Any) -> tuple[list[int], Any]:
    shape: list[int] = []
    while isinstance(data, list | tuple) and len(shape) < LIMITS.array_axes:
        shape.append(len(data))
        data = data[0] if data else 0.0
    return shape, data


def _flattened(data: Any) -> tuple[Any, ...]:
    if not isinstance(data, list | tuple | range):
        return (data,)
    return tuple(number for item in data for number in _flattened(item))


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
        array = Array(_shape(size or arguments[:1]), _dtype_of(options.get("fill_value", *arguments[-1:])))
    elif name in ("tensor", "as_tensor", "scalar_tensor"):
        shape, first = _nested_shape(arguments[0])
        if not isinstance(first, int | float):
            return None
        array = Array(tuple(shape), DType.FLOAT32 if name == "scalar_tensor" else _dtype_of(first))
        array = replace(array, storage=_flattened(arguments[0]) if math.prod(shape) <= MOST_DEVICES else None)
    elif name in ("arange", "randperm"):
        start, stop, step = [0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1][:3]
        length = max(math.ceil((stop - start) / options.get("step", step)), 0)
        array = Array((length,), _dtype_of(start + stop + step))
        if name == "arange" and length <= MOST_DEVICES:
            array = replace(
                array, storage=tuple(start + k * options.get("step", step) for k in range(length))
            )
    elif name == "empty_strided":
        array = _as_strided(
            Array(()), *arguments, **{k: options[k] for k in ("size", "stride") if k in options}
        )
    elif arguments and isinstance(arguments[0], Array):
        if name.endswith("_like"):
            return _to(arguments[0].copied(), **options)
        return called(arguments[0], name, arguments[1:], options)
    else:
        return None
    if options.get("noncontiguous") is True and math.prod(known(array.shape)) > 1:
        *outer, inner = known(array.shape)  # make_tensor takes the odd elements of rows twice as long
        array = replace(array, shape=(*outer, 2 * inner)).slice(-1, 1, None, 2)
    if "memory_format" in options:
        array = array.copied(last_name(options["memory_format"]))
    array = replace(array, is_on_gpu=options.get("device", "cpu") != "cpu")
    return _typed(array, options.get("dtype"))


def _is_device(value: Any) -> bool:
    """A string, or what comes from a name such as `device`, `x.device` or `torch.cuda.current_device`."""
    names = f"{value.name} {value.origin}".lower() if isinstance(value, Unknown) else ""
    return isinstance(value, str) or "cuda" in names or "device" in names


def _typed(array: Array, dtype: Any) -> Array:
    if not isinstance(dtype, DType | Unknown | None):
        raise TypeError(type(dtype))
    return replace(array, dtype=dtype or array.dtype)


def _to(array: Array, *targets: Any, dtype: Any = None, memory_format: Any = None, **others: Any) -> Array:
    """It copies the array only if something changes."""
    dtypes = [x for x in targets if isinstance(x, DType) or (isinstance(x, Unknown) and not _is_device(x))]
    devices = [others["device"]] if "device" in others else [x for x in targets if x not in dtypes]
    moved = _typed(array, dtypes[-1] if dtypes else dtype)
    moved = replace(moved, is_on_gpu=devices[0] != "cpu") if devices else moved
    if memory_format is not None and last_name(memory_format) != "preserve_format":
        return moved.contiguous(last_name(memory_format))
    return array if moved == array else moved.copied()


def _as_strided(array: Array, size: Any, stride: Any, storage_offset: Any = None) -> Array:
    return array.as_strided(_shape([size]), known(_shape([stride])), storage_offset)


def arithmetic(name: str, operands: Sequence[Any], unknown: Callable[[], Unknown]) -> Array | None:
    """The result of an operator between like arrays and numbers. Where the type may change, it is unknown."""
    first = next((x for x in operands if isinstance(x, Array)), None)
    if first is None or not all(isinstance(x, int | float) or x == first for x in operands):
        return None
    stays = getattr(first.dtype, "is_float", False) or not any(isinstance(x, float) for x in operands)
    return first.copied() if stays and name not in ("div", "@") else replace(first.copied(), dtype=unknown())


_METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_KEEP_LAYOUT.split(), lambda array, *arguments, **options: array),
    **dict.fromkeys(_POINTWISE.split(), lambda array, *arguments, **options: array.copied()),
    **dict.fromkeys(
        _CONTIGUOUS_RESULTS.split(), lambda array, *arguments, **options: array.copied("contiguous")
    ),
    **{name: getattr(Array, name) for name in (*BY_NUMBERS, "split", "chunk", "unbind")},
    **dict.fromkeys(("to", "type"), _to),
    **dict.fromkeys(("view", "reshape"), lambda array, *sizes: array.reshape(_shape(sizes, -1))),
    **dict.fromkeys(("expand", "broadcast_to"), lambda array, *sizes: array.expand(_shape(sizes, -1))),
    **dict.fromkeys(("dim", "ndimension"), lambda array: len(array.shape)),
    "cuda": lambda array, *arguments, **options: _to(array, "cuda"),
    "cpu": lambda array: _to(array, "cpu"),
    "clone": lambda array, memory_format=None: array.copied(last_name(memory_format) or "preserve"),
    "contiguous": lambda array, memory_format=None: array.contiguous(last_name(memory_format)),
    "as_strided": _as_strided,
    "permute": lambda array, *order, dims=(): array.permute(known(_shape(order or dims, -LIMITS.array_axes))),
    "expand_as": lambda array, other: array.expand(other.shape),
    "size": lambda array, dim=slice(None): tuple(known(array.shape))[dim],
    "stride": lambda array, dim=slice(None): array.layout.strides[dim],
    "storage_offset": lambda array: array.offset,
    "numel": lambda array: math.prod(known(array.shape)),
}


def called(array: Array, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    if name in DTYPES:
        return _to(array, DTYPES[name])
    array = replace(array, storage=None) if name.endswith("_") and name not in IN_PLACE else array
    return _METHODS[name[:-1] if name in IN_PLACE else name](array, *arguments, **options)


def attribute(array: Array, name: str) -> Any:
    """None for a method."""
    if name in ("T", "mT") and len(array.shape) > 1:
        return array.transpose(-2, -1) if name == "mT" else array.t()
    shape = tuple(Unknown("this size is not known") if size is None else size for size in array.shape)
    values = {"shape": shape, "ndim": len(shape), "dtype": array.dtype, "data": array, "device": "cuda"}
    return values.get(name)
