"""Ops that read one tensor at the indices that another holds."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, cast
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.op import Load, Mapped, OpKind, Position, as_index
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, format_shape, integer
from workbench.ops.broadcast import broadcast
from workbench.ops.builder import Builder, aligned, array_domain, clone, operator
from workbench.ops.pointwise import joined_axis


def _axis(b: Builder, x: Tensor, axis: Any) -> int:
    return array_axes(b.tensor(x), integer(axis, f"The axis of {b.calling}"), "index")[0]


def _indices(b: Builder, x: Tensor, index: Tensor) -> Expr:
    if not b.tensor(index).dtype.is_integer:
        message = f"The indices of {b.calling} must be integers, and {index.name} is {index.dtype}. Cast it."
        raise refusal(Kind.BAD_DTYPE, message, tensors=[index.id])
    if len(index.visible) != len(x.visible):
        message = (
            f"Cannot index {x.name} {format_shape(x)} by {index.name} {format_shape(index)}: "
            f"{b.calling} needs indices with {plural(len(x.visible), 'axis', 'axes')}. Broadcast them first."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id, index.id])
    return as_index(aligned(index))


@operator
def select(b: Builder, x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` at one index of an axis, which goes."""
    at, chosen = _axis(b, x, axis), extent(index, "The index of select")
    size = x.shape[at]
    if isinstance(chosen, Const) and isinstance(size, Const) and chosen.value >= size.value:
        message = f"{x.name} {format_shape(x)} has no index {chosen.value} along axis {at}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[x.id])
    editor, rank = b.editor(), len(x.visible)
    root = [clone(editor, domain) for k, domain in enumerate(array_domain(x)) if k != at]
    indices = (*map(Mapped, range(at)), cast(chosen, DType.INT64), *map(Mapped, range(at, rank - 1)))
    return b.add(OpKind.COMPUTE, "select", Load(x.id, indices, x.dtype), editor, root, axis=at, index=chosen)


@operator
def take_along_axis(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """As NumPy's. Along the other axes the two have the same sizes, or broadcast."""
    at, chosen = _axis(b, x, axis), _indices(b, x, index)
    editor, rank, both = b.editor(), len(x.visible), [x, index]
    root = [
        clone(editor, array_domain(index)[k]) if k == at else joined_axis(b, editor, both, k, both)
        for k in range(rank)
    ]
    indices = tuple(chosen if k == at else Mapped(k) for k in range(rank))
    return b.add(OpKind.COMPUTE, b.calling, Load(x.id, indices, x.dtype), editor, root, axis=at)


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
    editor = b.editor()
    # Along an expanded axis the indices repeat, but the rows that they pick from do not.
    root = [editor.new(axis.size) if axis.expanded else clone(editor, axis) for axis in array_domain(index)]
    return b.add(OpKind.COMPUTE, "gather", Load(x.id, indices, x.dtype), editor, root, axis=at)
