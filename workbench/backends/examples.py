"""Inputs to try a fusion on."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.backends.arrays import Array
from workbench.backends.example_indices import index_windows
from workbench.backends.memory import aligned_empty, require_memory
from workbench.ir.dtypes import DType
from workbench.ir.intervals import Interval
from workbench.ir.ops import TensorId
from workbench.ir.scalars import Symbol
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensors import Tensor
from workbench.lower.binding import Binding

_LARGEST_INTEGER = 9


def example_layouts(state: State) -> dict[TensorId, ArrayLayout]:
    """The shape and the element strides of each example array. Nothing is allocated."""
    binding = _example_binding(state)
    tensors = (state[item] for item in state.inputs if not isinstance(item, Symbol))
    return {tensor.id: tensor.example_layout(binding.shape(tensor)) for tensor in tensors}


def example_inputs(state: State, seed: int) -> list[Any]:
    sizes, rng, layouts = example_sizes(state), np.random.default_rng(seed), example_layouts(state)
    require_memory(sum(_bytes_needed(state[id_], x) for id_, x in layouts.items()), "The example inputs")
    windows = index_windows(state, _example_binding(state).values)
    return [
        sizes.get(item.name, _draw(rng, item.dtype, (), None).item() or item.dtype.numpy.type(1).item())
        if isinstance(item, Symbol)
        else _array(rng, state[item], layouts[item], windows.get(item))
        for item in state.inputs
    ]


def _example_binding(state: State) -> Binding:
    sizes = example_sizes(state)
    check_sizes(state, sizes)
    return Binding(tuple((name, int(size)) for name, size in sizes.items() if isinstance(size, int)))


def _stored_shape(layout: ArrayLayout) -> tuple[int, ...]:
    return tuple(size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True))


def _bytes_needed(tensor: Tensor, layout: ArrayLayout) -> int:
    """The values as they are drawn and converted, and the storage into which a strided array copies them."""
    values = math.prod(_stored_shape(layout)) * (4 + tensor.dtype.itemsize)
    return values + (layout.storage_size * tensor.dtype.itemsize if tensor.given_layout else 0)


def _array(rng: np.random.Generator, tensor: Tensor, layout: ArrayLayout, window: Interval | None) -> Array:
    order, stored = list(tensor.memory_order), _stored_shape(layout)
    array = _draw(rng, tensor.dtype, tuple(stored[axis] for axis in order), window).transpose(
        np.argsort(order).tolist()
    )
    if tensor.given_layout and 0 not in layout.shape:
        array = _strided(array, layout)
    return array if stored == layout.shape else np.broadcast_to(array, layout.shape)


def _strided(values: Array, layout: ArrayLayout) -> Array:
    """Where elements overlap, the last one's value stands for all of them."""
    storage = aligned_empty(layout.storage_size, values.dtype)
    # Any stride suits an axis of one element, even one that is too large for NumPy in bytes.
    strides = [min(stride * values.itemsize, sys.maxsize) for stride in layout.strides]
    array: Array = np.ndarray(values.shape, values.dtype, storage[layout.offset :].view(np.uint8), 0, strides)
    array[...] = values
    return array


def _draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], window: Interval | None) -> Array:
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape, dtype.arithmetic.numpy)).astype(dtype.numpy, copy=False)
    low, high = dtype.limits
    if dtype.itemsize > 2:
        low, high = max(low, -_LARGEST_INTEGER), _LARGEST_INTEGER
    low, high = window or (low, high)
    return np.asarray(rng.integers(low, high + 1, shape)).astype(dtype.numpy)
