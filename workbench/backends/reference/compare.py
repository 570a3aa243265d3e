"""Holding a kernel's outputs against the reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.arith.dtypes import DType
from workbench.backends.reference.arithmetic import Estimate, distance, working
from workbench.backends.runtime.arrays import Array, corner
from workbench.backends.runtime.call import Call
from workbench.diagnostics import Diagnostic, Kind

_MARGIN = 2  # the bounds take one operand at a time, so they are only first-order
_RUN = 1 << 16  # elements that are compared at once, so that comparing takes next to no memory


@dataclass(frozen=True, slots=True)
class Expected:
    """The outputs of a call: whole, or a sample whose indices along each axis are in `picks`."""

    estimates: Sequence[Estimate]
    picks: Sequence[Sequence[Array]] | None = None
    share: float = 1.0  # of all the elements

    def problems(self, call: Call, outputs: Sequence[Array], device: str) -> list[Diagnostic]:
        """One for each output that is further from its estimate than rounding explains."""
        problems = []
        for place, (output, reference) in enumerate(zip(outputs, self.estimates, strict=True)):
            tensor, picks = call.state[call.state.outputs[place]], self.picks and self.picks[place]
            found = np.asarray(output[np.ix_(*picks)]) if picks else output
            count, first = wrong_elements(found, reference, tensor.dtype) if found.size else (0, 0)
            if count:
                at = np.unravel_index(first, reference.value.shape)
                where = [pick[i] for pick, i in zip(picks, at, strict=True)] if picks else at
                message = (
                    f"{tensor.name}[{', '.join(map(str, where))}] is {found[at]} on {device}, but the "
                    f"reference gives {reference.value[at]}. {count:,} of {reference.value.size:,} "
                    f"{'sampled ' if picks else ''}elements are off."
                )
                problems.append(Diagnostic(Kind.WRONG_VALUE, message, (tensor.id,)))
        return problems


def wrong_elements(output: Array, reference: Estimate, dtype: DType) -> tuple[int, int]:
    """How many there are, and the row-major number of the first."""
    stored, error = corner(output, reference.value.shape), 0 if reference.error is None else reference.error
    operands = [stored, reference.value, error]
    runs = np.nditer(operands, ["external_loop", "buffered"], order="C", buffersize=_RUN)
    count = first = 0
    with np.errstate(all="ignore"):
        for found, wanted, bound in runs:
            wrong = distance(working(found, dtype), wanted) > _MARGIN * bound
            first = first if count else runs.iterindex + int(np.argmax(wrong))
            count += int(np.count_nonzero(wrong))
    return count, first
