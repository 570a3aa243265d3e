"""The pointwise ops of the Python API. Each takes tensors, scalars and numbers, and an optional `name`.

With `nvfuser=True` an op has nvFuser's type and values where those differ, as in a paste.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from workbench.api.values import Operand, elementwise, public_functions


class _Pointwise(Protocol):
    def __call__(self, *operands: Operand, name: str | None = None, nvfuser: bool = False) -> Any: ...


def _op(operator: str, doc: str = "") -> _Pointwise:
    def op(*operands: Operand, name: str | None = None, nvfuser: bool = False) -> Any:
        return elementwise(operator, *operands, name=name, nvfuser=nvfuser)

    op.__name__ = op.__qualname__ = operator
    op.__doc__ = doc or f"`{operator}`, element by element."
    return op


abs = _op("abs")
neg = _op("neg")
relu = _op("relu")
sign = _op("sign")
frac = _op("frac")
floor = _op("floor")
ceil = _op("ceil")
trunc = _op("trunc")
round = _op("round", "To the nearest integer, ties to even.")
exp = _op("exp")
exp2 = _op("exp2")
expm1 = _op("expm1")
log = _op("log")
log2 = _op("log2")
log10 = _op("log10")
log1p = _op("log1p")
sqrt = _op("sqrt")
rsqrt = _op("rsqrt")
reciprocal = _op("reciprocal")
erf = _op("erf")
erfc = _op("erfc")
sin = _op("sin")
cos = _op("cos")
tan = _op("tan")
asin = _op("asin")
acos = _op("acos")
atan = _op("atan")
sinh = _op("sinh")
cosh = _op("cosh")
tanh = _op("tanh")
asinh = _op("asinh")
acosh = _op("acosh")
atanh = _op("atanh")
sigmoid = _op("sigmoid")
silu = _op("silu")
gelu = _op("gelu")
isnan = _op("isnan")
isinf = _op("isinf")
isfinite = _op("isfinite")
isposinf = _op("isposinf")
isneginf = _op("isneginf")
signbit = _op("signbit", "Whether `x` is negative or -0.0.")
logical_not = _op("logical_not")
bitwise_not = _op("bitwise_not")

add = _op("add")
sub = _op("sub")
mul = _op("mul")
div = _op("div", "`x / y`, rounded toward zero on integers, as in nvFuser.")
truediv = _op("truediv", "`x / y`, always a float.")
floordiv = _op("floordiv")
ceil_div = _op("ceil_div")
remainder = _op("remainder", "`x % y`, with the sign of `y`.")
fmod = _op("fmod", "`x % y`, with the sign of `x`.")
pow = _op("pow")
atan2 = _op("atan2")
nextafter = _op("nextafter", "The next float32 or float64 after `x`, towards `y`.")
gcd = _op("gcd", "The greatest common divisor of two integers, which is never negative.")
minimum = _op("minimum")
maximum = _op("maximum")
lt = _op("lt")
le = _op("le")
gt = _op("gt")
ge = _op("ge")
eq = _op("eq")
ne = _op("ne")
logical_and = _op("logical_and")
logical_or = _op("logical_or")
bitwise_and = _op("bitwise_and")
bitwise_or = _op("bitwise_or")
bitwise_xor = _op("bitwise_xor")
bitwise_left_shift = _op("bitwise_left_shift", "`x << y`. It is 0 if `y` is negative, or the width or more.")
bitwise_right_shift = _op("bitwise_right_shift", "`x >> y`, keeping the sign if the type has one.")

where = _op("where", "`where(condition, x, y)`.")
clamp = _op("clamp", "`clamp(x, low, high)`.")
threshold = _op("threshold", "`threshold(x, limit, value)` is `value` where `x <= limit`, else `x`.")
lerp = _op("lerp", "`lerp(start, end, weight)`.")

if not TYPE_CHECKING:  # type checkers cannot read a computed list
    __all__ = public_functions(globals())
