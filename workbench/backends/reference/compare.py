"""Holding a kernel's outputs against the reference."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.backends.arrays import Array, corner
from workbench.backends.reference.arithmetic import Estimate, distance, working
from workbench.ir.diagnostics import Diagnostic
from workbench.ir.state import State

_MARGIN = 2  # the bounds take one operand at a time, so they are only first-order


def mismatches(
    state: State, outputs: Sequence[Array], expected: Sequence[Estimate], device: str
) -> list[Diagnostic]:
    problems = []
    for id_, output, reference in zip(state.outputs, outputs, expected, strict=True):
        tensor = state[id_]
        with np.errstate(all="ignore"):
            allowed = 0 if reference.error is None else _MARGIN * reference.error
            stored = corner(output, reference.value.shape)
            wrong = (
                distance(working(stored, tensor.dtype), reference.value) > allowed
                if output.size
                else np.False_
            )
        if wrong.any():
            at = np.unravel_index(np.argmax(wrong), wrong.shape)
            drifts = tensor.dtype.is_float and np.isfinite([reference.value[at], float(output[at])]).all()
            hint = (
                " Rounding adds up in a long serial reduction: try rfactor."
                if drifts and _reduces(state)
                else ""
            )
            message = (
                f"{tensor.name}[{', '.join(map(str, at))}] is {output[at]} on {device}, "
                "but the reference gives "
                f"{reference.value[at]}. {np.count_nonzero(wrong):,} of {wrong.size:,} "
                f"elements are off.{hint}"
            )
            problems.append(Diagnostic("wrong-value", message, (id_,)))
    return problems


def _reduces(state: State) -> bool:
    return any(tensor.op and tensor.op.reducer for tensor in state.live)
