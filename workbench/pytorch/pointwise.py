"""ATen's pointwise ops and tensor factories.

As in eager mode, each op converts its operands to the type of its result, computes 16-bit floats in float32,
and rounds its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.api import ops
from workbench.api import pointwise as wb
from workbench.api.tensor import Tensor
from workbench.api.values import elementwise
from workbench.arith.dtypes import DType
from workbench.pytorch.call import Call, as_type, is_number

_SAME_NAME = """
    abs neg relu floor ceil trunc exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf erfc sin cos
    tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid silu mul remainder fmod atan2 minimum maximum
    bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
    logical_not logical_and logical_or
"""
_RENAMED = {
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "floor_divide": "floordiv",
    "true_divide": "truediv",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
}
_POWERS: dict[float, Callable[[Tensor], Any]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: wb.sqrt,
    -0.5: wb.rsqrt,
    -1: wb.reciprocal,
}


def _arithmetic(name: str, call: Call, *operands: Any) -> Any:
    dtype, last = call.dtype, operands[-1]
    if name in ("mul", "truediv") and isinstance(last, Tensor) and not last.shape and last.dtype != dtype:
        dtype = DType(dtype).arithmetic  # a float32 scale of 65536 is not rounded to a float16 infinity
    return elementwise(name, *(as_type(operand, dtype) for operand in operands))


def _comparison(name: str, call: Call, x: Any, y: Any) -> Any:
    """A number is rounded to the tensor's type first, so `x == 0.1` can hold for a bfloat16 `x`."""
    dtype = call.operand_dtype
    is_rounded = isinstance(y, int | float) and DType(dtype).is_float
    return elementwise(name, as_type(x, dtype), ops.cast(y, dtype) if is_rounded else as_type(y, dtype))


def _test(name: str, call: Call, x: Tensor) -> Any:
    return elementwise(name, x)


def _scaled_sum(name: str, call: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    y = as_type(y, call.dtype)
    return elementwise(name, as_type(x, call.dtype), y if is_number(alpha, 1) else y * alpha)


def _divide(call: Call, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    name = {None: "truediv", "floor": "floordiv", "trunc": "div"}[rounding_mode]
    quotient = _arithmetic(name, call, x, y)
    return wb.trunc(as_type(quotient, call.dtype)) if rounding_mode == "trunc" else quotient


def _power(call: Call, x: Any, exponent: Any) -> Any:
    x = as_type(x, call.dtype)
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](x)
    return elementwise("pow", x, as_type(exponent, call.dtype), nvfuser=True)  # which raises integers too


def _round(call: Call, x: Tensor, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return wb.round(x)
    return wb.round(x * scale) / scale if decimals > 0 else wb.round(x / scale) * scale


def _gelu(call: Call, x: Tensor, approximate: str = "none") -> Any:
    if approximate == "none":
        return wb.gelu(x)
    x = as_type(x, DType(x.dtype).arithmetic)
    return 0.5 * x * (1 + wb.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def _silu_backward(call: Call, gradient: Tensor, x: Tensor) -> Any:
    sigmoid = wb.sigmoid(x)
    return gradient * sigmoid * (1 + x * (1 - sigmoid))


def _mish_backward(call: Call, gradient: Tensor, x: Tensor) -> Any:
    gate = wb.tanh(wb.log1p(wb.exp(x)))
    return gradient * (gate + x * wb.sigmoid(x) * (1 - gate * gate))


def _clamp(call: Call, x: Tensor, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else _arithmetic("maximum", call, x, min)
    return x if max is None else _arithmetic("minimum", call, x, max)


def _where(call: Call, condition: Tensor, x: Any, y: Any) -> Any:
    return wb.where(condition, as_type(x, call.dtype), as_type(y, call.dtype))


def _unchanged(call: Call, x: Tensor, *_: Any) -> Tensor:
    """A copy or a conversion. The caller casts the result to its type."""
    return x


def _full(call: Call, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return ops.expand(value, call.shape) if call.shape else value
    if isinstance(value, int | float) and DType(call.dtype).is_float:
        value = ops.cast(value, call.dtype)  # which makes an infinity of what is too large, as PyTorch does
    return call.fusion.full(call.shape, value, call.dtype)


def _count_up(call: Call, start: Any = 0, step: Any = 1) -> Tensor:
    [length] = call.shape
    if is_number(length, 1):
        return _full(call, start)
    return call.fusion.iota(length, start, step, call.dtype)


def _arange(call: Call, *bounds: Any) -> Tensor:
    """`arange(end)`, `arange(start, end)` or `arange(start, end, step)`."""
    return _count_up(call, *(bounds[::2] if len(bounds) > 1 else ()))


TABLE: dict[str, Callable[..., Any]] = {
    **{name: partial(_arithmetic, name) for name in _SAME_NAME.split()},
    **{f"prims.{name}": partial(_arithmetic, name) for name in _SAME_NAME.split()},
    **{name: partial(_arithmetic, ours) for name, ours in _RENAMED.items()},
    **{name: partial(_comparison, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{
        name: partial(_test, name)
        for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit")
    },
    **{name: partial(_scaled_sum, name) for name in ("add", "sub")},
    **dict.fromkeys(("_to_copy", "clone", "alias", "detach", "lift_fresh_copy"), _unchanged),
    **dict.fromkeys(
        ("empty", "empty_strided", "empty_permuted", "_efficientzerotensor"), lambda call, *_: _full(call, 0)
    ),
    **dict.fromkeys(("full", "full_like", "fill"), lambda call, _, value: _full(call, value)),
    "prims.convert_element_type": _unchanged,
    "prims.signbit": partial(_test, "signbit"),
    "prims.div": partial(_arithmetic, "div"),
    "prims.iota": lambda call, length, start, step: _count_up(call, start, step),
    "scalar_tensor": _full,
    "arange": _arange,
    "div": _divide,
    "pow": _power,
    "round": _round,
    "sign": lambda call, x: wb.sign(x, nvfuser=True),  # which gives 0 for NaN, as PyTorch does
    "gelu": _gelu,
    "silu_backward": _silu_backward,
    "mish_backward": _mish_backward,
    "clamp": _clamp,
    **dict.fromkeys(("where", "prims.where"), _where),
}
