"""ATen, as far as the layouts of the example inputs need it. Other calls give an array of unknown shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import Array, ScalarType
from workbench.frontend.nvfuser.views import BY_NUMBERS, REFUSED, View
from workbench.ir_text.spellings import TYPES

_FACTORIES = ("randn", "rand", "ones", "zeros", "empty", "full")
_VIEWS = (*BY_NUMBERS, "slice", "permute", "expand", "broadcast_to")


def _memory_format(options: Sequence[Any], default: str) -> str:
    formats = (x.name for x in options if isinstance(x, Enumerator) and x.enumeration == "MemoryFormat")
    return next(formats, default)


def _viewed(c: Context, array: Array, change: Callable[[View], View]) -> Array:
    if (result := array.viewed(change)).shape is None:
        raise Mismatch
    c.inputs.follow_view(array, result)
    return result


@function("at::randperm", *(f"at::{name}" for name in _FACTORIES))
def fresh(c: Context, shape: Any, *options: Any) -> Array:
    sizes = [shape] if isinstance(shape, int) else shape
    is_known = isinstance(sizes, list) and all(isinstance(size, int) and size >= 0 for size in sizes)
    array = Array(tuple(sizes) if is_known else None)
    return c.inputs.made(array.viewed(lambda view: view.copied(_memory_format(options, "Contiguous"))))


@method("memory_format")
def options_in_format(c: Context, options: Any, memory_format: Enumerator) -> Enumerator:
    """Nothing else in a `TensorOptions` bears on the layout, so the format stands for all of it."""
    return memory_format


@method("dtype", "device", "requires_grad")
def other_option(c: Context, options: Enumerator, *setting: Any) -> Enumerator:
    return options


@function("at::empty_strided")
def fresh_strided(c: Context, shape: list[int], strides: list[int], *options: Any) -> Array:
    return c.inputs.made(Array(()).viewed(lambda view: view.as_strided(shape, strides)))


@function("at::randint")
def random_integers(c: Context, *arguments: Any) -> Array:
    return fresh(c, next((x for x in arguments if isinstance(x, list)), None))


@function("at::arange")
def counting(c: Context, end: int, options: Array | None = None) -> Array:
    return fresh(c, end)


@function(*(f"at::{name}_like" for name in _FACTORIES))
def fresh_like(c: Context, like: Array, *options: Any) -> Array:
    return c.inputs.made(like.viewed(lambda view: view.copied(_memory_format(options, "Preserve"))))


@function("at::IValue", "at::Tensor")
@method("toTensor", "detach", "uniform_", "normal_", "fill_", "zero_", "copy_", "cuda")
def same_array(c: Context, array: Array, *options: Any) -> Array:
    """A test makes its arrays on the GPU, so `cuda` copies nothing."""
    return array


@function("abs", "at::abs")
@method("to", "cpu", "clone", "abs", "contiguous")
def copied(c: Context, array: Array, *options: Any, name: str) -> Array:
    copy, default = (View.contiguous, "Contiguous") if name == "contiguous" else (View.copied, "Preserve")
    if array.shape is None:
        return array
    return _viewed(c, array, lambda view: copy(view, _memory_format(options, default)))


@method(*_VIEWS)
@function(*(f"at::{name}" for name in _VIEWS))
def view_by_numbers(c: Context, array: Array, *numbers: int | list[int] | None, name: str) -> Array:
    method_name = "expand" if name == "broadcast_to" else name.removeprefix("at::")
    return _viewed(c, array, lambda view: getattr(view, method_name)(*numbers))


@method("expand_as")
def expanded_as(c: Context, array: Array, other: View) -> Array:
    return _viewed(c, array, lambda view: view.expand(other.shape))


@method("split", "chunk", "unbind")
@function("at::split", "at::chunk", "at::unbind")
def pieces(c: Context, whole: View, *numbers: int | list[int], name: str) -> list[Array]:
    try:
        views = getattr(whole, name.removeprefix("at::"))(*numbers)
    except REFUSED:
        raise Mismatch from None
    return [Array(view.shape, view.strides, view.offset) for view in views]


@method("as_strided")
@function("at::as_strided")
def strided(
    c: Context, array: Array, shape: list[int], strides: list[int], offset: int | None = None
) -> Array:
    """The array itself need not be known, as the call says all that matters."""
    base = Array(()) if array.shape is None else array
    result = base.viewed(lambda view: view.as_strided(shape, strides, offset))
    c.inputs.follow_view(array, result)
    return result


@method("as_strided")
@function("at::as_strided")
def strided_unknowably(c: Context, array: Array, shape: list[int], *layout: Any) -> Array:
    reason = "Its strides or its offset are not known, so the tensor is assumed to be contiguous."
    c.recording.assume("as_strided", reason)
    return fresh(c, shape)


@method("view", "reshape")
@function("at::reshape", "at::native::view")
def reshaped(c: Context, array: Array, shape: list[int]) -> Array:
    is_stated = array.shape is None and -1 not in shape
    return _viewed(c, Array(tuple(shape)) if is_stated else array, lambda view: view.reshape(shape))


@function("Slice", "at::indexing::Slice")
def index_range(c: Context, start: Any = None, stop: Any = None, step: Any = None) -> Record:
    return Record("Slice", {"start": start, "stop": stop, "step": step})


@method("index")
def indexed(c: Context, array: Array, items: list[Any]) -> Array:
    return _viewed(c, array, lambda view: view.index([_index_item(item) for item in items]))


def _index_item(item: Any) -> Any:
    """`None` and `Ellipsis` may stand bare, after `using namespace at::indexing`."""
    if isinstance(item, Record):
        return slice(*(_index_item(item.fields[bound]) for bound in ("start", "stop", "step")))
    return {"None": None, "Ellipsis": ..., "...": ...}.get(getattr(item, "name", None) or str(item), item)


METHODS.table(
    View,
    {
        "sizes": lambda c, view: list(view.shape),
        "strides": lambda c, view: list(view.layout.strides),
        "numel": lambda c, view: math.prod(view.layout.shape),
        "dim ndimension": lambda c, view: len(view.shape),
    },
)


@method("size", "stride")
def size_or_stride(c: Context, view: View, axis: int, *, name: str) -> int:
    if not -len(view.shape) <= axis < len(view.shape):
        raise Mismatch
    return (view.layout.shape if name == "size" else view.layout.strides)[axis]


@function("at::topk")
def largest(c: Context, array: Array, *options: Any) -> list[Array]:
    return [Array(None), Array(None)]


@function("aten_to_data_type")
def nvfuser_type(c: Context, given: ScalarType) -> Enumerator:
    if not given.name:
        raise Mismatch
    return Enumerator(
        "DataType", next((x.enumerator for x in TYPES.values() if x.aten == given.name), given.name)
    )


@function("data_type_to_aten")
def aten_type(c: Context, given: Enumerator) -> ScalarType:
    name = "Int" if given.name == "Index" else given.name
    return ScalarType(name=next((x.aten for x in TYPES.values() if x.enumerator == name), name))


FUNCTIONS.table(
    DType,
    {
        "dataTypeSize dataTypeSizeByte": lambda c, dtype: dtype.itemsize,
        "dataTypeSizeBit": lambda c, dtype: 8 * dtype.itemsize,
        "isFloatingPointType": lambda c, dtype: dtype.is_float,
        "isIntegralType": lambda c, dtype: dtype.is_integer,
        "isBooleanType": lambda c, dtype: dtype is DType.BOOL,
    },
)
