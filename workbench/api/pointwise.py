"""The pointwise ops of the Python API. Each takes tensors, scalars and numbers, and an optional `name`.

With `nvfuser=True` an op has nvFuser's type and values where those differ, as in a paste.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from workbench.api.values import Operand, elementwise, public_functions


class _Pointwise(Protocol):
    def __call__(self, *operands: Operand, name: str | None = None, nvfuser: bool = False) -> Any: ...


def _op(operator: str, parameters: str, result: str) -> _Pointwise:
    """The docstring starts with the signature, since the function itself takes any number of operands."""

    def op(*operands: Operand, name: str | None = None, nvfuser: bool = False) -> Any:
        return elementwise(operator, *operands, name=name, nvfuser=nvfuser)

    op.__name__ = op.__qualname__ = operator
    op.__doc__ = (
        f"{operator}({parameters}, *, name=None, nvfuser=False)\n\nFor each element, return {result}."
    )
    return op


abs = _op("abs", "x", "the absolute value of `x`")
neg = _op("neg", "x", "`-x`")
relu = _op("relu", "x", "`maximum(x, 0)`")
sign = _op("sign", "x", "-1, 0 or 1 according to the sign of `x`")
frac = _op("frac", "x", "the fractional part `x - trunc(x)`")
floor = _op("floor", "x", "`x` rounded down")
ceil = _op("ceil", "x", "`x` rounded up")
trunc = _op("trunc", "x", "`x` rounded toward zero")
round = _op("round", "x", "the nearest integer to `x`, with ties going to the even one")
exp = _op("exp", "x", "`e ** x`")
exp2 = _op("exp2", "x", "`2 ** x`")
expm1 = _op("expm1", "x", "`exp(x) - 1`")
log = _op("log", "x", "the natural logarithm of `x`")
log2 = _op("log2", "x", "the base-2 logarithm of `x`")
log10 = _op("log10", "x", "the base-10 logarithm of `x`")
log1p = _op("log1p", "x", "`log(1 + x)`")
sqrt = _op("sqrt", "x", "the square root of `x`")
rsqrt = _op("rsqrt", "x", "`1 / sqrt(x)`")
reciprocal = _op("reciprocal", "x", "`1 / x`")
erf = _op("erf", "x", "the error function of `x`")
erfc = _op("erfc", "x", "`1 - erf(x)`")
sin = _op("sin", "x", "the sine of `x`")
cos = _op("cos", "x", "the cosine of `x`")
tan = _op("tan", "x", "the tangent of `x`")
asin = _op("asin", "x", "the inverse sine of `x`")
acos = _op("acos", "x", "the inverse cosine of `x`")
atan = _op("atan", "x", "the inverse tangent of `x`")
sinh = _op("sinh", "x", "the hyperbolic sine of `x`")
cosh = _op("cosh", "x", "the hyperbolic cosine of `x`")
tanh = _op("tanh", "x", "the hyperbolic tangent of `x`")
asinh = _op("asinh", "x", "the inverse hyperbolic sine of `x`")
acosh = _op("acosh", "x", "the inverse hyperbolic cosine of `x`")
atanh = _op("atanh", "x", "the inverse hyperbolic tangent of `x`")
sigmoid = _op("sigmoid", "x", "`1 / (1 + exp(-x))`")
silu = _op("silu", "x", "`x * sigmoid(x)`")
gelu = _op("gelu", "x", "the GELU activation of `x`")
isnan = _op("isnan", "x", "whether `x` is NaN")
isinf = _op("isinf", "x", "whether `x` is infinite")
isfinite = _op("isfinite", "x", "whether `x` is neither infinite nor NaN")
isposinf = _op("isposinf", "x", "whether `x` is positive infinity")
isneginf = _op("isneginf", "x", "whether `x` is negative infinity")
signbit = _op("signbit", "x", "whether `x` is negative or -0.0")
logical_not = _op("logical_not", "x", "`not x`")
bitwise_not = _op("bitwise_not", "x", "`~x`")

add = _op("add", "x, y", "`x + y`")
sub = _op("sub", "x, y", "`x - y`")
mul = _op("mul", "x, y", "`x * y`")
div = _op("div", "x, y", "`x / y`, rounded toward zero for integers as in nvFuser")
truediv = _op("truediv", "x, y", "`x / y` as a float, even for integers")
floordiv = _op("floordiv", "x, y", "`x // y`")
ceil_div = _op("ceil_div", "x, y", "`x / y` rounded up")
remainder = _op("remainder", "x, y", "`x % y`, which has the sign of `y`")
fmod = _op("fmod", "x, y", "the remainder of `x / y` that has the sign of `x`")
pow = _op("pow", "x, y", "`x ** y`. For integers, `y` must be a constant from 1 to 8")
atan2 = _op("atan2", "x, y", "the angle whose tangent is `x / y`, as `np.arctan2` does")
nextafter = _op("nextafter", "x, y", "the next float32 or float64 after `x` towards `y`")
gcd = _op("gcd", "x, y", "the greatest common divisor, which is never negative")
minimum = _op("minimum", "x, y", "the smaller of `x` and `y`")
maximum = _op("maximum", "x, y", "the larger of `x` and `y`")
lt = _op("lt", "x, y", "`x < y`")
le = _op("le", "x, y", "`x <= y`")
gt = _op("gt", "x, y", "`x > y`")
ge = _op("ge", "x, y", "`x >= y`")
eq = _op("eq", "x, y", "whether `x` equals `y`. The operator `==` does not do this")
ne = _op("ne", "x, y", "whether `x` differs from `y`. The operator `!=` does not do this")
logical_and = _op("logical_and", "x, y", "`x and y`")
logical_or = _op("logical_or", "x, y", "`x or y`")
bitwise_and = _op("bitwise_and", "x, y", "`x & y`")
bitwise_or = _op("bitwise_or", "x, y", "`x | y`")
bitwise_xor = _op("bitwise_xor", "x, y", "`x ^ y`")
bitwise_left_shift = _op(
    "bitwise_left_shift", "x, y", "`x << y`, or 0 if `y` is negative or at least the width of the type"
)
bitwise_right_shift = _op("bitwise_right_shift", "x, y", "`x >> y`, keeping the sign of a signed type")

where = _op("where", "condition, x, y", "`x` where `condition` is true, and `y` elsewhere")
clamp = _op("clamp", "x, low, high", "`x` limited to the range from `low` to `high`")
threshold = _op("threshold", "x, limit, value", "`value` where `x <= limit`, and `x` elsewhere")
lerp = _op("lerp", "start, end, weight", "`start + weight * (end - start)`")

if not TYPE_CHECKING:  # type checkers cannot read a computed list
    __all__ = public_functions(globals())
