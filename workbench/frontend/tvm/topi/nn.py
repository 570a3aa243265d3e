"""Matrix products, normalisations, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr, as_int
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, INTRINSICS
from workbench.frontend.tvm.library import TOPI, Shape
from workbench.frontend.tvm.te.compute import staged
from workbench.frontend.tvm.tensors import Loop, Tensor, listed, reduce_loop, reduction
from workbench.frontend.tvm.topi.basics import aligned, axes_of, broadcast, mapped, reduced_over
from workbench.frontend.tvm.topi.transform import pad
from workbench.frontend.tvm.values import Value, apply, common_type, number_of, value_of
from workbench.ir.op import Reducer

_Element = Callable[..., Value]
_KERNEL_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO", "HWCN": "HWIO"}


def _dot(data: Value, weight: Value, out_dtype: Any, over: Any) -> Value:
    """Both are cast to `out_dtype`, which is by default the data's type."""
    dtype = out_dtype or data.dtype
    return reduction(Reducer.SUM, data.astype(dtype) * weight.astype(dtype), over)


def _matmul(
    context: Context, name: str, a: Tensor, b: Tensor, dtype: Any, flip_a: bool, flip_b: bool
) -> Tensor:
    order_a, order_b = (-1 if flip else 1 for flip in (flip_a, flip_b))
    (rows, inner), (other, columns) = a.sizes[-2:][::order_a], b.sizes[-2:][::order_b]
    if len({as_int(inner), as_int(other)} - {None}) > 1:
        message = "The reduction axes of this matmul's operands have different extents."
        raise refusal(Kind.SHAPE_MISMATCH, message)

    def formula(*indices: Value) -> Value:
        *batch, i, j, k = *indices, reduce_loop("k", inner)
        return _dot(
            aligned(a, [*batch, *(i, k)[::order_a]]), aligned(b, [*batch, *(k, j)[::order_b]]), dtype, k
        )

    name = name.format("NT"[flip_a] + "NT"[flip_b])
    tag = "batch_matmul" if "batch" in name else "dense" if name.endswith("_NT") else "matmul"
    return staged(context, name, [*broadcast(a.sizes[:-2], b.sizes[:-2]), rows, columns], formula, tag)


@TOPI.entry()
def matmul(context: Context, a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """Unlike those of `topi.nn`, it promotes its operands as `*` does."""
    return _matmul(context, "T_matmul", a, b, common_type(a.dtype, b.dtype), transp_a, transp_b)


@TOPI.entry("nn.matmul")
def nn_matmul(
    context: Context,
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    made = _matmul(context, "T_matmul_{}", tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    return mapped(context, lambda x, y: x + y.astype(made.dtype), made, bias) if bias else made


@TOPI.entry()
def dense(
    context: Context, data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None
) -> Any:
    return nn_matmul(context, data, weight, bias, out_dtype, False, True)


@TOPI.entry()
def batch_matmul(
    context: Context,
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Shape | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    made = _matmul(context, "T_batch_matmul_{}", tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    if oshape not in (None, made.sizes):
        raise out_of_scope("a batch_matmul whose oshape is not the shape of the product")
    return made


def _statistic(context: Context, name: str, reducer: Reducer, source: Tensor, axes: list[int]) -> _Element:
    """A reduction, as a function of all the indices of its source."""
    made = reduced_over(context, source, axes, name=reducer)
    made.name = name
    return lambda *i: made.at(*(index for at, index in enumerate(i) if at not in axes))


@TOPI.entry("softmax", "log_softmax")
def softmax(context: Context, x: Tensor, axis: int = -1, *, name: str) -> Tensor:
    peak = _statistic(context, "T_softmax_maxelem", Reducer.MAX, x, axes := axes_of(x, [axis]))
    powers = staged(context, "T_softmax_exp", x.sizes, lambda *i: ELEMENTWISE["exp"](x.at(*i) - peak(*i)), "")
    total = _statistic(context, "T_softmax_expsum", Reducer.SUM, powers, axes)

    def formula(*i: Value) -> Value:
        return (
            powers.at(*i) / total(*i) if name == "softmax" else x.at(*i) - peak(*i) - apply("log", total(*i))
        )

    return staged(
        context, "T_softmax_norm" if name == "softmax" else "compute", x.sizes, formula, f"{name}_output"
    )


def _mean(context: Context, name: str, x: Tensor, axes: list[int], term: _Element) -> _Element:
    dtype = x.dtype.arithmetic if x.dtype.is_float else DType.FLOAT32
    terms = mapped(context, lambda value: term(value.astype(dtype)), x, name=name)
    total = _statistic(context, f"{name}_red", Reducer.SUM, terms, axes)
    return lambda *i: reduce(Value.__truediv__, (Value(x.sizes[at]) for at in axes), total(*i))


def _normalized(context: Context, x: Tensor, axes: list[int], epsilon: Any) -> _Element:
    square = _mean(context, "T_multiply", x, axes, lambda value: value * value)
    return lambda *i: x.at(*i) * ELEMENTWISE["rsqrt"](square(*i) + epsilon)


def _require_one_type(x: Tensor, *parameters: Tensor | None) -> None:
    for other in (each.dtype for each in parameters if each and each.dtype is not x.dtype):
        message = f"The data is {x.dtype}, but a weight or a bias is {other}. Cast one of them."
        raise refusal(Kind.BAD_DTYPE, message)


@TOPI.entry()
def rms_norm(context: Context, data: Tensor, weight: Tensor, axis: list[int], epsilon: Any = 1e-5) -> Tensor:
    _require_one_type(data, weight)
    normal = _normalized(context, data, axes := sorted(axes_of(data, axis)), epsilon)

    def formula(*i: Value) -> Value:
        return (normal(*i) * weight.at(*(i[at] for at in axes))).astype(data.dtype)

    return staged(context, "T_rms_norm", data.sizes, formula)


@TOPI.entry()
def layer_norm(
    context: Context, data: Tensor, gamma: Tensor, beta: Tensor | None, axis: list[int], epsilon: Any = 1e-5
) -> Tensor:
    _require_one_type(data, gamma, beta)
    if not data.dtype.is_float:
        raise refusal(
            Kind.BAD_DTYPE, f"TVM's layer_norm takes floats, not {data.dtype}. Cast the data first."
        )
    mean = _mean(context, "T_cast", data, axes := sorted(axes_of(data, axis)), value_of)
    centred = staged(context, "T_subtract", data.sizes, lambda *i: data.at(*i) - mean(*i))
    normal = _normalized(context, centred, axes, epsilon)

    def formula(*i: Value) -> Value:
        scaled = normal(*i).astype(data.dtype) * gamma.at(*(own := [i[at] for at in axes]))
        return scaled + beta.at(*own) if beta else scaled

    return staged(context, "T_layer_norm", data.sizes, formula)


def _pair(given: Any) -> list[int]:
    numbers = [number_of(each, "the stride, padding or dilation") for each in listed(given)]
    return numbers * 2 if len(numbers) == 1 else numbers


class _Window:
    """How a window of `taps` slides over the axes `h` and `w` of data in this `layout`."""

    def __init__(self, layout: str, taps: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.layout = layout
        self.strides, self.gaps = (dict(zip("hw", _pair(x), strict=True)) for x in (stride, dilation))
        self.spans = {axis: (n - 1) * self.gaps[axis] + 1 for axis, n in zip("hw", _pair(taps), strict=True)}
        if isinstance(padding, str):
            totals = [{"VALID": 0, "SAME": span - 1}[padding] for span in self.spans.values()]
            padding = [(total + 1) // 2 for total in totals] + [total // 2 for total in totals]
        sides = _pair(padding)
        pads = [dict(zip("hw", side, strict=True)) for side in (sides[:2], sides[2:] or sides[:2])]
        self.before, self.after = (list[Expr](Const(side.get(axis, 0)) for axis in layout) for side in pads)

    def sizes(self, padded: Tensor) -> dict[str, Expr]:
        sizes = dict(zip(self.layout, padded.sizes, strict=True))
        return sizes | {x: ((Value(sizes[x]) - self.spans[x]) // self.strides[x] + 1).expr for x in "hw"}

    def read(self, padded: Tensor, at: Mapping[str, Value], over: Mapping[str, Loop]) -> Value:
        moved = {x: _scaled(at[x], self.strides[x]) + _scaled(over[x], self.gaps[x]) for x in "hw"}
        return padded.at(*({**at, **moved}[axis] for axis in self.layout))


def _scaled(index: Value, factor: int) -> Value:
    return index if factor == 1 else index * factor


def _convolution(
    context: Context,
    layouts: str,
    x: Tensor,
    w: Tensor,
    steps: Sequence[Any],
    dtype: Any,
    depthwise: bool = False,
) -> Tensor:
    """`layouts` names the axes of the data, and then of the weights, where `i` and `o` are channels.

    `steps` are the stride, the padding and the dilation. If `depthwise`, each `i` has `o` filters of its own.
    """
    data, weights = layouts.lower().split()
    taps = dict(zip(weights, w.sizes, strict=True))
    window = _Window(data, [Value(taps[axis]) for axis in "hw"], *steps)
    padded = pad(context, x, window.before, window.after, name="PaddedInput" if depthwise else "pad_temp")
    sizes, filters = window.sizes(padded), Value(taps["o"])
    taps["i"], sizes["c"] = sizes["c"], (Value(sizes["c"]) * filters).expr if depthwise else taps["o"]
    summed = "hw" if depthwise else "ihw" if data == "nchw" else "hwi"
    over = {axis: reduce_loop(f"{'d' if depthwise else 'r'}{axis}", taps[axis]) for axis in summed}

    def formula(*indices: Value) -> Value:
        at = dict(zip(data, indices, strict=True))
        own: dict[str, Any] = {"o": at["c"], **over}
        if depthwise:
            own["i"], own["o"] = (at["c"], 0) if taps["o"] == ONE else (at["c"] // filters, at["c"] % filters)
        element = window.read(padded, at | {"c": own["i"]}, over)
        return _dot(element, w.at(*(own[axis] for axis in weights)), dtype, list(over.values()))

    name, tag = ("DepthwiseConv2d", f"depthwise_conv2d_{data}") if depthwise else (f"conv2d_{data}",) * 2
    return staged(context, name, [sizes[axis] for axis in data], formula, tag)


@TOPI.entry("conv2d_nchw", "conv2d_nhwc", "conv2d_hwcn", "depthwise_conv2d_nchw")
def conv2d_in_layout(
    context: Context,
    x: Tensor,
    w: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    out_dtype: Any = ...,
    *,
    name: str,
) -> Tensor:
    """`conv2d_nhwc` is the only one whose default type is not the data's."""
    layout, depthwise = name[-4:].upper(), name.startswith("depthwise")
    dtype = out_dtype if out_dtype is not ... else "float32" if layout == "NHWC" else None
    layouts = f"{layout} {'IOHW' if depthwise else _KERNEL_LAYOUTS[layout]}"
    return _convolution(context, layouts, x, w, (stride, padding, dilation), dtype, depthwise)


@TOPI.entry()
def depthwise_conv2d_nhwc(
    context: Context,
    x: Tensor,
    w: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    kernel_layout: Any = "HWOI",
    out_dtype: Any = None,
) -> Tensor:
    """TVM's `O` is the data's channel here. Older versions take `out_dtype` in the place of the layout."""
    dtype = out_dtype if kernel_layout in ("HWOI", "HWIO") else kernel_layout
    layouts = "nhwc hwoi" if kernel_layout == "HWIO" else "nhwc hwio"
    return _convolution(context, layouts, x, w, (stride, padding, dilation), dtype, depthwise=True)


@TOPI.entry()
def conv2d(
    context: Context,
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    layout: str | None = None,
) -> Tensor:
    if (layout := layout or data_layout) not in _KERNEL_LAYOUTS:
        raise out_of_scope("this layout of a convolution")
    layouts = f"{layout} {kernel_layout or _KERNEL_LAYOUTS[layout]}"
    return _convolution(context, layouts, input, filter, (strides, padding, dilation), out_dtype)


@TOPI.entry()
def pool2d(
    context: Context,
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Any:
    if ceil_mode or layout not in ("NCHW", "NHWC") or (pool_type != "max" and not count_include_pad):
        raise out_of_scope(
            "pooling with ceil_mode, with a layout other than NCHW or NHWC, "
            "or with an average that excludes the padding"
        )
    reducer, (rows, columns) = {"max": Reducer.MAX, "avg": Reducer.SUM}[pool_type], _pair(kernel)
    window = _Window(layout.lower(), kernel, stride, padding, dilation)
    if any(map(as_int, window.before + window.after)):
        # The zero is an int32, so padding for an average widens narrower integers.
        filler = INTRINSICS["min_value"](data.dtype) if reducer is Reducer.MAX else value_of(0)
        data = pad(context, data, window.before, window.after, filler, "pad_temp")
    over = {"h": reduce_loop("rh", Const(rows)), "w": reduce_loop("rw", Const(columns))}

    def formula(*indices: Value) -> Value:
        element = window.read(data, dict(zip(window.layout, indices, strict=True)), over)
        return reduction(reducer, element, list(over.values()))

    made = staged(context, f"pool_{reducer}", list(window.sizes(data).values()), formula, f"pool_{reducer}")
    return (
        made
        if reducer is Reducer.MAX
        else mapped(context, lambda x: x / (rows * columns), made, name="pool_avg")
    )


@TOPI.entry()
def adaptive_pool(
    context: Context, data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW"
) -> Any:
    sizes = [number_of(Value(data.sizes[layout.index(axis)]), "the image's size") for axis in "HW"]
    taps, rests = zip(*map(divmod, sizes, _pair(output_size)), strict=True)
    if any(rests):
        raise out_of_scope("adaptive pooling whose windows differ in size")
    return pool2d(context, data, taps, taps, 1, 0, pool_type, layout=layout)


@TOPI.entry()
def global_pool(context: Context, data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    return adaptive_pool(context, data, 1, pool_type, layout)
