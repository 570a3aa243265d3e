"""Ops that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.expr import ONE, ZERO, Const, Expr, Symbol, as_expr, walk
from workbench.arith.expr import cast as cast_scalar
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.ir.domain import AxisId, AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, OpKind, Position
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import format_shape
from workbench.ops.broadcast import broadcast
from workbench.ops.builder import (
    OPERATORS,
    Builder,
    aligned,
    array_domain,
    clone,
    operator,
    same_shape,
)
from workbench.ops.formulas import (
    FORMULAS,
    body,
    converted,
    converted_by_nvfuser,
    may_wrap,
    operand_types,
)


@operator
def set_(b: Builder, x: Tensor) -> Tensor:
    return same_shape(b, OpKind.SET, "set", aligned(b.tensor(x)), x)


@operator
def cast(b: Builder, x: Tensor, dtype: Any) -> Tensor:
    if b.tensor(x).dtype is (wanted := parse_dtype(dtype)):
        return set_(b, x)
    return same_shape(b, OpKind.POINTWISE, "cast", cast_scalar(aligned(x), wanted), x, dtype=wanted)


def pointwise(name: str, b: Builder, *arguments: Any, nvfuser: bool = False) -> Tensor:
    """Operands of another type or a lower rank first go through a cast or a broadcast of their own."""
    operands = [x if isinstance(x, Tensor) else scalar(b, x) for x in arguments]
    given = [x for x in operands if isinstance(x, Tensor)]
    if not given:
        raise refusal(Kind.BAD_ARGUMENT, f"{name} needs at least one tensor.")
    types = _types(name, operands, nvfuser)
    rank = max(len(x.visible) for x in given)
    operands = [
        cast(b, x, dtype) if isinstance(x, Tensor) and x.dtype is not dtype else x
        for x, dtype in zip(operands, types, strict=True)
    ]
    operands = [_to_rank(b, x, rank) if isinstance(x, Tensor) else x for x in operands]
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    operands = [_stretchable(b, x, shapes) if isinstance(x, Tensor) else x for x in operands]
    convert = converted_by_nvfuser if nvfuser else converted
    values = [
        aligned(x) if isinstance(x, Tensor) else b.checked(convert(x, dtype))
        for x, dtype in zip(operands, types, strict=True)
    ]
    editor = b.editor()
    tensors = [x for x in operands if isinstance(x, Tensor)]
    root = [joined_axis(b, editor, tensors, axis, given) for axis in range(rank)]
    return b.add(OpKind.POINTWISE, name, body(name, values, nvfuser), editor, root)


def _types(name: str, operands: Sequence[Tensor | Expr], nvfuser: bool) -> list[DType]:
    """For nvFuser a tensor that has only reduction axes is not 0-d."""
    ranks = [int(not (x.logical if nvfuser else x.visible)) if isinstance(x, Tensor) else 2 for x in operands]
    return operand_types(name, [x.dtype for x in operands], ranks, nvfuser)


def differs_in_nvfuser(name: str, operands: Sequence[Tensor | Expr]) -> bool:
    """Whether the op needs `nvfuser=True` to mean, for these operands, what it does in nvFuser."""

    def meaning(nvfuser: bool) -> Expr:
        convert = converted_by_nvfuser if nvfuser else converted
        values = [
            Symbol(x.name, dtype) if isinstance(x, Tensor) else convert(x, dtype)
            for x, dtype in zip(operands, _types(name, operands, nvfuser), strict=True)
        ]
        return body(name, values, nvfuser)

    try:
        return meaning(nvfuser=False) != meaning(nvfuser=True)
    except Error:
        return True


def refuse_wrapping_tensors(name: str, operands: Sequence[Tensor | Expr]) -> None:
    """A 0-d tensor takes the type of the others, as in nvFuser, but that has no small or unsigned types."""
    for x, dtype in zip(operands, _types(name, operands, nvfuser=False), strict=True):
        if isinstance(x, Tensor) and dtype is not DType.INT32 and may_wrap(x.dtype, dtype):
            message = (
                f"{x.name} has no axes, so {name} would wrap it from {x.dtype} to {dtype}, the type of the "
                "other operand. Cast one of them to the type that you want."
            )
            raise refusal(Kind.BAD_DTYPE, message, tensors=[x.id])


def scalar(b: Builder, value: Any) -> Expr:
    if not isinstance(value, Expr | int | float):
        raise refusal(Kind.BAD_ARGUMENT, f"{b.calling} takes tensors and numbers, not {shown(value)}.")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise refusal(Kind.BAD_ARGUMENT, f"{shown(value)} does not fit in 64 bits. Write it as a float.")
    if isinstance(value, Expr) and any(isinstance(part, Load | Position) for part in walk(value)):
        raise refusal(
            Kind.BAD_ARGUMENT, f"{b.calling} cannot mix a tensor with an element. Use compute for that."
        )
    return as_expr(value)


def _to_rank(b: Builder, x: Tensor, rank: int) -> Tensor:
    return broadcast(b, x, [axis < rank - len(x.visible) for axis in range(rank)])


def _stretchable(b: Builder, x: Tensor, shapes: Sequence[Sequence[Expr]]) -> Tensor:
    """A stage's axis of size 1 is real. Where it meets a longer one, a copy has a broadcast instead."""
    domain = array_domain(x)
    units = [
        place
        for place, axis in enumerate(domain)
        if axis.extent == ONE and not axis.is_broadcast and any(shape[place] != ONE for shape in shapes)
    ]
    if not units:
        return x
    editor = b.editor()
    root = [clone(editor, axis, AxisKind.BROADCAST if k in units else None) for k, axis in enumerate(domain)]
    indices = tuple(ZERO if k in units else Mapped(k) for k in range(len(domain)))
    return b.add(OpKind.COMPUTE, "compute", Load(x.id, indices, x.dtype), editor, root)


def joined_axis(
    b: Builder, editor: DomainEditor, tensors: Sequence[Tensor], axis: int, given: Sequence[Tensor]
) -> AxisId:
    """The result's axis where those of `tensors` meet. `given` are the tensors as the user knows them."""
    axes = [array_domain(tensor)[axis] for tensor in tensors]
    sized = [(source, a) for source, a in zip(given, axes, strict=True) if a.expanded or not a.is_broadcast]
    constant = [(source, a) for source, a in sized if isinstance(a.size, Const)]
    for source, a in constant[1:]:
        first, first_axis = constant[0]
        if a.size != first_axis.size:
            message = (
                f"Cannot {b.calling} {first.name} {format_shape(first)} "
                f"and {source.name} {format_shape(source)}: "
                f"along axis {axis} one has {format_extent(first_axis.size)} elements and the other "
                f"{format_extent(a.size)}. Sizes must be equal, unless one axis is a broadcast."
            )
            raise refusal(
                Kind.SHAPE_MISMATCH, message, tensors=[first.id, source.id], axes=[first_axis.id, a.id]
            )
    real = [a for _, a in (*constant, *sized) if not a.is_broadcast]
    if real:
        return editor.new(real[0].extent)
    return editor.new(ONE, AxisKind.BROADCAST, expanded=(constant or sized)[0][1].size if sized else None)


OPERATORS.update({name: partial(pointwise, name) for name in FORMULAS})
