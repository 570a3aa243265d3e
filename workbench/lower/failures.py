"""How a test that failed as a kernel ran becomes an error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.diagnostics import Diagnostic, Kind, plural
from workbench.ir.op import TensorId
from workbench.ir.step import Step

RECORD_WORDS = 4  # int64s: a flag that the first thread to fail takes, then the fields of its `Witness`


@dataclass(frozen=True, slots=True)
class Witness:
    """The `Require` that failed first, by its number, with the values of its `index` and `element`."""

    failure: int
    index: int
    element: int


def witness_in(record: Sequence[int]) -> Witness | None:
    return Witness(*map(int, record[1:RECORD_WORDS])) if record[0] else None


@dataclass(frozen=True, slots=True)
class Failure:
    """`reader`, of this `shape`, may read `source` at an index along `axis` that is not below `size`."""

    reader: str
    shape: tuple[int, ...]
    source: str
    axis: int
    size: int
    is_promise: bool = False
    tensors: tuple[TensorId, ...] = ()
    fixes: tuple[Step, ...] = ()
    is_trusted: bool = False  # only the checker tests it

    def at(self, index: int, element: int) -> Diagnostic:
        """`element` is the row-major number of the one being computed."""
        position: list[int] = []
        for size in reversed(self.shape):
            element, digit = divmod(element, max(size, 1))
            position.insert(0, digit)
        advice = (
            'That breaks its promise, so it is not safe to run. Use the policy "error", "clamp" or "fill".'
            if self.is_promise
            else 'Correct the index, guard the load with where, or use the policy "clamp" or "fill".'
        )
        message = (
            f"{self.reader}[{', '.join(map(str, position))}] reads {self.source} out of bounds: "
            f"at index {index} along axis {self.axis}, which has {plural(self.size, 'element')}. {advice}"
        )
        kind = Kind.BROKEN_PROMISE if self.is_promise else Kind.OUT_OF_BOUNDS
        return Diagnostic(kind, message, self.tensors, fixes=self.fixes)
