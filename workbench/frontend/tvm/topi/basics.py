"""Broadcasting, elementwise operators and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

from workbench.arith.expr import ONE, ZERO, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.tvm.extremes import Choice, place_of
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, typed
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.te import item_of, shape_of, stage
from workbench.frontend.tvm.tensors import (
    Loop,
    Tensor,
    index_loops,
    listed,
    reduce_loop,
    reduction,
    tensor_of,
)
from workbench.frontend.tvm.values import Value, apply, number_of, select, value_of
from workbench.ir.op import Reducer

_BROADCASTING = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "floordiv": "floor_divide",
}


def staged(
    context: Context, name: str, sizes: Sequence[Expr], formula: Callable[..., Any], tag: str = "injective"
) -> Tensor:
    axes = index_loops(sizes)
    made = stage(context, name, axes, formula(*axes))
    made.tag = tag
    return made


def running_over(name: str, length: Expr) -> Loop:
    return reduce_loop(name, ZERO, length)


def aligned(operand: Any, indices: Sequence[Value]) -> Any:
    if not isinstance(operand, Tensor):
        return operand
    last = indices[len(indices) - operand.ndim :]
    return operand.at(*(0 if size == ONE else index for size, index in zip(operand.sizes, last, strict=True)))


def broadcast(shapes: Sequence[Sequence[Expr]]) -> list[Expr]:
    found = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE):
        if len(others := {size for size in sizes if size != ONE}) > 1:
            raise refusal(Kind.SHAPE_MISMATCH, "The shapes of these tensors cannot be broadcast together.")
        found.append(others.pop() if others else ONE)
    return found[::-1]


def elementwise(name: str, function: Callable[..., Value], context: Context, *operands: Any) -> Any:
    """A Python number is an int32 or a float32 here, even in a bit operation."""
    operands = tuple(x if isinstance(x, Tensor) else value_of(x) for x in operands)
    shapes = [x.sizes for x in operands if isinstance(x, Tensor)]
    if not shapes:
        return function(*operands)
    block = f"T_{_BROADCASTING.get(name, name)}" if len(operands) > 1 else "compute"
    tag = "broadcast" if shapes[1:] else "elemwise"
    return staged(
        context, block, broadcast(shapes), lambda *i: function(*(aligned(x, i) for x in operands)), tag
    )


def mapped(context: Context, x: Any, function: Callable[[Value], Any], name: str = "compute") -> Tensor:
    return staged(context, name, tensor_of(x).sizes, lambda *i: function(x.at(*i)), "elemwise")


def axis_of(axis: Any, rank: int) -> int:
    return range(rank)[number_of(axis, "the axis")]


def reduced_over(
    reducer: Reducer | Choice, context: Context, data: Any, axis: Any = None, keepdims: Any = False
) -> Tensor:
    """With a `Choice`, the place of the extreme among the elements that are reduced."""
    x = tensor_of(data)
    axes = range(x.ndim) if axis is None else sorted({axis_of(each, x.ndim) for each in listed(axis)})
    over = {at: running_over(f"k{at}", x.sizes[at]) for at in axes}
    kept = [at for at in range(x.ndim) if keepdims or at not in over]

    def formula(*indices: Loop) -> Value:
        known = dict(zip(kept, indices, strict=True)) | over
        term, loops = x.at(*(known[at] for at in range(x.ndim))), list(over.values())
        if isinstance(reducer, Choice):
            return item_of(context, indices, reducer, (place_of(loops), term), loops, None)
        return reduction(reducer, term, loops)

    sizes = [ONE if at in over else x.sizes[at] for at in kept]
    return staged(context, f"{x.name}_red", sizes, formula, "comm_reduce")


def place_of_extreme(
    extreme: Reducer,
    context: Context,
    data: Any,
    axis: Any = None,
    keepdims: Any = False,
    select_last_index: Any = False,
) -> Tensor:
    choice = Choice(extreme, Reducer.MAX if select_last_index else Reducer.MIN)
    return reduced_over(choice, context, data, axis, keepdims)


def product(data: Value, weight: Value, out_dtype: Any) -> Value:
    """Both are cast to `out_dtype`, which is by default the data's type."""
    dtype = out_dtype or data.dtype
    return data.astype(dtype) * weight.astype(dtype)


def of_float(function: Callable[[Value], Value], x: Value) -> Value:
    """TOPI's logarithms and roots take a signed integer as a float32."""
    return function(x.astype("float32") if x.dtype.is_integer and not x.dtype.is_unsigned else x)


def floor_divide(a: Value, b: Value) -> Value:
    return ELEMENTWISE["floordiv"](a, b) if a.dtype.is_integer else ELEMENTWISE["floor"](a / b)


def floor_mod(a: Value, b: Value) -> Value:
    return ELEMENTWISE["floormod"](a, b) if a.dtype.is_integer else a - floor_divide(a, b) * b


def cast(context: Context, x: Any, dtype: Any) -> Tensor | Value:
    return (
        mapped(context, x, lambda v: v.astype(dtype)) if isinstance(x, Tensor) else value_of(x).astype(dtype)
    )


def clip(context: Context, x: Any, a_min: Any, a_max: Any) -> Tensor:
    return mapped(
        context, x, lambda v: apply("max", apply("min", v, typed(a_max, v.dtype)), typed(a_min, v.dtype))
    )


def leaky_relu(context: Context, x: Any, alpha: Any) -> Tensor:
    return mapped(context, x, lambda v: select(apply("lt", 0, v), v, v * typed(alpha, v.dtype)))


def total_of(*terms: Any) -> Value:
    return reduce(partial(apply, "add"), map(value_of, terms))


def full(context: Context, shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    return staged(
        context, "T_full", shape_of(context, shape), lambda *i: typed(fill_value, dtype), "elemwise"
    )
