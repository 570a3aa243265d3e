"""Elementwise operators and reductions, and the tags by which schedules find their way round the stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, typed
from workbench.frontend.tvm.library import HELPERS, TOPI, Shape
from workbench.frontend.tvm.survey import Survey
from workbench.frontend.tvm.te.compute import staged
from workbench.frontend.tvm.te.reducers import Choice, chosen_item
from workbench.frontend.tvm.te.schedule import Schedule, create_schedule
from workbench.frontend.tvm.tensors import Loop, Tensor, listed, reduce_loop, reduction
from workbench.frontend.tvm.values import Value, apply, flat_index, select, value_of
from workbench.ir.op import Reducer

_BLOCK_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "floordiv": "floor_divide"}
_TAGS = {"is_broadcast": ("elemwise", "broadcast"), "is_injective": ("elemwise", "broadcast", "injective")}


def _of_float(name: str, x: Value) -> Value:
    """TOPI's logarithms and roots take a signed integer as a float32."""
    return ELEMENTWISE[name](x.astype("float32") if x.dtype.is_integer and not x.dtype.is_unsigned else x)


def _floor_divide(a: Value, b: Value) -> Value:
    return ELEMENTWISE["floordiv"](a, b) if a.dtype.is_integer else ELEMENTWISE["floor"](a / b)


def _floor_mod(a: Value, b: Value) -> Value:
    return ELEMENTWISE["floormod"](a, b) if a.dtype.is_integer else a - _floor_divide(a, b) * b


_SCALAR: dict[str, Callable[..., Value]] = {
    **ELEMENTWISE,
    **{name: partial(_of_float, name) for name in ("log", "log2", "log10", "sqrt", "rsqrt")},
    "floor_divide": _floor_divide,
    "floor_mod": _floor_mod,
    "mod": ELEMENTWISE["truncmod"],
    "relu": lambda x: apply("max", x, typed(0, x.dtype)),
    "identity": value_of,
}


def aligned(operand: Any, indices: Sequence[Value]) -> Any:
    if not isinstance(operand, Tensor):
        return operand
    last = indices[len(indices) - operand.ndim :]
    return operand.at(*(0 if size == ONE else index for size, index in zip(operand.sizes, last, strict=True)))


def broadcast(*shapes: Sequence[Expr]) -> Shape:
    found = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE):
        if len(others := {size for size in sizes if size != ONE}) > 1:
            raise refusal(Kind.SHAPE_MISMATCH, "The shapes of these tensors cannot be broadcast together.")
        found.append(others.pop() if others else ONE)
    return tuple(found[::-1])


def mapped(context: Context, function: Callable[..., Value], *operands: Any, name: str = "compute") -> Any:
    """A Python number is an int32 or a float32 here, even in a bit operation."""
    operands = tuple(x if isinstance(x, Tensor) else value_of(x) for x in operands)
    if not (shapes := [x.sizes for x in operands if isinstance(x, Tensor)]):
        return function(*operands)
    tag = "broadcast" if shapes[1:] else "elemwise"
    return staged(
        context, name, broadcast(*shapes), lambda *i: function(*(aligned(x, i) for x in operands)), tag
    )


@TOPI.entry(*_SCALAR)
def elementwise(context: Context, x: Any, *others: Any, name: str) -> Any:
    block = f"T_{_BLOCK_NAMES.get(name, name)}" if others else "compute"
    return mapped(context, _SCALAR[name], x, *others, name=block)


@TOPI.entry()
def elemwise_sum(context: Context, xs: list[Tensor]) -> Any:
    return mapped(context, lambda *terms: reduce(Value.__add__, terms), *xs, name="T_elemwise_sum")


@TOPI.entry("cast", "astype")
def cast(context: Context, x: Any, dtype: DType) -> Any:
    return mapped(context, lambda v: v.astype(dtype), x)


@TOPI.entry()
def clip(context: Context, x: Tensor, a_min: Any, a_max: Any) -> Any:
    low, high = typed(a_min, x.dtype), typed(a_max, x.dtype)
    return mapped(context, lambda v: apply("max", apply("min", v, high), low), x)


@TOPI.entry()
def leaky_relu(context: Context, x: Tensor, alpha: Any) -> Any:
    return mapped(context, lambda v: select(apply("lt", 0, v), v, v * typed(alpha, v.dtype)), x)


@TOPI.entry()
def full(context: Context, shape: Shape, dtype: DType, fill_value: Any) -> Tensor:
    return staged(context, "T_full", shape, lambda *i: typed(fill_value, dtype), "elemwise")


@TOPI.entry()
def full_like(context: Context, x: Tensor, fill_value: Any) -> Tensor:
    return full(context, x.sizes, x.dtype, fill_value)


def axes_of(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Those that count from the end then count from the start."""
    return [range(x.ndim)[axis] for axis in axes]


@TOPI.entry("sum", "prod", "max", "min", "argmax", "argmin")
def reduced_over(
    context: Context,
    data: Tensor,
    axis: list[int] | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    *,
    name: str,
) -> Tensor:
    axes = range(data.ndim) if axis is None else sorted({*axes_of(data, axis)})
    over = {at: reduce_loop(f"k{at}", data.sizes[at]) for at in axes}
    kept, loops = [at for at in range(data.ndim) if keepdims or at not in over], list(over.values())

    def formula(*indices: Loop) -> Value:
        known = dict(zip(kept, indices, strict=True)) | over
        term = data.at(*(known[at] for at in range(data.ndim)))
        if not name.startswith("arg"):
            return reduction(Reducer(name), term, loops)
        choice = Choice(Reducer(name.removeprefix("arg")), Reducer.MAX if select_last_index else Reducer.MIN)
        return chosen_item(
            context, indices, choice, flat_index(loops, [k.length for k in loops]), term, loops, None
        )

    sizes = [ONE if at in over else data.sizes[at] for at in kept]
    return staged(context, f"{data.name}_red", sizes, formula, "comm_reduce")


@TOPI.entry("schedule_*")
def default_schedule(context: Survey, outs: Any, *others: Any) -> Schedule:
    context.assume("TOPI's built-in schedules are not applied, so every stage is computed at root.")
    return create_schedule(context, others[0] if others and not isinstance(listed(outs)[0], Tensor) else outs)


@HELPERS.entry(*(f"tag.{name}" for name in _TAGS))
def has_tag(context: Context, tag: str, *, name: str) -> bool:
    return tag.startswith(_TAGS[name])


@HELPERS.entry()
def traverse_inline(context: Context, s: Schedule, final_op: Tensor, callback: Any) -> None:
    """Inline the injective stages that lead to this one, and give the callback each stage that is met."""
    seen: set[Tensor] = set()

    def visit(tensor: Tensor) -> None:
        seen.add(tensor)
        if tensor.tag.startswith(_TAGS["is_injective"]):
            if tensor not in s.sch.roots:
                context.call_on_stage(s, tensor, "compute_inline")
            for source in (x for x in tensor.input_tensors if x.formula is not None and x not in seen):
                visit(source)
        context.apply(callback, tensor)

    visit(final_op)
