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
    state: State,
    outputs: Sequence[Array],
    expected: Sequence[Estimate],
    device: str,
    picks: Sequence[Sequence[Array]] | None = None,
) -> list[Diagnostic]:
    """Where `outputs` and `expected` hold only a sample, `picks` has its indices along each axis."""
    problems = []
    for place, (id_, output, reference) in enumerate(zip(state.outputs, outputs, expected, strict=True)):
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
            where = [pick[i] for pick, i in zip(picks[place], at, strict=True)] if picks else at
            message = (
                f"{tensor.name}[{', '.join(map(str, where))}] is {output[at]} on {device}, "
                "but the reference gives "
                f"{reference.value[at]}. {np.count_nonzero(wrong):,} of {wrong.size:,} "
                f"{'sampled ' if picks else ''}elements are off."
            )
            problems.append(Diagnostic("wrong-value", message, (id_,)))
    return problems
