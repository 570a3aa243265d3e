"""Checks what users say of a fusion's inputs and sizes, and makes steps of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.api.values import plain
from workbench.arith.dtypes import parse_dtype
from workbench.arith.expr import Symbol, as_int, find
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ops.arguments import checked_name, extent, integer, integers, sequence
from workbench.schedule.primitives.define import AddInput, SetSizes


class Signature:
    """How the arguments of a call become the inputs. They are the same, unless the fusion was traced."""

    allows_overlap = True  # of an input that is overwritten and another, which then gives its old values

    def inputs(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return arguments

    def examples(self, state: State, drawn: list[Any]) -> list[Any]:
        """The inputs for a call that passes none, given random ones."""
        return drawn


def input_step(name: Any, shape: Any, dtype: Any, order: Any, expanded: Any, contiguity: Any) -> AddInput:
    """The step for `Fusion.input`, which documents the arguments."""
    shape = sequence(shape, f"The shape of {checked_name(name)}")
    return AddInput(
        name,
        tuple(extent(plain(size), f"Each size of {name}") for size in shape),
        parse_dtype(dtype),
        None if order is None else integers(order, f"The axes in the order of {name}"),
        integers(expanded, f"The expanded axes of {name}"),
        _contiguity(contiguity, len(shape), name),
    )


def _contiguity(given: Any, rank: int, name: str) -> tuple[bool, ...] | None:
    """None, which nvFuser writes for a broadcast axis, counts as true."""
    if given is None or isinstance(given, bool):
        return None if given is None else (given,) * rank
    flags = sequence(given, f"The contiguity of {name}")
    if not all(isinstance(flag, bool | None) for flag in flags):
        raise refusal(Kind.BAD_STRIDES, f"Each flag in the contiguity of {name} must be True, False or None.")
    return tuple(flag is not False for flag in flags)


def with_strides(step: AddInput, strides: Any, strides_at: Any, offset: Any) -> AddInput:
    """Give an input its example strides, if any. With no contiguity declared, that and the order follow."""
    name, offset = step.name, integer(offset, "The offset")
    if strides is None:
        if strides_at is not None or offset != 0:
            message = f"`strides_at` and `offset` can only be used with `strides`. Give {name} strides too."
            raise refusal(Kind.BAD_STRIDES, message)
        return step
    if strides_at is None and None in (strides_at := tuple(map(as_int, step.shape))):
        message = (
            f"{name} has a symbolic size, so pass the shape that has these strides, as in strides_at=[5, 8]."
        )
        raise refusal(Kind.BAD_STRIDES, message)
    shape = integers(strides_at, f"The sizes in strides_at of {name}")
    layout = ArrayLayout(shape, integers(strides, f"The strides of {name}"), offset)
    step = replace(step, strides=layout.strides, strides_at=shape, offset=offset)
    [tensor] = step.apply(State())  # which checks the lengths and the order
    if step.contiguity is None:
        order = step.order or layout.order
        is_plain = step.order is None and order == tuple(sorted(order))
        contiguity = layout.contiguity(order, step.expanded)
        step = replace(step, order=None if is_plain else order, contiguity=contiguity)
        [tensor] = step.apply(State())
    if contradiction := tensor.contradiction(layout):
        raise refusal(Kind.BAD_STRIDES, f"{contradiction} Change the declaration or the strides.")
    return step


def sizes_step(state: State, sizes: Mapping[str, float] | None, more: Mapping[str, float]) -> SetSizes:
    """The step for `Fusion.set_sizes`."""
    scalars = {symbol.name for symbol in state.inputs if isinstance(symbol, Symbol)}
    known = scalars | {symbol.name for axis in state.axes.values() for symbol in find(Symbol, axis.size)}
    if not isinstance(sizes, Mapping | None):
        raise refusal(Kind.BAD_ARGUMENT, f"set_sizes needs sizes by name, as in N=128, not {shown(sizes)}.")
    given = {**(sizes or {}), **more}
    for name, value in given.items():
        if name not in known:
            message = f"There is no size or scalar {shown(name)}. Use one of {sorted(known)}."
            raise refusal(Kind.NO_SUCH_SIZE, message)
        if name not in scalars or not isinstance(plain(value), int | float):
            extent(integer(value, f"The size {name}"), f"The size {name}")
    return SetSizes(plain(list(given.items())))
