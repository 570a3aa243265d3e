"""Holding a kernel's outputs against the reference."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.arith.dtypes import DType
from workbench.backends.reference.arithmetic import Estimate, distance, working
from workbench.backends.reference.evaluate import picked
from workbench.backends.reference.streaming import Part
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
        parts = [
            Part(place, estimate, self.picks[place] if self.picks else None)
            for place, estimate in enumerate(self.estimates)
        ]
        return compare(call, outputs, parts, device, is_sample=bool(self.picks))


def compare(
    call: Call, outputs: Sequence[Array], parts: Iterable[Part], device: str, is_sample: bool = False
) -> list[Diagnostic]:
    """A problem for each output that is wrong in any of its parts. It names the first wrong element."""
    tensors = [call.state[id_] for id_ in call.state.outputs]
    compared, wrong = Counter[int](), Counter[int]()
    firsts: list[list[tuple[list[int], str, str]]] = [[] for _ in tensors]
    for place, reference, picks in parts:
        found = picked(outputs[place], picks) if picks else outputs[place]
        count, first = wrong_elements(found, reference, tensors[place].dtype) if found.size else (0, 0)
        compared[place] += reference.value.size
        wrong[place] += count
        if count:
            at = np.unravel_index(first, reference.value.shape)
            where = [pick[i] for pick, i in zip(picks, at, strict=True)] if picks else at
            firsts[place].append((list(map(int, where)), f"{found[at]}", f"{reference.value[at]}"))
    problems = []
    for place, tensor in enumerate(tensors):
        if wrong[place]:
            element, value, wanted = min(firsts[place])
            sampled = "sampled " if is_sample and element else ""
            message = (
                f"{tensor.name}{element} is {value} on {device}, but the reference gives {wanted}. "
                f"{wrong[place]:,} of {compared[place]:,} {sampled}elements are incorrect."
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
            if more := int(np.count_nonzero(wrong)):
                first, count = first if count else runs.iterindex + int(np.argmax(wrong)), count + more
    return count, first
