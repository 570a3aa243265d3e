"""The operators that move elements and compute nothing."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from workbench.ir.extents import fold
from workbench.ir.scalars import ONE, ZERO, Expr
from workbench.repro.tvm.context import Context
from workbench.repro.tvm.intrinsics import typed
from workbench.repro.tvm.te import label, shape_of
from workbench.repro.tvm.tensors import Tensor, listed, tensor_of
from workbench.repro.tvm.topi.basics import (
    aligned,
    axis_of,
    broadcast,
    staged,
)
from workbench.repro.tvm.values import Value, apply, index_of, number_of, select, value_of


def pad(
    context: Context,
    data: Any,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0.0,
    name: Any = None,
) -> Tensor:
    x = tensor_of(data)
    before, after = (
        [index_of(n, "the padding") for n in side] for side in (pad_before, pad_after or pad_before)
    )
    sizes = [
        fold("add", fold("add", *sides[:2]), sides[2]) for sides in zip(x.sizes, before, after, strict=True)
    ]

    def formula(*indices: Value) -> Value:
        inside = [
            index if low == ZERO else index - Value(low) for index, low in zip(indices, before, strict=True)
        ]
        tests = [
            test
            for index, size, padded in zip(inside, x.sizes, sizes, strict=True)
            for test in ([apply("le", 0, index), apply("lt", index, Value(size))] if size != padded else [])
        ]
        element = x.at(*inside)
        return (
            select(reduce(partial(apply, "and"), tests), element, typed(pad_value, x.dtype))
            if tests
            else element
        )

    return staged(context, label(name, "PadInput"), sizes, formula)


def transpose(context: Context, a: Any, axes: Any = None) -> Tensor:
    rank = tensor_of(a).ndim
    order = [axis_of(axis, rank) for axis in axes] if axes else list(range(rank))[::-1]
    sizes = [a.sizes[axis] for axis in order]
    return staged(
        context, "T_transpose", sizes, lambda *i: a.at(*(i[order.index(axis)] for axis in range(rank)))
    )


def reshape(context: Context, a: Any, newshape: Any, name: str = "T_reshape") -> Tensor:
    sizes = shape_of(context, newshape)

    def formula(*indices: Value) -> Value:
        flat = reduce(
            lambda total, pair: total * Value(pair[1]) + pair[0],
            zip(indices[1:], sizes[1:], strict=True),
            indices[0] if indices else value_of(0),
        )
        found: list[Value] = []
        for size in tensor_of(a).sizes[:0:-1]:
            flat, found = flat // Value(size), [flat % Value(size), *found]
        return tensor_of(a).at(*[flat, *found][: a.ndim])

    return staged(context, name, sizes, formula)


def expand_dims(context: Context, a: Any, axis: Any, num_newaxis: Any = 1) -> Tensor:
    at, count = axis_of(axis, tensor_of(a).ndim + 1), min(number_of(num_newaxis, "num_newaxis"), 32)
    sizes = [*a.sizes[:at], *[ONE] * count, *a.sizes[at:]]
    return staged(context, "T_expand_dims", sizes, lambda *i: a.at(*i[:at], *i[at + count :]))


def squeeze(context: Context, a: Any, axis: Any = None) -> Tensor:
    units = [at for at, size in enumerate(tensor_of(a).sizes) if size == ONE]
    gone = units if axis is None else [units[units.index(axis_of(each, a.ndim))] for each in listed(axis)]
    kept = [at for at in range(a.ndim) if at not in gone]
    sizes = [a.sizes[at] for at in kept]
    return staged(
        context,
        "T_squeeze",
        sizes,
        lambda *i: a.at(*(i[kept.index(at)] if at in kept else 0 for at in range(a.ndim))),
    )


def concatenate(context: Context, a_tuple: Any, axis: Any = 0) -> Tensor:
    parts = [tensor_of(part) for part in a_tuple]
    at, ends = axis_of(axis, parts[0].ndim), list[Expr]([ZERO])
    for part in parts:
        ends.append(fold("add", ends[-1], part.sizes[at]))

    def formula(*i: Value) -> Value:
        result = parts[0].at(*i)
        for part, start in zip(parts[1:], map(Value, ends[1:]), strict=False):
            result = select(apply("le", start, i[at]), part.at(*i[:at], i[at] - start, *i[at + 1 :]), result)
        return result

    return staged(context, "T_concat", [*parts[0].sizes[:at], ends[-1], *parts[0].sizes[at + 1 :]], formula)


def broadcast_to(context: Context, data: Any, shape: Any) -> Tensor:
    sizes = broadcast([tensor_of(data).sizes, shape_of(context, shape)])
    return staged(context, "T_broadcast_to", sizes, lambda *i: aligned(data, i))
