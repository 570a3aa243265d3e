"""Inputs, scalars, vectors and outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr, Symbol, const
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.nvfuser.cpp.library.making import contiguity_flags
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import convert, entry, few
from workbench.frontend.nvfuser.python.values import Array
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.rows import Size
from workbench.schedule.primitives.define import AddOutput, contiguity_field
from workbench.schedule.primitives.in_place import AliasOutput
from workbench.schedule.primitives.loops import SetAllocationOrder


def _memory_order(stride_order: list[int], rank: int) -> list[int]:
    """The axes, outermost first. `stride_order[i]` is the rank of axis i's stride, with 0 innermost."""
    ranks = [place + rank * (place < 0) for place in stride_order] or list(range(rank))[::-1]
    if sorted(ranks) != list(range(rank)):
        message = (
            f"The stride order {stride_order} must be a permutation of 0 to {rank - 1}, because the tensor "
            f"has {plural(rank, 'axis', 'axes')}."
        )
        raise refusal(Kind.BAD_ORDER, message)
    return sorted(range(rank), key=lambda axis: -ranks[axis])


def _unless_plain(order: Sequence[int]) -> tuple[int, ...] | None:
    return None if list(order) == sorted(order) else tuple(order)


@entry("define_tensor")
def define_tensor(
    c: Building,
    shape: list[Size],
    contiguity: Any = False,
    dtype: DType = DType.FLOAT32,
    is_cpu: bool = False,
    stride_order: list[int] | None = None,
) -> TensorRef:
    order = _memory_order(stride_order or [], len(shape))
    flags = contiguity_flags(contiguity, [shape[axis] == ONE for axis in order])
    broadcasts = [axis for axis, flag in zip(order, flags, strict=True) if flag is None]
    expanded = tuple(sorted(axis for axis in broadcasts if shape[axis] != ONE))
    sizes = [None if size == Const(-1) else size for size in shape]
    layout = {"order": _unless_plain(order), "expanded": expanded, "contiguity": contiguity_field(flags)}
    return c.add_tensor(sizes, None, dtype=dtype, **layout)


@entry("define_tensor")
def of_strides(
    c: Building,
    sizes: list[int],
    strides: list[int],
    dtype: DType = DType.FLOAT32,
    static_sizes: bool = False,
    is_cpu: bool = False,
) -> TensorRef:
    if len(sizes) != len(strides) or min([*sizes, *strides], default=0) < 0:
        raise Mismatch
    return from_pytorch(c, Array(tuple(sizes), dtype, strides=tuple(strides)), static_sizes)


@entry("define_tensor")
def of_rank(c: Building, ndims: int, dtype: DType = DType.FLOAT32, is_cpu: bool = False) -> TensorRef:
    return c.add_tensor([None] * few(ndims), None, dtype=dtype, contiguity=contiguity_field([False] * ndims))


@entry("from_pytorch")
def from_pytorch(c: Building, tensor: Array, static_sizes: bool = False) -> TensorRef:
    given = tensor.layout
    expanded = tuple(axis for axis, size in enumerate(given.shape) if size != 1 and not given.strides[axis])
    contiguity = contiguity_field(given.contiguity(given.order, expanded))
    sizes = [Const(n) if n is not None and (n == 1 or static_sizes) else None for n in tensor.shape]
    layout = {"order": _unless_plain(given.order), "expanded": expanded, "contiguity": contiguity}
    return c.add_tensor(sizes, tensor, dtype=convert(c, tensor.dtype, DType), **layout)


@entry("from_pytorch")
def from_unknown(c: Building, tensor: Unknown, static_sizes: bool = False) -> TensorRef:
    rank = c.recording.assumed_rank(f"input {len(c.state.inputs)}")
    c.assume(
        f"This input is assumed to be float32 with {plural(rank, 'axis', 'axes')}, because {tensor.why}."
    )
    return c.add_tensor([None] * rank, None, dtype=DType.FLOAT32)


@entry("define_scalar")
def scalar_input(c: Building, dtype: DType = DType.FLOAT64) -> Expr:
    return c.add_scalar(dtype)


@entry("define_scalar", "define_constant")
def scalar(c: Building, value: Expr | None, dtype: DType | None = None) -> Expr:
    if value is None:
        return c.add_scalar(dtype or DType.FLOAT64)
    if not isinstance(value, Const) or not (dtype is None or dtype.is_float or abs(value.value) < math.inf):
        raise Mismatch
    return const(value.value, dtype or value.dtype)


@entry("define_vector")
def vector(c: Building, values: list[Expr], dtype: DType = DType.INT64) -> list[Expr]:
    return values


@entry("define_vector")
def vector_input(c: Building, size: int, dtype: DType = DType.INT64) -> list[Any]:
    return c.add_vector(few(size))


@entry("add_input")
def add_input(c: Building, arg: TensorRef | Symbol) -> None:
    """The earliest scripts add each input after they define it."""
    added = c.inputs.added
    added.append(arg.id if isinstance(arg, TensorRef) else arg)
    if tuple(added) != c.state.inputs[: len(added)]:
        raise not_understood(
            "The workbench needs inputs to be added in the order in which they are defined. "
            "Reorder these calls."
        )


@entry("add_output")
def add_output(c: Building, output: TensorRef, alias_input: TensorRef | None = None) -> None:
    """nvFuser lists an output that overwrites an input once, however it is added."""
    if alias_input:
        c.take(AliasOutput(output.id, alias_input.id))
    elif c[output].is_input or not c.state.alias_of(output.id):
        c.take(AddOutput(output.id))


@entry("add_output")
def add_ordered_output(c: Building, output: TensorRef, stride_order: list[int]) -> None:
    lay_out(c, output, stride_order)
    add_output(c, output)


@entry("add_output")
def add_scalar_output(c: Building, output: Expr) -> None:
    raise not_understood(
        "The workbench supports only tensors as outputs. Convert the scalar to a tensor with fd.ops.full."
    )


@entry("ops.stride_order")
def with_stride_order(c: Building, arg: TensorRef, stride_order: list[int]) -> TensorRef:
    _memory_order(stride_order, len(c[arg].visible))
    copy = c.define("set", arg)
    lay_out(c, copy, stride_order)
    return copy


def lay_out(c: Building, tv: TensorRef, stride_order: list[int]) -> None:
    tensor = c[tv]
    outward = iter(_memory_order(stride_order, len(tensor.visible)))
    axes = [tensor.visible[next(outward)] if axis in tensor.visible else axis for axis in tensor.logical]
    if stride_order and tuple(axes) != tensor.allocation:
        c.take(SetAllocationOrder(tv.id, tuple(map(tensor.logical.index, axes))))
