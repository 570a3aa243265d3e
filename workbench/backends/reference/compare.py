"""Holding a kernel's outputs against the reference."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.arith.dtypes import DType
from workbench.backends.reference.arithmetic import Estimate, distance, working
from workbench.backends.runtime.arrays import Array, corner
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.state import State

_MARGIN = 2  # the bounds take one operand at a time, so they are only first-order
_RUN = 1 << 16  # elements that are compared at once, so that comparing takes next to no memory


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
        count, first = _wrong_elements(output, reference, tensor.dtype) if output.size else (0, 0)
        if count:
            at = np.unravel_index(first, reference.value.shape)
            where = [pick[i] for pick, i in zip(picks[place], at, strict=True)] if picks else at
            message = (
                f"{tensor.name}[{', '.join(map(str, where))}] is {output[at]} on {device}, "
                "but the reference gives "
                f"{reference.value[at]}. {count:,} of {reference.value.size:,} "
                f"{'sampled ' if picks else ''}elements are off."
            )
            problems.append(Diagnostic(Kind.WRONG_VALUE, message, (id_,)))
    return problems


def _wrong_elements(output: Array, reference: Estimate, dtype: DType) -> tuple[int, int]:
    """How many there are, and the row-major number of the first."""
    stored, error = corner(output, reference.value.shape), 0 if reference.error is None else reference.error
    runs = np.nditer(
        [stored, reference.value, error], ["external_loop", "buffered"], order="C", buffersize=_RUN
    )
    count = first = 0
    with np.errstate(all="ignore"):
        for found, wanted, bound in runs:
            wrong = distance(working(found, dtype), wanted) > _MARGIN * bound
            first = first if count else runs.iterindex + int(np.argmax(wrong))
            count += int(np.count_nonzero(wrong))
    return count, first
