"""Random numbers that depend only on a seed, an offset and the element's row-major index.

They are nvFuser's: element `i` takes word `i % 4` of the Philox block of subsequence `i // 4`. So every
schedule and every back end gives the same values, and computing an element twice does no harm.

>>> f = wb.Fusion()
>>> y = f.output(f.uniform((6,), seed=7))
>>> [before] = f.run(backend="reference")
>>> _ = y.split(0, 4).parallelize(1, "TIDx")
>>> bool((f.run(backend="cpu")[0] == before).all())
True
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.expr import ONE, ZERO, Call, Const, Expr, call, cast, const, find
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import AxisKind
from workbench.ir.op import OpKind, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ops.builder import Builder, new_axis, operator
from workbench.ops.pointwise import cast as cast_tensor
from workbench.ops.pointwise import pointwise

DISTRIBUTIONS = ("uniform", "normal")
STANDARD = (Const(0.0, DType.FLOAT64), Const(1.0, DType.FLOAT64))  # the parameters of either distribution
_TWO_PI = 2 * math.pi


@operator
def uniform(
    b: Builder,
    shape: Any,
    low: Any = 0.0,
    high: Any = 1.0,
    dtype: Any = "float32",
    seed: Any = None,
    offset: Any = None,
) -> Tensor:
    return _add(b, "uniform", shape, (low, high), dtype, seed, offset)


@operator
def normal(
    b: Builder,
    shape: Any,
    mean: Any = 0.0,
    std: Any = 1.0,
    dtype: Any = "float32",
    seed: Any = None,
    offset: Any = None,
) -> Tensor:
    return _add(b, "normal", shape, (mean, std), dtype, seed, offset)


@operator
def dropout(b: Builder, x: Tensor, p: Any = 0.5, seed: Any = None, offset: Any = None) -> list[Tensor]:
    """The result in the type of `x`, and the mask of the elements that are kept."""
    share = cast(b.checked(b.scalar(p)), DType.FLOAT64)
    if isinstance(share, Const) and not 0 <= share.value <= 1:
        message = f"The probability that {b.calling} drops an element must be from 0 to 1, not {share.value}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if not b.tensor(x).dtype.is_float:
        message = f"dropout needs a tensor of floats, and {x.name} is {x.dtype}. Cast it."
        raise refusal(Kind.BAD_DTYPE, message, tensors=[x.id])
    drawn = _add(b, "uniform", x.shape, STANDARD, x.dtype.arithmetic.value, seed, offset)
    kept = 1.0 - share.value if isinstance(share, Const) else 1.0 - share
    scale = 1.0 / (call("max", kept, 1e-30) if isinstance(kept, Expr) else kept or 1.0)
    mask = pointwise("lt", b, drawn, kept)
    result = pointwise("mul", b, pointwise("mul", b, x, mask), scale)
    return [result if result.dtype is x.dtype else cast_tensor(b, result, x.dtype), mask]


def _add(
    b: Builder, name: str, shape: Any, given: Sequence[Any], dtype: Any, seed: Any, offset: Any
) -> Tensor:
    sizes, result = b.sizes(shape), parse_dtype(dtype)
    if not result.is_float or result.itemsize < 2:
        message = f"{name} makes float16, bfloat16, float32 or float64, not {result}. Cast the result."
        raise refusal(Kind.BAD_DTYPE, message)
    parameters = tuple(cast(b.checked(b.scalar(x)), DType.FLOAT64) for x in given)
    key = ZERO if seed is None else _integer(b, seed, "seed")
    start = unused_offset(b.state, key) if offset is None else _integer(b, offset, "offset")
    value = element(name, sizes, parameters, result, key, start)
    attributes = {
        "shape": sizes,
        "parameters": parameters,
        "seed": None if seed is None else key,
        "offset": start,
    }
    root = [new_axis(size, AxisKind.BROADCAST if size == ONE else AxisKind.ITERATION) for size in sizes]
    return b.add(b.op(OpKind.POINTWISE, name, value, **attributes), root)


def _integer(b: Builder, value: Any, what: str) -> Expr:
    if not (scalar := b.checked(b.scalar(value))).dtype.is_integer:
        raise refusal(Kind.BAD_ARGUMENT, f"The {what} of {b.calling} must be an integer, not {shown(value)}.")
    return cast(scalar, DType.INT64)


def draws(*formulas: Expr) -> list[Call]:
    """The calls of Philox in some formulas."""
    return [each for each in find(Call, *formulas) if each.function == "philox"]


def unused_offset(state: State, seed: Expr) -> Expr:
    """The lowest offset at which no op draws with this seed yet, so that the next one is independent."""
    formulas = (formula for tensor in state if tensor.op for formula in tensor.op.expressions)
    used = {draw.args[2] for draw in draws(*formulas) if draw.args[0] == seed}
    return next(offset for offset in map(Const, count()) if offset not in used)


def element(
    name: str, shape: Sequence[Expr], parameters: Sequence[Expr], dtype: DType, seed: Expr, offset: Expr
) -> Expr:
    """The formula of "uniform" or "normal". A float64 takes two words, so a block holds two of those."""
    index: Expr = ZERO
    for axis, size in ((axis, size) for axis, size in enumerate(shape) if size != ONE):
        index = Position(axis) if index == ZERO else index * cast(size, DType.INT64) + Position(axis)
    wide = dtype.arithmetic
    per_block = 2 if wide is DType.FLOAT64 else 4
    block, place = index // per_block, index % per_block
    first, second = (cast(parameter, wide) for parameter in parameters)

    def word(at: Expr) -> Expr:
        return call("philox", seed, block, offset, at)

    def unit(at: Expr) -> Expr:
        return _unit64(word(at * 2), word(at * 2 + 1)) if wide is DType.FLOAT64 else _unit32(word(at))

    if name == "normal":  # by the Box-Muller transform, which makes two numbers of two
        pair = place - place % 2
        radius, angle = call("sqrt", call("log", unit(pair)) * -2.0), unit(pair + 1) * _TWO_PI
        value = radius * call("where", call("eq", place % 2, 0), call("sin", angle), call("cos", angle))
        return cast(value if tuple(parameters) == STANDARD else value * second + first, dtype)
    value = unit(place) if tuple(parameters) == STANDARD else first + (second - first) * unit(place)
    if dtype is wide:
        return value
    rounded, low, high = (cast(x, dtype) for x in (value, first, second))  # rounding may reach the upper end
    return call("where", call("eq", cast(rounded, wide), cast(high, wide)), low, rounded)


def _unit32(word: Expr) -> Expr:
    """A number from 0 up to 1, exclusive. The few words that would round to 1 give 0."""
    value = cast(word, DType.FLOAT32) * 2.0**-32 + 2.0**-33
    return call("where", word < 2**32 - 2**7, value, const(0, DType.FLOAT32))


def _unit64(low: Expr, high: Expr) -> Expr:
    bits = call("xor", low, high * 2**21)
    return call(
        "where", bits < 2**53 - 1, cast(bits, DType.FLOAT64) * 2.0**-53 + 2.0**-54, const(0, DType.FLOAT64)
    )
