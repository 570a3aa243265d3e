"""Convolutions and pooling, over two axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.arith.expr import Const, Expr
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.intrinsics import INTRINSICS
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.tensors import Loop, Tensor, listed, reduction, tensor_of
from workbench.frontend.tvm.topi.basics import (
    mapped,
    product,
    running_over,
    staged,
)
from workbench.frontend.tvm.topi.shapes import pad
from workbench.frontend.tvm.values import Value, number_of, plain, value_of
from workbench.ir.op import Reducer


def _pair(given: Any) -> list[int]:
    numbers = [number_of(each, "the stride, padding or dilation") for each in listed(given)]
    return numbers * 2 if len(numbers) == 1 else numbers


def _paddings(padding: Any, spans: Sequence[int]) -> tuple[list[int], list[int]]:
    if isinstance(padding, str):
        totals = [{"VALID": 0, "SAME": span - 1}[padding] for span in spans]
        return [(total + 1) // 2 for total in totals], [total // 2 for total in totals]
    sides = _pair(padding)
    return sides[:2], sides[2:] or sides[:2]


class _Window:
    """How a window of `taps` slides over the axes `h` and `w` of data in this `layout`."""

    def __init__(self, layout: str, taps: Sequence[Any], stride: Any, padding: Any, dilation: Any) -> None:
        self.layout = layout
        self.strides, self.gaps = (dict(zip("hw", _pair(x), strict=True)) for x in (stride, dilation))
        self.spans = {axis: (n - 1) * self.gaps[axis] + 1 for axis, n in zip("hw", _pair(taps), strict=True)}
        sides = [dict(zip("hw", side, strict=True)) for side in _paddings(padding, [*self.spans.values()])]
        self.before, self.after = ([side.get(axis, 0) for axis in layout] for side in sides)

    def sizes(self, padded: Tensor) -> dict[str, Expr]:
        sizes = dict(zip(self.layout, padded.sizes, strict=True))
        return sizes | {x: ((Value(sizes[x]) - self.spans[x]) // self.strides[x] + 1).expr for x in "hw"}

    def read(self, padded: Tensor, at: Mapping[str, Value], over: Mapping[str, Loop]) -> Value:
        moved = {x: _scaled(at[x], self.strides[x]) + _scaled(over[x], self.gaps[x]) for x in "hw"}
        return padded.at(*({**at, **moved}[axis] for axis in self.layout))


def convolution(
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
    taps = dict(zip(weights, tensor_of(w).sizes, strict=True))
    window = _Window(data, [Value(taps[axis]) for axis in "hw"], stride, padding, dilation)
    padded = pad(context, x, window.before, window.after, name="pad_temp")
    sizes = window.sizes(padded) | {"c": taps["o"]}
    taps["i"] = padded.sizes[data.index("c")]
    over = {axis: running_over(f"r{axis}", taps[axis]) for axis in ("ihw" if data == "nchw" else "hwi")}

    def formula(*indices: Value) -> Value:
        at = dict(zip(data, indices, strict=True))
        element = window.read(padded, at | {"c": over["i"]}, over)
        weight = w.at(*({**over, "o": at["c"]}[axis] for axis in weights))
        return reduction(Reducer.SUM, product(element, weight, out_dtype), list(over.values()))

    return staged(context, f"conv2d_{data}", [sizes[axis] for axis in data], formula, f"conv2d_{data}")


def conv2d_nhwc(
    context: Context, x: Any, w: Any, stride: Any, padding: Any, dilation: Any = 1, out_dtype: Any = "float32"
) -> Tensor:
    """It is the only convolution whose default type is not the data's."""
    return convolution("nhwc hwio", context, x, w, stride, padding, dilation, out_dtype)


def depthwise(
    layout: str,
    context: Context,
    x: Any,
    w: Any,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    out_dtype: Any = None,
) -> Tensor:
    """As `convolution`, but each channel `i` has `o` filters of its own."""
    data, weights = layout.split()
    taps = dict(zip(weights, map(Value, tensor_of(w).sizes), strict=True))
    window = _Window(data, [taps[axis] for axis in "hw"], stride, padding, dilation)
    padded = pad(context, x, window.before, window.after, name="PaddedInput")
    sizes = window.sizes(padded) | {"c": (Value(padded.sizes[data.index("c")]) * taps["o"]).expr}
    over = {axis: running_over(f"d{axis}", taps[axis].expr) for axis in "hw"}

    def formula(*indices: Value) -> Value:
        at = dict(zip(data, indices, strict=True))
        channel, own = (at["c"], 0) if plain(taps["o"]) == 1 else (at["c"] // taps["o"], at["c"] % taps["o"])
        weight = w.at(*({**over, "i": channel, "o": own}[axis] for axis in weights))
        term = product(window.read(padded, at | {"c": channel}, over), weight, out_dtype)
        return reduction(Reducer.SUM, term, list(over.values()))

    return staged(
        context, "DepthwiseConv2d", [sizes[axis] for axis in data], formula, f"depthwise_conv2d_{data}"
    )


def depthwise_nhwc(
    context: Context,
    x: Any,
    w: Any,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    kernel_layout: Any = "HWOI",
    out_dtype: Any = None,
) -> Tensor:
    """TVM's `O` is the data's channel here. Older versions take `out_dtype` in the place of the layout."""
    layouts = {"HWOI": "nhwc hwio", "HWIO": "nhwc hwoi"}
    if kernel_layout not in layouts:
        kernel_layout, out_dtype = "HWOI", kernel_layout
    return depthwise(layouts[kernel_layout], context, x, w, stride, padding, dilation, out_dtype)


def pool2d(
    context: Context,
    data: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: Any,
    ceil_mode: Any = False,
    layout: Any = "NCHW",
    count_include_pad: Any = True,
) -> Tensor:
    if ceil_mode or layout not in ("NCHW", "NHWC") or (pool_type != "max" and not count_include_pad):
        raise out_of_scope(
            "pooling with ceil_mode, another layout, or an average that leaves the padding out"
        )
    reducer = {"max": Reducer.MAX, "avg": Reducer.SUM}[pool_type]
    window, padded, taps = (
        _Window(layout.lower(), kernel, stride, padding, dilation),
        tensor_of(data),
        _pair(kernel),
    )
    if any(window.before + window.after):
        # The zero is an int32, so padding for an average widens narrower integers.
        filler = INTRINSICS["min_value"](data.dtype) if reducer is Reducer.MAX else value_of(0)
        padded = pad(context, data, window.before, window.after, filler, "pad_temp")
    over = {axis: running_over(f"r{axis}", Const(count)) for axis, count in zip("hw", taps, strict=True)}

    def formula(*indices: Value) -> Value:
        element = window.read(padded, dict(zip(window.layout, indices, strict=True)), over)
        return reduction(reducer, element, list(over.values()))

    made = staged(context, f"pool_{reducer}", list(window.sizes(padded).values()), formula, f"pool_{reducer}")
    return (
        made
        if reducer is Reducer.MAX
        else mapped(context, made, lambda x: x / (taps[0] * taps[1]), "pool_avg")
    )


def adaptive_pool(
    context: Context, data: Any, output_size: Any, pool_type: Any, layout: Any = "NCHW"
) -> Tensor:
    sizes = [number_of(Value(tensor_of(data).sizes[layout.index(axis)]), "the image's size") for axis in "HW"]
    taps, rests = zip(*map(divmod, sizes, _pair(output_size)), strict=True)
    if any(rests):
        raise out_of_scope("adaptive pooling whose windows differ in size")
    return pool2d(context, data, taps, taps, 1, 0, pool_type, layout=layout)


def global_pool(context: Context, data: Any, pool_type: Any, layout: Any = "NCHW") -> Tensor:
    return adaptive_pool(context, data, 1, pool_type, layout)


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
    return convolution(layout, context, input, filter, strides, padding, dilation, out_dtype)
