"""The commonest operators of TOPI, as the stages that it makes, under its own names for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

from workbench.ir.diagnostics import refusal
from workbench.ir.extents import fold
from workbench.ir.ops import Reducer
from workbench.ir.scalars import ONE, ZERO, Expr
from workbench.repro.cpp.values import out_of_scope
from workbench.repro.tvm import building
from workbench.repro.tvm.context import Context
from workbench.repro.tvm.intrinsics import ELEMENTWISE, typed
from workbench.repro.tvm.te import COMBINERS, label, shape_of, stage
from workbench.repro.tvm.tensors import Loop, Tensor, index_loops, listed, reduce_loop, reduction, tensor_of
from workbench.repro.tvm.values import Value, apply, index_of, number_of, select, value_of

_BROADCASTING = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "floordiv": "floor_divide",
}


def _stage(context: Context, name: str, sizes: Sequence[Expr], formula: Callable[..., Any]) -> Tensor:
    axes = index_loops(sizes)
    return stage(context, name, axes, formula(*axes))


def _over(name: str, length: Expr) -> Loop:
    return reduce_loop(name, ZERO, length)


def _aligned(operand: Any, indices: Sequence[Value]) -> Any:
    if not isinstance(operand, Tensor):
        return operand
    last = indices[len(indices) - operand.ndim :]
    return operand.at(*(0 if size == ONE else index for size, index in zip(operand.sizes, last, strict=True)))


def _broadcast(shapes: Sequence[Sequence[Expr]]) -> list[Expr]:
    found = []
    for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE):
        if len(others := {size for size in sizes if size != ONE}) > 1:
            raise refusal("shape-mismatch", "The shapes of these tensors cannot be broadcast together.")
        found.append(others.pop() if others else ONE)
    return found[::-1]


def _elementwise(name: str, function: Callable[..., Value], context: Context, *operands: Any) -> Any:
    shapes = [x.sizes for x in operands if isinstance(x, Tensor)]
    if not shapes:
        return function(*operands)
    block = f"T_{_BROADCASTING.get(name, name)}" if len(operands) > 1 else "compute"
    return _stage(
        context, block, _broadcast(shapes), lambda *i: function(*(_aligned(x, i) for x in operands))
    )


def _mapped(context: Context, x: Any, function: Callable[[Value], Any], name: str = "compute") -> Tensor:
    return _stage(context, name, tensor_of(x).sizes, lambda *i: function(x.at(*i)))


def _axis(axis: Any, rank: int) -> int:
    return range(rank)[number_of(axis, "the axis")]


def _reduce(reducer: Reducer, context: Context, data: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    x = tensor_of(data)
    axes = range(x.ndim) if axis is None else sorted({_axis(each, x.ndim) for each in listed(axis)})
    over = {at: _over(f"k{at}", x.sizes[at]) for at in axes}
    kept = [at for at in range(x.ndim) if keepdims or at not in over]

    def formula(*indices: Value) -> Value:
        known = dict(zip(kept, indices, strict=True)) | over
        return reduction(reducer, x.at(*(known[at] for at in range(x.ndim))), list(over.values()))

    return _stage(context, f"{x.name}_red", [ONE if at in over else x.sizes[at] for at in kept], formula)


def _product(a: Value, b: Value, dtype: Any) -> Value:
    return a.astype(dtype) * b.astype(dtype) if dtype else a * b


def matmul(context: Context, a: Any, b: Any, transp_a: Any = False, transp_b: Any = False) -> Tensor:
    return _matmul(context, "T_matmul", a, b, None, bool(transp_a), bool(transp_b))


def _matmul(context: Context, name: str, a: Any, b: Any, dtype: Any, flips_a: bool, flips_b: bool) -> Tensor:
    *batch_a, rows, inner = tensor_of(a).sizes
    *batch_b, _, columns = tensor_of(b).sizes
    rows, inner = (inner, rows) if flips_a else (rows, inner)
    k = _over("k", inner)

    def formula(*indices: Value) -> Value:
        *batch, i, j = indices
        left = _aligned(a, [*batch, *((k, i) if flips_a else (i, k))])
        return reduction(
            Reducer.SUM, _product(left, _aligned(b, [*batch, *((j, k) if flips_b else (k, j))]), dtype), k
        )

    return _stage(
        context, name, [*_broadcast([batch_a, batch_b]), rows, b.sizes[-2] if flips_b else columns], formula
    )


def nn_matmul(
    context: Context,
    tensor_a: Any,
    tensor_b: Any,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: Any = False,
    transpose_b: Any = False,
) -> Tensor:
    name = f"T_matmul_{'NT'[bool(transpose_a)]}{'NT'[bool(transpose_b)]}"
    made = _matmul(context, name, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    if bias is None:
        return made
    return _stage(
        context, "compute", made.sizes, lambda *i: made.at(*i) + tensor_of(bias).at(i[-1]).astype(made.dtype)
    )


def dense(context: Context, data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Tensor:
    return nn_matmul(context, data, weight, bias, out_dtype, False, True)


def batch_matmul(
    context: Context,
    tensor_a: Any,
    tensor_b: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: Any = False,
    transpose_b: Any = True,
) -> Tensor:
    name = f"T_batch_matmul_{'NT'[bool(transpose_a)]}{'NT'[bool(transpose_b)]}"
    return _matmul(context, name, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


def softmax(context: Context, x: Any, axis: Any = -1) -> Tensor:
    at = _axis(axis, tensor_of(x).ndim)

    def reduced(name: str, reducer: Reducer, source: Tensor) -> Callable[..., Value]:
        made = _reduce(reducer, context, source, at)
        made.name = f"T_softmax_{name}"
        return lambda *i: made.at(*i[:at], *i[at + 1 :])

    peak = reduced("maxelem", Reducer.MAX, x)
    powers = _stage(context, "T_softmax_exp", x.sizes, lambda *i: apply("exp", x.at(*i) - peak(*i)))
    total = reduced("expsum", Reducer.SUM, powers)
    return _stage(context, "T_softmax_norm", x.sizes, lambda *i: powers.at(*i) / total(*i))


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

    return _stage(context, label(name, "PadInput"), sizes, formula)


def _pair(given: Any) -> list[int]:
    numbers = [number_of(each, "the stride, padding or dilation") for each in listed(given)]
    return numbers * 2 if len(numbers) == 1 else numbers


def _paddings(padding: Any, spans: Sequence[int]) -> tuple[list[int], list[int]]:
    if isinstance(padding, str):
        totals = [{"VALID": 0, "SAME": span - 1}[padding] for span in spans]
        return [(total + 1) // 2 for total in totals], [total // 2 for total in totals]
    sides = _pair(padding)
    return sides[:2], sides[2:] or sides[:2]


def _conv2d(
    layout: str,
    context: Context,
    x: Any,
    w: Any,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    out_dtype: Any = None,
) -> Tensor:
    """`layout` names the axes of the data, and then of the weights, where `i` and `o` are channels."""
    data, weights = layout.split()
    size, taps = (
        dict(zip(data, tensor_of(x).sizes, strict=True)),
        dict(zip(weights, tensor_of(w).sizes, strict=True)),
    )
    strides, gaps = dict(zip("hw", _pair(stride), strict=True)), dict(zip("hw", _pair(dilation), strict=True))
    spans = {
        axis: (number_of(Value(taps[axis]), "the size of the kernel") - 1) * gaps[axis] + 1 for axis in "hw"
    }
    sides = [dict(zip("hw", side, strict=True)) for side in _paddings(padding, list(spans.values()))]
    padded = pad(context, x, *([side.get(axis, 0) for axis in data] for side in sides), name="pad_temp")
    lengths = dict(zip(data, map(Value, padded.sizes), strict=True))
    size |= {axis: ((lengths[axis] - spans[axis]) // strides[axis] + 1).expr for axis in "hw"} | {
        "c": taps["o"]
    }
    over = {axis: _over(f"r{axis}", taps[axis]) for axis in weights if axis != "o"}

    def formula(*indices: Value) -> Value:
        at = dict(zip(data, indices, strict=True))
        read = at | {
            axis: _scaled(at[axis], strides[axis]) + _scaled(over[axis], gaps[axis]) for axis in "hw"
        }
        element = padded.at(*((read | {"c": over["i"]})[axis] for axis in data))
        weight = w.at(*((over | {"o": at["c"]})[axis] for axis in weights))
        return reduction(Reducer.SUM, _product(element, weight, out_dtype), list(over.values()))

    return _stage(context, f"conv2d_{data}", [size[axis] for axis in data], formula)


def _scaled(index: Value, factor: int) -> Value:
    return index if factor == 1 else index * factor


def conv2d(
    context: Context,
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    dilation: Any = 1,
    data_layout: Any = "NCHW",
    kernel_layout: Any = "",
    out_dtype: Any = None,
    layout: Any = None,
) -> Tensor:
    data_layout = layout or data_layout
    layouts = {"NCHW": "OIHW", "NHWC": "HWIO", "HWCN": "HWIO"}
    if data_layout not in layouts:
        raise out_of_scope("this layout of a convolution")
    layout = f"{data_layout} {kernel_layout or layouts[data_layout]}".lower()
    return _conv2d(layout, context, input, filter, strides, padding, dilation, out_dtype)


def transpose(context: Context, a: Any, axes: Any = None) -> Tensor:
    rank = tensor_of(a).ndim
    order = [_axis(axis, rank) for axis in axes] if axes else list(range(rank))[::-1]
    sizes = [a.sizes[axis] for axis in order]
    return _stage(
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
        return a.at(*[flat, *found][: a.ndim])  # type: ignore[no-any-return]

    return _stage(context, name, sizes, formula)


def expand_dims(context: Context, a: Any, axis: Any, num_newaxis: Any = 1) -> Tensor:
    at, count = _axis(axis, tensor_of(a).ndim + 1), min(number_of(num_newaxis, "num_newaxis"), 32)
    sizes = [*a.sizes[:at], *[ONE] * count, *a.sizes[at:]]
    return _stage(context, "T_expand_dims", sizes, lambda *i: a.at(*i[:at], *i[at + count :]))


def squeeze(context: Context, a: Any, axis: Any = None) -> Tensor:
    units = [at for at, size in enumerate(tensor_of(a).sizes) if size == ONE]
    gone = units if axis is None else [units[units.index(_axis(each, a.ndim))] for each in listed(axis)]
    kept = [at for at in range(a.ndim) if at not in gone]
    sizes = [a.sizes[at] for at in kept]
    return _stage(
        context,
        "T_squeeze",
        sizes,
        lambda *i: a.at(*(i[kept.index(at)] if at in kept else 0 for at in range(a.ndim))),
    )


def concatenate(context: Context, a_tuple: Any, axis: Any = 0) -> Tensor:
    parts = [tensor_of(part) for part in a_tuple]
    at, ends = _axis(axis, parts[0].ndim), [ZERO]
    for part in parts:
        ends.append(fold("add", ends[-1], part.sizes[at]))  # type: ignore[arg-type]

    def formula(*i: Value) -> Value:
        result = parts[0].at(*i)
        for part, start in zip(parts[1:], map(Value, ends[1:]), strict=False):
            result = select(apply("le", start, i[at]), part.at(*i[:at], i[at] - start, *i[at + 1 :]), result)
        return result

    return _stage(context, "T_concat", [*parts[0].sizes[:at], ends[-1], *parts[0].sizes[at + 1 :]], formula)


def broadcast_to(context: Context, data: Any, shape: Any) -> Tensor:
    sizes = _broadcast([tensor_of(data).sizes, shape_of(context, shape)])
    return _stage(context, "T_broadcast_to", sizes, lambda *i: _aligned(data, i))


def cast(context: Context, x: Any, dtype: Any) -> Tensor | Value:
    return (
        _mapped(context, x, lambda v: v.astype(dtype)) if isinstance(x, Tensor) else value_of(x).astype(dtype)
    )


def clip(context: Context, x: Any, a_min: Any, a_max: Any) -> Tensor:
    return _mapped(
        context, x, lambda v: apply("max", apply("min", v, typed(a_max, v.dtype)), typed(a_min, v.dtype))
    )


def leaky_relu(context: Context, x: Any, alpha: Any) -> Tensor:
    return _mapped(context, x, lambda v: select(apply("lt", 0, v), v, v * typed(alpha, v.dtype)))


def _total(*terms: Any) -> Value:
    return reduce(partial(apply, "add"), map(value_of, terms))


def full(context: Context, shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    return _stage(context, "T_full", shape_of(context, shape), lambda *i: typed(fill_value, dtype))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, name, function) for name, function in ELEMENTWISE.items()},
    **{reducer.value: partial(_reduce, reducer) for reducer in COMBINERS},
    **{f.__name__: f for f in (matmul, dense, batch_matmul, softmax, pad, conv2d, transpose, reshape)},
    **{
        f.__name__: f for f in (expand_dims, squeeze, concatenate, broadcast_to, cast, clip, leaky_relu, full)
    },
    "astype": cast,
    "elemwise_sum": lambda context, xs: _elementwise("elemwise_sum", _total, context, *xs),
    "mod": partial(_elementwise, "mod", ELEMENTWISE["truncmod"]),
    "relu": lambda context, x: _mapped(context, x, lambda v: apply("max", v, typed(0, v.dtype))),
    "identity": lambda context, x: _mapped(context, x, value_of),
    "conv2d_nchw": partial(_conv2d, "nchw oihw"),
    "conv2d_nhwc": partial(_conv2d, "nhwc hwio"),
    "conv2d_hwcn": partial(_conv2d, "hwcn hwio"),
}


def function_named(modules: Sequence[str], name: str) -> Callable[..., Any] | None:
    if name.startswith("schedule_") and "existing" not in name:
        return building.default_schedule
    if modules[-1] not in ("topi", "nn", "transform", "math", "broadcast", "reduction"):
        return None
    return (
        nn_matmul
        if (modules[-1], name) == ("nn", "matmul")
        else FUNCTIONS.get(name.removeprefix("broadcast_"), FUNCTIONS.get(name))
    )
