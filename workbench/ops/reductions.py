"""Ops that reduce axes, and the normalisations and matrix products that are made of them.

A matrix product is broadcasts and a sum of products, so that its loops can be scheduled:

>>> f = wb.Fusion()
>>> c = wb.matmul(f.input("a", (4, 6)), f.input("b", (6, 5)))
>>> [tensor.op.name for tensor in f._state if tensor.op]
['broadcast', 'broadcast', 'matmul']
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.evaluate import fold_all
from workbench.arith.expr import ONE, Expr, call, const
from workbench.arith.expr import cast as cast_scalar
from workbench.diagnostics import Kind, refusal, shown
from workbench.ids import TensorId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.op import Op, OpKind, Reducer
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, format_shape, integer, integers, with_shape
from workbench.ops.builder import OPERATORS, Builder, aligned, array_domain, new_axis, operator
from workbench.ops.pointwise import cast, pointwise
from workbench.ops.views import broadcast, squeeze


def pairwise_hint(reducer: str) -> str:
    """The advice for a call such as `wb.max(x, y)`, where `wb.maximum` was meant."""
    pairwise = {"max": "maximum", "min": "minimum", "sum": "add", "prod": "mul"}.get(reducer)
    return f" To combine two values element by element, use wb.{pairwise}." if pairwise else ""


def reduced_axes(b: Builder, x: Tensor, axes: Any) -> tuple[int, ...]:
    """The axes to reduce, checked and sorted. None stands for all of them."""
    if isinstance(axes, Tensor | float):
        message = f"{b.calling} needs axes to reduce, not {shown(axes)}."
        raise refusal(Kind.BAD_ARGUMENT, message + pairwise_hint(b.calling))
    if axes is None or (not b.tensor(x).visible and set(integers(axes, "The axes to reduce")) <= {0, -1}):
        return tuple(range(len(b.tensor(x).visible)))
    if not (chosen := array_axes(x, axes, "reduce")):
        raise refusal(Kind.BAD_ARGUMENT, f"{b.calling} of {x.name} needs an axis to reduce.", tensors=[x.id])
    return tuple(sorted(chosen))


def count(x: Tensor, axes: Sequence[int]) -> Expr:
    """How many elements of `x` go into each result of a reduction over these axes."""
    return fold_all("mul", (x.shape[axis] for axis in axes))


def _root(x: Tensor, axes: Sequence[int]) -> list[IterDomain]:
    return [new_axis(a.size, AxisKind.REDUCTION) if k in axes else a for k, a in enumerate(array_domain(x))]


def total_type(reducer: Reducer, terms: DType, asked: Any) -> DType:
    """Unless another type is asked for, sums and products of integers and bools have 64 bits."""
    if asked is not None:
        return parse_dtype(asked)
    widens = reducer in (Reducer.SUM, Reducer.PROD) and not terms.is_float and terms is not DType.UINT64
    return DType.INT64 if widens else terms


def reduction(
    reducer: Reducer, b: Builder, x: Tensor, axes: Any = None, keep_dim: bool = False, dtype: Any = None
) -> Tensor:
    """A sum, product, max or min. As in nvFuser, a broadcast axis is squeezed rather than reduced."""
    chosen = reduced_axes(b, x, axes)
    wanted = total_type(reducer, x.dtype, dtype)
    source = result = x if wanted is x.dtype else cast(b, x, wanted)
    trivial = [axis for axis in chosen if array_domain(x)[axis].is_broadcast]
    if trivial:
        result = squeeze(b, result, trivial, squeeze_expanded=True)
    if real := tuple(axis - sum(other < axis for other in trivial) for axis in chosen if axis not in trivial):
        op = b.op(OpKind.REDUCTION, reducer.value, aligned(result), axes=real)
        result = b.add(replace(op, reducer=reducer), _root(result, real))
    if (copies := count(source, trivial)) != ONE and reducer in (Reducer.SUM, Reducer.PROD):
        result = pointwise("mul" if reducer is Reducer.SUM else "pow", b, result, copies)
    if keep_dim:
        result = broadcast(b, result, [axis in chosen for axis in range(len(x.visible))])
    return b.copy(x) if result.id == x.id else result


OPERATORS.update({r.value: partial(reduction, r) for r in Reducer if r is not Reducer.WELFORD})


@operator
def welford(b: Builder, x: Tensor, axes: Any = None) -> list[Tensor]:
    """Three siblings: the mean, the sum of squared deviations from it, and the count."""
    chosen, x = reduced_axes(b, x, axes), _in_float(b, x)
    outputs = tuple(TensorId(b.state.next_tensor + place) for place in range(3))
    values = (aligned(x), const(0, x.dtype), ONE)
    op = Op(OpKind.REDUCTION, "welford", outputs, values, Reducer.WELFORD, attributes={"axes": chosen})
    return [b.add(op, _root(x, chosen)) for _ in outputs]


@operator
def fused_multiply_sum(b: Builder, x: Tensor, y: Tensor, axes: Any) -> Tensor:
    """The sum of products as one op, in at least float32."""
    # The product is built aside, for its checks and its shape alone.
    product = pointwise("mul", Builder(b.state, b.calling), b.tensor(x), b.tensor(y))
    if len(x.visible) != len(y.visible):
        message = f"{b.calling} needs {x.name} and {y.name} to have the same number of axes."
        raise refusal(Kind.SHAPE_MISMATCH, f"{message} Broadcast them first.", tensors=[x.id, y.id])
    chosen = reduced_axes(b, product, axes)
    value = cast_scalar(aligned(x), product.dtype) * cast_scalar(aligned(y), product.dtype)
    op = b.op(OpKind.REDUCTION, b.calling, value, axes=chosen)
    return b.add(replace(op, reducer=Reducer.SUM), _root(product, chosen))


def _in_float(b: Builder, x: Tensor) -> Tensor:
    return x if b.tensor(x).dtype in (DType.FLOAT32, DType.FLOAT64) else cast(b, x, DType.FLOAT32)


@operator
def mean(b: Builder, x: Tensor, axes: Any = None, keep_dim: bool = False) -> Tensor:
    total = reduction(Reducer.SUM, b, _in_float(b, x), axes, keep_dim)
    return pointwise("truediv", b, total, count(x, reduced_axes(b, x, axes)))


@operator
def var_mean(
    b: Builder, x: Tensor, axes: Any = None, correction: int = 1, keep_dim: bool = False
) -> list[Tensor]:
    chosen = reduced_axes(b, x, axes)
    average, squares, _ = welford(b, x, axes)
    freedom = call("max", count(x, chosen) - integer(correction, "The correction"), 0)
    results = [pointwise("truediv", b, squares, freedom), average]
    flags = [axis in chosen for axis in range(len(x.visible))]
    return [broadcast(b, result, flags) for result in results] if keep_dim else results


@operator
def softmax(b: Builder, x: Tensor, axis: int = -1) -> Tensor:
    shifted = pointwise("sub", b, x, reduction(Reducer.MAX, b, x, axis, keep_dim=True))
    weights = pointwise("exp", b, shifted)
    scale = pointwise("reciprocal", b, reduction(Reducer.SUM, b, weights, axis, keep_dim=True))
    return pointwise("mul", b, weights, scale)


@operator
def rms_norm(b: Builder, x: Tensor, weight: Tensor | None = None, eps: Any = 1e-6, axes: Any = -1) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, computed in at least float32 and rounded once."""
    wide = _in_float(b, x)
    mean_square = mean(b, pointwise("mul", b, wide, wide), axes, keep_dim=True)
    result = pointwise("mul", b, wide, pointwise("rsqrt", b, pointwise("add", b, mean_square, eps)))
    if weight is not None:
        chosen, rank = reduced_axes(b, x, axes), len(x.visible)
        if len(b.tensor(weight).visible) != len(chosen):
            message = f"The weight of rms_norm, {with_shape(weight)}, must have just the normalised axes."
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[weight.id])
        result = pointwise(
            "mul", b, result, broadcast(b, weight, [axis not in chosen for axis in range(rank)])
        )
    return _stored_like(b, result, x) if x.dtype.is_float else result


def _check_product(b: Builder, x: Tensor, y: Tensor, axis_of_y: int) -> None:
    if not b.tensor(x).visible or not b.tensor(y).visible:
        reason = "each operand needs at least one axis"
    elif x.dtype is not y.dtype:
        reason = f"one is {x.dtype} and the other {y.dtype}. Cast one of them"
    elif (x.shape[-1] == ONE) != (y.shape[axis_of_y] == ONE):
        reason = "the axes that are summed over differ in size"
    else:
        return
    message = f"Cannot {b.calling} {with_shape(x)} and {with_shape(y)}: {reason}."
    raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id, y.id])


def _contracted(b: Builder, x: Tensor, y: Tensor, axis: int) -> Tensor:
    if any(operand.axes[operand.visible[axis]].is_broadcast for operand in (x, y)):
        return reduction(Reducer.SUM, b, pointwise("mul", b, x, y), [axis])
    return fused_multiply_sum(b, x, y, [axis])


def _stored_like(b: Builder, total: Tensor, like: Tensor) -> Tensor:
    return total if total.dtype is like.dtype else cast(b, total, like.dtype)


@operator
def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """As NumPy's. 16-bit floats are summed in float32."""
    has_rows, has_columns = len(b.tensor(x).visible) > 1, len(b.tensor(y).visible) > 1
    _check_product(b, x, y, -1 - has_columns)
    # The product runs over [batches, rows, summed, columns].
    left = [False] * len(x.visible) + [True] * has_columns
    right = [False] * len(y.visible)
    if has_rows and has_columns:
        right.insert(-2, True)
    rank = max(len(left), len(right))
    wide_x = broadcast(b, x, [True] * (rank - len(left)) + left)
    wide_y = broadcast(b, y, [True] * (rank - len(right)) + right)
    return _stored_like(b, _contracted(b, wide_x, wide_y, -1 - has_columns), x)


@operator
def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    _check_product(b, x, weight, -1)
    if len(weight.visible) > 2:
        message = f"The weight of linear must be a matrix or a vector, not {format_shape(weight)}."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[weight.id])
    batches = len(x.visible) - 1
    wide_x = broadcast(b, x, [False] * batches + [True] * (len(weight.visible) - 1) + [False])
    wide_weight = broadcast(b, weight, [True] * batches + [False] * len(weight.visible))
    total = _contracted(b, wide_x, wide_weight, -1)
    return _stored_like(b, total if bias is None else pointwise("add", b, total, b.tensor(bias)), x)
