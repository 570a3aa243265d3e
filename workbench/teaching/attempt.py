"""A learner's fusion at an exercise's inputs, and the facts about it that goals ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.api.fusion import Fusion
from workbench.arith.evaluate import evaluate
from workbench.backends.check import Report, wrong_values
from workbench.backends.runtime.call import lower_call
from workbench.diagnostics import Error, Kind, refusal
from workbench.draw.thread_map import touches_of
from workbench.lower.kernel_ir import Allocate, Body, For, If, Program, Role, VectorCopy, statements
from workbench.lower.pipeline import Lowered

_QUICK_TO_CHECK = 2**23  # runs of one statement, by all threads together


class NotRunError(Exception):
    """A goal asked for the checker's counts, of an attempt that may not be run."""


@dataclass
class Attempt:
    """The fusion is checked and lowered once, when a goal first needs that."""

    fusion: Fusion
    inputs: Sequence[Any]
    may_run: bool = True

    @cached_property
    def report(self) -> Report:
        return self.fusion.check(*self.inputs, backend="cpu")

    @cached_property
    def lowered(self) -> Lowered:
        return lower_call(self.fusion._call(self.inputs))[1]

    @property
    def program(self) -> Program:
        return self.lowered.program

    @property
    def _body(self) -> Body:
        return tuple(statement for kernel in self.program.kernels for statement in kernel.body)

    def fault(self) -> str | None:
        """What `check` finds wrong with it, if anything."""
        try:
            return None if self.report.ok else self.report.summary
        except Error as error:
            return error.diagnostic.message

    def why_slow_to_check(self) -> str | None:
        """A forgotten step can make every thread compute a whole tensor, which takes minutes to check."""
        try:
            kernels = () if self.lowered.problems else self.program.kernels
        except Error:
            return None
        threads = max((k.launch.blocks * k.launch.threads for k in kernels), default=0)
        if not kernels or (runs := threads * self.most_trips()) <= _QUICK_TO_CHECK:
            return None
        return f"they were not checked, because the kernel would run a statement up to {runs:,} times"

    def difference_from(self, expected: Sequence[Any]) -> str | None:
        """Where its outputs first differ from these arrays, if they do."""
        outputs, wanted = self.report.outputs, [np.asarray(array) for array in expected]
        if (shapes := [output.shape for output in outputs]) != (right := [array.shape for array in wanted]):
            return f"the shapes of its outputs are {shapes}, but should be {right}."
        for output, array in zip(outputs, wanted, strict=True):
            is_exact = output.dtype.kind in "iu" and array.dtype.kind in "iu"
            agrees = output == array if is_exact else np.isclose(output, array, 1e-4, 1e-5, equal_nan=True)
            if len(off := np.argwhere(~agrees)):
                at = tuple(off[0].tolist())
                found, due = (x[at] if is_exact else f"{float(x[at]):.6g}" for x in (output, array))
                return f"element {list(at)} of the output is {found}, but should be {due}."
        return None

    def difference_from_start(self, start: Fusion) -> str | None:
        """Its values are compared with those of the starting point, so changing the question is no answer."""
        call, outputs = start._call(self.inputs), self.report.outputs
        wanted = [(call.binding.shape(call.state[x]), call.state[x].dtype.numpy) for x in call.state.outputs]
        if [(output.shape, output.dtype) for output in outputs] != wanted:
            return "its outputs differ from those of the starting fusion. Schedule it without adding outputs."
        if wrong_values(call, outputs, "the CPU"):
            return "it computes other values than the starting fusion. Change the schedule, but not the ops."
        return None

    def loop_extents(self, name: str) -> list[int | None]:
        tensor, sizes = self.fusion[name]._ir, self.fusion._binding(self.inputs).sizes
        return [evaluate(axis.extent, sizes) for axis in tensor.domain(tensor.loop)]

    def predicates(self) -> int:
        return sum(isinstance(statement, If) for statement in statements(self.lowered.passes["nest"]))

    def loop_nests(self) -> int:
        nest = self.lowered.passes["nest"]
        return sum(any(isinstance(inner, For) for inner in statements([outer])) for outer in nest)

    def buffer_sizes(self) -> dict[str, float]:
        """The elements of every buffer but the inputs and outputs. Of several with one name, the largest."""
        buffers = [s.buffer for s in statements(self._body) if isinstance(s, Allocate)]
        buffers += [buffer for buffer in self.program.buffers if buffer.role is Role.TEMPORARY]
        return {buffer.label or buffer.name: buffer.size for buffer in sorted(buffers, key=lambda b: b.size)}

    def vectorized(self, width: int) -> set[str | None]:
        """The names of the tensors that are moved at least `width` elements at a time."""
        copies = [s for s in statements(self._body) if isinstance(s, VectorCopy) and s.width >= width]
        return {cell.buffer.label for copy in copies for cell in (copy.source, copy.target)}

    def launches(self) -> int:
        return sum(1 for _ in self.program.launches())

    def fewest_threads(self) -> int:
        return min((kernel.launch.threads for kernel in self.program.kernels), default=0)

    def most_blocks(self) -> int:
        return max((kernel.launch.blocks for kernel in self.program.kernels), default=0)

    def most_trips(self) -> int:
        """How often one thread can run one statement, over all the launches of its kernel."""

        def inside(body: Body) -> int:
            loops = (s.var.extent * inside(s.body) for s in body if isinstance(s, For))
            branches = (inside(s.body + s.otherwise) for s in body if isinstance(s, If))
            return max([1, *loops, *branches])

        kernels = self.program.kernels
        return max((math.prod(v.extent for v in k.counters) * inside(k.body) for k in kernels), default=0)

    def writes(self, name: str) -> list[tuple[int, int]]:
        """The row and column of each write to a small matrix, in order."""
        call, tensor = self.fusion._call(self.inputs), self.fusion[name]._ir
        found = touches_of(call.state, call.binding, self.program, tensor, writes=True)
        if (found.window.height, found.window.width) != found.shape:
            raise refusal(Kind.BAD_ARGUMENT, f"{name} must be a matrix of at most 32 rows and 128 columns.")
        return list(zip(found.events["row"].tolist(), found.events["column"].tolist(), strict=True))

    def counted(self, column: str) -> dict[str, float]:
        """One of the checker's counts, for each tensor to which it applies."""
        if not self.may_run:
            raise NotRunError
        counts = self.report.counts.dropna(subset=column)
        return dict(zip(counts["tensor"], map(float, counts[column]), strict=True))

    def traffic(self) -> float:
        """Bytes loaded from and stored to global memory."""
        return math.fsum([*self.counted("bytes_loaded").values(), *self.counted("bytes_stored").values()])
