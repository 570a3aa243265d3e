"""The commonest operators of TOPI, as the stages that it makes, under its own names for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.repro.tvm import building
from workbench.repro.tvm.intrinsics import ELEMENTWISE, typed
from workbench.repro.tvm.te import COMBINERS
from workbench.repro.tvm.topi.basics import (
    cast,
    clip,
    elementwise,
    full,
    leaky_relu,
    mapped,
    reduced_over,
    total_of,
)
from workbench.repro.tvm.topi.products import batch_matmul, dense, matmul, nn_matmul, softmax
from workbench.repro.tvm.topi.shapes import (
    broadcast_to,
    concatenate,
    expand_dims,
    pad,
    reshape,
    squeeze,
    transpose,
)
from workbench.repro.tvm.topi.windows import conv2d, convolution, pool2d
from workbench.repro.tvm.values import apply, value_of

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, name, function) for name, function in ELEMENTWISE.items()},
    **{reducer.value: partial(reduced_over, reducer) for reducer in COMBINERS},
    **{
        f.__name__: f for f in (matmul, dense, batch_matmul, softmax, pad, conv2d, pool2d, transpose, reshape)
    },
    **{
        f.__name__: f for f in (expand_dims, squeeze, concatenate, broadcast_to, cast, clip, leaky_relu, full)
    },
    "astype": cast,
    "elemwise_sum": lambda context, xs: elementwise("elemwise_sum", total_of, context, *xs),
    "mod": partial(elementwise, "mod", ELEMENTWISE["truncmod"]),
    "relu": lambda context, x: mapped(context, x, lambda v: apply("max", v, typed(0, v.dtype))),
    "identity": lambda context, x: mapped(context, x, value_of),
    "conv2d_nchw": partial(convolution, "nchw oihw"),
    "conv2d_nhwc": partial(convolution, "nhwc hwio"),
    "conv2d_hwcn": partial(convolution, "hwcn hwio"),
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
