"""The operators that move elements and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial, reduce
from itertools import accumulate, pairwise, zip_longest
from typing import Any

from workbench.arith.evaluate import fold, fold_all
from workbench.arith.expr import ONE, ZERO, Const, Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.limits import LIMITS
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.intrinsics import typed
from workbench.frontend.tvm.library import TOPI, Shape
from workbench.frontend.tvm.te.compute import staged
from workbench.frontend.tvm.tensors import Tensor, label
from workbench.frontend.tvm.topi.basics import aligned, axes_of, broadcast
from workbench.frontend.tvm.values import Value, apply, flat_index, number_of, plain, select, unflattened


def _where_all(tests: list[Value], element: Value, filler: Value) -> Value:
    return select(reduce(partial(apply, "and"), tests), element, filler) if tests else element


@TOPI.entry()
def pad(
    context: Context,
    data: Tensor,
    pad_before: list[Expr],
    pad_after: list[Expr] | None = None,
    pad_value: Any = 0.0,
    name: Any = None,
) -> Tensor:
    sides = list(zip(data.sizes, pad_before, pad_after or pad_before, strict=True))
    filler = pad_value if isinstance(pad_value, Value) else typed(pad_value, data.dtype)

    def formula(*indices: Value) -> Value:
        inside, tests = [], list[Value]()
        for index, (size, low, high) in zip(indices, sides, strict=True):
            inside.append(index := index if low == ZERO else index - Value(low))
            if (low, high) != (ZERO, ZERO):
                tests += [apply("le", 0, index), apply("lt", index, Value(size))]
        return _where_all(tests, data.at(*inside), filler)

    return staged(
        context, label(name, "PadInput"), [fold_all("add", x) for x in sides], formula, "injective,pad"
    )


@TOPI.entry()
def dilate(
    context: Context, data: Tensor, strides: list[int], dilation_value: Any = 0.0, name: Any = None
) -> Tensor:
    def formula(*indices: Value) -> Value:
        pairs = list(zip(indices, strides, strict=True))
        element = data.at(*(index if gap == 1 else index // gap for index, gap in pairs))
        tests = [(index % gap).equal(0) for index, gap in pairs if gap != 1]
        return _where_all(tests, element, typed(dilation_value, data.dtype))

    sizes = [((Value(size) - 1) * gap + 1).expr for size, gap in zip(data.sizes, strides, strict=True)]
    return staged(context, label(name, "DilatedInput"), sizes, formula, "injective,dilate")


def _rearranged(context: Context, name: str, a: Tensor, order: list[int | None]) -> Tensor:
    """Its axes are those of `a` in this order, with None for a new one. Those left out have one element."""

    def formula(*i: Value) -> Value:
        return a.at(*(i[order.index(axis)] if axis in order else 0 for axis in range(a.ndim)))

    return staged(context, name, [ONE if axis is None else a.sizes[axis] for axis in order], formula)


@TOPI.entry()
def transpose(context: Context, a: Tensor, axes: list[int] | None = None) -> Tensor:
    if sorted(order := axes_of(a, axes or range(a.ndim)[::-1])) != list(range(a.ndim)):
        raise refusal(Kind.BAD_ARGUMENT, f"A transpose must name each axis of {a.label} once.")
    return _rearranged(context, "T_transpose", a, [*order])


@TOPI.entry()
def expand_dims(context: Context, a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    at, new = range(a.ndim + 1)[axis], [None] * min(num_newaxis, LIMITS.tvm_axes)
    return _rearranged(context, "T_expand_dims", a, [*range(at), *new, *range(at, a.ndim)])


@TOPI.entry()
def squeeze(context: Context, a: Tensor, axis: list[int] | None = None) -> Tensor:
    """An axis that is named but is longer than 1 stays."""
    gone = [at for at, size in enumerate(a.sizes) if size == ONE]
    if axis is not None:
        gone = [at for at in axes_of(a, axis) if len(_whole(a, at)) == 1]
    return _rearranged(context, "T_squeeze", a, [at for at in range(a.ndim) if at not in gone])


@TOPI.entry()
def reshape(context: Context, a: Tensor, newshape: Shape, name: str = "T_reshape") -> Tensor:
    return staged(context, name, newshape, lambda *i: a.at(*unflattened(flat_index(i, newshape), a.sizes)))


@TOPI.entry()
def flatten(context: Context, data: Tensor) -> Tensor:
    return reshape(context, data, (data.sizes[0], fold_all("mul", data.sizes[1:])), "compute")


@TOPI.entry()
def concatenate(context: Context, a_tuple: list[Tensor], axis: int = 0) -> Tensor:
    first, [at] = a_tuple[0], axes_of(a_tuple[0], [axis])
    ends = list(accumulate((part.sizes[at] for part in a_tuple), partial(fold, "add")))

    def formula(*i: Value) -> Value:
        result = first.at(*i)
        for part, start in zip(a_tuple[1:], map(Value, ends), strict=False):
            result = select(apply("le", start, i[at]), part.at(*i[:at], i[at] - start, *i[at + 1 :]), result)
        return result

    return staged(context, "T_concat", [*first.sizes[:at], ends[-1], *first.sizes[at + 1 :]], formula)


@TOPI.entry()
def broadcast_to(context: Context, data: Tensor, shape: Shape) -> Tensor:
    if broadcast(data.sizes, shape) != shape:
        raise refusal(Kind.SHAPE_MISMATCH, f"{data.label} is larger than the shape to broadcast it to.")
    return staged(context, "T_broadcast_to", shape, lambda *i: aligned(data, i), "broadcast")


def _sliced(context: Context, name: str, a: Tensor, spans: Mapping[int, range]) -> Tensor:
    def formula(*i: Value) -> Value:
        return a.at(*(x * spans[at].step + spans[at].start if at in spans else x for at, x in enumerate(i)))

    sizes = [Const(len(spans[at])) if at in spans else size for at, size in enumerate(a.sizes)]
    return staged(context, name, sizes, formula)


def _whole(a: Tensor, axis: int) -> range:
    return range(number_of(Value(a.sizes[axis]), "the size of an axis that is sliced or squeezed"))


@TOPI.entry()
def strided_slice(
    context: Context, a: Tensor, begin: Any, end: Any, strides: Any = None, axes: list[int] | None = None
) -> Tensor:
    ends = zip_longest(map(plain, begin), map(plain, end), strides or ())
    parts = zip(axes_of(a, axes or range(len(begin))), ends, strict=True)
    return _sliced(context, "T_strided_slice", a, {at: _whole(a, at)[slice(*each)] for at, each in parts})


@TOPI.entry()
def split(context: Context, ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    [at] = axes_of(ary, [axis])
    whole, cuts = _whole(ary, at), indices_or_sections
    if not isinstance(cuts, list | tuple):
        if not 0 < (count := number_of(cuts, "the number of sections")) <= len(whole):
            raise refusal(Kind.SHAPE_MISMATCH, f"Cannot split {len(whole)} elements into {count} sections.")
        length = math.ceil(len(whole) / count)  # the last sections may be shorter
        cuts = range(length, length * count, length)
    context.py.spend(len(cuts))
    if any(i >= j for i, j in pairwise([0, *cuts])):
        raise refusal(Kind.BAD_ARGUMENT, "The indices of a split must be positive, and in increasing order.")
    return [_sliced(context, "T_split", ary, {at: whole[i:j]}) for i, j in pairwise([0, *cuts, None])]


@TOPI.entry()
def take(
    context: Context,
    a: Tensor,
    indices: Tensor,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> Tensor:
    if batch_dims:
        raise out_of_scope("take with batch_dims")
    x = reshape(context, a, (fold_all("mul", a.sizes),)) if axis is None else a
    [at] = axes_of(x, [axis or 0])

    def formula(*i: Value) -> Value:
        index, size = indices.at(*i[at : at + indices.ndim]), Value(x.sizes[at])
        within = {"fast": index, "wrap": index % size, "clip": apply("min", apply("max", index, 0), size - 1)}
        return x.at(*i[:at], within[mode], *i[at + indices.ndim :])

    return staged(context, "T_take", [*x.sizes[:at], *indices.sizes, *x.sizes[at + 1 :]], formula)
