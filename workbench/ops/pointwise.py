"""Ops that work element by element. `formulas` says what each of them computes.

As in nvFuser, an operand of another type or of a lower rank first goes through an op of its own:

>>> f = wb.Fusion()
>>> y = f.input("x", (4, 6)) + f.input("bias", (6,), "int32")
>>> [tensor.op.name for tensor in f._state if tensor.op]
['cast', 'broadcast', 'add']
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.expr import ONE, ZERO, Expr, Symbol
from workbench.arith.expr import cast as cast_scalar
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisKind
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.tensor import Tensor
from workbench.ops.builder import OPERATORS, Builder, aligned, array_domain, joined_axis, new_axis, operator
from workbench.ops.formulas import FORMULAS, body, converted, converted_by_nvfuser, may_wrap, operand_types
from workbench.ops.views import broadcast


@operator
def set_(b: Builder, x: Tensor) -> Tensor:
    return b.copy(b.tensor(x))


@operator
def cast(b: Builder, x: Tensor, dtype: Any) -> Tensor:
    if b.tensor(x).dtype is (wanted := parse_dtype(dtype)):
        return b.copy(x)
    op = b.op(OpKind.POINTWISE, "cast", cast_scalar(aligned(x), wanted), dtype=wanted)
    return b.add(op, array_domain(x))


def pointwise(name: str, b: Builder, *arguments: Any, nvfuser: bool = False) -> Tensor:
    """Apply one of the `FORMULAS` to tensors and scalars. `nvfuser` asks for its types and values."""
    operands = [x if isinstance(x, Tensor) else b.scalar(x) for x in arguments]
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
    tensors = [x for x in operands if isinstance(x, Tensor)]
    root = [joined_axis(b, tensors, axis, given) for axis in range(rank)]
    return b.add(b.op(OpKind.POINTWISE, name, body(name, values, nvfuser)), root)


def in_one_op(name: str, operands: Sequence[Tensor | Expr]) -> Expr:
    """An element of nvFuser's op, with the casts and broadcasts of its operands inside the formula."""
    rank = max(len(x.visible) for x in operands if isinstance(x, Tensor))
    values = [
        cast_scalar(Load(x.id, tuple(map(Mapped, range(rank - len(x.visible), rank))), x.dtype), dtype)
        if isinstance(x, Tensor)
        else converted_by_nvfuser(x, dtype)
        for x, dtype in zip(operands, _types(name, operands, nvfuser=True), strict=True)
    ]
    return body(name, values, nvfuser=True)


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
                f"{x.name} has no axes, so {name} would convert it from {x.dtype} to {dtype}, the type of "
                "the other operand, and its value could wrap around. Cast one of them to the type that you "
                "want."
            )
            raise refusal(Kind.BAD_DTYPE, message, tensors=[x.id])


def _to_rank(b: Builder, x: Tensor, rank: int) -> Tensor:
    return broadcast(b, x, [axis < rank - len(x.visible) for axis in range(rank)])


def _stretchable(b: Builder, x: Tensor, shapes: Sequence[Sequence[Expr]]) -> Tensor:
    """A stage's axis of size 1 is real. Where it meets a longer one, a copy has a broadcast instead."""
    domain = array_domain(x)
    real_units = (k for k, axis in enumerate(domain) if axis.extent == ONE and not axis.is_broadcast)
    if not (units := [k for k in real_units if any(shape[k] != ONE for shape in shapes)]):
        return x
    root = [new_axis(ONE, AxisKind.BROADCAST) if k in units else axis for k, axis in enumerate(domain)]
    indices = tuple(ZERO if k in units else Mapped(k) for k in range(len(domain)))
    return b.add(b.op(OpKind.COMPUTE, "compute", Load(x.id, indices, x.dtype)), root)


OPERATORS.update({name: partial(pointwise, name) for name in FORMULAS})
