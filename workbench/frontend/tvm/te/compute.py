"""The functions that make tensor expressions, under `tvm` or `te`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import Const, Expr, IndexVar, Symbol, find
from workbench.arith.interval import Interval, Intervals
from workbench.arith.simplify import bounds, simplify
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.python.values import Function
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.context import Context, undefined_name
from workbench.frontend.tvm.library import FUNCTIONS, Shape
from workbench.frontend.tvm.tensors import (
    Loop,
    Tensor,
    Thread,
    computed,
    index_loops,
    label,
    listed,
    reduce_loop,
)
from workbench.frontend.tvm.values import Read, Value, dtype_of, index_of, mistaken, value_of

_TENSOR_WORK = 100


@FUNCTIONS.entry()
def placeholder(context: Context, shape: Shape, dtype: Any = None, name: Any = None) -> Tensor:
    if missing := undefined_name(dtype):
        context.assume(f"The text does not define {missing}, so it is assumed to be float32.")
    made = Tensor(
        label(name, "placeholder"), shape, dtype_of((not missing and dtype) or "float32"), context.line
    )
    context.tensors.append(made)
    return made


def stage(context: Context, name: str, axes: Sequence[Loop], value: Any, tag: str = "") -> Tensor:
    made = computed(name, axes, value_of(value), context.line, context.reduce_axes)
    made.tag = tag
    context.py.spend(_TENSOR_WORK + value_of(value).size // 4)
    context.tensors.append(made)
    return made


def staged(
    context: Context, name: str, sizes: Sequence[Expr], formula: Callable[..., Any], tag: str = "injective"
) -> Tensor:
    """`compute`, with a function of the reader's own."""
    axes = index_loops(sizes)
    return stage(context, name, axes, formula(*axes), tag)


@FUNCTIONS.entry()
def compute(
    context: Context,
    shape: Shape,
    fcompute: Any,
    name: Any = None,
    tag: Any = "",
    *others: Any,
    **options: Any,
) -> Tensor | tuple[Tensor, ...]:
    axes, name = index_loops(shape, parameter_names(fcompute, len(shape))), label(name, "compute")
    outer, context.indices = context.indices, axes
    try:
        results = listed(context.apply(fcompute, *axes))
    finally:
        context.indices = outer
    if len(results) == 1:
        return stage(context, name, axes, results[0], tag if isinstance(tag, str) else "")
    context.assume(
        "Each result of this compute becomes a separate stage. "
        "Steps on the operation's loops apply to the first stage."
    )
    several = [stage(context, f"{name}_v{at}", axes, result) for at, result in enumerate(results)]
    for made in several:
        made.outputs = several
    return tuple(several)


def parameter_names(function: Any, count: int) -> Sequence[str]:
    """Those of a function that is to be given so many indices."""
    if not isinstance(function, Function):
        return ()
    names = [parameter.arg for parameter in function.parameters.args]
    least = len([name for name in names if name not in function.defaults])
    if least > count or (len(names) < count and not function.parameters.vararg):
        message = f"The shape has {count} axes, but the function takes {len(names)} indices."
        raise refusal(Kind.SHAPE_MISMATCH, message)
    return names[:count]


@FUNCTIONS.entry("var", "size_var", "Var", "SizeVar")
def var(context: Context, name: Any = "tindex", dtype: DType = DType.INT32, span: Any = None) -> Value:
    return context.symbol(label(name, "size"), dtype)


@FUNCTIONS.entry()
def reduce_axis(context: Context, dom: Any, name: Any = "rv", thread_tag: Any = "", span: Any = None) -> Loop:
    if not isinstance(dom, list | tuple) or len(dom) != 2:
        raise mistaken(dom, "the range of a reduce_axis, as (start, stop),")
    start, stop = (index_of(context.size(end), "the range") for end in dom)
    length, longest = lengths_of(context, name := label(name, "rv"), start, stop, context.indices)
    made = reduce_loop(name, longest, start)
    if longest is not length:
        context.assume(
            f"{made.name} has a variable extent, so its loop runs to the maximum extent and "
            "skips the extra iterations."
        )
        made.guard = made.expr < stop
    context.reduce_axes.append(made)
    return made


def lengths_of(
    context: Context, name: str, start: Expr, stop: Expr, indices: Sequence[Loop] = ()
) -> tuple[Expr, Expr]:
    """The length of a range, and the most that it comes to over the indices that it depends on."""
    length = length if is_extent(length := fold("sub", stop, start)) else simplify(length)
    if bounds(length)[1] < 0:
        context.assume(
            f"The range of {name} ends before it starts, so it is empty. Write it as (start, stop)."
        )
    if is_extent(length):
        return length, length
    longest = None if find(Read, length) else highest(length, indices)
    if longest is None or not is_extent(longest):
        raise out_of_scope("a loop or a reduction whose length depends on data")
    return length, longest if (most := bounds(longest)[1]) == math.inf else Const(max(int(most), 0))


def highest(index: Expr, indices: Sequence[Loop] = ()) -> Expr | None:
    lengths = {x.expr: x.length for x in indices} | {var: var.extent for var in find(IndexVar, index)}
    return Intervals({var: Interval.below(length) for var, length in lengths.items()}).of(index).high


@FUNCTIONS.entry()
def thread_axis(context: Context, dom: Any = None, tag: str = "", name: Any = "", span: Any = None) -> Thread:
    tag = dom if isinstance(dom, str) else tag
    return Thread(Symbol(tag), tag=tag)
