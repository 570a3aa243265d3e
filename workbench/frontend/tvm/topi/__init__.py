"""The commonest operators of TOPI, as the stages that it makes, under its own names for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.frontend.tvm import building
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, typed
from workbench.frontend.tvm.te import COMBINERS
from workbench.frontend.tvm.topi import tags
from workbench.frontend.tvm.topi.basics import (
    cast,
    clip,
    elementwise,
    floor_divide,
    floor_mod,
    full,
    leaky_relu,
    mapped,
    of_float,
    place_of_extreme,
    reduced_over,
    total_of,
)
from workbench.frontend.tvm.topi.norms import layer_norm, log_softmax, rms_norm, softmax
from workbench.frontend.tvm.topi.products import batch_matmul, dense, matmul, nn_matmul
from workbench.frontend.tvm.topi.shapes import (
    broadcast_to,
    concatenate,
    dilate,
    expand_dims,
    flatten,
    pad,
    reshape,
    split,
    squeeze,
    strided_slice,
    take,
    transpose,
)
from workbench.frontend.tvm.topi.windows import (
    adaptive_pool,
    conv2d,
    conv2d_nhwc,
    convolution,
    depthwise,
    depthwise_nhwc,
    global_pool,
    pool2d,
)
from workbench.frontend.tvm.values import apply, value_of
from workbench.ir.op import Reducer

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, name, function) for name, function in ELEMENTWISE.items()},
    **{
        name: partial(elementwise, name, partial(of_float, ELEMENTWISE[name]))
        for name in ("log", "log2", "log10", "sqrt", "rsqrt")
    },
    **{f.__name__: partial(elementwise, f.__name__, f) for f in (floor_divide, floor_mod)},
    **{reducer.value: partial(reduced_over, reducer) for reducer in COMBINERS},
    **{
        f.__name__: f for f in (matmul, dense, batch_matmul, softmax, pad, conv2d, pool2d, transpose, reshape)
    },
    **{
        f.__name__: f for f in (expand_dims, squeeze, concatenate, broadcast_to, cast, clip, leaky_relu, full)
    },
    **{f.__name__: f for f in (dilate, flatten, split, strided_slice, take, adaptive_pool, global_pool)},
    **{f.__name__: f for f in (log_softmax, layer_norm, rms_norm)},
    **{f"arg{extreme}": partial(place_of_extreme, extreme) for extreme in (Reducer.MAX, Reducer.MIN)},
    "astype": cast,
    "full_like": lambda context, x, fill_value: full(context, x.shape, x.dtype, fill_value),
    "elemwise_sum": lambda context, xs: elementwise("elemwise_sum", total_of, context, *xs),
    "mod": partial(elementwise, "mod", ELEMENTWISE["truncmod"]),
    "relu": lambda context, x: mapped(context, x, lambda v: apply("max", v, typed(0, v.dtype))),
    "identity": lambda context, x: mapped(context, x, value_of),
    "conv2d_nchw": partial(convolution, "nchw oihw"),
    "conv2d_nhwc": conv2d_nhwc,
    "conv2d_hwcn": partial(convolution, "hwcn hwio"),
    "depthwise_conv2d_nchw": partial(depthwise, "nchw iohw"),
    "depthwise_conv2d_nhwc": depthwise_nhwc,
}


def function_named(modules: Sequence[str], name: str) -> Callable[..., Any] | None:
    if name.startswith("schedule_") and "existing" not in name:
        return building.default_schedule
    if name in tags.FUNCTIONS:
        return tags.FUNCTIONS[name]
    if modules[-1] not in ("topi", "nn", "transform", "math", "broadcast", "reduction"):
        return None
    return (
        nn_matmul
        if (modules[-1], name) == ("nn", "matmul")
        else FUNCTIONS.get(name.removeprefix("broadcast_"), FUNCTIONS.get(name))
    )
