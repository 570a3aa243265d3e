"""Ops that read one tensor at the indices that another holds."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, cast
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.op import Load, Mapped, OpKind, Position, as_index
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, integer, with_shape
from workbench.ops.builder import Builder, aligned, array_domain, joined_axis, new_axis, operator
from workbench.ops.views import broadcast


def _axis(b: Builder, x: Tensor, axis: Any) -> int:
    return array_axes(b.tensor(x), integer(axis, f"The axis of {b.calling}"), "index")[0]


def _indices(b: Builder, x: Tensor, index: Tensor) -> Expr:
    if not b.tensor(index).dtype.is_integer:
        message = f"The indices of {b.calling} must be integers, and {index.name} is {index.dtype}. Cast it."
        raise refusal(Kind.BAD_DTYPE, message, tensors=[index.id])
    if len(index.visible) != len(x.visible):
        needed = f"{b.calling} needs indices with {plural(len(x.visible), 'axis', 'axes')}"
        message = f"Cannot index {with_shape(x)} by {with_shape(index)}: {needed}. Broadcast them first."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id, index.id])
    return as_index(aligned(index))


@operator
def select(b: Builder, x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` at one index of an axis, which goes."""
    at, chosen = _axis(b, x, axis), extent(index, "The index of select")
    size = x.shape[at]
    if isinstance(chosen, Const) and isinstance(size, Const) and chosen.value >= size.value:
        message = f"{with_shape(x)} has no index {chosen.value} along axis {at}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[x.id])
    root = [domain for k, domain in enumerate(array_domain(x)) if k != at]
    indices = (*map(Mapped, range(at)), cast(chosen, DType.INT64), *map(Mapped, range(at, len(root))))
    return b.add(b.op(OpKind.COMPUTE, "select", Load(x.id, indices, x.dtype), axis=at, index=chosen), root)


@operator
def take_along_axis(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """As NumPy's. Along the other axes the two have the same sizes, or broadcast."""
    at, chosen = _axis(b, x, axis), _indices(b, x, index)
    rank, both = len(x.visible), [x, index]
    root = [array_domain(index)[k] if k == at else joined_axis(b, both, k, both) for k in range(rank)]
    indices = tuple(chosen if k == at else Mapped(k) for k in range(rank))
    return b.add(b.op(OpKind.COMPUTE, b.calling, Load(x.id, indices, x.dtype), axis=at), root)


@operator
def index_select(b: Builder, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """As NumPy's `take`, with a vector of indices."""
    at = _axis(b, x, axis)
    if len(b.tensor(index).visible) == 1:
        index = broadcast(b, index, [k != at for k in range(len(x.visible))])
    return take_along_axis(b, x, index, at)


@operator
def gather(b: Builder, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """As PyTorch's: the result has the shape of `index`, which may be smaller than `x` along any axis."""
    at, chosen = _axis(b, x, axis), _indices(b, x, index)
    indices = tuple(chosen if k == at else Position(k) for k in range(len(x.visible)))
    # Along an expanded axis the indices repeat, but the rows that they pick from do not.
    root = [new_axis(axis.size) if axis.expanded else axis for axis in array_domain(index)]
    return b.add(b.op(OpKind.COMPUTE, "gather", Load(x.id, indices, x.dtype), axis=at), root)
