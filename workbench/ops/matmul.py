"""Matrix products, as broadcasts and a sum of products, so that their loops can be scheduled."""

from __future__ import annotations

from workbench.arith.expr import ONE
from workbench.diagnostics import Kind, refusal
from workbench.ir.op import Reducer
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import format_shape
from workbench.ops.broadcast import broadcast
from workbench.ops.builder import Builder, operator
from workbench.ops.pointwise import cast, pointwise
from workbench.ops.reductions import fused_multiply_sum, reduction


def _check(b: Builder, x: Tensor, y: Tensor, axis_of_y: int) -> None:
    reason = None
    if not b.tensor(x).visible or not b.tensor(y).visible:
        reason = "each needs an axis"
    elif x.dtype is not y.dtype:
        reason = f"one is {x.dtype} and the other {y.dtype}. Cast one"
    elif (x.shape[-1] == ONE) != (y.shape[axis_of_y] == ONE):
        reason = "the axes that are summed over differ in size"
    if reason:
        message = f"Cannot {b.calling} {x.name} {format_shape(x)} and {y.name} {format_shape(y)}: {reason}."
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
    _check(b, x, y, -1 - has_columns)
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
    _check(b, x, weight, -1)
    if len(weight.visible) > 2:
        message = f"The weight of linear must be a matrix or a vector, not {format_shape(weight)}."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[weight.id])
    batches = len(x.visible) - 1
    wide_x = broadcast(b, x, [False] * batches + [True] * (len(weight.visible) - 1) + [False])
    wide_weight = broadcast(b, weight, [True] * batches + [False] * len(weight.visible))
    total = _contracted(b, wide_x, wide_weight, -1)
    return _stored_like(b, total if bias is None else pointwise("add", b, total, b.tensor(bias)), x)
