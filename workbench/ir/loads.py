"""What a load's out-of-bounds policy means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from workbench.ir.diagnostics import one_of, refusal
from workbench.ir.dtypes import DType
from workbench.ir.extents import fold
from workbench.ir.ops import Checked, Load, Mapped, Policy
from workbench.ir.scalars import ONE, Const, Expr, all_of, call, cast, const

Read = TypeVar("Read", bound=Load | Checked)


def parse_policy(name: Any) -> Policy:
    return Policy(one_of(name, list(Policy), "out-of-bounds policy", "bad-argument"))


def with_policy(load: Read, policy: Any, value: Any = 0) -> Read:
    """`value` is what "fill" gives."""
    chosen, number = parse_policy(policy), value.value if isinstance(value, Const) else value
    if chosen is not Policy.FILL and number != 0:
        raise refusal("bad-argument", f'Only "fill" takes a value, and this policy is "{chosen}".')
    return replace(load, policy=chosen, fill=_fill(number, load.dtype) if chosen is Policy.FILL else None)


def _fill(number: Any, dtype: DType) -> Const:
    if not isinstance(number, int | float):
        message = (
            f"The fill value must be a number, not {number!r}. For any other, guard the load with where."
        )
        raise refusal("bad-argument", message)
    if not dtype.is_float and not (dtype.limits[0] <= number <= dtype.limits[1] and number == int(number)):
        raise refusal(
            "bad-dtype", f"The fill value {number} does not fit in {dtype}, the type of the tensor."
        )
    return const(number, dtype)


def as_index(value: Expr) -> Expr:
    """As an int64. A uint64 that does not fit stays beyond the end, and does not wrap to before the start."""
    if value.dtype is DType.UINT64:
        value = call("min", value, const(DType.INT64.limits[1], DType.UINT64))
    return cast(value, DType.INT64)


def clamped(index: Expr, size: Expr) -> Expr:
    return call("max", call("min", index, fold("sub", size, ONE)), 0)


def reached(load: Load, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Indices that cover all the elements that the load reads, in a tensor of this shape."""
    if load.policy not in (Policy.CLAMP, Policy.FILL):
        return load.indices
    pairs = zip(load.indices, shape, strict=True)
    return tuple(index if isinstance(index, Mapped) else clamped(index, size) for index, size in pairs)


def spelled_out(load: Load, shape: Sequence[Expr]) -> Expr:
    """The same value, with a clamp or a fill written round a plain load."""
    plain = Load(load.tensor, load.indices, load.dtype)
    if load.fill is not None:
        pairs = ((i, size) for i, size in zip(load.indices, shape, strict=True) if not isinstance(i, Mapped))
        inside = all_of(test for index, size in pairs for test in (index >= 0, index < size))
        return call("where", inside, plain, load.fill)
    return plain.with_children(reached(load, shape)) if load.policy is Policy.CLAMP else load
