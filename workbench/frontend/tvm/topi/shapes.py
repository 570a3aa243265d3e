"""The operators that move elements and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial, reduce
from itertools import pairwise, zip_longest
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Const, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.intrinsics import typed
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.te import label, shape_of
from workbench.frontend.tvm.tensors import Tensor, listed, tensor_of
from workbench.frontend.tvm.topi.basics import (
    aligned,
    axis_of,
    broadcast,
    staged,
)
from workbench.frontend.tvm.values import Value, apply, index_of, number_of, plain, select, value_of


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

    filler = pad_value if isinstance(pad_value, Value) else typed(pad_value, x.dtype)

    def formula(*indices: Value) -> Value:
        inside = [
            index if low == ZERO else index - Value(low) for index, low in zip(indices, before, strict=True)
        ]
        tests = [
            test
            for index, size, low, high in zip(inside, x.sizes, before, after, strict=True)
            if (low, high) != (ZERO, ZERO)
            for test in (apply("le", 0, index), apply("lt", index, Value(size)))
        ]
        element = x.at(*inside)
        return select(reduce(partial(apply, "and"), tests), element, filler) if tests else element

    return staged(context, label(name, "PadInput"), sizes, formula, "injective,pad")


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
    """An axis that is named but is longer than 1 stays."""
    if axis is None:
        gone = [at for at, size in enumerate(tensor_of(a).sizes) if size == ONE]
    else:
        named = [axis_of(each, tensor_of(a).ndim) for each in listed(axis)]
        gone = [at for at in named if number_of(Value(a.sizes[at]), "the size of an axis to squeeze") == 1]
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
    sizes = shape_of(context, shape)
    if tuple(broadcast([tensor_of(data).sizes, sizes])) != sizes:
        raise refusal(
            Kind.SHAPE_MISMATCH, f"{data.variable or data.name} is larger than the shape to broadcast it to."
        )
    return staged(context, "T_broadcast_to", sizes, lambda *i: aligned(data, i), "broadcast")


def flatten(context: Context, data: Any) -> Tensor:
    first, *rest = map(Value, tensor_of(data).sizes)
    return reshape(context, data, [first, reduce(Value.__mul__, rest, value_of(1))], "compute")


def _sliced(context: Context, name: str, a: Tensor, spans: Mapping[int, range]) -> Tensor:
    def formula(*i: Value) -> Value:
        return a.at(*(x * spans[at].step + spans[at].start if at in spans else x for at, x in enumerate(i)))

    sizes = [Const(len(spans[at])) if at in spans else size for at, size in enumerate(a.sizes)]
    return staged(context, name, sizes, formula)


def _whole(a: Tensor, axis: int) -> range:
    return range(number_of(Value(a.sizes[axis]), "the size of an axis that is sliced"))


def strided_slice(
    context: Context, a: Any, begin: Any, end: Any, strides: Any = None, axes: Any = None
) -> Tensor:
    places = [axis_of(axis, tensor_of(a).ndim) for axis in axes or range(len(begin))]
    parts = zip(places, zip_longest(map(plain, begin), map(plain, end), strides or ()), strict=True)
    return _sliced(context, "T_strided_slice", a, {at: _whole(a, at)[slice(*ends)] for at, ends in parts})


def split(context: Context, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    at = axis_of(axis, tensor_of(ary).ndim)
    whole, cuts = _whole(ary, at), indices_or_sections
    if not isinstance(cuts, list | tuple):
        if not 0 < (count := number_of(cuts, "the number of sections")) <= len(whole):
            raise refusal(Kind.SHAPE_MISMATCH, f"{len(whole)} elements do not make {count} sections.")
        length = math.ceil(len(whole) / count)  # the last sections may be shorter
        cuts = range(length, length * count, length)
    context.spend(len(cuts))
    if any(i >= j for i, j in pairwise([0, *cuts])):
        raise refusal(Kind.BAD_ARGUMENT, "The indices of a split must be positive, and in increasing order.")
    return [_sliced(context, "T_split", ary, {at: whole[i:j]}) for i, j in pairwise([0, *cuts, None])]


def take(
    context: Context, a: Any, indices: Any, axis: Any = None, batch_dims: Any = 0, mode: Any = "clip"
) -> Tensor:
    if number_of(batch_dims, "batch_dims"):
        raise out_of_scope("take with batch_dims")
    x = (
        tensor_of(a)
        if axis is not None
        else reshape(context, a, [reduce(Value.__mul__, map(Value, a.sizes))])
    )
    at, count = axis_of(axis or 0, x.ndim), tensor_of(indices).ndim
    size = Value(x.sizes[at])

    def formula(*i: Value) -> Value:
        index = indices.at(*i[at : at + count])
        within = {"fast": index, "wrap": index % size, "clip": apply("min", apply("max", index, 0), size - 1)}
        return x.at(*i[:at], within[mode], *i[at + count :])

    return staged(context, "T_take", [*x.sizes[:at], *indices.sizes, *x.sizes[at + 1 :]], formula)


def dilate(context: Context, data: Any, strides: Any, dilation_value: Any = 0.0, name: Any = None) -> Tensor:
    x, gaps = tensor_of(data), [number_of(stride, "the stride") for stride in strides]

    def formula(*indices: Value) -> Value:
        pairs = list(zip(indices, gaps, strict=True))
        tests = [(index % gap).equal(0) for index, gap in pairs if gap != 1]
        element = x.at(*(index if gap == 1 else index // gap for index, gap in pairs))
        return select(
            reduce(partial(apply, "and"), tests, value_of(True)), element, typed(dilation_value, x.dtype)
        )

    sizes = [((Value(size) - 1) * gap + 1).expr for size, gap in zip(x.sizes, gaps, strict=True)]
    return staged(context, label(name, "DilatedInput"), sizes, formula, "injective,dilate")
