"""Holding a kernel's outputs against the reference."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.arith.dtypes import DType
from workbench.backends.reference.arithmetic import Estimate, distance, working
from workbench.backends.reference.evaluate import picked
from workbench.backends.reference.streaming import Part
from workbench.backends.runtime.arrays import Array, corner
from workbench.backends.runtime.call import Call
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.tensor import Tensor

_MARGIN = 2  # the bounds take one operand at a time, so they are only first-order
_RUN = 1 << 16  # elements that are compared at once, so that comparing takes next to no memory


class Coverage:
    """Counts each output's elements that say nothing about a kernel: NaNs, and those with no error bound."""

    def __init__(self) -> None:
        self._seen, self._unbounded, self._nans = Counter[int](), Counter[int](), Counter[int]()

    def count(self, part: Part) -> Part:
        value, error = part.estimate.value, part.estimate.error
        self._seen[part.place] += value.size
        if error is not None and not error.max(initial=0) < np.inf:
            self._unbounded[part.place] += int(
                np.count_nonzero(~np.isfinite(np.broadcast_to(error, value.shape)))
            )
        if value.size and np.isnan(value.flat[0]):  # only an output that is all NaN is reported
            self._nans[part.place] += int(np.count_nonzero(np.isnan(value)))
        return part

    @property
    def share(self) -> float:
        """The share of the counted elements that have an error bound."""
        return 1 - self._unbounded.total() / max(self._seen.total(), 1)

    def caveat(self, outputs: Sequence[Tensor]) -> str:
        """A sentence for each output that has such elements."""
        sentences = []
        for place, seen in sorted(self._seen.items()):
            name = outputs[place].name
            if seen and self._nans[place] == seen:
                sentences.append(
                    f"{name} is all NaN for these inputs, so pass other inputs to test its values."
                )
            elif unbounded := self._unbounded[place]:
                sentences.append(
                    f"{unbounded:,} of {seen:,} elements of {name} could not be compared, because rounding "
                    "could give them any value, for example by changing an index or the order of a sort."
                )
        return " ".join(sentences)


@dataclass(frozen=True)
class Expected:
    """The outputs of a call: whole, or a sample whose indices along each axis are in `picks`."""

    estimates: Sequence[Estimate]
    picks: Sequence[Sequence[Array]] | None = None
    share: float = 1.0  # of all the elements

    def problems(self, call: Call, outputs: Sequence[Array], device: str) -> list[Diagnostic]:
        """One for each output that is further from its estimate than rounding explains."""
        return compare(call, outputs, self._parts(), device, is_sample=bool(self.picks))

    @cached_property
    def coverage(self) -> Coverage:
        coverage = Coverage()
        for part in self._parts():
            coverage.count(part)
        return coverage

    @property
    def compared_share(self) -> float:
        """The share of all the elements in which an incorrect value would be noticed."""
        return self.share * self.coverage.share

    def _parts(self) -> Iterator[Part]:
        for place, estimate in enumerate(self.estimates):
            yield Part(place, estimate, self.picks[place] if self.picks else None)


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
