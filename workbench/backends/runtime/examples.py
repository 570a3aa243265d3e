"""Random inputs to try a fusion on. Integers that serve as indices are drawn so as to stay in bounds."""

import math
import sys
from bisect import bisect_left
from typing import Any

import numpy as np

from workbench.analysis.ranges import Range, Ranges, Site, Sizes, data_sites, index_sources
from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Symbol
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import aligned_empty, require_memory
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding

_LARGEST_INTEGER = 9
_STARTS = sorted(range(-8, 9), key=lambda start: (abs(start), start < 0))  # of a window: 0, 1, -1, 2, …
_Read = tuple[Tensor, Site]


def example_layouts(state: State) -> dict[TensorId, ArrayLayout]:
    """The shape and the element strides of each example array. Nothing is allocated."""
    check_sizes(state, example_sizes(state))
    binding = _example_binding(state)
    tensors = (state[item] for item in state.inputs if not isinstance(item, Symbol))
    return {tensor.id: tensor.example_layout(binding.shape(tensor)) for tensor in tensors}


def example_inputs(state: State, seed: int) -> list[Any]:
    sizes, rng, layouts = example_sizes(state), np.random.default_rng(seed), example_layouts(state)
    require_memory(sum(_bytes_needed(state[id_], x) for id_, x in layouts.items()), "The example inputs")
    windows = _index_windows(state, _example_binding(state).values)
    distinct = _scattering_inputs(state)
    return [
        sizes.get(item.name, _draw(rng, item.dtype, (), None).item() or item.dtype.numpy.type(1).item())
        if isinstance(item, Symbol)
        else _array(rng, state[item], layouts[item], windows.get(item), distinct.get(item))
        for item in state.inputs
    ]


def _example_binding(state: State) -> Binding:
    return Binding(tuple((name, int(n)) for name, n in example_sizes(state).items() if isinstance(n, int)))


def _stored_shape(layout: ArrayLayout) -> tuple[int, ...]:
    return tuple(size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True))


def _bytes_needed(tensor: Tensor, layout: ArrayLayout) -> int:
    """The values as they are drawn and converted, and the storage into which a strided array copies them."""
    values = math.prod(_stored_shape(layout)) * (4 + tensor.dtype.itemsize)
    return values + (layout.storage_size * tensor.dtype.itemsize if tensor.given_layout else 0)


def _array(
    rng: np.random.Generator, tensor: Tensor, layout: ArrayLayout, window: Range | None, distinct: int | None
) -> Array:
    """Along the axis `distinct`, no value is repeated until the window has run out."""
    order, stored = list(tensor.memory_order), _stored_shape(layout)
    array = _draw(rng, tensor.dtype, tuple(stored[axis] for axis in order), window)
    array = array.transpose(np.argsort(order).tolist())
    if window and distinct is not None:
        count, rows = window[1] - window[0] + 1, np.moveaxis(array, distinct, -1)
        for row in np.ndindex(rows.shape[:-1]):
            rows[row] = window[0] + np.resize(
                rng.choice(count, min(count, rows.shape[-1]), False), rows.shape[-1]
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


def _draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], window: Range | None) -> Array:
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape, dtype.arithmetic.numpy)).astype(dtype.numpy, copy=False)
    low, high = dtype.limits
    if dtype.itemsize > 2:
        low, high = max(low, -_LARGEST_INTEGER), _LARGEST_INTEGER
    low, high = window or (low, high)
    return np.asarray(rng.integers(low, high + 1, shape)).astype(dtype.numpy)


def _index_windows(state: State, sizes: Sizes) -> dict[TensorId, Range]:
    """For each integer input that indices are computed from, the values that keep them in bounds."""
    windows: dict[TensorId, Range] = {}
    groups: dict[tuple[TensorId, ...], list[_Read]] = {}
    for reader in state.live:
        for site in data_sites(state, reader.op, dict(sizes)) if reader.op else ():
            if inputs := _integer_inputs(state, site.index):
                groups.setdefault(inputs, []).append((reader, site))
    for inputs, reads in groups.items():
        low, high = _window(state, sizes, inputs, reads)
        for id_ in inputs:
            least, most = windows.get(id_, state[id_].dtype.limits)
            overlaps = low <= most and least <= high
            windows[id_] = (max(low, least), min(high, most)) if overlaps else (least, most)
    return windows


def _scattering_inputs(state: State) -> dict[TensorId, int]:
    """The inputs that say where a scatter stores, each with the axis along which equal values would race."""
    found = {}
    for op in (tensor.op for tensor in state.live if tensor.op):
        if op.update and not op.update.is_ordered and (axis := op.attributes.get("axis")) is not None:
            inputs, rank = (
                _integer_inputs(state, op.update.target.indices[axis]),
                len(op.update.target.indices),
            )
            found.update({id_: axis for id_ in inputs if len(state[id_].visible) == rank})
    return found


def _integer_inputs(state: State, index: Expr) -> tuple[TensorId, ...]:
    """The integer inputs that an index is computed from, by way of any ops."""
    found, pending = set[TensorId](), index_sources(state, index)
    while pending:
        if (id_ := pending.pop()) not in found:
            found.add(id_)
            if op := state[id_].op:
                pending += [source for expr in op.expressions for source in index_sources(state, expr)]
    return tuple(sorted(id_ for id_ in found if state[id_].is_input and state[id_].dtype.is_integer))


def _window(state: State, sizes: Sizes, inputs: tuple[TensorId, ...], reads: list[_Read]) -> Range:
    """The widest, near 0, that the inputs of these reads can share. Failing that, the valid indices."""

    def is_safe(low: int, high: int) -> bool:
        ranges = Ranges(state, sizes, dict.fromkeys(inputs, (low, high)))
        reached = ((reader, x) for reader, x in reads if (x.read, x.axis) in ranges.indices(reader))
        return all(ranges.is_in_range(reader, x.read, x.axis, x.size) for reader, x in reached)

    least = max(state[id_].dtype.limits[0] for id_ in inputs)
    most = min(state[id_].dtype.limits[1] for id_ in inputs)
    count = max(min(site.size for _, site in reads), 1)
    if most < 2**16 and is_safe(least, most):
        return least, most
    for low in _STARTS:
        if least <= low and is_safe(low, low):
            highs = range(low, min(low + count, most + 1))
            return low, low + bisect_left(highs, True, key=lambda high: not is_safe(low, high)) - 1
    return 0, min(count - 1, most)
