"""A learner's fusion at an exercise's inputs, and a goal that it may meet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.api.fusion import Fusion
from workbench.diagnostics import Kind, refusal

if TYPE_CHECKING:
    from workbench.backends.check import Report
    from workbench.lower.kernel_ir import Body, Buffer, Program, Statement
    from workbench.lower.pipeline import Lowered


class Attempt:
    def __init__(self, fusion: Fusion, inputs: Sequence[Any]) -> None:
        self.fusion = fusion
        self.inputs = inputs

    @cached_property
    def report(self) -> Report:
        return self.fusion.check(*self.inputs, backend="cpu")

    @cached_property
    def lowered(self) -> Lowered:
        from workbench.backends.runtime.call import lower_call

        return lower_call(self.fusion._call(self.inputs))[1]

    @property
    def program(self) -> Program:
        return self.lowered.program

    @property
    def nest(self) -> Body:
        return self.lowered.passes["nest"]

    def statements(self) -> Iterator[Statement]:
        from workbench.lower.kernel_ir import statements

        return (statement for kernel in self.program.kernels for statement in statements(kernel.body))

    def intermediates(self) -> list[Buffer]:
        """Every buffer but the inputs and outputs."""
        from workbench.lower.kernel_ir import Allocate, Role

        own = (statement.buffer for statement in self.statements() if isinstance(statement, Allocate))
        return [*own, *(buffer for buffer in self.program.buffers if buffer.role is Role.TEMPORARY)]

    def most_trips(self) -> int:
        """How often one thread can run one statement, over all the launches of its kernel."""
        from workbench.lower.kernel_ir import For, If

        def inside(body: Body) -> int:
            loops = (s.var.extent * inside(s.body) for s in body if isinstance(s, For))
            branches = (inside(s.body + s.otherwise) for s in body if isinstance(s, If))
            return max([1, *loops, *branches])

        kernels = self.program.kernels
        return max((math.prod(v.extent for v in k.counters) * inside(k.body) for k in kernels), default=0)

    def writes(self, name: str) -> list[tuple[int, int]]:
        """The row and column of each write to a small matrix, in order."""
        from workbench.draw.thread_map import touches_of

        call, tensor = self.fusion._call(self.inputs), self.fusion[name]._ir
        found = touches_of(call.state, call.binding, self.program, tensor, writes=True)
        if (found.window.height, found.window.width) != found.shape:
            raise refusal(Kind.BAD_ARGUMENT, f"{name} must be a matrix of at most 32 rows and 128 columns.")
        return list(zip(found.events["row"].tolist(), found.events["column"].tolist(), strict=True))

    def counted(self, column: str) -> dict[str, float]:
        """One of the checker's counts, for each tensor to which it applies."""
        counts = self.report.counts.dropna(subset=column)
        return dict(zip(counts["tensor"], map(float, counts[column]), strict=True))


@dataclass(frozen=True, slots=True)
class Goal:
    """`judge` says whether an attempt meets it, and what it found."""

    text: str
    judge: Callable[[Attempt], tuple[bool, str]]
