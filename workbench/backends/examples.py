"""Inputs to try a fusion on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.backends.arrays import Array
from workbench.backends.example_indices import index_windows
from workbench.backends.memory import require_memory
from workbench.ir.dtypes import DType
from workbench.ir.intervals import Interval
from workbench.ir.scalars import Symbol
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench.lower.binding import Binding

_LARGEST_INTEGER = 9


def example_inputs(state: State, seed: int) -> list[Any]:
    sizes, rng = example_sizes(state), np.random.default_rng(seed)
    check_sizes(state, sizes)
    binding = Binding(tuple((name, int(size)) for name, size in sizes.items() if isinstance(size, int)))
    tensors = [state[item] for item in state.inputs if not isinstance(item, Symbol)]
    require_memory(
        sum(math.prod(binding.stored_shape(t)) * (4 + t.dtype.itemsize) for t in tensors),
        "The example inputs",
    )
    windows = index_windows(state, binding.values)
    return [
        sizes.get(item.name, _draw(rng, item.dtype, (), None).item() or item.dtype.numpy.type(1).item())
        if isinstance(item, Symbol)
        else _array(rng, state[item], binding, windows.get(item))
        for item in state.inputs
    ]


def _array(rng: np.random.Generator, tensor: Tensor, binding: Binding, window: Interval | None) -> Array:
    order = list(tensor.memory_order)
    stored = binding.stored_shape(tensor)
    array = _draw(rng, tensor.dtype, tuple(stored[axis] for axis in order), window).transpose(
        np.argsort(order).tolist()
    )
    return array if stored == (shape := binding.shape(tensor)) else np.broadcast_to(array, shape)


def _draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], window: Interval | None) -> Array:
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape, dtype.arithmetic.numpy)).astype(dtype.numpy, copy=False)
    low, high = dtype.limits
    if dtype.itemsize > 2:
        low, high = max(low, -_LARGEST_INTEGER), _LARGEST_INTEGER
    low, high = window or (low, high)
    return np.asarray(rng.integers(low, high + 1, shape)).astype(dtype.numpy)
