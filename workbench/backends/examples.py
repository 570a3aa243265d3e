"""Inputs to try a fusion on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.backends.arrays import Array
from workbench.backends.memory import require_memory
from workbench.ir.dtypes import DType
from workbench.ir.extents import evaluate
from workbench.ir.ops import Load, TensorId
from workbench.ir.scalars import Symbol, find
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
    limits = _index_limits(state, binding)
    return [
        sizes.get(item.name, _draw(rng, item.dtype, (), None).item() or item.dtype.numpy.type(1).item())
        if isinstance(item, Symbol)
        else _array(rng, state[item], binding, limits.get(item))
        for item in state.inputs
    ]


def _array(rng: np.random.Generator, tensor: Tensor, binding: Binding, limit: int | None) -> Array:
    order = [tensor.logical.index(axis) for axis in tensor.allocation or tensor.logical]
    stored = binding.stored_shape(tensor)
    array = _draw(rng, tensor.dtype, tuple(stored[axis] for axis in order), limit).transpose(
        np.argsort(order).tolist()
    )
    return array if stored == (shape := binding.shape(tensor)) else np.broadcast_to(array, shape)


def _draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], limit: int | None) -> Array:
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape, dtype.arithmetic.numpy)).astype(dtype.numpy, copy=False)
    low, high = dtype.limits
    if dtype.itemsize > 2:
        low, high = max(low, -_LARGEST_INTEGER), _LARGEST_INTEGER
    high += 1
    return np.asarray(
        rng.integers(0, max(limit, 1), shape) if limit else rng.integers(low, high, shape)
    ).astype(dtype.numpy)


def _index_limits(state: State, binding: Binding) -> dict[TensorId, int]:
    """For each tensor that an index comes from, however indirectly, the smallest axis that it indexes."""
    limits: dict[TensorId, int] = {}

    def lower_limit(tensor: TensorId, limit: int) -> None:
        limits[tensor] = min(limits.get(tensor, limit), limit)

    for tensor in reversed(state.live):
        for load in tensor.op.loads if tensor.op else ():
            if tensor.id in limits:
                lower_limit(load.tensor, limits[tensor.id])
            for index, size in zip(load.indices, state[load.tensor].shape, strict=True):
                for source in find(Load, index):
                    lower_limit(source.tensor, evaluate(size, binding.sizes) or 0)
    return limits
