"""ATen, as far as the shapes of the example inputs need it. Other calls give an array of unknown shape."""

from __future__ import annotations

import math
from typing import Any

from workbench.repro.cpp.context import Context
from workbench.repro.cpp.overloads import Mismatch, function, method
from workbench.repro.cpp.values import Array

_FACTORIES = ("randn", "rand", "ones", "zeros", "empty", "full", "empty_strided")


def _shape(array: Array) -> tuple[int, ...]:
    if array.shape is None:
        raise Mismatch
    return array.shape


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Mismatch
    return axis % rank


def _array(shape: list[int]) -> Array:
    if any(size < 0 for size in shape):
        raise Mismatch
    return Array(tuple(shape))


@function(*(f"at::{name}" for name in _FACTORIES))
def fresh(c: Context, shape: Any, *options: Any) -> Array:
    sizes = [shape] if isinstance(shape, int) else shape
    is_known = isinstance(sizes, list) and all(isinstance(size, int) and size >= 0 for size in sizes)
    c.inputs.arrays.append(Array(tuple(sizes) if is_known else None))
    return c.inputs.arrays[-1]


@function("at::randint")
def random_integers(c: Context, *arguments: Any) -> Array:
    return fresh(c, next((x for x in arguments if isinstance(x, list)), None))


@function("at::arange")
def counting(c: Context, end: int, options: Array | None = None) -> Array:
    return fresh(c, end)


@function("at::randperm")
def permutation(c: Context, length: int, *options: Any) -> Array:
    return fresh(c, length)


@function(*(f"at::{name}_like" for name in _FACTORIES))
def fresh_like(c: Context, like: Array, *options: Any) -> Array:
    return fresh(c, like.shape and list(like.shape))


@function("abs", "at::abs", "at::IValue", "at::Tensor")
@method(
    "to", "cuda", "cpu", "contiguous", "clone", "abs", "toTensor", "detach", "uniform_", "normal_", "fill_"
)
def same_shape(c: Context, array: Array, *options: Any) -> Array:
    return array


@method("t")
def transposed_matrix(c: Context, array: Array) -> Array:
    return Array(_shape(array)[::-1])


@method("transpose")
def transposed(c: Context, array: Array, first: int, second: int) -> Array:
    shape = list(_shape(array))
    a, b = _axis(first, len(shape)), _axis(second, len(shape))
    shape[a], shape[b] = shape[b], shape[a]
    return _array(shape)


@method("permute")
def permuted(c: Context, array: Array, order: list[int]) -> Array:
    shape = _shape(array)
    return _array([shape[_axis(axis, len(shape))] for axis in order])


@method("unsqueeze")
def unsqueezed(c: Context, array: Array, axis: int) -> Array:
    shape = _shape(array)
    at = _axis(axis, len(shape) + 1)
    return Array((*shape[:at], 1, *shape[at:]))


@method("as_strided")
@function("at::as_strided")
def strided(c: Context, array: Array, shape: list[int], *layout: Any) -> Array:
    return _array(shape)


@method("view", "reshape")
@function("at::reshape", "at::native::view")
def reshaped(c: Context, array: Array, shape: list[int]) -> Array:
    if shape.count(-1) == 1 and (rest := -math.prod(shape)):
        shape[shape.index(-1)] = math.prod(_shape(array)) // rest
    return _array(shape)


@method("expand")
def expanded(c: Context, array: Array, shape: list[int]) -> Array:
    own = [-1] * (len(shape) - len(_shape(array))) + list(_shape(array))
    return _array([old if new == -1 else new for old, new in zip(own, shape, strict=False)])


@method("sizes")
def sizes(c: Context, array: Array) -> list[int]:
    return list(_shape(array))


@method("size")
def size(c: Context, array: Array, axis: int) -> int:
    return _shape(array)[_axis(axis, len(_shape(array)))]


@method("numel")
def element_count(c: Context, array: Array) -> int:
    return math.prod(_shape(array))


@method("dim", "ndimension")
def rank(c: Context, array: Array) -> int:
    return len(_shape(array))
