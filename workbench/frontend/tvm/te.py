"""The functions that make tensor expressions, under `tvm` or `te`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import Call, Const, Expr, Symbol, find
from workbench.arith.interval import Interval, Intervals
from workbench.arith.simplify import bounds, simplify
from workbench.frontend.interp.values import Unknown, out_of_scope
from workbench.frontend.tvm.extremes import Choice, choice_of, chosen_item
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.tensors import (
    Loop,
    Tensor,
    computed,
    index_loops,
    is_identity,
    listed,
    reduce_loop,
    reduction,
    sizes_of,
)
from workbench.frontend.tvm.values import Native, Read, Value, apply, dtype_of, index_of, mistaken, value_of
from workbench.ir.op import Reducer

_TENSOR_WORK = 100
COMBINERS = {Reducer.SUM: "add", Reducer.PROD: "mul", Reducer.MAX: "max", Reducer.MIN: "min"}
REDUCERS = {name: reducer for reducer, name in COMBINERS.items()} | {"or": Reducer.MAX, "and": Reducer.MIN}


@dataclass(eq=False, kw_only=True)
class Thread(Value):
    """What `thread_axis` gives."""

    tag: str


def label(name: Any, otherwise: str) -> str:
    return re.sub(r"\W", "_", name[:80]) if isinstance(name, str) and name.strip() else otherwise


def shape_of(context: Context, shape: Any) -> Any:
    return sizes_of(
        [context.size(size) for size in listed(shape)] if not isinstance(shape, Unknown) else shape
    )


def placeholder(context: Context, shape: Any, dtype: Any = None, name: Any = None) -> Tensor:
    if isinstance(dtype, Unknown) and (dtype.name or "").isidentifier():
        context.assume(f"The text does not define {dtype.name}, so it is taken as float32.")
        dtype = None
    sizes = shape_of(context, shape)
    made = Tensor(label(name, "placeholder"), sizes, dtype_of(dtype or "float32"), context.line)
    context.tensors.append(made)
    return made


def stage(context: Context, name: str, axes: Sequence[Loop], value: Any) -> Tensor:
    made = computed(name, axes, value_of(value), context.line, context.reduce_axes)
    context.spend(_TENSOR_WORK + value_of(value).size // 4)
    context.tensors.append(made)
    return made


def compute(
    context: Context,
    shape: Any,
    fcompute: Any,
    name: Any = None,
    tag: Any = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Tensor | tuple[Tensor, ...]:
    sizes = shape_of(context, shape)
    axes = index_loops(sizes, context.parameter_names(fcompute, len(sizes)))
    outer, context.indices = context.indices, axes
    try:
        result = context.apply(fcompute, list(axes), {})
    finally:
        context.indices = outer
    if not isinstance(result, list | tuple) or len(result) == 1:
        made = stage(context, label(name, "compute"), axes, listed(result)[0])
        made.tag = tag if isinstance(tag, str) else ""
        return made
    context.assume("Each result is a stage. Steps on the operation's loops apply to the first.")
    several = [stage(context, f"{label(name, 'compute')}_v{at}", axes, x) for at, x in enumerate(result)]
    for made in several:
        made.outputs = several
    return tuple(several)


def var(context: Context, name: Any = "tindex", dtype: Any = "int32", span: Any = None) -> Value:
    return context.symbol(label(name, "size"), dtype_of(dtype))


def reduce_axis(context: Context, dom: Any, name: Any = "rv", thread_tag: Any = "", span: Any = None) -> Loop:
    if not isinstance(dom, list | tuple) or len(dom) != 2:
        raise mistaken(dom, "the range of a reduce_axis, as (start, stop),")
    start, stop = (index_of(context.size(end), "the range") for end in dom)
    length = fold("sub", stop, start)
    if not is_extent(length):
        length = simplify(length)
    longest = length if is_extent(length) else _longest(length, context.indices)
    made = reduce_loop(label(name, "rv"), start, longest)
    if longest is not length:
        context.assume(f"{made.name} runs over its longest range, and skips the terms beyond its end.")
        made.guard = made.expr < stop
    context.reduce_axes.append(made)
    return made


def _longest(length: Expr, indices: Sequence[Loop]) -> Expr:
    """The most that a length comes to, over the indices of the stage that is being made."""
    values = Intervals({axis.expr: Interval.below(axis.length) for axis in indices})
    longest = None if find(Read, length) else values.of(simplify(length)).high
    if longest is None or not is_extent(longest):
        raise out_of_scope("a reduction whose length depends on data")
    return longest if (most := bounds(longest)[1]) == math.inf else Const(max(int(most), 0))


def thread_axis(context: Context, dom: Any = None, tag: Any = "", name: Any = "", span: Any = None) -> Thread:
    tag = dom if isinstance(dom, str) else tag
    if not isinstance(tag, str):
        raise mistaken(tag, "the name of the thread")
    return Thread(Symbol(tag), tag=tag)


def reduce(
    reducer: Reducer, expr: Any, axis: Any, *others: Any, where: Any = None, init: Any = None
) -> Value:
    """`te.max(a, k)` reduces if `k` is a reduce axis, and is otherwise the greater of the two."""
    if not (isinstance(axis, list | tuple) or (isinstance(axis, Loop) and axis.is_reduction)):
        result = value_of(expr)
        for operand in (axis, *others):
            result = apply(COMBINERS[reducer], result, operand)
        return result
    if isinstance(expr, list | tuple):
        raise out_of_scope("reductions of several values at once, unless by a comm_reducer")
    where, init = (*others, *(where, init)[len(others) :])
    result = reduction(reducer, expr, axis, where)
    return result if init is None else apply(COMBINERS[reducer], value_of(init).astype(result.dtype), result)


def comm_reducer(context: Context, fcombine: Any, fidentity: Any, name: Any = None) -> Native:
    def custom(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        terms, is_tuple = [value_of(term) for term in listed(expr)], isinstance(expr, list | tuple)
        types = [term.dtype.arithmetic for term in terms]
        sides = [[Value(Symbol(f"{side}{at}", t), t) for at, t in enumerate(types)] for side in "ab"]
        combined = _items(context.apply(fcombine, [side if is_tuple else side[0] for side in sides], {}))
        starts = _items(
            context.apply(fidentity, [term.dtype.value for term in terms], {}) if init is None else init
        )
        if len(terms) == 2 and (pair := _extreme_and_item(context, terms, sides, combined, axis, where)):
            return pair
        results = []
        for term, a, b, both, start in zip(terms, *sides, combined, starts, strict=True):
            reducer, start = _reducer(both.expr, a, b), start.astype(term.dtype)
            first = None if is_identity(reducer, start.stored) else start
            results.append(reduce(reducer, term, listed(axis), where=where, init=first))
        return tuple(results) if is_tuple else results[0]

    return Native(custom, "a reducer")


def _extreme_and_item(
    context: Context,
    terms: list[Value],
    sides: list[list[Value]],
    combined: list[Value],
    axis: Any,
    where: Any,
) -> tuple[Value, ...] | None:
    """The two results, if the reducer is a kind of argmax. Its item may come before its value, or after."""
    for order in (1, -1):
        if choice := choice_of(*([x.expr for x in pair[::order]] for pair in (combined, *sides))):
            found = item_of(context, context.indices, choice, terms[::order], listed(axis), where)
            return (found, reduction(choice.extreme, terms[::order][1], axis, where))[::order]
    return None


def item_of(
    context: Context,
    axes: Sequence[Loop],
    choice: Choice,
    terms: Sequence[Value],
    loops: list[Loop],
    where: Any,
) -> Value:
    context.assume("The extreme value is found first, in a stage of its own, and its index after that.")
    item, value = terms
    return chosen_item(
        choice, item, value, loops, where, lambda x: stage(context, "extreme", axes, x).at(*axes)
    )


def _items(given: Any) -> list[Value]:
    return [value_of(item) for item in listed(given)]


def _reducer(both: Expr, a: Value, b: Value) -> Reducer:
    """The one that combines `a` and `b` into `both`."""
    known = REDUCERS if a.dtype is DType.BOOL else COMBINERS.values()
    if isinstance(both, Call) and both.function in known and {*both.args} == {a.expr, b.expr}:
        return REDUCERS[both.function]
    raise out_of_scope("reducers other than sums, products, maxima, minima, argmax and argmin")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (placeholder, compute, var, reduce_axis, thread_axis, comm_reducer)},
    **dict.fromkeys(("size_var", "Var", "SizeVar"), var),
}
REDUCTIONS: dict[str, Callable[..., Any]] = {
    reducer.value: partial(reduce, reducer) for reducer in (Reducer.SUM, Reducer.MAX, Reducer.MIN)
}
