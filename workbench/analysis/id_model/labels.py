"""How people write an axis: "t1:0" for a loop axis, or the IterDomain's name, such as "i5"."""

from __future__ import annotations

import re

from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import AxisId
from workbench.ir.state import State


def axis_label(state: State, axis: AxisId) -> str:
    """`t1:0 (i5)` for a loop axis, and `i3 of t1` for any other."""
    tensor, name = state[state.owners[axis]], state.axes[axis].name
    return (
        f"{tensor.name}:{tensor.loop.index(axis)} ({name})"
        if axis in tensor.loop
        else f"{name} of {tensor.name}"
    )


def find_axis(state: State, spelling: object) -> AxisId:
    text = spelling.strip() if isinstance(spelling, str) else ""
    if place := re.fullmatch(r"(.+?)\s*:\s*(-?[0-9]{1,9})", text):
        if (tensor := state.named(place[1])) is None:
            if gone := next((gone for gone in state.gone.values() if gone.name == place[1]), None):
                raise refusal(Kind.TENSOR_GONE, f"{gone.name} is gone: {gone.reason}.")
            names = ", ".join(state.names) or "none yet"
            raise refusal(Kind.NO_SUCH_TENSOR, f"There is no tensor named {place[1]!r}. There are: {names}.")
        return tensor.loop[tensor.loop_index(int(place[2]))]
    named = re.fullmatch(r"[irb]([0-9]{1,9})", text)
    if named and (axis := state.axes.get(AxisId(int(named[1])))) and axis.name == text:
        return axis.id
    message = (
        f'There is no axis {shown(spelling)}. Write a loop axis as "t1:0", or give the name of an IterDomain '
        'as the picture shows it, such as "i5".'
    )
    raise refusal(Kind.NO_SUCH_AXIS, message)
